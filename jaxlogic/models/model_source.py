"""Reading a data source with a fitted model's columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxlogic.atoms.bits import row_keys
from jaxlogic.config import DataSettings, FileSettings
from jaxlogic.data.corpus import concat_frames
from jaxlogic.data.spelling import fold
from jaxlogic.data.table import Column, Name
from jaxlogic.errors import InputError
from jaxlogic.explain.explanations import Explanations
from jaxlogic.explain.reasons import Advice
from jaxlogic.files.labels import has_label, match_labels
from jaxlogic.files.reading import TableSource
from jaxlogic.files.sources import at_most_tested, open_source
from jaxlogic.inference.predictor import CHUNK_ROWS
from jaxlogic.models.base import RuleModel, predictions_of, predictor_of, table_of


def trained_from(model: RuleModel) -> DataSettings:
    """What `train` was told about this model's data; no source if it was fitted in Python."""
    provenance = predictor_of(model).fitted.provenance
    return provenance.data if provenance else DataSettings(source="")


class SourceRows(NamedTuple):
    """Rows indexed by their position in a source, with any targets and any group of each."""

    X: pd.DataFrame
    y: pd.Series | None
    group: pd.Series | None = None

    def where(self, kept: np.ndarray) -> "SourceRows":
        """The marked rows."""
        return SourceRows._make(None if part is None else part[kept] for part in self)


@dataclass(frozen=True)
class Source:
    """A data source to be read with a model's columns. `notes` fills as it is read."""

    name: str
    options: FileSettings = field(default_factory=FileSettings)
    notes: list[str] = field(default_factory=list)

    def _open(self, model: RuleModel) -> TableSource:
        return open_source(self.name, self._options(model), self.notes)

    def _batches(
        self,
        source: TableSource,
        model: RuleModel,
        extra: Mapping[Name, Column | None],
        optional: Sequence[Name] = (),
        asked: Sequence[Name] = (),
    ) -> Iterator[pd.DataFrame]:
        """Frames with the model's columns in its order, then any `extra` and `asked` ones."""
        fitted = predictor_of(model).fitted
        schema, banned = fitted.pool.schema, fitted.steering.columns
        columns: dict[Name, Column | None] = dict.fromkeys(schema.names)
        columns |= {column.name: column for column in schema.columns}
        unused = {name for name, column in columns.items() if column is None or name in banned}
        columns |= {name: column for name, column in extra.items() if not columns.get(name)}
        columns |= {name: None for name in asked if name not in columns}
        yield from source.batches(columns, [*optional, *unused - {*extra, *asked}], asked)

    def _options(self, model: RuleModel) -> FileSettings:
        """This source's file options, plus the missing-value markers that were used in training.

        The other options from training are not reused, because this file may have another format.
        """
        return replace(
            self.options, missing=(*self.options.missing, *trained_from(model).file.missing)
        )

    def _whole(self, batches: Iterator[pd.DataFrame]) -> pd.DataFrame:
        frame = concat_frames(list(batches)).reset_index(drop=True)
        if frame.empty:
            raise InputError(f"{self.name} has a header but no rows. Export the table again.")
        return frame

    def frames(self, model: RuleModel) -> Iterator[pd.DataFrame]:
        """The rows without their targets, batch by batch."""
        return self._batches(self._open(model), model, {})

    def inputs(self, model: RuleModel) -> pd.DataFrame:
        """All rows, without their targets."""
        return self._whole(self.frames(model))

    def labelled(
        self,
        model: RuleModel,
        target: str | None = None,
        needed: bool = True,
        group: Name | None = None,
    ) -> SourceRows:
        """Reads all rows that have a target, and the column named by `group` if there is one.

        If `needed` is false and the source has no targets, all rows are returned without them.
        """
        fitted, source = predictor_of(model).fitted, self._open(model)
        schema, classes = fitted.pool.schema, fitted.target.classes
        name, needed = target or fitted.target.name, needed or target is not None
        if name is None and needed:
            raise InputError("The model does not know its target's name. Pass --target COLUMN.")
        extra: dict[Name, Column | None] = {}
        if name is not None:
            percent = trained_from(model).file.percent or "points"
            extra[name] = None if classes else Column(name, "number", percent=percent)
        asked = (
            []
            if group is None
            else [next((n for n in (*schema.names, *extra) if fold(n) == fold(group)), group)]
        )
        frame = self._whole(self._batches(source, model, extra, [] if needed else [*extra], asked))
        rows = SourceRows(frame[list(schema.names)], None, frame[asked[0]] if asked else None)
        if asked and asked[0] not in {column.name for column in schema.columns}:
            rows = rows._replace(group=source.typed(rows.group))
        if name is None:
            return rows
        labels = (
            match_labels(frame[name], classes, self._options(model).missing)
            if classes
            else frame[name]
        )
        if not needed and labels.isna().all():
            self.notes.append(
                f"{self.name} has no values of {name!r}, so nothing is judged against them."
            )
            return rows
        return rows._replace(y=labels).where(has_label(labels, self.notes))

    def explain(
        self,
        model: RuleModel,
        most: int | None,
        details: bool | list[str] = False,
        top: int = 1,
        advice: Advice | None = None,
    ) -> Iterator[Explanations]:
        """Explains all rows, or the first `most`, batch by batch and numbered throughout."""
        start = 0
        for frame in self.frames(model):
            frame = frame.iloc[: most and most - start]
            yield predictions_of(model, frame).explain(details, top, start, advice)
            start += len(frame)
            if start == most:
                return


def training_positions(model: RuleModel, X: pd.DataFrame) -> np.ndarray:
    """Marks the rows that the model was fitted on. `X` is indexed by position in the source."""
    fitted = predictor_of(model).fitted
    if fitted.provenance is None or len(X) == fitted.index.size:
        return np.ones(len(X), bool)
    # Rows that were appended to the file after training are marked too, so that an audit notices
    # them.
    return np.isin(X.index, fitted.provenance.rows) | (X.index >= fitted.provenance.length)


def are_training_rows(model: RuleModel, X: pd.DataFrame) -> bool:
    """Whether these are the rows of the fit, in any order, as far as the atoms can tell."""
    fitted = predictor_of(model).fitted
    starts = range(0, max(len(X), 1), CHUNK_ROWS)
    tables = (table_of(model, X.iloc[start : start + CHUNK_ROWS]) for start in starts)
    keys = np.concatenate([row_keys(fitted.pool.evaluate(table)) for table in tables])
    return fitted.index.find_rows(keys) is not None


def held_out_rows(model: RuleModel, notes: list[str]) -> SourceRows:
    """Reads again the rows on which `train` tested this model."""
    data, cure = trained_from(model), "Name a data file after the model."
    provenance = predictor_of(model).fitted.provenance
    if not (provenance and (data.test or provenance.held_out)):
        raise InputError(f"This model was saved without held-out rows. {cure}")
    try:
        rows = Source(data.test or data.source, data.file, notes).labelled(model)
    except InputError as error:
        where = (
            f"The held-out rows are in {data.test or data.source}, as seen from where `train` ran"
        )
        raise InputError(f"{where}, and cannot be read. {cure} ({error})") from None
    if data.test:
        return rows
    held = ~training_positions(model, rows.X)
    if held.sum() != provenance.held_out or not are_training_rows(model, rows.X[~held]):
        raise InputError(f"{data.source} has changed since training. {cure}")
    y = at_most_tested(rows.where(held).y, notes)
    return SourceRows(rows.X.loc[y.index], y)
