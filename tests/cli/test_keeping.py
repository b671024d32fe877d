"""No command loses a model, and none passes what has failed."""

import json

import pytest

from jaxlogic import RuleClassifier, load
from jaxlogic.training.checkpoints import Checkpoints
from tests.command_line import jaxlogic
from tests.tables import reviews

LIST = "--selector", "list", "--max-rules", 6


@pytest.fixture
def here(tmp_path, monkeypatch, train):
    monkeypatch.chdir(tmp_path)
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        train[0].assign(churn=train[1]).to_csv(f"{folder}/t.csv", index=False)
    jaxlogic("train", "a/t.csv", "--target", "churn", *LIST)
    return tmp_path


def test_train_replaces_only_the_model_of_the_same_file_and_target(here):
    first = load("runs/t").fingerprint_
    jaxlogic("train", "b/t.csv", "--target", "churn", *LIST)
    jaxlogic("train", "a/t.csv", "--target", "member", *LIST)
    assert load("runs/t").fingerprint_ == first
    jaxlogic("train", here / "a/t.csv", "--target", "churn", "--selector", "list", "--max-rules", 3)
    assert sorted(path.name for path in (here / "runs").iterdir()) == ["t", "t-2", "t-3"]
    assert len(load("runs/t").book_) == 3


def test_a_command_replaces_its_own_source_only_when_told(here):
    first = load("runs/t").fingerprint_
    for command in (
        ("steer", "runs/t", "--strike", 1),
        ("condense", "runs/t", "--max-rules", 3),
        ("recount", "runs/t", "b/t.csv"),
    ):
        assert "--replace" in jaxlogic(*command, "--out", here / "runs/t", code=2).err
    assert load("runs/t").fingerprint_ == first
    jaxlogic("steer", "runs/t", "--strike", 1, "--out", "runs/t", "--replace")
    assert load("runs/t").fingerprint_ != first


def test_a_failed_audit_exits_with_1(here, train):
    jaxlogic("audit", "runs/t", "b/t.csv")
    train[0].assign(churn=train[1].to_numpy()[::-1]).to_csv("other.csv", index=False)
    assert (
        json.loads(jaxlogic("audit", "runs/t", "other.csv", "--json", code=1).out)["passed"]
        is False
    )


def test_the_remembered_files_are_found_from_another_folder(here, monkeypatch):
    X, y = reviews(800, 0)
    X.assign(happy=y).to_csv("texts.csv", index=False)
    words = "--target", "happy", "--text", "text", "--test", "texts.csv", "--selector", "search"
    jaxlogic("train", "texts.csv", *words)
    monkeypatch.chdir("b")
    assert json.loads(jaxlogic("eval", "../runs/texts", "--json").out)["rows"] == 800
    jaxlogic("steer", "../runs/texts", "--ban", "stars", "--out", "banned")
    assert load("banned").predict_proba(X)[:, 1].sum() == pytest.approx(y.sum(), rel=0.02)
    (here / "texts.csv").unlink()
    words = "steer", "../runs/texts", "--ban", "stars", "--out", "again"
    assert "--training" in jaxlogic(*words, code=2).err


def test_clearing_checkpoints_leaves_the_users_own_files(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    (tmp_path / "my-stage-2").mkdir()
    checkpoints._path("backbone").mkdir()
    checkpoints.clear()
    assert [path.name for path in tmp_path.iterdir()] == ["my-stage-2"]


def test_whatever_changes_a_prediction_changes_the_fingerprint(train, test):
    def fit(settings=None, **arguments):
        fixed = {"prior.beta": 1.0, "prior.pseudo_rows": 0, "calibrated": False}
        return RuleClassifier(
            selector="search", settings=fixed | (settings or {}), **arguments
        ).fit(*train)

    first = fit()
    models = [first, fit({"prior.gamma": 3.0}), fit({"prior.length_cost": 0.05})]
    models += [first.with_threshold(0.3), first.steer(hide="age"), first.steer(discourage="age")]
    assert len({model.predict_proba(test[0]).tobytes() for model in models}) == len(models)
    assert len({model.fingerprint_ for model in models}) == len(models)
    assert fit().fingerprint_ == first.fingerprint_
