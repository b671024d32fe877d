"""Any text that is given to a parser of rules, numbers or dates gets an answer or an `InputError`."""

import contextlib

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jaxlogic import InputError, RuleClassifier
from jaxlogic.atoms import AtomPool
from jaxlogic.atoms.parsing import parse_rule
from jaxlogic.data.kinds import Declared, find_schema
from jaxlogic.data.literals import parse_number
from jaxlogic.data.spelling import Spelling
from jaxlogic.data.table import Column

WHEN = pd.date_range("2024-01-01", periods=4, freq="7h")
FRAME = pd.DataFrame(
    {
        "n": [1, 2, 3, 4],
        "x": np.float32([0.5, 1.5, np.nan, 2]),
        "when": WHEN,
        "zoned": WHEN.tz_localize("Europe/Oslo"),
        "city": ["a", "b", "a", None],
        "grade": pd.Categorical(["A", "B", "C", "A"], ordered=True),
        "ok": [True, False, True, True],
        "text": ["a b", "c", "", "a"],
    }
)
SCHEMA = find_schema(FRAME, Declared(texts=["text"]))[0]
ODD_TEXT = r"""
    nan NaT inf -inf sNaN now today 1e999 1e-999 1e9999999999999999999 -0 1_0 ٣ ² ½ 0x1 . - ( ) % $ ,
    2024 2024-02-30 0000-01-01 0001-01-01T00:00+01:00 9999-12-31T23:59:59-01:00 2024-01-01T25:00
    2024-01-01T00:00:00.123456789 2024-01-01T00:00+99:00 18446744073709551616 1.5 2 a B true "\x" "\ud800"
"""
GRAMMAR = (
    '>= < = != <= in not { } AND OR NOT BEFORE contains lacks is missing except 2+ none of G " '
)
GRAMMAR += "hour( weekday( Mon..Sun 3..5 [UTC] twice at least most"
values = st.sampled_from(ODD_TEXT.split()) | st.text(max_size=6)
tests = st.tuples(
    st.sampled_from([*FRAME]), st.sampled_from([">=", "<", "=", "!=", "contains"]), values
)
pieces = st.lists(
    st.sampled_from([*FRAME, *GRAMMAR.split()]) | values | tests.map(" ".join), max_size=6
)


@settings(max_examples=600)
@given((tests | pieces).map(" ".join))
@example("when >= nan")
@example("(" * 5000)
@example("9" * 5000 + "+ of G in text")
def test_a_rule_is_refused_or_can_be_evaluated_and_printed(text):
    with contextlib.suppress(InputError):
        atoms = parse_rule(text, SCHEMA, {}, {"G": ("a",)})
        assert AtomPool.of(atoms, SCHEMA, {}).truth(FRAME)[:, 0].all() and all(map(str, atoms))


numerals = st.text("0123456789.,-+eE%$() '٣", max_size=24) | values | st.just("1e" + "9" * 300)
DATE_PARTS = "0 00 1 02 12 13 31 69 99 0000 0001 2024 9999 Mar Sept. mayhem ٣".split()  # noqa: SIM905
TIMES = [
    "",
    " 1:00",
    "T23:59:60",
    " 24:00",
    " 99:99",
    " 13:00 PM",
    " 1:00+99",
    " 1:00-01:00",
    " 1:00 UTC",
]
dates = st.builds(
    lambda parts, mark, time: mark.join(parts) + time,
    st.lists(st.sampled_from(DATE_PARTS), min_size=3, max_size=3),
    st.sampled_from("-/. "),
    st.sampled_from([*TIMES, " 1:00:00,1234567890123", " 1:00+1:", " 1:00+01:7"]),
)


@settings(max_examples=300)
@given(numerals, st.sampled_from(".,"))
def test_a_numeral_is_a_number_or_none(text, mark):
    assert isinstance(parse_number(text, mark, "fraction"), int | float | None)


@settings(max_examples=300)
@given(st.lists(numerals, min_size=1, max_size=3) | st.lists(dates, min_size=1, max_size=3))
def test_a_column_of_strings_is_read_or_refused(texts):
    cells = pd.Series(texts, name="a", dtype=object)
    for kind in {Spelling().guess(cells), "number", "date"}:
        with contextlib.suppress(InputError):
            assert len(Spelling().read(cells, Column("a", kind), fitted=False)) == len(texts)


@pytest.mark.parametrize(
    ("kind", "start"),
    [(pl.UInt64, 2**63), (pl.UInt64, 2**63 - 30), (pl.Int128, 5), (pl.Int128, -(2**100))],
)
def test_wide_integers_get_an_exact_answer_or_a_clear_error(kind, start):
    X = pl.DataFrame({"n": pl.Series([start + n % 60 for n in range(240)], dtype=kind)})
    y = np.arange(240) % 60 >= 41
    if start < 0:
        with pytest.raises(InputError, match=r"'n'.*64 bits"):
            RuleClassifier(selector="search").fit(X, y)
        return
    model = RuleClassifier(selector="search").fit(X, y)
    assert (model.predict(X) == y).all() and model.explain(X[59:60])[0].rule == f"n >= {start + 41}"
