"""Models whose rules read concepts, and whose backbone reads images or other arrays."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from flax import linen, nnx
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score, train_test_split

import jaxlogic
from jaxlogic import (
    CustomBackbone,
    DataWarning,
    InputError,
    RuleClassifier,
    RuleRegressor,
    TrainedBackbone,
    WithInputs,
    analysis,
    training,
)
from jaxlogic.atoms import find_atoms
from jaxlogic.backbones import own_network
from jaxlogic.data import inputs as inputs_module

rng = np.random.default_rng(0)
CONCEPTS = pd.DataFrame(rng.random((600, 4)) < 0.5, columns=["striped", "winged", "red", "large"])
IMAGES = (
    np.kron(CONCEPTS.to_numpy().reshape(-1, 2, 2), np.ones((3, 3))) * 5
    + 20
    + rng.normal(size=(600, 6, 6))
)
IMAGES = IMAGES.astype(np.float32)
y = np.where(CONCEPTS.striped & ~CONCEPTS.winged, "zebra", "other")
X = WithInputs(CONCEPTS, IMAGES)


def look(images):
    """A trained network, which sees stripes in one corner and wings in another."""
    z = images.reshape(-1, 2, 3, 2, 3).mean(axis=(2, 4)).reshape(-1, 4) - 22.5
    return z, 2 * np.minimum(z[:, 0], -z[:, 1])


LOOK = TrainedBackbone("look", look)


def fit(backbone, rows=X, **more):
    return RuleClassifier(selector="search", backbone=backbone, **more).fit(rows, y)


@pytest.fixture(scope="module")
def explained():
    return fit(LOOK)


def test_a_trained_network_is_explained_by_concepts_under_their_names(explained):
    reasons = explained.explain(X[y == "zebra"], details=True)
    assert all(reason.rule.startswith("striped AND NOT winged") for reason in reasons)
    assert max(reason.support for reason in reasons) == (y == "zebra").sum()
    assert reasons[0].belief["zebra"] == pytest.approx(
        1 / (1 + np.exp(-look(IMAGES[y == "zebra"])[1][0])), rel=1e-5
    )
    assert (explained.predict(X) == y).all() and explained.evaluate(X, y)["fidelity"] == 1
    own = fit(LOOK, WithInputs(CONCEPTS.astype(float), IMAGES), rule_set=["striped AND NOT winged"])
    assert own.explain(X[y == "zebra"])[0].rule == "striped AND NOT winged"


def test_it_is_saved_by_name_and_served(explained, tmp_path):
    explained.save(tmp_path / "model")
    with pytest.raises(InputError, match="the TrainedBackbone 'look'"):
        jaxlogic.load(tmp_path / "model")
    for again in (jaxlogic.load(tmp_path / "model", [LOOK]), pickle.loads(pickle.dumps(explained))):
        assert again.explain(X[:20]).to_records() == explained.explain(X[:20]).to_records()
    served = jax.export.deserialize(bytearray(analysis.export_function(explained, with_rows=True)))
    found = served.call(*analysis.function_inputs(explained, X[:20]))
    np.testing.assert_allclose(found["probabilities"], explained.predict_proba(X[:20]), atol=1e-5)


def test_every_analysis_takes_such_rows(explained, tmp_path):
    assert analysis.audit(explained, X, y, training=True).passed
    assert analysis.monitor(explained, X).passed
    assert "NOT winged" in analysis.report(explained, X, y)
    assert analysis.clusters(explained, X, y, count=2).shape[0] == 2
    assert analysis.slices(X, y == "zebra").rows[0] > 50
    analysis.export_rules(explained, tmp_path / "rules.sql", X)
    analysis.export_table(explained, tmp_path / "rows.sqlite", X, y)
    book = explained.condense(4)
    assert analysis.compare(explained, book, X, y).predictions_changed == 0
    assert analysis.stability([explained, book], X)["flipped"] == 0
    assert book.recount(X[:400], y[:400]).book_.support.max() == 400
    assert analysis.recurrence(book, X, y, resamples=1).same_or_twin.max() == 1


def test_a_ban_cannot_reach_the_inputs_and_says_so(explained):
    with pytest.warns(DataWarning, match="hidden from the rules, and not banned"):
        steered = explained.steer(ban="winged", data=X)
    assert steered.steering_["hidden"] == ["winged"] and not steered.steering_["banned"]
    assert not any("winged" in reason.rule for reason in steered.explain(X[:50]))


def test_scikit_learn_splits_such_rows_and_its_own_models_read_the_inputs():
    flat = WithInputs(CONCEPTS, IMAGES.reshape(600, -1) - 22.5)
    first, _, y_first, _ = train_test_split(flat, y, random_state=0)
    assert (
        len(first) == 450
        and (y_first == np.where(first.table.striped & ~first.table.winged, "zebra", "other")).all()
    )
    model = RuleClassifier(selector="search", backbone=LogisticRegression())
    assert cross_val_score(model, flat, y, cv=2).min() > 0.98


def test_stored_outputs_are_looked_up_once_for_a_regression_and_in_a_script():
    prices, seen = 100.0 + 50 * CONCEPTS.large.to_numpy() + rng.normal(size=600), []
    stored = TrainedBackbone(
        "stored", lambda at: (seen.extend({*at}) or np.ones((len(at), 200)), prices[at])
    )
    rows = WithInputs(CONCEPTS, np.arange(600))
    draft = training.start_draft(find_atoms(CONCEPTS, prices), rows, prices, backbone=stored)
    model = RuleRegressor.from_draft(training.index_rows(training.calibrate(draft)))
    assert len(seen) < 620 and np.abs(model.predict(rows) - prices).max() < 6
    assert all(reason.rule.endswith("large") for reason in model.explain(rows))


class Source:
    """Rows one at a time, as Grain gives them."""

    def __len__(self):
        return 600

    def __getitem__(self, at):
        assert isinstance(at, int)
        return {"image": IMAGES[at], "scale": 1.0}


class Normalised(nnx.Module):
    def __init__(self, rngs):
        self.norm = nnx.BatchNorm(36, rngs=rngs)
        self.drop = nnx.Dropout(0.2, rngs=rngs)
        self.dense = nnx.Linear(36, 16, rngs=rngs)

    def __call__(self, inputs):
        pixels = inputs["image"].reshape(-1, 36) * inputs["scale"][:, None]
        return nnx.relu(self.dense(self.drop(self.norm(pixels))))


def brighten(key, inputs):
    return inputs | {
        "image": inputs["image"] + 1 + 0.1 * jax.random.normal(key, inputs["image"].shape)
    }


def test_an_own_network_trains_on_a_source_with_batch_statistics_dropout_and_augmentation(
    monkeypatch, tmp_path
):
    for module in (inputs_module, own_network):
        monkeypatch.setattr(module, "BATCH_BYTES", 20_000)
    code, rows = CustomBackbone("own", Normalised, augment=brighten), WithInputs(CONCEPTS, Source())
    model = RuleClassifier(selector="search", backbone=code).fit(
        rows, y, checkpoints=tmp_path / "progress"
    )
    # The running means are those of the augmented batches.
    means = model._fitted.backbone.weights["parts/0/norm/mean"]
    np.testing.assert_allclose(means.mean(), IMAGES.mean() + 1, atol=0.2)
    beliefs = model.backbone_proba(rows)
    assert (model.predict(rows) == y).mean() > 0.98
    np.testing.assert_array_equal(model.backbone_proba(rows[7]), beliefs[7:8])
    model.save(tmp_path / "model")
    arrays = WithInputs(CONCEPTS, {"image": IMAGES, "scale": np.ones(600, np.float32)})
    np.testing.assert_array_equal(
        jaxlogic.load(tmp_path / "model", [code]).backbone_proba(arrays), beliefs
    )
    served = jax.export.deserialize(bytearray(analysis.export_function(model, with_rows=True)))
    assert (
        served.call(*analysis.function_inputs(model, rows[:9]))["prediction"] == (y[:9] == "zebra")
    ).all()


def test_dropout_draws_anew_for_each_key_and_not_at_all_without_one():
    code, batch = CustomBackbone("own", Normalised), {"image": IMAGES[:8], "scale": np.ones(8)}
    module = Normalised(nnx.Rngs(0))
    first, second, again = (
        code.run(nnx.clone(module), batch, jax.random.key(n)) for n in (0, 1, 0)
    )
    assert (first == again).all() and (first != second).any()
    assert (code.run(module, batch, None) == code.run(module, batch, None)).all()


@pytest.mark.parametrize("mode", ["r", "c"])
def test_a_memory_map_is_read_in_batches_and_keeps_its_changes(mode, tmp_path, explained):
    np.save(tmp_path / "images.npy", IMAGES if mode == "r" else 0 * IMAGES)
    mapped = np.load(tmp_path / "images.npy", mmap_mode=mode)
    if mode == "c":
        mapped[:] = IMAGES
    np.testing.assert_array_equal(
        explained.backbone_proba(WithInputs(CONCEPTS, mapped)), explained.backbone_proba(X)
    )


def test_lists_of_rows_and_lists_of_arrays_are_told_apart():
    assert WithInputs(CONCEPTS, list(IMAGES)).rows.layout == '"float32[6, 6]"'
    assert WithInputs(CONCEPTS, [IMAGES, y]).rows.layout == '["float32[6, 6]", "str[]"]'
    assert (
        WithInputs(CONCEPTS, {"text": y.tolist()})[:2].rows.load()["text"].tolist()
        == y[:2].tolist()
    )


def in_training_mode(images):
    z, _ = look(images)
    return z, 5 * (z - z.mean(axis=0))[:, :2]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (
            lambda m: WithInputs(CONCEPTS, {"a": IMAGES[:5]}),
            "table has 600 rows, but the inputs have 5",
        ),
        (
            lambda m: WithInputs(CONCEPTS, list(IMAGES[:5])),
            "table has 600 rows, but the inputs have 5",
        ),
        (lambda m: WithInputs(IMAGES, CONCEPTS), "table of concepts first"),
        (lambda m: WithInputs(CONCEPTS, iter(IMAGES)), "a source with __len__"),
        (lambda m: m.predict(CONCEPTS), r"Pass WithInputs\(table, inputs\)"),
        (
            lambda m: m.predict(WithInputs(CONCEPTS, IMAGES[:, :3])),
            r"were .float32\[6, 6\]. at training",
        ),
        (
            lambda m: m.predict(WithInputs(CONCEPTS, IMAGES.astype(np.uint8))),
            "here they are .uint8",
        ),
        (lambda m: m.predict(WithInputs(CONCEPTS, IMAGES * np.nan)), "'look' gave NaN"),
        (lambda m: fit(LOOK, IMAGES), "For images or other arrays, pass WithInputs"),
        (lambda m: fit(None), "no backbone that reads them"),
        (lambda m: fit(TrainedBackbone("f", lambda x: look(x)[1])), r"must return a pair"),
        (
            lambda m: fit(TrainedBackbone("f", lambda x: (x, look(x)[0]))),
            r"logits of shape \[8, 2\]",
        ),
        (lambda m: fit(TrainedBackbone("f", in_training_mode)), "inference mode"),
        (lambda m: fit(CustomBackbone("f", lambda rngs: linen.Dense(3))), "nnx.bridge.ToNNX"),
        (lambda m: fit(linen.Dense(3)), "TrainedBackbone"),
    ],
)
def test_mistakes_get_their_cause_and_cure(explained, attempt, message):
    with pytest.raises(InputError, match=message):
        attempt(explained)
