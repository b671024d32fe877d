"""A rule head on a small network, trained as a script would train it."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax.sharding import PartitionSpec

from jaxlogic.functional import Priors, build_table, rule_stats
from jaxlogic.nn import RuleHead
from jaxlogic.nn.generator import Draw
from jaxlogic.nn.likelihood import counted_loss, with_exact_gradient

rng = np.random.default_rng(0)
CONCEPTS = rng.random((768, 6)) < 0.5
TRUTH = np.column_stack([np.ones(768, bool), CONCEPTS, ~CONCEPTS])
Z = CONCEPTS.astype(np.float32) - 0.5
CLASSES = (CONCEPTS[:, 0] & CONCEPTS[:, 1]).astype(int)
PRICES = 5000.0 + 300 * CONCEPTS[:, 0] + 100 * CONCEPTS[:, 1] + rng.normal(size=768)
KEY = jax.random.key(0)


def trained(labels, outputs, gradient="exact", **more):
    """Trains on the first 512 rows under `scan`, and predicts the others."""
    table = build_table(TRUTH[:512], labels[:512])
    head = RuleHead(13, 6, outputs, max_length=2, gradient=gradient, rngs=nnx.Rngs(0))
    graph, params = nnx.split(head, nnx.Param)  # This raises if the head has any other state.
    optimizer = optax.adam(2e-2)

    def step(state, given):
        grads = jax.grad(lambda p: nnx.merge(graph, p).loss(given[0], table, *given[1:], **more))(
            state[0]
        )
        updates, opt_state = optimizer.update(grads, state[1])
        return (optax.apply_updates(state[0], updates), opt_state), None

    @jax.jit
    def run(params, batches):
        (params, _), _ = jax.lax.scan(step, (params, optimizer.init(params)), batches)
        return nnx.merge(graph, params)(table, Z[512:], TRUTH[512:])

    rows = np.random.default_rng(0).integers(512, size=(150, 16))
    found = jax.device_get(
        run(params, (jax.random.split(KEY, 150), Z[rows], TRUTH[rows], labels[rows]))
    )
    assert np.take_along_axis(TRUTH[512:], found["rule"], axis=1).all()
    assert all(len({*rule} - {0}) == np.count_nonzero(rule) for rule in found["rule"])
    covered = TRUTH[:512][:, found["rule"]].all(axis=2).T
    assert (found["support"] == covered.sum(axis=1)).all() and found["support"].min() >= 10
    return found, covered


@pytest.mark.parametrize("gradient", ["exact", "estimator"])
def test_it_finds_the_rule_behind_the_classes_and_counts_it(gradient):
    found, covered = trained(CLASSES, 2, gradient)
    assert (found["prediction"] == CLASSES[512:]).all() and not found["searched"].any()
    assert {frozenset(rule) for rule in found["rule"][CLASSES[512:] == 1].tolist()} == {
        frozenset([1, 2])
    }
    counts, base_rates = covered @ np.eye(2)[CLASSES[:512]], np.bincount(CLASSES[:512]) / 512
    np.testing.assert_array_equal(found["counts"], counts)
    smoothed = (counts + 2 * base_rates) / (counts.sum(axis=1, keepdims=True) + 2)
    np.testing.assert_allclose(found["probabilities"], smoothed, atol=1e-5)


def test_numbers_of_any_scale_get_their_rules_mean_and_a_further_loss_steers_the_rules():
    def avoid_second(drawn):
        return 30 * jnp.exp(drawn.logits)[:, np.array([2, 8])].sum()

    found, covered = trained(PRICES, 1, extra_loss=avoid_second)
    means = (covered @ PRICES[:512] + 2 * PRICES[:512].mean()) / (covered.sum(axis=1) + 2)
    np.testing.assert_allclose(found["prediction"], means, rtol=1e-5)
    assert (
        np.isin(found["rule"], [1, 7]).any(axis=1).all()
        and not np.isin(found["rule"], [2, 8]).any()
    )


def test_the_slope_for_an_atom_is_the_loss_with_that_atom_swapped_in():
    table, rule = build_table(TRUTH, CLASSES), jnp.array([1, 3])
    one_hots = jax.nn.one_hot(rule, 13)

    def loss_of(stats):
        return counted_loss(Priors(), stats, jnp.array(1), jnp.array(1.0))

    def loss(hots):
        return with_exact_gradient(
            table, Draw(rule, hots, one_hots, one_hots), lambda a: a, loss_of
        )[0]

    slopes = jax.jit(jax.grad(loss))(one_hots)
    hits, rows = (own[TRUTH[:, [1, 3]].all(axis=1)].sum() for own in (CLASSES, TRUTH[:, 0]))
    pure = CLASSES.sum()  # The rule [1, 2] covers the class exactly. The row itself is not counted.
    np.testing.assert_allclose(
        slopes[1, 2], np.log(hits / (rows + 1)) - np.log(pure / (pure + 1)), rtol=1e-4
    )


def test_a_rule_that_covers_only_its_own_row_says_nothing_and_is_charged():
    truth = np.column_stack([TRUTH[:, 0], np.arange(768) == CLASSES.argmax()])
    stats = rule_stats(build_table(truth, CLASSES), [1])
    loss = counted_loss(Priors(min_support=10), stats, jnp.array(1), jnp.array(1.0))
    np.testing.assert_allclose(loss, np.log(2) + 0.1 * np.log(10), rtol=1e-5)


def test_seeds_under_vmap_and_rows_on_a_mesh_give_the_loss_of_one_device():
    table, batch = build_table(TRUTH, CLASSES), (Z[:16], TRUTH[:16], CLASSES[:16])

    def loss(seed, batch):
        return RuleHead(13, 6, 2, max_length=2, rngs=nnx.Rngs(seed)).loss(KEY, table, *batch)

    losses = np.asarray(jax.jit(jax.vmap(loss, (0, None)))(jax.random.split(KEY, 2), batch))
    head = RuleHead(13, 6, 2, max_length=2, rngs=nnx.Rngs(jax.random.split(KEY, 2)[1]))
    with jax.set_mesh(jax.make_mesh((8,), ("rows",))):
        batch = jax.device_put(batch, PartitionSpec("rows"))
        head = jax.device_put(head, PartitionSpec())
        sharded, found = jax.jit(lambda h, b: (h.loss(KEY, table, *b), h(table, *b[:2])))(
            head, batch
        )
    assert losses[0] != losses[1] and float(sharded) == pytest.approx(losses[1], rel=1e-4)
    assert np.take_along_axis(TRUTH[:16], np.asarray(found["rule"]), axis=1).all()


def test_wrong_shapes_are_named():
    head, table = RuleHead(13, 6, 2, rngs=nnx.Rngs(0)), build_table(TRUTH, CLASSES)
    with pytest.raises(
        ValueError, match=r"z must have the shape \[rows, 6\] and truth \[rows, 13\]"
    ):
        head(table, Z, CONCEPTS)
    with pytest.raises(ValueError, match="the table has 13 atoms and 1 outputs"):
        head(build_table(TRUTH, PRICES), Z, TRUTH)
    with pytest.raises(ValueError, match="labels must have the shape"):
        head.loss(KEY, table, Z, TRUTH, np.eye(2)[CLASSES])


def test_the_search_stands_in_for_a_generator_that_opposes_the_belief():
    labels = CONCEPTS[:, :3] @ [1, 2, 4]
    table, head = build_table(TRUTH, labels), RuleHead(13, 8, 8, max_length=3, rngs=nnx.Rngs(0))
    head.linear.kernel[...] = 20 * jnp.eye(
        8
    )  # It knows the classes, and the generator is untrained.
    found = nnx.jit(RuleHead.__call__)(head, table, np.eye(8)[labels[:64]], TRUTH[:64])
    assert (found["prediction"] == labels[:64]).all() and found["searched"].any()
    assert np.take_along_axis(TRUTH[:64], found["rule"], axis=1).all()
    with pytest.raises(ValueError, match="whole numbers from 0 to 7"):
        head.loss(KEY, table, np.eye(8)[:2], TRUTH[:2], np.array([0, 8]))
