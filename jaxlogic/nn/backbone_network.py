"""The built-in backbone: one part for each kind of input, and a head on their joined vectors."""

from dataclasses import dataclass
from typing import Protocol

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Integer, PRNGKeyArray, UInt8

from jaxlogic.deviances import SQUARED_ERROR, Deviance
from jaxlogic.nn.layers import Perceptron, dropout, fold, unpack_bytes
from jaxlogic.nn.table_network import Forest, RampNetwork
from jaxlogic.nn.transformer import BertConfig
from jaxlogic.nn.weights import Constant

Vectors = Float[Array, "rows width"]
# Scales up the term embeddings. Adam moves all weights at about the same rate, and a single term
# occurs too rarely to learn much at that rate.
BAG_GAIN = 10.0


class PartConfig(Protocol):
    """Describes a module `(inputs, key) -> [rows, width]`; the key is None in prediction."""

    @property
    def width(self) -> int: ...

    def build(self, rngs: nnx.Rngs) -> nnx.Module: ...


@dataclass(frozen=True, kw_only=True)
class PerceptronConfig:
    """The shape of a `Perceptron`."""

    inputs: int
    width: int
    depth: int
    dropout: float

    def build(self, rngs: nnx.Rngs) -> Perceptron:
        return Perceptron(
            inputs=self.inputs, width=self.width, depth=self.depth, dropout=self.dropout, rngs=rngs
        )


@dataclass(frozen=True, kw_only=True)
class TruthConfig:
    """The shape of a `TruthNetwork`, whose perceptron has one input for each atom."""

    body: PerceptronConfig

    @property
    def atoms(self) -> int:
        return self.body.inputs

    @property
    def width(self) -> int:
        return self.body.width

    def build(self, rngs: nnx.Rngs) -> "TruthNetwork":
        return TruthNetwork(self, rngs)


class TruthNetwork(nnx.Module):
    """A perceptron on the centred truths of the atoms that `reads` marks."""

    def __init__(self, config: TruthConfig, rngs: nnx.Rngs) -> None:
        self.centre = Constant(jnp.zeros(config.body.inputs))
        self.reads = Constant(jnp.zeros(config.body.inputs))
        self.body = config.body.build(rngs)

    def __call__(self, truth: UInt8[Array, "rows bytes"], key: PRNGKeyArray | None) -> Vectors:
        centred = (unpack_bytes(truth) - self.centre[...][None]) * self.reads[...][None]
        return self.body(centred, key)


@dataclass(frozen=True, kw_only=True)
class BagConfig:
    """The shape of a `BagNetwork`, with a linear model beside it unless `outputs` is 0."""

    terms: int
    width: int
    dropout: float
    outputs: int = 0

    def build(self, rngs: nnx.Rngs) -> "BagNetwork":
        return BagNetwork(self, rngs)


class BagNetwork(nnx.Module):
    """Sums the embeddings of a text's terms, weighted by their rarity and scaled to unit length."""

    param_group = "terms"
    embedding_spread = 0.001

    def __init__(self, config: BagConfig, rngs: nnx.Rngs) -> None:
        self.rate = config.dropout
        self.terms = nnx.Embed(config.terms, config.width, rngs=rngs)
        self.rarity = Constant(jnp.zeros(config.terms))
        self.slopes = (
            Constant(jnp.zeros((config.terms, config.outputs))) if config.outputs else None
        )

    def _weights(self, terms: Integer[Array, "rows slots"]) -> Float[Array, "rows slots"]:
        weights = self.rarity[...][terms]
        return weights / jnp.sqrt(jnp.square(weights).sum(axis=1, keepdims=True) + 1e-6)

    def linear(self, terms: Integer[Array, "rows slots"]) -> Float[Array, "rows outputs"]:
        """The linear model's logits. The slopes of the padding term 0 hold the intercepts."""
        assert self.slopes is not None
        terms, slopes = terms.astype(jnp.int32), self.slopes[...]
        return slopes[:1] + jnp.einsum("rt,rto->ro", self._weights(terms), slopes[terms])

    def __call__(self, terms: Integer[Array, "rows slots"], key: PRNGKeyArray | None) -> Vectors:
        terms = terms.astype(jnp.int32)
        kept = dropout(key, self._weights(terms), self.rate)
        return BAG_GAIN * jnp.einsum("rt,rtw->rw", kept, self.terms.embedding[...][terms])


@dataclass(frozen=True, kw_only=True)
class TunedConfig:
    """The shape of a `TunedNetwork`, and the float types of its layers."""

    encoder: BertConfig
    precision: str
    prediction_precision: str = "float32"

    @property
    def width(self) -> int:
        return self.encoder.layer.width

    def build(self, rngs: nnx.Rngs) -> "TunedNetwork":
        return TunedNetwork(self, rngs)


class TunedNetwork(nnx.Module):
    """A pretrained encoder that goes on learning. It reads a `TokenPacker`'s ids."""

    def __init__(self, config: TunedConfig, rngs: nnx.Rngs) -> None:
        self.config = config
        self.encoder = config.encoder.build(rngs)

    def __call__(self, ids: Integer[Array, "rows tokens"], key: PRNGKeyArray | None) -> Vectors:
        dtype = self.config.prediction_precision if key is None else self.config.precision
        pooled = self.encoder.pool_windows(ids, fold(key, 0), dtype)
        return dropout(fold(key, 1), pooled, 0.1)


@dataclass(frozen=True, kw_only=True)
class VectorConfig:
    """The shape of a `VectorNetwork`. At depth 0, the vectors go to the head as they are."""

    inputs: int
    width: int
    dropout: float
    depth: int = 1

    def build(self, rngs: nnx.Rngs) -> "VectorNetwork":
        return VectorNetwork(self, rngs)


class VectorNetwork(nnx.Module):
    """One dense layer on standardised vectors, such as a frozen encoder's."""

    def __init__(self, config: VectorConfig, rngs: nnx.Rngs) -> None:
        inputs, self.rate = config.inputs, config.dropout
        self.centre = Constant(jnp.zeros(inputs))
        self.stretch = Constant(jnp.ones(inputs))
        self.body = Perceptron(
            inputs=inputs, width=config.width, depth=config.depth, dropout=config.dropout, rngs=rngs
        )

    def __call__(self, vectors: Float[Array, "rows inputs"], key: PRNGKeyArray | None) -> Vectors:
        scaled = (vectors - self.centre[...][None]) * self.stretch[...][None]
        return self.body(dropout(fold(key, 0), scaled, self.rate), fold(key, 1))


@dataclass(frozen=True, kw_only=True)
class BackboneConfig:
    """The shape of a `BackboneNetwork`, whose forest has room for `tree_blocks` blocks.

    `ranked` is as for a `Forest`.
    """

    parts: tuple[PartConfig, ...]
    outputs: int
    tree_blocks: int = 0
    ranked: tuple[int, int, int] | None = None
    deviance: Deviance = SQUARED_ERROR

    @property
    def width(self) -> int:
        """The size of `z`."""
        return sum(part.width for part in self.parts)

    def build(self, rngs: nnx.Rngs) -> "BackboneNetwork":
        return BackboneNetwork(self, rngs)


class BackboneNetwork(nnx.Module):
    """Maps inputs to the vector `z`, and `z` to class logits, a standardised target or its logarithm."""

    def __init__(self, config: BackboneConfig, rngs: nnx.Rngs) -> None:
        self.parts = nnx.List([part.build(rngs) for part in config.parts])
        self.head = nnx.Linear(config.width, config.outputs, rngs=rngs)
        blocks = config.tree_blocks
        self.forest = Forest(blocks, config.outputs, config.ranked) if blocks else None

    def __call__(
        self, inputs: tuple[Array, ...], key: PRNGKeyArray | None
    ) -> tuple[Vectors, Float[Array, "rows outputs"]]:
        vectors = [part(inputs[at], fold(key, at)) for at, part in enumerate(self.parts)]
        z = jnp.concatenate(vectors, axis=-1)
        logits, table = self.head(z), self.parts[-1]
        if isinstance(table, RampNetwork) and table.config.has_trend:
            logits = logits.at[:, -1].add(table.trend(inputs[-1]))
        if key is not None:  # In training, the trees and the linear model are left out.
            return z, logits
        if self.forest is not None:
            assert isinstance(table, RampNetwork)
            logits += self.forest(table.imputed_truths(inputs[-1]))
        for part, terms in zip(self.parts, inputs, strict=True):
            if isinstance(part, BagNetwork) and part.slopes is not None:
                logits += part.linear(terms)
        return z, logits
