"""Quick noise for training, where JAX's own generator would take a third of a step on a CPU."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, PRNGKeyArray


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


def gumbel_noise(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float32[Array, "..."]:
    """Standard Gumbel noise from `uniform_noise`."""
    return -jnp.log(-jnp.log(uniform_noise(key, shape)))
