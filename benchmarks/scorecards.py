"""A book whose scorecard chooses, beside one whose backbone does, a list and a Poisson GLM."""

import runpy
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.linear_model import PoissonRegressor
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import made_up
from benchmarks.common import (
    NUMERIC,
    PANELS,
    Targets,
    arguments,
    fitted,
    load,
    markdown,
    means,
    publish,
    remembered,
)
from benchmarks.tables import JUDGED, score
from jaxlogic import RuleRegressor, analysis
from jaxlogic.cli.timing import median_seconds
from jaxlogic.deviances import Deviance
from jaxlogic.explain.metrics import Metrics
from jaxlogic.files.reading import TableFile

TABLES = (*JUDGED, "california", *PANELS)
FORMS = {"scorecard": {}, "backbone": {"chooser": "backbone"}, "list": {"selector": "list"}}
RULES = 100


def on_table(options: Namespace, name: str, seed: int) -> Metrics:
    """The score and the sufficiency of each form, all condensed from one model."""
    split, model, found = load(name, options.data, seed), fitted(options, name, seed), {}
    for form, own in FORMS.items():
        closed = model.condense(RULES, **own)
        predicted = (closed.predict if name in NUMERIC else closed.predict_proba)(split.X_test)
        found[form] = score(name, split.y_test, predicted, sorted(set(split.y)))
        found[f"{form}: sufficiency"] = closed.evaluate(split.X_test, split.y_test)["sufficiency"]
    return found


def on_deaths(options: Namespace, name: str) -> Metrics:
    """The mean Poisson deviance of a life, by five-fold cross-validation, with standard errors."""
    if name == "flchain":
        frame = TableFile(options.data / "flchain.csv.gz").read(["death"])
        X, deaths, years = frame.drop(columns=["years", "death"]), frame.death, frame.years
    else:
        X, deaths, years = made_up.mortality(30_000, 0)
    numbers, rates = pd.get_dummies(X, drop_first=True).astype(float), deaths / years
    predicted = {form: np.zeros(len(X)) for form in (*FORMS, "GLM")}
    for known, new in KFold(5, shuffle=True, random_state=0).split(X):
        weights = years.iloc[known]
        book = RuleRegressor(max_rules=RULES).fit(
            X.iloc[known], rates.iloc[known], sample_weight=weights
        )
        for form, own in FORMS.items():
            predicted[form][new] = (book.condense(RULES, **own) if own else book).predict(
                X.iloc[new]
            )
        glm = make_pipeline(
            SimpleImputer(), StandardScaler(), PoissonRegressor(alpha=0, solver="newton-cholesky")
        )
        glm.fit(numbers.iloc[known], rates.iloc[known], poissonregressor__sample_weight=weights)
        predicted["GLM"][new] = glm.predict(numbers.iloc[new])
    lives = {
        form: Deviance("poisson")(deaths.to_numpy(), own * years.to_numpy())
        for form, own in predicted.items()
    }
    errors = {
        "error of the GLM's": lives["GLM"],
        "error of the gap": lives["scorecard"] - lives["GLM"],
    }
    found = {form: own.mean() for form, own in lives.items()}
    return found | {key: own.std() / len(own) ** 0.5 for key, own in errors.items()}


def in_plain_python(options: Namespace) -> Metrics:
    """Adult's book as a Python file: the seconds for one row, and those that it adds to Python's start."""
    rows = load("adult", options.data, 0).X_test[:1000].to_dict("records")
    with tempfile.TemporaryDirectory() as folder:
        analysis.export_scorer(
            fitted(options, "adult", 0).condense(RULES), path := Path(folder, "scorer.py")
        )
        one = runpy.run_path(str(path))["score"]

        def start(program: str) -> float:
            return median_seconds(
                lambda: subprocess.run([sys.executable, "-Sc", program], cwd=folder, check=True)
            )

        return {
            "row": median_seconds(lambda: [*map(one, rows)]) / len(rows),
            "start": start("import scorer") - start(""),
        }


def main() -> None:
    parser, targets = arguments(__doc__), Targets()
    options = parser.parse_args()
    tables = {
        name: means(
            remembered(options.results, f"scorecards-{name}-{seed}", on_table, options, name, seed)
            for seed in range(options.seeds)
        )
        for name in TABLES
    }
    mean = means(tables.values())
    publish(
        markdown(
            ["Data", *mean],
            ([name, *own.values()] for name, own in (tables | {"mean": mean}).items()),
            4,
        )
    )
    targets.at_most(
        "The scorecard's loss against the backbone's choice",
        mean["backbone"] - mean["scorecard"],
        0.003,
    )
    targets.at_least("The scorecard against the list", mean["scorecard"], mean["list"])
    rates = {
        name: remembered(options.results, f"scorecards-{name}", on_deaths, options, name)
        for name in ("mortality", "flchain")
    }
    publish(
        markdown(
            ["Data", *rates["flchain"]], ([name, *own.values()] for name, own in rates.items()), 4
        )
    )
    for name, own in rates.items():
        targets.at_most(
            f"{name}: deviance above the GLM's",
            own["scorecard"] - own["GLM"],
            own["error of the GLM's"],
        )
    seconds = in_plain_python(options)
    targets.at_most("The Python file: milliseconds for a row", 1000 * seconds["row"], 1)
    targets.at_most("The Python file: seconds to start", seconds["start"], 0.1)
    targets.finish()


if __name__ == "__main__":
    main()
