"""Samples of the training rows, on which books, scorecards and totals are worked out."""

import numpy as np

from jaxlogic.data.splits import named_rng
from jaxlogic.rules.fitted import Fitted


def random_slots(fitted: Fitted, most: int) -> np.ndarray:
    """The slots of a random sample of the training rows."""
    return named_rng(fitted.settings.random_state, "book").permutation(fitted.index.slots)[:most]


def slots_by_weight(fitted: Fitted, most: int) -> np.ndarray:
    """`random_slots`, in which a row occurs about as often as its weight says, so that all count alike."""
    slots = random_slots(fitted, fitted.census.size)
    if not fitted.census.is_weighted:
        return slots[:most]
    ends = fitted.index.design.for_learning[fitted.index.positions[slots]].cumsum(dtype=np.float64)
    drawn = slots[np.searchsorted(ends, (np.arange(most) + 0.5) * ends[-1] / most)]
    return named_rng(fitted.settings.random_state, "weights").permutation(drawn)


def sample_by_size(
    fitted: Fitted, beliefs: np.ndarray, own: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Some of these rows, and their weights in a mean over all of them, which have the weights `own`.

    The rows that make up most of a total are drawn more often. They are drawn at even steps through the
    sorted beliefs, which leaves far less to chance than a random sample would.
    """
    own = own.astype(np.float64)
    if len(beliefs) <= most:
        return np.arange(len(beliefs)), own / own.sum()
    sizes = fitted.target.sizes(beliefs)
    chances = 1 + (sizes / sizes.mean(axis=0).clip(1e-12)).sum(axis=1, dtype=np.float64)
    order = np.argsort(chances, kind="stable")
    ends = (own * chances)[order].cumsum()
    steps = (np.arange(most) + 0.5) * ends[-1] / most
    rows, draws = np.unique(order[np.searchsorted(ends, steps)], return_counts=True)
    weights = draws / chances[rows]
    return rows, weights / weights.sum()
