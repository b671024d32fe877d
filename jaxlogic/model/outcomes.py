"""What rules predict, in the user's labels or units: all in which classes and numbers differ."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from jaxlogic.atoms.bits import in_order
from jaxlogic.data.table import plain
from jaxlogic.errors import InputError, listing
from jaxlogic.functional import shrink_mean, smooth_counts, wilson_interval
from jaxlogic.metrics import Metrics, Verdicts, count_under, prediction_scores, regression_scores
from jaxlogic.model.counted import LOW_SUFFICIENCY, SPANS_DECISION, WEAK_SUFFICIENCY, CountedRule
from jaxlogic.model.steering import hidden_names
from jaxlogic.selection.census import moments_under
from jaxlogic.training.fitted import Choices, Fitted


@dataclass(frozen=True)
class _Outcomes:
    fitted: Fitted
    target: dict[str, Any]

    @property
    def estimated(self) -> bool:
        """Whether predictions come from the estimator, and not from the counts."""
        return self.fitted.settings.probabilities == "estimated"

    def _records(
        self, rules: np.ndarray, unsure: np.ndarray, **columns: list[Any]
    ) -> list[CountedRule]:
        fitted, hidden = self.fitted, tuple(hidden_names(self.fitted))
        sufficiency = fitted.sufficiency(rules)
        columns["sufficiency"] = _optional(sufficiency)
        if self.estimated:
            columns["estimated_support"] = fitted.estimate(rules)[1].tolist()
        flags = zip((sufficiency < WEAK_SUFFICIENCY).tolist(), unsure.tolist(), strict=True)
        columns["weak"] = [
            (LOW_SUFFICIENCY,) * low + (SPANS_DECISION,) * spans for low, spans in flags
        ]
        return [
            CountedRule(
                atoms=fitted.pool.rule(rule),
                hidden=hidden,
                **dict(zip(columns, values, strict=True)),
            )
            for rule, *values in zip(rules.tolist(), *columns.values(), strict=True)
        ]


def _optional(values: np.ndarray) -> list[float | None]:
    return [None if value != value else value for value in values.tolist()]


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.where(bottom > 0, top / np.maximum(bottom, 1), np.nan)


class Classes(_Outcomes):
    """The outcomes of a classifier."""

    @property
    def labels(self) -> np.ndarray:
        """The classes, in the type that they were given in."""
        return np.array(self.target["classes"], dtype=self.target["dtype"])

    def stated(self, rules: np.ndarray) -> np.ndarray:
        """Each rule's class probabilities."""
        if self.estimated:
            return self.fitted.estimate(rules)[0]
        return smooth_counts(self.fitted.census.counts(rules), self.fitted.tuning.beta)

    def _weighted(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities * np.array(self.fitted.tuning.class_weights or 1.0)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The index of each line's predicted class."""
        return self._weighted(probabilities).argmax(axis=1)

    def predictions(self, stated: np.ndarray) -> np.ndarray:
        """The labels that go with stated probabilities."""
        return self.labels[self.decide(stated)]

    def by_label(self, values: np.ndarray) -> list[dict[Any, Any]]:
        """Each line of `[..., classes]` values as a mapping."""
        return [dict(zip(self.target["classes"], line, strict=True)) for line in values.tolist()]

    def count(self, rules: np.ndarray) -> list[CountedRule]:
        """The records of rules."""
        counts, probabilities = self.fitted.census.counts(rules), self.stated(rules)
        supports, decisions = counts.sum(axis=1), self.decide(probabilities)
        own = np.arange(len(rules)), decisions
        low, high = wilson_interval(counts, supports[:, None])
        rivals = self._weighted(high)
        rivals[own] = 0
        thresholds = None
        if weights := self.fitted.tuning.class_weights:
            inverse = 1 / np.array([weights])
            (thresholds,) = self.by_label(inverse / inverse.sum())
        return self._records(
            rules,
            self._weighted(low)[own] < rivals.max(axis=1),
            prediction=[self.target["classes"][decision] for decision in decisions],
            probabilities=self.by_label(probabilities),
            support=supports.tolist(),
            counts=self.by_label(counts),
            interval=list(zip(low[own].tolist(), high[own].tolist(), strict=True)),
            thresholds=[thresholds] * len(rules),
        )

    def encode(self, y: np.ndarray) -> np.ndarray:
        """Class indices of labels."""
        codes = pd.Index(self.labels, dtype=object).get_indexer(pd.Index(y, dtype=object))
        if (codes < 0).any():
            raise InputError(
                f"The labels {listing(map(plain, pd.unique(y[codes < 0])))} are not among the "
                f"model's classes, {listing(self.target['classes'])}. Correct them, or leave "
                "those rows out."
            )
        return codes.astype(np.int32)

    def scores(self, choices: Choices, truth: np.ndarray, targets: np.ndarray) -> Metrics:
        """The metrics that need the targets."""
        rules, given, beliefs = choices
        probabilities = self.stated(rules)
        decisions = self.decide(probabilities)
        verdicts = Verdicts(truth, rules, given, probabilities, decisions)
        backbone = prediction_scores(targets, beliefs, self.decide(beliefs))
        return {
            **prediction_scores(targets, probabilities[given], decisions[given]),
            **{f"backbone_{name}": value for name, value in backbone.items()},
            **verdicts.agreement(),
            **verdicts.calibration(targets),
        }

    def track_record(
        self, choices: Choices, truth: np.ndarray, targets: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Each rule's record on labelled rows."""
        rules, given, _ = choices
        decisions = self.decide(self.stated(rules))
        counts = count_under(truth, targets, len(self.labels), rules)
        right = np.bincount(given, decisions[given] == targets, len(rules))
        return {
            "under": counts.sum(axis=1),
            "observed": _ratio(counts[np.arange(len(rules)), decisions], counts.sum(axis=1)),
            "accuracy": _ratio(right, np.bincount(given, minlength=len(rules))),
        }


class Numbers(_Outcomes):
    """The outcomes of a regressor. Inside the model, targets are standardised."""

    def in_units(self, standardised: np.ndarray) -> np.ndarray:
        """Undoes the standardising."""
        return self.target["mean"] + self.target["scale"] * standardised.astype(np.float64)

    def stated(self, rules: np.ndarray) -> np.ndarray:
        """Each rule's predicted value, `[rules, 1]`."""
        if self.estimated:
            return self.in_units(self.fitted.estimate(rules)[0])
        rows, means, _ = self.fitted.census.moments(rules).T
        return self.in_units(shrink_mean(means, rows, self.fitted.tuning.beta))[:, None]

    def predictions(self, stated: np.ndarray) -> np.ndarray:
        """The stated values as a vector."""
        return stated[:, 0]

    def _spreads(self, rules: np.ndarray) -> np.ndarray:
        rows, _, variances = self.fitted.census.moments(rules).T
        return np.where(rows > 0, self.target["scale"] * np.sqrt(variances), np.nan)

    def count(self, rules: np.ndarray) -> list[CountedRule]:
        """The records of rules."""
        rows, centred, _ = self.fitted.census.moments(rules).T
        means, spreads = np.where(rows > 0, self.in_units(centred), np.nan), self._spreads(rules)
        freedom = np.maximum(rows - 1, 1)
        halves = stats.t.ppf(0.975, freedom) * spreads / np.sqrt(freedom)
        ends = zip((means - halves).tolist(), (means + halves).tolist(), strict=True)
        return self._records(
            rules,
            np.zeros(len(rules), bool),
            prediction=self.stated(rules)[:, 0].tolist(),
            mean=_optional(means),
            spread=_optional(spreads),
            support=rows.astype(int).tolist(),
            interval=[pair if count > 1 else None for pair, count in zip(ends, rows, strict=True)],
        )

    def encode(self, y: np.ndarray) -> np.ndarray:
        """The targets as floats."""
        return as_numbers(y)

    def scores(self, choices: Choices, truth: np.ndarray, targets: np.ndarray) -> Metrics:
        """The metrics that need the targets."""
        rules, given, beliefs = choices
        scores = regression_scores(targets, self.stated(rules)[given, 0])
        backbone = regression_scores(targets, self.in_units(beliefs[:, 0]))
        spread = np.sqrt(np.square(np.nan_to_num(self._spreads(rules)[given])).mean())
        return {
            **scores,
            **{f"backbone_{name}": value for name, value in backbone.items()},
            "spread_ratio": float(scores["rmse"] / spread) if spread else None,
        }

    def track_record(
        self, choices: Choices, truth: np.ndarray, targets: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Each rule's record on labelled rows."""
        rules, given, _ = choices
        rows, means, variances = moments_under(in_order(truth), targets, rules).T
        errors = np.bincount(given, np.square(self.stated(rules)[given, 0] - targets), len(rules))
        return {
            "under": rows.astype(int),
            "observed": np.where(rows > 0, means, np.nan),
            "observed_spread": np.where(rows > 0, np.sqrt(variances), np.nan),
            "rmse": np.sqrt(_ratio(errors, np.bincount(given, minlength=len(rules)))),
        }


Outcomes = Classes | Numbers


def as_numbers(y: np.ndarray) -> np.ndarray:
    """A regression's targets as finite floats."""
    try:
        numbers = y.astype(np.float64) if y.dtype.kind in "biufOU" else None
    except (TypeError, ValueError):
        numbers = None
    if numbers is None or not np.isfinite(numbers).all():
        raise InputError(
            f"Unknown label type: y must hold numbers, but has {listing(map(plain, pd.unique(y)[:4]))}. "
            "Convert it, or use RuleClassifier (--task classification) for labels."
        )
    return numbers


def learned_outcomes(fitted: Fitted, target: dict[str, Any]) -> Outcomes:
    """The outcomes of a fitted model."""
    return (Numbers if target["task"] == "regression" else Classes)(fitted, target)
