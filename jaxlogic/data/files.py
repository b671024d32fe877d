"""Reading a table from a file, whole or in batches, with its columns typed."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from jaxlogic.config import FileSettings
from jaxlogic.data import delimited
from jaxlogic.data.spelling import Spelling, fold, is_written
from jaxlogic.data.table import Column, Name
from jaxlogic.errors import InputError, listing, unknown_name

BATCH_ROWS = 32_768


def find_column(name: object, names: Collection[Name], what: str = "column") -> Name:
    """The column that a user means: the one so named, else the one that differs only in case."""
    exact = [known for known in names if str(known) == str(name)]
    matches = exact or [known for known in names if fold(known) == fold(name)]
    if not matches:
        raise unknown_name(what, name, names)
    if len(matches) > 1:
        raise InputError(
            f"More than one column could be {name!r}: {listing(matches)}. Rename them."
        )
    return matches[0]


@dataclass
class TableFile:
    """A CSV, TSV or Parquet file.

    Attributes:
        path: Where it is.
        options: What the user said about its form.
        notes: Filled while reading, with what the user should know.
    """

    path: Path
    options: FileSettings = field(default_factory=FileSettings)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.path.is_dir():
            raise InputError(f"{self.path} is a folder. Name a data file.")
        if not self.path.is_file():
            siblings = [str(path) for path in self.path.parent.glob("*") if path.is_file()]
            if not siblings or self.path.exists():
                raise InputError(f"{self.path} is not a file on disk. Check the path.")
            raise unknown_name("file", str(self.path), siblings)
        given = self.options
        self._spelling = Spelling(
            given.decimal, given.date_order, given.percent, given.missing, notes=self.notes
        )
        self._typed = False

    def read(self, expected: Collection[str] = (), verbatim: Collection[str] = ()) -> pd.DataFrame:
        """Reads the whole file, giving each column the kind that its values suggest.

        Args:
            expected: Columns that the header should have, which helps to find it.
            verbatim: Columns to leave as they are written.
        """
        frame = _concat(list(self._raw_batches([*expected, *verbatim])))
        if frame.columns.has_duplicates:
            repeated = frame.columns[frame.columns.duplicated()]
            raise InputError(
                f"{self.path} has more than one column {listing(repeated)}. Rename them."
            )
        if frame.empty:
            raise InputError(f"{self.path} has a header but no rows. Export the table again.")
        kept = {find_column(name, frame.columns) for name in verbatim}
        forced = {find_column(name, frame.columns) for name in self.options.categories}
        for name in forced:
            frame[name] = frame[name].astype("category") if self._typed else frame[name]
        written = [n for n in frame if not self._typed and n not in kept and is_written(frame[n])]
        self._spelling.survey(frame[name] for name in written)
        for name in written:
            kind = "category" if name in forced else self._spelling.guess(frame[name])
            values = self._spelling.read(frame[name], Column(name, kind), fitted=False)
            frame[name] = values.astype("category") if kind == "category" else values
        frame.attrs["percents"] = self._spelling.percents
        return frame.reset_index(drop=True)

    def batches(
        self, columns: Mapping[Name, Column | None], optional: Collection[Name] = ()
    ) -> Iterator[pd.DataFrame]:
        """Yields the named columns, matched by header and read by their kinds at training.

        A column without a kind stays as it is written. An `optional` one may be absent, and is
        then all gaps.
        """
        sources: dict[Name, Name] | None = None
        for raw in self._raw_batches(columns):
            if sources is None:
                sources = self._match(list(raw.columns), columns, optional)
                self._spelling.survey(raw[n] for n in sources.values() if is_written(raw[n]))
            typed = {}
            for name, column in columns.items():
                values = (
                    raw[sources[name]] if name in sources else pd.Series(None, raw.index, object)
                )
                written = column and is_written(values) and column.kind != "text"
                if column and written and not (self._typed and column.kind == "category"):
                    values = self._spelling.read(values, column, fitted=True)
                typed[name] = values
            yield pd.DataFrame(typed, raw.index).reset_index(drop=True)

    def _match(
        self, header: list[Name], wanted: Collection[Name], optional: Collection[Name]
    ) -> dict[Name, Name]:
        present = set(map(fold, header))
        lacking = [name for name in wanted if fold(name) not in present and name not in optional]
        if lacking:
            spare = [name for name in header if fold(name) not in set(map(fold, wanted))]
            has = f" It has {listing(spare)} instead." if spare else ""
            raise InputError(
                f"{self.path} lacks the column(s) {listing(lacking)}, which the model needs.{has} "
                "Add or rename them; their order does not matter."
            )
        return {name: find_column(name, header) for name in wanted if fold(name) in present}

    def _raw_batches(self, expected: Collection[object]) -> Iterator[pd.DataFrame]:
        with self.path.open("rb") as file:
            magic = file.read(4)
        if magic == b"PAR1":
            self._typed = True
            return _parquet_batches(self.path)
        encoding = self.options.encoding or delimited.find_encoding(self.path, self.notes)
        dialect = delimited.find_dialect(self.path, encoding, self.options.separator, expected)
        if dialect[0] == ";":  # The separator of countries that write a decimal comma.
            self._spelling = dataclasses.replace(self._spelling, usual_decimal=None)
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


def _concat(batches: list[pd.DataFrame]) -> pd.DataFrame:
    frame = pd.concat(batches)
    for at, dtype in enumerate(batches[0].dtypes):
        if isinstance(dtype, pd.CategoricalDtype):  # Batches with other categories lose the type.
            frame.isetitem(at, frame.iloc[:, at].astype("category"))
    return frame
