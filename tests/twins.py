"""Slow NumPy twins of the kernels, on unpacked truth tables."""

import itertools

import numpy as np

from tests.recount import leak


def pack(truth):
    words = np.zeros((truth.shape[1], -(-len(truth) // 32)), np.uint32)
    for row, atom in zip(*np.nonzero(truth), strict=True):
        words[atom, row // 32] |= np.uint32(1 << (row % 32))
    return words


def covered(truth, rule):
    return truth[:, list(rule)].all(axis=1)


def lean(truth, rule):
    kept = list(rule)
    for at in reversed(range(len(kept))):
        shorter = [*kept[:at], 0, *kept[at + 1 :]]
        if (covered(truth, shorter) == covered(truth, rule)).all():
            kept = shorter
    return sorted(kept, key=lambda atom: (atom == 0, atom))


def cost(world, priors, belief, rule):
    truth, labels, beliefs = world
    rows, length = covered(truth, rule), np.count_nonzero(rule)
    n = rows.sum()
    if n < priors.min_support and length:
        return np.inf
    counts = np.bincount(labels[rows], minlength=len(belief))
    p = (counts + priors.beta) / (n + len(belief) * priors.beta)
    shrunk = (n * leak(beliefs[rows]) + priors.pseudo_rows * leak(beliefs)) / (
        n + priors.pseudo_rows
    )
    dissent = (
        4 * (p.argmax() != belief.argmax()) + (beliefs[rows].argmax(1) != belief.argmax()).mean()
    )
    return (
        (belief * np.log(belief / p)).sum()
        + priors.gamma * shrunk
        + priors.length_cost * length
        - priors.support_bonus * np.log(n / len(truth))
        + priors.dissent_cost * dissent
    )


def best_subset(world, priors, belief, proposals):
    subsets = [
        kept
        for rule in proposals
        for size in range(len(rule) + 1)
        for kept in itertools.combinations(rule, size)
    ]
    return min(cost(world, priors, belief, (0, *kept)) for kept in subsets)


def greedy(world, priors, belief, allowed, max_length):
    truth, rule = world[0], []
    for _ in range(max_length):
        support = covered(truth, rule).sum()
        narrower = [
            a for a in np.flatnonzero(allowed) if covered(truth, [*rule, a]).sum() < support
        ]
        costs = [cost(world, priors, belief, [*rule, atom]) for atom in narrower]
        if np.isfinite(costs).any():
            rule.append(narrower[np.argmin(costs)])
    return best_subset(world, priors, belief, [rule])
