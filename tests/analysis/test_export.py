import json
import sqlite3
import subprocess
import sys

import duckdb
import jax
import numpy as np
import pandas as pd
import pytest

from jaxlogic import CustomAtom, DataWarning, InputError, RuleClassifier, RuleRegressor, analysis
from jaxlogic.analysis.recount import Recount
from jaxlogic.analysis.sql import SqlWriter
from jaxlogic.atoms.bits import unpack
from jaxlogic.models.base import table_of
from tests.checkpoints import write_checkpoint
from tests.models.test_promises import COLUMNS
from tests.tables import reviews

AWKWARD = {
    'we"ird; DROP': lambda rng, n: rng.choice(
        np.array(["O'Neil", "a\nb", "--", "é%_", "\\", None]), n
    ),
    "select": lambda rng, n: rng.random(n) < 0.5,
    "=day": lambda rng, n: pd.to_datetime(
        rng.choice(np.array(["2021-01-05", "2021-03-20", "2022-01-01", None]), n)
    ),
    "instant": lambda rng, n: pd.to_datetime(rng.integers(0, 5000, n), unit="us"),
    7: lambda rng, n: rng.normal(size=n),
}


def databases(frame):
    """Runs a query on the frame, as pandas and DuckDB load it by default."""
    lite, duck = sqlite3.connect(":memory:"), duckdb.connect()
    frame.to_sql("training", lite, index=False)
    duck.register("training", frame)
    return {"sqlite": lite, "duckdb": duck}


def exported(model, X, y, folder):
    """The same, on the tables that `export_table` writes."""
    for name in ("t.sqlite", "t.parquet"):
        analysis.export_table(model, folder / name, X, y)
    duck = duckdb.connect()
    duck.read_parquet(str(folder / "t.parquet")).create("training")
    return {"sqlite": sqlite3.connect(folder / "t.sqlite"), "duckdb": duck}


def count(database, condition):
    return database.execute(f"SELECT COUNT(*) FROM training WHERE {condition}").fetchone()[0]


def check_every_atom(model, X, connections):
    """SQL, the audit's recount and the model agree on each atom."""
    pool, table = model._fitted.pool, table_of(model, X)
    truth, recount = unpack(pool.evaluate(table)), Recount(table, pool.schema, {})
    for at, atom in enumerate(model.atoms_, 1):
        np.testing.assert_array_equal(recount([atom]), truth[:, at], str(atom))
        for dialect, database in connections.items():
            condition = SqlWriter(pool.schema, dialect).condition([atom])
            assert count(database, condition) == truth[:, at].sum(), condition


@pytest.mark.slow
def test_sql_returns_the_stated_support_on_an_awkward_table(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({name: make(rng, 400) for name, make in (COLUMNS | AWKWARD).items()})
    y = X["select"] ^ (X['we"ird; DROP'] == "O'Neil") ^ (X["=day"] < "2021-02-01")
    extra = [
        "NOT (nullable >= 1 AND maybe = True)",
        "NOT (words is missing OR coded = 1)",
        "=day = 2021-03-20",
    ]
    model = RuleClassifier(selector="search", atoms=extra).fit(X, y)
    assert set(model.column_kinds_) == set(X)
    own = databases(X.rename(columns=str))
    check_every_atom(model, X, own)
    check_every_atom(model, X, exported(model, X, y, tmp_path))

    assert analysis.export_rules(model, tmp_path / "r.json") == len(model.rules(X)) > 3
    for dialect, database in own.items():
        for rule in json.loads((tmp_path / "r.json").read_text())["rules"]:
            assert count(database, rule["sql"][dialect]) == rule["support"]
        analysis.export_rules(model, tmp_path / "r.sql", dialect=dialect)
        queries = [
            line
            for line in (tmp_path / "r.sql").read_text().splitlines()
            if line[:2] not in ("", "--")
        ]
        results = [database.execute(query).fetchone() for query in queries]
        assert len(results) > 3 and all(stated == counted for _, stated, counted in results)
    with pytest.raises(InputError, match="exists"):
        analysis.export_table(model, tmp_path / "t.sqlite", X)


def test_word_atoms_run_on_the_exported_table(tmp_path):
    X, y = reviews(800, 0)
    X.loc[:5, "text"] = [None, "!!!", "", "not. Good \0 料理", "food food food", "NOT\ngood"]
    extra = [
        'text contains "food" BEFORE text contains "food"',
        'text contains "not good" BEFORE text contains "lunch"',
        'text contains "food food" at least twice',
        'NOT text contains "rude"',
    ]
    model = RuleClassifier(
        selector="search", text_columns="text", atoms=extra, settings={"text.max_lacks": 3}
    )
    check_every_atom(model.fit(X, y), X, exported(model, X, y, tmp_path))
    with pytest.raises(InputError, match="Pass the rows"):
        analysis.export_rules(model, tmp_path / "r.json")


def test_csv_holds_no_formula_and_own_code_no_sql(tmp_path):
    X, y = pd.DataFrame({"=a": [0, 1, 2] * 20}), ["+x", "@y", "=z"] * 20
    own = CustomAtom("-odd", lambda frame: (frame["=a"] == 1).to_numpy())
    analysis.export_rules(
        RuleClassifier(selector="search", atoms=[own]).fit(X, y), tmp_path / "r.csv"
    )
    rules = pd.read_csv(tmp_path / "r.csv").set_index("prediction")
    assert rules.rule.to_dict() == {"'+x": "'=a = 0", "'@y": "'-odd", "'=z": "'=a = 2"}
    assert rules.sql.isna().to_dict() == {"'+x": False, "'@y": True, "'=z": False}


@pytest.mark.parametrize(
    "which",
    [
        "model",
        "reader",
        *(
            pytest.param(which, marks=pytest.mark.slow)
            for which in ("steered", "regressor", "frozen")
        ),
    ],
)
def test_the_exported_function_gives_the_same_rules(which, request, test, tmp_path):
    X = reviews(100, 1)[0] if which in ("reader", "frozen") else test[0]
    if which == "frozen":
        settings = {"text.fine_tune": False, "text.max_tokens": 16}
        own = {"backbone": write_checkpoint(tmp_path, "roberta"), "settings": settings}
        model = RuleClassifier(selector="search", text_columns="text", **own).fit(*reviews(800, 0))
    else:
        model = request.getfixturevalue(which.replace("steered", "model"))
        model = model.steer(ban="age") if which == "steered" else model
    function = jax.export.deserialize(analysis.export_function(model, with_rows=True))
    assert function.platforms == ("cpu", "cuda", "tpu")
    for rows in (X, X[:1])[: 1 + (which == "steered")]:
        served, reasons = function.call(*analysis.function_inputs(model, rows)), model.explain(rows)
        rules = [
            tuple(model.atoms_[at - 1] for at in rule if at) for rule in served["rule"].tolist()
        ]
        assert rules == [reason.atoms for reason in reasons]
        assert served["support"].tolist() == [reason.support for reason in reasons]
        if which == "regressor":
            np.testing.assert_allclose(served["prediction"], model.predict(rows), rtol=1e-6)
        else:
            np.testing.assert_allclose(
                served["probabilities"], model.predict_proba(rows), atol=1e-6
            )
            np.testing.assert_array_equal(model.classes_[served["prediction"]], model.predict(rows))


@pytest.mark.slow
@pytest.mark.parametrize("rows", [150, 900])
def test_a_regressor_is_served_with_its_own_supports_at_any_batch_size(rows):
    X = pd.DataFrame(np.random.default_rng(0).random((rows, 3)).round(3))
    model = RuleRegressor(selector="search").fit(X, 10 * X[0] + X[1])
    function = jax.export.deserialize(analysis.export_function(model, with_rows=True))
    for part in (X, X[:33]):
        served = function.call(*analysis.function_inputs(model, part))
        assert served["support"].tolist() == [reason.support for reason in model.explain(part)]
        np.testing.assert_allclose(served["prediction"], model.predict(part), atol=1e-4)


@pytest.mark.slow
def test_the_function_runs_without_jaxlogic(model, test, tmp_path):
    analysis.export_function(model, tmp_path / "f.jax", with_rows=True)
    np.save(tmp_path / "x.npy", analysis.function_inputs(model, test[0][:3])[0])
    code = "import jax, numpy, sys; sys.modules['jaxlogic'] = None\n"
    code += "function = jax.export.deserialize(open('f.jax', 'rb').read())\n"
    code += "print(function.call(numpy.load('x.npy'))['support'].tolist())"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert json.loads(printed) == [reason.support for reason in model.explain(test[0][:3])]


def test_a_float32_column_that_has_been_through_a_file_and_a_model_without_columns(tmp_path):
    wide = pd.DataFrame({"x": np.arange(100) % 10 / 10})
    for X, folder in (
        (wide.astype(np.float32), tmp_path / "narrow"),
        (wide * 0, tmp_path / "none"),
    ):
        model = RuleClassifier(selector="search").fit(X, wide.x >= 0.3)
        check_every_atom(model, X, connections := exported(model, wide, None, folder))
        assert count(connections["sqlite"], "1 = 1") == 100


def test_columns_that_differ_only_in_case_and_one_that_is_absent(tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).random((300, 2)), columns=["rate", "Rate"])
    y = pd.Series((X.rate > 0.3) & (X.Rate < 0.6), name="RATE")
    model, duck = RuleClassifier(selector="search").fit(X, y), duckdb.connect()
    duck.register("training", X)
    with pytest.warns(DataWarning, match="'Rate' 'Rate_1'"):
        check_every_atom(model, X, {"duckdb": duck})
    check_every_atom(model, X, exported(model, X, y, tmp_path))
    condition = SqlWriter(model._fitted.pool.schema, "sqlite").condition(model.atoms_[:1])
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        count(databases(pd.DataFrame({"other": [1]}))["sqlite"], condition)


def test_an_export_holds_each_platforms_own_blocks(model):
    program = jax.export.deserialize(analysis.export_function(model, with_rows=True)).mlir_module()
    assert all(f"tensor<{rows}x{len(model.atoms_) + 1}xi1>" in program for rows in (1, 1024))


@pytest.mark.slow
def test_an_exported_encoder_pads_one_text_to_a_few(tmp_path):
    (X, y), source = reviews(200, 0), write_checkpoint(tmp_path, "bert")
    model = RuleClassifier(selector="search", backbone=source, settings={"text.max_tokens": 32})
    program = jax.export.deserialize(
        analysis.export_function(model.fit(X.text.tolist(), y), with_rows=True)
    ).mlir_module()
    assert "tensor<8x32xi32>" in program and "tensor<1024x32x" not in program
