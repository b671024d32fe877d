"""Books, lists, directions, recounts, cut-offs and reasons."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxlogic import DataWarning, InputError, RuleClassifier, RuleRegressor, analysis, load
from jaxlogic.rules.books import cheapest_cover
from jaxlogic.rules.fitted import Fitted
from tests.command_line import jaxlogic
from tests.recount import check_promises
from tests.tables import bills, customers, reviews

SIGNS = {"debt": 1, "years": -1, "owner": -1}


def applicants(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "debt": rng.integers(0, 40, rows),
            "years": rng.gamma(2, 4, rows).round(1),
            "owner": rng.random(rows) < 0.5,
        }
    )
    X["town"] = rng.choice(list("abc"), rows)
    X.loc[::15, "years"] = -9
    # The dip in the middle of `debt` tempts a model to go the wrong way.
    odds = (
        X.debt / 10 - 1.5 * X.debt.between(18, 22) - X.years.clip(0) / 5 - X.owner + (X.town == "a")
    )
    return X, rng.logistic(size=rows) < odds


@pytest.fixture(scope="module")
def book(train):
    return RuleClassifier(max_rules=12).fit(*train)


@pytest.fixture(scope="module")
def monotone():
    return RuleClassifier(monotone=SIGNS, special_values=[-9]).fit(*applicants(2000, 0))


@pytest.fixture(scope="module")
def falling(monotone):
    return monotone.condense(20, selector="list")


def test_lazy_greedy_is_greedy():
    savings, chosen = np.random.default_rng(0).random((60, 40)) ** 8, []
    for _ in range(10):
        chosen.append(
            int(np.maximum(savings, savings[chosen].max(axis=0, initial=0)).sum(axis=1).argmax())
        )
    assert cheapest_cover(savings, 10) == chosen and cheapest_cover(0 * savings, 10) == []


@pytest.mark.parametrize(
    ("kind", "selector"),
    [
        ("model", None),
        ("regressor", "list"),
        ("reader", None),
        pytest.param("model", "list", marks=pytest.mark.slow),
        pytest.param("regressor", None, marks=pytest.mark.slow),
        pytest.param("reader", "list", marks=pytest.mark.slow),
    ],
)
def test_a_closed_set_keeps_the_promises_everywhere(kind, selector, train, test, request, tmp_path):
    model = request.getfixturevalue(kind).condense(10, selector=selector)
    (X, y), new = (reviews(800, 0), reviews(150, 1)[0]) if kind == "reader" else (train, test[0])
    y = bills(X) if kind == "regressor" else y
    records, rules = check_promises(model, X, y, new), model.book_.set_index("rule_id").rule
    assert 3 < len(rules) <= 10 and all(rules[r["rule_id"]] == r["rule"] for r in records)
    assert model.score(X, y) > 0.7 and analysis.audit(model, X, y, training=True).passed
    assert ("reach this rule" in str(model.explain(new[:1])[0])) == (selector == "list")
    assert model.rules(X, y).eval("under == support").all()
    served = jax.export.deserialize(analysis.export_function(model, with_rows=True)).call(
        *analysis.function_inputs(model, new)
    )
    for field in ("rule_id", "support"):
        assert served[field].tolist() == [record[field] for record in records]
    model.save(tmp_path / "m")
    assert (
        load(tmp_path / "m")
        .with_rows(X, y)
        .explain(new[:20], details=["rival", "without", "change", "reasons"])
        .to_records()
        == model.explain(new[:20], details=["rival", "without", "change", "reasons"]).to_records()
    )
    assert sum(analysis.clusters(model, new).rows) == len(new)


def test_a_list_predicts_without_its_network(falling, monkeypatch):
    X, _ = applicants(50, 1)
    expected = [reason.prediction for reason in falling.explain(X)]
    monkeypatch.setattr(Fitted, "believe", None)
    assert falling.predict(X).tolist() == expected


@pytest.mark.parametrize("selector", [None, "list"])
def test_a_struck_rule_stays_out_and_the_others_keep_their_ids(selector, book, train, test):
    model = book.condense(12, selector=selector)
    struck = model.steer(strike=1)
    assert (
        struck.book_[["rule_id", "rule"]].values.tolist()
        == model.book_[["rule_id", "rule"]].values.tolist()[1:]
    )
    assert 1 not in {
        record["rule_id"] for record in check_promises(struck, *train, test[0], lean=False)
    }
    assert struck.steering_["struck"] == [model.book_.rule[0]] and model.book_.rule[0] not in {
        *struck.condense(12).book_.rule
    }
    assert not model.steer(ban="age").book_.rule.str.contains("age").any()
    with pytest.raises(InputError, match="Cannot strike 0"):
        model.steer(strike=[0])


@pytest.mark.parametrize("selector", [None, "list"])
def test_a_recount_keeps_the_rules_and_shows_what_moved(selector, book, test):
    model, (X, y) = book.condense(8, selector=selector), customers(3000, 5)
    y = y.mask(X.member, "leaves")
    again = model.recount(X, y)
    assert again.book_[["rule_id", "rule"]].equals(model.book_[["rule_id", "rule"]])
    check_promises(again, X, y, test[0], lean=False)
    first = again.moved_.iloc[0]
    if selector == "list":
        # A list's rule need not name the members, if its earlier rules have taken all others.
        assert set(X.member[again.explain(X).to_frame().rule_id == first.rule_id]) == {True}
        assert (first.prediction_before, first.prediction) == ("stays", "leaves")
    else:
        assert "member = True" in again.moved_.query("rule_id > 0").rule.iloc[0]
    assert first.support_before == model.book_.set_index("rule_id").support[first.rule_id]
    with pytest.warns(DataWarning, match="now cover fewer than"):
        model.recount(X[:30], y[:30])


@pytest.mark.parametrize("rows", [300, 3000])
@pytest.mark.parametrize("kind", ["book", "regressor"])
def test_a_recount_is_refused_when_the_backbone_is_out_of_date(kind, rows, request):
    model, (X, y) = (
        request.getfixturevalue(kind).condense(8, chooser="backbone"),
        customers(rows, 5),
    )
    changed = y.mask(X.member, "leaves")
    if kind == "regressor":
        y, changed = bills(X), bills(X) + 120 * X.member
    with pytest.raises(InputError, match=r"backbone is out of date.*(ROC AUC|R squared)"):
        model.recount(X, changed)
    assert len(model.recount(X, y).moved_) == 8
    assert len(model.condense(8, selector="list").recount(X, changed).moved_) > 3


def way(atom):
    if atom.column not in SIGNS or atom.value == -9:
        return 0
    return SIGNS[atom.column] * (1 if atom.op == ">=" or atom.value is True else -1)


@pytest.mark.parametrize(
    "form",
    [lambda m: m, lambda m: m.condense(20), lambda m: m.with_threshold(0.25)],
    ids=["open", "book", "cut-off"],
)
def test_no_reason_points_the_wrong_way(form, monotone):
    model, (X, y) = form(monotone), applicants(400, 1)
    reasons = model.explain(X, details=["change"], fixed="town")
    assert {way(atom) * (1 if r.prediction else -1) for r in reasons for atom in r.atoms} == {0, 1}
    assert model.evaluate(X, y)["roc_auc"] > 0.78
    changes = [r for r in reasons if r.change and X.years[r.row] != -9]
    assert {"debt", "years"} <= {r.change.column for r in changes} <= set(SIGNS)
    for r in changes:
        assert (r.change.value > X[r.change.column][r.row]) == (
            SIGNS[r.change.column] * (-1 if r.prediction else 1) > 0
        )


@settings(max_examples=25)
@given(st.integers(0, 99), st.integers(0, 60), st.floats(0, 8))
def test_no_worsening_improves_a_monotone_list_or_backbone(falling, seed, debt, years):
    X, _ = applicants(200, seed)
    worse = X.assign(
        debt=X.debt + debt,
        years=X.years.where(X.years == -9, X.years - years),
        owner=X.owner & bool(seed % 2),
    )
    assert (falling.predict_proba(worse)[:, 1] >= falling.predict_proba(X)[:, 1]).all()
    assert (falling.backbone_proba(worse)[:, 1] >= falling.backbone_proba(X)[:, 1] - 1e-6).all()
    assert len(np.unique(falling.predict_proba(X)[:, 1])) > 5


def test_a_recount_that_breaks_a_monotone_list_says_so(falling):
    X, y = applicants(3000, 2)
    with pytest.warns(DataWarning, match="no longer monotone"):
        falling.recount(X, ~y)


@pytest.mark.slow
def test_directions_for_a_numeric_target_and_their_mistakes(train):
    X, y = train[0], bills(train[0])
    model = RuleRegressor(max_rules=8, monotone={"age": -1}).fit(X, y)
    ages = [
        (atom.op, r.prediction > y.mean())
        for r in model.explain(X)
        for atom in r.atoms
        if atom.column == "age"
    ]
    assert set(ages) == {("<", True), (">=", False)}
    with pytest.warns(DataWarning, match="go against the direction given for 'age'"):
        RuleRegressor(max_rules=8, monotone={"age": 1}).fit(X, y)
    for signs, labels, message in [
        ({"age": 1}, X.age % 3, "two classes or a numeric target"),
        ({"city": 1}, train[1], "has no order"),
        ({"agee": 1}, train[1], "Did you mean 'age'"),
        ({"age": "up"}, train[1], "1 .rising. or -1"),
    ]:
        with pytest.raises(InputError, match=message):
            RuleClassifier(monotone=signs).fit(X, labels)


def test_a_threshold_moves_the_decision_and_the_rules_follow(model, train, test, tmp_path):
    model.with_threshold(0.2).save(tmp_path / "m")
    moved = load(tmp_path / "m")
    records = check_promises(moved, *train, test[0])
    stays = moved.predict(test[0]) == "stays"
    assert (stays == (moved.predict_proba(test[0])[:, 1] > 0.2)).all() and records[0]["thresholds"][
        "stays"
    ] == pytest.approx(0.2)
    assert (
        (stays == (model.backbone_proba(test[0])[:, 1] > 0.2)).mean()
        > 0.98
        > (stays == (model.predict(test[0]) == "stays")).mean()
    )
    with pytest.raises(InputError, match="between 0 and 1"):
        model.with_threshold(20)


def test_reasons_are_ranked_merged_and_worded(model, test):
    phrases = {"age": {"low": "Young", "other": "Your age"}, "member = True": "A member"}
    reasons, share = (
        model.explain(test[0], details=["reasons"], phrases=phrases),
        model.condense(1).predict_proba(test[0][:1])[0],
    )
    for reason in reasons:
        weights = [line["weight"] for line in reason.reasons]
        assert weights == sorted(weights, reverse=True) and len(weights) == len(
            {a.column for a in reason.atoms}
        )
        assert sum(weights) == pytest.approx(
            reason.probabilities[reason.prediction] - share[int(reason.prediction == "stays")]
        )
    worded = {
        (line["condition"].startswith("age <"), line["text"])
        for r in reasons
        for line in r.reasons
        if line["column"] == "age"
    }
    assert worded == {(True, "Young"), (False, "Your age")} and "Reason 1 A member" in "".join(
        map(str, reasons)
    )
    with pytest.raises(InputError, match="Did you mean 'age'"):
        model.explain(test[0], details=["reasons"], phrases={"agee": "x"})


def test_stability(book, model, test):
    same = analysis.stability([book, book], test[0])
    assert same == {
        "rules_in_both": 12,
        "same_rule": 1,
        "same_columns": 1,
        "column_overlap": 1,
        "mean_shift": 0,
        "flipped": 0,
    }
    found, pairs = (
        analysis.stability([book, model], test[0]),
        zip(book.explain(test[0]), model.explain(test[0]), strict=True),
    )
    assert (
        found["same_columns"]
        == np.mean([{a.column for a in x.atoms} == {a.column for a in y.atoms} for x, y in pairs])
        < 1
    )
    assert found["flipped"] == np.mean(book.predict(test[0]) != model.predict(test[0]))


@pytest.mark.slow
def test_from_a_file_to_a_scorer_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, seed in (("old.csv", 0), ("new.csv", 1)):
        X, y = applicants(2000, seed)
        X.assign(bad=y).to_csv(name, index=False)
    (tmp_path / "words.yaml").write_text("debt: {high: Too much debt}")
    options = "--target bad --max-rules 15 --rising debt --falling years --special=-9 --out book"
    assert "RULE 1\n" in jaxlogic("train", "old.csv", *options.split()).out
    assert load("book").monotone == {"debt": 1, "years": -1} and load("book").special_values == [-9]
    steered = jaxlogic("steer", "book", "--strike", 2, "--threshold", 0.4, "--out", "struck")
    assert "have left the book: 2" in steered.err
    assert "RULE 1\n" in jaxlogic("rules", "book").out
    assert (
        "RULE 2\n" in jaxlogic("book", "book").out
        and "RULE 2\n" not in jaxlogic("book", "struck").out
    )
    assert (
        "Reason 1 Too much debt"
        in jaxlogic("explain", "struck", "new.csv", "--phrases", "words.yaml").out
    )
    assert (
        "ROC AUC"
        in jaxlogic(
            "condense", "book", "--max-rules", 8, "--list", "--out", "list", "--plot", "sizes.png"
        ).out
    )
    assert "Recounted 8 rules" in jaxlogic("recount", "list", "new.csv", "--out", "later").out
    assert (
        json.loads(jaxlogic("stability", "new.csv", "list", "later", "--json").out)["same_rule"]
        == 1
    )
    jaxlogic("export", "later", "--scorer", "s.sql", "--dialect", "postgresql")
    assert (
        "AS rule_id" in (tmp_path / "s.sql").read_text() and (tmp_path / "sizes.png").stat().st_size
    )
    assert (
        "inside the model"
        in jaxlogic("steer", "book", "--strike", 1, "--out", "book/x", code=2).err
    )
