"""Texts as the padded token ids that an encoder reads."""

from collections.abc import Sequence

import numpy as np


class TokenPacker:
    """Applies a tokeniser, given as JSON, to one or more texts for each row."""

    def __init__(self, definition: str) -> None:
        from tokenizers import Tokenizer

        self._backend = backend = Tokenizer.from_str(definition)
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True  # A "[SEP]" in a user's text stays text.
        self._start, *_, self._end = backend.encode("a").ids

    def __call__(self, columns: Sequence[Sequence[str]], max_tokens: int) -> tuple[np.ndarray, int]:
        """Returns `[rows, max_tokens]` token ids, and the number of rows that were truncated.

        The ids are shifted up by one, so that 0 means padding. A row's texts are joined by the
        separator token, and the longest are truncated first.
        """
        ids, cut = np.zeros((len(columns[0]), max_tokens), np.int32), 0
        for first in range(0, len(ids), 1024):
            batches = (_without_surrogates(texts[first : first + 1024]) for texts in columns)
            encoded = [
                self._backend.encode_batch_fast(b, add_special_tokens=False) for b in batches
            ]
            for line, parts in zip(ids[first:], zip(*encoded, strict=True), strict=False):
                share = fair_share([len(part) for part in parts], max_tokens - 1 - len(parts))
                cut += any(len(part) > share for part in parts)
                tokens = (token for part in parts for token in (*part.ids[:share], self._end))
                joined = [self._start, *tokens]
                line[: len(joined)] = np.add(joined, 1)
        return ids, cut


def _without_surrogates(texts: Sequence[str]) -> list[str]:
    """The texts without lone surrogates, which the tokeniser cannot take."""
    return [text.encode("utf-8", "replace").decode() for text in texts]


def fair_share(lengths: list[int], room: int) -> int:
    """The largest length at which the parts, each cut to it, fit in `room`."""
    for done, length in enumerate(sorted(lengths)):
        if length * (len(lengths) - done) > room:
            return room // (len(lengths) - done)
        room -= length
    return max(lengths)
