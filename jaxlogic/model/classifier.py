"""The classifier."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin

from jaxlogic.data.table import Name, Table, plain
from jaxlogic.errors import InputError, listing, unknown_name
from jaxlogic.functional import smooth_counts, wilson_interval
from jaxlogic.metrics import Metrics, Verdicts, prediction_scores
from jaxlogic.model.base import RuleModel
from jaxlogic.model.explanations import CountedRule
from jaxlogic.training.fitted import Choices, Fitted
from jaxlogic.training.pipeline import Task

MAX_CLASSES = 1000


class RuleClassifier(ClassifierMixin, RuleModel):
    """Predicts each row's class from the training record of one short rule that is true of it.

    Args:
        max_length: The most atoms in a rule.
        min_support: The fewest training rows that a rule may cover. `"auto"` is 30, and less
            on small data.
        selector: `"generator"`, a network that proposes rules, or `"search"`, which counts every
            candidate: quicker to fit, slower to predict.
        text_columns: The columns of free text. Undeclared ones are detected, with a warning.
        random_state: The seed.
        backbone: A BERT or RoBERTa model for the text, by hub name or folder. The default is a bag
            of words that needs no download.
        class_weight: `"balanced"` or `{label: weight}`. It moves the decision, never the counts
            or the probabilities.
        settings: Further settings by name, such as `{"prior.gamma": 0.3}`; see docs/settings.md.
        verbose: Whether to show progress bars.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
        atoms_: The atoms that rules are made of.
        column_kinds_: The kind that each used column was given.
        left_out_: The other columns, each with the reason.
        min_support_: The minimum support in force.
        beta_: The smoothing in `(count + beta) / (support + classes * beta)`.
    """

    def __init__(
        self,
        max_length: int = 4,
        min_support: int | str = "auto",
        selector: str = "generator",
        text_columns: Sequence[Name] | Name | None = None,
        random_state: Any = 0,
        *,
        backbone: Any = None,
        class_weight: str | Mapping[Any, float] | None = None,
        settings: Mapping[str, Any] | None = None,
        verbose: bool = False,
    ) -> None:
        self.max_length = max_length
        self.min_support = min_support
        self.selector = selector
        self.text_columns = text_columns
        self.random_state = random_state
        self.backbone = backbone
        self.class_weight = class_weight
        self.settings = settings
        self.verbose = verbose

    def _learn_targets(self, y: np.ndarray) -> tuple[Task, dict[str, Any]]:
        if y.dtype.kind == "f" and (y != np.round(y)).any():
            raise InputError(
                "Unknown label type: continuous. Use RuleRegressor for numbers, or pass the "
                "classes as strings."
            )
        if y.dtype.kind not in "biufU" and pd.api.types.infer_dtype(y) != "string":
            types = {type(label).__name__ for label in y}
            raise InputError(
                f"Unknown label type: y holds {listing(sorted(types))}. Pass all strings or all "
                "numbers."
            )
        codes, classes = pd.factorize(y, sort=True)
        classes = np.asarray(classes, y.dtype)
        if len(classes) == 1:
            raise InputError(f"y has one class, {plain(classes[0])!r}. Pass rows of at least two.")
        if len(classes) > MAX_CLASSES:
            raise InputError(
                f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. Check that it "
                "is the target column, merge rare classes, or use RuleRegressor for numbers."
            )
        labels = [plain(label) for label in classes]
        weights = self._class_weights(labels, np.bincount(codes))
        target: dict[str, Any] = {
            "task": "classification",
            "classes": labels,
            "dtype": classes.dtype.str,
        }
        target["class_weight"] = "balanced" if self.class_weight == "balanced" else weights
        return Task(codes.astype(np.int32), len(classes), weights), target

    def _class_weights(self, labels: list[Any], counts: np.ndarray) -> tuple[float, ...] | None:
        given = self.class_weight
        if given is None:
            return None
        if given == "balanced":
            return tuple((counts.mean() / counts).tolist())
        if not isinstance(given, Mapping):
            raise InputError(
                f"class_weight must be 'balanced' or {{label: weight}}, not {given!r}."
            )
        for label, weight in given.items():
            if label not in labels:
                raise unknown_name("class in class_weight", label, labels)
            if not (isinstance(plain(weight), int | float) and 0 < weight < np.inf):
                raise InputError(f"The class_weight of {label!r} must be above 0, not {weight!r}.")
        return tuple(float(given.get(label, 1)) for label in labels)

    @classmethod
    def _saved_arguments(cls, target: dict[str, Any]) -> dict[str, Any]:
        weight = target["class_weight"]
        if isinstance(weight, list):
            weight = dict(zip(target["classes"], weight, strict=True))
        return {"class_weight": weight}

    def _adopt(self, fitted: Fitted, target: dict[str, Any]) -> Self:
        self.classes_ = np.array(target["classes"], dtype=target["dtype"])
        return super()._adopt(fitted, target)

    def _decide(self, probabilities: np.ndarray) -> np.ndarray:
        return (probabilities * np.array(self._fitted.tuning.class_weights or 1.0)).argmax(axis=1)

    def _probabilities(self, rules: np.ndarray) -> np.ndarray:
        return smooth_counts(self._fitted.census.counts(rules), self.beta_)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's class probabilities: its rule's smoothed counts, `[rows, classes]`."""
        rules, given, _ = self._choose(X)
        return self._probabilities(rules)[given]

    def predict(self, X: Any) -> np.ndarray:
        """Each row's label."""
        decisions = self._decide(self.predict_proba(X))
        return self.classes_[decisions]

    def backbone_proba(self, X: Any) -> np.ndarray:
        """The network's own class probabilities, for audits. No prediction uses them directly."""
        table = self._table(X)
        beliefs = self._fitted.beliefs(table).astype(np.float64)
        return beliefs / beliefs.sum(axis=1, keepdims=True)

    def _count(self, rules: np.ndarray) -> list[CountedRule]:
        fitted, labels = self._fitted, self._target["classes"]
        counts, probabilities = fitted.census.counts(rules), self._probabilities(rules)
        decisions, supports = self._decide(probabilities), counts.sum(axis=1)
        intervals = np.column_stack(
            wilson_interval(counts[np.arange(len(rules)), decisions], supports)
        )
        sufficiency = fitted.census.sufficiency(rules)
        thresholds = None
        if fitted.tuning.class_weights:
            inverse = 1 / np.array(fitted.tuning.class_weights)
            thresholds = dict(zip(labels, (inverse / inverse.sum()).tolist(), strict=True))
        return [
            CountedRule(
                fitted.pool.rule(rule),
                labels[decisions[at]],
                dict(zip(labels, probabilities[at].tolist(), strict=True)),
                int(supports[at]),
                dict(zip(labels, counts[at].tolist(), strict=True)),
                tuple(intervals[at].tolist()),
                float(sufficiency[at]),
                thresholds,
            )
            for at, rule in enumerate(rules.tolist())
        ]

    def _encode(self, y: np.ndarray) -> np.ndarray:
        """Class indices of labels."""
        codes = pd.Index(self.classes_, dtype=object).get_indexer(pd.Index(y, dtype=object))
        if (codes < 0).any():
            raise InputError(
                f"The labels {listing(map(plain, pd.unique(y[codes < 0])))} are not among the "
                f"model's classes, {listing(self._target['classes'])}. Correct them, or leave "
                "those rows out."
            )
        return codes.astype(np.int32)

    def _scores(self, table: Table, y: np.ndarray, choices: Choices) -> Metrics:
        rules, given, beliefs = choices
        targets, probabilities = self._encode(y), self._probabilities(rules)
        decisions = self._decide(probabilities)
        verdicts = Verdicts(
            self._fitted.pool.evaluate(table), rules, given, probabilities, decisions
        )
        backbone = prediction_scores(targets, beliefs, self._decide(beliefs))
        return {
            **prediction_scores(targets, probabilities[given], decisions[given]),
            **{f"backbone_{name}": value for name, value in backbone.items()},
            **verdicts.agreement(),
            **verdicts.calibration(targets),
        }
