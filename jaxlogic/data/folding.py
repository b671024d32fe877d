"""The form in which names, labels and categories are compared, and the spellings of a missing value."""

import unicodedata
from collections.abc import Callable

import pandas as pd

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


def commonest_spellings(counts: pd.Series, form: Callable[[str], str]) -> dict[str, str]:
    """Maps each rarer spelling of a value to its most frequent spelling.

    `counts` holds the frequency of each value. Two strings spell the same value if `form` gives the
    same result for both.
    """
    first: dict[str, str] = {}
    ordered = counts[counts > 0].sort_values(ascending=False, kind="stable").index
    spelt = {text: first.setdefault(form(text), text) for text in ordered if isinstance(text, str)}
    return {text: common for text, common in spelt.items() if text != common}
