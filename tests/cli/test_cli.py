import json
import sqlite3
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pytest

from jaxlogic import load
from tests.command_line import jaxlogic
from tests.recount import Recount

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def run(tmp_path_factory, train, test):
    folder = tmp_path_factory.mktemp("run")
    labelled = train[0].assign(churn=train[1], ref=[f"r{n}" for n in range(len(train[1]))])
    labelled.loc[[3, 7], "churn"] = None
    labelled.to_csv(folder / "train.csv.gz", index=False)
    test[0].assign(churn=test[1]).to_parquet(folder / "test.parquet")
    test[0].iloc[:, ::-1].to_csv(folder / "new.csv", index=False)
    return folder, jaxlogic(
        "train", folder / "train.csv.gz", "--target", "churn", "--out", folder / "model"
    )


def test_train_reports_columns_metrics_and_rules(run):
    _, result = run
    for expected in (
        "boolean",
        "signup",
        "left out",
        "ROC AUC is 0.",
        "Sufficiency is 0.",
        "IF ",
        "THEN ",
    ):
        assert expected in result.out
    assert "2 row(s) have no value for 'churn'" in result.err
    assert "'ref' is left out" in result.err


def test_eval_on_the_held_out_rows_and_on_a_file(run):
    folder, trained = run
    held = json.loads(jaxlogic("eval", folder / "model", "--json").out)
    assert held["rows"] in (239, 240)
    assert f"{held['accuracy']:.1%} of the predictions are right" in trained.out
    assert f"The ROC AUC is {held['roc_auc']:.3f} (the backbone alone: " in trained.out
    assert "log_loss" in held and "log_loss" not in trained.out
    other = json.loads(jaxlogic("eval", folder / "model", folder / "test.parquet", "--json").out)
    assert other["rows"] == 300
    assert other["roc_auc"] > 0.8


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv", "out.parquet"])
def test_explain_streams_what_python_gives(run, test, name, monkeypatch):
    monkeypatch.setattr("jaxlogic.files.reading.BATCH_ROWS", 128)
    folder, _ = run
    jaxlogic("explain", folder / "model", folder / "new.csv", "--out", folder / name)
    expected = load(folder / "model").explain(test[0].assign(ref=""))
    if name.endswith("jsonl"):
        records = [record | {"line": record["row"] + 2} for record in expected.to_records()]
        assert [*map(json.loads, (folder / name).read_text().splitlines())] == records
    else:
        written = (pd.read_csv if name.endswith("csv") else pd.read_parquet)(folder / name)
        written["atoms"] = written["atoms"].map(json.loads)
        written["weak"] = written["weak"].fillna("")
        assert written.pop("line").tolist() == list(range(2, len(expected) + 2))
        pd.testing.assert_frame_equal(written, expected.to_frame(), check_dtype=False)


def test_explain_prints_the_first_rows(run):
    folder, _ = run
    result = jaxlogic("explain", folder / "model", folder / "new.csv", "--show", 3)
    assert result.out.count("THEN ") == 3
    assert "more rows" in result.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train train.csv.gz --target chrun", "Did you mean 'churn'"),
        ("train train.csv.gz --target churn --drop agee", "Did you mean 'age'"),
        ("train train.csv.gz --target churn --set selecter=search", "model.selector"),
        ("train train.csv.gz --target churn --out .", "not part of a jaxlogic model"),
        ("train train.csv.gz", "--target"),
        ("train trian.csv.gz --target churn", "Did you mean 'train.csv.gz'"),
        ("eval model new.csv", "lacks the column(s) 'churn'"),
        ("explain nowhere new.csv", "not a saved model"),
        ("explain model new.csv --out out.doc", ".parquet"),
        ("explain model new.csv --out new.csv", "would replace the data"),
    ],
)
def test_mistakes_get_a_message(run, words, message, monkeypatch):
    monkeypatch.chdir(run[0])
    assert message in jaxlogic(*words.split(), code=2).err


def test_users_text_stays_text(tmp_path):
    labels = ["=cmd()", "[red]\x1b[2Jx"] * 30
    pd.DataFrame({"@x": [0, 1] * 30, "y": labels}).to_csv(tmp_path / "d.csv", index=False)
    words = ("--target", "y", "--out", tmp_path / "m", "--set", "selector=search")
    printed = jaxlogic("train", tmp_path / "d.csv", *words).out
    assert r"[red]\x1b[2Jx" in printed
    assert "\x1b" not in printed
    jaxlogic("explain", tmp_path / "m", tmp_path / "d.csv", "--out", tmp_path / "o.csv")
    first = pd.read_csv(tmp_path / "o.csv").iloc[0]
    assert (first["prediction"], first["rule"]) == ("'=cmd()", "'@x = 0")


@pytest.mark.slow
def test_the_two_scripts(run, tmp_path):
    def script(name, *words):
        command = [sys.executable, ROOT / name, *words]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    changes = [
        f"data.source={run[0] / 'train.csv.gz'}",
        "data.target=churn",
        "selector=list",
        "max_rules=5",
    ]
    assert "THEN" in script("train.py", "--config", ROOT / "configs/telco.yaml", *changes)
    figures = json.loads(script("eval.py", "runs/telco", "--json"))
    assert figures == json.loads(jaxlogic("eval", tmp_path / "runs/telco", "--json").out)


def test_help_imports_nothing_heavy():
    code = (
        "import sys, jaxlogic.cli.program; print({'jax', 'pandas', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_audit_recounts_the_training_file_without_its_held_out_rows(run, tmp_path):
    folder, _ = run
    words = ("audit", folder / "model")
    assert "every figure matches" in jaxlogic(*words, folder / "train.csv.gz", "--training").out
    rows = pd.read_csv(folder / "train.csv.gz")
    rows.loc[:20, "member"] = True
    rows.to_csv(tmp_path / "edited.csv", index=False)
    assert "member = True" in jaxlogic(*words, tmp_path / "edited.csv", "--training", code=1).out
    found = json.loads(jaxlogic(*words, folder / "test.parquet", "--group", "city", "--json").out)
    assert (found["drifted"], sum(group["rows"] for group in found["groups"])) == ([], 300)
    assert "São Paulo" in jaxlogic(*words, folder / "new.csv", "--group", "city").out


def test_from_rules_and_clusters_through_steering_to_report_and_export(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, data = run[0] / "model", run[0] / "test.parquet"
    assert "observed" in jaxlogic("rules", model, data).out
    assert "member = " in jaxlogic("clusters", model, data).out
    assert len(json.loads(jaxlogic("clusters", model, "--count", 3, "--json").out)["clusters"]) == 3
    steered = jaxlogic("steer", model, "--ban", "member", "--hide", "city", "--out", "steered").out
    assert "Atoms that took over" in steered and "still read by the network: city" in steered
    jaxlogic("rules", "steered", data, "--out", "rules.csv")
    assert not pd.read_csv("rules.csv").rule.str.contains("member|city").any()
    assert "Rival" in jaxlogic("explain", "steered", data, "--details", "--show", 2).out
    jaxlogic("report", "steered")
    assert 'Banned</dt><dd><span class="item rule">member<' in Path("report.html").read_text()
    jaxlogic("export", "steered", run[0] / "train.csv.gz", "--out", "r.json", "--table", "t.db")
    database, rules = sqlite3.connect("t.db"), json.loads(Path("r.json").read_text())["rules"]
    counts = [
        database.execute(f"SELECT COUNT(*) FROM training WHERE {r['sql']['sqlite']}").fetchone()[0]
        for r in rules
    ]
    assert counts == [rule["support"] for rule in rules] != []


def test_precedents_are_rows_of_the_training_file(run):
    rows = pd.read_csv(run[0] / "train.csv.gz", parse_dates=["signup"])
    for record in (
        load(run[0] / "model")
        .explain(rows.drop(columns="churn")[:20], details="precedents")
        .to_records()
    ):
        assert Recount(rows)(record["atoms"])[record["precedents"]].all()


def test_version():
    assert jaxlogic("--version").out == f"jaxlogic {version('jaxlogic')}\n"


@pytest.fixture
def coded(tmp_path, monkeypatch):
    """A model of a file with a code for gaps, a word for lacking labels, and fractional classes."""
    monkeypatch.chdir(tmp_path)
    rows = pd.DataFrame({"x": [-999, 1, 2, 3, 4] * 20, "y": ["1.5", "1", "1", "2", "unknown"] * 20})
    rows.to_csv("d.2024.csv", index=False)
    words = (
        "--target",
        "y",
        "--task",
        "classification",
        "--missing",
        "-999",
        "--set",
        "selector=search",
    )
    jaxlogic("train", "d.2024.csv", *words)
    return "runs/d.2024", rows


def test_later_commands_read_a_file_as_training_did(coded):
    model, _ = coded
    assert "x is missing" in jaxlogic("explain", model, "d.2024.csv", "--show", 1).out
    for data, rows in (((), 16), (("d.2024.csv",), 80)):
        figures = json.loads(jaxlogic("eval", model, *data, "--json").out)
        assert (figures["rows"], figures["accuracy"]) == (rows, 1)
    jaxlogic("audit", model, "d.2024.csv", "--training")


def test_a_changed_or_absent_training_file_gives_no_held_out_rows(coded):
    model, rows = coded
    rows.assign(x=rows.x.replace(1, 3)).to_csv("d.2024.csv", index=False)
    assert "has changed" in jaxlogic("eval", model, code=2).err
    assert "as it was" in jaxlogic("export", model, "d.2024.csv", "--table", "t.db", code=2).err
    Path("d.2024.csv").unlink()
    assert "Name a data file" in jaxlogic("report", model, code=2).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("rules --out d.2024.csv", "would replace the data"),
        ("export d.2024.csv --out p.parquet --table p.parquet", "same name"),
        ("eval --target other", "need a data file"),
    ],
)
def test_nothing_is_overwritten_or_ignored(coded, words, message):
    command, *rest = words.split()
    assert message in jaxlogic(command, coded[0], *rest, code=2).err
