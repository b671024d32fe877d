"""Whole jobs on Adult beside their peers, and the default fit on Yelp. Run it on a quiet machine."""

import os
import shutil
import statistics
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
    fitted,
    in_new_process,
    load,
    markdown,
    remembered,
    timed,
)
from jaxlogic import RuleClassifier, analysis
from jaxlogic.analysis.bench import median_seconds
from jaxlogic.data.adult import TARGET, load_adult
from jaxlogic.models.base import predictor_of


def fit(options: Namespace, name: str) -> dict[str, float]:
    """One default fit."""
    split = load(name, options.data, 0)
    return {"seconds": timed(lambda: RuleClassifier().fit(split.X, split.y))[1]}


def fits(options: Namespace, name: str, runs: int) -> list[dict[str, float]]:
    """Fits in new processes: the first with an empty compilation cache, which it leaves behind."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        try:
            return [in_new_process(fit, options, name) for _ in range(runs)]
        finally:
            del os.environ["XDG_CACHE_HOME"]


def on_adult(options: Namespace) -> dict[str, Any]:
    """Ours and the peers, in one run."""
    split, model = load("adult", options.data, 0), fitted(options, "adult", 0)
    search = fitted(options, "adult", 0, "search", selector="search")
    results = {
        "jaxlogic": peers.ours(split, model),
        "jaxlogic, `search`": peers.ours(split, search),
    }
    predictor_of(model).counter.forget()
    singles = [split.X_test[at : at + 1] for at in range(500)]
    one_row = statistics.median(timed(lambda: model.explain(row))[1] for row in singles)  # noqa: B023
    results |= {name: peer(split) for name, peer in peers.PEERS.items()}
    command = [sys.executable, "-m", "jaxlogic", "--help"]
    return {
        "peers": results,
        "fits": fits(options, "adult", 2),
        "one_row": one_row,
        "help": median_seconds(lambda: subprocess.check_output(command)),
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
    adult = remembered(options.results, "speed-adult", on_adult, options)
    (yelp,) = remembered(options.results, "speed-yelp", fits, options, "yelp", 1)
    (cold, warm), others = adult["fits"], adult["peers"]
    rows = [("Adult, first run", cold), ("Adult, second run", warm), ("Yelp, first run", yelp)]
    lines = [[name, own["seconds"], own["gigabytes"]] for name, own in rows]
    print(
        markdown(
            ["Fit", "Seconds", "Peak GB"],
            [*lines, ["Adult, EBM", others["EBM"]["fit_seconds"], None]],
        )
    )

    targets, ours = Targets(), others["jaxlogic"]["seconds"]
    targets.at_most("fit on Adult over EBM's", cold["seconds"] / others["EBM"]["fit_seconds"], 0.25)
    targets.at_most("fit on Adult, peak GB", cold["gigabytes"], 2)
    targets.at_most("second fit over the first", warm["seconds"] / cold["seconds"], 1)
    targets.at_most("fit on Yelp, seconds", yelp["seconds"], 180)
    targets.at_most("explain in batch, ms a row", 1e3 * ours, 1)
    for name, factor in (
        ("Anchor on LightGBM", 1000),
        ("LIME on LightGBM", 100),
        ("TreeSHAP on LightGBM", 1),
        ("jaxlogic, `search`", 3),
    ):
        targets.at_least(f"rate over {name}", others[name]["seconds"] / ours, factor)
    targets.at_most("one row, ms", 1e3 * adult["one_row"], 5)
    page = remembered(options.results, "speed-report", report, options)
    targets.at_most("report of 50,000 rows, seconds to open", page["opening"], 2)
    targets.at_most("--help, seconds", adult["help"], 0.5)
    targets.finish()


if __name__ == "__main__":
    main()
