import json

import jax
import numpy as np
import pytest

from jaxlogic.cli import bench_jobs, timing
from tests.command_line import jaxlogic

SIZES = bench_jobs.Sizes(
    rows=999, atoms=60, rules=40, batch=4, dtype="float32", devices=1, tokens=16
)
OPTIONS = ["--rows", 999, "--rules", 500, "--atoms", 60, "--batch", 4, "--tokens", 16]


@pytest.fixture(autouse=True)
def results(monkeypatch):
    """The result of each timed call. The clock says that its runs took 0.5, 0.25 and 0.125 seconds."""
    found = []
    monkeypatch.setattr(
        timing, "run_seconds", lambda work, budget=0: found.append(work()) or [0.5, 0.25, 0.125]
    )
    monkeypatch.setattr(timing, "memory_bandwidth", lambda: 1e6)
    return found


def bench(*words):
    return json.loads(jaxlogic("bench", *OPTIONS, *words, "--json").out)


def test_each_line_has_the_sizes_that_ran_and_the_spread_of_its_runs(results):
    figures = bench("--only", "counter", "--devices", 2)
    assert figures["processor"] and figures["versions"]["jax"] == jax.__version__
    packed, eager, in_numpy, matmul, pallas = figures["timings"]
    assert (
        packed["sizes"] == {"rules": 500, "rows": 1024, "atoms": 60}
        and len(results[0].devices()) == 2
    )
    spread = [
        packed[name]
        for name in ("low_seconds", "run_seconds", "high_seconds", "repeats", "per_second")
    ]
    assert spread == [0.125, 0.25, 0.5, 3, 2000] and packed["compile_seconds"] > 0
    assert packed["bandwidth_share"] * 0.25 <= packed["planned_megabytes"] < 1
    assert (eager["way"], in_numpy["way"]) == ("no jit", "numpy")
    np.testing.assert_array_equal(results[1], results[0])
    np.testing.assert_array_equal(results[2], results[0])
    assert matmul["sizes"]["rules"] == len(results[3]) == 256 and "cannot run" in pallas["note"]
    assert "Did you mean 'step'" in jaxlogic("bench", "--only", "steps", code=2).err


@pytest.mark.parametrize("make", [bench_jobs.statistics, bench_jobs.swapping])
def test_the_peers_in_numpy_do_the_same_work(make):
    job = make(SIZES)
    ours, theirs = job.function(*job.arguments), job.in_numpy(*jax.device_get(job.arguments))
    for own, other in zip((ours.support, ours.outcome, ours.leak), theirs, strict=True):
        np.testing.assert_allclose(own, other, atol=1e-4)


def test_the_samplers_peer_gives_a_gradient_of_the_same_distribution():
    job = bench_jobs.sampling(SIZES, has_gradient=True)
    (draws, ours), (_, theirs) = (
        jax.jit(job.function)(*job.arguments),
        job.in_numpy(*jax.device_get(job.arguments)),
    )
    assert (draws.sum(axis=1) == 1).all()
    assert np.abs(ours).mean() == pytest.approx(np.abs(theirs).mean(), rel=0.15)


def test_the_training_step_has_the_atoms_that_were_asked_for():
    job = bench_jobs.training_step(SIZES)
    table = job.arguments[1].constants[1].table
    assert job.sizes["atoms"] == 60 and np.asarray(table.atom_bits).any(axis=(1, 2)).sum() == 60


def test_a_sweep_varies_one_size_at_a_time_and_is_drawn(tmp_path):
    lines = bench("--only", "counter", "--sweep", "--plot", tmp_path / "rates.svg")["timings"]
    ran = [(line["varied"], line["sizes"]["rows"], line["sizes"]["atoms"]) for line in lines]
    assert ran[:4] == [("rows", rows, 60) for rows in (64, 256, 1024, 4000)]
    assert ran[4:] == [("atoms", 1024, atoms) for atoms in (4, 12, 60, 240)]
    assert "count, packed" in (tmp_path / "rates.svg").read_text()


@pytest.mark.slow
def test_every_part_runs_on_a_mesh(tmp_path):
    lines = bench(
        "--no-fit", "--devices", 2, "--dtype", "bfloat16", "--plot", tmp_path / "rates.png"
    )["timings"]
    assert [line["job"] for line in lines if line["note"]] == ["count, pallas"]
    assert lines[-1]["sizes"] == {"batch": 4, "tokens": 16, "atoms": 60}
