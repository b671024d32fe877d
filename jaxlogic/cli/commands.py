"""The `jaxlogic` commands that train, evaluate, explain and time."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import jaxlogic
from jaxlogic.cli import display, findings
from jaxlogic.cli.inputs import check_outputs, open_source, read_phrases, read_rows
from jaxlogic.cli.options import ROLES, AsJson, Data, DataOrHeldOut, Model, Target


def run_training(config: Path | None, changes: dict[str, object]) -> None:
    """Trains the run that a config file and changes to it describe, and prints the outcome."""
    from jaxlogic.config import read_run

    run = read_run(config, changes)
    try:
        from jaxlogic.models import runs

        display.outcome(runs.train(run, display.note))
    except KeyboardInterrupt:
        display.say(
            "\nStopped. To go on from the last checkpoint, run the same command with --resume.",
            aside=True,
        )
        sys.exit(130)


def train(
    data: Annotated[
        str | None, Argument(help="A file or tfds:NAME. Without one: the embedded Adult data.")
    ] = None,
    target: Annotated[str | None, Option(help="The column to predict.")] = None,
    text: Annotated[list[str] | None, Option(help="A column of free text. Repeatable.")] = None,
    task: Annotated[
        str | None, Option(help="classification or regression.", show_default="by the target")
    ] = None,
    preset: Annotated[str | None, Option(help="default, or paper for SELOR as published.")] = None,
    backbone: Annotated[
        str | None, Option(help="A BERT, DistilBERT or RoBERTa model: hub name or folder.")
    ] = None,
    drop: Annotated[list[str] | None, Option(help="A column to leave out. Repeatable.")] = None,
    id_column: Annotated[
        str | None,
        Option(
            "--id", help="A column that names each row. It is no input, and is kept in outputs."
        ),
    ] = None,
    category: Annotated[
        list[str] | None, Option(help="A column of codes, to read as categories. Repeatable.")
    ] = None,
    special: Annotated[
        list[str] | None,
        Option(help="A number that is a code, as -9 or COLUMN=-9; or none. Repeatable."),
    ] = None,
    max_rules: Annotated[
        int | None, Option(help="Give no rule outside a book of this size.")
    ] = None,
    selector: Annotated[
        str | None, Option(help="generator, search, or list for a list that runs in SQL.")
    ] = None,
    rising: Annotated[
        list[str] | None,
        Option(help="A column with which the target, or the class that sorts last, only rises."),
    ] = None,
    falling: Annotated[
        list[str] | None, Option(help="One with which it only falls. Both are repeatable.")
    ] = None,
    word_group: Annotated[
        list[str] | None, Option(help="A list of your own, as 'NAME: word, a phrase'. Repeatable.")
    ] = None,
    holdout: Annotated[
        float | None, Option(help="The share of rows kept for testing.", show_default="0.2")
    ] = None,
    time: Annotated[
        str | None, Option(help="A column of dates or numbers. The latest rows are then held out.")
    ] = None,
    test: Annotated[str | None, Option(help="A file to test on, in place of a holdout.")] = None,
    out: Annotated[str | None, Option(help="The model's folder.", show_default="runs/NAME")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the last checkpoint.")] = False,
    config: Annotated[Path | None, Option(help="A YAML file of settings.")] = None,
    changes: Annotated[
        list[str] | None, Option("--set", help="A setting, as key=value. Repeatable.")
    ] = None,
    *,
    file: dict[str, object],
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
        "data.id": id_column,
        "data.file.categories": category,
        "atoms.special": special,
        "max_rules": max_rules,
        "selector": selector,
        "prior.rising": rising,
        "prior.falling": falling,
        "text.word_groups": word_group,
        "data.holdout": holdout,
        "data.test": test,
        "data.time": time,
        **{f"data.{name}": file.get(name) for name in ROLES},
        "data.file": {name: value for name, value in file.items() if name not in ROLES},
        "data.task": task,
        "preset": preset,
        "resume": resume or None,
        "out": out,
    }
    given = {key: value for key, value in given.items() if value is not None}
    run_training(config, parse_overrides(changes or []) | given)


def evaluate(
    model: Model,
    data: DataOrHeldOut = None,
    target: Target = None,
    as_json: AsJson = False,
    *,
    file: dict[str, object],
) -> None:
    """Print a model's metrics on rows that it was not trained on."""
    loaded = jaxlogic.load(model)
    rows = read_rows(loaded, data, file, target, True)
    (display.as_json if as_json else display.metrics)(
        loaded.evaluate(rows.X, rows.y, **rows.design)
    )


def explain(
    model: Model,
    data: Data,
    out: Annotated[
        Path | None, Option(help="A .csv, .parquet or .jsonl file for all rows.")
    ] = None,
    show: Annotated[int, Option(min=0, help="Without --out, the rows to print; 0 for all.")] = 20,
    details: Annotated[
        bool,
        Option(
            "--details", help="Add a rival rule, each atom's part, a change, precedents, reasons."
        ),
    ] = False,
    top: Annotated[int, Option(help="Mix so many of the generator's rules, by weight.")] = 1,
    phrases: Annotated[
        Path | None,
        Option(help="A YAML file of your words for each column. Adds the ranked reasons."),
    ] = None,
    fixed: Annotated[
        list[str] | None, Option(help="A column that no change may touch. Repeatable.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(
            help="A column to copy into the output. Repeatable.", show_default="the --id of train"
        ),
    ] = None,
    *,
    file: dict[str, object],
) -> None:
    """Give each row of a file its prediction, with the rule and the counts behind it."""
    from jaxlogic.explain.reasons import Advice
    from jaxlogic.models import runs
    from jaxlogic.models.base import predictor_of

    loaded = jaxlogic.load(model)
    check_outputs([out], model, loaded, data)
    source, most = open_source(data, file), None if out or not show else show + 1
    advice = Advice.of(predictor_of(loaded).fitted.pool, read_phrases(phrases), fixed or ())
    wanted = details or ["reasons"] * bool(phrases)
    batches = source.explain(loaded, most, wanted, top, advice, keep or ())
    if out:
        runs.write_explanations(out, batches)
        display.say(f"Wrote {out}", aside=True)
    else:
        for explanations, kept in batches:
            for at, reason in enumerate(explanations):
                if show and reason.row == show:
                    display.note(
                        "There are more rows. Use --out FILE, or --show 0, to get them all."
                    )
                else:
                    display.explanation(reason, kept.iloc[at].dropna().to_dict())
    display.notes(source.notes)


def bench(
    rows: Annotated[int, Option(min=1, help="Rows in the counter's truth table.")] = 40_000,
    rules: Annotated[int, Option(min=1, help="Four-atom rules to count.")] = 100_000,
    fit: Annotated[bool, Option(help="Also fit and explain the Adult data.")] = True,
    as_json: AsJson = False,
    atoms: Annotated[int, Option(min=3, help="Atoms to count, sample and train on.")] = 352,
    batch: Annotated[
        int, Option(min=1, help="Rows in a training step, and texts to encode.")
    ] = 128,
    dtype: Annotated[
        str, Option(help="Of the sampler and the encoder: float32, bfloat16 or float16.")
    ] = "float32",
    devices: Annotated[int, Option(min=1, help="Devices that share each job.")] = 1,
    only: Annotated[
        list[str] | None, Option(help="counter, statistics, sampler, step or encoder. Repeatable.")
    ] = None,
) -> None:
    """Time the kernels, a training step, an encoder and whole jobs on this machine."""
    from jaxlogic.cli.bench import Sizes, run_bench

    sizes = Sizes(rows=rows, atoms=atoms, rules=rules, batch=batch, dtype=dtype, devices=devices)
    (display.as_json if as_json else findings.timings)(run_bench(sizes, only or (), fit))
