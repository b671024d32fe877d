"""The rows of a run: where they come from, which are held out, and which column is the target."""

import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from jaxlogic.config import DataSettings, FileSettings
from jaxlogic.data import adult
from jaxlogic.data.corpus import Corpus, InMemory, Streamed, concat_frames, spread_rows
from jaxlogic.data.splits import hold_out, value_strata
from jaxlogic.data.table import Name
from jaxlogic.data.targets import Task
from jaxlogic.errors import InputError, listing, unknown_name
from jaxlogic.files import tfds
from jaxlogic.files.columnar import parquet_batches
from jaxlogic.files.labels import has_label, infer_task, unify_labels
from jaxlogic.files.reading import FrameSource, TableSource, find_column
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
        text_columns: The columns that the user declared as text.
        notes: What the user should know about the reading.
    """

    corpus: Corpus
    y: pd.Series
    held: Corpus
    held_y: pd.Series
    held_out: int
    length: int
    task: Task
    text_columns: list[Name]
    notes: list[str]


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


def _roles(
    data: DataSettings, wanted: str | None, names: Collection[Name]
) -> tuple[Name, list[Name], list[Name]]:
    """Returns the target column, the columns to exclude from the input, and the text columns."""
    if wanted is None:
        raise InputError(f"Name the column to predict with --target: {listing(names)}.")
    target = find_column(wanted, names, "target column")
    dropped = [find_column(name, names) for name in data.drop]
    texts = [find_column(name, names) for name in data.text]
    if clash := {target} & {*dropped, *texts} or set(dropped) & set(texts):
        raise InputError(
            f"{listing(clash)} is named by more than one of --target, --text and --drop."
        )
    return target, [target, *dropped], texts


def load_dataset(data: DataSettings, seed: int) -> Dataset:
    """Reads the training source, and holds rows out unless there is a test source."""
    source = open_source(data.source, data.file, [])
    wanted, notes = data.target or source.target, source.notes
    if isinstance(source, TableFile) and source.parquet_rows() > STREAMED_ROWS:
        path, names = source.path, next(parquet_batches(source.path)).columns
        target, unused, texts = _roles(data, wanted, names)
        coded = {find_column(name, names): "category" for name in data.file.categories}
        labels = concat_frames(list(parquet_batches(path, [str(target)])))[target]

        def read() -> Iterator[pd.DataFrame]:
            return (batch.astype(coded).drop(columns=unused) for batch in parquet_batches(path))

        def rows(at: pd.Index) -> Corpus:
            return Streamed(read, at.to_numpy())
    else:
        frame = source.read([wanted] if wanted else [], data.text, data.drop)
        target, unused, texts = _roles(data, wanted, frame.columns)
        labels = frame[target]

        def rows(at: pd.Index) -> Corpus:
            return InMemory(frame.drop(columns=unused).loc[at])

    y = unify_labels(labels[has_label(labels, notes)], notes)
    task = infer_task(y, notes) if data.task == "auto" else data.task
    if task == "classification" and y.dtype.kind == "f" and (y % 1 != 0).any():
        y = y.astype(str)
    numeric = task == "regression" and y.dtype.kind in "iuf"
    strata = value_strata(y.to_numpy(float)) if numeric else pd.factorize(y)[0]
    held = hold_out(strata, 0 if data.test else data.holdout, seed ^ 0x7E57)
    tested = at_most_tested(y[held], notes)
    return Dataset(
        rows(y.index[~held]),
        y[~held],
        rows(tested.index),
        tested,
        int(held.sum()),
        len(labels),
        task,
        texts,
        notes,
    )


def at_most_tested(y: pd.Series, notes: list[str]) -> pd.Series:
    """Subsamples the held-out targets to `MOST_TESTED_ROWS`, with a note if any are dropped."""
    if len(y) > MOST_TESTED_ROWS:
        notes.append(f"The metrics are of {MOST_TESTED_ROWS:,} of the {len(y):,} held-out rows.")
    return y.iloc[spread_rows(len(y), MOST_TESTED_ROWS)]
