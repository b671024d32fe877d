"""Takes banned words out of a model's word groups, or puts them back, and counts the groups again."""

import dataclasses

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import AT_LEAST, AT_MOST, CONTAINS, Atom
from jaxlogic.atoms.word_groups import without_words
from jaxlogic.counting.steering import Steering
from jaxlogic.errors import InputError
from jaxlogic.inference.balancing import balanced
from jaxlogic.inference.fitted import Fitted


def _rows_with_at_least(lines: np.ndarray, number: int) -> np.ndarray:
    """A packed mask of the rows on which at least `number` of the given packed atoms hold."""
    return np.packbits(
        bits.unpack(lines).sum(axis=0, dtype=np.uint8) >= number, bitorder="little"
    ).view(lines.dtype)


def _with_groups(fitted: Fitted, changed: dict[int, Atom]) -> Fitted:
    """Replaces the word groups at these positions, and updates their stored truths.

    Every member of a group has its own word atom, so the stored truths are enough to count the
    groups again.
    """
    if not changed:
        return fitted
    pool, atom_bits = fitted.pool, fitted.index.atom_bits.copy()

    def reaching(atom: Atom) -> np.ndarray:
        members = [pool.places[Atom(CONTAINS, atom.column, word)] for word in atom.words]
        return _rows_with_at_least(atom_bits[members], atom.value + (atom.op == AT_MOST))

    for at, atom in changed.items():
        # An "at most" atom never holds on a text without words. The others kept its limit or exceeded it.
        has_words = atom_bits[at] | reaching(pool[at])
        atom_bits[at] = reaching(atom) if atom.op == AT_LEAST else has_words & ~reaching(atom)
    atoms = tuple(changed.get(at, atom) for at, atom in enumerate(pool))
    index = dataclasses.replace(fitted.index, atom_bits=atom_bits)
    return dataclasses.replace(fitted, pool=dataclasses.replace(pool, atoms=atoms), index=index)


def without_banned_members(fitted: Fitted) -> Fitted:
    """Removes the banned words from every word group."""
    pool, steering, changed = fitted.pool, fitted.steering, {}
    banned = dataclasses.replace(steering, columns=()).banned_atoms(pool)
    for at, atom in enumerate(pool):
        kept = [w for w in atom.words if not banned[pool.places[Atom(CONTAINS, atom.column, w)]]]
        if len(kept) == len(atom.words):
            continue
        if any(atom in other.parts() for other in pool if other.terms):
            raise InputError(
                f"The group {atom.name!r} is part of a rule or a compound of your own, so no "
                "word can be taken out of it. Change the group, and fit again."
            )
        changed[at] = without_words(atom, kept)
    whole = {at: pool[at] for at in changed} | dict(steering.whole_groups)
    steering = dataclasses.replace(steering, whole_groups=tuple(whole.items()))
    return _with_groups(dataclasses.replace(fitted, steering=steering), changed)


def without_steering(fitted: Fitted) -> Fitted:
    """The model as it would be if it had never been steered."""
    whole = _with_groups(fitted, dict(fitted.steering.whole_groups))
    return balanced(dataclasses.replace(whole, steering=Steering()), warns=False)
