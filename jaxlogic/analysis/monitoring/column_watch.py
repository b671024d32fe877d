"""What monitoring counts of one column, in a batch and in the training rows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxlogic.analysis.monitoring.shifts import (
    Discount,
    Finding,
    from_to,
)
from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import AT_LEAST, CONTAINS, CYCLES, DAY, IN, MISSING, MONTH, NOT_IN, PRESENT
from jaxlogic.counting.index import RowIndex
from jaxlogic.data.design import Design
from jaxlogic.data.limits import FEWEST_TO_NAME
from jaxlogic.data.profiles import median_of, quantities
from jaxlogic.data.splits import sample_rows
from jaxlogic.data.table import Column, Table
from jaxlogic.data.unfamiliar import is_gap, is_unseen
from jaxlogic.explain.counted import percent
from jaxlogic.functional.kernels import WORD
from jaxlogic.inference.fitted import Fitted

_WATCHED_WORDS = 200
# A later batch is of another month, and often of only some days of it.
_SEASONS = (DAY, MONTH)
# Dates have moved on if this share of them lies after the middle of the training dates.
_MOVED_ON_SHARE = 0.95
_KEPT_VALUES = 100_000  # The batch's median is that of its first values.
_NAMED_VALUES = 1000  # Further unseen values are counted together.


def training_truths(fitted: Fitted, most: int) -> tuple[np.ndarray, Design]:
    """The packed truths of at most so many training rows, drawn evenly; and their groups."""
    slots, groups = fitted.index.slots, fitted.index.design.groups
    drawn = sample_rows(np.zeros(len(slots), int), most, 0)
    return bits.to_row_bits(fitted.index.atom_bits, slots[drawn]), Design(groups=groups).take(drawn)


def resampled_by_weight(fitted: Fitted, slots: np.ndarray) -> Fitted:
    """The model as if its training rows were those in `slots`, of which repeats are one group."""
    index, groups = fitted.index, fitted.index.design.groups
    rows = index.positions[slots]
    design = Design(groups=rows if groups is None else groups[rows])
    strata = index.word_strata[slots // WORD]
    return replace(
        fitted, index=RowIndex.of(index.rows(slots), index.targets[slots], strata, design)
    )


def _rows_without(fitted: Fitted, atoms: list[int]) -> int:
    holding = np.bitwise_or.reduce(fitted.index.atom_bits[atoms], axis=0)
    return fitted.index.size - int(np.bitwise_count(holding).sum())


def _most_gaps(fitted: Fitted, column: Column) -> int:
    """An upper bound on the number of training rows in which the column was missing."""
    own = {at: atom.op for at, atom in enumerate(fitted.pool) if atom.column == column.name}
    present = [at for at in own if own[at] == PRESENT] or [at for at in own if own[at] != MISSING]
    return _rows_without(fitted, present) if column.has_gaps else 0


def _most_rare(fitted: Fitted, column: Column) -> int:
    """Counts the training rows whose category has no atom, as a baseline for unseen values."""
    own = {at: atom.op for at, atom in enumerate(fitted.pool) if atom.column == column.name}
    return _rows_without(fitted, [at for at in own if own[at] in ("=", IN, MISSING)])


class _Tally:
    """Rows counted by atom and by bin. Rows on which the same atoms hold share a bin."""

    def __init__(self, atoms: np.ndarray, marks: np.ndarray | None) -> None:
        """A row's bin is identified by the sum of its true atoms' `marks`, if any are given."""
        self._atoms, self._marks = atoms, marks
        self.rows = 0
        self.by_atom = np.zeros(len(atoms), np.int64)
        self.by_bin = Counter[int]()

    def holds(self, truth: np.ndarray) -> np.ndarray:
        return (truth[:, self._atoms >> 3] >> (self._atoms & 7).astype(np.uint8)) & 1

    def add(self, truth: np.ndarray) -> None:
        holds = self.holds(truth)
        self.rows += len(truth)
        self.by_atom += holds.sum(axis=0, dtype=np.int64)
        if self._marks is not None:
            self.by_bin.update((holds @ self._marks).tolist())


class ColumnWatch:
    """One column's atoms, gaps and unseen values.

    Attributes:
        correlation: How alike its values are within a group: the most for any of its atoms.
    """

    def __init__(
        self, fitted: Fitted, column: Column, training: np.ndarray, design: Design, sizes: Discount
    ) -> None:
        """`training` holds the packed truths of some training rows, and `sizes` those of a typical group."""
        self._fitted, self._column, pool = fitted, column, fitted.pool
        own = [at for at, atom in enumerate(pool) if atom.column == column.name]
        own = [at for at in own if pool[at].op not in _SEASONS]
        marks = None
        if column.kind == "text":
            groups = [at for at in own if pool[at].op == AT_LEAST and pool[at].value == 1]
            own = groups + [at for at in own if pool[at].op == CONTAINS][:_WATCHED_WORDS]
        else:
            # The low bits tell the bins apart, and the thresholds that hold put them in order.
            heights = np.array(
                [(pool[at].bound or (pool[at].op,))[0] == ">=" for at in own], np.int64
            )
            marks = np.random.default_rng(0).integers(2**36, size=len(own)) + (heights << 50)
        self._atoms = [pool[at] for at in own]
        self._old, self._new = (_Tally(np.array(own, int), marks) for _ in range(2))
        self._old.add(training)
        self.correlation = float(design.correlations(self._old.holds(training)).max(initial=0))
        self._sizes, self._gaps, self._infinities = sizes, 0, 0
        self._unseen, self._values = Counter[object](), list[np.ndarray]()

    def add(self, table: Table, truth: np.ndarray) -> None:
        """Counts a part of the batch."""
        cells = table.columns[self._column.name]
        self._new.add(truth)
        self._gaps += int(is_gap(self._column, cells).sum())
        if cells.values.dtype.kind == "f":
            self._infinities += int(np.isinf(cells.values[~cells.missing]).sum())
        if self._column.kind in ("number", "date"):
            room = _KEPT_VALUES - sum(map(len, self._values))
            self._values.append(quantities(self._column, cells)[:room].copy())
        for code, rows in Counter(cells.values[is_unseen(self._column, cells)].tolist()).items():
            label = cells.labels[code]
            is_named = label in self._unseen or len(self._unseen) < _NAMED_VALUES
            self._unseen[label if is_named else "others"] += rows

    def _excess(self, kind: str, rows: int, most: int, what: str) -> Iterator[Finding]:
        """Reports a count only if its share exceeds `most`, the upper bound that training gives."""
        size = self._fitted.index.size
        if (share := rows / self._new.rows) > max(most / size, 0.01):
            change = from_to(what, most / size, share, at_most=most > 0)
            # Training may have had none, and so cannot show whether they come in whole groups.
            difference = self._sizes.compare_shares(most, size, rows, self._new.rows)
            yield Finding.of(kind, self._column.name, difference, change)

    @property
    def name(self) -> str:
        """The column's name."""
        return str(self._column.name)

    @property
    def has_moved_on(self) -> bool:
        """Whether it is a column of dates that are simply later than those of training."""
        cuts = [at for at, atom in enumerate(self._atoms) if atom.op == ">="]
        if self._column.kind != "date" or not cuts:
            return False
        middle = min(cuts, key=lambda at: abs(self._old.by_atom[at] / self._old.rows - 0.5))
        return bool(
            self._new.by_atom[middle] >= _MOVED_ON_SHARE * max(self._new.rows - self._gaps, 1)
        )

    def _of_atom(self, kind: str, at: int, what: str | None = None) -> Finding:
        old, new, discount = self._old, self._new, self._sizes.at(self.correlation)
        before, after = float(old.by_atom[at]), float(new.by_atom[at])
        difference = discount.compare_shares(before, old.rows, after, new.rows)
        shares = before / old.rows, after / new.rows
        return Finding.of(
            kind, self.name, difference, from_to(what or str(self._atoms[at]), *shares)
        )

    def _lost_gaps(self) -> Iterator[Finding]:
        """Gaps that were filled, as with zeros, would hide among the lowest values."""
        for at, atom in enumerate(self._atoms):
            if (
                atom.op == MISSING
                and self._gaps / self._new.rows < self._old.by_atom[at] / self._old.rows
            ):
                finding, numbers = self._of_atom("gaps", at, "gaps"), self._column.kind == "number"
                zeros = sum(int((values == 0).sum()) for values in self._values) if numbers else 0
                share = percent(zeros / max(sum(map(len, self._values)), 1))
                change = finding.shift.change + f"; {share} of its values are now 0" * bool(zeros)
                yield finding._replace(shift=replace(finding.shift, change=change))

    def _of_values(self) -> Iterator[Finding]:
        old, new, atoms = self._old, self._new, self._atoms
        if self._column.kind == "text" or self.has_moved_on:
            watched = (
                at for at, atom in enumerate(atoms) if atom.op in CYCLES or not self.has_moved_on
            )
            yield from (self._of_atom("column", at) for at in watched)
        elif atoms:
            keys = sorted(old.by_bin.keys() | new.by_bin.keys())
            bins = np.array([[tally.by_bin[key] for key in keys] for tally in (old, new)])
            before, after = old.by_atom / old.rows, new.by_atom / new.rows
            is_plain = [atom.op not in ("!=", NOT_IN, PRESENT) for atom in atoms]
            at = np.argmax(np.abs(after - before) * is_plain)
            difference = self._sizes.at(self.correlation).compare_bins(*bins)
            yield Finding.of(
                "column", self.name, difference, from_to(str(atoms[at]), before[at], after[at])
            )

    def findings(self) -> Iterator[Finding]:
        """The comparisons, before any adjustment for their number."""
        fitted, column = self._fitted, self._column
        common = (label for label, rows in self._unseen.most_common(3) if rows >= FEWEST_TO_NAME)
        examples = ", ".join(map(repr, common))
        what = f"rare or new values, such as {examples}" if examples else "rare or new values"
        median = median_of(np.concatenate(self._values)) if self._values else None
        for finding in (
            *self._excess("gaps", self._gaps, _most_gaps(fitted, column), "gaps"),
            *self._lost_gaps(),
            *self._excess("unseen values", self._unseen.total(), _most_rare(fitted, column), what),
            *self._excess(
                "unseen values", 0 if column.has_infinities else self._infinities, 0, "infinities"
            ),
            *self._of_values(),
        ):
            yield finding._replace(shift=replace(finding.shift, before=column.median, after=median))
