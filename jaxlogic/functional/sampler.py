"""The straight-through Gumbel-softmax sampler, and the quick noise of a fit.

On a CPU, JAX's own generator would take a third of a training step, and longer still to compile.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Float32, PRNGKeyArray, Real

from jaxlogic.functional.checks import kernel


def straight_through(value: Array, surrogate: Array) -> Array:
    """`value`, with the gradient of `surrogate`."""
    # The difference is exactly zero, so the result is `value` without any rounding.
    return value + (surrogate - jax.lax.stop_gradient(surrogate))


def with_gumbel_noise(key: PRNGKeyArray, logits: Array, fast_noise: bool) -> Array:
    """The scores of which `sample_atom` takes the largest, given the same key."""
    # In half precision, Gumbel noise is too coarse in its tail to draw fairly among many atoms.
    wide = jnp.float64 if logits.dtype == jnp.float64 else jnp.float32
    noise = (
        -jnp.log(-jnp.log(uniform_noise(key, logits.shape)))
        if fast_noise
        else jax.random.gumbel(key, logits.shape, wide)
    )
    return logits.astype(wide) + noise.astype(wide)


@kernel("fast_noise")
def sample_atom(
    key: PRNGKeyArray,
    logits: Real[Array, "*#batch #atoms"],
    allowed: Bool[Array, "..."],
    *,
    temperature: Real[Array, "..."] = 1.0,  # type: ignore[assignment]
    fast_noise: bool = False,
) -> Float[Array, "... _"]:
    """Draws an exactly one-hot atom whose gradient is that of the Gumbel-softmax relaxation.

    `logits` and `allowed` broadcast against each other, and every row of the result is a draw of
    its own.

    Args:
        key: Used once.
        logits: The draw follows their softmax over the allowed atoms, in any float type.
        allowed: At least one atom of each row must be allowed.
        temperature: Shapes the gradient alone. It is traced, so annealing does not recompile.
        fast_noise: Whether the noise is a hash of the key, as in `fit`, and not `jax.random.gumbel`. The
            draws have the same distribution, and take a CPU less time.
    """
    try:
        shape = jnp.broadcast_shapes(logits.shape, allowed.shape)
    except ValueError:
        raise ValueError(
            f"sample_atom: allowed has the shape {allowed.shape}, which does not broadcast against "
            f"that of logits, {logits.shape}."
        ) from None
    scores = with_gumbel_noise(key, jnp.broadcast_to(logits, shape), fast_noise)
    allowed = jnp.broadcast_to(allowed, shape)
    winner = jnp.argmax(jnp.where(allowed, scores, -jnp.inf), axis=-1)
    softened = jnp.where(allowed, scores, 0) / jnp.asarray(temperature, scores.dtype)
    one_hot = straight_through(
        jax.nn.one_hot(winner, shape[-1], dtype=scores.dtype),
        jax.nn.softmax(softened, axis=-1, where=allowed),
    )
    return one_hot.astype(logits.dtype) if jnp.issubdtype(logits.dtype, jnp.floating) else one_hot


def _scramble(words: Array) -> Array:
    """MurmurHash3's finaliser, in which each input bit flips about half of the output bits."""
    words = (words ^ (words >> 16)) * np.uint32(0x85EBCA6B)
    words = (words ^ (words >> 13)) * np.uint32(0xC2B2AE35)
    return words ^ (words >> 16)


def uniform_noise(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float32[Array, "..."]:
    """Numbers strictly between 0 and 1: a keyed hash of each position, which XLA fuses away."""
    seed = jax.random.key_data(key)
    positions = jnp.arange(math.prod(shape), dtype=jnp.uint32)
    words = _scramble(_scramble(positions + seed[0]) ^ seed[-1]).reshape(shape)
    return ((words >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) / 2**23


def fold_key(key: PRNGKeyArray, number: ArrayLike) -> PRNGKeyArray:
    """Like `jax.random.fold_in`, but by the hash of `uniform_noise`."""
    words = _scramble(_scramble(jax.random.key_data(key)) + jnp.asarray(number, jnp.uint32) + 1)
    return jax.random.wrap_key_data(words, impl=jax.random.key_impl(key))
