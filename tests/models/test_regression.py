import json

import numpy as np
import pandas as pd
import pytest

from jaxlogic import InputError, RuleClassifier, RuleRegressor, load
from tests.command_line import jaxlogic
from tests.recount import check_promises
from tests.tables import bills


def test_promises_hold_and_the_spread_matches_the_error(regressor, train, test):
    check_promises(regressor, train[0], bills(train[0]), test[0])
    figures = regressor.evaluate(test[0], bills(test[0]))
    assert figures["r2"] > 0.88
    assert figures["spread_ratio"] == pytest.approx(1, abs=0.2)
    assert figures["r2"] == pytest.approx(regressor.score(test[0], bills(test[0])))


def test_a_saved_regressor_is_the_same(regressor, test, tmp_path):
    regressor.save(tmp_path / "m")
    assert (
        load(tmp_path / "m").explain(test[0]).to_records()
        == regressor.explain(test[0]).to_records()
    )
    with pytest.raises(InputError, match="holds a regression model"):
        RuleClassifier.load(tmp_path / "m")


@pytest.mark.parametrize("y", [[7.0] * 16, [1e12, 1e12 + 1] * 8, [-1e-9, 3e-9] * 8])
def test_constant_huge_and_tiny_targets(y):
    X = pd.DataFrame({"x": [0, 1] * 8})
    predictions = RuleRegressor(selector="search").fit(X, y).predict(X)
    assert np.abs(predictions - y).max() <= 0.1 * np.ptp(y)


@pytest.mark.slow
def test_the_task_follows_the_target_and_can_be_set(train, tmp_path):
    train[0].assign(bill=bills(train[0]), size=train[0].age // 20).to_csv(
        tmp_path / "d.csv", index=False
    )

    def figures(*words):
        jaxlogic(
            "train", tmp_path / "d.csv", "--out", tmp_path / "m", "--set", "selector=search", *words
        )
        return json.loads(jaxlogic("eval", tmp_path / "m", "--json").out)

    assert figures("--target", "size")["accuracy"] > 0.9
    assert figures("--target", "size", "--task", "regression")["r2"] > 0.9
    assert figures("--target", "bill")["r2"] > 0.85
    assert "and spread" in jaxlogic("explain", tmp_path / "m", tmp_path / "d.csv", "--show", 1).out
