"""Whole jobs on Adult beside their peers, and the default fit on Yelp. Run it on a quiet machine."""

import os
import statistics
import subprocess
import sys
import tempfile
from argparse import Namespace
from typing import Any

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
from jaxlogic import RuleClassifier
from jaxlogic.analysis.bench import median_seconds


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
    model._fitted.census.forget()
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
    targets.at_most("--help, seconds", adult["help"], 0.5)
    targets.finish()


if __name__ == "__main__":
    main()
