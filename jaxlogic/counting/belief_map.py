"""Calibrating a backbone's beliefs on labelled rows, before any rule is chosen by them.

The map is linear in the logits of classes, in the logarithm of an amount, and in any other number.
"""

from dataclasses import dataclass

import jax
import numpy as np
from scipy.optimize import minimize_scalar

from jaxlogic.data.splits import sample_rows
from jaxlogic.data.targets import Target
from jaxlogic.deviances import SMALLEST_AMOUNT, Deviance
from jaxlogic.functional.losses import prediction_loss
from jaxlogic.functional.ties import AnyArray

# Beliefs whose total is this close to the targets' are left exactly as the backbone gives them.
_CLOSE_ENOUGH = 0.005
# A slope is used only if it gains this much log likelihood, which chance does once in 100,000 fits.
_LEAST_GAIN = 10.0
_SLOPES = 0.05, 8.0
_MOST_SLOPE_VALUES = 1 << 15  # The slope is fitted on a sample of this many rows times outputs.
_MOST_OFFSET_STEPS = 300
_SMALLEST_PROBABILITY = 1e-12


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BeliefMap:
    """`link(belief) * slope + offsets`. The default changes nothing.

    Attributes:
        slope: Below 1 for a backbone that is too sure of itself.
        offsets: One for each output, or none at all if the map changes nothing.
    """

    slope: float = 1.0
    offsets: tuple[float, ...] = ()

    def __call__(self, beliefs: AnyArray, deviance: Deviance) -> AnyArray:
        """The calibrated `[rows, outputs]` beliefs, in NumPy or in JAX."""
        if not self.offsets:
            return beliefs
        arrays = beliefs.__array_namespace__()
        offsets = arrays.asarray([self.offsets], dtype=beliefs.dtype)
        if beliefs.shape[1] > 1:
            logits = self.slope * arrays.log(beliefs.clip(_SMALLEST_PROBABILITY)) + offsets
            odds = arrays.exp(logits - logits.max(axis=1, keepdims=True))
            return odds / odds.sum(axis=1, keepdims=True)
        if deviance.is_for_amounts:
            return arrays.exp(self.slope * arrays.log(beliefs.clip(SMALLEST_AMOUNT)) + offsets)
        return self.slope * beliefs + offsets

    def then(self, later: "BeliefMap") -> "BeliefMap":
        """The one map that applies this one first, and `later` to its result."""
        if not (self.offsets and later.offsets):
            return self if self.offsets else later
        offsets = later.slope * np.array(self.offsets) + later.offsets
        return BeliefMap(self.slope * later.slope, tuple(offsets.tolist()))


def class_factors(
    probabilities: np.ndarray, weights: np.ndarray | None, shares: np.ndarray
) -> np.ndarray:
    """The factor on each class's odds under which the rows' mean probabilities are these shares.

    This is iterative proportional fitting.
    """
    weights = np.ones(len(probabilities)) if weights is None else weights.astype(np.float64)
    weights, scales = weights / weights.sum(), np.ones(len(shares))
    for _ in range(_MOST_OFFSET_STEPS):
        believed = scales * ((weights / (probabilities @ scales)) @ probabilities)
        step = shares.clip(SMALLEST_AMOUNT) / believed.clip(SMALLEST_AMOUNT)
        scales *= step
        if np.abs(np.log(step)).max() < 1e-4:
            break
    return scales


@dataclass(frozen=True)
class Believed:
    """What a backbone believes of some labelled rows.

    Attributes:
        target: What is predicted.
        beliefs: `[rows, outputs]`.
        targets: The rows' encoded targets.
        weights: How many training rows of mean weight each one stands for; None for one each.
    """

    target: Target
    beliefs: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None = None

    def _mean(self, values: np.ndarray) -> np.ndarray:
        if self.weights is None:
            return values.mean(axis=0, dtype=np.float64)
        return np.average(values, axis=0, weights=self.weights.astype(np.float64))

    @property
    def _actual(self) -> np.ndarray:
        """The mean target, or each class's share. A class without rows counts as half a row."""
        if not self.target.classes:
            return self._mean(self.targets[:, None])
        counts = np.bincount(self.targets, self.weights, self.target.outputs).clip(0.5)
        return counts / counts.sum()

    def with_slope(self, slope: float) -> BeliefMap:
        """The map of this slope under which the beliefs add up to the targets."""
        actual, deviance = self._actual, self.target.deviance
        unshifted = BeliefMap(slope, (0.0,) * self.target.outputs)
        beliefs = unshifted(self.beliefs.astype(np.float64), deviance)
        if self.target.classes:
            offsets = np.log(class_factors(beliefs, self.weights, actual))
        elif deviance.is_for_amounts:
            offsets = np.log(actual.clip(SMALLEST_AMOUNT) / self._mean(beliefs))
        else:
            offsets = actual - self._mean(beliefs)
        return BeliefMap(slope, tuple(offsets.tolist()))

    def best_slope(self, design_effect: float) -> float:
        """The slope with the least loss; 1 unless another is clearly better."""
        rows = max(_MOST_SLOPE_VALUES // self.target.outputs, 1024)
        kept = sample_rows(np.zeros(len(self.targets), int), rows, 0)
        weights = None if self.weights is None else self.weights[kept]
        beliefs = self.beliefs[kept].astype(np.float64)
        some = Believed(self.target, beliefs, self.targets[kept], weights)
        deviance = self.target.deviance

        def misfit(log_slope: float) -> float:
            beliefs = some.with_slope(float(np.exp(log_slope)))(some.beliefs, deviance)
            loss = prediction_loss(beliefs, some.targets, deviance, weights)
            per_row = loss if self.target.classes else np.log(loss + 1e-12) / 2
            return len(some.targets) / design_effect * per_row

        best = minimize_scalar(misfit, bounds=np.log(_SLOPES), options={"xatol": 0.01})
        return float(np.exp(best.x)) if misfit(0) - best.fun > _LEAST_GAIN else 1.0

    def fit_map(self, design_effect: float, training: "Believed | None" = None) -> BeliefMap:
        """The map under which these beliefs hold on these rows.

        A backbone is right more often on the rows that it learned from than it will be on new ones, so
        they always ask for a steep slope. A slope above 1 is therefore used only as far as it exceeds
        the slope of the `training` rows, and never if these are the training rows.
        """
        slope = self.best_slope(design_effect)
        if slope > 1:
            slope = (
                1.0
                if training is None
                else max(slope / max(training.best_slope(design_effect), 1), 1)
            )
        actual = self._actual
        gaps = np.abs(self._mean(self.beliefs) - actual)
        sizes = np.minimum(self._mean(self.target.sizes(self.beliefs)), 1)
        if slope == 1 and (gaps <= _CLOSE_ENOUGH * sizes).all():
            return BeliefMap()
        return self.with_slope(slope)
