"""The losses of a numeric target: squared error, and the Tweedie deviances that suit amounts.

An *amount* is a target that is never negative, and whose noise grows with its size, such as a cost or a
count. Each method computes in NumPy or in JAX, as its arguments do.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from jax.typing import ArrayLike

    from jaxlogic.functional.ties import AnyArray

LossName = Literal["squared", "poisson", "tweedie", "gamma"]
POWERS: dict[LossName, float] = {"squared": 0, "poisson": 1, "tweedie": 1.5, "gamma": 2}
SMALLEST_AMOUNT = 1e-10  # A smaller amount counts as this one, so that its logarithm is finite.


@dataclass(frozen=True)
class Deviance:
    """A Tweedie deviance, which assumes a variance that is proportional to `mean ** power`."""

    name: LossName = "squared"

    @property
    def power(self) -> float:
        """From 0 for squared error, to 2 for an error that is purely relative."""
        return POWERS[self.name]

    @property
    def is_for_amounts(self) -> bool:
        """Whether values are measured from zero, and networks predict their logarithm."""
        return self.name != "squared"

    def __call__(self, values: AnyArray, means: AnyArray) -> AnyArray:
        """The loss of predicting `means` for `values`, element by element."""
        if not self.is_for_amounts:
            return (values - means) ** 2
        values, means = values.clip(SMALLEST_AMOUNT), means.clip(SMALLEST_AMOUNT)
        if self.name == "tweedie":
            return 4 * (values**0.5 - means**0.5) ** 2 / means**0.5
        ratio = values / means
        log_ratio = ratio.__array_namespace__().log(ratio)
        half = (
            values * log_ratio - values + means if self.name == "poisson" else ratio - 1 - log_ratio
        )
        return 2 * half.clip(0)  # Rounding can make it negative, and callers take its root.

    def impurity(self, values: AnyArray) -> AnyArray:
        """The concave function whose Jensen gap is the mean loss of values around their own mean."""
        if not self.is_for_amounts:
            return -(values**2)
        values = values.clip(SMALLEST_AMOUNT)
        if self.name == "tweedie":
            return 8 * values**0.5
        logarithms = values.__array_namespace__().log(values)
        return -2 * values * logarithms if self.name == "poisson" else 2 * logarithms

    def smoothed(
        self,
        means: AnyArray,
        rows: AnyArray,
        added: ArrayLike,
        overall: ArrayLike,
        least_total: ArrayLike = 0.0,
    ) -> Any:
        """The mean of `rows` targets, with `added` pseudo-rows at the overall mean.

        Amounts are averaged with the pseudo-rows geometrically. An arithmetic average would lift a
        rule of small amounts far above every one of its rows. Rows whose amounts are all zero are taken
        to add up to `least_total`, as no number of them shows that nothing can happen.
        """
        trust = rows / (rows + added)
        if not self.is_for_amounts:
            return overall + (means - overall) * trust
        where = means.__array_namespace__().where
        ratio = where(
            means > 0, means / overall, (least_total / overall / rows.clip(1e-9)).clip(0, 1)
        )
        # Zeros are kept out of the power, whose gradient there is infinite.
        return overall * where(ratio > 0, ratio, 1) ** trust * ((ratio > 0) | (rows == 0))


SQUARED_ERROR = Deviance()
