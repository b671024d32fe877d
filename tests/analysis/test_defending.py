"""Whether each condition counts, what else decides, and in which bands the figures are off."""

import numpy as np
import pandas as pd
import pytest

from jaxlogic import DataWarning, InputError, RuleClassifier, RuleRegressor, analysis
from jaxlogic.deviances import SQUARED_ERROR, Deviance
from jaxlogic.functional.priors import record_change
from tests.tables import policies, reviews


@pytest.mark.parametrize("closed", [False, True])
def test_no_condition_can_go_without_moving_a_share_by_a_point(closed, model, test):
    def idle(own):
        reasons = own.explain(test[0], details="without")
        return sum(
            abs(r.counts["stays"] / r.support - rest.counts["stays"] / rest.support) < 0.0099
            for r in reasons
            for _, rest in r.without
        )

    assert idle(model.condense(40) if closed else model) == 0


def test_a_change_is_measured_on_a_scale_that_suits_rare_outcomes_and_amounts():
    def change(first, second, overall, deviance=SQUARED_ERROR):
        return record_change(np.array([first]), np.array([second]), np.array(overall), deviance)[0]

    assert change([0.7, 0.3], [0.69, 0.31], [0.5, 0.5]) == pytest.approx(0.01)
    assert change([0.999, 0.001], [0.997, 0.003], [0.99, 0.01]) == pytest.approx(0.01)
    assert change([0.00099], [0.00101], [1.0], Deviance("poisson")) == pytest.approx(0.01)
    assert change([1.0], [1.02], [0.0]) == pytest.approx(0.01)


def test_an_uncited_column_moves_the_row_as_its_detail_says(model, test):
    X, moves = test[0][:40], 0
    for row, reason in enumerate(model.explain(X, details="uncited")):
        for move in reason.uncited[:1]:
            assert move["column"] not in reason.rule and abs(move["shift"]) >= 0.05
            value = pd.Timestamp(move["value"]) if move["column"] == "signup" else move["value"]
            changed = model.explain(X[row : row + 1].assign(**{move["column"]: value}))[0]
            now, then = (own.probabilities[reason.prediction] for own in (changed, reason))
            assert now - then == pytest.approx(move["shift"]) and "Uncited" in str(reason)
            moves += 1
    shares = analysis.audit(model, X, test[1][:40]).uncited.set_index("column").share
    named = pd.Series(
        [move["column"] for r in model.explain(X, details="uncited") for move in r.uncited]
    )
    assert moves > 5 and shares.to_dict() == (named.value_counts() / len(X)).to_dict()
    assert analysis.audit(model.condense(10), *test).uncited is None
    assert 'id="uncited"' in analysis.report(model, X)


@pytest.fixture(scope="module")
def rates():
    X, accidents, years = policies(8000, 0)
    return RuleRegressor(selector="list", max_rules=8).fit(X, accidents, exposure=years)


def test_an_exposure_is_a_rate_with_its_weights(rates):
    X, accidents, years = policies(8000, 0)
    by_hand = RuleRegressor(selector="list", max_rules=8).fit(
        X, accidents / years, sample_weight=years
    )
    np.testing.assert_allclose(rates.predict(X), by_hand.predict(X))
    assert "a rate of" in str(rates.explain(X[:1])[0])
    assert rates.evaluate(X, accidents, exposure=years) == rates.evaluate(
        X, accidents / years, sample_weight=years
    )
    with pytest.warns(DataWarning, match="They had 3 of the events"):
        rates.evaluate(
            X[:50],
            accidents[:50].mask(X.index[:50] == 0, 3),
            exposure=years[:50].mask(X.index[:50] == 0, 0),
        )
    for model, y, more, cause in (
        (rates, -accidents - 1, {}, "number of events"),
        (rates, accidents, {"sample_weight": years}, "not both"),
        (RuleClassifier(), accidents, {}, "RuleRegressor"),
    ):
        with pytest.raises(InputError, match=cause):
            model.evaluate(X, y, exposure=years, **more)


def test_a_rate_is_judged_by_its_deviance_first(rates):
    from sklearn.metrics import d2_tweedie_score

    X, accidents, years = policies(4000, 1)
    figures, stated = rates.evaluate(X, accidents, exposure=years), rates.predict(X)
    assert [*figures][1:4] == ["deviance_explained", "gini", "lift"]
    expected = d2_tweedie_score(accidents / years, stated, sample_weight=years, power=1)
    assert figures["deviance_explained"] == pytest.approx(expected, abs=1e-6)
    above = np.sign(stated[:, None] - stated)
    assert figures["gini"] == pytest.approx(
        accidents @ above @ years / accidents.sum() / years.sum()
    )
    assert 2 < figures["lift"] < 3.5
    assert f"{expected:.1%} explained" in analysis.report(
        rates, X, accidents, exposure=years, rows=False
    )


def test_the_audit_fails_a_band_that_is_off_unless_its_column_is_banned(rates):
    X, accidents, years = policies(8000, 1)
    assert analysis.audit(rates, X, accidents, exposure=years).passed
    with pytest.warns(DataWarning, match="network still reads"):
        blind = rates.steer(hide="city").condense(8)
        expected = blind.predict(X)[X.city] @ years[X.city]
    found = analysis.audit(blind, X, accidents, exposure=years)
    assert (
        found.passed is False
        and found.failing.empty
        and set(found.bands.query("fails").column) == {"city"}
    )
    band = found.bands.set_index(["column", "band"]).loc["city", "True"]
    assert (band.actual, band.expected) == (accidents[X.city].sum(), pytest.approx(expected))
    assert band.expected < band.actual_low < band.actual < band.actual_high
    found = analysis.audit(rates.steer(ban="city").condense(8), X, accidents, exposure=years)
    assert found.passed and found.bands.banned[:2].all() and (found.bands.p_value[:2] < 0.05).all()


def test_a_gap_that_a_ban_accounts_for_is_marked_and_any_other_still_fails():
    def people(rows, seed):
        rng = np.random.default_rng(seed)
        smokes, old = rng.random((2, rows)) < 0.5
        X = pd.DataFrame(
            {"smokes": smokes, "coughs": smokes ^ (rng.random(rows) < 0.15), "old": old}
        )
        return X, rng.random(rows) < 0.1 + 0.4 * smokes + 0.2 * old

    model = RuleClassifier(selector="search").fit(*people(1200, 0)).steer(ban="smokes")
    X, y = people(6000, 1)
    bands = analysis.audit(model, X, y).bands
    assert not bands.fails.any() and set(bands.query("from_ban").column) == {"coughs"}
    bands = analysis.audit(model, X, y | (X.old & (X.index % 2 == 0))).bands
    assert bands.set_index(["column", "band"]).fails["old", "True"]


def test_like_texts_pass_and_changed_ones_drift(reader):
    X, y = reviews(3000, 7)
    assert analysis.audit(reader, X, y).drifted.empty
    assert len(analysis.audit(reader, X, y.mask(X.index % 4 == 0, 1 - y)).drifted)


def test_a_condition_of_any_column_is_a_reason_only_if_it_argues_for_the_prediction(reader):
    from jaxlogic.explain.records import records_of

    fitted = reader._fitted
    few = [*map(str, fitted.pool)].index("stars < 3")
    lacks = next(
        at
        for at, atom in enumerate(fitted.pool)
        if str(atom).startswith("none of") and fitted.associations.outcomes[at] == 0
    )
    argued, unargued = records_of(fitted, np.array([[few, 0, 0, 0], [few, lacks, 0, 0]], np.int32))
    assert (argued.prediction, unargued.prediction) == (0, 1)
    assert "no reason was found" in unargued.weak and "no reason was found" not in argued.weak
