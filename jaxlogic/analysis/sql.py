"""Rules as SQL conditions, for SQLite, DuckDB and PostgreSQL."""

import itertools
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from jaxlogic.analysis.sql_cells import CellSql, date_test, literal, number_test, whole_seconds
from jaxlogic.atoms import atom as ops
from jaxlogic.atoms.atom import Atom
from jaxlogic.data.dates import offset_changes
from jaxlogic.data.schema import Schema, first_gap_mark, new_value_mark, out_of_range_mark
from jaxlogic.data.table import Column, Name
from jaxlogic.data.tokens import WordRules, has_words, phrase_tokens, tokenise
from jaxlogic.errors import unknown_name, warn_all

DIALECTS = ("sqlite", "duckdb", "postgresql")
LONGEST_POSTGRESQL_NAME = 63  # In bytes. PostgreSQL silently truncates longer names.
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
    """The name of the column that holds a text column's `spaced_words`. It fits PostgreSQL's limit."""
    whole = f"{name}:words".encode()
    if len(whole) <= LONGEST_POSTGRESQL_NAME:
        return whole.decode()
    ending = f":{zlib.crc32(whole):08x}:words"
    return whole[: LONGEST_POSTGRESQL_NAME - len(ending)].decode(errors="ignore") + ending


def _spaced(tokens: Sequence[str]) -> str:
    return f" {' '.join(tokens)} ".replace("\0", "\ufffd")


def spaced_words(text: str, word_rules: WordRules) -> str | None:
    """A text's tokens with a space on each side, for SQL to search; None if it has no tokens.

    If the text has symbols but no words, the result starts with a hyphen. The SQL checks for that,
    because atoms such as `lacks` are false on a text without words.
    """
    tokens = tokenise(text, word_rules)
    return ("" if has_words(text) else "-") + _spaced(tokens) if tokens else None


def bracketed(terms: Sequence[str], between: str) -> str:
    """Joins terms in brackets of 64, because databases limit the depth of an expression."""
    while len(terms) > 64:
        terms = [f"({between.join(terms[at : at + 64])})" for at in range(0, len(terms), 64)]
    return between.join(terms)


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
        is_read: Whether the conditions run on the result of `read_columns`. Otherwise each reads its cells.
    """

    schema: Schema
    dialect: str
    is_read: bool = False

    def __post_init__(self) -> None:
        check_dialect(self.dialect)

    @cached_property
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
        """A value as an SQL literal."""
        return literal(value, self.dialect)

    @cached_property
    def _cells(self) -> dict[Name | None, CellSql]:
        def name(column: Column) -> str:
            own = self._names.get(str(column.name), column.name)
            return self.column_name(words_column(own) if column.kind == "text" else own)

        return {c.name: CellSql(c, name(c), self.dialect) for c in self.schema.columns}

    def _read(self, cells: CellSql) -> str:
        """The SQL that gives a column's cells in the form in which they are compared."""
        kind = cells.column.kind
        if kind in ("category", "boolean"):
            return cells.key
        # SQLite compares text with a number without a complaint, so a scorer always looks for it there.
        if kind != "text" and (cells.is_written or (self.is_read and self.dialect == "sqlite")):
            return cells.number() if kind == "number" else cells.date()
        return cells.name

    def read_columns(self, columns: Iterable[Column]) -> list[str]:
        """The items of a SELECT that reads each of these columns once, under its own name."""
        return [
            f"{self._read(own)} AS {own.name}" for own in (self._cells[c.name] for c in columns)
        ]

    def marks(self, columns: Iterable[Column]) -> Iterator[tuple[str, str]]:
        """The marks of `unfamiliar_cells`, each after its condition."""
        for column in columns:
            if column.kind in ("category", "boolean"):
                known = column.categories if column.kind == "category" else (False, True)
                yield self._label_test(Atom(ops.NOT_IN, column.name, known)), new_value_mark(column)
            if not column.has_gaps:
                yield self._atom(Atom(ops.MISSING, column.name)), first_gap_mark(column)
            if column.bounds:
                known = column.special + ((-math.inf, math.inf) if column.has_infinities else ())
                sides = (
                    Atom(op, column.name, b, excepted=known)
                    for op, b in zip(("<", ">="), column.bounds, strict=True)
                )
                yield " OR ".join(map(self._atom, sides)), out_of_range_mark(column)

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
            members = bracketed([f"CAST({place} > 0 AS INTEGER)" for place in places], " + ") or "0"
            return (
                f"{members} >= {atom.value}"
                if atom.op == ops.AT_LEAST
                else f"({members} <= {atom.value} AND {self._known(atom)})"
            )
        if self._column(atom).kind in ("category", "boolean"):
            return self._label_test(atom)
        if atom.op in (ops.MISSING, ops.PRESENT):
            return f"{self._name(atom)} IS {'NOT ' * (atom.op == ops.PRESENT)}NULL"
        if atom.op in ops.CYCLES:
            return self._date_part(atom)
        name, column = self._name(atom), self._column(atom)
        if column.kind == "date":
            return date_test(name, atom.op, atom.value, column, self.dialect)
        test = number_test(name, atom.op, atom.value, column, self.dialect)
        return f"({test} AND {self._not_special_code(atom)})" if atom.excepted else test

    def _label_test(self, atom: Atom) -> str:
        """Tests a boolean or a category."""
        name, cells = self._name(atom), self._cells[atom.column]
        if atom.op == ops.MISSING:
            return f"COALESCE({name} IN ({', '.join(cells.keys([None]))}), TRUE)"
        labels = [*atom.value] if atom.op in (ops.IN, ops.NOT_IN) else [atom.value]
        if atom.op in ("=", ops.IN):
            keys = cells.keys(labels) or ["NULL"]
            return f"{name} = {keys[0]}" if len(keys) == 1 else f"{name} IN ({', '.join(keys)})"
        return f"{name} NOT IN ({', '.join(cells.keys([*labels, None]))})"

    def _known(self, atom: Atom) -> str:
        """The SQL condition that a simple atom's column has a usable value."""
        if atom.op in ops.TEXT_OPS:
            return f"substr({self._name(atom)}, 1, 1) = ' '"
        return self._not_special_code(atom) or self._atom(Atom(ops.PRESENT, atom.column))

    def _column(self, atom: Atom) -> Column:
        return self._cells[atom.column].column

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
        """The SQL for the cells of an atom's column."""
        cells = self._cells[atom.column]
        return cells.name if self.is_read else self._read(cells)

    def _position_of(self, phrase: str, within: str) -> str:
        return (
            f"{'strpos' if self.dialect == 'postgresql' else 'instr'}({within}, "
            f"{self.literal(_spaced(phrase_tokens(phrase)))})"
        )

    def _follows(self, early: Atom, late: Atom, gap: int) -> str:
        name = self._name(early)
        first = self._position_of(early.value, name)
        return f"({first} > 0 AND {self._position_of(late.value, f'substr({name}, {first} + {gap})')} > 0)"
