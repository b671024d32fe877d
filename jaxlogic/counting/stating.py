"""From a rule's exact record to the figure that it states."""

from dataclasses import dataclass, field

import jax
from jax.typing import ArrayLike

from jaxlogic.deviances import Deviance
from jaxlogic.functional import smooth_counts
from jaxlogic.functional.ties import AnyArray


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Formula:
    """The function of a record that a model predicts by. It computes in NumPy or in JAX.

    Attributes:
        smoothing: The rows that are added to each class, or at the overall mean.
        factors: `[outputs]`, by which the smoothed figures are multiplied so that their totals hold; None if
            they hold without.
        overall: The mean standardised target of all rows.
        zero: The standardised value of a target of 0.
        least_total: As in `Priors`.
        deviance: The loss of a numeric target.
    """

    smoothing: ArrayLike
    factors: ArrayLike | None
    overall: float
    zero: float
    least_total: float
    deviance: Deviance = field(metadata={"static": True})

    def scaled(self, figures: AnyArray) -> AnyArray:
        """Applies the factors to `[rules, outputs]` figures. A factor over 1 raises negative ones too."""
        if self.factors is None:
            return figures
        factors = figures.__array_namespace__().asarray(self.factors)[None]
        if figures.shape[1] == 1:
            return figures + (factors - 1) * abs(figures - self.zero)
        return figures * factors / (figures * factors).sum(axis=1, keepdims=True)

    def __call__(self, counts: AnyArray, means: AnyArray | None) -> AnyArray:
        """The figure that rules state.

        Args:
            counts: `[rules, outputs]`, each rule's rows in each class, or all of them in regression. With
                weights, a row counts as its weight over the mean weight.
            means: In regression, `[rules, 1]`, the mean target of those rows.
        """
        if means is None:
            return self.scaled(smooth_counts(counts, self.smoothing))
        return self.scaled(
            self.deviance.smoothed(means, counts, self.smoothing, self.overall, self.least_total)
        )
