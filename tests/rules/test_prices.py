from types import SimpleNamespace

import numpy as np

from jaxlogic.deviances import SQUARED_ERROR
from jaxlogic.rules.balancing import _rule_prices


def test_prices_hold_among_all_rules_where_many_are_near_twins():
    """Each figure has eight rules, so a row's few cheapest leave prices nothing to choose from."""
    rng = np.random.default_rng(0)
    beliefs = rng.uniform(1, 2, (4000, 1))
    figures = np.linspace(1, 2, 12).repeat(8)[:, None] + rng.normal(0, 0.01, (96, 1))
    # The second term draws every row to the rules that state least.
    costs = np.square(figures.T - beliefs) + 0.2 * figures.T + rng.uniform(0, 0.002, (4000, 96))
    space = SimpleNamespace(
        watched_outputs=np.array([True]),
        believed_totals=beliefs.mean(axis=0),
        target=SimpleNamespace(classes=(), deviance=SQUARED_ERROR),
    )

    def misplaced(prices):
        given = (costs + prices.T * (figures.T - beliefs)).argmin(axis=1)
        return np.abs(np.bincount(given, (figures[given] - beliefs)[:, 0])).sum() / beliefs.sum()

    prices = _rule_prices(space, costs, figures, beliefs, np.full(4000, 1 / 4000))
    assert misplaced(0 * prices) > 0.05 and misplaced(prices) < 0.025
