"""The rows and values for `slices`, from a file with any model's predictions, or from two files."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxlogic.config.settings import FileSettings
from jaxlogic.data.frames import concat_frames
from jaxlogic.data.kinds import Declared, find_schema
from jaxlogic.data.literals import fold
from jaxlogic.data.table import Label, Name, find_column, plain
from jaxlogic.errors import InputError, listing, unknown_name
from jaxlogic.files.labels import (
    Roles,
    SourceRows,
    has_label,
    infer_task,
    labelled_rows,
    match_labels,
    unify_labels,
)
from jaxlogic.files.reading import TableSource
from jaxlogic.files.sources import open_source

MEASURES = ("errors", "false-positives", "false-negatives", "residuals")


class Measured(NamedTuple):
    """Rows whose `y` is the number to slice by; what its mean is, in words; and the declared text columns."""

    rows: SourceRows
    meaning: str
    texts: list[Name]


class Question(NamedTuple):
    """What a user asks of a scored file. The fields are the options of `jaxlogic slices`."""

    target: str
    prediction: str
    measure: str = "errors"
    task: str | None = None
    positive: str | None = None
    threshold: float | None = None


def _positive_class(classes: Sequence[Label], given: str | None) -> Label:
    if given is None and len(classes) > 2:
        raise InputError(f"Say which of {listing(classes)} is the positive class, with --positive.")
    positive = classes[-1] if given is None else match_labels(pd.Series([given]), classes)[0]
    if positive not in classes:
        raise unknown_name("class", given, classes)
    return positive


def _decisions(
    predicted: pd.Series, classes: Sequence[Label], question: Question, notes: list[str]
) -> pd.Series:
    """The predicted classes, from a column of labels or of probabilities."""
    labels = match_labels(predicted, classes)
    is_known, is_numeric = labels.isin(classes) | labels.isna(), predicted.dtype.kind in "iuf"
    if question.threshold is None and is_known.all():
        return labels
    if is_numeric and len(classes) == 2:
        if question.threshold is None and not predicted.between(0, 1).all():
            raise InputError(
                f"{predicted.name!r} holds scores that are not probabilities. Give their cut-off with "
                "--threshold."
            )
        cut, positive = question.threshold, _positive_class(classes, question.positive)
        cut, negative = 0.5 if cut is None else cut, classes[classes[0] == positive]
        notes.append(
            f"{predicted.name!r} is read as a score for {positive!r}, which is predicted from {cut:g} up. "
            "See --positive and --threshold."
        )
        return (predicted >= cut).astype(bool).map({True: positive, False: negative})
    if question.threshold is not None:
        raise InputError("--threshold needs two classes, and a column of scores. Leave it out.")
    unknown = listing(map(plain, labels[~is_known].unique()[:4]))
    if is_known.mean() < 0.5:
        raise InputError(
            f"{predicted.name!r} holds {unknown}, but the target holds {listing(classes)}. Write both "
            "with the same labels; or for numbers, pass --task regression."
        )
    notes.append(f"The target never has the predictions {unknown}, so those count as errors.")
    return labels


def _of_classes(
    y: pd.Series, predicted: pd.Series, question: Question, notes: list[str]
) -> tuple[pd.Series, str]:
    classes = sorted(map(plain, y.unique()), key=lambda label: (isinstance(label, str), label))
    decisions, y = _decisions(predicted, classes, question, notes), y.astype(object).map(plain)
    if question.measure == "errors":
        return decisions != y, "error rate"
    if question.measure == "residuals":
        raise InputError("Classes have no residuals. Use --of errors, or pass --task regression.")
    positive = _positive_class(classes, question.positive)
    # Among all rows, false positives would be commonest simply where the negatives are.
    if question.measure == "false-positives":
        return (decisions == positive)[y != positive], f"share wrongly predicted as {positive}"
    return (decisions != positive)[y == positive], f"share of {positive} that is missed"


def _of_numbers(y: pd.Series, predicted: pd.Series, measure: str) -> tuple[pd.Series, str]:
    for column in (y, predicted):
        if column.dtype.kind not in "biuf":
            raise InputError(
                f"{column.name!r} must hold numbers, but has {column.iloc[0]!r}. Correct it, or pass --task "
                "classification."
            )
    residuals = y.astype(float) - predicted.astype(float)
    if measure == "residuals":
        return residuals, f"mean of {y.name} minus {predicted.name}"
    if measure != "errors":
        raise InputError(f"Numbers have no {measure}. Use --of errors or --of residuals.")
    return residuals.abs(), "mean absolute error"


@dataclass(frozen=True)
class SliceSource:
    """A file, with the user's options on how to read it. `notes` fills as it is read."""

    name: str
    options: FileSettings
    roles: Roles
    texts: Sequence[str]
    dropped: Sequence[str]
    notes: list[str] = field(default_factory=list)

    def _read(self, source: TableSource, needed: Sequence[str]) -> pd.DataFrame:
        if self.roles.exposure:
            raise InputError(
                "Slices take no exposure. Divide by it first, and name it with --weight."
            )
        parsed = [*needed, *filter(None, [self.roles.weight])]
        unread = [
            n for n in (*self.dropped, self.roles.groups) if n and fold(n) not in map(fold, parsed)
        ]
        return source.read(parsed, self.texts, unread)

    def _measured(
        self, frame: pd.DataFrame, values: pd.Series, meaning: str, used: Sequence[Name]
    ) -> Measured:
        rows = labelled_rows(frame, values, self.roles, self.options.missing, self.notes)
        unused = (
            find_column(name, frame) for name in (*astuple(self.roles), *self.dropped) if name
        )
        X = rows.X.drop(columns=[*used, *unused])
        return Measured(
            rows._replace(X=X),
            meaning,
            [find_column(name, X, "text column") for name in self.texts],
        )

    def scored(self, question: Question) -> Measured:
        """The rows, with the measure of how wrong each one's prediction is."""
        if question.measure not in MEASURES:
            raise unknown_name("measure", question.measure, MEASURES)
        if question.task not in (None, "classification", "regression"):
            raise unknown_name("task", question.task, ["classification", "regression"])
        frame = self._read(open_source(self.name, self.options, self.notes), question[:2])
        used = [find_column(name, frame.columns) for name in question[:2]]
        if used[0] == used[1]:
            raise InputError("--target and --prediction name the same column. Give each its own.")
        rows = frame.index[
            has_label(frame[used[0]], self.notes) & has_label(frame[used[1]], self.notes)
        ]
        y, predicted = unify_labels(frame.loc[rows, used[0]], self.notes), frame.loc[rows, used[1]]
        has_fractions = predicted.dtype.kind == "f" and (predicted % 1 != 0).any()
        is_numeric = question.measure == "residuals" or (has_fractions and y.nunique() > 2)
        task = question.task or (
            "regression" if is_numeric and y.dtype.kind in "biuf" else infer_task(y, self.notes)
        )
        if task == "regression":
            return self._measured(frame, *_of_numbers(y, predicted, question.measure), used)
        return self._measured(frame, *_of_classes(y, predicted, question, self.notes), used)

    def against(self, other: str) -> Measured:
        """The rows of both files, with 1 for those of this one. The other is read with its column types."""
        own, source = (open_source(name, self.options, self.notes) for name in (self.name, other))
        first = self._read(own, ())
        unread = {find_column(n, first.columns) for n in (*self.dropped, self.roles.groups) if n}
        texts = [find_column(name, first.columns) for name in self.texts]
        schema, _ = find_schema(first, Declared(True, texts, own.spelling, identifiers=()))
        typed = {column.name: column for column in schema.columns}
        columns = {name: None if name in unread else typed.get(name) for name in first}
        optional = [name for name in first if columns[name] is None and name not in unread]
        optional += [find_column(name, first.columns) for name in self.dropped]
        second = concat_frames(
            list(source.batches(columns, optional, needed_by=f"{self.name} has"))
        )
        if second.empty:
            raise InputError(f"{other} has a header but no rows. Export the table again.")
        for name in optional:  # Such a column may have one value in the first file, and more here.
            second[name] = second[name] if name in unread else source.typed(second[name])
        frame = concat_frames([first, second]).reset_index(drop=True)
        absent = [name for name in optional if name not in unread and second[name].isna().all()]
        frame = frame.drop(columns=absent)
        values = pd.Series(np.arange(len(frame)) < len(first))
        return self._measured(frame, values, f"share that is from {self.name}", ())
