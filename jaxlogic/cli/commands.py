"""The `jaxlogic` commands that train, evaluate and explain."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, Typer

import jaxlogic
from jaxlogic.cli import display
from jaxlogic.cli.options import AsJson, Data, Model, Target, reads_files

if TYPE_CHECKING:
    from jaxlogic.model.sources import Source

app = Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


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


def open_source(data: str, file: dict[str, Any]) -> "Source":
    """A data source with the user's file options."""
    from jaxlogic.config import FileSettings, update
    from jaxlogic.model.sources import Source

    return Source(data, update(FileSettings(), file))


def run_training(config: Path | None, changes: dict[str, Any]) -> None:
    """Trains the run that a config file and changes to it describe, and prints the outcome."""
    from jaxlogic.config import read_run

    run = read_run(config, changes)
    from jaxlogic.model import runs

    display.outcome(runs.train(run, display.note))


@app.command()
@reads_files
def train(
    data: Annotated[
        str | None, Argument(help="A file or tfds:NAME. Without one: the embedded Adult data.")
    ] = None,
    target: Annotated[str | None, Option(help="The column to predict.")] = None,
    text: Annotated[list[str] | None, Option(help="A column of free text. Repeatable.")] = None,
    backbone: Annotated[
        str | None, Option(help="A BERT or RoBERTa model for the text: hub name or folder.")
    ] = None,
    drop: Annotated[list[str] | None, Option(help="A column to leave out. Repeatable.")] = None,
    category: Annotated[
        list[str] | None, Option(help="A column of codes, to read as categories. Repeatable.")
    ] = None,
    holdout: Annotated[
        float | None, Option(help="The share of rows kept for testing.", show_default="0.2")
    ] = None,
    test: Annotated[str | None, Option(help="A file to test on, in place of a holdout.")] = None,
    out: Annotated[str | None, Option(help="The model's folder.", show_default="runs/NAME")] = None,
    config: Annotated[Path | None, Option(help="A YAML file of settings.")] = None,
    changes: Annotated[
        list[str] | None, Option("--set", help="A setting, as key=value. Repeatable.")
    ] = None,
    *,
    file: dict[str, Any],
) -> None:
    """Train a model, save it, and print its held-out metrics and some rules."""
    from jaxlogic.config import parse_overrides

    if holdout is not None and test is not None:
        raise jaxlogic.InputError("Pass --holdout or --test, not both.")
    given = {
        "data.source": data,
        "data.target": target,
        "data.text": text,
        "backbone.name": backbone,
        "data.drop": drop,
        "data.file.categories": category,
        "data.holdout": holdout,
        "data.test": test,
        "data.file": file,
        "out": out,
    }
    given = {key: value for key, value in given.items() if value is not None}
    run_training(config, parse_overrides(changes or []) | given)


@app.command("eval")
@reads_files
def evaluate(
    model: Model,
    data: Annotated[
        str | None, Argument(help="A labelled file. Without one: the rows that `train` held out.")
    ] = None,
    target: Target = None,
    as_json: AsJson = False,
    *,
    file: dict[str, Any],
) -> None:
    """Print a model's metrics on rows that it was not trained on."""
    from jaxlogic.model import runs

    loaded, source = jaxlogic.load(model), open_source(data or "", file)
    X, y = source.labelled(loaded, target) if data else runs.held_out_rows(loaded, source.notes)
    display.notes(source.notes)
    (display.as_json if as_json else display.metrics)(loaded.evaluate(X, y))


@app.command()
@reads_files
def explain(
    model: Model,
    data: Data,
    out: Annotated[
        Path | None, Option(help="A .csv, .parquet or .jsonl file for all rows.")
    ] = None,
    show: Annotated[int, Option(min=0, help="Without --out, the rows to print; 0 for all.")] = 20,
    *,
    file: dict[str, Any],
) -> None:
    """Give each row of a file its prediction, with the rule and the counts behind it."""
    from jaxlogic.model import runs

    if out and out.exists() and Path(data).exists() and out.samefile(data):
        raise jaxlogic.InputError(f"--out would replace the data file {data}. Choose another name.")
    source = open_source(data, file)
    batches = runs.explain_source(jaxlogic.load(model), source)
    if out:
        runs.write_explanations(out, batches)
        display.say(f"Wrote {out}", aside=True)
    else:
        for reason in (reason for batch in batches for reason in batch):
            if show and reason.row == show:
                display.note("There are more rows. Use --out FILE, or --show 0, to get them all.")
                break
            display.say(f"{reason!r}\n")
    display.notes(source.notes)
