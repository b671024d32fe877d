"""Hours and days are those of a column's own time zone."""

import numpy as np
import pandas as pd
import pytest

from jaxlogic import InputError, RuleClassifier, analysis, atoms, load
from jaxlogic.analysis.sql import DIALECTS, SqlWriter
from jaxlogic.atoms import Atom
from tests.databases import fetch, with_table

ZONES = ["America/New_York", "Australia/Lord_Howe", "Asia/Kolkata", "UTC-03:30", "UTC"]
PARTS = {"hour in": "hour", "weekday in": "day_of_week", "day in": "day", "month in": "month"}
GIVEN = ["hour(when) in 1..2", "weekday(when) in Sun", "day(when) in 1", "month(when) in Mar"]


def moments(zone):
    """Every 50 minutes of a year, which meets both changes of the clocks."""
    return pd.Series(
        pd.date_range("2023-01-01", "2024-01-01", freq="50min", tz="UTC").tz_convert(zone)
    )


def pool_of(values):
    X = pd.DataFrame({"when": values})
    return atoms.find_atoms(
        X, np.arange(len(X)) % 2, atoms=GIVEN, settings={"atoms.discover": False}
    )


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("zone", ZONES)
def test_an_atom_is_true_of_the_time_as_it_is_written(zone, as_text):
    times = moments(zone)
    pool = pool_of(times.map(pd.Timestamp.isoformat) if as_text else times)
    truth = pool.truth(pd.DataFrame({"when": times.dt.tz_convert("Asia/Tokyo")}))
    for at, atom in list(enumerate(pool))[1:]:
        assert truth[:, at].tolist() == getattr(times.dt, PARTS[atom.op]).isin(atom.value).tolist()
        assert Atom.from_record(atom.to_record()) == atom
    # Text has only offsets, for which another name may do as well.
    alike = {"Asia/Kolkata": "UTC+05:30", "Australia/Lord_Howe": "Australia/LHI"}
    named = alike.get(zone, zone) if as_text else zone
    assert str(pool[1]) == f"hour(when) in 1..2 [{named}]"


def test_times_from_several_places_are_taken_in_utc_and_say_so():
    texts = [f"2023-01-{day:02}T07:56:00+{day % 5:02}:00" for day in range(1, 29)]
    assert str(pool_of(texts)[1]) == "hour(when) in 1..2 [UTC]"


def test_a_printed_atom_is_read_back_and_another_zone_is_refused():
    X = pd.DataFrame({"when": moments("Europe/Paris")[:100]})
    found = atoms.find_atoms(X, X.index % 2, atoms=["hour(when) in 7 [Europe/Paris]"])
    assert Atom("hour in", "when", (7,), zone="Europe/Paris") in found
    with pytest.raises(InputError, match=r"are in Europe/Paris, not \[UTC\]"):
        atoms.find_atoms(X, X.index % 2, atoms=["hour(when) in 7 [UTC]"])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_sql_selects_the_same_rows(dialect, request):
    for zone in ZONES:
        X = pd.DataFrame({"when": moments(zone), "key": 0}).assign(key=lambda frame: frame.index)
        pool, database = pool_of(X.when), with_table(dialect, X, request)
        for at, atom in list(enumerate(pool))[1:]:
            condition = SqlWriter(pool.schema, dialect).condition([atom])
            found = fetch(database, f"SELECT key FROM data WHERE {condition} ORDER BY key").key
            assert found.tolist() == np.flatnonzero(pool.truth(X[["when"]])[:, at]).tolist(), atom


def test_a_model_finds_local_hours_and_keeps_its_zone(tmp_path):
    X = pd.DataFrame({"when": moments("America/New_York")[::7]})
    y = X.when.dt.hour.isin([7, 8])
    RuleClassifier(selector="search").fit(X, y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert "hour(when) in 7..8 [America/New_York]" in model.rules(X[y]).rule.tolist()
    assert (model.predict(X) == y).all()
    assert analysis.audit(model, X, y, training=True).passed
