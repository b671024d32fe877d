"""The one training loop: epochs on one device or a mesh, early stopping and checkpoints."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jaxlogic.atoms.bits import bucket
from jaxlogic.config import Settings
from jaxlogic.errors import InputError
from jaxlogic.nn.blueprint import Weights
from jaxlogic.selection.shards import AXIS, make_mesh, place
from jaxlogic.training.checkpoints import Checkpoints
from jaxlogic.training.epoch import Objective, Pace, TrainState, first_state, run_epoch
from jaxlogic.training.hosts import gather
from jaxlogic.training.progress import stage

MIN_STEPS = 16


class Trained(NamedTuple):
    """The weights that validated best, and the epochs behind them."""

    weights: Weights
    epochs: int


class _Standing(NamedTuple):
    """A stage after some epoch. Once it is over, it has no state."""

    epoch: int
    best_epoch: int
    best_score: float
    best: Weights
    state: TrainState | None

    def to_arrays(self) -> Weights:
        leaves = jax.tree.leaves((self.best, self.state))
        return {"numbers": np.array(self[:3]), **{str(at): leaf for at, leaf in enumerate(leaves)}}

    def restored(self, arrays: Weights) -> "_Standing":
        leaves = [arrays[str(at)] for at in range(len(arrays) - 1)]
        shape = self.best, (self.state if len(leaves) > len(self.best) else None)
        epoch, best_epoch, score = arrays["numbers"].tolist()
        return _Standing(
            int(epoch),
            int(best_epoch),
            score,
            *jax.tree.unflatten(jax.tree.structure(shape), leaves),
        )


def shuffled(rng: np.random.Generator, rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Fills `shape` with the rows in random order, using each about equally often."""
    needed = int(np.prod(shape))
    if needed <= len(rows):
        return rng.choice(rows, shape, replace=False)
    passes = [rng.permutation(rows) for _ in range(-(-needed // len(rows)))]
    return np.concatenate(passes)[:needed].reshape(shape)


@dataclass(frozen=True)
class Trainer:
    """What all stages of one fit share."""

    settings: Settings
    verbose: bool = False
    checkpoints: Checkpoints | None = None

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
    def spans_hosts(self) -> bool:
        """Whether other processes take part, each with its own rows."""
        return self.mesh is not None and self.mesh.is_multi_process

    def rng(self, name: str, epoch: int = 0) -> np.random.Generator:
        """The random numbers of one stage and epoch, whatever ran before."""
        return np.random.default_rng([self.settings.random_state, epoch, *name.encode()])

    def batch_size(self, wanted: int) -> int:
        """Rounds up, so that each device gets an equal part."""
        return wanted + -wanted % (self.mesh.size if self.mesh else 1)

    def epoch_shape(self, rows: int, batch_size: int) -> tuple[int, int]:
        """Steps and batch size of an epoch: about one pass, more on small and less on large data."""
        size = self.batch_size(min(batch_size, max(32, 1 << (rows // 32).bit_length())))
        steps = bucket(rows // size, MIN_STEPS)
        return min(steps, self.settings.max_steps or steps), size

    def _put(self, tree: Any, *axes: str | None) -> Any:
        if (mesh := self.mesh) is None:
            return jax.device_put(tree)
        return jax.tree.map(lambda leaf: place(leaf, mesh, *axes), tree)

    def _recall(self, name: str, standing: _Standing) -> _Standing:
        saved = self.checkpoints.read(name) if self.checkpoints else None
        saved = gather(saved)[0] if self.spans_hosts else saved
        return standing.restored(saved) if saved else standing

    def train(
        self,
        name: str,
        objective: Objective,
        weights: Weights,
        batches: Callable[[np.random.Generator], Iterable[Any]],
        pace: Pace,
        epochs: int,
        *,
        context: Any = None,
        validate: Callable[[Weights], float] | None = None,
        patience: int | None = None,
        accumulate: int = 1,
    ) -> Trained:
        """Trains, and returns the weights that validated best.

        Args:
            name: The stage, for progress, checkpoints and errors.
            objective: The loss.
            weights: Where to start.
            batches: Gives one epoch's pytrees of `[steps, batch, ...]` arrays.
            pace: The optimiser's numbers.
            epochs: The most epochs.
            context: Passed to the objective.
            validate: Scores weights, the lower the better. Without it, the last weights win.
            patience: Epochs without a better score after which to stop.
            accumulate: The parts in which a batch is differentiated.
        """
        params = {key: np.asarray(weights[key]) for key in sorted(objective.trainable)}
        fixed = self._put(({k: v for k, v in weights.items() if k not in params}, context))
        seed = np.int32(self.rng(name).integers(2**31))
        now = self._recall(name, _Standing(0, 0, np.inf, params, first_state(params)))
        # Copies, as the epoch takes over these buffers, and a CPU array may share NumPy's memory.
        state = self._put(jax.tree.map(np.copy, now.state))
        with stage(name, epochs, self.verbose, now.epoch) as advance:
            while now.state is not None:
                epoch, losses = now.epoch + 1, []
                for chunk in batches(self.rng(name, epoch)):
                    steps = self._put(chunk, None, AXIS)
                    state, loss = run_epoch(
                        objective, state, seed, steps, *fixed, self._pace(pace, epoch), accumulate
                    )
                    losses.append(loss)
                mean_loss = _finite(float(np.mean(jax.device_get(losses))), name, epoch)
                average = jax.tree.map(np.array, state.average)
                score = _finite(validate(weights | average), name, epoch) if validate else -epoch
                if score < now.best_score:
                    now = now._replace(best=average, best_score=score, best_epoch=epoch)
                over = epoch == epochs or epoch - now.best_epoch >= (patience or epochs)
                now = now._replace(epoch=epoch, state=None if over else state)
                advance(f"validation {now.best_score:.4f}" if validate else f"loss {mean_loss:.4f}")
                if self.checkpoints:
                    self.checkpoints.offer(name, now.to_arrays)
        return Trained(weights | now.best, now.best_epoch)

    def _pace(self, pace: Pace, epoch: int) -> Pace:
        if decay := self.settings.epoch_decay:
            rate = pace.learning_rate * decay ** (epoch - 1)
            pace = pace._replace(learning_rate=rate, decay_steps=np.inf, memory=0.0)
        return Pace(*map(float, pace))


def _finite(loss: float, name: str, epoch: int) -> float:
    if not np.isfinite(loss):
        raise InputError(
            f"The loss of the stage {name!r} became {loss} in epoch {epoch}. Lower that stage's "
            "learning_rate, and check any soft prior or backbone of your own for NaN."
        )
    return loss
