"""Tables from plain rows, swaps and sampled rules, against Boolean arrays."""

import jax
import numpy as np
import pytest

from jaxlogic.functional import build_table, count_swaps, rule_stats, sample_rules
from jaxlogic.functional.tables import class_counts

rng = np.random.default_rng(0)
ROWS = 9001  # Enough for groups of two words, and for more than one tile of the matrix form.
TRUTH = np.pad(rng.random((ROWS, 9)) < 0.6, [(0, 0), (1, 0)], constant_values=True)
CLASSES, NUMBERS = rng.integers(2, size=ROWS), rng.lognormal(size=ROWS)
WEIGHTS = rng.integers(4, size=ROWS) / 2
RULE = np.array([3, 7, 0])


def counted(rule, labels, weights):
    kept = TRUTH[:, rule].all(axis=1) & (weights > 0)
    values = labels[:, None] if labels is NUMBERS else np.eye(2)[labels]
    return kept.sum(), np.average(values[kept], 0, weights[kept])


@pytest.mark.parametrize(
    ("labels", "weights", "method"),
    [
        (CLASSES, None, "auto"),
        (CLASSES, None, "matmul"),
        (CLASSES, WEIGHTS, "auto"),
        (NUMBERS, None, "auto"),
    ],
    ids=["packed", "matmul", "weights", "numbers"],
)
def test_swaps_and_rules_are_exact_from_rows_in_any_order(labels, weights, method):
    table, own = (
        build_table(TRUTH, labels, weights=weights),
        np.ones(ROWS) if weights is None else weights,
    )
    swaps = jax.device_get(count_swaps(table, RULE, method=method))
    for place, atom in np.ndindex(3, 10):
        support, outcome = counted(np.where(np.arange(3) == place, atom, RULE), labels, own)
        assert swaps.support[place, atom] == support
        np.testing.assert_allclose(swaps.outcome[place, atom], outcome, rtol=1e-4)
    np.testing.assert_allclose(
        rule_stats(table, RULE).outcome, counted(RULE, labels, own)[1], rtol=1e-4
    )


def test_candidates_may_differ_by_place_and_an_unknown_one_holds_on_no_row():
    table = jax.jit(build_table, static_argnums=2)(TRUTH, CLASSES, 2)
    found = count_swaps(table, RULE, [[1, 99], [2, 0], [-1, 5]]).support
    every = np.asarray(count_swaps(table, RULE).support)
    assert found.tolist() == [[every[0, 1], 0], [every[1, 2], every[1, 0]], [0, every[2, 5]]]
    assert (
        class_counts(table, jax.numpy.array(RULE)).tolist()
        == np.bincount(CLASSES[TRUTH[:, RULE].all(axis=1)]).tolist()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((TRUTH[:, 1:], CLASSES), "column 0 must be true"),
        ((TRUTH, CLASSES + 1, 2), "from 0 to 1"),
        ((TRUTH, CLASSES[:5]), "labels must have the shape"),
        ((TRUTH, NUMBERS * np.nan), "must be finite"),
        ((TRUTH, CLASSES, 2, NUMBERS), r"beliefs must have the shape \[rows, 2\]"),
    ],
)
def test_bad_rows_are_refused_by_name(arguments, message):
    with pytest.raises(ValueError, match=message):
        build_table(*arguments)


def test_sampled_rules_hold_on_some_row_and_repeat_no_atom():
    rules = np.asarray(sample_rules(jax.random.key(0), TRUTH[:3], 300))
    assert TRUTH[:3][:, rules].all(axis=2).any(axis=0).all()
    assert all(len({*rule} - {0}) == np.count_nonzero(rule) for rule in rules)
    assert {*np.count_nonzero(rules, axis=1)} == {1, 2, 3, 4}
