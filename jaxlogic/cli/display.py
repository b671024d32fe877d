"""Terminal output. Users' text is never read as markup, and control characters are escaped."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from jaxlogic.errors import printable

if TYPE_CHECKING:
    from rich.text import Text

    from jaxlogic.explain.explanations import Explanation, Explanations
    from jaxlogic.explain.metrics import Metrics
    from jaxlogic.models.base import RuleModel
    from jaxlogic.models.runs import Run

_RULES_SHOWN, _MEMBERS_SHOWN = 4, 10


def say(text: str = "", *, aside: bool = False, style: str = "") -> None:
    """Prints text without wrapping or markup. With `aside`, it goes to standard error."""
    from rich.console import Console
    from rich.text import Text

    safe = "\n".join(map(printable, text.split("\n")))
    Console(stderr=aside, soft_wrap=True).print(Text(safe, style=style))


def note(text: str) -> None:
    """Tells the user something about the data."""
    say(f"Note: {text}", aside=True, style="yellow")


def notes(texts: Iterable[str]) -> None:
    """Prints each distinct note once."""
    for text in dict.fromkeys(texts):
        note(text)


def complain(text: str) -> None:
    """Prints an error."""
    say(f"Error: {text}", aside=True, style="red")


def as_json(value: object) -> None:
    """Prints JSON."""
    print(json.dumps(value, indent=2))


def _cell(value: object) -> "Text":
    from rich.text import Text

    if isinstance(value, bool) or not isinstance(value, int | float):
        return Text("" if value is None else printable(str(value)))
    whole = isinstance(value, int) or abs(value) >= 100
    return Text(f"{value:,.0f}" if whole else f"{value:.4f}", justify="right")


def table(title: str, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Prints a table under a title."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    say(f"\n{title}", style="bold")
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        grid.add_column(_cell(name), overflow="fold")
    for row in rows:
        grid.add_row(*map(_cell, row))
    Console().print(grid)


def records(title: str, lines: Sequence[Mapping[str, object]], most: int | None = None) -> None:
    """Prints mappings with the same keys as a table."""
    if not lines:
        say(f"\n{title}: none", style="bold")
        return
    table(
        title,
        [name.replace("_", " ") for name in lines[0]],
        ([*line.values()] for line in lines[:most]),
    )
    if most and len(lines) > most:
        say(f"... and {len(lines) - most:,} more")


def hidden(names: Sequence[str]) -> None:
    """Prints the names that are hidden from a model's rules, if there are any."""
    if names:
        say(f"\nHidden from the rules, but still read by the network: {', '.join(names)}")


def metrics(figures: "Metrics", title: str = "Metrics") -> None:
    """Prints the rules' metrics beside the backbone's."""
    from jaxlogic.explain.metrics import beside_backbone

    table(
        f"{title} on {figures['rows']:,} rows", ["", "rules", "backbone"], beside_backbone(figures)
    )
    say("The manual's page docs/records.md defines each metric.")
    hidden(figures.get("hidden", ()))


def explanation(reason: "Explanation", kept: Mapping[object, object]) -> None:
    """Prints one row's explanation, under its number and what is kept of it."""
    known = ", ".join(printable(f"{name} {value}") for name, value in kept.items())
    say(f"Row {reason.row}{f' ({known})' if known else ''}\n{reason}\n")


def common_rules(explanations: "Explanations") -> None:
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


def book(model: "RuleModel", most: int | None = None) -> None:
    """Prints a book or a list, or its first rules."""
    from jaxlogic.explain.book_tables import book_records
    from jaxlogic.files.writers import json_rows
    from jaxlogic.models.base import predictor_of

    rules = book_records(predictor_of(model))
    form = "list, read from the top" if rules[0].reached else "book, from which the network picks"
    say(f"\nThe {len(rules):,} rules of the {form}", style="bold")
    say(f"The model's fingerprint is {model.fingerprint_}.")
    for rule in rules[:most]:
        say(f"\n{rule}")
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
    word_groups(model, {atom.name for rule in rules[:most] for atom in rule.atoms})


def word_groups(model: "RuleModel", names: Collection[str | None], most: int | None = None) -> None:
    """Prints the named word groups, in full or with their first few members."""
    from jaxlogic.explain.cited_words import group_outcomes
    from jaxlogic.models.base import predictor_of

    if groups := {name: words for name, words in model.word_groups_.items() if name in names}:
        outcomes = group_outcomes(predictor_of(model).fitted)
        table(
            "Word groups",
            ["name", "argues for", "words", "the first of them" if most else "members"],
            (
                (name, outcomes[name], len(own), ", ".join(own[:most]))
                for name, own in groups.items()
            ),
        )


def outcome(result: "Run") -> None:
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
        metrics(result.metrics, "Held-out metrics")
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
