"""The rows of a run: where they come from, which are held out, and which column is the target."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxlogic.config.settings import DataSettings, FileSettings
from jaxlogic.data import adult
from jaxlogic.data.frames import Corpus, InMemory, Streamed, concat_frames, spread_rows
from jaxlogic.data.identifiers import groups_note, identifier_keys, largest_groups
from jaxlogic.data.kinds import Declared, names_rows
from jaxlogic.data.literals import fold
from jaxlogic.data.spelling import without_gaps
from jaxlogic.data.splits import hold_out, hold_out_latest, named_rng, value_strata
from jaxlogic.data.table import Column, Name, find_column
from jaxlogic.data.targets import Task
from jaxlogic.errors import InputError, listing, unknown_name
from jaxlogic.files import tfds
from jaxlogic.files.columnar import parquet_batches
from jaxlogic.files.labels import (
    Roles,
    SourceRows,
    infer_task,
    labelled_rows,
    unify_labels,
)
from jaxlogic.files.reading import FrameSource, TableFile, TableSource
from jaxlogic.files.spool import TextSpool

ADULT = "adult"


STREAMED_ROWS = 500_000  # A Parquet file with more rows is read in batches, and never held whole.
# Metrics are computed on at most this many held-out rows.
MOST_TESTED_ROWS = 100_000


class Dataset(NamedTuple):
    """A source's labelled rows, for a run.

    Attributes:
        training: The rows to fit on. Their `X` may lack the inputs.
        tested: The rows that are kept from the fit to test it, or a sample of `MOST_TESTED_ROWS` of them.
        inputs: Gives the inputs of the rows at any positions.
        held_out: The total number of held-out rows.
        task: `classification` or `regression`.
        declared: What is known of the columns.
        readings: How the target and any weights were read, if they are numbers.
        notes: What the user should know about the reading.
    """

    training: SourceRows
    tested: SourceRows
    inputs: Callable[[pd.Index], Corpus]
    held_out: int
    task: Task
    declared: Declared
    readings: tuple[Column, ...]
    notes: list[str]


def is_adult(source: str) -> bool:
    """Whether the name refers to the bundled Adult data. A file of that name takes precedence."""
    return source.partition("@")[0] == ADULT and not Path(source).is_file()


def open_source(name: str, options: FileSettings, notes: list[str]) -> TableSource:
    """Opens a file, `tfds:NAME[@SPLIT]`, or `adult[@SPLIT]`, whose default split is `test`."""
    if name.startswith(tfds.PREFIX):
        return tfds.TfdsSource(name, options, notes)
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
    return replace(data, source=f"{ADULT}@train", test=data.test or f"{ADULT}@test")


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
        frame = source.read(parsed, data.text, unread, spool := TextSpool())
        named = _Columns.of(data, wanted, frame.columns)
        inputs = frame.drop(columns=named.unused)

        def corpus(at: pd.Index) -> Corpus:
            return (
                Streamed(partial(spool.joined, inputs), at.to_numpy())
                if spool.columns
                else InMemory(inputs.loc[at])
            )

        return _Read(named, _identifiers(frame, named), frame, corpus)

    path, first = source.path, next(parquet_batches(source.path))
    named = _Columns.of(data, wanted, first.columns)
    coded = {find_column(name, first.columns): "category" for name in data.file.categories}
    identifiers = _identifiers(first.astype(coded), named)
    whole = dict.fromkeys(map(str, [*named.labelling, *identifiers]))
    frame = concat_frames(list(parquet_batches(path, list(whole)))).apply(source.typed)

    def read() -> Iterator[pd.DataFrame]:
        return (batch.astype(coded).drop(columns=named.unused) for batch in parquet_batches(path))

    return _Read(named, identifiers, frame, lambda at: Streamed(read, at.to_numpy()))


def load_dataset(data: DataSettings, seed: int) -> Dataset:
    """Reads the training source, and holds rows out unless there is a test source."""
    roles = Roles(data.weight, data.exposure, data.groups)
    if data.exposure and data.task == "classification":
        raise InputError("A rate is a number. Leave out --task classification, or use --weight.")
    source = open_source(data.source, data.file, [])
    (named, identifiers, frame, inputs), notes = _read(source, data), source.notes
    labels = unify_labels(frame[named.target], notes)
    rows = labelled_rows(
        frame[[*{*named.labelling, *identifiers}]], labels, roles, data.file.missing, notes
    )
    y, groups = rows.y, rows.groups
    keys = {
        name: identifier_keys(without_gaps(rows.X[name], data.file.missing)) for name in identifiers
    }
    if groups is None and (found := largest_groups(keys)):
        groups = pd.Series(found[1], y.index, name=found[0])
        if (
            groups.name in named.unused
        ):  # Otherwise the fit finds them among its inputs, and says so.
            notes.append(groups_note(*found))
            rows = rows._replace(groups=groups)

    task = (
        "regression"
        if data.exposure
        else infer_task(y, notes)
        if data.task == "auto"
        else data.task
    )
    if task == "classification" and y.dtype.kind == "f" and (y % 1 != 0).any():
        rows = rows._replace(y=y.astype(str))
    times = None if named.time is None else rows.X[named.time]
    held = held_out(rows.y, task, groups, times, 0 if data.test else data.holdout, seed ^ 0x7E57)
    if times is not None:
        notes.append(time_note(times, held))
    is_used = ~held
    if data.sample < 1:
        unheld = named_rng(seed, "training sample").permutation(np.flatnonzero(is_used))
        is_used[unheld[round(data.sample * len(unheld)) :]] = False
    numbers = (name for name in (named.target, named.weight) if name is not None)
    return Dataset(
        training=rows.where(is_used),
        tested=at_most_tested(rows.where(held), notes),
        inputs=inputs,
        held_out=int(held.sum()),
        task=task,
        declared=Declared(True, named.texts, source.spelling, identifiers),
        readings=tuple(source.spelling.column(name, "number") for name in numbers),
        notes=notes,
    )


def at_most_tested(rows: SourceRows, notes: list[str]) -> SourceRows:
    """Subsamples the held-out rows to `MOST_TESTED_ROWS`, with a note if any are dropped."""
    if len(rows.X) > MOST_TESTED_ROWS:
        notes.append(
            f"The metrics are of {MOST_TESTED_ROWS:,} of the {len(rows.X):,} held-out rows."
        )
    return rows.where(spread_rows(len(rows.X), MOST_TESTED_ROWS))


def _are_months(numbers: pd.Series) -> bool:
    """Whether all numbers could be a month and a year, as 10.2023 is."""
    years = (numbers % 1 * 10_000).round(6)
    return bool((numbers.between(1, 13) & years.between(1900, 2099) & (years % 1 == 0)).all())


def _sortable_times(times: pd.Series) -> np.ndarray:
    """The values of the column that `--time` names, checked."""
    if pd.api.types.infer_dtype(times) in ("date", "datetime"):
        times = pd.to_datetime(times, utc=True)
    if times.dtype.kind not in "iufM":
        raise InputError(
            f"--time needs dates or numbers, but {times.name!r} holds values such as "
            f"{times.iloc[0]!r}. Name another column, or write its dates as 2024-03-01."
        )
    if times.dtype.kind == "f" and _are_months(times.dropna()):
        raise InputError(
            f"{times.name!r} holds months such as {times.dropna().iloc[0]:.4f}, which as numbers are not "
            "in the order of time. Write them as 2023-10-01."
        )
    if gaps := int(times.isna().sum()):
        raise InputError(
            f"{times.name!r} is missing in {gaps:,} row(s), so --time cannot place them. Fill the gaps, "
            "or leave those rows out."
        )
    return times.rank(method="dense").to_numpy(int)


def held_out(
    y: pd.Series,
    task: Task,
    groups: pd.Series | None,
    times: pd.Series | None,
    share: float,
    seed: int,
) -> np.ndarray:
    """Marks the rows that are kept from the fit."""
    numeric = task == "regression" and y.dtype.kind in "iuf"
    strata = value_strata(y.to_numpy(float)) if numeric else pd.factorize(y)[0]
    codes = None if groups is None else pd.factorize(groups)[0]
    if times is None:
        return hold_out(strata, share, seed, codes)
    held = hold_out_latest(_sortable_times(times), codes, share)
    if not held.any():
        cause = (
            "all rows or groups begin at once" if share else "--test and --holdout 0 hold out none"
        )
        raise InputError(f"--time holds out the latest rows, but {cause}. Leave out --time.")
    if task == "classification" and (unseen := {*y[held].tolist()} - {*y[~held].tolist()}):
        raise InputError(
            f"The labels {listing(unseen)} occur only in the latest rows, so the model could not learn "
            "them. Lower --holdout, or leave out --time."
        )
    return held


def time_note(times: pd.Series, held: np.ndarray) -> str:
    """Says from when on the held-out rows are, and whether any training rows are as late."""
    start = times[held].min()
    written, as_late = str(start).removesuffix(" 00:00:00"), int((times[~held] >= start).sum())
    if not as_late:
        return f"The {held.sum():,} held-out rows are the latest, from {written} on."
    return (
        f"The {held.sum():,} held-out rows are those of the groups that begin last, from {written} on. "
        f"Earlier groups go on, so {as_late:,} training rows are as late. To test on later times alone, "
        "leave out --groups."
    )
