"""A scorecard as users see it: its table, a row's points, and the sums by which that row got its rule."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jaxlogic.data.table import Name
from jaxlogic.explain.counted import by_text
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.scorecard import PointScale, all_true, distances

BASE_TERM = "(every row)"


def point_columns(fitted: Fitted, name: str) -> list[str]:
    """The name of a column of points or scores; with more than two classes, one for each."""
    classes = fitted.target.classes
    return [f"{name}_{label}" for label in classes] if len(classes) > 2 else [name]


def by_class(fitted: Fitted, values: np.ndarray) -> list[Any]:
    """Each line of `[lines, columns]` points or scores: a number, or a mapping by label."""
    if values.shape[1] == 1:
        return values[:, 0].tolist()
    return [dict(zip(fitted.target.classes, line, strict=True)) for line in values.tolist()]


def term_texts(fitted: Fitted) -> list[str]:
    """The card's terms as they are printed."""
    assert fitted.scorecard is not None
    return [fitted.pool.text(term) if term.any() else BASE_TERM for term in fitted.scorecard.terms]


def scorecard_frame(fitted: Fitted) -> pd.DataFrame:
    """A line for each term, with its points and the share of the training rows of which it is true."""
    assert fitted.scorecard is not None
    frame = pd.DataFrame(fitted.scorecard.points, columns=point_columns(fitted, "points"))
    frame.insert(0, "term", term_texts(fitted))
    return frame.assign(share=fitted.scorecard.shares)


def meaning_of_points(fitted: Fitted) -> str:
    """How points turn into a score, as a sentence."""
    scale, classes = PointScale(fitted.target), fitted.target.classes
    if scale.is_linear:
        return f"The score is the points times {scale.step:g}."
    if len(classes) > 2:
        return "Each outcome's score is exp(points / 100), divided by the sum of that over all outcomes."
    if classes:
        return f"The score is the chance of {classes[1]}, and its odds are exp(points / 100)."
    return "The score is exp(points / 100)."


def choice_details(fitted: Fitted, truth: np.ndarray) -> Iterator[dict[str, Any]]:
    """For each row, its true `terms`, and the sums of its true `rules`, with the one that it gets first."""
    card, book = fitted.scorecard, fitted.book
    assert card is not None and book is not None and book.is_offered is not None
    book = book.where(book.is_offered)
    assert book.aims is not None and book.charges is not None
    terms = [
        {"term": text, "points": by_text(points)}
        for text, points in zip(term_texts(fitted), by_class(fitted, card.points), strict=True)
    ]
    rules = [
        {
            "rule_id": number,
            "rule": fitted.pool.text(rule),
            "points": by_text(aim),
            "charge": charge,
        }
        for number, rule, aim, charge in zip(
            book.ids.tolist(),
            book.rules,
            by_class(fitted, book.aims),
            book.charges.tolist(),
            strict=True,
        )
    ]
    gaps = distances(card.total(truth), book.aims).tolist()
    for has_term, has_rule, own in zip(
        all_true(truth, card.terms), all_true(truth, book.rules), gaps, strict=True
    ):
        sums = [
            rules[at] | {"distance": own[at], "sum": own[at] + rules[at]["charge"]}
            for at in np.flatnonzero(has_rule)
        ]
        yield {
            "terms": [terms[at] for at in np.flatnonzero(has_term)],
            "rules": sorted(sums, key=lambda rule: rule["sum"]),
        }


def columns_only_on_card(fitted: Fitted) -> list[Name]:
    """The columns that can change a book's prediction although none of its rules names them."""
    if fitted.scorecard is None or fitted.book is None:
        return []
    on_card, in_rules = (
        {leaf.column for rule in rules for atom in fitted.pool.rule(rule) for leaf in atom.leaves()}
        for rules in (fitted.scorecard.terms, fitted.book.rules)
    )
    return [name for name in fitted.pool.schema.names if name in on_card - in_rules]
