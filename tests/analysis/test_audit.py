import json

import numpy as np
import pytest
from scipy.stats import fisher_exact
from scipy.stats.contingency import association

from jaxlogic import InputError, RuleClassifier, analysis
from jaxlogic.data.adult import TARGET, load_adult
from jaxlogic.rules.counter import RuleCounter
from tests.tables import bills, customers, reviews


@pytest.fixture(params=["model", "regressor", "reader"])
def case(request, train):
    data = {"model": train, "regressor": (train[0], bills(train[0])), "reader": reviews(800, 0)}
    return request.getfixturevalue(request.param), *data[request.param]


def test_the_training_rows_pass_in_any_order_and_one_changed_row_fails(case):
    model, X, y = case
    found = analysis.audit(model, X[::-1], y[::-1], training=True)
    assert found.passed and found.tested > len(model.atoms_)
    edited, relabelled = X.copy(), y.copy()
    edited.iloc[0] = X.iloc[1]
    relabelled.iloc[0] = y[y != y.iloc[0]].iloc[0]
    for rows, targets in ((edited, y), (X, relabelled), (X[1:], y[1:])):
        found = analysis.audit(model, rows, targets, training=True)
        assert not found.passed
        assert json.loads(json.dumps(found.to_record(), allow_nan=False))["mismatches"]


def test_a_fault_in_the_counter_is_caught(model, train, monkeypatch):
    counts = RuleCounter.counts
    monkeypatch.setattr(
        RuleCounter, "counts", lambda self, rules: counts(self, rules) + (rules[:, 1:2] > 0)
    )
    assert "support" in set(analysis.audit(model, *train, training=True).mismatches.figure)


def test_drift_is_found_where_it_was_planted_and_nowhere_else(model, regressor):
    X, y = customers(3000, 5)
    for fitted, same, moved in (
        (model, y, y.mask(X.member, "leaves")),
        (regressor, bills(X), bills(X) + 25 * X.member),
    ):
        calm, found = analysis.audit(fitted, X, same), analysis.audit(fitted, X, moved)
        assert calm.passed and calm.tested >= 8
        assert (
            len(found.drifted) >= 3 and not found.drifted.rule.str.contains("member = False").any()
        )


def test_drift_allows_for_the_number_of_rules(model, test):
    found = analysis.audit(model, test[0], test[1].mask(test[0].member, "leaves"))
    top = found.drifted.iloc[0]
    table = [
        [round(share * rows), round((1 - share) * rows)]
        for share, rows in ((top.trained, top.support), (top.observed, top.under))
    ]
    one_sided = min(fisher_exact(table, side).pvalue for side in ("less", "greater"))
    assert top.p_value / one_sided == pytest.approx(2 * found.tested)


def test_outcomes_by_group_and_the_atoms_that_stand_in_for_it(model, test):
    X, y = test
    young = ((X.age < 35) ^ (np.random.default_rng(0).random(len(X)) < 0.1)).rename("student")
    found = analysis.audit(model, X, y, group=young)
    line = found.groups.set_index("group").loc["True"]
    assert (line.rows, line.actual_stays) == (young.sum(), (y[young] == "stays").mean())
    assert line.true_positive_rate == (model.predict(X[young & (y == "stays")]) == "stays").mean()
    assert all(atom.startswith("age ") for atom in found.proxies.atom)
    holds = X.eval(found.proxies.atom[0])
    table = [[(holds == a)[young == b].sum() for a in (0, 1)] for b in (0, 1)]
    assert found.proxies.strength[0] == pytest.approx(association(table))
    own = analysis.audit(model, X, group="spend")
    assert (
        own.groups.group.tolist()[4:] == ["(missing)"] and own.proxies.empty and own.drifted is None
    )
    with pytest.raises(InputError, match="Did you mean 'city'"):
        analysis.audit(model, X, group="cty")


@pytest.mark.slow
def test_a_column_planted_in_real_data_surfaces_as_an_inaccurate_cluster():
    rng, (X, new) = (
        np.random.default_rng(0),
        (load_adult()[part][:4000] for part in ("train", "test")),
    )
    y, labels = X.pop(TARGET), new.pop(TARGET)
    X["form"] = np.where((y == ">50K") & (rng.random(4000) < 0.4), "blue", "white")
    new["form"] = np.where(rng.random(4000) < 0.1, "blue", "white")
    found = analysis.clusters(RuleClassifier(selector="search").fit(X, y), new, labels)
    planted = found[[next(iter(atoms)) == "form = blue" for atoms in found.atoms]]
    assert len(found) == 10 and sorted(np.concatenate(found.members)) == list(range(4000))
    assert planted.rows.sum() > (new.form == "blue").sum() / 2
    assert (
        np.average(planted.accuracy, weights=planted.rows)
        < np.average(found.accuracy, weights=found.rows) - 0.15
    )
    assert found["actual_>50K"][0] == (labels[found.members[0]] == ">50K").mean()


def test_clusters_and_plots_of_every_kind_of_model(case):
    model, X, y = case
    found = analysis.clusters(model, X, y, count=3)
    assert found.rows.sum() == len(X) and ("rmse" in found) == (not hasattr(model, "classes_"))
    if "text" in X:
        assert found.mean_words[0] == X.text[found.members[0]].str.split().str.len().mean()
    assert [
        bar.get_width() for bar in analysis.plot_clusters(model, X, y, count=3).axes[0].patches
    ] == [*found.rows]
    assert len(analysis.plot_atoms(model, X, count=4).axes[0].patches) == 4
    stated, observed = analysis.plot_calibration(model, X, y).axes[0].lines[1].get_data()
    assert (np.diff(stated) > 0).all() and np.corrcoef(stated, observed)[0, 1] > 0.97
    assert observed.mean() == pytest.approx(stated.mean(), rel=0.05)


def test_an_audit_that_could_test_nothing_does_not_pass(model, test):
    assert analysis.audit(model, test[0][:25], test[1][:25]).passed is None
