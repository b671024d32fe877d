"""The commands that train, evaluate, explain and time, and those for a closed book of rules."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import jaxlogic
from jaxlogic.cli.options import (
    ROLES,
    AsJson,
    Data,
    DataOrHeldOut,
    FileOptions,
    Model,
    Names,
    NewModel,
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

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def run_training(config: Path | None, changes: dict[str, object]) -> None:
    """Trains the run that a config file and changes to it describe, and prints the outcome."""
    from jaxlogic.config.changes import read_run
    from jaxlogic.models.runs import train_run
    from jaxlogic.training.checkpoints import Preempted

    run = read_run(config, changes)
    try:
        display.outcome(train_run(run, terminal.note))
    except (KeyboardInterrupt, Preempted) as stop:
        terminal.say(
            "\nStopped. To go on from the last checkpoint, run the same command with --resume.",
            aside=True,
        )
        sys.exit(stop.code if isinstance(stop, Preempted) else 130)


def train(
    data: Annotated[
        str | None, Argument(help="A file or tfds:NAME. Without one: the embedded Adult data.")
    ] = None,
    target: Annotated[str | None, Option(help="The column to predict.")] = None,
    text: Annotated[Names, Option(help="A column of free text. Repeatable.")] = None,
    task: Annotated[
        str | None, Option(help="classification or regression.", show_default="by the target")
    ] = None,
    preset: Annotated[str | None, Option(help="default, or paper for SELOR as published.")] = None,
    backbone: Annotated[
        str | None, Option(help="A BERT, DistilBERT or RoBERTa model: hub name or folder.")
    ] = None,
    drop: Annotated[Names, Option(help="A column to leave out. Repeatable.")] = None,
    id_column: Annotated[
        str | None,
        Option(
            "--id", help="A column that names each row. It is no input, and is kept in outputs."
        ),
    ] = None,
    category: Annotated[
        Names, Option(help="A column of codes, to read as categories. Repeatable.")
    ] = None,
    special: Annotated[
        Names,
        Option(help="A number that is a code, as -9 or COLUMN=-9; or none. Repeatable."),
    ] = None,
    max_rules: Annotated[
        int | None, Option(help="Give no rule outside a book of this size.")
    ] = None,
    selector: Annotated[
        str | None, Option(help="generator, search, or list for a list of rules.")
    ] = None,
    rising: Annotated[
        Names,
        Option(help="A column with which the target, or the class that sorts last, only rises."),
    ] = None,
    falling: Annotated[
        Names, Option(help="One with which it only falls. Both are repeatable.")
    ] = None,
    word_group: Annotated[
        Names, Option(help="A list of your own, as 'NAME: word, a phrase'. Repeatable.")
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
    changes: Annotated[Names, Option("--set", help="A setting, as key=value. Repeatable.")] = None,
    *,
    file: FileOptions,
) -> None:
    """Train a model, save it, and print its held-out metrics and some rules."""
    from jaxlogic.config.changes import parse_overrides

    if holdout is not None and test is not None:
        raise InputError("Pass --holdout or --test, not both.")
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
    target: TargetName = None,
    as_json: AsJson = False,
    *,
    file: FileOptions,
) -> None:
    """Print a model's metrics on rows that it was not trained on."""
    loaded = jaxlogic.load(model)
    rows = inputs.read_rows(loaded, data, file, target, True)
    (terminal.as_json if as_json else display.metrics)(
        loaded.evaluate(rows.X, rows.y, **rows.design)
    )


def explain(
    model: Model,
    data: Data,
    out: OutTable = None,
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
    fixed: Annotated[Names, Option(help="A column that no change may touch. Repeatable.")] = None,
    keep: Annotated[
        Names,
        Option(
            help="A column to copy into the output. Repeatable.", show_default="the --id of train"
        ),
    ] = None,
    *,
    file: FileOptions,
) -> None:
    """Give each row of a file its prediction, with the rule and the counts behind it."""
    from jaxlogic.explain.reasons import Advice
    from jaxlogic.models.base import fitted_of
    from jaxlogic.models.runs import write_explanations

    loaded = inputs.opened(model, data, out)
    if details:  # Precedents are training rows.
        loaded = inputs.with_training_rows(loaded, None, {}, None, is_needed=False)
    source, most = inputs.source_of(data, file), None if out or not show else show + 1
    advice = Advice.of(fitted_of(loaded).pool, inputs.read_phrases(phrases), fixed or ())
    wanted = details or ["reasons"] * bool(phrases)
    batches = source.explain(loaded, most, wanted, top, advice, keep or ())
    if out:
        write_explanations(out, batches)
        terminal.say(f"Wrote {out}", aside=True)
    else:
        for explanations, kept in batches:
            for at, reason in enumerate(explanations):
                if show and reason.row == show:
                    terminal.note(
                        "There are more rows. Use --out FILE, or --show 0, to get them all."
                    )
                else:
                    display.explanation(reason, kept.iloc[at].dropna().to_dict())
    terminal.notes(source.notes)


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
        Names,
        Option(help="counter, statistics, swaps, sampler, step, encoder or paper. Repeatable."),
    ] = None,
    tokens: Annotated[int, Option(min=16, max=512, help="Tokens in each text.")] = 128,
    sweep: Annotated[
        bool, Option("--sweep", help="Vary the rows, the atoms and the batch in turn.")
    ] = False,
    plot: Annotated[Path | None, Option(help="A .png, .svg or .pdf of the rates.")] = None,
) -> None:
    """Time the kernels, a training step, an encoder and whole jobs on this machine."""
    from jaxlogic.cli.bench import plot_rates, run_bench
    from jaxlogic.cli.bench_jobs import Sizes

    _check_plot(plot)
    sizes = Sizes(
        rows=rows,
        atoms=atoms,
        rules=rules,
        batch=batch,
        dtype=dtype,
        devices=devices,
        tokens=tokens,
    )
    result = run_bench(sizes, only or (), fit, sweep)
    (terminal.as_json if as_json else display.timings)(result)
    if plot:
        _save_plot(plot, plot_rates(result))


def _check_plot(path: Path | None) -> None:
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"Cannot draw {path}. Name a .png, .svg or .pdf file.")


def _save_plot(path: Path, figure: "Figure") -> None:
    from jaxlogic.files.atomic import replacing_file

    with replacing_file(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower())


def book(
    model: Model,
    out: OutTable = None,
) -> None:
    """Print a model's whole book or list."""
    from jaxlogic.explain.book_tables import book_of
    from jaxlogic.models.base import fitted_of

    loaded = inputs.opened(model, None, out)
    book_of(fitted_of(loaded), "This command")
    if out:
        inputs.write_out(out, loaded.book_)
    else:
        display.book(loaded)


def condense(
    model: Model,
    max_rules: Annotated[
        int, Option(help="The most rules, the empty one included.", show_default=False)
    ],
    out: NewModel,
    data: DataOrHeldOut = None,
    as_list: Annotated[
        bool, Option("--list", help="Make a list, in which the first true rule wins.")
    ] = False,
    chooser: Annotated[
        str | None, Option(help="What picks a book's rule: scorecard or backbone.")
    ] = None,
    training: Training = None,
    plot: Annotated[
        Path | None, Option(help="A .png, .svg or .pdf of accuracy against size.")
    ] = None,
    target: TargetName = None,
    replace: Replace = False,
    *,
    file: FileOptions,
) -> None:
    """Make a closed book or a list of a model's rules, without training, and show what that costs."""
    loaded = inputs.opened(model, data, plot)
    inputs.check_new_model(out, model, replace)
    _check_plot(plot)
    rows = (
        inputs.read_rows(loaded, data, file, target, True)
        if plot
        else inputs.rows_if_any(loaded, data, file, target)
    )
    loaded = inputs.with_training_rows(loaded, training, file, target)
    condensed = loaded.condense(max_rules, selector="list" if as_list else None, chooser=chooser)
    condensed.save(out)
    display.book(condensed, most=10)
    if isinstance(condensed, jaxlogic.RuleClassifier):
        display.reversals(condensed.reversed_)
    if rows and rows.y is not None:
        display.summary(condensed.evaluate(rows.X, rows.y, **rows.design))
        if plot:
            _save_plot(
                plot,
                analysis.plot_book_sizes(condensed, rows.X, rows.y, sample_weight=rows.weights),
            )
    terminal.say(f"Saved to {out}", aside=True)


def recount(
    model: Model,
    data: Data,
    out: NewModel,
    target: TargetName = None,
    as_json: AsJson = False,
    replace: Replace = False,
    *,
    file: FileOptions,
) -> None:
    """Take a book's records from new rows, keep its rules and ids, and show what moved."""
    from jaxlogic.files.writers import json_rows

    loaded = jaxlogic.load(model)
    inputs.check_new_model(out, model, replace)
    source = inputs.source_of(data, file)
    recounted = source.recounted(loaded, target)
    terminal.notes(source.notes)
    recounted.save(out)
    (terminal.as_json if as_json else display.moved)(json_rows(recounted.moved_))
    terminal.say(f"Saved to {out}", aside=True)


def recurrence(
    model: Model,
    data: Data,
    resamples: Annotated[int, Option(min=1, help="The number of fits.")] = 10,
    share: Annotated[float, Option(help="The share of the rows that each fit gets.")] = 0.9,
    out: OutTable = None,
    target: TargetName = None,
    *,
    file: FileOptions,
) -> None:
    """Fit a book again on resamples of its training file, and show how often each rule comes back."""
    from jaxlogic.files.writers import json_rows, output_format

    loaded = inputs.opened(model, data, out)
    if out:
        output_format(out)  # This raises for an unknown ending, before the fits.
    rows = inputs.training_rows(loaded, data, file, target)
    terminal.say(
        f"Making {resamples:,} fit(s), each on {share:.0%} of {len(rows.X):,} rows.", aside=True
    )
    found = analysis.recurrence(
        loaded, rows.X, rows.y, resamples=resamples, share=share, **rows.design
    )
    if out:
        inputs.write_out(out, found)
    else:
        display.recurrence(json_rows(found), resamples)


def stability(
    data: Data,
    models: Annotated[list[Path], Argument(help="Two or more saved models.")],
    as_json: AsJson = False,
    *,
    file: FileOptions,
) -> None:
    """Measure how far several fits give the same rows the same decisions and reasons."""

    loaded = [jaxlogic.load(folder) for folder in models]
    found = analysis.stability(loaded, inputs.source_of(data, file).inputs(loaded[0]))
    if as_json:
        terminal.as_json(found)
    else:
        terminal.table(f"Stability of {len(loaded)} models", ["", "mean over pairs"], found.items())
