"""Files as sources of rows."""

from collections.abc import Collection, Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from jaxlogic.config import FileSettings
from jaxlogic.data import delimited
from jaxlogic.data.reading import TableSource
from jaxlogic.errors import InputError, unknown_name

BATCH_ROWS = 32_768


class TableFile(TableSource):
    """A CSV, TSV or Parquet file."""

    def __init__(
        self, path: Path, options: FileSettings | None = None, notes: list[str] | None = None
    ) -> None:
        super().__init__(str(path), options, notes)
        self.path = path
        if self.path.is_dir():
            raise InputError(f"{self.path} is a folder. Name a data file.")
        if not self.path.is_file():
            siblings = [str(path) for path in self.path.parent.glob("*") if path.is_file()]
            if not siblings or self.path.exists():
                raise InputError(f"{self.path} is not a file on disk. Check the path.")
            raise unknown_name("file", str(self.path), siblings)

    def _raw_batches(self, expected: Collection[object]) -> Iterator[pd.DataFrame]:
        with self.path.open("rb") as file:
            magic = file.read(4)
        if magic == b"PAR1":
            return _parquet_batches(self.path)
        self._typed = False
        encoding = self.options.encoding or delimited.find_encoding(self.path, self.notes)
        dialect = delimited.find_dialect(self.path, encoding, self.options.separator, expected)
        if dialect[0] == ";":  # The separator of countries that write a decimal comma.
            self._spelling.usual_decimal = None
        rows = delimited.read_rows(self.path, encoding, *dialect)
        return delimited.batch_rows(rows, self.path, expected, BATCH_ROWS, self.notes)


def _parquet_batches(path: Path) -> Iterator[pd.DataFrame]:
    try:
        with pq.ParquetFile(path, pre_buffer=False) as file:
            start = 0
            empty = [file.schema_arrow.empty_table()] if not file.metadata.num_rows else None
            for batch in empty or file.iter_batches(BATCH_ROWS):
                frame = batch.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
                if any(name is not None for name in frame.index.names):
                    frame = frame.reset_index()
                yield frame.set_axis(pd.RangeIndex(start, start + len(frame)))
                start += len(frame)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from None
