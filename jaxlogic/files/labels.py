"""Cleans a file's target column: unifies label spellings and finds rows without a label."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxlogic.data.folding import GAPS, LOOSE_TRUTHS, TYPED_GAPS, commonest_spellings, fold
from jaxlogic.data.numerals import parse_number
from jaxlogic.data.table import Label, plain
from jaxlogic.data.targets import Task
from jaxlogic.errors import InputError

MOST_NUMBERED_CLASSES = 20


def _label_form(label: object) -> str:
    return fold(label).removesuffix(".")


def unify_labels(labels: pd.Series, notes: list[str]) -> pd.Series:
    """Gives labels that differ only in case, spaces or a full stop their commonest spelling."""
    changes = commonest_spellings(labels.value_counts(), _label_form)
    notes += [f"The label {label!r} is read as {common!r}." for label, common in changes.items()]
    return labels.astype(object).replace(changes) if changes else labels


def match_labels(
    labels: pd.Series, classes: Sequence[Label], missing: Sequence[str] = ()
) -> pd.Series:
    """Maps a file's labels to a model's classes, ignoring case and type. Unknown labels are kept."""
    known = {plain(label): label for label in classes}
    folded = {_label_form(label): label for label in classes}
    numbers = {parse_number(name, "."): name for name in classes if isinstance(name, str)} | known
    numbers.pop(None, None)
    worded = any(isinstance(name, str) and parse_number(name, ".") is None for name in classes)
    gaps = (GAPS if worded else TYPED_GAPS) | {*map(fold, missing)}

    def match(label: Label) -> Label | None:
        if label in known:
            return known[label]
        text = _label_form(label)
        if text in folded:
            return folded[text]
        if fold(label) in gaps:
            return None
        readings = parse_number(text, "."), parse_number(text, ","), LOOSE_TRUTHS.get(text)
        return next((numbers[typed] for typed in readings if typed in numbers), label)

    codes, distinct = pd.factorize(labels)
    matched = np.array([*map(match, distinct), None], dtype=object)
    return pd.Series(matched[codes], labels.index, object, labels.name)


def infer_task(labels: pd.Series, notes: list[str]) -> Task:
    """Regression for fractions, or for more than `MOST_NUMBERED_CLASSES` distinct whole numbers."""
    if labels.dtype.kind not in "iuf":
        return "classification"
    distinct = labels.unique()
    numeric = len(distinct) > MOST_NUMBERED_CLASSES or (np.asarray(distinct, float) % 1 != 0).any()
    task: Task = "regression" if numeric else "classification"
    other = "classification" if numeric else "regression"
    if len(distinct) > 2:
        notes.append(
            f"{labels.name!r} holds {len(distinct):,} distinct numbers, so the task is {task}. "
            f"Pass --task {other} to change that."
        )
    return task


def has_label(labels: pd.Series, notes: list[str]) -> np.ndarray:
    """Marks the rows with a label, and says how many have none."""
    lacking = labels.isna().to_numpy()
    if lacking.all():
        raise InputError(
            f"No row has a value in the target column {labels.name!r}. Check the file."
        )
    if lacking.any():
        notes.append(
            f"{lacking.sum():,} row(s) have no value for {labels.name!r} and are left out."
        )
    return ~lacking
