"""The library's errors and warnings, the wording that they share, and the mark of a public class."""

import contextlib
import difflib
import inspect
import numbers
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

_IS_QUIET = ContextVar("is quiet", default=False)


class InputError(ValueError):
    """Data, a setting or a saved model cannot be used. The message says why, and how to fix it."""


class DataWarning(UserWarning):
    """The work went on, but something in the data deserves a look."""


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Within this block, `warn_all` says nothing. Unlike a warnings filter, it leaves other threads alone."""
    token = _IS_QUIET.set(True)
    try:
        yield
    finally:
        _IS_QUIET.reset(token)


def warn_all(notes: Iterable[str]) -> None:
    """Issues each note as a `DataWarning`, attributed to the nearest caller outside jaxlogic."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("jaxlogic.", "contextlib")):
        frame, level = frame.f_back, level + 1
    for note in () if _IS_QUIET.get() else notes:
        warnings.warn(note, DataWarning, stacklevel=level)


def printable(text: str) -> str:
    """Escapes control characters, so that a user's text cannot send commands to a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def listing(items: Iterable[object], most: int = 12) -> str:
    """Lists the first few items for a message."""
    shown = [repr(item) for item in items]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def unknown_name(what: str, name: object, known: Iterable[object]) -> InputError:
    """Builds the error for a name that does not exist, with the nearest one that does.

    >>> print(unknown_name("column", "agee", ["age", "sex"]))
    Unknown column 'agee'. Did you mean 'age'?
    """
    known = list(known)
    folded = {str(option).casefold(): option for option in known}
    nearest = difflib.get_close_matches(str(name).casefold(), folded, n=1, cutoff=0.5)
    advice = (
        f"Did you mean {folded[nearest[0]]!r}?" if nearest else f"Choose from {listing(known)}."
    )
    return InputError(f"Unknown {what} {name!r}. {advice}")


def check_alpha(alpha: object) -> None:
    """Raises unless this can be the level of a test."""
    if not (isinstance(alpha, numbers.Real) and 0 < float(alpha) < 1):
        raise InputError(f"alpha must lie between 0 and 1, not {alpha!r}.")


Class = TypeVar("Class", bound=type)


def public(kind: Class) -> Class:
    """Marks a class as `jaxlogic.NAME`, so that moving its source breaks no pickle."""
    kind.__module__ = "jaxlogic"
    return kind
