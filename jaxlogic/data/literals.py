"""Values as people write them: letter case, spacing, spellings of a gap, and numbers such as `1.234,5`."""

# This file is copied into every scorer in Python, so it imports from the standard library alone.

import re
import unicodedata
from collections.abc import Iterable

GAPS = frozenset({"", "n/a", "na", "nan", "null", "?", "<na>", "nat", "\\n", "#n/a", "#na"})
# These mean "missing" in number, date and boolean columns, but could be real category names.
TYPED_GAPS = GAPS | {
    "none",
    "nil",
    "missing",
    "unknown",
    "n.a.",
    "-",
    "--",
    ".",
    "\u2013",
    "\u2014",
}
TYPED_GAPS |= {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
TRUTHS = {"true": True, "false": False}
LOOSE_TRUTHS = TRUTHS | {"yes": True, "no": False, "1": True, "0": False, "t": True, "f": False}
LOOSE_TRUTHS |= {"y": True, "n": False, "1.0": True, "0.0": False}

_TYPOGRAPHY = str.maketrans(
    "\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---", "\u200b\ufeff"
)


def tidy(text: str) -> str:
    """A written value without outer spaces, and with its accents in one Unicode form."""
    return unicodedata.normalize("NFC", text.strip().strip("\0"))


def without_turkish_dots(folded: str) -> str:
    """Makes one letter of the dotted and the dotless i, in a text whose case is already folded.

    A capital I is the dotless letter in Turkish and the dotted one in all other languages, so case can be
    ignored in every language only if the two are equal.
    """
    return folded.replace("i\u0307", "i").replace("\u0131", "i")


def fold(text: object) -> str:
    """Normalises a name or label for comparison, ignoring case, spacing and typography."""
    plain = unicodedata.normalize("NFKC", tidy(str(text))).translate(_TYPOGRAPHY)
    return without_turkish_dots(" ".join(plain.split()).casefold())


_CURRENCY = "[$\u00a2-\u00a5\u20a0-\u20c0]|(?:US|CA|AU|NZ|HK|R)\\$|USD|EUR|GBP|CHF|JPY|INR|kr\\.?"
_WRAPPED = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])? ?(?:(?:{_CURRENCY}) ?)?(?P<late_sign>-)?"
    r"(?P<digits>[0-9.,](?:[0-9.,' ]*[0-9.])?)(?P<exponent>[eE][-+]?[0-9]+)?"
    rf"(?P<last_sign>-)? ?(?:{_CURRENCY}|(?P<percent>%))?(?(open)\))"
)
_INFINITE = re.compile(r"[-+]?(inf|infinity)", re.IGNORECASE)
IN_DOUBT = r"-?[1-9][0-9]{0,2}\.[0-9]{3}"
_LOOKALIKES = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'"})


def _digits(decimal: str, group: str) -> re.Pattern[str]:
    # Groups of two before the last are Indian lakhs and crores.
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{group}' ][0-9]{{3}})+|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}}"
    return re.compile(rf"({grouped}|[0-9]*)(?:[{decimal}]([0-9]*))?")


_DIGITS = {".": _digits(".", ","), ",": _digits(",", ".")}


def parse_number(text: str, decimal: str, percent: str = "points") -> int | float | None:
    """Parses one number with the given decimal mark; None if the text is not a number.

    >>> parse_number("(1.234,50 €)", ","), parse_number("12%", ".", "fraction")
    (-1234.5, 0.12)
    """
    text = unicodedata.normalize("NFKC", text).translate(_LOOKALIKES)
    if _INFINITE.fullmatch(text):
        return float(text)
    outer = _WRAPPED.fullmatch(text)
    inner = outer and _DIGITS[decimal].fullmatch(outer["digits"])
    if not outer or not inner or not (inner[1] or inner[2]) or len(text) > 400:
        return None
    if outer["exponent"] and not inner[1].isdigit() and inner[1]:
        return None  # A number with an exponent has no thousands separators.
    negative = outer["open"] or "-" in (outer["sign"], outer["late_sign"], outer["last_sign"])
    whole = ("-" if negative else "") + (re.sub("[^0-9]", "", inner[1]) or "0")
    exponent = int(outer["exponent"][1:]) if outer["exponent"] else 0
    if outer["percent"] and percent == "fraction":
        exponent -= 2
    if inner[2] is None and not exponent and not outer["exponent"]:
        return int(whole)
    return float(f"{whole}.{inner[2] or 0}e{exponent}")


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """The decimal marks that the texts imply: `1,5` implies a comma, and `1,500` is ambiguous."""
    implied = set()
    for text in texts:
        readable = [mark for mark in ".," if parse_number(text, mark) is not None]
        if len(readable) == 1:
            implied.add(readable[0])
    return implied


def stored_number(text: str) -> str:
    """Gives a typed number's text an exponent if its point could be taken for a thousands separator.

    >>> stored_number("3.756"), stored_number("3.75")
    ('3.756e0', '3.75')
    """
    return f"{text}e0" if re.fullmatch(IN_DOUBT, text) else text
