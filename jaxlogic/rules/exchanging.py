"""Exchanging a book's rules, one at a time, for others that can be calibrated."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

_PASSES = 2
# For each place in the book, the candidates that save most are tried. A long book has less to gain
# from any one place, so the places share a number of trials.
_TRIALS, _RIVALS = 4000, (16, 200)


@dataclass(frozen=True)
class Exchange:
    """Improves a book for its saving, less a penalty on what is misplaced between its rules.

    Charges can move a row only to another rule that is true of it. So they cannot balance a book that has
    no rule for some kind of row, and the choice of rules must look ahead to that.

    Attributes:
        savings: `[rules, rows]`, how much cheaper than the empty rule each candidate is, or 0.
        figures: `[rules + 1, outputs]`, what the candidates state. The last line is the empty rule's.
        beliefs: `[rows, outputs]`.
    """

    savings: np.ndarray
    figures: np.ndarray
    beliefs: np.ndarray

    def _misplaced(
        self, book: np.ndarray, owners: np.ndarray, saved: np.ndarray, rivals: np.ndarray
    ) -> np.ndarray:
        """What a book would misplace, with each of the rivals added in turn.

        `owners` has each row's place in the book, and `saved` what the rule there saves it.
        """
        rows, outputs = self.beliefs.shape
        gaps = self.figures[book[owners]] - self.beliefs
        cells = owners[:, None] * outputs + np.arange(outputs)
        by_rule = sparse.csc_array(
            (gaps.ravel(), cells.ravel(), outputs * np.arange(rows + 1)),
            shape=(len(book) * outputs, rows),
        )
        takes = (self.savings[rivals] > saved).astype(np.float32)
        left = by_rule.sum(axis=1)[:, None] - by_rule @ takes.T
        taken = takes.sum(axis=1)[:, None] * self.figures[rivals] - takes @ self.beliefs
        return np.abs(left).sum(axis=0) + np.abs(taken).sum(axis=1)

    def _gains_between(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """How each candidate's gain changes as the rows' best savings move.

        In one row, it changes by the part of the move that lies below the candidate's own saving.
        """
        moved = np.flatnonzero(after != before)
        some = self._by_row[moved]
        ends = (np.repeat(saved[moved], np.diff(some.indptr)) for saved in (before, after))
        changes = np.subtract(*(np.minimum(some.data, end) for end in ends))
        return np.bincount(some.indices, changes, len(self.savings))

    @cached_property
    def _by_row(self) -> sparse.csr_array:
        return sparse.csr_array(self.savings).T.tocsr()

    def improved(self, chosen: list[int], penalty: float) -> list[int]:
        """Gives each place of the book in turn to the best rule for it.

        `penalty` is the cost of each unit by which a rule's rows are stated more or less than is believed.
        """
        # The empty rule comes first, so that it keeps the rows for which nothing is saved.
        book = np.array([-1, *chosen])
        offers = np.vstack([np.zeros_like(self.savings[:1]), self.savings[chosen]])
        owners, rows = offers.argmax(axis=0), np.arange(offers.shape[1])
        saved = np.zeros(len(rows), offers.dtype)
        gains = self.savings.sum(axis=1, dtype=np.float64)  # What each candidate adds to `saved`.
        tried = np.clip(_TRIALS // len(book), *_RIVALS)
        for place in _PASSES * list(range(1, len(book))):
            offers[place], is_left = 0, owners == place
            owners[is_left] = offers[:, is_left].argmax(axis=0)
            before, saved = saved, offers[owners, rows]
            gains += self._gains_between(before, saved)
            best = np.argsort(-gains, kind="stable")[:tried]
            rivals = np.append(book[place], best[~np.isin(best, book)])
            misplaced = self._misplaced(book, owners, saved, rivals)
            book[place] = rivals[(gains[rivals] - penalty * misplaced).argmax()]
            offers[place] = self.savings[book[place]]
            owners[offers[place] > saved] = place
        return book[1:].tolist()
