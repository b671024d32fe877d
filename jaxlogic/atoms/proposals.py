"""The atoms that one column can give: thresholds, categories and their sets, and parts of dates."""

import itertools
from collections.abc import Iterator
from decimal import Decimal

import numpy as np

from jaxlogic.atoms import cuts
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
from jaxlogic.atoms.coding import CodedColumn, level_sums, levels_differ
from jaxlogic.atoms.comparisons import date_part
from jaxlogic.atoms.guide import Guide
from jaxlogic.data.table import Column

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
            return cuts.date_text(levels[at], column.zoned)
        return cuts.as_number(Decimal(str(levels[at])))

    def threshold(op: str, start: int) -> Atom:
        low, high = levels[start - 1 : start + 1]
        if column.kind == "date":
            return Atom(op, column.name, cuts.date_text(cuts.short_date(low, high), column.zoned))
        return Atom(op, column.name, cuts.short_number(low, high), excepted=column.special)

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
    rows, weights = guide.rows, guide.weights_of(guide.rows)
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
    values, weights = guide.values[rows], guide.weights_of(rows)
    for op, cycle in CYCLES.items() if len(rows) else ():
        numbers = list(cycle)
        parts = date_part(op, coded.cells.values[rows], column.zone) - numbers[0]
        span = (coded.levels[-1] - coded.levels[0]) / np.timedelta64(1, "D")
        if span < _MIN_SPAN_DAYS[op] or not levels_differ(
            parts, values, weights, guide.design_effect
        ):
            continue
        targets = values[:, _outputs_to_search(values)].astype(float)
        ends = [0, *cuts.supervised_cuts(parts, targets, 5, guide.min_support, weights)]
        for first, after in itertools.permutations(ends, 2):
            arc = (numbers * 2)[first : after if after > first else after + len(numbers)]
            yield Atom(op, column.name, tuple(arc), zone=column.zone)
