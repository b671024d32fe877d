"""Rows as a table on which the exported SQL runs."""

import contextlib
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd

from jaxlogic.analysis.auditing.recount import typed_frame
from jaxlogic.analysis.exporting.exports import checked_ending
from jaxlogic.analysis.exporting.queries import AddedColumns
from jaxlogic.analysis.exporting.sql import distinct_names, spaced_words, words_column
from jaxlogic.data.corpus import InMemory
from jaxlogic.data.design import Design, DesignNames, as_group_labels, as_weights
from jaxlogic.data.frames import ColumnLike, TableLike
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Table, as_written
from jaxlogic.data.training_set import named_groups
from jaxlogic.errors import InputError, warn_all
from jaxlogic.files.atomic import replacing_file
from jaxlogic.models.base import Folder, RuleModel, predictor_of, table_of
from jaxlogic.models.new_rows import missing_design_notes

TABLE_FORMATS = (".sqlite", ".db", ".parquet")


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
    fitted, rows = predictor_of(model).fitted, table_of(model, X)
    weights, labels = as_weights(sample_weight, len(rows)), as_group_labels(groups, len(rows))
    if labels is None:
        labels = named_groups(InMemory(rows.frame), fitted.pool.schema, Design()).groups
    design = Design.of(weights, labels, DesignNames())
    warn_all(missing_design_notes(fitted, design) if y is not None else ())
    frame = sql_frame(rows, fitted.pool.schema)
    added = AddedColumns.of(fitted)
    labels = labels.astype(str) if labels is not None and labels.dtype == object else labels
    if added.holds_events and y is not None and weights is not None:
        y = (np.asarray(y, float) * weights).round(9)
    for name, values in zip(added[:3], (y, weights, labels), strict=True):
        if values is not None:
            frame[name] = np.asarray(values)
    write_sql_table(path, table, frame if design.kept is None else frame.iloc[design.kept])
