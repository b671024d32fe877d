"""Rules as SQL conditions, for SQLite, DuckDB and PostgreSQL."""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from jaxlogic.analysis.exporting.sql_values import (
    date_test,
    number_literal,
    number_test,
    whole_seconds,
)
from jaxlogic.atoms import atom as ops
from jaxlogic.atoms.atom import Atom
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Column, as_written
from jaxlogic.data.tokens import has_words, phrase_tokens, tokenise
from jaxlogic.data.zones import offset_changes
from jaxlogic.errors import unknown_name, warn_all
from jaxlogic.inference.fitted import Fitted

DIALECTS = ("sqlite", "duckdb", "postgresql")
_SQLITE_PARTS = {ops.HOUR: "%H", ops.WEEKDAY: "%w", ops.DAY: "%d", ops.MONTH: "%m"}
_FIELDS = {ops.HOUR: "HOUR", ops.WEEKDAY: "DOW", ops.DAY: "DAY", ops.MONTH: "MONTH"}
_CONNECTIVES = (ops.AND, ops.FIXED, ops.OR, ops.NOT, ops.BEFORE)


def identifier(name: object) -> str:
    """A column's or a table's name, quoted."""
    return '"' + str(name).replace('"', '""') + '"'


def table_name(table: str, schema: str | None) -> str:
    """A table's quoted name, after that of any schema that it lies in."""
    if schema is None and "." in table:
        outer, _, inner = table.rpartition(".")
        note = (
            f"{table!r} is taken as the name of one table. For the table {inner!r} in a schema, pass "
            f"{outer!r} as `schema` (--schema)."
        )
        warn_all([note])
    return ".".join(map(identifier, [table] if schema is None else [schema, table]))


def distinct_names(names: Iterable[object]) -> dict[str, str]:
    """Maps each name to one that is unique in SQLite and DuckDB, which ignore case.

    A name that clashes with an earlier one gets a numeric suffix, as it would in DuckDB.

    >>> distinct_names(["age", "Age", "sex"])
    {'age': 'age', 'Age': 'Age_1', 'sex': 'sex'}
    """
    taken: set[bytes] = set()
    found = {}
    for name in map(str, names):
        options = (f"{name}_{number}" if number else name for number in itertools.count())
        # Compare bytes, because both engines ignore the case of ASCII letters only.
        found[name] = next(option for option in options if option.encode().lower() not in taken)
        taken.add(found[name].encode().lower())
    return found


def words_column(name: object) -> str:
    """The name of the column that holds a text column's `spaced_words`."""
    return f"{name}:words"


def _spaced(tokens: Sequence[str]) -> str:
    return f" {' '.join(tokens)} ".replace("\0", "\ufffd")


def spaced_words(text: str, splits_elisions: bool) -> str | None:
    """A text's tokens with a space on each side, for SQL to search; None if it has no tokens.

    If the text has symbols but no words, the result starts with a hyphen. The SQL checks for that,
    because atoms such as `lacks` are false on a text without words.
    """
    tokens = tokenise(text, splits_elisions)
    return ("" if has_words(text) else "-") + _spaced(tokens) if tokens else None


def _sum_of(terms: Sequence[str]) -> str:
    """Adds up terms, in brackets of 64, because databases limit the depth of an expression."""
    if len(terms) <= 64:
        return " + ".join(terms) or "0"
    return _sum_of([f"({_sum_of(terms[at : at + 64])})" for at in range(0, len(terms), 64)])


def check_dialect(dialect: str) -> None:
    """Raises unless SQL can be written in this dialect."""
    if dialect not in DIALECTS:
        raise unknown_name("SQL dialect", dialect, DIALECTS)


@dataclass(frozen=True)
class SqlWriter:
    """Writes one model's rules in one dialect.

    Attributes:
        schema: The columns.
        dialect: One of `DIALECTS`.
        trims: Whether categories are compared without their outer spaces, as a file's are read.
    """

    schema: Schema
    dialect: str
    trims: bool = False

    def __post_init__(self) -> None:
        check_dialect(self.dialect)

    @classmethod
    def of(cls, fitted: Fitted, dialect: str) -> "SqlWriter":
        """The writer of a fitted model."""
        return cls(fitted.pool.schema, dialect, trims=fitted.provenance is not None)

    @functools.cached_property
    def _names(self) -> dict[str, str]:
        names = {} if self.dialect == "postgresql" else distinct_names(self.schema.names)
        warn_all(
            f"{self.dialect} ignores the case of names, so its SQL calls the column {name!r} {sql_name!r}."
            for name, sql_name in names.items()
            if name != sql_name
        )
        return names

    def condition(self, atoms: Sequence[Atom]) -> str | None:
        """The rule as a WHERE condition; None if it needs the user's own Python code."""
        for part in (part for atom in atoms for part in atom.parts()):
            if part.op == ops.CUSTOM or (part.terms and part.op not in _CONNECTIVES):
                return None
        return " AND ".join(map(self._atom, atoms)) or "1 = 1"

    def literal(self, value: object) -> str:
        """A value as an SQL literal. Control characters in a string become function calls."""
        if isinstance(value, bool):
            return str(value).upper()
        if isinstance(value, float):
            return number_literal(value, self.dialect)
        if not isinstance(value, str):
            return str(value)
        function = "char" if self.dialect == "sqlite" else "chr"
        quoted = "'" + value.replace("'", "''") + "'"
        spelt = re.sub(
            r"[\x00-\x1f\x7f-\x9f]", lambda c: f"' || {function}({ord(c[0])}) || '", quoted
        )
        return quoted if spelt == quoted else f"({spelt})"

    def _atom(self, atom: Atom) -> str:
        if atom.op == ops.BEFORE:
            early, late = atom.terms
            return self._follows(early, late, len(_spaced(phrase_tokens(early.value))) - 1)
        if atom.op == ops.NOT:
            # SQL's NOT (a AND b) can be true where a is null. Ours never is.
            tested = (leaf for leaf in atom.leaves() if leaf.op not in (ops.MISSING, ops.PRESENT))
            known = dict.fromkeys(map(self._known, tested))
            return "(" + " AND ".join([f"NOT ({self._atom(atom.terms[0])})", *known]) + ")"
        if atom.terms:
            return (
                "("
                + (" OR " if atom.op == ops.OR else " AND ").join(map(self._atom, atom.terms))
                + ")"
            )
        if atom.op == ops.TWICE:
            return self._follows(atom, atom, 1)
        if atom.op == ops.CONTAINS:
            return f"{self._position_of(atom.value, self._name(atom))} > 0"
        if atom.op == ops.LACKS:
            return (
                f"({self._position_of(atom.value, self._name(atom))} = 0 AND {self._known(atom)})"
            )
        if atom.op in ops.GROUP_OPS:
            places = (self._position_of(word, self._name(atom)) for word in atom.words)
            members = _sum_of([f"CAST({place} > 0 AS INTEGER)" for place in places])
            return (
                f"{members} >= {atom.value}"
                if atom.op == ops.AT_LEAST
                else f"({members} <= {atom.value} AND {self._known(atom)})"
            )
        if atom.op in (ops.MISSING, ops.PRESENT):
            return f"{self._name(atom)} IS {'NOT ' * (atom.op == ops.PRESENT)}NULL"
        if atom.op in ops.CYCLES:
            return self._date_part(atom)
        name, column = self._name(atom), self._column(atom)
        if column.kind == "date":
            return date_test(name, atom.op, atom.value, column, self.dialect)
        if column.kind != "number":
            return self._label_test(name, atom, column)
        test = number_test(name, atom.op, atom.value, column, self.dialect)
        return f"({test} AND {self._not_special_code(atom)})" if atom.excepted else test

    def _label_test(self, name: str, atom: Atom, column: Column) -> str:
        """Tests a boolean or a category."""
        labels = atom.value if atom.op in (ops.IN, ops.NOT_IN) else [atom.value]
        texts = [label for label in column.categories if isinstance(label, str)]
        if (
            column.kind == "boolean"
        ):  # PostgreSQL compares no boolean with 0 or 1, but casts either.
            name, labels = f"CAST({name} AS INTEGER)", [*map(int, labels)]
        elif (
            0 < len(texts) < len(column.categories)
        ):  # A database holds numbers among words as text.
            name, labels = f"CAST({name} AS TEXT)", [*map(as_written, labels)]
        elif texts and self.trims and all(text == text.strip() for text in texts):
            name = f"TRIM(CAST({name} AS TEXT))"
        if atom.op in (ops.IN, ops.NOT_IN):
            return f"{name} {atom.op.upper()} {self._list(labels)}"
        return f"{name} {atom.op.replace('!=', '<>')} {self.literal(labels[0])}"

    def _known(self, atom: Atom) -> str:
        """The SQL condition that a simple atom's column has a usable value."""
        if atom.op in ops.TEXT_OPS:
            return f"substr({self._name(atom)}, 1, 1) = ' '"
        return self._not_special_code(atom) or f"{self._name(atom)} IS NOT NULL"

    def _column(self, atom: Atom) -> Column:
        return next(column for column in self.schema.columns if column.name == atom.column)

    def _list(self, values: Iterable[object]) -> str:
        return f"({', '.join(map(self.literal, values))})"

    def _not_special_code(self, atom: Atom) -> str:
        name, column = self._name(atom), self._column(atom)
        return " AND ".join(
            number_test(name, "!=", code, column, self.dialect) for code in atom.excepted
        )

    def _clock_time(self, name: str, zone: str) -> str:
        """What the zone's clocks show at the moments of a column."""
        starts, offsets = offset_changes(zone)
        if self.dialect != "sqlite":
            moment = f"CAST({name} AS TIMESTAMPTZ) AT TIME ZONE"
            # PostgreSQL would read the sign in a name such as UTC+05:30 the other way round.
            if zone.startswith(("UTC+", "UTC-")):
                return f"({moment} 'UTC') + INTERVAL '{offsets[0]} seconds'"
            return f"{moment} {self.literal(zone)}"
        if not starts:
            return f"{name}, '{offsets[0]} seconds'" if offsets[0] else name
        # SQLite knows no zones, so each change of the offset is written out.
        cases = " ".join(
            f"WHEN t < {at} THEN {by}" for at, by in zip(starts, offsets, strict=False)
        )
        seconds = f"SELECT CAST(strftime('%s', {name}) AS INTEGER) AS t"
        return f"(SELECT t + CASE {cases} ELSE {offsets[-1]} END FROM ({seconds})), 'unixepoch'"

    def _date_part(self, atom: Atom) -> str:
        name, is_zoned = self._name(atom), self._column(atom).zoned
        name = whole_seconds(name) if self.dialect == "sqlite" else name
        moment = self._clock_time(name, atom.zone or "UTC") if is_zoned else name
        if self.dialect == "sqlite":
            part = f"CAST(strftime('{_SQLITE_PARTS[atom.op]}', {moment}) AS INTEGER)"
        elif is_zoned:
            part = f"EXTRACT({_FIELDS[atom.op]} FROM {moment})"
        else:
            part = f"EXTRACT({_FIELDS[atom.op]} FROM CAST({name} AS TIMESTAMP))"
        # SQL counts weekdays from Sunday.
        return f"{part} IN {self._list((n + 1) % 7 if atom.op == ops.WEEKDAY else n for n in atom.value)}"

    def column_name(self, name: object) -> str:
        """A column's name, quoted so that the query fails if the table lacks the column."""
        # SQLite would read an unknown name in double quotes as a string literal.
        if self.dialect == "sqlite":
            return "`" + str(name).replace("`", "``") + "`"
        return identifier(name)

    def _name(self, atom: Atom) -> str:
        name = self._names.get(str(atom.column), atom.column)
        return self.column_name(words_column(name) if atom.op in ops.TEXT_OPS else name)

    def _position_of(self, phrase: str, within: str) -> str:
        return (
            f"{'strpos' if self.dialect == 'postgresql' else 'instr'}({within}, "
            f"{self.literal(_spaced(phrase_tokens(phrase)))})"
        )

    def _follows(self, early: Atom, late: Atom, gap: int) -> str:
        name = self._name(early)
        first = self._position_of(early.value, name)
        return f"({first} > 0 AND {self._position_of(late.value, f'substr({name}, {first} + {gap})')} > 0)"
