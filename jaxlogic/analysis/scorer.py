"""A list as one SQL query, which predicts where there is no Python; and a query that checks it."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxlogic.analysis.sql import (
    LONGEST_POSTGRESQL_NAME,
    SqlWriter,
    bracketed,
    identifier,
    table_name,
)
from jaxlogic.data.design import as_group_labels
from jaxlogic.data.frames import ColumnLike, TableLike
from jaxlogic.data.table import as_written, plain
from jaxlogic.errors import InputError, printable
from jaxlogic.explain.book_tables import book_records
from jaxlogic.explain.counted import CountedRule
from jaxlogic.files.atomic import replacing_file
from jaxlogic.models.base import Folder, RuleModel, fitted_of, not_empty, predictions_of

_CHECKED_ROWS = 1000


def _by_rule(writer: SqlWriter, records: Sequence[CountedRule], values: Sequence[object]) -> str:
    branches = [
        f"\n    WHEN {r.rule_id} THEN {writer.literal(value)}"
        for r, value in zip(records, values, strict=True)
    ]
    case = f"CASE rule_id{''.join(branches)}\n  END"
    # Otherwise the database would read these as decimals.
    return f"CAST({case} AS DOUBLE PRECISION)" if isinstance(values[0], float) else case


def _scorer(model: RuleModel, dialect: str, table: str, kept: Sequence[str]) -> str:
    """The query, without its semicolon. `table` is all that follows its innermost FROM.

    It reads each column's cells, then finds each row's rule and marks, and then looks up the rule's figures.
    """
    fitted = fitted_of(model)
    if not fitted.is_list:
        raise InputError(
            "Only a list predicts without its network. Fit with selector='list', or call "
            "condense(N, selector='list')."
        )
    writer, records = SqlWriter(fitted.pool.schema, dialect, is_read=True), book_records(fitted)
    outputs = {"prediction": [record.prediction for record in records]}
    for label in fitted.target.classes:
        outputs[f"probability_{label}"] = [
            (record.probabilities or {})[label] for record in records
        ]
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
    branches = []
    for record in records:
        if (condition := writer.condition(record.atoms)) is None:
            raise InputError(
                f"Rule {record.rule_id} uses Python code of your own, and has no SQL. Strike it."
            )
        branches.append(
            f"    -- {printable(record.rule)}\n    WHEN {condition} THEN {record.rule_id}\n"
        )
    # A kept column may also be one that rules read, so it travels under another name.
    own = {f"kept_{at}": writer.column_name(name) for at, name in enumerate(kept, 1)}
    cells = [
        *(f"{name} AS {alias}" for alias, name in own.items()),
        *writer.read_columns(fitted.read_columns),
    ]
    marks = [
        f"CASE WHEN {condition} THEN {writer.literal(f'; {mark}')} ELSE '' END"
        for condition, mark in writer.marks(fitted.read_columns)
    ]
    all_marks = bracketed(marks, "\n      || ") or "''"
    of_rule = _by_rule(writer, records, ["".join(f"; {mark}" for mark in r.weak) for r in records])
    columns = [
        *(f"{alias} AS {name}" for alias, name in own.items()),
        "rule_id",
        *(f"{_by_rule(writer, records, x)} AS {identifier(name)}" for name, x in outputs.items()),
        f"substr({of_rule} || marks, 3) AS weak",
    ]
    # Without this, SQLite and PostgreSQL would read a cell again for every condition that tests it.
    once = {"sqlite": " LIMIT -1 OFFSET 0", "postgresql": " OFFSET 0"}.get(dialect, "")
    return (
        "SELECT\n  " + ",\n  ".join(columns) + f"\nFROM (\n  SELECT {', '.join([*own, 'CASE'])}\n"
        f"{''.join(branches)}  END AS rule_id,\n    {all_marks} AS marks\n"
        "  FROM (\n    SELECT\n      " + ",\n      ".join(cells or ["1"]) + "\n"
        f"    FROM {table}{once}\n  ) AS cells{once}\n) AS scored"
    )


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
    """Writes a list as one SELECT, and returns it.

    For each row of the table, it gives `rule_id`, `prediction`, each `probability_LABEL`, and the marks
    as `weak`. It reads the table's cells as the model reads them.

    Args:
        model: One with `selector="list"`.
        path: The file.
        dialect: `"sqlite"`, `"duckdb"` or `"postgresql"`.
        table: The table or view to score, with the model's columns.
        keep: Columns of the table to return as well, such as its key.
        schema: The database schema that the table lies in, if it must be named.
    """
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
        model: One with `selector="list"`.
        path: The file.
        X: Rows of the table, as Python reads them.
        keys: What identifies each of them in the table: whole numbers or strings.
        key: The table's column of those keys. By default, the name of the Series `keys`.
        dialect: As for `export_scorer`.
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
