"""Prints what the commands find: models, metrics, rules, audits and the like."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import pandas as pd

from jaxlogic.cli.terminal import records, say, table
from jaxlogic.errors import listing, printable
from jaxlogic.explain.book_tables import book_records
from jaxlogic.explain.cited_words import group_outcomes
from jaxlogic.explain.counted import figure, percent
from jaxlogic.explain.explanations import Explanation, Explanations
from jaxlogic.explain.metrics import Metrics, beside_backbone
from jaxlogic.explain.scoring import columns_only_on_card, meaning_of_points, point_columns
from jaxlogic.files.writers import json_rows
from jaxlogic.models.base import RuleModel, fitted_of
from jaxlogic.models.runs import Run

_RULES_SHOWN, _MEMBERS_SHOWN = 4, 10

Record = Mapping[str, Any]

_SHOWN = 10


def hidden(names: Sequence[str]) -> None:
    """Prints the names that are hidden from a model's rules, if there are any."""
    if names:
        say(f"\nHidden from the rules, but still read by the network: {', '.join(names)}")


def metrics(figures: Metrics) -> None:
    """Prints the rules' metrics beside the backbone's."""

    table(
        f"Metrics on {figures['rows']:,} rows", ["", "rules", "backbone"], beside_backbone(figures)
    )
    say("The manual's page docs/records.md defines each metric.")
    hidden(figures.get("hidden", ()))


def summary(figures: Metrics) -> None:
    """Prints the six figures that matter most, in words."""
    share, decimals = "{:.1%}".format, "{:.3f}".format
    explained = (
        ("deviance_explained", "deviance")
        if "deviance_explained" in figures
        else ("r2", "variance")
    )
    lines: list[tuple[str, Callable[[float], str], str]] = [
        ("accuracy", share, "{} of the predictions are right"),
        ("roc_auc", decimals, "The ROC AUC is {}"),
        (explained[0], share, f"The rules explain {{}} of the {explained[1]}"),
        ("rmse", figure, "The typical error is {}"),
        (
            "bias",
            "{:+.1%}".format if "accuracy" in figures else figure,
            "The stated figures are off by {} on average",
        ),
        (
            "sufficiency",
            decimals,
            "Sufficiency is {}, where 1 means that the rules say all that the backbone knows",
        ),
        ("mean_length", "{:.1f}".format, "A rule has {} conditions on average"),
        ("median_support", "{:,.0f}".format, "A typical rule rests on {} training rows"),
    ]
    say(f"\nOn {figures['rows']:,} test rows", style="bold")
    for key, written, sentence in lines:
        if figures.get(key) is not None:
            backbone = None if key == "bias" else figures.get(f"backbone_{key}")
            beside = "" if backbone is None else f" (the backbone alone: {written(backbone)})"
            say(f"{sentence.format(written(figures[key]))}{beside}.")
    say("`jaxlogic eval` gives every metric.")
    hidden(figures.get("hidden", ()))


def explanation(reason: Explanation, kept: Mapping[object, object]) -> None:
    """Prints one row's explanation, under its number and what is kept of it."""
    known = ", ".join(printable(f"{name} {value}") for name, value in kept.items())
    say(f"Row {reason.row}{f' ({known})' if known else ''}\n{reason}\n")


def common_rules(explanations: Explanations) -> None:
    """Prints the most used rules, alternating between predictions so that several are shown."""
    reasons = {reason.atoms: reason for reason in explanations}
    turns: Counter[object] = Counter()
    ranked = []
    for atoms, _ in Counter(reason.atoms for reason in explanations).most_common():
        turns[reasons[atoms].prediction] += 1
        ranked.append((turns[reasons[atoms].prediction], reasons[atoms]))
    say("\nRules in frequent use", style="bold")
    for _, reason in sorted(ranked, key=lambda pair: pair[0])[:_RULES_SHOWN]:
        say(f"\n{reason}")


def book(model: RuleModel, most: int | None = None) -> None:
    """Prints a book or a list, or its first rules."""

    fitted = fitted_of(model)
    rules, chooser = book_records(fitted), "scorecard" if fitted.scorecard else "network"
    form = "list, read from the top" if fitted.is_list else f"book, from which the {chooser} picks"
    say(f"\nThe {len(rules):,} rules of the {form}", style="bold")
    say(f"The model's fingerprint is {model.fingerprint_}.")
    for rule in rules[:most]:
        say(f"\n{rule}")
    if only := columns_only_on_card(fitted):
        say(f"\nThese columns stand in no rule, but decide through the scorecard: {listing(only)}.")
    if most and len(rules) > most:
        say(f"\n... and {len(rules) - most:,} more. `jaxlogic book` prints them all.")
    else:
        given = model.book_[["rule_id", "used", "stated", "believed_given", "observed_given"]]
        header = ["rule", "rows", "stated", "believed", "observed"]
        table("The training rows that get each rule", header, map(dict.values, json_rows(given)))
        say(
            "`stated` is the rule's figure, and `believed` the backbone's for these rows. `observed` is\n"
            "their outcome, which can be more extreme, since the backbone was trained on them."
        )
    names = {atom.name for rule in rules[:most] for atom in rule.atoms}
    if fitted.scorecard and not (most and len(rules) > most):
        records("The scorecard", json_rows(model.scorecard_))
        offers = model.book_.set_index("rule_id")[[*point_columns(fitted, "points"), "charge"]]
        records(
            "Each rule's points and charge",
            json_rows(offers[offers.charge < math.inf].astype(int).reset_index()),
        )
        say(meaning_of_points(fitted))
        say(
            "A row gets the true rule whose points are nearest to its own, after that rule's charge."
        )
        names |= {atom.name for term in fitted.scorecard.terms for atom in fitted.pool.rule(term)}
    word_groups(model, names)


def word_groups(model: RuleModel, names: Collection[str | None], most: int | None = None) -> None:
    """Prints the named word groups, in full or with their first few members."""

    if groups := {name: words for name, words in model.word_groups_.items() if name in names}:
        outcomes = group_outcomes(fitted_of(model))
        table(
            "Word groups",
            ["name", "argues for", "words", "the first of them" if most else "members"],
            (
                (name, outcomes[name], len(own), ", ".join(own[:most]))
                for name, own in groups.items()
            ),
        )


def outcome(result: Run) -> None:
    """Prints what a training run made."""
    by_kind: dict[str, list[str]] = {}
    for name, kind in result.model.column_kinds_.items():
        by_kind.setdefault(kind, []).append(str(name))
    by_kind["left out"] = list(map(str, result.model.left_out_))
    rows = [(kind, ", ".join(names)) for kind, names in by_kind.items() if names]
    table(f"Columns of {result.training_rows:,} training rows", ["kind", "columns"], rows)
    if (loss := getattr(result.model, "loss_", "squared")) != "squared":
        say(
            f"\nThe target is an amount, so the loss is the {loss.title()} deviance. See the setting `loss`."
        )
    if result.metrics:
        summary(result.metrics)
    if result.events:
        say(
            "\nOn the held-out rows, it expects {:,.1f} events, and there were {:,.6g}.".format(
                *result.events
            )
        )
    if result.model.max_rules:
        book(result.model, most=10)
    else:
        common_rules(result.explanations)
        word_groups(result.model, result.model.word_groups_, _MEMBERS_SHOWN)
    say(f"\nSaved to {result.folder}")


def _numbers(line: Record) -> str:
    def shown(value: float) -> str:
        return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:.3g}"

    figures = {name: value for name, value in line.items() if type(value) in (int, float)}
    return ", ".join(f"{name} {shown(value)}" for name, value in figures.items())


def rules(title: str, lines: Sequence[Record], fields: Sequence[str], most: int = _SHOWN) -> None:
    """Prints each rule in full, with some of its figures below it."""

    say(f"\n{title}", style="bold")
    for line in lines[:most]:
        figures = _numbers({name: line.get(name) for name in fields})
        say(f"\nRULE {line['rule_id']}" if "rule_id" in line else "")
        say(f"IF   {line['rule']}")
        prediction = line["prediction"]
        shown = figure(prediction, line.get("spread") or 0) if "spread" in line else prediction
        say(f"THEN {shown!s}: {figures}".replace("\n", "\\n"))
        if line["weak"]:
            say(f"WEAK {line['weak']}")
        if line.get("fails"):
            say("FAILS for the rows that are given it")
    if len(lines) > most:
        say(f"\n... and {len(lines) - most:,} more")


def totals(lines: Sequence[Record]) -> None:
    """Prints what is stated for all rows beside what was observed, and which totals fail."""
    worst_first = sorted(lines, key=lambda line: not line["fails"])[:_SHOWN]
    table(
        "Over all rows",
        ["", "stated", "observed", ""],
        (
            [str(line["outcome"]), line["stated"], line["observed"], "FAILS" * line["fails"]]
            for line in worst_first
        ),
    )


def clusters(lines: Sequence[Record]) -> None:
    """Prints each cluster's figures and most frequent atoms."""
    for line in lines:
        say(f"\n{_numbers(line)}", style="bold")
        for atom, share in line["atoms"].items():
            say(f"  {share:4.0%}  {atom}")


def _bands(bands: list[dict[str, Any]]) -> None:
    outcomes, failing = {band["outcome"] for band in bands}, sum(band["fails"] for band in bands)
    # A single outcome stands in the title, which leaves room for the names.
    names = ["column", "band", "outcome"][: 2 + (len(outcomes) > 1)]
    subject = "" if len(outcomes) > 1 else f" ({bands[0]['outcome']})"
    table(
        f"Actual against expected{subject}: {failing:,} of {len(bands):,} bands fail. The clearest gaps",
        [*names, "actual", "95% interval", "expected", ""],
        (
            [
                *(str(band[key]) for key in names),
                figure(band["actual"]),
                " to ".join(figure(band[key] or 0) for key in ("actual_low", "actual_high")),
                figure(band["expected"]),
                "FAILS" * band["fails"]
                + "banned" * band["banned"]
                + "from a ban" * band["from_ban"],
            ]
            for band in bands[:_SHOWN]
        ),
    )


def audit(found: Record) -> None:
    """Prints the parts of an audit that were run."""
    rows, tested = found["rows"], found["tested"]
    if found["groups"] is not None:
        names = [name for name in found["groups"][0] if name != "group"]
        for start in range(0, len(found["groups"]), 5):
            some = found["groups"][start : start + 5]
            lines = ([name, *(group[name] for group in some)] for name in names)
            table("Outcomes by group", ["", *(group["group"] for group in some)], lines)
        records("Atoms that stand in for the groups", found["proxies"], _SHOWN)
    if found["totals"] is not None:
        totals(found["totals"])
    if found["bands"]:
        _bands(found["bands"])
    if found["uncited"]:
        records(
            "Columns that can move a row's figure without being cited", found["uncited"], _SHOWN
        )
    if found["failing"] is not None:
        title = f"{len(found['failing']):,} rules fail for the rows that are given them"
        rules(title, found["failing"], ["used", "stated", "observed_given", "p_value"])
    if found["mismatches"]:
        exact = [
            line | {name: f"{line[name]:,.12g}" for name in ("stated", "recounted")}
            for line in found["mismatches"]
        ]
        records("Mismatches", exact, _SHOWN)
        say(
            "\nFAILED: these are not the training rows as they were, or the model's counts are wrong."
        )
    elif found["mismatches"] is not None:
        say(
            f"\nRecounted {tested:,} rules and single atoms on {rows:,} training rows: every figure matches."
        )
        if not found["passed"]:
            say(
                "FAILED: the counts are exact, but the predictions do not add up to the rows' total."
            )
    if found["drifted"] is not None:
        title = (
            f"{len(found['drifted']):,} of {tested:,} tested rules have drifted on {rows:,} rows"
        )
        rules(title, found["drifted"], ["support", "trained", "under", "observed", "p_value"])
        if not tested:
            say("No rule is true of 30 of these rows. Audit more rows.")


def comparison(found: Record) -> None:
    """Prints the effect of steering."""
    changed = (
        f"{found['predictions_changed']:,} get another prediction and {found['rules_changed']:,} "
        "another rule"
    )
    say(f"Of {found['rows']:,} rows, {changed}.", style="bold")
    records("By outcome", found["outcomes"], 2 * _SHOWN)
    if found["metrics"]:
        records("Metrics", found["metrics"])
    atoms = found["atoms"]
    records("Atoms that took over", [a for a in atoms if a["after"] > a["before"]][:_SHOWN])
    records("Atoms that gave way", [a for a in atoms[::-1] if a["after"] < a["before"]][:5])


def timings(found: Record) -> None:
    """Prints what `bench` measured."""
    say(
        f"Medians and ranges on {found['device']} ({found['processor']}), with JAX {found['jax']}",
        style="bold",
    )
    for line in found["timings"]:
        name = line["job"] + ("" if line["way"] == "jit" else f", {line['way']}")
        if line["note"]:
            say(f"\n{name}: {line['note']}")
            continue
        items = line["per_second"] * line["run_seconds"]
        slowest, fastest = items / line["high_seconds"], items / line["low_seconds"]
        facts = [f"{size} {value:,}" for size, value in line["sizes"].items()]
        if line["planned_megabytes"]:
            facts += [
                f"{line['compile_seconds']:.1f} s to compile",
                f"{line['planned_megabytes']:,.1f} MB planned",
            ]
        say(
            f"\n{name}: {line['per_second']:,.0f} {line['unit']} a second ({slowest:,.0f} to {fastest:,.0f})"
        )
        say(f"  {', '.join(facts)}")


def moved(lines: Sequence[Record]) -> None:
    """Prints the rules whose statistics changed most in a recount."""
    turned = sum(
        line["prediction"] != line["prediction_before"] for line in lines if "probability" in line
    )
    say(
        f"Recounted {len(lines):,} rules; {turned:,} now decide otherwise. These moved most:",
        style="bold",
    )
    for line in lines[:_SHOWN]:
        say(f"\nRULE {line['rule_id']}\nIF   {line['rule']}")
        for heading, when in (("WAS ", "_before"), ("NOW ", "")):
            prediction = line[f"prediction{when}"]
            stated = (
                f"{line['prediction_before']!s}, stated at {line[f'probability{when}']:.1%}"
                if "probability" in line
                else f"{prediction:,.4g}"
            )
            say(f"{heading} {stated}, on {line[f'support{when}']:,} rows".replace("\n", "\\n"))


def reversals(frame: pd.DataFrame) -> None:
    """Prints a model's `reversed_`."""
    records(
        "The training rows that the backbone puts in each class, and those that the rules move out or in",
        json_rows(frame.rename(columns={"reversed": "moved out", "added": "moved in"})),
    )


def referral(frame: pd.DataFrame, figures: Metrics) -> None:
    """Prints a model's `referral_`, and what it decides of the rows that certified it."""
    records(
        "A row is decided if its rule states at least the cut-off of its outcome",
        json_rows(frame),
    )
    say(
        f"\nOf these {figures['rows']:,} rows, it decides {percent(figures['automated'])} by itself."
    )


def recurrence(lines: Sequence[Record], resamples: int) -> None:
    """Prints how often each rule of a book came back."""
    table(
        f"Of {resamples:,} book(s) from resampled rows, those that have each rule",
        ["id", "rule", "the same", "or a near twin"],
        (
            [
                line["rule_id"],
                line["rule"],
                *(round(resamples * line[k]) for k in ("same", "same_or_twin")),
            ]
            for line in lines
            if line["rule_id"]
        ),
    )


def slices(lines: Sequence[Record], measure: str, rows: int, is_share: bool, low: bool) -> None:
    """Prints the slices of a measure, such as the error rate."""

    shown, way = percent if is_share else figure, "low" if low else "high"
    count = f"{len(lines)} slice{'s' * (len(lines) > 1)}" if lines else "No slice"
    say(f"{count} where the {measure} is unusually {way}, among {rows:,} rows", style="bold")
    if not lines:
        say("Nothing that was found on one half of the rows held up on the other half.")
    for number, line in enumerate(lines, 1):
        p_value = "< 0.0001" if line["p_value"] < 1e-4 else f"= {line['p_value']:.2g}"
        say(f"\n{number}. {line['rule']}", style="bold")
        say(
            f"   {shown(line['mean'])} in {line['rows']:,} rows, against {shown(line['others_mean'])} in the "
            f"others; {line['share_of_excess']:.0%} of the {'shortfall' if low else 'excess'}; p {p_value}"
        )
