"""JSON Lines, or a table in one JSON array or object as pandas writes it, as batches of strings."""

import contextlib
import itertools
import json
import operator
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from jaxlogic.data.identifiers import is_named_as_code
from jaxlogic.data.literals import stored_number, tidy
from jaxlogic.data.table import MAX_CELL, check_width
from jaxlogic.errors import InputError
from jaxlogic.files.grids import LINE
from jaxlogic.files.streams import open_text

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


_JSON_LINES_SUFFIXES = {".jsonl", ".ndjson"}
_START = re.compile(r'\s*(```\w*\s*)?(\[\s*)?\{\s*("(?:[^"\\]|\\.)*"\s*:|\})')


def is_json(path: Path, encoding: str) -> bool:
    """Whether the file starts like JSON objects, or has a JSON extension and contains a brace."""
    with open_text(path, encoding) as text:
        head = text.read(1 << 16)
    named = not {".json", *_JSON_LINES_SUFFIXES}.isdisjoint(path.suffixes)
    return bool(_START.match(head) or (named and "{" in head))


def _parse(text: str, path: Path, line: int) -> object:
    try:
        # Keep numbers as strings, so that their type is inferred in the same way as in a CSV file.
        return json.loads(text, parse_float=stored_number, parse_int=str, parse_constant=str)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(
            f"{path}, line {line + getattr(error, 'lineno', 1) - 1} is not valid JSON "
            f"({getattr(error, 'msg', 'nested too deeply')}). Correct it, or export the table again."
        ) from None


def _values(path: Path, encoding: str) -> Iterator[tuple[int, object]]:
    """Yields (line number, value) for each line, or for one JSON value that spans many lines."""
    with open_text(path, encoding) as text:
        for line, written in enumerate(text, 1):
            if (stripped := written.strip()) and not stripped.startswith("```"):
                is_multiline = stripped == "{" or (stripped[0] == "[" and stripped[-1] != "]")
                whole = (
                    (written + text.read()).rstrip().removesuffix("```")
                    if is_multiline
                    else stripped
                )
                yield line, _parse(whole, path, line)


def _objects(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, object]]]:
    values = _values(path, encoding)
    head = list(itertools.islice(values, 2))
    if (
        len(head) == 1
        and isinstance(head[0][1], dict)
        and _JSON_LINES_SUFFIXES.isdisjoint(path.suffixes)
    ):
        with contextlib.suppress(TypeError, LookupError, AttributeError):  # Then it is no table.
            head = [(head[0][0], rows_of(head[0][1]))]
    for line, found in itertools.chain(head, values):
        for item in found if isinstance(found, list) else [found]:
            if not isinstance(item, dict):
                raise InputError(
                    f"{path}, line {line} holds no JSON object. Write one for each row."
                )
            yield line, item


def _cells(item: dict[str, object], prefix: str = "") -> Iterator[tuple[str, str | None]]:
    """Yields an object's (key, text) pairs. Nested objects are flattened with dotted keys."""
    for key, value in item.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{tidy(key)}.")
        elif isinstance(value, str) and len(value) > MAX_CELL:
            raise InputError(
                f"A value of {key!r} has more than {MAX_CELL:,} characters. Shorten it."
            )
        else:
            yield prefix + tidy(key), value if isinstance(value, str | None) else json.dumps(value)


def json_batches(path: Path, encoding: str, size: int, notes: list[str]) -> Iterator[pd.DataFrame]:
    """Frames of strings. A key that an object lacks is a gap.

    They are indexed by line. Objects that share one, as those of an array do, are numbered from 1.
    """
    # A first pass, as a key may first appear on any line, and only a whole column shows that it is dates.
    names, shares_lines, previous = dict[str, tuple[bool, ...]](), False, 0
    examples: dict[str, str] = {}
    for line, item in _objects(path, encoding):
        for name, cell in _cells(item):
            if any(so_far := names.setdefault(name, (True, True))) and cell not in (None, "0"):
                names[name] = tuple(map(operator.and_, so_far, may_be_time(cell)))
                examples[name] = cell
        shares_lines, previous = shares_lines or line == previous, line
    check_width(len(names), path)
    if not names:
        raise InputError(f"{path} is empty. Export the table again.")
    dates = [name for name in examples if any(names[name]) and not is_named_as_code(name)]
    notes += [
        f"Column {name!r} is read as dates, which pandas writes as numbers such as {examples[name]}. If "
        "it holds numbers, save the table as CSV."
        for name in dates
    ]
    objects = _objects(path, encoding)
    if shares_lines:
        objects = enumerate((item for _, item in objects), 1)
    while batch := list(itertools.islice(objects, size)):
        index = pd.Index([place for place, _ in batch], name="object" if shares_lines else LINE)
        frame = pd.DataFrame([dict(_cells(item)) for _, item in batch], index, [*names], "string")
        yield frame.assign(**{name: as_dates(frame[name]) for name in dates})
