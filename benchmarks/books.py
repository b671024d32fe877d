"""Closed books, lists and directions on Adult and HELOC: accuracy and speed."""

from argparse import Namespace
from typing import Any

import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.tree import DecisionTreeClassifier

from benchmarks.common import (
    Targets,
    arguments,
    for_trees,
    load,
    markdown,
    means,
    publish,
    remembered,
    scores,
)
from benchmarks.peers import one_hot
from jaxlogic import RuleClassifier
from jaxlogic.cli.timing import median_seconds
from jaxlogic.explain.metrics import Metrics

# By FICO's dictionary, these lower and raise the chance of the later class, "Good".
LOWERING = "DerogPubRec|NumInq|^NetFraction|NumTradesOpeninLast12M|HighUtilization"
RAISING = "ExternalRisk|AverageMInFile|NumSatisfactory|NeverDelq|^MSince|^MaxDelq"
# The data, the selector, the most rules, and whether the directions are given.
FORMS = {
    "Adult, book of 100": ("adult", "generator", 100, False),
    "Adult, book of 25": ("adult", "generator", 25, False),
    "Adult, list of 100": ("adult", "list", 100, False),
    "HELOC, book of 100": ("heloc", "generator", 100, False),
    "HELOC, book of 100, directions": ("heloc", "generator", 100, True),
    "HELOC, list of 60, directions": ("heloc", "list", 60, True),
}
COLUMNS = [
    "roc_auc",
    "sufficiency",
    "overconfidence",
    "predict_over_lightgbm",
]


def directions(X: pd.DataFrame) -> dict[str, int]:
    """HELOC's."""
    raising = dict.fromkeys(X.filter(regex=RAISING), 1)
    return dict.fromkeys(X.filter(regex=LOWERING), -1) | raising


def own_arguments(name: str, X: pd.DataFrame, is_monotone: bool) -> dict[str, Any]:
    """What a lender knows of HELOC's columns; nothing for other data."""
    if name != "heloc":
        return {}
    return {"special_values": [-9, -8, -7], "monotone": directions(X) if is_monotone else None}


def measure(options: Namespace, form: str) -> Metrics:
    """Three seeds on one split."""
    name, selector, max_rules, is_monotone = FORMS[form]
    split = load(name, options.data, 0)
    own = own_arguments(name, split.X, is_monotone)
    own.update(selector=selector, max_rules=max_rules)
    models = [RuleClassifier(random_state=seed, **own).fit(split.X, split.y) for seed in range(3)]
    X, y, X_test, _ = for_trees(split)
    trees = LGBMClassifier(verbose=-1).fit(X, y)
    seconds = median_seconds(lambda: models[0].predict(split.X_test))
    return means(model.evaluate(split.X_test, split.y_test) for model in models) | {
        "predict_over_lightgbm": seconds / median_seconds(lambda: trees.predict(X_test))
    }


def list_peers(options: Namespace) -> Metrics:
    """The ROC AUC on Adult of other models with 100 leaves, rules or splits."""
    from imodels import FIGSClassifier, GreedyRuleListClassifier

    split = load("adult", options.data, 0)
    (X, X_test), y = one_hot(split), pd.factorize(split.y, sort=True)[0]
    peers = {
        "a tree": DecisionTreeClassifier(max_leaf_nodes=100, random_state=0),
        "a greedy rule list": GreedyRuleListClassifier(max_depth=100),
        "FIGS": FIGSClassifier(max_rules=100, random_state=0),
    }
    return {
        name: scores(split.y_test, peer.fit(X, y).predict_proba(X_test))["roc_auc"]
        for name, peer in peers.items()
    }


def main() -> None:
    options, targets = arguments(__doc__).parse_args(), Targets()
    results = {
        form: remembered(options.results, f"books-{form}", measure, options, form) for form in FORMS
    }
    publish(
        markdown(
            ["Form", *COLUMNS], ([form, *map(own.get, COLUMNS)] for form, own in results.items()), 4
        )
    )
    for form, key, bound in (
        ("Adult, book of 100", "roc_auc", 0.922),
        ("Adult, book of 100", "sufficiency", 0.83),
        ("Adult, book of 25", "roc_auc", 0.915),
        ("Adult, list of 100", "roc_auc", 0.916),
        (
            "HELOC, book of 100, directions",
            "roc_auc",
            results["HELOC, book of 100"]["roc_auc"] - 0.003,
        ),
        ("HELOC, list of 60, directions", "roc_auc", 0.775),
    ):
        targets.at_least(f"{form}: {key}", results[form][key], bound)
    for name, bound in remembered(options.results, "books-peers", list_peers, options).items():
        targets.at_least(
            f"Adult, list of 100, against {name}", results["Adult, list of 100"]["roc_auc"], bound
        )
    for form in (form for form in FORMS if "book of 100" in form):
        targets.at_most(
            f"{form}: predict over LightGBM's", results[form]["predict_over_lightgbm"], 5
        )
    targets.finish()


if __name__ == "__main__":
    main()
