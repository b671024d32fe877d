"""A book or a list gives Python's answers in SQL, on the real engines, and as a file of plain Python."""

import dataclasses
import functools
import runpy
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxlogic import DataWarning, InputError, RuleClassifier, RuleRegressor, analysis
from jaxlogic.analysis import python_cells, python_scorer
from jaxlogic.analysis.sql import DIALECTS, SqlWriter
from jaxlogic.atoms.bits import unpack
from jaxlogic.data.tokens import ELIDED, tokenise
from jaxlogic.explain.counted import FAR_FROM_BELIEF
from jaxlogic.models.estimators import model_of
from tests.atoms.test_tables import loans
from tests.command_line import jaxlogic as run
from tests.databases import fetch, with_table
from tests.tables import claims, reviews

LABELS = np.array(["it's fine", 'a "bad" one; --'])
KINDS = ["classes", "numbers", "texts"]
KINDS += [f"book of {kind}" for kind in (*KINDS, "amounts", "three")]


def awkward(rows, seed):
    X, y = loans(rows, seed)
    rng = np.random.default_rng(seed)
    X['we"ird`'], X["narrow"] = (
        rng.random(rows) < 0.5,
        (rng.integers(0, 30, rows) / 10).astype(np.float32),
    )
    X.loc[::17, "narrow"], X.loc[::19, "when"] = np.nan, pd.NaT
    return X, LABELS[(y ^ (X['we"ird`'] & (X.narrow > 2))).astype(int)]


@pytest.fixture(scope="module")
def lists(regressor, reader, test):
    lender = RuleClassifier(selector="list", max_rules=40, special_values=[-9, -7]).fit(
        *awkward(3000, 0)
    )
    texts, (insured, costs, _) = reviews(200, 1)[0], claims(1200, 0)
    bands = pd.qcut(costs, 3, ["low", "middle", "high"]).astype(str)
    texts.loc[:2, "text"] = [None, "!!!", "not good"]
    return {
        "classes": (lender, awkward(600, 1)[0]),
        "numbers": (regressor.condense(12, selector="list"), test[0]),
        "texts": (reader.condense(10, selector="list"), texts),
        "book of classes": (lender.condense(30, selector="search"), awkward(600, 1)[0]),
        "book of numbers": (regressor.condense(12), test[0]),
        "book of texts": (reader.condense(10), texts),
        "book of amounts": (RuleRegressor(max_rules=15).fit(insured, costs), claims(300, 1)[0]),
        "book of three": (RuleClassifier(max_rules=15).fit(insured, bands), claims(300, 1)[0]),
    }


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_scorer_gives_pythons_answers(kind, dialect, lists, tmp_path, request):
    model, X = lists[kind]
    analysis.export_table(model, tmp_path / "t.parquet", X)
    database = with_table(
        dialect, pd.read_parquet(tmp_path / "t.parquet").assign(key=range(len(X))), request
    )
    analysis.export_scorer(model, tmp_path / "s.sql", dialect=dialect, table="data", keep="key")
    scored, expected = (
        fetch(database, (tmp_path / "s.sql").read_text()).sort_values("key"),
        model.explain(X).to_frame(),
    )
    assert scored.rule_id.nunique() > 3 and list(scored)[:3] == ["key", "rule_id", "prediction"]
    classes = len(getattr(model, "classes_", ()))
    assert len(scored.columns) == 4 + classes + ("book" in kind) * (classes if classes > 2 else 1)
    for name in scored.columns[1:-1]:
        own = expected[name].tolist()
        assert scored[name].tolist() == (
            pytest.approx(own, rel=1e-13) if isinstance(own[0], float) else own
        )

    if "book" in kind:
        return
    pool = model._fitted.pool
    writer, truth = SqlWriter(pool.schema, dialect), unpack(pool.evaluate(pool.read(X)))
    for at, atom in enumerate(model.atoms_, 1):
        assert (
            fetch(database, f"SELECT COUNT(*) FROM data WHERE {writer.condition([atom])}").iat[0, 0]
            == truth[:, at].sum()
        ), atom


def test_a_column_that_the_table_lacks_is_an_error_in_sqlite(lists, tmp_path, request):
    model, X = lists["numbers"]
    with pytest.raises(Exception, match="no such column: member"):
        fetch(
            with_table("sqlite", X.drop(columns="member"), request),
            analysis.export_scorer(model, tmp_path / "s.sql"),
        )


def test_a_lists_exported_rules_count_the_rows_that_reach_them(lists, train, tmp_path, request):
    model, database = lists["numbers"][0], with_table("sqlite", train[0], request)
    assert analysis.export_rules(model, tmp_path / "r.sql", table="data") == len(model.book_)
    found = [
        database.execute(line).fetchone()
        for line in (tmp_path / "r.sql").read_text().splitlines()
        if line.startswith("SELECT")
    ]
    assert found == [
        (rule.rule_id, rule.support, rule.support) for rule in model.book_.itertuples()
    ]


def test_a_model_whose_network_chooses_has_no_scorer(model, tmp_path):
    for unprinted in (model, model.condense(8, chooser="backbone")):
        with pytest.raises(InputError, match="chooser='scorecard'"):
            analysis.export_scorer(unprinted, tmp_path / "s.sql")


def python_module(model, path):
    analysis.export_scorer(model, path)
    return runpy.run_path(path)


@pytest.mark.parametrize("kind", KINDS)
def test_the_python_file_gives_the_models_answers(kind, lists, tmp_path):
    model, X = lists[kind]
    scorer, rows = python_module(model, tmp_path / "s.py"), X.to_dict("records")
    scored, expected = pd.DataFrame(map(scorer["score"], rows)), model.explain(X).to_frame()
    pd.testing.assert_frame_equal(
        scored.drop(columns="weak"), expected[scored.columns.drop("weak")], rtol=1e-12
    )
    of_rule_or_cells = [
        [mark for mark in e.weak if mark != FAR_FROM_BELIEF] for e in model.explain(X)
    ]
    assert scored.weak.tolist() == of_rule_or_cells

    # Every atom that the model has is written rightly, whether or not this book cites it.
    pool, cells = (
        model._fitted.pool,
        [scorer["read_row"](row, scorer["COLUMNS"])[0] for row in rows[:150]],
    )
    scorer["GROUPS"] = {
        (a.column, a.name): tuple(f" {w} " for w in a.words) for a in pool if a.words
    }
    for atom, truth in zip(model.atoms_, pool.truth(X[:150]).T[1:], strict=True):
        holds = eval(python_scorer._function([atom], model._fitted), scorer)
        assert [bool(holds(own)) for own in cells] == truth.tolist(), atom


def test_the_python_file_needs_no_package_and_reads_cells_as_people_write_them(lists, tmp_path):
    model, X = lists["book of numbers"]
    analysis.export_scorer(model, tmp_path / "scorer.py")
    row = {
        "age": " 31 ",
        "spend": "$1,200.50",
        "city": "OSLO ",
        "member": "yes",
        "signup": "2021-07-01",
    }
    program = f"import scorer; print(scorer.score({row!r})['prediction'])"
    printed = subprocess.check_output([sys.executable, "-S", "-E", "-c", program], cwd=tmp_path)
    clean = pd.DataFrame(
        [[31, 1200.5, "Oslo", True, pd.Timestamp("2021-07-01")]], columns=X.columns
    )
    assert float(printed) == model.predict(clean)[0]
    score = runpy.run_path(tmp_path / "scorer.py")["score"]
    for name, value in {"age": "thirty", "member": "perhaps", "signup": "07/01/21"}.items():
        with pytest.raises(ValueError, match=f"Column '{name}' has '{value}'"):
            score(row | {name: value})
    with pytest.raises(KeyError, match="has no 'age'"):
        score({})


@given(
    st.text(
        "aB1 _'\u2019.\u0301\u00e9\u6599\u0e01\u0e34\uff9e\u00bd\u2122\u0130l\n\x1c", max_size=12
    )
)
@settings(max_examples=400)
def test_the_python_file_splits_words_as_the_model_does(text):
    tokens = python_cells.read_text(text, text_column()).split(" ")[1:-1]
    assert [*filter(None, tokens)] == tokenise(text)


@functools.cache
def text_column():
    return {
        "unspaced": python_scorer._unspaced_letters(),
        "elided": ELIDED,
        "ignores_turkish_dots": True,
    }


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_earliest_of_tied_rules_wins_everywhere(dialect, lists, tmp_path, request):
    model, X = lists["book of numbers"]
    book = model._fitted.whole_book
    level = dataclasses.replace(book, aims=0 * book.aims, charges=0 * book.charges)
    tied = model_of(dataclasses.replace(model._fitted, whole_book=level))
    first = [
        min(r["rule_id"] or 99 for r in e.choice["rules"]) % 99
        for e in tied.explain(X, details="choice")
    ]
    query = analysis.export_scorer(tied, tmp_path / "s.sql", dialect=dialect)
    assert fetch(with_table(dialect, X, request), query).rule_id.tolist() == first
    assert [e.rule_id for e in tied.explain(X)] == first and len({*first}) > 3
    score = python_module(tied, tmp_path / "s.py")["score"]
    assert [score(row)["rule_id"] for row in X.to_dict("records")] == first


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("kind", ["numbers", "book of numbers"])
def test_the_check_returns_just_the_rows_on_which_the_database_differs(
    kind, dialect, lists, tmp_path, request
):
    model, X = lists[kind]
    keys = pd.Series(range(500, 500 + len(X)), name="id")
    query = analysis.export_scorer_check(model, tmp_path / "c.sql", X, keys, dialect=dialect)
    assert fetch(with_table(dialect, X.assign(id=keys), request), query).empty
    spoilt = X.assign(member=X.member.mask(X.index < 40, ~X.member))
    differs = model.explain(X).to_frame().rule_id != model.explain(spoilt).to_frame().rule_id
    found = fetch(with_table(dialect, spoilt.assign(id=keys)[:-1], request), query)
    assert sorted(map(int, found.id)) == [*keys[differs], keys.iloc[-1]] and differs.any()
    with pytest.raises(InputError, match="repeats"):
        analysis.export_scorer_check(model, tmp_path / "c.sql", X, keys // 2)


def test_a_table_in_a_schema_and_numbers_among_words(tmp_path):
    X = pd.DataFrame({"rooms": pd.Series([1, 2, 3, "4+"] * 40, dtype=object)})
    model = RuleClassifier(selector="list", max_rules=4).fit(X, X.rooms == 2)
    analysis.export_table(model, tmp_path / "t.parquet", X)
    database = duckdb.connect()
    database.execute(f"CREATE SCHEMA risk; CREATE TABLE risk.homes AS FROM '{tmp_path}/t.parquet'")
    options = {"path": tmp_path / "s.sql", "dialect": "duckdb"}
    scored = fetch(database, analysis.export_scorer(model, table="homes", schema="risk", **options))
    assert scored.prediction.tolist() == (X.rooms == 2).tolist()
    with pytest.warns(DataWarning, match="pass 'risk' as `schema`"):
        analysis.export_scorer(model, table="risk.homes", **options)


def test_a_files_padded_categories_are_read_alike_and_the_command_checks_that(tmp_path, request):
    X = pd.DataFrame({"id": range(160), "city": ["Paris ", "Oslo  "] * 80, "y": ["yes", "no"] * 80})
    X.to_csv(data := tmp_path / "f.csv", index=False)
    run("train", data, "--target", "y", "--id", "id", "--selector", "list", "--out", tmp_path / "m")
    outputs = "--scorer", tmp_path / "s.sql", "--check", tmp_path / "c.sql", "--table-name", "data"
    run("export", tmp_path / "m", data, *outputs)
    database = with_table("sqlite", X, request)
    assert fetch(database, (tmp_path / "s.sql").read_text()).prediction.tolist() == X.y.tolist()
    assert fetch(database, (tmp_path / "c.sql").read_text()).empty
    database.execute("UPDATE data SET city = 'PARIS' WHERE id = 2")
    database.execute("UPDATE data SET city = 'OSLO' WHERE id = 3")
    assert fetch(database, (tmp_path / "c.sql").read_text()).empty
    database.execute("UPDATE data SET city = 'Oslo' WHERE id = 4")
    assert len(fetch(database, (tmp_path / "c.sql").read_text())) == 1
