import dataclasses
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxlogic import InputError, RuleClassifier, load
from jaxlogic.models.loading import model_of
from jaxlogic.training.epoch import run_epoch
from tests.recount import check_promises

pytestmark = pytest.mark.skipif(
    jax.device_count() < 8, reason="needs 8 devices: set JAX_PLATFORMS=cpu"
)


def test_a_model_trained_on_one_mesh_gives_the_same_on_any_other(train, test, tmp_path):
    model = RuleClassifier(settings={"devices": 2}).fit(*train)
    records = check_promises(model, *train, test[0])
    assert model.evaluate(*test)["roc_auc"] > 0.8
    model.save(tmp_path / "m")
    state = load(tmp_path / "m")._predictor.fitted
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


def test_a_stage_is_traced_once_however_many_epochs_it_runs(train):
    before = run_epoch.jitted._cache_size()
    RuleClassifier(selector="search", settings={"backbone.width": 24}).fit(*train)
    assert run_epoch.jitted._cache_size() == before + 1


def test_two_processes_fit_one_model_from_their_own_files(train, test, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    rows, script, hosts = (
        train[0].assign(churn=train[1]),
        Path(__file__).parents[2] / "examples/hosts.py",
        [],
    )
    environment = {k: v for k, v in os.environ.items() if "proxy" not in k.lower()} | {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "2",
    }
    for host, part in enumerate((rows[:500], rows[500:])):
        part.to_parquet(tmp_path / f"{host}.parquet")
        words = [
            f"{host}.parquet",
            "churn",
            "m",
            f"--coordinator={address}",
            "--hosts=2",
            f"--host={host}",
        ]
        words += [
            "--settings",
            json.dumps({"generator": {"epochs": 0, "teacher_epochs": 0}, "validation_share": 0}),
        ]
        hosts.append(
            subprocess.Popen(
                [sys.executable, script, *words],
                cwd=tmp_path,
                env=environment,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
    try:
        printed = [host.communicate(timeout=400)[0] for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    assert [host.returncode for host in hosts] == [0, 0]
    model = load(tmp_path / "m")
    check_promises(model, *train, test[0])
    assert f"Host 1: {model.predict_proba(train[0][500:501]).tolist()}" in printed[1]


def test_threads_may_share_a_model_from_its_first_use(model, test):
    fresh = model_of(model._predictor.fitted)
    parts = [test[0][start : start + 150] for start in range(0, 160, 10)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda part: fresh.explain(part).to_records(), parts))
    assert results == [model.explain(part).to_records() for part in parts]
