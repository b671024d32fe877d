"""The report: one HTML file that needs no network, and no Python to read."""

import base64
import datetime
import io
import itertools
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxlogic.analysis.measuring.comparison import compare_predictions, unsteered
from jaxlogic.analysis.reporting import pages, report_data
from jaxlogic.analysis.reporting.plots import calibration_figure
from jaxlogic.analysis.reporting.rare_outcomes import detection
from jaxlogic.analysis.reporting.report_rows import row_columns
from jaxlogic.analysis.reporting.striking import strike_lines
from jaxlogic.analysis.rows import rows_to_analyse
from jaxlogic.data.design import one_for_each_row
from jaxlogic.data.frames import ColumnLike, TableLike
from jaxlogic.data.splits import sample_rows
from jaxlogic.data.summaries import summarise
from jaxlogic.data.table import Name
from jaxlogic.data.targets import name_of
from jaxlogic.errors import warn_all
from jaxlogic.explain.cited_words import group_outcomes
from jaxlogic.explain.predictions import Predictions
from jaxlogic.files.writers import json_rows
from jaxlogic.io.fingerprints import model_fingerprint
from jaxlogic.models.base import Folder, RuleModel
from jaxlogic.models.new_rows import missing_group_notes

MOST_ROWS, MOST_ATOMS, PRINTED_RULES = 100_000, 10, 15


def _calibration(predictions: Predictions) -> str:
    """The calibration plot as a data URL for an image, in which no script can run."""
    import matplotlib

    drawn = io.BytesIO()
    options: Any = {"svg.fonttype": "none", "svg.hashsalt": "jaxlogic"}
    # The browser draws the letters, so those that Matplotlib's font lacks do not matter.
    with matplotlib.rc_context(options), warnings.catch_warnings(action="ignore"):
        calibration_figure(predictions).savefig(drawn, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawn.getvalue()).decode()


def _in_force(predictions: Predictions) -> dict[str, object]:
    """The constraints that the user put on the model, for the report to list."""
    fitted, target = predictions.fitted, predictions.fitted.target
    columns, weights = fitted.pool.schema.columns, target.class_weights
    special: dict[tuple[float, ...], list[Name]] = {}
    for column in (column for column in columns if column.special):
        special.setdefault(column.special, []).append(column.name)
    return {
        "steering": fitted.steering_summary,
        "rising": [column.name for column in columns if column.direction > 0],
        "falling": [column.name for column in columns if column.direction < 0],
        "special": special,
        "threshold": weights[0] / sum(weights) if weights and len(weights) == 2 else None,
        "weights": dict(zip(target.classes, weights, strict=True)) if weights else {},
        "factors": list(zip(target.classes or [None], fitted.tuning.factors, strict=False)),
        "min_support": fitted.tuning.min_support,
        "min_groups": fitted.tuning.min_groups,
        "design": fitted.index.design.names,
        "weighted": fitted.index.design.weights is not None,
        "rows_weighted": predictions.design.weights is not None,
    }


def _baseline(predictions: Predictions) -> float | None:
    """The accuracy, or the error, of always predicting what is usual among these rows."""
    if (targets := predictions.targets) is None:
        return None
    if predictions.classes:
        return float(np.bincount(targets, predictions.design.relative).max() / len(targets))
    return float(summarise(targets, predictions.design).spread[0])


def _totals(predictions: Predictions) -> list[dict[str, Any]]:
    """What is stated and observed over all rows, for each outcome. The worst comes first."""
    if predictions.targets is None:
        return []
    totals = json_rows(predictions.given_rows.totals())
    return sorted(totals, key=lambda t: (not t["fails"], -abs(t["stated"] - t["observed"])))


def _contents(predictions: Predictions, clusters: int) -> dict[str, object]:
    fitted, earlier = predictions.fitted, unsteered(predictions)
    groups, numbers = report_data.cluster_lines(predictions, clusters)
    rules, conditions = report_data.rule_lines(predictions, numbers)
    weights, exposure = predictions.design.weights, None
    if weights is not None and fitted.index.design.names.is_rate:
        exposure = float(weights.sum())
    form = "open" if fitted.selector.book is None else fitted.selector.name
    outcomes = group_outcomes(fitted)
    used_groups = {
        atom.name: {"outcome": outcomes[str(atom.name)], "words": atom.words}
        for record in predictions.records
        for atom in record.atoms
        if atom.words
    }
    found, provenance = detection(predictions), fitted.provenance
    data = {
        "form": form,
        "rows": len(predictions.table),
        "target": str(fitted.target.name or "target"),
        "classes": predictions.classes and [*map(str, predictions.classes)],
        "labelled": predictions.targets is not None,
        "rare": found and found.outcome,
        "intervalIsOfStated": fitted.intervals_follow_smoothing,
        "rules": rules,
        "conditions": conditions,
        "groups": used_groups,
        "slices": [] if predictions.targets is None else report_data.slice_lines(predictions),
    }
    return data | {
        "data": data,
        "target": fitted.target.name,
        "clusters": groups,
        "detection": found,
        "is_generated": fitted.selector.learns,
        "strikes": [] if form == "open" else strike_lines(predictions, rules),
        "fingerprint": model_fingerprint(fitted),
        "date": datetime.date.today().isoformat(),
        "training_source": provenance and Path(provenance.data.source).name,
        "printed": rules
        if fitted.selector.book
        else sorted(rules, key=lambda rule: rule["id"])[:PRINTED_RULES],
        "training_rows": fitted.index.size,
        "estimated": predictions.outcomes.estimated,
        "force": _in_force(predictions),
        "metrics": predictions.metrics,
        "totals": _totals(predictions),
        "exposure": exposure,
        "far_share": float(predictions.is_far.mean()),
        "loss": fitted.target.deviance.name,
        "baseline": _baseline(predictions),
        "calibration": predictions.targets is not None and _calibration(predictions),
        "comparison": earlier and compare_predictions(earlier, predictions),
        "atoms": list(itertools.islice(predictions.atom_shares().items(), MOST_ATOMS)),
    }


def report(
    model: RuleModel,
    X: TableLike,
    y: ColumnLike | None = None,
    path: Folder | None = None,
    *,
    title: str = "Model report",
    clusters: int = 10,
    rows: bool = True,
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
    ids: ColumnLike | None = None,
    source: str | None = None,
) -> str:
    """Builds the HTML report on these rows, and writes it to `path` if there is one.

    The page holds the rows, so share it as you would share them; or pass `rows=False`.
    `sample_weight` and `groups` are as for `fit`. `ids` names each row, so that a customer can be found;
    `source` names the rows' data on the printed page.
    """
    predictions = rows_to_analyse(model, X, y, sample_weight, groups)
    warn_all(missing_group_notes(predictions.fitted, predictions.design) if y is not None else ())
    given = len(predictions.table)
    shown, names = np.flatnonzero(sample_rows(np.zeros(given, int), MOST_ROWS, 0)), None
    if ids is not None:
        count = given if sample_weight is None else len(np.asarray(sample_weight))
        names = pd.Series(one_for_each_row(ids, count, "ids", object), name=name_of(ids))
        names = names.take(shown if (kept := predictions.design.kept) is None else kept[shown])
    predictions = predictions.take(shown).with_whole_book()
    more = {
        "title": title,
        "source": source,
        "given_rows": given,
        "row_columns": row_columns(predictions, names) if rows else None,
    }
    return pages.render("report.html", _contents(predictions, clusters) | more, path)
