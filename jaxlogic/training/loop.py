"""The one training loop: compiled epochs under `lax.scan`, and early stopping between them."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxlogic.atoms.bits import bucket
from jaxlogic.errors import InputError
from jaxlogic.nn.blueprint import Weights
from jaxlogic.training.progress import stage

MAX_STEPS = 512  # To an epoch, so that the time between validations does not grow with the data.
MIN_STEPS = 16


class Objective(Protocol):
    """A hashable loss. Equal objectives share their compiled epoch."""

    @property
    def trainable(self) -> frozenset[str]:
        """The names of the weights that learn."""

    def __call__(self, weights: Weights, key: jax.Array, batch: Any, context: Any, /) -> jax.Array:
        """The mean loss of a batch. `context` is the same for all batches."""


class TrainState(NamedTuple):
    """What a step changes."""

    params: Weights
    average: Weights
    opt_state: Any
    step: Any


class Trained(NamedTuple):
    """The weights that validated best, and the epochs behind them."""

    weights: Weights
    epochs: int


class Pace(NamedTuple):
    """The optimiser's numbers. They are traced, so changing one compiles nothing.

    Attributes:
        learning_rate: At the start.
        weight_decay: AdamW's, for matrices only.
        decay_steps: The steps over which the rate falls to zero along a cosine.
        memory: How much of the running average of the weights each step keeps.
        encoder_share: The share of the rate at which a pretrained encoder learns.
        term_decay: Further weight decay for a bag of words, which overfits far sooner.
    """

    learning_rate: float
    weight_decay: float = 0.0
    decay_steps: float = np.inf
    memory: float = 0.0
    encoder_share: float = 1.0
    term_decay: float = 0.0


def _optimizer(rate: Any, weight_decay: Any) -> optax.GradientTransformation:
    def matrices(params: Weights) -> dict[str, bool]:
        return {name: value.ndim > 1 for name, value in params.items()}

    return optax.adamw(rate, weight_decay=weight_decay, mask=matrices)


def _mean_gradient(
    loss: Callable[..., jax.Array], params: Weights, key: jax.Array, batch: Any, parts: int
) -> Any:
    """The loss and its gradient, accumulated over equal parts of the batch to save memory."""
    differentiate = functools.partial(jax.value_and_grad(loss), params)
    if parts == 1:
        return differentiate(key, batch)

    def add(total: Any, part: Any) -> tuple[Any, None]:
        return jax.tree.map(lambda sum, new: sum + new / parts, total, differentiate(*part)), None

    split = jax.tree.map(lambda leaf: leaf.reshape(parts, -1, *leaf.shape[1:]), batch)
    zeros = jnp.zeros(()), jax.tree.map(jnp.zeros_like, params)
    return jax.lax.scan(add, zeros, (jax.random.split(key, parts), split))[0]


@functools.partial(jax.jit, static_argnums=(0, 7), donate_argnums=1)
def run_epoch(
    objective: Objective,
    state: TrainState,
    key: jax.Array,
    batches: Any,
    constants: Weights,
    context: Any,
    pace: Pace,
    accumulate: int = 1,
) -> tuple[TrainState, jax.Array]:
    """Takes one step for each entry along the first axis of `batches`. Returns the mean loss."""

    def step(state: TrainState, batch: Any) -> tuple[TrainState, jax.Array]:
        def loss(params: Weights, key: jax.Array, batch: Any) -> jax.Array:
            return objective(params | constants, key, batch, context)

        value, grads = _mean_gradient(
            loss, state.params, jax.random.fold_in(key, state.step), batch, accumulate
        )
        fading = (1 + jnp.cos(jnp.pi * jnp.minimum(state.step / pace.decay_steps, 1))) / 2
        rate = pace.learning_rate * fading * jnp.minimum((state.step + 1) / 10, 1)
        updates, opt_state = _optimizer(rate, pace.weight_decay).update(
            grads, state.opt_state, state.params
        )
        for name, weight in state.params.items():
            if "/encoder/" in name:
                updates[name] *= pace.encoder_share
            elif "/terms/" in name:
                updates[name] -= rate * pace.term_decay * weight
        params = optax.apply_updates(state.params, updates)
        # The average starts with a short memory, or the first weights would linger in it.
        kept = jnp.minimum(pace.memory, state.step / (state.step + 4.0))
        average = optax.incremental_update(params, state.average, 1 - kept)
        return TrainState(params, average, opt_state, state.step + 1), value

    state, losses = jax.lax.scan(step, state, batches)
    return state, losses.mean()


def epoch_shape(rows: int, batch_size: int) -> tuple[int, int]:
    """Steps and batch size of an epoch: about one pass, but more on small and less on large data."""
    size = min(batch_size, max(32, 1 << (rows // 32).bit_length()))
    return min(bucket(rows // size, MIN_STEPS), MAX_STEPS), size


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

    seed: int
    verbose: bool = False

    def rng(self, name: str, epoch: int = 0) -> np.random.Generator:
        """The random numbers of one stage and epoch, whatever ran before."""
        return np.random.default_rng([self.seed, epoch, *name.encode()])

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
            name: The stage, for progress and errors.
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
        constants = jax.device_put({k: v for k, v in weights.items() if k not in params})
        shapes = jax.eval_shape(_optimizer(0.0, 0.0).init, params)
        opt_state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        # Copies, as the epoch takes over these buffers, and a CPU array may share NumPy's memory.
        state = jax.device_put(
            jax.tree.map(np.copy, TrainState(params, params, opt_state, np.int32(0)))
        )
        key = jax.random.key(self.rng(name).integers(2**31))
        pace = Pace(*map(float, pace))
        best, best_score, best_epoch = params, np.inf, 0
        with stage(name, epochs, self.verbose) as advance:
            for epoch in range(1, epochs + 1):
                losses = []
                for chunk in batches(self.rng(name, epoch)):
                    state, loss = run_epoch(
                        objective, state, key, chunk, constants, context, pace, accumulate
                    )
                    losses.append(loss)
                mean_loss = float(np.mean(jax.device_get(losses)))
                if not np.isfinite(mean_loss):
                    raise InputError(
                        f"The loss of the stage {name!r} became {mean_loss} in epoch {epoch}. "
                        "Lower that stage's learning_rate, and check any soft prior or backbone of "
                        "your own for NaN."
                    )
                score = validate(state.average | constants) if validate else -epoch
                if score < best_score:
                    best, best_score, best_epoch = (
                        jax.tree.map(np.array, state.average),
                        score,
                        epoch,
                    )
                advance(f"validation {best_score:.4f}" if validate else f"loss {mean_loss:.4f}")
                if patience and epoch - best_epoch >= patience:
                    break
        return Trained(weights | best, best_epoch)
