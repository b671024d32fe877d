"""The commands that look into a model, steer it and hand it over, and the one that finds slices."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import jaxlogic
from jaxlogic.cli.options import (
    AsJson,
    Data,
    DataOrHeldOut,
    FileOptions,
    Model,
    Names,
    OutTable,
    Replace,
    TargetName,
    Training,
    analysis,
    display,
    inputs,
    terminal,
)
from jaxlogic.errors import InputError


def rules(
    model: Model,
    data: DataOrHeldOut = None,
    target: TargetName = None,
    out: OutTable = None,
    *,
    file: FileOptions,
) -> None:
    """List the rules that a file's rows get, with their record on those rows."""
    from jaxlogic.files.writers import json_rows
    from jaxlogic.models.base import predictions_of

    loaded = inputs.opened(model, data, out)
    rows = inputs.read_rows(loaded, data, file, target, False)
    predictions = predictions_of(loaded, rows.X, rows.y, **rows.design)
    found = predictions.rules_in_use
    if out is None:
        fields = [
            "used",
            "support",
            "weighted_sum",
            "weight",
            "groups",
            "sufficiency",
            "under",
            "observed",
            "stated",
            "observed_given",
        ]
        display.rules(f"{len(found):,} rules in use", json_rows(found), fields)
        if rows.y is not None:
            display.totals(json_rows(predictions.given_rows.totals()))
        display.hidden(loaded.steering_["hidden"])
        return
    inputs.write_out(out, found)


def clusters(
    model: Model,
    data: DataOrHeldOut = None,
    target: TargetName = None,
    count: Annotated[int, Option(min=1, help="The most clusters.")] = 10,
    as_json: AsJson = False,
    *,
    file: FileOptions,
) -> None:
    """Group the rows whose rules are alike, to find shortcuts and blind spots."""
    from jaxlogic.files.writers import json_rows

    loaded = jaxlogic.load(model)
    X, y, weights, *_ = inputs.read_rows(loaded, data, file, target, False)
    found = analysis.clusters(loaded, X, y, count=count, sample_weight=weights)
    lines = json_rows(found.assign(members=[X.index[rows].tolist() for rows in found.members]))
    if as_json:
        terminal.as_json({"clusters": lines, "hidden": loaded.steering_["hidden"]})
    else:
        display.clusters(lines)
        display.hidden(loaded.steering_["hidden"])


def report(
    model: Model,
    data: DataOrHeldOut = None,
    target: TargetName = None,
    out: Annotated[Path, Option(help="The HTML file.")] = Path("report.html"),
    clusters: Annotated[int, Option(min=1, help="The most clusters.")] = 10,
    rows: Annotated[bool, Option(help="Put the rows themselves in the page.")] = True,
    id_column: Annotated[
        str | None, Option("--id", help="A column that names each row, if not the one of training.")
    ] = None,
    *,
    file: FileOptions,
) -> None:
    """Write one HTML file in which a reviewer can judge the model, its rules and their rows."""
    from jaxlogic.models.model_source import held_out_source

    loaded = inputs.opened(model, data, out)
    read = inputs.read_rows(loaded, data, file, target, False)
    # With its rows, the report can try each strike in full.
    loaded = inputs.with_training_rows(loaded, None, {}, None, is_needed=False)
    source = inputs.source_of(data, file) if data else held_out_source(loaded, [])
    name = Path(source.name).name if data else f"the held-out rows of {Path(source.name).name}"
    ids = source.ids(loaded, id_column)
    analysis.report(
        loaded,
        read.X if read.lines is None else read.X.set_axis(read.lines),
        read.y,
        out,
        title=f"{model.resolve().name} on {name}",
        clusters=clusters,
        rows=rows,
        ids=None if ids is None else ids.loc[read.X.index],
        source=name,
        **read.design,
    )
    terminal.say(f"Wrote {out}", aside=True)


def audit(
    model: Model,
    data: Data,
    training: Annotated[
        bool,
        Option("--training", help="DATA is the training file: recount every figure."),
    ] = False,
    group: Annotated[
        str | None, Option(help="A column by which to show outcomes and proxies.")
    ] = None,
    alpha: Annotated[float, Option(help="The accepted chance of any false alarm of drift.")] = 0.05,
    target: TargetName = None,
    as_json: AsJson = False,
    *,
    file: FileOptions,
) -> None:
    """Recount the rules on the training file, or test them on another. Exits with 1 if they fail."""

    loaded = jaxlogic.load(model)
    if training:
        rows = inputs.training_rows(loaded, data, file, target, group)
    else:
        rows = inputs.read_rows(loaded, data, file, target, group is None, group)
    found = analysis.audit(
        loaded, rows.X, rows.y, training=training, group=rows.asked, alpha=alpha, **rows.design
    )
    if as_json:
        terminal.as_json(found.to_record())
    else:
        display.audit(found.to_record())
        display.hidden(found.hidden)
    if found.passed is False:
        raise Exit(1)


def monitor(
    model: Model,
    data: Data,
    out: Annotated[Path | None, Option(help="An HTML file for the findings.")] = None,
    alpha: Annotated[float, Option(help="The accepted chance of any false alarm.")] = 0.01,
    groups: Annotated[
        str | None, Option(help="A column whose rows belong together, if not the one of training.")
    ] = None,
    ignore: Annotated[Names, Option(help="A column to leave out. Repeatable.")] = None,
    as_json: AsJson = False,
    *,
    file: FileOptions,
) -> None:
    """Compare a batch with the training rows, without labels. Exits with 1 on an alarm."""

    loaded = inputs.opened(model, data, out)
    source = inputs.source_of(data, file | ({"groups": groups} if groups else {}))
    found = analysis.monitor(
        loaded,
        source.frames(loaded),
        alpha=alpha,
        groups=source.groups(loaded),
        ignore=ignore or (),
    )
    terminal.notes(source.notes)
    if out:
        found.to_html(out, title=f"{model.resolve().name} on {Path(data).name}")
        terminal.say(f"Wrote {out}", aside=True)
    if as_json:
        terminal.as_json(found.to_record())
    else:
        terminal.say(str(found))
    if not found.passed:
        raise Exit(1)


def steer(
    model: Model,
    out: Annotated[Path, Option(help="The steered model's folder.", show_default=False)],
    data: Annotated[
        str | None,
        Argument(help="Rows on which to show the effect. By default, the held-out ones."),
    ] = None,
    ban: Annotated[Names, Option(help="A column or word to take from rules and network.")] = None,
    hide: Annotated[
        Names, Option(help="A column, word or atom to take from the rules only.")
    ] = None,
    discourage: Annotated[Names, Option(help="A column, word or atom to use less.")] = None,
    strike: Annotated[list[int] | None, Option(help="The id of a book's rule to take out.")] = None,
    threshold: Annotated[
        float | None,
        Option(help="Of two classes, predict the one that sorts last above this probability."),
    ] = None,
    precision: Annotated[
        float | None,
        Option(help="Refer the rows for which DATA cannot certify this precision, such as 0.95."),
    ] = None,
    cost: Annotated[float | None, Option(help="Of each --discourage.", show_default="0.05")] = None,
    training: Training = None,
    target: TargetName = None,
    as_json: AsJson = False,
    replace: Replace = False,
    *,
    file: FileOptions,
) -> None:
    """Ban, hide, discourage, strike rules or move the cut-off without training, and show the effect."""

    is_changed = bool(ban or hide or discourage or strike) or threshold is not None
    if not is_changed and precision is None:
        raise InputError(
            "Name what to steer, with --ban, --hide, --discourage, --strike, --threshold or --precision."
        )
    loaded = jaxlogic.load(model)
    inputs.check_new_model(out, model, replace)
    if (threshold, precision) != (None, None) and not isinstance(loaded, jaxlogic.RuleClassifier):
        raise InputError(
            "A numeric target has no threshold and no precision. Leave those options out."
        )
    if precision is None:
        rows = inputs.rows_if_any(loaded, data, file, target)
    else:
        rows = inputs.read_rows(loaded, data, file, target, True)
    steered: Any = loaded
    if is_changed:
        if training:
            seen = inputs.training_rows(loaded, training, file, target).X
        else:
            seen = inputs.remembered_rows(loaded) if ban else None
        costs = discourage or () if cost is None else dict.fromkeys(discourage or (), cost)
        steered = inputs.with_training_rows(loaded, training, file, target)
        steered = steered.steer(ban or (), hide or (), costs, data=seen, strike=strike or ())
    if threshold is not None:
        steered = steered.with_threshold(threshold)
    if rows and precision is not None:
        # Only with its training rows can a book tell whether these are among them.
        for source in (training, data):
            with contextlib.suppress(InputError):
                steered = inputs.with_training_rows(steered, source, file, target)
        steered = steered.with_referral(rows.X, rows.y, precision, **rows.design)
    effect = (
        analysis.compare(loaded, steered, rows.X, rows.y, sample_weight=rows.weights).to_record()
        if rows
        else None
    )
    steered.save(out)
    if loaded.max_rules and (gone := sorted({*loaded.book_.rule_id} - {*steered.book_.rule_id})):
        terminal.note(f"These rules have left the book: {', '.join(map(str, gone))}.")
    if as_json:
        terminal.as_json(effect)
    elif effect and is_changed:
        display.comparison(effect)
        display.hidden(effect["hidden"])
    if rows and precision is not None and not as_json:
        display.referral(steered.referral_, steered.evaluate(rows.X, rows.y, **rows.design))
    terminal.say(f"Saved to {out}", aside=True)


def export(
    model: Model,
    data: Annotated[
        str | None, Argument(help="The rows whose rules to export. By default, the training rows.")
    ] = None,
    out: Annotated[Path | None, Option(help="The rules: .json, .sql, .csv or .parquet.")] = None,
    dialect: Annotated[str, Option(help="Of the SQL: sqlite, duckdb or postgresql.")] = "sqlite",
    table: Annotated[
        Path | None,
        Option(help="The training rows in DATA, for the SQL to run on: .sqlite or .parquet."),
    ] = None,
    table_name: Annotated[str, Option(help="The table's name in SQL.")] = "training",
    function: Annotated[Path | None, Option(help="A file for the serialised JAX function.")] = None,
    scorer: Annotated[
        Path | None,
        Option(help="A book or a list as one query (.sql), or as one Python file (.py)."),
    ] = None,
    keep: Annotated[
        Names, Option(help="A column for the scorer to return too, such as a key.")
    ] = None,
    schema: Annotated[
        str | None, Option(help="The database schema that the table lies in.")
    ] = None,
    check: Annotated[
        Path | None,
        Option(
            help="A .sql file that compares the scorer with Python on DATA, by the --keep column."
        ),
    ] = None,
    with_rows: Annotated[
        bool, Option("--with-rows", help="Let an open model's --function hold its training rows.")
    ] = False,
    target: TargetName = None,
    *,
    file: FileOptions,
) -> None:
    """Write the rules as JSON or SQL, the table that the SQL counts in, or a function to serve."""
    from jaxlogic.models.model_source import are_training_rows

    if not (out or table or function or scorer or check):
        raise InputError(
            "Name what to write, with --out, --table, --scorer, --check or --function."
        )
    if table and not data:
        raise InputError("--table needs the training file as DATA.")
    loaded, X = inputs.opened(model, data, out, table, function, scorer, check), None
    where: dict[str, Any] = {"dialect": dialect, "table": table_name, "schema": schema}
    if check:
        source = inputs.source_of(data or "", file)
        if (keys := source.ids(loaded, keep[0] if keep else None) if data else None) is None:
            raise InputError("--check needs rows of the table as DATA, and their key as --keep.")
        analysis.export_scorer_check(loaded, check, source.inputs(loaded), keys, **where)
        terminal.say(f"Wrote {check}", aside=True)
    if table and data:
        rows = inputs.training_rows(loaded, data, file, target)
        X = rows.X
        if not are_training_rows(loaded, X):
            raise InputError(
                f"{data} is not the training file as it was, so the SQL would not return the stated "
                "supports. `jaxlogic audit --training` shows what differs."
            )
        analysis.export_table(loaded, table, X, rows.y, table=table_name, **rows.design)
        terminal.say(f"Wrote {len(X):,} rows to {table}", aside=True)
    elif data:
        X = inputs.source_of(data, file).inputs(loaded)
    if out:
        count = analysis.export_rules(loaded, out, X, **where)
        terminal.say(f"Wrote {count:,} rules to {out}", aside=True)
    if scorer:
        analysis.export_scorer(loaded, scorer, keep=keep or (), **where)
        terminal.say(f"Wrote {scorer}", aside=True)
    if function:
        analysis.export_function(loaded, function, with_rows=with_rows)
        terminal.say(f"Wrote {function}", aside=True)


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
    text: Annotated[Names, Option(help="A column of free text. Repeatable.")] = None,
    drop: Annotated[Names, Option(help="A column to leave out. Repeatable.")] = None,
    category: Annotated[
        Names, Option(help="A column of codes, to read as categories. Repeatable.")
    ] = None,
    max_slices: Annotated[int, Option(help="The most slices.")] = 10,
    max_length: Annotated[int, Option(help="The most conditions in a rule.")] = 3,
    alpha: Annotated[float, Option(help="The accepted chance of any false slice.")] = 0.05,
    dialect: Annotated[str, Option(help="Of the SQL: sqlite, duckdb or postgresql.")] = "sqlite",
    out: OutTable = None,
    as_json: AsJson = False,
    *,
    file: FileOptions,
) -> None:
    """Find the rules under which any model's predictions are worst, or where two files differ."""
    from jaxlogic.cli.scored_files import Question, SliceSource
    from jaxlogic.files.writers import json_rows, output_format

    if bool(against) == bool(target or prediction) or bool(target) != bool(prediction):
        raise InputError("Pass both --target and --prediction, or else --against another file.")
    if out:
        inputs.check_not_data([out], [data, against])
        output_format(out)  # This raises for an unknown ending, before the search.
    opened = inputs.source_of(data, file | ({"categories": category} if category else {}))
    source = SliceSource(data, opened.options, opened.roles, text or (), drop or ())
    if against:
        rows, meaning, texts = source.against(against)
    else:
        rows, meaning, texts = source.scored(
            Question(str(target), str(prediction), of, task, positive, threshold)
        )
    terminal.notes(source.notes)
    found = analysis.slices(
        rows.X,
        rows.y,
        **rows.design,
        text_columns=texts,
        direction="low" if low else "high",
        max_slices=max_slices,
        max_length=max_length,
        alpha=alpha,
        dialect=dialect,
    ).drop(columns="members")
    if out:
        inputs.write_out(out, found)
    if as_json:
        terminal.as_json({"measure": meaning, "rows": len(rows.X), "slices": json_rows(found)})
    else:
        display.slices(json_rows(found), meaning, len(rows.X), rows.y.dtype.kind == "b", low)
