"""Files as sources of rows."""

from collections.abc import Collection, Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from jaxlogic.config import FileSettings
from jaxlogic.data import delimited, grids, jsonl, streams, workbooks
from jaxlogic.data.frames import arrow_to_pandas
from jaxlogic.data.limits import check_width
from jaxlogic.data.reading import TableSource
from jaxlogic.errors import InputError, unknown_name

BATCH_ROWS = 32_768


class TableFile(TableSource):
    """A CSV, TSV, Parquet, JSON Lines or xlsx file, known by its content."""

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

    def _magic(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(4)

    def parquet_rows(self) -> int:
        """The rows of a Parquet file, which says so at once; 0 for any other."""
        try:
            return pq.read_metadata(self.path).num_rows if self._magic() == b"PAR1" else 0
        except (pa.ArrowException, OSError):
            return 0  # Reading it will say what is wrong.

    def _raw_batches(self, expected: Collection[object]) -> Iterator[pd.DataFrame]:
        if self._magic() == b"PAR1":
            return parquet_batches(self.path)
        self._typed = False
        if workbooks.is_workbook(self.path, self._magic()):
            self._spelling.stores_numbers = True
            rows = workbooks.read_rows(self.path, self.options.sheet, expected, self.notes)
            return grids.batch_rows(rows, self.path, expected, BATCH_ROWS, self.notes)
        encoding = self.options.encoding or streams.find_encoding(self.path, self.notes)
        if jsonl.is_json(self.path, encoding):
            self._spelling.stores_numbers = True
            return jsonl.read_batches(self.path, encoding, BATCH_ROWS)
        dialect = delimited.find_dialect(self.path, encoding, self.options.separator, expected)
        if dialect[0] == ";":  # The separator of countries that write a decimal comma.
            self._spelling.usual_decimal = None
        rows = delimited.read_rows(self.path, encoding, *dialect)
        return grids.batch_rows(rows, self.path, expected, BATCH_ROWS, self.notes)


def parquet_batches(path: Path, columns: list[str] | None = None) -> Iterator[pd.DataFrame]:
    """The rows of a Parquet file, at least one batch, indexed by position."""
    try:
        with pq.ParquetFile(path, pre_buffer=False) as file:
            check_width(len(file.schema_arrow), path)
            start = 0
            empty = [file.schema_arrow.empty_table()] if not file.metadata.num_rows else None
            for batch in empty or file.iter_batches(BATCH_ROWS, columns=columns):
                frame = arrow_to_pandas(batch)
                if any(name is not None for name in frame.index.names):
                    frame = frame.reset_index()
                yield frame.set_axis(pd.RangeIndex(start, start + len(frame)))
                start += len(frame)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from None
