"""The columns that label a source's rows: the target, any weight or exposure, and any groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxlogic.data.design import as_weights
from jaxlogic.data.identifiers import identifier_keys
from jaxlogic.data.literals import GAPS, LOOSE_TRUTHS, TYPED_GAPS, fold, parse_number
from jaxlogic.data.spelling import commonest_spellings, without_gaps
from jaxlogic.data.table import Label, find_column, plain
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


@dataclass(frozen=True)
class Roles:
    """The names of those columns."""

    weight: str | None = None
    exposure: str | None = None
    groups: str | None = None

    def __post_init__(self) -> None:
        if self.weight and self.exposure:
            raise InputError(
                "An exposure is the rows' weight. Pass --weight or --exposure, not both."
            )

    def or_else(self, usual: "Roles") -> "Roles":
        """These names, with the usual ones where none is given."""
        weighing = self if self.weight or self.exposure else usual
        return Roles(weighing.weight, weighing.exposure, self.groups or usual.groups)


def weighted_targets(
    y: pd.Series, weights: pd.Series, is_exposure: bool, notes: list[str]
) -> tuple[pd.Series, pd.Series]:
    """The targets and weights of those labelled rows whose weight is above zero.

    With an exposure, the targets are divided by it. `weights` has all rows of the source.
    """
    # The other rows get a weight that passes, so that an error names the row's place in the source.
    padded = weights.astype(object).where(weights.index.isin(y.index), 0)
    checked = as_weights(padded, len(weights), f"The column {weights.name!r}")
    weights = pd.Series(checked, weights.index, name=weights.name).loc[y.index]
    if is_exposure and y.dtype.kind not in "biuf":
        raise InputError(
            f"With --exposure, {y.name!r} must hold the number of events in each row, but it has "
            f"{y.iloc[0]!r}. Convert it, or use --weight."
        )
    if is_exposure and (is_negative := y < 0).any():
        raise InputError(
            f"{y.name!r} counts events, but is negative in {is_negative.sum():,} row(s), such as "
            f"{y[is_negative].iloc[0]:g}. If that is a code for a gap, name it with --missing."
        )
    if (is_zero := weights == 0).any():
        events = y[is_zero].astype(float).sum() if is_exposure else 0
        lost = f" They had {events:,g} of the events, which no rate accounts for." if events else ""
        notes.append(f"{is_zero.sum():,} row(s) are left out, as {weights.name!r} is zero.{lost}")
    y, weights = y[~is_zero], weights[~is_zero]
    return (y.astype(float) / weights).rename(y.name) if is_exposure else y, weights


def group_labels(groups: pd.Series, missing: Sequence[str]) -> pd.Series:
    """Each row's group. A row with a gap there, in any spelling, gets a group of its own."""
    keys = identifier_keys(without_gaps(groups, missing))
    labels = groups.astype(object).map(lambda g: g.strip() if isinstance(g, str) else g)
    firsts = labels.groupby(keys).transform("first")
    return firsts.where(keys != 0, "(row " + groups.index.to_series().astype(str) + ")")


class SourceRows(NamedTuple):
    """Rows indexed by their position in a source.

    Attributes:
        X: The inputs.
        y: Any targets.
        weights: Any weights or exposures.
        groups: Any labels of the rows that belong together.
        asked: Any further column that was asked for.
        lines: Their lines in a text file or a sheet.
        length: The rows in the source, including those that are left out here.
    """

    X: pd.DataFrame
    y: Any = None
    weights: pd.Series | None = None
    groups: pd.Series | None = None
    asked: pd.Series | None = None
    lines: pd.Series | None = None
    length: int = 0

    def at(self, positions: pd.Index) -> "SourceRows":
        """The rows at these positions of the source."""
        parts = (None if part is None else part.loc[positions] for part in self[:-1])
        return SourceRows._make([*parts, self.length])

    def where(self, kept: np.ndarray) -> "SourceRows":
        """The rows that a mask or an array of indices picks."""
        return self.at(self.X.index[kept])

    @property
    def design(self) -> dict[str, Any]:
        """The weights and groups, as keyword arguments."""
        return {"sample_weight": self.weights, "groups": self.groups}


def labelled_rows(
    frame: pd.DataFrame, labels: pd.Series, roles: Roles, missing: Sequence[str], notes: list[str]
) -> SourceRows:
    """The rows of a source that have a label and any weight above zero. Every command reads them so."""
    y, weights, groups = labels[has_label(labels, notes)], None, None
    if name := roles.weight or roles.exposure:
        y, weights = weighted_targets(
            y, frame[find_column(name, frame)], bool(roles.exposure), notes
        )
    if roles.groups:
        groups = group_labels(frame[find_column(roles.groups, frame)], missing).loc[y.index]
    return SourceRows(frame.loc[y.index], y, weights, groups, length=len(frame))
