"""Validates the target `y`, and records its classes or its scale."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import special
from sklearn.utils.validation import column_or_1d

from jaxlogic.data.frames import ColumnLike
from jaxlogic.data.table import MAX_CLASSES, Label, Name, plain
from jaxlogic.deviances import SQUARED_ERROR, Deviance, LossName
from jaxlogic.errors import InputError, listing, unknown_name

Task = Literal["classification", "regression"]
ClassWeight = str | Mapping[Any, float] | None
# Amounts span orders of magnitude if a twentieth of them are this many times smaller than the mean.
# Where that many are zero, as claims are, their size is mostly noise, and a relative loss is unsteady.
_WIDE_RATIO = 25


@dataclass(frozen=True, kw_only=True)
class Target:
    """The predicted column. Inside a model, classes are indices and numbers are standardised.

    A number is standardised as `(y - origin) / unit`. Amounts keep their origin at zero.

    Attributes:
        name: The column's name, if `y` had one.
        classes: The labels as plain values, sorted; empty in regression.
        dtype: The NumPy type in which the labels were given.
        class_weights: Multiplied into probabilities to reach a decision.
        balanced: Whether those weights came from `class_weight="balanced"`.
        mean: The mean of a numeric target.
        scale: Its standard deviation, or 1 if the target is constant.
        deviance: The loss of a numeric target.
        amount_unit: For amounts, the unit in which predicting the mean has a loss of 1, as it has for
            squared error in standard deviations.
    """

    name: Name | None = None
    classes: tuple[Label, ...] = ()
    dtype: str = "O"
    class_weights: tuple[float, ...] | None = None
    balanced: bool = False
    mean: float = 0.0
    scale: float = 1.0
    deviance: Deviance = SQUARED_ERROR
    amount_unit: float | None = None

    @property
    def origin(self) -> float:
        """The value that is standardised to 0."""
        return 0.0 if self.deviance.is_for_amounts else self.mean

    @property
    def unit(self) -> float:
        """The difference that is standardised to 1."""
        return self.amount_unit or self.scale

    @property
    def centre(self) -> float:
        """The standardised mean."""
        return (self.mean - self.origin) / self.unit

    def sizes(self, beliefs: np.ndarray) -> np.ndarray:
        """What each belief adds to a total: a probability, or a number's distance from zero."""
        return np.abs(beliefs + self.origin / self.unit)

    @property
    def task(self) -> Task:
        """Whether classes or numbers are predicted."""
        return "classification" if self.classes else "regression"

    @property
    def outputs(self) -> int:
        """The number of model outputs: one for each class, or one in regression."""
        return len(self.classes) or 1

    @property
    def labels(self) -> np.ndarray:
        """The classes, in the type that they were given in."""
        return np.array(self.classes, dtype=self.dtype)

    @property
    def decision_weights(self) -> np.ndarray:
        """What multiplies the class probabilities before the largest is picked."""
        return np.array(self.class_weights or [1.0] * self.outputs)

    def outcomes(self, targets: np.ndarray) -> np.ndarray:
        """Targets in the form of predictions, `[rows, outputs]`: one-hot classes, or a column of numbers."""
        return targets[:, None] == np.arange(self.outputs) if self.classes else targets[:, None]

    def mean_outcome(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each class's share of the rows, or their mean target, as `[outputs]`."""
        if self.classes:
            return np.bincount(targets, weights, self.outputs) / weights.sum(dtype=np.float64)
        return np.average(targets, weights=weights, keepdims=True)

    def distance(self, beliefs: np.ndarray, figures: np.ndarray) -> np.ndarray:
        """How far each figure is from a belief: the KL divergence, or the deviance."""
        if self.classes:
            return special.rel_entr(beliefs, figures.clip(1e-12)).sum(axis=1)
        return self.deviance(beliefs, figures)[:, 0]

    def loss(self, predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
        """The mean log loss of class probabilities, or the mean deviance of numbers."""
        if self.classes:
            losses = -np.log(predictions[np.arange(len(targets)), targets].clip(1e-12))
        else:
            losses = self.deviance(targets, predictions[:, 0])
        return float(np.average(losses, weights=weights))

    def misfit(self, loss: float) -> float:
        """The negative log likelihood of a row, given the mean `loss`. A number's noise is unknown."""
        return loss if self.classes else np.log(loss + 1e-12) / 2

    def link(self, beliefs: Any) -> Any:
        """The scale on which beliefs are blended and calibrated: logits, or an amount's logarithm."""
        if self.classes or self.deviance.is_for_amounts:
            return beliefs.__array_namespace__().log(beliefs.clip(1e-12))
        return beliefs

    def unlink(self, logits: Any) -> Any:
        """Undoes `link`, in NumPy or in JAX."""
        exp = logits.__array_namespace__().exp
        if not self.classes:
            return exp(logits) if self.deviance.is_for_amounts else logits
        odds = exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def read(self, y: np.ndarray) -> np.ndarray:
        """Labels as class indices, or a numeric target as floats in its own units."""
        if not self.classes:
            return _as_numbers(y)
        given, distinct = pd.factorize(y)
        codes = pd.Index(self.labels, dtype=object).get_indexer(pd.Index(distinct, dtype=object))
        if (codes < 0).any():
            raise InputError(
                f"The labels {listing(map(plain, distinct[codes < 0]))} are not among the model's "
                f"classes, {listing(self.classes)}. Correct them, or leave those rows out."
            )
        return codes.astype(np.int32)[given]

    def encode(self, y: np.ndarray) -> np.ndarray:
        """What the networks learn: class indices, or standardised float64 values."""
        return self.read(y) if self.classes else (self.read(y) - self.origin) / self.unit

    def in_units(self, standardised: np.ndarray) -> np.ndarray:
        """Undoes the standardising of a numeric target. Probabilities stay as they are."""
        values = self.origin + self.unit * standardised.astype(np.float64)
        # Remove rounding error, so that a target of exactly 0 comes back as 0.
        return np.where(np.abs(values) < 1e-12 * abs(self.mean), 0.0, values)


def as_targets(
    y: ColumnLike | None, rows: int, owner: str, kept: np.ndarray | None = None
) -> np.ndarray:
    """Converts `y` to a 1D array with one value per row. Raises on missing or infinite values.

    If `kept` is given, only the rows at those positions are checked and returned.
    """
    if y is None:
        raise InputError(f"{owner} requires y to be passed, but the target y is None.")
    values = np.asarray(y)
    if values.ndim == 1 and isinstance(y, list | tuple) and values.dtype.kind == "U":
        values = values if all(isinstance(label, str) for label in y) else np.array(y, object)
    values = column_or_1d(values, warn=True)
    if len(values) != rows:
        raise InputError(
            f"Found inconsistent numbers of samples: X has {rows:,} rows, and y has "
            f"{len(values):,}. Pass one target for each row."
        )
    if not rows:
        raise InputError("X has 0 sample(s). Pass at least one row.")
    values = values if kept is None else values[kept]
    if gaps := int(pd.isna(values).sum()):
        raise InputError(f"y is missing (NaN) in {gaps:,} row(s). Leave those rows out of X and y.")
    if values.dtype == object and not isinstance(values[0], str):
        values = pd.Series(values, dtype=object).infer_objects().to_numpy()
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise InputError("y contains infinity. Leave those rows out of X and y.")
    return values


def name_of(y: object) -> Name | None:
    """The name of a Series if it is a string or an integer, which can be saved; otherwise None."""
    name = getattr(y, "name", None)
    return name if isinstance(name, str | int) else None


def _suitable_loss(values: np.ndarray, mean: float, spread: float) -> LossName:
    """Squared error, unless the values are amounts of very different sizes."""
    if values.min() < 0 or np.isin(values, [values.min(), values.max()]).all():
        return "squared"
    if 0 < np.quantile(values, 0.05) < mean / _WIDE_RATIO:
        return "tweedie"
    return "poisson" if spread > mean else "squared"


def _numeric_target(
    values: np.ndarray,
    weights: np.ndarray,
    name: Name | None,
    loss: LossName | Literal["auto"],
) -> Target:
    mean = float(np.average(values, weights=weights))
    spread = float(np.sqrt(np.average(np.square(values - mean), weights=weights))) or 1.0
    deviance = Deviance(_suitable_loss(values, mean, spread) if loss == "auto" else loss)
    if not deviance.is_for_amounts:
        return Target(name=name, mean=mean, scale=spread)
    if values.min() < 0 or mean == 0 or (deviance.name == "gamma" and values.min() == 0):
        needed = "above 0" if deviance.name == "gamma" else "of 0 or more, and not all 0"
        raise InputError(
            f"The loss {deviance.name!r} needs targets {needed}, but the least is {values.min():g}. "
            "Leave `loss` at 'auto'."
        )
    # The Gamma deviance is the same in any unit.
    loss_of_mean = float(np.average(deviance(values / mean, np.ones(1)), weights=weights)) or 1.0
    unit = mean if deviance.name == "gamma" else mean * loss_of_mean ** (1 / (2 - deviance.power))
    return Target(name=name, mean=mean, scale=spread, deviance=deviance, amount_unit=unit)


def learn_target(
    y: np.ndarray,
    task: Task | None,
    name: Name | None,
    class_weight: ClassWeight,
    loss: LossName | Literal["auto"],
    weights: np.ndarray,
) -> Target:
    """Finds the classes, or the mean and scale, of targets that have passed `as_targets`.

    If `task` is None, it is regression when any target is a non-integer number.
    """
    if task not in (None, "classification", "regression"):
        raise unknown_name("task", task, ["classification", "regression"])
    has_fractions = y.dtype.kind == "f" and (y != np.round(y)).any()
    if task == "regression" or (task is None and has_fractions):
        return _numeric_target(_as_numbers(y), weights, name, loss)
    if has_fractions:
        raise InputError(
            "Unknown label type: continuous. Use RuleRegressor for numbers, or pass the "
            "classes as strings."
        )
    if y.dtype.kind not in "biufU" and pd.api.types.infer_dtype(y) != "string":
        types = {type(label).__name__ for label in y}
        raise InputError(
            f"Unknown label type: y holds {listing(sorted(types))}. Pass all strings or all numbers."
        )
    codes, distinct = pd.factorize(y, sort=True)
    classes = tuple(plain(label) for label in np.asarray(distinct, y.dtype))
    if len(classes) == 1:
        raise InputError(f"y has one class, {classes[0]!r}. Pass rows of at least two.")
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. Check that it "
            "is the target column, merge rare classes, or use RuleRegressor for numbers."
        )
    return Target(
        name=name,
        classes=classes,
        dtype=y.dtype.str,
        class_weights=_class_weights(class_weight, classes, np.bincount(codes, weights)),
        balanced=class_weight == "balanced",
    )


def _class_weights(
    given: ClassWeight, classes: tuple[Label, ...], counts: np.ndarray
) -> tuple[float, ...] | None:
    if given is None:
        return None
    if given == "balanced":
        return tuple((counts.mean() / counts).tolist())
    if not isinstance(given, Mapping):
        raise InputError(f"class_weight must be 'balanced' or {{label: weight}}, not {given!r}.")
    for label, weight in given.items():
        if label not in classes:
            raise unknown_name("class in class_weight", label, classes)
        if not (isinstance(plain(weight), int | float) and 0 < weight < np.inf):
            raise InputError(f"The class_weight of {label!r} must be above 0, not {weight!r}.")
    return tuple(float(given.get(label, 1)) for label in classes)


def _as_numbers(y: np.ndarray) -> np.ndarray:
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
