"""The one training loop: epochs on one device or a mesh, early stopping, history and checkpoints."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Int, PyTree, UInt32
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from jaxlogic.config.settings import Settings
from jaxlogic.data.splits import named_rng
from jaxlogic.errors import InputError
from jaxlogic.functional.sampler import fold_key
from jaxlogic.functional.sharding import with_automatic_axes
from jaxlogic.nn.weights import Weights
from jaxlogic.rules.parts import Epoch
from jaxlogic.runtime import AXIS, make_mesh, place, run_compiled
from jaxlogic.training.checkpoints import Checkpoints, Snapshot
from jaxlogic.training.hosts import on_first_host
from jaxlogic.training.schedule import OptimizerConfig, Schedule, make_optimizer
from jaxlogic.training.trainer import (
    Objective,
    Stage,
    StepMetrics,
    TrainState,
    build_trainer,
    train_step,
)

Callback = Callable[[Epoch], object]
Result = TypeVar("Result")

_LARGE_WEIGHTS = 1 << 18


@contextlib.contextmanager
def progress_bar(
    name: str, total: int, visible: bool, done: int = 0
) -> Iterator[Callable[[str], None]]:
    """Shows a bar on standard error. Yields a function that advances it and sets its remark."""
    if not visible:
        yield lambda remark: None
        return
    columns = (
        TextColumn("{task.description:<18}"),
        BarColumn(24),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[remark]}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task(name, total=total, completed=done, remark="")
        yield lambda remark: bar.update(task, advance=1, remark=remark)
        steps = max(bar.tasks[0].completed, 1)  # A stage that stops early is still complete.
        bar.update(task, total=steps, completed=steps)


class TrainingProgress(NamedTuple):
    """The state that an epoch updates. `average` is None if the weights are not averaged."""

    params: Weights
    opt_state: optax.OptState
    step: Int[Array, ""]
    average: Weights | None


def _run_epoch(
    objective: Objective,
    accumulate: int,
    progress: TrainingProgress,
    constants: tuple[Weights, PyTree],
    config: OptimizerConfig,
    seed: UInt32[Array, " 2"],
    batches: PyTree,
) -> tuple[TrainingProgress, StepMetrics]:
    """Takes one step for each entry along the first axis of `batches`, and averages the metrics."""

    def run(
        progress: TrainingProgress, constants: PyTree, batches: PyTree
    ) -> tuple[TrainingProgress, StepMetrics]:
        optimizer = make_optimizer(config, objective.specs, accumulate)
        key = jax.random.wrap_key_data(seed, impl="threefry2x32")

        def step(now: TrainingProgress, batch: PyTree) -> tuple[TrainingProgress, StepMetrics]:
            state = TrainState(now.params, now.opt_state, now.step, constants)
            state, metrics = train_step(objective, optimizer, fold_key(key, now.step), state, batch)
            # The moving average uses a low decay at first, so that it soon forgets the initial
            # weights.
            decay = jnp.minimum(config.memory, now.step / (now.step + 4.0))
            average = now.average and optax.incremental_update(state.params, now.average, 1 - decay)
            return TrainingProgress(state.params, state.opt_state, state.step, average), metrics

        progress, metrics = jax.lax.scan(step, progress, batches)
        return progress, jax.tree.map(jnp.mean, metrics)

    return with_automatic_axes(run, progress, constants, batches)


def best_epoch(history: list[Epoch]) -> int:
    """The first epoch with the lowest validation loss, or the last if there is no validation."""
    best = min(history, key=lambda line: line.get("validation_loss", -int(line["epoch"])))
    return int(best["epoch"])


def _check_finite(loss: float, name: str, epoch: int) -> None:
    if not np.isfinite(loss):
        raise InputError(
            f"The loss of the stage {name!r} became {loss} in epoch {epoch}. Lower that stage's "
            "learning_rate, and check any soft prior or backbone of your own for NaN."
        )


@dataclass(frozen=True, kw_only=True)
class Runner:
    """Trains the stages of one fit. `history` gains a line for each epoch."""

    settings: Settings
    verbose: bool = False
    checkpoints: Checkpoints | None = None
    callbacks: tuple[Callback, ...] = ()
    history: list[Epoch] = field(default_factory=list)

    @cached_property
    def mesh(self) -> Mesh | None:
        """The devices that share each batch; None for one."""
        wanted = self.settings.devices
        if wanted != "all" and wanted > jax.local_device_count():
            raise InputError(
                f"devices is {wanted}, but JAX sees {jax.local_device_count()} on this host. Lower "
                "it, or set it to 'all'."
            )
        return make_mesh(jax.devices() if wanted == "all" else jax.local_devices(), wanted)

    @property
    def devices(self) -> int:
        """How many devices share each batch."""
        return self.mesh.size if self.mesh else 1

    @property
    def spans_hosts(self) -> bool:
        """Whether other processes take part, each with its own rows."""
        return self.mesh is not None and self.mesh.is_multi_process

    def agreed(self, decide: Callable[[], Result]) -> Result:
        """Calls `decide`. In a multi-host fit, only host 0 calls it, and broadcasts the result."""
        return on_first_host(decide) if self.spans_hosts else decide()

    def put(self, tree: PyTree, *axes: str | None) -> PyTree:
        """Places arrays on the fit's devices."""
        return jax.tree.map(lambda leaf: place(leaf, self.mesh, *axes), tree)

    def train(self, stage: Stage[Result], schedule: Schedule) -> Result:
        """Trains a stage, and finishes it with the weights that validated best."""
        optimizer = make_optimizer(schedule.optimizer, stage.objective.specs, schedule.accumulate)
        state = build_trainer(stage, optimizer).init(
            jax.random.wrap_key_data(jax.device_put(self._seed(stage.name)), impl="threefry2x32")
        )
        average = (
            state.params if schedule.optimizer.memory and not self.settings.epoch_decay else None
        )
        history, best, progress = list[Epoch](), state.params, TrainingProgress(*state[:3], average)
        checkpoints, constants, is_over = self.checkpoints, self.put(state.constants), False
        if checkpoints and (saved := self.agreed(lambda: checkpoints.read(stage.name))):
            history, is_over = saved.history, len(saved.arrays) == len(best)
            structure = jax.tree.structure((best, None if is_over else progress))
            best, progress = jax.tree.unflatten(structure, saved.arrays)
        # An epoch overwrites these buffers, and on a CPU they may share memory with NumPy arrays that
        # are still needed. So they are copied.
        progress = self.put(jax.tree.map(np.array, progress))
        with progress_bar(stage.name, schedule.epochs, self.verbose, len(history)) as advance:
            while not is_over:
                epoch = len(history) + 1
                progress, figures = self.run(stage, schedule, epoch, progress, constants)
                _check_finite(figures["loss"], stage.name, epoch)
                weights = self._kept(progress.average or progress.params)
                if stage.validate:
                    # One host decides. Hosts that rounded differently could stop in different epochs, and
                    # then wait for each other for ever.
                    figures["validation_loss"] = self.agreed(partial(stage.validate, weights))
                    _check_finite(figures["validation_loss"], stage.name, epoch)
                history = [*history, {"stage": stage.name, "epoch": epoch, **figures}]
                waited = epoch - best_epoch(history)
                best = best if waited else weights
                is_over = epoch == schedule.epochs or waited >= (
                    schedule.patience or schedule.epochs
                )
                shown = "validation_loss" if stage.validate else "loss"
                advance(f"{shown.replace('_', ' ')} {figures[shown]:.4f}")
                if checkpoints:
                    snapshot = Snapshot(
                        history, jax.tree.leaves((best, None if is_over else progress))
                    )
                    self.agreed(partial(checkpoints.offer, stage.name, snapshot))
                for callback in self.callbacks:
                    callback(dict(history[-1]))
        self.history.extend(history)
        return stage.finish(jax.device_get(best))

    def run(
        self,
        stage: Stage,
        schedule: Schedule,
        epoch: int,
        progress: TrainingProgress,
        constants: PyTree,
    ) -> tuple[TrainingProgress, dict[str, float]]:
        """Runs one epoch, and returns the new state and the mean of each metric."""
        numbers, specs, metrics = schedule.optimizer, stage.objective.specs, []
        if decay := self.settings.epoch_decay:
            numbers = numbers._replace(
                learning_rate=numbers.learning_rate * decay ** (epoch - 1), decay_steps=np.inf
            )
        numbers, seed = jax.tree.map(float, numbers), self._seed(f"{stage.name} noise")
        is_large = (
            sum(math.prod(s.shape) for name, s in specs.items() if name.endswith("kernel"))
            > _LARGE_WEIGHTS
        )
        work = "large" if is_large else schedule.work
        for rows in schedule.draw(
            named_rng(self.settings.random_state, stage.name, epoch), stage.rows
        ):
            arguments = progress, constants, numbers, seed, self.put(stage.batch(rows), None, AXIS)
            static = stage.objective, schedule.accumulate
            progress, figures = run_compiled(_run_epoch, static, *arguments, donate=(0,), work=work)
            metrics.append(figures)
            # Wait for the previous chunk, so that only one is prepared ahead. Otherwise
            # asynchronous dispatch would put the batches of the whole epoch in memory.
            jax.block_until_ready(metrics[-2:-1])
        metrics = jax.device_get(metrics)
        names = sorted(metrics[0], key=lambda name: name != "loss")
        return progress, {
            name: float(np.mean([chunk[name] for chunk in metrics])) for name in names
        }

    def _kept(self, weights: Weights) -> Weights:
        """A copy that the next epoch does not overwrite. Without a mesh, it stays on the device."""
        if self.mesh is None:
            return jax.device_put(weights, may_alias=False)
        return jax.tree.map(np.array, weights)

    def _seed(self, name: str) -> np.ndarray:
        """The words of a key. Making a key from a number would compile a program."""
        return named_rng(self.settings.random_state, name).integers(2**32, size=2, dtype=np.uint32)
