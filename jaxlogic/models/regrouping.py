"""Taking banned words out of a model's word groups, which are then counted again."""

import dataclasses

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import AT_LEAST, AT_MOST, CONTAINS, GROUP_OPS, Atom
from jaxlogic.atoms.word_groups import without_words
from jaxlogic.errors import InputError
from jaxlogic.inference.fitted import Fitted


def _reaching(lines: np.ndarray, number: int) -> np.ndarray:
    """The packed rows on which at least so many of the packed lines hold."""
    return np.packbits(
        bits.unpack(lines).sum(axis=0, dtype=np.uint8) >= number, bitorder="little"
    ).view(lines.dtype)


def without_banned_members(fitted: Fitted) -> Fitted:
    """The model whose groups have lost each member whose own atom is banned.

    Every member has such an atom, so the stored truths are enough to count the groups again.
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
        reaching = _reaching(atom_bits[kept], number)
        # The texts that had too many members have words, and so may now have few enough.
        atom_bits[at] = (
            reaching
            if atom.op == AT_LEAST
            else atom_bits[at] | (_reaching(atom_bits[members], number) & ~reaching)
        )
    index = dataclasses.replace(fitted.index, atom_bits=atom_bits)
    return dataclasses.replace(
        fitted, pool=dataclasses.replace(pool, atoms=tuple(atoms)), index=index
    )
