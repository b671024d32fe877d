"""Dates as people write them."""

import re

import pandas as pd

from jaxlogic.errors import InputError

_TIME = r"(?:[T ,]+\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[AaPp][Mm])?(?: ?(?:Z|UTC|[-+]\d\d:?\d{0,2}))?)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_FIRST = re.compile(rf"\d{{4}}([-/.])\d\d?\1\d\d?{_TIME}")
# With points, a short year needs two-digit parts: 1.2.10 is a version.
_YEAR_LAST = re.compile(
    rf"(?!\d\.\d\d?\.\d\d$|\d\d\.\d\.\d\d$)(\d\d?)([-/.])(\d\d?)\2(\d{{4}}|\d\d)({_TIME})"
)
_NAMED = re.compile(
    rf"(?:\w{{3,9}}, )?(?:\d\d?\.?[- ]{_MONTH}|{_MONTH} \d\d?(?:st|nd|rd|th)?),?[- ](?:\d{{4}}|\d\d)"
    + _TIME,
    re.IGNORECASE,
)
_ZONE = re.compile(r":\d\d[\d.,]* ?(?:[AaPp][Mm])? ?(?:Z|UTC|[-+]\d\d:?\d{0,2})$")


def looks_like_date(text: str) -> bool:
    """Whether the text has the shape of a date, with or without a time."""
    return any(shape.fullmatch(text) for shape in (_YEAR_FIRST, _YEAR_LAST, _NAMED))


def date_order(texts: list[str], column: object) -> str | None:
    """Finds whether the day (`dmy`) or the month (`mdy`) comes first; None if it does not matter."""
    found = [match for match in map(_YEAR_LAST.fullmatch, texts) if match]
    day_first = any(int(match[1]) > 12 for match in found)
    month_first = any(int(match[3]) > 12 for match in found)
    unclear = [match for match in found if int(match[1]) != int(match[3])]
    if day_first != month_first:
        return "dmy" if day_first else "mdy"
    if not unclear:
        return None
    if not day_first and all(match[2] == "." for match in found):
        return "dmy"
    raise InputError(
        f"Column {column!r} holds dates such as {unclear[0][0]!r}, and it is unclear whether the "
        "day or the month comes first. Pass --date-order dmy or --date-order mdy; in Python, "
        "convert the column with pandas.to_datetime."
    )


def _year_first(text: str, order: str | None) -> str | None:
    match = _YEAR_LAST.fullmatch(text)
    if not match:
        return text if looks_like_date(text) else None
    day, month = (match[3], match[1]) if order == "mdy" else (match[1], match[3])
    year = int(match[4])
    if len(match[4]) == 2:
        year += 2000 if year < 69 else 1900  # The POSIX pivot.
    # Left to itself, pandas would swap an impossible month with the day.
    return f"{year:04}-{int(month):02}-{int(day):02}{match[5]}" if int(month) <= 12 else None


def parse_dates(texts: list[str], order: str | None) -> pd.Series:
    """Reads dates, in UTC if any names a zone. What is no date becomes `NaT`."""
    written = pd.Series([_year_first(text, order) for text in texts], dtype=object)
    dates = pd.to_datetime(written, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")
    rest = dates.isna() & written.notna()
    if rest.any():
        dates[rest] = pd.to_datetime(written[rest], format="mixed", errors="coerce", utc=True)
    return dates if any(map(_ZONE.search, texts)) else dates.dt.tz_localize(None)
