"""Proposes compound atoms that predict the target better than their terms do separately."""

import itertools

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import ARITIES, BEFORE, CONTAINS, OR, Atom
from jaxlogic.atoms.comparisons import Joiner
from jaxlogic.atoms.guide import gain, strongest
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.data.table import Table

COMPOUND_ROWS = 8192
# How many atoms are tried as terms, chosen by gain and by even split. All pairs are evaluated.
_STRONG_TERMS, _COMMON_TERMS = 56, 24


def _candidate_terms(eligible: list[int], truth: np.ndarray, gains: np.ndarray) -> list[int]:
    """Picks the candidate terms: the atoms with the highest gain, and those true of about half.

    The second group is needed because two words may have no gain alone and still matter by their
    order.
    """
    if len(eligible) <= _STRONG_TERMS + _COMMON_TERMS:
        return eligible
    share = truth.mean(axis=1)
    strong = sorted(eligible, key=lambda at: -gains[at])[:_STRONG_TERMS]
    common = sorted(eligible, key=lambda at: abs(share[at] - 0.5))[:_COMMON_TERMS]
    return sorted({*strong, *common})


def find_compounds(
    pool: AtomPool, table: Table, values: np.ndarray, name: str, most: int, min_support: int
) -> list[Atom]:
    """Proposes up to `most` compounds of one connective, from the targets of up to `COMPOUND_ROWS` rows."""
    atoms = pool.atoms
    truth = np.ascontiguousarray(bits.unpack(pool.evaluate(table)).T[: len(atoms)])
    gains = gain(truth, values)
    eligible = [
        at
        for at, atom in enumerate(atoms)
        if at and not atom.terms and (name != BEFORE or atom.op == CONTAINS)
    ]
    terms = _candidate_terms(eligible, truth, gains)
    arity = ARITIES.get(name) or pool.code[name].arity
    groups = list((itertools.combinations if name == OR else itertools.permutations)(terms, arity))
    if name == BEFORE:
        groups = [(a, b) for a, b in groups if atoms[a].column == atoms[b].column]
    proposals = [Atom(name, terms=tuple(atoms[at] for at in group)) for group in groups]
    join = Joiner(table, proposals, pool.code, pool.schema.word_rules)

    seen = {np.packbits(line).tobytes() for line in truth}
    found, lines, best_term_gains = [], [], []
    for atom, group in zip(proposals, groups, strict=True):
        line = join(atom, [truth[at] for at in group])
        both = truth[list(group)].all(axis=0)
        key = np.packbits(line).tobytes()
        if line.sum() >= min_support and key not in seen and (line != both).any():
            seen.add(key)
            found.append(atom)
            lines.append(line)
            best_term_gains.append(gains[list(group)].max() * (arity > 1))
    if not found:
        return []
    added = gain(np.array(lines), values) - best_term_gains
    better = np.flatnonzero(added > 0)
    return strongest([found[at] for at in better], added[better], most)
