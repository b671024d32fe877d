"""Slices of any model's errors: planted faults are found, and noise gives none."""

import json
import sqlite3

import numpy as np
import pandas as pd
import pytest

from jaxlogic import DataWarning, InputError
from jaxlogic.analysis import slices
from jaxlogic.analysis.slicing import Excess
from jaxlogic.data.design import Design
from tests.command_line import jaxlogic as run
from tests.recount import Recount
from tests.tables import customers, days, reviews

X = customers(4000, 0)[0]
FAULTS = [
    ((X.age >= 60) & (X.city == "Oslo")).to_numpy(bool),
    (X.spend.isna() & X.member).to_numpy(),
    (X.signup < "2020-02-15").to_numpy(),
]
ERRORS = np.random.default_rng(7).random(len(X)) < np.where(np.any(FAULTS, axis=0), 0.7, 0.08)


def overlap(fault, members):
    marked = np.isin(np.arange(len(fault)), members)
    return (marked & fault).sum() / (marked | fault).sum()


@pytest.fixture(scope="module")
def found():
    return slices(X, ERRORS)


def test_each_planted_fault_is_found_once_and_the_worst_comes_first(found):
    assert len(found) == len(FAULTS) and found.share_of_excess.is_monotonic_decreasing
    for fault in FAULTS:
        assert max(overlap(fault, members) for members in found.members) > 0.8
    assert (found.p_value < 1e-4).all() and 0.3 < found.share_of_excess.sum() < 1


def test_every_figure_can_be_recounted_with_pandas_and_sql(found):
    X.to_sql("data", database := sqlite3.connect(":memory:"))
    for line in found.itertuples():
        covered = Recount(X)(line.atoms)
        assert np.flatnonzero(covered).tolist() == line.members.tolist()
        assert (line.rows, line.mean, line.others_mean) == pytest.approx(
            (covered.sum(), ERRORS[covered].mean(), ERRORS[~covered].mean())
        )
        assert database.execute(f"SELECT COUNT(*) FROM data WHERE {line.sql}").fetchone() == (
            line.rows,
        )
    worst = np.isin(np.arange(len(X)), found.members[0])
    assert found.share_of_excess[0] == pytest.approx(worst[ERRORS].mean() - worst[~ERRORS].mean())


def test_a_mesh_and_the_opposite_direction_give_the_same_slices(found):
    assert slices(X, ERRORS, settings={"devices": 4}).rule.tolist() == found.rule.tolist()
    low = slices(X, ~ERRORS, direction="low")
    assert len(low) == len(FAULTS) and (low["mean"] < low.others_mean).all()


def test_a_small_severe_fault_is_found_inside_a_large_mild_one():
    mild, severe = (X.age >= 45).to_numpy(), ((X.age >= 72) & X.member).to_numpy()
    losses = np.random.default_rng(1).normal(size=len(X)) + 0.8 * mild + 2 * severe
    members = slices(X, losses).members
    assert (
        len(members) == 2 and overlap(mild, members[0]) > 0.9 and overlap(severe, members[1]) > 0.8
    )


def test_noise_gives_no_slice():
    rng = np.random.default_rng(2)
    draws = [rng.permutation(ERRORS), rng.lognormal(0, 2, len(X)), rng.random(len(X)) < 0.01]
    draws += [-values.astype(float) for values in draws]
    assert [len(slices(X, values)) for values in draws] == [0] * 6


@pytest.mark.parametrize("draw", ["rare", "common", "skewed", "grouped"])
def test_the_p_value_of_a_fixed_slice_is_seldom_small_on_noise(draw):
    rng, members, groups = np.random.default_rng(0), np.arange(400) < 30, np.arange(400) // 5
    draws = {
        "rare": lambda: rng.random(400) < 0.03,
        "common": lambda: rng.random(400) < 0.97,
        "skewed": lambda: rng.lognormal(0, 2, 400),
        "grouped": lambda: rng.normal(size=80)[groups],
    }
    design = Design(size=len(groups), groups=groups if draw == "grouped" else None)
    p_values = [Excess(draws[draw]() * 1.0, design).p_value(members, []) for _ in range(500)]
    assert np.mean(np.less(p_values, 0.05)) <= 0.06


def test_the_luck_of_a_few_days_is_no_slice_once_days_are_groups():
    flights, late, day = days(0)
    assert slices(flights, late).rule.str.contains("pressure|wind|heat").any()
    by_day = slices(flights, late, groups=day)
    assert len(by_day) and not by_day.rule.str.contains("pressure|wind|heat").any()


def test_weights_decide_the_means_and_zero_or_a_gap_leaves_a_row_out():
    weights = np.where(FAULTS[0], 0, np.random.default_rng(3).uniform(0.5, 2, len(X)))
    values = pd.Series(ERRORS, dtype="boolean").mask(FAULTS[1])
    with pytest.warns(DataWarning, match=f"missing in {FAULTS[1].sum()} row"):
        (line,) = slices(X, values, sample_weight=weights).itertuples()
    assert overlap(FAULTS[2] & ~FAULTS[0] & ~FAULTS[1], line.members) > 0.8
    assert line.mean == pytest.approx(
        np.average(ERRORS[line.members], weights=weights[line.members])
    )


def test_words_are_conditions_that_sql_can_count(tmp_path):
    texts = reviews(1500, 0)[0].text
    errors = np.random.default_rng(9).random(1500) < np.where(
        texts.str.contains("refund"), 0.6, 0.1
    )
    line = slices(texts.tolist(), errors, sql_table=tmp_path / "t.db").iloc[0]
    assert line.rule == 'text contains "refund"'
    query = f"SELECT COUNT(*) FROM data WHERE {line.sql}"
    assert sqlite3.connect(tmp_path / "t.db").execute(query).fetchone() == (line.rows,)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (ERRORS[:-1], {}, r"shape \(3999,\), but X has 4,000 rows"),
        ("age", {}, "Pass the column"),
        (X.city, {}, "numbers or booleans"),
        (np.full(4000, np.nan), {}, "no number at all"),
        (np.where(ERRORS, np.inf, 0), {}, "infinite"),
        (ERRORS, {"direction": "lo"}, "Did you mean 'low'"),
        (ERRORS, {"max_slices": 0}, "max_slices"),
        (ERRORS, {"alpha": 5}, "alpha"),
    ],
)
def test_bad_input_names_the_cure(values, options, message):
    with pytest.raises(InputError, match=message):
        slices(X, values, **options)


def test_constant_values_and_few_rows_get_a_note_and_an_empty_table(found):
    for rows, values, note in (X, np.ones(4000), "1 in every row"), (X[:5], range(5), "too few"):
        with pytest.warns(DataWarning, match=note):
            empty = slices(rows, list(values))
        assert empty.empty and list(empty) == list(found)


@pytest.fixture
def scored(tmp_path):
    """A model that misses the positives of the first fault, and flags the negatives of the second."""
    rng = np.random.default_rng(4)
    y = rng.random(len(X)) < 0.4
    flagged = np.where(rng.random(len(X)) < 0.05, ~y, y) & ~FAULTS[0] | FAULTS[1]
    table = X.assign(y=np.where(y, "yes", "no"), label=np.where(flagged, "Yes", "No"))
    table = table.assign(p=np.where(flagged, 0.4, 0.1), cost=rng.normal(100, 5, len(X)).round(1))
    table.assign(guess=100.5 - 20 * FAULTS[2]).to_csv(tmp_path / "scored.csv", index=False)
    return tmp_path / "scored.csv"


@pytest.mark.parametrize(
    ("words", "column"),
    [
        ("--target y --prediction label --of false-negatives", "city"),
        ("--target y --prediction p --threshold 0.3 --of false-positives", "spend"),
        ("--target cost --prediction guess --of residuals", "signup"),
    ],
)
def test_the_command_reads_labels_scores_and_numbers(words, column, scored):
    others = {"y", "label", "p", "cost", "guess"} - set(words.split())
    dropped = [f"--drop={name}" for name in others]
    found = json.loads(run("slices", scored, *words.split(), *dropped, "--json").out)["slices"]
    assert column in found[0]["rule"] and found[0]["share_of_excess"] > 0.2


def test_the_command_says_where_two_files_differ(tmp_path):
    old, new = customers(2000, 1)[0], customers(2000, 2)[0]
    new.loc[new.age >= 60, "spend"] = np.nan
    old.to_parquet(tmp_path / "old.parquet")
    new[new.columns[::-1]].to_csv(tmp_path / "new.csv", index=False)
    words = "slices", tmp_path / "new.csv", "--against", tmp_path / "old.parquet"
    printed = run(*words, "--out", tmp_path / "slices.csv").out
    assert "1. spend is missing AND age >= " in printed
    assert pd.read_csv(tmp_path / "slices.csv")["mean"][0] > 0.85
    assert "would replace the data" in run(*words, "--out", tmp_path / "new.csv", code=2).err
    assert "or else --against" in run("slices", tmp_path / "new.csv", code=2).err


def test_one_outlier_neither_hides_nor_splits_a_slice():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.integers(0, 999, 5000)})
    errors = np.abs(rng.normal(size=5000)) * np.where(X.x >= 750, 5, 1)
    errors[X.x.argmin()] = 9999
    (atoms,) = slices(X, errors).atoms
    assert [(atom["op"], atom["value"]) for atom in atoms] == [(">=", pytest.approx(750, abs=10))]
