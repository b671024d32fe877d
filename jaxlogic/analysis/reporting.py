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

from jaxlogic import __version__
from jaxlogic.analysis.clustering import find_clusters
from jaxlogic.analysis.comparison import compare_studies, unsteered
from jaxlogic.analysis.plots import calibration_figure
from jaxlogic.analysis.study import Study
from jaxlogic.data.atomic import replacing_file
from jaxlogic.data.splits import sample_rows
from jaxlogic.errors import printable
from jaxlogic.metrics import beside_backbone
from jaxlogic.model import markup
from jaxlogic.model.base import Folder, RuleModel
from jaxlogic.model.counted import figure, percent

MOST_ROWS, MOST_RULES, MOST_ATOMS, MOST_CARDS = 100_000, 1000, 15, 12


def _number(value: Any, share: bool = False) -> str:
    if value is None or value != value:
        return ""
    if share:
        return percent(value).replace("over ", ">").replace("under ", "<")
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    return f"{value:.3f}" if 0.001 <= abs(value) < 100 else figure(value)


def _calibration(study: Study) -> str:
    """The plot as the address of an image, in which no script can run."""
    import matplotlib

    drawn = io.BytesIO()
    options: Any = {"svg.fonttype": "none", "svg.hashsalt": "jaxlogic"}
    # The browser draws the letters, so those that Matplotlib's font lacks do not matter.
    with matplotlib.rc_context(options), warnings.catch_warnings(action="ignore"):
        calibration_figure(study).savefig(drawn, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawn.getvalue()).decode()


def _mistakes(study: Study) -> np.ndarray:
    """The surest wrong predictions, or the largest errors; one row for each rule."""
    if study.targets is None:
        return np.zeros(0, int)
    if study.classes is None:
        badness = np.abs(study.predicted - study.targets)
    else:
        stated = study.stated[np.arange(len(study.table)), study.predicted]
        badness = stated * (study.predicted != study.targets)
    worst = np.argsort(-badness, kind="stable")[: np.count_nonzero(badness)]
    firsts = np.unique(study.choices.given[worst], return_index=True)[1]
    return worst[np.sort(firsts)[:MOST_CARDS]]


def _cards(study: Study, rows: np.ndarray) -> list[str]:
    frame, cards = study.table.frame.iloc[rows], []
    reasons = study.model.explain(frame, details=["without"])
    for at, (row, reason) in enumerate(zip(rows, reasons, strict=True)):
        title = f"Row {frame.index[at]}"
        if study.targets is not None:
            actual = study.targets[row]
            title += (
                f", actually {figure(actual) if study.classes is None else study.classes[actual]}"
            )
        read = dict.fromkeys(leaf.column for atom in reason.atoms for leaf in atom.leaves())
        cells = [
            f"{n} = {frame[n].iloc[at]}" for n in read if n is not None and n not in reason._texts
        ]
        lines = [("Input", printable("; ".join(cells)))] * bool(cells) + reason._lines()
        cards.append(markup.card(printable(title), lines, reason._texts, reason.spans or []))
    return cards


def _contents(study: Study, clusters: int) -> dict[str, Any]:
    model, rows = study.model, len(study.table)
    shown = np.argsort(-study.used, kind="stable")[:MOST_RULES]
    usage = study.usage.iloc[shown].assign(trained=[study.records[at]._observed for at in shown])
    earlier = unsteered(model)
    examples = np.flatnonzero(sample_rows(np.zeros(rows, int), MOST_CARDS, 0))
    return {
        "rows": rows,
        "training_rows": model._fitted.index.size,
        "target": model._target["name"],
        "classes": study.classes,
        "labelled": study.targets is not None,
        "estimated": model._outcomes.estimated,
        "steering": model.steering_,
        "metrics": beside_backbone(study.metrics),
        "calibration": study.targets is not None and _calibration(study),
        "comparison": earlier
        and compare_studies(Study(earlier, study.table, study.targets), study),
        "atoms": list(itertools.islice(study.atom_shares().items(), MOST_ATOMS)),
        "clusters": find_clusters(study, clusters).to_dict("records"),
        "rules": usage.to_dict("records"),
        "distinct_rules": len(study.records),
        "shown_share": study.used[shown].sum() / rows,
        "weak_share": study.used[[bool(record.weak) for record in study.records]].sum() / rows,
        "mistakes": _cards(study, _mistakes(study)),
        "examples": _cards(study, examples),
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

    study = Study.of(model, X, y)
    given = len(study.table)
    kept = np.flatnonzero(sample_rows(np.zeros(given, int), MOST_ROWS, 0))
    study = Study(
        model, study.table.take(kept), None if study.targets is None else study.targets[kept]
    )
    files = resources.files(__package__) / "page"
    page, style, script = (
        (files / name).read_text("utf-8") for name in ("report.html", "report.css", "report.js")
    )
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"number": _number, "percent": lambda value: _number(value, True)}
    html = environment.from_string(page).render(
        _contents(study, clusters),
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
