"""The one training loop: epochs on one device or a mesh, early stopping, history and checkpoints."""

import math
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Int, PyTree, UInt32

from jaxlogic.config.settings import Settings
from jaxlogic.data.splits import named_rng
from jaxlogic.errors import InputError
from jaxlogic.functional.sampler import fold_key
from jaxlogic.functional.sharding import with_automatic_axes
from jaxlogic.nn.weights import Weights
from jaxlogic.rules.parts import Epoch
from jaxlogic.runtime import AXIS, make_mesh, place, run_compiled
from jaxlogic.training import progress as reporting
from jaxlogic.training.checkpoints import Checkpoints, Preempted, Snapshot, watching_for_preemption
from jaxlogic.training.hosts import on_first_host
from jaxlogic.training.progress import RunLog
from jaxlogic.training.schedule import OptimizerConfig, Schedule, learning_rate_at, make_optimizer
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


class TrainingProgress(NamedTuple):
    """The state that each step updates. `average` is None if the weights are not averaged."""

    params: Weights
    opt_state: optax.OptState
    step: Int[Array, ""]
    average: Weights | None


class StageState(NamedTuple):
    """How far a stage has come.

    Attributes:
        history: A line for each finished epoch.
        chunks: The mean metrics of each chunk of steps that the current epoch has run.
        best: The weights of the best epoch so far.
        progress: None once the stage is over.
    """

    history: list[Epoch]
    chunks: list[Any]
    best: Weights
    progress: TrainingProgress | None

    def snapshot(self) -> Snapshot:
        """The state as a checkpoint stores it."""
        chunks = [
            {name: float(np.asarray(value)) for name, value in chunk.items()}
            for chunk in self.chunks
        ]
        return Snapshot(self.history, chunks, jax.tree.leaves((self.best, self.progress)))


def _means(chunks: list[Any]) -> dict[str, float]:
    """The mean of each metric, with the loss first."""
    names = sorted(chunks[0], key=lambda name: name != "loss")
    return {
        name: float(np.mean([np.asarray(chunk[name], np.float32) for chunk in chunks]))
        for name in names
    }


def _run_chunk(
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
    log: RunLog = field(default_factory=RunLog)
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
        now, constants = self._start(stage, schedule)
        rates = self._rates(stage, schedule.optimizer).items()
        self.log.say(
            f"{stage.name}: "
            + ", ".join(f"{name.replace('_', ' ')} {rate:.3g}" for name, rate in rates)
        )
        with (
            self.log.bar(stage.name, schedule.epochs, len(now.history)) as show,
            watching_for_preemption(self.checkpoints is not None) as is_preempted,
        ):
            while now.progress is not None:
                now = self._train_epoch(stage, schedule, now, constants, show, is_preempted)
                if self.checkpoints and now.progress is None:
                    self.agreed(partial(self.checkpoints.offer, stage.name, now.snapshot()))
                for callback in self.callbacks:
                    callback(dict(now.history[-1]))
                self._checkpoint_if_due(stage.name, now, is_preempted())
            kept = now.history[best_epoch(now.history) - 1]
            shown = "validation_loss" if stage.validate else "loss"
            show(
                len(now.history),
                f"kept epoch {kept['epoch']}, {shown.replace('_', ' ')} {kept[shown]:.4f}",
            )
        self.history.extend(now.history)
        return stage.finish(jax.device_get(now.best))

    def _start(self, stage: Stage, schedule: Schedule) -> tuple[StageState, PyTree]:
        """The stage's first state, or that of its checkpoint; and the arrays that training leaves alone."""
        optimizer = make_optimizer(schedule.optimizer, stage.objective.specs, schedule.accumulate)
        state = build_trainer(stage, optimizer).init(
            jax.random.wrap_key_data(jax.device_put(self._seed(stage.name)), impl="threefry2x32")
        )
        average = (
            state.params if schedule.optimizer.memory and not self.settings.epoch_decay else None
        )
        now, checkpoints = (
            StageState([], [], state.params, TrainingProgress(*state[:3], average)),
            self.checkpoints,
        )
        if checkpoints and (saved := self.agreed(lambda: checkpoints.read(stage.name))):
            is_over = len(saved.arrays) == len(now.best)
            structure = jax.tree.structure((now.best, None if is_over else now.progress))
            now = StageState(
                saved.history, saved.chunks, *jax.tree.unflatten(structure, saved.arrays)
            )
        # An epoch overwrites these buffers, and on a CPU they may share memory with NumPy arrays that
        # are still needed. So they are copied.
        return now._replace(progress=self.put(jax.tree.map(np.array, now.progress))), self.put(
            state.constants
        )

    def _train_epoch(
        self,
        stage: Stage,
        schedule: Schedule,
        now: StageState,
        constants: PyTree,
        show: Callable[[float, str], None],
        is_preempted: Callable[[], bool],
    ) -> StageState:
        """Runs the rest of the current epoch, validates it, and decides whether the stage is over."""
        epoch, config, specs = len(now.history) + 1, schedule.optimizer, stage.objective.specs
        if decay := self.settings.epoch_decay:
            config = config._replace(
                learning_rate=config.learning_rate * decay ** (epoch - 1), decay_steps=np.inf
            )
        config, seed = jax.tree.map(float, config), self._seed(f"{stage.name} noise")
        is_large = (
            sum(math.prod(s.shape) for name, s in specs.items() if name.endswith("kernel"))
            > _LARGE_WEIGHTS
        )
        work, static = (
            "large" if is_large else schedule.work,
            (stage.objective, schedule.accumulate),
        )
        chunks = schedule.draw(named_rng(self.settings.random_state, stage.name, epoch), stage.rows)
        assert now.progress is not None
        progress, metrics = now.progress, list(now.chunks)
        logged, logged_at = len(metrics), time.monotonic()

        def line_since_logged() -> Epoch:
            """The figures of the chunks that have run since the last line of the log."""
            figures, step = _means(metrics[logged:] or metrics), int(np.asarray(progress.step))
            _check_finite(figures["loss"], stage.name, epoch)
            speed = sum(rows.size for rows in chunks[logged : len(metrics)]) / max(
                time.monotonic() - logged_at, 1e-6
            )
            rates = (
                self._rates(stage, config, (step - 1) // schedule.accumulate)
                if self.log.path
                else {}
            )
            remark = f"step {step:,}, loss {figures['loss']:.4f}, {speed:,.0f} examples a second"
            show(epoch - 1 + len(metrics) / len(chunks), remark)
            return {
                "stage": stage.name,
                "epoch": epoch,
                "step": step,
                **figures,
                **rates,
                "examples_per_second": speed,
            }

        for rows in chunks[len(metrics) :]:
            if metrics[logged:] and time.monotonic() - logged_at >= reporting.LOG_SECONDS / 2:
                self.log.record(line_since_logged())
                logged, logged_at = len(metrics), time.monotonic()
            arguments = progress, constants, config, seed, self.put(stage.batch(rows), None, AXIS)
            progress, chunk = run_compiled(_run_chunk, static, *arguments, donate=(0,), work=work)
            metrics.append(chunk)
            # Wait for the previous chunk, so that only one is prepared ahead. Otherwise
            # asynchronous dispatch would put the batches of the whole epoch in memory.
            jax.block_until_ready(metrics[-2:-1])
            self._checkpoint_if_due(
                stage.name, now._replace(chunks=metrics, progress=progress), is_preempted()
            )

        line, figures = line_since_logged(), _means(metrics)
        weights = self._kept(progress.average or progress.params)
        if stage.validate:
            # One host decides. Hosts that rounded differently could stop in different epochs, and
            # then wait for each other for ever.
            line["validation_loss"] = figures["validation_loss"] = self.agreed(
                partial(stage.validate, weights)
            )
            _check_finite(figures["validation_loss"], stage.name, epoch)
        history: list[Epoch] = [*now.history, {"stage": stage.name, "epoch": epoch, **figures}]
        self.log.record(line | {"kept_epoch": best_epoch(history)})
        waited = epoch - best_epoch(history)
        is_over = epoch == schedule.epochs or waited >= (schedule.patience or schedule.epochs)
        return StageState(
            history, [], now.best if waited else weights, None if is_over else progress
        )

    def _checkpoint_if_due(self, name: str, now: StageState, is_preempted: bool) -> None:
        """Saves between two chunks of steps. A job that is told to end saves at once, and exits."""
        if (checkpoints := self.checkpoints) is None:
            return
        if is_preempted:
            self.agreed(lambda: checkpoints.offer(name, now.snapshot(), at_once=True))
            raise Preempted(128 + signal.SIGTERM)
        # Every host holds the whole state, so the first one saves it without waiting for the others.
        if checkpoints.is_due and not (self.spans_hosts and jax.process_index()):
            checkpoints.offer(name, now.snapshot())

    def _rates(
        self, stage: Stage, config: OptimizerConfig, updates: int | None = None
    ) -> dict[str, float]:
        """The learning rate of each part of the network after so many updates; by default, at its peak."""
        rate = config.learning_rate
        if updates is not None:
            rate = float(
                run_compiled(learning_rate_at, (), config, np.int32(updates), work="light")
            )
        if any(spec.group == "pretrained" for spec in stage.objective.specs.values()):
            return {"learning_rate": rate, "encoder_learning_rate": rate * config.pretrained_share}
        return {"learning_rate": rate}

    def _kept(self, weights: Weights) -> Weights:
        """A copy that the next epoch does not overwrite. Without a mesh, it stays on the device."""
        if self.mesh is None:
            return jax.device_put(weights, may_alias=False)
        return jax.tree.map(np.array, weights)

    def _seed(self, name: str) -> np.ndarray:
        """The words of a key. Making a key from a number would compile a program."""
        return named_rng(self.settings.random_state, name).integers(2**32, size=2, dtype=np.uint32)
