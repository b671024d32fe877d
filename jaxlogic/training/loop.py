"""The one training loop: epochs on one device or a mesh, early stopping, history and checkpoints."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PyTree

from jaxlogic.config import Settings
from jaxlogic.data.training_set import named_rng
from jaxlogic.errors import InputError
from jaxlogic.inference.fitted import Epoch
from jaxlogic.nn.weights import Weights
from jaxlogic.runtime.meshes import AXIS, make_mesh, place
from jaxlogic.training.checkpoints import Checkpoints, Snapshot
from jaxlogic.training.epoch import Progress, epoch_program
from jaxlogic.training.hosts import on_first_host
from jaxlogic.training.optimizer import OptimizerConfig, make_optimizer
from jaxlogic.training.progress_bars import progress_bar
from jaxlogic.training.schedule import Schedule
from jaxlogic.training.trainer import Result, Stage, build_trainer

Callback = Callable[[Epoch], object]


@dataclass(frozen=True)
class _StageState:
    """A stage after some epochs.

    Attributes:
        history: The metrics of each finished epoch.
        best: The weights of the best epoch so far.
        progress: The state from which training continues; None once the stage is over.
    """

    history: list[Epoch]
    best: Weights
    progress: Progress | None

    def snapshot(self) -> Snapshot:
        return Snapshot(self.history, jax.tree.leaves((self.best, self.progress)))

    def restored(self, saved: Snapshot) -> "_StageState":
        is_over = len(saved.arrays) == len(self.best)
        structure = jax.tree.structure((self.best, None if is_over else self.progress))
        best, progress = jax.tree.unflatten(structure, saved.arrays)
        return _StageState(saved.history, best, progress)


def best_epoch(history: list[Epoch]) -> int:
    """The first epoch with the lowest validation loss, or the last if there is no validation."""
    best = min(history, key=lambda line: line.get("validation_loss", -int(line["epoch"])))
    return int(best["epoch"])


@dataclass(frozen=True, kw_only=True)
class Runner:
    """Trains the stages of one fit. `history` gains a line for each epoch."""

    settings: Settings
    verbose: bool = False
    checkpoints: Checkpoints | None = None
    callbacks: tuple[Callback, ...] = ()
    history: list[Epoch] = field(default_factory=list)

    @functools.cached_property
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

    def start(self, stage: Stage[Result], schedule: Schedule) -> tuple[Progress, PyTree]:
        """Returns a stage's initial training state, and its constants on the fit's devices."""
        optimizer = make_optimizer(schedule.optimizer, stage.objective.specs, schedule.accumulate)
        key = jax.random.wrap_key_data(
            jax.device_put(self._rng(stage).integers(2**32, size=2, dtype=np.uint32)),
            impl="threefry2x32",
        )
        state = build_trainer(stage, optimizer).init(key)
        average = state.params if self._optimizer_config(schedule, 1).memory else None
        return Progress(state.params, state.opt_state, state.step, average), self.put(
            state.constants
        )

    def train(self, stage: Stage[Result], schedule: Schedule) -> Result:
        """Trains a stage, and finishes it with the weights that validated best."""
        first, constants = self.start(stage, schedule)
        now, checkpoints = _StageState([], first.params, first), self.checkpoints
        if checkpoints and (saved := self.agreed(lambda: checkpoints.read(stage.name))):
            now = now.restored(saved)
        # An epoch overwrites these buffers, and on a CPU they may share memory with NumPy arrays that
        # are still needed. So they are copied.
        now = replace(now, progress=self.put(jax.tree.map(np.array, now.progress)))
        with progress_bar(stage.name, schedule.epochs, self.verbose, len(now.history)) as advance:
            while now.progress is not None:
                now = self._epoch(stage, schedule, now, constants)
                line = now.history[-1]
                shown = "validation_loss" if stage.validate else "loss"
                advance(f"{shown.replace('_', ' ')} {line[shown]:.4f}")
                if checkpoints:
                    self.agreed(functools.partial(checkpoints.offer, stage.name, now.snapshot))
                for callback in self.callbacks:
                    callback(dict(line))
        self.history.extend(now.history)
        return stage.finish(jax.device_get(now.best))

    def _chunks(
        self, stage: Stage[Result], schedule: Schedule, epoch: int
    ) -> Iterator[tuple[OptimizerConfig, np.int32, PyTree]]:
        """The last three arguments of `run_epoch`, for each chunk of an epoch."""
        seed = np.int32(self._rng(stage).integers(2**31))
        numbers = self._optimizer_config(schedule, epoch)
        for rows in schedule.draw(self._rng(stage, epoch), stage.rows):
            yield numbers, seed, self.put(stage.batch(rows), None, AXIS)

    def compile(self, stage: Stage[Result], schedule: Schedule) -> None:
        """Compiles the program that `train` would run."""
        progress, constants = self.start(stage, schedule)
        chunk = next(self._chunks(stage, schedule, 1))
        epoch_program(stage.objective).compile(
            stage.objective, schedule.accumulate, self.put(progress), constants, *chunk
        )

    def run(
        self,
        stage: Stage[Result],
        schedule: Schedule,
        epoch: int,
        progress: Progress,
        constants: PyTree,
    ) -> tuple[Progress, dict[str, float]]:
        """Runs one epoch, and returns the new state and the mean of each metric."""
        metrics = []
        for chunk in self._chunks(stage, schedule, epoch):
            progress, figures = epoch_program(stage.objective)(
                stage.objective, schedule.accumulate, progress, constants, *chunk
            )
            metrics.append(figures)
            # Wait for the previous chunk, so that only one is prepared ahead. Otherwise
            # asynchronous dispatch would put the batches of the whole epoch in memory.
            jax.block_until_ready(metrics[-2:-1])
        metrics = jax.device_get(metrics)
        names = sorted(metrics[0], key=lambda name: name != "loss")
        return progress, {
            name: float(np.mean([chunk[name] for chunk in metrics])) for name in names
        }

    def _epoch(
        self, stage: Stage[Result], schedule: Schedule, now: _StageState, constants: PyTree
    ) -> _StageState:
        assert now.progress is not None
        epoch, validate = len(now.history) + 1, stage.validate
        progress, figures = self.run(stage, schedule, epoch, now.progress, constants)
        _check_finite(figures["loss"], stage.name, epoch)
        weights = self._kept(progress.average or progress.params)
        if validate:
            # One host decides. Hosts that rounded differently could stop in different epochs, and then
            # wait for each other for ever.
            figures["validation_loss"] = self.agreed(lambda: validate(weights))
            _check_finite(figures["validation_loss"], stage.name, epoch)
        line: Epoch = {"stage": stage.name, "epoch": epoch, **figures}
        history = [*now.history, line]
        waited = epoch - best_epoch(history)
        is_over = epoch == schedule.epochs or waited >= (schedule.patience or schedule.epochs)
        return _StageState(history, now.best if waited else weights, None if is_over else progress)

    def _kept(self, weights: Weights) -> Weights:
        """A copy that the next epoch does not overwrite. Without a mesh, it stays on the device."""
        if self.mesh is None:
            return jax.device_put(weights, may_alias=False)
        return jax.tree.map(np.array, weights)

    def _rng(self, stage: Stage[Result], epoch: int = 0) -> np.random.Generator:
        """The RNG that draws an epoch's batches. Epoch 0 seeds the initial weights and dropout."""
        return named_rng(self.settings.random_state, stage.name, epoch)

    def _optimizer_config(self, schedule: Schedule, epoch: int) -> OptimizerConfig:
        numbers = schedule.optimizer
        if decay := self.settings.epoch_decay:
            rate = numbers.learning_rate * decay ** (epoch - 1)
            numbers = numbers._replace(learning_rate=rate, decay_steps=np.inf, memory=0.0)
        return OptimizerConfig._make(map(float, numbers))


def _check_finite(loss: float, name: str, epoch: int) -> None:
    if not np.isfinite(loss):
        raise InputError(
            f"The loss of the stage {name!r} became {loss} in epoch {epoch}. Lower that stage's "
            "learning_rate, and check any soft prior or backbone of your own for NaN."
        )
