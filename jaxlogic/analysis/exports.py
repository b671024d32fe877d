"""Rules as JSON, a spreadsheet, or SQL that recounts them; and the table on which that SQL runs."""

import contextlib
import itertools
import json
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxlogic.analysis.recount import typed_frame
from jaxlogic.analysis.sql import (
    DIALECTS,
    SqlWriter,
    check_dialect,
    distinct_names,
    spaced_words,
    table_name,
    words_column,
)
from jaxlogic.data.design import Design, as_group_labels, as_weights
from jaxlogic.data.frames import ColumnLike, InMemory, TableLike
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Table, as_written
from jaxlogic.data.training_set import named_groups
from jaxlogic.errors import InputError, printable, warn_all
from jaxlogic.explain.book_tables import book_records, given_columns
from jaxlogic.explain.counted import CountedRule
from jaxlogic.explain.explanations import flat_frame
from jaxlogic.explain.predictions import missing_group_notes, missing_weight_notes
from jaxlogic.explain.records import records_of
from jaxlogic.explain.scoring import scorecard_frame
from jaxlogic.files.atomic import replacing_file
from jaxlogic.files.writers import json_rows, write_frames
from jaxlogic.models.base import Folder, RuleModel, fitted_of, predictions_of, table_of
from jaxlogic.rules.fitted import Fitted
from jaxlogic.version import __version__

RULE_FORMATS = (".json", ".sql", ".csv", ".tsv", ".parquet")

TABLE_FORMATS = (".sqlite", ".db", ".parquet")

_ROLES = "target", "weight", "groups"


def checked_ending(path: Path, known: tuple[str, ...]) -> str:
    """A file's ending, which must be one of those `known`."""
    if path.suffix.lower() not in known or path.is_dir():
        raise InputError(f"Cannot write {path}. Name a file that ends in {', '.join(known)}.")
    return path.suffix.lower()


def _rules_in_use(model: RuleModel, X: TableLike) -> list[tuple[CountedRule, int]]:
    fitted = fitted_of(model)
    if fitted.book is not None:
        if X is not None:
            whole = predictions_of(model, X).with_whole_book()
            return list(zip(whole.records, whole.used.tolist(), strict=True))
        used = given_columns(fitted)["used"].tolist()
        return list(zip(book_records(fitted), used, strict=True))
    if X is not None:
        choices = predictions_of(model, X).choices
    elif fitted.backbone.reads_truth_alone:
        choices = fitted.choose(fitted.encode_stored(fitted.index.slots))
    else:
        raise InputError(
            "This model reads more of a row than it stores. Pass the rows whose rules to export."
        )
    pairs = zip(
        records_of(fitted, choices.rules),
        np.bincount(choices.given).tolist(),
        strict=True,
    )
    return sorted(pairs, key=lambda pair: -pair[1])


def export_rules(
    model: RuleModel,
    path: Folder,
    X: TableLike | None = None,
    *,
    dialect: str = "sqlite",
    table: str = "training",
    schema: str | None = None,
) -> int:
    """Writes the rules that some rows get, the most used first, or a whole book. Returns their number.

    Args:
        model: A fitted model.
        path: A `.json`, `.sql`, `.csv`, `.tsv` or `.parquet` file.
        X: The rows; by default the training rows, if the model stores enough of them.
        dialect: `"sqlite"`, `"duckdb"` or `"postgresql"`. JSON has all.
        table: The table that a `.sql` file's queries count in.
        schema: The database schema that the table lies in, if it must be named.
    """
    path = Path(path)
    ending = checked_ending(path, RULE_FORMATS)
    check_dialect(dialect)
    rules = _rules_in_use(model, X)
    fitted = fitted_of(model)
    writers = {name: SqlWriter(fitted.pool.schema, name) for name in DIALECTS}

    def records(sql: Iterable[object]) -> list[dict[str, object]]:
        return [
            rule.to_record() | {"used": used, "sql": own}
            for (rule, used), own in zip(rules, sql, strict=True)
        ]

    if ending not in (".json", ".sql"):
        write_frames(path, [flat_frame(records(conditions(rules, writers[dialect])))])
        return len(rules)
    with replacing_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        if ending == ".sql":
            file.writelines(script(rules, writers[dialect], fitted, table_name(table, schema)))
        else:
            contents = {
                "version": __version__,
                "target": fitted.target.name,
                "training_rows": fitted.census.size,
                "steering": fitted.steering_summary,
                "atoms": [atom.to_record() for atom in fitted.pool],
                "rules": records(
                    dict(zip(writers, own, strict=True))
                    for own in zip(*(conditions(rules, w) for w in writers.values()), strict=True)
                ),
            }
            if fitted.scorecard:
                contents["scorecard"] = json_rows(scorecard_frame(fitted))
            json.dump(contents, file, ensure_ascii=False, indent=1)
    return len(rules)


def conditions(rules: list[tuple[CountedRule, int]], writer: SqlWriter) -> list[str | None]:
    """The condition that selects each rule's counted rows: in a list, those that also reach it."""
    own = [writer.condition(rule.atoms) for rule, _ in rules]
    if not rules or not rules[0][0].reached:
        return own
    # CASE treats a null condition as false, whereas NOT would give null.
    passed = itertools.accumulate((f"WHEN {condition} THEN 0 " for condition in own), initial="")
    return [
        None if None in own[: at + 1] else f"CASE {earlier}WHEN {condition} THEN 1 ELSE 0 END = 1"
        for at, (condition, earlier) in enumerate(zip(own, passed, strict=False))
    ]


class AddedColumns(NamedTuple):
    """The names that the exported table has for the target, the weights and the groups.

    `holds_events` says that the target's column is a rate's events, as in a file with `--exposure`.
    """

    target: str
    weights: str
    groups: str
    holds_events: bool

    @classmethod
    def of(cls, fitted: Fitted) -> "AddedColumns":
        schema, names = fitted.pool.schema, fitted.census.names
        taken = {str(column.name).lower() for column in schema.columns}
        found = []
        for given, role in zip((fitted.target.name, *names[:2]), _ROLES, strict=True):
            name = str(given or role)
            found.append(f"{name}:{role}" if name.lower() in taken else name)
            taken.add(found[-1].lower())
        from_file = fitted.provenance is not None and fitted.provenance.data.exposure is not None
        return cls(found[0], found[1], found[2], from_file and names.is_rate)


def _further_sums(
    rule: CountedRule, writer: SqlWriter, added: AddedColumns, has_groups: bool
) -> Iterator[str]:
    """The stated and the counted figures that weights and groups add to a rule's query."""
    target, weights, groups = map(writer.column_name, added[:3])
    sums: dict[str, tuple[object, str]] = {}
    if rule.weight is not None:
        sums["weight"] = rule.weight, f"SUM({weights})"
    if rule.weighted_sum is not None:
        terms = target if added.holds_events else f"{weights} * {target}"
        sums["weighted_sum"] = rule.weighted_sum, f"SUM({terms})"
    if rule.weighted_counts is not None:
        hits = f"CASE WHEN {target} = {writer.literal(rule.prediction)} THEN {weights} ELSE 0 END"
        sums["weighted_count"] = rule.weighted_counts[rule.prediction], f"SUM({hits})"
    if has_groups:
        sums["groups"] = rule.groups, f"COUNT(DISTINCT {groups})"
    for name, (stated, counted) in sums.items():
        yield f", {writer.literal(stated)} AS stated_{name}, {counted} AS counted_{name}"


def script(
    rules: list[tuple[CountedRule, int]], writer: SqlWriter, fitted: Fitted, table: str
) -> Iterator[str]:
    """The lines of an SQL script that recounts each rule on `table`, whose name is quoted already."""
    added, has_groups = AddedColumns.of(fitted), fitted.census.has_own_groups
    yield f"-- Rules for {writer.dialect}. Each query counts a rule's rows, beside its stated support.\n"
    for place, ((rule, _), condition) in enumerate(
        zip(rules, conditions(rules, writer), strict=True), 1
    ):
        number = place if rule.rule_id is None else rule.rule_id
        yield "\n" + "".join(f"-- {printable(line)}\n" for line in str(rule).split("\n"))
        if condition:
            selected = f"{number} AS rule, {rule.support} AS stated, COUNT(*) AS counted"
            selected += "".join(_further_sums(rule, writer, added, has_groups))
            if rule.weight is not None:
                condition += f" AND {writer.column_name(added.weights)} > 0"
            yield f"SELECT {selected} FROM {table} WHERE {condition};\n"
        else:
            yield "-- This rule uses Python code, and has no SQL.\n"


def sql_frame(rows: Table, schema: Schema) -> pd.DataFrame:
    """The columns that atoms read, under their names in SQL, and with a column of words for each text."""
    frame = typed_frame(rows, schema).rename(columns=str)
    frame = frame.astype(
        {str(column.name): column.dtype for column in schema.columns if column.dtype}
    )
    names = distinct_names(schema.names)
    frame = frame.rename(columns=names)
    if not schema.columns:  # SQL has no table without columns.
        frame["row"] = frame.index
    for name in (names[str(text)] for text in schema.texts):
        words = frame[name].fillna("").apply(spaced_words, args=(schema.word_rules,))
        frame[words_column(name)] = words.astype("string")
    return frame


def write_sql_table(path: Folder, table: str, frame: pd.DataFrame) -> None:
    """Writes a frame as a Parquet file, or as the one table of a new SQLite database."""
    ending = checked_ending(path := Path(path), TABLE_FORMATS)
    if ending != ".parquet" and path.exists():
        raise InputError(
            f"{path} exists, and may hold other tables. Delete it, or choose another name."
        )
    for name in frame.columns[frame.dtypes == "object"]:
        if pd.api.types.infer_dtype(frame[name]) not in ("mixed", "mixed-integer"):
            frame[name] = frame[name].convert_dtypes()
        else:
            frame[name] = frame[name].map(as_written, na_action="ignore")
    with replacing_file(path) as draft:
        if ending == ".parquet":
            frame.to_parquet(draft, index=False)
            return
        try:
            with contextlib.closing(sqlite3.connect(draft)) as database:
                frame.to_sql(table, database, index=False)
        except (sqlite3.Error, pd.errors.DatabaseError, ValueError) as error:
            raise InputError(
                f"SQLite cannot hold this table ({error}). Write a .parquet file."
            ) from None


def export_table(
    model: RuleModel,
    path: Folder,
    X: TableLike,
    y: ColumnLike | None = None,
    *,
    table: str = "training",
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
) -> None:
    """Writes rows as the model reads them, so that its SQL conditions run on them.

    Gaps become nulls, and each text column gains the column of its words that word atoms search.

    Args:
        model: A fitted model.
        path: A new SQLite database (`.sqlite` or `.db`), or a `.parquet` file for DuckDB.
        X: The rows.
        y: Their targets, to add as a column.
        table: The table's name in the database.
        sample_weight: Their weights, to add as a column. Rows of weight zero are left out.
        groups: Their groups, likewise.
    """
    fitted, rows = fitted_of(model), table_of(model, X)
    weights, labels = as_weights(sample_weight, len(rows)), as_group_labels(groups, len(rows))
    if labels is None:
        labels = named_groups(
            InMemory(rows.frame), fitted.pool.schema, Design(size=len(rows))
        ).groups
    design = Design.of(len(rows), weights, labels)
    if y is not None:
        warn_all([*missing_weight_notes(fitted, design), *missing_group_notes(fitted, design)])
    frame = sql_frame(rows, fitted.pool.schema)
    added = AddedColumns.of(fitted)
    labels = labels.astype(str) if labels is not None and labels.dtype == object else labels
    if added.holds_events and y is not None and weights is not None:
        y = (np.asarray(y, float) * weights).round(9)
    for name, values in zip(added[:3], (y, weights, labels), strict=True):
        if values is not None:
            frame[name] = np.asarray(values)
    write_sql_table(
        path, table, frame if design.kept_rows is None else frame.iloc[design.kept_rows]
    )
