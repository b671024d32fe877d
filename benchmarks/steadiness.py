"""How many rules two books of 50 share, when they are fitted on other rows and with other seeds."""

from argparse import Namespace

import numpy as np

from benchmarks.books import own_arguments
from benchmarks.common import Targets, arguments, load, markdown, means, publish, remembered
from jaxlogic import RuleClassifier, analysis
from jaxlogic.explain.metrics import Metrics

RULES, FITS = 50, 4
TABLES = ("heloc", "adult", "telco", "magic")
PLAIN = {"atoms.round": False, "prior.simplicity": 0}
COLUMNS = ["rules_in_both", "same_rule", "flipped", "roc_auc", "sufficiency"]


def measure(options: Namespace, name: str, sampling: str, is_plain: bool) -> Metrics:
    """Means over all pairs of fits on nine tenths of the rows, or over pairs on disjoint halves."""
    split, rng = load(name, options.data, 0), np.random.default_rng(0)
    rows = len(split.X)
    if sampling == "halves":
        sets = [np.array_split(rng.permutation(rows), 2) for _ in range(FITS // 2)]
    else:
        sets = [[rng.permutation(rows)[: rows * 9 // 10] for _ in range(FITS)]]
    own = own_arguments(name, split.X, is_monotone=True)
    own.update(settings=PLAIN if is_plain else None)
    found = []
    for number, samples in enumerate(sets):
        models = [
            RuleClassifier(max_rules=RULES, random_state=FITS * number + at, **own).fit(
                split.X.iloc[sample], split.y.iloc[sample]
            )
            for at, sample in enumerate(map(np.sort, samples))
        ]
        scores = means(model.evaluate(split.X_test, split.y_test) for model in models)
        found.append(scores | analysis.stability(models, split.X_test))
    return means(found)


def main() -> None:
    options, targets = arguments(__doc__).parse_args(), Targets()
    runs = (("nine tenths", True), ("nine tenths", False), ("halves", False))
    results = {
        (name, *run): remembered(
            options.results, f"steadiness-{name}-{run[0]}-{run[1]}", measure, options, name, *run
        )
        for name in TABLES
        for run in runs
    }
    lines = (
        [name, sampling, "plain" if is_plain else "default", *map(own.get, COLUMNS)]
        for (name, sampling, is_plain), own in results.items()
    )
    publish(markdown(["Data", "Rows", "Book", *COLUMNS], lines, 4))
    for name in ("heloc", "adult"):
        plain, default = (results[name, "nine tenths", is_plain] for is_plain in (True, False))
        targets.at_least(f"{name}: rules in both", default["rules_in_both"], 30)
        targets.at_most(f"{name}: ROC AUC lost", plain["roc_auc"] - default["roc_auc"], 0.003)
    targets.finish()


if __name__ == "__main__":
    main()
