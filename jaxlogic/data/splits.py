"""Seeded choices of rows that keep every class represented."""

from collections.abc import Iterable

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


def hold_out(
    strata: np.ndarray, share: float, seed: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """A mask that holds out `share` of each stratum's rows, but never all of a stratum.

    If the rows come in `groups`, whole groups are held out.
    """
    if groups is not None:
        return hold_out_groups(strata, groups, share, seed)
    sizes = np.bincount(strata)
    quotas = np.minimum(np.round(sizes * share), np.maximum(sizes - 1, 0)).astype(int)
    return _pick(strata, quotas, shuffle_keys(np.arange(len(strata)), seed))


def group_strata(strata: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each group, the rarest stratum that any of its rows is in."""
    by_rarity = np.argsort(np.bincount(strata), kind="stable")
    ranks = np.full(groups.max() + 1, len(by_rarity) - 1)
    np.minimum.at(ranks, groups, np.argsort(by_rarity)[strata])
    return by_rarity[ranks]


def hold_out_groups(strata: np.ndarray, groups: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A mask that holds out whole groups: `share` of them, at least one, and never all of a stratum."""
    own, sizes = group_strata(strata, groups), np.bincount(groups)
    order = np.lexsort((shuffle_keys(np.arange(len(own)), seed), own))
    # A group that has much more than the wanted share of the rows would leave too few to train on.
    order = order[sizes[order] <= max(2 * share * len(groups), int(sizes.min()))]
    count = max(round(share * len(order)), 1) if share else 0
    is_held = np.zeros(len(own), bool)
    is_held[order[((np.arange(count) + 0.5) * len(order) / max(count, 1)).astype(int)]] = True
    present, firsts = np.unique(strata, return_index=True)
    is_lost = np.bincount(strata, ~is_held[groups])[present] == 0
    is_held[groups[firsts[is_lost]]] = False
    return is_held[groups]


def hold_out_latest(times: np.ndarray, groups: np.ndarray | None, share: float) -> np.ndarray:
    """A mask of about the latest `share` of the rows. Rows of one time, or of one group, stay together.

    A group's time is that of its first row.
    """
    ranks = np.unique(times, return_inverse=True)[1]
    if groups is not None:
        firsts = np.full(groups.max() + 1, ranks.max())
        np.minimum.at(firsts, groups, ranks)
        ranks = np.unique(firsts[groups], return_inverse=True)[1]
    if not share or not ranks.any():
        return np.zeros(len(times), bool)
    later = 1 - np.bincount(ranks).cumsum()[:-1] / len(times)
    return ranks > np.abs(later - share).argmin()


def sample_rows(strata: np.ndarray, size: int, seed: int) -> np.ndarray:
    """A mask of a stratified sample of at most `size` rows.

    Up to a quarter of the sample is divided equally among the strata, so that rare strata are kept
    whole. The rest is divided in proportion to their sizes.
    """
    if len(strata) <= size:
        return np.ones(len(strata), bool)
    sizes = np.bincount(strata)
    floor = np.minimum(sizes, max(1, size // (4 * len(sizes))))
    left = max(size - int(floor.sum()), 0)
    rest = (sizes - floor) * left // max(int((sizes - floor).sum()), 1)
    return _pick(strata, floor + rest, shuffle_keys(np.arange(len(strata)), seed))


def value_strata(values: np.ndarray) -> np.ndarray:
    """Bins of about equal size, which play the part of classes for a numeric target."""
    bins = int(np.clip(len(values) // 500, 2, 32))
    edges = np.unique(np.quantile(values, np.arange(1, bins) / bins))
    return np.searchsorted(edges, values).astype(np.int32)


def deal_folds(strata: np.ndarray, groups: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Assigns stratified folds to whole groups. A group that has all of a stratum's rows gets -1."""
    own = group_strata(strata, groups)
    order = np.lexsort((shuffle_keys(np.arange(len(own)), seed), own))
    pairs = np.unique(np.column_stack([strata, groups]), axis=0)
    alone = pairs[np.bincount(pairs[:, 0])[pairs[:, 0]] == 1, 1]
    return np.where(np.isin(groups, alone), -1, (np.argsort(order) % folds)[groups])


def named_rng(seed: int, name: str, epoch: int = 0) -> np.random.Generator:
    """An RNG for one named stage and epoch, which does not depend on what ran before."""
    return np.random.default_rng([seed, epoch, *name.encode()])


def combine_hashes(columns: Iterable[np.ndarray], rows: int) -> np.ndarray:
    """One hash for each row, from those of its cells."""
    keys = np.zeros(rows, np.uint64)
    for column in columns:
        keys = shuffle_keys(keys ^ column, 0)
    return keys
