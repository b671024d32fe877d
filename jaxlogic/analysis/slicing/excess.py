"""The excess that one slice accounts for beside others, and whether chance could have given it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from jaxlogic.data.design import Design

# A value is an outlier if it lies beyond the most extreme of this share of the values by so many times
# their distance from the median.
_TAIL_SHARE, _FENCE = 0.005, 3


def within_fences(values: np.ndarray) -> np.ndarray:
    """The values with their outliers clipped, so that a few rows cannot make up all the variance.

    >>> float(within_fences(np.append(np.arange(1000.0) % 3, 9999)).max())
    5.0
    """
    low = np.quantile(values, _TAIL_SHARE, method="higher")
    high, middle = np.quantile(values, 1 - _TAIL_SHARE, method="lower"), np.median(values)
    # Where nearly all values are equal, the others are the very events that are looked for.
    reach = _FENCE * max(high - middle, middle - low) or np.inf
    return values.clip(low - reach, high + reach)


@dataclass(frozen=True)
class Excess:
    """Some rows' values. Each slice is taken to add an amount of its own to the rows that are in it.

    Slices are given as masks of these rows.
    """

    values: np.ndarray
    design: Design

    @cached_property
    def weights(self) -> np.ndarray:
        """The rows' weights over their mean."""
        return np.ones(len(self.values)) if self.design.relative is None else self.design.relative

    def _left_by(self, slices: Sequence[np.ndarray], values: np.ndarray) -> np.ndarray:
        """The residuals of a weighted least-squares fit of the values on the slices."""
        terms = np.array([np.ones(len(values), bool), *slices], np.float64)
        weighted = terms * self.weights
        return values - np.linalg.lstsq(weighted @ terms.T, weighted @ values, 1e-10)[0] @ terms

    def residuals(self, slices: Sequence[np.ndarray]) -> np.ndarray:
        """What the slices leave of each row's value, times its weight."""
        left = self._left_by(slices, self.values)
        return self.weights * np.where(np.abs(left) > 1e-9 * self.values.std(), left, 0)

    def share(self, members: np.ndarray, earlier: Sequence[np.ndarray]) -> float:
        """The excess that earlier slices leave in this one, as a share of all that lies above the mean."""
        return float(self.residuals(earlier)[members].sum() / self.residuals([]).clip(0).sum())

    def p_value(self, members: np.ndarray, others: Sequence[np.ndarray]) -> float:
        """The one-sided p-value of a score test that this slice adds to what the others give.

        Its variance is the larger of two estimates. The cluster-robust one is too small where a slice's
        values happen to be all alike, and the pooled one where they vary more than the others.
        """
        residuals = self.residuals(others)
        contrast = self._left_by(others, members.astype(np.float64))
        groups = np.arange(len(contrast)) if self.design.groups is None else self.design.groups
        robust = np.square(np.bincount(groups, contrast * residuals)).sum()
        weighted, correlation = self.weights * contrast, self.design.correlation
        pairs = correlation * np.square(np.bincount(groups, weighted)).sum()
        pairs += (1 - correlation) * np.square(weighted).sum()
        pooled = pairs * np.square(residuals).sum() / np.square(self.weights).sum()
        if np.abs(contrast).max() < 1e-6 or not pooled:
            return 1.0
        freedom = max(np.count_nonzero(np.bincount(groups, members)) - 1, 1)
        return float(special.stdtr(freedom, -(contrast @ residuals) / np.sqrt(max(robust, pooled))))
