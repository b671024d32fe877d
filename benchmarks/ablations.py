"""What each source of cuts and each tuned constant is worth, over all the benchmark tables.

Each variant switches one of them off. It is judged on validation rows, which are a quarter of each
table's training rows, so that no test row decides what stays in the library.
"""

import contextlib
from argparse import Namespace
from collections.abc import Mapping
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import jaxlogic
from benchmarks import made_up
from benchmarks.common import (
    NUMERIC,
    arguments,
    in_new_process,
    load,
    markdown,
    publish,
    remembered,
)
from benchmarks.tables import JUDGED, score
from jaxlogic import RuleClassifier, RuleRegressor

TABLES = (*JUDGED, "california", *made_up.TABLES)
MOST_ROWS = 10_000
SEEDS = 1
CLOSED_RULES = 30


class Variant(NamedTuple):
    """A change to the library, and the kind of model on which it is judged.

    Attributes:
        selector: `"search"`, `"book"` or `"list"`.
        constants: New values by their path under `jaxlogic`.
        settings: New settings.
    """

    selector: str
    constants: Mapping[str, object] = {}
    settings: Mapping[str, object] = {}


def _no_cuts(*_: object) -> list[int]:
    return []


VARIANTS = {
    "no cuts from one-column trees": Variant(
        "search", {"atoms.table_atoms.TableAtoms._tree_cuts": _no_cuts}
    ),
    "no cuts from the forest": Variant("search", {"atoms.interactions._CHANCE_GAIN": np.inf}),
    "no pairs of columns": Variant("search", {"atoms.interactions._MOST_PAIRS": 0}),
    "no evenly spaced cuts": Variant("search", {"atoms.table_atoms._EVEN_BINS": 1}),
    "no prior on the blend's scale": Variant("search", {"backbones.blending._SCALE_PRIOR": 0}),
    "no prior on the blend's shares": Variant("search", {"backbones.blending._SHARE_PRIOR": 0}),
    "no refit of the trees": Variant("search", {"backbones.trees._MOST_TO_REFIT": 0}),
    "no refit of the network": Variant("search", settings={"backbone.final_epochs": 0}),
    "no pseudo-rows": Variant("search", settings={"prior.pseudo_rows": 0}),
    "no cost for another decision": Variant("search", {"functional.priors._OTHER_DECISION": 0.0}),
    "no damping of rare classes": Variant("search", {"functional.priors._DAMPING_ROWS": 1e-3}),
    "no cost for long sets": Variant("search", {"rules.costs._SET_MEMBER_LENGTH": 0}),
    "no further length cost in a book": Variant("book", {"rules.selectors._BOOK_ROWS": 0}),
    "no exchange of rules in a book": Variant("book", {"rules.books._PENALTIES": ()}),
    "no length cost in a list": Variant("list", {"rules.lists._LEAST_GAIN_PER_ATOM": 0}),
    "no preference for short rules in a list": Variant("list", {"rules.lists._LENGTH_POWER": 0}),
    "a list grown in one round": Variant("list", {"rules.lists._ROUNDS": 1}),
}
FIGURES = ("score", "sufficiency", "overconfidence", "mean_length")


def _judge(options: Namespace, variant: Variant, name: str, seed: int) -> dict[str, float]:
    """Fits one table on three quarters of its training rows, and judges it on the others."""
    split = load(name, options.data, 0).head(MOST_ROWS, 0)
    X, X_new, y, y_new = train_test_split(split.X, split.y, test_size=0.25, random_state=seed)
    known = y_new.isin(set(y)) | (name in NUMERIC)
    X_new, y_new = X_new[known], y_new[known]
    shared = options.results / "models" / f"{name}-ablations-{seed}"
    if variant.selector in ("book", "list"):
        selector = "list" if variant.selector == "list" else None
        model = jaxlogic.load(shared).condense(CLOSED_RULES, selector=selector)
    else:
        kind = RuleRegressor if name in NUMERIC else RuleClassifier
        model = kind(selector=variant.selector, random_state=seed, settings=variant.settings)
        model.fit(X, y)
    if variant == Variant("search"):
        model.save(shared)
    predicted = (
        model.predict_proba(X_new) if isinstance(model, RuleClassifier) else model.predict(X_new)
    )
    figures = model.evaluate(X_new, y_new)
    figures["score"] = score(name, y_new, predicted, sorted(set(y)))
    return {key: figures.get(key, np.nan) for key in FIGURES}


def _run(options: Namespace, selector: str, label: str, seed: int) -> dict[str, dict[str, float]]:
    """One variant on every table. It needs a process of its own, as constants are compiled in."""
    jax.config.update("jax_compilation_cache_dir", str(options.results / "programs"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    variant = VARIANTS.get(label, Variant(selector))
    with contextlib.ExitStack() as patches:
        for path, value in variant.constants.items():
            patches.enter_context(mock.patch(f"jaxlogic.{path}", value))
        return {name: _judge(options, variant, name, seed) for name in TABLES}


def figures_of(options: Namespace, selector: str, label: str, seed: int) -> pd.DataFrame:
    """A line for each table. A label that is no variant's stands for the unchanged library."""
    key = f"ablation-{selector}-{label}-{seed}".replace(" ", "-").replace("'", "")
    found = remembered(options.results, key, in_new_process, _run, options, selector, label, seed)
    return pd.DataFrame([found[name] for name in TABLES], TABLES, dtype=float)


def main() -> None:
    options = arguments(__doc__).parse_args()
    changes: dict[str, list[pd.DataFrame]] = {label: [] for label in VARIANTS}
    for seed in range(SEEDS):
        for label, variant in VARIANTS.items():
            before = figures_of(options, variant.selector, "default", seed)
            changes[label].append(figures_of(options, variant.selector, label, seed) - before)
    lines = []
    for label, runs in changes.items():
        change = pd.concat(runs).groupby(level=0).mean()
        worst = f"{change.score.min():+.3f} ({change.score.idxmin()})"
        means = [f"{change[key].mean():+.4f} ± {change[key].sem():.4f}" for key in FIGURES]
        lines.append([label, *means, worst])
    publish(markdown(["Variant", *FIGURES, "worst score"], lines))


if __name__ == "__main__":
    main()
