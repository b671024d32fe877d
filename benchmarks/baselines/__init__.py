"""SENN and RCN, the self-explaining models that the SELOR paper compares itself with."""

import numpy as np


def log_loss_of(probabilities: np.ndarray, targets: np.ndarray) -> float:
    """The mean log loss of `[rows, classes]` probabilities."""
    return float(-np.log(probabilities[np.arange(len(targets)), targets].clip(1e-12)).mean())
