"""A model's atoms, in the order that rules index them, and their truth on a table."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import NULL, WORD_OPS, Atom
from jaxlogic.atoms.comparisons import evaluate_comparisons
from jaxlogic.atoms.words import WordMatcher
from jaxlogic.data.table import Cells, Name, Table


@dataclass(frozen=True)
class AtomPool:
    """The atoms of one model. Atom 0 is NULL."""

    atoms: tuple[Atom, ...]

    @classmethod
    def of(cls, atoms: Iterable[Atom]) -> "AtomPool":
        """A pool of these atoms, each once."""
        return cls(tuple(dict.fromkeys([NULL, *atoms])))

    @property
    def width(self) -> int:
        """The atoms in a truth table: the real ones, then padding that never holds."""
        return bits.bucket(len(self.atoms), 64)

    def per_atom(self, values: Sequence[object] | np.ndarray, dtype: type = bool) -> np.ndarray:
        """Pads a value for each atom with zeros, to the width of a truth table."""
        return np.pad(np.asarray(values, dtype), (0, self.width - len(self.atoms)))

    def rule(self, indices: Iterable[int]) -> tuple[Atom, ...]:
        """The atoms of a padded rule."""
        return tuple(self.atoms[index] for index in indices if index)

    @cached_property
    def tabular(self) -> np.ndarray:
        """Marks the simple atoms of the columns that are not text."""
        return self.per_atom([a.column is not None and a.op not in WORD_OPS for a in self.atoms])

    @cached_property
    def _evaluators(self) -> list[tuple[Name, list[int], Callable[[Cells], np.ndarray]]]:
        """For each column: its atoms' indices, and the function that gives their truths."""
        groups = defaultdict(list)
        for index, atom in enumerate(self.atoms):
            if atom.column is not None:
                groups[atom.column, atom.op in WORD_OPS].append(index)
        return [
            (
                name,
                at,
                WordMatcher(self.rule(at))
                if words
                else partial(evaluate_comparisons, self.rule(at)),
            )
            for (name, words), at in groups.items()
        ]

    def evaluate(self, table: Table) -> np.ndarray:
        """The packed truth of every atom on every row, as `[rows, width / 8]` bytes."""
        packed = np.empty((len(table), self.width // 8), np.uint8)
        step = bits.chunk_rows(self.width)
        for start in range(0, len(table), step):
            chunk = table.take(slice(start, start + step))
            packed[start : start + step] = bits.pack_columns(self._truth(chunk))
        return packed

    def _truth(self, table: Table) -> np.ndarray:
        truth = np.zeros((self.width, len(table)), bool)
        truth[0] = True
        for name, indices, evaluate in self._evaluators:
            truth[indices] = evaluate(table.columns[name])
        return truth
