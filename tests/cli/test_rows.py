"""Weights, exposure, groups and time on the command line; and what a recount remembers."""

import json
import sqlite3
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from jaxlogic import RuleRegressor, load
from jaxlogic.cli.inputs import with_training_rows
from jaxlogic.config.settings import DataSettings
from jaxlogic.files.sources import load_dataset
from tests.command_line import jaxlogic
from tests.tables import policies

LIST = "--selector", "list", "--max-rules", 6


def policy_file(path, seed):
    X, accidents, years = policies(1500, seed)
    rows = pd.concat([X, accidents, years.mask(X.index % 100 == 0, 0)], axis=1)
    rows["driver"] = [f"{number:04}" for number in X.index // 3]
    rows["start"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(X.index[::-1] // 3, "D")
    rows.to_csv(path, index=False)
    return rows


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rates")
    rows = policy_file(folder / "old.csv", 0)
    roles = "--exposure", "years", "--groups", "driver", "--time", "start", "--drop", "start"
    words = "train", folder / "old.csv", "--target", "accidents", *roles, *LIST
    return folder, rows, jaxlogic(*words, "--out", folder / "model")


def test_a_rate_is_trained_on_the_earlier_drivers_and_printed_as_one(trained):
    folder, rows, result = trained
    model = load(folder / "model")
    used = rows.loc[model._fitted.provenance.rows]
    held = rows.drop(used.index).query("years > 0")
    assert used.start.max() < held.start.min() and not set(used.driver) & set(held.driver)
    assert len(held) == pytest.approx(0.2 * len(rows), rel=0.03)
    assert list(model.feature_names_in_) == ["age", "city"]
    assert model.book_.weighted_sum.sum() == pytest.approx(used.accidents.sum())
    assert "events in an exposure of" in result.out and "groups by driver" in result.out
    assert "15 row(s) are left out, as 'years' is zero" in result.err
    found = json.loads(jaxlogic("eval", folder / "model", "--json").out)
    expected = model.predict(held[["age", "city"]]) @ held.years - held.accidents.sum()
    assert found["bias"] == pytest.approx(expected / held.years.sum())


def test_later_commands_remember_the_columns(trained, monkeypatch):
    monkeypatch.chdir(trained[0])
    new = policy_file("new.csv", 1)
    assert "every figure matches" in jaxlogic("audit", "model", "old.csv", "--training").out
    jaxlogic("recount", "model", "new.csv", "--out", "again")
    jaxlogic("audit", "again", "new.csv", "--training")
    assert load("again").book_.weighted_sum.sum() == pytest.approx(
        new.query("years > 0").accidents.sum()
    )
    jaxlogic("export", "again", "--out", "rules.sql", "--table-name", "data")
    new.to_sql("data", database := sqlite3.connect(":memory:"), index=False)
    with open("rules.sql") as script:
        found = [
            database.execute(query).fetchone() for query in script if query.startswith("SELECT")
        ]
    assert len(found) > 3 and len(found[0]) == 9
    assert all(line[1::2] == pytest.approx(line[2::2]) for line in found)
    jaxlogic("monitor", "model", "new.csv")
    new.drop(columns=["years", "accidents", "driver"]).to_csv("bare.csv", index=False)
    assert "a rate of" in jaxlogic("explain", "model", "bare.csv", "--show", 1).out
    new.rename(columns={"years": "span"}).to_csv("renamed.csv", index=False)
    assert "lacks the column(s) 'years'" in jaxlogic("eval", "model", "renamed.csv", code=2).err
    same = jaxlogic("eval", "model", "renamed.csv", "--exposure", "span", "--json").out
    assert same == jaxlogic("eval", "model", "new.csv", "--json").out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--weight years --exposure years", "not both"),
        ("--weight accidents", "has two roles"),
        ("--weight yeers", "Did you mean 'years'"),
        ("--weight debt", "'debt' is negative in 1 row(s), first in row 7"),
        ("--weight gappy", "'gappy' is missing (NaN) in 1 row(s), first in row 7"),
        ("--weight plan", "must hold numbers"),
        ("--groups plan", "are in one group"),
        ("--time plan", "--time needs dates or numbers"),
        ("--time gappy", "cannot place them"),
        ("--time start --holdout 0", "hold out none"),
        ("--exposure years --task classification", "A rate is a number"),
    ],
)
def test_a_wrong_column_is_refused_before_any_fit(words, message, trained, tmp_path):
    rows, is_odd = trained[1].assign(plan="basic"), trained[1].index == 7
    rows = rows.assign(debt=np.where(is_odd, -1, 1), gappy=np.where(is_odd, np.nan, 1))
    rows.to_csv(tmp_path / "f.csv", index=False)
    command = "train", tmp_path / "f.csv", "--target", "accidents", "--out", tmp_path / "m"
    assert message in " ".join(jaxlogic(*command, *words.split(), code=2).err.split())


def test_a_recount_keeps_the_files_options_and_positions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = policies(900, 0)[0]
    rates = [None if at % 10 == 0 else f"{age / 2:.1f}%" for at, age in enumerate(X.age)]
    X.assign(age=X.age.mask(X.index % 6 == 1, 999), rate=rates).to_csv("f.csv", index=False)
    options = "--missing", 999, "--percent", "fraction"
    jaxlogic("train", "f.csv", "--target", "rate", *options, *LIST, "--out", "m0")
    jaxlogic("recount", "m0", "f.csv", "--out", "m1")
    jaxlogic("recount", "m1", "f.csv", "--out", "m2")
    jaxlogic("audit", "m2", "f.csv", "--training")
    model, X = load("m2"), X.assign(age=X.age.mask(X.index % 6 == 1))
    assert model.predict(X).mean() == pytest.approx(load("m0").predict(X).mean(), rel=0.02)
    reasons = with_training_rows(model, None, {}, None).explain(X, details=["precedents"])
    assert all(reasons[row].rule == own.rule for own in reasons[:40] for row in own.precedents)
    assert all(row % 10 for own in reasons[:40] for row in own.precedents)


def test_events_are_never_taken_for_rates(trained, monkeypatch):
    monkeypatch.chdir(trained[0])
    assert "it expects" in trained[2].out
    rows = trained[1].query("years > 0")
    model = RuleRegressor(selector="list", max_rules=6)
    model.fit(rows[["age", "city"]], rows.accidents / rows.years, sample_weight=rows.years).save(
        "own"
    )
    words = "eval", "own", "old.csv", "--target", "accidents", "--json"
    assert "name their exposure with --exposure" in jaxlogic(*words, code=2).err
    assert abs(json.loads(jaxlogic(*words, "--exposure", "years").out)["bias"]) < 0.01
    assert "is read as a rate" in jaxlogic(*words, "--weight", "years").err
    assert "is the target" in jaxlogic(*words, "--exposure", "accidents", code=2).err
    rows.drop(columns="years").to_csv("events.csv", index=False)
    assert "no values of its exposure" in jaxlogic("rules", "model", "events.csv", code=2).err


def test_a_parquet_date_orders_the_rows_and_a_note_says_if_groups_run_on(trained, tmp_path):
    rows = trained[1].assign(start=trained[1].start.dt.date, team=trained[1].index % 400)
    rows.to_parquet(tmp_path / "f.parquet")
    data = DataSettings(
        source=str(tmp_path / "f.parquet"), target="accidents", time="start", task="regression"
    )
    assert "rows are the latest, from 2021-02-04 on" in load_dataset(data, 0).notes[-1]
    assert "training rows are as late" in load_dataset(replace(data, groups="team"), 0).notes[-1]


def test_recurrence_shows_each_rule(trained, monkeypatch):
    monkeypatch.chdir(trained[0])
    printed = jaxlogic("recurrence", "model", "old.csv", "--resamples", 1).out
    assert "or a near twin" in printed and load("model").book_.rule[0].split()[0] in printed
