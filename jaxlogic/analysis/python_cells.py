"""How a scorer in Python reads a row. This file is copied into it, so it needs no package."""

import datetime
import functools
import math
import re
import unicodedata
import zoneinfo
from collections.abc import Mapping, Sequence
from typing import Any

from jaxlogic.data.literals import (
    GAPS,
    LOOSE_TRUTHS,
    TYPED_GAPS,
    fold,
    parse_number,
    tidy,
    without_turkish_dots,
)


class Gap:
    """A missing value. Every comparison with it is false."""

    def __eq__(self, other: object) -> bool:
        return False

    __ne__ = __lt__ = __ge__ = __eq__
    __hash__ = object.__hash__


GAP = Gap()


def _is_null(value: object) -> bool:
    return value is None or str(value) in ("nan", "NaT", "<NA>")


def _refusal(column: Mapping[str, Any], value: object, cure: str) -> ValueError:
    return ValueError(f"Column {column['name']!r} has {value!r}. Write it {cure}, or make it None.")


def _written(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def read_number(value: Any, column: Mapping[str, Any]) -> Any:
    """A number, which may be written with training's decimal mark, a currency or a percent sign."""
    mark, number = column.get("written", "."), value
    if isinstance(value, str):
        texts = (
            parse_number(tidy(value), own, column.get("percent", "points"))
            for own in (mark, ".", ",")
        )
        if (number := next((own for own in texts if own is not None), None)) is None:
            raise _refusal(column, value, "as a plain number")
    number = number if isinstance(number, int) else float(number)
    if any(number == parse_number(text, ".") for text in column.get("missing", ())):
        return GAP
    return column.get("single_precision", {}).get(number, number)


def read_boolean(value: Any, column: Mapping[str, Any]) -> bool:
    """True or False, in any of their usual spellings."""
    if fold(value) not in LOOSE_TRUTHS:
        raise _refusal(column, value, "as true or false")
    return LOOSE_TRUTHS[fold(value)]


def read_category(value: Any, column: Mapping[str, Any]) -> Any:
    """The category that a cell spells, whatever its letter case, spacing or type."""
    labels, text = column.get("categories", ()), tidy(_written(value))
    for spelling in (value, text):
        if spelling in labels:
            return labels[labels.index(spelling)]
    if fold(text) in map(fold, column.get("missing", ())):
        return GAP
    for label in labels:
        if fold(_written(label)) == fold(text):
            return label
    for number in (parse_number(text, mark) for mark in ".,"):
        same = [
            label
            for label in labels
            if number is not None and parse_number(_written(label), ".") == number
        ]
        # As texts, the versions 1.1 and 1.10 differ.
        if len(same) == 1 and not (
            (number or 0) % 1 and isinstance(value, str) and isinstance(same[0], str)
        ):
            return same[0]
    return GAP if fold(text) in GAPS else text


def read_date(value: Any, column: Mapping[str, Any]) -> datetime.datetime:
    """A moment without its zone: in UTC if the column had zones in training."""
    try:
        moment = datetime.datetime.fromisoformat(str(value).strip())
    except ValueError:
        raise _refusal(column, value, "as 2024-03-01") from None
    if moment.tzinfo is None and column.get("zone", "UTC") != "UTC":
        raise _refusal(column, value, "with its time zone")
    if moment.utcoffset() and not column.get("zoned"):
        raise _refusal(column, value, "without a time zone")
    return moment.replace(tzinfo=None) - (moment.utcoffset() or datetime.timedelta())


def date_part(moment: Any, part: str, zone: str) -> Any:
    """The hour, weekday, day or month that a zone's clocks show at a moment of UTC."""
    if moment is GAP:
        return GAP
    if zone.startswith(("UTC+", "UTC-")):
        moment += datetime.datetime.strptime(zone[3:], "%z").utcoffset()
    elif zone != "UTC":
        moment = moment.replace(tzinfo=datetime.UTC).astimezone(zoneinfo.ZoneInfo(zone))
    return moment.weekday() if part == "weekday" else getattr(moment, part)


# Words are found in a text's outline, which has one letter for each character: w for a letter or a digit,
# m for a mark, v for either, and u for a letter of a script that is written without spaces.
_WORD = re.compile("u[mv]*|[wv][wmv]*(?:'[wv][wmv]*)*")
_TOKEN = re.compile(_WORD.pattern + "|[^ ]")


@functools.cache
def _outline_of(character: str, unspaced: str) -> str:
    kind = unicodedata.category(character)[0]
    if character in "\uff9e\uff9f":
        return "v"
    if kind in "LN" or character == "_":
        return "u" if not character.isascii() and re.match(unspaced, character) else "w"
    if character in "'\u2019":
        return "'"
    return "m" if kind == "M" else " " if character.isspace() else "."


def _outline(text: str, column: Mapping[str, Any]) -> str:
    return text.translate({ord(c): _outline_of(c, column["unspaced"]) for c in set(text)})


def _normalised(token: str, column: Mapping[str, Any]) -> str:
    if token.isascii():
        return token.lower()
    if token == "\u2019" and "elided" in column:
        return "'"
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", token).casefold()).replace(
        "\u2019", "'"
    )
    folded = without_turkish_dots(folded) if column.get("ignores_turkish_dots") else folded
    return (
        folded
        if _WORD.match(_outline(token, column)) and _WORD.fullmatch(_outline(folded, column))
        else token
    )


def read_text(value: Any, column: Mapping[str, Any]) -> str:
    """A text's tokens, each between spaces. If none of them is a word, a hyphen comes first."""
    text = "" if _is_null(value) and not isinstance(value, str) else _written(value)
    outline, tokens, at = _outline(text, column), [], 0
    while token := _TOKEN.search(outline, at):
        start, at = token.span()
        if (
            "'" in token[0]
            and "elided" in column
            and (elided := re.match(column["elided"], text[start:]))
        ):
            at = start + elided.end()
        tokens.append(_normalised(text[start:at], column))
    return ("" if _WORD.search(outline) else "-") + f" {' '.join(tokens)} "


@functools.lru_cache(256)
def members(text: str, phrases: Sequence[str]) -> int:
    """How many of these words and phrases a text has."""
    return sum(phrase in text for phrase in phrases)


def follows(text: str, early: str, late: str, gap: int) -> bool:
    """Whether one phrase starts at least so many characters after another first does."""
    return early in text and late in text[text.index(early) + gap :]


_READERS = {"number": read_number, "boolean": read_boolean, "date": read_date}


def read_row(
    row: Mapping[Any, Any], columns: Sequence[Mapping[str, Any]]
) -> tuple[dict[Any, Any], list[str]]:
    """A row's cells as the conditions test them, and its marks for what training never saw."""
    cells: dict[Any, Any] = {}
    marks = []
    for column in columns:
        name, kind = column["name"], column["kind"]
        if name not in row:
            raise KeyError(f"The row has no {name!r}. Give None for a missing value.")
        value = row[name]
        if kind == "text":
            cell: Any = read_text(value, column)
        elif _is_null(value) and not isinstance(value, str):
            cell = GAP
        elif kind == "category":
            cell = read_category(value, column)
        elif isinstance(value, str) and fold(value) in {
            *TYPED_GAPS,
            *map(fold, column.get("missing", ())),
        }:
            cell = GAP
        else:
            cell = _READERS[kind](value, column)
        cells[name] = cell
        if kind == "category" and cell is not GAP and cell not in column.get("categories", ()):
            marks.append(column["if_new"])
        if "if_missing" in column and (cell is GAP or (kind == "text" and cell == "-  ")):
            marks.append(column["if_missing"])
        if "bounds" in column and (cell < column["bounds"][0] or cell >= column["bounds"][1]):
            is_known = cell in column.get("special", ()) or (
                abs(cell) == math.inf and "has_infinities" in column
            )
            marks += [] if is_known else [column["if_outside"]]
    return cells, marks


def marked(record: Mapping[str, Any], marks: list[str]) -> dict[str, Any]:
    """A rule's record with a row's own marks. A model with a referral refers every row that has any."""
    referred = {"referred": True} if marks and "referred" in record else {}
    return {**record, "weak": record["weak"] + marks, **referred}


def distance(points: Sequence[int], rules_points: Sequence[int]) -> int:
    """How far a row's points are from a rule's. With more than two classes it is the cross-entropy."""
    if len(points) == 1:
        return abs(points[0] - rules_points[0])
    weights = [round(1000 * math.exp((own - max(points)) / 100)) for own in points]
    return -sum(weight * own for weight, own in zip(weights, rules_points, strict=True)) // sum(
        weights
    )
