import numpy as np
import pytest
from scipy import stats

from jaxlogic.data.design import Design, Summary
from jaxlogic.explain.counted import CountedRule
from jaxlogic.explain.records import mean_interval

TARGETS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(0, 1.2, n),
    "mostly zero": lambda rng, n: (rng.random(n) < 0.02) * rng.lognormal(7, 1, n),
    "capped": lambda rng, n: np.minimum(rng.normal(6.5, 1, n), 5),
}


def interval(rows, means, spreads, bounds):
    return mean_interval(Summary.of_plain_rows(rows, means, spreads, Design(size=0)), bounds, None)


@pytest.mark.parametrize("kind", TARGETS)
def test_intervals_hold_the_mean_about_as_often_as_they_claim(kind):
    rng = np.random.default_rng(0)
    samples, seen = TARGETS[kind](rng, (4000, 100)), TARGETS[kind](rng, 3000)
    bounds = np.array([seen.min(), seen.max()])
    low, high = interval(np.full(4000, 100), samples.mean(axis=1), samples.std(axis=1), bounds)
    assert 0.93 < np.mean((low <= samples.mean()) & (samples.mean() <= high)) < 0.999
    assert (bounds[0] <= low).all() and (low < high).all() and (high <= bounds[1]).all()


def test_on_zeros_and_ones_it_is_jeffreys():
    found = interval(np.array([40]), np.array([0.1]), np.array([0.3]), np.array([0, 1]))
    np.testing.assert_allclose(found[:, 0], stats.beta(4.5, 36.5).interval(0.95))


def test_a_printed_rule_shows_a_probability_that_differs_from_its_share():
    def printed(probability):
        fields = {
            "atoms": (),
            "prediction": "a",
            "support": 50,
            "interval": (0.4, 0.7),
            "sufficiency": 1,
        }
        return str(
            CountedRule(**fields, counts={"a": 30, "b": 20}, probabilities={"a": probability})
        )

    assert "60.0% of the 50" in printed(0.59) and printed(0.59).endswith("smoothed to 59.0%")
    assert "smoothed" not in printed(0.6001)
