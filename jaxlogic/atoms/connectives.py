"""Evaluates compound atoms from the truth values of their terms."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxlogic.atoms.atom import AND, BEFORE, FIXED, MISSING, NOT, OR, PRESENT, TEXT_OPS, Atom
from jaxlogic.atoms.custom import Connective, CustomAtom
from jaxlogic.data.table import Name, Table
from jaxlogic.data.tokens import WordRules, find_places, has_words, phrase_tokens

ARITIES = {OR: 2, NOT: 1, BEFORE: 2}


class Joiner:
    """Evaluates compounds on one table, and reads each text once for all of them."""

    def __init__(
        self,
        table: Table,
        compounds: Sequence[Atom],
        code: Mapping[str, CustomAtom | Connective],
        word_rules: WordRules,
    ) -> None:
        self._table, self._code = table, code
        self._worded: dict[Name, np.ndarray] = {}
        self._places: dict[Atom, np.ndarray] = {}
        ordered = {term for atom in compounds if atom.op == BEFORE for term in atom.terms}
        for name, cells in table.columns.items():
            if words := [term for term in ordered if term.column == name]:
                offsets = _word_offsets(words, cells.values, word_rules)
                self._places.update(zip(words, offsets, strict=True))

    def __call__(self, atom: Atom, terms: Sequence[np.ndarray]) -> np.ndarray:
        """The truth of a compound on each row, given that of its terms."""
        if atom.op in (AND, FIXED):
            return np.logical_and.reduce(terms)
        if atom.op == OR:
            return np.logical_or.reduce(terms)
        if atom.op == NOT:
            return np.logical_and.reduce([~terms[0], *map(self._known, atom.leaves())])
        if atom.op == BEFORE:
            first, second = atom.terms
            return self._places[first][0] <= self._places[second][1]
        return self._code[atom.op].evaluate(terms)

    def _known(self, leaf: Atom) -> np.ndarray:
        """A mask of the rows where the atom's column has a usable value. NOT is false elsewhere."""
        if leaf.column is None or leaf.op in (MISSING, PRESENT):
            return np.ones(len(self._table), bool)
        cells = self._table.columns[leaf.column]
        if leaf.op not in TEXT_OPS:
            return ~cells.missing & ~cells.among(leaf.excepted)
        if leaf.column not in self._worded:
            self._worded[leaf.column] = np.fromiter(map(has_words, cells.values), bool)
        return self._worded[leaf.column]


def _word_offsets(words: Sequence[Atom], texts: np.ndarray, word_rules: WordRules) -> np.ndarray:
    """`[words, 2, rows]`: where each word's first occurrence ends, and where its last starts."""
    places = np.full((len(words), 2, len(texts)), -1, np.int32)
    places[:, 0] = np.iinfo(np.int32).max
    phrases = [phrase_tokens(word.value) for word in words]
    for row, text in enumerate(texts):
        for word, start, end, _ in find_places(text, phrases, word_rules):
            places[word, :, row] = min(int(places[word, 0, row]), end), start
    return places
