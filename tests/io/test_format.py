"""Models of every released format must open, and give what they gave when they were saved."""

import json
from pathlib import Path

import jax
import pandas as pd
import pytest

from jaxlogic import load
from jaxlogic.analysis import export_function, function_inputs, monitor
from tests.own_code import CODE

FIXTURES = Path(__file__).parents[1] / "fixtures"
NAMES = ["table", "text", "regression", "steered", "paper", "encoder", "tuned", "custom"]


def stored(name, folder="format1"):
    """The rows that were stored with a model, and what the release gave for them."""
    expected = json.loads((FIXTURES / folder / f"{name}.json").read_text("utf-8"))
    return pd.DataFrame(expected["rows"]), expected


# What the models of 0.1.0 and 0.2.0 now give in today's way: the wording, marks, intervals and reasons.
RENEWED = {"rule", "weak", "interval", "reasons"}
RENEWED_IN_3 = {("format3", "list"): {"reasons"}, ("format3", "text"): {"weak"}}


def assert_kept(now, then, renewed=RENEWED):
    """Later versions may add fields, and other hardware may round otherwise."""
    if isinstance(then, dict):
        for name in then.keys() - renewed:
            assert_kept(now[name], then[name], renewed)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_kept(*pair, renewed)
    else:
        assert now == (pytest.approx(then, rel=1e-4, abs=1e-4) if isinstance(then, float) else then)


@pytest.mark.parametrize("name", NAMES)
def test_format_1(name, tmp_path):
    model, (X, expected) = load(FIXTURES / "format1" / name, CODE), stored(name)
    assert_kept(model.explain(X).to_records(), expected["records"])
    assert_kept(model.steering_, expected["steering"])
    network = model.backbone_predict if name == "regression" else model.backbone_proba
    assert_kept(network(X).tolist(), expected["backbone"])
    model.save(tmp_path / "again")
    assert_kept(load(tmp_path / "again", CODE).explain(X).to_records(), expected["records"])


@pytest.mark.parametrize(
    "name",
    [
        "table",
        "regression",
        "steered",
        pytest.param("text", marks=pytest.mark.slow),
        pytest.param("paper", marks=pytest.mark.slow),
    ],
)
def test_format_1_keeps_its_details_and_mixtures(name):
    expected = json.loads((FIXTURES / "release-0.1.0" / "details.json").read_text("utf-8"))[name]
    model, X = load(FIXTURES / "format1" / name), stored(name)[0][:4]
    assert_kept(model.explain(X, details=True).to_records(), expected["details"])
    if "top" in expected:
        assert_kept(model.explain(X, top=2).to_records(), expected["top"])


def test_the_stored_regressor_is_served_with_its_own_supports():
    model, (X, expected) = load(FIXTURES / "format1" / "regression"), stored("regression")
    served = jax.export.deserialize(export_function(model, with_rows=True)).call(
        *function_inputs(model, X)
    )
    for field in ("support", "prediction"):
        assert_kept(served[field].tolist(), [record[field] for record in expected["records"]])


LATER = sorted(FIXTURES.glob("format[2-9]/*.json"))
# Each open model compiles its own programs. These cover every step of the migration.
QUICK = {"format2/text", "format3/table", "format3/weighted", "format3/banned", "format4/referring"}


def later(path):
    folder, name = path.parent.name, path.stem
    is_quick = name in ("book", "list") or f"{folder}/{name}" in QUICK
    return pytest.param(folder, name, marks=[] if is_quick else [pytest.mark.slow])


@pytest.mark.parametrize(("folder", "name"), [*map(later, LATER)])
def test_later_formats(folder, name, tmp_path):
    (X, expected), model = stored(name, folder), load(FIXTURES / folder / name)
    renewed = RENEWED if folder == "format2" else RENEWED_IN_3.get((folder, name), set())
    assert_kept(model.explain(X, details=True).to_records(), expected["records"], renewed)
    assert_kept(model.steering_, expected["steering"])
    model.save(tmp_path / "again")
    assert load(tmp_path / "again").explain(X).to_records() == model.explain(X).to_records()


@pytest.mark.parametrize("name", ["table", "text", "regression", "steered", "paper"])
def test_format_1_is_monitored_as_far_as_it_can_be(name):
    model, X = load(FIXTURES / "format1" / name), stored(name)[0]
    assert monitor(model, X).passed and not monitor(model, X.iloc[[0] * 500]).passed
