import json
import pickle

import numpy as np
import pytest
from flax import nnx
from sklearn.base import clone

from jaxlogic import CustomBackbone, DataWarning, InputError, RuleClassifier, load
from jaxlogic.analysis import compare
from jaxlogic.analysis.comparing import unsteered
from jaxlogic.models.base import predictions_of
from tests.checkpoints import write_checkpoint
from tests.recount import check_promises
from tests.tables import bills, reviews


def outputs(model, X):
    network = model.backbone_proba if hasattr(model, "classes_") else model.backbone_predict
    records = [record | {"spans": None} for record in model.explain(X).to_records()]
    return records, network(X).tolist()


def columns_used(model, X):
    return [atom.column for reason in model.explain(X) for atom in reason.atoms]


@pytest.mark.parametrize("which", ["model", "regressor"])
def test_a_banned_column_changes_nothing_and_the_promises_hold(
    which, request, train, test, tmp_path
):
    model, X = request.getfixturevalue(which), test[0]
    changed = X.assign(age=99 - X.age, city=None)
    before = outputs(model, X)
    model.steer(ban=["age", "CITY"]).save(tmp_path / "m")
    steered = load(tmp_path / "m")
    assert steered.steering_["banned"] == ["age", "city"]
    assert outputs(steered, changed) == outputs(steered, X) != before
    assert outputs(model, X) == before != outputs(model, changed)
    check_promises(steered, train[0], train[1] if which == "model" else bills(train[0]), X)


class Lengths(nnx.Module):
    def __init__(self, rngs):
        self.layer = nnx.Linear(2, 4, rngs=rngs)

    def __call__(self, inputs, key):
        return self.layer(inputs)


def lengths(frame):
    return np.column_stack([frame.text.str.len() / 50, frame.stars]).astype(np.float32)


@pytest.mark.parametrize(
    "backbone",
    [
        "bag",
        pytest.param("columns", marks=pytest.mark.slow),
        pytest.param("frozen", marks=pytest.mark.slow),
        pytest.param("tuned", marks=pytest.mark.slow),
        "custom",
    ],
)
def test_a_ban_holds_on_every_backbone(backbone, tmp_path):
    (X, y), (new, _) = reviews(800, 0), reviews(60, 1)
    arguments = {
        "bag": {},
        "columns": {"settings": {"backbone.reads": "columns"}},
        "frozen": {
            "backbone": write_checkpoint(tmp_path / "roberta", "roberta"),
            "settings": {"text.fine_tune": False, "text.max_tokens": 16},
        },
        "tuned": {
            "backbone": write_checkpoint(tmp_path / "bert", "bert"),
            "settings": {"text.fine_tune": True, "text.max_tokens": 16, "text.epochs": 1},
        },
        "custom": {"backbone": CustomBackbone("lengths", Lengths, lengths)},
    }[backbone]
    model = RuleClassifier(selector="search", text_columns="text", **arguments).fit(X, y)
    changed = new.assign(
        text="Refund " + new.text.str.replace(" ", " REFUND  refund "), stars=6 - new.stars
    )
    steered = model.steer(ban=["refund", "stars"], data=X)
    assert outputs(steered, changed) == outputs(steered, new)
    assert outputs(model, changed)[1] != outputs(model, new)[1]
    check_promises(steered, X, y, new)


def test_a_ban_on_texts_needs_the_training_rows_to_calibrate(reader):
    X, y = reviews(50, 1)
    with pytest.raises(InputError, match="must read its training rows again"):
        reader.steer(ban="rude")
    uncalibrated = clone(reader).set_params(settings={"calibrated": False}).fit(*reviews(800, 0))
    steered = uncalibrated.steer(ban="rude")
    assert steered.explain(X)[0].sufficiency is steered.evaluate(X, y)["sufficiency"] is None
    with pytest.raises(InputError, match="the 800 rows"):
        reader.steer(ban="rude", data=X)


def test_every_output_of_a_hiding_model_says_so(model, test):
    hiding, X = model.steer(hide="age"), test[0]
    assert "age" not in columns_used(hiding, X)
    np.testing.assert_array_equal(hiding.backbone_proba(X), model.backbone_proba(X))
    reason = hiding.explain(X)[0]
    assert "still read by the network: age" in str(reason) and "still read" in reason._repr_html_()
    assert reason.to_record()["hidden"] == hiding.evaluate(*test)["hidden"] == ["age"]
    assert set(hiding.rules(X).hidden) == {"age"}
    with pytest.warns(DataWarning, match="hide 'age'"):
        hiding.predict(X)


def test_discouraging_lowers_use_by_its_cost(model, test):
    uses = [
        columns_used(model.steer(discourage={"age": c}), test[0]).count("age") for c in (0, 0.05, 5)
    ]
    assert uses[0] > uses[1] > uses[2] == 0


def test_a_single_atom_can_be_hidden_but_not_banned(model, test):
    assert not any(
        "member = True" in r.rule for r in model.steer(hide="member = True").explain(test[0])
    )
    with pytest.raises(InputError, match="Ban the column"):
        model.steer(ban="member = True")
    with pytest.raises(InputError, match="Did you mean 'member'"):
        model.steer(ban="membr")


def test_the_effect_of_steering(model, test):
    steered, X = model.steer(ban="member"), test[0]
    effect = compare(model, steered, *test)
    assert effect.predictions_changed == (model.predict(X) != steered.predict(X)).sum() > 0
    assert (
        effect.rules_changed
        == (model.explain(X).to_frame().rule != steered.explain(X).to_frame().rule).sum()
    )
    auc = effect.metrics.set_index("metric").loc["roc_auc"]
    assert auc.after == steered.evaluate(*test)["roc_auc"] < auc.before
    assert effect.atoms.after.iloc[0] > effect.atoms.before.iloc[0]
    assert effect.atoms.atom.iloc[-1].startswith("member") and effect.atoms.after.iloc[-1] == 0
    assert json.loads(json.dumps(effect.to_record(), allow_nan=False))["rows"] == 300


def test_the_model_before_a_ban_has_its_whole_word_groups(reader):
    X, new = reviews(800, 0)[0], reviews(100, 1)[0]
    words = [own[0] for own in reader.word_groups_.values()]
    steered = reader.steer(ban=words[0], data=X).steer(ban=words[1], data=X)
    assert steered.word_groups_ != reader.word_groups_
    before = unsteered(predictions_of(pickle.loads(pickle.dumps(steered)), new))
    assert before.fitted.pool.atoms[1:] == reader.atoms_
    # A ban sorts the stored rows again, so they are compared in the order of the fit.
    old, now = (own.index.rows(own.index.slots).truth for own in (reader._fitted, before.fitted))
    np.testing.assert_array_equal(now, old)
