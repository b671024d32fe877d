"""Writing a stream of frames to CSV, Parquet or JSON Lines, whole or not at all."""

import gzip
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from jaxlogic.errors import InputError
from jaxlogic.files.atomic import replacing_file

FORMATS = (".csv", ".csv.gz", ".tsv", ".parquet", ".jsonl", ".jsonl.gz")
_FORMULA = re.compile(r"(?![-+]?[\d.]+$)(\s*[-+=@]|[\t\r])")


def output_format(path: Path) -> str:
    """The ending of `path` that names its format, without any `.gz`."""
    for ending in FORMATS:
        if path.name.lower().endswith(ending) and not path.is_dir():
            return ending.removesuffix(".gz")
    raise InputError(f"Cannot write {path}. Name a file that ends in {', '.join(FORMATS)}.")


def as_text(cell: object) -> object:
    """Puts an apostrophe before a text that a spreadsheet would run as a formula.

    >>> as_text("=1+1"), as_text("-3"), as_text("a")
    ("'=1+1", '-3', 'a')
    """
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _open(draft: Path, path: Path) -> IO[str]:
    if path.suffix.lower() == ".gz":
        return gzip.open(draft, "wt", encoding="utf-8", newline="")
    return draft.open("w", encoding="utf-8", newline="")


def write_records(path: Path, records: Iterable[Mapping[str, object]]) -> None:
    """Writes JSON Lines."""
    with replacing_file(path) as draft, _open(draft, path) as file:
        file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def _cells(frame: pd.DataFrame, guard: bool) -> pd.DataFrame:
    """Encodes list and dict cells as JSON. With `guard`, also escapes spreadsheet formulas."""

    def cell(value: object) -> object:
        if isinstance(value, list | dict):
            return json.dumps(value, ensure_ascii=False)
        return as_text(value) if guard else value

    # Cast to string explicitly, or a batch with only missing values would get a different type.
    columns = {
        n: v if v.dtype.kind in "biufM" else v.map(cell).astype("string") for n, v in frame.items()
    }
    return pd.DataFrame(columns).rename(columns=cell)


def write_frames(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    """Writes frames with the same columns, at least one, as one CSV, TSV or Parquet file."""
    kind = output_format(path)
    with replacing_file(path) as draft:
        if kind != ".parquet":
            with _open(draft, path) as file:
                for at, frame in enumerate(frames):
                    separator = "," if kind == ".csv" else "\t"
                    _cells(frame, True).to_csv(file, sep=separator, index=False, header=not at)
            return
        tables = (pa.Table.from_pandas(_cells(f, False), preserve_index=False) for f in frames)
        first = next(tables)
        with pq.ParquetWriter(draft, first.schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table.cast(first.schema))


def json_rows(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """A frame's lines as plain JSON values, with null for NaN."""
    return json.loads(frame.to_json(orient="records", double_precision=15, date_format="iso"))


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """Writes one frame in the format that the path names."""
    if output_format(path) == ".jsonl":
        write_records(path, json_rows(frame))
    else:
        write_frames(path, [frame])
