"""Metrics for evaluating a model on held-out rows. docs/records.md defines them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, log_loss, r2_score, roc_auc_score

from jaxlogic.data.design import Design, Summary
from jaxlogic.data.targets import Target
from jaxlogic.functional.ties import decide

Metrics = dict[str, Any]
_CALIBRATION_GROUPS = 10
FEWEST_FOR_GAP = 30


def mean(
    values: np.ndarray, weights: np.ndarray, where: np.ndarray | slice = slice(None)
) -> float | None:
    """The mean of all values or of the marked ones; None if there are none."""
    return float(np.average(values[where], weights=weights[where])) if len(values[where]) else None


def calibration_curve(
    stated: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows in ten groups by what is stated: each group's weight, mean figure and mean outcome.

    `stated` is `[rows, outputs]`. The figure is the number, the probability of the later of two classes,
    or that of the likeliest of more. Rows with equal figures are always in the same group.
    """
    outputs = stated.shape[1]
    at = np.ones(len(stated), int) if outputs == 2 else stated.argmax(axis=1)
    figures, actual = stated[np.arange(len(at)), at], targets == at if outputs > 1 else targets
    edges = np.quantile(figures, np.arange(1, _CALIBRATION_GROUPS) / _CALIBRATION_GROUPS)
    _, groups = np.unique(np.searchsorted(edges, figures), return_inverse=True)
    sizes, *sums = (np.bincount(groups, weights * values) for values in (1, figures, actual))
    return sizes, sums[0] / sizes, sums[1] / sizes


def paper_pr_auc(actual: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> float:
    """The SELOR paper's "PR AUC", from 0 to 1: the trapezoidal area for hard 0/1 predictions."""
    hits, flagged, positive = (
        np.average(marks, weights=weights) for marks in (actual & predicted, predicted, actual)
    )
    precision, recall = hits / flagged if flagged else 1.0, hits / positive
    return float(recall * (1 + precision) / 2 + (1 - recall) * (precision + positive) / 2)


def _class_scores(
    probabilities: np.ndarray, decisions: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> Metrics:
    """With two classes, the second is the positive one.

    With more, ranking scores are the mean over the classes that occur, each against the rest.
    """
    classes = probabilities.shape[1]
    ranked = [k for k in (range(classes) if classes > 2 else [1]) if 0 < (targets == k).mean() < 1]

    def over_classes(score: Callable[[int], float]) -> float | None:
        return float(np.mean([*map(score, ranked)])) if ranked else None

    shares = probabilities / probabilities.sum(axis=1, keepdims=True, dtype=np.float64)
    return {
        "accuracy": mean(decisions == targets, weights),
        "roc_auc": over_classes(
            lambda k: roc_auc_score(targets == k, probabilities[:, k], sample_weight=weights)
        ),
        "average_precision": over_classes(
            lambda k: average_precision_score(
                targets == k, probabilities[:, k], sample_weight=weights
            )
        ),
        "log_loss": float(log_loss(targets, shares, labels=range(classes), sample_weight=weights)),
        "paper_pr_auc": over_classes(lambda k: paper_pr_auc(targets == k, decisions == k, weights)),
    }


def _amount_scores(
    target: Target, stated: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> Metrics:
    """The share of the deviance that is explained, and how well the rows are ranked."""
    overall = np.average(targets, weights=weights)
    if overall <= 0:
        return dict.fromkeys(["deviance_explained", "gini", "lift"])
    left, whole = (
        weights @ target.deviance(targets / overall, own / overall)
        for own in (stated, 0 * stated + overall)
    )
    # The Lorenz curve, in which rows of one figure make one straight piece.
    levels = np.unique(stated, return_inverse=True)[1]
    rows, total = (
        np.append(0, np.bincount(levels, own).cumsum()) / own.sum()
        for own in (weights, weights * targets)
    )
    return {
        "deviance_explained": float(1 - left / whole) if whole else None,
        "gini": float(1 - 2 * np.trapezoid(total, rows)),
        "lift": float(10 * (1 - np.interp(0.9, rows, total))),
    }


def prediction_scores(
    target: Target, stated: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> Metrics:
    """Scores `[rows, outputs]` predictions against class indices, or against numbers in the user's units.

    The `bias` is that of the target, of the later of two classes, or of the worst of more.
    """
    if target.classes:
        scores = _class_scores(stated, decide(stated, target.decision_weights), targets, weights)
    else:
        r2 = (
            float(r2_score(targets, stated[:, 0], sample_weight=weights))
            if len(targets) > 1
            else None
        )
        is_amount = target.deviance.is_for_amounts
        scores = (_amount_scores(target, stated[:, 0], targets, weights) if is_amount else {}) | {
            "r2": r2,
            "rmse": math.sqrt(np.average(np.square(targets - stated[:, 0]), weights=weights)),
        }
    biases = np.average(stated.astype(np.float64), axis=0, weights=weights) - target.mean_outcome(
        targets, weights
    )
    sizes, figures, outcomes = calibration_curve(stated, targets, weights)
    return scores | {
        "bias": float(biases[1] if target.outputs == 2 else max(biases, key=abs)),
        "calibration_error": mean(np.abs(figures - outcomes), sizes),
    }


def confidence_figures(
    stated: np.ndarray, is_right: np.ndarray, under: Summary, design: Design
) -> Metrics:
    """Compares the probability that each row's rule gives its class with the rule's precision on these rows.

    Args:
        stated: That probability, for each row.
        is_right: Whether the row is of that class.
        under: For each row, the share of that class among the rows that satisfy its rule.
        design: The rows' weights.
    """
    own, weights = 1 if design.weights is None else design.weights, design.relative
    enough, others = under.rows >= FEWEST_FOR_GAP, under.rows > 1
    precision_of_others = (under.mean * under.weight - own * is_right) / np.maximum(
        under.weight - own, 1e-300
    )
    return {
        "confidence_gap": mean(np.abs(stated - under.mean), weights, enough),
        "confidence_gap_skipped": mean(~enough, weights),
        "overconfidence": mean(stated - precision_of_others, weights, others),
        "overconfidence_skipped": mean(~others, weights),
    }


def beside_backbone(figures: Metrics) -> list[tuple[str, float | None, float | None]]:
    """Table rows of (metric name, the rules' value, the backbone's value or None)."""
    return [
        (name, value, figures.get(f"backbone_{name}"))
        for name, value in figures.items()
        if name not in ("rows", "hidden")
        and not name.startswith("backbone_")
        and (value or not name.endswith("_skipped"))
    ]
