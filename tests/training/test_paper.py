from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxlogic import InputError, RuleClassifier, load
from jaxlogic.analysis import export_function, function_inputs
from jaxlogic.config.changes import make_settings
from jaxlogic.training.estimator_stage import balanced_rules
from tests.models.test_weights import survey
from tests.recount import Recount, check_repeatable

QUICK = {"learning_rate": 3e-3, "batch_size": 64, "width": 32}
SMALL = {
    "backbone": QUICK | {"epochs": 6},
    "estimator": QUICK | {"epochs": 4, "depth": 1, "rules_per_length": 1500},
    "generator": QUICK | {"epochs": 8, "kind": "transformer", "samples": 2},
}


@pytest.fixture(scope="module")
def paper(train):
    return RuleClassifier(preset="paper", settings=SMALL).fit(*train)


def test_the_preset_keeps_the_published_settings():
    settings = make_settings({"preset": "paper"})
    own = settings.estimator
    assert (own.kind, own.depth, own.heads, own.width, own.min_rows) == (
        "transformer",
        6,
        8,
        512,
        200,
    )
    for stage in (settings.backbone, own, settings.generator):
        assert (stage.learning_rate, stage.batch_size, stage.epochs) == (1e-5, 16, 10)


def test_the_preset_shows_its_estimate_beside_the_exact_count(paper, train, test):
    records = paper.explain(test[0]).to_records()
    training, new = Recount(train[0]), Recount(test[0])
    for record in records:
        assert record["atoms"] and new(record["atoms"])[record["row"]]
        assert record["estimated"] and record["support"] == training(record["atoms"]).sum()
    check_repeatable(paper, test[0], records)
    assert "estimated" in str(paper.explain(test[0])[0]) and "counted" in str(
        paper.explain(test[0])[0]
    )
    assert paper.evaluate(*test)["roc_auc"] > 0.72
    assert paper.beta_ != 1
    served = jax.export.deserialize(export_function(paper, with_rows=True)).call(
        *function_inputs(paper, test[0])
    )
    np.testing.assert_allclose(served["probabilities"], paper.predict_proba(test[0]), atol=1e-4)


def sampled_rules(paper, X, **changes):
    fitted = paper._fitted
    truth = fitted.pool.evaluate(fitted.pool.read(X))
    settings = replace(fitted.settings.estimator, **changes)
    rules = balanced_rules(np.random.default_rng(0), truth, fitted.context, settings, 4)
    return rules, np.count_nonzero(rules, axis=1)


def test_longer_sampled_rules_are_balanced_and_within_the_coverage_bounds(paper, train):
    rules, lengths = sampled_rules(paper, train[0])
    counts = paper._fitted.counter.counts(rules[lengths > 1])
    assert 60 <= counts.sum(axis=1).min() <= counts.sum(axis=1).max() <= 0.95 * 1200
    assert np.bincount(lengths).tolist() == [0, *[1500] * 4]
    assert counts.argmax(axis=1).mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("rules_per_length", [2, 1500])  # Fewer than the atoms, and more.
def test_every_atom_is_sampled_alone_whatever_it_covers(paper, train, rules_per_length):
    rules, lengths = sampled_rules(
        paper, train[0], max_share=0.1, rules_per_length=rules_per_length
    )
    assert set(rules[lengths == 1, 0]) == set(range(1, len(paper.atoms_) + 1))


@pytest.mark.slow
def test_a_saved_estimator_is_reused_unchanged(paper, train, test, tmp_path):
    paper.save(tmp_path / "m")
    np.testing.assert_array_equal(
        load(tmp_path / "m").predict_proba(test[0]), paper.predict_proba(test[0])
    )
    settings = SMALL | {"estimator": {"reuse": str(tmp_path / "m")}}
    again = RuleClassifier(preset="paper", settings=settings, random_state=1).fit(*train)
    np.testing.assert_equal(again._fitted.estimator, paper._fitted.estimator)
    with pytest.raises(InputError, match="other rows"):
        again.fit(*test)


def test_the_top_rules_of_a_beam_mix_by_their_weights(model, test):
    reasons, stated = model.explain(test[0][:40], top=3), model.predict_proba(test[0][:40], top=3)
    new = Recount(test[0])
    for record, probabilities in zip(reasons.to_records(), stated, strict=True):
        parts = record["mixture"]
        assert all(new(part["atoms"])[record["row"]] for part in parts)
        assert sum(part["weight"] for part in parts) == pytest.approx(1)
        mixed = sum(part["weight"] * part["probabilities"]["stays"] for part in parts)
        assert mixed == pytest.approx(probabilities[1]) == record["probabilities"]["stays"]
    assert max(len(reason.mixture) for reason in reasons) == 3


@pytest.mark.slow
def test_the_papers_loss_weighs_its_rows():
    X, y, weights = survey(1200, 0)
    model = RuleClassifier(preset="paper", settings=SMALL).fit(X, y, sample_weight=weights)
    assert model.predict_proba(X[X.age > 66])[:, 1].mean() > 0.7
