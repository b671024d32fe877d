"""The default text backbone: a TF-IDF weighted bag of word and word-pair embeddings.

It keeps the text of a term only if ten rows have it, or if it is in the public vocabulary of the word
vectors. It knows a rarer one by a hash, which has so few buckets that one in `_BUCKETS_PER_TERM` of all
possible terms would be taken for a known one. So the model cannot say which other rare words its training
texts had.
"""

import warnings
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import nnx
from jaxtyping import Array, Float, Integer, PRNGKeyArray
from scipy import linalg, sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from jaxlogic.atoms.bits import bucket
from jaxlogic.atoms.word_groups import WordVectors
from jaxlogic.config.settings import TextSettings
from jaxlogic.data.splits import shuffle_keys
from jaxlogic.data.table import FEWEST_TO_NAME, Name, Table
from jaxlogic.data.token_streams import TokenStream, texts_with
from jaxlogic.data.tokens import WORD_RULES, WordRules, is_word, tokenise
from jaxlogic.nn.layers import dropout
from jaxlogic.nn.weights import Constant, Weights

MAX_TERMS = 65_535  # With the padding, what fits in uint16.
MAX_SLOTS = 384

# Scales up the term embeddings. Adam moves all weights at about the same rate, and a single term
# occurs too rarely to learn much at that rate.
BAG_GAIN = 10.0

MOST_LINEAR_CLASSES = 64  # With more, no linear model is blended with the network.
_CHUNK_ROWS = 4096
_BUCKETS_PER_TERM = 64
_MOST_PUBLIC = 30_000
_MEANING_SCALE = 0.5  # Of a word's meaning as a feature, beside the word itself.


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


@dataclass(frozen=True, kw_only=True)
class BagPart:
    """The part of a backbone that reads text columns as the numbers of their known terms.

    Attributes:
        columns: The columns, read as one text.
        vocabulary: The common words, signs and pairs of them, in the order in which a long text keeps
            them.
        terms: The number of embeddings, with those for padding.
        slots: The most terms read of one text.
        width: The size of the vector.
        dropout: The share of terms hidden in training.
        outputs: The number of outputs of the linear model that is blended with the network; 0 if
            there is none.
        word_rules: As for `tokenise`.
        buckets: The size of the hash of the rarer terms.
        used_buckets: Those that it has learned from, in ascending order. They follow the vocabulary.
    """

    columns: tuple[Name, ...] = field(compare=False)
    vocabulary: tuple[str, ...] = field(compare=False, repr=False)
    terms: int
    slots: int
    width: int
    dropout: float
    outputs: int
    word_rules: WordRules = WORD_RULES
    buckets: int = field(compare=False)
    used_buckets: tuple[int, ...] = field(compare=False, repr=False)

    @classmethod
    def fit(
        cls,
        columns: tuple[Name, ...],
        table: Table,
        settings: TextSettings,
        outputs: int,
        public: Sequence[str] = (),
    ) -> tuple["BagPart", Weights]:
        """The part of these training texts, and each term's inverse document frequency.

        It also knows the `public` words, whose effects the linear model infers from their meanings.
        """
        stream = _stream(table, columns, cls.word_rules)
        terms = _Terms.of(stream)
        texts, sizes = texts_with(terms.counts), np.diff(terms.counts.indptr)
        singles = dict(zip(stream.vocabulary, texts.tolist(), strict=False))
        public = [
            w
            for w in public[:_MOST_PUBLIC]
            if singles.get(w, 0) < FEWEST_TO_NAME and tokenise(w) == [w]
        ]
        texts[np.flatnonzero(pd.Index(stream.vocabulary).isin(public))] = 0
        kept = np.lexsort((terms.hashes, -texts))[
            : min(np.count_nonzero(texts > 1), MAX_TERMS - len(public))
        ]
        common, rare = kept[texts[kept] >= FEWEST_TO_NAME], kept[texts[kept] < FEWEST_TO_NAME]
        common = common[np.argsort(terms.tokens[common, 1] > 0, kind="stable")]
        vocabulary = [
            " ".join(stream.vocabulary[n] for n in own if n) for own in terms.tokens[common]
        ] + public
        buckets = _BUCKETS_PER_TERM * len(rare)
        used, places = np.unique(terms.buckets(buckets)[rare], return_inverse=True)
        part = cls(
            columns=columns,
            vocabulary=tuple(vocabulary),
            terms=bucket(len(vocabulary) + len(used) + 1, 256),
            slots=min(bucket(int(np.quantile(sizes, 0.99)) + 8, 16), MAX_SLOTS),
            width=settings.bag_width,
            dropout=settings.bag_dropout,
            outputs=outputs,
            buckets=buckets,
            used_buckets=tuple(used.tolist()),
        )
        hashed = np.bincount(places, texts[rare])
        counts = np.concatenate([texts[common], [FEWEST_TO_NAME / 2] * len(public), hashed]).clip(
            max=len(sizes)
        )
        rarity = np.zeros(part.terms, np.float32)
        rarity[1 : len(counts) + 1] = 1 + np.log(len(sizes) / counts)
        return part, {"rarity": rarity} | (
            {"slopes": np.zeros((len(rarity), outputs), np.float32)} if outputs else {}
        )

    def build(self, rngs: nnx.Rngs) -> "BagNetwork":
        return BagNetwork(self, rngs)

    def meanings(self, vectors: WordVectors | None) -> np.ndarray:
        """`[terms, dimensions]`: the vector of each word that it knows by name, and zeros for other terms."""
        places = [
            at for at, term in enumerate(self.vocabulary) if " " not in term and is_word(term)
        ]
        if vectors is None or not places:
            return np.zeros((self.terms, 0), np.float32)
        found = vectors.meanings([self.vocabulary[at] for at in places])
        meanings = np.zeros((self.terms, found.shape[1]), np.float32)
        meanings[1 + np.array(places)] = _MEANING_SCALE * found
        return meanings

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
        shape = stream.texts, self.terms
        return sparse.csr_array((np.ones(len(rows), np.int32), (rows, places[places >= 0])), shape)

    def read(self, table: Table, truth: np.ndarray) -> np.ndarray:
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


class BagNetwork(nnx.Module):
    """Sums the embeddings of a text's terms, weighted by their rarity and scaled to unit length."""

    param_group = "terms"
    embedding_spread = 0.001

    def __init__(self, config: BagPart, rngs: nnx.Rngs) -> None:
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

    def __call__(self, terms: Integer[Array, "rows slots"], key: PRNGKeyArray | None) -> Array:
        terms = terms.astype(jnp.int32)
        kept = dropout(key, 0, self._weights(terms), self.rate)
        return BAG_GAIN * jnp.einsum("rt,rtw->rw", kept, self.terms.embedding[...][terms])


def _features(terms: np.ndarray, rarity: np.ndarray) -> sparse.csr_array:
    """The normalised TF-IDF weight of each term in each text, as a `BagNetwork` computes it."""
    is_term, sizes = terms > 0, np.count_nonzero(terms, axis=1)
    starts = np.append(0, sizes.cumsum()).astype(np.int32)
    weights = sparse.csr_array(
        (rarity[terms[is_term]], terms[is_term].astype(np.int32), starts), (len(terms), len(rarity))
    )
    weights.data /= np.repeat(np.sqrt(weights.power(2).sum(axis=1) + 1e-6), sizes)
    return weights


def _log_count_ratios(features: sparse.csr_array, targets: np.ndarray, outputs: int) -> np.ndarray:
    """Each term's largest absolute naive Bayes log-count ratio over the classes.

    Scaling the features by it regularises informative terms less. This follows Wang and Manning
    (2012).
    """
    counts = (features > 0).T @ np.eye(outputs)[targets]
    in_class, others = counts + 1, counts.sum(axis=1, keepdims=True) - counts + 1
    return np.abs(
        np.log(in_class / in_class.sum(axis=0)) - np.log(others / others.sum(axis=0))
    ).max(axis=1)


def _logistic(penalty: float) -> LogisticRegression:
    """From version 1.10 on, scikit-learn takes the penalty as `alpha`, and warns of its inverse `C`."""
    model = LogisticRegression(max_iter=200)
    params = {"alpha": penalty} if "alpha" in model.get_params() else {"C": 1 / penalty}
    return model.set_params(**params)


def fit_slopes(
    bags: Sequence[tuple[np.ndarray, np.ndarray]],
    meanings: Sequence[np.ndarray],
    targets: np.ndarray,
    outputs: int,
    design_effect: float,
    weights: np.ndarray,
) -> list[np.ndarray]:
    """The `[terms, outputs]` slopes of each bag, which is given as its rows' terms and their rarity.

    A term's slope is its own, plus a linear function of its entry in `meanings`. So a word that training
    seldom or never saw shares the effects of like words.
    """
    features = sparse.hstack([_features(*bag) for bag in bags], format="csr")
    shared = linalg.block_diag(*meanings)
    by_meaning = sparse.csr_array(features @ shared)
    scales = (
        np.sqrt(_log_count_ratios(features, targets, outputs) + 0.1)
        if outputs > 1
        else np.ones(features.shape[1])
    )
    scales /= np.sqrt((features.power(2) @ np.square(scales)).mean() + 1e-12)
    features.data *= scales[features.indices].astype(np.float32)
    model = _logistic(design_effect / 10) if outputs > 1 else Ridge(design_effect)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(
            sparse.hstack([features, by_meaning], format="csr"), targets, sample_weight=weights
        )
    slopes = np.zeros((len(scales), outputs), np.float32)
    fitted = np.size(model.intercept_)
    own, of_meanings = np.split(model.coef_.reshape(fitted, -1).T, [len(scales)])
    slopes[:, -fitted:] = own * scales[:, None] + shared @ of_meanings
    slopes[0, -fitted:] = model.intercept_
    return np.split(slopes, np.cumsum([len(rarity) for _, rarity in bags])[:-1])
