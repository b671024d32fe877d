"""The audit: a recount on the training rows, or tests of the figures on others; and outcomes by group."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxlogic.analysis.auditing.drift import drift
from jaxlogic.analysis.auditing.groups import as_groups, outcomes_by_group, proxies
from jaxlogic.analysis.auditing.recount import Recount, typed_frame
from jaxlogic.analysis.rows import rows_to_analyse
from jaxlogic.data.design import Design
from jaxlogic.data.frames import ColumnLike, TableLike
from jaxlogic.data.table import Name
from jaxlogic.errors import InputError, check_alpha, warn_all
from jaxlogic.explain.counted import CountedRule
from jaxlogic.explain.predictions import Predictions
from jaxlogic.files.reading import find_column
from jaxlogic.files.writers import json_rows
from jaxlogic.models.base import RuleModel, predictor_of
from jaxlogic.models.new_rows import missing_group_notes


@dataclass(frozen=True, kw_only=True)
class Audit:
    """What an audit found. A table is None if that part was not run; docs/audit.md has the columns.

    Attributes:
        rows: The audited rows.
        tested: The rules that were recounted, or tested for drift.
        mismatches: The stated figures that a recount on the training rows contradicts.
        drifted: The rules whose record on other rows differs by more than chance.
        groups: Outcomes for each group.
        proxies: The atoms that are associated with the groups, and so may act as proxies for them.
        hidden: What the model's rules hide, though its network reads it.
        totals: What the model states for all rows together, beside what was observed.
        failing: The rules whose figure is clearly wrong for the rows that are given them.
    """

    rows: int
    tested: int = 0
    mismatches: pd.DataFrame | None = None
    drifted: pd.DataFrame | None = None
    groups: pd.DataFrame | None = None
    proxies: pd.DataFrame | None = None
    hidden: tuple[str, ...] = ()
    totals: pd.DataFrame | None = None
    failing: pd.DataFrame | None = None

    @property
    def passed(self) -> bool | None:
        """Whether no count, record or figure was contradicted; None if no rule was tested."""
        if self.totals is not None and self.totals.fails.any():
            return False
        if not self.tested:
            return None
        return all(
            found is None or found.empty for found in (self.mismatches, self.drifted, self.failing)
        )

    def to_record(self) -> dict[str, object]:
        """The fields as plain JSON values."""
        fields = {
            n: json_rows(v) if isinstance(v, pd.DataFrame) else v for n, v in vars(self).items()
        }
        return fields | {"hidden": list(self.hidden), "passed": self.passed}


def _figures(
    record: CountedRule, targets: np.ndarray, design: Design
) -> list[tuple[str, Any, float]]:
    """For each statistic: its name, its reported value, and its value recounted on these rows."""
    figures: list[tuple[str, Any, float]] = [("support", record.support, len(targets))]
    weights = design.weights
    if record.groups is not None and design.groups is not None:
        figures.append(("groups", record.groups, len(set(design.groups.tolist()))))
    if record.weight is not None and weights is not None:
        figures.append(("weight", record.weight, weights.sum()))
        if record.weighted_sum is not None:
            figures.append(("weighted_sum", record.weighted_sum, weights @ targets))
        for at, (label, weight) in enumerate((record.weighted_counts or {}).items()):
            figures.append((f"weighted_count_{label}", weight, weights[targets == at].sum()))
    if record.counts is not None:
        found = np.bincount(targets, minlength=len(record.counts)).tolist()
        pairs = zip(record.counts.items(), found, strict=True)
        figures += [(f"count_{label}", count, again) for (label, count), again in pairs]
    elif record.support and len(targets):
        mean = np.average(targets, weights=weights)
        spread = np.sqrt(np.average(np.square(targets - mean), weights=weights))
        figures += [("mean", record.mean, mean), ("spread", record.spread, spread)]
    return figures


def _recount(predictions: Predictions, targets: np.ndarray) -> tuple[int, pd.DataFrame]:
    """Recounts the rules in use, and each atom alone, so that any cell that matters is checked."""
    fitted, rounding = predictions.fitted, 1e-9 * predictions.fitted.target.scale
    singles = np.zeros((len(fitted.pool.atoms), fitted.settings.max_length), np.int32)
    singles[:, 0] = np.arange(len(singles))
    predictions, left = predictions.with_whole_book(), np.ones(len(targets), bool)
    records = {
        (r.atoms, r.reached): r
        for r in [*predictions.records, *predictions.outcomes.count(singles)]
    }
    recount = Recount(predictions.table, fitted.pool.schema, fitted.pool.code)
    wrong = []
    for at, record in enumerate(records.values()):
        covered = recount(record.atoms)
        if record.reached:  # A list's rules come first here, and in its order.
            covered, left = covered & left, left & ~covered
        figures = _figures(record, targets[covered], predictions.design.take(covered))
        if at < len(predictions.records):
            true_of = int(covered[predictions.choices.given == at].sum())
            figures.append(("used", int(predictions.used[at]), true_of))
        for name, stated, found in figures:
            exact = isinstance(stated, int)
            # A weighted sum is in the target's unit times the weights' own.
            unit = (record.weight or 1) if name == "weighted_sum" else 1
            if stated != found and (
                exact or not math.isclose(stated, found, rel_tol=1e-12, abs_tol=rounding * unit)
            ):
                wrong.append((record.rule, name, stated, found))
    return len(records), pd.DataFrame(
        wrong, columns=["rule", "figure", "stated", "recounted"], dtype=object
    )


def _failing(predictions: Predictions, alpha: float) -> pd.DataFrame:
    """The rules that fail for the rows that are given them, the clearest first."""
    fields = ["rule", "prediction", "used", *predictions.given_rows.table(), "rule_id", "weak"]
    rules = predictions.usage.filter(fields).assign(p_value=predictions.given_rows.p_values)
    return rules[rules.p_value < alpha].sort_values("p_value", kind="stable", ignore_index=True)


def _group_values(predictions: Predictions, group: Name | ColumnLike, rows: int) -> pd.Series:
    if isinstance(group, Name):
        name = find_column(group, list(predictions.table.frame.columns))
        typed = typed_frame(predictions.table, predictions.fitted.pool.schema)
        return (typed if name in typed else predictions.table.frame)[name]
    if np.asarray(group, object).shape != (rows,):
        raise InputError("group must be a column of X, or hold one value for each of its rows.")
    kept = predictions.design.kept
    return pd.Series(group) if kept is None else pd.Series(group).iloc[kept]


def audit(
    model: RuleModel,
    X: TableLike,
    y: ColumnLike | None = None,
    *,
    training: bool = False,
    group: Name | ColumnLike | None = None,
    alpha: float = 0.05,
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
) -> Audit:
    """Checks a model's rules against data.

    Args:
        model: A fitted model.
        X: Rows like those of `fit`.
        y: Their targets. Without them, only groups can be shown.
        training: Whether these are the rows of the fit, on which every count must be exact.
        group: A column of `X`, or one value for each row, by which to show outcomes.
        alpha: The accepted chance that any rule at all is wrongly said to have drifted; and,
            separately, that any rule or total is wrongly said to fail.
        sample_weight: The rows' weights, as for `fit`.
        groups: The rows that belong together, as for `fit`. The tests then allow for that.
    """
    if y is None and (training or group is None):
        raise InputError(
            "An audit needs the rows' targets. Without them, it can only show a group."
        )
    check_alpha(alpha)
    if (
        training
        and sample_weight is None
        and predictor_of(model).fitted.index.design.relative is not None
    ):
        raise InputError(
            "The model's records are weighted. Pass the weights of its fit as sample_weight."
        )
    predictions = rows_to_analyse(model, X, y, sample_weight, groups)
    warn_all(missing_group_notes(predictions.fitted, predictions.design) if y is not None else ())
    found: dict[str, Any] = {}
    if group is not None:
        rows = len(predictions.table) if sample_weight is None else len(np.asarray(sample_weight))
        values = _group_values(predictions, group, rows)
        codes, names = as_groups(values)
        found["groups"] = outcomes_by_group(predictions, codes, names)
        found["proxies"] = proxies(predictions, codes, names, values.name)
    if predictions.targets is not None and training:
        found["tested"], found["mismatches"] = _recount(predictions, predictions.targets)
    elif predictions.targets is not None:
        tested = drift(predictions)
        found |= {"tested": len(tested), "drifted": tested[tested.p_value < alpha]}
        found["failing"] = _failing(predictions, alpha)
    if predictions.targets is not None:
        found["totals"] = predictions.given_rows.totals(alpha)
    return Audit(rows=len(predictions.table), hidden=tuple(model.steering_["hidden"]), **found)
