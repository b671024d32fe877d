"""Models of every released format must open, and give what they gave when they were saved."""

import json
from pathlib import Path

import pandas as pd
import pytest

from jaxlogic import load

FIXTURES = Path(__file__).parent / "fixtures"


def assert_kept(now, then):
    """Later versions may add fields, and other hardware may round otherwise."""
    if isinstance(then, dict):
        for name, value in then.items():
            assert_kept(now[name], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_kept(*pair)
    else:
        assert now == (pytest.approx(then, rel=1e-4, abs=1e-4) if isinstance(then, float) else then)


@pytest.mark.parametrize("name", ["table", "text", "regression", "steered", "paper", "encoder"])
def test_format_1(name, tmp_path):
    expected = json.loads((FIXTURES / "format1" / f"{name}.json").read_text("utf-8"))
    model, X = load(FIXTURES / "format1" / name), pd.DataFrame(expected["rows"])
    assert_kept(model.explain(X).to_records(), expected["records"])
    assert_kept(model.steering_, expected["steering"])
    network = model.backbone_predict if name == "regression" else model.backbone_proba
    assert_kept(network(X).tolist(), expected["backbone"])
    model.save(tmp_path / "again")
    assert_kept(load(tmp_path / "again").explain(X).to_records(), expected["records"])
