"""Finds the cells that a model has learned nothing about: a new category, or a column's first gap."""

from collections.abc import Iterable

import numpy as np

from jaxlogic.data.table import Cells, Column, Table


def new_value_mark(column: Column) -> str:
    """The mark of a row whose category the model does not know. It keeps no rare ones."""
    return f"{column.name} has a value that training saw rarely or never"


def first_gap_mark(column: Column) -> str:
    """The mark of a row that lacks a value which every training row had."""
    return f"{column.name} is missing, which it never was in training"


def is_unseen(column: Column, cells: Cells) -> np.ndarray:
    """Marks the cells whose category the model does not know."""
    if column.kind != "category":
        return np.zeros(len(cells.values), bool)
    return np.array([*(label not in column.known for label in cells.labels), False])[cells.values]


def is_gap(column: Column, cells: Cells) -> np.ndarray:
    """Marks the missing cells. A text is also missing if it is blank."""
    if column.kind == "text":
        return np.array([not text.strip() for text in cells.values], bool)
    return cells.missing


def unfamiliar_cells(columns: Iterable[Column], table: Table) -> dict[str, np.ndarray]:
    """Each mark that any row gets, with a mask of its rows."""
    marks = {}
    for column in columns:
        cells = table.columns[column.name]
        if column.kind == "category":
            marks[new_value_mark(column)] = is_unseen(column, cells)
        if not column.has_gaps:
            marks[first_gap_mark(column)] = is_gap(column, cells)
    return {mark: rows for mark, rows in marks.items() if rows.any()}
