"""The compiled epoch: AdamW steps under `lax.scan`, with donated buffers."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxlogic.nn.blueprint import Weights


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


def first_state(params: Weights) -> TrainState:
    """The state before any step, as NumPy arrays."""
    shapes = jax.eval_shape(_optimizer(0.0, 0.0).init, params)
    opt_state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    return TrainState(params, params, opt_state, np.int32(0))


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
    seed: Any,
    batches: Any,
    constants: Weights,
    context: Any,
    pace: Pace,
    accumulate: int = 1,
) -> tuple[TrainState, jax.Array]:
    """Takes one step for each entry along the first axis of `batches`. Returns the mean loss."""
    key = jax.random.key(seed)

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
