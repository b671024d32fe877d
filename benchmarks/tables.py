"""Quality on tables with default settings, beside default LightGBM: the mean of three seeds."""

from argparse import Namespace

from lightgbm import LGBMClassifier, LGBMRegressor

from benchmarks.common import (
    Targets,
    arguments,
    fitted,
    for_trees,
    load,
    markdown,
    means,
    remembered,
    scores,
)
from jaxlogic.explain.metrics import Metrics

RUNS = [
    ("adult", "generator"),
    ("adult", "search"),
    ("telco", "generator"),
    ("bank", "generator"),
    ("wine", "generator"),
    ("california", "generator"),
]
FORM = ["sufficiency", "mean_length", "median_support"]
CLASSES = ["lightgbm", "backbone_roc_auc", "roc_auc", "agreement", "confidence_gap", *FORM]
NUMBERS = ["lightgbm", "backbone_r2", "r2", "spread_ratio", *FORM]


def run(options: Namespace, name: str, selector: str, seed: int) -> Metrics:
    """One fit of ours and one of LightGBM's, on the same split."""
    split = load(name, options.data, seed)
    model = fitted(options, name, seed, selector.replace("generator", "default"), selector=selector)
    X, y, X_test, y_test = for_trees(split)
    if name == "california":
        peer = LGBMRegressor(random_state=seed, verbose=-1).fit(X, y).score(X_test, y_test)
    else:
        trees = LGBMClassifier(random_state=seed, verbose=-1).fit(X, y)
        peer = scores(y_test, trees.predict_proba(X_test))["roc_auc"]
    return model.evaluate(split.X_test, split.y_test) | {"lightgbm": peer}


def main() -> None:
    options = arguments(__doc__).parse_args()
    results = {
        key: means(
            remembered(
                options.results, f"tables-{key[0]}-{key[1]}-{seed}", run, options, *key, seed
            )
            for seed in range(3)
        )
        for key in RUNS
    }
    for columns in (CLASSES, NUMBERS):
        rows = ([*key, *map(own.get, columns)] for key, own in results.items() if columns[2] in own)
        print(markdown(["Data", "Selector", *columns], rows, 4) + "\n")

    targets = Targets()
    generator, search = results["adult", "generator"], results["adult", "search"]
    for key, bound in (("roc_auc", 0.922), ("sufficiency", 0.84), ("agreement", 0.95)):
        targets.at_least(f"adult, generator: {key}", generator[key], bound)
    targets.at_most("adult, generator: confidence_gap", generator["confidence_gap"], 0.02)
    for key, bound in (("roc_auc", 0.924), ("sufficiency", 0.86)):
        targets.at_least(f"adult, search: {key}", search[key], bound)
    targets.at_least(
        "adult, generator: sufficiency", generator["sufficiency"], search["sufficiency"] - 0.02
    )
    for name, key, margin in (
        ("telco", "roc_auc", 0.01),
        ("bank", "roc_auc", 0.01),
        ("wine", "roc_auc", 0.03),
        ("california", "r2", 0.05),
    ):
        figures = results[name, "generator"]
        targets.at_least(f"{name}: {key}", figures[key], figures["lightgbm"] - margin)
    mismatch = abs(results["california", "generator"]["spread_ratio"] - 1)
    targets.at_most("california: spread_ratio's distance from 1", mismatch, 0.2)
    targets.finish()


if __name__ == "__main__":
    main()
