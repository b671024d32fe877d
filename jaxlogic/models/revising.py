"""New models from a fitted one, with no training: a book, another cut-off, other records."""

import dataclasses
import numbers

import numpy as np

from jaxlogic.config import make_settings, to_dict
from jaxlogic.counting.index import RowIndex
from jaxlogic.counting.steering import Steering
from jaxlogic.data.splits import value_strata
from jaxlogic.data.table import Table
from jaxlogic.errors import InputError, listing, warn_all
from jaxlogic.explain.book_tables import book_of
from jaxlogic.explain.outcomes import outcomes_of
from jaxlogic.inference.fitted import Fitted
from jaxlogic.inference.predictor import Predictor
from jaxlogic.runtime.blocks import concatenate
from jaxlogic.selectors import selector_class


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
    settings = make_settings(to_dict(fitted.settings) | changes)
    unfitted = selector_class(settings).unfitted(settings)
    fitted = dataclasses.replace(fitted, settings=settings, selector=unfitted, estimator={})
    closed, tuning = unfitted.fit(fitted, None)
    return dataclasses.replace(fitted, selector=closed, tuning=tuning)


def checked_directions(fitted: Fitted) -> Fitted:
    """Warns where a change to the records, the rules or the cut-off contradicts the directions."""
    if fitted.pool.directions.any():
        warn_all(fitted.selector.direction_notes(fitted))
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
    """The model with its rules counted on these rows instead of the training rows."""
    fitted, book = predictor.fitted, book_of(predictor, "A recount")
    whole_book = fitted.selector.book  # With the rules that steering has taken out.
    assert whole_book is not None
    earlier = np.zeros((len(whole_book.ids), 1 + fitted.target.outputs))
    records = (
        predictor.counter.counts(book.rules).sum(axis=1),
        outcomes_of(predictor).stated(book.rules),
    )
    earlier[np.isin(whole_book.ids, book.ids)] = np.column_stack(records)
    targets = fitted.target.encode(y)
    unsteered = Predictor(dataclasses.replace(fitted, steering=Steering()))
    strata = targets if fitted.target.classes else value_strata(targets)
    index = RowIndex.of(concatenate(list(unsteered.encode(table))), targets, strata)
    steered = (
        np.concatenate([rows.beliefs for rows in predictor.encode(table)])[index.positions]
        if fitted.steering.bans
        else None
    )
    new = dataclasses.replace(
        fitted,
        index=index,
        selector=fitted.selector.with_book(dataclasses.replace(whole_book, earlier=earlier)),
        steering=dataclasses.replace(fitted.steering, beliefs=steered),
        unseen=None,
        provenance=None,
    )
    supports = Predictor(new).counter.counts(book.rules).sum(axis=1)
    if thin := book.ids[(supports < fitted.tuning.min_support) & (book.ids > 0)].tolist():
        fate = "They are given to no row"
        if not fitted.selector.weighs_costs:
            fate = f"The {fitted.selector.name} still gives them"
        warn_all(
            [
                f"The rules {listing(thin)} now cover fewer than {fitted.tuning.min_support} "
                f"rows. {fate}. Recount on more rows."
            ]
        )
    return checked_directions(new)
