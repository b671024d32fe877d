"""Other ways to explain, on Adult, each from its own package and with its defaults."""

import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.tree import DecisionTreeClassifier

from benchmarks.common import Split, for_trees, scores, timed
from jaxlogic import RuleClassifier
from jaxlogic.analysis.recount import Recount
from jaxlogic.cli.timing import median_seconds
from jaxlogic.explain.metrics import Metrics
from jaxlogic.models.base import fitted_of, table_of

SLOW_ROWS = 100  # The test rows that LIME and Anchor explain.
# A rule's length, its training rows, the test rows under it, and the class that it predicts.
Rule = tuple[int, int, np.ndarray, int]


def _rule_figures(rules: Iterable[Rule], y_test: pd.Series) -> Metrics:
    """Of the rules of the first test rows. Precision is on the other test rows under each."""
    actual, lines = pd.factorize(y_test, sort=True)[0], []
    for row, (length, support, under, predicted) in enumerate(rules):
        others = under & (np.arange(len(under)) != row)
        lines.append(
            (length, support, (actual[others] == predicted).mean() if others.any() else np.nan)
        )
    lengths, supports, precisions = np.array(lines).T
    return {
        "length": lengths.mean(),
        "support": np.median(supports),
        "precision": np.nanmean(precisions),
    }


def _coded(split: Split) -> tuple[np.ndarray, np.ndarray, dict[int, list[str]]]:
    """Float matrices with categories as codes, and the categories' names by column."""
    both = pd.concat([split.X, split.X_test])
    names = {}
    for at, name in enumerate(both.columns):
        if both[name].dtype.kind not in "iuf":
            both[name], labels = pd.factorize(both[name].fillna("?"))
            names[at] = list(labels)
    matrix = both.to_numpy(float)
    return matrix[: len(split.X)], matrix[len(split.X) :], names


def _black_box(split: Split) -> tuple[Any, Metrics]:
    """Default LightGBM, which is far quicker for LIME and Anchor to query than a network."""
    X, X_test, names = _coded(split)
    model = LGBMClassifier(verbose=-1).fit(X, split.y, categorical_feature=list(names))
    return model.booster_, scores(split.y_test, model.predict_proba(X_test))


def ours(split: Split, model: RuleClassifier) -> Metrics:
    """The figures of a fitted model, with no rule counted beforehand."""

    def explain() -> Any:
        fitted_of(model).counter.forget()
        return model.explain(split.X_test)

    recount = Recount(table_of(model, split.X_test), fitted_of(model).pool.schema, {})
    labels = model.classes_.tolist()
    rules = [
        (len(r.atoms), r.support, recount(r.atoms), labels.index(r.prediction)) for r in explain()
    ]
    figures = scores(split.y_test, model.predict_proba(split.X_test)) | _rule_figures(
        rules, split.y_test
    )
    return figures | {"seconds": median_seconds(explain) / len(rules)}


def tree_shap(split: Split) -> Metrics:
    X, y, X_test, y_test = for_trees(split)
    model = LGBMClassifier(verbose=-1, n_jobs=os.cpu_count()).fit(X, y)
    seconds = median_seconds(lambda: model.predict(X_test, pred_contrib=True)) / len(X_test)
    return scores(y_test, model.predict_proba(X_test)) | {"seconds": seconds}


def lime(split: Split) -> Metrics:
    from lime.lime_tabular import LimeTabularExplainer

    (X, X_test, names), (box, figures) = _coded(split), _black_box(split)
    explainer = LimeTabularExplainer(
        X, categorical_features=list(names), categorical_names=names, random_state=0
    )

    def predict(rows: np.ndarray) -> np.ndarray:
        positive = box.predict(rows)
        return np.column_stack([1 - positive, positive])

    _, seconds = timed(
        lambda: [explainer.explain_instance(row, predict) for row in X_test[:SLOW_ROWS]]
    )
    return figures | {"seconds": seconds / SLOW_ROWS}


def anchor(split: Split) -> Metrics:
    from anchor.anchor_tabular import AnchorTabularExplainer

    found = []

    class Explainer(AnchorTabularExplainer):
        def add_names_to_exp(self, row: Any, anchor: Any, mapping: Any) -> None:
            found.append(
                [mapping[at] for at in anchor["feature"]]
            )  # Later there is only their text.
            super().add_names_to_exp(row, anchor, mapping)

    (X, X_test, names), (box, figures) = _coded(split), _black_box(split)
    explainer = Explainer(sorted(set(split.y)), list(split.X), X, names)
    np.random.seed(0)  # Anchor takes no seed of its own.

    def predict(rows: np.ndarray) -> np.ndarray:
        return (box.predict(rows) > 0.5).astype(int)

    _, seconds = timed(
        lambda: [explainer.explain_instance(row, predict) for row in X_test[:SLOW_ROWS]]
    )
    tests: dict[str, Callable[..., np.ndarray]] = {
        "eq": np.equal,
        "leq": np.less_equal,
        "geq": np.greater,
    }
    binned = [explainer.disc.discretize(rows) for rows in (X, X_test)]
    rules = []
    for parts, predicted in zip(found, predict(X_test[:SLOW_ROWS]), strict=True):
        seen, under = (
            np.all(
                [np.ones(len(rows), bool), *(tests[op](rows[:, at], v) for at, op, v in parts)],
                axis=0,
            )
            for rows in binned
        )
        rules.append(
            (len({part[:2] for part in parts}), int(seen.sum()), np.asarray(under), predicted)
        )
    return figures | _rule_figures(rules, split.y_test) | {"seconds": seconds / SLOW_ROWS}


def ebm(split: Split) -> Metrics:
    from interpret.glassbox import ExplainableBoostingClassifier

    model = ExplainableBoostingClassifier(n_jobs=os.cpu_count())
    _, fit_seconds = timed(lambda: model.fit(split.X, split.y))
    seconds = median_seconds(lambda: model.eval_terms(split.X_test)) / len(split.X_test)
    return scores(split.y_test, model.predict_proba(split.X_test)) | {
        "seconds": seconds,
        "fit_seconds": fit_seconds,
    }


def one_hot(split: Split) -> tuple[np.ndarray, np.ndarray]:
    """The training and the test rows as matrices."""
    both = pd.get_dummies(pd.concat([split.X, split.X_test])).to_numpy(np.float32)
    return both[: len(split.X)], both[len(split.X) :]


def _path_figures(split: Split, paths: list[np.ndarray], predicted: np.ndarray) -> Metrics:
    """From the nodes that each training and each test row passes: a row's rule is its whole path."""
    kinds, leaves = np.unique(np.vstack(paths), axis=0, return_inverse=True)
    seen, new = np.split(leaves.ravel(), [len(paths[0])])
    supports = np.bincount(seen, minlength=len(kinds))
    rules = (
        (kinds[leaf].sum(), int(supports[leaf]), new == leaf, p)
        for leaf, p in zip(new, predicted, strict=True)
    )
    return _rule_figures(rules, split.y_test)


def tree(split: Split) -> Metrics:
    """As deep as our rules are long, with our minimum support."""
    both = one_hot(split)
    model = DecisionTreeClassifier(max_depth=4, min_samples_leaf=30, random_state=0).fit(
        both[0], split.y
    )
    shares = model.predict_proba(both[1])
    paths = [model.decision_path(X).toarray()[:, 1:] for X in both]
    seconds = median_seconds(lambda: model.decision_path(both[1])) / len(shares)
    return (
        scores(split.y_test, shares)
        | _path_figures(split, paths, shares.argmax(axis=1))
        | {"seconds": seconds}
    )


def figs(split: Split) -> Metrics:
    """A row's rule is the conjunction of its paths through all trees."""
    from imodels import FIGSClassifier

    both = one_hot(split)
    model = FIGSClassifier(random_state=0).fit(both[0], pd.factorize(split.y, sort=True)[0])

    def passed(X: np.ndarray) -> np.ndarray:
        nodes = []
        waiting = [(root, np.ones(len(X), bool)) for root in model.trees_]
        while waiting:
            node, rows = waiting.pop()
            if node.left is not None:
                low = X[:, node.feature] <= node.threshold
                nodes += [rows & low, rows & ~low]
                waiting += [(node.left, nodes[-2]), (node.right, nodes[-1])]
        return np.array(nodes).T

    shares = model.predict_proba(both[1])
    seconds = median_seconds(lambda: passed(both[1])) / len(both[1])
    paths = [passed(X) for X in both]
    return (
        scores(split.y_test, shares)
        | _path_figures(split, paths, shares.argmax(axis=1))
        | {"seconds": seconds}
    )


PEERS: dict[str, Callable[[Split], Metrics]] = {
    "Decision tree": tree,
    "FIGS": figs,
    "Anchor on LightGBM": anchor,
    "LIME on LightGBM": lime,
    "TreeSHAP on LightGBM": tree_shap,
    "EBM": ebm,
}
