"""The rows of a run: where they come from, which are held out, and which column is the target."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from jaxlogic.config import DataSettings, FileSettings
from jaxlogic.data import adult, tfds
from jaxlogic.data.files import TableFile
from jaxlogic.data.reading import FrameSource, TableSource, find_column
from jaxlogic.data.splits import hold_out
from jaxlogic.data.table import Name
from jaxlogic.data.targets import drop_unlabelled, unify_labels
from jaxlogic.errors import InputError, listing, unknown_name

ADULT = "adult"


@dataclass
class Dataset:
    """Labelled rows, indexed by their position in the source.

    Attributes:
        X: The input columns.
        y: The targets.
        held: Which rows are kept from the fit, to test it.
        text_columns: The columns that the user declared as text.
        notes: What the user should know about the reading.
    """

    X: pd.DataFrame
    y: pd.Series
    held: np.ndarray
    text_columns: list[Name]
    notes: list[str]


def is_adult(source: str) -> bool:
    """Whether the name stands for the embedded data. A file of that name comes first."""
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
    """Spells out plain `adult` as the authors' training and test rows."""
    if data.source != ADULT or not is_adult(data.source):
        return data
    return dataclasses.replace(data, source=f"{ADULT}@train", test=data.test or f"{ADULT}@test")


def load_dataset(data: DataSettings, seed: int) -> Dataset:
    """Reads the training source, and marks the rows to hold out unless there is a test source."""
    source = open_source(data.source, data.file, [])
    wanted, notes = data.target or source.target, source.notes
    frame = source.read([wanted] if wanted else [], data.text)
    if wanted is None:
        raise InputError(f"Name the column to predict with --target: {listing(frame.columns)}.")
    target = find_column(wanted, frame.columns, "target column")
    dropped = [find_column(name, frame.columns) for name in data.drop]
    texts = [find_column(name, frame.columns) for name in data.text]
    if clash := {target} & {*dropped, *texts} or set(dropped) & set(texts):
        raise InputError(
            f"{listing(clash)} is named by more than one of --target, --text and --drop."
        )
    X, y = drop_unlabelled(frame.drop(columns=[target, *dropped]), frame[target], notes)
    y = unify_labels(y, notes)
    held = hold_out(pd.factorize(y)[0], 0 if data.test else data.holdout, seed ^ 0x7E57)
    return Dataset(X, y, held, texts, notes)
