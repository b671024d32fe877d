"""Finding planted faults in real tables, beside sliceline and a shallow tree; noise; and a million rows."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import cross_val_predict
from sklearn.tree import DecisionTreeRegressor

from benchmarks.common import (
    Targets,
    arguments,
    for_trees,
    in_new_process,
    load,
    markdown,
    publish,
    remembered,
    timed,
)

TABLES = ("adult", "bank", "heloc", "magic", "telco")
# sliceline takes minutes for one search of HELOC's 23 columns.
SLICELINE_TABLES = ("adult", "bank", "magic", "telco")
LENGTHS = (1, 2, 3)
ROWS = 8140
FAULT_SHARES = 0.02, 0.08  # A planted fault covers between these shares of the rows.
FAULT_RATE = 0.6  # It spoils this share of the predictions that it covers.
LEAST_JACCARD = 0.7
Finder = Callable[[pd.DataFrame, np.ndarray], list[np.ndarray]]


def real_errors(folder: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Some rows of a table, and which of them a cross-validated LightGBM gets wrong."""
    from lightgbm import LGBMClassifier

    split = load(name, folder, 0).head(ROWS, 1)
    model = LGBMClassifier(n_estimators=50, verbose=-1, n_jobs=1)
    predicted = cross_val_predict(model, for_trees(split).X, split.y, cv=3)
    return split.X.reset_index(drop=True), predicted != split.y.to_numpy()


def random_condition(X: pd.DataFrame, name: str, rng: np.random.Generator) -> np.ndarray:
    """The rows on one side of a random row's number, or those of its category."""
    value = X[name].iloc[rng.integers(len(X))]
    if X[name].dtype.kind not in "iuf":
        return (X[name] == value).to_numpy(bool, na_value=False)
    return (X[name] >= value if rng.random() < 0.5 else X[name] < value).to_numpy(
        bool, na_value=False
    )


def planted_fault(X: pd.DataFrame, length: int, rng: np.random.Generator) -> np.ndarray:
    """The rows of a random rule, each of whose conditions removes a third of the others' rows or more."""
    while True:
        names = rng.choice(X.columns, length, replace=False)
        holds = np.array([random_condition(X, name, rng) for name in names])
        share = holds.all(axis=0).mean()
        wider = min(np.delete(holds, at, axis=0).all(axis=0).mean() for at in range(length))
        if FAULT_SHARES[0] <= share <= min(FAULT_SHARES[1], 2 / 3 * wider):
            return np.asarray(holds.all(axis=0))


def ours(X: pd.DataFrame, errors: np.ndarray) -> list[np.ndarray]:
    from jaxlogic import analysis

    return [np.isin(np.arange(len(X)), rows) for rows in analysis.slices(X, errors).members]


def by_sliceline(X: pd.DataFrame, errors: np.ndarray) -> list[np.ndarray]:
    """Its ten best slices of up to three conditions. It takes only categories, so numbers get five bins."""
    from sliceline import Slicefinder

    def coded(values: pd.Series) -> np.ndarray:
        is_number = values.dtype.kind in "iuf" and values.nunique() > 5
        return pd.factorize(
            pd.qcut(values.astype(float), 5, duplicates="drop") if is_number else values
        )[0]

    codes = X.apply(coded).to_numpy()
    finder = Slicefinder(alpha=0.95, k=10, max_l=3, min_sup=30, verbose=False)
    finder.fit(codes, errors.astype(float))
    return list(finder.transform(codes).T > 0) if len(finder.top_slices_) else []


def by_tree(X: pd.DataFrame, errors: np.ndarray) -> list[np.ndarray]:
    """The ten nodes with the largest excess in a tree of depth 4, among those above the mean."""
    inputs = pd.get_dummies(X).astype(float)
    tree = DecisionTreeRegressor(max_depth=4, min_samples_leaf=30, random_state=0).fit(
        inputs, errors
    )
    nodes = tree.decision_path(inputs).toarray().T[1:] > 0
    scores = nodes @ (errors - errors.mean()) / np.sqrt(nodes.sum(axis=1))
    return [nodes[at] for at in np.argsort(-scores)[:10] if scores[at] > 0]


FINDERS: dict[str, Finder] = {"jaxlogic": ours, "sliceline": by_sliceline, "tree": by_tree}


def trials(folder: Path, name: str, finder: str, draws: range) -> dict[str, Any]:
    """For each draw and length, the Jaccard overlap of the planted fault with the nearest slice."""
    X, errors = real_errors(folder, name)
    overlaps = []
    for seed in draws:
        for length in LENGTHS:
            rng = np.random.default_rng([seed, length])
            fault = planted_fault(X, length, rng)
            found = FINDERS[finder](X, errors | (fault & (rng.random(len(X)) < FAULT_RATE)))
            overlaps.append(max(((s & fault).sum() / (s | fault).sum() for s in found), default=0))
    return {"overlaps": overlaps}


def on_noise(folder: Path, name: str, finder: str, draws: int) -> dict[str, Any]:
    """For each shuffle of the real errors, whether any slice is returned."""
    X, errors = real_errors(folder, name)
    shuffles = (np.random.default_rng(seed).permutation(errors) for seed in range(draws))
    return {"found": [bool(FINDERS[finder](X, shuffled)) for shuffled in shuffles]}


def first_call(folder: Path, finder: str) -> dict[str, Any]:
    """The seconds of a process's first search of Adult, after its imports and with its compiling."""
    import sliceline  # noqa: F401

    from jaxlogic import analysis  # noqa: F401

    X, errors = real_errors(folder, "adult")
    return {"seconds": timed(lambda: FINDERS[finder](X, errors))[1]}


def million_rows() -> dict[str, Any]:
    """Time and overlap on 40 numbers and 10 categories, with one planted fault of three conditions."""
    from jaxlogic import analysis

    rng, rows = np.random.default_rng(0), 1_000_000
    X = pd.DataFrame({f"x{at}": rng.normal(size=rows) for at in range(40)})
    for at in range(10):
        X[f"c{at}"] = pd.Categorical.from_codes(rng.integers(8, size=rows), list("abcdefgh"))
    fault = ((X.x3 > 0.3) & (X.x17 < 0) & (X.c4 == "b")).to_numpy()
    errors, start = rng.random(rows) < np.where(fault, 0.4, 0.1), time.perf_counter()
    worst = np.isin(np.arange(rows), analysis.slices(X, errors).members[0])
    return {
        "seconds": time.perf_counter() - start,
        "overlap": (worst & fault).sum() / (worst | fault).sum(),
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--draws", type=int, default=4, help="faults for each table and length")
    parser.add_argument("--slow-draws", type=int, default=1, help="how many of them sliceline gets")
    options = parser.parse_args()

    def kept(work: Callable[..., dict[str, Any]], *args: Any) -> dict[str, Any]:
        key = "-".join(["slices", work.__name__, *map(str, args)])
        return remembered(options.results, key, work, options.data, *args)

    lines = {}
    for finder in FINDERS:
        draws = options.slow_draws if finder == "sliceline" else options.draws
        tables = SLICELINE_TABLES if finder == "sliceline" else TABLES
        overlaps = [kept(trials, name, finder, range(draws))["overlaps"] for name in tables]
        recovered = np.reshape(overlaps, (-1, len(LENGTHS))) >= LEAST_JACCARD
        noise = np.ravel([kept(on_noise, name, finder, draws)["found"] for name in tables])
        key = f"slices-first-call-{finder}"
        speed = remembered(options.results, key, in_new_process, first_call, options.data, finder)
        lines[finder] = recovered, noise, speed["seconds"]
    header = ["", "Faults", *(f"{n} condition(s)" for n in LENGTHS), "All", "Noise", "Seconds"]
    rows = (
        [
            finder,
            found.size,
            *found.mean(axis=0),
            found.mean(),
            f"{noise.sum()} of {noise.size}",
            seconds,
        ]
        for finder, (found, noise, seconds) in lines.items()
    )
    publish(markdown(header, rows, 2))
    large = remembered(options.results, "slices-million", in_new_process, million_rows)
    targets, (recovered, noise, seconds) = Targets(), lines["jaxlogic"]
    targets.at_least("planted faults recovered", recovered.mean(), 0.9)
    targets.at_most("draws of noise with a slice", noise.mean(), 0.05)
    targets.at_least("speed over sliceline's", lines["sliceline"][2] / seconds, 5)
    targets.at_most("a million rows: seconds", large["seconds"], 60)
    targets.at_most("a million rows: gigabytes", large["gigabytes"], 2)
    targets.at_least("a million rows: overlap with the fault", large["overlap"], LEAST_JACCARD)
    targets.finish()


if __name__ == "__main__":
    main()
