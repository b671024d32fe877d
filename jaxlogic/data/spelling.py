"""Parses columns of strings into numbers, dates, booleans and categories."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from jaxlogic.data.dates import check_zones, date_order, looks_like_date, parse_dates, short_years
from jaxlogic.data.identifiers import is_named_as_code
from jaxlogic.data.literals import (
    IN_DOUBT,
    LOOSE_TRUTHS,
    TRUTHS,
    TYPED_GAPS,
    decimal_marks,
    fold,
    parse_number,
    tidy,
)
from jaxlogic.data.table import FEWEST_TO_NAME, Column, Kind, Name, as_written, plain
from jaxlogic.errors import InputError

_PLAIN_NUMBER = r"-?(?:[0-9]{1,15}\.[0-9]*|\.[0-9]+|[0-9]{1,18})(?:[eE][-+]?[0-9]{1,3})?"
_CODE = r"\s*(?:0[0-9]+|[0-9]{19,})\s*"
_POSTCODE = re.compile(r"(?:^|[^a-z])(?:zip|plz|(?:zip|post|postal)[^a-z]?code)(?:$|[^a-z])")
# The number of values that are inspected to guess a column's kind or decimal mark.
_SAMPLE_VALUES = 2000
_MOSTLY = 0.9  # A column is of numbers or dates if this share of its distinct values are.
_LEAST_CODE_SHARE = 0.01  # Fewer rows with a leading zero are slips among numbers, and not codes.
_LARGEST_FRACTION = 2  # A column with a larger median holds percentage points, and not fractions.


def is_written(values: pd.Series) -> bool:
    """Whether all the non-missing values of a column are strings."""
    if values.dtype == object:
        return pd.api.types.infer_dtype(values, skipna=True) == "string"
    return isinstance(values.dtype, pd.StringDtype) or (
        isinstance(values.dtype, pd.ArrowDtype) and values.dtype.kind == "U"
    )


def without_gaps(values: pd.Series, spellings: Collection[str]) -> pd.Series:
    """A column of any type, in which the cells that are spelt in one of these ways are missing."""
    if not spellings:
        return values
    if values.dtype.kind in "iuf":
        gaps: list[object] = [parse_number(text, ".") for text in spellings]
    else:
        folded = set(map(fold, spellings))
        gaps = [value for value in values.dropna().unique() if fold(as_written(value)) in folded]
    is_gap = values.isin([gap for gap in gaps if gap is not None])
    return values.mask(is_gap) if is_gap.any() else values


@dataclass
class Spelling:
    """Parses one source's strings, and remembers the formats that it detects for later batches.

    A format is taken from the user's option, or else from the source's own values, or else from training.

    Attributes:
        decimal: The decimal mark, if the user gave it.
        date_order: `dmy` or `mdy`, if the user gave it.
        percent: `points` or `fraction`, if the user gave it.
        years: `past` or `future`, if the user gave it.
        missing: Further spellings of a missing value.
        shown_decimal: The decimal mark that the source's other columns show.
        usual_decimal: The decimal mark to assume if nothing else settles it. With None, that is an error.
        stores_numbers: Whether the source has typed numbers, as JSON and xlsx do. These arrive as
            strings made by `stored_number`.
        stores_fractions: Whether `85%` is how the source displays the number 0.85, as a workbook does.
    """

    decimal: str | None = None
    date_order: str | None = None
    percent: str | None = None
    years: str | None = None
    missing: tuple[str, ...] = ()
    shown_decimal: str | None = None
    usual_decimal: str | None = "."
    stores_numbers: bool = False
    stores_fractions: bool = False
    notes: list[str] = field(default_factory=list)
    _percents: dict[object, str] = field(default_factory=dict)
    _years: dict[object, str] = field(default_factory=dict)
    _formats: dict[object, str] = field(default_factory=dict)

    def column(self, name: Name, kind: Kind) -> Column:
        """A column with the formats in which this source has written it."""
        return Column(
            name,
            kind,
            percent=self._percents.get(name, self.percent if kind == "number" else None),
            years=self._years.get(name),
            written=self._formats.get(name),
            missing=self.missing,
        )

    def survey(self, columns: Iterable[pd.Series]) -> None:
        """Sets `shown_decimal`, if the unambiguous numbers in these columns agree on one mark."""
        marks: set[str] = set()
        for values in columns:
            texts = self._present(values.iloc[:_SAMPLE_VALUES].dropna().unique())[:200]
            if all(_is_number(text) for text in texts):
                marks |= decimal_marks(texts)
        if len(marks) == 1:
            self.shown_decimal = marks.pop()

    def guess(self, values: pd.Series, fewest_numbers: int = 1) -> Kind:
        """The kind of a column of strings: number, date, boolean or else category.

        A few stray words do not make a column of numbers or dates categorical. `read` refuses them.
        """
        counts = values.value_counts(sort=False)
        first = self._present(counts.index[:_SAMPLE_VALUES])
        if not first or _POSTCODE.search(str(values.name).casefold()):
            return "category"
        if all(text.casefold() in TRUTHS for text in first):
            return "boolean"
        for kind, fits in (("number", _is_number), ("date", looks_like_date)):
            strays = {text for text in first if not fits(text)}
            if len(strays) > (1 - _MOSTLY) * len(first) and not _are_few_rows(strays, counts):
                continue
            if kind == "date":
                return "date"
            is_code = (strays and is_named_as_code(values.name)) or _holds_codes(counts)
            return "category" if is_code or len(counts) < fewest_numbers else "number"
        return "category"

    def read(self, values: pd.Series, column: Column, *, fitted: bool) -> pd.Series:
        """Converts a column of strings to the column's kind. Raises at a cell that cannot be parsed.

        `fitted` says that `column` comes from a trained model.
        """
        codes, distinct = pd.factorize(without_gaps(values, (*self.missing, *column.missing)))
        texts = pd.Series(distinct, dtype="string")
        if column.kind == "category":
            typed = pd.Series([column.label_of(text) for text in texts], dtype=object)
            typed = typed.astype("string") if is_written(typed) else typed
        else:
            if column.kind == "number":
                typed = self._numbers(texts, column, fitted)
            elif column.kind == "date":
                typed = self._dates([tidy(text) for text in texts], column, fitted)
            else:
                typed = pd.Series([LOOSE_TRUTHS.get(fold(text)) for text in texts], dtype="boolean")
            for at in np.flatnonzero(typed.isna()):
                if self._present([texts.iloc[at]]):
                    raise _stray_cell(values, int(np.argmax(codes == at)), column, fitted)
        return pd.Series(typed.array.take(codes, allow_fill=True), values.index, name=values.name)

    def _present(self, texts: Iterable[str]) -> list[str]:
        gaps = TYPED_GAPS | set(map(fold, self.missing))
        return [text for text in map(tidy, texts) if text.casefold() not in gaps]

    def _numbers(self, texts: pd.Series, column: Column, fitted: bool) -> pd.Series:
        is_plain = texts.str.fullmatch(_PLAIN_NUMBER)
        mark = self._decimal_mark(texts[texts.str.contains("[.,]")], column)
        if mark == "." and is_plain.all():
            whole = texts.str.fullmatch("-?[0-9]+").all()
            return texts.astype("Int64") if whole else texts.astype("float64")
        present, percent = self._present(texts), "points"
        if any("%" in text for text in present):
            percent = self._percents[column.name] = self._percent(column, fitted)
        parsed = {text: parse_number(text, mark, percent) for text in present}
        if self.stores_numbers:
            parsed |= {
                text: parse_number(text, ".", percent) for text in present if parsed[text] is None
            }
        numbers = [parsed.get(tidy(text)) for text in texts]
        whole = all(isinstance(n, int) and abs(n) < 2**63 for n in numbers if n is not None)
        return pd.Series(numbers, dtype="Int64" if whole else "float64")

    def _percent(self, column: Column, fitted: bool) -> str:
        """Whether `12%` is 12 `points`, or the `fraction` 0.12."""
        if known := self.percent or column.percent:
            return known
        if self.stores_fractions and abs(float(column.median or 0)) <= _LARGEST_FRACTION:
            return "fraction"
        if not fitted:
            return "points"
        raise InputError(
            f"Column {column.name!r} has percent signs here, but had none at training. "
            "Pass --percent points if 12% stands for 12, or --percent fraction for 0.12."
        )

    def _decimal_mark(self, marked: pd.Series, column: Column) -> str:
        """The decimal mark of a column, of which these distinct cells have a point or a comma."""
        mark = self.decimal or self._formats.get(column.name)
        if not mark and len(shown := decimal_marks(_telling_cells(marked))) == 1:
            mark = shown.pop()
        if mark:
            return self._formats.setdefault(column.name, mark)
        if mark := self.shown_decimal or column.written:
            return self._formats.setdefault(column.name, mark) if len(marked) else mark
        unclear = next(filter(_is_number, map(tidy, marked)), None)
        if self.usual_decimal or unclear is None:
            return self.usual_decimal or "."
        raise InputError(
            f"Column {column.name!r} holds numbers such as {unclear!r}, and it is unclear which "
            "mark is the decimal one. Pass --decimal . or --decimal ,"
        )

    def _dates(self, texts: list[str], column: Column, fitted: bool) -> pd.Series:
        order = self.date_order or self._formats.get(column.name)
        if order := order or date_order(texts, column.name, column.written):
            self._formats[column.name] = order
        years = self.years or column.years or self._years.get(column.name)
        if years := years or short_years(texts, column.name, self.notes):
            self._years[column.name] = years
        check_zones(texts, column.name)
        return parse_dates(texts, order, years, finds_zone=not column.zoned)


def _is_number(text: str) -> bool:
    return any(parse_number(text, mark) is not None for mark in ".,")


def _telling_cells(marked: pd.Series) -> Iterable[str]:
    """Enough of the cells with a point or a comma to show the decimal mark. `1,234` shows nothing."""
    return map(tidy, marked[~marked.str.fullmatch(r"\D*[1-9][0-9]{0,2}[.,][0-9]{3}\D*")][:50])


def _are_few_rows(strays: set[str], counts: pd.Series) -> bool:
    """Whether some values are slips in a column of few values, such as ratings."""
    if len(strays) >= min(len(counts) / 2, FEWEST_TO_NAME):
        return False
    rows = counts[[tidy(text) in strays for text in counts.index]].sum()
    return bool(rows < min(FEWEST_TO_NAME, counts.sum() / 20))


def _holds_codes(counts: pd.Series) -> bool:
    """Whether numerals with these frequencies are codes, as their leading zeros or their length show."""
    texts = pd.Series(counts.index, dtype="string")
    rows = counts.to_numpy()[texts.str.fullmatch(_CODE).to_numpy(bool)].sum()
    return bool(
        rows >= _LEAST_CODE_SHARE * counts.sum() or (rows and texts.str.len().nunique() == 1)
    )


def _stray_cell(values: pd.Series, at: int, column: Column, fitted: bool) -> InputError:
    other = (
        "" if fitted else " If the column holds codes, give it the type `category` (--category)."
    )
    return InputError(
        f"Column {column.name!r} holds {column.kind}s, but {values.index.name or 'row'} "
        f"{plain(values.index[at])} has {values.iloc[at]!r}. Correct the cell, or, if it stands for a "
        f"missing value, leave it empty or name it with --missing.{other}"
    )


def commonest_spellings(counts: pd.Series, form: Callable[[str], str]) -> dict[str, str]:
    """Maps each rarer spelling of a value to its most frequent spelling.

    `counts` holds the frequency of each value. Two strings spell the same value if `form` gives the
    same result for both.
    """
    first: dict[str, str] = {}
    ordered = counts[counts > 0].sort_values(ascending=False, kind="stable").index
    spelt = {text: first.setdefault(form(text), text) for text in ordered if isinstance(text, str)}
    return {text: common for text, common in spelt.items() if text != common}


def as_stored(texts: pd.Series) -> pd.Series:
    """Undoes `stored_number`, for a column of strings that is not read as numbers."""
    return texts.str.replace(f"^({IN_DOUBT})e0$", r"\1", regex=True)
