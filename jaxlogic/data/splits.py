"""Seeded choices of rows that keep every class represented."""

import numpy as np


def shuffle_keys(rows: np.ndarray, seed: int) -> np.ndarray:
    """A random-looking key for each row number.

    This is SplitMix64. Saved models rely on these keys, and NumPy's streams may change.
    """
    keys = (rows.astype(np.uint64) + np.uint64((seed << 32) + 1)) * np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def _pick(strata: np.ndarray, quotas: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """A mask of the rows with the smallest keys in each stratum, up to the stratum's quota."""
    picked = np.zeros(len(strata), bool)
    members = np.split(np.argsort(strata, kind="stable"), np.bincount(strata).cumsum()[:-1])
    for rows, quota in zip(members, quotas, strict=True):
        if quota:
            picked[rows[np.argpartition(keys[rows], quota - 1)[:quota]]] = True
    return picked


def hold_out(strata: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A mask that holds out `share` of each stratum's rows, but never all of a stratum."""
    sizes = np.bincount(strata)
    quotas = np.minimum(np.round(sizes * share), np.maximum(sizes - 1, 0)).astype(int)
    return _pick(strata, quotas, shuffle_keys(np.arange(len(strata)), seed))


def sample_rows(strata: np.ndarray, size: int, seed: int) -> np.ndarray:
    """A mask of a stratified sample of at most `size` rows.

    Up to a quarter of the sample is divided equally among the strata, so that rare strata are kept
    whole. The rest is divided in proportion to their sizes.
    """
    if len(strata) <= size:
        return np.ones(len(strata), bool)
    sizes = np.bincount(strata)
    floor = np.minimum(sizes, max(1, size // (4 * len(sizes))))
    rest = (sizes - floor) * max(size - floor.sum(), 0) // max((sizes - floor).sum(), 1)
    return _pick(strata, floor + rest, shuffle_keys(np.arange(len(strata)), seed))


def value_strata(values: np.ndarray) -> np.ndarray:
    """Bins of about equal size, which play the part of classes for a numeric target."""
    bins = int(np.clip(len(values) // 500, 2, 32))
    edges = np.unique(np.quantile(values, np.arange(1, bins) / bins))
    return np.searchsorted(edges, values).astype(np.int32)


def deal_folds(strata: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Assigns stratified folds. A row that is alone in its stratum gets -1."""
    order = np.lexsort((shuffle_keys(np.arange(len(strata)), seed), strata))
    return np.where(np.bincount(strata)[strata] > 1, np.argsort(order) % folds, -1)
