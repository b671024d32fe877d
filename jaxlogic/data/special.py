"""Numbers that are codes, such as -9 for "no record": those that users name, and likely ones."""

import dataclasses
import math
from collections.abc import Iterable

import numpy as np

from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Cells, Name, Table
from jaxlogic.errors import InputError, listing

# Common placeholder values: 97, 98, 99, 997, 998, 999 and so on.
_NINES = [10**digits - last for digits in range(2, 10) for last in (1, 2, 3)]


def read_code(written: str) -> tuple[str | None, int | float]:
    """Parses an entry of `atoms.special` into its column (None for all columns) and its number.

    >>> read_code("-9"), read_code("a=b=0.5")
    ((None, -9), ('a=b', 0.5))
    """
    column, equals, text = written.rpartition("=")
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(
            f"The special value {written!r} is no number. Write -9 or COLUMN=-9, and repeat the option "
            "for each code. For words that stand for a gap, use --missing."
        )
    return column if equals else None, int(number) if number.is_integer() else number


def with_codes(schema: Schema, entries: Iterable[str]) -> Schema:
    """A copy of the schema with these special codes added to its number columns."""
    codes = [read_code(entry) for entry in entries]
    for name in {name for name, _ in codes if name is not None}:
        if schema.column(name, "column with special values").kind != "number":
            raise InputError(
                f"Column {name!r} holds no numbers, so it has no special values. Do not name it."
            )
    columns = []
    for column in schema.columns:
        column_codes = {
            code
            for name, code in codes
            if column.kind == "number" and name in (None, str(column.name))
        }
        columns.append(
            dataclasses.replace(column, special=tuple(sorted({*column.special, *column_codes})))
        )
    return dataclasses.replace(schema, columns=tuple(columns))


def _likely_codes(cells: Cells, known: tuple[int | float, ...]) -> list[int]:
    """Frequent outliers that look like codes: a few negative integers, or values such as 999."""
    values, counts = np.unique(
        cells.values[~cells.missing & ~cells.among(known)], return_counts=True
    )
    if len(values) < 8:
        return []
    values = values.astype(np.float64)
    nines, negative = np.isin(np.abs(values), _NINES), values < 0
    is_code = nines & (np.abs(values) > 2 * np.abs(values[~nines]).max(initial=0))
    # Negative values are not codes if the scale simply continues below zero. So -1 counts as a code
    # only if it is the sole negative value and is much more frequent than the next two values.
    stands_alone = negative.sum() <= 3 and (values[negative] % 1 == 0).all()
    if stands_alone and (
        -1 not in values or (negative.sum() == 1 and counts[0] > 2 * counts[1:3].max())
    ):
        is_code |= negative
    return (
        [int(value) for value in values[is_code]]
        if counts[is_code].sum() >= max(counts.sum() / 100, 10)
        else []
    )


def code_notes(schema: Schema, table: Table) -> list[str]:
    """A single warning that lists the columns which seem to have undeclared special codes."""
    found: dict[Name, list[int]] = {
        column.name: codes
        for column in schema.columns
        if column.kind == "number"
        and (codes := _likely_codes(table.columns[column.name], column.special))
    }
    if not (codes := sorted({code for column_codes in found.values() for code in column_codes})):
        return []
    flags = " ".join(f"--special={code}" for code in codes)
    return [
        f"In {listing(found, 4)}, the values {codes} look like codes, and not amounts. If they are, "
        f"pass special_values={codes} or {flags}, so that no threshold counts those rows."
    ]
