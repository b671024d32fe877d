"""Files as sources of rows."""

from collections.abc import Collection, Iterator
from pathlib import Path

import pandas as pd

from jaxlogic.config import FileSettings
from jaxlogic.data.limits import BATCH_ROWS
from jaxlogic.errors import InputError, unknown_name
from jaxlogic.files import columnar, delimited, grids, jsonl, streams, workbooks
from jaxlogic.files.reading import TableSource


class TableFile(TableSource):
    """A CSV, TSV, Parquet, Feather, JSON or xlsx file, known by its content."""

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
        with self.path.open("rb") as file:
            self._magic = file.read(8)

    def parquet_rows(self) -> int:
        """The number of rows in a Parquet file, read from its metadata; 0 for other formats."""
        return columnar.parquet_rows(self.path) if self._magic.startswith(columnar.PARQUET) else 0

    def _raw_batches(self, expected: Collection[object]) -> Iterator[pd.DataFrame]:
        if self._magic.startswith(columnar.PARQUET):
            return columnar.parquet_batches(self.path)
        if self._magic.startswith((columnar.FEATHER, columnar.ARROW_STREAM)):
            return columnar.arrow_batches(self.path, is_stream=self._magic != columnar.FEATHER)
        self._typed = False
        if workbooks.is_workbook(self.path, self._magic):
            self.spelling.stores_numbers = self.spelling.stores_fractions = True
            rows = workbooks.read_rows(self.path, self.options.sheet, expected, self.notes)
            return grids.batch_rows(rows, self.path, expected, BATCH_ROWS, self.notes)
        encoding = self.options.encoding or streams.find_encoding(
            self.path, self.options.usual_encoding, self.notes
        )
        if jsonl.is_json(self.path, encoding):
            self.spelling.stores_numbers = True
            return jsonl.read_batches(self.path, encoding, BATCH_ROWS, self.notes)
        dialect = delimited.find_dialect(self.path, encoding, self.options.separator, expected)
        if dialect[0] == ";":  # The separator of countries that write a decimal comma.
            self.spelling.usual_decimal = None
        rows = delimited.read_rows(self.path, encoding, *dialect)
        return grids.batch_rows(rows, self.path, expected, BATCH_ROWS, self.notes)
