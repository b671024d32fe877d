"""The meanings of single words and phrases, from a pretrained encoder."""

import dataclasses
import json
import re
from collections.abc import Sequence

import jax
import numpy as np

from jaxlogic.atoms.group_discovery import WordVectors
from jaxlogic.backbones.encoder import encode
from jaxlogic.nn.pretrained import PretrainedEncoder
from jaxlogic.nn.token_ids import TokenPacker
from jaxlogic.runtime.blocks import map_rows
from jaxlogic.runtime.programs import on_cpu

# Words are encoded at these lengths in tokens, with the two special ones. Longer words are cut.
_LENGTHS = np.array([3, 5, 8])
_CPU_STEP_WORDS, _ACCELERATOR_STEP_WORDS = 128, 4096
# What marks a piece of a tokeniser's vocabulary as the start of a word, by the kind of tokeniser.
_WORD_STARTS = {"WordPiece": "", "BPE": "\u0120", "Unigram": "\u2581"}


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
    config = dataclasses.replace(encoder.config, pooling="mean", pooler=None)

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
                encode, (config, "float32"), (weights,), rows, step, large=True, in_order=True
            )
        return vectors

    return WordVectors(whole_words(encoder.tokenizer_json), vectors_of)
