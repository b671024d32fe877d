"""How far a figure is from a belief, in NumPy."""

import numpy as np
from scipy.special import rel_entr

from jaxlogic.deviances import SQUARED_ERROR, Deviance

# Beliefs that are closer together than this are all alike: the backbone has found nothing.
LEAST_DISTANCE = 1e-3


def distance(
    beliefs: np.ndarray, figures: np.ndarray, deviance: Deviance = SQUARED_ERROR
) -> np.ndarray:
    """The KL divergence of `[rows, classes]` figures from beliefs, or the deviance of `[rows, 1]`."""
    if beliefs.shape[1] == 1:
        return deviance(beliefs, figures)[:, 0]
    return rel_entr(beliefs, figures.clip(1e-12)).sum(axis=1)
