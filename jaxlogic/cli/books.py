"""The `jaxlogic` commands for a closed book of rules."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import jaxlogic
from jaxlogic.cli import display, findings, inputs
from jaxlogic.cli.options import AsJson, Data, DataOrHeldOut, Model, NewModel, Replace, Target


def book(
    model: Model,
    out: Annotated[Path | None, Option(help="A .csv, .parquet or .jsonl file.")] = None,
) -> None:
    """Print a model's whole book or list."""
    from jaxlogic.explain.book_tables import book_of
    from jaxlogic.files.writers import write_table
    from jaxlogic.models.base import predictor_of

    loaded = jaxlogic.load(model)
    book_of(predictor_of(loaded), "This command")
    inputs.check_outputs([out], model, loaded, None)
    if out:
        write_table(out, loaded.book_)
        display.say(f"Wrote {out}", aside=True)
    else:
        display.book(loaded)


def condense(
    model: Model,
    max_rules: Annotated[
        int, Option(help="The most rules, the empty one included.", show_default=False)
    ],
    out: NewModel,
    data: DataOrHeldOut = None,
    as_list: Annotated[bool, Option("--list", help="Make a list, which needs no network.")] = False,
    plot: Annotated[
        Path | None, Option(help="A .png, .svg or .pdf of accuracy against size.")
    ] = None,
    target: Target = None,
    replace: Replace = False,
    *,
    file: dict[str, object],
) -> None:
    """Make a closed book or a list of a model's rules, without training, and show what that costs."""
    from jaxlogic import analysis
    from jaxlogic.files.atomic import replacing_file
    from jaxlogic.files.writers import json_rows

    loaded = jaxlogic.load(model)
    inputs.check_outputs([plot], model, loaded, data)
    inputs.check_new_model(out, model, replace)
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise jaxlogic.InputError(f"Cannot draw {plot}. Name a .png, .svg or .pdf file.")
    rows = (
        inputs.read_rows(loaded, data, file, target, True)
        if plot
        else inputs.rows_if_any(loaded, data, file, target)
    )
    condensed = loaded.condense(max_rules, selector="list" if as_list else None)
    condensed.save(out)
    display.book(condensed, most=10)
    if isinstance(condensed, jaxlogic.RuleClassifier):
        title = "The backbone's decisions on the training rows, and what the rules change"
        display.records(title, json_rows(condensed.reversed_))
    if rows and rows.y is not None:
        display.metrics(condensed.evaluate(rows.X, rows.y, **rows.design))
        if plot:
            with replacing_file(plot) as draft:
                figure = analysis.plot_book_sizes(
                    condensed, rows.X, rows.y, sample_weight=rows.weights
                )
                figure.savefig(draft, format=plot.suffix[1:].lower())
    display.say(f"Saved to {out}", aside=True)


def recount(
    model: Model,
    data: Data,
    out: NewModel,
    target: Target = None,
    as_json: AsJson = False,
    replace: Replace = False,
    *,
    file: dict[str, object],
) -> None:
    """Take a book's records from new rows, keep its rules and ids, and show what moved."""
    from jaxlogic.files.writers import json_rows

    loaded = jaxlogic.load(model)
    inputs.check_new_model(out, model, replace)
    source = inputs.open_source(data, file)
    recounted = source.recounted(loaded, target)
    display.notes(source.notes)
    recounted.save(out)
    (display.as_json if as_json else findings.moved)(json_rows(recounted.moved_))
    display.say(f"Saved to {out}", aside=True)


def recurrence(
    model: Model,
    data: Data,
    resamples: Annotated[int, Option(min=1, help="The number of fits.")] = 10,
    share: Annotated[float, Option(help="The share of the rows that each fit gets.")] = 0.9,
    out: Annotated[Path | None, Option(help="A .csv, .parquet or .jsonl file.")] = None,
    target: Target = None,
    *,
    file: dict[str, object],
) -> None:
    """Fit a book again on resamples of its training file, and show how often each rule comes back."""
    from jaxlogic import analysis
    from jaxlogic.files.writers import json_rows, output_format, write_table

    loaded = jaxlogic.load(model)
    inputs.check_outputs([out], model, loaded, data)
    if out:
        output_format(out)  # This raises for an unknown ending, before the fits.
    rows = inputs.training_rows(loaded, data, file, target)
    display.say(
        f"Making {resamples:,} fit(s), each on {share:.0%} of {len(rows.X):,} rows.", aside=True
    )
    found = analysis.recurrence(
        loaded, rows.X, rows.y, resamples=resamples, share=share, **rows.design
    )
    if out:
        write_table(out, found)
        display.say(f"Wrote {out}", aside=True)
    else:
        findings.recurrence(json_rows(found), resamples)


def stability(
    data: Data,
    models: Annotated[list[Path], Argument(help="Two or more saved models.")],
    as_json: AsJson = False,
    *,
    file: dict[str, object],
) -> None:
    """Measure how far several fits give the same rows the same decisions and reasons."""
    from jaxlogic import analysis

    loaded = [jaxlogic.load(folder) for folder in models]
    found = analysis.stability(loaded, inputs.open_source(data, file).inputs(loaded[0]))
    if as_json:
        display.as_json(found)
    else:
        display.table(f"Stability of {len(loaded)} models", ["", "mean over pairs"], found.items())
