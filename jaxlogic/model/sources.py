"""Reading a data source with a fitted model's columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxlogic.atoms.bits import in_order
from jaxlogic.config import DataSettings, FileSettings, update
from jaxlogic.data.corpus import concat_frames
from jaxlogic.data.sources import at_most_tested, open_source
from jaxlogic.data.spelling import fold
from jaxlogic.data.table import Column, Name
from jaxlogic.data.targets import has_label, match_labels
from jaxlogic.errors import InputError
from jaxlogic.model.base import RuleModel
from jaxlogic.model.explanations import Explanations
from jaxlogic.training.fitted import CHUNK_ROWS


def trained_from(model: RuleModel) -> DataSettings:
    """What `train` was told about this model's data; no source if it was fitted in Python."""
    return update(DataSettings(), model._target.get("run", {"source": ""}))


@dataclass(frozen=True)
class Source:
    """A data source to be read with a model's columns. `notes` fills as it is read."""

    name: str
    options: FileSettings = field(default_factory=FileSettings)
    notes: list[str] = field(default_factory=list)

    def batches(
        self,
        model: RuleModel,
        extra: Sequence[tuple[Name, Column | None]] = (),
        optional: Sequence[Name] = (),
    ) -> Iterator[pd.DataFrame]:
        """Frames with the model's columns in its order, then any `extra` ones."""
        schema, banned = model._fitted.schema, model._fitted.steering.columns
        columns: dict[Name, Column | None] = dict.fromkeys(schema.names)
        columns |= {column.name: column for column in schema.columns}
        unused = {name for name, column in columns.items() if column is None or name in banned}
        columns |= {name: column for name, column in extra if not columns.get(name)}
        optional = [*optional, *unused - {name for name, _ in extra}]
        yield from open_source(self.name, self._options(model), self.notes).batches(
            columns, optional
        )

    def _options(self, model: RuleModel) -> FileSettings:
        """What stood for a gap at training still does. A file's form may well have changed."""
        return replace(
            self.options, missing=(*self.options.missing, *trained_from(model).file.missing)
        )

    def _whole(self, *arguments: Any) -> pd.DataFrame:
        frame = concat_frames(list(self.batches(*arguments))).reset_index(drop=True)
        if frame.empty:
            raise InputError(f"{self.name} has a header but no rows. Export the table again.")
        return frame

    def inputs(self, model: RuleModel) -> pd.DataFrame:
        """All rows, without their targets."""
        return self._whole(model)

    def column(self, model: RuleModel, name: str) -> pd.Series:
        """Any one column of the source, typed as at training if the model reads it."""
        for known in model._fitted.schema.columns:
            if fold(known.name) == fold(name):
                return self._whole(model, [(known.name, known)])[known.name]
        return open_source(self.name, self._options(model), []).column(name)

    def labelled(
        self, model: RuleModel, target: str | None = None, needed: bool = True
    ) -> tuple[pd.DataFrame, Any]:
        """All rows that have a target, indexed by their position in the source.

        Unless targets are `needed`, a source without any gives all rows and None.
        """
        facts, names = model._target, list(model._fitted.schema.names)
        name, needed = target or facts["name"], needed or target is not None
        if name is None:
            if needed:
                raise InputError("The model does not know its target's name. Pass --target COLUMN.")
            return self.inputs(model), None
        numeric = facts["task"] == "regression"
        percent = trained_from(model).file.percent or "points"
        column = Column(name, "number", percent=percent) if numeric else None
        frame = self._whole(model, [(name, column)], [] if needed else [name])
        labels = (
            frame[name]
            if numeric
            else match_labels(frame[name], facts["classes"], self._options(model).missing)
        )
        if not needed and labels.isna().all():
            self.notes.append(
                f"{self.name} has no values of {name!r}, so nothing is judged against them."
            )
            return frame[names], None
        kept = has_label(labels, self.notes)
        return frame.loc[kept, names], labels[kept]

    def explain(self, model: RuleModel, most: int | None, **options: Any) -> Iterator[Explanations]:
        """Explains all rows, or the first `most`, batch by batch and numbered throughout."""
        start = 0
        for frame in self.batches(model):
            frame = frame.iloc[: most and most - start]
            yield model.explain(frame, **options)._numbered(start + np.arange(len(frame)))
            start += len(frame)
            if start == most:
                return


def training_positions(model: RuleModel, X: pd.DataFrame) -> np.ndarray:
    """Marks those of a training file's rows, indexed by position, that the model was fitted on."""
    source_rows, size = model._fitted.source_rows, model._fitted.index.size
    if source_rows is None or len(X) == size:
        return np.ones(len(X), bool)
    # Rows past the end of the file as it was stay in, so that an audit notices them.
    return np.isin(X.index, source_rows) | (X.index >= model._target["source_length"])


def are_training_rows(model: RuleModel, X: pd.DataFrame) -> bool:
    """Whether every atom holds on as many of these rows as it did in the fit."""
    fitted, found = model._fitted, 0
    for start in range(0, len(X), CHUNK_ROWS):
        truth = fitted.pool.evaluate(model._table(X.iloc[start : start + CHUNK_ROWS]))
        found += np.bitwise_count(in_order(truth)).sum(axis=1)
    return np.array_equal(found, np.bitwise_count(fitted.index.atom_bits).sum(axis=1))


def held_out_rows(model: RuleModel, notes: list[str]) -> tuple[pd.DataFrame, pd.Series]:
    """Reads again the rows on which `train` tested this model."""
    data, cure = trained_from(model), "Name a data file after the model."
    if not (data.test or model._target.get("held_out")):
        raise InputError(f"This model was saved without held-out rows. {cure}")
    try:
        X, y = Source(data.test or data.source, data.file, notes).labelled(model)
    except InputError as error:
        where = (
            f"The held-out rows are in {data.test or data.source}, as seen from where `train` ran"
        )
        raise InputError(f"{where}, and cannot be read. {cure} ({error})") from None
    if data.test:
        return X, y
    held = ~training_positions(model, X)
    if held.sum() != model._target["held_out"] or not are_training_rows(model, X[~held]):
        raise InputError(f"{data.source} has changed since training. {cure}")
    y = at_most_tested(y[held], notes)
    return X.loc[y.index], y
