"""The report: one HTML file that needs no network, and no Python to read."""

import base64
import hashlib
import io
import itertools
import warnings
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from jaxlogic.analysis.clustering import find_clusters
from jaxlogic.analysis.comparison import compare_predictions, unsteered
from jaxlogic.analysis.plots import calibration_figure
from jaxlogic.analysis.rows import rows_to_analyse
from jaxlogic.data.atomic import replacing_file
from jaxlogic.data.splits import sample_rows
from jaxlogic.errors import printable
from jaxlogic.explain.counted import figure, observed, percent
from jaxlogic.explain.explanations import card
from jaxlogic.explain.metrics import beside_backbone
from jaxlogic.explain.predictions import Predictions
from jaxlogic.models.base import Folder, RuleModel
from jaxlogic.version import __version__

MOST_ROWS, MOST_RULES, MOST_ATOMS, MOST_CARDS = 100_000, 1000, 15, 12


def _number(value: Any, share: bool = False) -> str:
    if value is None or value != value:
        return ""
    if share:
        return percent(value).replace("over ", ">").replace("under ", "<")
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    return f"{value:.3f}" if 0.001 <= abs(value) < 100 else figure(value)


def _calibration(predictions: Predictions) -> str:
    """The plot as the address of an image, in which no script can run."""
    import matplotlib

    drawn = io.BytesIO()
    options: Any = {"svg.fonttype": "none", "svg.hashsalt": "jaxlogic"}
    # The browser draws the letters, so those that Matplotlib's font lacks do not matter.
    with matplotlib.rc_context(options), warnings.catch_warnings(action="ignore"):
        calibration_figure(predictions).savefig(drawn, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawn.getvalue()).decode()


def _mistakes(predictions: Predictions) -> np.ndarray:
    """The surest wrong predictions, or the largest errors; one row for each rule."""
    if predictions.targets is None:
        return np.zeros(0, int)
    if predictions.classes is None:
        badness = np.abs(predictions.predicted - predictions.targets)
    else:
        stated = predictions.stated[np.arange(len(predictions.table)), predictions.predicted]
        badness = stated * (predictions.predicted != predictions.targets)
    worst = np.argsort(-badness, kind="stable")[: np.count_nonzero(badness)]
    firsts = np.unique(predictions.choices.given[worst], return_index=True)[1]
    return worst[np.sort(firsts)[:MOST_CARDS]]


def _cards(predictions: Predictions, rows: np.ndarray) -> list[str]:
    texts, frame, cards = (
        predictions.fitted.pool.schema.texts,
        predictions.table.frame.iloc[rows],
        [],
    )
    reasons = predictions.take(rows).explain(details=["without"])
    for at, (row, reason) in enumerate(zip(rows, reasons, strict=True)):
        title = f"Row {frame.index[at]}"
        if predictions.targets is not None:
            actual, classes = predictions.targets[row], predictions.classes
            title += f", actually {classes[actual] if classes else figure(actual)}"
        read = dict.fromkeys(leaf.column for atom in reason.atoms for leaf in atom.leaves())
        cells = [f"{n} = {frame[n].iloc[at]}" for n in read if n is not None and n not in texts]
        lines = [("Input", printable("; ".join(cells)))] if cells else []
        cards.append(card(reason, printable(title), lines))
    return cards


def _contents(predictions: Predictions, clusters: int) -> dict[str, Any]:
    fitted, rows = predictions.fitted, len(predictions.table)
    shown = np.argsort(-predictions.used, kind="stable")[:MOST_RULES]
    usage = predictions.usage.iloc[shown].assign(
        trained=[observed(predictions.records[at]) for at in shown]
    )
    earlier = unsteered(predictions)
    examples = np.flatnonzero(sample_rows(np.zeros(rows, int), MOST_CARDS, 0))
    return {
        "rows": rows,
        "training_rows": fitted.index.size,
        "target": fitted.target.name,
        "classes": predictions.classes,
        "labelled": predictions.targets is not None,
        "estimated": predictions.outcomes.estimated,
        "steering": fitted.steering_summary,
        "metrics": beside_backbone(predictions.metrics),
        "calibration": predictions.targets is not None and _calibration(predictions),
        "comparison": earlier and compare_predictions(earlier, predictions),
        "atoms": list(itertools.islice(predictions.atom_shares().items(), MOST_ATOMS)),
        "clusters": find_clusters(predictions, clusters).to_dict("records"),
        "rules": usage.to_dict("records"),
        "distinct_rules": len(predictions.records),
        "shown_share": predictions.used[shown].sum() / rows,
        "weak_share": predictions.used[[bool(record.weak) for record in predictions.records]].sum()
        / rows,
        "mistakes": _cards(predictions, _mistakes(predictions)),
        "examples": _cards(predictions, examples),
    }


def report(
    model: RuleModel,
    X: Any,
    y: Any = None,
    path: Folder | None = None,
    *,
    title: str = "Model report",
    clusters: int = 10,
) -> str:
    """Builds the HTML report on these rows, and writes it to `path` if there is one.

    The page quotes some of the rows: share it as you would share them.
    """
    import jinja2

    predictions = rows_to_analyse(model, X, y)
    given = len(predictions.table)
    kept = np.flatnonzero(sample_rows(np.zeros(given, int), MOST_ROWS, 0))
    predictions = predictions.take(kept)
    files = resources.files(__package__) / "page"
    page, style, script = (
        (files / name).read_text("utf-8") for name in ("report.html", "report.css", "report.js")
    )
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"number": _number, "percent": lambda value: _number(value, True)}
    html = environment.from_string(page).render(
        _contents(predictions, clusters),
        title=title,
        given_rows=given,
        version=__version__,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    if path is not None:
        with replacing_file(Path(path)) as draft:
            draft.write_text(html, "utf-8", "backslashreplace", newline="")
    return html
