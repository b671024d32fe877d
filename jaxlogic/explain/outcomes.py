"""Rules' predictions in the user's labels or units, for classification and for regression."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from jaxlogic.atoms.bits import in_order
from jaxlogic.counting.book import rule_key
from jaxlogic.counting.counter import moments_under
from jaxlogic.data.targets import Target
from jaxlogic.explain.counted import LOW_SUFFICIENCY, SPANS_DECISION, CountedRule
from jaxlogic.explain.intervals import mean_interval
from jaxlogic.explain.metrics import Metrics, prediction_scores, regression_scores
from jaxlogic.explain.weakness import says_too_little
from jaxlogic.functional import wilson_interval
from jaxlogic.functional.ties import decide
from jaxlogic.inference.held_out import agreement, confidence_figures, count_under
from jaxlogic.inference.predictor import Choices, Predictor


@dataclass(frozen=True)
class _Outcomes:
    predictor: Predictor

    @property
    def target(self) -> Target:
        """What is predicted."""
        return self.predictor.fitted.target

    @property
    def estimated(self) -> bool:
        """Whether predictions come from the estimator, and not from the counts."""
        return self.predictor.fitted.settings.probabilities == "estimated"

    def _records(
        self, rules: np.ndarray, unsure: np.ndarray, **columns: list[Any]
    ) -> list[CountedRule]:
        """The records of rules, given a list of values for each field that depends on the task."""
        pool = self.predictor.fitted.pool
        hidden = tuple(self.predictor.fitted.hidden)
        sufficiency = self.predictor.sufficiency(rules)
        columns["sufficiency"] = _optional(sufficiency)
        if book := self.predictor.book:
            columns["rule_id"] = [book.by_rule.get(rule_key(rule)) for rule in rules]
            columns["reached"] = (rules.max(axis=1) >= pool.width).tolist()
        if self.estimated:
            columns["estimated_support"] = self.predictor.estimate(rules)[1].tolist()
        flags = zip(says_too_little(self.predictor, rules).tolist(), unsure.tolist(), strict=True)
        columns["weak"] = [
            tuple(compress((LOW_SUFFICIENCY, SPANS_DECISION), pair)) for pair in flags
        ]
        return [
            CountedRule(
                atoms=pool.rule(rule),
                hidden=hidden,
                _bands=pool.bands,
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

    def stated(self, rules: np.ndarray) -> np.ndarray:
        """Each rule's class probabilities."""
        return self.predictor.stated(rules)

    def _weighted(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities * np.array(self.target.class_weights or 1.0)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The index of each line's predicted class."""
        return decide(probabilities, self.predictor.fitted.class_weights)

    def predictions(self, stated: np.ndarray) -> np.ndarray:
        """The labels that go with stated probabilities."""
        return self.target.labels[self.decide(stated)]

    def by_label(self, values: np.ndarray) -> list[dict[object, float]]:
        """Each line of `[..., classes]` values as a mapping."""
        return [dict(zip(self.target.classes, line, strict=True)) for line in values.tolist()]

    def count(self, rules: np.ndarray) -> list[CountedRule]:
        """The records of rules."""
        counts = self.predictor.counter.counts(rules)
        probabilities = self.stated(rules)
        supports, decisions = counts.sum(axis=1), self.decide(probabilities)
        predicted = (np.arange(len(rules)), decisions)
        copies = self.predictor.fitted.tuning.copies
        low, high = wilson_interval(counts / copies, supports[:, None] / copies)
        rivals = self._weighted(high)
        rivals[predicted] = 0
        thresholds = None
        if weights := self.target.class_weights:
            inverse = 1 / np.array([weights])
            (thresholds,) = self.by_label(inverse / inverse.sum())
        return self._records(
            rules,
            self._weighted(low)[predicted] < rivals.max(axis=1),
            prediction=[self.target.classes[decision] for decision in decisions],
            probabilities=self.by_label(probabilities),
            support=supports.tolist(),
            counts=self.by_label(counts),
            interval=list(zip(low[predicted].tolist(), high[predicted].tolist(), strict=True)),
            thresholds=[thresholds] * len(rules),
        )

    def scores(self, choices: Choices, truth: np.ndarray, targets: np.ndarray) -> Metrics:
        """The metrics that need the targets."""
        rules, given, beliefs, _ = choices
        probabilities = self.stated(rules)
        decisions = self.decide(probabilities)
        backbone = prediction_scores(targets, beliefs, self.decide(beliefs))
        return {
            **prediction_scores(targets, probabilities[given], decisions[given]),
            **{f"backbone_{name}": value for name, value in backbone.items()},
            "agreement": agreement(choices, truth, decisions),
            **confidence_figures(choices, truth, targets, probabilities, decisions),
        }

    def track_record(
        self, choices: Choices, truth: np.ndarray, targets: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Each rule's record on labelled rows."""
        rules, given = choices.rules, choices.given
        decisions = self.decide(self.stated(rules))
        counts = count_under(truth, targets, self.target.outputs, rules)
        right = np.bincount(given, decisions[given] == targets, len(rules))
        return {
            "under": counts.sum(axis=1),
            "observed": _ratio(counts[np.arange(len(rules)), decisions], counts.sum(axis=1)),
            "accuracy": _ratio(right, np.bincount(given, minlength=len(rules))),
        }


class Numbers(_Outcomes):
    """The outcomes of a regressor. Inside the model, targets are standardised."""

    def stated(self, rules: np.ndarray) -> np.ndarray:
        """Each rule's predicted value, `[rules, 1]`."""
        return self.target.in_units(self.predictor.stated(rules))

    def predictions(self, stated: np.ndarray) -> np.ndarray:
        """The stated values as a vector."""
        return stated[:, 0]

    def spreads(self, rules: np.ndarray) -> np.ndarray:
        """The standard deviation of the training targets under each rule; NaN if there are none."""
        rows, _, variances = self.predictor.counter.moments(rules).T
        return np.where(rows > 0, self.target.unit * np.sqrt(variances), np.nan)

    def count(self, rules: np.ndarray) -> list[CountedRule]:
        """The records of rules."""
        rows, centred, _ = self.predictor.counter.moments(rules).T
        means = np.where(rows > 0, self.target.in_units(centred), np.nan)
        spreads = self.spreads(rules)
        fitted = self.predictor.fitted
        bounds = (
            self.target.in_units(fitted.index.target_range)
            if fitted.settings.intervals == "bounded"
            else None
        )
        ends = zip(
            *mean_interval(rows / fitted.tuning.copies, means, spreads, bounds).tolist(),
            strict=True,
        )
        return self._records(
            rules,
            np.zeros(len(rules), bool),
            prediction=self.stated(rules)[:, 0].tolist(),
            mean=_optional(means),
            spread=_optional(spreads),
            support=rows.astype(int).tolist(),
            interval=[pair if count > 1 else None for pair, count in zip(ends, rows, strict=True)],
        )

    def scores(self, choices: Choices, truth: np.ndarray, targets: np.ndarray) -> Metrics:
        """The metrics that need the targets."""
        rules, given, beliefs, _ = choices
        scores = regression_scores(targets, self.stated(rules)[given, 0])
        backbone = regression_scores(targets, self.target.in_units(beliefs[:, 0]))
        spread = np.sqrt(np.square(np.nan_to_num(self.spreads(rules)[given])).mean())
        return {
            **scores,
            **{f"backbone_{name}": value for name, value in backbone.items()},
            "spread_ratio": float(scores["rmse"] / spread) if spread else None,
        }

    def track_record(
        self, choices: Choices, truth: np.ndarray, targets: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Each rule's record on labelled rows."""
        rules, given = choices.rules, choices.given
        rows, means, variances = moments_under(in_order(truth), targets, rules).T
        errors = np.bincount(given, np.square(self.stated(rules)[given, 0] - targets), len(rules))
        return {
            "under": rows.astype(int),
            "observed": np.where(rows > 0, means, np.nan),
            "observed_spread": np.where(rows > 0, np.sqrt(variances), np.nan),
            "rmse": np.sqrt(_ratio(errors, np.bincount(given, minlength=len(rules)))),
        }


Outcomes = Classes | Numbers


def outcomes_of(predictor: Predictor) -> Outcomes:
    """The outcomes of a fitted model."""
    return Classes(predictor) if predictor.fitted.target.classes else Numbers(predictor)
