"""Checks the promises with pandas, from records alone. It shares no code with the library."""

import json
import operator
import re
import unicodedata

import numpy as np
import pandas as pd
import pytest

ROW_MARKS = "this row|training saw rarely or never|never was in training|far outside its range"
COMPARE = {">=": operator.ge, "<": operator.lt, "=": operator.eq, "!=": operator.ne}


def word_positions(text, phrase):
    pattern = r"(?<!\w)(?<!\w')" + r"\s+".join(map(re.escape, phrase.split())) + r"(?!\w|'\w)"
    text = unicodedata.normalize("NFKC", text).casefold() if isinstance(text, str) else ""
    return [match.start() for match in re.finditer(f"(?={pattern})", text)]


def holds(atom, frame):
    op = atom["op"]
    if "terms" in atom:
        return compound_holds(op, atom["terms"], frame)
    column = frame[atom["column"]]
    if "words" in atom:
        members = sum(
            holds({"column": atom["column"], "op": "contains", "value": w}, frame)
            for w in atom["words"]
        )
        worded = column.fillna("").str.contains(r"\w").to_numpy(bool)
        return (
            members >= atom["value"]
            if op == "contains at least"
            else worded & (members <= atom["value"])
        )
    if op in ("contains", "contains twice", "lacks"):
        times = column.map(lambda text: len(word_positions(text, atom["value"]))).to_numpy()
        worded = column.fillna("").str.contains(r"\w").to_numpy(bool)
        return (times == 0) & worded if op == "lacks" else times > (op == "contains twice")
    if column.dtype in (object, "str"):
        column = column.mask(column == "")
    if op in ("is missing", "is not missing"):
        return column.isna().to_numpy() == (op == "is missing")
    if op in ("in", "not in"):
        return ((column.isin(atom["value"]) == (op == "in")) & column.notna()).to_numpy(bool)
    if op.endswith(" in"):
        moments = column.dt.tz_convert(atom.get("zone", "UTC")) if column.dt.tz else column
        return getattr(moments.dt, op.removesuffix(" in")).isin(atom["value"]).to_numpy()
    column = column.mask(column.isin(atom["except"])) if "except" in atom else column
    value = pd.Timestamp(atom["value"]) if column.dtype.kind == "M" else atom["value"]
    return (COMPARE[op](column, value) & column.notna()).to_numpy(bool, na_value=False)


def compound_holds(op, terms, frame):
    first = terms[0]
    if op == "BEFORE":
        early, late = (
            [word_positions(t, term["value"]) for t in frame[term["column"]]] for term in terms
        )
        return np.array(
            [
                bool(a and b and a[0] + len(first["value"]) <= b[-1])
                for a, b in zip(early, late, strict=True)
            ]
        )
    if op == "NOT":
        known = frame[first["column"]].notna().to_numpy() | ("missing" in first["op"])
        return ~holds(first, frame) & known
    join = {"OR": np.logical_or, "AND": np.logical_and, "XOR": np.logical_xor}[op]
    return join.reduce([holds(term, frame) for term in terms])


def length(atoms):
    return sum(length(atom["terms"]) if "terms" in atom else 1 for atom in atoms)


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


def leak(beliefs, weights=None):
    mean = np.average(beliefs, axis=0, weights=weights)
    if beliefs.ndim == 1:
        return np.average(np.square(beliefs - mean), weights=weights)
    return entropy(mean) - np.average(entropy(beliefs), weights=weights)


def check_counts(model, record, y, covered, weights):
    counts = {str(label): int((y[covered] == label).sum()) for label in model.classes_.tolist()}
    assert record["counts"] == counts, "counted"
    sums = {str(label): weights[covered & (y == label)].sum() for label in model.classes_.tolist()}
    assert record.get("weighted_counts", counts) == pytest.approx(sums), "counted"
    total = weights[covered].sum() / weights.mean() + len(counts) * model.beta_
    even = (model.settings or {}).get("prior.smoothing") == "even" or model.preset == "paper"
    added = [
        model.beta_ * (1 if even else len(counts) * np.average(y == label, weights=weights))
        for label in model.classes_
    ]
    smoothed = (np.array([*sums.values()]) / weights.mean() + added) / total
    # A factor lifts no class above 99.9% of the one that the rule decides for.
    cut_offs = np.array([*record.get("thresholds", dict.fromkeys(sums, 1)).values()])
    scaled, decided = smoothed * model.factors_, [*sums].index(str(record["prediction"]))
    assert smoothed[decided] / cut_offs[decided] >= (1 - 1e-5) * (smoothed / cut_offs).max()
    if (model.factors_ != 1).any():
        most = scaled[decided] / cut_offs[decided] * cut_offs
        scaled = np.where(np.arange(len(sums)) == decided, scaled, np.minimum(scaled, 0.999 * most))
    expected = dict(zip(sums, scaled / scaled.sum(), strict=True))
    assert record["probabilities"] == pytest.approx(expected, abs=1e-12)


def check_mean(model, record, y, covered, weights):
    mean, overall = np.average(y[covered], weights=weights[covered]), np.average(y, weights=weights)
    rows = weights[covered].sum() / weights.mean()
    trust = rows / (rows + model.beta_)
    shrunk = trust * mean + (1 - trust) * overall
    if model.loss_ != "squared":
        least = np.median((weights * y)[weights * y > 0]) / weights.mean() / 2
        shrunk = (mean or min(least / rows, overall)) ** trust * overall ** (1 - trust)
    shrunk += (model.factors_[0] - 1) * abs(shrunk)
    stated = record["prediction"], record["mean"], record["spread"]
    spread = leak(y[covered], weights[covered]) ** 0.5
    assert stated == pytest.approx((shrunk, mean, spread), rel=1e-9 if mean else 1e-6, abs=1e-9)
    if "weight" in record:
        assert record["weighted_sum"] == pytest.approx(weights[covered] @ y[covered], abs=1e-6)


def reaching_rows(model, rows):
    """Of a list, the rows that reach each rule, by its id."""
    reach, left = {}, np.ones(len(rows.frame), bool)
    for rule in model.book_.itertuples() if model.selector == "list" else ():
        reach[rule.rule_id], left = left, left & ~rows(rule.atoms)
    return reach


def check_promises(model, X, y, X_new, lean=True, supported=True, sample_weight=None, groups=None):
    """Asserts the promises that concern single rows on every row of `X_new`, and returns the records."""
    records = json.loads(json.dumps(model.explain(X_new).to_records(), allow_nan=False))
    assert [record["row"] for record in records] == list(range(len(X_new)))
    training, new, y = Recount(X), Recount(X_new), np.asarray(y)
    numeric = not hasattr(model, "classes_")
    beliefs = model.backbone_predict(X) if numeric else model.backbone_proba(X)
    weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
    seen, base = {}, leak(beliefs, weights)
    reach, new_reach = (reaching_rows(model, rows) for rows in (training, new))
    for record in records:
        atoms, row = record["atoms"], record["row"]
        assert new(atoms)[row], "true"
        of_the_row = "row", "belief", "score", "referred", "spans", "rule_with_words"
        facts = {name: value for name, value in record.items() if name not in of_the_row}
        facts["weak"] = [mark for mark in record["weak"] if not re.search(ROW_MARKS, mark)]
        if record["rule"] in seen:
            assert seen[record["rule"]] == facts, "one rule, one prediction"
            continue
        seen[record["rule"]] = facts
        reaching = reach.get(record.get("rule_id"), True)
        assert new_reach.get(record.get("rule_id"), np.ones(len(X_new), bool))[row], (
            "the first true rule"
        )
        covered = training(atoms) & reaching
        assert record["support"] == covered.sum(), "counted"
        (check_mean if numeric else check_counts)(model, record, y, covered, weights)
        assert record.get("weight", record["support"]) == pytest.approx(weights[covered].sum())
        if groups is not None:
            assert record["groups"] == len(set(np.asarray(groups)[covered])), "counted"
            assert record["groups"] >= model.min_groups_ or not supported, "supported"
        for at in range(len(atoms) if lean else 0):
            assert (training(atoms[:at] + atoms[at + 1 :]) & reaching).sum() > covered.sum(), "lean"
        assert length(atoms) <= model.max_length or not lean
        assert record["support"] >= model.min_support_ or not supported, "supported"
        if base > 1e-5:
            assert record["sufficiency"] == pytest.approx(
                1 - leak(beliefs[covered], weights[covered]) / base, abs=1e-3
            )

    if not numeric:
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
