"""A pretrained encoder as a part of a backbone, fine-tuned or frozen; and the vectors of single words."""

import hashlib
import json
import re
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import cachetools
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Integer, PRNGKeyArray, PyTree

from jaxlogic.atoms.word_groups import WordVectors
from jaxlogic.backbones.row_arrays import Inputs
from jaxlogic.config.settings import Settings
from jaxlogic.data.table import Name, Table
from jaxlogic.errors import InputError, warn_all
from jaxlogic.nn.layers import Perceptron, dropout, subkey
from jaxlogic.nn.pretrained import PretrainedEncoder, TokenPacker
from jaxlogic.nn.transformer import BertConfig
from jaxlogic.nn.weights import Constant, Weights, assemble, prefixed
from jaxlogic.runtime import block_rows, concatenate, map_rows, on_cpu, take

# A cache of frozen encoders' vectors, limited in bytes, so that repeated fits encode a text once.
_VECTORS = cachetools.LRUCache[bytes, np.ndarray](
    1 << 28, getsizeof=lambda vector: vector.nbytes + 300
)
_VECTORS_LOCK = threading.Lock()
_CPU_STEP_TOKENS = 256
_ACCELERATOR_STEP_TOKENS = 4096
# Where all rows are padded to the longest, it may have this many windows.
_MOST_WINDOWS = 32
# Words are encoded at these lengths in tokens, with the two special ones. Longer words are cut.
_LENGTHS = np.array([3, 5, 8])
_CPU_STEP_WORDS, _ACCELERATOR_STEP_WORDS = 128, 4096
# What marks a piece of a tokeniser's vocabulary as the start of a word, by the kind of tokeniser.
_WORD_STARTS = {"WordPiece": "", "BPE": "\u0120", "Unigram": "\u2581"}


@dataclass(frozen=True, kw_only=True)
class EncoderPart:
    """The part of a backbone that reads all text columns with one encoder.

    A fine-tuned encoder is in the network, which reads token ids. A frozen one runs before the network, so
    that training reuses each text's vector in every epoch.

    Attributes:
        columns: Their texts are read together, the first two as a pair.
        tokeniser: The encoder's own, as JSON.
        max_tokens: The length limit, special tokens included.
        pair_template: As for `TokenPacker`.
        has_windows: Whether a longer text is read in several windows of that length, and not cut.
        encoder: The shape of the encoder.
        is_frozen: Whether it keeps its weights.
        precision: The float type of its layers in training.
        prediction_precision: The same in prediction.
        width: The size of the part's vector.
        depth: The dense layers on a frozen encoder's vector. Under a classifier's own head there are none.
        dropout: The dropout rate after the encoder.
    """

    columns: tuple[Name, ...] = field(compare=False)
    tokeniser: str = field(compare=False, repr=False)
    max_tokens: int
    pair_template: bool = True
    has_windows: bool
    encoder: BertConfig
    is_frozen: bool
    precision: str
    prediction_precision: str
    width: int
    depth: int
    dropout: float

    def build(self, rngs: nnx.Rngs) -> nnx.Module:
        return (VectorNetwork if self.is_frozen else TunedNetwork)(self, rngs)

    @cached_property
    def _packer(self) -> TokenPacker:
        return TokenPacker(self.tokeniser, self.pair_template)

    def windows(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """The packed ids of all rows, `[windows, max_tokens]`, and each row's number of windows."""
        texts = [table.columns[name].values.tolist() for name in self.columns]
        if self.has_windows:
            return self._packer.windows(texts, self.max_tokens)
        ids, cut = self._packer(texts, self.max_tokens)
        if cut:
            note = (
                f"{cut:,} of {len(table):,} texts were cut at {self.max_tokens} tokens for the "
                "backbone, as text.max_tokens asks. Rules still see the whole text."
            )
            warn_all([note])
        return ids, np.ones(len(ids), int)

    def read(self, table: Table, truth: np.ndarray) -> np.ndarray:
        """The packed ids with each row's windows side by side, `[rows, windows * max_tokens]`."""
        ids, counts = self.windows(table)
        if (most := int(counts.max(initial=1))) == 1:
            return ids
        if most > _MOST_WINDOWS:
            raise InputError(
                f"Row {counts.argmax():,} has over {_MOST_WINDOWS * self.max_tokens:,} tokens, which is the "
                "limit for a fine-tuned or exported encoder. Split the text, or set text.max_tokens to "
                "cut it."
            )
        # A power of two keeps the shapes few.
        padded = np.zeros((len(counts), 1 << (most - 1).bit_length(), self.max_tokens), np.int32)
        padded[np.arange(padded.shape[1]) < counts[:, None]] = ids
        return padded.reshape(len(counts), -1)


class TunedNetwork(nnx.Module):
    """A pretrained encoder that goes on learning. It reads a `TokenPacker`'s ids."""

    def __init__(self, config: EncoderPart, rngs: nnx.Rngs) -> None:
        self.config, self.encoder = config, config.encoder.build(rngs)

    def __call__(self, ids: Integer[Array, "rows tokens"], key: PRNGKeyArray | None) -> Array:
        dtype = self.config.prediction_precision if key is None else self.config.precision
        pooled = self.encoder.pool_windows(ids, subkey(key, 0), dtype)
        return dropout(key, 1, pooled, self.config.dropout)


class VectorNetwork(nnx.Module):
    """Dense layers on a frozen encoder's standardised vectors."""

    def __init__(self, config: EncoderPart, rngs: nnx.Rngs) -> None:
        inputs, self.rate = config.encoder.layer.width, config.dropout
        self.centre, self.stretch = Constant(jnp.zeros(inputs)), Constant(jnp.ones(inputs))
        self.body = Perceptron(inputs, config.width, config.depth, config.dropout, rngs)

    def __call__(self, vectors: Float[Array, "rows inputs"], key: PRNGKeyArray | None) -> Array:
        scaled = (vectors - self.centre[...][None]) * self.stretch[...][None]
        return self.body(dropout(key, 0, scaled, self.rate), subkey(key, 1))


def encoder_part(
    encoder: PretrainedEncoder, columns: tuple[Name, ...], settings: Settings, has_head: bool
) -> tuple[EncoderPart, Weights]:
    """The part for these text columns, and the weights that its network starts with."""
    text, config = settings.text, encoder.config
    limit = config.window if text.max_tokens == "auto" else min(text.max_tokens, config.window)
    if limit < 3 * len(columns):
        raise InputError(
            f"{limit} tokens cannot hold {len(columns)} text columns. Raise text.max_tokens."
        )
    is_frozen = (on_cpu() or has_head) if text.fine_tune == "auto" else not text.fine_tune
    width, usual = config.layer.width, "float32" if on_cpu() else "bfloat16"
    part = EncoderPart(
        columns=columns,
        tokeniser=encoder.tokenizer_json,
        max_tokens=limit,
        has_windows=text.max_tokens == "auto",
        encoder=config,
        is_frozen=is_frozen,
        precision=usual if text.precision == "auto" else text.precision,
        prediction_precision=text.prediction_precision,
        width=width,
        depth=0,
        dropout=0.0 if is_frozen else 0.1,
    )
    if not is_frozen:
        return part, prefixed("encoder", encoder.weights)
    if not has_head:
        part = replace(
            part, width=settings.backbone.width, depth=1, dropout=settings.backbone.dropout
        )
    return part, {"centre": np.zeros(width, np.float32), "stretch": np.ones(width, np.float32)}


def length_buckets(ids: np.ndarray, window: int) -> np.ndarray:
    """For each row of ids padded with 0, its bucket's length: 16, 32 and so on, or 1, 2, 4 ... windows."""
    ends = np.maximum(ids.shape[-1] - (ids[..., ::-1] != 0).argmax(axis=-1), 16)
    units = np.where(ends > window, window, 1)
    lengths = units << np.ceil(np.log2(ends / units)).astype(int)
    return np.minimum(lengths, np.where(ends > window, ids.shape[-1], min(window, ids.shape[-1])))


def trimmed(inputs: Inputs, window: int) -> Inputs:
    """Trims the token ids, which are the first input, to the longest length bucket in the batch."""
    ids, *others = inputs
    return ids[..., : length_buckets(ids, window).max(initial=min(16, window))], *others


def map_by_length(
    function: Callable, weights: Weights, inputs: Inputs, window: int, static: tuple[Hashable, ...]
) -> PyTree:
    """Like `map_rows`, where the first input holds padded ids.

    A row's bucket follows from its own length, so its result still depends on no other row.
    """
    lengths, parts = length_buckets(inputs[0], window), []
    for length in np.unique(lengths).tolist() or [16]:
        rows = trimmed(take(inputs, lengths == length), window)
        tokens = _CPU_STEP_TOKENS if on_cpu() else _ACCELERATOR_STEP_TOKENS
        size = int(np.clip(tokens // length, 1, block_rows()))
        parts.append(map_rows(function, weights, rows, size, static, work="large"))
    order = np.argsort(np.argsort(lengths, kind="stable"))
    return take(concatenate(parts), order)


def pooled(
    config: BertConfig, precision: str, weights: Weights, inputs: tuple[Array, ...]
) -> Array:
    """The pooled vectors of a block of token ids."""
    return assemble(config, weights).pool_windows(*inputs, None, precision)


def frozen_vectors(
    part: EncoderPart, weights: Weights, identity: bytes, table: Table
) -> np.ndarray:
    """Each row's vector from a frozen encoder. `identity` is a hash of its `weights`."""
    ids, counts = part.windows(table)
    keys = [hashlib.sha256(identity + line.tobytes()).digest() for line in ids]
    with _VECTORS_LOCK:
        known = {key: _VECTORS[key] for key in keys if key in _VECTORS}
    if new := {key: at for at, key in enumerate(keys) if key not in known}:
        static = part.encoder, part.prediction_precision
        found = map_by_length(pooled, weights, (ids[[*new.values()]],), part.encoder.window, static)
        known |= {key: vector.copy() for key, vector in zip(new, found, strict=True)}
        with _VECTORS_LOCK:
            _VECTORS.update((key, known[key]) for key in new)
    vectors = np.array([known[key] for key in keys], np.float32).reshape(
        -1, part.encoder.layer.width
    )
    if len(vectors) == len(table):
        return vectors
    # This is the mean of `pool_windows`, without padding every row to the longest.
    sizes, starts = np.count_nonzero(ids, axis=1).astype(np.float32), counts.cumsum() - counts
    shares = sizes / np.add.reduceat(sizes, starts).repeat(counts)
    return np.add.reduceat(shares[:, None] * vectors, starts)


def whole_words(tokenizer_json: str) -> list[str]:
    """The words of three letters or more that are single tokens, in the tokeniser's own order."""
    model = json.loads(tokenizer_json)["model"]
    pieces = model["vocab"]
    pieces = (
        sorted(pieces, key=pieces.__getitem__)
        if isinstance(pieces, dict)
        else [p for p, _ in pieces]
    )
    word = re.compile(_WORD_STARTS.get(model.get("type", "WordPiece"), "") + "([a-z]{3,})")
    return [match[1] for piece in pieces if (match := word.fullmatch(piece))]


def word_vectors(encoder: PretrainedEncoder) -> WordVectors:
    """Each word's vector is the mean of the encoder's last layer, when it reads the word alone."""
    config = replace(encoder.config, pooling="mean", pooler=None)

    def vectors_of(words: Sequence[str]) -> np.ndarray:
        weights = jax.device_put(
            {name: w for name, w in encoder.weights.items() if not name.startswith("pooler/")}
        )
        ids, _ = TokenPacker(encoder.tokenizer_json)([list(words)], int(_LENGTHS[-1]))
        lengths = _LENGTHS[np.searchsorted(_LENGTHS, np.count_nonzero(ids, axis=1))]
        vectors = np.empty((len(ids), config.layer.width), np.float32)
        step = _CPU_STEP_WORDS if on_cpu() else _ACCELERATOR_STEP_WORDS
        for length in np.unique(lengths).tolist():
            rows = (ids[lengths == length, :length],)
            vectors[lengths == length] = map_rows(
                pooled, weights, rows, step, (config, "float32"), work="large", in_order=True
            )
        return vectors

    known: dict[
        str, np.ndarray
    ] = {}  # The bag of words and the groups ask for much the same words.

    def remembered(words: Sequence[str]) -> np.ndarray:
        if new := [word for word in words if word not in known]:
            known.update(zip(new, vectors_of(new), strict=True))
        return np.array([known[word] for word in words])

    return WordVectors(whole_words(encoder.tokenizer_json), remembered)
