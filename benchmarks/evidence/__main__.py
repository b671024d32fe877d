"""Runs what is not yet in the results folder, and rewrites the tables and plots of the page."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.common import Targets, arguments, fitted, load, markdown, remembered
from benchmarks.evidence import compounds, cost, page, preset, table2, variations
from benchmarks.peers import PEERS, ours

SEEDS = {"adult": 5, "clickbait": 2, "yelp": 2}
VARIATION_SEEDS = 3
COINS = 30
SCORES = ["paper_pr_auc", "accuracy", "roc_auc"]
# Lee et al. (2022), Table 2: backbone, SENN, RCN and SELOR. For text, with BERT.
PUBLISHED = {
    "adult": (68.62, 67.39, 70.06, 70.36),
    "yelp": (97.39, 96.00, 97.31, 97.28),
    "clickbait": (62.27, 55.64, 59.91, 60.31),
}


def seeded(
    options: Namespace, work: Callable[..., Any], what: Any, seeds: int = VARIATION_SEEDS
) -> list[Any]:
    """`work(options, what, seed)` for each seed."""
    key = f"evidence-{work.__name__}-{what}"
    return [
        remembered(options.results, f"{key}-{seed}", work, options, what, seed)
        for seed in range(seeds)
    ]


def by_name(runs: list[dict[str, Any]]) -> dict[str, page.Runs]:
    """From a mapping for each seed, to the seeds' runs under each name."""
    return {name: [run[name] for run in runs] for name in runs[0]}


def comparison(options: Namespace, targets: Targets) -> dict[str, str]:
    lines = []
    for name, seeds in SEEDS.items():
        methods = by_name(seeded(options, table2.measure, name, seeds))
        for (method, runs), published in zip(
            methods.items(), [*PUBLISHED[name], None], strict=True
        ):
            own = [page.cell(runs, key) for key in SCORES]
            lines.append(
                [f"{name}, {seeds} seeds" * (method == "Backbone"), method, published, *own]
            )
        for method, bound in (("`paper` preset", 70.36 - 1.5), ("Default", 74)) * (name == "adult"):
            points = 100 * page.mean_and_error(methods[method], "paper_pr_auc")[0]
            targets.at_least(f"adult, {method}: paper_pr_auc", points, bound)
    header = ["Data", "Method", "Published", "paper_pr_auc", "accuracy", "roc_auc"]
    return {"table2": markdown(header, lines, 2)}


def preset_runs(options: Namespace, setup: str) -> dict[str, page.Runs]:
    """The preset and its backbone."""
    return by_name(seeded(options, preset.against_backbone, setup, preset.SETUPS[setup].seeds))


def counted(options: Namespace, targets: Targets) -> dict[str, str]:
    groups = {setup.title: preset_runs(options, name) for name, setup in preset.SETUPS.items()}
    keys = ["accuracy", "roc_auc", "median_support", "unmatched"]
    return {"counted": page.grouped(("Data", "Method"), groups, keys)}


def costs(options: Namespace, targets: Targets) -> dict[str, str]:
    runs = {f"Published: {name}": own for name, own in cost.PUBLISHED.items()}
    runs["Adult, published size and schedule"] = seeded(options, cost.published_size, "adult", 1)[0]
    for name, title in (("adult", "Adult, short schedule"), ("tiny", "Clickbait, BERT-tiny")):
        runs[title] = cost.of_runs(preset_runs(options, name)[preset.PRESET])
    runs["Adult, default"] = seeded(options, cost.default_fit, "adult", 1)[0]
    columns = {
        "backbone": "Backbone, an epoch",
        "estimator": "Estimator, in all",
        "generator": "Generator, an epoch",
        "fit": "Whole fit",
    }
    lines = (
        [title, *map(own.get, columns), f"{own['explanation']:.3f}"] for title, own in runs.items()
    )
    return {"cost": markdown(["Run", *columns.values(), "One explanation"], lines, 1)}


def connectives(options: Namespace, targets: Targets) -> dict[str, str]:
    runs = {
        name: by_name(seeded(options, compounds.connective, name, compounds.SEEDS))
        for name in compounds.CONNECTIVES
    }
    groups = {kind: {name: own[kind] for name, own in runs.items()} for kind in runs["AND"]}
    keys = ["paper_pr_auc", "accuracy", "sufficiency", "median_support", "used"]
    return {"connectives": page.grouped(("Preset", "Connective"), groups, keys)}


def ablations(options: Namespace, targets: Targets) -> dict[str, str]:
    keys = ["roc_auc", "sufficiency", "agreement", "mean_length", "median_support"]
    parts = {
        title: seeded(options, variations.ablation, label)
        for label, (title, _) in variations.ABLATIONS.items()
    }
    lengths = {atoms: seeded(options, variations.length, atoms) for atoms in variations.LENGTHS}
    lines = {key: (lengths, key) for key in ("roc_auc", "sufficiency")}
    page.plot(
        options.page.parent / "images" / "length.png", ("max_length", "On Adult's test rows"), lines
    )
    return {
        "ablations": page.table("Model", parts, keys),
        "length": page.table("max_length", lengths, keys),
    }


def control(options: Namespace, targets: Targets) -> dict[str, str]:
    runs = by_name(seeded(options, variations.coin_flips, COINS))
    marked = page.mean_and_error(runs["Other coins"], "marked")[0]
    targets.at_least("rules of coin flips that are marked", marked, 0.99)
    return {"control": page.table("Rules of", runs, ["accuracy", "sufficiency", "marked"])}


def noise(options: Namespace, targets: Targets) -> dict[str, str]:
    levels = {
        share: by_name(seeded(options, variations.noise, share)) for share in variations.NOISE
    }
    methods = list(levels[variations.NOISE[0]])
    lines = {m: ({share: runs[m] for share, runs in levels.items()}, "roc_auc") for m in methods}
    page.plot(
        options.page.parent / "images" / "noise.png", ("Share of labels flipped", "roc_auc"), lines
    )
    rows = {f"{share:.0%}, {m}": runs[m] for share, runs in levels.items() for m in methods}
    return {"noise": page.table("Noise", rows, SCORES)}


def presets(options: Namespace, targets: Targets) -> dict[str, str]:
    errors, stability = (
        {
            f"{preset}, {name.lower()}": runs
            for preset in ("default", "paper")
            for name, runs in by_name(seeded(options, work, preset)).items()
        }
        for work in (variations.estimator_errors, variations.stability)
    )
    return {
        "estimator": page.table("Preset, rules", errors, ["share", "coverage"]),
        "stability": page.table(
            "Preset, pair", stability, ["prediction", "rule", "atoms", "columns"]
        ),
    }


def peers(options: Namespace, targets: Targets) -> dict[str, str]:
    split = load("adult", options.data, 0)
    ways = {"jaxlogic": lambda split: ours(split, fitted(options, "adult", 0)), **PEERS}
    results = {
        name: remembered(options.results, f"peer-{name}", way, split) for name, way in ways.items()
    }
    lines = (
        [
            name,
            own["accuracy"],
            own["roc_auc"],
            f"{1e3 * own['seconds']:.3g}",
            *map(own.get, ("length", "support", "precision")),
        ]
        for name, own in results.items()
    )
    header = [
        "Method",
        "accuracy",
        "roc_auc",
        "ms a row",
        "Mean length",
        "Median support",
        "Precision",
    ]
    return {"peers": markdown(header, lines)}


def main() -> None:
    of_preset = counted, costs, connectives
    every = comparison, *of_preset, ablations, control, noise, presets, peers
    parts = {part.__name__: part for part in every}
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--page", type=Path, default=Path("benchmarks/results/evidence.md"))
    options, targets = parser.parse_args(), Targets()
    for name in options.only:
        page.rewrite(options.page, parts[name](options, targets))
    targets.finish()


if __name__ == "__main__":
    main()
