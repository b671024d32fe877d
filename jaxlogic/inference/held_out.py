"""Counts rules on held-out rows, to check whether their predicted probabilities hold there."""

import numpy as np

from jaxlogic.atoms.bits import bucket, to_atom_bits
from jaxlogic.counting.counter import PackedRows
from jaxlogic.functional.kernels import WORD
from jaxlogic.inference.predictor import Choices

FEWEST_FOR_GAP = 30


def mean(values: np.ndarray) -> float | None:
    """The mean, or None for an empty array."""
    return float(np.mean(values)) if len(values) else None


def count_under(
    truth: np.ndarray, labels: np.ndarray, classes: int, rules: np.ndarray
) -> np.ndarray:
    """Counts the rows of each label that satisfy each rule, as `[rules, classes]`."""
    members = [np.flatnonzero(labels == label) for label in range(classes)]
    padded = [np.pad(rows, (0, -len(rows) % WORD), constant_values=-1) for rows in members]
    word_labels = np.repeat(
        np.arange(classes, dtype=np.int32), [len(rows) // WORD for rows in padded]
    )
    spare = bucket(len(labels) // WORD + classes, 32) - len(word_labels)
    slots = np.concatenate([*padded, np.full(spare * WORD, -1)])
    rows = PackedRows(to_atom_bits(truth, slots), np.pad(word_labels, (0, spare)), classes)
    return rows.count(rules, prune=False)[1]


def _rows_under_own_rule(
    choices: Choices, truth: np.ndarray, labels: np.ndarray, decisions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each row's rule, counts the covered rows with the predicted label, and all of them."""
    counts = count_under(truth, labels, choices.beliefs.shape[1], choices.rules)
    return counts[choices.given, decisions[choices.given]], counts.sum(axis=1)[choices.given]


def agreement(choices: Choices, truth: np.ndarray, decisions: np.ndarray) -> float | None:
    """The share of the rows covered by a row's rule that get the same decision, on average.

    `decisions` holds the predicted class of each rule.
    """
    alike, rows = _rows_under_own_rule(choices, truth, decisions[choices.given], decisions)
    return mean(alike / rows)


def confidence_figures(
    choices: Choices,
    truth: np.ndarray,
    targets: np.ndarray,
    probabilities: np.ndarray,
    decisions: np.ndarray,
) -> dict[str, float | None]:
    """Compares the probability that each rule gives its class with its precision on these rows.

    Args:
        choices: The rules that some rows get.
        truth: Those rows' packed truths.
        targets: Their classes.
        probabilities: `[rules, classes]`, what the rules state.
        decisions: Each rule's predicted class.
    """
    predicted = decisions[choices.given]
    stated = probabilities[choices.given, predicted]
    hits, rows = _rows_under_own_rule(choices, truth, targets, decisions)
    enough, others = rows >= FEWEST_FOR_GAP, rows > 1
    other_hits = hits - (targets == predicted)
    return {
        "confidence_gap": mean(np.abs(stated - hits / rows)[enough]),
        "confidence_gap_skipped": mean(~enough),
        "overconfidence": mean(stated[others] - other_hits[others] / (rows[others] - 1)),
        "overconfidence_skipped": mean(~others),
    }
