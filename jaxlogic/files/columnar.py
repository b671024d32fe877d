"""Parquet and Feather files as batches of typed rows."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from jaxlogic.data.frames import arrow_to_pandas
from jaxlogic.data.table import BATCH_ROWS, check_length, check_width
from jaxlogic.files.streams import damaged

PARQUET, FEATHER, ARROW_STREAM = b"PAR1", b"ARROW1\0\0", b"\xff\xff\xff\xff"


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise damaged(path, error) from None


def _frames(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, path: Path
) -> Iterator[pd.DataFrame]:
    """Yields at least one frame, indexed by row position. A named pandas index becomes a column."""
    check_width(len(schema), path)
    # pandas stores a RangeIndex as metadata for the whole file, so rebuild each batch's part of it.
    indices = (schema.pandas_metadata or {}).get("index_columns", ())
    ranges = [index for index in indices if isinstance(index, dict) and index["name"] is not None]
    start = 0

    def frame_of(batch: pa.RecordBatch | pa.Table) -> pd.DataFrame:
        frame = arrow_to_pandas(batch)
        places = pd.RangeIndex(start, start + len(batch))
        for index in ranges:
            frame.index = (index["start"] + index["step"] * places).rename(index["name"])
        if any(name is not None and name not in frame for name in frame.index.names):
            frame = frame.reset_index()
        return frame.set_axis(places)

    for batch in batches:
        for at in range(0, len(batch), BATCH_ROWS):
            frame = frame_of(batch.slice(at, BATCH_ROWS))
            start += len(frame)
            yield frame
    if not start:
        yield frame_of(schema.empty_table())


def parquet_rows(path: Path) -> int:
    """The number of rows in a Parquet file, read from its metadata."""
    with _reading(path):
        return check_length(pq.read_metadata(path).num_rows, path)


def parquet_batches(path: Path, columns: list[str] | None = None) -> Iterator[pd.DataFrame]:
    """The rows of a Parquet file."""
    with _reading(path), pq.ParquetFile(path, pre_buffer=False) as file:
        yield from _frames(file.iter_batches(BATCH_ROWS, columns=columns), file.schema_arrow, path)


def arrow_batches(path: Path, is_stream: bool) -> Iterator[pd.DataFrame]:
    """The rows of a Feather file, or of an Arrow stream."""
    with _reading(path), pa.OSFile(str(path)) as source:
        file = pa.ipc.open_stream(source) if is_stream else pa.ipc.open_file(source)
        batches = file if is_stream else map(file.get_batch, range(file.num_record_batches))
        yield from _frames(batches, file.schema, path)
