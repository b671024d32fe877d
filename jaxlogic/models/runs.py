"""A whole run: read a source, fit, save and test."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from jaxlogic.config.changes import make_settings
from jaxlogic.config.settings import DataSettings, RunSettings
from jaxlogic.data.frames import spread_rows
from jaxlogic.data.literals import fold
from jaxlogic.errors import InputError, listing
from jaxlogic.explain.explanations import Explanations
from jaxlogic.explain.metrics import Metrics
from jaxlogic.files.labels import SourceRows
from jaxlogic.files.sources import load_dataset, open_source, resolve
from jaxlogic.files.writers import json_rows, output_format, write_frames, write_records
from jaxlogic.io.folder import MANIFEST, check_destination, read_provenance, write
from jaxlogic.models.arguments import fit_rows, settings_to_arguments
from jaxlogic.models.base import RuleModel, fitted_of, predictions_of
from jaxlogic.models.estimators import model_of
from jaxlogic.models.model_source import Explained, Source, read_from
from jaxlogic.rules.parts import Provenance, UserCode
from jaxlogic.training.checkpoints import Checkpoints
from jaxlogic.training.progress import METRICS, RunLog

_EXPLAINED_ROWS = 2000
_ENDINGS = re.compile(
    r"(\.(csv|tsv|txt|parquet|feather|arrow|jsonl?|ndjson|xlsx|gz|bz2|xz|zst|zip))+$", re.IGNORECASE
)


@dataclass(frozen=True)
class Run:
    """A trained and saved model, with its figures on the held-out rows if there are any.

    For a rate, `events` has the expected and the actual number on those rows.
    """

    model: RuleModel
    folder: Path
    training_rows: int
    metrics: Metrics | None
    explanations: Explanations
    events: tuple[float, float] | None


def _came_from(folder: Path, data: DataSettings) -> bool:
    """Whether `train` made the model in this folder from the same source, and for the same target."""
    if (earlier := read_provenance(folder)) is None or not earlier.data.source:
        return False
    sources = earlier.locate(earlier.data.source), data.source
    is_same = Path(sources[0]).resolve() == Path(sources[1]).resolve()
    return is_same and fold(earlier.data.target) == fold(data.target)


def _default_folders(source: str) -> Iterator[Path]:
    """`runs/NAME`, and then `runs/NAME-2` and so on."""
    stem = _ENDINGS.sub("", Path(source).name).replace(":", "_") or "model"
    return (Path("runs", f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))


def train_run(run: RunSettings, tell: Callable[[str], None]) -> Run:
    """Reads the data, fits, saves and evaluates. `tell` gets each note as it arises."""
    source = resolve(run.data)
    free = (
        path
        for path in _default_folders(run.data.source)
        if not (path / MANIFEST).exists() or _came_from(path, source)
    )
    folder = Path(run.out or next(free))
    check_destination(folder)
    if (folder / MANIFEST).exists():
        tell(f"The model in {folder} will be replaced once the new one is whole.")
    checkpoints = Checkpoints(Path(f"{folder.resolve()}.checkpoints"), resumes=run.resume)
    if run.resume and not checkpoints.exist:
        tell("There is no checkpoint to resume from, so the fit starts at the beginning.")
    log = RunLog(verbose=True, path=folder / METRICS, appends=run.resume and checkpoints.exist)
    with log.heartbeat():
        return _train_and_test(run, folder, checkpoints, log, tell)


def _train_and_test(
    run: RunSettings,
    folder: Path,
    checkpoints: Checkpoints,
    log: RunLog,
    tell: Callable[[str], None],
) -> Run:
    source, settings = resolve(run.data), make_settings(run.model)
    if source.test:
        # Fail before the fit if the test source cannot be opened.
        open_source(source.test, source.file, [])
    data = load_dataset(source, settings.random_state)
    for note in data.notes:
        tell(note)

    if data.task == "regression" and run.class_weight:
        raise InputError(
            "class_weight has no meaning in regression. Leave it out, or pass --task classification."
        )
    arguments = settings_to_arguments(settings, UserCode()) | {"class_weight": run.class_weight}
    rows = data.training
    corpus = data.inputs(rows.X.index)
    fitted = fit_rows(
        arguments,
        data.task,
        corpus,
        rows.y,
        declared=data.declared,
        checkpoints=checkpoints,
        log=log,
        **rows.design,
    )
    if rows.groups is not None:
        source = replace(source, groups=source.groups or str(rows.groups.name))
    provenance = Provenance(
        data=source,
        readings=data.readings,
        length=rows.length,
        held_out=data.held_out,
        rows=rows.X.index.to_numpy(np.int64),
    )
    model = model_of(read_from(fitted, provenance))
    log.status = "saving and testing the model"
    write(folder, fitted_of(model), with_rows=False, metrics=log.path if log.has_lines else None)
    checkpoints.clear()

    if source.test:
        tested = Source(source.test, source.file)
        rows = tested.labelled(model)
        for note in tested.notes:
            tell(note)
    elif len(held := data.inputs(data.tested.X.index)):
        rows = data.tested._replace(X=held.take(np.arange(len(held))))
    else:
        rows = SourceRows(corpus.take(spread_rows(len(corpus), _EXPLAINED_ROWS)))
    tests = predictions_of(model, rows.X, rows.y, rows.weights, rows.groups)
    metrics, events = tests.metrics or None, None
    if source.exposure and (exposures := tests.design.weights) is not None:
        events = float(exposures @ tests.predicted), float(exposures @ np.asarray(tests.targets))
    return Run(
        model, folder, len(corpus), metrics, tests.take(slice(_EXPLAINED_ROWS)).explain(), events
    )


def _check_kept(kept: Iterable[object], fields: Iterable[object]) -> None:
    if taken := {*kept} & {*fields}:
        raise InputError(
            f"The explanations have their own {listing(taken)}. Rename the file's column."
        )


def _records(batch: Explained) -> Iterator[dict[str, object]]:
    kept = json_rows(batch.kept) if len(batch.kept.columns) else [{}] * len(batch.kept)
    for reason, own in zip(batch.explanations, kept, strict=True):
        _check_kept(own, record := reason.to_record())
        yield record | own


def _frame(batch: Explained) -> pd.DataFrame:
    _check_kept(batch.kept, frame := batch.explanations.to_frame())
    return pd.concat([frame, batch.kept], axis=1)


def write_explanations(path: Path, batches: Iterator[Explained]) -> None:
    """Streams explanations to a file, which appears only once it is whole."""
    if output_format(path) == ".jsonl":
        write_records(path, (record for batch in batches for record in _records(batch)))
    else:
        write_frames(path, map(_frame, batches))
