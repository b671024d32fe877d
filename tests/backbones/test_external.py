"""Any scikit-learn style model as the backbone."""

import pickle

import jax
import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from jaxlogic import InputError, RuleClassifier, RuleRegressor, analysis, load
from tests.recount import check_promises
from tests.tables import bills, reviews


def pipeline():
    columns = (
        (OneHotEncoder(handle_unknown="ignore"), ["city"]),
        (StandardScaler(), ["age", "member"]),
    )
    return make_pipeline(make_column_transformer(*columns), LogisticRegression())


def test_a_fitted_model_is_used_as_it_is_and_asked_for_again(train, test, tmp_path):
    own = pipeline().fit(*train)
    before = own.predict_proba(test[0])
    model = RuleClassifier(backbone=own, selector="search").fit(*train)
    records = check_promises(model, *train, test[0])
    np.testing.assert_allclose(model.backbone_proba(test[0]), before, atol=1e-6)
    assert model.backbone_ is own and (model.predict(test[0]) == own.predict(test[0])).mean() > 0.97
    model.save(tmp_path / "m")
    assert not any(
        b"sklearn" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()
    )
    for code in ([], [pipeline()]):
        with pytest.raises(InputError, match=r"fitted backbone 'Pipeline'.*backbone_"):
            load(tmp_path / "m", code)
    for again in (load(tmp_path / "m", code=[own]), pickle.loads(pickle.dumps(model))):
        assert again.explain(test[0]).to_records() == records
    served = jax.export.deserialize(analysis.export_function(model, with_rows=True))
    supports = served.call(*analysis.function_inputs(model, test[0]))["support"]
    assert supports.tolist() == [record["support"] for record in records]


def test_the_beliefs_of_an_unfitted_model_are_out_of_fold():
    rng = np.random.default_rng(0)
    X, y, own = rng.random((300, 2)), rng.integers(2, size=300), KNeighborsClassifier(1)
    y[0] = 2  # A class of one row.
    model = RuleClassifier(selector="search", backbone=own).fit(X, y)
    index = model._fitted.index
    assert (model.backbone_.predict(X) == y).all() and not hasattr(own, "classes_")
    assert (index.beliefs[index.slots].argmax(axis=1) == y).mean() == pytest.approx(0.5, abs=0.1)


def test_boosted_trees_get_strings_as_categories_also_in_details_and_after_a_ban(train, test):
    X, new = (part[0].drop(columns="signup") for part in (train, test))
    trees = HistGradientBoostingClassifier(max_iter=30, max_depth=3)
    model = RuleClassifier(selector="search", backbone=trees).fit(X, train[1])
    assert model.backbone_.is_categorical_.tolist() == [False, False, True, False]
    figures = model.evaluate(new, test[1])
    assert figures["roc_auc"] > figures["backbone_roc_auc"] - 0.01 > 0.75
    assert "city" in {
        r.change.column for r in model.explain(new[:60], details="change") if r.change
    }
    blind = model.steer(ban="city", data=X[::-1])
    np.testing.assert_array_equal(
        *(blind.backbone_proba(new.assign(city=c)) for c in ("Oslo", "O'Neil"))
    )
    regressor = RuleRegressor(
        selector="search", backbone=HistGradientBoostingRegressor(max_iter=40)
    )
    regressor.fit(X, bills(X))
    assert regressor.score(new, bills(new)) > 0.9
    assert np.abs(regressor.backbone_predict(new) - bills(new)).mean() < 12


def test_a_text_pipeline_gets_a_list_of_texts():
    (X, y), (new, labels) = reviews(800, 0), reviews(200, 1)
    words = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression(C=10))
    model = RuleClassifier(selector="search", backbone=words).fit(list(X.text), y)
    assert model.score(list(new.text), labels) > 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda X, y: {"backbone": SVC()}, "no predict_proba"),
        (lambda X, y: {"backbone": LinearRegression()}, "use RuleRegressor"),
        (lambda X, y: {"backbone": LogisticRegression()}, "(?s)failed in fit.*Pipeline"),
        (lambda X, y: {"backbone": LogisticRegression}, "is no backbone"),
        (lambda X, y: {"backbone": pipeline().fit(X, y == "stays")}, "predicts the classes False"),
        (lambda X, y: {"backbone": pipeline(), "preset": "paper"}, "generator.objective=cost"),
    ],
)
def test_an_unsuitable_model_names_the_cure(arguments, message, train):
    with pytest.raises(InputError, match=message):
        RuleClassifier(**arguments(*train)).fit(*train)
