"""A list in SQL gives Python's answers, on the real engines."""

import duckdb
import numpy as np
import pandas as pd
import pytest

from jaxlogic import DataWarning, InputError, RuleClassifier, analysis
from jaxlogic.analysis.sql import DIALECTS, SqlWriter
from jaxlogic.atoms.bits import unpack
from tests.atoms.test_tables import loans
from tests.command_line import jaxlogic as run
from tests.databases import fetch, with_table
from tests.tables import reviews

LABELS = np.array(["it's fine", 'a "bad" one; --'])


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
    texts = reviews(200, 1)[0]
    texts.loc[:2, "text"] = [None, "!!!", "not good"]
    return {
        "classes": (lender, awkward(600, 1)[0]),
        "numbers": (regressor.condense(12, selector="list"), test[0]),
        "texts": (reader.condense(10, selector="list"), texts),
    }


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("kind", ["classes", "numbers", "texts"])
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
    assert len(scored.columns) == 4 + len(getattr(model, "classes_", ()))
    for name in scored.columns[1:-1]:
        own = expected[name].tolist()
        assert scored[name].tolist() == (
            pytest.approx(own, rel=1e-14) if isinstance(own[0], float) else own
        )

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


def test_only_a_list_has_a_scorer(model, tmp_path):
    with pytest.raises(InputError, match="Only a list"):
        analysis.export_scorer(model, tmp_path / "s.sql")


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_check_returns_just_the_rows_on_which_the_database_differs(
    dialect, lists, tmp_path, request
):
    model, X = lists["numbers"]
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
