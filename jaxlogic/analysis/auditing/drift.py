"""Finds the rules whose outcomes on new rows differ from their outcomes in training."""

import numpy as np
import pandas as pd
from scipy import stats

from jaxlogic.data.summaries import Summary
from jaxlogic.explain.predictions import Predictions
from jaxlogic.explain.significance import holm
from jaxlogic.inference.held_out import FEWEST_FOR_GAP
from jaxlogic.runtime.blocks import take


def _fisher(old: Summary, new: Summary) -> np.ndarray:
    """Fisher's exact test of the predicted class's two shares; twice the smaller tail."""
    old_rows, new_rows = (np.rint(own.effective_rows).clip(1) for own in (old, new))
    old_hits, new_hits = np.rint(old.mean * old_rows), np.rint(new.mean * new_rows)
    chance = stats.hypergeom(old_rows + new_rows, old_hits + new_hits, new_rows)
    return np.minimum(2 * np.minimum(chance.cdf(new_hits), chance.sf(new_hits - 1)), 1)


def _t_test(old: Summary, new: Summary) -> np.ndarray:
    """A t-test of the two means. Both use the larger spread, as a small sample's may be too low."""
    error = np.maximum(old.noise, new.noise) * np.sqrt(
        1 / old.effective_rows + 1 / new.effective_rows
    )
    rounding = 1e-9 * np.abs(old.mean) + 1e-300
    freedom = np.maximum(np.minimum(old.effective_rows, new.effective_rows) - 1, 1)
    return 2 * stats.t.sf(np.abs(new.mean - old.mean) / np.maximum(error, rounding), freedom)


def tested_rules(predictions: Predictions) -> pd.DataFrame:
    """The rules that cover enough rows to test, indexed by position, with unadjusted p-values."""
    old, new = predictions.outcomes.summary(predictions.choices.rules), predictions.under
    if predictions.fitted.intervals_follow_smoothing:
        # Words are picked for doing well on the training rows, so their plain shares would always drift.
        old = old._replace(mean=predictions.given_rows.figures)
    is_tested = (new.rows >= FEWEST_FOR_GAP) & (old.rows > 0)
    usage = predictions.usage.assign(trained=old.mean)[is_tested]
    fields = ["rule", "prediction", "used", "support", "trained", "under", "observed", "rule_id"]
    rules = usage.filter(fields)  # Only a book has ids.
    test = _fisher if predictions.classes else _t_test
    p_values = np.zeros(0) if rules.empty else test(take(old, is_tested), take(new, is_tested))
    return rules.assign(p_value=p_values, weak=usage.weak)


def drift(predictions: Predictions) -> pd.DataFrame:
    """`tested_rules` with Holm's p-values, the clearest change first."""
    tested = tested_rules(predictions).sort_values("p_value", kind="stable", ignore_index=True)
    return tested.assign(p_value=holm(tested.p_value.to_numpy()))
