"""Recognises the columns that name people or number the rows, and the groups that they give.

Such a column is no input: a model would learn each person's outcome from it, and know nothing of the next
person. Its name and the number of rows to a value tell it from a code such as a shop's.
"""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from jaxlogic.data.literals import GAPS
from jaxlogic.data.table import Name

_PEOPLE = "patient|customer|cust|client|user|person|participant|respondent|employee|student"
# By themselves, these words may also name a category, as the subject of a lesson does.
_PERHAPS_PEOPLE = (
    "subject|member|applicant|borrower|driver|account|household|player|author|donor|passenger|guest|"
    "subscriber|individual|pupil|resident|candidate|buyer|seller|policy ?holder"
)
_RECORDS = (
    "row|record|rec|line|case|order|invoice|policy|claim|ticket|transaction|serial|reference|loan|"
    "contract|application|booking|sequence|seq|entry|observation|obs|card|passport|id"
)
_SUFFIXES = "id|uuid|guid|key|no|nr|nbr|num|number|ref|name|hash"
_PERSON_NAME = re.compile(
    rf"{_PEOPLE}|pid|uid|mrn|ssn|id ({_PEOPLE})|(.* )?({_PEOPLE}|{_PERHAPS_PEOPLE}) ?({_SUFFIXES})"
)
_IDENTIFIER_NAME = re.compile(
    rf"{_PERHAPS_PEOPLE}|index|idx|key|row|no|nr|unnamed 0|id .*|(.* )?(id|uuid|guid)( \d+)?|"
    rf"(.* )?({_RECORDS}|{_PEOPLE}|{_PERHAPS_PEOPLE}) ?({_SUFFIXES}|code|index|idx)"
)
# Among numbers, these could be counts or durations, as in "hours on phone".
_CONTACT_NAME = re.compile(
    r"(.* )?(e ?mail( address)?|(tele)?phone|iban|(first|last|full|sur) ?name)"
)
_THING_NAME = re.compile(
    r"(.* )?(shop|store|branch|site|zip|post(al)? ?code|city|town|region|district|county|country|product|"
    r"item|sku|category|class|type)( ?(id|code|key|name))?"
)
_CODE_NAME = re.compile(r"(.* )?(id|code)")
_EMAIL_ADDRESS = re.compile(r"[^@\s]+@[^@\s]+\.[^@\s]+")

# With fewer values than the first, a column is taken for a category whatever its name. With fewer than
# the second, it is unless it is named after people.
_FEWEST_PEOPLE, _FEWEST_VALUES = 10, 20
# A code has many rows to a value. For a column that is named like an identifier, half of the rows must
# have a value of 50 rows. For any other, a tenth of the rows must have one of 20.
_NAMED_CODE, _UNNAMED_CODE = (0.5, 50), (0.1, 20)
# So many distinct whole numbers, spread over at most this many times as many steps, are no accident.
_FEWEST_RUNNING, _MOST_STEPS_PER_ROW = 200, 3
# Identifiers give groups if this share of the rows repeats an earlier one.
_NOTICEABLE_REPEATS = 0.02


def _words(name: object) -> str:
    """A column's name as lower-case words.

    >>> _words("PatientID"), _words("record_no.")
    ('patient id', 'record no')
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).replace("#", " no ")
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def is_named_as_code(name: object) -> bool:
    """Whether a column's name says that its values are labels, even if most of them look like numbers."""
    words = _words(name)
    return any(p.fullmatch(words) for p in (_CODE_NAME, _PERSON_NAME, _IDENTIFIER_NAME))


def is_named_as_id(name: object) -> bool:
    """Whether a column's name ends in `id`. The order of its numbers then means nothing."""
    return _words(name).split()[-1:] == ["id"]


def _is_placeholder(sizes: np.ndarray) -> np.ndarray:
    """Marks the values, such as "not given", that far more rows have than any one person could."""
    return sizes > max(10 * sizes.mean(), sizes.sum() / 20)


def _is_code(sizes: np.ndarray, share: float, rows: int) -> bool:
    sizes = np.sort(sizes)
    sizes = sizes[:-1] if _is_placeholder(sizes)[-1] else sizes
    return bool(sizes[sizes >= rows].sum() >= share * sizes.sum())


def _is_running_number(numbers: np.ndarray) -> bool:
    steps = np.diff(np.sort(numbers))
    if len(numbers) < _FEWEST_RUNNING or not steps.all():
        return False
    return bool(steps.sum() / np.gcd.reduce(steps) < _MOST_STEPS_PER_ROW * len(numbers))


def is_identifier(values: pd.Series, by_name_alone: bool = False) -> bool:
    """Whether a column of strings or numbers names people or numbers the rows.

    With `by_name_alone`, that is so only if its name says it too.
    """
    values, words = values.dropna(), _words(values.name)
    is_number = values.dtype.kind in "iuf"
    if is_number and (values % 1 != 0).any():
        return False
    sizes = values.value_counts(sort=False).to_numpy()
    if len(sizes) < _FEWEST_PEOPLE or _THING_NAME.fullmatch(words):
        return False
    first = values.iloc[:1000]
    has_addresses = (
        not is_number and first.astype(str).str.fullmatch(_EMAIL_ADDRESS.pattern).mean() > 0.5
    )
    if has_addresses or _PERSON_NAME.fullmatch(words):
        return True
    if len(sizes) < _FEWEST_VALUES:
        return False
    if _IDENTIFIER_NAME.fullmatch(words) or (not is_number and _CONTACT_NAME.fullmatch(words)):
        return not _is_code(sizes, *_NAMED_CODE)
    if by_name_alone:
        return False
    if is_number:
        return values.dtype.kind in "iu" and _is_running_number(values.to_numpy(np.int64))
    return not _is_code(sizes, *_UNNAMED_CODE)


def identifier_keys(values: pd.Series) -> np.ndarray:
    """A hash of each row's identifier, whatever its type, letter case and outer spaces; 0 for a gap."""
    if values.dtype.kind == "f" and (values.dropna() % 1 == 0).all() and values.abs().max() < 2**63:
        values = values.astype("Int64")
    texts = values.astype("string").str.strip().str.lower().fillna("")
    return np.where(texts.isin(GAPS), np.uint64(0), pd.util.hash_array(texts.to_numpy(object)))


def numbered_groups(keys: np.ndarray) -> np.ndarray:
    """Numbers the rows by their `identifier_keys`. A row with a gap or a placeholder stands alone."""
    groups = pd.factorize(keys)[0]
    is_alone = _is_placeholder(np.bincount(groups))[groups] | (keys == 0)
    alone = len(keys) + np.arange(len(keys))
    return pd.factorize(np.where(is_alone, alone, groups))[0].astype(np.int32)


def largest_groups(keys: Mapping[Name, np.ndarray]) -> tuple[Name, np.ndarray] | None:
    """Of some identifiers, the one that repeats most, with its groups; None if none repeats."""
    found: Iterable[tuple[Name, np.ndarray]] = (
        (n, numbered_groups(own)) for n, own in keys.items()
    )
    repeating = [
        (n, own) for n, own in found if 0 < own.max() < (1 - _NOTICEABLE_REPEATS) * len(own) - 1
    ]
    return min(repeating, key=lambda pair: pair[1].max(), default=None)


def groups_note(name: Name, groups: np.ndarray) -> str:
    """Tells the user that an identifier gives the groups."""
    return (
        f"The identifier {name!r} repeats, so its {groups.max() + 1:,} values give the groups: rows that "
        "share one stay on one side of every split. To use another column, pass `groups` (--groups)."
    )
