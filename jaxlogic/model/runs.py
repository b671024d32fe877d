"""Models and files together: training a run, and evaluating or explaining a file."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxlogic.config import DataSettings, FileSettings, RunSettings, Settings, to_dict, update
from jaxlogic.data.sources import load_dataset, open_source, resolve
from jaxlogic.data.table import Column, Name
from jaxlogic.data.targets import drop_unlabelled, match_labels
from jaxlogic.data.writers import output_format, write_frames, write_records
from jaxlogic.errors import InputError
from jaxlogic.metrics import Metrics
from jaxlogic.model import storage
from jaxlogic.model.base import RuleModel, to_arguments
from jaxlogic.model.classifier import RuleClassifier
from jaxlogic.model.explanations import Explanations


@dataclass(frozen=True)
class Source:
    """A data source to be read with a model's columns. `notes` fills as it is read."""

    name: str
    options: FileSettings = dataclasses.field(default_factory=FileSettings)
    notes: list[str] = dataclasses.field(default_factory=list)

    def batches(
        self, model: RuleModel, extra: dict[Name, Column | None] | None = None
    ) -> Iterator[pd.DataFrame]:
        """Frames with the model's columns in its order, then any `extra` ones."""
        schema = model._fitted.schema
        columns: dict[Name, Column | None] = dict.fromkeys(schema.names)
        columns |= {column.name: column for column in schema.columns}
        unused = [
            name for name, column in columns.items() if column is None and name not in (extra or {})
        ]
        columns |= {name: column for name, column in (extra or {}).items() if not columns.get(name)}
        yield from open_source(self.name, self.options, self.notes).batches(columns, unused)

    def labelled(
        self, model: RuleModel, target: str | None = None
    ) -> tuple[pd.DataFrame, pd.Series]:
        """All rows that have a target, indexed by their position in the source."""
        name = target or model._target["name"]
        if name is None:
            raise InputError("The model does not know its target's name. Pass --target COLUMN.")
        frame = pd.concat(self.batches(model, {name: None}), ignore_index=True)
        if frame.empty:
            raise InputError(f"{self.name} has a header but no rows. Export the table again.")
        labels = match_labels(frame[name], model._target["classes"])
        return drop_unlabelled(frame[list(model._fitted.schema.names)], labels, self.notes)


@dataclass(frozen=True)
class Outcome:
    """A trained and saved model, with its figures on the held-out rows if there are any."""

    model: RuleModel
    folder: Path
    training_rows: int
    metrics: Metrics | None
    explanations: Explanations


def train(run: RunSettings, tell: Callable[[str], None], verbose: bool = True) -> Outcome:
    """Reads the data, fits, saves and evaluates. `tell` gets each note as it arises."""
    folder = Path(
        run.out or Path("runs") / re.split("[.@]", Path(run.data.source).name)[0].replace(":", "_")
    )
    storage.check_destination(folder)
    run = dataclasses.replace(run, data=resolve(run.data))
    if run.data.test:
        open_source(run.data.test, run.data.file, [])  # A wrong name should not cost a whole fit.
    arguments = to_arguments(update(Settings(), run.model))
    data = load_dataset(run.data, arguments["random_state"])
    for note in data.notes:
        tell(note)
    model = RuleClassifier(
        text_columns=data.text_columns or None,
        class_weight=run.class_weight,
        verbose=verbose,
        **arguments,
    )
    X, y = (data.X[~data.held], data.y[~data.held]) if data.held.any() else (data.X, data.y)
    model.fit(X, y)
    model._target["run"] = {
        "data": to_dict(run.data),
        "held_out": np.asarray(data.y.index[data.held]).tolist(),
    }
    model.save(folder)

    tested = data.X[data.held], data.y[data.held]
    if run.data.test:
        source = Source(run.data.test, run.data.file)
        tested = source.labelled(model)
        for note in source.notes:
            tell(note)
    if not len(tested[1]):
        return Outcome(model, folder, len(y), None, model.explain(X.iloc[:2000]))
    return Outcome(
        model, folder, len(y), model.evaluate(*tested), model.explain(tested[0].iloc[:2000])
    )


def held_out_rows(model: RuleModel, notes: list[str]) -> tuple[pd.DataFrame, pd.Series]:
    """Reads again the rows on which `train` tested this model."""
    run: dict[str, Any] | None = model._target.get("run")
    if run is None or not (run["held_out"] or run["data"]["test"]):
        raise InputError(
            "This model was saved without held-out rows. Name a data file to evaluate on."
        )
    data = update(DataSettings(), run["data"])
    if data.test:
        return Source(data.test, data.file, notes).labelled(model)
    X, y = Source(data.source, data.file, notes).labelled(model)
    if (
        len(y) != len(run["held_out"]) + model._fitted.index.size
        or not np.isin(run["held_out"], y.index).all()
    ):
        raise InputError(
            f"{data.source} has changed since training. Name a data file to evaluate on."
        )
    return X.loc[run["held_out"]], y.loc[run["held_out"]]


def explain_source(model: RuleModel, source: Source) -> Iterator[Explanations]:
    """Explains a source batch by batch, numbering the rows throughout."""
    start = 0
    for frame in source.batches(model):
        yield model.explain(frame)._shifted(start)
        start += len(frame)


def write_explanations(path: Path, batches: Iterator[Explanations]) -> None:
    """Streams explanations to a file, which appears only once it is whole."""
    if output_format(path) == ".jsonl":
        write_records(path, (reason.to_record() for batch in batches for reason in batch))
    else:
        write_frames(path, (batch.to_frame() for batch in batches))
