"""Predictions from the top rules of the generator's beam: `sum_a p(a|x) exp(-cost) p(y|a)`."""

import numbers
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from jaxlogic.data.table import Table
from jaxlogic.errors import InputError
from jaxlogic.explain.counted import CountedRule
from jaxlogic.explain.outcomes import Classes, Outcomes

MOST_RULES = 64


class Mixture(NamedTuple):
    """The top rules of each row, and their weighted prediction in `stated`.

    `rules` holds the distinct rules. `given` is `[rows, top]`, and indexes them in order of
    decreasing weight. `weights` has the same shape.
    """

    rules: np.ndarray
    given: np.ndarray
    weights: np.ndarray
    stated: np.ndarray

    def explained(
        self, outcomes: Outcomes
    ) -> tuple[list[CountedRule], np.ndarray, dict[str, Sequence[object]]]:
        """Returns the rules' records, each row's top rule, and the per-row fields of the mixture."""
        records = outcomes.count(self.rules)
        mixtures = [
            [(weight, records[at]) for at, weight in zip(given, weights, strict=True) if weight > 0]
            for given, weights in zip(self.given.tolist(), self.weights.tolist(), strict=True)
        ]
        extras: dict[str, Sequence[object]] = {
            "mixture": mixtures,
            "prediction": outcomes.predictions(self.stated).tolist(),
        }
        if isinstance(outcomes, Classes):
            extras["probabilities"] = outcomes.by_label(self.stated)
        return records, self.given[:, 0], extras


def mix(outcomes: Outcomes, table: Table, top: int) -> Mixture:
    """Weighs each row's `top` rules. Proposals that prune to one rule pool their weight."""
    if not isinstance(top, numbers.Integral) or not 1 <= top <= MOST_RULES:
        raise InputError(f"top must be a whole number from 1 to {MOST_RULES}, not {top!r}.")
    rules, given, scores = outcomes.predictor.alternatives(outcomes.predictor.encode(table), top)
    same = given[:, :, None] == given[:, None, :]
    shares = softmax(scores.astype(np.float64), axis=1) if len(scores) else scores
    pooled = np.where(
        np.tril(same, -1).any(axis=2), 0, np.where(same, shares[:, None, :], 0).sum(axis=2)
    )
    order = np.argsort(-pooled, axis=1, kind="stable")[:, :top]
    given, weights = (np.take_along_axis(values, order, axis=1) for values in (given, pooled))
    weights /= weights.sum(axis=1, keepdims=True)
    return Mixture(
        rules, given, weights, (outcomes.stated(rules)[given] * weights[..., None]).sum(axis=1)
    )
