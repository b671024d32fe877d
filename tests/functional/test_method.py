import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy.stats import binomtest

from jaxlogic import functional as F
from jaxlogic.functional import kernels
from tests import twins
from tests.recount import leak

PRIORS = F.Priors(
    gamma=0.7, pseudo_rows=10.0, beta=0.5, min_support=12.0, dissent_cost=0.05, balance=0.0
)


def random_truth(rows, atoms=9, share=0.7):
    truth = np.random.default_rng(rows).random((rows, atoms)) < share
    truth[:, 0] = True
    return truth


@pytest.fixture(scope="module", params=[(2, 1), (3, 2)], ids=["binary", "three classes, deep"])
def counted(request):
    """Rows whose class and belief are constant within a group, so that the leak is exact."""
    classes, depth = request.param
    rng = np.random.default_rng(classes)
    labels = np.repeat(rng.integers(classes, size=12), 32 * depth)
    beliefs = np.repeat(rng.dirichlet(np.ones(classes), size=12), 32 * depth, axis=0)
    truth = rng.random((len(labels), 12)) < rng.random((12, 12)).repeat(32 * depth, axis=0)
    truth[:, 0] = True
    table = F.count_table(
        F.pack_truth(truth), jnp.eye(classes)[labels], jnp.asarray(beliefs), depth=depth
    )
    return (truth, labels, beliefs), table


@pytest.mark.parametrize("rows", [0, 1, 31, 32, 33, 200])
def test_packing_and_counting_agree_with_the_boolean_table(rows):
    truth = random_truth(rows)
    rules = np.vstack([[0, 0, 0], np.random.default_rng(0).integers(9, size=(40, 3))])
    with jax.numpy_dtype_promotion("strict"):
        atom_bits = F.pack_truth(truth)
        counts = F.count_coverage(atom_bits, jnp.asarray(rules))
    np.testing.assert_array_equal(atom_bits, twins.pack(truth))
    np.testing.assert_array_equal(F.unpack_truth(atom_bits, rows), truth)
    np.testing.assert_array_equal(counts, [twins.covered(truth, rule).sum() for rule in rules])


def test_counting_in_chunks_and_under_vmap(monkeypatch):
    monkeypatch.setattr(kernels, "CPU_CHUNK_WORDS", 1024)
    truth = random_truth(500)
    rules = np.random.default_rng(0).integers(9, size=(3, 23, 2))
    counts = jax.vmap(F.count_coverage, (None, 0))(F.pack_truth(truth), jnp.asarray(rules))
    np.testing.assert_array_equal(counts, truth.T[rules].all(axis=2).sum(axis=-1))


def test_counts_by_class():
    truth, word_classes = random_truth(160), np.array([0, 0, 2, 2, 2])
    rules = np.random.default_rng(1).integers(9, size=(20, 3))
    counts = F.count_by_class(F.pack_truth(truth), jnp.asarray(rules), jnp.asarray(word_classes), 3)
    labels = word_classes.repeat(32)
    expected = [np.bincount(labels[twins.covered(truth, rule)], minlength=3) for rule in rules]
    np.testing.assert_array_equal(counts, expected)


def test_make_lean_drops_repeated_and_implied_atoms():
    truth = random_truth(100)
    truth[:, 2], truth[:, 3] = truth[:, 1] | truth[:, 2], truth[:, 4]
    rules = np.vstack([[2, 1, 4, 3], np.random.default_rng(0).integers(9, size=(60, 4))])
    lean = F.make_lean(F.pack_truth(truth), jnp.asarray(rules))
    assert lean[0].tolist() == [1, 4, 0, 0]
    assert lean.tolist() == [twins.lean(truth, rule) for rule in rules]


def test_sampler_is_one_hot_and_follows_the_softmax_over_allowed_atoms():
    logits, allowed = jnp.log(jnp.array([2.0, 9.0, 6.0])), jnp.array([True, False, True])
    keys = jax.random.split(jax.random.key(0), 10_000)
    draws = np.asarray(jax.vmap(F.sample_atom, (0, None, None))(keys, logits, allowed))
    assert set(np.unique(draws)) == {0, 1}
    assert (draws.sum(axis=1) == 1).all()
    assert not draws[:, 1].any()
    assert draws[:, 0].mean() == pytest.approx(0.25, abs=0.02)


def test_sampler_has_the_gradient_of_the_relaxation():
    key, logits = jax.random.key(3), jnp.array([0.3, -1.0, 0.8, 2.0])
    allowed = np.array([True, True, True, False])
    jacobian = jax.jacobian(lambda x: F.sample_atom(key, x, jnp.asarray(allowed), temperature=0.5))(
        logits
    )
    soft = np.exp(np.asarray(logits + jax.random.gumbel(key, (4,))) / 0.5) * allowed
    soft /= soft.sum()
    np.testing.assert_allclose(jacobian, (np.diag(soft) - np.outer(soft, soft)) / 0.5, atol=1e-5)


def test_consequents_under_jit_and_grad():
    counts = jnp.array([[3.0, 0.0, 5.0], [0.0, 0.0, 0.0]])
    expected = [[3.5 / 9.5, 0.5 / 9.5, 5.5 / 9.5], [1 / 3] * 3]
    np.testing.assert_allclose(jax.jit(F.smooth_counts)(counts, 0.5), expected, rtol=1e-6)
    check_grads(F.smooth_counts, (counts, jnp.array(0.5)), order=1)
    assert jax.jit(F.shrink_mean)(10.0, 3.0, 1.0, 2.0) == pytest.approx(8.0)


@pytest.mark.parametrize(("hits", "rows"), [(0, 10), (7, 10), (30, 30), (400, 1000)])
def test_wilson_interval_agrees_with_scipy(hits, rows):
    expected = binomtest(hits, rows).proportion_ci(method="wilson")
    np.testing.assert_allclose(
        F.wilson_interval(np.array(hits), np.array(rows)), expected, atol=1e-12
    )


def test_uncertainty_loss_is_least_where_sigma_is_the_rms_error():
    errors = np.random.default_rng(0).normal(size=(50, 2)) * [0.1, 3.0]
    sigmas = np.array([0.5, 2.0])
    expected = (errors**2 / (2 * sigmas**2) + np.log(sigmas)).sum(axis=1)
    loss = F.uncertainty_weighted_loss(jnp.asarray(errors), jnp.log(sigmas))
    np.testing.assert_allclose(loss, expected, atol=1e-5)
    best = jnp.log(np.sqrt((errors**2).mean(axis=0)))
    slope = jax.grad(lambda s: F.uncertainty_weighted_loss(jnp.asarray(errors), s).mean())(best)
    np.testing.assert_allclose(slope, 0, atol=1e-5)


def test_statistics_and_cost_agree_with_their_twins(counted):
    world, table = counted
    truth, _, beliefs = world
    rules = jnp.asarray(np.vstack([[0, 0, 0], np.random.default_rng(0).integers(12, size=(30, 3))]))
    stats, base = F.rule_stats(table, rules), F.rule_stats(table, rules[0])
    rows = [twins.covered(truth, rule) for rule in np.asarray(rules)]
    np.testing.assert_array_equal(stats.support, [mask.sum() for mask in rows])
    expected = [1 - leak(beliefs[mask]) / leak(beliefs) for mask in rows]
    np.testing.assert_allclose(F.sufficiency(stats.leak, base.leak), expected, atol=1e-4)
    costs = jax.vmap(F.rule_cost, (None, None, 0, 0, None))(
        PRIORS, jnp.asarray(beliefs[0]), rules, stats, base
    )
    expected = [twins.cost(world, PRIORS, beliefs[0], rule) for rule in np.asarray(rules)]
    np.testing.assert_allclose(costs, expected, atol=1e-5)


def test_sufficiency_is_one_where_the_network_knows_nothing():
    assert F.sufficiency(jnp.zeros(2), jnp.array(0.0)).tolist() == [1, 1]


def test_search_and_pruning_agree_with_their_twins(counted):
    world, table = counted
    truth, _, beliefs = world
    picked = np.arange(0, len(truth), 41)
    search = jax.vmap(
        lambda belief, holds: F.search_rule(table, PRIORS, belief, holds, max_length=3)
    )
    rules, costs = search(jnp.asarray(beliefs[picked]), jnp.asarray(truth[picked]))
    for row, rule, cost in zip(picked, np.asarray(rules), costs, strict=True):
        assert truth[row, rule].all()
        assert cost == pytest.approx(twins.cost(world, PRIORS, beliefs[row], rule), abs=1e-5)
        assert cost == pytest.approx(
            twins.greedy(world, PRIORS, beliefs[row], truth[row], 3), abs=1e-5
        )
    proposals = np.array([[1, 2, 3, 4], [9, 5, 0, 0]])
    _, cost = F.best_subset(table, PRIORS, jnp.asarray(beliefs[0]), jnp.asarray(proposals))
    assert cost == pytest.approx(twins.best_subset(world, PRIORS, beliefs[0], proposals), abs=1e-5)


def test_a_beam_as_wide_as_the_atoms_finds_the_best_pair(counted):
    world, table = counted
    belief = world[2][0]
    _, cost = F.search_rule(
        table, PRIORS, jnp.asarray(belief), jnp.ones(12, bool), max_length=2, beam_width=12
    )
    pairs = [(a, b) for a in range(12) for b in range(a)]
    assert cost == pytest.approx(twins.best_subset(world, PRIORS, belief, pairs), abs=1e-5)


def test_ties_go_to_the_lower_atom_and_no_support_to_the_empty_rule():
    labels = np.arange(64) // 32
    truth = np.column_stack([labels >= 0, labels == 0, labels == 1, labels == 1])
    one_hot = jnp.eye(2)[labels]
    table = F.count_table(F.pack_truth(truth), one_hot, one_hot * 0.8 + 0.1)
    belief, holds = jnp.array([0.1, 0.9]), jnp.asarray(truth[-1])
    assert F.search_rule(table, F.Priors(), belief, holds)[0].tolist() == [2, 0, 0, 0]
    assert F.search_rule(table, F.Priors(min_support=33.0), belief, holds)[0].tolist() == [0] * 4


@pytest.mark.parametrize("balance", [0.0, 0.3, 1.0])
def test_a_rule_that_smoothing_overturns_is_dear_at_any_balance(balance):
    def stats(rows, outcome):
        return F.RuleStats(*map(jnp.asarray, (rows, rows, outcome, 0.0, [1.0, 0.0])))

    rule, base = stats(20.0, [0.45, 0.55]), stats(1000.0, [0.9, 0.1])
    priors = F.Priors(beta=5.0, min_support=1.0, balance=balance, base_rates=base.outcome)
    assert F.rule_cost(priors, jnp.array([0.6, 0.4]), jnp.array([1]), rule, base) > 10


def test_the_deepest_table_counts_every_row():
    truth = random_truth(70_000)
    labels, rules = truth[:, 8].astype(int), np.array([[1, 2, 0], [3, 4, 5]])
    table = F.build_table(truth, labels)._replace(row_values=None)
    stats, covered = F.rule_stats(table, rules), truth[:, rules].all(axis=2)
    assert table.atom_bits.shape[1] == 16
    np.testing.assert_array_equal(stats.support, covered.sum(axis=0))
    np.testing.assert_allclose(stats.outcome[:, 1], labels @ covered / covered.sum(axis=0), 1e-5)
