"""The rows of a run: where they come from, which are held out, and which column is the target."""

import dataclasses
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from jaxlogic.config import DataSettings, FileSettings
from jaxlogic.data import adult
from jaxlogic.data.corpus import Corpus, InMemory, Streamed, concat_frames, spread_rows
from jaxlogic.data.folding import fold
from jaxlogic.data.identifiers import groups_note, identifier_keys, largest_groups
from jaxlogic.data.kinds import names_rows
from jaxlogic.data.schema import Declared
from jaxlogic.data.spelling import without_gaps
from jaxlogic.data.table import Column, Name
from jaxlogic.data.targets import Task
from jaxlogic.errors import InputError, listing, unknown_name
from jaxlogic.files import tfds
from jaxlogic.files.columnar import parquet_batches
from jaxlogic.files.holdout import held_out, time_note
from jaxlogic.files.labels import has_label, infer_task, unify_labels
from jaxlogic.files.reading import FrameSource, TableSource, find_column
from jaxlogic.files.roles import Roles, group_labels, weighted_targets
from jaxlogic.files.table_file import TableFile

ADULT = "adult"


STREAMED_ROWS = 500_000  # A Parquet file with more rows is read in batches, and never held whole.
# Metrics are computed on at most this many held-out rows.
MOST_TESTED_ROWS = 100_000


@dataclass
class Dataset:
    """A source's labelled rows. Targets are indexed by their position in the source.

    Attributes:
        corpus: The rows to fit on.
        y: Their targets.
        held: The rows kept from the fit, to test it.
        held_y: Their targets.
        held_out: The total number of held-out rows. Above `MOST_TESTED_ROWS`, `held` is only a
            sample of them.
        length: The source's rows, with or without a label.
        task: `classification` or `regression`.
        declared: What is known of the columns.
        readings: How the target and any weights were read, if they are numbers.
        notes: What the user should know about the reading.
        weights: Any weights or exposures, of the held-out rows too.
        groups: Likewise, any groups that are not those of an identifier among the inputs.
    """

    corpus: Corpus
    y: pd.Series
    held: Corpus
    held_y: pd.Series
    held_out: int
    length: int
    task: Task
    declared: Declared
    readings: tuple[Column, ...]
    notes: list[str]
    weights: pd.Series | None
    groups: pd.Series | None

    def design_of(self, y: pd.Series) -> tuple[pd.Series | None, pd.Series | None]:
        """The weights and the groups of the rows that have these targets."""
        weights, groups = (
            None if own is None else own.loc[y.index] for own in (self.weights, self.groups)
        )
        return weights, groups


def is_adult(source: str) -> bool:
    """Whether the name refers to the bundled Adult data. A file of that name takes precedence."""
    return source.partition("@")[0] == ADULT and not Path(source).is_file()


def open_source(name: str, options: FileSettings, notes: list[str]) -> TableSource:
    """Opens a file, `tfds:NAME[@SPLIT]`, or `adult[@SPLIT]`, whose default split is `test`."""
    if name.startswith(tfds.PREFIX):
        return FrameSource(name, *tfds.load_tfds(name), options, notes)
    if is_adult(name):
        splits, split = adult.load_adult(), name.partition("@")[2] or "test"
        if split not in splits:
            raise unknown_name("split of adult", split, splits)
        return FrameSource(name, splits[split], adult.TARGET, options, notes)
    return TableFile(Path(name), options, notes)


def resolve(data: DataSettings) -> DataSettings:
    """Expands the source `adult` to the SELOR authors' training and test splits."""
    if data.source != ADULT or not is_adult(data.source):
        return data
    return dataclasses.replace(data, source=f"{ADULT}@train", test=data.test or f"{ADULT}@test")


class _Columns(NamedTuple):
    """The source's own names of the columns that a run names."""

    target: Name
    texts: list[Name]
    unused: list[Name]  # Those that are no input.
    dropped: list[Name]  # Those of them that have no other role.
    id: Name | None
    weight: Name | None
    groups: Name | None
    time: Name | None

    @classmethod
    def of(cls, data: DataSettings, wanted: str | None, names: Collection[Name]) -> "_Columns":
        if wanted is None:
            raise InputError(f"Name the column to predict with --target: {listing(names)}.")
        target = find_column(wanted, names, "target column")
        dropped = [find_column(name, names) for name in (*data.drop, data.id) if name]
        texts = [find_column(name, names) for name in data.text]
        if clash := {target} & {*dropped, *texts} or set(dropped) & set(texts):
            raise InputError(
                f"{listing(clash)} is named by more than one of --target, --text, --drop and --id."
            )
        weight, groups, time = (
            None if name is None else find_column(name, names)
            for name in (data.weight or data.exposure, data.groups, data.time)
        )
        if twice := {target, *texts} & {weight, groups, time} or {weight} & {groups} - {None}:
            raise InputError(
                f"{listing(twice)} has two roles. The target, a text, the weight and the groups each "
                "need a column of their own."
            )
        unused = [name for name in (target, *dropped, weight, groups) if name is not None]
        roleless = [name for name in dropped if name not in (weight, groups, time)]
        key = find_column(data.id, names) if data.id else None
        return cls(target, texts, list(dict.fromkeys(unused)), roleless, key, weight, groups, time)

    @property
    def labelling(self) -> list[Name]:
        """The columns that are needed of all rows at once."""
        named = self.target, self.weight, self.groups, self.time
        return list(dict.fromkeys(name for name in named if name is not None))


def _identifiers(frame: pd.DataFrame, named: _Columns) -> list[Name]:
    """The columns that name people or rows, whether they are inputs or dropped."""
    inputs = (name for name in frame if name not in (*named.unused, *named.texts))
    return [name for name in inputs if names_rows(frame[name])] + [
        name for name in named.dropped if name == named.id or names_rows(frame[name], True)
    ]


class _Read(NamedTuple):
    """A source that has been opened for training.

    Attributes:
        named: The names of its columns.
        identifiers: As from `_identifiers`.
        frame: All rows, with at least those columns and the `labelling` ones.
        inputs: Gives the inputs of any rows.
    """

    named: _Columns
    identifiers: list[Name]
    frame: pd.DataFrame
    inputs: Callable[[pd.Index], Corpus]


def _read(source: TableSource, data: DataSettings) -> _Read:
    wanted = data.target or source.target
    if not (isinstance(source, TableFile) and source.parquet_rows() > STREAMED_ROWS):
        parsed = [name for name in (wanted, data.weight, data.exposure, data.time) if name]
        is_parsed = set(map(fold, parsed[1:]))
        unread = [n for n in (*data.drop, data.groups, data.id) if n and fold(n) not in is_parsed]
        frame = source.read(parsed, data.text, unread)
        named = _Columns.of(data, wanted, frame.columns)
        inputs = frame.drop(columns=named.unused)
        return _Read(named, _identifiers(frame, named), frame, lambda at: InMemory(inputs.loc[at]))

    path, first = source.path, next(parquet_batches(source.path))
    named = _Columns.of(data, wanted, first.columns)
    coded = {find_column(name, first.columns): "category" for name in data.file.categories}
    identifiers = _identifiers(first.astype(coded), named)
    whole = dict.fromkeys(map(str, [*named.labelling, *identifiers]))
    frame = concat_frames(list(parquet_batches(path, list(whole)))).apply(source.typed)

    def read() -> Iterator[pd.DataFrame]:
        return (batch.astype(coded).drop(columns=named.unused) for batch in parquet_batches(path))

    return _Read(named, identifiers, frame, lambda at: Streamed(read, at.to_numpy()))


def _groups(read: _Read, rows: pd.Index, source: TableSource) -> pd.Series | None:
    """The groups of some rows: those that the user named, or else those of an identifier that repeats."""
    missing, name = source.options.missing, read.named.groups
    if name is not None:
        return group_labels(read.frame[name], missing).loc[rows]
    columns = (without_gaps(read.frame.loc[rows, name], missing) for name in read.identifiers)
    if (found := largest_groups({own.name: identifier_keys(own) for own in columns})) is None:
        return None
    if found[0] in read.named.unused:  # Otherwise the fit says so.
        source.notes.append(groups_note(*found))
    return pd.Series(found[1], rows, name=found[0])


def load_dataset(data: DataSettings, seed: int) -> Dataset:
    """Reads the training source, and holds rows out unless there is a test source."""
    Roles(data.weight, data.exposure)  # This raises if there are both.
    if data.exposure and data.task == "classification":
        raise InputError("A rate is a number. Leave out --task classification, or use --weight.")
    source = open_source(data.source, data.file, [])
    named, identifiers, frame, rows = read = _read(source, data)
    labels, weights, notes = frame[named.target], None, source.notes
    y = unify_labels(labels[has_label(labels, notes)], notes)
    if named.weight is not None:
        y, weights = weighted_targets(y, frame[named.weight], bool(data.exposure), notes)
    groups = _groups(read, y.index, source)
    task: Task = (
        "regression"
        if data.exposure
        else infer_task(y, notes)
        if data.task == "auto"
        else data.task
    )
    if task == "classification" and y.dtype.kind == "f" and (y % 1 != 0).any():
        y = y.astype(str)
    times = None if named.time is None else frame[named.time].loc[y.index]
    held = held_out(y, task, groups, times, 0 if data.test else data.holdout, seed ^ 0x7E57)
    if times is not None:
        notes.append(time_note(times, held))
    tested = at_most_tested(y[held], notes)
    return Dataset(
        corpus=rows(y.index[~held]),
        y=y[~held],
        held=rows(tested.index),
        held_y=tested,
        held_out=int(held.sum()),
        length=len(labels),
        task=task,
        declared=Declared(True, named.texts, source.spelling, identifiers),
        readings=tuple(
            source.spelling.column(name, "number")
            for name in (named.target, named.weight)
            if name is not None
        ),
        notes=notes,
        weights=weights,
        groups=groups if groups is not None and groups.name in named.unused else None,
    )


def at_most_tested(y: pd.Series, notes: list[str]) -> pd.Series:
    """Subsamples the held-out targets to `MOST_TESTED_ROWS`, with a note if any are dropped."""
    if len(y) > MOST_TESTED_ROWS:
        notes.append(f"The metrics are of {MOST_TESTED_ROWS:,} of the {len(y):,} held-out rows.")
    return y.iloc[spread_rows(len(y), MOST_TESTED_ROWS)]
