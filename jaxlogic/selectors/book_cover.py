"""Which candidates enter a book: a greedy cover of the rows, improved by exchanging single rules."""

import heapq
from dataclasses import dataclass

import numpy as np
from scipy import sparse

_PASSES = 2
# For each place in the book, the candidates that save most are tried. A long book has less to gain
# from any one place, so the places share a number of trials.
_TRIALS, _RIVALS = 4000, (16, 200)


def cheapest_cover(savings: np.ndarray, most: int) -> list[int]:
    """Picks rules one by one, each time the one that adds most to the total saving.

    `savings` is `[rules, rows]`, and each row counts its largest saving among the picked rules.
    This is the lazy greedy algorithm: a rule's marginal gain can only fall as others are picked, so
    most gains need not be recomputed.
    """
    saved, chosen = np.zeros(savings.shape[1], savings.dtype), list[int]()
    waiting = sorted(zip((-savings.sum(axis=1)).tolist(), range(len(savings)), strict=True))
    while waiting and len(chosen) < most:
        _, at = heapq.heappop(waiting)
        added = float(np.maximum(savings[at] - saved, 0).sum())
        if added > 0 and waiting and added < -waiting[0][0]:
            heapq.heappush(waiting, (-added, at))
        elif added > 0:
            chosen.append(at)
            saved = np.maximum(saved, savings[at])
    return chosen


@dataclass(frozen=True)
class Exchange:
    """Improves a book for its saving, less a charge on what is misplaced between its rules.

    Prices can move a row only to another rule that is true of it. So they cannot balance a book that has
    no rule for some kind of row, and the choice of rules must look ahead to that.

    Attributes:
        savings: `[rules, rows]`, how much cheaper than the empty rule each candidate is, or 0.
        figures: `[rules + 1, outputs]`, what the candidates state. The last line is the empty rule's.
        beliefs: `[rows, outputs]`.
        charge: The cost of each unit by which a rule's rows are stated more or less than is believed.
    """

    savings: np.ndarray
    figures: np.ndarray
    beliefs: np.ndarray
    charge: float

    def _misplaced(self, kept: np.ndarray, offers: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        """What a book of the `kept` rules would misplace, with each of the rivals added in turn."""
        rows, outputs = self.beliefs.shape
        owners = offers.argmax(axis=0)
        gaps = self.figures[kept[owners]] - self.beliefs
        cells = owners[:, None] * outputs + np.arange(outputs)
        by_rule = sparse.csr_array(
            (gaps.ravel(), (cells.ravel(), np.arange(rows).repeat(outputs))),
            shape=(len(kept) * outputs, rows),
        )
        takes = (self.savings[rivals] > offers.max(axis=0)).astype(np.float32)
        left = by_rule.sum(axis=1)[:, None] - by_rule @ takes.T
        taken = takes.sum(axis=1)[:, None] * self.figures[rivals] - takes @ self.beliefs
        return np.abs(left).sum(axis=0) + np.abs(taken).sum(axis=1)

    def improved(self, chosen: list[int]) -> list[int]:
        """Gives each place of the book in turn to the best rule for it."""
        # The empty rule comes first, so that it keeps the rows for which nothing is saved.
        book = np.array([-1, *chosen])
        offers = np.vstack([np.zeros_like(self.savings[:1]), self.savings[chosen]])
        saved = np.zeros(offers.shape[1], offers.dtype)
        gains = self.savings.sum(axis=1, dtype=np.float64)  # What each candidate adds to `saved`.
        tried = np.clip(_TRIALS // len(book), *_RIVALS)
        for place in _PASSES * list(range(1, len(book))):
            others = np.delete(offers, place, axis=0)
            before, saved = saved, others.max(axis=0)
            moved = np.flatnonzero(saved != before)
            # Where a row's best saving moves, a candidate's gain changes by the part of that move
            # which lies below its own saving.
            low, high = np.sort([before[moved], saved[moved]], axis=0)
            spans = self.savings.take(moved, axis=1).clip(low, high) - low
            gains += spans @ np.sign(before - saved)[moved]
            best = np.argsort(-gains, kind="stable")[:tried]
            rivals = np.append(book[place], best[~np.isin(best, book)])
            misplaced = self._misplaced(np.delete(book, place), others, rivals)
            book[place] = rivals[(gains[rivals] - self.charge * misplaced).argmax()]
            offers[place] = self.savings[book[place]]
        return book[1:].tolist()
