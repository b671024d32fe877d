"""Finding the atoms of all the columns that are not text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxlogic.atoms import cuts, interactions, proposals
from jaxlogic.atoms.atom import Atom
from jaxlogic.atoms.coding import CodedColumn, code_column
from jaxlogic.atoms.comparisons import Comparer
from jaxlogic.atoms.gain import gain, strongest
from jaxlogic.atoms.guide import Guide
from jaxlogic.atoms.round_cuts import round_cuts
from jaxlogic.config.settings import AtomSettings
from jaxlogic.data.limits import FEWEST_TO_NAME
from jaxlogic.data.training_set import TrainingSet
from jaxlogic.errors import warn_all

_WIDE = 100  # In a table with more columns than this, only the informative ones get atoms.
_EVEN_BINS = 10


def coded_columns(data: TrainingSet) -> list[CodedColumn]:
    """The sample's columns that are not text."""
    return [
        code_column(c, data.sampled.columns[c.name])
        for c in data.schema.columns
        if c.kind != "text"
    ]


@dataclass(frozen=True)
class TableAtoms:
    """The search for a table's atoms. No validation row's target guides it.

    Attributes:
        data: The rows.
        settings: Which atoms are wanted.
        guide: The targets that may be looked at.
        prefers_round: Whether supervised cuts keep to round numbers, unless the target clearly jumps.
    """

    data: TrainingSet
    settings: AtomSettings
    guide: Guide
    prefers_round: bool

    @cached_property
    def _columns_and_pairs(self) -> tuple[list[CodedColumn], list[interactions.Pair]]:
        """The columns that get atoms, and the pairs among them."""
        columns = coded_columns(self.data)
        if self.settings.cuts != "supervised" or not columns:
            return columns, []
        pairs = interactions.find_pairs(columns, self.guide)
        wanted: Iterable[int] = range(len(columns))
        if len(columns) > np.clip(self.guide.effective_rows / 4, 30, _WIDE):
            wanted = interactions.informative_columns(columns, self.guide)
        wanted = (
            at for at in wanted if not interactions.only_marks_groups(columns[at], self.guide)
        )
        kept = sorted({*wanted, *(at for pair in pairs for at in pair.columns)})
        pairs = [
            p._replace(columns=(kept.index(p.columns[0]), kept.index(p.columns[1]))) for p in pairs
        ]
        return [columns[at] for at in kept], pairs

    @cached_property
    def _bins(self) -> int:
        """Finer cuts for more rows, for fewer columns, and for a numeric target."""
        if self.settings.max_bins != "auto":
            return self.settings.max_bins
        finest = 64 if self.guide.targets.dtype.kind == "f" else 32
        columns = sum(c.has_order for c in self._columns_and_pairs[0])
        by_rows = self.guide.effective_rows**0.5 * finest / 128
        return max(4, int(min(by_rows, max(12, 10 * finest / max(columns, 1)), finest)))

    def _tree_cuts(self, coded: CodedColumn) -> list[int]:
        """The cuts of a tree on this column alone."""
        return self.guide.cuts(coded.codes, self.guide.targets, max(self._bins // 2, 3))

    def _pair_targets(self, at: int) -> list[np.ndarray]:
        """For each pair that a column is in, the target on which the column has an effect by itself."""
        return [
            pair.targets[pair.columns.index(at)]
            for pair in self._columns_and_pairs[1]
            if at in pair.columns
        ]

    def _all_targets(self, at: int) -> list[np.ndarray]:
        """The real target and then those of a column's pairs, each as `[sample, outputs]`."""
        return [self.guide.values, *(own[:, None] for own in self._pair_targets(at))]

    @cached_property
    def _forest_cuts(self) -> list[tuple[int, int]]:
        columns = self._columns_and_pairs[0]
        found = interactions.forest_cuts(columns, self.guide)
        return found[: self._bins * min(sum(c.has_order for c in columns), 10)]

    def _cuts(self, at: int, coded: CodedColumn) -> list[int]:
        """A column's cuts: from its own tree, its pairs and the forest, then even ones in the gaps."""
        if self.settings.cuts == "quartiles":
            return cuts.quartile_cuts(coded.codes[coded.codes >= 0])
        sizes, bins = coded.sizes, self._bins
        even = cuts.even_cuts(sizes, min(_EVEN_BINS, bins))
        if self.settings.cuts == "even":
            return cuts.spaced([(cuts.even_cuts(sizes, bins), self.guide.min_support)], sizes)
        if self.settings.max_bins != "auto":
            return self.guide.cuts(coded.codes, self.guide.targets, bins)
        if self.prefers_round:
            return round_cuts(coded, self.guide, bins, self._all_targets(at))
        paired = [
            start
            for own in self._pair_targets(at)
            for start in self.guide.cuts(coded.codes, own, 2)
        ]
        groups = [
            (self._tree_cuts(coded), 1),
            (paired, 1),
            (
                (start for column, start in self._forest_cuts if column == at),
                self.guide.min_support,
            ),
            (even, max(sizes.sum() / (2 * len(even) + 2), self.guide.min_support)),
        ]
        return cuts.spaced(groups, sizes)

    def _of_column(self, at: int, coded: CodedColumn) -> Iterator[Atom]:
        column = coded.column
        settings = self.settings
        if column.kind in ("number", "date") or (
            column.ordered and (settings.sets or column.direction)
        ):
            yield from proposals.threshold_atoms(coded, self._cuts(at, coded))
        if column.kind == "date" and settings.date_parts and not column.direction:
            yield from proposals.cycle_atoms(coded, self.guide)
        if column.kind == "boolean" or (column.kind == "category" and not column.direction):
            yield from proposals.category_atoms(
                coded, settings.max_categories, self.guide.min_support
            )
            for values in self._all_targets(at) if settings.sets and not column.ordered else ():
                bins = 4 if values is self.guide.values else 2
                yield from proposals.set_atoms(coded, values, self.guide, bins)
        yield from proposals.gap_atoms(coded, self.guide.min_support)

    @cached_property
    def _by_column(self) -> list[list[Atom]]:
        return [
            list(dict.fromkeys(self._of_column(at, coded)))
            for at, coded in enumerate(self._columns_and_pairs[0])
        ]

    def _gains(self, at: int, values: np.ndarray) -> np.ndarray:
        cells = self._columns_and_pairs[0][at].cells.take(self.guide.rows)
        return gain(Comparer(self._by_column[at])(cells), values[self.guide.rows])

    def atoms(self) -> list[Atom]:
        """All atoms, or those with the largest gains if there are too many."""
        atoms = [atom for own in self._by_column for atom in own]
        most = self.settings.max_categories
        for coded, own in zip(self._columns_and_pairs[0], self._by_column, strict=True):
            common = np.count_nonzero(coded.sizes >= max(self.guide.min_support, FEWEST_TO_NAME))
            if (
                not coded.has_order
                and common > most
                and not any(isinstance(a.value, tuple) for a in own)
            ):
                note = (
                    f"Only the {most} commonest of the {common:,} values of {coded.column.name!r} "
                    "get atoms. Raise atoms.max_categories for more."
                )
                warn_all([note])
        if len(atoms) <= self.settings.max_table_atoms:
            return atoms
        gains = [self._gains(at, self.guide.scores) for at in range(len(self._by_column))]
        return strongest(atoms, np.concatenate(gains), self.settings.max_table_atoms)

    def openers(self) -> list[list[Atom]]:
        """For each pair that matters only together, both sides of its first column's best split."""
        pure = [
            (p.columns[0], p.targets[0][:, None])
            for p in self._columns_and_pairs[1]
            if p.is_pure and self._by_column[p.columns[0]]
        ]
        return [strongest(self._by_column[at], self._gains(at, own), 2) for at, own in pure]
