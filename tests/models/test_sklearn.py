import pickle

import jax
import numpy as np
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimators_overwrite_params,
    check_estimators_pickle,
    check_fit_idempotent,
    parametrize_with_checks,
)

from jaxlogic import RuleClassifier, RuleRegressor


# Networks would be compiled anew for each table, so they get only the next test's checks.
@parametrize_with_checks(
    [
        RuleClassifier(selector="search", backbone=DecisionTreeClassifier(random_state=0)),
        RuleRegressor(selector="search", backbone=DecisionTreeRegressor(random_state=0)),
    ]
)
def test_scikit_learn_checks(estimator, check):
    if check.func.__name__ == "check_sample_weight_equivalence_on_dense_data":
        pytest.skip("A weight of 3 is not three rows: supports go by the rows that there are.")
    check(estimator)


@pytest.mark.slow
@pytest.mark.parametrize(
    "check", [check_fit_idempotent, check_estimators_pickle, check_estimators_overwrite_params]
)
def test_scikit_learn_checks_of_the_generator(check):
    check("RuleClassifier", RuleClassifier())


def test_column_names_are_checked_as_scikit_learn_does():
    check_dataframe_column_names_consistency("RuleClassifier", RuleClassifier(selector="search"))


@pytest.mark.slow
def test_pipeline_in_a_grid_search(train):
    steps = [("pick", FunctionTransformer()), ("rules", RuleClassifier(selector="search"))]
    search = GridSearchCV(Pipeline(steps), {"rules__min_support": [20, 590]}, cv=2).fit(*train)
    assert search.best_params_ == {"rules__min_support": 20}


@pytest.mark.slow
def test_weights_and_groups_are_routed(train):
    (X, y), weights, groups = train, 1.0 + np.arange(1200) % 3, np.arange(1200) // 4
    with sklearn.config_context(enable_metadata_routing=True):
        model = RuleClassifier(selector="list", max_rules=5).set_score_request(sample_weight=True)
        found = cross_validate(
            model.set_fit_request(sample_weight=True, groups=True),
            X,
            y,
            cv=GroupKFold(2),
            params={"sample_weight": weights, "groups": groups},
            return_estimator=True,
            return_indices=True,
        )
    for fitted, rows in zip(found["estimator"], found["indices"]["train"], strict=True):
        empty = fitted.condense(1).book_.iloc[0]
        assert (empty.weight, empty.groups) == (weights[rows].sum(), 150)


@pytest.mark.slow
def test_cross_validation_in_two_processes(train):
    scores = cross_val_score(
        RuleClassifier(selector="search"), *train, cv=2, n_jobs=2, scoring="roc_auc"
    )
    assert scores.min() > 0.78


def test_a_used_model_pickles(model, test):
    before = model.explain(test[0]).to_records()
    assert pickle.loads(pickle.dumps(model)).explain(test[0]).to_records() == before


def test_the_same_seed_gives_the_same_model(model, train, test):
    again = RuleClassifier().fit(*train)
    np.testing.assert_array_equal(again.predict_proba(test[0]), model.predict_proba(test[0]))


@pytest.mark.parametrize("rows", [1, 7, 33, 299])
def test_a_new_batch_size_compiles_nothing(model, test, rows, caplog):
    model.explain(test[0])
    with jax.log_compiles():
        model.explain(test[0][:rows])
        assert not caplog.records
        jax.jit(lambda x: x + rows)(1)
    assert caplog.records, "the log must be able to show a compilation"
