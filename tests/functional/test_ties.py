"""Values that are equal on paper must give one answer, however they were rounded."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlogic import functional as F
from jaxlogic.functional.ties import cheapest, cheapest_few, decide


def jittered(values, draws=200):
    """Copies of the values, each off by a few units in the last place of a float32."""
    units = np.random.default_rng(0).integers(-3, 4, (draws, len(values)))
    return (np.array(values) * (1 + units * 2.0**-24)).astype(np.float32)


@pytest.mark.parametrize("scale", [0.01, 1, 300])
def test_tied_costs_keep_their_order_at_every_place_of_a_beam(scale):
    costs = jittered(scale * np.array([0.7, 0.3, np.inf, 0.3, 0.5, 0.3, 0.5]))
    assert set(cheapest(jnp.asarray(costs)).tolist()) == {1}
    lowest, picks = jax.vmap(lambda line: cheapest_few(line, 7))(costs)
    assert {tuple(line[:6]) for line in picks.tolist()} == {(1, 3, 5, 4, 6, 0)}
    assert np.isinf(lowest[:, 6]).all()


def test_a_real_difference_is_no_tie():
    assert cheapest(jnp.array([0.30001, 0.3])) == 1
    assert decide(np.array([[0.69999, 0.30001]]), np.array([0.3, 0.7])).tolist() == [1]


@pytest.mark.parametrize("threshold", [0.1, 0.2, 0.35, 0.4, 0.7, 133 / 600])
def test_a_probability_on_the_threshold_does_not_pass_it(threshold):
    probabilities, weights = jittered([1 - threshold, threshold]), [threshold, 1 - threshold]
    assert not decide(probabilities.astype(float), np.array(weights)).any()
    assert not decide(jnp.asarray(probabilities), jnp.array(weights)).any()


@pytest.mark.parametrize("beam_width", [1, 3])
def test_of_atoms_with_the_same_rows_the_search_takes_the_first(beam_width):
    rng = np.random.default_rng(0)
    columns = rng.random((3000, 3)) < 0.6
    truth = np.column_stack([np.ones(3000, bool), np.tile(columns, 12)])  # Each atom 12 times.
    amounts = np.sort(rng.normal(size=3000) * 0.1 + 1).astype(np.float32)[:, None]
    amounts *= 3 * columns.all(axis=1, keepdims=True)
    order = np.argsort(amounts[:, 0])
    table = F.count_table(F.pack_truth(truth[order]), amounts[order], amounts[order])
    allowed = np.ones(truth.shape[1], bool)
    rules, _ = jax.vmap(
        lambda belief: F.search_rule(table, F.Priors(), belief, allowed, beam_width=beam_width)
    )(jnp.linspace(2.5, 3.5, 50)[:, None])
    assert {tuple(sorted(rule)) for rule in rules.tolist()} == {(0, 1, 2, 3)}
