"""The classifier."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin

from jaxlogic.data.limits import MAX_CLASSES
from jaxlogic.data.table import Name, plain
from jaxlogic.errors import InputError, listing, unknown_name
from jaxlogic.model.base import RuleModel
from jaxlogic.model.outcomes import Classes
from jaxlogic.training.fitted import Fitted
from jaxlogic.training.plan import Task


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
        preset: `"default"`, or `"paper"` for SELOR as its authors trained it.
        backbone: A BERT or RoBERTa model for the text, by hub name or folder, or a
            `CustomBackbone`. The default for text is a bag of words that needs no download.
        atoms: Further atoms, each as text such as `"age >= 65"` or as a `CustomAtom`.
        connectives: Besides AND: any of `"OR"`, `"NOT"`, `"BEFORE"` and your own `Connective`.
        rule_set: Rules as text. The model then chooses among these alone.
        soft_prior: A JAX function from a rule to its further cost; see docs/extending.md.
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
        steering_: What is `banned`, `hidden` and `discouraged`.
    """

    _task = "classification"

    def __init__(
        self,
        max_length: int = 4,
        min_support: int | str = "auto",
        selector: str = "generator",
        text_columns: Sequence[Name] | Name | None = None,
        random_state: Any = 0,
        *,
        preset: str = "default",
        backbone: Any = None,
        atoms: Sequence[Any] | None = None,
        connectives: Sequence[Any] | None = None,
        rule_set: Sequence[str] | None = None,
        soft_prior: Callable[..., Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        verbose: bool = False,
        class_weight: str | Mapping[Any, float] | None = None,
    ) -> None:
        super().__init__(
            max_length,
            min_support,
            selector,
            text_columns,
            random_state,
            preset=preset,
            backbone=backbone,
            atoms=atoms,
            connectives=connectives,
            rule_set=rule_set,
            soft_prior=soft_prior,
            settings=settings,
            verbose=verbose,
        )
        self.class_weight = class_weight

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

    def _adopt(self, fitted: Fitted, target: dict[str, Any]) -> Self:
        self.classes_ = Classes(fitted, target).labels
        return super()._adopt(fitted, target)

    @classmethod
    def _restore(cls, fitted: Fitted, target: dict[str, Any]) -> Self:
        weight = target["class_weight"]
        if isinstance(weight, list):
            weight = dict(zip(target["classes"], weight, strict=True))
        return super()._restore(fitted, target).set_params(class_weight=weight)

    def predict_proba(self, X: Any, *, top: int = 1) -> np.ndarray:
        """Each row's class probabilities, `[rows, classes]`: its rule's smoothed counts.

        With `top` above 1, the weighted mean over so many of the generator's rules.
        """
        return self._stated(X, top)

    def backbone_proba(self, X: Any) -> np.ndarray:
        """The network's own class probabilities, for audits. No prediction uses them directly."""
        table = self._table(X)
        beliefs = self._fitted.beliefs(table).astype(np.float64)
        return beliefs / beliefs.sum(axis=1, keepdims=True)
