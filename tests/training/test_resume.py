import subprocess
import sys

import numpy as np
import pytest

from jaxlogic import CustomBackbone, DataWarning, InputError, RuleClassifier, load
from jaxlogic.training import checkpoints, loop
from tests.command_line import jaxlogic
from tests.own_code import Dense, age_and_member

STAGES = ["backbone", "refit", "imitation", "gumbel"]


def interrupt(patch, stage):
    """Presses Ctrl-C once the stage has written a checkpoint."""
    offer = checkpoints.Checkpoints.offer

    def offer_then_stop(self, name, state):
        patch.setattr(checkpoints, "INTERVAL", 0 if name == stage else np.inf)
        offer(self, name, state)
        if name == stage:
            raise KeyboardInterrupt

    patch.setattr(checkpoints.Checkpoints, "offer", offer_then_stop)


def weights(model):
    state = model._fitted
    return (
        state.backbone.weights,
        state.generator,
        state.estimator,
        state.index.beliefs,
        model.beta_,
        model.history_,
    )


def test_a_fit_stopped_in_every_stage_gives_the_unbroken_model(
    model, train, test, tmp_path, monkeypatch
):
    for stage in STAGES:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            interrupt(patch, stage)
            RuleClassifier().fit(*train, checkpoints=tmp_path)
    monkeypatch.setattr(loop, "_run_epoch", None)  # Every epoch is behind us.
    np.testing.assert_equal(
        weights(RuleClassifier().fit(*train, checkpoints=tmp_path)), weights(model)
    )
    with pytest.raises(InputError, match="other data or settings"):
        RuleClassifier().fit(*test, checkpoints=tmp_path)


class Negated(Dense):
    def __call__(self, values, key):
        return -super().__call__(values, key)


def test_a_fit_does_not_resume_after_the_users_code_has_changed(train, tmp_path, monkeypatch):
    def fit(network=Dense, cost=0.01):
        backbone = CustomBackbone("own", network, age_and_member)
        own = RuleClassifier(backbone=backbone, soft_prior=lambda rule: cost * rule.length)
        own.fit(*train, checkpoints=tmp_path)

    interrupt(monkeypatch, "backbone")
    with pytest.raises(KeyboardInterrupt):
        fit()
    for change in ({"network": Negated}, {"cost": 0.02}):
        with pytest.raises(InputError, match="other code of your own"):
            fit(**change)
    with pytest.raises(KeyboardInterrupt), pytest.warns(DataWarning, match="Resuming"):
        fit()


@pytest.fixture
def words(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train[0].assign(churn=train[1]).to_parquet("d.parquet")
    return ["train", "d.parquet", "--target", "churn", "--holdout", "0", "--set", "selector=search"]


def test_ctrl_c_says_how_to_resume(words, tmp_path, monkeypatch):
    jaxlogic(*words, "--out", "unbroken")
    with monkeypatch.context() as patch:
        interrupt(patch, "backbone")
        assert "--resume" in jaxlogic(*words, "--out", "m", code=130).err
    assert "Resuming from" in jaxlogic(*words, "--out", "m", "--resume").err
    np.testing.assert_equal(weights(load("m")), weights(load("unbroken")))
    assert not (tmp_path / "m.checkpoints").exists()


def test_a_damaged_checkpoint_is_done_again(words, tmp_path, monkeypatch):
    jaxlogic(*words, "--out", "unbroken")
    with monkeypatch.context() as patch:
        interrupt(patch, "backbone")
        jaxlogic(*words, "--out", "m", code=130)
    for path in tmp_path.glob("m.checkpoints/stage-*/**/*"):
        if path.is_file():
            path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "is damaged" in " ".join(jaxlogic(*words, "--out", "m", "--resume").err.split())
    np.testing.assert_equal(weights(load("m")), weights(load("unbroken")))


def test_a_kill_during_save_leaves_the_old_model_and_the_checkpoints(words, model, tmp_path):
    model.save("m")
    code = "import os, numpy, jaxlogic.cli, jaxlogic.training.checkpoints as c\n"
    code += (
        "c.INTERVAL = 0; numpy.save = lambda *a, **k: os.kill(os.getpid(), 9); jaxlogic.cli.main()"
    )
    words += ["--out", "m", "--set", "backbone.epochs=2"]
    assert subprocess.run([sys.executable, "-c", code, *words]).returncode == -9
    np.testing.assert_equal(weights(load("m")), weights(model))
    assert "Resuming from" in jaxlogic(*words, "--resume").err
    assert load("m").selector == "search"


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.jsonl"])
def test_a_full_disk_during_explain_leaves_the_earlier_file(
    name, words, model, tmp_path, monkeypatch
):
    resource = pytest.importorskip("resource")
    model.save("m")
    jaxlogic("explain", "m", "d.parquet", "--out", name)
    before, limits = (tmp_path / name).read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        message = jaxlogic("explain", "m", "d.parquet", "--out", name, code=2).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "too large" in message and name in message
    assert (tmp_path / name).read_bytes() == before and not list(tmp_path.glob(".*"))
