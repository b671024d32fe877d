"""Whether each rule's figure holds for the rows that get it, what that costs, and what WEAK marks."""

import dataclasses
from argparse import Namespace

import numpy as np
import pandas as pd

from benchmarks.common import (
    AMOUNTS,
    Split,
    Targets,
    arguments,
    fitted,
    load,
    markdown,
    means,
    publish,
    remembered,
)
from benchmarks.tables import TABLES, score
from jaxlogic import RuleClassifier, RuleRegressor
from jaxlogic.explain.metrics import Metrics
from jaxlogic.models.base import RuleModel, fitted_of

BOOK_RULES = 20
COLUMNS = ["training total", "new total", "misplaced", "score lost", "sufficiency lost"]
MARKS = ["marked", "error, marked", "error, others", "gap, marked", "gap, others"]


def figures_of(model: RuleModel, X: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """What the rules state of these rows, and what the backbone believes, as `[rows, outputs]`."""
    if isinstance(model, RuleClassifier):
        return model.predict_proba(X), model.backbone_proba(X)
    assert isinstance(model, RuleRegressor)
    return model.predict(X)[:, None], model.backbone_predict(X)[:, None]


def outcomes_of(model: RuleModel, y: pd.Series) -> np.ndarray:
    """`[rows, outputs]`: one-hot classes, or the numbers."""
    column = y.to_numpy()[:, None]
    return (column == model.classes_).astype(float) if isinstance(model, RuleClassifier) else column


def total_gap(stated: np.ndarray, wanted: np.ndarray) -> float:
    """The share of a total by which the stated one is off, for the class that is furthest off."""
    return float(np.abs(stated.sum(axis=0) / wanted.sum(axis=0) - 1).max())


def misplaced(stated: np.ndarray, believed: np.ndarray, rules: pd.Series) -> float:
    """The sum over rules of |stated - believed|, as a share of the total. Of two classes, the rarer."""
    totals = believed.sum(axis=0)
    kept = [totals.argmin()] if len(totals) == 2 else slice(None)
    gaps = pd.DataFrame((stated - believed)[:, kept]).groupby(rules.to_numpy()).sum()
    return float(gaps.abs().to_numpy().sum() / totals[kept].sum())


def uncalibrated(options: Namespace, name: str, seed: int) -> RuleModel:
    """The same fit without its prices and factors. An amount is fitted again, with squared error."""
    if name in AMOUNTS:
        return fitted(
            options, name, seed, "squared", settings={"calibrated": False, "loss": "squared"}
        )
    model = fitted(options, name, seed)
    state = fitted_of(model)
    settings = dataclasses.replace(state.settings, calibrated=False)
    tuning = dataclasses.replace(state.tuning, price=(), factors=())
    unpriced = dataclasses.replace(state, settings=settings, tuning=tuning, balance=None)
    return model._adopt(unpriced)  # noqa: SLF001


def measure(name: str, model: RuleModel, split: Split) -> Metrics:
    """One model's totals, score and marks."""
    stated, believed = figures_of(model, split.X_test)
    reasons = model.explain(split.X_test).to_frame()
    actual, is_marked = outcomes_of(model, split.y_test), (reasons.weak != "").to_numpy()
    found = {
        "training total": total_gap(figures_of(model, split.X)[0], outcomes_of(model, split.y)),
        "new total": total_gap(stated, believed),
        "misplaced": misplaced(stated, believed, reasons.rule) if model.max_rules else np.nan,
        "score": score(name, split.y_test, stated.squeeze(), sorted(set(split.y))),
        "sufficiency": reasons.sufficiency.mean(),
        "marked": is_marked.mean(),
    }
    # Both are squared, and taken relative to always stating the mean.
    for figure, wanted in (("error", actual), ("gap", believed)):
        squares = np.square(stated - wanted).sum(axis=1) / wanted.var(axis=0).sum()
        for rows, label in ((is_marked, "marked"), (~is_marked, "others")):
            found[f"{figure}, {label}"] = squares[rows].mean() if rows.any() else np.nan
    return found


def run(options: Namespace, name: str, seed: int, rules: int | None) -> Metrics:
    """The default model or its book, and what it has lost against an uncalibrated one."""
    split, models = (
        load(name, options.data, seed),
        (fitted(options, name, seed), uncalibrated(options, name, seed)),
    )
    now, before = (measure(name, m.condense(rules) if rules else m, split) for m in models)
    lost = {f"{key} lost": before[key] - now[key] for key in ("score", "sufficiency")}
    return now | lost | {f"{key} before": before[key] for key in ("training total", "misplaced")}


def main() -> None:
    options, targets = arguments(__doc__).parse_args(), Targets()
    for form, rules in (("open", None), (f"book of {BOOK_RULES}", BOOK_RULES)):
        results = {
            name: means(
                remembered(
                    options.results,
                    f"calibration-{name}-{rules}-{seed}",
                    run,
                    options,
                    name,
                    seed,
                    rules,
                )
                for seed in range(options.seeds)
            )
            for name in TABLES
        }
        for columns in (["training total before", "misplaced before", *COLUMNS], MARKS):
            lines = ([name, *map(own.get, columns)] for name, own in results.items())
            publish(markdown([form, *columns], lines))
        for name, own in results.items():
            for key, bound in zip(COLUMNS, (0.02, 0.02, 0.025, 0.002, 0.04), strict=True):
                if rules or key != "misplaced":
                    targets.at_most(f"{name}, {form}: {key}", own[key], bound)
    targets.finish()


if __name__ == "__main__":
    main()
