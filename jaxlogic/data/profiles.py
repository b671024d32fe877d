"""What a model notes of each column of numbers or dates in the rows that it counts on."""

import dataclasses

import numpy as np

from jaxlogic.data.limits import FEWEST_TO_NAME
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Cells, Column, Table, plain

# A column of numbers is discrete if this share of its rows have one of at most so many common values.
_COMMON_SHARE, _MOST_LEVELS = 0.9, 512


def quantities(column: Column, cells: Cells) -> np.ndarray:
    """The numbers or dates of a column, without its gaps, infinities and special codes."""
    return cells.values[~cells.missing & np.isfinite(cells.values) & ~cells.among(column.special)]


def median_of(values: np.ndarray) -> int | float | str | None:
    """The middle one of some numbers, or the day of the middle date; None if there are none."""
    if not len(values):
        return None
    middle = np.partition(values, len(values) // 2)[len(values) // 2]
    return str(middle.astype("M8[D]")) if values.dtype.kind == "M" else plain(middle)


def with_profiles(schema: Schema, sample: Table) -> Schema:
    """The schema with each column's `median` and `levels` in these rows."""

    def profiled(column: Column) -> Column:
        if column.kind not in ("number", "date"):
            return column
        values = quantities(column, sample.columns[column.name])
        levels, rows = np.unique(
            values if column.kind == "number" else values[:0], return_counts=True
        )
        levels, rows = levels[rows >= FEWEST_TO_NAME], rows[rows >= FEWEST_TO_NAME]
        is_discrete = len(levels) <= _MOST_LEVELS and rows.sum() >= _COMMON_SHARE * len(values)
        kept = tuple(map(plain, levels)) if is_discrete else ()
        return dataclasses.replace(column, median=median_of(values), levels=kept)  # type: ignore[arg-type]

    return dataclasses.replace(schema, columns=tuple(map(profiled, schema.columns)))
