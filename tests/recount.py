"""Checks the promises with pandas, from records alone. It shares no code with the library."""

import json
import operator
import re
import unicodedata

import numpy as np
import pandas as pd
import pytest

COMPARE = {">=": operator.ge, "<": operator.lt, "=": operator.eq, "!=": operator.ne}


def word_positions(text, phrase):
    pattern = r"(?<!\w)(?<!\w')" + r"\s+".join(map(re.escape, phrase.split())) + r"(?!\w|'\w)"
    text = unicodedata.normalize("NFKC", text).casefold() if isinstance(text, str) else ""
    return [match.start() for match in re.finditer(f"(?={pattern})", text)]


def holds(atom, frame):
    op = atom["op"]
    column = frame[atom["column"]]
    if op in ("contains", "contains twice", "lacks"):
        times = column.map(lambda text: len(word_positions(text, atom["value"]))).to_numpy()
        worded = column.fillna("").str.contains(r"\w").to_numpy(bool)
        return (times == 0) & worded if op == "lacks" else times > (op == "contains twice")
    if op in ("is missing", "is not missing"):
        return column.isna().to_numpy() == (op == "is missing")
    value = pd.Timestamp(atom["value"]) if column.dtype.kind == "M" else atom["value"]
    return (COMPARE[op](column, value) & column.notna()).to_numpy(bool, na_value=False)


class Recount:
    def __init__(self, frame):
        self.frame, self.known = frame, {}

    def __call__(self, atoms):
        covered = np.ones(len(self.frame), bool)
        for atom in atoms:
            key = json.dumps(atom)
            if key not in self.known:
                self.known[key] = holds(atom, self.frame)
            covered &= self.known[key]
        return covered


def entropy(p):
    return -(p * np.log(np.maximum(p, 1e-300))).sum(axis=-1)


def leak(beliefs):
    return entropy(beliefs.mean(axis=0)) - entropy(beliefs).mean()


def check_promises(model, X, y, X_new, lean=True):
    """Asserts all six promises on every row of `X_new`, and returns the records."""
    records = json.loads(json.dumps(model.explain(X_new).to_records(), allow_nan=False))
    assert [record["row"] for record in records] == list(range(len(X_new)))
    training, new, y = Recount(X), Recount(X_new), np.asarray(y)
    beliefs = model.backbone_proba(X)
    members = {str(label): y == label for label in model.classes_.tolist()}
    seen, base = {}, leak(beliefs)
    for record in records:
        atoms, row = record["atoms"], record["row"]
        assert new(atoms)[row], "true"
        facts = {name: value for name, value in record.items() if name not in ("row", "spans")}
        if record["rule"] in seen:
            assert seen[record["rule"]] == facts, "one rule, one prediction"
            continue
        seen[record["rule"]] = facts
        covered = training(atoms)
        counts = {label: int((covered & rows).sum()) for label, rows in members.items()}
        assert (record["support"], record["counts"]) == (covered.sum(), counts), "counted"
        total = covered.sum() + len(counts) * model.beta_
        expected = {label: (count + model.beta_) / total for label, count in counts.items()}
        assert record["probabilities"] == pytest.approx(expected, abs=1e-12)
        for at in range(len(atoms) if lean else 0):
            assert training(atoms[:at] + atoms[at + 1 :]).sum() > covered.sum(), "lean"
        assert len(atoms) <= model.max_length
        assert record["support"] >= model.min_support_, "supported"
        if base > 1e-5:
            assert record["sufficiency"] == pytest.approx(
                1 - leak(beliefs[covered]) / base, abs=1e-3
            )

    stated = [list(record["probabilities"].values()) for record in records]
    np.testing.assert_array_equal(model.predict_proba(X_new), stated)
    assert model.predict(X_new).tolist() == [record["prediction"] for record in records]
    check_repeatable(model, X_new, records)
    return records


def check_repeatable(model, X_new, records):
    order = np.random.default_rng(0).permutation(len(X_new))
    for rows in (order, order[:1], order[:37]):
        again = [reason.rule for reason in model.explain(X_new.iloc[rows])]
        assert again == [records[row]["rule"] for row in rows], "repeatable"
