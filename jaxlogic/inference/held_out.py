"""Counting rules on other rows than the training ones, to see whether what they state holds."""

from dataclasses import dataclass

import numpy as np

from jaxlogic.atoms.bits import bucket, to_atom_bits
from jaxlogic.functional.kernels import WORD
from jaxlogic.inference.counter import PackedRows

FEWEST_FOR_GAP = 30


def mean(values: np.ndarray) -> float | None:
    """The mean, or None of nothing."""
    return float(np.mean(values)) if len(values) else None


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
    rows = PackedRows(to_atom_bits(truth, slots), np.pad(word_labels, (0, spare)), classes)
    return rows.count(rules, prune=False)[1]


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

    def agreement(self) -> dict[str, float | None]:
        """How far the rows under a rule get that rule's prediction."""
        alike, rows = self._under(self.decisions[self.given])
        return {"agreement": mean(alike / rows)}

    def calibration(self, targets: np.ndarray) -> dict[str, float | None]:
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
