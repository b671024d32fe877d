"""The `jaxlogic` command that finds where any model fails, or where two files differ."""

from pathlib import Path
from typing import Annotated

from typer import Option

from jaxlogic.cli import display, findings, inputs
from jaxlogic.cli.options import AsJson, Data
from jaxlogic.errors import InputError


def slices(
    data: Data,
    target: Annotated[str | None, Option(help="The column of true outcomes.")] = None,
    prediction: Annotated[
        str | None, Option(help="The column of any model's labels, probabilities or numbers.")
    ] = None,
    of: Annotated[
        str, Option(help="errors, false-positives, false-negatives or residuals.")
    ] = "errors",
    against: Annotated[
        str | None, Option(help="Another file with the same columns, to say where the two differ.")
    ] = None,
    low: Annotated[bool, Option("--low", help="Find where the measure is lowest.")] = False,
    positive: Annotated[
        str | None, Option(help="The positive class.", show_default="the one that sorts last")
    ] = None,
    threshold: Annotated[
        float | None, Option(help="The score from which it is predicted.", show_default="0.5")
    ] = None,
    task: Annotated[
        str | None, Option(help="classification or regression.", show_default="by the columns")
    ] = None,
    text: Annotated[list[str] | None, Option(help="A column of free text. Repeatable.")] = None,
    drop: Annotated[list[str] | None, Option(help="A column to leave out. Repeatable.")] = None,
    category: Annotated[
        list[str] | None, Option(help="A column of codes, to read as categories. Repeatable.")
    ] = None,
    max_slices: Annotated[int, Option(help="The most slices.")] = 10,
    max_length: Annotated[int, Option(help="The most conditions in a rule.")] = 3,
    alpha: Annotated[float, Option(help="The accepted chance of any false slice.")] = 0.05,
    dialect: Annotated[str, Option(help="Of the SQL: sqlite, duckdb or postgresql.")] = "sqlite",
    out: Annotated[Path | None, Option(help="A .csv, .parquet or .jsonl file.")] = None,
    as_json: AsJson = False,
    *,
    file: dict[str, object],
) -> None:
    """Find the rules under which any model's predictions are worst, or where two files differ."""
    from jaxlogic import analysis
    from jaxlogic.analysis.slicing.scored_files import Question, SliceSource
    from jaxlogic.files.writers import json_rows, output_format, write_table

    if bool(against) == bool(target or prediction) or bool(target) != bool(prediction):
        raise InputError("Pass both --target and --prediction, or else --against another file.")
    if out:
        inputs.check_not_data([out], [data, against])
        output_format(out)  # This raises for an unknown ending, before the search.
    opened = inputs.open_source(data, file | ({"categories": category} if category else {}))
    source = SliceSource(data, opened.options, opened.roles, text or (), drop or ())
    if against:
        rows = source.against(against)
    else:
        rows = source.scored(Question(str(target), str(prediction), of, task, positive, threshold))
    display.notes(source.notes)
    found = analysis.slices(
        rows.X,
        rows.values,
        groups=rows.groups,
        sample_weight=rows.weights,
        text_columns=rows.texts,
        direction="low" if low else "high",
        max_slices=max_slices,
        max_length=max_length,
        alpha=alpha,
        dialect=dialect,
    ).drop(columns="members")
    if out:
        write_table(out, found)
        display.say(f"Wrote {out}", aside=True)
    if as_json:
        display.as_json({"measure": rows.meaning, "rows": len(rows.X), "slices": json_rows(found)})
    else:
        findings.slices(json_rows(found), rows.meaning, len(rows.X), rows.is_share, low)
