"""Whatever is done to a model, in whatever order, every promise holds after each step."""

import contextlib
import pickle
import sqlite3

import jax
import numpy as np
import pandas as pd
import pytest

from jaxlogic import RuleClassifier, RuleRegressor, analysis, load
from tests.recount import check_promises
from tests.tables import bills, customers, reviews


def weighted_customers(seed):
    X, y = customers(1200, seed)
    weights = np.random.default_rng(seed).choice([1.0, 2.0, 5.0], len(X))
    return X, y, {"sample_weight": weights, "groups": np.arange(len(X)) // (30 + seed % 7)}


def rising_bills(seed):
    X = customers(1200, seed)[0]
    return X, bills(X) + 15 * seed % 50, {}


# For each kind: its rows by seed, a column or word to ban, and one to hide.
KINDS = {
    "table": (weighted_customers, "city", "signup"),
    "numbers": (rising_bills, "city", "signup"),
    "texts": (lambda seed: (*reviews(800, seed), {}), "refund", "tasty"),
}


class Chain:
    """A model, and the rows that its records are counted on. Each public method is a step."""

    def __init__(self, model, kind, rng, folder):
        self.model, (self.draw, self.banned, self.hidden) = model, KINDS[kind]
        self.rng, self.folder = rng, folder
        (self.X, self.y, self.design), self.new = self.draw(0), self.draw(99)[0][:80]
        # A recount keeps the rules as they were approved, and a list's rules depend on those above.
        self.is_as_picked = True

    def _close(self):
        if not self.model.max_rules:
            self.book()

    def _changed_list(self):
        self.is_as_picked &= self.model.selector != "list"

    def ban(self):
        self.model = self.model.steer(ban=self.banned, data=self.X)
        # A word leaves its group, which changes the rows of any approved rule that has the group.
        self.is_as_picked &= not (self.model.max_rules and self.model.word_groups_)
        self._changed_list()

    def hide(self):
        self.model = self.model.steer(hide=self.hidden)
        self._changed_list()

    def strike(self):
        self._close()
        self.model = self.model.steer(strike=self.model.book_.rule_id[:-1].head(1).tolist())
        self._changed_list()

    def threshold(self):
        if isinstance(self.model, RuleClassifier):
            self.model = self.model.with_threshold(self.rng.uniform(0.3, 0.7))

    def book(self):
        self.model, self.is_as_picked = self.model.condense(20, selector="search"), True

    def list(self):
        self.model, self.is_as_picked = self.model.condense(12, selector="list"), True

    def recount(self):
        self._close()
        X, y, design = self.draw(int(self.rng.integers(1, 50)))
        self.model = self.model.recount(X, y, **design)
        self.X, self.y, self.design, self.is_as_picked = X, y, design, False

    def save(self):
        before = self.model.explain(self.new).to_records()
        self.model.save(self.folder / "model")
        self.model = pickle.loads(pickle.dumps(load(self.folder / "model")))
        assert self.model.explain(self.new).to_records() == before
        if self.model.max_rules:
            self.model = self.model.with_rows(self.X, self.y, **self.design)

    def export_sql(self):
        model, folder = self.model, self.folder
        analysis.export_table(model, folder / "t.sqlite", self.X, self.y, **self.design)
        analysis.export_rules(model, folder / "rules.sql", self.new)
        with contextlib.closing(sqlite3.connect(folder / "t.sqlite")) as database:
            for query in (folder / "rules.sql").read_text().splitlines():
                if query.startswith("SELECT"):
                    _, *figures = (value or 0 for value in database.execute(query).fetchone())
                    assert figures[::2] == pytest.approx(figures[1::2])
            if model.max_rules:
                scorer = analysis.export_scorer(model, folder / "s.sql", table="training")
                found = pd.read_sql(scorer, database).rule_id
                assert found.tolist() == model.explain(self.X).to_frame().rule_id.tolist()

    def export_function(self):
        model, reasons = self.model, self.model.explain(self.new)
        function = jax.export.deserialize(analysis.export_function(model, with_rows=True))
        served = function.call(*analysis.function_inputs(model, self.new))
        # Two costs may differ by almost exactly the margin of a tie, which befalls one row at most.
        is_same = served["support"] == np.array([reason.support for reason in reasons])
        assert is_same.sum() >= len(reasons) - 1
        found, rows = (
            jax.tree.map(lambda field: field[is_same], served),
            self.new[np.array(is_same)],
        )
        if isinstance(model, RuleClassifier):
            assert model.classes_[found["prediction"]].tolist() == model.predict(rows).tolist()
            np.testing.assert_allclose(found["probabilities"], model.predict_proba(rows), atol=1e-5)
        else:
            np.testing.assert_allclose(found["prediction"], model.predict(rows), rtol=1e-5)

    def _check(self):
        model, is_list = self.model, self.model.selector == "list"
        supported = self.is_as_picked or not is_list
        records = check_promises(
            model, self.X, self.y, self.new, self.is_as_picked, supported, **self.design
        )
        for name in (*model.steering_["banned"], *model.steering_["hidden"]):
            cited = (
                atom[key] for r in records for atom in r["atoms"] for key in ("column", "value")
            )
            assert name not in cited
        assert analysis.audit(model, self.X, self.y, training=True, **self.design).mismatches.empty
        stated, actual = model.predict(self.X), self.y
        if isinstance(model, RuleClassifier):
            stated, actual = model.predict_proba(self.X)[:, 1], self.y == model.classes_[1]
        totals = [
            np.average(own, weights=self.design.get("sample_weight")) for own in (stated, actual)
        ]
        assert totals[0] == pytest.approx(totals[1], rel=0.02), "calibrated"


STEPS = [name for name in vars(Chain) if not name.startswith("_")]


@pytest.fixture(scope="module")
def starts(reader):
    def fitted(kind, model):
        X, y, design = KINDS[kind][0](0)
        return model.fit(X, y, **design)

    return {
        "table": fitted("table", RuleClassifier(selector="search")),
        "numbers": fitted("numbers", RuleRegressor(selector="search")),
        "texts": reader,
    }


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 6))]
)
@pytest.mark.parametrize(
    "kind",
    [
        "table",
        pytest.param("texts", marks=pytest.mark.slow),
        pytest.param("numbers", marks=pytest.mark.slow),
    ],
)
def test_every_promise_holds_after_each_step(kind, seed, starts, tmp_path):
    rng = np.random.default_rng([seed, len(kind), *kind.encode()])
    chain = Chain(starts[kind], kind, rng, tmp_path)
    for step in rng.permutation(STEPS):
        print(step)  # A failure then shows the steps that led to it.
        getattr(chain, step)()
        chain._check()
