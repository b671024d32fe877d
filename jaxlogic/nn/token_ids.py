"""Texts as the padded token ids that an encoder reads."""

from collections.abc import Sequence

import numpy as np

from jaxlogic.functional.ties import AnyArray


def unpack_ids(packed: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
    """From a `TokenPacker`'s array: the token ids, which of them are real, and their segments."""
    return (abs(packed) - 1).clip(0), packed != 0, (packed < 0).astype(packed.dtype)


class TokenPacker:
    """Applies a tokeniser, given as JSON, to one or more texts for each row.

    Two texts are joined as the tokeniser's own template joins a pair, and any further text is added as
    the second one was. Models of formats 1 and 2 have no `pair_template`: they read all their texts as
    the first segment, with one separator after each.
    """

    def __init__(self, definition: str, pair_template: bool = True) -> None:
        from tokenizers import Tokenizer

        self._backend = backend = Tokenizer.from_str(definition)
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True  # A "[SEP]" in a user's text stays text.
        self._start, *_, self._end = np.add(backend.encode("a").ids, 1).tolist()
        self._between, self._second_sign = [self._end], 1
        if pair_template:
            pair = backend.encode("a", "a")
            special = np.flatnonzero(pair.special_tokens_mask)[1:-1]
            self._between = (np.array(pair.ids)[special] + 1).tolist()
            self._second_sign = -1 if pair.type_ids[-1] else 1

    def _joined(self, parts: Sequence[Sequence[int]]) -> list[int]:
        tokens = [self._start]
        for at, part in enumerate(parts):
            ending = self._between if at < len(parts) - 1 else [self._end]
            sign = self._second_sign if at else 1
            tokens += [sign * token for token in (*(n + 1 for n in part), *ending)]
        return tokens

    def _windows(self, parts: Sequence[Sequence[int]], max_tokens: int) -> list[list[int]]:
        """One row's packed ids, in as many windows as its longest text needs.

        A text that is short enough stands whole in each, as a question does beside the parts of its passage.
        """
        lengths = [*map(len, parts)]
        share = fair_share(lengths, max_tokens - 2 - len(self._between) * (len(parts) - 1))
        return [
            self._joined([part[at : at + share] if len(part) > share else part for part in parts])
            for at in range(0, max(*lengths, 1), max(share, 1))
        ]

    def windows(
        self, columns: Sequence[Sequence[str]], max_tokens: int, most: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the `[windows, max_tokens]` packed ids of all rows, and how many windows each row needs.

        A packed id is the token's id plus one, so that 0 means padding. It is negative in the second
        segment. Of each row, at `most` so many windows are returned.
        """
        blocks = [np.zeros((0, max_tokens), np.int32)]
        counts: list[int] = []
        for first in range(0, len(columns[0]), 1024):
            batches = (_without_surrogates(texts[first : first + 1024]) for texts in columns)
            encoded = [
                self._backend.encode_batch_fast(b, add_special_tokens=False) for b in batches
            ]
            rows = [
                self._windows([p.ids for p in row], max_tokens)
                for row in zip(*encoded, strict=True)
            ]
            windows = [window for row in rows for window in row[:most]]
            blocks.append(np.zeros((len(windows), max_tokens), np.int32))
            for line, window in zip(blocks[-1], windows, strict=True):
                line[: len(window)] = window
            counts += map(len, rows)
        return np.concatenate(blocks), np.array(counts, int)

    def __call__(self, columns: Sequence[Sequence[str]], max_tokens: int) -> tuple[np.ndarray, int]:
        """Returns each row's first window, and the number of rows that are cut short by that."""
        ids, counts = self.windows(columns, max_tokens, most=1)
        return ids, int((counts > 1).sum())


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
