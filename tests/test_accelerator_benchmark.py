import json

import pytest

from benchmarks import accelerator


@pytest.mark.slow
def test_every_part_runs_small_and_one_that_fails_stops_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(accelerator.Parts, "broken", lambda self: 1 / 0, raising=False)
    monkeypatch.setattr(
        accelerator.timing, "run_seconds", lambda work, budget=0: [work() is None or 1.0]
    )
    accelerator.run(accelerator.SMALL, tmp_path / "out.json", ("broken", *accelerator.PARTS))
    found = json.loads((tmp_path / "out.json").read_text())
    assert "ZeroDivisionError" in found["broken"]["error"]
    assert [found[name].get("error") for name in accelerator.PARTS] == [None] * 8
    assert found["counts"]["wrong, packed"] == found["counts"]["wrong, matmul"] == 0
    assert found["rules"]["other rule"] == found["rules"]["same rule, other counts"] == 0
    assert found["fit_of_adult"]["roc_auc"] > 0.85
    for fit in (found["fit_of_adult"]["second"], found["large_fit"]):
        assert 0 < fit["host_share"] < 1 and 0 < fit["device_share"] < 1
    steps = [
        *found["paper_step"]["timings"],
        *map(found["steps"].get, ("backbone", "estimator", "gumbel")),
    ]
    assert [step["note"] for step in steps] == [None] * 4
    assert [line["job"] for line in found["latency"]["timings"][1::2]] == [
        "explain one row",
        "explain one text",
    ]
