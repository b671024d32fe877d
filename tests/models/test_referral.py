"""Decisions at a promised precision."""

import pickle
import runpy

import numpy as np
import pandas as pd
import pytest

from jaxlogic import DataWarning, InputError, analysis, load
from jaxlogic.analysis.sql import DIALECTS
from jaxlogic.data.design import Design
from jaxlogic.models.referring import certify
from tests.command_line import jaxlogic as run
from tests.databases import fetch, with_table
from tests.tables import customers


@pytest.fixture(scope="module")
def careful(model):
    return model.condense(20).with_referral(*customers(3000, 2), precision=0.85)


def test_the_promise_holds_for_each_class_on_new_rows_and_predictions_stay(careful, model):
    X, y = customers(8000, 3)
    frame, figures = careful.explain(X).to_frame(), careful.evaluate(X, y)
    decided = frame[~frame.referred]
    assert (
        (decided.prediction == y[decided.index]).groupby(decided.prediction).mean() > 0.85
    ).tolist() == [True] * 2
    assert (
        0.3 < figures["automated"] == pytest.approx(len(decided) / len(X)) and frame.referred.any()
    )
    assert figures["automated_precision"] == pytest.approx(
        (decided.prediction == y[decided.index]).mean()
    )
    assert (careful.predict(X) == model.condense(20).predict(X)).all()
    assert "referred" not in model.explain(X[:1])[0].to_record() and "REFER" in str(
        careful.explain(X[frame.referred])[0]
    )


def draws(rng, rows, together=1):
    """Figures that are five points too high. Rows of one group have the same figure and outcome."""
    stated = rng.uniform(0.7, 1, rows // together).round(2)
    return stated.repeat(together), (rng.random(len(stated)) < stated - 0.05).repeat(together)


@pytest.mark.parametrize("together", [1, 10])
def test_a_promise_is_false_no_more_often_than_it_says(together):
    rng, groups = np.random.default_rng(0), np.arange(3000) // together
    design = Design(size=3000, groups=None if together == 1 else groups)
    cut_offs = [certify(*draws(rng, 3000, together), design, 0.85, 0.1) for _ in range(40)]
    # The rows from a cut-off c on are right (1 + c) / 2 - 0.05 of the time, which is 0.85 at 0.8.
    found = np.array(cut_offs, float)
    assert (found < 0.79).mean() <= 0.1 and (
        found < (0.85 if together == 1 else 0.95)
    ).mean() > 0.25


def strange_rows(careful):
    X = customers(300, 4)[0].dropna(subset="spend")
    X = X[~careful.explain(X).to_frame().referred][:1]
    changes = {}, {"city": "Atlantis"}, {"spend": 1000 * X.spend + 1e6}, {"age": 3}, {"age": np.nan}
    return pd.concat([X.assign(**own) for own in changes], ignore_index=True)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_unfamiliar_rows_are_referred_in_python_and_in_sql(careful, dialect, tmp_path, request):
    X = pd.concat([strange_rows(careful), customers(200, 5)[0]], ignore_index=True)
    explained = pickle.loads(pickle.dumps(careful)).explain(X)
    referred = [reason.referred for reason in explained]
    assert referred[:5] == [False, True, True, True, True]
    assert "spend is far outside its range in training" in explained[2].weak
    query = analysis.export_scorer(careful, tmp_path / "s.sql", dialect=dialect)
    assert fetch(with_table(dialect, X, request), query).referred.tolist() == referred
    analysis.export_scorer(careful, tmp_path / "s.py")
    score = runpy.run_path(tmp_path / "s.py")["score"]
    assert [score(row)["referred"] for row in X.to_dict("records")] == referred


def test_a_class_with_too_few_rows_is_always_referred_and_told_how_many_it_needs(model, test):
    with pytest.warns(DataWarning, match="always referred.*at least 437 independent rows"):
        strict = model.with_referral(*test, precision=0.99)
    assert strict.referral_.cut_off.isna().all() and strict.referral_.rows.sum() >= 295
    assert (strict.evaluate(*test)["automated"], strict.evaluate(*test)["automated_precision"]) == (
        0,
        None,
    )


def test_training_rows_and_wrong_precisions_are_refused_and_a_change_ends_the_promise(
    model, careful, train, test
):
    mixed = [pd.concat([old[:150], new]) for old, new in zip(train, test, strict=True)]
    for own, rows in ((model, train), (model, mixed), (pickle.loads(pickle.dumps(careful)), train)):
        with pytest.raises(InputError, match="training rows"):
            own.with_referral(*rows)
    with pytest.raises(InputError, match="between 0 and 1"):
        model.with_referral(*test, precision=95)
    for change in (
        lambda m: m.steer(strike=1),
        lambda m: m.with_threshold(0.3),
        lambda m: m.recount(*train),
    ):
        with pytest.warns(DataWarning, match="ends the promise"):
            assert not hasattr(change(careful), "referral_")


def test_the_command_certifies_and_the_report_draws_it(model, tmp_path):
    X, y = customers(2000, 2)
    X.assign(churn=y).to_csv(tmp_path / "d.csv", index=False)
    model.condense(10).save(tmp_path / "a")
    assert (
        "by itself"
        in run(
            "steer", tmp_path / "a", tmp_path / "d.csv", "--precision", 0.8, "--out", tmp_path / "b"
        ).out
    )
    page = analysis.report(load(tmp_path / "b"), X[:300], y[:300])
    assert "Precision against the share" in page and "at least 80.0% of the decisions" in page


def test_the_command_refuses_the_file_that_a_saved_book_was_trained_on(train, tmp_path):
    data, book, out = tmp_path / "d.csv", tmp_path / "a", tmp_path / "b"
    train[0].assign(churn=train[1]).to_csv(data, index=False)
    printed = run("train", data, "--target", "churn", "--max-rules", 3, "--out", book).out
    assert "stand in no rule, but decide through the scorecard" in printed
    assert "training rows" in run("steer", book, data, "--precision", 0.8, "--out", out, code=2).err
    moved = data.rename(tmp_path / "moved.csv")
    assert (
        "training rows" in run("steer", book, moved, "--precision", 0.8, "--out", out, code=2).err
    )
