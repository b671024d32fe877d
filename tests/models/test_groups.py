"""The rows of one person or one day are not independent witnesses."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from jaxlogic import DataWarning, InputError, RuleClassifier, analysis, atoms
from jaxlogic.atoms import bits
from jaxlogic.functional.priors import GroupFloor
from tests.recount import check_promises
from tests.tables import days


def shops(seed):
    """Thirty shops. Size matters, and the two largest are worse still."""
    rng = np.random.default_rng(seed)
    shop = np.repeat(np.arange(30), 60)
    X = pd.DataFrame({"size": 10 * shop + 10, "hour": rng.integers(8, 20, len(shop))})
    odds = 3 * (shop >= 15) + 3 * (shop >= 28) + 0.3 * (X.hour - 14) - 2.5
    return X, rng.logistic(size=len(shop)) < odds, pd.Series(shop, name="shop")


@pytest.fixture(scope="module")
def flights():
    X, y, day = days(0, rows=30)
    return RuleClassifier(selector="search").fit(X, y, groups=day)


@pytest.fixture(scope="module")
def retail():
    X, y, shop = shops(0)
    return RuleClassifier(selector="search", min_support=30).fit(X, y, groups=shop)


def test_weather_that_only_marks_out_days_is_no_reason_and_intervals_hold_on_other_days(flights):
    assert set(flights.column_kinds_) == {"hour"}
    found = flights.rules(*days(1, count=3000, rows=2)[:2])
    assert found.observed.between(found.interval_low, found.interval_high).all()
    assert (found.effective_rows < found.support / 2).all()
    assert "training rows that match, in 60 groups by day (95%" in str(
        flights.explain(days(0)[0])[0]
    )


def test_weather_that_matters_is_kept():
    X, y, day = days(0)
    assert "wind" in {atom.column for atom in atoms.find_atoms(X, y | (X.wind > 0.5), groups=day)}


def test_without_groups_the_blocks_are_pointed_out_once():
    with pytest.warns(DataWarning) as notes:
        RuleClassifier(selector="search").fit(*days(0, rows=30)[:2])
    assert sum("repeat together in blocks" in str(note.message) for note in notes) == 1


@pytest.mark.parametrize(
    "form", ["search", pytest.param("generator", marks=pytest.mark.slow), "book", "list"]
)
def test_a_rule_needs_enough_groups(form, retail):
    X, y, shop = shops(0)
    if form == "generator":
        retail = RuleClassifier(min_support=30).fit(X, y, groups=shop)
    elif form != "search":
        retail = retail.condense(15, selector="list" if form == "list" else None)
    assert retail.min_groups_ == 5
    check_promises(retail, X, y, X[::7], groups=shop)


def test_with_a_lower_floor_the_two_largest_shops_do_get_a_rule():
    X, y, shop = shops(0)
    model = RuleClassifier(selector="search", min_support=30, settings={"min_groups": 1})
    assert model.fit(X, y, groups=shop).rules(X).groups.min() < 5
    with pytest.raises(InputError, match="min_groups is 20, but the rows have 3 groups"):
        model.set_params(settings={"min_groups": 20}).fit(X, y, groups=shop % 3)
    with pytest.raises(InputError, match="All training rows are in one group"):
        model.fit(X, y, groups=0 * shop)


def test_bit_positions_count_the_groups_of_every_atom(retail):
    fitted = retail._fitted
    singles = np.arange(len(fitted.pool), dtype=np.int32)[:, None]
    exact, packed = (
        fitted.counter.group_counts(singles),
        fitted.index.packed_by_group(60)[: len(singles)],
    )
    assert bits.unpack(np.bitwise_or.reduce(packed, axis=1)[:, None]).sum(axis=1).tolist() == [
        *exact
    ]
    assert GroupFloor(packed, 5).is_met(jnp.asarray(packed)).tolist() == (exact >= 5).tolist()
    assert exact.min() < 5


def test_a_recount_on_few_groups_gives_no_thin_rule(retail):
    X, y, shop = shops(1)
    merged = shop.where(shop < 15, 15)  # All the large shops are now one.
    with pytest.warns(DataWarning, match="now cover fewer than 4 groups. They are given to no row"):
        again = retail.condense(15).recount(X, y, groups=merged)
    check_promises(again, X, y, X[::7], groups=merged, lean=False)


@pytest.mark.slow
def test_other_days_pass_the_audit_only_with_their_groups(flights):
    batches = [days(seed, count=12, rows=150) for seed in range(1, 21)]
    failed = [analysis.audit(flights, X, y, groups=day).passed is False for X, y, day in batches]
    assert sum(failed) <= 2
    as_independent = RuleClassifier(selector="search").fit(days(0)[0][["hour"]], days(0)[1])
    assert sum(not analysis.audit(as_independent, X[["hour"]], y).passed for X, y, _ in batches) > 8
    X, y, day = days(1, count=200, rows=10)
    assert analysis.audit(flights, X, y | (X.hour < 10), groups=day).passed is False
    with pytest.warns(DataWarning, match="unknown which belong together"):
        analysis.audit(flights, X, y)


@pytest.mark.slow
def test_the_monitor_discounts_a_column_only_as_far_as_it_moves_with_the_groups(retail):
    def batch(seed):
        X, _, shop = shops(seed)
        is_drawn = shop.isin(np.random.default_rng(seed).choice(30, 6, replace=False))
        return X[is_drawn], shop[is_drawn]

    batches = [*map(batch, range(1, 21))]
    assert all(analysis.monitor(retail, X, groups=shop).passed for X, shop in batches)
    assert all(analysis.monitor(retail, X).passed for X, _ in batches)
    X, shop = batches[0]
    (alarm,) = analysis.monitor(retail, X.assign(hour=X.hour + 3), groups=shop).alarms
    assert alarm.name == "hour"
    with pytest.raises(InputError, match="but X has 360 rows"):
        analysis.monitor(retail, X, groups=shop[:5])
