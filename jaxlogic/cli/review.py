"""The `jaxlogic` commands that look into a model, steer it and hand it over."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import jaxlogic
from jaxlogic.cli import display, findings, inputs
from jaxlogic.cli.options import AsJson, Data, DataOrHeldOut, Model, Replace, Target

Names = list[str] | None


def rules(
    model: Model,
    data: DataOrHeldOut = None,
    target: Target = None,
    out: Annotated[
        Path | None, Option(help="A .csv, .parquet or .jsonl file for all rules.")
    ] = None,
    *,
    file: dict[str, object],
) -> None:
    """List the rules that a file's rows get, with their record on those rows."""
    from jaxlogic.files.writers import json_rows, write_table
    from jaxlogic.models.base import predictions_of

    loaded = jaxlogic.load(model)
    inputs.check_outputs([out], model, loaded, data)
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
        findings.rules(f"{len(found):,} rules in use", json_rows(found), fields)
        if rows.y is not None:
            findings.totals(json_rows(predictions.given_rows.totals()))
        display.hidden(loaded.steering_["hidden"])
        return
    write_table(out, found)
    display.say(f"Wrote {out}", aside=True)


def clusters(
    model: Model,
    data: DataOrHeldOut = None,
    target: Target = None,
    count: Annotated[int, Option(min=1, help="The most clusters.")] = 10,
    as_json: AsJson = False,
    *,
    file: dict[str, object],
) -> None:
    """Group the rows whose rules are alike, to find shortcuts and blind spots."""
    from jaxlogic import analysis
    from jaxlogic.files.writers import json_rows

    loaded = jaxlogic.load(model)
    X, y, weights, *_ = inputs.read_rows(loaded, data, file, target, False)
    found = analysis.clusters(loaded, X, y, count=count, sample_weight=weights)
    lines = json_rows(found.assign(members=[X.index[rows].tolist() for rows in found.members]))
    if as_json:
        display.as_json({"clusters": lines, "hidden": loaded.steering_["hidden"]})
    else:
        findings.clusters(lines)
        display.hidden(loaded.steering_["hidden"])


def report(
    model: Model,
    data: DataOrHeldOut = None,
    target: Target = None,
    out: Annotated[Path, Option(help="The HTML file.")] = Path("report.html"),
    clusters: Annotated[int, Option(min=1, help="The most clusters.")] = 10,
    rows: Annotated[bool, Option(help="Put the rows themselves in the page.")] = True,
    id_column: Annotated[
        str | None, Option("--id", help="A column that names each row, if not the one of training.")
    ] = None,
    *,
    file: dict[str, object],
) -> None:
    """Write one HTML file in which a reviewer can judge the model, its rules and their rows."""
    from jaxlogic import analysis
    from jaxlogic.models.model_source import held_out_source

    loaded = jaxlogic.load(model)
    inputs.check_outputs([out], model, loaded, data)
    read = inputs.read_rows(loaded, data, file, target, False)
    source = inputs.open_source(data, file) if data else held_out_source(loaded, [])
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
    display.say(f"Wrote {out}", aside=True)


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
    target: Target = None,
    as_json: AsJson = False,
    *,
    file: dict[str, object],
) -> None:
    """Recount the rules on the training file, or test them on another. Exits with 1 if they fail."""
    from jaxlogic import analysis

    loaded = jaxlogic.load(model)
    if training:
        rows = inputs.training_rows(loaded, data, file, target, group)
    else:
        rows = inputs.read_rows(loaded, data, file, target, group is None, group)
    found = analysis.audit(
        loaded, rows.X, rows.y, training=training, group=rows.asked, alpha=alpha, **rows.design
    )
    if as_json:
        display.as_json(found.to_record())
    else:
        findings.audit(found.to_record())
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
    file: dict[str, object],
) -> None:
    """Compare a batch with the training rows, without labels. Exits with 1 on an alarm."""
    from jaxlogic import analysis

    loaded = jaxlogic.load(model)
    source = inputs.open_source(data, file | ({"groups": groups} if groups else {}))
    inputs.check_outputs([out], model, loaded, data)
    found = analysis.monitor(
        loaded,
        source.frames(loaded),
        alpha=alpha,
        groups=source.groups(loaded),
        ignore=ignore or (),
    )
    display.notes(source.notes)
    if out:
        found.to_html(out, title=f"{model.resolve().name} on {Path(data).name}")
        display.say(f"Wrote {out}", aside=True)
    if as_json:
        display.as_json(found.to_record())
    else:
        display.say(str(found))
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
    cost: Annotated[float | None, Option(help="Of each --discourage.", show_default="0.05")] = None,
    training: Annotated[
        str | None,
        Option(
            help="The training file, which a ban on a model of texts reads again.",
            show_default="the one of train",
        ),
    ] = None,
    target: Target = None,
    as_json: AsJson = False,
    replace: Replace = False,
    *,
    file: dict[str, object],
) -> None:
    """Ban, hide, discourage, strike rules or move the cut-off without training, and show the effect."""
    from jaxlogic import analysis

    if not (ban or hide or discourage or strike or threshold is not None):
        raise jaxlogic.InputError(
            "Name what to steer, with --ban, --hide, --discourage, --strike or --threshold."
        )
    loaded = jaxlogic.load(model)
    inputs.check_new_model(out, model, replace)
    rows = inputs.rows_if_any(loaded, data, file, target)
    if training:
        seen = inputs.training_rows(loaded, training, file, target).X
    else:
        seen = inputs.remembered_rows(loaded) if ban else None
    costs = discourage or () if cost is None else dict.fromkeys(discourage or (), cost)
    steered = loaded.steer(ban or (), hide or (), costs, data=seen, strike=strike or ())
    if threshold is not None:
        if not isinstance(steered, jaxlogic.RuleClassifier):
            raise jaxlogic.InputError("A numeric target has no threshold. Leave --threshold out.")
        steered = steered.with_threshold(threshold)
    effect = (
        analysis.compare(loaded, steered, rows.X, rows.y, sample_weight=rows.weights).to_record()
        if rows
        else None
    )
    steered.save(out)
    if loaded.max_rules and (gone := sorted({*loaded.book_.rule_id} - {*steered.book_.rule_id})):
        display.note(f"These rules have left the book: {', '.join(map(str, gone))}.")
    if as_json:
        display.as_json(effect)
    elif effect:
        findings.comparison(effect)
        display.hidden(effect["hidden"])
    display.say(f"Saved to {out}", aside=True)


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
        Path | None, Option(help="A .sql file for a list as one query that predicts.")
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
    target: Target = None,
    *,
    file: dict[str, object],
) -> None:
    """Write the rules as JSON or SQL, the table that the SQL counts in, or a function to serve."""
    from jaxlogic import analysis
    from jaxlogic.models.model_source import are_training_rows

    if not (out or table or function or scorer or check):
        raise jaxlogic.InputError(
            "Name what to write, with --out, --table, --scorer, --check or --function."
        )
    if table and not data:
        raise jaxlogic.InputError("--table needs the training file as DATA.")
    loaded, X = jaxlogic.load(model), None
    inputs.check_outputs([out, table, function, scorer, check], model, loaded, data)
    where: dict[str, Any] = {"dialect": dialect, "table": table_name, "schema": schema}
    if check:
        source = inputs.open_source(data or "", file)
        if (keys := source.ids(loaded, keep[0] if keep else None) if data else None) is None:
            raise jaxlogic.InputError(
                "--check needs rows of the table as DATA, and their key as --keep."
            )
        analysis.export_scorer_check(loaded, check, source.inputs(loaded), keys, **where)
        display.say(f"Wrote {check}", aside=True)
    if table and data:
        rows = inputs.training_rows(loaded, data, file, target)
        X = rows.X
        if not are_training_rows(loaded, X):
            raise jaxlogic.InputError(
                f"{data} is not the training file as it was, so the SQL would not return the stated "
                "supports. `jaxlogic audit --training` shows what differs."
            )
        analysis.export_table(loaded, table, X, rows.y, table=table_name, **rows.design)
        display.say(f"Wrote {len(X):,} rows to {table}", aside=True)
    elif data:
        X = inputs.open_source(data, file).inputs(loaded)
    if out:
        count = analysis.export_rules(loaded, out, X, **where)
        display.say(f"Wrote {count:,} rules to {out}", aside=True)
    if scorer:
        analysis.export_scorer(loaded, scorer, keep=keep or (), **where)
        display.say(f"Wrote {scorer}", aside=True)
    if function:
        analysis.export_function(loaded, function)
        display.say(f"Wrote {function}", aside=True)
