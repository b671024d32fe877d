"""Python, the commands and the SQL read a cell in the same way, and as training did."""

import sqlite3

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import psycopg
import pytest

from jaxlogic import DataWarning, InputError, RuleClassifier, analysis, load
from jaxlogic.analysis.sql import DIALECTS, words_column
from jaxlogic.atoms import find_atoms
from tests.command_line import jaxlogic
from tests.databases import fetch, with_table

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "plan": RNG.choice(["free", "Pro plus", "Été"], 900),
        "zip": RNG.choice(["02134", "10001"], 900),
        "kg": RNG.uniform(1, 9, 900).round(3),
        "used": RNG.integers(1, 99, 900),
    }
)
Y = (
    (ROWS.plan == "Été") ^ (ROWS.kg > 6)
    | (ROWS.used > 80)
    | (ROWS.plan + ROWS.zip == "Pro plus02134")
)
WRITTEN = ROWS.assign(
    kg=ROWS.kg.map("{:.3f}".format).str.replace(".", ","), used=ROWS.used.map("{}%".format)
)
RESPELT = {
    "as in training": WRITTEN,
    "capitals": WRITTEN.assign(plan=ROWS.plan.str.upper()),
    "spaces": WRITTEN.assign(plan=" " + ROWS.plan.str.replace(" ", "  ") + "\u00a0"),
    "typed": ROWS.assign(zip=ROWS.zip.astype(int)),
    "floats": ROWS.assign(zip=ROWS.zip.astype(float)),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reading")
    WRITTEN.assign(y=Y).to_csv(folder / "t.tsv", sep="\t", index=False)
    words = "--decimal", ",", "--selector", "list", "--max-rules", 12, "--out", folder / "m"
    jaxlogic("train", folder / "t.tsv", "--target", "y", *words)
    return folder


@pytest.fixture(scope="module")
def expected(folder):
    reasons = load(folder / "m").explain(ROWS).to_frame()
    assert (reasons.prediction == Y).mean() > 0.95
    return reasons


def explained(folder, file):
    jaxlogic("explain", folder / "m", file, "--out", file.with_name("out.csv"))
    return pd.read_csv(file.with_name("out.csv")).fillna("")


def scored(folder, rows, dialect, request):
    query = analysis.export_scorer(load(folder / "m"), folder / "s.sql", dialect=dialect, keep="at")
    return fetch(with_table(dialect, rows.assign(at=range(len(rows))), request), query).sort_values(
        "at"
    )


@pytest.mark.parametrize("form", RESPELT)
def test_python_and_the_command_read_every_form_alike(form, folder, expected, tmp_path):
    rows = RESPELT[form]
    rows.to_parquet(tmp_path / "new.parquet")
    rows.to_json(tmp_path / "new.jsonl", orient="records", lines=True)
    rows.to_csv(tmp_path / "new.tsv", sep="\t", decimal=",", index=False)
    for found in (
        load(folder / "m").explain(rows).to_frame(),
        *(explained(folder, tmp_path / f"new.{kind}") for kind in ("parquet", "jsonl", "tsv")),
    ):
        assert (
            found[["rule_id", "weak"]].values.tolist()
            == expected[["rule_id", "weak"]].values.tolist()
        )


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("form", RESPELT)
def test_the_sql_reads_every_form_alike(form, dialect, folder, expected, request):
    rows = RESPELT[form]
    assert scored(folder, rows, dialect, request).rule_id.tolist() == expected.rule_id.tolist()


def test_a_workbook_shows_the_percentages_that_training_read(folder, expected, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(list(ROWS))
    for line, row in enumerate(ROWS.assign(used=ROWS.used / 100).values.tolist(), 2):
        book.active.append(row)
        book.active.cell(line, 4).number_format = "0%"
    book.save(tmp_path / "new.xlsx")
    assert explained(folder, tmp_path / "new.xlsx").rule_id.tolist() == expected.rule_id.tolist()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_new_value_or_a_first_gap_marks_its_own_row(dialect, folder, expected, tmp_path, request):
    rows = WRITTEN[:5].copy()
    rows.loc[1, "plan"], rows.loc[2, "plan"], rows.loc[3, "kg"] = "gold", "N/A", None
    weak = load(folder / "m").explain(rows).to_frame().weak
    assert [weak[0], weak[4]] == [expected.weak[0], expected.weak[4]]
    assert (
        "plan has a value" in weak[1]
        and "plan is missing" in weak[2]
        and "kg is missing" in weak[3]
    )
    assert load(folder / "m").explain(rows[1:2]).to_frame().weak.tolist() == [weak[1]]
    rows.to_parquet(tmp_path / "new.parquet")
    assert explained(folder, tmp_path / "new.parquet").weak.tolist() == weak.tolist()
    in_sql = scored(folder, rows, dialect, request).weak
    for own, marks in zip(in_sql, weak, strict=True):
        assert [m for m in own.split("; ") if "training" in m] == [
            m for m in marks.split("; ") if "training" in m
        ]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_stray_cell_is_refused_everywhere(dialect, folder, tmp_path, request):
    rows = WRITTEN.copy()
    rows.loc[7, "kg"] = "pending"
    with pytest.raises((sqlite3.Error, duckdb.Error, psycopg.Error), match="pending"):
        scored(folder, rows, dialect, request)
    for attempt in (
        lambda: load(folder / "m").predict(rows),
        lambda: RuleClassifier().fit(rows, Y),
    ):
        with pytest.raises(InputError, match="'kg' holds numbers, but row 7 has 'pending'"):
            attempt()
    rows.assign(y=Y).to_csv(tmp_path / "t.tsv", sep="\t", index=False)
    refusal = jaxlogic("train", tmp_path / "t.tsv", "--target", "y", "--decimal", ",", code=2).err
    assert "line 9 has 'pending'" in " ".join(refusal.split())


def test_codes_that_the_fit_notices_satisfy_no_threshold_unless_there_are_none():
    X = ROWS[["used"]].mask(ROWS.kg < 2, -9)
    with pytest.warns(DataWarning, match=r"\[-9\] are read as codes"):
        pool = find_atoms(X, ROWS.used < 30)
    below = [at for at, atom in enumerate(pool) if atom.op == "<"]
    assert below and not pool.truth(X[X.used < 0])[:, below].any()
    model = RuleClassifier(selector="list", special_values=[]).fit(X, ROWS.used < 30)
    assert not any(atom.excepted for atom in model.atoms_)


def test_the_column_of_words_fits_postgresql():
    names = [words_column("é" * 40 + end) for end in "ab"]
    assert names[0] != names[1] and all(len(name.encode()) <= 63 for name in names)


def test_the_check_uses_the_keys_index(folder, tmp_path):
    database = with_table("sqlite", ROWS.assign(row_key=ROWS.index), None)
    database.execute("CREATE INDEX by_key ON data (row_key)")
    query = analysis.export_scorer_check(
        load(folder / "m"), tmp_path / "c.sql", ROWS[:50], ROWS.index[:50], key="row_key"
    )
    assert fetch(database, query).empty
    plan = fetch(database, f"EXPLAIN QUERY PLAN {query}").detail
    assert plan.str.contains("SEARCH data USING INDEX by_key").any()
