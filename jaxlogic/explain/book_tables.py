"""A model's book as users see it: its rules with their records, and what a recount moved."""

import numpy as np
import pandas as pd

from jaxlogic.counting.book import Book
from jaxlogic.errors import InputError
from jaxlogic.explain.counted import CountedRule
from jaxlogic.explain.explanations import flat_frame
from jaxlogic.explain.outcomes import Classes, outcomes_of
from jaxlogic.inference.predictor import Predictor


def book_of(predictor: Predictor, purpose: str) -> Book:
    """The rules in force, for something that needs a closed set."""
    if predictor.book is None:
        raise InputError(
            f"{purpose} needs a book of rules. Fit with max_rules, or condense the model first."
        )
    return predictor.book


def book_records(predictor: Predictor) -> list[CountedRule]:
    """The records of the rules in force, in the book's order."""
    return outcomes_of(predictor).count(book_of(predictor, "This").rules)


def book_frame(predictor: Predictor) -> pd.DataFrame:
    """A line for each rule in force."""
    frame = flat_frame([record.to_record() for record in book_records(predictor)])
    return frame[["rule_id", "rule", *frame.columns.drop(["rule_id", "rule"])]]


def moved_frame(predictor: Predictor) -> pd.DataFrame | None:
    """Each rule before and after a recount: changed decisions first, then the largest shifts."""
    book, outcomes = predictor.book, outcomes_of(predictor)
    if book is None or book.earlier is None:
        return None
    now = book_frame(predictor)
    before = book.earlier[:, 1:]
    after = outcomes.stated(book.rules)
    moved = now[["rule_id", "rule"]].assign(
        support_before=book.earlier[:, 0].astype(int),
        support=now.support,
        prediction_before=outcomes.predictions(before),
        prediction=now.prediction,
    )
    if isinstance(outcomes, Classes):
        earlier_class = np.arange(len(now)), outcomes.decide(before)
        moved = moved.assign(
            probability_before=before[earlier_class],
            probability=after[earlier_class],
            shift=(after - before)[earlier_class],
        )
        turned = moved.prediction != moved.prediction_before
    else:
        moved["shift"], turned = (after - before)[:, 0], np.zeros(len(now), bool)
    moved["supported"] = now.support >= predictor.fitted.tuning.min_support
    return moved.iloc[np.lexsort((-moved["shift"].abs(), ~turned))].reset_index(drop=True)
