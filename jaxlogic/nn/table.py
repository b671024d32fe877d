"""The table backbone: a multilayer perceptron on the centred truths of the atoms."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxlogic.data.table import Table
from jaxlogic.nn.blueprint import Constant, Weights, dropout, fold


def unpack_bytes(truth: jax.Array) -> jax.Array:
    """Packed truths `[..., atoms / 8]` as Booleans `[..., atoms]`."""
    return jnp.unpackbits(truth, axis=-1, bitorder="little").astype(bool)


class Perceptron(nnx.Module):
    """Dense layers, each with a ReLU and dropout."""

    def __init__(self, inputs: int, width: int, depth: int, rate: float, rngs: nnx.Rngs) -> None:
        self.rate = rate
        sizes = [inputs] + [width] * (depth - 1)
        self.layers = nnx.List([nnx.Linear(size, width, rngs=rngs) for size in sizes])

    def __call__(self, values: jax.Array, key: jax.Array | None) -> jax.Array:
        for number, layer in enumerate(self.layers):
            values = dropout(fold(key, number), jax.nn.relu(layer(values)), self.rate)
        return values


class TableNetwork(nnx.Module):
    """Reads the atoms that `reads` marks; the others stay at their mean, and so say nothing."""

    def __init__(self, reader: "TableReader", rngs: nnx.Rngs) -> None:
        self.centre = Constant(jnp.zeros(reader.atoms))
        self.reads = Constant(jnp.zeros(reader.atoms))
        self.body = Perceptron(reader.atoms, reader.width, reader.depth, reader.dropout, rngs)

    def __call__(self, truth: jax.Array, key: jax.Array | None) -> jax.Array:
        centred = (unpack_bytes(truth) - self.centre[...][None]) * self.reads[...][None]
        return self.body(centred, key)


@dataclass(frozen=True)
class TableReader:
    """Feeds the first `atoms` truths of each row to a `TableNetwork`."""

    atoms: int
    width: int
    depth: int
    dropout: float

    @property
    def blueprint(self) -> "TableReader":
        return self

    def build(self, rngs: nnx.Rngs) -> TableNetwork:
        return TableNetwork(self, rngs)

    def prepare(self, table: Table | None, truth: np.ndarray) -> np.ndarray:
        return truth[:, : self.atoms // 8]

    def describe(self) -> tuple[dict[str, Any], Weights]:
        return dict(vars(self)), {}

    @classmethod
    def rebuild(cls, description: Mapping[str, Any], arrays: Weights) -> "TableReader":
        return cls(**description)
