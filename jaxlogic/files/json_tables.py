"""Converts a table stored as one JSON object, as by pandas' `to_json`, to one object per row."""

import re
from typing import Any

import pandas as pd

Record = dict[str, Any]
_DAY = 86_400_000  # In milliseconds.
_LIKELY_TIMES = range(6 * 10**11, 4 * 10**12)  # From 1989 to 2096.


def _columns(item: Record) -> dict[str, list[object]] | None:
    parts = list(item.values())
    if item.keys() - {"index"} == {"columns", "data"}:
        return {
            str(name): [row[at] for row in item["data"]] for at, name in enumerate(item["columns"])
        }
    if parts and all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        return item
    if not parts or not all(
        isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts
    ):
        return None
    if all(map(str.isdigit, item)) and not all(map(str.isdigit, parts[0])):  # orient="index"
        return {name: [row[name] for row in parts] for name in parts[0]}
    return {name: [column[label] for label in parts[0]] for name, column in item.items()}


def _with_dates(name: str, cells: list[Any], notes: list[str]) -> list[object]:
    """Converts a column to ISO dates if its values look like milliseconds since 1970.

    pandas writes dates that way, with nothing to distinguish them from ordinary numbers.
    """
    present = [cell for cell in cells if cell is not None]
    if not all(isinstance(cell, str) and re.fullmatch(r"-?\d{1,13}", cell) for cell in present):
        return cells
    times = [*map(int, present)]
    if not any(times) or not (
        all(time % _DAY == 0 for time in times) or all(time in _LIKELY_TIMES for time in times)
    ):
        return cells
    notes.append(
        f"Column {name!r} is read as dates, which pandas writes as numbers such as {times[0]}. If it "
        "holds numbers, write the table with orient='records'."
    )
    return [cell and pd.Timestamp(int(cell), unit="ms").isoformat() for cell in cells]


def rows_of(item: Record, notes: list[str]) -> list[Record]:
    """The rows in a file's only JSON object. An object with no table layout is a single row."""
    if item.keys() == {"schema", "data"}:
        return [
            {name: cell for name, cell in row.items() if name != "index"} for row in item["data"]
        ]
    if (columns := _columns(item)) is None:
        return [item]
    cells = (_with_dates(name, column, notes) for name, column in columns.items())
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]
