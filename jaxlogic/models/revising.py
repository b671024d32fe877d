"""New models from a fitted one, with no training: a book, another cut-off, other records."""

import dataclasses
import numbers

import numpy as np

from jaxlogic.config import make_settings, to_dict
from jaxlogic.data.splits import value_strata
from jaxlogic.data.table import Table
from jaxlogic.errors import InputError, listing, warn_all
from jaxlogic.explain.book_tables import book_of
from jaxlogic.explain.outcomes import Classes, outcomes_of
from jaxlogic.inference.fitted import Fitted
from jaxlogic.inference.index import RowIndex, Rows
from jaxlogic.inference.predictor import Predictor
from jaxlogic.training.condensing import condense
from jaxlogic.training.rule_list import first_rise


def condensed(fitted: Fitted, max_rules: int, selector: str | None) -> Fitted:
    """The model with a new book or list."""
    if max_rules is None:
        raise InputError("Say how many rules to keep, as in condense(100).")
    if fitted.steering.bans and fitted.steering.beliefs is None:
        raise InputError(
            "A ban has outdated this model's beliefs. Steer it with the training rows as `data` "
            "(--training) first."
        )
    changes = {"max_rules": max_rules, "selector": selector or fitted.settings.selector}
    return condense(
        dataclasses.replace(fitted, settings=make_settings(to_dict(fitted.settings) | changes))
    )


def checked_directions(fitted: Fitted) -> Fitted:
    """Warns where a change to a book's records, rules or cut-off has broken with its directions."""
    predictor, directions = Predictor(fitted), fitted.pool.directions
    if predictor.book is None or not directions.any():
        return fitted
    book, outcomes = predictor.book, outcomes_of(predictor)
    if fitted.is_list:
        if (at := first_rise(predictor)) is not None:
            note = (
                f"Rule {book.ids[at]} now states less than rule {book.ids[at + 1]} below it, so the "
                "list is no longer monotone. Strike it, or condense the model again."
            )
            warn_all([note])
        return fitted
    stated, signs = predictor.stated(book.rules), directions[book.rules]
    is_high = outcomes.decide(stated) == 1 if isinstance(outcomes, Classes) else stated[:, 0] > 0
    if len(
        wrong := book.ids[((signs != 0) & (signs != np.where(is_high, 1, -1)[:, None])).any(axis=1)]
    ):
        note = (
            f"The rules {listing(wrong.tolist())} now point against their own decision, and are "
            "given to no row. Condense the model again to replace them."
        )
        warn_all([note])
    return fitted


def with_threshold(fitted: Fitted, threshold: float) -> Fitted:
    """The model that decides for its second class above this probability."""
    if fitted.target.outputs != 2:
        raise InputError("A threshold needs two classes. With more, fit with class_weight.")
    if not isinstance(threshold, numbers.Real) or not 0 < float(threshold) < 1:
        raise InputError(f"The threshold must be a probability between 0 and 1, not {threshold!r}.")
    weights = None if threshold == 0.5 else (float(threshold), 1 - float(threshold))
    target = dataclasses.replace(fitted.target, class_weights=weights, balanced=False)
    return checked_directions(dataclasses.replace(fitted, target=target))


def recounted(predictor: Predictor, table: Table, y: np.ndarray) -> Fitted:
    """The model whose rules have their records on these rows."""
    fitted, book = predictor.fitted, book_of(predictor, "A recount")
    assert fitted.book is not None
    earlier = np.zeros((len(fitted.book.ids), 1 + fitted.target.outputs))
    records = (
        predictor.counter.counts(book.rules).sum(axis=1),
        outcomes_of(predictor).stated(book.rules),
    )
    earlier[np.isin(fitted.book.ids, book.ids)] = np.column_stack(records)
    targets = fitted.target.encode(y)
    plain = Predictor(dataclasses.replace(fitted, steering=type(fitted.steering)()))
    truth, _, beliefs = map(np.concatenate, zip(*plain.encode(table), strict=True))
    index = RowIndex.of(
        Rows(truth, targets, targets if fitted.target.classes else value_strata(targets), beliefs)
    )
    steered = (
        np.concatenate([rows.beliefs for rows in predictor.encode(table)])[index.positions]
        if fitted.steering.bans
        else None
    )
    new = dataclasses.replace(
        fitted,
        index=index,
        book=dataclasses.replace(fitted.book, earlier=earlier),
        steering=dataclasses.replace(fitted.steering, beliefs=steered),
        unseen=None,
        provenance=None,
    )
    supports = Predictor(new).counter.counts(book.rules).sum(axis=1)
    if thin := book.ids[(supports < fitted.tuning.min_support) & (book.ids > 0)].tolist():
        fate = "The list still gives them" if fitted.is_list else "They are given to no row"
        warn_all(
            [
                f"The rules {listing(thin)} now cover fewer than {fitted.tuning.min_support} "
                f"rows. {fate}. Recount on more rows."
            ]
        )
    return checked_directions(new)
