"""Experiments that change one thing: a part, the rule length, the labels or the seed."""

from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier

from benchmarks.common import fitted, for_trees, load, scores
from benchmarks.evidence.table2 import paper_model
from jaxlogic import RuleClassifier
from jaxlogic.explain.metrics import Metrics
from jaxlogic.models.base import fitted_of, predictions_of
from jaxlogic.training.estimator_stage import draw_rules

# Each label under which a model is kept, with its title and its arguments.
ABLATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "default": ("Default", {}),
    "search": ("No generator (`search`)", {"selector": "search"}),
    "taught": ("No Gumbel training: imitation alone", {"settings": {"generator.epochs": 0}}),
    "tangent": ("Gumbel training without contenders", {"settings": {"generator.contenders": 1}}),
    "no-prior": ("No sufficiency prior", {"settings": {"prior.gamma": 0, "prior.dissent_cost": 0}}),
}
LENGTHS = range(1, 7)
NOISE = (0.05, 0.1, 0.15, 0.2)


def _evaluate(options: Namespace, seed: int, label: str, **own: Any) -> Metrics:
    split = load("adult", options.data, seed)
    return fitted(options, "adult", seed, label, **own).evaluate(split.X_test, split.y_test)


def ablation(options: Namespace, label: str, seed: int) -> Metrics:
    """One of `ABLATIONS`."""
    return _evaluate(options, seed, label, **ABLATIONS[label][1])


def length(options: Namespace, atoms: int, seed: int) -> Metrics:
    """The search, with rules of at most so many atoms."""
    label = "search" if atoms == 4 else f"length-{atoms}"
    return _evaluate(options, seed, label, selector="search", max_length=atoms)


def estimator_errors(options: Namespace, preset: str, seed: int) -> dict[str, Metrics]:
    """The mean absolute errors on the test rows' own rules, and by length on fresh random ones."""
    model = (
        paper_model(options, "adult", seed) if preset == "paper" else fitted(options, "adult", seed)
    )
    state, X = fitted_of(model), load("adult", options.data, seed).X_test

    def errors(rules: np.ndarray) -> Metrics:
        counts, (shares, rows) = state.counter.counts(rules), state.estimate(rules)
        support = counts.sum(axis=1)
        kept = support >= 200
        return {
            "share": np.abs(shares[kept, 1] - counts[kept, 1] / support[kept]).mean(),
            "coverage": np.abs(rows - support)[kept].mean() / state.index.size,
        }

    chosen = predictions_of(model, X).choices
    lengths = np.repeat(np.arange(1, 5), 1000)
    drawn = draw_rules(np.random.default_rng(seed), chosen.truth, state.context, lengths, 4)
    atoms = np.count_nonzero(drawn, axis=1)
    return {"its own rules": errors(chosen.rules[chosen.given])} | {
        f"random, of length {n}": errors(drawn[atoms == n]) for n in range(1, 5)
    }


def flipped(y: pd.Series, share: float, seed: int) -> pd.Series:
    """Labels of two classes, each changed to the other with that chance."""
    first, second = sorted(set(y))
    flips = np.random.default_rng(seed).random(len(y)) < share
    return pd.Series(np.where((y == second) ^ flips, second, first), y.index, name=y.name)


def noise(options: Namespace, share: float, seed: int) -> dict[str, Metrics]:
    """With that share of the training labels flipped, on clean test rows."""
    split = load("adult", options.data, seed)
    y = flipped(split.y, share, seed)
    model = RuleClassifier(random_state=seed).fit(split.X, y)
    trees = for_trees(split)
    peer = LGBMClassifier(random_state=seed, verbose=-1).fit(trees.X, y)
    return {
        "Rules": scores(split.y_test, model.predict_proba(split.X_test)),
        "Backbone": scores(split.y_test, model.backbone_proba(split.X_test)),
        "LightGBM": scores(split.y_test, peer.predict_proba(trees.X_test)),
    }


def coin_flips(options: Namespace, coins: int, seed: int) -> dict[str, Metrics]:
    """Rules that may cite the coin that decides the label, and rules that may cite only the others."""
    X = pd.DataFrame(np.random.default_rng(seed).random((6000, coins)) < 0.5).add_prefix("coin")
    model = RuleClassifier(selector="search", random_state=seed).fit(X[:4000], X.coin0[:4000])
    return {
        title: own.evaluate(X[4000:], X.coin0[4000:])
        | {"marked": np.mean([bool(reason.weak) for reason in own.explain(X[4000:])])}
        for title, own in (("The deciding coin", model), ("Other coins", model.steer(hide="coin0")))
    }


def _agreement(first: Any, second: Any) -> Metrics:
    def overlap(a: set[Any], b: set[Any]) -> float:
        return len(a & b) / len(a | b) if a | b else 1.0

    lines = [
        (
            a.prediction == b.prediction,
            set(a.atoms) == set(b.atoms),
            overlap(set(a.atoms), set(b.atoms)),
            overlap(*({atom.column for atom in reason.atoms} for reason in (a, b))),
        )
        for a, b in zip(first, second, strict=True)
    ]
    return dict(
        zip(("prediction", "rule", "atoms", "columns"), np.mean(lines, axis=0), strict=True)
    )


def stability(options: Namespace, preset: str, seed: int) -> dict[str, Metrics]:
    """Agreement with the next seed's model, and with each row's near twin under this one."""
    model, other = (
        paper_model(options, "adult", s) if preset == "paper" else fitted(options, "adult", s)
        for s in (seed, seed + 1)
    )
    X, rng = load("adult", options.data, seed).X_test, np.random.default_rng(seed)
    twins = X.assign(
        age=X.age + rng.choice([-1, 1], len(X)), fnlwgt=X.fnlwgt * rng.uniform(0.99, 1.01, len(X))
    )
    own = model.explain(X)
    return {
        "Two seeds": _agreement(own, other.explain(X)),
        "Near twins": _agreement(own, model.explain(twins)),
    }
