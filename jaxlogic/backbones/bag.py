"""The default text backbone: a TF-IDF weighted bag of word and word-pair embeddings."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxlogic.atoms.bits import bucket
from jaxlogic.config import TextSettings
from jaxlogic.data.table import Name, Table
from jaxlogic.data.tokens import tokenise
from jaxlogic.nn.backbone_network import BagConfig
from jaxlogic.nn.weights import Weights

MAX_TERMS = 65_535  # With the padding, what fits in uint16.
MAX_SLOTS = 384


def _terms(table: Table, columns: tuple[Name, ...]) -> Iterator[set[str]]:
    for texts in zip(*(table.columns[name].values for name in columns), strict=True):
        tokens = tokenise(" | ".join(filter(None, texts)))
        yield {*tokens, *map(" ".join, itertools.pairwise(tokens))}


@dataclass(frozen=True)
class BagFeaturizer:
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
        cls, columns: tuple[Name, ...], table: Table, settings: TextSettings
    ) -> tuple["BagFeaturizer", Weights]:
        """The featurizer of these training texts, and the rarity of each of its terms."""
        counts: Counter[str] = Counter()
        sizes = []
        for terms in _terms(table, columns):
            counts.update(terms)
            sizes.append(len(terms))
        common = sorted((-count, term) for term, count in counts.items() if count > 1)[:MAX_TERMS]
        vocabulary = sorted((term for _, term in common), key=lambda term: " " in term)
        slots = min(bucket(int(np.quantile(sizes, 0.99)) + 8, 16), MAX_SLOTS)
        featurizer = cls(
            columns, tuple(vocabulary), slots, settings.bag_width, settings.bag_dropout
        )
        rarity = np.zeros(featurizer.config.terms, np.float32)
        texts_with = np.array([counts[term] for term in vocabulary])
        rarity[1 : len(vocabulary) + 1] = 1 + np.log(len(sizes) / texts_with)
        return featurizer, {"rarity": rarity}

    @property
    def config(self) -> BagConfig:
        return BagConfig(
            terms=bucket(len(self.vocabulary) + 1, 256), width=self.width, dropout=self.dropout
        )

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {term: number for number, term in enumerate(self.vocabulary, 1)}

    def __call__(self, table: Table, truth: np.ndarray) -> np.ndarray:
        numbers = np.zeros((len(table), self.slots), np.uint16)
        for line, terms in zip(numbers, _terms(table, self.columns), strict=True):
            known = sorted(filter(None, map(self._numbers.get, terms)))[: self.slots]
            line[: len(known)] = known
        return numbers
