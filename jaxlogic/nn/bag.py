"""The default text backbone: a TF-IDF weighted bag of word and word-pair embeddings."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxlogic.atoms.bits import bucket
from jaxlogic.data.table import Name, Table
from jaxlogic.data.tokens import tokenise
from jaxlogic.nn.blueprint import Constant, Weights, dropout, initial_weights

MAX_TERMS = 65_535  # With the padding, what fits in uint16.
MAX_SLOTS = 384
# Adam moves every weight at about one speed, and a term is seen too seldom to get far at it.
GAIN = 10.0


class BagNetwork(nnx.Module):
    """Sums the embeddings of a text's terms, weighted to unit length."""

    def __init__(self, blueprint: "BagBlueprint", rngs: nnx.Rngs) -> None:
        self.rate = blueprint.dropout
        self.terms = nnx.Embed(blueprint.terms, blueprint.width, rngs=rngs)
        self.rarity = Constant(jnp.zeros(blueprint.terms))

    def __call__(self, terms: jax.Array, key: jax.Array | None) -> jax.Array:
        terms = terms.astype(jnp.int32)
        weights = self.rarity[...][terms]
        weights /= jnp.sqrt(jnp.square(weights).sum(axis=1, keepdims=True) + 1e-6)
        return GAIN * jnp.einsum(
            "rt,rtw->rw", dropout(key, weights, self.rate), self.terms.embedding[...][terms]
        )


@dataclass(frozen=True)
class BagBlueprint:
    """The shape of a `BagNetwork`."""

    terms: int
    width: int
    dropout: float

    def build(self, rngs: nnx.Rngs) -> BagNetwork:
        return BagNetwork(self, rngs)


def _terms(table: Table, columns: tuple[Name, ...]) -> Iterator[set[str]]:
    for texts in zip(*(table.columns[name].values for name in columns), strict=True):
        tokens = tokenise(" | ".join(filter(None, texts)))
        yield {*tokens, *map(" ".join, itertools.pairwise(tokens))}


@dataclass(frozen=True)
class BagReader:
    """Turns text columns into the numbers of its known terms.

    Attributes:
        columns: The columns, read as one text.
        vocabulary: Words, signs and pairs of them, in the order in which a long text keeps them.
        slots: The most terms read of one text.
        width: The size of the vector.
        dropout: The share of terms hidden in training.
    """

    columns: tuple[Name, ...]
    vocabulary: tuple[str, ...]
    slots: int
    width: int
    dropout: float

    @classmethod
    def fit(
        cls,
        columns: tuple[Name, ...],
        table: Table,
        width: int,
        rate: float,
        rng: np.random.Generator,
    ) -> tuple["BagReader", Weights]:
        """A reader for these training texts, and the first weights of its network."""
        counts: Counter[str] = Counter()
        sizes = []
        for terms in _terms(table, columns):
            counts.update(terms)
            sizes.append(len(terms))
        common = sorted((-count, term) for term, count in counts.items() if count > 1)[:MAX_TERMS]
        vocabulary = sorted((term for _, term in common), key=lambda term: " " in term)
        slots = min(bucket(int(np.quantile(sizes, 0.99)) + 8, 16), MAX_SLOTS)
        reader = cls(columns, tuple(vocabulary), slots, width, rate)
        rarity = np.zeros(reader.blueprint.terms, np.float32)
        texts_with = np.array([counts[term] for term in vocabulary])
        rarity[1 : len(vocabulary) + 1] = 1 + np.log(len(sizes) / texts_with)
        weights = initial_weights(reader.blueprint, rng)
        return reader, {"terms/embedding": weights["terms/embedding"] / 20, "rarity": rarity}

    @property
    def blueprint(self) -> BagBlueprint:
        return BagBlueprint(bucket(len(self.vocabulary) + 1, 256), self.width, self.dropout)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {term: number for number, term in enumerate(self.vocabulary, 1)}

    def prepare(self, table: Table, truth: np.ndarray) -> np.ndarray:
        numbers = np.zeros((len(table), self.slots), np.uint16)
        for line, terms in zip(numbers, _terms(table, self.columns), strict=True):
            known = sorted(filter(None, map(self._numbers.get, terms)))[: self.slots]
            line[: len(known)] = known
        return numbers

    def describe(self) -> tuple[dict[str, Any], Weights]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}, {}

    @classmethod
    def rebuild(cls, description: Mapping[str, Any], arrays: Weights) -> "BagReader":
        return cls(
            **{**description, **{key: tuple(description[key]) for key in ("columns", "vocabulary")}}
        )
