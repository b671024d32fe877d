"""The default text backbone: a TF-IDF weighted bag of word and word-pair embeddings.

It keeps the text of a term only if ten rows have it. It knows a rarer one by a hash, which has so few
buckets that one in `_BUCKETS_PER_TERM` of all possible terms would be taken for a known one. So the model
cannot say which rare words its training texts had.
"""

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxlogic.atoms.bits import bucket
from jaxlogic.config import TextSettings
from jaxlogic.data.limits import FEWEST_TO_NAME
from jaxlogic.data.splits import shuffle_keys
from jaxlogic.data.table import Name, Table
from jaxlogic.data.token_streams import TokenStream, texts_with
from jaxlogic.data.tokens import WORD_RULES, WordRules
from jaxlogic.nn.backbone_network import BagConfig
from jaxlogic.nn.weights import Weights

MAX_TERMS = 65_535  # With the padding, what fits in uint16.
MAX_SLOTS = 384
_CHUNK_ROWS = 4096
_BUCKETS_PER_TERM = 64


def _stream(table: Table, columns: tuple[Name, ...], word_rules: WordRules) -> TokenStream:
    rows = zip(*(table.columns[name].values for name in columns), strict=True)
    return TokenStream.of((" | ".join(filter(None, texts)) for texts in rows), word_rules)


class _Terms(NamedTuple):
    """All the words, signs and pairs of them in some texts.

    Attributes:
        tokens: `[terms, 2]`, the numbers of each one's tokens. The second is 0 for a single token.
        hashes: A hash of each, which does not depend on the other texts.
        counts: `[texts, terms]`.
    """

    tokens: np.ndarray
    hashes: np.ndarray
    counts: sparse.csr_array

    @classmethod
    def of(cls, stream: TokenStream) -> "_Terms":
        singles = np.arange(len(stream.vocabulary))
        pairs, doubles = stream.pair_counts(np.ones(len(singles), bool))
        tokens = np.vstack([np.column_stack([singles, 0 * singles]), pairs])
        encoded = (token.encode("utf-8", "replace") for token in stream.vocabulary)
        first, second = np.fromiter(map(zlib.crc32, encoded), np.uint64)[tokens.T]
        counts = sparse.hstack([stream.token_counts(), doubles], format="csr")
        return cls(tokens, shuffle_keys(first << np.uint64(32) | second, 0), counts)

    def buckets(self, count: int) -> np.ndarray:
        """Each term's bucket among so many."""
        return (self.hashes % np.uint64(max(count, 1))).astype(np.int64)


@dataclass(frozen=True)
class BagFeaturizer:
    """Turns text columns into the numbers of its known terms.

    Attributes:
        columns: The columns, read as one text.
        vocabulary: The common words, signs and pairs of them, in the order in which a long text keeps
            them.
        slots: The most terms read of one text.
        width: The size of the vector.
        dropout: The share of terms hidden in training.
        outputs: The number of outputs of the linear model that is blended with the network; 0 if
            there is none.
        word_rules: As for `tokenise`.
        buckets: The size of the hash of the rarer terms.
        used_buckets: Those that it has learned from, in ascending order. They follow the vocabulary.
    """

    columns: tuple[Name, ...]
    vocabulary: tuple[str, ...]
    slots: int
    width: int
    dropout: float
    outputs: int = 0
    word_rules: WordRules = WORD_RULES
    buckets: int = 0
    used_buckets: tuple[int, ...] = ()

    @classmethod
    def fit(
        cls, columns: tuple[Name, ...], table: Table, settings: TextSettings, outputs: int
    ) -> tuple["BagFeaturizer", Weights]:
        """The featurizer of these training texts, and each term's inverse document frequency."""
        stream = _stream(table, columns, cls.word_rules)
        terms = _Terms.of(stream)
        texts, sizes = texts_with(terms.counts), np.diff(terms.counts.indptr)
        kept = np.lexsort((terms.hashes, -texts))[: min(np.count_nonzero(texts > 1), MAX_TERMS)]
        common, rare = kept[texts[kept] >= FEWEST_TO_NAME], kept[texts[kept] < FEWEST_TO_NAME]
        common = common[np.argsort(terms.tokens[common, 1] > 0, kind="stable")]
        vocabulary = [
            " ".join(stream.vocabulary[n] for n in own if n) for own in terms.tokens[common]
        ]
        buckets = _BUCKETS_PER_TERM * len(rare)
        used, places = np.unique(terms.buckets(buckets)[rare], return_inverse=True)
        featurizer = cls(
            columns=columns,
            vocabulary=tuple(vocabulary),
            slots=min(bucket(int(np.quantile(sizes, 0.99)) + 8, 16), MAX_SLOTS),
            width=settings.bag_width,
            dropout=settings.bag_dropout,
            outputs=outputs,
            buckets=buckets,
            used_buckets=tuple(used.tolist()),
        )
        counts = np.append(texts[common], np.bincount(places, texts[rare]).clip(max=len(sizes)))
        rarity = np.zeros(featurizer.config.terms, np.float32)
        rarity[1 : len(counts) + 1] = 1 + np.log(len(sizes) / counts)
        return featurizer, {"rarity": rarity} | (
            {"slopes": np.zeros((len(rarity), outputs), np.float32)} if outputs else {}
        )

    @property
    def config(self) -> BagConfig:
        return BagConfig(
            terms=bucket(len(self.vocabulary) + len(self.used_buckets) + 1, 256),
            width=self.width,
            dropout=self.dropout,
            outputs=self.outputs,
        )

    @cached_property
    def _tokens(self) -> dict[str, int]:
        """A number from 1 for each token of the vocabulary."""
        tokens = dict.fromkeys(token for term in self.vocabulary for token in term.split(" "))
        return {"": 0} | {token: number for number, token in enumerate(tokens, 1)}

    @cached_property
    def _known(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted keys of the vocabulary's terms, made of their tokens' numbers; and their positions."""
        pairs = (term.partition(" ")[::2] for term in self.vocabulary)
        keys = np.array(
            [self._tokens[a] << 32 | self._tokens[b] for a, b in pairs] + [2**62], np.int64
        )
        return np.sort(keys), np.argsort(keys)

    @cached_property
    def _by_bucket(self) -> np.ndarray:
        places = np.full(max(self.buckets, 1), -1, np.int32)
        places[list(self.used_buckets)] = len(self.vocabulary) + np.arange(len(self.used_buckets))
        return places

    def _counts(self, stream: TokenStream) -> sparse.csr_array:
        """`[texts, known terms]`, with each row's terms in ascending order."""
        terms, (keys, positions) = _Terms.of(stream), self._known
        numbers = np.array(
            [self._tokens.get(t, len(self._tokens)) for t in stream.vocabulary], np.int64
        )
        own = numbers[terms.tokens[:, 0]] << 32 | numbers[terms.tokens[:, 1]]
        at = np.searchsorted(keys, own)
        places = np.where(
            keys[at] == own, positions[at], self._by_bucket[terms.buckets(self.buckets)]
        )
        found = terms.counts.tocoo()
        rows, places = found.row[places[found.col] >= 0], places[found.col]
        shape = stream.texts, self.config.terms
        return sparse.csr_array((np.ones(len(rows), np.int32), (rows, places[places >= 0])), shape)

    def __call__(self, table: Table, truth: np.ndarray) -> np.ndarray:
        numbers = np.zeros((len(table), self.slots), np.uint16)
        for start in range(0, len(table), _CHUNK_ROWS):
            chunk = table.take(slice(start, start + _CHUNK_ROWS))
            stream = _stream(chunk, self.columns, self.word_rules)
            terms = self._counts(stream)
            rows = np.repeat(np.arange(stream.texts), np.diff(terms.indptr))
            slots = np.arange(len(rows)) - terms.indptr[rows]
            kept = slots < self.slots
            numbers[start + rows[kept], slots[kept]] = terms.indices[kept] + 1
        return numbers
