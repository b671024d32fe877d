"""Quality on tables with default settings, beside default LightGBM: the mean of three seeds."""

from pathlib import Path

import numpy as np
from lightgbm import LGBMClassifier

from benchmarks.common import Targets, arguments, for_trees, load, markdown, means, remembered
from jaxlogic import RuleClassifier
from jaxlogic.metrics import Metrics, prediction_scores

RUNS = [
    ("adult", "generator"),
    ("adult", "search"),
    ("telco", "generator"),
    ("bank", "generator"),
    ("wine", "generator"),
]
COLUMNS = [
    "lightgbm_roc_auc",
    "backbone_roc_auc",
    "roc_auc",
    "sufficiency",
    "agreement",
    "confidence_gap",
    "mean_length",
    "median_support",
]


def run(folder: Path, name: str, selector: str, seed: int) -> Metrics:
    """One fit of ours and one of LightGBM's, on the same split."""
    split = load(name, folder, seed)
    model = RuleClassifier(selector=selector, random_state=seed).fit(split.X, split.y)
    trees = for_trees(split)
    peer = LGBMClassifier(random_state=seed, verbose=-1).fit(trees.X, trees.y)
    shares = np.asarray(peer.predict_proba(trees.X_test))
    targets = np.searchsorted(peer.classes_, np.asarray(split.y_test))
    peer_auc = prediction_scores(targets, shares, shares.argmax(axis=1))["roc_auc"]
    return model.evaluate(split.X_test, split.y_test) | {"lightgbm_roc_auc": peer_auc}


def main() -> None:
    options = arguments(__doc__).parse_args()
    results = {
        (name, selector): means(
            remembered(
                options.results,
                f"tables-{name}-{selector}-{seed}",
                run,
                options.data,
                name,
                selector,
                seed,
            )
            for seed in range(3)
        )
        for name, selector in RUNS
    }
    rows = ([*key, *(figures[column] for column in COLUMNS)] for key, figures in results.items())
    print(markdown(["Data", "Selector", *COLUMNS], rows))

    targets = Targets()
    generator, search = results["adult", "generator"], results["adult", "search"]
    for key, bound in (("roc_auc", 0.922), ("sufficiency", 0.84), ("agreement", 0.95)):
        targets.at_least(f"adult, generator: {key}", generator[key], bound)
    targets.at_most("adult, generator: confidence_gap", generator["confidence_gap"], 0.02)
    for key, bound in (("roc_auc", 0.924), ("sufficiency", 0.86)):
        targets.at_least(f"adult, search: {key}", search[key], bound)
    for name, margin in (("telco", 0.01), ("bank", 0.01), ("wine", 0.03)):
        figures = results[name, "generator"]
        targets.at_least(
            f"{name}: roc_auc", figures["roc_auc"], figures["lightgbm_roc_auc"] - margin
        )
    targets.finish()


if __name__ == "__main__":
    main()
