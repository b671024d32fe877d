"""Taking banned words out of a model's word groups, which are then counted again."""

import dataclasses

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import AT_LEAST, AT_MOST, CONTAINS, GROUP_OPS, Atom
from jaxlogic.atoms.word_groups import without_words
from jaxlogic.errors import InputError
from jaxlogic.inference.fitted import Fitted


def _rows_with_at_least(lines: np.ndarray, number: int) -> np.ndarray:
    """A packed mask of the rows on which at least `number` of the given packed atoms hold."""
    return np.packbits(
        bits.unpack(lines).sum(axis=0, dtype=np.uint8) >= number, bitorder="little"
    ).view(lines.dtype)


def without_banned_members(fitted: Fitted) -> Fitted:
    """Removes the banned words from every word group, and updates the groups' stored truths.

    Every member of a group has its own word atom, so the stored truths are enough to count the
    groups again.
    """
    pool = fitted.pool
    banned = dataclasses.replace(fitted.steering, columns=()).banned_atoms(fitted.pool)
    if not (fitted.steering.words and pool.where(lambda atom: atom.op in GROUP_OPS).any()):
        return fitted
    atoms, atom_bits = list(pool), fitted.index.atom_bits.copy()
    for at, atom in enumerate(pool):
        members = np.array(
            [pool.places[Atom(CONTAINS, atom.column, word)] for word in atom.words], int
        )
        if not banned[members].any():
            continue
        if any(atom in other.parts() for other in pool if other.terms):
            raise InputError(
                f"The group {atom.name!r} is part of a rule or a compound of your own, so no "
                "word can be taken out of it. Change the group, and fit again."
            )
        kept = members[~banned[members]]
        atoms[at] = without_words(atom, [pool[member].value for member in kept])
        number = atom.value + (atom.op == AT_MOST)
        has_enough = _rows_with_at_least(atom_bits[kept], number)
        # An "at most" atom becomes true for the texts that exceeded its limit before, and no longer
        # do. Other false rows stay false, because the atom never holds on a text without words.
        atom_bits[at] = (
            has_enough
            if atom.op == AT_LEAST
            else atom_bits[at] | (_rows_with_at_least(atom_bits[members], number) & ~has_enough)
        )
    index = dataclasses.replace(fitted.index, atom_bits=atom_bits)
    return dataclasses.replace(
        fitted, pool=dataclasses.replace(pool, atoms=tuple(atoms)), index=index
    )
