"""Sources of rows. Their columns' types are inferred for training, and are those of training afterwards."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import pandas as pd

from jaxlogic.config.settings import FileSettings
from jaxlogic.data.frames import concat_frames
from jaxlogic.data.kinds import gaps_among, is_free_text
from jaxlogic.data.literals import fold, tidy
from jaxlogic.data.spelling import Spelling, as_stored, is_written, without_gaps
from jaxlogic.data.table import BATCH_ROWS, Column, Name, find_column
from jaxlogic.errors import InputError, listing, unknown_name
from jaxlogic.files import columnar
from jaxlogic.files.grids import grid_batches
from jaxlogic.files.json_tables import is_json, json_batches
from jaxlogic.files.spool import TextSpool
from jaxlogic.files.streams import delimited_rows, find_dialect, find_encoding
from jaxlogic.files.workbooks import is_workbook, sheet_rows


class TableSource:
    """Rows that can be read whole or in batches.

    Attributes:
        name: How messages refer to the source.
        options: The user's file format options.
        notes: Warnings for the user, collected while reading.
        target: The source's own target column, if it names one.
        spelling: What parses its strings, and knows the formats that they have shown.
    """

    target: str | None = None

    def __init__(
        self, name: str, options: FileSettings | None = None, notes: list[str] | None = None
    ) -> None:
        self.name = name
        self.options = given = options or FileSettings()
        self.notes = [] if notes is None else notes
        self.spelling = Spelling(
            given.decimal,
            given.date_order,
            given.percent,
            given.years,
            given.missing,
            notes=self.notes,
        )
        # Whether the format stores column types, as Parquet does. If so, strings need no type
        # inference.
        self._typed = True

    def _raw_batches(self, expected: Collection[object]) -> Iterator[pd.DataFrame]:
        """The rows as the source holds them, in at least one batch."""
        raise NotImplementedError

    def read(
        self,
        expected: Collection[str] = (),
        verbatim: Collection[str] = (),
        unread: Collection[str] = (),
        spool: TextSpool | None = None,
    ) -> pd.DataFrame:
        """Reads the whole file, giving each column the kind that its values suggest.

        Args:
            expected: Columns that the header should have, which helps to find it.
            verbatim: Columns to leave as they are written.
            unread: Columns that will be dropped. They are not parsed, so they cause no errors or
                warnings.
            spool: If the source has several batches, its texts go there, and their columns stay empty.
        """
        batches = self._raw_batches([*expected, *verbatim])
        if spool:
            batches = self._spooled(
                batches, spool, verbatim, [*expected, *unread, *self.options.categories]
            )
        frame = concat_frames(list(batches))
        if frame.columns.has_duplicates:
            repeated = frame.columns[frame.columns.duplicated()]
            raise InputError(
                f"{self.name} has more than one column {listing(repeated)}. Rename them."
            )
        if frame.empty:
            raise InputError(f"{self.name} has a header but no rows. Export the table again.")
        kept = {find_column(name, frame.columns) for name in (*verbatim, *unread)}
        kept |= set(spool.columns if spool else ())
        forced = {find_column(name, frame.columns) for name in self.options.categories}
        written = [n for n in frame if not self._typed and n not in kept and is_written(frame[n])]
        self.spelling.survey(frame[name] for name in written)
        for name in frame:
            if name in kept:
                frame[name] = self._as_written(frame[name])
            elif name in forced:
                frame[name] = self._categories(frame[name]).astype("category")
            elif not self._typed or self.options.missing:
                frame[name] = self.typed(frame[name])
        return frame.reset_index(drop=True)

    def _spooled(
        self,
        batches: Iterator[pd.DataFrame],
        spool: TextSpool,
        texts: Collection[str],
        others: Collection[str],
    ) -> Iterator[pd.DataFrame]:
        """Moves the named `texts`, and any free text that the first batch shows, to the spool."""
        head = list(itertools.islice(batches, 2))
        names = list[Name]()
        if len(head) > 1 and not head[0].columns.has_duplicates:
            named, taken = set(map(fold, texts)), set(map(fold, others))
            names = [
                name
                for name, values in head[0].items()
                if fold(name) not in taken
                and (
                    fold(name) in named
                    or (not self.options.missing and is_written(values) and is_free_text(values))
                )
            ]
        for batch in itertools.chain(head, batches):
            if names:
                spool.add(batch.reindex(columns=names).apply(self._as_written))
                batch = batch.copy()
                batch[names] = None
            yield batch

    def _as_written(self, values: pd.Series) -> pd.Series:
        return as_stored(values) if self.spelling.stores_numbers and is_written(values) else values

    def _categories(self, values: pd.Series) -> pd.Series:
        """A column without the spaces around its strings, and with its gaps as missing values."""
        values = without_gaps(self._as_written(values), self.options.missing)
        if self._typed:
            return values
        counts = values.value_counts(sort=False)
        cells = {text: tidy(text) for text in counts.index.drop(gaps_among(counts))}
        return values.map(cells).astype("string")

    def typed(self, values: pd.Series) -> pd.Series:
        """Infers the kind of a whole column of the source, and converts it."""
        if self._typed or not is_written(values):
            return without_gaps(values, self.options.missing)
        if (kind := self.spelling.guess(values)) != "category":
            return self.spelling.read(values, Column(values.name, kind), fitted=False)
        return self._as_written(values) if is_free_text(values) else self._categories(values)

    def batches(
        self,
        columns: Mapping[Name, Column | None],
        optional: Collection[Name] = (),
        asked: Collection[Name] = (),
        needed_by: str = "the model needs",
    ) -> Iterator[pd.DataFrame]:
        """Yields the named columns, matched by header and read by their kinds at training.

        Rows of a text file or a sheet are indexed by their `line`, and others by their position.

        A column that maps to None is left unparsed. An `optional` column may be absent, and is then
        filled with missing values. An `asked` column was named by the user, so if it is absent the
        error reports an unknown name and not a column that the model needs.
        """
        sources: dict[Name, Name] | None = None
        for raw in self._raw_batches(columns):
            if sources is None:
                for name in asked:
                    find_column(name, raw.columns)
                sources = self._match(list(raw.columns), columns, optional, needed_by)
                self.spelling.survey(raw[n] for n in sources.values() if is_written(raw[n]))
            typed = {}
            for name, column in columns.items():
                values = (
                    raw[sources[name]] if name in sources else pd.Series(None, raw.index, object)
                )
                if column is None or column.kind in ("text", "category"):
                    values = self._as_written(values)
                if column is None or column.kind == "text":
                    typed[name] = values
                elif is_written(values):
                    typed[name] = self.spelling.read(values, column, fitted=True)
                else:
                    typed[name] = without_gaps(values, (*self.options.missing, *column.missing))
            yield pd.DataFrame(typed, raw.index)

    def _match(
        self,
        header: list[Name],
        wanted: Collection[Name],
        optional: Collection[Name],
        needed_by: str,
    ) -> dict[Name, Name]:
        present = set(map(fold, header))
        lacking = [name for name in wanted if fold(name) not in present and name not in optional]
        if lacking:
            spare = [name for name in header if fold(name) not in set(map(fold, wanted))]
            has = f" It has {listing(spare)} instead." if spare else ""
            raise InputError(
                f"{self.name} lacks the column(s) {listing(lacking)}, which {needed_by}.{has} "
                "Add or rename them; their order does not matter."
            )
        return {name: find_column(name, header) for name in wanted if fold(name) in present}


class FrameSource(TableSource):
    """Rows that are already in memory."""

    def __init__(
        self,
        name: str,
        frame: pd.DataFrame,
        target: str | None,
        options: FileSettings,
        notes: list[str],
    ) -> None:
        super().__init__(name, options, notes)
        self._frame, self.target = frame, target

    def _raw_batches(self, expected: Collection[object]) -> Iterator[pd.DataFrame]:
        yield self._frame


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
        if is_workbook(self.path, self._magic):
            self.spelling.stores_numbers = self.spelling.stores_fractions = True
            rows = sheet_rows(self.path, self.options.sheet, expected, self.notes)
            return grid_batches(rows, self.path, expected, BATCH_ROWS, self.notes)
        encoding = self.options.encoding or find_encoding(
            self.path, self.options.usual_encoding, self.notes
        )
        if is_json(self.path, encoding):
            self.spelling.stores_numbers = True
            return json_batches(self.path, encoding, BATCH_ROWS, self.notes)
        dialect = find_dialect(self.path, encoding, self.options.separator, expected)
        if dialect[0] == ";":  # The separator of countries that write a decimal comma.
            self.spelling.usual_decimal = None
        rows = delimited_rows(self.path, encoding, *dialect)
        return grid_batches(rows, self.path, expected, BATCH_ROWS, self.notes)
