"""The library as a guest in a program that has changed JAX's settings."""

import jax
import numpy as np
import optax
import pytest
from flax import nnx

from jaxlogic import RuleClassifier, RuleRegressor, functional, training
from jaxlogic.analysis import export_function, function_inputs
from jaxlogic.atoms import find_atoms
from jaxlogic.nn import ConsequentEstimator, EstimatorConfig, Generator, GeneratorConfig
from tests.tables import bills, reviews

MODES = {"enable_x64": True, "debug_nans": True, "numpy_rank_promotion": "raise"}


def _set(changes):
    before = {name: getattr(jax.config, f"jax_{name}") for name in changes}
    for name, value in changes.items():
        jax.config.update(f"jax_{name}", value)
    yield
    assert {name: getattr(jax.config, f"jax_{name}") for name in changes} == changes
    for name, value in before.items():
        jax.config.update(f"jax_{name}", value)


@pytest.fixture(params=MODES)
def each_mode(request):
    yield from _set({request.param: MODES[request.param]})


@pytest.fixture
def all_modes():
    yield from _set(MODES)


@pytest.fixture(scope="module")
def records(model, test):
    return model.explain(test[0][:40], details=True).to_records()


def test_a_fit_and_its_predictions_do_not_depend_on_the_mode(
    model, records, train, test, each_mode
):
    again = RuleClassifier().fit(*train)
    assert again.fingerprint_ == model.fingerprint_
    assert again.explain(test[0][:40], details=True).to_records() == records


@pytest.mark.slow
def test_numbers_texts_and_books_work(regressor, reader, train, test, all_modes):
    again = RuleRegressor().fit(train[0], bills(train[0]))
    assert again.fingerprint_ == regressor.fingerprint_
    assert again.condense(5).score(test[0], bills(test[0])) > 0.5
    texts = RuleClassifier(selector="search", text_columns="text").fit(*reviews(800, 0))
    assert texts.fingerprint_ == reader.fingerprint_
    assert texts.score(*reviews(100, 1)) > 0.8


@pytest.mark.slow
def test_an_exported_function_works(model, test, all_modes):
    found = jax.export.deserialize(export_function(model, with_rows=True)).call(
        *function_inputs(model, test[0])
    )
    assert (model.classes_[found["prediction"]] == model.predict(test[0])).mean() > 0.98


def _trained(stage, steps=30):
    init, step = training.build_trainer(stage, optax.adam(1e-2))
    batches = stage.batch(np.random.default_rng(0).choice(stage.rows, (steps, 32)))
    key = jax.random.key(0)
    state, metrics = jax.lax.scan(lambda state, batch: step(key, state, batch), init(key), batches)
    assert np.isfinite(metrics["loss"]).all()
    return stage.finish(state.params)


@pytest.mark.slow
def test_a_training_script_works(train, test, all_modes):
    draft = training.start_draft(find_atoms(*train), *train)
    draft = training.index_rows(training.calibrate(_trained(training.backbone_stage(draft))))
    for stage in (training.imitation_stage, training.gumbel_stage):
        draft = _trained(stage(draft), steps=3)
    predict, model = training.build_predictor(draft), RuleClassifier.from_draft(draft)
    found = jax.jit(predict)(predict.params, predict.batch(test[0]))
    is_same = np.isclose(found["probabilities"], model.predict_proba(test[0]), atol=1e-5)
    assert is_same.mean() > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_parts_work_in_either_precision(dtype, all_modes):
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1], 64)
    truth = np.column_stack([labels < 2, labels == 1, rng.random((128, 4)) < 0.5])
    beliefs, bits = (np.eye(2)[labels] * 0.8 + 0.1).astype(dtype), functional.pack_truth(truth)
    table = functional.count_table(bits, np.eye(2)[labels], beliefs)
    rule, _ = functional.search_rule(
        table, functional.Priors(), beliefs[-1], truth[-1], beam_width=2
    )
    assert rule.tolist() == [1, 0, 0, 0]
    for method in ("packed", "matmul", "pallas"):
        counts = functional.count_coverage(bits, [[1, 0]], method=method)
        assert counts.tolist() == [64] and counts.dtype == np.int32
    assert functional.make_lean(bits, [[1, 1]]).tolist() == [[1, 0]]
    assert functional.count_by_class(bits, [[1]], [0, 0, 1, 1], 2).tolist() == [[0, 64]]

    estimator = ConsequentEstimator(EstimatorConfig(atoms=6, features=8, outputs=2), nnx.Rngs(0))
    assert estimator(estimator.embed()[rule]).outcome.sum() == pytest.approx(1)
    generator = Generator(GeneratorConfig(atoms=6, features=8, inputs=3, outputs=2), nnx.Rngs(0))
    row = np.ones(3, dtype), beliefs[-1], truth[-1]
    rules, scores = generator.beam(*row, width=2)
    assert generator.log_probability(rules[0], *row) == pytest.approx(float(scores[0]), abs=1e-4)
    assert truth[-1, generator.draw(jax.random.key(0), *row).rule].all()
