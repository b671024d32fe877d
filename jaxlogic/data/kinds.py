"""Deciding what kind each column is, how its cells are read, and which columns to leave out."""

import dataclasses
import re

import numpy as np
import pandas as pd

from jaxlogic.data.folding import GAPS, commonest_spellings, fold
from jaxlogic.data.identifiers import is_identifier, is_named_as_id
from jaxlogic.data.limits import FEWEST_TO_NAME
from jaxlogic.data.spelling import Spelling, is_written, without_gaps
from jaxlogic.data.table import Column, Kind, as_written, plain
from jaxlogic.data.tokens import is_unspaced, tokenise
from jaxlogic.data.zones import some_times, zone_of
from jaxlogic.errors import InputError

# A column of numeric strings with fewer distinct values than this may hold codes, so it stays
# categorical.
MANY_NUMERALS = 25
IDENTIFIER = "it is an identifier; to use it, give it the type `category` (--category)"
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
    column = dataclasses.replace(
        spelling.column(name, "category"), has_gaps=bool(counts.sum() < len(values))
    )
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        return dataclasses.replace(
            column, categories=tuple(map(plain, dtype.categories)), ordered=True
        )
    common = counts[counts >= FEWEST_TO_NAME].sort_values(ascending=False, kind="stable")
    return dataclasses.replace(column, categories=tuple(map(plain, common.index)))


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
    return dataclasses.replace(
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
