"""Evaluates the atoms of number, date, category and boolean columns, and compounds of any atoms."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxlogic.atoms.atom import (
    AND,
    BEFORE,
    CYCLES,
    DAY,
    FIXED,
    HOUR,
    IN,
    MISSING,
    NOT,
    NOT_IN,
    OR,
    PRESENT,
    TEXT_OPS,
    WEEKDAY,
    Atom,
)
from jaxlogic.atoms.custom import Connective, CustomAtom
from jaxlogic.data.dates import clock_times
from jaxlogic.data.table import Cells, Name, Table
from jaxlogic.data.tokens import WordRules, find_places, has_words, phrase_tokens

OPERATORS: dict[str, Callable[..., np.ndarray]] = {
    ">=": np.greater_equal,
    "<": np.less,
    "=": np.equal,
    "!=": np.not_equal,
}


class Comparer:
    """Evaluates one column's atoms in the column's dtype, batching those that share an operator."""

    def __init__(self, atoms: Sequence[Atom]) -> None:
        self._count = len(atoms)
        self._zone = next((atom.zone for atom in atoms if atom.zone), None)
        self._groups: dict[str, tuple[np.ndarray, list[Any]]] = {}
        for op in dict.fromkeys(atom.op for atom in atoms):
            lines = [at for at, atom in enumerate(atoms) if atom.op == op]
            values = [
                frozenset(atoms[at].value) if op in (IN, NOT_IN) else atoms[at].value
                for at in lines
            ]
            self._groups[op] = np.array(lines), values
        self._excepting = {
            codes: [at for at, atom in enumerate(atoms) if atom.excepted == codes]
            for codes in {atom.excepted for atom in atoms if atom.excepted}
        }
        self._typed: dict[tuple[str, np.dtype], np.ndarray | None] = {}

    def __call__(self, cells: Cells) -> np.ndarray:
        """The truth `[atoms, rows]`."""
        truth = np.empty((self._count, len(cells.values)), bool)
        for op, (lines, values) in self._groups.items():
            if op not in (MISSING, PRESENT):
                truth[lines] = self._compare(op, cells, values)
        if cells.missing.any():
            truth[:, cells.missing] = False
        for codes, excepting in self._excepting.items():
            truth[excepting] &= ~cells.among(codes)
        for op in self._groups.keys() & {MISSING, PRESENT}:
            truth[self._groups[op][0]] = cells.missing if op == MISSING else ~cells.missing
        return truth

    def _compare(self, op: str, cells: Cells, values: list[Any]) -> np.ndarray:
        if op in CYCLES:
            parts = date_part(op, cells.values, self._zone)
            return np.array([np.isin(parts, numbers) for numbers in values])
        if op in (IN, NOT_IN):
            # A missing cell has the code -1, so it indexes the extra entry after the labels.
            members = [
                [(label in labels) == (op == IN) for label in (*cells.labels, None)]
                for labels in values
            ]
            return np.array(members)[:, cells.values]
        operator, dtype = OPERATORS[op], cells.values.dtype
        if dtype.kind != "M" and (cells.labels or isinstance(values[0], str)):
            return operator(cells.values, np.array(cells.codes(values), dtype)[:, None])
        if (op, dtype) not in self._typed:
            self._typed[op, dtype] = _in_type(values, dtype)
        if (cuts := self._typed[op, dtype]) is None:
            return np.array([operator(cells.values, value) for value in values])
        return operator(cells.values, cuts)


def _in_type(values: list[Any], dtype: np.dtype) -> np.ndarray | None:
    """Casts values to a `[values, 1]` array; None if an integer dtype cannot hold them exactly."""
    if dtype.kind == "M":
        values = [value.removesuffix("+00:00") for value in values]
    try:
        # A threshold too large for a narrow float type becomes infinite, which compares correctly.
        with np.errstate(over="ignore"):
            typed = np.array(values, dtype)
    except OverflowError:
        return None
    return typed[:, None] if dtype.kind in "fM" or typed.tolist() == values else None


def date_part(op: str, moments: np.ndarray, zone: str | None) -> np.ndarray:
    """The hour, weekday, day or month of each moment. With a zone, the moments are in UTC."""
    moments = clock_times(moments, zone)
    days, months = moments.astype("M8[D]"), moments.astype("M8[M]")
    if op == HOUR:
        return moments.astype("M8[h]").astype(np.int64) % 24
    if op == WEEKDAY:
        return (days.astype(np.int64) + 3) % 7  # The epoch was a Thursday.
    return (days - months).astype(np.int64) + 1 if op == DAY else months.astype(np.int64) % 12 + 1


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
