"""A file's target column: one spelling for each label, and no rows without one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxlogic.data.numerals import parse_number
from jaxlogic.data.spelling import GAPS, LOOSE_TRUTHS, fold
from jaxlogic.data.table import plain
from jaxlogic.errors import InputError


def unify_labels(labels: pd.Series, notes: list[str]) -> pd.Series:
    """Gives labels that differ only in letter case or spaces their commonest spelling."""
    counts = labels.value_counts()
    spellings: dict[str, str] = {}
    changes = {}
    for label in counts.index[counts > 0]:
        if isinstance(label, str) and spellings.setdefault(fold(label), label) != label:
            changes[label] = spellings[fold(label)]
            notes.append(f"The label {label!r} is read as {changes[label]!r}.")
    return labels.astype(object).replace(changes) if changes else labels


def match_labels(labels: pd.Series, classes: Sequence[Any]) -> pd.Series:
    """Reads a file's labels as a model's classes, whatever their case and type. Others stay."""
    known = {plain(label): label for label in classes}
    folded = {fold(label): label for label in classes}

    def match(label: Any) -> Any:
        if not isinstance(label, str) or label in known:
            return label
        text = fold(label)
        if text in folded:
            return folded[text]
        for typed in (parse_number(text, "."), parse_number(text, ","), LOOSE_TRUTHS.get(text)):
            if typed in known:
                return known[typed]
        return None if text in GAPS else label

    codes, distinct = pd.factorize(labels)
    matched = np.array([*map(match, distinct), None], dtype=object)
    return pd.Series(matched[codes], labels.index, object, labels.name)


def drop_unlabelled(
    frame: pd.DataFrame, labels: pd.Series, notes: list[str]
) -> tuple[pd.DataFrame, pd.Series]:
    """Leaves out the rows without a label, and says how many they are."""
    lacking = labels.isna().to_numpy()
    if lacking.all():
        raise InputError(
            f"No row has a value in the target column {labels.name!r}. Check the file."
        )
    if not lacking.any():
        return frame, labels
    notes.append(f"{lacking.sum():,} row(s) have no value for {labels.name!r} and are left out.")
    return frame[~lacking], labels[~lacking]
