"""Atom embeddings, from the mean `z` of the training rows that satisfy each atom."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxlogic.nn.weights import Constant


class AtomEmbedding(nnx.Module):
    """A projection of each atom's fixed vector, plus a learned correction of its own.

    The fixed `vectors` start as zeros. Within a generator that the library trains, they are set to
    the mean `z` and belief of the training rows that satisfy each atom.
    """

    def __init__(self, atoms: int, features: int, width: int, rngs: nnx.Rngs) -> None:
        self.vectors = Constant(jnp.zeros((atoms, features)))
        self.project = nnx.Linear(features, width, use_bias=False, rngs=rngs)
        self.correction = nnx.Embed(atoms, width, rngs=rngs)

    def __call__(self) -> Float[Array, "atoms width"]:
        """The embeddings of all atoms."""
        return self.project(self.vectors[...]) + self.correction.embedding[...]
