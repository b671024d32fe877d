"""Terminal output. Users' text is never read as markup, and control characters are escaped."""

import json
from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jaxlogic.errors import printable


def say(text: str = "", *, aside: bool = False, style: str = "") -> None:
    """Prints text without wrapping or markup. With `aside`, it goes to standard error."""

    safe = "\n".join(map(printable, text.split("\n")))
    Console(stderr=aside, soft_wrap=True).print(Text(safe, style=style))


def note(text: str) -> None:
    """Tells the user something about the data."""
    say(f"Note: {text}", aside=True, style="yellow")


def notes(texts: Iterable[str]) -> None:
    """Prints each distinct note once."""
    for text in dict.fromkeys(texts):
        note(text)


def as_json(value: object) -> None:
    """Prints JSON."""
    print(json.dumps(value, indent=2))


def _cell(value: object) -> Text:

    if isinstance(value, bool) or not isinstance(value, int | float):
        return Text("" if value is None else printable(str(value)))
    whole = isinstance(value, int) or abs(value) >= 100
    return Text(f"{value:,.0f}" if whole else f"{value:.4f}", justify="right")


def table(title: str, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Prints a table under a title."""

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
