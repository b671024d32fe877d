"""Reasons that one can defend: idle conditions, near twins, and decisions at a promised precision."""

from argparse import Namespace

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier

from benchmarks.common import (
    Targets,
    arguments,
    fitted,
    for_trees,
    load,
    markdown,
    publish,
    remembered,
)
from jaxlogic.data.design import Design
from jaxlogic.explain.metrics import Metrics
from jaxlogic.models.referring import certify

PRECISIONS = {"adult": 0.9, "bank": 0.95, "magic": 0.9, "avila": 0.95}
DRAWS, CERTIFYING_ROWS, EXPLAINED_ROWS = 100, 2000, 1000


def certified(probabilities: np.ndarray, y: np.ndarray, precision: float) -> tuple[int, float]:
    """In how many draws the promise fails for any class, and the mean share of the rows that is decided.

    The test rows are the population. Each draw certifies on a sample of them, taken with replacement.
    """
    rng, classes = np.random.default_rng(0), probabilities.shape[1]
    predicted, stated, failures, shares = (
        probabilities.argmax(axis=1),
        probabilities.max(axis=1),
        0,
        [],
    )
    for _ in range(DRAWS):
        drawn = rng.integers(len(y), size=CERTIFYING_ROWS)
        cut_offs = [
            certify(stated[own], y[own] == at, Design(size=len(own)), precision, 0.05 / classes)
            for at, own in ((at, drawn[predicted[drawn] == at]) for at in range(classes))
        ]
        is_decided = stated >= np.array(cut_offs, float)[predicted]
        by_class = pd.Series(predicted == y)[is_decided].groupby(predicted[is_decided]).mean()
        failures += bool((by_class < precision).any())
        shares.append(is_decided.mean())
    return failures, float(np.mean(shares))


def measure(options: Namespace, name: str) -> Metrics:
    split, model, rng = (
        load(name, options.data, 0),
        fitted(options, name, 0),
        np.random.default_rng(0),
    )
    X, y = split.X_test[:EXPLAINED_ROWS], np.searchsorted(model.classes_, split.y_test)
    reasons = model.explain(X, details="without")
    idle = [
        any(
            max(abs(r.counts[k] / r.support - rest.counts[k] / rest.support) for k in r.counts)
            < 0.01
            for _, rest in r.without
        )
        for r in reasons
    ]
    # A near twin takes another row's value in one column that the rule does not cite.
    twins = X.reset_index(drop=True)
    for row, reason in enumerate(reasons):
        column = rng.choice([c for c in X if c not in {atom.column for atom in reason.atoms}])
        twins.loc[row, column] = X[column].iloc[rng.integers(len(X))]
    others = [a.rule != b.rule for a, b in zip(reasons, model.explain(twins), strict=True)]
    trees = for_trees(split)
    peer = (
        LGBMClassifier(verbose=-1, reg_lambda=1).fit(trees.X, trees.y).predict_proba(trees.X_test)
    )
    ours, theirs = (
        certified(np.asarray(p), y, PRECISIONS[name])
        for p in (model.predict_proba(split.X_test), peer)
    )
    return {
        "idle": np.mean(idle),
        "twins": np.mean(others),
        "precision": PRECISIONS[name],
        "failures": ours[0],
        "decided": ours[1],
        "LightGBM decided": theirs[1],
    }


def main() -> None:
    options, targets = arguments(__doc__).parse_args(), Targets()
    results = {
        name: remembered(options.results, f"referral-{name}", measure, options, name)
        for name in PRECISIONS
    }
    publish(
        markdown(
            ["Data", *results["adult"]], ([name, *own.values()] for name, own in results.items())
        )
    )
    for name, own in results.items():
        targets.at_most(f"{name}: rules with an idle condition", own["idle"], 0.2)
        targets.at_most(f"{name}: false promises", own["failures"], 5)
        targets.at_least(f"{name}: decided", own["decided"], own["LightGBM decided"] - 0.03)
    targets.finish()


if __name__ == "__main__":
    main()
