"""The columns that a model was fitted on, how later frames are read, and which cells are new to it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxlogic.data.dates import some_times
from jaxlogic.data.frames import Corpus, InMemory, TableLike, as_frame, is_texts, numpy_twin
from jaxlogic.data.inputs import InputRows, inputs_part
from jaxlogic.data.literals import stored_number
from jaxlogic.data.spelling import Spelling, is_written, without_gaps
from jaxlogic.data.table import MAX_CELL, Cells, Column, Name, Table, as_written, plain
from jaxlogic.data.tokens import WORD_RULES, WordRules
from jaxlogic.errors import InputError, listing, unknown_name

IDENTIFIER = "it is an identifier; to use it, give it the type `category` (--category)"


@dataclass(frozen=True)
class Schema:
    """The training frame's layout.

    Attributes:
        names: Every column, in order.
        columns: The columns that the model reads.
        left_out: The others, each with the reason.
        named: Whether the names are the user's. If not, later columns are taken in order.
        word_rules: How its texts are split into words.
        groups: The identifier from which the rows' groups are taken, if there is one.
        inputs: If the rows came as `WithInputs`, the `layout` of their inputs.
    """

    names: tuple[Name, ...]
    columns: tuple[Column, ...]
    left_out: tuple[tuple[Name, str], ...]
    named: bool
    word_rules: WordRules = WORD_RULES
    groups: Name | None = None
    inputs: str | None = None

    @property
    def identifiers(self) -> tuple[Name, ...]:
        """The columns that are left out because they name people or number the rows."""
        return tuple(name for name, reason in self.left_out if reason == IDENTIFIER)

    @property
    def texts(self) -> tuple[Name, ...]:
        """The names of the text columns."""
        return tuple(column.name for column in self.columns if column.kind == "text")

    def column(self, name: object, what: str = "column") -> Column:
        """Looks up a column by name. Names are compared as strings, because settings store them so."""
        known = {str(column.name): column for column in self.columns}
        if reason := {str(other): why for other, why in self.left_out}.get(str(name)):
            raise InputError(f"The {what} {name!r} is left out, as {reason}. Do not name it.")
        if str(name) not in known:
            raise unknown_name(what, name, known)
        return known[str(name)]

    def frame(self, X: TableLike, owner: str) -> pd.DataFrame:
        """Converts `X` to a frame, and raises unless it has the training columns in the same order."""
        frame, named = as_frame(X)
        if is_texts(X) and len(self.names) == 1 and self.columns and self.columns[0].kind != "text":
            raise InputError(f"X is a flat list, but {owner} was fitted on a table. Pass a table.")
        if not (named and self.named):
            if frame.shape[1] != len(self.names):
                raise InputError(
                    f"X has {frame.shape[1]} features, but {owner} is expecting {len(self.names)} "
                    f"features as input: {listing(self.names)}."
                )
            return frame.set_axis(list(self.names), axis=1)
        given = tuple(frame.columns.tolist())
        if given == self.names:
            return frame
        # The wording is scikit-learn's, which its users search for and its checks expect.
        message = "The feature names should match those that were passed during fit.\n"
        unseen, lacking = set(given) - set(self.names), set(self.names) - set(given)
        for title, names in (
            ("Feature names unseen at fit time", unseen),
            ("Feature names seen at fit time, yet now missing", lacking),
        ):
            if names:
                message += f"{title}:\n" + "".join(f"- {n}\n" for n in sorted(names, key=str)[:12])
        if not unseen and not lacking:
            message += "Feature names must be in the same order as they were in fit.\n"
        raise InputError(f"{message}Pass the columns {listing(self.names)}, in that order.")

    def corpus(self, X: TableLike, owner: str) -> InMemory:
        """The `frame` of `X`, with any inputs that the model reads. Raises if those are unlike training's."""
        inputs = inputs_part(X) if self.inputs else None
        if self.inputs and inputs and _kinds_of(inputs.layout) != _kinds_of(self.inputs):
            raise InputError(
                f"Each row's inputs were {self.inputs} at training, but here they are {inputs.layout}. "
                "Prepare them in the same way."
            )
        return InMemory(self.frame(X, owner), inputs)

    def check_has_inputs(self, table: Table) -> None:
        """Raises if the backbone is to read rows that lack their inputs."""
        if self.inputs and table.inputs is None:
            raise InputError(
                "This model's backbone reads inputs beside the table. Pass WithInputs(table, inputs), "
                "as you did to fit it."
            )

    def rows(self, corpus: Corpus, positions: np.ndarray) -> Table:
        """Reads the rows at these positions."""
        inputs = None if corpus.inputs is None else corpus.inputs[positions]
        return self.read(corpus.take(positions), inputs)

    def read(self, frame: pd.DataFrame, inputs: InputRows | None = None) -> Table:
        """Converts the columns that the model uses to typed cells."""
        known = _single_row_cells(frame, self.columns) if len(frame) == 1 else {}
        columns = {c.name: known.get(c.name) or read_cells(frame[c.name], c) for c in self.columns}
        # The user's own atoms and backbone read the frame, and should meet the same categories.
        for column in (c for c in self.columns if c.kind == "category" and c.name not in known):
            if _is_respelt(frame[column.name], column):
                frame = frame.copy(deep=False)
                frame[column.name] = _respelt(frame[column.name], column, columns[column.name])
        return Table(columns, frame, inputs)


def _kinds_of(layout: str) -> str:
    """A layout of inputs without the widths of its types, as float32 and float64 may stand for each other."""
    return re.sub(r"(?:u|b)?(int|float)\d+\[", r"\1[", layout)


def _single_row_cells(frame: pd.DataFrame, columns: Iterable[Column]) -> dict[Name, Cells]:
    """A fast path for a one-row frame: converts its numbers and its known string categories.

    Extracting the columns one at a time with pandas would take longer than explaining the row.
    """
    dtypes = frame.dtypes.tolist()
    # `iloc` is the quicker, but without a column of strings it would cast all numbers to one type.
    has_strings = any(isinstance(dtype, pd.StringDtype) for dtype in dtypes)
    values = frame.iloc[0].tolist() if has_strings else frame.to_numpy(object)[0]
    row = dict(zip(frame.columns.tolist(), zip(values, dtypes, strict=True), strict=True))
    found, present = {}, np.zeros(1, bool)
    for column in columns:
        value, dtype = row[column.name]
        is_number = isinstance(dtype, np.dtype) and dtype.kind in "iuf"
        if column.kind == "number" and is_number and not column.missing:
            found[column.name] = Cells(
                np.array([value], dtype), present if value == value else ~present
            )
        elif column.kind == "category" and isinstance(value, str) and value in column.known:
            found[column.name] = Cells(np.zeros(1, np.int32), present, (value,))
    return found


def read_cells(values: pd.Series, column: Column) -> Cells:
    """One column's values, in the form that atoms test."""
    values = numpy_twin(values)
    if column.kind == "text":
        return _text_cells(values)
    if column.kind == "category":
        return _category_cells(values, column)
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object)
    if values.dtype == object:
        values = values.infer_objects()
    if values.dtype == object and column.kind != "date":
        values = values.map(_as_text, na_action="ignore").astype("string")
    if is_written(values):
        values = Spelling(stores_numbers=True).read(values, column, fitted=True)
    values = without_gaps(values, column.missing)
    missing = np.asarray(pd.isna(values.array))
    if column.kind == "date":
        return Cells(_dates(values, missing, column), missing)
    if missing.all():
        return Cells(np.zeros(len(values), np.int8), missing)
    if values.dtype.kind not in "biufO":
        raise _wrong_type(values, column)
    numpy_dtype = getattr(values.dtype, "numpy_dtype", values.dtype)
    if isinstance(values.dtype, np.dtype):
        numbers = values.to_numpy()
    else:
        numbers = values.to_numpy(
            dtype=float if numpy_dtype.kind == "O" else numpy_dtype, na_value=0
        )
    if numbers.dtype.kind == "f":
        missing = missing | np.isnan(numbers)
    if column.kind == "number":
        return Cells(numbers.astype(np.int8) if numpy_dtype.kind == "b" else numbers, missing)
    if numpy_dtype.kind != "b" and not np.isin(numbers[~missing], (0, 1)).all():
        raise _wrong_type(values, column)
    return Cells((numbers == 1).astype(np.int8), missing, (False, True))


def _dates(values: pd.Series, missing: np.ndarray, column: Column) -> np.ndarray:
    if missing.all():
        return np.zeros(len(values), "datetime64[us]")
    if values.dtype.kind not in "MO":
        raise _wrong_type(values, column)
    try:
        dates = pd.DatetimeIndex(pd.to_datetime(values, utc=column.zoned))
    except (TypeError, ValueError):
        raise _wrong_type(values, column) from None
    # A time without a zone can stand only for one in UTC. In any other zone it could be read in two ways.
    first = values.iloc[missing.argmin()]
    has_zone = getattr(first, "tzinfo", None) is not None
    if column.zoned and not has_zone and column.zone not in (None, "UTC"):
        raise InputError(
            f"Column {column.name!r} had the time zone {column.zone} at training, and has none here. "
            "Add the zone, with `dt.tz_localize` or as an offset after each time."
        )
    if has_zone and not column.zoned and any(t.utcoffset() for t in some_times(values.dropna())):
        raise InputError(
            f"Column {column.name!r} had no time zone at training, and has one here. Convert it to the "
            "zone of the training times, and then remove the zone."
        )
    return dates.tz_localize(None).to_numpy().astype("datetime64[us]")


def _text_cells(values: pd.Series) -> Cells:
    missing = np.asarray(pd.isna(values.array))
    texts = values.to_numpy(dtype=object, copy=True)
    texts[missing] = ""
    for at in [at for at, text in enumerate(texts) if not isinstance(text, str)]:
        is_bytes = isinstance(texts[at], bytes)
        texts[at] = texts[at].decode("utf-8", "replace") if is_bytes else as_written(texts[at])
    if max(map(len, texts), default=0) > MAX_CELL:
        raise InputError(
            f"Column {values.name!r} has a text of more than {MAX_CELL:,} characters, which is the "
            "limit. Shorten it, or split it over rows."
        )
    return Cells(texts, missing)


def _category_cells(values: pd.Series, column: Column) -> Cells:
    try:
        codes, distinct = values.array.factorize()
    except TypeError:
        raise _wrong_type(values, column) from None
    labels = [column.label_of(plain(label)) for label in distinct]
    merged = {
        label: at for at, label in enumerate(dict.fromkeys(x for x in labels if x is not None))
    }
    positions = np.array([*(merged.get(x, -1) for x in labels), -1], np.int32)[codes]  # type: ignore[arg-type]
    return Cells(positions, positions < 0, tuple(merged))


def _as_text(value: object) -> str:
    """A cell of a column that mixes strings and numbers."""
    return value if isinstance(value, str) else stored_number(str(value))


def _is_respelt(values: pd.Series, column: Column) -> bool:
    """Whether some cell spells a known category in another way."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return False
    distinct = numpy_twin(values).dropna().unique()
    others = (value for value in map(plain, distinct) if value not in column.known)
    return any(column.label_of(value) in column.known for value in others)


def _respelt(values: pd.Series, column: Column, cells: Cells) -> pd.Series:
    """A category column as the user gave it, but with each known category spelt as in training."""
    labels = np.array([*map(column.known.get, cells.labels), None], object)[cells.values]
    spelt = np.where(pd.isna(labels), values.to_numpy(object), labels)
    return pd.Series(spelt, values.index, name=values.name).infer_objects()


def _wrong_type(values: pd.Series, column: Column) -> InputError:
    return InputError(
        f"Column {column.name!r} was of kind {column.kind} at training, but now holds values such "
        f"as {values.dropna().iloc[0]!r}. Convert it, or check that it is the same column."
    )


def new_value_mark(column: Column) -> str:
    """The mark of a row whose category the model does not know. It keeps no rare ones."""
    return f"{column.name} has a value that training saw rarely or never"


def first_gap_mark(column: Column) -> str:
    """The mark of a row that lacks a value which every training row had."""
    return f"{column.name} is missing, which it never was in training"


def out_of_range_mark(column: Column) -> str:
    """The mark of a row whose number lies beyond the column's `bounds`, as one in another unit may."""
    return f"{column.name} is far outside its range in training"


def is_unseen(column: Column, cells: Cells) -> np.ndarray:
    """Marks the cells whose category the model does not know."""
    if column.kind != "category":
        return np.zeros(len(cells.values), bool)
    return np.array([*(label not in column.known for label in cells.labels), False])[cells.values]


def is_gap(column: Column, cells: Cells) -> np.ndarray:
    """Marks the missing cells. A text is also missing if it is blank."""
    if column.kind == "text":
        return np.array([not text.strip() for text in cells.values], bool)
    return cells.missing


def unfamiliar_cells(columns: Iterable[Column], table: Table) -> dict[str, np.ndarray]:
    """Each mark that any row gets, with a mask of its rows."""
    marks = {}
    for column in columns:
        cells = table.columns[column.name]
        if column.kind == "category":
            marks[new_value_mark(column)] = is_unseen(column, cells)
        if not column.has_gaps:
            marks[first_gap_mark(column)] = is_gap(column, cells)
        if column.bounds:
            values, (low, high) = cells.values.astype(np.float64), column.bounds
            is_outside = (
                ((values < low) | (values >= high)) & ~cells.missing & ~cells.among(column.special)
            )
            marks[out_of_range_mark(column)] = is_outside & (
                np.isfinite(values) | (not column.has_infinities)
            )
    return {mark: rows for mark, rows in marks.items() if rows.any()}
