import json

import numpy as np
import pandas as pd
import pytest

from jaxlogic import InputError, RuleClassifier
from jaxlogic.analysis import monitor
from jaxlogic.analysis.differences import compare_counts
from tests.command_line import jaxlogic as run
from tests.tables import customers, reviews


def found(monitoring):
    return [(alarm.kind, alarm.name) for alarm in monitoring.alarms]


def test_the_index_is_the_usual_one():
    expected = (0.6 - 0.51) * np.log(0.6 / 0.51) + (0.4 - 0.49) * np.log(0.4 / 0.49)
    for old, new in ([5100, 4900], [6000, 4000]), ([5100, 2450, 2450], [6000, 2000, 2000]):
        psi, p_value = compare_counts(np.array(old), np.array(new))
        assert psi == pytest.approx(expected, rel=1e-3) and p_value < 1e-20


@pytest.mark.parametrize(
    ("rows", "batches"),
    [
        (200, 20),
        pytest.param(3000, 20, marks=pytest.mark.slow),
        pytest.param(100_000, 1, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("kind", ["model", pytest.param("regressor", marks=pytest.mark.slow)])
def test_batches_like_the_training_rows_pass(request, kind, rows, batches):
    model = request.getfixturevalue(kind)
    alarms = [monitor(model, customers(rows, 100 + at)[0]).alarms for at in range(batches)]
    assert sum(map(bool, alarms)) <= batches / 20, alarms


def test_a_moved_column_is_named_first(model):
    X = customers(2000, 5)[0]
    result = monitor(model, X.assign(spend=X.spend * 3))
    assert not result.passed and found(result)[0] == ("column", "spend")
    assert "spend" in result.alarms[0].change
    assert {name for kind, name in found(result) if kind == "column"} == {"spend"}
    assert [a.psi for a in result.alarms] == sorted((a.psi for a in result.alarms), reverse=True)


def test_gaps_and_unseen_values(model):
    X = customers(500, 5)[0]
    assert ("gaps", "age") in found(monitor(model, X.assign(age=np.nan)))
    result = monitor(model, X.assign(city=X.city.replace("Oslo", "Bergen")))
    assert any(a.kind == "unseen values" and "'Bergen'" in a.change for a in result.alarms)


def test_nine_points_more_of_one_decision(model):
    X = customers(20_000, 5)[0]
    leaves = model.predict(X) == "leaves"
    count = round(3000 * (leaves.mean() + 0.12))
    result = monitor(model, pd.concat([X[leaves][:count], X[~leaves][: 3000 - count]]))
    assert any(a.kind == "predictions" and "predicted leaves" in a.change for a in result.alarms)


def test_parts_give_what_the_whole_gives(model):
    X = customers(900, 5)[0].assign(member=True)
    parts = monitor(model, (X[at : at + 250] for at in range(0, 900, 250)))
    assert parts == monitor(model, X) and parts.rows == 900 and not parts.passed
    with pytest.raises(InputError, match="no rows"):
        monitor(model, iter([]))


def test_texts(reader):
    X = reviews(1000, 3)[0]
    assert monitor(reader, X).passed
    assert ("column", "text") in found(monitor(reader, X.assign(text=X.text + " refund")))


def test_the_command_exits_with_1_on_an_alarm(model, tmp_path):
    X = customers(600, 5)[0]
    model.save(tmp_path / "model")
    X.to_csv(tmp_path / "same.csv", index=False)
    X.assign(city="<i>Bergen").to_csv(tmp_path / "moved.csv", index=False)
    assert "no alarm" in run("monitor", tmp_path / "model", tmp_path / "same.csv").out.lower()
    words = ["monitor", tmp_path / "model", tmp_path / "moved.csv", "--json"]
    record = json.loads(run(*words, "--out", tmp_path / "page.html", code=1).out)
    assert not record["passed"] and record["alarms"][0]["name"] == "city"
    page = (tmp_path / "page.html").read_text()
    assert "&lt;i&gt;Bergen" in page and "<i>" not in page


def test_a_changed_column_is_named_once_with_its_level_its_rules_and_a_next_step(model, train):
    X = customers(2000, 5)[0]
    result = monitor(model, X.assign(age=(X.age + 25).mask(X.index < 300)))
    (alarm,) = (alarm for alarm in result.alarms if "age" in alarm.name)
    assert (alarm.kind, alarm.name) == ("gaps", "age") and alarm.next_step in str(result)
    assert alarm.before == pytest.approx(train[0].age.median(), abs=1)
    assert alarm.after == pytest.approx(X.age[300:].median() + 25, abs=1)
    assert len(alarm.rules) == 5 and all("age" in rule for rule in alarm.rules)


def test_gaps_that_became_zeros(model):
    X = customers(3000, 5)[0]
    alarm = monitor(model, X.fillna({"spend": 0})).alarms[0]
    assert (alarm.kind, alarm.name) == ("gaps", "spend") and "values are now 0" in alarm.change


@pytest.mark.parametrize("selector", [pytest.param("list", marks=pytest.mark.slow), "search"])
def test_a_rare_decision_that_doubles(selector):
    def payments(rows, share, seed):
        rng = np.random.default_rng(seed)
        amounts = rng.integers(5, 500, rows) + 2000 * (np.arange(rows) < share * rows)
        return pd.DataFrame({"amount": amounts, "tries": rng.integers(1, 4, rows)})

    X = payments(4000, 0.012, 0)
    model = RuleClassifier(selector=selector).fit(X, np.where(X.amount > 1000, "fraud", "fine"))
    assert monitor(model, payments(10_000, 0.012, 1)).passed
    (alarm,) = monitor(model, payments(10_000, 0.024, 1)).alarms
    assert alarm.change.startswith("predicted fraud: 1.") and alarm.change.endswith("2.4% now")


@pytest.mark.slow
def test_dates_that_move_on_are_no_alarm_but_earlier_ones_are_unless_ignored(train):
    y, X = (train[0].age < 35) & train[0].member, customers(1500, 5)[0]
    model = RuleClassifier(selector="search").fit(train[0], y)
    later = monitor(model, X.assign(signup=X.signup + pd.Timedelta(days=1000)))
    assert later.passed and "'signup' are later" in later.notes[0]
    earlier = X.assign(signup=X.signup - pd.Timedelta(days=1000))
    assert found(monitor(model, earlier)) == [("column", "signup")]
    assert monitor(model, earlier, ignore="signup").passed
    with pytest.raises(InputError, match="Did you mean 'signup'"):
        monitor(model, X, ignore=["sign_up"])
