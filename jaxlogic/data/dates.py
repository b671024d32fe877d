"""Dates as people write them, and their time zones.

A zone's name is one of the tz database, such as `America/New_York`, or a fixed offset such as `UTC+05:30`.
"""

import datetime
import functools
import re
import zoneinfo
from collections.abc import Iterable

import numpy as np
import pandas as pd

from jaxlogic.errors import InputError

_ZONE_NAME = r"(?:Z|UTC|GMT|[-+]\d\d:?\d{0,2})"
_TIME = rf"(?:[T ,]+\d{{1,2}}:\d\d(?::\d\d(?:[.,]\d+)?)?\s?(?:[AaPp][Mm])?(?: ?{_ZONE_NAME})?)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_FIRST = re.compile(rf"\d{{4}}([-/.])\d\d?\1\d\d?{_TIME}")
# With dots and a two-digit year, the day and month need two digits too: 1.2.10 is a version.
_YEAR_LAST = re.compile(
    rf"(?!\d\.\d\d?\.\d\d$|\d\d\.\d\.\d\d$)(\d\d?)([-/.])(\d\d?)\2(\d{{4}}|\d\d)({_TIME})"
)
_WITH_MONTH_NAME = re.compile(
    rf"(?:\w{{3,9}}, )?(?:\d\d?\.?[-/ ]?{_MONTH},?[-/ ]?|{_MONTH} \d\d?(?:st|nd|rd|th)?,?[- ])"
    r"(?:\d{4}|\d\d)" + _TIME,
    re.IGNORECASE,
)
# SAS and web servers put a colon between the date and the time.
_BEFORE_A_COLON = re.compile(rf"^(\d\d?[-/]?{_MONTH}[-/]?\d{{2,4}}):", re.IGNORECASE)
_DATE_PART = re.compile(rf"(.*?){_TIME}")
_SHORT_YEAR = re.compile(r"(?<!\d)\d\d$")
_BIRTH = re.compile(r"birth|born|(?:^|[^a-z])dob(?:$|[^a-z])|geburt|naissance|nacimiento")
_CENTURY_PIVOT = 69  # As in POSIX, two-digit years from here on are of the 1900s.
# A two-digit year at most this far ahead is read as a future date, except in a birth date column.
_MAX_YEARS_AHEAD = 15
_ZONE = re.compile(rf":\d\d[\d.,]*\s?(?:[AaPp][Mm])? ?({_ZONE_NAME})$")


def _spaced(text: str) -> str:
    """The text with single plain spaces, one of them before any time."""
    return _BEFORE_A_COLON.sub(r"\1 ", " ".join(text.split()))


def looks_like_date(text: str) -> bool:
    """Whether the text has the shape of a date, with or without a time."""
    text = _spaced(text)
    return any(shape.fullmatch(text) for shape in (_YEAR_FIRST, _YEAR_LAST, _WITH_MONTH_NAME))


def date_order(texts: list[str], column: object, trained: str | None) -> str | None:
    """Finds whether the day (`dmy`) or the month (`mdy`) comes first; None if it does not matter.

    If no value settles the question, the order used in training (`trained`) applies. Raises if the
    order is still ambiguous.
    """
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
    if trained and not day_first:
        return trained
    raise InputError(
        f"Column {column!r} holds dates such as {unclear[0][0]!r}, and it is unclear whether the "
        "day or the month comes first. Pass --date-order dmy or --date-order mdy; in Python, "
        "convert the column with pandas.to_datetime."
    )


def _short_year(text: str) -> re.Match[str] | None:
    if _YEAR_FIRST.fullmatch(text) or not looks_like_date(text):
        return None
    parts = _DATE_PART.fullmatch(_spaced(text))
    return parts and _SHORT_YEAR.search(parts[1])


def short_years(texts: list[str], column: object, notes: list[str]) -> str | None:
    """Decides whether two-digit years such as 65 are `past` or `future`; None if all are clear."""
    now = datetime.date.today().year % 100
    years = {int(match[0]): text for text in texts if (match := _short_year(text))}
    latest = max((year for year in years if now < year < _CENTURY_PIVOT), default=None)
    if latest is None:
        return None
    is_birth = bool(_BIRTH.search(str(column).casefold()))
    if not is_birth and latest <= now + _MAX_YEARS_AHEAD:
        side, year = "future", 2000 + latest
    elif is_birth or max(years) >= _CENTURY_PIVOT:
        side, year = "past", 1900 + latest
    else:
        raise InputError(
            f"Column {column!r} holds dates such as {years[latest]!r}, and it is unclear whether that "
            f"is in {1900 + latest} or {2000 + latest}. Pass --years past or --years future; in "
            "Python, convert the column with pandas.to_datetime."
        )
    notes.append(
        f"Column {column!r} has years of two digits, and {years[latest]!r} is read as in {year}. "
        "If that is wrong, see --years, or write the years in full."
    )
    return side


def _year_first(text: str, order: str | None, years: str | None) -> str | None:
    text = _spaced(text)
    if short := _short_year(text):
        pivot = datetime.date.today().year % 100 + 1 if years == "past" else _CENTURY_PIVOT
        text = (
            f"{text[: short.start()]}{20 if int(short[0]) < pivot else 19}{text[short.start() :]}"
        )
    match = _YEAR_LAST.fullmatch(text)
    if not match:
        return text if looks_like_date(text) else None
    day, month = (match[3], match[1]) if order == "mdy" else (match[1], match[3])
    # Left to itself, pandas would swap an impossible month with the day.
    return f"{match[4]}-{int(month):02}-{int(day):02}{match[5]}" if int(month) <= 12 else None


def check_zones(texts: list[str], column: object) -> None:
    """Raises if some times have no zone, while others have an offset from UTC."""
    zones = {text: _ZONE.search(text) for text in texts if ":" in text}
    shifted = [text for text, zone in zones.items() if zone and re.search("[1-9]", zone[1])]
    if shifted and (plain := [text for text, zone in zones.items() if not zone]):
        raise InputError(
            f"Column {column!r} has times with a zone, such as {shifted[0]!r}, and times without one, "
            f"such as {plain[0]!r}. Give every time its offset, or none."
        )


def parse_dates(
    texts: list[str], order: str | None, years: str | None, finds_zone: bool
) -> pd.Series:
    """Parses dates. Text that is not a date becomes `NaT`.

    If any has a time zone, all are returned in UTC, or with `finds_zone` in the zone of their offsets.
    """
    written = pd.Series([_year_first(text, order, years) for text in texts], dtype=object)
    dates = pd.to_datetime(written, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")
    rest = dates.isna() & written.notna()
    if rest.any():
        named = pd.to_datetime(written[rest], format="mixed", errors="coerce", utc=True)
        dates = dates.fillna(named.dt.as_unit("us"))
    if not any(map(_ZONE.search, texts)):
        return dates.dt.tz_localize(None)
    zone = zone_of(map(pd.Timestamp, some_times(written[dates.notna()]))) if finds_zone else "UTC"
    return dates.dt.tz_convert(as_tzinfo(zone))


# Many zones have kept the same time for decades. Of those that fit, the best known is taken.
_WELL_KNOWN = (
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles"),
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "Australia/Sydney", "Pacific/Auckland"),
)
_MOST_TIMES = 2000
_FIRST_YEAR, _LAST_YEAR = 1970, 2069  # The years for which `offset_changes` are listed.


def _fixed_name(offset: datetime.timedelta) -> str:
    return datetime.timezone(offset).tzname(None)


def as_tzinfo(zone: str) -> datetime.tzinfo:
    """The zone of a name."""
    if zone.startswith(("UTC+", "UTC-")):
        return datetime.datetime.strptime(zone[3:], "%z").tzinfo or datetime.UTC
    return zoneinfo.ZoneInfo(zone)


def clock_times(moments: np.ndarray, zone: str | None) -> np.ndarray:
    """What the zone's clocks showed at these moments of UTC."""
    if zone in (None, "UTC"):
        return moments
    local = pd.DatetimeIndex(moments, tz="UTC").tz_convert(as_tzinfo(zone or "UTC"))
    return local.tz_localize(None).to_numpy()


def some_times(values: pd.Series) -> pd.Series:
    """Enough of a column's values to tell its zone."""
    return values.iloc[:: 1 + len(values) // _MOST_TIMES]


def zone_of(times: Iterable[datetime.datetime]) -> str:
    """The zone of some times that have one; UTC if they are from several places.

    Text gives only each time's offset. If that changes with the seasons, the zone is one that had all
    these offsets at those moments.
    """
    times = [time for time in times if time.tzinfo is not None]
    keys = {
        getattr(time.tzinfo, "key", None) or getattr(time.tzinfo, "zone", None) for time in times
    }
    if len(keys) == 1 and (key := keys.pop()):
        return str(key)
    offsets = [time.utcoffset() or datetime.timedelta() for time in times]
    if len(set(offsets)) < 2:
        return _fixed_name(offsets[0]) if offsets else "UTC"
    places = sorted(name for name in zoneinfo.available_timezones() if "/" in name)
    moments = [pd.Timestamp(time).to_pydatetime(warn=False) for time in times]
    for name in (*_WELL_KNOWN, *places):
        zone, pairs = zoneinfo.ZoneInfo(name), zip(moments, offsets, strict=True)
        if all(moment.astimezone(zone).utcoffset() == offset for moment, offset in pairs):
            return name
    return "UTC"


@functools.cache
def offset_changes(zone: str) -> tuple[list[int], list[int]]:
    """When a zone's offset changes, in seconds since 1970; and its offsets in seconds, which are one more."""

    def offsets(moments: np.ndarray) -> np.ndarray:
        return (clock_times(moments, zone) - moments) // np.timedelta64(1, "s")

    days = np.arange(str(_FIRST_YEAR), str(_LAST_YEAR + 1), dtype="M8[D]").astype("M8[s]")
    daily = offsets(days)
    changing = np.flatnonzero(np.diff(daily))
    minutes = days[changing, None] + np.arange(24 * 60 + 1) * np.timedelta64(60, "s")
    has_changed = offsets(minutes.ravel()).reshape(minutes.shape) != daily[changing, None]
    starts = minutes[np.arange(len(changing)), has_changed.argmax(axis=1)]
    return starts.astype(np.int64).tolist(), [int(daily[0]), *daily[changing + 1].tolist()]
