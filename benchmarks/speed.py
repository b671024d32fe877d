"""Whole jobs beside the first release, from git, and beside their peers. Run it on a quiet machine."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks import peers
from benchmarks.common import (
    Targets,
    arguments,
    catboost,
    fitted,
    load,
    markdown,
    remembered,
    timed,
)
from jaxlogic import analysis
from jaxlogic.cli.timing import median_seconds
from jaxlogic.data.adult import TARGET, load_adult
from jaxlogic.models.base import predictor_of

RELEASE = "a2ec2d4"
ROOT = Path(__file__).parents[1]
# Each job's dataset, with its training rows and test rows if not all.
JOBS = {
    "Adult": ("adult", None, None),
    "1,000 rows": ("adult", 1000, 250),
    "Yelp": ("yelp", None, None),
}


def first_runs(options: Namespace, job: str) -> dict[str, dict[str, Any]]:
    """`cold_job` of the release and of this checkout, each in a new process with an empty cache."""
    name, rows, test_rows = JOBS[job]
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "jaxlogic"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        split = Path(folder, "split.pickle")
        split.write_bytes(pickle.dumps(tuple(load(name, options.data, 0).head(rows, test_rows))))
        environment = {k: v for k, v in os.environ.items() if "COMPILATION_CACHE" not in k}
        return {
            version: json.loads(
                subprocess.check_output(
                    [sys.executable, "-P", ROOT / "benchmarks/cold_job.py", split],
                    env=environment
                    | {"PYTHONPATH": str(path), "XDG_CACHE_HOME": f"{folder}/{version}"},
                )
            )
            for version, path in (("release", folder), ("now", ROOT))
        }


def on_adult(options: Namespace) -> dict[str, float]:
    """Seconds: of CatBoost's fit, and to explain one row of a batch in several ways."""
    split, model = load("adult", options.data, 0), fitted(options, "adult", 0)
    search = fitted(options, "adult", 0, "search", selector="search")

    def with_details() -> None:
        predictor_of(model).counter.forget()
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
        job: remembered(options.results, f"speed-{job}", first_runs, options, job) for job in JOBS
    }
    adult = remembered(options.results, "speed-peers", on_adult, options)
    targets = Targets()
    lines = [
        [job, version, own["seconds"], own["gigabytes"], 1e3 * own["one_row"]]
        for job, both in runs.items()
        for version, own in both.items()
    ]
    print(
        markdown(
            ["First fit and predict", "Version", "Seconds", "Peak GB", "One row, ms"], lines, 2
        )
    )
    print({name: f"{seconds:.3g} s" for name, seconds in adult.items()})
    for job, both in runs.items():
        for figure, bound in (("seconds", 1 / 3), ("gigabytes", 1)):
            targets.at_most(
                f"{job}: {figure} over the release's",
                both["now"][figure] / both["release"][figure],
                bound,
            )
    now, release = runs["Adult"]["now"], runs["Adult"]["release"]
    targets.at_most("Adult: seconds over CatBoost's", now["seconds"] / adult["catboost"], 0.5)
    targets.at_least("Adult: ROC AUC", now["roc_auc"], 0.922)
    targets.at_least("Adult: sufficiency", now["sufficiency"], 0.85)
    targets.at_most("one row, over the release's", now["one_row"] / release["one_row"], 0.4)
    targets.at_least("rate over TreeSHAP's", adult["tree_shap"] / adult["explain"], 3)
    targets.at_least("rate over the search's", adult["search"] / adult["explain"], 3)
    targets.at_most("details over plain explain", adult["details"] / adult["explain"], 20)
    page = remembered(options.results, "speed-report", report, options)
    targets.at_most("report of 50,000 rows, seconds to open", page["opening"], 2)
    targets.at_most("--help, seconds", adult["help"], 0.5)
    targets.finish()


if __name__ == "__main__":
    main()
