"""A book as users see it: its records, the decisions that it reverses, and what a recount moved."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxlogic.data.table import FEWEST_TO_NAME
from jaxlogic.errors import InputError
from jaxlogic.explain.counted import CountedRule
from jaxlogic.explain.explanations import flat_frame
from jaxlogic.explain.given_rows import GivenRows
from jaxlogic.explain.records import records_of
from jaxlogic.explain.scoring import point_columns
from jaxlogic.rules.fitted import CHUNK_ROWS, Fitted
from jaxlogic.rules.parts import Book

_GIVEN_COLUMNS = (
    "used",
    "stated",
    "observed_given",
    "observed_given_low",
    "observed_given_high",
    "believed_given",
)
# A warning is given if more than this share of a class's decisions, plus this number, are reversed.
_MOST_REVERSED, _FEWEST_REVERSED = 0.1, 3


def book_of(fitted: Fitted, purpose: str) -> Book:
    """The rules in force, for something that needs a closed set."""
    if fitted.book is None:
        raise InputError(
            f"{purpose} needs a book of rules. Fit with max_rules, or condense the model first."
        )
    return fitted.book


def book_records(fitted: Fitted) -> list[CountedRule]:
    """The records of the rules in force, in the book's order."""
    return records_of(fitted, book_of(fitted, "This").rules)


def _record_frame(fitted: Fitted) -> pd.DataFrame:
    frame = flat_frame([record.to_record() for record in book_records(fitted)])
    return frame[["rule_id", "rule", *frame.columns.drop(["rule_id", "rule"])]]


def training_choices(fitted: Fitted) -> tuple[GivenRows, np.ndarray]:
    """The training rows, grouped by the rule of the book that each gets, and their beliefs."""
    book = book_of(fitted, "This")
    index, target = fitted.steered_index, fitted.target
    slots = np.array_split(index.slots, 1 + index.size // CHUNK_ROWS)
    choices = fitted.choose(fitted.stored_rows(some) for some in slots)
    targets, beliefs = index.row_targets, target.in_units(choices.beliefs)
    targets = targets if target.classes else target.in_units(targets)
    given = book.places(choices.rules)[choices.given]
    return GivenRows(fitted, book.rules, given, targets, index.design), beliefs


def given_columns(fitted: Fitted) -> dict[str, np.ndarray]:
    """For each rule in force, what holds for the training rows that get it."""
    if fitted.digest:
        stored = fitted.digest.part("given")
        return {name: stored[name] for name in _GIVEN_COLUMNS}
    rows, beliefs = training_choices(fitted)
    believed = rows.means(beliefs[np.arange(len(beliefs)), rows.outputs[rows.given]])
    given = {"used": rows.used, **rows.table(), "believed_given": believed}
    if not fitted.target.classes:  # The mean of very few rows would give their values away.
        given |= {
            n: np.where(rows.used < FEWEST_TO_NAME, np.nan, given[n]) for n in _GIVEN_COLUMNS[2:]
        }
    return given


def book_frame(fitted: Fitted) -> pd.DataFrame:
    """A line for each rule in force, with its record and what holds for the training rows that get it."""
    frame, given, book = _record_frame(fitted), given_columns(fitted), book_of(fitted, "This")
    if fitted.steering.lacks_beliefs:  # It is unknown which rule these rows would get now.
        given = dict.fromkeys(given, np.full(len(frame), np.nan)) | {"stated": given["stated"]}
    if book.aims is not None:
        given |= zip(point_columns(fitted, "points"), book.aims.T, strict=True)
        given["charge"] = np.where(np.asarray(book.is_offered), np.asarray(book.charges), np.inf)
    return frame.assign(**given)


def moved_frame(fitted: Fitted) -> pd.DataFrame | None:
    """Each rule before and after a recount: changed decisions first, then the largest shifts."""
    if (book := fitted.book) is None or book.earlier is None:
        return None
    now = _record_frame(fitted)
    before = book.earlier[:, 1:]
    after = fitted.stated(book.rules)
    moved = now[["rule_id", "rule"]].assign(
        support_before=book.earlier[:, 0].astype(int),
        support=now.support,
        prediction_before=fitted.predictions(before),
        prediction=now.prediction,
    )
    if fitted.target.classes:
        earlier_class = np.arange(len(now)), fitted.decide(before)
        moved = moved.assign(
            probability_before=before[earlier_class],
            probability=after[earlier_class],
            shift=(after - before)[earlier_class],
        )
        turned = moved.prediction != moved.prediction_before
    else:
        moved["shift"], turned = (after - before)[:, 0], np.zeros(len(now), bool)
    moved["supported"] = now.support >= fitted.tuning.min_support
    return moved.iloc[np.lexsort((-moved["shift"].abs(), ~turned))].reset_index(drop=True)


def reversal_counts(fitted: Fitted) -> np.ndarray:
    """`[classes, 3]`, the columns of `reversed_frame`."""
    if fitted.digest:
        return fitted.digest.arrays["reversals"]
    rows, beliefs = training_choices(fitted)
    own, given = fitted.sides(beliefs), rows.outputs[rows.given]
    counted = own, own[given != own], given[given != own]
    return np.column_stack([np.bincount(some, minlength=fitted.target.outputs) for some in counted])


def reversed_frame(fitted: Fitted) -> pd.DataFrame:
    """For each class: the training rows that the backbone gives it, and those that the book moves."""
    frame = pd.DataFrame(reversal_counts(fitted), columns=["backbone_rows", "reversed", "added"])
    frame.insert(0, "decision", pd.Series(fitted.target.classes, dtype=object))
    return frame


def reversal_notes(fitted: Fitted) -> Iterator[str]:
    """Yields a warning if a book or a list reverses many of the backbone's decisions for some class."""
    if not fitted.target.classes:
        return
    frame = reversed_frame(fitted)
    worst = frame.iloc[(frame.reversed - _MOST_REVERSED * frame.backbone_rows).argmax()]
    if worst.reversed > _MOST_REVERSED * worst.backbone_rows + _FEWEST_REVERSED:
        form = fitted.form
        yield (
            f"Of the {worst.backbone_rows:,} training rows for which the backbone decides "
            f"{worst.decision!r}, the {form} reverses {worst.reversed:,}. See `reversed_`, and try a higher "
            f"max_rules{', or a book' * (form == 'list')}."
        )
