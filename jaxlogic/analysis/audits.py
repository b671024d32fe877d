"""The audit: a recount on the training rows, or tests of the figures on others; and outcomes by group."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from jaxlogic.analysis.bands import actual_against_expected, as_groups
from jaxlogic.analysis.differences import compare_means
from jaxlogic.analysis.recount import Recount, typed_frame
from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import TEXT_OPS
from jaxlogic.data.design import Design, as_rates
from jaxlogic.data.frames import ColumnLike, TableLike
from jaxlogic.data.table import Name, find_column
from jaxlogic.errors import InputError, check_alpha, warn_all
from jaxlogic.explain.counted import CountedRule
from jaxlogic.explain.given_rows import holm
from jaxlogic.explain.metrics import FEWEST_FOR_GAP, mean
from jaxlogic.explain.predictions import Predictions, missing_group_notes
from jaxlogic.explain.records import records_of
from jaxlogic.files.writers import json_rows
from jaxlogic.models.base import RuleModel, fitted_of, not_empty, predictions_of
from jaxlogic.runtime import take

_PROXY_FIELDS = ["atom", "strength", "used", "group", "holds_in_group", "holds_elsewhere"]
_PROXIES_PER_COLUMN = 3
_PICKED_SHARE = (
    0.1  # Of a word's lead over the base rate, so much may be due to its having been picked.
)
WEAKEST_PROXY = 0.1  # Cramér's V.


@dataclass(frozen=True, kw_only=True)
class Audit:
    """What an audit found. A table is None if that part was not run; docs/audit.md describes them.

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
        bands: The actual outcomes against the expected ones, in each band of each column.
        uncited: The columns that move rows' figures without being cited, if anything unprinted decides.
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
    bands: pd.DataFrame | None = None
    uncited: pd.DataFrame | None = None

    @property
    def passed(self) -> bool | None:
        """Whether no count, record or figure was contradicted; None if no rule was tested."""
        if any(table is not None and table.fails.any() for table in (self.totals, self.bands)):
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
        average = np.average(targets, weights=weights)
        spread = np.sqrt(np.average(np.square(targets - average), weights=weights))
        figures += [("mean", record.mean, average), ("spread", record.spread, spread)]
    return figures


def _recount(predictions: Predictions, targets: np.ndarray) -> tuple[int, pd.DataFrame]:
    """Recounts the rules in use, and each atom alone, so that any cell that matters is checked."""
    fitted, rounding = predictions.fitted, 1e-9 * predictions.fitted.target.scale
    atoms = np.flatnonzero(~fitted.erased_atoms[: len(fitted.pool)])
    singles = np.pad(atoms[:, None].astype(np.int32), [(0, 0), (0, fitted.settings.max_length - 1)])
    predictions, left = predictions.with_whole_book(), np.ones(len(targets), bool)
    others = [] if fitted.digest else records_of(fitted, singles)
    records = {(r.atoms, r.reached): r for r in [*predictions.records, *others]}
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
    for at in atoms[1:].tolist() if fitted.digest else ():  # A digest has only each atom's support.
        if (found := int(recount([fitted.pool[at]]).sum())) != (
            stated := int(fitted.associations.supports[at])
        ):
            wrong.append((str(fitted.pool[at]), "support", stated, found))
    return len(records) + (len(atoms) - 1 if fitted.digest else 0), pd.DataFrame(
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
    kept = predictions.design.kept_rows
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
    exposure: ColumnLike | None = None,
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
            separately, that any rule or total is wrongly said to fail; and that any band is.
        sample_weight: The rows' weights, as for `fit`.
        exposure: Likewise.
        groups: The rows that belong together, as for `fit`. The tests then allow for that.
    """
    y, sample_weight = as_rates(y, sample_weight, exposure)
    if y is None and (training or group is None):
        raise InputError(
            "An audit needs the rows' targets. Without them, it can only show a group."
        )
    check_alpha(alpha)
    if training and sample_weight is None and fitted_of(model).census.is_weighted:
        raise InputError(
            "The model's records are weighted. Pass the weights of its fit as sample_weight."
        )
    predictions = not_empty(predictions_of(model, X, y, sample_weight, groups))
    warn_all(missing_group_notes(predictions.fitted, predictions.design) if y is not None else ())
    found: dict[str, Any] = {} if training else {"uncited": predictions.uncited}
    more = {}
    if group is not None:
        rows = len(predictions.table) if sample_weight is None else len(np.asarray(sample_weight))
        values = _group_values(predictions, group, rows)
        more["group" if values.name is None else values.name] = values
        codes, names = as_groups(values)
        found["groups"] = outcomes_by_group(predictions, codes, names)
        found["proxies"] = proxies(predictions, codes, names, values.name)
    if predictions.targets is not None and training:
        found["tested"], found["mismatches"] = _recount(predictions, predictions.targets)
    elif predictions.targets is not None:
        tested = tested_rules(predictions).sort_values("p_value", kind="stable", ignore_index=True)
        tested["p_value"] = holm(tested.p_value.to_numpy())
        found |= {"tested": len(tested), "drifted": tested[tested.p_value < alpha]}
        found["failing"] = _failing(predictions, alpha)
        found["bands"] = actual_against_expected(predictions, alpha, more)
    if predictions.targets is not None:
        found["totals"] = predictions.given_rows.totals(alpha)
    return Audit(rows=len(predictions.table), hidden=tuple(model.steering_["hidden"]), **found)


def tested_rules(predictions: Predictions) -> pd.DataFrame:
    """The rules that cover enough rows to test, indexed by position, with unadjusted p-values."""
    old, new = predictions.fitted.summary(predictions.choices.rules), predictions.under
    shown = old.mean
    if predictions.fitted.intervals_follow_smoothing:
        # Words are picked for doing well on the training rows, so a record there is known to be off, by more
        # for some rules than smoothing makes up for. A new share is tested against the nearest that may hold.
        given = predictions.given_rows
        slack = _PICKED_SHARE * np.abs(
            given.figures - predictions.fitted.mean_outcome[given.outputs]
        )
        ends = np.fmin(given.figures, old.mean) - slack, np.fmax(given.figures, old.mean) + slack
        old, shown = old._replace(mean=np.clip(new.mean, *ends)), given.figures
    is_tested = (new.rows >= FEWEST_FOR_GAP) & (old.rows > 0)
    usage = predictions.usage.assign(trained=shown)[is_tested]
    fields = ["rule", "prediction", "used", "support", "trained", "under", "observed", "rule_id"]
    rules = usage.filter(fields)  # Only a book has ids.
    p_values = compare_means(take(old, is_tested), take(new, is_tested), bool(predictions.classes))
    return rules.assign(p_value=p_values, weak=usage.weak)


def outcomes_by_group(
    predictions: Predictions, codes: np.ndarray, names: list[str]
) -> pd.DataFrame:
    """One line for each group. With two classes, the later one is the positive one."""
    weak = predictions.is_weak
    lines = []
    for code, name in enumerate(names):
        rows = np.flatnonzero(codes == code)
        line = {"group": name, **predictions.summary(rows)}
        if predictions.targets is not None and len(predictions.classes or ()) == 2:
            for rate, actual in (("true_positive_rate", 1), ("false_positive_rate", 0)):
                is_counted = (codes == code) & (predictions.targets == actual)
                line[rate] = mean(predictions.predicted, predictions.design.relative, is_counted)
        lines.append(line | {"weak_share": weak[rows].mean()})
    return pd.DataFrame(lines)


def proxies(
    predictions: Predictions, codes: np.ndarray, names: list[str], own: Name | None
) -> pd.DataFrame:
    """The atoms of other columns than `own` that tell the groups apart, the strongest first."""
    pool = predictions.fitted.pool
    members = bits.in_order(
        np.packbits(codes[:, None] == np.arange(len(names)), axis=1, bitorder="little")
    )
    atom_bits = predictions.atom_bits[: len(pool)]
    counts = np.column_stack(
        [np.bitwise_count(atom_bits & own).sum(axis=1, dtype=int) for own in members[: len(names)]]
    )
    sizes, holding, rows = counts[0], counts.sum(axis=1, keepdims=True), len(codes)
    inside = counts / sizes
    elsewhere = (holding - counts) / np.maximum(rows - sizes, 1)
    share = holding / rows
    chi_square = (sizes * np.square(inside - share) / np.maximum(share * (1 - share), 1e-12)).sum(1)
    strength = np.sqrt(chi_square / rows)
    certain = (
        stats.chi2.sf(chi_square / predictions.design.typical_size, max(len(names) - 1, 1))
        * len(counts)
        < 0.05
    )
    used, lines = predictions.atom_shares(), []
    for at in np.flatnonzero(certain & (strength >= WEAKEST_PROXY)):
        atom = pool.atoms[at]
        top = ((inside - elsewhere)[at] * np.sqrt(sizes)).argmax()
        if own is None or all(leaf.column != own for leaf in atom.leaves()):
            figures = strength[at].round(9), used.get(atom, 0.0), names[top]
            source = atom if atom.column is None or atom.op in TEXT_OPS else atom.column
            lines.append([str(atom), *figures, inside[at, top], elsewhere[at, top], str(source)])
    found = pd.DataFrame(lines, columns=[*_PROXY_FIELDS, "source"])
    found = found.sort_values(["strength", "used"], ascending=False, kind="stable")
    # An atom and its opposite are equally strong, and neighbouring cuts nearly so.
    found = (
        found.drop_duplicates(["source", "strength"]).groupby("source").head(_PROXIES_PER_COLUMN)
    )
    return found[_PROXY_FIELDS].reset_index(drop=True)
