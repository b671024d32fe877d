"""Pretrained text backbones: the encoder fine-tuned, or frozen with its vectors computed once."""

import dataclasses
import functools
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxlogic.data.table import Name, Table
from jaxlogic.errors import DataWarning
from jaxlogic.nn.bert import BertBlueprint, LayerShape
from jaxlogic.nn.blocks import map_buckets
from jaxlogic.nn.blueprint import Constant, Plain, Weights, assemble, dropout, fold, prefixed, under
from jaxlogic.nn.table import Perceptron


@dataclass(frozen=True)
class Tokeniser(Plain):
    """An encoder's own tokeniser, over one or more text columns.

    Attributes:
        columns: Their texts are joined by the separator token, and cut longest first.
        definition: The tokeniser as JSON.
        max_tokens: The length limit, special tokens included.
    """

    columns: tuple[Name, ...]
    definition: str
    max_tokens: int

    @functools.cached_property
    def _backend(self) -> tuple[Any, int, int]:
        from tokenizers import Tokenizer

        backend = Tokenizer.from_str(self.definition)
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True  # A "[SEP]" in a user's text stays text.
        start, *_, end = backend.encode("a").ids
        return backend, start, end

    def __call__(self, table: Table) -> np.ndarray:
        """Token ids plus one, `[rows, max_tokens]`, padded with 0. Warns if texts were cut."""
        backend, start, end = self._backend
        ids, cut = np.zeros((len(table), self.max_tokens), np.int32), 0
        for first in range(0, len(table), 1024):
            texts = (table.columns[name].values[first : first + 1024] for name in self.columns)
            encoded = [
                backend.encode_batch_fast(_valid(part), add_special_tokens=False) for part in texts
            ]
            for line, parts in zip(ids[first:], zip(*encoded, strict=True), strict=False):
                share = _share([len(part) for part in parts], self.max_tokens - 1 - len(parts))
                cut += any(len(part) > share for part in parts)
                joined = [start, *(token for part in parts for token in (*part.ids[:share], end))]
                line[: len(joined)] = np.add(joined, 1)
        if cut:
            warnings.warn(
                f"{cut:,} of {len(table):,} texts were cut at {self.max_tokens} tokens for the "
                "backbone (text.max_tokens). Rules still see the whole text.",
                DataWarning,
                stacklevel=2,
            )
        return ids


def _valid(texts: np.ndarray) -> list[str]:
    """The texts without lone surrogates, which the tokeniser cannot take."""
    return [text.encode("utf-8", "replace").decode() for text in texts]


def _share(lengths: list[int], room: int) -> int:
    """The largest length at which the parts, each cut to it, fit in `room`."""
    for done, length in enumerate(sorted(lengths)):
        if length * (len(lengths) - done) > room:
            return room // (len(lengths) - done)
        room -= length
    return max(lengths)


def _pool(encoder: Any, ids: jax.Array, key: jax.Array | None, dtype: Any) -> jax.Array:
    """The mean of the last layer over a text's tokens."""
    visible = ids > 0
    vectors = encoder(jnp.maximum(ids - 1, 0), visible, key, dtype)
    return (vectors * visible[..., None]).sum(axis=1) / jnp.maximum(
        visible.sum(axis=1, keepdims=True), 1
    )


class TunedNetwork(nnx.Module):
    """The encoder as a part of the backbone. It predicts in float32, however it was trained."""

    def __init__(self, blueprint: "TunedBlueprint", rngs: nnx.Rngs) -> None:
        self.precision = blueprint.precision
        self.encoder = blueprint.encoder.build(rngs)

    def __call__(self, ids: jax.Array, key: jax.Array | None) -> jax.Array:
        pooled = _pool(
            self.encoder, ids, fold(key, 0), "float32" if key is None else self.precision
        )
        return dropout(fold(key, 1), pooled, 0.1)


@dataclass(frozen=True)
class TunedBlueprint:
    """The shape of a `TunedNetwork`, and the float type of its layers in training."""

    encoder: BertBlueprint
    precision: str

    @property
    def width(self) -> int:
        return self.encoder.layer.width

    def build(self, rngs: nnx.Rngs) -> TunedNetwork:
        return TunedNetwork(self, rngs)


def _describe(tokeniser: Tokeniser, blueprint: Any) -> tuple[dict[str, Any], Weights]:
    description = {"columns": tokeniser.columns, "max_tokens": tokeniser.max_tokens}
    definition = np.frombuffer(tokeniser.definition.encode(), np.uint8)
    return description | {"blueprint": dataclasses.asdict(blueprint)}, {"tokeniser": definition}


def _tokeniser(description: Mapping[str, Any], arrays: Weights) -> Tokeniser:
    definition = arrays["tokeniser"].tobytes().decode()
    return Tokeniser(tuple(description["columns"]), definition, description["max_tokens"])


def _bert(saved: Mapping[str, Any]) -> BertBlueprint:
    return BertBlueprint(**{**saved, "layer": LayerShape(**saved["layer"])})


@dataclass(frozen=True)
class TunedReader:
    """Feeds token ids to a `TunedNetwork`."""

    tokeniser: Tokeniser
    blueprint: TunedBlueprint
    ragged = True

    def prepare(self, table: Table, truth: np.ndarray) -> np.ndarray:
        return self.tokeniser(table)

    def describe(self) -> tuple[dict[str, Any], Weights]:
        return _describe(self.tokeniser, self.blueprint)

    @classmethod
    def rebuild(cls, description: Mapping[str, Any], arrays: Weights) -> "TunedReader":
        saved = description["blueprint"]
        return cls(
            _tokeniser(description, arrays),
            TunedBlueprint(_bert(saved["encoder"]), saved["precision"]),
        )


class VectorNetwork(nnx.Module):
    """A perceptron on standardised vectors."""

    def __init__(self, blueprint: "FrozenBlueprint", rngs: nnx.Rngs) -> None:
        inputs, self.rate = blueprint.encoder.layer.width, blueprint.dropout
        self.centre = Constant(jnp.zeros(inputs))
        self.stretch = Constant(jnp.ones(inputs))
        self.body = Perceptron(inputs, blueprint.width, 1, blueprint.dropout, rngs)

    def __call__(self, vectors: jax.Array, key: jax.Array | None) -> jax.Array:
        scaled = (vectors - self.centre[...][None]) * self.stretch[...][None]
        return self.body(dropout(fold(key, 0), scaled, self.rate), fold(key, 1))


@dataclass(frozen=True)
class FrozenBlueprint:
    """The shape of a `VectorNetwork`, and of the encoder before it."""

    encoder: BertBlueprint
    width: int
    dropout: float

    def build(self, rngs: nnx.Rngs) -> VectorNetwork:
        return VectorNetwork(self, rngs)


@functools.partial(jax.jit, static_argnums=0)
def encode(blueprint: BertBlueprint, weights: Weights, inputs: tuple[jax.Array]) -> jax.Array:
    """The pooled vectors of a block of token ids."""
    return _pool(assemble(blueprint, weights), inputs[0], None, "float32")


@dataclass(frozen=True)
class FrozenReader(Plain):
    """Runs the encoder itself, so that training reuses each text's vector in every epoch."""

    tokeniser: Tokeniser
    blueprint: FrozenBlueprint
    weights: Weights

    @functools.cached_property
    def _on_device(self) -> Weights:
        return jax.device_put(self.weights)

    def prepare(self, table: Table, truth: np.ndarray) -> np.ndarray:
        function = functools.partial(encode, self.blueprint.encoder, self._on_device)
        return map_buckets(function, (self.tokeniser(table),), 0)

    def describe(self) -> tuple[dict[str, Any], Weights]:
        description, arrays = _describe(self.tokeniser, self.blueprint)
        return description, arrays | prefixed("encoder", self.weights)

    @classmethod
    def rebuild(cls, description: Mapping[str, Any], arrays: Weights) -> "FrozenReader":
        saved = description["blueprint"]
        blueprint = FrozenBlueprint(_bert(saved["encoder"]), saved["width"], saved["dropout"])
        return cls(_tokeniser(description, arrays), blueprint, under("encoder", arrays))
