"""The public functions take what NumPy users pass, or refuse it by name."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlogic import functional as F
from jaxlogic.config.settings import PriorSettings

TRUTH = np.array([[1, 2], [1, 0], [1, 3]])
BITS = np.array([[7], [5]], np.uint32)
HALVES = np.full((3, 2), 0.5)


def test_numbers_lists_and_counts_are_taken_as_numpy_takes_them():
    assert F.pack_truth(TRUTH).tolist() == F.pack_truth(TRUTH / 8).tolist() == BITS.tolist()
    assert F.count_coverage(BITS, [[1], [0]]).tolist() == [2, 3]
    assert F.count_coverage(BITS, np.array([[1]], np.uint8)).tolist() == [2]
    assert F.wilson_interval(3, 10) == pytest.approx((0.1078, 0.6032), abs=1e-4)
    assert F.wilson_interval(0, 0) == pytest.approx((0, 1))
    assert F.shrink_mean([10, 4], [3, 0], 1, 2).tolist() == [8, 2]
    assert F.sufficiency(0.25, 1) == 0.75
    assert F.uncertainty_weighted_loss([2, 0], [0, 0]) == 2


def test_an_interval_of_int32_counts_does_not_overflow():
    low, high = F.wilson_interval(jnp.int32(500_000), jnp.int32(1_000_000))
    assert (low, high) == pytest.approx((0.49902, 0.50098), abs=1e-5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: F.count_coverage(BITS.astype(np.uint64), [[1]]), TypeError, "atom_bits.*uint64"),
        (lambda t: F.count_coverage(TRUTH > 0, [[1]]), TypeError, "atom_bits.*pack_truth"),
        (lambda t: F.count_coverage(BITS, [[1.0]]), TypeError, "rules must hold integers"),
        (lambda t: F.count_coverage(BITS, [1]), ValueError, r"rules must have.*\[rules, length\]"),
        (lambda t: F.count_by_class(BITS, [[1]], [0, 1], 2), ValueError, "word_classes must"),
        (lambda t: F.make_lean(BITS[0], [[1]]), ValueError, "atom_bits must have"),
        (lambda t: F.pack_truth([["a"]]), TypeError, "truth must hold numbers"),
        (lambda t: F.pack_truth([True]), ValueError, "truth must have"),
        (lambda t: F.unpack_truth(BITS, 33), ValueError, "rows is 33"),
        (lambda t: F.count_table(BITS, HALVES, HALVES[:2]), ValueError, "beliefs must have"),
        (lambda t: F.count_table(BITS, *[HALVES.repeat(11, 0)] * 2), ValueError, "has 33 rows"),
        (lambda t: F.search_rule(t, F.Priors(), [1.0], [True] * 2), ValueError, "belief has 1"),
        (lambda t: F.search_rule(t, F.Priors(), HALVES[0], [True]), ValueError, "allowed has 1"),
        (lambda t: F.best_subset(t, F.Priors(), HALVES, [[1]]), ValueError, "belief must have"),
        (lambda t: F.sample_atom(jax.random.key(0), [0.0], [1]), TypeError, "allowed must hold"),
        (lambda t: F.sample_atom(jax.random.key(0), [0, 0], [True] * 3), ValueError, "allowed has"),
        (lambda t: F.uncertainty_weighted_loss([1, 2], [0] * 3), ValueError, "log_sigmas must"),
    ],
)
def test_wrong_shapes_and_dtypes_are_refused_by_name(call, error, message):
    with pytest.raises(error, match=message):
        call(F.count_table(BITS, HALVES, HALVES))


@pytest.mark.parametrize("method", ["auto", "packed", "matmul", "pallas"])
def test_an_index_out_of_range_holds_on_no_row(method):
    rules = np.array([[1, 2], [-1, 0], [1, 0], [0, 99]])
    assert F.count_coverage(BITS, rules, method=method).tolist() == [0, 0, 2, 0]


def test_the_other_counters_read_such_an_index_alike():
    rules = np.array([[1, 2], [-1, 0], [1, 0]])
    assert F.count_by_class(BITS, rules, [1], 2).tolist() == [[0, 0], [0, 0], [0, 2]]
    assert F.rule_stats(F.count_table(BITS, HALVES, HALVES), rules).support.tolist() == [0, 0, 2]


def test_the_default_priors_are_a_models(model):
    theirs, ours = model._fitted.context.priors, F.Priors()
    for name in ("gamma", "length_cost", "support_bonus", "dissent_cost"):
        assert getattr(ours, name) == getattr(PriorSettings(), name)
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name))
    assert ours.balance is theirs.balance is None
