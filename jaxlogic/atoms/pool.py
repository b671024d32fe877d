"""A model's atoms, in the order that rules index them, and their truth on a table."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import CUSTOM, FIXED, NULL, TEXT_OPS, Atom, direction_of, rule_text
from jaxlogic.atoms.comparisons import Comparer, Joiner
from jaxlogic.atoms.words import WordMatcher
from jaxlogic.data.frames import TableLike
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Cells, Column, Name, Table

_SHOWN = 12


@dataclass(frozen=True, repr=False)
class AtomPool:
    """The atoms of one model, in the order in which rules index them.

    It has a length, and `pool[index]` is an `Atom`. Atom 0 holds on every row, and pads rules.

    Attributes:
        atoms: NULL first, and each compound after its terms.
        schema: The columns that they read.
        code: The user's own atoms and connectives, by name.
        openers: Pairs of atoms that are uninformative alone but useful with another atom, as in an
            XOR. Each pair is the two sides of one cut, and the search also tries starting from the
            side that holds.
        negations: The negation words. A rule does not cite a word that follows one of them.
        given_settings: The settings that stand for the `atoms` and `connectives` given to
            `find_atoms`. A draft takes them over, so that its model has those arguments.
        least_width: The fewest atoms in a truth table. Small tables then share their compiled programs.
    """

    atoms: tuple[Atom, ...]
    schema: Schema
    code: Mapping[str, Any]
    openers: tuple[tuple[int, ...], ...] = ()
    negations: frozenset[str] = frozenset()
    given_settings: tuple[tuple[str, object], ...] = ()
    least_width: int = 128

    def __post_init__(self) -> None:
        if self.schema.inputs:
            concepts = {column.name for column in self.schema.columns if column.kind == "boolean"}
            object.__setattr__(self, "atoms", tuple(a.with_concepts(concepts) for a in self.atoms))

    @classmethod
    def of(cls, atoms: Iterable[Atom], schema: Schema, code: Mapping[str, Any]) -> "AtomPool":
        """A pool of these atoms and their parts, each once."""
        parts = (part for atom in atoms for part in atom.parts())
        return cls(tuple(dict.fromkeys([NULL, *parts])), schema, code)

    def __len__(self) -> int:
        return len(self.atoms)

    def __getitem__(self, index: int) -> Atom:
        return self.atoms[index]

    def __iter__(self) -> Iterator[Atom]:
        return iter(self.atoms)

    def __repr__(self) -> str:
        shown = [f"{at:>4}  {atom}" for at, atom in enumerate(self.atoms[:_SHOWN]) if at]
        rest = [f"      ... and {len(self) - _SHOWN:,} more"] if len(self) > _SHOWN else []
        return "\n".join(
            [f"{len(self) - 1:,} atoms, after atom 0, which always holds:", *shown, *rest]
        )

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def truth(self, X: TableLike) -> np.ndarray:
        """Which atoms hold on rows like those that they were found on: `[rows, atoms]` Booleans."""
        return bits.unpack(self.evaluate(self.read(X)))[:, : len(self)]

    def text(self, rule: Iterable[int]) -> str:
        """A rule of atom indices as users read it."""
        return rule_text(self.rule(rule))

    def read(self, X: TableLike, owner: str = "the pool of atoms") -> Table:
        """Checks the columns of `X`, and types them as they were at training."""
        rows = self.schema.corpus(X, owner)
        return self.schema.read(rows.frame, rows.inputs)

    @cached_property
    def width(self) -> int:
        """The atoms in a truth table: the real ones, then padding that never holds."""
        return bits.bucket(max(len(self.atoms), self.least_width), 64)

    def per_atom(self, values: Sequence[object] | np.ndarray, dtype: type = bool) -> np.ndarray:
        """Pads a value for each atom with zeros, to the width of a truth table."""
        return np.pad(np.asarray(values, dtype), (0, self.width - len(self.atoms)))

    def rule(self, indices: Iterable[int]) -> tuple[Atom, ...]:
        """The atoms of a padded rule."""
        atoms = (self.atoms[index] for index in indices if 0 < index < self.width)
        return tuple(part for a in atoms for part in (a.terms if a.op == FIXED else [a]))

    def where(self, test: Callable[[Atom], bool]) -> np.ndarray:
        """Marks the atoms that pass a test, or hold a part that does."""
        return self.per_atom([False, *(any(map(test, atom.parts())) for atom in self.atoms[1:])])

    @cached_property
    def places(self) -> dict[Atom, int]:
        """Each atom's index."""
        return {atom: at for at, atom in enumerate(self.atoms)}

    @cached_property
    def sizes(self) -> np.ndarray:
        """How many simple atoms each atom is made of."""
        return self.per_atom([0, *(len([*atom.leaves()]) for atom in self.atoms[1:])], np.int32)

    @cached_property
    def directions(self) -> np.ndarray:
        """Each atom's `direction_of`."""
        columns: dict[Name | None, Column] = {c.name: c for c in self.schema.columns if c.direction}
        return self.per_atom([direction_of(atom, columns) for atom in self.atoms], np.int32)

    def plain(self, rules: Any) -> Any:
        """The rules without the atoms that a selector adds for counting, which lie past `width`."""
        return rules * (rules < self.width)

    @cached_property
    def tabular(self) -> np.ndarray:
        """Marks the simple atoms that are not words."""
        return self.per_atom(
            [a != NULL and not a.terms and a.op not in TEXT_OPS for a in self.atoms]
        )

    @cached_property
    def _evaluators(self) -> list[tuple[Name, np.ndarray, Callable[[Cells], np.ndarray]]]:
        """For each column: its atoms' indices, and the function that gives their truths."""
        groups = defaultdict(list)
        for index, atom in enumerate(self.atoms):
            if atom.column is not None:
                groups[atom.column, atom.op in TEXT_OPS].append(index)
        matcher = partial(WordMatcher, word_rules=self.schema.word_rules)
        return [
            (name, np.array(at), matcher(self.rule(at)) if words else Comparer(self.rule(at)))
            for (name, words), at in groups.items()
        ]

    @cached_property
    def _derived(self) -> list[Atom]:
        return [atom for atom in self.atoms[1:] if atom.column is None]

    def column_truth(self, name: Name, cells: Cells) -> np.ndarray:
        """The truth of one column's simple atoms, in their order, on any cells: `[atoms, cells]`."""
        parts = [
            (at, evaluate(cells)) for column, at, evaluate in self._evaluators if column == name
        ]
        indices, truths = map(np.concatenate, zip(*parts, strict=True))
        return truths[np.argsort(indices)]

    def evaluate(self, table: Table, citable: bool = False) -> np.ndarray:
        """The packed truth of every atom on every row, as `[rows, width / 8]` bytes.

        If `citable` is true, an atom that relies on a negated word is false.
        """
        packed = np.empty((len(table), self.width // 8), np.uint8)
        step = bits.chunk_rows(self.width)
        for start in range(0, len(table), step):
            chunk = table.take(slice(start, start + step))
            packed[start : start + step] = bits.pack_columns(
                self._truth(chunk, self.negations if citable else frozenset())
            )
        return packed

    def _truth(self, table: Table, negations: frozenset[str]) -> np.ndarray:
        truth = np.zeros((self.width, len(table)), bool)
        truth[0] = True
        for name, indices, evaluate in self._evaluators:
            cells = table.columns[name]
            truth[indices] = (
                evaluate(cells, negations) if isinstance(evaluate, WordMatcher) else evaluate(cells)
            )
        if not self._derived:
            return truth
        join = Joiner(table, self._derived, self.code, self.schema.word_rules)
        for atom in self._derived:
            truth[self.places[atom]] = (
                self.code[atom.value].evaluate(table.frame)
                if atom.op == CUSTOM
                else join(atom, [truth[self.places[term]] for term in atom.terms])
            )
        # Ignoring a negated word could make a NOT compound true although it is false of the text.
        # So an atom must also hold when no word is ignored.
        return truth & self._truth(table, frozenset()) if negations else truth
