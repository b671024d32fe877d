"""A scorecard: nothing else decides, its sums can be redone by hand, and every change fits it again."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from jaxlogic import InputError, RuleClassifier, RuleRegressor
from tests.tables import claims

X, COSTS, ADMITTED = claims(1200, 0)
NEW = claims(400, 1)[0]
DIRECTIONS = {"age": 1, "visits": 1, "score": 1}


@pytest.fixture(scope="module")
def book():
    return RuleRegressor(max_rules=8, monotone=DIRECTIONS).fit(X, COSTS)


@pytest.fixture(scope="module")
def books(book):
    """The network of the second still reads the columns that are hidden."""
    return book, book.steer(hide=["plan", "visits"]), book.steer(ban="smoker")


def points_of(model, rows):
    return np.array([reason.points for reason in model.explain(rows)])


def printed(model):
    return " ".join([*model.book_.rule, *model.scorecard_.term])


@given(st.integers(0, 2), st.integers(0, 1000))
@settings(max_examples=15)
def test_a_column_in_no_rule_and_no_term_changes_no_prediction(books, at, seed):
    model = books[at]
    unprinted = [name for name in X if name not in printed(model)]
    assert {*unprinted} >= [set(), {"plan", "visits"}, {"smoker"}][at]
    changed = NEW.assign(**claims(400, seed)[0][unprinted])
    np.testing.assert_array_equal(model.predict(changed), model.predict(NEW))


def test_with_the_backbone_as_chooser_a_hidden_column_does_move_predictions(books):
    model = books[1].condense(8, chooser="backbone")
    assert (
        not hasattr(model, "scorecard_") and model.get_params()["settings__chooser"] == "backbone"
    )
    with pytest.warns(match="network still reads"):
        assert (model.predict(NEW.assign(visits=9)) != model.predict(NEW)).any()
    with pytest.raises(InputError, match="Only a book with a scorecard"):
        model.explain(NEW, details="choice")


def holds(text):
    """A printed term or rule on the new rows, by pandas alone."""
    if text.startswith("("):
        return np.ones(len(NEW), bool)
    names = {plan: plan for plan in X.plan}
    query = (
        text.replace(" AND ", " and ").replace(" = ", " == ").replace("{", "[").replace("}", "]")
    )
    return NEW.eval(query, resolvers=[names], engine="python").to_numpy()


def test_the_printed_tables_give_every_rows_score_and_rule(book):
    card, rules, explained = book.scorecard_, book.book_, book.explain(NEW, details="choice")
    points = sum(holds(term) * own for term, own in zip(card.term, card.points, strict=True))
    sums = np.where(
        [*map(holds, rules.rule)],
        np.abs(points - rules[["points"]].to_numpy()) + rules[["charge"]].to_numpy(),
        np.inf,
    )
    frame = book.explain(NEW).to_frame()
    assert points_of(book, NEW).tolist() == points.tolist() and 5 < len(card) <= 101
    assert frame.rule_id.tolist() == rules.rule_id[sums.argmin(axis=0)].tolist()
    np.testing.assert_allclose(frame.score, np.exp(points / 100))
    np.testing.assert_allclose(
        np.exp(rules.points / 100) * book.factors_, rules.prediction, rtol=0.006
    )
    for row, reason in enumerate(explained[:50]):
        assert sum(term["points"] for term in reason.choice["terms"]) == reason.points
        assert [rule["sum"] for rule in reason.choice["rules"]] == sorted(
            filter(np.isfinite, sums[:, row])
        )
        assert reason.choice["rules"][0][
            "rule_id"
        ] == reason.rule_id and f"Won  rule {reason.rule_id}," in str(reason)


@pytest.mark.parametrize("name", DIRECTIONS)
def test_the_score_is_monotone_even_after_a_recount_on_rows_that_say_otherwise(book, name):
    with pytest.warns():
        against = book.recount(X.assign(**{name: X[name].max() + X[name].min() - X[name]}), COSTS)
    for model in (book, against):
        values = np.unique(X[name])[:: 1 + X[name].nunique() // 12]
        points = [points_of(model, NEW.assign(**{name: value})) for value in values]
        assert (np.diff(points, axis=0) >= 0).all() and (
            model is against or np.diff(points, axis=0).any()
        )


def test_reasons_are_true_of_the_row_and_name_what_moved_it_most(book):
    explained = book.explain(NEW, details="reasons")
    for row, reason in enumerate(explained[:60]):
        assert all(holds(own["condition"])[row] and own["weight"] > 0 for own in reason.reasons)
    extreme = (
        X.median(numeric_only=True)
        .to_frame()
        .T.assign(plan="plus", smoker=False, score=3.0)[X.columns]
    )
    first = book.explain(extreme, details="reasons", phrases={"score": {"high": "A high score"}})[
        0
    ].reasons[0]
    assert first["text"] == "A high score" and first["weight"] > 50


def test_a_struck_rule_leaves_the_card_too():
    book = RuleRegressor(max_rules=8, max_length=1).fit(X, COSTS)
    both = book.book_[book.book_.rule.isin(book.scorecard_.term)]
    struck = book.steer(strike=int(both.rule_id.iloc[0]))
    assert both.rule.iloc[0] not in {*struck.scorecard_.term}
    before, after = (points_of(model, NEW) for model in (book, struck))
    assert np.corrcoef(before, after)[0, 1] > 0.95


def loans(slopes, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(1200, 2)).round(2), columns=["debt", "rate"])
    return X, rng.logistic(size=1200) < X @ np.array(slopes)


def test_a_recount_learns_from_labels_that_have_changed_and_keeps_what_has_not():
    book = RuleClassifier(max_rules=20).fit(*loans((2, 1), 0))
    new, y = loans((-2, -1), 2)
    turned = book.recount(*loans((-2, -1), 1))
    assert roc_auc_score(y, turned.predict_proba(new)[:, 1]) > 0.82
    assert turned.evaluate(new, y)["backbone_roc_auc"] > 0.84
    same = book.recount(*loans((2, 1), 1))
    before, after = (points_of(model, new) for model in (book, same))
    assert np.corrcoef(before, after)[0, 1] > 0.98


def test_a_list_does_not_give_one_reason_to_rows_whose_figures_differ_widely(book):
    explained = book.condense(12, selector="list").explain(NEW, details="reasons")
    said = pd.Series([e.prediction for e in explained]).groupby([str(e.reasons) for e in explained])
    assert (said.max() < 2 * said.min()).all()
    assert all(e.reasons[0]["condition"] in e.rule for e in explained if e.atoms)
