"""A stage of a fit, and the pure functions that train it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxlogic.functional.sharding import with_automatic_axes
from jaxlogic.nn.weights import Weights, WeightSpec, draw_weights
from jaxlogic.training.draft import Draft

Result = TypeVar("Result")
StepMetrics = dict[str, Float[Array, ""]]
_BATCH_SHARE = 0.1  # The weight of each batch in the running means of batch statistics.


class Objective(Protocol):
    """A hashable loss. Equal objectives share their compiled programs."""

    @property
    def specs(self) -> dict[str, WeightSpec]:
        """The weights that the loss reads. Those with a parameter group are trainable."""

    def __call__(
        self, weights: Weights, key: PRNGKeyArray, batch: PyTree, context: PyTree, /
    ) -> tuple[Float[Array, ""], StepMetrics]:
        """The mean loss of a batch, and other figures. `context` is the same for all batches.

        A figure that has the name of a weight is that batch statistic's value on this batch.
        """


@dataclass(frozen=True, kw_only=True, repr=False)
class Stage(Generic[Result]):
    """One thing to train, with its data.

    Attributes:
        name: As in a model's `history_`.
        objective: The loss.
        weights: The weights that already have values. `init` initialises the others at random.
        context: The arrays that every step reads, such as the table that rules are counted on.
        rows: The examples to train on, as positions in the `X` of `start_draft`. The examples of
            the estimator's stage are rules, which are simply numbered.
        batch: Maps positions of any shape to the batch of those examples, as NumPy arrays.
        finish: Maps trained `params` to the next draft.
        validate: Maps `params` to their loss on rows that the stage does not train on; None if
            there are no such rows.
        initialise: Maps a key to the initial weights of a custom module; None if the stage has no
            such module.
        draft: For a stage of the generator, the draft that it starts from.
    """

    name: str
    objective: Objective
    weights: Weights
    rows: np.ndarray
    batch: Callable[[np.ndarray], PyTree]
    finish: Callable[[Weights], Result]
    context: PyTree = None
    validate: Callable[[Weights], float] | None = None
    initialise: Callable[[PRNGKeyArray], Weights] | None = None
    draft: Draft | None = None

    def __repr__(self) -> str:
        return f"<Stage {self.name!r} with {len(self.rows):,} examples>"


class TrainState(NamedTuple):
    """All that a step reads besides its batch. It is a plain pytree, for `scan`, meshes and Orbax.

    Attributes:
        params: The weights that learn, by path.
        opt_state: The optimiser's state.
        step: The steps taken.
        constants: The other weights, and the stage's context. They are part of the state because
            `jit` would embed arrays from a closure in the compiled program.
    """

    params: Weights
    opt_state: optax.OptState
    step: Int[Array, ""]
    constants: tuple[Weights, PyTree]


class Trainer(NamedTuple):
    """The pure functions that `build_trainer` returns."""

    init: Callable[[PRNGKeyArray], TrainState]
    step: Callable[[PRNGKeyArray, TrainState, PyTree], tuple[TrainState, StepMetrics]]


def initial_weights(stage: Stage, key: PRNGKeyArray) -> Weights:
    """All the weights of a stage. Those that have no value yet are drawn, in NumPy."""
    known = (stage.initialise(key) if stage.initialise else {}) | stage.weights
    specs = {name: spec for name, spec in stage.objective.specs.items() if name not in known}

    def draw(seed: ArrayLike) -> Weights:
        return draw_weights(specs, np.random.default_rng(np.asarray(seed).tolist()))

    if not isinstance(seed := jax.random.key_data(key), jax.core.Tracer):
        return known | draw(seed)
    shapes = {name: jax.ShapeDtypeStruct(spec.shape, np.float32) for name, spec in specs.items()}
    return known | jax.pure_callback(draw, shapes, seed, vmap_method="sequential")


def train_step(
    objective: Objective,
    optimizer: optax.GradientTransformation,
    key: PRNGKeyArray,
    state: TrainState,
    batch: PyTree,
) -> tuple[TrainState, StepMetrics]:
    """One update of the weights."""

    def update(
        key: PRNGKeyArray, state: TrainState, batch: PyTree
    ) -> tuple[TrainState, StepMetrics]:
        fixed, context = state.constants

        def loss(params: Weights) -> tuple[Array, StepMetrics]:
            return objective(fixed | params, key, batch, context)

        (value, metrics), grads = jax.value_and_grad(loss, has_aux=True)(state.params)
        updates, opt_state = optimizer.update(grads, state.opt_state, state.params)
        params = optax.apply_updates(state.params, updates)
        for name in sorted(metrics.keys() & params.keys()):
            share = jnp.maximum(1 / (state.step + 1), _BATCH_SHARE)
            params[name] = optax.incremental_update(metrics.pop(name), state.params[name], share)
        after = TrainState(params, opt_state, state.step + 1, state.constants)
        return after, {"loss": value, **metrics}

    return with_automatic_axes(update, key, state, batch)


def build_trainer(stage: Stage, optimizer: optax.GradientTransformation) -> Trainer:
    """Returns `init(key) -> state` and `step(key, state, batch) -> state, metrics`.

    Both are pure, and work under `jit`, `scan` and `vmap`. On a mesh, replicate the state and shard each
    batch by its rows.

    Args:
        stage: What to train.
        optimizer: Any Optax optimiser. It sees `state.params`.
    """

    def init(key: PRNGKeyArray) -> TrainState:
        specs, weights = stage.objective.specs, initial_weights(stage, key)
        params = {name: weights[name] for name, spec in specs.items() if spec.group}
        constants = {name: weights[name] for name in specs if name not in params}, stage.context
        return TrainState(params, optimizer.init(params), jax.device_put(np.int32(0)), constants)

    return Trainer(init, partial(train_step, stage.objective, optimizer))
