"""Comparisons whose result does not depend on floating-point rounding.

Two rules often cover the very same rows, and a probability can lie exactly on a threshold. Such
values are equal on paper, but floating point makes one of them slightly larger, and which one
depends on the hardware and the compiler. So values within a small margin count as tied, and a tie
always goes to the earlier one.
"""

import functools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

AnyArray = TypeVar("AnyArray", np.ndarray, Array)

# Values that differ by less than this share are tied. It is over ten times the rounding of a float32,
# so an exported function also decides as the model does in float64. It is a five-hundredth of the
# default cost of one atom, so no better rule is lost to it.
TIE_MARGIN = 2e-6
_FOLDS = 16


def is_cheaper(costs: Any, others: AnyArray) -> AnyArray:
    """Whether `costs` are lower than `others` by more than a tie."""
    return costs + TIE_MARGIN * (1 + abs(costs)) < others


def _least(values: Array) -> Array:
    """The minimum over the last axis.

    XLA reduces one value at a time on a CPU, but compares whole slices in vector registers.
    """
    if values.shape[-1] % _FOLDS**2 == 0:
        values = functools.reduce(jnp.minimum, jnp.split(values, _FOLDS, axis=-1))
    return values.min(axis=-1)


def cheapest(costs: Float[Array, "*batch options"]) -> Int[Array, " *batch"]:
    """The position of the first cost that is tied with the lowest."""
    positions = jax.lax.broadcasted_iota(jnp.int32, costs.shape, costs.ndim - 1)
    is_dearer = is_cheaper(_least(costs)[..., None], costs)
    return _least(jnp.where(is_dearer, costs.shape[-1], positions))


def cheapest_few(
    costs: Float[Array, " options"], count: int
) -> tuple[Float[Array, " count"], Int[Array, " count"]]:
    """The lowest costs in order, and their positions. Once only infinite costs are left, they repeat."""

    def take_one(left: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        at = cheapest(left)
        return jnp.where(jnp.arange(len(left)) == at, jnp.inf, left), (left[at], at)

    return jax.lax.scan(take_one, costs, length=count)[1]


def is_top_class(probabilities: AnyArray, class_weights: Array | np.ndarray | None) -> AnyArray:
    """Marks the classes whose weighted probability is the largest, or is tied with it."""
    weighted = probabilities
    if class_weights is not None:
        weighted = probabilities * class_weights[(None,) * (probabilities.ndim - 1)]
    top = weighted.max(axis=-1, keepdims=True)
    return weighted >= top - TIE_MARGIN * abs(top)


def decide(probabilities: AnyArray, class_weights: Array | np.ndarray | None = None) -> AnyArray:
    """The index of the class with the largest weighted probability, in NumPy or in JAX.

    >>> decide(np.array([[0.3, 0.7]]), np.array([0.7, 0.3])).tolist()  # Exactly on the threshold.
    [0]
    """
    return is_top_class(probabilities, class_weights).argmax(axis=-1)
