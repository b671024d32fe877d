"""Small pieces that several networks share. A key of None means prediction, with no dropout."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt8

from jaxlogic.deviances import SQUARED_ERROR, Deviance
from jaxlogic.functional.noise import uniform_noise

_LARGEST_LOG = 22.0  # Keeps an amount, and its ratio to another, within float32.


def dropout(key: PRNGKeyArray | None, values: Array, rate: float) -> Array:
    """Inverted dropout; the identity where there is no key."""
    if key is None or not rate:
        return values
    return jnp.where(uniform_noise(key, values.shape) >= rate, values / (1 - rate), 0)


def fold(key: PRNGKeyArray | None, number: int | Array) -> PRNGKeyArray | None:
    """A key of its own for each layer, or none in prediction."""
    return None if key is None else jax.random.fold_in(key, number)


def unpack_bytes(truth: UInt8[Array, "*rows bytes"]) -> Bool[Array, "*rows atoms"]:
    """Packed truths as Booleans."""
    return jnp.unpackbits(truth, axis=-1, bitorder="little").astype(bool)


def to_belief(
    logits: Float[Array, "*rows outputs"], deviance: Deviance = SQUARED_ERROR
) -> Float[Array, "*rows outputs"]:
    """Class probabilities; an amount, from its logarithm; or any other number as it is."""
    if logits.shape[-1] > 1:
        return jax.nn.softmax(logits)
    return jnp.exp(logits.clip(-_LARGEST_LOG, _LARGEST_LOG)) if deviance.is_for_amounts else logits


def standardiser(values: np.ndarray) -> dict[str, np.ndarray]:
    """Each column's mean (`centre`) and inverse standard deviation (`stretch`).

    The inverse is damped, so that the noise in a nearly constant column is not amplified.
    """
    spread = values.std(axis=0)
    return {"centre": values.mean(axis=0), "stretch": 1 / (spread + 0.1 * spread.mean() + 1e-6)}


class Perceptron(nnx.Module):
    """Dense layers, each with a ReLU and dropout."""

    def __init__(
        self, *, inputs: int, width: int, depth: int, dropout: float = 0.0, rngs: nnx.Rngs
    ) -> None:
        self.rate = dropout
        sizes = ([inputs] + [width] * depth)[:depth]
        self.layers = nnx.List([nnx.Linear(size, width, rngs=rngs) for size in sizes])

    def __call__(
        self, values: Float[Array, "*rows inputs"], key: PRNGKeyArray | None = None
    ) -> Float[Array, "*rows width"]:
        for number, layer in enumerate(self.layers):
            values = dropout(fold(key, number), jax.nn.relu(layer(values)), self.rate)
        return values
