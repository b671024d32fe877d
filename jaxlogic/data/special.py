"""Numbers that are codes, such as -9 for "no record": those that users name, and those that a fit notices."""

import dataclasses
import math
from collections.abc import Iterable, Mapping

import numpy as np

from jaxlogic.config.settings import Auto
from jaxlogic.data.limits import FEWEST_TO_NAME
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Cells, Name, Table
from jaxlogic.errors import InputError, listing, warn_all

# Common placeholder values: 97, 98, 99, 997, 998, 999 and so on.
_NINES = [10**digits - last for digits in range(2, 10) for last in (1, 2, 3)]


NO_CODES = "none"
_FEWEST_LEVELS = 8  # Among fewer distinct numbers, none stands out from the others.
_LEAST_SHARE = 0.01  # A code that fewer rows have is noticed only if another column shows it too.


def read_code(written: str) -> tuple[str | None, int | float | None]:
    """Parses an entry of `atoms.special` into its column (None for all) and its number (None for `none`).

    >>> read_code("-9"), read_code("a=b=0.5"), read_code("a=none")
    ((None, -9), ('a=b', 0.5), ('a', None))
    """
    column, equals, text = written.rpartition("=")
    name = column if equals else None
    if text.strip().casefold() == NO_CODES:
        return name, None
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(
            f"The special value {written!r} is no number. Write -9, COLUMN=-9 or none, and repeat the "
            "option for each code. For words that stand for a gap, use --missing."
        )
    return name, int(number) if number.is_integer() else number


def _with_more(schema: Schema, codes: Mapping[Name, Iterable[int | float]]) -> Schema:
    columns = (
        dataclasses.replace(c, special=tuple(sorted({*c.special, *codes.get(c.name, ())})))
        for c in schema.columns
    )
    return dataclasses.replace(schema, columns=tuple(columns))


def with_named_codes(schema: Schema, entries: Iterable[str] | Auto) -> Schema:
    """A copy of the schema with the codes of the setting `atoms.special` added to its number columns."""
    codes = [] if entries == "auto" else [read_code(entry) for entry in entries]
    for name in {name for name, _ in codes if name is not None}:
        if schema.column(name, "column with special values").kind != "number":
            raise InputError(
                f"Column {name!r} holds no numbers, so it has no special values. Do not name it."
            )
    numbers = (column.name for column in schema.columns if column.kind == "number")
    return _with_more(
        schema,
        {n: [c for name, c in codes if c is not None and name in (None, str(n))] for n in numbers},
    )


def _outliers(cells: Cells, known: tuple[int | float, ...]) -> dict[int, int]:
    """The values that look like codes, with their rows: a few negative integers, or values such as 999."""
    values, counts = np.unique(
        cells.values[~cells.missing & ~cells.among(known)], return_counts=True
    )
    if len(values) < _FEWEST_LEVELS:
        return {}
    values = values.astype(np.float64)
    nines, negative = np.isin(np.abs(values), _NINES), values < 0
    is_code = nines & (np.abs(values) > 2 * np.abs(values[~nines]).max(initial=0))
    if 0 < (below := negative.sum()) <= 3 and (values[negative] % 1 == 0).all():
        # Negative values are no codes if the scale simply goes on below zero. They must lie further off
        # than its usual step, or be a lone value that is much more frequent than the next two.
        steps = np.diff(values[below - 1 :])
        is_apart = steps[0] > 2 * np.median(steps[1:]) or values[below] > -2 * values[below - 1]
        if is_apart or (below == 1 and counts[0] > 2 * counts[1:3].max()):
            is_code |= negative
    return dict(zip(map(int, values[is_code]), counts[is_code].tolist(), strict=True))


def with_noticed_codes(schema: Schema, sample: Table, entries: Iterable[str] | Auto) -> Schema:
    """The schema with the codes that the rows show, except where `entries` say that there are none."""
    parsed = [] if entries == "auto" else [read_code(entry) for entry in entries or [NO_CODES]]
    without = {name for name, code in parsed if code is None}
    found = {
        column.name: _outliers(sample.columns[column.name], column.special)
        for column in schema.columns
        if column.kind == "number" and without.isdisjoint([None, str(column.name)])
    }
    fewest = max(_LEAST_SHARE * len(sample), FEWEST_TO_NAME)
    codes = {code for own in found.values() if sum(own.values()) >= fewest for code in own}
    noticed = {name: own.keys() & codes for name, own in found.items() if own.keys() & codes}
    if noticed:
        note = (
            f"In {listing(noticed, 4)}, the values {sorted(codes)} are read as codes, which satisfy no "
            "threshold. If they are amounts, pass special_values=[] or --special none."
        )
        warn_all([note])
    return _with_more(schema, noticed)
