"""Faults that users of other rule learners have met, each with the right behaviour."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from jaxlogic import DataWarning, InputError, RuleClassifier, load
from tests.recount import check_promises


def fit(X, y, **arguments):
    return RuleClassifier(selector="search", **arguments).fit(X, y)


def rules(model, X):
    return [reason.rule for reason in model.explain(X)]


def test_a_gap_satisfies_only_is_missing():
    X, y = pd.DataFrame({"age": [20, np.nan, 40, 60] * 10}), [0, 1, 0, 1] * 10
    model = fit(X, y)
    assert check_promises(model, X, y, X)[1]["rule"] == "age is missing"


def test_a_first_gap_at_prediction_gets_the_base_rate():
    model = fit(pd.DataFrame({"age": [20, 30, 40, 60] * 10}), [0, 0, 1, 1] * 10)
    (reason,) = model.explain(pd.DataFrame({"age": [None]}))
    assert (reason.atoms, reason.support, reason.probabilities) == ((), 40, {0: 0.5, 1: 0.5})
    assert "base rate" in str(reason)


def test_constant_columns():
    X, y = pd.DataFrame({"votes": [0] * 4, "x": [1, 1, 2, 2]}), [0, 0, 1, 1]
    with pytest.warns(DataWarning, match="'votes' is left out: it has one value"):
        assert fit(X, y).predict(X).tolist() == y
    with pytest.warns(DataWarning, match="No column gives an atom"):
        model = RuleClassifier().fit(X[["votes"]], [0, 0, 0, 1])
    np.testing.assert_allclose(model.predict_proba(X[["votes"]]), [[3 / 4, 1 / 4]] * 4)


@pytest.mark.parametrize("names", [[0, 1, 2], [2, 0, "x"], ["width (cm)", "x AND y", "1st"]])
def test_names_are_never_positions_or_code(names, tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).integers(0, 5, (100, 3)), columns=names)
    y = X[names[0]] > 2
    fit(X, y).save(tmp_path / "model")
    records = check_promises(load(tmp_path / "model"), X, y, X)
    assert {atom["column"] for record in records for atom in record["atoms"]} == {names[0]}


@pytest.mark.parametrize(
    ("columns", "cause"), [("ba", "same order"), ("bb", "more than one"), ("a", "- b")]
)
def test_other_columns_are_refused_by_name(columns, cause):
    X = pd.DataFrame({"a": [1, 2] * 5, "b": [3, 4] * 5})
    with pytest.raises(InputError, match=cause):
        fit(X, [0, 1] * 5).predict(X[list(columns)])


@pytest.mark.parametrize("labels", [[2.0, 10.0], [False, True], ["no", "yes"], [-1, 7]])
def test_labels_keep_their_type(labels, tmp_path):
    X, y = pd.DataFrame({"x": [1, 0] * 8}), labels[::-1] * 8
    fit(X, y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert repr(model.classes_.tolist()) == repr(labels)
    assert repr(model.predict(X).tolist()) == repr(y)
    assert repr(model.explain(X).to_records()[0]["prediction"]) == repr(y[0])
    assert model.predict_proba(X)[0].argmax() == 1


def test_an_unseen_category_satisfies_every_inequality():
    X, y = pd.DataFrame({"city": list("ABD") * 20}), [1, 0, 0] * 20
    (record,) = check_promises(fit(X, y), X, y, pd.DataFrame({"city": ["C"]}))
    assert "city != A" in record["rule"] and {atom["op"] for atom in record["atoms"]} == {"!="}
    two = X[X.city != "D"], [1, 0] * 20
    assert check_promises(fit(*two), *two, pd.DataFrame({"city": ["C"]}))[0]["support"] > 0


@pytest.mark.slow
def test_identifiers_are_left_out_and_categories_capped():
    rows = np.arange(50_000)
    X = pd.DataFrame(
        {"customer_id": [f"c{n}" for n in rows], "shop": [f"s{n % 500}" for n in rows]}
    )
    with pytest.warns(DataWarning, match="'customer_id' is left out"):
        model = fit(X, rows % 2, settings={"backbone.epochs": 1})
    assert {atom.value for atom in model.atoms_ if atom.op == "="} == set(sorted(set(X.shop))[:64])


def test_small_thresholds_are_applied_as_printed():
    X = pd.DataFrame({"x": [1e-6, 2e-6, 3e-6, 4e-6]})
    assert rules(fit(X, [0, 0, 1, 1]), X) == ["x < 3e-06"] * 2 + ["x >= 3e-06"] * 2


@pytest.mark.parametrize("as_text", [False, True])
def test_dates_give_date_atoms(as_text):
    days = pd.Series(
        pd.to_datetime(["2021-01-05", "2021-02-11", "2021-03-20", "2021-03-29"] * 10 + [None])
    )
    X = pd.DataFrame({"signup": days.dt.strftime("%Y-%m-%d") if as_text else days})
    assert rules(fit(X, [0, 0, 1, 1] * 10 + [0]), X[:1]) == ["signup < 2021-03-01"]


@pytest.mark.slow
def test_a_pickle_works_in_a_new_process(model, test, tmp_path):
    pd.to_pickle((model, test[0][:3]), tmp_path / "model.pkl")
    code = "import pandas, sys; m, X = pandas.read_pickle(sys.argv[1])\n"
    code += "print(ascii(m.explain(X).to_records()))"
    printed = subprocess.check_output(
        [sys.executable, "-c", code, tmp_path / "model.pkl"], text=True
    )
    assert printed.strip() == ascii(model.explain(test[0][:3]).to_records())


def test_class_weight_moves_decisions_and_never_counts():
    X = pd.DataFrame({"risky": np.arange(1000) < 200})
    y = np.arange(1000) < 50
    plain, weighted = (fit(X, y, class_weight=w).explain(X)[0] for w in (None, "balanced"))
    assert (plain.prediction, weighted.prediction) == (False, True)
    assert plain.counts == weighted.counts == {False: 150, True: 50}
    assert "threshold 5.0%" in str(weighted)
    # The rule's 25% passes a threshold of 1 / (1 + weight) only above a weight of 3.
    for weight, decision in ((2.8, False), (3.2, True)):
        reason = fit(X, y, class_weight={True: weight}).explain(X)[0]
        assert (reason.prediction, reason.probabilities) == (decision, plain.probabilities)


def test_one_class_and_a_lone_row():
    X = pd.DataFrame({"x": np.arange(100)})
    with pytest.raises(InputError, match="one class"):
        fit(X, [0] * 100)
    model = fit(X, [0] * 50 + [1] * 49 + [2])
    assert np.isfinite(model.predict_proba(X)).all()
    assert model.explain(pd.DataFrame({"x": [None]}))[0].counts == {0: 50, 1: 49, 2: 1}


def test_support_is_that_of_the_whole_rule():
    X = pd.DataFrame({"sex": list("ffmm"), "age": [20, 60, 20, 60]})
    model = RuleClassifier(selector="search", atoms=["sex = f"]).fit(X, [1, 0, 0, 0])
    record = check_promises(model, X, [1, 0, 0, 0], X)[0]
    assert ({*record["rule"].split(" AND ")}, record["support"]) == ({"sex = f", "age = 20"}, 1)


def test_a_renamed_or_rare_category_marks_its_rows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"plan": rng.choice(["a", "b", "c"], 400), "town": rng.zipf(1.3, 400).astype(str)}
    )
    X["town"] = "t" + X.town
    model = RuleClassifier(selector="search").fit(
        X[:300], (X.plan == "a")[:300] | (X.town == "t1")[:300]
    )
    for rows in (X[300:], X[300:].replace({"a": "A1"})):
        marks = model.explain(rows).to_frame().weak
        assert marks.str.contains("plan has a value").tolist() == (rows.plan == "A1").tolist()
        is_common = rows.town.map(X.town[:300].value_counts()) >= 10
        assert marks.str.contains("town has a value").tolist() == (~is_common).tolist()
