"""Whole jobs beside version 0.3.0, from git, and beside their peers. Run it on a quiet machine."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from benchmarks import peers
from benchmarks.common import (
    Targets,
    arguments,
    catboost,
    fitted,
    load,
    markdown,
    publish,
    remembered,
    timed,
)
from jaxlogic import analysis
from jaxlogic.cli.timing import median_seconds
from jaxlogic.data.adult import TARGET, load_adult
from jaxlogic.models.base import fitted_of

RELEASE = "1629444"
ROOT = Path(__file__).parents[1]


class Job(NamedTuple):
    """A first fit in a new process, with the most time that it may take as a share of the release's.

    Attributes:
        data: The dataset.
        bound: That share.
        rows: The training rows, if not all.
        max_rules: The size of a book, if one is fitted.
    """

    data: str
    bound: float | None
    rows: int | None = None
    max_rules: int | None = None


JOBS = {
    "Adult": Job("adult", 0.7),
    "Adult, book of 100": Job("adult", 0.7, max_rules=100),
    "1,000 rows": Job("adult", 0.7, 1000),
    "Yelp": Job("yelp", None),
}


def first_runs(options: Namespace, job: Job) -> dict[str, dict[str, Any]]:
    """`cold_job` of the release and of this checkout, which start without any stored program."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if "COMPILATION_CACHE" not in name and name != "JAXLOGIC_PROGRAMS"
    }
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "jaxlogic"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)

        def fit(name: str, code: Path | str) -> dict[str, Any]:
            split = load(name, options.data, 0).head(job.rows, job.rows and job.rows // 4)
            (file := Path(folder, "job.pickle")).write_bytes(pickle.dumps((*split, job.max_rules)))
            command = [sys.executable, "-P", str(ROOT / "benchmarks/cold_job.py"), str(file)]
            own = {"PYTHONPATH": str(code), "XDG_CACHE_HOME": f"{folder}/cache"}
            return json.loads(subprocess.check_output(command, env=environment | own))

        return {"release": fit(job.data, folder), "now": fit(job.data, ROOT)}


def on_adult(options: Namespace) -> dict[str, float]:
    """Seconds: of CatBoost's fit, and to explain one row of a batch in several ways."""
    split, model = load("adult", options.data, 0), fitted(options, "adult", 0)
    search = fitted(options, "adult", 0, "search", selector="search")

    def with_details() -> None:
        fitted_of(model).counter.forget()
        model.explain(split.X_test, details=True)

    return {
        "catboost": timed(lambda: catboost(split, 0))[1],
        "explain": peers.ours(split, model)["seconds"],
        "tree_shap": peers.tree_shap(split)["seconds"],
        "search": peers.ours(split, search)["seconds"],
        "details": median_seconds(with_details) / len(split.X_test),
        "help": median_seconds(
            lambda: subprocess.check_output([sys.executable, "-m", "jaxlogic", "--help"])
        ),
    }


def report(options: Namespace) -> dict[str, float]:
    """The seconds to write the report of 50,000 rows, and for Chromium to load and draw it."""
    from playwright.sync_api import sync_playwright

    rows = pd.concat(load_adult().values()).sample(50_000, replace=True, random_state=0)
    model, y = fitted(options, "adult", 0), rows.pop(TARGET)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        path = Path(folder, "report.html")
        _, writing = timed(lambda: analysis.report(model, rows, y, path))
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            offline=True
        )
        _, opening = timed(lambda: (page.goto(path.as_uri()), page.screenshot()))
    return {"writing": writing, "opening": opening}


def main() -> None:
    options = arguments(__doc__).parse_args()
    runs = {
        name: remembered(options.results, f"speed-{name}", first_runs, options, job)
        for name, job in JOBS.items()
    }
    adult = remembered(options.results, "speed-peers", on_adult, options)
    targets = Targets()
    lines = [
        [job, version, own["seconds"], own["gigabytes"], 1e3 * own["one_row"]]
        for job, both in runs.items()
        for version, own in both.items()
    ]
    publish(
        markdown(
            ["First fit and predict", "Version", "Seconds", "Peak GB", "One row, ms"], lines, 2
        )
    )
    publish(
        markdown(["On Adult", "ms"], ([name, 1e3 * seconds] for name, seconds in adult.items()))
    )
    for name, both in runs.items():
        if (bound := JOBS[name].bound) is not None:
            ratio = both["now"]["seconds"] / both["release"]["seconds"]
            targets.at_most(f"{name}: seconds over the release's", ratio, bound)
    now, release = runs["Adult"]["now"], runs["Adult"]["release"]
    targets.at_least("Adult: ROC AUC", now["roc_auc"], 0.922)
    targets.at_least("Adult: sufficiency", now["sufficiency"], 0.83)
    targets.at_most("one row, over the release's", now["one_row"] / release["one_row"], 0.6)
    targets.at_least("rate over TreeSHAP's", adult["tree_shap"] / adult["explain"], 3)
    targets.at_least("rate over the search's", adult["search"] / adult["explain"], 3)
    targets.at_most("details over plain explain", adult["details"] / adult["explain"], 20)
    page = remembered(options.results, "speed-report", report, options)
    targets.at_most("report of 50,000 rows, seconds to open", page["opening"], 2)
    targets.at_most("--help, seconds", adult["help"], 0.5)
    targets.finish()


if __name__ == "__main__":
    main()
