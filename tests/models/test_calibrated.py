"""The seventh promise: a rule's figure holds for the rows that are given it."""

import functools
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

from jaxlogic import DataWarning, InputError, RuleClassifier, RuleRegressor, analysis, load
from tests.recount import check_promises
from tests.tables import claims, reviews

X, COSTS, ADMITTED = claims(6000, 0)
NEW, NEW_COSTS, NEW_ADMITTED = claims(12_000, 1)


def stated(model, rows):
    return model.predict(rows) if hasattr(model, "loss_") else model.predict_proba(rows)[:, 1]


def believed(model, rows):
    if hasattr(model, "loss_"):
        return model.backbone_predict(rows)
    return model.backbone_proba(rows)[:, 1]


def misplaced(model, rows):
    gaps = pd.Series(stated(model, rows) - believed(model, rows))
    rules = model.explain(rows).to_frame().rule_id.to_numpy()
    return gaps.groupby(rules).sum().abs().sum() / believed(model, rows).sum()


def assert_adds_up(model, rows, y, new=NEW):
    assert stated(model, rows).sum() == pytest.approx(y.sum(), rel=0.02)
    assert stated(model, new).sum() == pytest.approx(believed(model, new).sum(), rel=0.02)


@pytest.fixture(scope="module")
def costs():
    return RuleRegressor(selector="search").fit(X, COSTS)


@pytest.fixture(scope="module")
def admissions():
    return RuleClassifier(selector="search").fit(X, ADMITTED)


@pytest.fixture(scope="module", params=["costs", "admissions"])
def fitted(request):
    """An open model, its book of 20, and its target on the training rows and on the new ones."""
    model = request.getfixturevalue(request.param)
    targets = (COSTS, NEW_COSTS) if request.param == "costs" else (ADMITTED, NEW_ADMITTED)
    return model, model.condense(20), *targets


def test_every_form_adds_up(fitted):
    model, book, y, _ = fitted
    # Twenty rules follow the beliefs loosely, so on 3,000 rows chance alone moves their total by 1%.
    many = claims(60_000, 2)[0]
    forms = [(model, NEW[:3000]), (book, many), (model.condense(20, selector="list"), many)]
    for form, new in forms:
        assert_adds_up(form, X, y, new)
        assert abs(form.calibration_["total"]) < 0.02


@pytest.mark.slow
def test_a_generator_of_amounts_adds_up_and_keeps_the_other_promises():
    model = RuleRegressor().fit(X[:2000], COSTS[:2000])
    assert_adds_up(model, X[:2000], COSTS[:2000], NEW[:3000])
    check_promises(model, X[:2000], COSTS[:2000], NEW[:100])


def test_each_rule_of_a_book_suits_its_own_rows(fitted):
    _, book, y, _ = fitted
    assert misplaced(book, X) < 0.025 and misplaced(book, NEW) < 0.03
    assert book.calibration_["misplaced"] == pytest.approx(misplaced(book, X), abs=1e-4)
    check_promises(book, X, y, NEW[:200])


@pytest.mark.slow
def test_without_the_promise_the_same_book_is_off():
    settings = {"calibrated": False, "loss": "squared", "chooser": "backbone"}
    book = RuleRegressor(max_rules=20, settings=settings).fit(X, COSTS)
    assert book.calibration_ is None and misplaced(book, NEW) > 0.05


def test_a_ban_and_a_strike_keep_the_total(fitted):
    model, book, y, _ = fitted
    assert_adds_up(model.steer(ban=["visits", "smoker"], data=X), X, y, NEW[:3000])
    commonest = book.book_.query("rule_id > 0").nlargest(1, "used").rule_id
    assert_adds_up(book.steer(strike=commonest.tolist()), X, y)


@pytest.mark.slow
def test_a_cut_off_keeps_the_total(admissions):
    flagging = admissions.with_threshold(0.15)
    assert_adds_up(flagging, X, ADMITTED, NEW[:3000])
    assert_adds_up(flagging.condense(20), X, ADMITTED)


def test_a_recount_follows_a_new_level(fitted):
    _, book, _, y = fitted
    y = 1.5 * y if y.dtype.kind == "f" else y & (np.arange(len(y)) % 2 == 0)
    assert_adds_up(book.recount(NEW, y), NEW, y, X)


@pytest.mark.slow
def test_a_class_balanced_backbone_is_calibrated():
    numbers, backbone = X.drop(columns="plan"), LogisticRegression(class_weight="balanced")
    model = RuleClassifier(selector="search", backbone=backbone).fit(numbers, ADMITTED)
    assert model.backbone_.predict_proba(numbers)[:, 1].mean() > 3 * ADMITTED.mean()
    assert_adds_up(model, numbers, ADMITTED, NEW[:3000].drop(columns="plan"))


@pytest.mark.slow
def test_a_backbone_that_predicts_negative_amounts_still_adds_up():
    numbers = X.drop(columns="plan")
    model = RuleRegressor(selector="search", backbone=LinearRegression()).fit(numbers, COSTS)
    assert model.backbone_.predict(numbers).min() < 0 <= model.predict(numbers).min()
    assert_adds_up(model, numbers, COSTS, NEW[:3000].drop(columns="plan"))


@pytest.mark.slow
def test_texts_add_up_also_after_a_ban(reader):
    (texts, y), new = reviews(800, 0), reviews(3000, 1)[0]
    assert_adds_up(reader, texts, y, new)
    # Without a word that decided many texts, other words matter, and rules may cite them.
    banned = pickle.loads(pickle.dumps(reader.steer(ban=["refund"], data=texts)))
    assert_adds_up(banned, texts, y, new)
    assert banned.with_threshold(0.5).calibration_ == banned.calibration_
    book = pickle.loads(pickle.dumps(reader.condense(8)))
    given = book.explain(texts).to_frame().rule_id.value_counts()
    assert book.book_.set_index("rule_id").used[given.index].equals(given.rename("used"))
    with pytest.raises(InputError, match="Pass the X of its fit as `data`"):
        reader.steer(ban=["rude"])


@functools.cache
def many_classes(classes):
    rng, rows = np.random.default_rng(0), X[: 1200 if classes < 10 else 3000]
    centres, sizes = rng.normal(size=(classes, 2)), np.log(rng.dirichlet(np.ones(classes)))
    places = np.column_stack([rows.score, (rows.age - 50) / 18])
    y = (2 * places @ centres.T + sizes + rng.gumbel(size=(len(rows), classes))).argmax(axis=1)
    return RuleClassifier(selector="search").fit(rows, y), rows, y


@pytest.mark.parametrize("classes", [7, pytest.param(40, marks=pytest.mark.slow)])
def test_each_of_many_classes_adds_up_in_every_form(classes):
    model, rows, y = many_classes(classes)
    book = model.condense(8)
    actual = np.unique(y, return_counts=True)[1]
    for form in (model, book, model.condense(8, selector="list")):
        off = form.predict_proba(rows).sum(axis=0) - actual
        assert (np.abs(off) <= np.maximum(0.02 * actual, 1)).all()
    book = pickle.loads(pickle.dumps(book))
    assert np.ptp(book.factors_) > 0.02
    check_promises(book, rows, y, NEW[:100])
    served = jax.export.deserialize(analysis.export_function(book))
    found = served.call(*analysis.function_inputs(book, NEW[:100]))["probabilities"]
    np.testing.assert_allclose(found, book.predict_proba(NEW[:100]), atol=1e-5)
    assert f"{book.factors_[0]} for" in analysis.report(book, NEW[:100])


def test_no_rate_is_zero():
    years = np.random.default_rng(0).uniform(0.5, 2, len(X))
    rates = (ADMITTED & (X.age > 40)) / years
    model = RuleRegressor(selector="list", max_rules=12).fit(X, rates, sample_weight=years)
    records = check_promises(model, X, rates, NEW[:100], sample_weight=years)
    empty = [record["prediction"] for record in records if record["mean"] == 0]
    assert empty and 0 < min(empty) <= max(empty) < rates.mean() / 2
    with pytest.raises(InputError, match="need their exposures"):
        model.evaluate(X, rates)


def test_a_book_that_is_too_small_says_how_far_it_is_off():
    with pytest.warns(DataWarning, match="not calibrated") as said:
        book = many_classes(7)[0].condense(3)
    off = book.calibration_["misplaced"]
    assert off > 0.025 and any(f"{off:.1%}" in str(warning.message) for warning in said)


@pytest.mark.slow
def test_saving_pickling_and_serving_keep_the_prices(fitted, tmp_path):
    for at, model in enumerate([fitted[0].steer(ban="smoker", data=X), fitted[1]]):
        model.save(tmp_path / str(at))
        records = model.explain(NEW[:300]).to_records()
        for again in (load(tmp_path / str(at)), pickle.loads(pickle.dumps(model))):
            assert again.explain(NEW[:300]).to_records() == records
            assert again.calibration_ == model.calibration_
    served = jax.export.deserialize(analysis.export_function(model, with_rows=True))
    found = served.call(*analysis.function_inputs(model, NEW[:300]))
    assert found["rule_id"].tolist() == [record["rule_id"] for record in records]
    figures = found["probabilities"][:, 1] if "counts" in found else found["prediction"]
    np.testing.assert_allclose(figures, stated(model, NEW[:300]), rtol=1e-4)


@pytest.mark.slow
def test_small_amounts_are_predicted_within_their_own_range():
    rng = np.random.default_rng(0)
    kinds = rng.choice(["cable", "phone", "car"], 6000, p=[0.02, 0.49, 0.49])
    prices = pd.Series(kinds).map({"cable": 9, "phone": 600, "car": 30_000})
    prices *= rng.uniform(0.6, 1.4, 6000)
    model = RuleRegressor(selector="search").fit(X.assign(plan=kinds), prices)
    cables = model.predict(NEW[:200].assign(plan="cable"))
    assert model.loss_ == "tweedie" and 5.4 < cables.min() <= cables.max() < 12.6


@pytest.mark.slow
def test_one_huge_claim_does_not_price_the_last_rule_of_a_list():
    y = COSTS.copy()
    y[COSTS[(X.score < -1) & (X.visits == 0) & ~X.smoker].index[0]] = 100_000
    model = RuleRegressor(selector="list", max_rules=20).fit(X, y)
    last = model.book_.iloc[-1]
    assert last.rule_id == 0 and last.stated < 2 * last.believed_given
    assert_adds_up(model, X, y)


@pytest.mark.parametrize(
    ("loss", "y", "cause"),
    [("poisson", COSTS - 1, "of 0 or more"), ("gamma", COSTS, "above 0")],
)
def test_a_loss_that_the_targets_contradict_is_refused(loss, y, cause):
    with pytest.raises(InputError, match=cause):
        RuleRegressor(settings={"loss": loss}).fit(X, y)


def test_negative_amounts_are_refused_in_a_recount(costs):
    with pytest.raises(InputError, match="loss='squared'"):
        costs.condense(20).recount(NEW, NEW_COSTS - 1)


def test_stated_and_observed_are_those_of_the_rows_given_each_rule(fitted):
    _, book, y, y_new = fitted
    for lines, rows, targets in ((book.rules(NEW, y_new), NEW, y_new), (book.book_, X, y)):
        given = book.explain(rows).to_frame().rule_id
        for line in lines[lines.used > 1].itertuples():
            own = targets[given == line.rule_id]
            observed = own.mean() if y.dtype.kind == "f" else (own == line.prediction).mean()
            assert (line.used, line.observed_given) == (len(own), pytest.approx(observed))
            assert line.observed_given_low <= line.observed_given <= line.observed_given_high
    figures = book.evaluate(NEW, y_new)
    assert figures["bias"] == pytest.approx(stated(book, NEW).mean() - y_new.mean())
    assert abs(figures["bias"]) <= figures["calibration_error"] < 0.2 * y_new.mean()


def test_like_rows_pass_the_audit(fitted):
    _, book, y, y_new = fitted
    assert analysis.audit(book, X, y, training=True).passed
    found = analysis.audit(book, NEW, y_new)
    assert found.failing.empty and not found.totals.fails.any()


def test_a_rule_that_fails_for_its_own_rows_fails_the_audit(admissions):
    """Its rows are a small part of those that satisfy it, so its record hardly moves."""
    book = admissions.condense(20)
    rules = book.rules(NEW, NEW_ADMITTED).query("used > 200")
    spoiled = rules.rule_id[(rules.used / rules.under).idxmin()]
    is_given = book.explain(NEW).to_frame().rule_id == spoiled
    y = NEW_ADMITTED | (is_given & (np.arange(len(NEW)) % 3 == 0))
    found = analysis.audit(book, NEW, y)
    assert found.passed is False and found.failing.rule_id.tolist() == [spoiled]
    assert book.rules(NEW, y).query("fails").rule_id.tolist() == [spoiled]
    page = analysis.report(book, NEW[:3000], y[:3000])
    assert "flag=misstated" in page


def test_a_total_that_is_off_fails_the_audit(costs):
    found = analysis.audit(costs, NEW[:3000], 1.5 * NEW_COSTS[:3000])
    assert found.passed is False and found.totals.fails.tolist() == [True]
    assert found.totals.observed[0] == pytest.approx(1.5 * NEW_COSTS[:3000].mean())


def test_a_comparison_counts_each_outcome(admissions):
    before = admissions.with_threshold(0.2)
    after, rows = before.steer(ban="score", data=X), NEW[:2000]
    line = analysis.compare(before, after, rows, NEW_ADMITTED[:2000]).outcomes.iloc[1]
    flagged = [model.predict(rows).sum() for model in (before, after)]
    assert [line.predicted_before, line.predicted_after] == flagged and flagged[0] != flagged[1]
    assert line.stated_after == pytest.approx(stated(after, rows).mean())
    assert line.observed == NEW_ADMITTED[:2000].mean()


@pytest.mark.slow
def test_weak_marks_some_flagged_rows_and_those_are_further_from_their_belief(admissions):
    book = admissions.with_threshold(0.15).condense(20)
    flagged = NEW[book.predict(NEW)]
    is_weak = np.array([bool(reason.weak) for reason in book.explain(flagged)])
    assert 0.02 < is_weak.mean() < 0.7
    reasons = book.explain(NEW).to_frame()
    is_far = reasons.weak.str.contains("this row").to_numpy()
    gaps = np.abs(stated(book, NEW) - believed(book, NEW))
    assert is_far.any() and gaps[is_far].mean() > 2 * gaps[~is_far].mean()


@pytest.mark.slow
def test_rules_of_coin_flips_are_right_and_marked():
    rng = np.random.default_rng(0)
    coins = pd.DataFrame(rng.random((3000, 9)) < 0.5).add_prefix("coin")
    model = RuleClassifier(selector="search").fit(coins[:2000], coins.coin0[:2000])
    reasons = model.steer(hide="coin0").explain(coins[2000:]).to_frame()
    assert (reasons.prediction == coins.coin0[2000:]).mean() > 0.8
    assert reasons.weak.str.contains("low sufficiency").all()
