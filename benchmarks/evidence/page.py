"""Results over seeds as the tables and plots of the docs page."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.common import markdown
from jaxlogic.files.atomic import replacing_file

Runs = Sequence[Mapping[str, Any]]  # One mapping of figures for each seed.
_SCALES_AND_DIGITS = {
    "paper_pr_auc": (100, 2),
    "mean_length": (1, 2),
    "median_support": (1, 0),
}


def mean_and_error(runs: Runs, key: str) -> tuple[float, float]:
    """A figure's mean over the seeds, and its standard error."""
    values = np.array([run[key] for run in runs], float)
    return values.mean(), values.std(ddof=1) / len(values) ** 0.5


def cell(runs: Runs, key: str) -> str:
    """A figure with its standard error; the paper's own metric in points, as it prints it."""
    if key not in runs[0]:
        return ""
    scale, digits = _SCALES_AND_DIGITS.get(key, (1, 3))
    mean, error = mean_and_error(runs, key)
    return f"{scale * mean:,.{digits}f} ± {scale * error:,.{digits}f}"


def table(title: str, rows: Mapping[Any, Runs], keys: Sequence[str]) -> str:
    """A line for each entry of `rows`, and a column for each figure."""
    return markdown(
        [title, *keys],
        ([str(name), *(cell(runs, key) for key in keys)] for name, runs in rows.items()),
    )


def grouped(
    titles: tuple[str, str], groups: Mapping[str, Mapping[str, Runs]], keys: Sequence[str]
) -> str:
    """Like `table`, with a first column that names each group of lines."""
    lines = (
        [group * (not at), name, *(cell(runs, key) for key in keys)]
        for group, rows in groups.items()
        for at, (name, runs) in enumerate(rows.items())
    )
    return markdown([*titles, *keys], lines)


def plot(
    path: Path, labels: tuple[str, str], lines: Mapping[str, tuple[Mapping[Any, Runs], str]]
) -> None:
    """Draws, for each named line, one figure of its runs against their keys."""
    figure = Figure((5.5, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, (rows, key) in lines.items():
        means, errors = zip(*(mean_and_error(runs, key) for runs in rows.values()), strict=True)
        axes.errorbar(list(rows), means, errors, label=name, marker="o", capsize=3)
        axes.set_xticks(list(rows))
    axes.set(xlabel=labels[0], ylabel=labels[1])
    axes.legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def rewrite(page: Path, tables: Mapping[str, str]) -> None:
    """Puts each table between the page's `<!-- name -->` and the next `<!-- end -->`."""
    text = page.read_text("utf-8")
    for name, content in tables.items():
        before, after = re.split(rf"(?s)<!-- {name} -->.*?<!-- end -->", text)
        text = f"{before}<!-- {name} -->\n{content}\n<!-- end -->{after}"
    with replacing_file(page) as draft:
        draft.write_text(text, "utf-8")
