"""Typed columns: what a model knows of each, their values in the form that atoms test, and their limits."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxlogic.data.inputs import InputRows
from jaxlogic.data.literals import GAPS, fold, parse_number, tidy
from jaxlogic.errors import InputError, listing, unknown_name

# The number of rows read from a file at a time.
BATCH_ROWS = 32_768
MAX_COLUMNS = 20_000
MAX_CLASSES = 1000
MAX_CELL = 10_000_000
# A category or a word that fewer rows have could single out a person, so it is neither stored nor
# printed. Ten is the usual floor in statistical disclosure control.
FEWEST_TO_NAME = 10
MAX_ROWS = 2**31 - 2**20  # Counts and slots are int32.


def check_width(columns: int, name: object) -> None:
    """Raises if a table has too many columns."""
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{name} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Select fewer."
        )


def check_length(rows: int, name: object) -> int:
    """Raises if a table has too many rows to train on. Returns their number."""
    if rows > MAX_ROWS:
        raise InputError(f"{name} has {rows:,} rows, and the limit is {MAX_ROWS:,}. Pass a sample.")
    return rows


Name = str | int | float
Label = str | int | float | bool  # A category or a class, as `plain` returns it.
Kind = Literal["number", "category", "boolean", "date", "text"]


@dataclass(frozen=True)
class Column:
    """A column as it was at training, which also says how its cells are read from any source.

    Attributes:
        name: Its label in the DataFrame, never a position.
        kind: How its values are read.
        categories: The values that at least ten rows have, the commonest first, and any that the
            user has named.
        zoned: Whether its dates had a time zone. They are then compared and printed in UTC.
        zone: The zone in which the hours and days of such dates are taken. None stands for UTC.
        percent: How `12%` was read, if it occurred: as `points` (12) or as a `fraction` (0.12).
        years: Whether ambiguous two-digit years were read as `past` or `future`.
        written: How its strings were parsed: `dmy` or `mdy` for dates, or the decimal mark for
            numbers.
        dtype: `float16` or `float32` if it had that type, in which its numbers are then compared.
        ordered: Whether it is an ordered categorical. `categories` then lists every category, in
            order.
        special: The numbers in it that are codes and not quantities, such as -9 for "no record".
        direction: 1 if the prediction may only rise with it, -1 if only fall, and otherwise 0.
        levels: If it is a column of numbers that takes only a few values, the common ones.
        median: That of its numbers, or the day of its median date.
        missing: The user's own spellings of a missing value.
        has_gaps: Whether any training row lacks its value.
        has_infinities: Whether any has an infinite one.
        bounds: Round limits well beyond its numbers. A number outside them is unlike any in training.
    """

    name: Name
    kind: Kind
    categories: tuple[Label, ...] = ()
    zoned: bool = False
    percent: str | None = None
    written: str | None = None
    dtype: str | None = None
    ordered: bool = False
    special: tuple[int | float, ...] = ()
    direction: int = 0
    years: str | None = None
    zone: str | None = None
    levels: tuple[int | float, ...] = ()
    median: int | float | str | None = None
    missing: tuple[str, ...] = ()
    has_gaps: bool = True
    has_infinities: bool = False
    bounds: tuple[float, ...] = ()

    @cached_property
    def known(self) -> dict[Label, Label]:
        """Maps each category to itself, so that an equal value of another type, such as 7.0, finds it."""
        return {label: label for label in self.categories}

    @cached_property
    def by_folded(self) -> dict[str, Label | None]:
        """What each `fold`ed text stands for: the commonest category that is spelt so, or a gap."""
        categories = {fold(as_written(label)): label for label in reversed(self.categories)}
        return dict.fromkeys(GAPS) | categories | dict.fromkeys(map(fold, self.missing))

    @cached_property
    def by_number(self) -> dict[int | float, Label]:
        """The categories that are numerals, by their number, unless two of them have the same one."""
        found: dict[int | float | None, list[Label]] = {}
        for label in self.categories:
            found.setdefault(parse_number(as_written(label), "."), []).append(label)
        return {n: own[0] for n, own in found.items() if n is not None and len(own) == 1}

    def label_of(self, value: Label) -> Label | None:
        """The category that a cell spells, or None for a gap. Any other value is returned as it is.

        Letter case, spacing and the cell's type are ignored, and so is the zero that a spreadsheet takes
        from a code.

        >>> column = Column("zip", "category", ("02134", "Other", "1.1"))
        >>> [column.label_of(value) for value in (2134.0, " OTHER", "n/a", "1.10")]
        ['02134', 'Other', None, '1.10']
        """
        if value in self.known:
            return self.known[value]
        text = tidy(as_written(value))
        if text in self.known:
            return text
        if (folded := fold(text)) in self.by_folded:
            return self.by_folded[folded]
        for number in (parse_number(text, mark) for mark in ".," if self.by_number):
            if number is None or (label := self.by_number.get(number)) is None:
                continue
            # As texts, the versions 1.1 and 1.10 differ.
            if number % 1 == 0 or not (isinstance(value, str) and isinstance(label, str)):
                return label
        return text if isinstance(value, str) else value


class Cells(NamedTuple):
    """One column's values.

    Numbers keep their own type, dates are `datetime64[us]`, texts are Python strings, and
    categories and booleans are positions in `labels`. A missing cell's value means nothing.
    """

    values: np.ndarray
    missing: np.ndarray
    labels: tuple[Label, ...] = ()

    def take(self, rows: np.ndarray | slice) -> "Cells":
        """The cells at these positions."""
        return Cells(self.values[rows], self.missing[rows], self.labels)

    def among(self, numbers: Iterable[int | float]) -> np.ndarray:
        """A mask of the cells that equal one of `numbers`, compared in the column's dtype."""
        mask = np.zeros(len(self.values), bool)
        for number in numbers:
            mask |= self.values == number
        return mask & ~self.missing

    def codes(self, labels: Iterable[Label]) -> list[int]:
        """The integer code of each label. An unseen label gets -2, which matches no cell."""
        known = {label: code for code, label in enumerate(self.labels)}
        return [known.get(label, -2) for label in labels]


@dataclass(frozen=True)
class Table:
    """Rows in typed columns, with the frame that they came from and any inputs of `WithInputs`."""

    columns: Mapping[Name, Cells]
    frame: pd.DataFrame
    inputs: InputRows | None = None

    @classmethod
    def empty(cls) -> "Table":
        """A table without rows or columns."""
        return cls({}, pd.DataFrame())

    def __len__(self) -> int:
        return len(self.frame)

    def take(self, rows: np.ndarray | slice) -> "Table":
        """The rows at these positions."""
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        columns = {name: cells.take(rows) for name, cells in self.columns.items()}
        return Table(
            columns, self.frame.iloc[rows], None if self.inputs is None else self.inputs[rows]
        )

    def with_texts(self, texts: Mapping[Name, Sequence[str]]) -> "Table":
        """The rows with other texts in some columns."""
        columns, frame = dict(self.columns), self.frame.copy(deep=False)
        for name, given in texts.items():
            values = frame[name] = np.array(given, object)
            columns[name] = Cells(values, values == "")
        return replace(self, columns=columns, frame=frame)


def as_written(label: object) -> str:
    """A value as it would appear in a text file, where 7.0 is written as 7."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def plain(value: object) -> Label:
    """Converts a label or name to a Python string, number or bool. Other types become strings."""
    if isinstance(value, np.floating):
        return float(str(value))  # A float32 0.1 is 0.1, not 0.10000000149.
    if isinstance(value, np.bool_ | np.integer | np.str_):
        return value.item()
    return value if isinstance(value, str | int | float) else str(value)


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
