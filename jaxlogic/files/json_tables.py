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


def may_be_time(cell: str) -> tuple[bool, bool]:
    """Whether a cell could be milliseconds since 1970 at a midnight, and at any likely time.

    pandas writes dates that way, with nothing to distinguish them from ordinary numbers.
    """
    if not re.fullmatch(r"-?\d{1,13}", cell):
        return False, False
    return int(cell) % _DAY == 0, int(cell) in _LIKELY_TIMES


def as_dates(cells: pd.Series) -> pd.Series:
    """Milliseconds since 1970 as dates in ISO 8601."""
    dates = cells.map(
        lambda cell: pd.Timestamp(int(cell), unit="ms").isoformat(), na_action="ignore"
    )
    return dates.astype("string")


def rows_of(item: Record) -> list[Record]:
    """The rows in a file's only JSON object. An object with no table layout is a single row."""
    if item.keys() == {"schema", "data"}:
        return [
            {name: cell for name, cell in row.items() if name != "index"} for row in item["data"]
        ]
    if (columns := _columns(item)) is None:
        return [item]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
