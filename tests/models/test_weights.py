"""Weights reach every figure, and only their ratios matter."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jaxlogic import DataWarning, InputError, RuleClassifier, RuleRegressor, analysis, atoms
from jaxlogic.analysis.sql import DIALECTS
from tests.databases import fetch, with_table
from tests.recount import check_promises
from tests.tables import policies

OF_WEIGHTS = ["weight", "effective_rows", "weighted_count_leaves", "weighted_count_stays"]


def survey(rows, seed):
    """Among the light rows the young say yes, and among the few heavy ones those above 62 do."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.integers(18, 80, rows), "noise": rng.integers(10, size=rows)})
    is_heavy = rng.random(rows) < 0.3
    y = np.where(is_heavy, X.age >= 63, X.age < 40) ^ (rng.random(rows) < 0.05)
    return X, pd.Series(y, name="agrees"), pd.Series(np.where(is_heavy, 40.0, 2.0), name="people")


@pytest.fixture(scope="module")
def weighted():
    X, y, weights = survey(1500, 0)
    return RuleClassifier().fit(X, y, sample_weight=weights)


@pytest.fixture(scope="module")
def rates():
    X, accidents, years = policies(1900, 0)
    model = RuleRegressor(selector="list", max_rules=6)
    return model.fit(X, accidents / years, sample_weight=years)


def test_equal_weights_give_the_unweighted_model(model, train, test):
    again = RuleClassifier().fit(*train, sample_weight=np.full(1200, 7)).explain(test[0]).to_frame()
    pd.testing.assert_frame_equal(again.drop(columns=OF_WEIGHTS), model.explain(test[0]).to_frame())
    assert (again.weight == 7 * again.support).all()


def test_the_unit_of_the_weights_changes_nothing_and_zero_takes_a_row_out(weighted):
    X, y, weights = survey(1500, 0)
    more_X = pd.concat([X[:9].assign(age=999), X], ignore_index=True)
    more_y, more_weights = [None] * 9 + y.tolist(), [0] * 9 + (weights / 3e7).tolist()
    again = RuleClassifier().fit(more_X, more_y, sample_weight=more_weights)
    one, other = (m.explain(X[:200], details=["precedents"]) for m in (weighted, again))
    assert [reason.rule for reason in one] == [reason.rule for reason in other]
    np.testing.assert_allclose(again.predict_proba(X), weighted.predict_proba(X), rtol=1e-9)
    np.testing.assert_allclose([r.interval for r in one], [r.interval for r in other], rtol=1e-9)
    assert other[0].precedents == [9 + row for row in one[0].precedents]
    assert analysis.audit(again, more_X, more_y, training=True, sample_weight=more_weights).passed


def test_the_heavy_rows_decide_the_atoms_the_backbone_and_the_rules(weighted):
    (X, y, weights), new = survey(1500, 0), survey(300, 1)[0]
    check_promises(weighted, X, y, new, sample_weight=weights)
    assert (weighted.predict(new) == (new.age >= 63)).mean() > 0.97
    assert ((weighted.backbone_proba(new)[:, 1] > 0.5) == (new.age >= 63)).mean() > 0.97
    one_cut = {"settings": {"atoms.max_bins": 2}}
    cuts = [atoms.find_atoms(X, y, sample_weight=w, **one_cut)[1].value for w in (None, weights)]
    assert cuts == [40, 63]
    stated = np.average(weighted.predict_proba(X)[:, 1], weights=weights)
    assert stated == pytest.approx(np.average(y, weights=weights), rel=0.02)
    assert "by weight of the" in str(weighted.explain(new)[0])


def test_metrics_and_rules_are_weighted(weighted):
    X, y, weights = survey(600, 1)
    found, stated = weighted.evaluate(X, y, sample_weight=weights), weighted.predict_proba(X)[:, 1]
    assert found["accuracy"] == pytest.approx(weighted.score(X, y, sample_weight=weights))
    assert found["accuracy"] > weighted.evaluate(X, y)["accuracy"] + 0.2
    for name, score in (("roc_auc", metrics.roc_auc_score), ("log_loss", metrics.log_loss)):
        assert found[name] == pytest.approx(score(y, stated, sample_weight=weights))
    assert found["bias"] == pytest.approx(np.average(stated - y, weights=weights))
    rule = weighted.rules(X, y, sample_weight=weights).iloc[0]
    given = (weighted.explain(X).to_frame().rule == rule.rule).to_numpy()
    hits = np.average(y[given] == rule.prediction, weights=weights[given])
    assert (rule.observed_given, rule.accuracy) == pytest.approx((hits, hits))


def test_the_audit_recounts_the_weights_and_needs_them(weighted):
    X, y, weights = survey(1500, 0)
    assert analysis.audit(weighted, X, y, training=True, sample_weight=weights).passed
    changed = weights.mask(weights.index == 3, 3.0)
    found = analysis.audit(weighted, X, y, training=True, sample_weight=changed).mismatches
    assert "weight" in set(found.figure) and "support" not in set(found.figure)
    with pytest.raises(InputError, match="Pass the weights of its fit"):
        analysis.audit(weighted, X, y, training=True)
    X, y, weights = survey(3000, 1)
    assert analysis.audit(weighted, X, y, sample_weight=weights).passed
    with pytest.warns(DataWarning, match="these rows have no weights"):
        assert not analysis.audit(weighted, X, y).passed


def test_a_mixture_keeps_its_own_weights(weighted):
    (record,) = weighted.explain(survey(1, 1)[0], top=3).to_records()
    assert sum(rule["weight"] for rule in record["mixture"]) == pytest.approx(1)
    assert record["mixture"][0]["rows_weight"] == record["weight"]


def test_a_rate_prints_as_one_and_its_events_add_up(rates):
    X, accidents, years = policies(1900, 0)
    check_promises(rates, X, accidents / years, X[:100], sample_weight=years)
    assert rates.predict(X) @ years == pytest.approx(accidents.sum(), rel=0.02)
    given = (rates.explain(X).to_frame().rule_id == 1).to_numpy()
    text = str(pickle.loads(pickle.dumps(rates)).explain(X[given][:1])[0])
    assert f"{accidents[given].sum()} events in an exposure of" in text
    assert f"(years), over the {given.sum():,} training rows" in text


def test_a_rates_interval_is_that_of_its_events_and_not_of_its_shortest_exposure():
    X, accidents, years = policies(1900, 0)
    accidents[years.idxmin()] = 1  # A rate of 333.
    model = RuleRegressor(selector="list", max_rules=6)
    book = model.fit(X, accidents / years, sample_weight=years).book_
    poisson = 2 * 1.96 * np.sqrt(book.weighted_sum) / book.weight
    assert ((book.interval_high - book.interval_low) / poisson).between(0.75, 1.4).all()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_sql_recounts_the_weighted_record(dialect, weighted, rates, request, tmp_path):
    drivers, accidents, years = policies(1900, 0)
    cases = (rates, drivers, accidents / years, years), (weighted, *survey(1500, 0))
    for model, X, y, weights in cases:
        analysis.export_table(model, tmp_path / "t.parquet", X, y, sample_weight=weights)
        analysis.export_rules(model, tmp_path / "r.sql", X[:50], dialect=dialect, table="data")
        database = with_table(dialect, pd.read_parquet(tmp_path / "t.parquet"), request)
        queries = [
            q for q in (tmp_path / "r.sql").read_text().splitlines() if q.startswith("SELECT")
        ]
        for found in (fetch(database, query).astype(float) for query in queries):
            stated, counted = (found.filter(like=side).to_numpy() for side in ("stated", "counted"))
            assert stated.shape == (1, 3) and stated == pytest.approx(counted)


def test_the_exported_function_states_the_weighted_rate(rates):
    X = policies(100, 1)[0]
    served = jax.export.deserialize(analysis.export_function(rates, with_rows=True))
    found = served.call(*analysis.function_inputs(rates, X))["prediction"]
    np.testing.assert_allclose(found, rates.predict(X), rtol=1e-5)


def test_the_report_says_that_records_are_rates_and_weighs_its_measures(rates):
    X, accidents, years = policies(500, 1)
    page = analysis.report(rates, X, accidents / years, sample_weight=years)
    assert "its events over its exposure" in page and "events in an exposure of" in page
    assert f"events in these rows, and there were {accidents.sum()}." in page


def test_an_own_backbone_and_own_validation_rows_get_the_weights_or_an_error():
    X, y, weights = survey(1500, 0)
    own = make_pipeline(StandardScaler(), LogisticRegression())
    model = RuleClassifier(selector="search", backbone=own).fit(X, y, sample_weight=weights)
    assert model.backbone_[-1].coef_[0, 0] > 0 > clone(own).fit(X, y)[-1].coef_[0, 0]
    with pytest.raises(InputError, match="KNeighborsClassifier takes no sample_weight"):
        RuleClassifier(backbone=KNeighborsClassifier()).fit(X, y, sample_weight=weights)
    with pytest.raises(InputError, match="the validation rows need theirs too"):
        model.fit(X, y, sample_weight=weights, validation=survey(200, 1)[:2])
    model.fit(X, y, sample_weight=weights, validation=survey(200, 1))
    assert model.predict(X[X.age > 70]).all()


def test_a_weight_that_outweighs_all_others_gets_a_warning():
    X, y, weights = survey(1500, 0)
    with pytest.warns(DataWarning, match="1,500 rows are worth 1 of equal weight"):
        RuleClassifier(selector="search").fit(X, y, sample_weight=weights.mask(X.index == 0, 1e9))


def test_the_monitor_accepts_both_the_sample_and_the_population_that_it_stands_for():
    def population(rows, seed):
        X = survey(rows, seed)[0]
        return X, np.random.default_rng(seed + 9).logistic(size=rows) < (X.age - 95) / 8

    X, y = population(20_000, 0)
    kept = y | (X.index % 20 == 0)
    model = RuleClassifier(selector="search")
    model.fit(X[kept], y[kept], sample_weight=np.where(y[kept], 1, 20))
    new = population(2000, 1)[0]
    assert analysis.monitor(model, new).passed and analysis.monitor(model, X[kept]).passed
    assert analysis.monitor(model, new[new.age < 50]).alarms[0].name == "age"
    with pytest.warns(DataWarning, match="these rows have no weights"):
        model.evaluate(X, y)
