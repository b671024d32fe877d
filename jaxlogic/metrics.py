"""The figures that judge a model on rows that its fit never saw. docs/records.md defines them."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from sklearn.metrics import average_precision_score, log_loss, r2_score, roc_auc_score

from jaxlogic.atoms.bits import bucket, to_atom_bits
from jaxlogic.functional import count_by_class
from jaxlogic.functional.kernels import WORD
from jaxlogic.nn.blocks import map_blocks

Metrics = dict[str, Any]
FEWEST_FOR_GAP = 30


def mean(values: np.ndarray) -> float | None:
    """The mean, or None of nothing."""
    return float(np.mean(values)) if len(values) else None


def paper_pr_auc(actual: np.ndarray, predicted: np.ndarray) -> float:
    """The SELOR paper's "PR AUC", from 0 to 1: the trapezoid over hard Boolean labels."""
    hits = (actual & predicted).sum()
    precision, recall = (hits / predicted.sum() if predicted.any() else 1.0), hits / actual.sum()
    return float(recall * (1 + precision) / 2 + (1 - recall) * (precision + actual.mean()) / 2)


def prediction_scores(
    targets: np.ndarray, probabilities: np.ndarray, decisions: np.ndarray
) -> Metrics:
    """Scores class probabilities and decisions against class indices.

    With two classes the second is the positive one. With more, ranking scores are the mean over
    the classes that occur, each against the rest.
    """
    classes = probabilities.shape[1]
    ranked = [k for k in (range(classes) if classes > 2 else [1]) if 0 < (targets == k).mean() < 1]
    shares = probabilities / probabilities.sum(axis=1, keepdims=True, dtype=np.float64)
    scores: Metrics = {"accuracy": mean(decisions == targets)}
    for name, score in (("roc_auc", roc_auc_score), ("average_precision", average_precision_score)):
        scores[name] = mean(np.array([score(targets == k, probabilities[:, k]) for k in ranked]))
    scores["log_loss"] = float(log_loss(targets, shares, labels=range(classes)))
    scores["paper_pr_auc"] = mean(
        np.array([paper_pr_auc(targets == k, decisions == k) for k in ranked])
    )
    return scores


def regression_scores(targets: np.ndarray, predictions: np.ndarray) -> Metrics:
    """R squared, which needs two rows, and the root mean squared error."""
    return {
        "r2": float(r2_score(targets, predictions)) if len(targets) > 1 else None,
        "rmse": float(np.sqrt(np.square(targets - predictions).mean())),
    }


def count_under(
    truth: np.ndarray, labels: np.ndarray, classes: int, rules: np.ndarray
) -> np.ndarray:
    """For each rule, the rows of each label that it is true of: `[rules, classes]`."""
    members = [np.flatnonzero(labels == label) for label in range(classes)]
    padded = [np.pad(rows, (0, -len(rows) % WORD), constant_values=-1) for rows in members]
    word_labels = np.repeat(
        np.arange(classes, dtype=np.int32), [len(rows) // WORD for rows in padded]
    )
    spare = bucket(len(labels) // WORD + classes, 32) - len(word_labels)
    slots = np.concatenate([*padded, np.full(spare * WORD, -1)])
    atom_bits, words = jnp.asarray(to_atom_bits(truth, slots)), np.pad(word_labels, (0, spare))
    return map_blocks(lambda block: count_by_class(atom_bits, block, words, classes), rules, 256)


@dataclass(frozen=True)
class Verdicts:
    """The rules given to some rows, and what the rules state.

    Attributes:
        truth: The rows' packed truths.
        rules: `[rules, length]`, the distinct rules.
        given: Each row's position in `rules`.
        probabilities: `[rules, classes]`.
        decisions: Each rule's predicted class.
    """

    truth: np.ndarray
    rules: np.ndarray
    given: np.ndarray
    probabilities: np.ndarray
    decisions: np.ndarray

    def _under(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row: the rows under its rule whose label is the rule's decision, and all."""
        counts = count_under(self.truth, labels, self.probabilities.shape[1], self.rules)
        return counts[self.given, self.decisions[self.given]], counts.sum(axis=1)[self.given]

    def agreement(self) -> Metrics:
        """How far the rows under a rule get that rule's prediction."""
        alike, rows = self._under(self.decisions[self.given])
        return {"agreement": mean(alike / rows)}

    def calibration(self, targets: np.ndarray) -> Metrics:
        """How far the stated probabilities hold on these rows."""
        decisions = self.decisions[self.given]
        stated = self.probabilities[self.given, decisions]
        hits, rows = self._under(targets)
        enough, others = rows >= FEWEST_FOR_GAP, rows > 1
        other_hits = hits - (targets == decisions)
        return {
            "confidence_gap": mean(np.abs(stated - hits / rows)[enough]),
            "confidence_gap_skipped": mean(~enough),
            "overconfidence": mean(stated[others] - other_hits[others] / (rows[others] - 1)),
            "overconfidence_skipped": mean(~others),
        }


def beside_backbone(figures: Metrics) -> list[tuple[str, Any, Any]]:
    """Lines of a table: each metric worth showing, its value, and the backbone's if it has one."""
    return [
        (name, value, figures.get(f"backbone_{name}"))
        for name, value in figures.items()
        if name not in ("rows", "hidden")
        and not name.startswith("backbone_")
        and (value or not name.endswith("_skipped"))
    ]
