"""Monitoring without labels: whether a batch is still like the training rows."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from jaxlogic.analysis.monitoring.column_watch import (
    ColumnWatch,
    resampled_by_weight,
    training_truths,
)
from jaxlogic.analysis.monitoring.prediction_watch import (
    PredictionWatch,
    shared_findings,
    stored_choices,
    usual_choices,
)
from jaxlogic.analysis.monitoring.shifts import Discount, Finding, Shift
from jaxlogic.analysis.reporting import pages
from jaxlogic.data.design import Design, DesignNames, as_group_labels
from jaxlogic.data.frames import ColumnLike, TableLike
from jaxlogic.data.table import Name, Table
from jaxlogic.errors import InputError, check_alpha, printable, unknown_name
from jaxlogic.explain.predictions import Predictions
from jaxlogic.inference.fitted import Fitted
from jaxlogic.inference.predictor import CHUNK_ROWS, Choices, Predictor
from jaxlogic.models.base import Folder, RuleModel, predictor_of
from jaxlogic.selectors.closed import slots_by_weight

_REFERENCE_ROWS, _WEIGHTED_ROWS = 131_072, 16_384
# Rules whose use did not change yield no finding, but were compared too. The Bonferroni correction
# allows this many comparisons for them.
_RULE_COMPARISONS = 30
_DECISIONS_ALPHA_SHARE = 1 / 3  # The decisions matter most, so they get this share of `alpha`.
_COLUMN_KINDS = ("gaps", "unseen values", "column")  # From the most specific cause to the least.
_NEXT_STEPS = {
    "gaps": "Ask the column's source why its gaps changed, and restore them. A filled gap gets other rules.",
    "unseen values": "If these are new names for old values, restore the old ones. Otherwise fit again.",
    "column": "Check the column's unit and source. If the change is real, audit once outcomes are known.",
    "predictions": "Look at any changed column first. If the change is real, audit once outcomes are known.",
    "rule": "Look at the rows that get this rule, and audit it once their outcomes are known.",
}


@dataclass(frozen=True, kw_only=True)
class Monitoring:
    """What `monitor` found. Each alarm and check is a `Shift`.

    Attributes:
        rows: The rows of the batch.
        alarms: The changes that are both large and beyond chance, the worst first. A column has at
            most one.
        checks: For each column, and for the predictions, the largest change, alarming or not.
        notes: What could not be checked, and why.
    """

    rows: int
    alarms: list[Shift]
    checks: list[Shift]
    notes: list[str]

    @property
    def passed(self) -> bool:
        """Whether there is no alarm."""
        return not self.alarms

    def __str__(self) -> str:
        count = len(self.alarms)
        verdict = {0: "no alarm", 1: "1 alarm"}.get(count, f"{count:,} alarms, the worst first")
        return "\n".join(
            [
                f"{self.rows:,} rows: {verdict}.",
                *(printable(line) for alarm in self.alarms for line in alarm.lines()),
                *map(printable, self.notes),
            ]
        )

    def to_record(self) -> dict[str, object]:
        """The fields as plain JSON values."""
        return {"passed": self.passed, **dataclasses.asdict(self)}

    def to_html(self, path: Folder | None = None, *, title: str = "Monitoring") -> str:
        """The findings as one offline page, which is also written to `path` if there is one."""
        return pages.render("monitor.html", {"found": self, "title": title}, path)


def _worst_of_each(shifts: list[Shift]) -> list[Shift]:
    worst: dict[tuple[str, str], Shift] = {}
    for shift in sorted(shifts, key=lambda shift: -shift.psi):
        worst.setdefault((shift.kind, shift.name), shift)
    return list(worst.values())


def _batch_group_size(fitted: Fitted, groups: ColumnLike | None) -> float:
    if groups is None:
        return fitted.index.design.typical_size
    # The batch may be a stream, so their number is checked once it has been read.
    labels = as_group_labels(groups, len(np.atleast_1d(np.asarray(groups))))
    return Design.of(None, labels, DesignNames()).typical_size


class _Comparison:
    """The batch beside one view of the training rows."""

    def __init__(
        self,
        predictor: Predictor,
        reference: Fitted,
        usual: list[Choices],
        group_size: float,
        ignored: frozenset[str],
    ) -> None:
        """`reference` holds those rows, `usual` the rules that they get, and `group_size` is the batch's."""
        training = training_truths(reference, _REFERENCE_ROWS)
        sizes = Discount(reference.index.design.typical_size, group_size)
        self.columns = [
            ColumnWatch(reference, column, *training, sizes)
            for column in reference.pool.schema.columns
            if column.name not in reference.steering.columns and str(column.name) not in ignored
        ]
        self._ignored = ignored
        # A prediction may follow any column, so it is discounted as much as the most discounted of them.
        discount = sizes.at(max((watch.correlation for watch in self.columns), default=1))
        self.predictions = [PredictionWatch(predictor, choices, discount) for choices in usual]

    def add(self, table: Table, truth: np.ndarray, choices: Choices | None) -> None:
        for watch in self.columns:
            watch.add(table, truth)
        for prediction_watch in self.predictions:
            assert choices is not None
            prediction_watch.add(choices)

    def findings(self) -> list[Finding]:
        """All comparisons, adjusted for their number."""
        found = [finding for watch in self.columns for finding in watch.findings()]
        unwatched = self._ignored | {watch.name for watch in self.columns if watch.has_moved_on}
        found += [f for f in shared_findings(self.predictions) if not f.columns & unwatched]
        decisions = sum(finding.is_decision for finding in found)
        others = len(found) - decisions + 2 * len(self.columns) + _RULE_COMPARISONS
        counts = others / (1 - _DECISIONS_ALPHA_SHARE), decisions / _DECISIONS_ALPHA_SHARE
        return [finding.adjusted(counts[finding.is_decision]) for finding in found]

    def rules_testing(self, column: str) -> tuple[str, ...]:
        """As for `PredictionWatch`; none if the predictions are not compared."""
        return self.predictions[-1].rules_testing(column) if self.predictions else ()

    def date_notes(self) -> Iterator[str]:
        """Notes on the dates that have moved on, with any rules that have a cut on them."""
        for watch in (watch for watch in self.columns if watch.has_moved_on):
            note = (
                f"The dates in {watch.name!r} are later than most in training, which is no alarm."
            )
            cuts = (f"{watch.name} {op} " for op in (">=", "<"))
            if any(cut in rule for cut in cuts for rule in self.rules_testing(watch.name)):
                note += " Some rules have a cut on them, which now sorts all rows alike: fit again without."
            yield note


def _comparisons(
    predictor: Predictor, group_size: float, ignored: frozenset[str]
) -> list[_Comparison]:
    """With the training rows as they are, and if they have weights, also as those say that they are.

    After downsampling, a batch is like the weighted rows. With exposures, it is like the plain ones.
    """
    fitted = predictor.fitted
    found = [_Comparison(predictor, fitted, usual_choices(predictor), group_size, ignored)]
    if fitted.weights is not None:
        slots = slots_by_weight(fitted, min(fitted.index.size, _WEIGHTED_ROWS))
        usual = [] if (choices := stored_choices(predictor, slots)) is None else [choices]
        found.append(
            _Comparison(predictor, resampled_by_weight(fitted, slots), usual, group_size, ignored)
        )
    return found


def _in_all(views: list[list[Shift]]) -> list[Shift]:
    """The subjects that every view has a shift of, each with the smallest of those. The worst come first."""
    by_subject = [{(s.kind, s.name): s for s in _worst_of_each(view)} for view in views]
    shared = (key for key in by_subject[0] if all(key in view for view in by_subject))
    return _worst_of_each(
        [min((v[key] for v in by_subject), key=lambda s: s.psi) for key in shared]
    )


def _alarms(views: list[list[Finding]], alpha: float, comparison: _Comparison) -> list[Shift]:
    """One alarm for each changed column, and those on predictions and on the rules of other columns."""
    found = _in_all(
        [
            [f.shift for f in view if f.shift.psi >= f.least_psi and f.shift.p_value < alpha]
            for view in views
        ]
    )
    columns: dict[str, Shift] = {}
    for kind in _COLUMN_KINDS:
        for shift in (shift for shift in found if shift.kind == kind and shift.name not in columns):
            columns[shift.name] = dataclasses.replace(
                shift, rules=comparison.rules_testing(shift.name)
            )
    explained = {f.shift.name for f in views[0] if f.columns & columns.keys()}
    others = (
        s
        for s in found
        if s.kind == "predictions" or (s.kind == "rule" and s.name not in explained)
    )
    alarms = sorted([*columns.values(), *others], key=lambda shift: -shift.psi)
    return [dataclasses.replace(shift, next_step=_NEXT_STEPS[shift.kind]) for shift in alarms]


def _ignored_columns(fitted: Fitted, given: Iterable[Name] | Name) -> frozenset[str]:
    names, known = (
        {*map(str, [given] if isinstance(given, Name) else given)},
        fitted.pool.schema.names,
    )
    if unknown := names - {*map(str, known)}:
        raise unknown_name("column to ignore", min(unknown), known)
    return frozenset(names)


def monitor(
    model: RuleModel,
    X: TableLike,
    *,
    alpha: float = 0.01,
    groups: ColumnLike | None = None,
    ignore: Iterable[Name] | Name = (),
) -> Monitoring:
    """Compares a batch with the training rows. It needs no labels, and no training file.

    Args:
        model: A fitted model.
        X: Rows like those of `fit`, or an iterator of such tables, which are read one at a time.
        alpha: The accepted chance of any alarm on a batch that is drawn like the training rows.
        groups: For every row of the batch, a label as for `fit`. Without them, the batch is taken to
            come in groups as large as those of training.
        ignore: Columns that raise no alarm, nor do the rules that test them. The model still reads them.
    """
    predictor = predictor_of(model)
    check_alpha(alpha)
    fitted, rows = predictor.fitted, 0
    group_size, ignored = _batch_group_size(fitted, groups), _ignored_columns(fitted, ignore)
    comparisons = _comparisons(predictor, group_size, ignored)
    has_choices = [bool(comparison.predictions) for comparison in comparisons]
    for part in X if isinstance(X, Iterator) else [X]:
        whole = fitted.pool.read(part, type(model).__name__)
        for table in (
            whole.take(slice(at, at + CHUNK_ROWS)) for at in range(0, len(whole), CHUNK_ROWS)
        ):
            truth, rows = fitted.pool.evaluate(table), rows + len(table)
            predictions = Predictions(predictor, table, wants_beliefs=False)
            for comparison in comparisons:
                comparison.add(table, truth, predictions.choices if any(has_choices) else None)
    if not rows:
        raise InputError("X has no rows. Pass at least one.")
    as_group_labels(groups, rows)
    views = [comparison.findings() for comparison in comparisons]
    unchecked = (
        "Predictions and rules were not compared: this model does not store how it treats rows that "
        "it has not seen. Fit it again for that."
    )
    return Monitoring(
        rows=rows,
        alarms=_alarms(views, alpha, comparisons[0]),
        checks=_in_all([[f.shift for f in view if f.shift.kind != "rule"] for view in views]),
        notes=[*comparisons[0].date_notes(), *[unchecked] * (not all(has_choices))],
    )
