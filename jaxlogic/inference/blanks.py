"""Comparing the gaps and unseen values of new rows with those that the stored truths show."""

from collections.abc import Iterator

import numpy as np
from scipy.special import bdtrc

from jaxlogic.atoms.atom import IN, MISSING, PRESENT
from jaxlogic.data.table import Cells, Column, Table
from jaxlogic.errors import listing
from jaxlogic.inference.fitted import Fitted

_FEWEST_ROWS = 20
_CHANCE = 1e-6  # The accepted chance of a note on rows that are like the training ones.
_LEAST_UNSEEN_SHARE = 0.05


def is_unseen(column: Column, cells: Cells) -> np.ndarray:
    """Marks the cells whose category is none that the model knows."""
    if column.kind != "category":
        return np.zeros(len(cells.values), bool)
    known = set(column.categories)
    return np.array([*(label not in known for label in cells.labels), False])[cells.values]


def _rows_without(fitted: Fitted, atoms: list[int]) -> int:
    return fitted.index.size - int(
        np.bitwise_count(np.bitwise_or.reduce(fitted.index.atom_bits[atoms], axis=0)).sum()
    )


def most_gaps(fitted: Fitted, column: Column) -> int:
    """The most training rows that can have had a gap in the column."""
    own = {at: atom for at, atom in enumerate(fitted.pool) if atom.column == column.name}
    present = [at for at, atom in own.items() if atom.op == PRESENT]
    return _rows_without(fitted, present or [at for at, atom in own.items() if atom.op != MISSING])


def most_rare(fitted: Fitted, column: Column) -> int:
    """The training rows whose category has no atom. New rows like them may have unseen ones."""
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
    """Whether the column says nothing about any of these rows, though it did in training."""
    if not (cells.missing | unseen).all():
        return False
    usual = (most_gaps if cells.missing.all() else most_rare)(fitted, column) / fitted.index.size
    return usual ** len(cells.values) < _CHANCE and usual < 0.9


def _unseen_notes(
    fitted: Fitted, column: Column, cells: Cells, unseen: np.ndarray
) -> Iterator[str]:
    """A note if far more cells are unseen than were rare in training, as when a value is renamed."""
    codes, rows = cells.values[unseen], len(cells.values)
    if len(codes) < _LEAST_UNSEEN_SHARE * rows:
        return
    usual = min((most_rare(fitted, column) + 1) / fitted.index.size, 1)
    if bdtrc(len(codes) - 1, rows, usual) < _CHANCE:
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
