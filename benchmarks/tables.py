"""Quality on tables with default settings, beside default CatBoost."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from matplotlib.figure import Figure
from sklearn.metrics import r2_score, roc_auc_score

from benchmarks import made_up
from benchmarks.common import (
    NUMERIC,
    PANELS,
    Targets,
    arguments,
    catboost,
    fitted,
    for_trees,
    load,
    markdown,
    means,
    publish,
    remembered,
    scores,
)
from jaxlogic import RuleClassifier
from jaxlogic.explain.metrics import Metrics

JUDGED = ["adult", "telco", "bank", "heloc", "magic", "avila", "contraceptive", "red_wine", "wine"]
TABLES = (*JUDGED, "california", *PANELS, *made_up.TABLES)
FEWEST_TEST_ROWS = 10  # Of a wine's grade, for its ROC AUC to count.
COLUMNS = [
    "catboost",
    "backbone",
    "rules",
    "accuracy",
    "overconfidence",
    "bias",
    "calibration_error",
    "sufficiency",
    "median_support",
]


def score(name: str, y: pd.Series, predicted: np.ndarray, labels: list[object]) -> float:
    """R squared; or the mean ROC AUC of each class against the rest."""
    if name in NUMERIC:
        return r2_score(y, predicted)
    fewest = FEWEST_TEST_ROWS if name.endswith("wine") else 1
    kept = [at for at, label in enumerate(labels) if (y == label).sum() >= fewest]
    return float(np.mean([roc_auc_score(y == labels[at], predicted[:, at]) for at in kept]))


def peer(options: Namespace, name: str, seed: int) -> float:
    """CatBoost's score."""
    split = load(name, options.data, seed)
    return score(name, split.y_test, catboost(split, seed, name in NUMERIC), sorted(set(split.y)))


def run(options: Namespace, name: str, seed: int) -> Metrics:
    """Ours, on the same split."""
    split, model = load(name, options.data, seed), fitted(options, name, seed)
    ways = (
        ("predict", "backbone_predict") if name in NUMERIC else ("predict_proba", "backbone_proba")
    )
    rules, backbone = (
        score(name, split.y_test, getattr(model, way)(split.X_test), sorted(set(split.y)))
        for way in ways
    )
    return model.evaluate(split.X_test, split.y_test) | {"rules": rules, "backbone": backbone}


def on_lightgbm(options: Namespace, name: str) -> Metrics:
    """The ROC AUC of default LightGBM, and of the rules that have it as their backbone."""
    X, y, X_test, y_test = for_trees(load(name, options.data, 0))
    own = LGBMClassifier(verbose=-1).fit(X, y)
    model = RuleClassifier(backbone=LGBMClassifier(verbose=-1)).fit(X, y)
    return {
        "lightgbm": scores(y_test, own.predict_proba(X_test))["roc_auc"],
        "rules": model.evaluate(X_test, y_test)["roc_auc"],
    }


def draw(results: dict[str, dict[str, float]]) -> None:
    """The manual's plot: each table's score beside CatBoost's, and its sufficiency."""
    frame = pd.DataFrame(results).T.rename(index=lambda name: name.replace("_", " "))
    figure = Figure((9, 5.5), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    for name, marker in (("backbone", "x"), ("rules", "o")):
        left.plot(frame[name] - frame.catboost, frame.index, marker, label=f"jaxlogic's {name}")
    left.axvline(0, color="grey", linewidth=1)
    left.set(xlabel="ROC AUC or R² minus CatBoost's")
    left.invert_yaxis()
    left.grid(axis="y", alpha=0.3)
    left.legend(loc="lower right")
    right.barh(frame.index, frame.sufficiency, color="C1")
    right.set(xlabel="Sufficiency", xlim=(0, 1))
    figure.savefig(Path(__file__).parents[1] / "docs/images/tables.png")


def main() -> None:
    options, targets = arguments(__doc__).parse_args(), Targets()
    results = {
        name: means(
            remembered(options.results, f"tables-{name}-{seed}", run, options, name, seed)
            | {
                "catboost": remembered(
                    options.results, f"catboost-{name}-{seed}", peer, options, name, seed
                )
            }
            for seed in range(options.seeds)
        )
        for name in TABLES
    }
    publish(
        markdown(
            ["Data", *COLUMNS], ([name, *map(own.get, COLUMNS)] for name, own in results.items()), 4
        )
    )

    draw(results)
    gaps = {name: results[name]["catboost"] - results[name]["rules"] for name in JUDGED}
    targets.at_most("mean ROC AUC behind CatBoost", float(np.mean([*gaps.values()])), 0.003)
    for name, gap in gaps.items():
        targets.at_most(f"{name}: ROC AUC behind CatBoost", gap, 0.015)
        targets.at_most(f"{name}: overconfidence", results[name]["overconfidence"], 0.02)
    for name, key, bound in (
        ("adult", "rules", 0.926),
        ("adult", "sufficiency", 0.83),
        ("magic", "rules", 0.941),
        ("avila", "accuracy", 0.99),
        ("california", "rules", 0.835),
    ):
        targets.at_least(f"{name}: {key}", results[name][key], bound)
    for name in ("adult", "magic"):
        own = remembered(options.results, f"on-lightgbm-{name}", on_lightgbm, options, name)
        targets.at_least(
            f"{name}: ROC AUC with LightGBM as the backbone", own["rules"], own["lightgbm"] - 0.01
        )
    targets.finish()


if __name__ == "__main__":
    main()
