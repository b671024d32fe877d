"""The rows of a run: where they come from, which are held out, and which column is the target."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from jaxlogic.config import DataSettings
from jaxlogic.data import adult
from jaxlogic.data.files import TableFile, find_column
from jaxlogic.data.splits import hold_out
from jaxlogic.data.targets import drop_unlabelled, unify_labels
from jaxlogic.errors import InputError, listing

ADULT = "adult"


@dataclass
class Dataset:
    """Labelled rows, indexed by their position in the source.

    Attributes:
        X: The input columns.
        y: The targets.
        held: Which rows are kept from the fit, to test it.
        notes: What the user should know about the reading.
    """

    X: pd.DataFrame
    y: pd.Series
    held: np.ndarray
    notes: list[str] = field(default_factory=list)


def is_adult(source: str) -> bool:
    """Whether the name stands for the embedded data. A file of that name comes first."""
    return source == ADULT and not Path(source).is_file()


def load_dataset(data: DataSettings, seed: int) -> Dataset:
    """Reads the training source, and marks the rows to hold out unless there is a test source."""
    notes: list[str] = []
    held = None
    if is_adult(data.source):
        splits = adult.load_adult()
        frame = pd.concat([splits["train"], splits["test"]], ignore_index=True)
        held = np.arange(len(frame)) >= len(splits["train"])
    else:
        expected = [data.target] if data.target else []
        frame = TableFile(Path(data.source), data.file, notes).read(expected)
    wanted = data.target or (adult.TARGET if held is not None else None)
    if wanted is None:
        raise InputError(f"Name the column to predict with --target: {listing(frame.columns)}.")
    target = find_column(wanted, frame.columns, "target column")
    dropped = [find_column(name, frame.columns) for name in data.drop]
    if target in dropped:
        raise InputError(
            f"{target!r} is the target, so it cannot be dropped. Remove it from --drop."
        )
    X, y = drop_unlabelled(frame.drop(columns=[target, *dropped]), frame[target], notes)
    y = unify_labels(y, notes)
    if data.test is not None:
        return Dataset(X, y, np.zeros(len(y), bool), notes)
    if held is None:
        held = hold_out(pd.factorize(y)[0], data.holdout, seed ^ 0x7E57)
        return Dataset(X, y, held, notes)
    return Dataset(X, y, held[y.index], notes)
