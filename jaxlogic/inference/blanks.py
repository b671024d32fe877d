"""Gaps and unseen values: in new rows, and as far as the stored truths tell, in training."""

from collections.abc import Iterator

import numpy as np

from jaxlogic.atoms.atom import IN, MISSING, PRESENT
from jaxlogic.data.table import Cells, Column, Table
from jaxlogic.errors import listing
from jaxlogic.inference.fitted import Fitted

_FEWEST_ROWS = 20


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


def lost_column_notes(fitted: Fitted, table: Table) -> Iterator[str]:
    """A note on the columns that say nothing about any of these rows, though they did in training."""
    lost = []
    for column in fitted.pool.schema.columns if len(table) >= _FEWEST_ROWS else ():
        cells = table.columns[column.name]
        if (
            column.name in fitted.steering.columns
            or not (cells.missing | is_unseen(column, cells)).all()
        ):
            continue
        usual = (most_gaps if cells.missing.all() else most_rare)(
            fitted, column
        ) / fitted.index.size
        if usual ** len(table) < 1e-6 and usual < 0.9:
            lost.append(column.name)
    if lost:
        yield (
            f"In all {len(table):,} rows, {listing(lost)} holds only gaps or values that training "
            "never saw, so no rule can rest on it. Check the source."
        )
