"""The compiled epoch: `train_step` under `lax.scan`, with a running average of the weights."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int, PyTree

from jaxlogic.functional.sharding import with_automatic_axes
from jaxlogic.nn.weights import Weights
from jaxlogic.runtime.programs import Program
from jaxlogic.training.optimizer import OptimizerConfig, make_optimizer
from jaxlogic.training.trainer import Objective, StepMetrics, TrainState, train_step

_LARGE_WEIGHTS = 1 << 18


class Progress(NamedTuple):
    """The state that an epoch updates. `average` is None if the weights are not averaged."""

    params: Weights
    opt_state: optax.OptState
    step: Int[Array, ""]
    average: Weights | None


def _run_epoch(
    objective: Objective,
    accumulate: int,
    progress: Progress,
    constants: tuple[Weights, PyTree],
    config: OptimizerConfig,
    seed: Int[Array, ""],
    batches: PyTree,
) -> tuple[Progress, StepMetrics]:
    """Takes one step for each entry along the first axis of `batches`, and averages the metrics."""

    def run(progress: Progress, constants: PyTree, batches: PyTree) -> tuple[Progress, StepMetrics]:
        optimizer = make_optimizer(config, objective.specs, accumulate)
        key = jax.random.key(seed)

        def step(now: Progress, batch: PyTree) -> tuple[Progress, StepMetrics]:
            state = TrainState(now.params, now.opt_state, now.step, constants)
            state, metrics = train_step(
                objective, optimizer, jax.random.fold_in(key, now.step), state, batch
            )
            # The moving average uses a low decay at first, so that it soon forgets the initial
            # weights.
            decay = jnp.minimum(config.memory, now.step / (now.step + 4.0))
            average = now.average and optax.incremental_update(state.params, now.average, 1 - decay)
            return Progress(state.params, state.opt_state, state.step, average), metrics

        progress, metrics = jax.lax.scan(step, progress, batches)
        return progress, jax.tree.map(jnp.mean, metrics)

    return with_automatic_axes(run, progress, constants, batches)


run_epoch = Program(_run_epoch, static=2, donate=(2,))


def epoch_program(objective: Objective) -> Program[tuple[Progress, StepMetrics]]:
    """`run_epoch`, compiled to suit the size of the matrices that the objective multiplies."""
    sizes = (
        math.prod(spec.shape) for name, spec in objective.specs.items() if name.endswith("kernel")
    )
    return run_epoch.large if sum(sizes) > _LARGE_WEIGHTS else run_epoch
