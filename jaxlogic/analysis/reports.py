"""The report: one HTML file that needs no network, and no Python to read."""

import base64
import datetime
import io
import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxlogic.analysis.bands import actual_against_expected
from jaxlogic.analysis.comparing import compare_predictions, unsteered
from jaxlogic.analysis.pages import render_page
from jaxlogic.analysis.plots import calibration_figure, referral_figure
from jaxlogic.analysis.report_data import (
    Line,
    card_lines,
    cited_atoms,
    cluster_lines,
    detection,
    large_error,
    rare_class,
    row_columns,
    rule_lines,
    slice_lines,
)
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.data.design import as_rates, one_for_each_row, summarise
from jaxlogic.data.frames import ColumnLike, TableLike
from jaxlogic.data.splits import sample_rows
from jaxlogic.data.table import Name
from jaxlogic.data.targets import name_of
from jaxlogic.errors import quietly, warn_all
from jaxlogic.explain.cited_words import group_outcomes
from jaxlogic.explain.given_rows import ALPHA
from jaxlogic.explain.predictions import Predictions, missing_group_notes
from jaxlogic.explain.scoring import columns_only_on_card
from jaxlogic.files.writers import json_rows
from jaxlogic.io.manifest import model_fingerprint
from jaxlogic.models.base import Folder, RuleModel, not_empty, predictions_of
from jaxlogic.models.referring import referral_frame
from jaxlogic.models.revising import steered_by
from jaxlogic.rules.selectors import selector_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# So many doubtful rules are really struck from a copy of the model, which takes about as long as `steer`.
_MOST_TRIED = 8
_NAMED_HEIRS, _NAMED_MOVES = 3, 8

MOST_ROWS, SHOWN_ATOMS, PRINTED_RULES = 100_000, 10, 15


def _faults(rule: Line) -> Iterator[str]:
    if rule.get("misstated"):
        yield "Its figure is clearly wrong for the rows that get it."
    if rule.get("drifted"):
        yield "Its record on these rows clearly differs from that of training."
    if not rule["used"]:
        yield "None of these rows gets it."
    if rule["weak"]:
        yield f"It is weak: {rule['weak']}."


def _mean_cost(predictions: Predictions, predicted: np.ndarray) -> float:
    """The mean absolute error; or the share of mistakes, each weighed as the cut-off weighs its class."""
    targets, weights = predictions.targets, predictions.fitted.target.class_weights
    assert targets is not None
    if predictions.classes:
        costs = (predicted != targets) * (np.array(weights)[targets] if weights else 1)
    else:
        costs = np.abs(predicted - targets)
    # Seven digits, as on the page, so that a rounding error does not count as a gain.
    return float(f"{np.average(costs, weights=predictions.design.relative):.7g}")


def _if_struck(predictions: Predictions, rule_id: int) -> Line:
    """What becomes of a rule's rows, and of the errors among all rows.

    Other rows change too, as a list's later rules are counted again and a book's card and charges are fitted
    again. Without the training rows that cannot be foreseen, and all else is taken to stay as it is.
    """
    fitted, (*_, beliefs, truth) = predictions.fitted, predictions.choices
    if fitted.rows is None and (book := fitted.book):
        struck = replace(fitted)
        vars(struck)["selector"] = selector_of(fitted, book.where(book.ids != rule_id))
    else:
        with quietly():
            struck = steered_by(replace(fitted, referral=None), (), (), (), None, [rule_id])
    # A strike changes no belief, so no network is run.
    after = replace(predictions, fitted=struck)
    vars(after)["choices"] = struck.choose([EncodedRows.of(truth, beliefs)])
    old_ids, new_ids = (
        np.array([r.rule_id for r in own.records])[own.choices.given]
        for own in (predictions, after)
    )
    is_own, sides = old_ids == rule_id, (predictions.predicted, after.predicted)
    named = Counter(new_ids[is_own].tolist()).most_common(_NAMED_HEIRS)
    fate: Line = {"heirs": named, "elsewhere": is_own.sum() - sum(used for _, used in named)}
    if predictions.classes:
        turns = sides[0] != sides[1]
        fate |= {"turned": turns[is_own].sum(), "others_turned": turns[~is_own].sum()}
    if (targets := predictions.targets) is None:
        return fate
    fate["errors"] = fate["costs"] = [_mean_cost(predictions, side) for side in sides]
    if predictions.classes:
        fate["errors"] = [(side != targets).sum() for side in sides]
    if (rare := rare_class(predictions.fitted)) is not None:
        fate["caught"] = [(side[targets == rare] == rare).sum() for side in sides]
    return fate


def strike_lines(predictions: Predictions, rules: Sequence[Line]) -> list[Line]:
    """A line for each doubtful rule: those that fail first, and then by the rows at stake."""
    doubtful = [at for at, rule in enumerate(rules) if rule["id"] and any(_faults(rule))]
    doubtful.sort(key=lambda at: (not rules[at].get("fails"), -rules[at]["used"]))
    lines = []
    for rank, at in enumerate(doubtful):
        rule = rules[at]
        line: Line = {key: rule[key] for key in ("id", "text", "used", "quoted")} | {
            "why": " ".join(_faults(rule))
        }
        if rank < _MOST_TRIED:
            line |= _if_struck(predictions, rule["id"])
        before, after = line.get("costs", (0, 0))
        needs_no_gain = not rule["used"] or ("costs" in line and rule["fails"])
        line["strike"] = after <= before if needs_no_gain else after < before
        lines.append(line)
    return lines


def _image(draw: Callable[[Predictions], "Figure"], predictions: Predictions) -> str:
    """A plot as a data URL for an image, in which no script can run."""
    import matplotlib

    drawn = io.BytesIO()
    options: Any = {"svg.fonttype": "none", "svg.hashsalt": "jaxlogic"}
    # The browser draws the letters, so those that Matplotlib's font lacks do not matter.
    with matplotlib.rc_context(options), warnings.catch_warnings(action="ignore"):
        draw(predictions).savefig(drawn, format="svg", metadata={"Date": None})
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
        "design": fitted.census.names,
        "weighted": fitted.census.has_weights,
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


def _moves(before: Predictions, after: Predictions) -> list[tuple[str, int]]:
    """Each way in which predictions changed, with its rows. The commonest come first."""
    moved = before.predicted != after.predicted
    pairs = zip(before.predicted[moved].tolist(), after.predicted[moved].tolist(), strict=True)
    if classes := after.classes:
        return Counter(f"from {classes[old]} to {classes[new]}" for old, new in pairs).most_common(
            _NAMED_MOVES
        )
    return Counter("up" if new > old else "down" for old, new in pairs).most_common()


def _contents(predictions: Predictions, clusters: int, is_sample: bool) -> dict[str, object]:
    fitted, earlier = predictions.fitted, unsteered(predictions)
    groups, numbers = cluster_lines(predictions, clusters)
    rules, conditions = rule_lines(predictions, numbers)
    weights, exposure = predictions.design.weights, None
    if weights is not None and fitted.census.names.is_rate:
        exposure = float(weights.sum())
    form = "open" if fitted.whole_book is None else fitted.form
    outcomes = group_outcomes(fitted)
    used_groups = {
        atom.name: {"outcome": outcomes[str(atom.name)], "words": atom.words}
        for atom in cited_atoms(predictions)
        if atom.words
    }
    found, provenance = detection(predictions), fitted.provenance
    data = {
        "form": form,
        "rows": len(predictions.table),
        "target": str(fitted.target.name or "target"),
        "classes": predictions.classes and [*map(str, predictions.classes)],
        "labelled": predictions.targets is not None,
        "isSample": is_sample,
        "largeError": large_error(predictions),
        "rare": found and found["outcome"],
        "intervalIsOfStated": fitted.intervals_follow_smoothing,
        "rules": rules,
        "conditions": conditions,
        "groups": used_groups,
        "card": card_lines(predictions),
        "slices": [] if predictions.targets is None else slice_lines(predictions),
    }
    return data | {
        "data": data,
        "target": fitted.target.name,
        "clusters": groups,
        "detection": found,
        "read_columns": [column.name for column in fitted.read_columns] if form == "book" else [],
        "only_on_card": columns_only_on_card(fitted),
        "reads_inputs": bool(fitted.pool.schema.inputs),
        "has_rows": fitted.rows is not None,
        "is_generated": fitted.form == "generator",
        "strikes": [] if form == "open" else strike_lines(predictions, rules),
        "fingerprint": model_fingerprint(fitted),
        "date": datetime.date.today().isoformat(),
        "training_source": provenance and Path(provenance.data.source).name,
        "printed": rules
        if fitted.whole_book
        else sorted(rules, key=lambda rule: rule["id"])[:PRINTED_RULES],
        "training_rows": fitted.census.size,
        "estimated": predictions.fitted.is_estimated,
        "force": _in_force(predictions),
        "metrics": predictions.metrics,
        "totals": _totals(predictions),
        "exposure": exposure,
        "far_share": float(predictions.is_far.mean()),
        "loss": fitted.target.deviance.name,
        "baseline": _baseline(predictions),
        "calibration": predictions.targets is not None and _image(calibration_figure, predictions),
        "referral": fitted.referral and json_rows(referral_frame(fitted)),
        "promise": fitted.referral and fitted.referral.precision,
        "referral_plot": fitted.referral
        and predictions.targets is not None
        and _image(referral_figure, predictions),
        "bands": []
        if predictions.targets is None
        else json_rows(actual_against_expected(predictions, ALPHA)),
        "uncited": None if predictions.uncited is None else json_rows(predictions.uncited),
        "comparison": earlier and compare_predictions(earlier, predictions),
        "moves": earlier and _moves(earlier, predictions),
        "atoms": list(itertools.islice(predictions.atom_shares().items(), SHOWN_ATOMS)),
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
    exposure: ColumnLike | None = None,
    groups: ColumnLike | None = None,
    ids: ColumnLike | None = None,
    source: str | None = None,
) -> str:
    """Builds the HTML report on these rows, and writes it to `path` if there is one.

    The page holds the rows, so share it as you would share them; or pass `rows=False`.
    `sample_weight`, `exposure` and `groups` are as for `fit`. `ids` names each row, so that a customer can
    be found; `source` names the rows' data on the printed page.
    """
    y, sample_weight = as_rates(y, sample_weight, exposure)
    predictions = not_empty(predictions_of(model, X, y, sample_weight, groups))
    warn_all(missing_group_notes(predictions.fitted, predictions.design) if y is not None else ())
    given = len(predictions.table)
    shown, names = np.flatnonzero(sample_rows(np.zeros(given, int), MOST_ROWS, 0)), None
    if ids is not None:
        count = given if sample_weight is None else len(np.asarray(sample_weight))
        names = pd.Series(one_for_each_row(ids, count, "ids", object), name=name_of(ids))
        names = names.take(shown if (kept := predictions.design.kept_rows) is None else kept[shown])
    predictions = predictions.take(shown).with_whole_book()
    more = {
        "title": title,
        "source": source,
        "given_rows": given,
        "row_columns": row_columns(predictions, names) if rows else None,
    }
    return render_page(
        "report.html", _contents(predictions, clusters, len(shown) < given) | more, path
    )
