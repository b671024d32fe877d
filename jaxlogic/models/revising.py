"""New models from a fitted one, with no training: a book, or another cut-off."""

import dataclasses
import numbers

import numpy as np

from jaxlogic.config import make_settings, to_dict
from jaxlogic.counting.belief_map import BeliefMap, Believed
from jaxlogic.counting.steering import Steering
from jaxlogic.errors import InputError, warn_all
from jaxlogic.inference.balancing import balanced
from jaxlogic.inference.fitted import Fitted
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
    fitted = dataclasses.replace(
        fitted, settings=settings, selector=unfitted, tuning=fitted.tuning.unbalanced, estimator={}
    )
    closed, tuning = unfitted.fit(fitted, None)
    return balanced(dataclasses.replace(fitted, selector=closed, tuning=tuning))


def with_beliefs(
    fitted: Fitted, beliefs: np.ndarray | None, training: Believed | None = None
) -> Steering:
    """The model's steering, with the beliefs that it now gives the index's slots, calibrated afresh.

    `training` is as for `Believed.fit_map`.
    """
    steering, slots = fitted.steering, fitted.index.slots
    if beliefs is None:
        return steering
    further = BeliefMap()
    if fitted.settings.calibrated:
        further = fitted.as_believed(beliefs[slots]).fit_map(fitted.tuning.design_effect, training)
    return dataclasses.replace(
        steering,
        beliefs=further(beliefs, fitted.target.deviance),
        belief_map=fitted.steered_belief_map.then(further),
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
