import json

import numpy as np
import pandas as pd
import pytest

from jaxlogic import InputError, RuleClassifier
from tests.recount import Recount
from tests.tables import reviews


@pytest.mark.parametrize("which", ["model", "regressor", "reader"])
def test_every_detail_survives_a_recount(which, request, train, test):
    model = request.getfixturevalue(which)
    X, new = (
        (reviews(800, 0)[0], reviews(40, 1)[0]) if which == "reader" else (train[0], test[0][:40])
    )
    reasons = model.explain(new, details=True)
    records = json.loads(json.dumps(reasons.to_records(), allow_nan=False))
    training, fresh = Recount(X), Recount(new)
    for row, record in enumerate(records):
        assert (
            training(record["atoms"])[record["precedents"]].all() and len(record["precedents"]) == 5
        )
        assert [part["atom"] for part in record["without"]] == record["atoms"]
        for part in record["without"]:
            assert (
                part["support"] == training([a for a in record["atoms"] if a != part["atom"]]).sum()
            )
        if rival := record["rival"]:
            assert rival["prediction"] != record["prediction"] and fresh(rival["atoms"])[row]
            assert rival["support"] == training(rival["atoms"]).sum()
        if change := record["change"]:
            edited = new[row : row + 1].assign(**{change["column"]: change["value"]})
            assert (
                model.predict(edited)[0] == change["result"]["prediction"] != record["prediction"]
            )
    for name in ("rival", "change"):
        assert sum(bool(record[name]) for record in records) >= 10
    assert all(word in str(reasons[0]) for word in ("Without", "Rival", "Change", "Precedents"))
    assert len(reasons.to_frame()) == 40


def test_details_by_name(model, test):
    assert set(model.explain(test[0][:1], details="rival").to_records()[0]) & {
        "rival",
        "change",
    } == {"rival"}
    with pytest.raises(InputError, match="Did you mean 'rival'"):
        model.explain(test[0], details=["rivals"])


def test_the_table_of_rules_has_their_record_on_the_given_rows(model, test):
    (X, y), rules = test, model.rules(*test)
    given = model.explain(X).to_frame()
    assert dict(zip(rules.rule, rules.used, strict=True)) == given.rule.value_counts().to_dict()
    for rule in rules.itertuples():
        under = Recount(X)(rule.atoms)
        assert (rule.under, rule.observed) == (under.sum(), (y[under] == rule.prediction).mean())
        assert rule.accuracy == (y[given.rule == rule.rule] == rule.prediction).mean()
        assert ("spans" in rule.weak) == (rule.interval_low < 0.5)
        # The mark also asks that the rule be little better than the empty rule for its own rows.
        assert rule.sufficiency < 0.5 or "low sufficiency" not in rule.weak
    assert 0 < (rules.weak != "").sum() < len(rules)
    assert "observed" not in model.rules(X)


def test_a_notebook_gets_marked_words_and_escaped_text(reader):
    html = reader.explain(
        pd.DataFrame({"text": ["<b>a</b> Refund & more"], "stars": [3]})
    )._repr_html_()
    assert "&lt;b&gt;a&lt;/b&gt; <mark>Refund</mark> &amp; more" in html


@pytest.mark.parametrize(
    ("declined", "calibrated"),
    [("bad", True), ("risky", True), ("bad", False)],
    ids=["sorted first", "sorted last", "uncalibrated"],
)
def test_a_lists_reasons_count_against_the_declined_however_the_labels_sort(declined, calibrated):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"late": rng.poisson(1.2, 1200), "income": rng.integers(15, 120, 1200).astype(float)}
    )
    y = np.where(rng.logistic(size=1200) < X.late - 0.04 * X.income + 1, declined, "good")
    X.loc[::15, "income"], way = np.nan, 1 if declined > "good" else -1
    model = RuleClassifier(selector="list", max_rules=12, monotone={"late": way, "income": -way})
    model.set_params(settings={"calibrated": calibrated})
    rows = X[model.fit(X, y).predict(X) == declined]
    for (_, row), explained in zip(
        rows.iterrows(), model.explain(rows, details="reasons"), strict=True
    ):
        assert explained.reasons
        for reason in explained.reasons:
            condition = reason["condition"]
            assert reason["weight"] > 0 and not condition.startswith(("late <", "income >="))
            code = condition.replace("is missing", "!= income").replace(
                "is not missing", "== income"
            )
            assert eval(code.replace(" = ", " == ").replace(" AND ", " and "), dict(row)), (
                "true of the row"
            )
