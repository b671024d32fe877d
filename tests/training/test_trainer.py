"""The public stages, their losses, and the pure functions that train them."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxlogic import InputError, RuleClassifier, RuleRegressor, load, training
from jaxlogic import functional as F
from jaxlogic.atoms import find_atoms
from jaxlogic.nn.weights import WeightSpec
from jaxlogic.rules.selectors import SearchSelector
from jaxlogic.training.losses import label_loss
from jaxlogic.training.schedule import OptimizerConfig, make_optimizer
from tests.recount import check_promises

KEY = jax.random.key(0)


def trained(stage, rate, steps):
    init, step = training.build_trainer(stage, optax.adam(optax.cosine_decay_schedule(rate, steps)))
    batches = stage.batch(np.random.default_rng(0).choice(stage.rows, (steps, 64)))

    def one_step(state, batch):
        return step(jax.random.fold_in(KEY, state.step), state, batch)

    state, metrics = jax.jit(lambda *a: jax.lax.scan(one_step, *a))(init(KEY), batches)
    return stage.finish(state.params), metrics


@pytest.fixture(scope="module")
def start(train):
    settings = {"generator.width": 32, "backbone.width": 32, "backbone.dropout": 0}
    return training.start_draft(find_atoms(*train), *train, settings=settings)


@pytest.fixture(scope="module")
def indexed(start):
    draft, _ = trained(training.backbone_stage(start), 3e-3, 120)
    return training.index_rows(training.calibrate(draft))


def test_the_label_loss_by_hand():
    logits = jnp.log(jnp.array([[0.2, 0.8], [0.5, 0.5]]))
    assert label_loss(logits, jnp.array([1, 0]), 1, F.Deviance()) == pytest.approx(
        -np.log(0.8 * 0.5) / 2
    )
    assert label_loss(jnp.array([[1.0], [0.0]]), jnp.array([3.0, 0.0]), 1, F.Deviance()) == 1


def test_init_is_a_pure_function_of_its_key(start):
    init, _ = training.build_trainer(training.backbone_stage(start), optax.sgd(0.1))
    eager, jitted, other = init(KEY), jax.jit(init)(KEY), init(jax.random.key(1))
    np.testing.assert_equal(jax.device_get(jitted.params), eager.params)
    assert (other.params["head/kernel"] != eager.params["head/kernel"]).all()
    assert "parts/0/centre" in eager.constants[0] and "parts/0/centre" not in eager.params


@pytest.mark.skipif(jax.device_count() < 8, reason="needs 8 devices")
@pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto])
def test_a_step_on_a_mesh_is_the_step_on_one_device(kind, start):
    stage, mesh = training.backbone_stage(start), jax.make_mesh((8,), ("data",), (kind,))
    init, step = training.build_trainer(stage, optax.sgd(0.1))
    state, batch = init(KEY), stage.batch(stage.rows[:64])
    alone, shared = (
        jax.jit(step)(KEY, state, rows)[0].params["head/kernel"]
        for rows in (batch, jax.device_put(batch, NamedSharding(mesh, P("data"))))
    )
    assert len(shared.devices()) == 8 and np.abs(alone - state.params["head/kernel"]).max() > 1e-3
    np.testing.assert_allclose(shared, alone, atol=1e-6)


def test_a_draft_without_a_generator_is_a_model_that_searches(indexed, train, test, tmp_path):
    RuleClassifier.from_draft(indexed).save(tmp_path / "m")
    model = load(tmp_path / "m")
    assert model.selector == "search" and model.evaluate(*test)["roc_auc"] > 0.8
    check_promises(model, *train, test[0])
    with pytest.raises(InputError, match="Use RuleClassifier"):
        RuleRegressor.from_draft(indexed)


@pytest.mark.slow
def test_imitation_teaches_the_generator_the_searchs_rules(indexed):
    draft, metrics = trained(training.imitation_stage(indexed), 1e-2, 300)
    assert metrics["loss"][0] > 8 and metrics["loss"][-20:].mean() < 2.5
    (taught, rows), search = (
        draft.indexed,
        SearchSelector.of(indexed.indexed[0], indexed.indexed[0].context),
    )
    ours, theirs = (selector.run(rows)[1] for selector in (taught.selector, search))
    assert ours.mean() < theirs.mean() + 0.02


def test_the_estimator_learns_the_counts_and_its_sigmas_follow_its_errors(indexed):
    stage = training.estimator_stage(indexed)
    draft, metrics = trained(stage, 2e-2, 400)
    rules, exact = stage.batch(stage.rows[:500])
    shares, _ = draft.indexed[0].estimate(rules)
    error = np.sqrt(np.square(shares - exact.outcome).mean())
    assert error < exact.outcome[:, 0].std() / 2
    assert metrics["sigma_outcome"][0] == 1
    assert error < metrics["sigma_outcome"][-1] < min(0.1, metrics["sigma_coverage"][-1])


def test_the_gumbel_loss_is_the_exact_cost_and_never_trains_the_estimator_to_flatter(indexed):
    stage, encoded = training.gumbel_stage(indexed), indexed.indexed[1]
    state = training.build_trainer(stage, optax.sgd(0.1)).init(KEY)
    fixed, context = state.constants
    # A bias this large makes the generator draw one atom, and then end the rule.
    atom = next(at for at, atom in enumerate(indexed.pool) if str(atom) == "member = True")
    bias = jnp.zeros(indexed.pool.width).at[atom].set(200.0).at[0].set(100.0)
    biased = context._replace(bias=bias)
    rows = np.flatnonzero(encoded.truth[:, atom // 8] >> atom % 8 & 1)[:16]

    @jax.jit
    def cost(params, context):
        return jax.value_and_grad(
            lambda p: stage.objective(fixed | p, KEY, stage.batch(stage.rows[rows]), context)[1][
                "cost"
            ]
        )(params)

    table, priors = context.table, context.priors
    rule, empty = jnp.array([atom, 0, 0, 0]), jnp.zeros(4, int)
    stats, base = F.rule_stats(table, rule), F.rule_stats(table, empty)
    exact = [F.rule_cost(priors, belief, rule, stats, base) for belief in encoded.beliefs[rows]]
    assert cost(state.params, biased)[0] == pytest.approx(np.mean(exact), rel=1e-4)
    moved = {name for name, grad in cost(state.params, context)[1].items() if grad.any()}
    assert moved == {name for name in state.params if name.startswith("generator/")}


def test_the_likelihood_is_that_of_the_frozen_estimators_guess(indexed):
    own = dataclasses.replace(indexed.settings.generator, objective="likelihood")
    prior = dataclasses.replace(indexed.settings.prior, length_cost=0.0, smoothing="even")
    settings = dataclasses.replace(
        indexed.settings, generator=own, prior=prior, probabilities="estimated"
    )
    draft = training.index_rows(dataclasses.replace(indexed, settings=settings, teacher_rules=None))
    with pytest.raises(InputError, match="estimator_stage first"):
        training.gumbel_stage(draft)
    stage = training.estimator_stage(draft)
    params = training.build_trainer(stage, optax.sgd(0.1)).init(KEY).params
    # This estimator says of every rule that it covers all rows, four in five of the first class.
    head = {
        "head/kernel": 0 * params["head/kernel"],
        "head/bias": np.log(np.float32([1e9, 1, 0.8, 0.2])),
    }
    stage = training.gumbel_stage(stage.finish(params | head))
    init, step = training.build_trainer(stage, optax.sgd(0.1))
    state, batch = init(KEY), stage.batch(stage.rows[:32])
    assert not any(name.startswith("estimator/") for name in state.params)
    beta = draft.tuning.beta
    expected = -np.log((np.array([960, 240]) + beta) / (1200 + 2 * beta))[batch.targets].mean()
    assert jax.jit(step)(KEY, state, batch)[1]["rules_loss"] == pytest.approx(expected, rel=1e-4)


def test_steps_out_of_order_name_the_missing_one(start):
    for early in (training.calibrate, training.index_rows):
        with pytest.raises(InputError, match="backbone_stage first"):
            early(start)
    for early in (training.imitation_stage, training.gumbel_stage, RuleClassifier.from_draft):
        with pytest.raises(InputError, match="index_rows"):
            early(start)


def test_steps_that_would_undo_later_ones_are_refused(indexed):
    with pytest.raises(InputError, match="calibrate before index_rows"):
        training.calibrate(indexed)
    with pytest.raises(InputError, match="discard the draft's generator"):
        training.index_rows(indexed.with_model(generator={"any": np.zeros(1)}))


def test_each_kind_of_weight_has_its_rate_and_decay_and_batches_accumulate():
    specs = {
        "dense": WeightSpec((1, 1)),
        "bias": WeightSpec((1,)),
        "terms": WeightSpec((1, 1), "terms"),
        "encoder": WeightSpec((1, 1), "pretrained"),
    }
    config = OptimizerConfig(1.0, weight_decay=0.5, pretrained_share=0.1, term_decay=2.0)
    optimizer, params = (
        make_optimizer(config, specs, 2),
        {n: jnp.ones(s.shape) for n, s in specs.items()},
    )
    state, moves = optimizer.init(params), []
    for gradient in (3.0, -1.0):  # Their mean is positive, and Adam's first step is its sign.
        gradients = {name: gradient * weight for name, weight in params.items()}
        updates, state = jax.jit(optimizer.update)(gradients, state, params)
        moves.append({name: update.item() for name, update in updates.items()})
    assert not any(moves[0].values())
    assert moves[1] == pytest.approx(
        {"dense": -0.15, "bias": -0.1, "terms": -0.35, "encoder": -0.015}, rel=1e-4
    )
