"""Comparisons of numbers and dates that give Python's answer in each database, whatever the column's type."""

import math
import re
from decimal import Decimal

import numpy as np
import pandas as pd

from jaxlogic.data.table import Column

_EXACT_DIGITS, _EXACT_POWER = (
    2**53,
    22,
)  # Doubles hold such whole numbers, and such powers of ten, exactly.


def number_literal(value: int | float, dialect: str) -> str:
    """A number as an SQL literal."""
    if isinstance(value, int):
        return str(value)
    if math.isinf(value) and dialect == "postgresql":
        return f"CAST('{value}' AS DOUBLE PRECISION)"
    # DuckDB reads a long literal without an exponent as a decimal, and may round it twice.
    text = repr(value).replace("inf", "9e999")
    return text if "e" in text or len(text) <= 15 else f"{text}e0"


def literal(value: object, dialect: str) -> str:
    """A value as an SQL literal. Characters that cannot be seen become function calls."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return number_literal(value, dialect)
    if not isinstance(value, str):
        return str(value)
    function = "char" if dialect == "sqlite" else "chr"
    parts = [
        f"{function}({ord(part)})" if at % 2 else "'" + part.replace("'", "''") + "'"
        for at, part in enumerate(re.split(r"([\x00-\x1f\x7f-\xa0\u202f])", value))
        if part
    ]
    return f"({' || '.join(parts)})" if len(parts) > 1 else "".join(parts) or "''"


def _cut(value: int | float, dialect: str) -> str:
    """A number that the database reads as the very double that Python does.

    SQLite reads a few decimals, such as 0.002877, as a neighbouring double. A quotient of two exact numbers
    is rounded correctly.
    """
    if dialect != "sqlite" or not math.isfinite(value) or Decimal(value) == Decimal(str(value)):
        return number_literal(value, dialect)
    places = -int(Decimal(str(value)).as_tuple().exponent)
    digits = int(Decimal(str(value)).scaleb(places))
    if abs(digits) < _EXACT_DIGITS and 0 < places <= _EXACT_POWER:
        return f"{digits} / 1e{places}"
    top, bottom = value.as_integer_ratio()
    if bottom == 1:
        return number_literal(value, dialect)
    halvings = bottom.bit_length() - 1
    powers = [62] * (halvings // 62) + [halvings % 62]
    return f"CAST({top} AS REAL)" + "".join(f" / {1 << power}" for power in powers)


def _narrowed(value: int | float, dtype: str) -> float:
    with np.errstate(over="ignore"):
        return float(np.array(value, np.float64).astype(dtype))


def number_test(name: str, op: str, value: int | float, column: Column, dialect: str) -> str:
    """Compares a column of numbers with a cut, which single precision may be unable to hold.

    A `real` 0.7 is 0.699999988 to the database, and 0.7 to pandas.
    """
    sql_op, cut = op.replace("!=", "<>"), _cut(value, dialect)
    if column.dtype and (narrow := _narrowed(value, column.dtype)) != value:
        # The model was fitted on narrow numbers, and the table may hold either those or their originals.
        twin = _cut(narrow, dialect)
        if op in ("=", "!="):
            return f"{name} {'NOT ' * (op == '!=')}IN ({cut}, {twin})"
        is_twin = f"OR {name} = {twin}" if op == ">=" else f"AND {name} <> {twin}"
        return f"({name} {op} {cut} {is_twin})" if narrow < value else f"{name} {op} {cut}"
    # DuckDB gives an integer the type of the column, as Python does.
    has_one_reading = dialect == "sqlite" or (dialect == "duckdb" and isinstance(value, int))
    if has_one_reading or _narrowed(value, "float32") == value:
        return f"{name} {sql_op} {cut}"
    # As text, a number of any type has the digits that pandas reads.
    kind = "NUMERIC" if dialect == "postgresql" else "DOUBLE"
    return f"CAST(CAST({name} AS TEXT) AS {kind}) {sql_op} {cut}"


def whole_seconds(name: str) -> str:
    """In SQLite, an ISO 8601 text without its fraction of a second, which its functions would round."""
    return f"substr({name}, 1, 19) || ltrim(substr({name}, 20), '.0123456789')"


def date_test(name: str, op: str, value: str, column: Column, dialect: str) -> str:
    """Compares a column of dates with a moment in ISO 8601."""
    sql_op, moment = op.replace("!=", "<>"), value.replace("T", " ")
    if dialect != "sqlite":
        kind = "TIMESTAMPTZ" if column.zoned else "TIMESTAMP"
        return f"CAST({name} AS {kind}) {sql_op} {kind} '{moment}'"
    if op in (">=", "<") and "." not in moment:
        return f"julianday({whole_seconds(name)}) {op} julianday('{moment}')"
    fraction = (
        f"CASE substr({name}, 20, 1) WHEN '.' THEN CAST(substr({name}, 20, 7) AS REAL) ELSE 0 END"
    )
    seconds = f"strftime('%s', {whole_seconds(name)})"
    microseconds = f"{seconds} * 1000000 + CAST(round(1e6 * {fraction}) AS INTEGER)"
    return f"{microseconds} {sql_op} {pd.Timestamp(value).as_unit('us').asm8.astype(np.int64)}"
