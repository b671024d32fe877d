"""Small pieces that several networks share. A key of None means prediction, with no dropout."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt8

from jaxlogic.deviances import SQUARED_ERROR, Deviance
from jaxlogic.functional.sampler import fold_key, uniform_noise
from jaxlogic.nn.weights import Constant

_LARGEST_LOG = 22.0  # Keeps an amount, and its ratio to another, within float32.


def dropout(key: PRNGKeyArray | None, number: ArrayLike, values: Array, rate: float) -> Array:
    """Inverted dropout in the layer of this number; the identity where there is no key."""
    if key is None or not rate:
        return values
    return jnp.where(
        uniform_noise(fold_key(key, number), values.shape) >= rate, values / (1 - rate), 0
    )


def subkey(key: PRNGKeyArray | None, number: ArrayLike) -> PRNGKeyArray | None:
    """A key of its own for each part of a network, or none in prediction."""
    return None if key is None else fold_key(key, number)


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

    def __init__(self, inputs: int, width: int, depth: int, dropout: float, rngs: nnx.Rngs) -> None:
        self.rate = dropout
        sizes = ([inputs] + [width] * depth)[:depth]
        self.layers = nnx.List([nnx.Linear(size, width, rngs=rngs) for size in sizes])

    def __call__(
        self, values: Float[Array, "*rows inputs"], key: PRNGKeyArray | None = None
    ) -> Float[Array, "*rows width"]:
        for number, layer in enumerate(self.layers):
            values = dropout(key, number, jax.nn.relu(layer(values)), self.rate)
        return values


class AtomEmbedding(nnx.Module):
    """A projection of each atom's fixed vector, plus a learned correction of its own.

    The fixed `vectors` start as zeros. Within a generator that the library trains, they are set to
    the mean `z` and belief of the training rows that satisfy each atom. A module that does not
    `keep_vectors` is given them at each call.
    """

    def __init__(
        self, atoms: int, features: int, width: int, rngs: nnx.Rngs, keep_vectors: bool = True
    ) -> None:
        if keep_vectors:
            self.vectors = Constant(jnp.zeros((atoms, features)))
        self.project = nnx.Linear(features, width, use_bias=False, rngs=rngs)
        self.correction = nnx.Embed(atoms, width, rngs=rngs)

    def __call__(
        self, vectors: Float[Array, "atoms features"] | None = None
    ) -> Float[Array, "atoms width"]:
        """The embeddings of all atoms."""
        fixed = self.vectors[...] if vectors is None else vectors
        return self.project(fixed) + self.correction.embedding[...]
