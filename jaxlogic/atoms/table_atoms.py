"""Finds the atoms of the columns that are not text: thresholds, categories, sets and parts of dates."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np

from jaxlogic.atoms.atom import (
    CYCLES,
    DAY,
    HOUR,
    IN,
    MISSING,
    MONTH,
    NOT_IN,
    PRESENT,
    WEEKDAY,
    Atom,
)
from jaxlogic.atoms.comparisons import Comparer, date_part
from jaxlogic.atoms.cuts import (
    as_number,
    date_text,
    even_cuts,
    quartile_cuts,
    round_cuts,
    short_date,
    short_number,
    spaced,
)
from jaxlogic.atoms.guide import (
    CodedColumn,
    Guide,
    code_column,
    gain,
    level_sums,
    levels_differ,
    strongest,
    supervised_cuts,
)
from jaxlogic.atoms.interactions import (
    Pair,
    find_pairs,
    forest_cuts,
    informative_columns,
    only_marks_groups,
)
from jaxlogic.config.settings import AtomSettings
from jaxlogic.data.table import FEWEST_TO_NAME, Column
from jaxlogic.data.training_set import TrainingSet
from jaxlogic.errors import warn_all

_WIDE = 100  # In a table with more columns than this, only the informative ones get atoms.
_EVEN_BINS = 10


def coded_columns(data: TrainingSet) -> list[CodedColumn]:
    """The sample's columns that are not text."""
    return [
        code_column(c, data.sampled.columns[c.name])
        for c in data.schema.columns
        if c.kind != "text"
    ]


@dataclass(frozen=True)
class TableAtoms:
    """The search for a table's atoms. No validation row's target guides it.

    Attributes:
        data: The rows.
        settings: Which atoms are wanted.
        guide: The targets that may be looked at.
        prefers_round: Whether supervised cuts keep to round numbers, unless the target clearly jumps.
    """

    data: TrainingSet
    settings: AtomSettings
    guide: Guide
    prefers_round: bool

    @cached_property
    def _columns_and_pairs(self) -> tuple[list[CodedColumn], list[Pair]]:
        """The columns that get atoms, and the pairs among them."""
        columns = coded_columns(self.data)
        if self.settings.cuts != "supervised" or not columns:
            return columns, []
        pairs = find_pairs(columns, self.guide)
        wanted: Iterable[int] = range(len(columns))
        if len(columns) > np.clip(self.guide.effective_rows / 4, 30, _WIDE):
            wanted = informative_columns(columns, self.guide)
        wanted = (at for at in wanted if not only_marks_groups(columns[at], self.guide))
        kept = sorted({*wanted, *(at for pair in pairs for at in pair.columns)})
        pairs = [
            p._replace(columns=(kept.index(p.columns[0]), kept.index(p.columns[1]))) for p in pairs
        ]
        return [columns[at] for at in kept], pairs

    @cached_property
    def _bins(self) -> int:
        """Finer cuts for more rows, for fewer columns, and for a numeric target."""
        if self.settings.max_bins != "auto":
            return self.settings.max_bins
        finest = 64 if self.guide.targets.dtype.kind == "f" else 32
        columns = sum(c.has_order for c in self._columns_and_pairs[0])
        by_rows = self.guide.effective_rows**0.5 * finest / 128
        return max(4, int(min(by_rows, max(12, 10 * finest / max(columns, 1)), finest)))

    def _tree_cuts(self, coded: CodedColumn) -> list[int]:
        """The cuts of a tree on this column alone."""
        return self.guide.cuts(coded.codes, self.guide.targets, max(self._bins // 2, 3))

    def _pair_targets(self, at: int) -> list[np.ndarray]:
        """For each pair that a column is in, the target on which the column has an effect by itself."""
        return [
            pair.targets[pair.columns.index(at)]
            for pair in self._columns_and_pairs[1]
            if at in pair.columns
        ]

    def _all_targets(self, at: int) -> list[np.ndarray]:
        """The real target and then those of a column's pairs, each as `[sample, outputs]`."""
        return [self.guide.values, *(own[:, None] for own in self._pair_targets(at))]

    @cached_property
    def _forest_cuts(self) -> list[tuple[int, int]]:
        columns = self._columns_and_pairs[0]
        found = forest_cuts(columns, self.guide)
        return found[: self._bins * min(sum(c.has_order for c in columns), 10)]

    def _cuts(self, at: int, coded: CodedColumn) -> list[int]:
        """A column's cuts: from its own tree, its pairs and the forest, then even ones in the gaps."""
        if self.settings.cuts == "quartiles":
            return quartile_cuts(coded.codes[coded.codes >= 0])
        sizes, bins = coded.sizes, self._bins
        even = even_cuts(sizes, min(_EVEN_BINS, bins))
        if self.settings.cuts == "even":
            return spaced([(even_cuts(sizes, bins), self.guide.min_support)], sizes)
        if self.settings.max_bins != "auto":
            return self.guide.cuts(coded.codes, self.guide.targets, bins)
        if self.prefers_round:
            return round_cuts(coded, self.guide, bins, self._all_targets(at))
        paired = [
            start
            for own in self._pair_targets(at)
            for start in self.guide.cuts(coded.codes, own, 2)
        ]
        groups = [
            (self._tree_cuts(coded), 1),
            (paired, 1),
            (
                (start for column, start in self._forest_cuts if column == at),
                self.guide.min_support,
            ),
            (even, max(sizes.sum() / (2 * len(even) + 2), self.guide.min_support)),
        ]
        return spaced(groups, sizes)

    def _of_column(self, at: int, coded: CodedColumn) -> Iterator[Atom]:
        column = coded.column
        settings = self.settings
        if column.kind in ("number", "date") or (
            column.ordered and (settings.sets or column.direction)
        ):
            yield from threshold_atoms(coded, self._cuts(at, coded))
        if column.kind == "date" and settings.date_parts and not column.direction:
            yield from cycle_atoms(coded, self.guide)
        if column.kind == "boolean" or (column.kind == "category" and not column.direction):
            yield from category_atoms(coded, settings.max_categories, self.guide.min_support)
            for values in self._all_targets(at) if settings.sets and not column.ordered else ():
                bins = 4 if values is self.guide.values else 2
                yield from set_atoms(coded, values, self.guide, bins)
        yield from gap_atoms(coded, self.guide.min_support)

    @cached_property
    def _by_column(self) -> list[list[Atom]]:
        return [
            list(dict.fromkeys(self._of_column(at, coded)))
            for at, coded in enumerate(self._columns_and_pairs[0])
        ]

    def _gains(self, at: int, values: np.ndarray) -> np.ndarray:
        cells = self._columns_and_pairs[0][at].cells.take(self.guide.rows)
        return gain(Comparer(self._by_column[at])(cells), values[self.guide.rows])

    def atoms(self) -> list[Atom]:
        """All atoms, or those with the largest gains if there are too many."""
        atoms = [atom for own in self._by_column for atom in own]
        most = self.settings.max_categories
        for coded, own in zip(self._columns_and_pairs[0], self._by_column, strict=True):
            common = np.count_nonzero(coded.sizes >= max(self.guide.min_support, FEWEST_TO_NAME))
            if (
                not coded.has_order
                and common > most
                and not any(isinstance(a.value, tuple) for a in own)
            ):
                note = (
                    f"Only the {most} commonest of the {common:,} values of {coded.column.name!r} "
                    "get atoms. Raise atoms.max_categories for more."
                )
                warn_all([note])
        if len(atoms) <= self.settings.max_table_atoms:
            return atoms
        gains = [self._gains(at, self.guide.scores) for at in range(len(self._by_column))]
        return strongest(atoms, np.concatenate(gains), self.settings.max_table_atoms)

    def openers(self) -> list[list[Atom]]:
        """For each pair that matters only together, both sides of its first column's best split."""
        pure = [
            (p.columns[0], p.targets[0][:, None])
            for p in self._columns_and_pairs[1]
            if p.is_pure and self._by_column[p.columns[0]]
        ]
        return [strongest(self._by_column[at], self._gains(at, own), 2) for at, own in pure]


# With fewer categories than this, `=` and `!=` already express every split.
_MIN_CATEGORIES_FOR_SETS = 4
# Category sets and date ranges are searched for at most this many classes.
_MAX_CLASSES_SEARCHED = 6
# The days that the data must span before a date part gets atoms. This is about two full cycles,
# because with less a periodic effect cannot be told from a trend.
_MIN_SPAN_DAYS = {HOUR: 2, WEEKDAY: 13, DAY: 58, MONTH: 700}


def gap_atoms(coded: CodedColumn, min_support: int) -> list[Atom]:
    """Atoms for missing values and for special codes, where these have enough support."""
    column, cells = coded.column, coded.cells
    atoms = [
        Atom("=", column.name, code)
        for code in column.special
        if cells.among([code]).sum() >= min_support
    ]
    if min_support <= cells.missing.sum() <= len(cells.missing) - min_support:
        atoms += [Atom(MISSING, column.name), Atom(PRESENT, column.name)]
    return atoms


def ordered_atom(column: Column, op: str, bound: object) -> Atom:
    """Builds `>=` or `<` on ordered categories, as a set test that prints as the comparison."""
    at = column.categories.index(bound)
    return Atom(
        IN,
        column.name,
        column.categories[at:] if op == ">=" else column.categories[:at],
        bound=(op, bound),
    )


def threshold_atoms(coded: CodedColumn, starts: list[int]) -> list[Atom]:
    """Atoms for both sides of each cut. A side with a single value is written with `=`."""
    column, levels = coded.column, coded.levels
    if column.ordered:
        return [ordered_atom(column, op, levels[start]) for op in (">=", "<") for start in starts]

    def exact(at: int) -> int | float | str:
        if column.kind == "date":
            return date_text(levels[at], column.zoned)
        return as_number(Decimal(str(levels[at])))

    def threshold(op: str, start: int) -> Atom:
        low, high = levels[start - 1 : start + 1]
        if column.kind == "date":
            return Atom(op, column.name, date_text(short_date(low, high), column.zoned))
        return Atom(op, column.name, short_number(low, high), excepted=column.special)

    atoms = []
    for start in starts:
        # `=` and `!=` are not monotone once a value outside the training range appears.
        if column.direction:
            atoms += [threshold(">=", start), threshold("<", start)]
        elif len(levels) == 2:
            atoms += [Atom("=", column.name, exact(0)), Atom("=", column.name, exact(1))]
        elif start in (1, len(levels) - 1):
            alone = Atom("=", column.name, exact(0 if start == 1 else -1))
            # A special code would satisfy `!=`.
            rest = (
                threshold(">=" if start == 1 else "<", start)
                if column.special
                else Atom("!=", column.name, alone.value)
            )
            atoms += [alone, rest]
        else:
            atoms += [threshold(">=", start), threshold("<", start)]
    # Put `<` atoms last, so that a rule prints its lower bound before its upper bound.
    return sorted(atoms, key=lambda atom: atom.op == "<")


def category_atoms(coded: CodedColumn, most: int, min_support: int) -> list[Atom]:
    """Tests for each of the commonest values."""
    sizes = coded.sizes * coded.may_be_named
    common = [
        at
        for at in np.argsort(-sizes, kind="stable")[:most]
        if min_support <= sizes[at] < len(coded.codes)
    ]
    # With two values, `!=` would only say the other one in more words.
    ops = ("=", "!=") if len(sizes) > 2 else ("=",)
    return [Atom(op, coded.column.name, coded.levels[at]) for op in ops for at in common]


def _outputs_to_search(values: np.ndarray) -> np.ndarray:
    """The target columns to search, by falling variance. Two classes, or regression, need one."""
    return np.argsort(-values.var(axis=0))[: _MAX_CLASSES_SEARCHED if values.shape[1] > 2 else 1]


def set_atoms(coded: CodedColumn, values: np.ndarray, guide: Guide, bins: int) -> Iterator[Atom]:
    """Yields atoms for sets of categories that have a similar mean of the sample's `values`.

    The categories are sorted by their mean target, and that order is cut like a numeric column. The
    smaller side of each cut becomes a set.
    """
    rows, weights = guide.rows, guide.weights[guide.rows]
    codes, count = coded.codes[rows], len(coded.levels)
    if count < _MIN_CATEGORIES_FOR_SETS:
        return
    sizes, sums = level_sums(codes, values[rows], count, weights)
    # The mean target of a category that is worth only one or two independent rows is mostly noise.
    known = np.flatnonzero((sizes >= 3 * guide.design_effect) & coded.may_be_named)
    for output in _outputs_to_search(values[rows]):
        frequent_codes = np.where(np.isin(codes, known), codes, -1)
        if not levels_differ(
            frequent_codes, values[rows][:, [output]], weights, guide.design_effect
        ):
            continue
        order = known[np.argsort(sums[known, output] / (sizes[known] + 1), kind="stable")]
        ranks = np.full(count + 1, -1)
        ranks[order] = np.arange(len(order))
        targets = values[:, output].astype(float)
        for start in guide.cuts(ranks[coded.codes], targets, bins if values.shape[1] <= 2 else 2):
            members = tuple(
                sorted(coded.levels[min(order[:start], order[start:], key=len)], key=str)
            )
            if len(members) > 1:
                yield from (Atom(op, coded.column.name, members) for op in (IN, NOT_IN))


def cycle_atoms(coded: CodedColumn, guide: Guide) -> Iterator[Atom]:
    """Yields atoms for the ranges of hours, weekdays, days and months that predict the target."""
    column, rows = coded.column, guide.rows[coded.codes[guide.rows] >= 0]
    values, weights = guide.values[rows], guide.weights[rows]
    for op, cycle in CYCLES.items() if len(rows) else ():
        numbers = list(cycle)
        parts = date_part(op, coded.cells.values[rows], column.zone) - numbers[0]
        span = (coded.levels[-1] - coded.levels[0]) / np.timedelta64(1, "D")
        if span < _MIN_SPAN_DAYS[op] or not levels_differ(
            parts, values, weights, guide.design_effect
        ):
            continue
        targets = values[:, _outputs_to_search(values)].astype(float)
        ends = [0, *supervised_cuts(parts, targets, 5, guide.min_support, weights)]
        for first, after in itertools.permutations(ends, 2):
            arc = (numbers * 2)[first : after if after > first else after + len(numbers)]
            yield Atom(op, column.name, tuple(arc), zone=column.zone)
