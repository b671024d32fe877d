"""A condition gives Python's answer on every type of column, for values at its cut, on all three engines."""

import sqlite3

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jaxlogic.analysis.sql import DIALECTS, SqlWriter
from jaxlogic.atoms import Atom, AtomPool
from jaxlogic.atoms.cuts import date_text
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Column

OPS = ">=", "<", "=", "!="


@pytest.fixture(scope="module", params=DIALECTS)
def engine(request):
    if request.param == "postgresql":
        return request.param, request.getfixturevalue("postgresql")
    return request.param, sqlite3.connect(
        ":memory:"
    ) if request.param == "sqlite" else duckdb.connect()


def check(engine, kind, cells, column, atoms, as_python):
    """Stores the cells in a column of the SQL type `kind`, and compares with Python on what it reads back."""
    dialect, database = engine
    database.execute("DROP TABLE IF EXISTS typed")
    database.execute(f"CREATE TABLE typed (place INTEGER, x {kind})")
    for pair in enumerate([*cells, None]):
        database.execute(
            f"INSERT INTO typed VALUES ({'%s, %s' if dialect == 'postgresql' else '?, ?'})", pair
        )
    schema = Schema(("x",), (column,), (), True)
    tests = (
        f"CASE WHEN {SqlWriter(schema, dialect).condition([a])} THEN 1 ELSE 0 END" for a in atoms
    )
    value = (
        "NULL" if column.kind == "date" else "x"
    )  # DuckDB needs a further library to return a zone.
    rows = database.execute(
        f"SELECT {value}, {', '.join(tests)} FROM typed ORDER BY place"
    ).fetchall()
    frame = pd.DataFrame({"x": as_python([row[0] for row in rows])})
    expected = AtomPool.of(atoms, schema, {}).truth(frame)[:, 1:]
    assert [list(row[1:]) for row in rows] == expected.astype(int).tolist()


decimals = st.builds(
    lambda n, places: float(f"{n}e{places}"), st.integers(-99_999, 99_999), st.integers(-9, 3)
)


@settings(max_examples=25)
@given(decimals, st.sampled_from(["REAL", "DOUBLE PRECISION"]), st.sampled_from([None, "float32"]))
@example(0.7, "REAL", None)
@example(0.002877, "DOUBLE PRECISION", None)
@example(0.3, "DOUBLE PRECISION", "float32")
@example(0.7, "REAL", "float32")
def test_fractions(engine, cut, kind, trained_as):
    dtype = np.float32 if kind == "REAL" and engine[0] != "sqlite" else np.float64
    cells = [float(np.nextafter(dtype(cut), dtype(way))) for way in (-np.inf, cut, np.inf)]
    # DuckDB hands pandas its narrow floats as they are, and PostgreSQL as their shortest digits.
    read_as = dtype if engine[0] == "duckdb" else np.float64
    column, atoms = Column("x", "number", dtype=trained_as), [Atom(op, "x", cut) for op in OPS]
    check(
        engine, kind, cells if cut else [0.0], column, atoms, lambda v: pd.Series(v, dtype=read_as)
    )


@settings(max_examples=15)
@given(st.floats(1e-200, 1e200) | st.floats(-1e6, -1e-6))
def test_doubles_of_seventeen_digits(engine, cut):
    cells = [float(np.nextafter(cut, way)) for way in (-np.inf, cut, np.inf)]
    atoms = [Atom(op, "x", cut) for op in OPS]
    check(engine, "DOUBLE PRECISION", cells, Column("x", "number"), atoms, pd.Series)


@settings(max_examples=15)
@given(st.integers(-(2**62), 2**62) | st.integers(-300, 300), st.booleans())
@example(2**53 + 1, False)
def test_whole_numbers_and_special_codes(engine, cut, has_code):
    codes = (cut + 1,) * has_code
    atoms = [Atom(op, "x", cut, excepted=codes * (op in (">=", "<"))) for op in OPS]
    column = Column("x", "number", special=codes)
    check(engine, "BIGINT", range(cut - 1, cut + 3), column, atoms, lambda v: pd.array(v, "Int64"))


@pytest.mark.parametrize(
    ("kind", "cells"), [("BOOLEAN", [True, False]), ("SMALLINT", [1, 0]), ("BIGINT", [0, 1])]
)
def test_booleans_as_such_or_as_numbers(engine, kind, cells):
    atoms = [Atom(op, "x", value) for op in ("=", "!=") for value in (True, False)]
    check(engine, kind, cells, Column("x", "boolean"), atoms, lambda v: pd.Series(v, dtype=float))


@settings(max_examples=10)
@given(
    st.lists(
        st.text(st.characters(min_codepoint=1, codec="utf-8"), max_size=4),
        min_size=2,
        unique=True,
        max_size=4,
    )
)
def test_categories(engine, labels):
    atoms = [
        Atom("=", "x", labels[0]),
        Atom("!=", "x", labels[1]),
        Atom("not in", "x", tuple(labels[:2])),
    ]
    column = Column("x", "category", tuple(labels))
    check(engine, "TEXT", [*labels, "other"], column, atoms, lambda v: pd.Series(v, dtype=object))


@settings(max_examples=15)
@given(
    st.integers(0, 2 * 10**9),
    st.sampled_from([0, 1, 500_000, 999_600]),
    st.sampled_from([None, "Europe/Berlin"]),
)
def test_moments_with_and_without_a_zone(engine, seconds, microseconds, zone):
    cut = np.datetime64(seconds * 10**6 + microseconds, "us")
    moments = pd.DatetimeIndex(cut + np.array([-1000, -1, 0, 1]).astype("m8[us]"))
    moments = moments.tz_localize("UTC").tz_convert(zone) if zone else moments
    atoms = [Atom(op, "x", date_text(cut, bool(zone))) for op in OPS]
    atoms.append(Atom("hour in", "x", (moments[2].hour,), zone=zone))
    kind = "TEXT" if engine[0] == "sqlite" else "TIMESTAMPTZ" if zone else "TIMESTAMP"
    column, known = (
        Column("x", "date", zoned=bool(zone), zone=zone),
        pd.Series(moments).reindex(range(5)),
    )
    check(engine, kind, [moment.isoformat() for moment in moments], column, atoms, lambda _: known)
