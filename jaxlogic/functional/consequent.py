"""What a rule predicts as a function of its record alone, and the loss of an estimate of that record.

The formulas use operators only. Given numbers, lists or NumPy arrays they compute in NumPy, so that the
figures which users see are in float64 while the very same formulas run under `jit` and `grad`.
"""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Real

from jaxlogic.functional.checks import as_array, kernel

Z_95 = 1.959963984540054


@runtime_checkable
class HasArray(Protocol):
    """Whatever NumPy can read as an array, such as a pandas Series."""

    def __array__(self) -> np.ndarray: ...


Numbers = ArrayLike | Sequence[object] | HasArray


def _operand(value: object) -> Any:
    """Numbers and lists become arrays. An array of any library, or a Series, is kept."""
    return value if hasattr(value, "clip") else np.asarray(value)


def smooth_counts(counts: Numbers, beta: ArrayLike) -> Any:
    """Class probabilities `(n_y + beta) / (n + K beta)` from counts of shape `[..., K]`.

    `beta` may also have an entry for each class.

    >>> smooth_counts([7, 1], 1).tolist()
    [0.8, 0.2]
    """
    counts, added = as_array(counts), _operand(beta) if np.ndim(beta) else beta
    padded = counts + (added[(None,) * (counts.ndim - 1)] if np.ndim(beta) == 1 else added)  # type: ignore[index]
    if not padded.ndim:
        raise ValueError(
            "smooth_counts: counts must have one entry for each class, not be one number."
        )
    return padded / padded.sum(axis=-1, keepdims=True)


def shrink_mean(mean: Numbers, rows: Numbers, beta: ArrayLike, overall: ArrayLike = 0.0) -> Any:
    """The mean of `rows` targets, with `beta` pseudo-rows at the overall mean."""
    return overall + (_operand(mean) - overall) * (_operand(rows) / (_operand(rows) + beta))


def wilson_interval(hits: Numbers, rows: Numbers, z: float = Z_95) -> tuple[Any, Any]:
    """The Wilson score interval of the share `hits / rows`; (0, 1) for no rows.

    `z` is the normal quantile of its level, which is 95% by default.

    >>> [round(float(end), 3) for end in wilson_interval(3, 10)]
    [0.108, 0.603]
    """
    # As floats, since the product of two int32 counts overflows from 92,682 rows on.
    found, total = _operand(hits) * 1.0, _operand(rows) * 1.0
    centre = found + z**2 / 2
    half = z * (found * (total - found) / total.clip(1e-30) + z**2 / 4) ** 0.5
    low, high = (centre - half) / (total + z**2), (centre + half) / (total + z**2)
    return low.clip(0, 1), high.clip(0, 1)


@kernel()
def uncertainty_weighted_loss(
    errors: Real[Array, "*batch tasks"], log_sigmas: Real[Array, "*#batch #tasks"]
) -> Float[Array, " *batch"]:
    """Computes `sum_t error_t**2 / (2 sigma_t**2) + log sigma_t`, one value per example.

    Learning `log_sigmas` balances the tasks: at the optimum, each sigma is the root mean square
    of its task's errors.

    Args:
        errors: Estimate minus target, not yet squared.
        log_sigmas: The natural logarithm of each task's sigma.
    """
    log_sigmas = jnp.broadcast_to(log_sigmas, errors.shape)
    return (0.5 * jnp.square(errors * jnp.exp(-log_sigmas)) + log_sigmas).sum(axis=-1)
