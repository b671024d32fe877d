import dataclasses
import json
import os
import runpy
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxlogic import InputError, RuleClassifier, load
from jaxlogic.models.estimators import model_of
from tests.recount import check_promises

SCRIPT = Path(__file__).parents[2] / "examples/hosts.py"
pytestmark = pytest.mark.skipif(
    jax.device_count() < 8, reason="needs 8 devices: set JAX_PLATFORMS=cpu"
)


@pytest.mark.slow
def test_a_model_trained_on_one_mesh_gives_the_same_on_any_other(train, test, tmp_path):
    model = RuleClassifier(settings={"devices": 2}).fit(*train)
    records = check_promises(model, *train, test[0])
    assert model.evaluate(*test)["roc_auc"] > 0.8
    model.save(tmp_path / "m")
    state = load(tmp_path / "m")._fitted
    for devices in (1, 8, 64):
        moved = dataclasses.replace(
            state, settings=dataclasses.replace(state.settings, devices=devices)
        )
        assert model_of(moved).explain(test[0]).to_records() == records


def test_data_parallel_training_follows_training_on_one_device(train, test):
    def beliefs(devices):
        settings = {"devices": devices, "backbone.epochs": 1, "backbone.final_epochs": 0}
        return (
            RuleClassifier(selector="search", settings=settings).fit(*train).backbone_proba(test[0])
        )

    np.testing.assert_allclose(beliefs(8), beliefs(1), atol=1e-3)
    with pytest.raises(InputError, match="JAX sees 8"):
        beliefs(9)


def test_a_stage_is_traced_once_however_many_epochs_it_runs(train, compiled):
    RuleClassifier(selector="search", settings={"backbone.width": 24}).fit(*train)
    assert [name for name, _ in compiled].count("jit(_run_chunk)") == 1


def run_hosts(folder, *options, first_host_prelude=""):
    """Runs examples/hosts.py as two processes, of which only the first has a compilation cache."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = {k: v for k, v in os.environ.items() if "proxy" not in k.lower()}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}
    settings = {"selector": "search", "max_length": 4, "backbone": {"patience": 1, "width": 16}}
    hosts = [
        subprocess.Popen(
            [
                *(
                    sys.executable,
                    "-c",
                    f"{prelude}\nimport runpy; runpy.run_path({str(SCRIPT)!r}, run_name='__main__')",
                ),
                *(
                    f"{host}.parquet",
                    "churn",
                    "m",
                    f"--coordinator={address}",
                    "--hosts=2",
                    f"--host={host}",
                ),
                *("--settings", json.dumps(settings), *options),
            ],
            cwd=folder,
            env=environment | {"JAX_ENABLE_COMPILATION_CACHE": str(not host)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for host, prelude in enumerate([first_host_prelude, ""])
    ]
    try:
        printed = [hosts[0].communicate(timeout=300)[0]]
        if hosts[0].returncode in (0, 143):
            printed.append(hosts[1].communicate(timeout=60)[0])
    finally:
        for host in hosts:
            host.kill()
            host.wait()
    return [host.returncode for host in hosts], printed


KILL_AT_THE_SECOND_CHECKPOINT = """
import os, jaxlogic.training.checkpoints as c
c.Checkpoints.is_due, write = True, c.Checkpoints._write
c.Checkpoints._write = lambda *a: (write(*a), len(a[2].history) == 2 and os.kill(os.getpid(), 9))
"""
TERMINATE_ONE_HOST = """
import os, time, jaxlogic.training.loop as loop
check, calls = loop.Runner._checkpoint_if_due, []
def signal_once(*a):
    calls.append(calls or os.kill(os.getpid(), 15)), time.sleep(1), check(*a)
loop.Runner._checkpoint_if_due = signal_once
"""


@pytest.mark.slow
def test_two_processes_fit_one_model_and_resume_it_after_a_kill(train, test, tmp_path):
    rows = train[0].assign(churn=train[1])
    for host, part in enumerate((rows[:500], rows[500:])):
        part.to_parquet(tmp_path / f"{host}.parquet")
    codes, printed = run_hosts(tmp_path)
    assert codes == [0, 0], printed
    model = load(tmp_path / "m")
    records = check_promises(model, *train, test[0])
    assert f"Host 1: {model.predict_proba(train[0][500:501]).tolist()}" in printed[1]
    assert (
        2 < sum(line["stage"] == "backbone" for line in model.history_) < 40
    )  # Both stopped early.

    codes, _ = run_hosts(
        tmp_path, "--checkpoints=c", first_host_prelude=KILL_AT_THE_SECOND_CHECKPOINT
    )
    assert codes[0] == -9
    codes, printed = run_hosts(tmp_path, "--checkpoints=c", first_host_prelude=TERMINATE_ONE_HOST)
    assert codes == [143, 143], printed
    codes, printed = run_hosts(tmp_path, "--checkpoints=c")
    assert codes == [0, 0] and "Resuming from" in printed[0]
    again = load(tmp_path / "m")
    assert again.history_ == model.history_ and again.explain(test[0]).to_records() == records


@pytest.mark.parametrize(("tasks", "expected"), [("2", [0, 1, 2, 3]), ("8", None)])
def test_a_slurm_task_alone_on_its_node_takes_every_gpu(tasks, expected, monkeypatch):
    for name, value in {"NTASKS": tasks, "STEP_NUM_NODES": "2", "GPUS_ON_NODE": "4"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert runpy.run_path(SCRIPT)["own_gpus"]() == expected


def test_threads_may_share_a_model_from_its_first_use(model, test):
    fresh = model_of(model._fitted)
    parts = [test[0][start : start + 150] for start in range(0, 160, 10)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda part: fresh.explain(part).to_records(), parts))
    assert results == [model.explain(part).to_records() for part in parts]
