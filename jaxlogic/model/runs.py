"""Models and files together: training a run, and evaluating or explaining a file."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxlogic.config import DataSettings, FileSettings, RunSettings, to_dict, update
from jaxlogic.data import adult
from jaxlogic.data.files import TableFile
from jaxlogic.data.sources import ADULT, is_adult, load_dataset
from jaxlogic.data.table import Column, Name
from jaxlogic.data.targets import drop_unlabelled, match_labels
from jaxlogic.data.writers import output_format, write_frames, write_records
from jaxlogic.errors import DataWarning, InputError
from jaxlogic.metrics import Metrics
from jaxlogic.model import storage
from jaxlogic.model.base import ARGUMENTS, RuleModel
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
        if is_adult(self.name):
            yield adult.load_adult()["test"].reindex(columns=list(columns))
        else:
            yield from TableFile(Path(self.name), self.options, self.notes).batches(columns, unused)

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
    folder = Path(run.out or Path("runs") / Path(run.data.source).name.partition(".")[0])
    storage.check_destination(folder)
    if run.data.test and not is_adult(run.data.test):
        TableFile(Path(run.data.test))  # A wrong name should not cost a whole fit.
    settings = dict(run.model)
    arguments = {name: settings.pop(name) for name in ARGUMENTS if name in settings}
    data = load_dataset(run.data, arguments.get("random_state", 0))
    for note in data.notes:
        tell(note)
    model = RuleClassifier(
        class_weight=run.class_weight, settings=settings, verbose=verbose, **arguments
    )
    X, y = (data.X[~data.held], data.y[~data.held]) if data.held.any() else (data.X, data.y)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        model.fit(X, y)
    for warning in caught:
        if issubclass(warning.category, DataWarning):
            tell(str(warning.message))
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
    if data.test or data.source == ADULT:
        return Source(data.test or ADULT, data.file, notes).labelled(model)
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
