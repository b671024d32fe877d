"""The main plots, as Matplotlib figures. They touch no global state and need no display."""

import itertools
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from jaxlogic.analysis.clustering import find_clusters
from jaxlogic.data.frames import ColumnLike, TableLike
from jaxlogic.errors import InputError, printable
from jaxlogic.explain.metrics import calibration_curve
from jaxlogic.explain.predictions import Predictions
from jaxlogic.models.base import RuleModel, not_empty, predictions_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.container import BarContainer
    from matplotlib.figure import Figure

_RULES_COLOR, _BACKBONE_COLOR = "#1f5fa8", "#c2701d"


def _figure(predictions: Predictions, width: float, height: float) -> tuple["Figure", "Axes"]:
    from matplotlib.figure import Figure

    figure = Figure((width, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    if hidden := predictions.fitted.hidden:
        note = (
            f"Hidden from the rules, but still read by the network: {printable(', '.join(hidden))}"
        )
        figure.suptitle(textwrap.fill(note, 70), fontsize=8, parse_math=False)
    return figure, axes


def short_amount(value: float) -> str:
    """A number that is short enough for an axis.

    >>> short_amount(2_500_000), short_amount(120_000), short_amount(1990), short_amount(0.25)
    ('2.5M', '120k', '1,990', '0.25')
    """
    for unit, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= max(unit, 1e4):
            return f"{value / unit:,.6g}{suffix}"
    return f"{value:,.6g}"


def calibration_figure(predictions: Predictions) -> "Figure":
    """Draws `plot_calibration` from predictions that have already been computed."""
    from matplotlib.ticker import MaxNLocator

    if predictions.targets is None:
        raise InputError("A calibration plot needs the rows' targets. Pass y.")
    figure, axes = _figure(predictions, 4.8, 4.0)
    target = predictions.fitted.target
    beliefs = predictions.choices.beliefs
    classes = predictions.classes or []
    if not classes:
        beliefs = target.in_units(beliefs)
        labels = ("Predicted value", "Mean actual value")
    else:
        what = printable(str(classes[1]))[:30] if len(classes) == 2 else "the likeliest class"
        labels = f"Stated probability of {what}", "Observed share"
    curves: tuple[tuple[str, np.ndarray, dict[str, Any]], ...] = (
        ("network alone", beliefs, {"color": _BACKBONE_COLOR, "marker": "s", "linestyle": "--"}),
        ("rules", predictions.stated, {"color": _RULES_COLOR, "marker": "o"}),
    )
    for name, stated, style in curves:
        _, x, y = calibration_curve(stated, predictions.targets, predictions.design.relative)
        axes.plot(x, y, label=name, markersize=4, **style)
    axes.axline((x[0], x[0]), slope=1, color="#999999", linewidth=0.8, zorder=0)
    if not classes:
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5))
            axis.set_major_formatter(lambda value, _: short_amount(value))
    # A browser's font may be wider than the one that the layout was made for.
    figure.set_layout_engine("constrained", w_pad=0.2)
    axes.set_xlabel(labels[0], parse_math=False)
    axes.set_ylabel(labels[1])
    axes.legend(frameon=False)
    return figure


def referral_figure(predictions: Predictions) -> "Figure":
    """Precision against the share of the rows that are decided, if the surest are decided first."""
    from matplotlib.ticker import PercentFormatter

    assert predictions.fitted.referral is not None
    weights, stated = (
        predictions.design.relative,
        predictions.stated[np.arange(len(predictions.table)), predictions.predicted],
    )
    levels = np.unique(-stated, return_inverse=True)[1]
    rows, right = (
        np.bincount(levels, weights * own).cumsum()
        for own in (1, predictions.predicted == predictions.targets)
    )
    figure, axes = _figure(predictions, 4.8, 3.4)
    axes.plot(
        rows / rows[-1], right / rows, color=_RULES_COLOR, label="one cut-off for all outcomes"
    )
    axes.axhline(
        predictions.fitted.referral.precision, color="#999999", linestyle="--", label="promised"
    )
    if (reached := predictions.metrics["automated_precision"]) is not None:
        axes.plot(
            predictions.metrics["automated"],
            reached,
            "o",
            color=_BACKBONE_COLOR,
            label="as certified",
        )
    axes.set(xlabel="Rows decided", ylabel="Precision", xlim=(0, 1))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)
    return figure


def _bars(
    predictions: Predictions, names: list[str], values: ArrayLike, label: str
) -> tuple["Figure", "BarContainer"]:
    figure, axes = _figure(predictions, 7.5, 1 + 0.3 * len(names))
    bars = axes.barh(range(len(names)), values, color=_RULES_COLOR)
    shown = [name if len(name) <= 50 else f"{name[:49]}\u2026" for name in names]
    axes.set_yticks(range(len(names)), shown, parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel(label)
    return figure, bars


def plot_calibration(
    model: RuleModel, X: TableLike, y: ColumnLike, *, sample_weight: ColumnLike | None = None
) -> "Figure":
    """Plots the rules' and the backbone's predictions against outcomes, in ten quantile bins."""
    return calibration_figure(not_empty(predictions_of(model, X, y, sample_weight)))


def plot_atoms(model: RuleModel, X: TableLike, *, count: int = 20) -> "Figure":
    """The `count` atoms that these rows' rules use most."""
    predictions = not_empty(predictions_of(model, X))
    shares = dict(itertools.islice(predictions.atom_shares().items(), count))
    return _bars(
        predictions, [*map(str, shares)], [*shares.values()], "Share of rows whose rule has it"
    )[0]


def plot_clusters(
    model: RuleModel,
    X: TableLike,
    y: ColumnLike | None = None,
    *,
    count: int = 10,
    sample_weight: ColumnLike | None = None,
) -> "Figure":
    """Each cluster's size and its two most frequent atoms; with `y`, its accuracy or error."""
    predictions = not_empty(predictions_of(model, X, y, sample_weight))
    found = find_clusters(predictions, count)
    names = [", ".join(itertools.islice(atoms, 2)) or "(no rule)" for atoms in found.atoms]
    figure, bars = _bars(predictions, names, found.rows, "Rows")
    for name in {"accuracy", "rmse"} & set(found):
        figure.axes[0].bar_label(bars, [f"{name} {value:.3g}" for value in found[name]], padding=3)
        figure.axes[0].margins(x=0.3)
    return figure


def plot_book_sizes(
    model: RuleModel,
    X: TableLike,
    y: ColumnLike,
    *,
    sizes: Sequence[int] = (5, 10, 25, 50, 100, 200),
    sample_weight: ColumnLike | None = None,
) -> "Figure":
    """Plots ROC AUC, or R squared, against the number of rules, with the backbone as a baseline.

    The model is condensed to each of the `sizes`: to a list if it is a list, and otherwise to a
    book.
    """
    predictions = not_empty(predictions_of(model, X, y, sample_weight))
    if predictions.targets is None or not len(sizes):
        raise InputError("This plot needs the rows' targets, and at least one size.")
    key, label = ("roc_auc", "ROC AUC") if predictions.classes else ("r2", "R squared")
    scores = [
        model.condense(size).evaluate(X, y, sample_weight=sample_weight)[key]
        for size in sorted(sizes)
    ]
    figure, axes = _figure(predictions, 5.5, 3.6)
    axes.plot(sorted(sizes), scores, color=_RULES_COLOR, marker="o", label="rules")
    axes.axhline(
        predictions.metrics[f"backbone_{key}"],
        color=_BACKBONE_COLOR,
        linestyle="--",
        label="network alone",
    )
    axes.set(xscale="log", xlabel="Most rules", ylabel=label)
    axes.set_xticks(sorted(sizes), [*map(str, sorted(sizes))])
    axes.minorticks_off()
    axes.legend(frameon=False)
    return figure
