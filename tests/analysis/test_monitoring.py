import json

import numpy as np
import pandas as pd
import pytest

from jaxlogic import InputError
from jaxlogic.analysis import monitor
from jaxlogic.analysis.monitoring.shifts import compare_bins, compare_shares
from tests.command_line import jaxlogic as run
from tests.tables import customers, reviews


def found(monitoring):
    return [(alarm.kind, alarm.name) for alarm in monitoring.alarms]


def test_the_index_is_the_usual_one():
    expected = (0.6 - 0.51) * np.log(0.6 / 0.51) + (0.4 - 0.49) * np.log(0.4 / 0.49)
    assert compare_shares(5100, 10_000, 6000, 10_000).psi == pytest.approx(expected, rel=1e-3)
    bins = compare_bins(np.array([5100, 4900]), np.array([6000, 4000]))
    assert bins.psi == pytest.approx(expected, rel=1e-3) and bins.p_value < 1e-20


@pytest.mark.parametrize(("rows", "batches"), [(200, 40), (3000, 20), (100_000, 1)])
@pytest.mark.parametrize("kind", ["model", "regressor"])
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
