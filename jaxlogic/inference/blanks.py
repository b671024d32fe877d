"""Warnings about columns that have far more missing or unseen values than in training."""

from collections.abc import Iterator

import numpy as np
from scipy.special import bdtrc

from jaxlogic.atoms.atom import IN, MISSING, PRESENT
from jaxlogic.data.table import Cells, Column, Table
from jaxlogic.errors import listing
from jaxlogic.inference.fitted import Fitted

_FEWEST_ROWS = 20
# The accepted probability of a warning about rows that are distributed like the training rows.
_FALSE_ALARM_RATE = 1e-6
_LEAST_UNSEEN_SHARE = 0.05
_MOSTLY_BLANK = 0.9  # A column that was this often blank in training is never reported as lost.


def is_unseen(column: Column, cells: Cells) -> np.ndarray:
    """Marks the cells whose category did not occur in training."""
    if column.kind != "category":
        return np.zeros(len(cells.values), bool)
    known = set(column.categories)
    return np.array([*(label not in known for label in cells.labels), False])[cells.values]


def _rows_without(fitted: Fitted, atoms: list[int]) -> int:
    return fitted.index.size - int(
        np.bitwise_count(np.bitwise_or.reduce(fitted.index.atom_bits[atoms], axis=0)).sum()
    )


def most_gaps(fitted: Fitted, column: Column) -> int:
    """An upper bound on the number of training rows in which the column was missing."""
    column_atoms = {at: atom for at, atom in enumerate(fitted.pool) if atom.column == column.name}
    present = [at for at, atom in column_atoms.items() if atom.op == PRESENT]
    return _rows_without(
        fitted, present or [at for at, atom in column_atoms.items() if atom.op != MISSING]
    )


def most_rare(fitted: Fitted, column: Column) -> int:
    """Counts the training rows whose category has no atom, as a baseline for unseen values."""
    named = ("=", IN, MISSING)
    return _rows_without(
        fitted,
        [
            at
            for at, atom in enumerate(fitted.pool)
            if atom.column == column.name and atom.op in named
        ],
    )


def _is_lost(fitted: Fitted, column: Column, cells: Cells, unseen: np.ndarray) -> bool:
    """Whether every cell is missing or unseen, although that was unlikely in training."""
    if not (cells.missing | unseen).all():
        return False
    training_share = (most_gaps if cells.missing.all() else most_rare)(
        fitted, column
    ) / fitted.index.size
    return (
        training_share ** len(cells.values) < _FALSE_ALARM_RATE and training_share < _MOSTLY_BLANK
    )


def _unseen_notes(
    fitted: Fitted, column: Column, cells: Cells, unseen: np.ndarray
) -> Iterator[str]:
    """Yields a warning if unseen categories are far more common than rare ones were in training.

    This happens, for example, when a category has been renamed.
    """
    codes, rows = cells.values[unseen], len(cells.values)
    if len(codes) < _LEAST_UNSEEN_SHARE * rows:
        return
    training_share = min((most_rare(fitted, column) + 1) / fitted.index.size, 1)
    if bdtrc(len(codes) - 1, rows, training_share) < _FALSE_ALARM_RATE:
        yield (
            f"In {len(codes):,} of {rows:,} rows, {column.name!r} holds values that training never "
            f"saw, such as {cells.labels[np.bincount(codes).argmax()]!r}. They satisfy every != and "
            "'not in'. If they are new names for old values, restore the old ones."
        )


def lost_column_notes(fitted: Fitted, table: Table) -> Iterator[str]:
    """Notes on the columns that have gone blank since training, or filled with unseen values."""
    lost = []
    for column in fitted.pool.schema.columns if len(table) >= _FEWEST_ROWS else ():
        if column.name in fitted.steering.columns:
            continue
        cells = table.columns[column.name]
        unseen = is_unseen(column, cells)
        if _is_lost(fitted, column, cells, unseen):
            lost.append(column.name)
        else:
            yield from _unseen_notes(fitted, column, cells, unseen)
    if lost:
        yield (
            f"In all {len(table):,} rows, {listing(lost)} holds only gaps or values that training "
            "never saw, so no rule can rest on it. Check the source."
        )
