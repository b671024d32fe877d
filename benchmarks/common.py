"""Datasets, peers and reporting that the benchmarks share."""

import argparse
import itertools
import json
import multiprocessing
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupShuffleSplit, train_test_split

import jaxlogic
from benchmarks import made_up
from jaxlogic import DataWarning, RuleClassifier, RuleRegressor
from jaxlogic.cli.bench import machine
from jaxlogic.data.adult import TARGET, load_adult
from jaxlogic.data.targets import Target
from jaxlogic.explain.metrics import Metrics, prediction_scores
from jaxlogic.files.atomic import replacing_file
from jaxlogic.files.reading import TableFile

# File, target and columns to drop. README.md, beside this file, says where each file comes from.
FILES = {
    "telco": ("telco_churn.csv.gz", "Churn", ["customerID"]),
    "bank": ("bank_marketing.csv.gz", "y", ["duration"]),
    "heloc": ("heloc.csv.gz", "RiskPerformance", []),
    "magic": ("magic.csv.gz", "class", []),
    "avila": ("avila.csv.gz", "Class", []),
    "contraceptive": ("contraceptive.csv.gz", "method", []),
    "red_wine": ("wine_quality_red.csv.gz", "quality", []),
    "wine": ("wine_quality_white.csv.gz", "quality", []),
    "california": ("california_housing.csv.gz", "median_house_value", []),
    "clickbait": ("clickbait_headlines.csv.gz", "clickbait", []),
    "ag_news": ("ag_news_test.csv.gz", "label", []),
}
# Tables with several rows for each person, whose number is in the first column to drop.
PANELS = {
    "rand_costs": ("rand_hie.csv.gz", "cost", ["person", "year", "admitted"]),
    "rand_admissions": ("rand_hie.csv.gz", "admitted", ["person", "year", "cost"]),
    "rwm5yr": ("rwm5yr.csv.gz", "docvis", ["id"]),
}
# Texts that come as a training file and a test file, by the start of the files' names.
SPLIT_FILES = {"yelp": "yelp_polarity", "sst2": "sst2", "trec": "trec"}
TEXTS = (*SPLIT_FILES, "clickbait", "ag_news")
AMOUNTS = ("rand_costs", "rwm5yr")
NUMERIC = ("california", "diabetes", "friedman", *AMOUNTS)


class Split(NamedTuple):
    """Training and test rows."""

    X: pd.DataFrame
    y: pd.Series
    X_test: pd.DataFrame
    y_test: pd.Series

    def head(self, rows: int | None, test_rows: int | None) -> "Split":
        """The first rows of each part, which are in random order."""
        return Split(self.X[:rows], self.y[:rows], self.X_test[:test_rows], self.y_test[:test_rows])


def arguments(description: str | None) -> argparse.ArgumentParser:
    """A parser with the options that all benchmarks take."""
    warnings.simplefilter("ignore", DataWarning)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=Path("data"), help="the folder of data files")
    parser.add_argument(
        "--results",
        type=Path,
        default=Path("runs/benchmarks"),
        help="finished parts are kept here and not run again",
    )
    parser.add_argument(
        "--seeds", type=int, default=3, help="where a benchmark takes the mean of several"
    )
    return parser


def load(name: str, folder: Path, seed: int) -> Split:
    """A dataset on its own split, or with a seeded fifth of its rows or people held out."""
    if name == "adult":
        train, test = itemgetter("train", "test")(load_adult())
        return Split(
            train.drop(columns=TARGET), train[TARGET], test.drop(columns=TARGET), test[TARGET]
        )
    if name in SPLIT_FILES:
        train, test = (
            TableFile(folder / f"{SPLIT_FILES[name]}_{part}.csv.gz").read()
            for part in ("train", "test")
        )
        return Split(train[["text"]], train["label"], test[["text"]], test["label"])
    if name in PANELS:
        file, target, dropped = PANELS[name]
        frame = TableFile(folder / file).read([target])
        halves = GroupShuffleSplit(1, test_size=0.2, random_state=seed)
        train, test = (
            frame.iloc[rows] for rows in next(halves.split(frame, groups=frame[dropped[0]]))
        )
        columns = frame.columns.drop([target, *dropped])
        return Split(train[columns], train[target], test[columns], test[target])
    if name in made_up.TABLES:
        X, y = made_up.TABLES[name]()
    else:
        file, target, dropped = FILES[name]
        frame = TableFile(folder / file).read([target])
        X = (frame.drop_duplicates() if name.endswith("wine") else frame).drop(columns=dropped)
        y = X.pop(target)
    strata = None if name in NUMERIC else y
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, stratify=strata, random_state=seed)
    return Split(X, y, X_test, y_test)


def fitted(
    options: argparse.Namespace, name: str, seed: int, label: str = "default", **own: Any
) -> Any:
    """Our model of a dataset, with its `own` arguments. Benchmarks share it under its label."""
    folder = options.results / "models" / f"{name}-{label}-{seed}"
    if folder.exists():
        return jaxlogic.load(folder)
    split = load(name, options.data, seed)
    kind = RuleRegressor if name in NUMERIC else RuleClassifier
    model = kind(text_columns=list(split.X) if name in TEXTS else None, random_state=seed, **own)
    model.fit(split.X, split.y).save(folder, with_rows=True)
    return model


def scores(y: pd.Series, probabilities: Any) -> Metrics:
    """The metrics of any model's probabilities, whose columns are the sorted labels."""
    shares = np.asarray(probabilities, np.float64)
    targets, labels = pd.factorize(y, sort=True)
    return prediction_scores(Target(classes=(*labels,)), shares, targets, np.ones(len(y)))


def for_trees(split: Split) -> Split:
    """The split as LightGBM takes it: floats, shared categories and plain names."""
    both = pd.concat([split.X, split.X_test])
    both = both.apply(lambda v: v.astype(float if v.dtype.kind in "iuf" else "category"))
    both.columns = [f"c{at}" for at in range(both.shape[1])]
    return Split(both[: len(split.X)], split.y, both[len(split.X) :], split.y_test)


def catboost(split: Split, seed: int, numeric: bool = False) -> np.ndarray:
    """Default CatBoost's probabilities, or its predictions of a `numeric` target, on the test rows."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    X, y, X_test, _ = for_trees(split)
    named = list(X.select_dtypes("category"))
    X, X_test = (rows.assign(**{n: rows[n].cat.codes for n in named}) for rows in (X, X_test))
    kind = CatBoostRegressor if numeric else CatBoostClassifier
    model = kind(
        random_seed=seed, cat_features=named, verbose=False, allow_writing_files=False
    ).fit(X, y)
    return model.predict(X_test) if numeric else model.predict_proba(X_test)


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and the seconds that it took."""
    start = time.perf_counter()
    result = work()
    return result, time.perf_counter() - start


def _with_peak(work: Callable[..., dict[str, Any]], *args: Any) -> dict[str, Any]:
    warnings.simplefilter("ignore", DataWarning)
    figures = work(*args)
    # Unlike `getrusage`, this does not start at the parent's peak.
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return figures | {"gigabytes": int(peak) * 1024 / 1e9}


def in_new_process(work: Callable[..., dict[str, Any]], *args: Any) -> dict[str, Any]:
    """The figures of `work(*args)`, with the peak memory of a process that did nothing else."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, work, *args).result()


def remembered(folder: Path, key: str, work: Callable[..., Any], *args: Any) -> Any:
    """Runs `work(*args)` unless its JSON result is already in the folder."""
    path = folder / f"{key}.json"
    if not path.exists():
        result, seconds = timed(lambda: work(*args))
        with replacing_file(path) as draft:
            draft.write_text(json.dumps(result, default=float))
        print(f"{key}: done in {seconds:.0f} s", flush=True)
    return json.loads(path.read_text())


def means(runs: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """The mean of each figure over runs."""
    return pd.DataFrame(list(runs)).mean(numeric_only=True).to_dict()


def markdown(header: list[str], rows: Iterable[Iterable[Any]], digits: int = 3) -> str:
    """A Markdown table."""

    def cell(value: Any) -> str:
        if isinstance(value, str):
            return value
        if value is None or np.isnan(value):
            return ""
        return (
            f"{value:,.0f}"
            if abs(value) >= 100 or isinstance(value, int)
            else f"{value:.{digits}f}"
        )

    lines = [header, ["---"] * len(header), *([cell(value) for value in row] for row in rows)]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


_published = list[str]()


def publish(table: str) -> None:
    """Prints a table, and writes it to this benchmark's page in `results/`, below any that it has printed."""
    print(f"\n{table}")
    _published.append(table)
    name, found = Path(sys.argv[0]).stem, machine()
    seeds = "".join(
        f" --seeds {count}" for flag, count in itertools.pairwise(sys.argv) if flag == "--seeds"
    )
    heading = (
        f"# {name.capitalize()}\n\nWritten by `python -m benchmarks.{name}{seeds}`, "
        f"with jaxlogic {jaxlogic.__version__} "
        f"and JAX {found['jax']}, on {found['device']} ({found['processor']}). [The method](../README.md)."
    )
    with replacing_file(Path(__file__).parent / "results" / f"{name}.md") as draft:
        draft.write_text("\n\n".join([heading, *_published]) + "\n", "utf-8")


class Targets:
    """Collects targets, prints whether each is met, and fails if one is not."""

    def __init__(self) -> None:
        self.rows: list[list[Any]] = []

    def at_least(self, name: str, value: float, bound: float) -> None:
        self.rows.append([name, value, f">= {bound:.4g}", "met" if value >= bound else "MISSED"])

    def at_most(self, name: str, value: float, bound: float) -> None:
        self.rows.append([name, value, f"<= {bound:.4g}", "met" if value <= bound else "MISSED"])

    def finish(self) -> None:
        print("\n" + markdown(["Target", "Measured", "Bound", ""], self.rows, 4))
        raise SystemExit(any(row[-1] == "MISSED" for row in self.rows))
