"""Reading a data source with a fitted model's columns."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxlogic.atoms import bits
from jaxlogic.config.settings import DataSettings, FileSettings
from jaxlogic.data.frames import concat_frames
from jaxlogic.data.literals import fold
from jaxlogic.data.table import Column, Name
from jaxlogic.errors import InputError
from jaxlogic.explain.explanations import Explanations
from jaxlogic.explain.reasons import Advice
from jaxlogic.files.grids import LINE
from jaxlogic.files.labels import (
    Roles,
    SourceRows,
    group_labels,
    labelled_rows,
    match_labels,
)
from jaxlogic.files.reading import TableSource
from jaxlogic.files.sources import at_most_tested, open_source
from jaxlogic.models.base import RuleModel, fitted_of, predictions_of, table_of
from jaxlogic.models.estimators import model_of
from jaxlogic.rules.fitted import CHUNK_ROWS, Fitted
from jaxlogic.rules.parts import Provenance


def trained_from(model: RuleModel) -> DataSettings:
    """What `train` was told about this model's data; no source if it was fitted in Python."""
    provenance = fitted_of(model).provenance
    if provenance is None:
        return DataSettings(source="")
    data = provenance.data
    return replace(
        data, source=provenance.locate(data.source), test=data.test and provenance.locate(data.test)
    )


def _number_column(model: RuleModel, name: Name) -> Column:
    """How a target or a weight is read: as it was in training."""
    provenance = fitted_of(model).provenance
    readings = (column for column in provenance.readings) if provenance else ()
    column = next((c for c in readings if fold(c.name) == fold(name)), Column(name, "number"))
    return replace(column, name=name, percent=column.percent or trained_from(model).file.percent)


def usual_roles(model: RuleModel) -> Roles:
    """The columns that `train` or `recount` was told of.

    A model that was fitted in Python has none. Its weights may be named after a column and not equal it.
    """
    data = trained_from(model)
    return Roles(data.weight, data.exposure, data.groups)


def read_from(fitted: Fitted, provenance: Provenance) -> Fitted:
    """The model with the source of its rows, which also says whether its target is a rate."""
    return replace(fitted.as_rate(provenance.data.exposure is not None), provenance=provenance)


class Explained(NamedTuple):
    """A batch of a source's explanations, with the columns that are `kept` of its rows, and their lines."""

    explanations: Explanations
    kept: pd.DataFrame


def _has_values(frame: pd.DataFrame, name: str) -> bool:
    return bool(frame[name].notna().any())


@dataclass(frozen=True)
class Source:
    """A data source to be read with a model's columns. `notes` fills as it is read."""

    name: str
    options: FileSettings = field(default_factory=FileSettings)
    notes: list[str] = field(default_factory=list)
    roles: Roles = field(default_factory=Roles)  # Any that differ from the model's own.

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
        fitted = fitted_of(model)
        schema, banned = fitted.pool.schema, fitted.steering.columns
        columns: dict[Name, Column | None] = dict.fromkeys(schema.names)
        columns |= {column.name: column for column in schema.columns}
        unused = {name for name, column in columns.items() if column is None or name in banned}
        columns |= {name: column for name, column in extra.items() if not columns.get(name)}
        columns |= {name: None for name in asked if name not in columns}
        yield from source.batches(columns, [*optional, *unused - {*extra, *asked}], asked)

    def _options(self, model: RuleModel) -> FileSettings:
        """This source's file options, with the encoding and the missing-value markers of training.

        Its other formats may be its own. Where its values leave one in doubt, each column has training's.
        """
        trained = trained_from(model).file
        return replace(
            self.options,
            missing=(*self.options.missing, *trained.missing),
            usual_encoding=trained.encoding or trained.usual_encoding,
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
        fitted, source = fitted_of(model), self._open(model)
        schema, classes = fitted.pool.schema, fitted.target.classes
        name, needed = target or fitted.target.name, needed or target is not None
        if name is None and needed:
            raise InputError("The model does not know its target's name. Pass --target COLUMN.")
        extra: dict[Name, Column | None] = {}
        roles = self.roles.or_else(usual_roles(model))
        weight = roles.weight or roles.exposure
        if name is not None:
            extra[name] = None if classes else _number_column(model, name)
        asked = (
            []
            if group is None
            else [next((n for n in (*schema.names, *extra) if fold(n) == fold(group)), group)]
        )
        optional = [] if needed else [*extra]
        if weight is not None:
            extra[weight] = _number_column(model, weight)
        if roles.groups is not None:
            extra[roles.groups] = None
        # The model's usual columns may be absent, but for an exposure beside its events.
        optional += [n for n in (roles.weight, roles.groups) if n and n not in astuple(self.roles)]
        optional += [roles.exposure] if roles.exposure and not needed else []
        parts = list(self._batches(source, model, extra, optional, asked))
        frame = self._whole(iter(parts))
        rows = SourceRows(frame[list(schema.names)], length=len(frame))
        if parts[0].index.name == LINE:
            rows = rows._replace(
                lines=pd.Series(np.concatenate([p.index for p in parts]), name=LINE)
            )
        if asked:
            is_typed = asked[0] in {column.name for column in schema.columns}
            rows = rows._replace(
                asked=frame[asked[0]] if is_typed else source.typed(frame[asked[0]])
            )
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
        self._check_roles(model, roles, name)
        if roles.exposure and not _has_values(frame, roles.exposure):
            raise InputError(
                f"{self.name} has {name!r}, but no values of its exposure {roles.exposure!r}. Add that "
                "column, or name another with --exposure."
            )
        present = Roles(
            *(own if own and _has_values(frame, own) else None for own in astuple(roles))
        )
        found = labelled_rows(frame, labels, present, source.options.missing, self.notes)
        return rows.at(found.X.index)._replace(
            y=found.y, weights=found.weights, groups=found.groups
        )

    def _check_roles(self, model: RuleModel, roles: Roles, target: Name) -> None:
        """Raises unless the columns suit the model. A rate's events must never be taken for rates."""
        fitted = fitted_of(model)
        if fold(target) in (fold(name) for name in astuple(roles) if name):
            raise InputError(
                f"{target!r} is the target, so it cannot also be the weight or the groups."
            )
        if roles.exposure and fitted.target.classes:
            raise InputError(
                "The model predicts classes, and not a rate. Use --weight, not --exposure."
            )
        if not fitted.census.names.is_rate or roles.exposure:
            return
        if not roles.weight:
            raise InputError(
                f"The model predicts a rate. If {target!r} holds the events, name their exposure with "
                "--exposure; if it holds rates already, name it with --weight."
            )
        self.notes.append(
            f"With --weight, {target!r} is read as a rate. If it holds the events, use --exposure."
        )

    def groups(self, model: RuleModel) -> pd.Series | None:
        """The group of every row, if the model or the user names a column for that."""
        if (name := self.roles.or_else(usual_roles(model)).groups) is None:
            return None
        optional = [] if self.roles.groups else [name]
        frame = self._whole(self._open(model).batches({name: None}, optional, {name} - {*optional}))
        missing = self._options(model).missing
        return group_labels(frame[name], missing) if _has_values(frame, name) else None

    def recounted(self, model: RuleModel, target: str | None) -> RuleModel:
        """The book with its records taken from this source, which it then remembers as `train` would."""
        rows, roles = self.labelled(model, target), self.roles.or_else(usual_roles(model))
        trained = trained_from(model)
        # The target's unit is the model's, but all else about the form of a file is this one's own.
        options = replace(
            self._options(model), percent=self.options.percent or trained.file.percent
        )
        roles = Roles(groups=roles.groups) if rows.weights is None else roles
        roles = replace(roles, groups=None) if rows.groups is None else roles
        data = replace(trained, file=options, **asdict(roles))
        positions = rows.X.index.to_numpy(np.int64)
        earlier = fitted_of(model).provenance or Provenance(
            data=data, length=0, held_out=0, rows=positions
        )
        provenance = earlier.recounted(data, self.name, rows.length, positions)
        recounted = model.recount(rows.X, rows.y, **rows.design)
        return model_of(read_from(fitted_of(recounted), provenance))

    def as_written(self, model: RuleModel, names: Sequence[str] = ()) -> Iterator[pd.DataFrame]:
        """Batches of some columns as the file has them; by default, of any id column of training."""
        usual = [] if names else list(filter(None, [trained_from(model).id]))
        if not (names or usual):
            return itertools.repeat(pd.DataFrame())
        schema = fitted_of(model).pool.schema
        # The model's columns help to find the header, so that both readings have the same rows.
        wanted = dict.fromkeys([*names, *usual, *schema.names])
        source = open_source(self.name, self._options(model), [])
        batches = source.batches(wanted, [name for name in wanted if name not in names], names)
        return (batch[[*names, *usual]] for batch in batches)

    def ids(self, model: RuleModel, name: str | None = None) -> pd.Series | None:
        """Every row's id, by its position, if the source has that column or the one of training."""
        if not (name or trained_from(model).id):
            return None
        ids = self._whole(self.as_written(model, [name] if name else [])).iloc[:, 0]
        return ids if ids.notna().any() else None

    def explain(
        self,
        model: RuleModel,
        most: int | None,
        details: bool | list[str] = False,
        top: int = 1,
        advice: Advice | None = None,
        keep: Sequence[str] = (),
    ) -> Iterator[Explained]:
        """Explains all rows, or the first `most`, batch by batch and numbered throughout."""
        start = 0
        for frame, kept in zip(self.frames(model), self.as_written(model, keep), strict=False):
            frame = frame.iloc[: most and most - start]
            kept = kept.reindex(frame.index)
            if frame.index.name == LINE and LINE not in kept:
                kept[LINE] = frame.index
            yield Explained(predictions_of(model, frame).explain(details, top, start, advice), kept)
            start += len(frame)
            if start == most:
                return


def training_positions(model: RuleModel, X: pd.DataFrame) -> np.ndarray:
    """Marks the rows that the model was fitted on. `X` is indexed by position in the source."""
    fitted = fitted_of(model)
    if fitted.provenance is None or len(X) == fitted.census.size:
        return np.ones(len(X), bool)
    # Rows that were appended to the file after training are marked too, so that an audit notices
    # them.
    return np.isin(X.index, fitted.provenance.rows) | (X.index >= fitted.provenance.length)


def are_training_rows(model: RuleModel, X: pd.DataFrame) -> bool:
    """Whether these are the rows of the fit, in any order, as far as the atoms can tell."""
    fitted = fitted_of(model)
    starts = range(0, max(len(X), 1), CHUNK_ROWS)
    tables = (table_of(model, X.iloc[start : start + CHUNK_ROWS]) for start in starts)
    if fitted.rows is not None:
        return fitted.rows.find_rows(np.concatenate([*map(fitted.row_keys, tables)])) is not None
    supports = sum(bits.unpack(fitted.pool.evaluate(table)).sum(axis=0) for table in tables)
    return bool(((supports == fitted.associations.supports) | fitted.erased_atoms).all())


def held_out_source(model: RuleModel, notes: list[str]) -> Source:
    """The source that holds the rows on which `train` tested this model."""
    data = trained_from(model)
    return Source(data.test or data.source, data.file, notes)


def held_out_rows(model: RuleModel, notes: list[str]) -> SourceRows:
    """Reads again the rows on which `train` tested this model."""
    data, cure = trained_from(model), "Name a data file after the model."
    provenance = fitted_of(model).provenance
    if not (provenance and (data.test or provenance.held_out)):
        raise InputError(f"This model was saved without held-out rows. {cure}")
    try:
        rows = held_out_source(model, notes).labelled(model)
    except InputError as error:
        where = f"The held-out rows are in {data.test or data.source}"
        raise InputError(f"{where}, and cannot be read. {cure} ({error})") from None
    if data.test:
        return rows
    held = ~training_positions(model, rows.X)
    if held.sum() != provenance.held_out or not are_training_rows(model, rows.X[~held]):
        raise InputError(f"{data.source} has changed since training. {cure}")
    return at_most_tested(rows.where(held), notes)
