"""Calibrating a backbone's beliefs on labelled rows, before any rule is chosen by them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from jaxlogic.data.splits import sample_rows
from jaxlogic.data.targets import Target

# Beliefs whose total is this close to the targets' are left exactly as the backbone gives them.
_CLOSE_ENOUGH = 0.005
# A slope is used only if it gains this much log likelihood, which chance does once in 100,000 fits.
_LEAST_GAIN = 10.0
_SLOPES = 0.05, 8.0
_MOST_SLOPE_VALUES = 1 << 15  # The slope is fitted on a sample of this many rows times outputs.
_MOST_FACTOR_STEPS = 300


@dataclass(frozen=True)
class BeliefMap:
    """`target.link(belief) * slope + offsets`, as in Platt scaling. The default changes nothing.

    Attributes:
        slope: Below 1 for a backbone that is too sure of itself.
        offsets: One for each output, or none at all if the map changes nothing.
    """

    slope: float = 1.0
    offsets: tuple[float, ...] = ()

    def __call__(self, beliefs: Any, target: Target) -> Any:
        """The calibrated `[rows, outputs]` beliefs, in NumPy or in JAX."""
        if not self.offsets:
            return beliefs
        return target.unlink(
            self.slope * target.link(beliefs) + np.array([self.offsets], beliefs.dtype)
        )

    def then(self, later: "BeliefMap") -> "BeliefMap":
        """The one map that applies this one first, and `later` to its result."""
        if not (self.offsets and later.offsets):
            return self if self.offsets else later
        offsets = later.slope * np.array(self.offsets) + later.offsets
        return BeliefMap(self.slope * later.slope, tuple(offsets.tolist()))


def proportional_fit(
    shares_under: Callable[[np.ndarray], np.ndarray], wanted: np.ndarray
) -> np.ndarray:
    """A factor for each class under which the classes have the wanted shares, found by iteration."""
    factors = np.ones(len(wanted))
    for _ in range(_MOST_FACTOR_STEPS):
        step = wanted / shares_under(factors).clip(1e-12)
        factors = (factors * step).clip(1e-6, 1e6)
        if np.abs(step - 1).max() < 1e-4:
            break
    return factors


class LabelledBeliefs(NamedTuple):
    """What a backbone believes of some labelled rows.

    Attributes:
        target: What is predicted.
        beliefs: `[rows, outputs]`.
        targets: The rows' encoded targets.
        weights: How many training rows of mean weight each one stands for.
        design_effect: How many rows are worth one independent row.
    """

    target: Target
    beliefs: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    design_effect: float

    def _actual(self) -> np.ndarray:
        """The mean target, or each class's share. A class without rows counts as half a row."""
        actual = self.target.mean_outcome(self.targets, self.weights)
        if self.target.classes:
            actual = actual.clip(0.5 / self.weights.sum())
            actual /= actual.sum()
        return actual

    def with_slope(self, slope: float) -> BeliefMap:
        """The map of this slope under which the beliefs add up to the targets."""
        target, shares = self.target, self.weights / self.weights.sum(dtype=np.float64)
        beliefs = target.unlink(slope * target.link(self.beliefs.astype(np.float64)))
        offsets = target.link(self._actual()) - target.link(shares @ beliefs)
        if target.classes:
            factors = proportional_fit(
                lambda f: f * ((shares / (beliefs @ f)) @ beliefs), self._actual()
            )
            offsets = np.log(factors)
        return BeliefMap(slope, tuple(offsets.tolist()))

    def best_slope(self) -> float:
        """The slope with the least loss; 1 unless another is clearly better."""
        target = self.target
        kept = sample_rows(
            np.zeros(len(self.targets), int), max(_MOST_SLOPE_VALUES // target.outputs, 1024), 0
        )
        beliefs, targets, weights = (
            self.beliefs[kept].astype(np.float64),
            self.targets[kept],
            self.weights[kept],
        )
        some = self._replace(beliefs=beliefs, targets=targets, weights=weights)

        def misfit(log_slope: float) -> float:
            mapped = some.with_slope(math.exp(log_slope))(beliefs, target)
            return (
                len(targets)
                / self.design_effect
                * target.misfit(target.loss(mapped, targets, weights))
            )

        best = minimize_scalar(misfit, bounds=np.log(_SLOPES), options={"xatol": 0.01})
        return math.exp(best.x) if misfit(0) - best.fun > _LEAST_GAIN else 1.0

    def fit_map(self) -> BeliefMap:
        """The map under which these beliefs hold on these rows.

        A backbone is right more often on the rows that it learned from than it will be on new ones, so
        they always ask for a steep slope. A slope above 1 is therefore never used.
        """
        slope = min(self.best_slope(), 1.0)
        shares = self.weights / self.weights.sum(dtype=np.float64)
        gaps, sizes = (
            np.abs(shares @ self.beliefs - self._actual()),
            shares @ self.target.sizes(self.beliefs),
        )
        if slope == 1 and (gaps <= _CLOSE_ENOUGH * sizes.clip(max=1)).all():
            return BeliefMap()
        return self.with_slope(slope)
