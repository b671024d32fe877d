"""A whole run: read a source, fit, save and test."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxlogic.config import RunSettings, make_settings, to_dict
from jaxlogic.data.corpus import spread_rows
from jaxlogic.data.sources import load_dataset, open_source, resolve
from jaxlogic.data.writers import output_format, write_frames, write_records
from jaxlogic.errors import InputError
from jaxlogic.metrics import Metrics
from jaxlogic.model import storage
from jaxlogic.model.arguments import to_arguments
from jaxlogic.model.base import RuleModel
from jaxlogic.model.classifier import RuleClassifier
from jaxlogic.model.explanations import Explanations
from jaxlogic.model.regressor import RuleRegressor
from jaxlogic.model.sources import Source
from jaxlogic.training.checkpoints import Checkpoints
from jaxlogic.training.plan import Code

_EXPLAINED_ROWS = 2000
_ENDINGS = re.compile(
    r"(\.(csv|tsv|txt|parquet|jsonl?|ndjson|xlsx|gz|bz2|xz|zst|zip))+$", re.IGNORECASE
)


@dataclass(frozen=True)
class Run:
    """A trained and saved model, with its figures on the held-out rows if there are any."""

    model: RuleModel
    folder: Path
    training_rows: int
    metrics: Metrics | None
    explanations: Explanations


def train(run: RunSettings, tell: Callable[[str], None]) -> Run:
    """Reads the data, fits, saves and evaluates. `tell` gets each note as it arises."""
    stem = _ENDINGS.sub("", Path(run.data.source).name).replace(":", "_") or "model"
    folder = Path(run.out or Path("runs") / stem)
    storage.check_destination(folder)
    if (folder / storage.MANIFEST).exists():
        tell(f"The model in {folder} will be replaced once the new one is whole.")
    checkpoints = Checkpoints(Path(f"{folder.resolve()}.checkpoints"), replace=not run.resume)
    if run.resume and not checkpoints.exist:
        tell("There is no checkpoint to resume from, so the fit starts at the beginning.")
    source, settings = resolve(run.data), make_settings(run.model)
    if source.test:
        open_source(source.test, source.file, [])  # A wrong name should not cost a whole fit.
    data = load_dataset(source, settings.random_state)
    for note in data.notes:
        tell(note)

    arguments: dict[str, Any] = to_arguments(settings, Code()) | {
        "text_columns": data.text_columns or None,
        "verbose": True,
    }
    if data.task == "regression" and run.class_weight:
        raise InputError(
            "class_weight has no meaning in regression. Leave it out, or pass --task classification."
        )
    model: RuleModel = (
        RuleRegressor(**arguments)
        if data.task == "regression"
        else RuleClassifier(class_weight=run.class_weight, **arguments)
    )
    model._fit(data.corpus, data.y, True, data.text_columns, checkpoints)
    model._adopt(
        dataclasses.replace(model._fitted, source_rows=data.y.index.to_numpy(np.int64)),
        model._target
        | {"run": to_dict(source), "held_out": data.held_out, "source_length": data.length},
    )
    model.save(folder)
    checkpoints.clear()

    if source.test:
        tested = Source(source.test, source.file)
        X, y = tested.labelled(model)
        for note in tested.notes:
            tell(note)
    elif len(data.held):
        X, y = data.held.take(np.arange(len(data.held))), data.held_y
    else:
        X, y = data.corpus.take(spread_rows(len(data.y), _EXPLAINED_ROWS)), None
    metrics = None if y is None else model.evaluate(X, y)
    return Run(model, folder, len(data.y), metrics, model.explain(X.iloc[:_EXPLAINED_ROWS]))


def write_explanations(path: Path, batches: Iterator[Explanations]) -> None:
    """Streams explanations to a file, which appears only once it is whole."""
    if output_format(path) == ".jsonl":
        write_records(path, (reason.to_record() for batch in batches for reason in batch))
    else:
        write_frames(path, (batch.to_frame() for batch in batches))
