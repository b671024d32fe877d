"""What a rule predicts, as a function of its record alone.

These use operators only. Given NumPy arrays they compute in NumPy, so that the figures which users
see are in float64 while the very same formulas run under `jit` and `grad`.
"""

from typing import Any

Z_95 = 1.959963984540054


def smooth_counts(counts: Any, beta: Any) -> Any:
    """Class probabilities `(n_y + beta) / (n + K beta)` from counts of shape `[..., K]`.

    >>> import numpy as np
    >>> smooth_counts(np.array([7, 1]), 1.0).tolist()
    [0.8, 0.2]
    """
    padded = counts + beta
    return padded / padded.sum(axis=-1, keepdims=True)


def shrink_mean(mean: Any, rows: Any, beta: Any, overall: Any = 0.0) -> Any:
    """The mean of `rows` targets, with `beta` pseudo-rows at the overall mean."""
    return overall + (mean - overall) * (rows / (rows + beta))


def wilson_interval(hits: Any, rows: Any, z: float = Z_95) -> tuple[Any, Any]:
    """The Wilson score interval of the share `hits / rows`, 95% by default; (0, 1) for no rows."""
    centre = hits + z**2 / 2
    half = z * (hits * (rows - hits) / (rows + (rows == 0)) + z**2 / 4) ** 0.5
    low, high = (centre - half) / (rows + z**2), (centre + half) / (rows + z**2)
    return low.clip(0, 1), high.clip(0, 1)
