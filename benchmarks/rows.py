"""Weights and groups: whether rates add up, intervals hold for new groups, and like batches stay calm."""

from argparse import Namespace
from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from benchmarks.common import Targets, arguments, markdown, means, publish, remembered
from jaxlogic import RuleClassifier, RuleRegressor, analysis
from jaxlogic.explain.metrics import Metrics
from jaxlogic.files.reading import TableFile

Rows = tuple[pd.DataFrame, pd.Series, pd.Series]  # With their targets and their groups.
SEEDS, BATCHES = range(5), 20
MONITOR_ALPHA, AUDIT_ALPHA = 0.01, 0.05
# A rule is judged if so many new rows satisfy it that their own chance hardly matters.
FEWEST_NEW_ROWS = 300


def days(seed: int, count: int, rows: int = 50) -> Rows:
    """Made-up flights. Wind and the hour matter, and each day has luck of its own."""
    rng = np.random.default_rng(seed)
    day = np.repeat(np.arange(count), rows)
    X = pd.DataFrame(
        rng.normal(size=(count, 3)).round(2)[day], columns=["pressure", "wind", "heat"]
    )
    X["hour"] = rng.integers(5, 23, len(day))
    odds = 0.2 * (X.hour - 16) + X.wind + 1.5 * rng.normal(size=count)[day]
    return X, rng.logistic(size=len(day)) < odds, pd.Series(day)


def day_samples(options: Namespace, seed: int) -> tuple[Rows, Rows, list[Rows]]:
    """60 days to fit on, 10,000 other days, and batches of 20 days."""
    batches = [days(1000 * (seed + 1) + number, 20) for number in range(BATCHES)]
    return days(seed, 60), days(999, 10_000, 2), batches


def people_samples(options: Namespace, seed: int) -> tuple[Rows, Rows, list[Rows]]:
    """Of rwm5yr: a fifth of the people to fit on, all others, and batches of a twentieth of those."""
    frame = TableFile(options.data / "rwm5yr.csv.gz").read(["docvis"])
    people = np.random.default_rng(seed).permutation(frame.id.unique())

    def rows_of(some: np.ndarray) -> Rows:
        own = frame[frame.id.isin(some)]
        return own.drop(columns=["id", "docvis"]), own.docvis, own.id

    known, new = np.split(people, [len(people) // 5])
    return rows_of(known), rows_of(new), [*map(rows_of, np.array_split(new, BATCHES))]


SAMPLES: dict[str, Callable[[Namespace, int], tuple[Rows, Rows, list[Rows]]]] = {
    "made-up days": day_samples,
    "rwm5yr": people_samples,
}


def grouped(options: Namespace, name: str, seed: int, with_groups: bool) -> Metrics:
    """The share of new rows whose rule's interval holds, and the shares of batches that raise an alarm."""
    (X, y, groups), (X_new, y_new, _), batches = SAMPLES[name](options, seed)
    model = (RuleRegressor if name == "rwm5yr" else RuleClassifier)(random_state=seed)
    model.fit(X, y, groups=groups if with_groups else None)
    rules = model.rules(X_new, y_new).query(f"under >= {FEWEST_NEW_ROWS}")
    holds = rules.observed.between(rules.interval_low, rules.interval_high)
    alarms, drifts = [], []
    for X, y, groups in batches:
        own = groups if with_groups else None
        alarms.append(not analysis.monitor(model, X, groups=own, alpha=MONITOR_ALPHA).passed)
        drifted = analysis.audit(model, X, y, groups=own, alpha=AUDIT_ALPHA).drifted
        drifts.append(drifted is not None and not drifted.empty)
    return {
        "intervals that hold": np.average(holds, weights=rules.used),
        "monitor alarms": np.mean(alarms),
        "audits with drift": np.mean(drifts),
    }


def deaths(options: Namespace, form: str) -> Metrics:
    """Expected over actual deaths in flchain, by five-fold cross-validation."""
    frame = TableFile(options.data / "flchain.csv.gz").read(["death"])
    X, rates = frame.drop(columns=["years", "death"]), frame.death / frame.years
    model, expected = RuleRegressor(), np.zeros(2)
    if form != "default":
        model.set_params(max_rules=20, selector="list" if form == "list" else "generator")
    for known, new in KFold(5, shuffle=True, random_state=0).split(X):
        model.fit(X.iloc[known], rates.iloc[known], sample_weight=frame.years.iloc[known])
        own = model.predict(X) * frame.years.to_numpy()
        expected += own[known].sum() / 4, own[new].sum()
    return dict(zip(("training", "new"), expected / frame.death.sum(), strict=True))


def main() -> None:
    options, targets, lines = arguments(__doc__).parse_args(), Targets(), []
    for name in SAMPLES:
        for with_groups in (False, True):
            key = f"rows-{name}-{with_groups}"
            found = means(
                remembered(
                    options.results, f"{key}-{seed}", grouped, options, name, seed, with_groups
                )
                for seed in SEEDS
            )
            lines.append([name, "with groups" if with_groups else "without", *found.values()])
        targets.at_least(f"{name}: intervals that hold", found["intervals that hold"], 0.9)
        targets.at_most(f"{name}: monitor alarms", found["monitor alarms"], MONITOR_ALPHA)
        targets.at_most(f"{name}: audits with drift", found["audits with drift"], AUDIT_ALPHA)
    publish(markdown(["Data", "Fit", *found], lines))
    for form in ("default", "book", "list"):
        found = remembered(options.results, f"rows-deaths-{form}", deaths, options, form)
        print(f"Expected over actual deaths, {form}: {found}")
        for rows, ratio in found.items():
            targets.at_most(f"deaths, {form}, on {rows} rows: off by", abs(ratio - 1), 0.02)
    targets.finish()


if __name__ == "__main__":
    main()
