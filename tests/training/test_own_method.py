"""What a researcher can change: the generator, the loss, and the prediction inside their own code."""

import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from sklearn.base import clone

from jaxlogic import (
    Connective,
    CustomAtom,
    CustomGenerator,
    InputError,
    RuleClassifier,
    RuleRegressor,
    analysis,
    load,
    nn,
    training,
)
from jaxlogic.atoms import find_atoms
from tests.recount import check_promises
from tests.tables import bills
from tests.training.test_trainer import KEY, trained

SMALL = {"generator.width": 32, "backbone.width": 32, "backbone.dropout": 0}


class Summing(nnx.Module):
    def __init__(self, config, rngs):
        self.embed = nn.AtomEmbedding(config.atoms, config.features, 16, rngs)
        self.read = nnx.Linear(config.inputs + config.outputs + 16, 16, rngs=rngs)
        self.query = nnx.Linear(16, 16, rngs=rngs)
        self.gain = nnx.Param(jnp.full(16, 3.0))  # The library's own initialiser would give zeros.

    def start(self, z, belief, present):
        return self.read(jnp.concatenate([z, 4 * belief, present])), jnp.zeros(16)

    def step(self, state, previous):
        return state + previous, self.gain[...] * self.query(jnp.tanh(state + previous))


SUMMING = CustomGenerator("summing", Summing)


def indexed_draft(X, y, atoms=None, settings=None, **arguments):
    settings = SMALL | (settings or {})
    draft = training.start_draft(atoms or find_atoms(X, y), X, y, settings=settings, **arguments)
    return training.index_rows(
        training.calibrate(trained(training.backbone_stage(draft), 3e-3, 120)[0])
    )


@pytest.fixture(scope="module")
def indexed(train):
    return indexed_draft(*train)


@pytest.fixture(scope="module")
def taught(indexed):
    return trained(training.imitation_stage(indexed), 1e-2, 60)[0]


def assert_as_the_model(found, model, atoms, X):
    reasons = model.explain(X)
    assert [atoms.text(rule) for rule in found["rule"].tolist()] == [r.rule for r in reasons]
    assert found["support"].tolist() == [reason.support for reason in reasons]
    if isinstance(model, RuleRegressor):
        np.testing.assert_allclose(found["prediction"], model.predict(X), rtol=1e-5)
    else:
        np.testing.assert_allclose(found["probabilities"], model.predict_proba(X), atol=1e-5)
        np.testing.assert_array_equal(model.classes_[found["prediction"]], model.predict(X))


@pytest.mark.slow
def test_an_own_generator_trains_in_fit_and_the_model_is_like_any_other(train, test, tmp_path):
    alone = {"generator.searched_share": 0, "generator.teacher_epochs": 20}
    model = RuleClassifier(generator=SUMMING, settings=alone).fit(*train)
    records = check_promises(model, *train, test[0])
    assert model.evaluate(*test)["sufficiency"] > 0.65
    weights = model._fitted.generator
    assert 2 < weights["gain"].mean() != 3 and weights["embed/vectors"].any()
    model.save(tmp_path / "m")
    for again in (load(tmp_path / "m", [SUMMING]), pickle.loads(pickle.dumps(model))):
        assert again.explain(test[0]).to_records() == records and again.generator == SUMMING
    assert len(model.explain(test[0][:1], top=3)[0].mixture) >= 1
    served = jax.export.deserialize(analysis.export_function(model, with_rows=True))
    supports = served.call(*analysis.function_inputs(model, test[0]))["support"]
    assert supports.tolist() == [record["support"] for record in records]
    assert clone(model).generator == SUMMING and model.condense(5).generator is None
    with pytest.raises(InputError, match="the CustomGenerator 'summing'"):
        load(tmp_path / "m")
    with pytest.raises(InputError, match="do not fit the generator 'summing'"):
        load(tmp_path / "m", [CustomGenerator("summing", nn.Generator)])


class Narrow(Summing):
    def step(self, state, previous):
        return state, previous[:3]


class WithDropout(Summing):
    def __init__(self, config, rngs):
        super().__init__(config, rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"generator": Summing}, "must be a CustomGenerator"),
        ({"generator": SUMMING, "selector": "search"}, "has no generator"),
        ({"generator": SUMMING, "max_rules": 5}, "has no generator"),
        ({"generator": CustomGenerator("g", lambda _, rngs: nnx.Linear(1, 1, rngs=rngs))}, "embed"),
        ({"generator": CustomGenerator("g", Narrow)}, "one width"),
        ({"generator": CustomGenerator("g", WithDropout)}, "random keys"),
    ],
)
def test_a_wrong_generator_is_refused_before_any_training(arguments, message, train):
    epochs = []
    with pytest.raises(InputError, match=message):
        RuleClassifier(**arguments).fit(*train, callbacks=epochs.append)
    assert epochs == []


def test_a_stages_examples_are_positions_in_the_users_rows(indexed, train):
    truth = find_atoms(*train).truth(train[0])
    for stage in (training.imitation_stage(indexed), training.gumbel_stage(indexed)):
        positions = stage.rows[:40].reshape(4, 10)
        batch = stage.batch(positions)
        holds = np.unpackbits(batch.truth, axis=-1, bitorder="little")[..., : truth.shape[1]]
        np.testing.assert_array_equal(holds, truth[positions])
        np.testing.assert_array_equal(batch.positions, positions)
        np.testing.assert_array_equal(batch.targets, (train[1] == "stays").to_numpy()[positions])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        pytest.param({"atoms.max_candidates": 16}, marks=pytest.mark.slow),
        pytest.param({"generator.objective": "likelihood"}, marks=pytest.mark.slow),
    ],
    ids=["default", "few candidates", "likelihood"],
)
def test_an_extra_loss_sees_each_drawn_rule_of_its_own_row(settings, indexed, train):
    truth = jnp.asarray(find_atoms(*train).truth(train[0]))
    draft = indexed_draft(*train, settings=settings) if settings else indexed
    if "generator.objective" in settings:
        draft = trained(training.estimator_stage(draft), 1e-2, 2)[0]

    def faults(drawn):
        covered = truth[:, drawn.rule].all(axis=1)
        checks = [
            covered[drawn.position],
            (drawn.one_hots == jax.nn.one_hot(drawn.rule, truth.shape[1])).all(),
            jnp.allclose(jnp.exp(drawn.logits) @ truth[drawn.position], 1, atol=1e-4),
            (drawn.stats.support == covered.sum()) | ("generator.objective" in settings),
            drawn.target == jnp.asarray(train[1] == "stays")[drawn.position],
        ]
        return 7.0 + (~jnp.array(checks)).sum()

    figures = []
    for stage in (training.gumbel_stage(draft), training.gumbel_stage(draft, extra_loss=faults)):
        state = training.build_trainer(stage, optax.sgd(0.1)).init(KEY)
        fixed, context = state.constants
        batch = stage.batch(stage.rows[:64])
        figures.append(jax.jit(stage.objective)(fixed | state.params, KEY, batch, context))
    (plain, _), (loss, metrics) = figures
    assert metrics["extra_loss"] == 7 and loss == pytest.approx(float(plain) + 7, abs=1e-3)


def test_an_extra_loss_steers_the_generator_through_the_straight_through_draws(taught, train):
    is_age = jnp.array([atom.column == "age" for atom in find_atoms(*train)], float)
    stage = training.gumbel_stage(taught, extra_loss=lambda d: 20 * (d.one_hots @ is_age).sum())
    losses = trained(stage, 1e-2, 60)[1]["extra_loss"]
    assert losses[-10:].mean() < 0.6 * losses[:3].mean()
    with pytest.raises(InputError, match="must return one number"):
        trained(training.gumbel_stage(taught, extra_loss=lambda drawn: drawn.logits), 1e-2, 1)


@pytest.mark.slow
def test_the_pure_predictor_gives_each_seeds_model(indexed, train, test):
    stage, atoms, X = training.gumbel_stage(indexed), find_atoms(*train), test[0][:60]
    init, _ = training.build_trainer(stage, optax.sgd(0.1))
    params = jax.vmap(lambda key: init(key).params)(jax.random.split(KEY, 2))
    predict = training.build_predictor(stage)
    both = jax.jit(jax.vmap(predict, (0, None)))(params, predict.batch(X))
    assert (both["rule"][0] != both["rule"][1]).any()
    for seed in range(2):
        found, own = jax.tree.map(lambda array, seed=seed: array[seed], (both, params))
        model = RuleClassifier.from_draft(stage.finish(own))
        shares = model._fitted.scaled(np.asarray(found["probabilities"]), model.factors_)
        assert_as_the_model(
            found | {"probabilities": shares, "prediction": shares.argmax(1)}, model, atoms, X
        )
    with pytest.raises(InputError, match="generator is untrained"):
        predict(predict.params, predict.batch(X))
    with pytest.raises(InputError, match="vmap"):
        predict(params, predict.batch(X))
    with pytest.raises(InputError, match="does not choose rules"):
        training.build_predictor(training.estimator_stage(indexed))


@pytest.mark.slow
@pytest.mark.skipif(jax.device_count() < 8, reason="needs 8 devices")
@pytest.mark.parametrize(
    "kind", [AxisType.Explicit, pytest.param(AxisType.Auto, marks=pytest.mark.slow)]
)
def test_the_pure_predictor_runs_on_a_mesh(kind, taught, train):
    predict, mesh = training.build_predictor(taught), jax.make_mesh((2,), ("data",), (kind,))
    positions = np.arange(100, 164)
    batch = training.gumbel_stage(taught).batch(positions)
    with jax.set_mesh(mesh):
        found = jax.jit(predict)(
            predict.params, jax.device_put(batch, NamedSharding(mesh, P("data")))
        )
    assert len(found["rule"].devices()) == 2
    model = RuleClassifier.from_draft(taught)
    assert_as_the_model(jax.device_get(found), model, find_atoms(*train), train[0].iloc[positions])


@pytest.mark.parametrize("settings", [{"selector": "search"}, {"selector": "list", "max_rules": 8}])
def test_the_pure_predictor_runs_selectors_without_weights(settings, train, test):
    X, y = train[0], bills(train[0])
    atoms = find_atoms(X, y)
    draft = indexed_draft(X, y, atoms, settings)
    predict = training.build_predictor(draft)
    found, model = jax.jit(predict)({}, predict.batch(test[0])), RuleRegressor.from_draft(draft)
    np.testing.assert_allclose(found["prediction"], model.predict(test[0]), rtol=1e-5)
    assert found["support"].tolist() == [reason.support for reason in model.explain(test[0])]


@pytest.mark.slow
def test_the_pure_predictor_follows_a_backbone_that_learns(train, test):
    paper = {
        "generator.objective": "likelihood",
        "generator.searched_share": 0,
        "generator.prune": False,
    }
    draft = indexed_draft(*train, settings=paper | {"probabilities": "estimated"})
    stage = training.gumbel_stage(trained(training.estimator_stage(draft), 1e-2, 2)[0])
    first = training.build_trainer(stage, optax.sgd(0.1)).init(KEY).params
    params = {name: 1.5 * value + 0.01 for name, value in first.items()}
    predict = training.build_predictor(stage)
    found = jax.jit(predict)(params, predict.batch(test[0][:60]))
    model = RuleClassifier.from_draft(stage.finish(params))
    assert_as_the_model(found, model, find_atoms(*train), test[0][:60])


def young_outsider(frame):
    return ((frame.age < 35) & ~frame.member).to_numpy()


def avoid_signup(rule):
    return 10 * rule.uses("signup")


@pytest.mark.slow
def test_a_script_takes_atoms_priors_and_class_weights_as_fit_does(train, test, tmp_path):
    code = CustomAtom("young outsider", young_outsider), Connective("XOR", np.logical_xor)
    given = {"atoms": [code[0], "age >= 77"], "connectives": [code[1], "OR"]}
    others = {"soft_prior": avoid_signup, "class_weight": {"leaves": 3}}
    fitted = RuleClassifier(selector="search", **given, **others).fit(*train)
    draft = indexed_draft(*train, find_atoms(*train, **given), **others)
    RuleClassifier.from_draft(draft).save(tmp_path / "m")
    model = load(tmp_path / "m", [*code, avoid_signup])
    assert model.atoms_ == fitted.atoms_
    assert (model.atoms, model.connectives) == (given["atoms"], given["connectives"])
    reasons = model.explain(test[0])
    assert reasons[0].thresholds == fitted.explain(test[0])[0].thresholds != None  # noqa: E711
    assert any("young outsider" in r.rule for r in reasons)
    assert not any("signup" in r.rule for r in reasons)


def test_calibrate_changes_the_tuning_and_leaves_the_backbone(train):
    start = training.start_draft(find_atoms(*train), *train, settings=SMALL)
    before = trained(training.backbone_stage(start), 3e-3, 120)[0]
    after = training.calibrate(before)
    changed = {name for name, value in vars(before).items() if vars(after)[name] is not value}
    assert changed == {"tuning", "unseen", "teacher_rules"}
    assert before.tuning.pseudo_rows == 0 and after.tuning.pseudo_rows == 2 * after.tuning.beta
    assert before.blend.final["forest/leaves"].any()
    refitted = trained(training.backbone_stage(after), 3e-3, 120)[0]
    assert refitted.blend is after.blend and refitted.unseen is after.unseen


def test_the_two_passes_of_a_prediction_give_the_rules_of_the_traced_choice(model, test):
    (rows,) = model._fitted.encode(model._fitted.pool.read(test[0]))
    selector = model._fitted.selector
    rules, costs = selector.run(rows)
    traced_rules, traced_costs = jax.jit(type(selector).__call__)(selector, rows)
    np.testing.assert_array_equal(rules, traced_rules)
    np.testing.assert_allclose(costs, traced_costs, atol=1e-5)
    assert (dataclasses.replace(selector, search=None).run(rows)[0] != rules).any()
