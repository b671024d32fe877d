"""Weights and groups, before any model: their checks, their splits, and what they do to a mean."""

import numpy as np
import pandas as pd
import pytest

from jaxlogic import InputError
from jaxlogic.data.adult import TARGET, load_adult
from jaxlogic.data.design import Design, as_group_labels, as_weights, is_rate, summarise
from jaxlogic.data.kinds import Declared, find_schema
from jaxlogic.data.repeats import block_notes
from jaxlogic.data.splits import deal_folds, hold_out_groups, hold_out_latest
from tests.tables import claims, customers, days


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1], r"negative in 1 row\(s\), first in row 1"),
        ([1, 1, np.nan], r"missing \(NaN\) in 1 row\(s\), first in row 2"),
        (pd.Series([1, None, 1], dtype="Int64"), "missing"),
        ([np.inf, 1, 1], "infinite"),
        ([0, 0, 0], "zero in every row"),
        ([1, 1], r"shape \(2,\), but X has 3 rows"),
        (np.ones((3, 1)), "one value for each row"),
        (["a", "b", "c"], "must hold numbers"),
        ("weight", "Pass the column"),
    ],
)
def test_bad_weights_are_refused_by_name(weights, message):
    with pytest.raises(InputError, match=message):
        as_weights(weights, 3)


def test_only_a_quotient_of_whole_events_is_called_a_rate():
    weights = np.array([10.0, 30.0, 20.0])
    assert is_rate(np.array([1, 2, 0]) / weights, weights)
    assert not is_rate(np.array([4.5, 3.1, 2.0]), weights)


def test_a_missing_group_is_refused_and_labels_of_two_types_stay_apart():
    with pytest.raises(InputError, match="groups is missing in 1 row"):
        as_group_labels(["a", None], 2)
    assert len(set(as_group_labels([1, "1"], 2))) == 2


def test_the_effective_rows_are_kishs_and_do_not_depend_on_the_unit():
    values, weights = np.array([0, 1, 0, 1] * 10), np.array([1.0, 1, 3, 3] * 10)
    for unit in (1, 1e-200, 1e300):
        found = summarise(values, Design(size=len(values), weights=unit * weights))
        assert found.effective_rows[0] == pytest.approx(80**2 / 200)
        assert (found.mean[0], found.weight[0]) == pytest.approx((0.5, 80 * unit))


def test_copies_count_once_and_unrelated_groups_cost_little():
    rng, groups = np.random.default_rng(0), np.arange(4000) // 4
    for values, expected in ((rng.normal(size=1000)[groups], 1000), (rng.normal(size=4000), 4000)):
        design = Design(size=len(groups), groups=groups).measured_on(values)
        assert 4000 / design.effect == pytest.approx(expected, rel=0.1)
        assert summarise(values, design).effective_rows[0] == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("kind", ["groups", "weights", "heavy outcomes", "exposure"])
def test_the_error_of_a_mean_is_that_over_repeated_samples(kind):
    rng, means, errors = np.random.default_rng(0), [], []
    for _ in range(400):
        weights, groups, values = rng.lognormal(0, 0.7, 600), None, rng.normal(size=600)
        if kind == "groups":
            groups = rng.integers(40, size=600)
            values += rng.normal(size=40)[groups]
        elif kind == "heavy outcomes":
            values = (rng.random(600) < 0.1).astype(float)
            weights = 1 + 4 * values
        elif kind == "exposure":
            values = rng.poisson(0.3 * weights) / weights
        found = summarise(
            values, Design(size=len(values), weights=weights, groups=groups).measured_on(values)
        )
        means.append(found.mean[0])
        errors.append(found.noise[0] / found.effective_rows[0] ** 0.5)
    assert np.mean(errors) == pytest.approx(np.std(means), rel=0.13)


@pytest.mark.parametrize("count", [2, 5, 60, 700])
def test_no_split_parts_a_group_or_loses_a_class(count):
    rng = np.random.default_rng(count)
    groups, classes = rng.permutation(np.arange(2100) % count), rng.integers(2, size=2100)
    classes[np.flatnonzero(groups == 1)[:2]] = 2  # A class that only one group has.
    for seed in range(20):
        held, folds = (
            hold_out_groups(classes, groups, 0.2, seed),
            deal_folds(classes, groups, 5, seed),
        )
        assert not set(groups[held]) & set(groups[~held]) and set(classes[~held]) == {0, 1, 2}
        assert count < 60 or held.mean() == pytest.approx(0.2, abs=0.02)
        assert pd.Series(folds).groupby(groups).nunique().max() == 1
        assert set(folds[groups == 1]) == {-1}


def test_a_group_with_most_of_the_rows_is_never_held_out():
    groups = np.maximum(np.arange(1000) - 900, 0) // 10
    held = [hold_out_groups(np.zeros(1000, int), groups, 0.2, seed) for seed in range(20)]
    assert all(0 < mask.sum() < 100 for mask in held)


def test_the_latest_rows_are_held_out_with_their_ties_and_their_groups():
    times = np.array([5, 1, 2, 3, 4, 4, 4, 2, 1, 3])
    assert times[hold_out_latest(times, None, 0.35)].tolist() == [5, 4, 4, 4]
    groups = np.array([0, 1, 2, 3, 1, 4, 4, 2, 5, 3])
    assert groups[hold_out_latest(times, groups, 0.3)].tolist() == [0, 4, 4]


def notes_on(frame):
    return list(block_notes(find_schema(frame, Declared())[0].read(frame)))


def visits():
    rng = np.random.default_rng(1)
    people = customers(300, 0)[0][["age", "city", "member"]].assign(town=rng.integers(40, size=300))
    return people.loc[people.index.repeat(5)].assign(basket=rng.random(1500))


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(("frame", "column"), [(days(0)[0], "'wind'"), (visits(), "'age'")])
def test_columns_that_move_in_blocks_get_one_note(frame, column, shuffled):
    (note,) = notes_on(frame.sample(frac=1, random_state=0) if shuffled else frame)
    assert column in note and "groups" in note and "'hour'" not in note and "'basket'" not in note


def test_independent_rows_get_no_note_however_they_are_sorted_or_derived():
    X = customers(3000, 0)[0]
    derived = X.assign(months=12 * X.age, decade=X.age // 10, adult=X.age > 30)
    services = pd.DataFrame(np.random.default_rng(0).random((3000, 4)) < 0.5, columns=[*"abcd"])
    priced = services.assign(age=X.age, price=services @ [80, 40, 20, 10] + X.age % 7)
    adult = load_adult()["train"].drop(columns=TARGET)
    for frame in (
        X,
        X.sort_values(["city", "member", "age"]),
        derived,
        priced,
        claims(3000, 0)[0],
        adult,
    ):
        assert notes_on(frame) == []
