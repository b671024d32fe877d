"""Finds the rules whose outcomes on new rows differ from their outcomes in training."""

import numpy as np
import pandas as pd
from scipy import stats

from jaxlogic.explain.counted import observed
from jaxlogic.explain.predictions import Predictions
from jaxlogic.explain.significance import holm
from jaxlogic.inference.held_out import FEWEST_FOR_GAP


def _fisher(rules: pd.DataFrame) -> np.ndarray:
    """Fisher's exact test of the predicted class's two shares; twice the smaller tail."""
    old = np.rint(rules.trained * rules.support)
    new = np.rint(rules.observed * rules.under)
    chance = stats.hypergeom(rules.support + rules.under, old + new, rules.under)
    return np.minimum(2 * np.minimum(chance.cdf(new), chance.sf(new - 1)), 1)


def _t_test(rules: pd.DataFrame, spread: pd.Series) -> np.ndarray:
    """A t-test of the two means. Both use the larger spread, as a small sample's may be too low."""
    gap = (rules.observed - rules.trained).abs().to_numpy()
    error = (spread * np.sqrt(1 / rules.support + 1 / rules.under)).to_numpy()
    rounding = 1e-9 * rules.trained.abs().to_numpy() + 1e-300
    freedom = np.maximum(np.minimum(rules.support, rules.under) - 1, 1)
    return 2 * stats.t.sf(gap / np.maximum(error, rounding), freedom)


def tested_rules(predictions: Predictions) -> pd.DataFrame:
    """The rules that cover enough rows to test, indexed by position, with unadjusted p-values."""
    usage = predictions.usage.assign(trained=[observed(record) for record in predictions.records])
    usage = usage[(usage.under >= FEWEST_FOR_GAP) & (usage.support > 0)]
    fields = ["rule", "prediction", "used", "support", "trained", "under", "observed", "rule_id"]
    rules = usage.filter(fields)  # Only a book has ids.
    if rules.empty:
        p_values = np.zeros(0)
    elif predictions.classes is None:
        p_values = _t_test(rules, np.maximum(usage.spread, usage.observed_spread))
    else:
        p_values = _fisher(rules)
    return rules.assign(p_value=p_values, weak=usage.weak)


def drift(predictions: Predictions) -> pd.DataFrame:
    """`tested_rules` with Holm's p-values, the clearest change first."""
    tested = tested_rules(predictions).sort_values("p_value", kind="stable", ignore_index=True)
    return tested.assign(p_value=holm(tested.p_value.to_numpy()))
