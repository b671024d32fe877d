"""The atoms of number, date, category and boolean columns: finding and evaluating them."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from jaxlogic.atoms import cuts
from jaxlogic.atoms.atom import MISSING, PRESENT, Atom
from jaxlogic.data.table import Cells, Column

OPERATORS = {">=": np.greater_equal, "<": np.less, "=": np.equal, "!=": np.not_equal}


class Comparer:
    """Evaluates one column's atoms in the column's own type, all with one operator at once."""

    def __init__(self, atoms: Sequence[Atom]) -> None:
        self._count = len(atoms)
        self._groups: dict[str, tuple[np.ndarray, list[Any]]] = {}
        for op in dict.fromkeys(atom.op for atom in atoms):
            lines = [at for at, atom in enumerate(atoms) if atom.op == op]
            self._groups[op] = np.array(lines), [atoms[at].value for at in lines]
        self._typed: dict[tuple[str, np.dtype], np.ndarray | None] = {}

    def __call__(self, cells: Cells) -> np.ndarray:
        """The truth `[atoms, rows]`."""
        truth = np.empty((self._count, len(cells.values)), bool)
        for op, (lines, values) in self._groups.items():
            if op not in (MISSING, PRESENT):
                truth[lines] = self._compare(op, cells, values)
        truth[:, cells.missing] = False
        for op in self._groups.keys() & {MISSING, PRESENT}:
            truth[self._groups[op][0]] = cells.missing if op == MISSING else ~cells.missing
        return truth

    def _compare(self, op: str, cells: Cells, values: list[Any]) -> np.ndarray:
        operator, own = OPERATORS[op], cells.values.dtype
        if own.kind != "M" and (cells.labels or isinstance(values[0], str)):
            return operator(cells.values, np.array(cells.codes(values), own)[:, None])
        if (op, own) not in self._typed:
            self._typed[op, own] = _in_type(values, own)
        if (cuts := self._typed[op, own]) is None:
            return np.array([operator(cells.values, value) for value in values])
        return operator(cells.values, cuts)


def _in_type(values: list[Any], own: np.dtype) -> np.ndarray | None:
    """The values as `[values, 1]` in a column's type; None if that is of integers and cannot hold them."""
    if own.kind == "M":
        values = [value.removesuffix("+00:00") for value in values]
    try:
        with np.errstate(
            over="ignore"
        ):  # A cut beyond a narrow float type is rightly infinite there.
            typed = np.array(values, own)
    except OverflowError:
        return None
    return typed[:, None] if own.kind in "fM" or typed.tolist() == values else None


def find_comparisons(
    column: Column,
    cells: Cells,
    targets: np.ndarray,
    labelled: np.ndarray,
    bins: int | None,
    max_categories: int,
    min_support: int,
) -> list[Atom]:
    """Proposes one column's atoms.

    Args:
        column: The column.
        cells: Its values on the training rows.
        targets: Class indices, or floats for regression.
        labelled: The rows whose targets may guide the cuts.
        bins: The most ranges that supervised cuts make; None to cut at the quartiles.
        max_categories: The most values that get atoms.
        min_support: The fewest rows on either side of a cut, or in a category.
    """
    if column.kind in ("number", "date"):
        atoms = _cut_atoms(column, cells, targets, labelled, bins, min_support)
    else:
        atoms = _category_atoms(column, cells, max_categories, min_support)
    if min_support <= cells.missing.sum() <= len(cells.missing) - min_support:
        atoms += [Atom(MISSING, column.name), Atom(PRESENT, column.name)]
    return atoms


def _category_atoms(column: Column, cells: Cells, most: int, min_support: int) -> list[Atom]:
    counts = np.bincount(cells.values[~cells.missing], minlength=len(cells.labels))
    order = sorted(
        np.flatnonzero(counts >= min_support), key=lambda at: (-counts[at], str(cells.labels[at]))
    )
    common = [cells.labels[at] for at in order[:most] if counts[at] < len(cells.values)]
    # With two values, `!=` would only say the other one in more words.
    ops = ("=", "!=") if np.count_nonzero(counts) > 2 else ("=",)
    return [Atom(op, column.name, label) for op in ops for label in common]


def _cut_atoms(
    column: Column,
    cells: Cells,
    targets: np.ndarray,
    labelled: np.ndarray,
    bins: int | None,
    min_support: int,
) -> list[Atom]:
    usable = ~cells.missing & np.isfinite(cells.values)
    distinct, ranks = np.unique(cells.values[usable], return_inverse=True)
    guide = labelled[usable]
    if bins is None:
        starts = cuts.quartile_cuts(ranks)
    else:
        starts = cuts.supervised_cuts(ranks[guide], targets[usable][guide], bins, min_support)

    def exact(at: int) -> int | float | str:
        if column.kind == "date":
            return cuts.date_text(distinct[at], column.zoned)
        return cuts.as_number(Decimal(str(distinct[at])))

    tests: list[tuple[str, int | float | str]] = []
    for start in starts:
        low, high = distinct[start - 1 : start + 1]
        if len(distinct) == 2:
            tests += [("=", exact(0)), ("=", exact(1))]
        elif start in (1, len(distinct) - 1):
            alone = exact(0 if start == 1 else -1)
            tests += [("=", alone), ("!=", alone)]
        elif column.kind == "date":
            day = cuts.date_text(cuts.short_date(low, high), column.zoned)
            tests += [(">=", day), ("<", day)]
        else:
            cut = cuts.short_number(low, high)
            tests += [(">=", cut), ("<", cut)]
    # A range then reads from its lower bound to its upper one.
    tests.sort(key=lambda test: test[0] == "<")
    return [Atom(op, column.name, value) for op, value in tests]
