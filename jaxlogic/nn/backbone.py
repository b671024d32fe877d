"""The backbone: one reader for each kind of input, and a head on their joined vectors."""

import functools
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxlogic.nn.blocks import block_rows, map_buckets, map_steps
from jaxlogic.nn.blueprint import Plain, Weights, assemble, fold
from jaxlogic.nn.table import TableReader

Inputs = tuple[np.ndarray, ...]  # One array for each reader, rows first.


class Part(Protocol):
    """The blueprint of a module `(inputs, key) -> [rows, width]`; the key is None in prediction."""

    @property
    def width(self) -> int: ...

    def build(self, rngs: nnx.Rngs) -> Any: ...


class Reader(Protocol):
    """Turns rows into the array that one part of the backbone reads."""

    @property
    def blueprint(self) -> Part: ...

    def prepare(self, table: Any, truth: np.ndarray) -> np.ndarray: ...

    def describe(self) -> tuple[dict[str, Any], Weights]:
        """The reader as JSON values and arrays, from which its class's `rebuild` makes it again."""


class BackboneNetwork(nnx.Module):
    """Maps inputs to the vector `z`, and `z` to class logits or a standardised target."""

    def __init__(self, blueprint: "BackboneBlueprint", rngs: nnx.Rngs) -> None:
        self.parts = nnx.List([part.build(rngs) for part in blueprint.parts])
        self.head = nnx.Linear(blueprint.width, blueprint.outputs, rngs=rngs)

    def __call__(self, inputs: Any, key: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        vectors = [part(inputs[at], fold(key, at)) for at, part in enumerate(self.parts)]
        z = jnp.concatenate(vectors, axis=-1)
        return z, self.head(z)


@dataclass(frozen=True)
class BackboneBlueprint:
    """The shape of a `BackboneNetwork`."""

    parts: tuple[Part, ...]
    outputs: int

    @property
    def width(self) -> int:
        """The size of `z`."""
        return sum(part.width for part in self.parts)

    def build(self, rngs: nnx.Rngs) -> BackboneNetwork:
        return BackboneNetwork(self, rngs)


def to_belief(logits: jax.Array) -> jax.Array:
    """Class probabilities, or for regression the output itself."""
    return logits if logits.shape[-1] == 1 else jax.nn.softmax(logits)


@functools.partial(jax.jit, static_argnums=0)
def believe(
    blueprint: BackboneBlueprint, weights: Weights, inputs: Any
) -> tuple[jax.Array, jax.Array]:
    """`z` and the belief of a block of rows, without dropout."""
    z, logits = assemble(blueprint, weights)(inputs, None)
    return z, to_belief(logits)


def take(inputs: Inputs, rows: np.ndarray | slice) -> Inputs:
    """The inputs of these rows."""
    return tuple(array[rows] for array in inputs)


@dataclass(frozen=True)
class Backbone(Plain):
    """Readers and weights: all that is needed to go from rows to beliefs."""

    readers: tuple[Reader, ...]
    outputs: int
    weights: Weights

    @property
    def blueprint(self) -> BackboneBlueprint:
        return BackboneBlueprint(tuple(reader.blueprint for reader in self.readers), self.outputs)

    @functools.cached_property
    def _on_device(self) -> Weights:
        return jax.device_put(self.weights)

    @property
    def ragged(self) -> int | None:
        """The position of the reader whose padded token ids can be cut to length buckets."""
        return next((at for at, r in enumerate(self.readers) if getattr(r, "ragged", False)), None)

    @property
    def reads_truth_alone(self) -> bool:
        """Whether stored truths are enough to run it."""
        return all(isinstance(reader, TableReader) for reader in self.readers)

    def prepare(self, table: Any, truth: np.ndarray) -> Inputs:
        """What the network reads of these rows. `table` may be None if it `reads_truth_alone`."""
        return tuple(reader.prepare(table, truth) for reader in self.readers)

    def run(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """`z` and the belief of each row."""
        if self.ragged is None:
            return map_steps(believe, (self.blueprint,), (self._on_device,), inputs, block_rows())
        function = functools.partial(believe, self.blueprint, self._on_device)
        return map_buckets(function, inputs, self.ragged)
