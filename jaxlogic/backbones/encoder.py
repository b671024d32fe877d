"""Pretrained text backbones: the encoder fine-tuned, or frozen with its vectors computed once."""

import functools
import hashlib
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import cachetools
import jax
import numpy as np
from jaxtyping import Array, PyTree

from jaxlogic.backbones.protocol import Inputs
from jaxlogic.data.table import Name, Table
from jaxlogic.errors import InputError, warn_all
from jaxlogic.nn.backbone_network import TunedConfig, VectorConfig
from jaxlogic.nn.token_ids import TokenPacker
from jaxlogic.nn.transformer import BertConfig
from jaxlogic.nn.weights import Weights, assemble
from jaxlogic.runtime.blocks import concatenate, map_rows, take
from jaxlogic.runtime.programs import on_cpu

# A cache of frozen encoders' vectors, limited in bytes, so that repeated fits encode a text once.
_VECTORS = cachetools.LRUCache[bytes, np.ndarray](
    1 << 28, getsizeof=lambda vector: vector.nbytes + 300
)
_VECTORS_LOCK = threading.Lock()
_CPU_STEP_TOKENS = 256
_ACCELERATOR_STEP_TOKENS = 32_768
# Where all rows are padded to the longest, it may have this many windows.
_MOST_WINDOWS = 32


@dataclass(frozen=True)
class Tokeniser:
    """An encoder's own tokeniser, over one or more text columns.

    Attributes:
        columns: Their texts are read together, the first two as a pair.
        definition: The tokeniser as JSON.
        max_tokens: The length limit, special tokens included.
        pair_template: As for `TokenPacker`.
        has_windows: Whether a longer text is read in several windows of that length, and not cut.
    """

    columns: tuple[Name, ...]
    definition: str
    max_tokens: int
    pair_template: bool = True
    has_windows: bool = False

    @functools.cached_property
    def _packer(self) -> TokenPacker:
        return TokenPacker(self.definition, self.pair_template)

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

    def __call__(self, table: Table) -> np.ndarray:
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
    function: Callable[..., PyTree],
    static: tuple[Hashable, ...],
    shared: tuple[PyTree, ...],
    inputs: Inputs,
    window: int,
) -> PyTree:
    """Like `map_rows`, where the first input holds padded ids.

    A row's bucket follows from its own length, so its result still depends on no other row.
    """
    lengths, parts = length_buckets(inputs[0], window), []
    for length in np.unique(lengths).tolist() or [16]:
        rows = trimmed(take(inputs, lengths == length), window)
        size = max(1, (_CPU_STEP_TOKENS if on_cpu() else _ACCELERATOR_STEP_TOKENS) // length)
        parts.append(map_rows(function, static, shared, rows, size, large=True))
    order = np.argsort(np.argsort(lengths, kind="stable"))
    return take(concatenate(parts), order)


@dataclass(frozen=True)
class TunedFeaturizer:
    """Feeds token ids to a `TunedNetwork`."""

    tokeniser: Tokeniser
    config: TunedConfig

    def __call__(self, table: Table, truth: np.ndarray) -> np.ndarray:
        return self.tokeniser(table)


def encode(config: BertConfig, precision: str, weights: Weights, inputs: tuple[Array]) -> Array:
    """The pooled vectors of a block of token ids."""
    return assemble(config, weights).pool_windows(*inputs, None, precision)


@dataclass(frozen=True)
class FrozenFeaturizer:
    """Runs the encoder itself, so that training reuses each text's vector in every epoch."""

    tokeniser: Tokeniser
    encoder: BertConfig
    weights: Weights
    precision: str
    config: VectorConfig

    @functools.cached_property
    def _on_device(self) -> Weights:
        return jax.device_put(self.weights)

    @functools.cached_property
    def _identity(self) -> bytes:
        digest = hashlib.sha256(repr((self.encoder, self.precision)).encode())
        for name in sorted(self.weights):
            digest.update(np.ascontiguousarray(self.weights[name]).data)
        return digest.digest()

    def __call__(self, table: Table, truth: np.ndarray) -> np.ndarray:
        ids, counts = self.tokeniser.windows(table)
        vectors = np.empty((len(ids), self.config.inputs), np.float32)
        keys = [hashlib.sha256(self._identity + line.tobytes()).digest() for line in ids]
        with _VECTORS_LOCK:
            known = {key: _VECTORS[key] for key in keys if key in _VECTORS}
        if new := {key: at for at, key in enumerate(keys) if key not in known}:
            found = map_by_length(
                encode,
                (self.encoder, self.precision),
                (self._on_device,),
                (ids[[*new.values()]],),
                self.encoder.window,
            )
            known |= {key: vector.copy() for key, vector in zip(new, found, strict=True)}
            with _VECTORS_LOCK:
                _VECTORS.update((key, known[key]) for key in new)
        for vector, key in zip(vectors, keys, strict=True):
            vector[:] = known[key]
        if len(vectors) == len(table):
            return vectors
        # This is the mean of `pool_windows`, without padding every row to the longest.
        sizes, starts = np.count_nonzero(ids, axis=1).astype(np.float32), counts.cumsum() - counts
        shares = sizes / np.add.reduceat(sizes, starts).repeat(counts)
        return np.add.reduceat(shares[:, None] * vectors, starts)
