"""A book or a list as one SQL query, which predicts where there is no Python; and a query that checks it."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxlogic.analysis.python_scorer import python_scorer
from jaxlogic.analysis.sql import (
    LONGEST_POSTGRESQL_NAME,
    SqlWriter,
    bracketed,
    identifier,
    table_name,
)
from jaxlogic.atoms.atom import Atom
from jaxlogic.data.design import as_group_labels
from jaxlogic.data.frames import ColumnLike, TableLike
from jaxlogic.data.table import as_written, plain
from jaxlogic.errors import InputError, printable
from jaxlogic.explain.book_tables import book_of, book_records
from jaxlogic.explain.counted import CountedRule
from jaxlogic.explain.scoring import point_columns, term_texts
from jaxlogic.files.atomic import replacing_file
from jaxlogic.models.base import Folder, RuleModel, fitted_of, not_empty, predictions_of
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.scorecard import LEADERS_WEIGHT, POINTS_PER_NAT, PointScale

_CHECKED_ROWS = 1000
_NEVER = 10**18  # The sum of a rule that is not true of a row.


def _by_rule(writer: SqlWriter, records: Sequence[CountedRule], values: Sequence[object]) -> str:
    branches = [
        f"\n    WHEN {r.rule_id} THEN {writer.literal(value)}"
        for r, value in zip(records, values, strict=True)
    ]
    case = f"CASE rule_id{''.join(branches)}\n  END"
    # Otherwise the database would read these as decimals.
    return _double(case) if isinstance(values[0], float) else case


def _condition(writer: SqlWriter, atoms: Sequence[Atom], text: str) -> str:
    if (condition := writer.condition(atoms)) is None:
        raise InputError(
            f"{text} uses Python code of your own, and has no SQL. Hide that atom, or strike it."
        )
    return condition


def _least(values: Sequence[str], dialect: str, word: str = "LEAST") -> str:
    """The least or the greatest of any number of values. SQLite takes few arguments at once."""
    function = {"LEAST": "min", "GREATEST": "max"}[word] if dialect == "sqlite" else word
    while len(values) > 1:
        parts = (values[at : at + 64] for at in range(0, len(values), 64))
        values = [f"{function}({', '.join(part)})" if len(part) > 1 else part[0] for part in parts]
    return values[0]


def _first_true_rule(writer: SqlWriter, records: Sequence[CountedRule]) -> str:
    """A row's `rule_id` in a list."""
    branches = (
        f"\n    -- {printable(r.rule)}\n"
        f"    WHEN {_condition(writer, r.atoms, f'Rule {r.rule_id}')} THEN {r.rule_id}"
        for r in records
    )
    return f"CASE{''.join(branches)}\n  END"


class _CardSql:
    """A book's choice in SQL. It is made in whole numbers, so every database agrees with Python."""

    def __init__(self, fitted: Fitted, writer: SqlWriter) -> None:
        self._fitted, self._writer, self._scale = fitted, writer, PointScale(fitted.target)
        self.points, self._weights = (
            [writer.column_name(f"card:{what} {at}") for at in range(self._scale.columns)]
            for what in ("points", "weight")
        )
        self._top = _least(self.points, writer.dialect, "GREATEST")

    def layers(self) -> list[list[str]]:
        """The columns that are added to a row's cells, in turn: its points, and any weights of classes."""
        card, writer, texts = self._fitted.scorecard, self._writer, term_texts(self._fitted)
        assert card is not None
        tests = [
            f"\n      -- {printable(text)}\n      CASE WHEN "
            + _condition(writer, self._fitted.pool.rule(term), f"The term {text}")
            for term, text in zip(card.terms, texts, strict=True)
        ]
        sums = (
            bracketed(
                [f"{test} THEN {n} ELSE 0 END" for test, n in zip(tests, own, strict=True) if n]
                or ["0"],
                " +",
            )
            for own in card.points.T.tolist()
        )
        layers = [
            [
                f"CAST({own} AS BIGINT) AS {name}"
                for own, name in zip(sums, self.points, strict=True)
            ]
        ]
        weights = [
            f"CAST(round({LEADERS_WEIGHT} * {self._odds(own)}) AS BIGINT) AS {name}"
            for own, name in zip(self.points, self._weights, strict=True)
        ]
        return [*layers, weights] if len(weights) > 1 else layers

    def _odds(self, points: str) -> str:
        """A class's odds against the leading one. PostgreSQL refuses an underflow."""
        behind = _least([f"{self._top} - {points}", "50000"], self._writer.dialect)
        return f"exp(-{_double(behind)} / {POINTS_PER_NAT})"

    def _distance(self, aims: list[int]) -> str:
        if len(aims) == 1:
            return f"abs({self.points[0]} - ({aims[0]}))"
        products = [f"{-aim} * {weight}" for aim, weight in zip(aims, self._weights, strict=True)]
        over = "//" if self._writer.dialect == "duckdb" else "/"
        return f"({bracketed(products, ' + ')}) {over} ({bracketed(self._weights, ' + ')})"

    def rule_id(self) -> str:
        """Each sum has its rule's id in its last digits, so that the least sum names the rule."""
        book, pool = book_of(self._fitted, "This"), self._fitted.pool
        book, unit = book.where(np.asarray(book.is_offered)), 10 ** len(str(book.ids.max() + 1))
        assert book.aims is not None and book.charges is not None
        sums = [
            f"\n    -- Rule {number}: {printable(pool.text(rule))}\n"
            f"    CASE WHEN {_condition(self._writer, pool.rule(rule), f'Rule {number}')} "
            f"THEN ({self._distance(aims)} + {charge}) * {unit} + {number or unit - 1} ELSE {_NEVER} END"
            for number, rule, aims, charge in zip(
                book.ids.tolist(),
                book.rules,
                book.aims.tolist(),
                book.charges.tolist(),
                strict=True,
            )
        ]
        return f"CAST({_least(sums, self._writer.dialect)} % {unit} % {unit - 1} AS INTEGER)"

    def outputs(self) -> dict[str, str]:
        """The columns of the score."""
        scale, first = self._scale, _double(self.points[0])
        if scale.is_linear:
            scores = [
                f"{first} * {scale.step!r}"
                if scale.step >= 1
                else f"{first} / {1 / scale.step:.0e}"
            ]
        elif scale.columns > 1:
            odds = [*map(self._odds, self.points)]
            scores = [f"{own} / ({bracketed(odds, ' + ')})" for own in odds]
        elif self._fitted.target.classes:
            scores = [f"1 / (1 + exp(-{first} / {POINTS_PER_NAT}))"]
        else:
            scores = [f"exp({first} / {POINTS_PER_NAT})"]
        return dict(zip(point_columns(self._fitted, "score"), scores, strict=True))


def _double(value: str) -> str:
    return f"CAST({value} AS DOUBLE PRECISION)"


def _printed(model: RuleModel) -> Fitted:
    if not (fitted := fitted_of(model)).is_printed:
        raise InputError(
            "Only a list, or a book with a scorecard, predicts without its network. Call "
            "condense(100, chooser='scorecard'), or `jaxlogic condense --chooser scorecard`."
        )
    return fitted


def _scorer(model: RuleModel, dialect: str, table: str, kept: Sequence[str]) -> str:
    """The query, without its semicolon. `table` is all that follows its innermost FROM.

    It reads each column's cells, adds up any points, finds each row's rule and marks, and then looks up the
    rule's figures.
    """
    fitted = _printed(model)
    writer, records = SqlWriter(fitted.pool.schema, dialect, is_read=True), book_records(fitted)
    card = _CardSql(fitted, writer) if fitted.scorecard else None
    outputs = {"prediction": _by_rule(writer, records, [record.prediction for record in records])}
    for label in fitted.target.classes:
        shares = [(record.probabilities or {})[label] for record in records]
        outputs[f"probability_{label}"] = _by_rule(writer, records, shares)
    outputs |= card.outputs() if card else {}
    if fitted.referral:
        is_referred = fitted.is_referred(fitted.figures(book_of(fitted, "This").rules))
        outputs["referred"] = f"(marks <> '' OR {_by_rule(writer, records, is_referred.tolist())})"
    if dialect == "postgresql" and any(
        len(name.encode()) > LONGEST_POSTGRESQL_NAME for name in outputs
    ):
        raise InputError(
            "A label is too long for a column name in PostgreSQL. Fit with shorter ones."
        )
    if taken := {name.casefold() for name in kept} & {
        "rule_id",
        "weak",
        *map(str.casefold, outputs),
    }:
        raise InputError(f"The scorer has its own column {min(taken)!r}. Do not keep the table's.")

    # Without this, SQLite and PostgreSQL would compute a column again wherever it is used.
    once = {"sqlite": " LIMIT -1 OFFSET 0", "postgresql": " OFFSET 0"}.get(dialect, "")

    def select(columns: Sequence[str], source: str, name: str) -> str:
        return (
            "(\n  SELECT\n    " + ",\n    ".join(columns) + f"\n  FROM {source}{once}\n) AS {name}"
        )

    # A kept column may also be one that rules read, so it travels under another name.
    own = {f"kept_{at}": writer.column_name(name) for at, name in enumerate(kept, 1)}
    cells = [
        *(f"{name} AS {alias}" for alias, name in own.items()),
        *writer.read_columns(fitted.read_columns),
    ]
    source = select(cells or ["1"], table, "cells")
    for layer in card.layers() if card else ():
        source = select(["*", *layer], source, "card")
    marks = [
        f"CASE WHEN {condition} THEN {writer.literal(f'; {mark}')} ELSE '' END"
        for condition, mark in writer.marks(fitted.read_columns)
    ]
    all_marks = bracketed(marks, "\n      || ") or "''"
    rule_id = card.rule_id() if card else _first_true_rule(writer, records)
    found = [*own, *(card.points if card else ()), f"{rule_id} AS rule_id", f"{all_marks} AS marks"]
    of_rule = _by_rule(writer, records, ["".join(f"; {mark}" for mark in r.weak) for r in records])
    columns = [
        *(f"{alias} AS {name}" for alias, name in own.items()),
        "rule_id",
        *(f"{value} AS {identifier(name)}" for name, value in outputs.items()),
        f"substr({of_rule} || marks, 3) AS weak",
    ]
    return "SELECT\n  " + ",\n  ".join(columns) + f"\nFROM {select(found, source, 'scored')}"


def _write(path: Folder, query: str) -> str:
    with replacing_file(Path(path)) as draft:
        draft.write_text(query, "utf-8", newline="")
    return query


def export_scorer(
    model: RuleModel,
    path: Folder,
    *,
    dialect: str = "sqlite",
    table: str = "data",
    keep: Sequence[str] | str = (),
    schema: str | None = None,
) -> str:
    """Writes a book or a list as one SELECT, or as one Python file, and returns it.

    For each row of the table, it gives `rule_id`, `prediction`, each `probability_LABEL`, a book's `score`,
    and the marks as `weak`. It reads the table's cells as the model reads them. The Python file
    needs no package, and its `score(row)` gives the same for one dictionary.

    Args:
        model: One with `max_rules`.
        path: The file. If it ends in `.py`, the dialect is Python.
        dialect: `"sqlite"`, `"duckdb"`, `"postgresql"` or `"python"`.
        table: The table or view to score, with the model's columns.
        keep: Columns of the table to return as well, such as its key.
        schema: The database schema that the table lies in, if it must be named.
    """
    if dialect == "python" or Path(path).suffix.lower() == ".py":
        return _write(path, python_scorer(_printed(model)))
    kept = [keep] if isinstance(keep, str) else list(keep)
    query = _scorer(model, dialect, table_name(table, schema), kept)
    return _write(path, f"{query};\n")


def export_scorer_check(
    model: RuleModel,
    path: Folder,
    X: TableLike,
    keys: ColumnLike,
    *,
    key: str | None = None,
    dialect: str = "sqlite",
    table: str = "data",
    schema: str | None = None,
) -> str:
    """Writes a query that compares the scorer on your database with Python on some of its rows.

    It returns each row that gets another rule there, or is not found, with its `python_rule_id` and its
    `sql_rule_id`. So it returns no row if all agree. It holds at most 1,000 keys, spread over all rules.

    Args:
        model: One with `max_rules`.
        path: The file.
        X: Rows of the table, as Python reads them.
        keys: What identifies each of them in the table: whole numbers or strings.
        key: The table's column of those keys. By default, the name of the Series `keys`.
        dialect: As for `export_scorer`, but for Python.
        table: Likewise.
        schema: Likewise.
    """
    if (key := key or getattr(keys, "name", None)) is None:
        raise InputError("Say which column of the table holds the keys, as in key='id'.")
    rows = not_empty(predictions_of(model, X))
    texts = pd.Series(as_group_labels(keys, len(rows.table), "The key")).map(plain).map(as_written)
    if texts.duplicated().any():
        raise InputError(
            f"The key {texts[texts.duplicated()].iloc[0]!r} repeats. Name a unique column."
        )
    ids = pd.Series([record.rule_id for record in rows.records]).take(rows.choices.given).to_numpy()
    turns = texts.groupby(ids).cumcount().to_numpy()
    writer = SqlWriter(rows.fitted.pool.schema, dialect)
    checked = np.sort(np.argsort(turns, kind="stable")[:_CHECKED_ROWS])
    values = ",\n  ".join(f"({writer.literal(texts[row])}, {ids[row]})" for row in checked)
    # A quoted literal takes the key's own type, so that the database can use the key's index. In SQLite a
    # column may have no type, so numbers are listed as such too.
    listed = [writer.literal(text) for text in texts[checked]]
    listed += [t for t in texts[checked] if dialect == "sqlite" and re.fullmatch("-?[0-9]+", t)]
    name = writer.column_name(key)
    source = f"{table_name(table, schema)}\n    WHERE {name} IN ({', '.join(listed)})"
    return _write(
        path,
        f"-- Returns no row if the scorer and Python give these {len(checked):,} rows the same rules.\n"
        f"WITH python_answers (row_key, rule_id) AS (VALUES\n  {values}\n),\n"
        f"sql_answers AS MATERIALIZED (SELECT CAST({name} AS TEXT) AS row_key, rule_id FROM (\n"
        f"{_scorer(model, dialect, source, [str(key)])}\n) AS answers)\n"
        f"SELECT python_answers.row_key AS {identifier(key)}, "
        "python_answers.rule_id AS python_rule_id, sql_answers.rule_id AS sql_rule_id\n"
        "FROM python_answers LEFT JOIN sql_answers ON sql_answers.row_key = python_answers.row_key\n"
        "WHERE sql_answers.rule_id IS NULL OR sql_answers.rule_id <> python_answers.rule_id;\n",
    )
