"""Columns that name people or number the rows are no inputs, and nothing rare is stored."""

import json

import numpy as np
import pandas as pd
import pytest

from jaxlogic import DataWarning, RuleClassifier, analysis, load
from jaxlogic.data.identifiers import identifier_keys, numbered_groups
from jaxlogic.data.kinds import Declared, find_schema
from tests.command_line import jaxlogic
from tests.tables import customers, reviews

RNG = np.random.default_rng(0)
PEOPLE, SHOPS = RNG.integers(150, size=1200), RNG.integers(12, size=1200)


def is_left_out(name, values):
    return name in find_schema(pd.DataFrame({name: values}), Declared())[0].identifiers


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("patient_id", [f"P{n}" for n in PEOPLE]),
        ("PatientID", PEOPLE),
        ("customer no.", np.where(PEOPLE < 5, np.nan, PEOPLE)),
        ("user", SHOPS),
        ("contact", [f"p{n}@example.org" for n in SHOPS]),
        ("who", [f"{n * 7919:x}k" for n in PEOPLE]),
        ("whatever", np.arange(1200) + 5000),
        ("whatever", RNG.permutation(1200) * 10),
        ("order_id", RNG.integers(10**9, size=1200)),
        ("ref", [f"r{n}" if n < 900 else "not given" for n in range(1200)]),
    ],
)
def test_an_identifier_is_left_out_unless_it_is_declared_a_category(name, values):
    assert is_left_out(name, values)
    assert not is_left_out(name, pd.Categorical(values))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("shop_id", PEOPLE),
        ("plan_id", SHOPS),
        ("subject", [f"lesson {n}" for n in SHOPS]),
        ("hours on phone", PEOPLE),
        ("income", RNG.integers(10**6, size=1200)),
        ("paid", np.arange(1200) / 7),
        ("model", [f"m{n}" for n in RNG.zipf(1.5, 1200)]),
    ],
)
def test_codes_and_quantities_stay(name, values):
    assert not is_left_out(name, values)


def test_a_gap_or_a_placeholder_is_nobody():
    names = pd.Series(
        [" Ann", "ann", None, None, "NULL", "NULL", *["n.n."] * 200, *map(str, range(99))]
    )
    groups = numbered_groups(identifier_keys(names))
    assert groups[0] == groups[1] and len(set(groups)) == len(names) - 1


def visits(first):
    """Each patient is nearly always ill or nearly never, and no column says which."""
    X, _ = customers(1200, first)
    rng = np.random.default_rng(first)
    X["patient"] = [f"p{first + n}@example.org" for n in PEOPLE]
    return X, rng.random(1200) < rng.choice([0.05, 0.95], 150)[PEOPLE]


def stored(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_a_repeated_identifier_gives_the_groups_and_is_shown_nowhere(tmp_path):
    X, y = visits(0)
    with pytest.warns(DataWarning, match="'patient' repeats, so its 150 values give the groups"):
        model = RuleClassifier(selector="search").fit(X, y)
    named = RuleClassifier(selector="search").fit(X, y, groups=X.patient)
    records = model.explain(X[:50]).to_records()
    assert records == named.explain(X[:50]).to_records() and "groups" in records[0]
    assert analysis.audit(model, X, y, training=True).passed
    model.save(tmp_path / "m")
    assert b"@example" not in stored(tmp_path) + analysis.report(model, X, y, rows=False).encode()


@pytest.mark.parametrize("option", [(), ("--id", "patient"), ("--drop", "patient")])
def test_the_command_holds_out_whole_people(option, tmp_path):
    X, y = visits(0)
    X.assign(ill=y).to_csv(tmp_path / "t.csv", index=False)
    words = "--target", "ill", "--selector", "search", "--out", tmp_path / "m", *option
    assert "give the groups" in jaxlogic("train", tmp_path / "t.csv", *words).err
    is_fitted = X.index.isin(load(tmp_path / "m")._fitted.provenance.rows)
    assert set(X.patient[is_fitted]).isdisjoint(X.patient[~is_fitted])
    assert json.loads(jaxlogic("eval", tmp_path / "m", "--json").out)["rows"] == (~is_fitted).sum()


def test_nothing_that_under_ten_rows_have_is_stored_though_the_backbone_learns_from_it(tmp_path):
    X, y = reviews(800, 0)
    glad = np.flatnonzero(y)
    X.loc[glad[:9], "text"] = "zyzzyva " + X.text[glad[:9]].str[:3]
    X.loc[glad[9:19], "text"] = "quokka"
    X["town"] = np.where(X.index % 2, "Oslo", "Lima")
    X.loc[glad[20:29], "town"], X.loc[glad[30:40], "town"] = "Ulvik", "Tromso"
    model = RuleClassifier(selector="search", text_columns="text", min_support=3).fit(X, y)
    model.save(tmp_path / "m")
    found = [word in stored(tmp_path) for word in (b"zyzzyva", b"Ulvik", b"quokka", b"Tromso")]
    assert found == [False, False, True, True]
    known, unknown = load(tmp_path / "m").backbone_proba(
        X.iloc[[0, 0]].assign(text=["zyzzyva", "qqq"])
    )
    assert known[1] > unknown[1]
