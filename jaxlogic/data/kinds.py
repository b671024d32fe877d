"""What a fit learns of each column: its kind, how it is read, its special codes and its usual values."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxlogic.config.settings import Auto
from jaxlogic.data.dates import some_times, zone_of
from jaxlogic.data.frames import numpy_twin
from jaxlogic.data.identifiers import is_identifier, is_named_as_id
from jaxlogic.data.literals import GAPS, fold
from jaxlogic.data.schema import IDENTIFIER, Schema
from jaxlogic.data.spelling import Spelling, commonest_spellings, is_written, without_gaps
from jaxlogic.data.table import (
    FEWEST_TO_NAME,
    Cells,
    Column,
    Kind,
    Name,
    Table,
    as_written,
    check_width,
    plain,
)
from jaxlogic.data.tokens import is_unspaced, tokenise
from jaxlogic.errors import InputError, listing, unknown_name, warn_all

# A column of numeric strings with fewer distinct values than this may hold codes, so it stays
# categorical.
MANY_NUMERALS = 25
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal"], "number"),
    **dict.fromkeys(["datetime64", "datetime", "date"], "date"),
    **dict.fromkeys(["string", "categorical", "mixed", "mixed-integer", "empty"], "category"),
    **dict.fromkeys(["bytes", "interval", "period", "time"], "category"),
    "boolean": "boolean",
}


class LeftOut(Exception):
    """Raised for a column that cannot give any atoms. The message says why."""


def is_free_text(values: pd.Series) -> bool:
    """Whether a column of strings holds varied sentences, and not labels or codes."""
    sample = values.iloc[:: max(1, len(values) // 2000)].dropna()
    distinct = sample.unique()
    if len(distinct) < 20 or len(distinct) < len(sample) / 3:
        return False
    words = [
        [token for token in tokenise(text[:200]) if token.isalpha()] for text in distinct[:200]
    ]
    # Hex codes also split into several tokens, so count only words that spaces separate. In scripts
    # without spaces, two characters count as one word.
    spaced = [
        min(len(w), len(text.split())) + sum(map(is_unspaced, w)) / 2
        for w, text in zip(words, distinct, strict=False)
    ]
    return bool(np.mean(spaced) >= 4)


def gaps_among(counts: pd.Series) -> list[str]:
    """Those of a column's distinct values that spell a missing value."""
    texts = [text for text in counts.index if isinstance(text, str)]
    gaps = [text for text in texts if text.strip().casefold() in GAPS]
    others = [text.strip() for text in texts if text not in gaps]
    # Among codes such as DE and FR, or EU and APAC, NA is Namibia or North America.
    codes = sum(bool(re.fullmatch("[A-Z]{2,5}", text)) for text in others)
    is_among_codes = codes > 0.8 * len(others) and any(len(text) == 2 for text in others)
    return [text for text in gaps if not (is_among_codes and text.strip() == "NA")]


def describe_text(values: pd.Series) -> Column:
    """A column of free text. An empty text is its gap."""
    has_gaps = any(pd.isna(text) or not str(text).strip() for text in values)
    return Column(plain(values.name), "text", has_gaps=has_gaps)


def _describe_categories(values: pd.Series, counts: pd.Series, spelling: Spelling) -> Column:
    """A column of categories, of which only the common ones are kept.

    The values of a pandas categorical are the user's own list. Any others are read as people write them.
    """
    name, dtype = plain(values.name), values.dtype
    if not isinstance(dtype, pd.CategoricalDtype):
        counts = counts.drop(gaps_among(counts))
        if len(counts) > 1 and counts.max() > 1:
            respelt = commonest_spellings(counts, fold)
            labels = [respelt.get(value, value) for value in counts.index]
            counts = counts.groupby(pd.Index(labels, object), sort=False).sum()
    column = replace(spelling.column(name, "category"), has_gaps=bool(counts.sum() < len(values)))
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        return replace(column, categories=tuple(map(plain, dtype.categories)), ordered=True)
    common = counts[counts >= FEWEST_TO_NAME].sort_values(ascending=False, kind="stable")
    return replace(column, categories=tuple(map(plain, common.index)))


def _parsed(values: pd.Series, spelling: Spelling) -> tuple[pd.Series, Kind]:
    """A column of strings, or of strings and numbers, with its numbers or dates parsed; and its kind."""
    texts = values if is_written(values) else values.map(as_written, na_action="ignore")
    kind = spelling.guess(texts, fewest_numbers=MANY_NUMERALS)
    if kind in ("number", "date"):
        return spelling.read(texts, Column(plain(values.name), kind), fitted=False), kind
    return values, "text" if is_written(values) and is_free_text(values) else "category"


def describe_column(values: pd.Series, spelling: Spelling, finds_identifier: bool = True) -> Column:
    """Gives a training column its kind and its reading, or raises `LeftOut`."""
    name = plain(values.name)
    found = pd.api.types.infer_dtype(values, skipna=True)
    if found == "complex":
        raise InputError(f"Complex data not supported: split column {name!r} into real columns.")
    if found not in _KINDS:
        raise LeftOut(f"its type, {values.dtype}, has no atoms; convert it to numbers to use it")
    try:
        values = without_gaps(values, spelling.missing)
        counts = values.value_counts(sort=False)
        hash(tuple(counts.index) if values.dtype == object else None)
    except TypeError:
        raise LeftOut("it holds lists or objects; spread them over columns to use it") from None
    counts = counts[counts > 0]
    if counts.empty:
        raise LeftOut("it has no values")
    if len(counts) == 1 and counts.iloc[0] == len(values):
        raise LeftOut("it has one value")

    kind = _KINDS[found]
    if found in ("string", "mixed", "mixed-integer"):
        values, kind = _parsed(values, spelling)
    if kind == "text":
        spelling.notes.append(
            f"Column {name!r} looks like free text, and is read as text. Declare it with "
            "text_columns or --text to confirm that, or drop it."
        )
        return describe_text(values)
    if finds_identifier and names_rows(values):
        raise LeftOut(IDENTIFIER)
    if kind == "number" and is_named_as_id(name) and (values.dropna() % 1 == 0).all():
        kind, counts = "category", values.dropna().map(int).value_counts(sort=False)
    if kind == "category":
        return _describe_categories(values, counts, spelling)
    zoned = kind == "date" and getattr(values.dropna().iloc[0], "tzinfo", None) is not None
    dtype = str(getattr(values.dtype, "numpy_dtype", values.dtype))
    return replace(
        spelling.column(name, kind),
        zoned=zoned,
        zone=zone_of(some_times(values.dropna())) if zoned else None,
        dtype=dtype if dtype in ("float16", "float32") else None,
        has_gaps=bool(values.isna().any()),
        has_infinities=values.dtype.kind == "f" and bool(np.isinf(values).any()),
    )


def names_rows(values: pd.Series, by_name_alone: bool = False) -> bool:
    """Whether a column of any type is an identifier. A pandas categorical never is, nor is free text."""
    found = pd.api.types.infer_dtype(values, skipna=True)
    if found == "string":
        return not is_free_text(values) and is_identifier(values, by_name_alone)
    if found in ("integer", "floating", "decimal"):
        return is_identifier(pd.to_numeric(values), by_name_alone)
    return found == "bytes" and is_identifier(values.map(repr, na_action="ignore"), by_name_alone)


class Declared(NamedTuple):
    """What is known of a training frame besides its cells.

    Attributes:
        named: Whether the names of its columns are the user's.
        texts: The columns that the user declared as text.
        spelling: If it comes from a file, what read that file.
        identifiers: The columns that name people or rows, if they were looked for before rows were held
            out.
    """

    named: bool = True
    texts: Collection[Name] = ()
    spelling: Spelling | None = None
    identifiers: Collection[Name] | None = None


def find_schema(frame: pd.DataFrame, declared: Declared) -> tuple[Schema, list[str]]:
    """Gives each column of a training frame its kind. Also returns what deserves a warning."""
    if frame.shape[1] == 0:
        raise InputError(
            f"X has 0 feature(s) (shape={frame.shape}) while a minimum of 1 is required. "
            "Pass at least one column besides the target."
        )
    check_width(frame.shape[1], "X")
    for name in declared.texts:
        if name not in list(frame.columns):
            raise unknown_name("text column", name, frame.columns)
    spelling = replace(declared.spelling or Spelling(), notes=[])
    columns, left_out = [], []
    for name, values in frame.items():
        if name in declared.texts:
            columns.append(describe_text(values))
        elif name in (declared.identifiers or ()):
            left_out.append((plain(name), IDENTIFIER))
        else:
            try:
                columns.append(
                    describe_column(numpy_twin(values), spelling, declared.identifiers is None)
                )
            except LeftOut as reason:
                left_out.append((plain(name), str(reason)))
    names = tuple(map(plain, frame.columns))
    return Schema(names, tuple(columns), tuple(left_out), declared.named), spelling.notes


def left_out_notes(left_out: Iterable[tuple[Name, str]]) -> list[str]:
    """Tells which columns are left out, in one note for each reason."""
    by_reason: dict[str, list[Name]] = {}
    for name, reason in left_out:
        by_reason.setdefault(reason, []).append(name)
    return [
        f"Column {names[0]!r} is left out: {reason}."
        if len(names) == 1
        else f"{len(names):,} columns are left out, each because {reason}: {listing(names, 8)}."
        for reason, names in by_reason.items()
    ]


# Common placeholder values: 97, 98, 99, 997, 998, 999 and so on.
_NINES = [10**digits - last for digits in range(2, 10) for last in (1, 2, 3)]


NO_CODES = "none"
_FEWEST_LEVELS = 8  # Among fewer distinct numbers, none stands out from the others.
_LEAST_SHARE = 0.01  # A code that fewer rows have is noticed only if another column shows it too.


def read_code(written: str) -> tuple[str | None, int | float | None]:
    """Parses an entry of `atoms.special` into its column (None for all) and its number (None for `none`).

    >>> read_code("-9"), read_code("a=b=0.5"), read_code("a=none")
    ((None, -9), ('a=b', 0.5), ('a', None))
    """
    column, equals, text = written.rpartition("=")
    name = column if equals else None
    if text.strip().casefold() == NO_CODES:
        return name, None
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(
            f"The special value {written!r} is no number. Write -9, COLUMN=-9 or none, and repeat the "
            "option for each code. For words that stand for a gap, use --missing."
        )
    return name, int(number) if number.is_integer() else number


def _with_more(schema: Schema, codes: Mapping[Name, Iterable[int | float]]) -> Schema:
    columns = (
        replace(c, special=tuple(sorted({*c.special, *codes.get(c.name, ())})))
        for c in schema.columns
    )
    return replace(schema, columns=tuple(columns))


def with_named_codes(schema: Schema, entries: Iterable[str] | Auto) -> Schema:
    """A copy of the schema with the codes of the setting `atoms.special` added to its number columns."""
    codes = [] if entries == "auto" else [read_code(entry) for entry in entries]
    for name in {name for name, _ in codes if name is not None}:
        if schema.column(name, "column with special values").kind != "number":
            raise InputError(
                f"Column {name!r} holds no numbers, so it has no special values. Do not name it."
            )
    numbers = (column.name for column in schema.columns if column.kind == "number")
    return _with_more(
        schema,
        {n: [c for name, c in codes if c is not None and name in (None, str(n))] for n in numbers},
    )


def _outliers(cells: Cells, known: tuple[int | float, ...]) -> dict[int, int]:
    """The values that look like codes, with their rows: a few negative integers, or values such as 999."""
    values, counts = np.unique(
        cells.values[~cells.missing & ~cells.among(known)], return_counts=True
    )
    if len(values) < _FEWEST_LEVELS:
        return {}
    values = values.astype(np.float64)
    nines, negative = np.isin(np.abs(values), _NINES), values < 0
    is_code = nines & (np.abs(values) > 2 * np.abs(values[~nines]).max(initial=0))
    if 0 < (below := negative.sum()) <= 3 and (values[negative] % 1 == 0).all():
        # Negative values are no codes if the scale simply goes on below zero. They must lie further off
        # than its usual step, or be a lone value that is much more frequent than the next two.
        steps = np.diff(values[below - 1 :])
        is_apart = steps[0] > 2 * np.median(steps[1:]) or values[below] > -2 * values[below - 1]
        if is_apart or (below == 1 and counts[0] > 2 * counts[1:3].max()):
            is_code |= negative
    return dict(zip(map(int, values[is_code]), counts[is_code].tolist(), strict=True))


def with_noticed_codes(schema: Schema, sample: Table, entries: Iterable[str] | Auto) -> Schema:
    """The schema with the codes that the rows show, except where `entries` say that there are none."""
    parsed = [] if entries == "auto" else [read_code(entry) for entry in entries or [NO_CODES]]
    without = {name for name, code in parsed if code is None}
    found = {
        column.name: _outliers(sample.columns[column.name], column.special)
        for column in schema.columns
        if column.kind == "number" and without.isdisjoint([None, str(column.name)])
    }
    fewest = max(_LEAST_SHARE * len(sample), FEWEST_TO_NAME)
    codes = {code for own in found.values() if sum(own.values()) >= fewest for code in own}
    noticed = {name: own.keys() & codes for name, own in found.items() if own.keys() & codes}
    if noticed:
        note = (
            f"In {listing(noticed, 4)}, the values {sorted(codes)} are read as codes, which satisfy no "
            "threshold. If they are amounts, pass special_values=[] or --special none."
        )
        warn_all([note])
    return _with_more(schema, noticed)


# A column of numbers is discrete if this share of its rows have one of at most so many common values.
_COMMON_SHARE, _MOST_LEVELS = 0.9, 512


def quantities(column: Column, cells: Cells) -> np.ndarray:
    """The numbers or dates of a column, without its gaps, infinities and special codes."""
    return cells.values[~cells.missing & np.isfinite(cells.values) & ~cells.among(column.special)]


def median_of(values: np.ndarray) -> int | float | str | None:
    """The middle one of some numbers, or the day of the middle date; None if there are none."""
    if not len(values):
        return None
    middle = np.partition(values, len(values) // 2)[len(values) // 2]
    return str(middle.astype("M8[D]")) if values.dtype.kind == "M" else plain(middle)


def bounds_of(column: Column, cells: Cells) -> tuple[float, ...]:
    """A quarter of their range beyond a column's numbers. If none is negative, at least half the least."""
    if column.kind != "number" or not len(values := quantities(column, cells)):
        return ()
    low, high = float(values.min()), float(values.max())
    if not 0 < (margin := (high - low) / 4) < 1e300:
        return ()
    low, high = max(low - margin, low / 2) if low >= 0 else low - margin, high + margin
    step = 10.0 ** math.floor(math.log10(min(margin, low) if low > 0 else margin))
    return tuple(
        float(f"{step * n:.12g}") for n in (math.floor(low / step), math.ceil(high / step))
    )


def with_profiles(schema: Schema, sample: Table) -> Schema:
    """The schema with each column's `median`, `levels` and `bounds` in these rows."""

    def profiled(column: Column) -> Column:
        if column.kind not in ("number", "date"):
            return column
        values = quantities(column, sample.columns[column.name])
        levels, rows = np.unique(
            values if column.kind == "number" else values[:0], return_counts=True
        )
        levels, rows = levels[rows >= FEWEST_TO_NAME], rows[rows >= FEWEST_TO_NAME]
        is_discrete = len(levels) <= _MOST_LEVELS and rows.sum() >= _COMMON_SHARE * len(values)
        kept = tuple(map(plain, levels)) if is_discrete else ()
        column = replace(column, bounds=bounds_of(column, sample.columns[column.name]))
        return replace(column, median=median_of(values), levels=kept)  # type: ignore[arg-type]

    return replace(schema, columns=tuple(map(profiled, schema.columns)))
