"""The `jaxlogic` program and its commands."""

from collections.abc import Callable
from typing import Annotated

from typer import Exit, Option, Typer

import jaxlogic
from jaxlogic.cli import commands, review
from jaxlogic.cli.options import reads_files

# Help is plain text, because importing Rich's Markdown renderer would dominate start-up time.
app = Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"jaxlogic {jaxlogic.__version__}")
        raise Exit


@app.callback()
def program(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Models whose every prediction is a short rule's counted record on the training data."""


_FILE_COMMANDS: dict[str, Callable[..., None]] = {
    "train": commands.train,
    "eval": commands.evaluate,
    "explain": commands.explain,
    "rules": review.rules,
    "clusters": review.clusters,
    "slices": review.slices,
    "report": review.report,
    "audit": review.audit,
    "monitor": review.monitor,
    "steer": review.steer,
    "condense": commands.condense,
    "recount": commands.recount,
    "recurrence": commands.recurrence,
    "stability": commands.stability,
    "export": review.export,
}
for name, command in _FILE_COMMANDS.items():
    app.command(name, short_help=command.__doc__)(reads_files(command))
app.command()(commands.book)
app.command()(commands.bench)
