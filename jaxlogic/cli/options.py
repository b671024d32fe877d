"""What the commands share: arguments, options, and the modules that are loaded only once one of them runs."""

import functools
import importlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option


class _Lazy:
    """A module that is imported on first use, so that `--help` does not wait for JAX."""

    def __init__(self, name: str) -> None:
        self._name = f"jaxlogic.{name}"

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._name), name)


if TYPE_CHECKING:
    from jaxlogic import analysis
    from jaxlogic.cli import display, inputs, terminal
else:
    analysis, display, inputs, terminal = map(
        _Lazy, ["analysis", "cli.display", "cli.inputs", "cli.terminal"]
    )

Model = Annotated[Path, Argument(help="A saved model's folder.", show_default=False)]
Data = Annotated[str, Argument(help="A data file, tfds:NAME@SPLIT, or adult.", show_default=False)]
DataOrHeldOut = Annotated[
    str | None, Argument(help="A data file. Without one: the rows that `train` held out.")
]
TargetName = Annotated[str | None, Option(help="The target column, if not the one of training.")]
NewModel = Annotated[Path, Option(help="The new model's folder.", show_default=False)]
Replace = Annotated[bool, Option("--replace", help="Allow --out to be the model that is read.")]
OutTable = Annotated[Path | None, Option(help="A .csv, .parquet or .jsonl file for all of it.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON in place of a table.")]

Names = list[str] | None
FileOptions = dict[str, object]  # Those that `reads_files` collects.

_FILE_OPTIONS: dict[str, tuple[str, type, str]] = {
    "separator": ("--separator", str, "The character between cells, or `tab`."),
    "encoding": ("--encoding", str, "Such as utf-8, cp1252 or cp932."),
    "sheet": ("--sheet", str, "The sheet of an xlsx workbook."),
    "decimal": ("--decimal", str, "The decimal mark: . or ,"),
    "date_order": ("--date-order", str, "dmy or mdy, for dates such as 03/04/2024."),
    "years": ("--years", str, "past or future, for years such as the 65 of 3/4/65."),
    "percent": ("--percent", str, "Read 12% as points (12) or as a fraction (0.12)."),
    "missing": ("--missing", list[str], "A further spelling of a missing value. Repeatable."),
}


_ROLE_OPTIONS: dict[str, tuple[str, type, str]] = {
    "weight": ("--weight", str, "A column that says how much each row counts."),
    "exposure": (
        "--exposure",
        str,
        "A column such as years at risk. The target then holds the events.",
    ),
    "groups": ("--groups", str, "A column whose rows belong together, such as a customer's id."),
}
ROLES = tuple(_ROLE_OPTIONS)


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the file format options to a command, which receives those given as the dict `file`.

    A command that reads targets also gets the options that name the columns of weights and groups.
    """
    signature = inspect.signature(command)
    parameters = [parameter for name, parameter in signature.parameters.items() if name != "file"]
    options = (_ROLE_OPTIONS if "target" in signature.parameters else {}) | _FILE_OPTIONS
    for name, (flag, kind, text) in options.items():
        hint = Annotated[kind | None, Option(flag, help=text)]  # type: ignore[valid-type]
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
        )

    @functools.wraps(command)
    def with_file(**arguments: object) -> None:
        given = {name: arguments.pop(name) for name in options}
        command(**arguments, file={name: value for name, value in given.items() if value})

    with_file.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_file.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_file


Training = Annotated[
    str | None,
    Option(
        help="The training file, if the model needs its rows again.",
        show_default="the one of train",
    ),
]
