"""A list in SQL gives Python's answers, on the real engines."""

import numpy as np
import pandas as pd
import pytest

from jaxlogic import InputError, RuleClassifier, analysis
from jaxlogic.analysis.exporting.sql import DIALECTS, SqlWriter
from jaxlogic.atoms.bits import unpack
from tests.atoms.test_tables import loans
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
    assert len(scored.columns) == 3 + len(getattr(model, "classes_", ()))
    for name in scored.columns[1:]:
        own = expected[name].tolist()
        assert scored[name].tolist() == (
            pytest.approx(own, rel=1e-14) if isinstance(own[0], float) else own
        )

    pool = model._predictor.fitted.pool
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
