import json
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from jaxlogic import CustomBackbone, DataWarning, InputError, RuleClassifier, load
from jaxlogic.training import checkpoints, loop, progress, schedule
from tests.command_line import jaxlogic
from tests.own_code import Dense, age_and_member

STAGES = ["backbone", "refit", "imitation", "gumbel"]


def interrupt(patch, stage):
    """Presses Ctrl-C once the stage has written a checkpoint, which is after its first chunk of steps."""
    write = checkpoints.Checkpoints._write

    def write_then_stop(self, name, state):
        write(self, name, state)
        if name == stage:
            raise KeyboardInterrupt

    def checkpoint_if_due(self, name, *others):
        patch.setattr(checkpoints.Checkpoints, "is_due", name == stage)
        if_due(self, name, *others)

    if_due = loop.Runner._checkpoint_if_due
    patch.setattr(loop.Runner, "_checkpoint_if_due", checkpoint_if_due)
    patch.setattr(checkpoints.Checkpoints, "_write", write_then_stop)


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
    monkeypatch.setattr(loop, "_run_chunk", None)  # Every epoch is behind us.
    np.testing.assert_equal(
        weights(RuleClassifier().fit(*train, checkpoints=tmp_path)), weights(model)
    )
    with pytest.raises(InputError, match="the training data changed"):
        RuleClassifier().fit(*test, checkpoints=tmp_path)
    with pytest.raises(
        InputError, match=r"settings: backbone.epochs was 24, and is now 5\. Resume"
    ):
        RuleClassifier(settings={"backbone.epochs": 5}).fit(*train, checkpoints=tmp_path)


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
        with pytest.raises(InputError, match="code of your own changed"):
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


def test_sigterm_saves_within_an_epoch_and_the_resumed_run_is_the_unbroken_one(
    words, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        schedule, "batch_rows", lambda rows, most, devices: 16
    )  # Several chunks to an epoch.
    monkeypatch.setattr(checkpoints, "INTERVAL", np.inf)
    words += ["--set", "backbone.epochs=3"]
    jaxlogic(*words, "--out", "unbroken")
    run, calls = loop.run_compiled, []

    def run_and_signal(function, *others, **options):
        calls.append(function)
        if calls.count(loop._run_chunk) == 2 and function is loop._run_chunk:
            assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
            os.kill(os.getpid(), signal.SIGTERM)
        return run(function, *others, **options)

    monkeypatch.setattr(loop, "run_compiled", run_and_signal)
    assert "--resume" in jaxlogic(*words, "--out", "m", code=143).err
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    saved = checkpoints.Checkpoints(tmp_path / "m.checkpoints").read("backbone")
    assert (saved.history, len(saved.chunks)) == ([], 2)
    jaxlogic(*words, "--out", "m", "--resume")
    np.testing.assert_equal(weights(load("m")), weights(load("unbroken")))


@pytest.mark.parametrize("more", [[], ["--resume", "--set", "devices=2"]])
def test_a_run_resumes_on_other_devices_and_only_when_asked(more, words, monkeypatch):
    words += ["--out", "m", "--set", "backbone.epochs=2"]
    with monkeypatch.context() as patch:
        interrupt(patch, "backbone")
        jaxlogic(*words, code=130)
    assert ("Resuming from" in jaxlogic(*words, *more).err) == bool(more)


def test_a_run_writes_its_metrics_as_it_goes(words, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        interrupt(patch, "refit")
        printed = jaxlogic(*words, "--out", "m", code=130).err
    early = (tmp_path / "m/metrics.jsonl").read_text()
    jaxlogic(*words, "--out", "m", "--resume")
    whole, history = (tmp_path / "m/metrics.jsonl").read_text(), load("m").history_
    lines = [line for line in map(json.loads, whole.splitlines()) if "validation_loss" in line]
    assert early and whole.startswith(early)
    assert [line["validation_loss"] for line in lines] == [
        own["validation_loss"] for own in history[: len(lines)]
    ]
    kept = 1 + int(np.argmin([line["validation_loss"] for line in lines]))
    assert lines[-1]["kept_epoch"] == kept and f"kept epoch {kept}" in " ".join(printed.split())
    rate = load("m")._fitted.settings.backbone.learning_rate
    assert (
        lines[-1]["learning_rate"] == pytest.approx(rate) and f"learning rate {rate:.3g}" in printed
    )
    assert lines[1]["step"] == 2 * lines[0]["step"] and lines[0]["examples_per_second"] > 0


def test_another_programs_metrics_are_not_overwritten(words, tmp_path):
    (tmp_path / "m").mkdir()
    (tmp_path / "m/metrics.jsonl").write_text('{"step": 1}\n')
    assert "metrics.jsonl" in jaxlogic(*words, "--out", "m", code=2).err


def test_a_redirected_log_gets_lines_while_a_stage_runs(monkeypatch):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.01)
    log, lines, has_line = progress.RunLog(verbose=True), [], threading.Event()
    log.say = lambda text: (lines.append(text), "step 7" in text and has_line.set())
    with log.heartbeat(), log.bar("backbone", 3) as show:
        show(0.5, "step 7")
        assert has_line.wait(60) and lines[-1].endswith("backbone: step 7")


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


@pytest.mark.slow
def test_a_kill_during_save_leaves_the_old_model_and_the_checkpoints(words, model, tmp_path):
    model.save("m")
    code = "import os, numpy, jaxlogic.cli, jaxlogic.training.checkpoints as c\n"
    code += "c.Checkpoints.is_due = True; numpy.save = lambda *a, **k: os.kill(os.getpid(), 9)\n"
    code += "jaxlogic.cli.main()"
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
