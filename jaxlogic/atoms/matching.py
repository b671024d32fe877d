"""Resolves the column, word or atom that a user names in a prior or in `steer`."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from jaxlogic.atoms.atom import CUSTOM, WORD_OPS, Atom
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.data.folding import fold
from jaxlogic.data.table import Name
from jaxlogic.data.tokens import join, phrase_tokens, tokenise
from jaxlogic.errors import unknown_name


class Meaning(NamedTuple):
    """What a name refers to: its kind, its canonical spelling, and a mask of the atoms it covers.

    The mask includes the compounds that contain a matching atom.
    """

    kind: Literal["column", "atom", "word"]
    name: Name
    atoms: np.ndarray


def interpret(name: object, pool: AtomPool) -> Meaning:
    """Resolves a name to a column, an atom, a word group, or a word or phrase, in that order.

    Double quotes around a name force it to be read as a word or phrase.
    """
    text, schema = str(name), pool.schema
    for spelling in (str, fold):
        for column in schema.names:
            if spelling(column) == spelling(text):
                return Meaning("column", column, pool.where(lambda a: _reads(a, column, pool)))  # noqa: B023
    for spelling in (str, fold):
        if (mask := pool.where(lambda atom: spelling(atom) == spelling(text))).any():  # noqa: B023
            return Meaning("atom", text, mask)
    looks_like_atom = any(
        text.startswith(f"{column} {op}")
        for column in schema.names
        for op in ("<", ">", "=", "!=", "is ", "in {", "not in {", *WORD_OPS)
    )
    if (mask := pool.where(lambda atom: atom.name == text)).any():
        return Meaning("atom", text, mask)
    if not schema.texts or not tokenise(text) or looks_like_atom:
        known = [*map(str, schema.names), *map(str, pool.atoms[1:])]
        raise unknown_name("column or atom", text, known)
    tokens = tokenise(text.strip('"') or text, schema.word_rules)
    phrase = f" {' '.join(tokens)} "
    mask = pool.where(
        lambda a: any(
            phrase in f" {' '.join(phrase_tokens(atom_phrase))} " for atom_phrase in a.phrases
        )
    )
    return Meaning("word", join(tokens), mask)


def _reads(atom: Atom, column: Name, pool: AtomPool) -> bool:
    if atom.op == CUSTOM:
        return column in (pool.code[atom.value].columns or ())
    return atom.column == column


def select(names: Iterable[object], pool: AtomPool) -> np.ndarray:
    """A mask of the atoms that any of the names refers to. Raises if a word has no atom."""
    mask = np.zeros(pool.width, bool)
    for name in names:
        meaning = interpret(name, pool)
        if meaning.kind == "word" and not meaning.atoms.any():
            words = [atom.value for atom in pool.atoms if atom.op in WORD_OPS]
            raise unknown_name("column or word with an atom", name, [*pool.schema.names, *words])
        mask |= meaning.atoms
    return mask
