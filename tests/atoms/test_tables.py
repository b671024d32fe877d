"""What real tables hold: sets, orders, cycles, codes, pairs, copies and width."""

import re

import numpy as np
import pandas as pd
import pytest

from jaxlogic import DataWarning, InputError, RuleClassifier, analysis, load
from jaxlogic.atoms import find_atoms
from jaxlogic.atoms.atom import rule_text
from jaxlogic.atoms.parsing import parse_rule
from tests.analysis.test_export import check_every_atom, exported
from tests.recount import Recount, check_promises

GRADES = pd.CategoricalDtype(["low", "fair", "good", "top", "best"], ordered=True)


def noise(rng, rows, columns):
    return pd.DataFrame(rng.random((rows, columns)).round(3)).add_prefix("x")


def loans(rows, seed):
    rng = np.random.default_rng(seed)
    shop = rng.integers(90, size=rows)
    X = pd.DataFrame(
        {
            "shop": np.where(
                rng.random(rows) < 0.03, None, [f"s,{n}" if n < 5 else f"s {n}" for n in shop]
            ),
            "grade": pd.Categorical.from_codes(rng.integers(-1, 5, rows), dtype=GRADES),
            "when": pd.Timestamp("2025-01-01", tz="Asia/Tokyo")
            + pd.to_timedelta(rng.integers(10**5, size=rows), "min"),
            "months": np.where(
                rng.random(rows) < 0.2, rng.choice([-9, -7], rows), rng.integers(0, 60, rows)
            ),
        }
    )
    hour = X.when.dt.hour
    odds = (
        3 * (shop % 2)
        + 2 * (X.grade >= "good")
        + 3 * ((hour >= 22) | (hour < 6))
        + 3 * X.months.between(20, 39)
    )
    return X, rng.logistic(size=rows) < odds + 2 * (X.months == -9) - 4


@pytest.fixture(scope="module")
def lender():
    return RuleClassifier(selector="search", special_values={"months": [-9, -7]}).fit(
        *loans(3000, 0)
    )


def test_each_new_atom_is_found_and_keeps_the_promises(lender, tmp_path):
    (X, y), (new, _) = loans(3000, 0), loans(300, 1)
    records, printed = check_promises(lender, X, y, new), set(map(str, lender.atoms_))
    assert {
        "grade >= good",
        "hour(when) in 22..5 [Asia/Tokyo]",
        "months = -9",
        "months < 20 except {-9, -7}",
        "months < 40 except {-9, -7}",
    } <= printed
    assert not any(text.startswith(("weekday", "month(")) for text in printed)
    # Which of two neighbouring cuts a rule takes differs between versions of JAX.
    assert any(re.search("(18|20|21) <= months < (38|40|41)", record["rule"]) for record in records)
    sets = [atom.value for atom in lender.atoms_ if atom.op == "in" and atom.column == "shop"]
    assert any(
        len(own) > 35 and abs(np.mean([int(name[2:]) % 2 for name in own]) - 0.5) > 0.4
        for own in sets
    )
    assert not Recount(X)([{"column": "months", "op": "<", "value": 20, "except": [-9, -7]}])[
        X.months < 0
    ].any()
    lender.save(tmp_path / "m")
    again = load(tmp_path / "m")
    assert again.explain(new).to_records() == records and again.special_values == {
        "months": [-9, -7]
    }


@pytest.mark.slow
def test_each_prints_parses_and_runs_in_sql(lender, tmp_path):
    (X, y), schema = loans(3000, 0), lender._fitted.pool.schema
    for atom in lender.atoms_:
        assert parse_rule(str(atom), schema, {}) == (atom,)
    for reason in lender.explain(X[:200]):
        assert not reason.atoms or set(parse_rule(reason.rule, schema, {})) == set(reason.atoms)
    check_every_atom(lender, X, exported(lender, X, y, tmp_path))
    assert analysis.audit(lender, X, y, training=True).passed
    text = "weekday(when) in Sat..Mon AND day(when) in 31..2 AND month(when) in Feb AND NOT (months >= 3)"
    own = RuleClassifier(selector="search", special_values=[-9], atoms=[text]).fit(X, y)
    assert (
        rule_text(parse_rule(text, own._fitted.pool.schema, {})).replace(" [Asia/Tokyo]", "")
        == text
    )
    (tmp_path / "own").mkdir()
    check_every_atom(own, X, exported(own, X, y, tmp_path / "own"))


@pytest.mark.slow
def test_each_can_be_banned_and_changed(lender):
    X, _ = loans(150, 1)
    steered = lender.steer(ban=["when", "shop"], hide="grade >= good")
    assert not {"when", "shop", "grade >= good"} & {
        n for r in steered.explain(X) for a in r.atoms for n in (a.column, str(a))
    }
    np.testing.assert_array_equal(
        steered.backbone_proba(X), steered.backbone_proba(X.assign(shop="s 7", when=X.when[0]))
    )
    changes = [
        (r.row, r.change)
        for fixed in ([], ["shop", "when", "months"])  # The grade is seldom the smallest change.
        for r in lender.explain(X, details=["change"], fixed=fixed)
        if r.change
    ]
    assert {change.column for _, change in changes} == set(X)
    for row, change in changes:
        value = pd.Timestamp(change.value) if change.column == "when" else change.value
        assert value not in (-9, -7)
        assert (
            lender.explain(X[row : row + 1].assign(**{change.column: value}))[0].rule
            == change.result.rule
        )


def test_codes_are_pointed_out_until_they_are_named(recwarn):
    X, y = loans(600, 0)
    with pytest.warns(DataWarning, match=r"'months', the values \[-9, -7\] are read as codes"):
        RuleClassifier(selector="search").fit(X[["months"]], y)
    recwarn.clear()
    RuleClassifier(selector="search", special_values=[-9, -7]).fit(
        X[["months"]].assign(cold=np.arange(600) % 30 - 3), y
    )
    assert not [w for w in recwarn if "codes" in str(w.message)]
    for given, message in [
        ({"month": [-9]}, "Did you mean 'months'"),
        ({"shop": [1]}, "holds no numbers"),
        (["n/a"], "no number"),
    ]:
        with pytest.raises(InputError, match=message):
            RuleClassifier(special_values=given).fit(X, y)


@pytest.mark.parametrize("kind", ["numbers", pytest.param("categories", marks=pytest.mark.slow)])
@pytest.mark.parametrize("selector", ["search", pytest.param("generator", marks=pytest.mark.slow)])
def test_columns_that_matter_only_together(kind, selector):
    X = noise(np.random.default_rng(0), 3000, 8)
    y = (X.x2 > 0.45) ^ (X.x5 > 0.5)
    if kind == "categories":
        first, second = (X.x2 * 8).astype(int), (X.x5 * 6).astype(int)
        X, y = (
            X.assign(x2="a" + first.astype(str), x5="b" + second.astype(str)),
            (first + second) % 2,
        )
    assert (
        RuleClassifier(selector=selector).fit(X[:2400], y[:2400]).score(X[2400:], y[2400:]) > 0.97
    )


def test_a_wide_table_keeps_its_telling_columns_and_warns_once():
    X = noise(np.random.default_rng(0), 600, 400)
    y = (X.x3 > 0.4) & (X.x300 > 0.3)
    with pytest.warns(DataWarning, match="395 columns are left out") as said:
        model = RuleClassifier(selector="search").fit(X[:200], y[:200])
    assert len(said) == 1 and model.score(X[200:], y[200:]) > 0.93


def test_copies_of_a_row_are_one_piece_of_evidence():
    rng = np.random.default_rng(0)
    X = noise(rng, 1300, 6)
    y, copies = rng.random(1300) < 0.35 + 0.3 * X.x0, np.repeat(np.arange(300), 8)
    model = RuleClassifier(selector="search").fit(X.iloc[copies], y[copies])
    check_promises(model, X.iloc[copies], y[copies], X[300:400])
    assert model.predict_proba(X[300:]).max(axis=1).mean() - model.score(X[300:], y[300:]) < 0.07
    reason = model.explain(X[300:301])[0]
    assert np.ptp(reason.interval) > 1.5 * np.sqrt(8 / reason.support)


def test_a_plain_table_that_repeats_has_no_copies():
    X = pd.DataFrame(np.random.default_rng(0).integers(3, size=(3000, 4)))
    assert RuleClassifier(selector="search").fit(X, X[0] > 0).min_support_ == 27


def test_a_rare_class_that_a_rule_isolates_gets_its_rule():
    X = noise(np.random.default_rng(0), 3000, 3)
    y = (X.x0 > 0.93) & (X.x1 > 0.93)
    model = RuleClassifier(selector="search").fit(X, y)
    assert 5 <= model.min_support_ < y.sum() < 27 and model.predict(X)[y].mean() > 0.7


def test_no_flag_cites_a_rule_that_is_safer_than_average():
    rng = np.random.default_rng(0)
    X = noise(rng, 1500, 6)
    y = rng.random(1500) < 0.005 + 0.06 * X.x0**3
    reasons = RuleClassifier(selector="search", class_weight="balanced").fit(X, y).explain(X)
    assert {r.prediction for r in reasons} == {True, False}
    assert all((r.counts[True] / r.support > y.mean()) == r.prediction for r in reasons if r.atoms)


def test_each_new_kind_can_be_switched_off():
    off = {"atoms": {"sets": False, "date_parts": False}}
    assert {atom.op for atom in find_atoms(*loans(3000, 0), settings=off)} <= {
        "always",
        ">=",
        "<",
        "=",
        "!=",
        "is missing",
        "is not missing",
    }
