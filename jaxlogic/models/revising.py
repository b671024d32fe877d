"""New models from a fitted one, with no training: a book, another cut-off, other records."""

import dataclasses
import numbers

import numpy as np

from jaxlogic.config import make_settings, to_dict
from jaxlogic.counting.belief_map import BeliefMap, Believed
from jaxlogic.counting.index import RowIndex
from jaxlogic.counting.steering import Steering
from jaxlogic.data.splits import value_strata
from jaxlogic.data.table import Table
from jaxlogic.errors import InputError, listing, warn_all
from jaxlogic.explain.book_tables import book_of
from jaxlogic.explain.outcomes import outcomes_of
from jaxlogic.inference.balancing import balanced
from jaxlogic.inference.fitted import Fitted
from jaxlogic.inference.predictor import Predictor
from jaxlogic.runtime.blocks import concatenate
from jaxlogic.selectors import selector_class
from jaxlogic.training.shortfall import outdated_backbone_notes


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
    unpriced = dataclasses.replace(fitted.tuning, price=())
    fitted = dataclasses.replace(
        fitted, settings=settings, selector=unfitted, tuning=unpriced, estimator={}
    )
    closed, tuning = unfitted.fit(fitted, None)
    return balanced(dataclasses.replace(fitted, selector=closed, tuning=tuning))


def _calibrating_map(fitted: Fitted, believed: Believed, training: Believed | None) -> BeliefMap:
    if not fitted.settings.calibrated:
        return BeliefMap()
    return believed.fit_map(fitted.tuning.copies, training)


def with_beliefs(
    fitted: Fitted, beliefs: np.ndarray | None, training: Believed | None = None
) -> Steering:
    """The model's steering, with the beliefs that it now gives the index's slots, calibrated afresh.

    `training` is as for `Believed.fit_map`.
    """
    steering, slots = fitted.steering, fitted.index.slots
    if beliefs is None:
        return steering
    believed = Believed(fitted.target, beliefs[slots], fitted.index.targets[slots])
    further = _calibrating_map(fitted, believed, training)
    return dataclasses.replace(
        steering,
        beliefs=further(beliefs, fitted.target.deviance),
        belief_map=(steering.belief_map or fitted.belief_map).then(further),
    )


def revised(fitted: Fitted) -> Fitted:
    """Follows any change to the records, the rules or the cut-off.

    It sets the prices again, and warns where the change contradicts the directions.
    """
    fitted = balanced(fitted)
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
    return revised(dataclasses.replace(fitted, target=target))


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
    if fitted.target.deviance.is_for_amounts and (targets.min() < 0 or not targets.any()):
        raise InputError(
            f"The model's loss, {fitted.target.deviance.name!r}, needs targets of 0 or more, and not "
            "all 0. Correct y, or fit again with the setting loss='squared'."
        )
    unsteered = Predictor(dataclasses.replace(fitted, steering=Steering()))
    strata = targets if fitted.target.classes else value_strata(targets)
    rows = concatenate(list(unsteered.encode(table)))
    believed = Believed(fitted.target, rows.beliefs, targets)
    further = _calibrating_map(fitted, believed, unsteered.fitted.believed)
    rows = rows._replace(beliefs=further(rows.beliefs, fitted.target.deviance))
    citable, steering = None, fitted.steering
    if fitted.pool.negations:
        citable = fitted.pool.evaluate(table, citable=True)
        rows = rows._replace(truth=fitted.pool.evaluate(table))
    index = RowIndex.of(rows, targets, strata, citable)
    if steering.bans:
        steered = np.concatenate([rows.beliefs for rows in predictor.encode(table)])[
            index.positions
        ]
        steering = with_beliefs(dataclasses.replace(fitted, index=index), steered, fitted.believed)
    new = dataclasses.replace(
        fitted,
        index=index,
        selector=fitted.selector.with_book(dataclasses.replace(whole_book, earlier=earlier)),
        steering=steering,
        belief_map=fitted.belief_map.then(further),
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
    new = revised(new)
    warn_all(outdated_backbone_notes(Predictor(new)))
    return new
