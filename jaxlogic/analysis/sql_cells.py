"""SQL that reads and compares a table's cells as Python does, whatever their spelling or type."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
import pandas as pd

from jaxlogic.data.literals import LOOSE_TRUTHS, TYPED_GAPS, fold, parse_number
from jaxlogic.data.table import Column, Label, as_written

# Doubles hold such whole numbers, and such powers of ten, exactly.
_EXACT_DIGITS, _EXACT_POWER = 2**53, 22
_SPACES = " \t\r\n\u00a0"
_INNER_SPACES = ("\t", " "), ("\u00a0", " "), ("  ", " "), ("  ", " ")
_TYPOGRAPHIC = str.maketrans("'-", "\u2019\u2013")
# What stands around and between a number's digits, and says nothing of its value.
_ORNAMENTS = "%$\u20ac\u00a3\u00a5 \u00a0\u202f')"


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


@dataclass(frozen=True)
class CellSql:
    """The SQL for the cells of one column.

    Attributes:
        column: How training read it.
        name: Its quoted name in the table.
        dialect: The database.
    """

    column: Column
    name: str
    dialect: str

    def _list(self, values: Iterable[object]) -> str:
        return f"({', '.join(literal(value, self.dialect) for value in values)})"

    def _replaced(self, text: str, changes: Iterable[tuple[str, str]]) -> str:
        for old, new in changes:
            text = f"REPLACE({text}, {literal(old, self.dialect)}, {literal(new, self.dialect)})"
        return text

    @property
    def _text(self) -> str:
        return f"CAST({self.name} AS TEXT)"

    @property
    def _trimmed(self) -> str:
        if self.dialect == "sqlite":
            return f"TRIM({self._text}, char({', '.join(str(ord(c)) for c in _SPACES)}))"
        return f"TRIM({self._text}, {literal(_SPACES, self.dialect)})"

    @cached_property
    def _twins(self) -> list[str]:
        """The categories that differ only in spelling from a commoner one. They must match exactly."""
        column, texts = self.column, map(as_written, self.column.categories)
        return [text for text in texts if as_written(column.by_folded[fold(text)]) != text]

    @property
    def key(self) -> str:
        """A category or a boolean as it is compared: in lower case, without outer spaces."""
        text = self._trimmed
        if any(" " in folded for folded in self.column.by_folded):
            text = self._replaced(text, _INNER_SPACES)
        if not self._twins:
            return f"LOWER({text})"
        # No other key starts with a space.
        exact = (
            f"WHEN {x} IN {self._list(self._twins)} THEN ' ' || {x}"
            for x in (self._text, self._trimmed)
        )
        return f"CASE {' '.join(exact)} ELSE LOWER({text}) END"

    def _spellings(self, label: Label | None) -> list[str]:
        """The usual ways to write a category, or a gap, that `Column.label_of` reads as that."""
        column = self.column
        if column.kind == "boolean":
            gaps = sorted(TYPED_GAPS | set(map(fold, column.missing)))
            return gaps if label is None else [t for t in LOOSE_TRUTHS if LOOSE_TRUTHS[t] == label]
        if label is None:
            found = [
                *column.missing,
                *sorted(t for t, own in column.by_folded.items() if own is None),
            ]
        else:
            exact = as_written(label).strip(_SPACES)
            for old, new in _INNER_SPACES:
                exact = exact.replace(old, new)
            text = " ".join(exact.split())
            found = [text, exact, text.translate(_TYPOGRAPHIC), fold(text)]
            if (number := parse_number(text, ".")) is not None:
                whole = as_written(number)
                found += [whole, f"{whole}.0", whole.zfill(self._widest_numeral)]
        # A database may know the letter case of ASCII alone.
        found += [
            form
            for text in found
            if not text.isascii()
            for cased in (text.lower(), text.upper(), text.title(), _turkish_capitals(text))
            for form in (cased, unicodedata.normalize("NFD", cased))
        ]
        # A twin matches exactly before these are tried, so the capitals stand for the other spellings.
        return [t for t in found if label == column.label_of(t.upper() if t in self._twins else t)]

    @cached_property
    def _widest_numeral(self) -> int:
        return max(len(as_written(label)) for label in self.column.by_number.values() or [""])

    def keys(self, labels: Iterable[Label | None]) -> list[str]:
        """What `key` gives for the cells that spell these categories. None stands for a gap."""
        found = []
        for label in labels:
            if label is not None and as_written(label) in self._twins:
                found.append(literal(f" {label}", self.dialect))
                continue
            for text in self._spellings(label):
                written = literal(text.lower() if text.isascii() else text, self.dialect)
                found.append(written if text.isascii() else f"LOWER({written})")
        return list(dict.fromkeys(found))

    def _refusal(self) -> str:
        """An expression that fails with a message, as SQL has no statement for that within a query."""
        cure = "as 2024-03-01" if self.column.kind == "date" else "as a plain number"
        start, end = f"Column {self.column.name} has ", f". Write it {cure}, or make it NULL."
        message = f"{literal(start, self.dialect)} || {self._text} || {literal(end, self.dialect)}"
        if self.dialect == "sqlite":
            return f"json_extract('{{}}', {message})"
        return (
            f"error({message})"
            if self.dialect == "duckdb"
            else f"CAST(CAST({message} AS INTEGER) AS TEXT)"
        )

    @property
    def _is_gap_text(self) -> str:
        gaps = sorted(TYPED_GAPS | {text.strip().lower() for text in self.column.missing})
        return f"LOWER({self._trimmed}) IN {self._list(gaps)}"

    @property
    def is_written(self) -> bool:
        """Whether training read the column's numbers or dates from text that no database reads alike."""
        column = self.column
        return bool(
            column.percent or column.missing or column.years or column.written not in (None, ".")
        )

    def number(self) -> str:
        """A number. The cell may be text with training's decimal mark, a currency or a percent sign."""
        column, mark = self.column, self.column.written or "."
        changes = [(c, "") for c in _ORNAMENTS + ".,".replace(mark, "")]
        digits = self._replaced(self._trimmed, [*changes, ("(", "-"), ("\u2212", "-"), (",", ".")])
        if column.percent == "fraction":
            digits += f" || CASE WHEN {self._text} LIKE '%!%%' ESCAPE '!' THEN 'e-2' ELSE '' END"
        if self.dialect == "sqlite":
            is_text, typed = f"typeof({self.name}) = 'text'", self.name
            is_wrong = (
                f"NOT {digits} GLOB '*[0-9]*' OR {digits} GLOB '*[^-+.0-9eE]*' "
                f"OR {digits} GLOB '*[0-9.]-*'"
            )
            parsed = f"WHEN {is_wrong} THEN {self._refusal()} ELSE CAST({digits} AS NUMERIC)"
        else:
            is_text, kind = f"typeof({self.name}) = 'VARCHAR'", "DOUBLE"
            if self.dialect == "postgresql":
                is_text, kind = (
                    f"CAST(pg_typeof({self.name}) AS TEXT) ~ '^(text|character)'",
                    "NUMERIC",
                )
            typed, parsed = f"CAST({self._text} AS {kind})", f"ELSE CAST({digits} AS {kind})"
        codes = (parse_number(text, ".") for text in column.missing)
        for code in (code for code in codes if code is not None):
            is_code = number_test(typed, "=", code, column, self.dialect)
            typed = f"CASE WHEN {is_code} THEN NULL ELSE {typed} END"
        return (
            f"CASE WHEN {self.name} IS NULL THEN NULL WHEN NOT {is_text} THEN {typed} "
            f"WHEN {self._is_gap_text} THEN NULL {parsed} END"
        )

    def date(self) -> str:
        """A date in ISO 8601. Any other text is refused, as each database would read it in its own way."""
        is_iso = f"{self.name} IS NULL OR {self._trimmed} LIKE '____-__-__%'"
        return (
            f"CASE WHEN {is_iso} THEN {self._trimmed} WHEN {self._is_gap_text} THEN NULL "
            f"ELSE {self._refusal()} END"
        )


def _turkish_capitals(text: str) -> str:
    return re.sub("i", "\u0130", text).upper()
