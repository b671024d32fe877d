"""The training rows, sorted and packed for counting; and the sample of them on which selectors count."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import jax
import numpy as np
from jaxtyping import Array
from scipy import sparse

from jaxlogic.atoms import bits
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.data.design import Design
from jaxlogic.data.splits import sample_rows, shuffle_keys
from jaxlogic.data.targets import Target
from jaxlogic.data.training_set import TrainingSet
from jaxlogic.deviances import Deviance
from jaxlogic.functional.kernels import WORD
from jaxlogic.functional.statistics import CountTable, count_table, table_class
from jaxlogic.runtime import run_compiled

FEWEST_WORDS = 48  # Small tables are padded to this size, so that they share their programs.
_GROUPS = 16  # A count table's groups are a multiple of this number.
_MOST_VALUES = 1 << 21  # A table of more slots times outputs is built in parts, to bound memory.
# Each stratum is split into this many levels of weight, as far as each then has the given rows.
_WEIGHT_LEVELS, _LEVEL_ROWS = (2, 8), 128


def sorted_slots(
    beliefs: np.ndarray, strata: np.ndarray, group_words: int, words: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sorts by stratum, then belief, and pads each stratum to whole groups and all to `words`.

    Returns:
        The row in each slot, -1 for padding; and each word's stratum.
    """
    top = beliefs.argmax(axis=1)
    # The sign sorts a binary belief by the later class's probability, so that rows with opposite
    # confident beliefs are never neighbours.
    order = np.lexsort((beliefs.max(axis=1) * np.where(top % 2, 1, -1), top, strata))
    sizes = np.bincount(strata)
    spans = -(-sizes // (group_words * WORD)) * group_words
    slots = np.full(max(words, int(spans.sum())) * WORD, -1, np.int32)
    shifts = (spans.cumsum() - spans) * WORD - (sizes.cumsum() - sizes)
    slots[np.arange(len(order)) + np.repeat(shifts, sizes)] = order
    word_strata = np.repeat(np.arange(len(sizes), dtype=np.int32), spans)
    return slots, np.pad(word_strata, (0, len(slots) // WORD - len(word_strata)), mode="edge")


@dataclass(frozen=True)
class RowIndex:
    """All training rows in slots, sorted by stratum and belief; each word has one stratum.

    Attributes:
        atom_bits: `[atoms, words]`, the packed truth table.
        word_strata: `[words]`.
        positions: `[slots]`, each slot's row in the training data, -1 for padding.
        targets: `[slots]`.
        beliefs: `[slots, outputs]`.
        design: The weights and groups, in the order of the rows and not of the slots.
        negated: `[pairs, 2]`, each a row and an atom that holds on it only through a negated word.
        checked_rows: If the model checks that cited words matter, the rows on which that was done.
        checked_truth: Their packed truths, less the atoms that need a word that does not matter.
    """

    atom_bits: np.ndarray
    word_strata: np.ndarray
    positions: np.ndarray
    targets: np.ndarray
    beliefs: np.ndarray
    design: Design
    negated: np.ndarray | None = None
    checked_rows: np.ndarray | None = None
    checked_truth: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        truth: np.ndarray,
        beliefs: np.ndarray,
        targets: np.ndarray,
        strata: np.ndarray,
        design: Design,
    ) -> Self:
        """Sorts and packs some rows. `strata` are their classes, or bins of a numeric target."""
        # The size is rounded up, so that similar sizes share their programs.
        words = max(len(strata) // WORD + int(strata.max()) + 1, FEWEST_WORDS)
        words = bits.bucket(words, 32) if words < 4096 else words + -words % 256
        slots, word_strata = sorted_slots(beliefs, strata, 1, words)
        return cls(
            bits.to_atom_bits(truth, slots),
            word_strata,
            slots,
            targets[slots],
            beliefs[slots],
            design,
        )

    @property
    def size(self) -> int:
        """The number of training rows."""
        return self.design.size

    @cached_property
    def slots(self) -> np.ndarray:
        """The slot of each training row."""
        filled = np.flatnonzero(self.positions >= 0)
        slots = np.empty_like(filled)
        slots[self.positions[filled]] = filled
        return slots

    @cached_property
    def row_targets(self) -> np.ndarray:
        """The targets in the order of the rows."""
        return self.targets[self.slots]

    @cached_property
    def slot_weights(self) -> np.ndarray:
        """Each slot's weight over the mean weight, and 0 for padding."""
        return self.design.relative[self.positions] * (self.positions >= 0)

    @property
    def word_classes(self) -> np.ndarray:
        """The class of each word's rows. In regression, every word has class 0."""
        return self.word_strata if self.beliefs.shape[1] > 1 else np.zeros_like(self.word_strata)

    def rows(self, slots: np.ndarray, citable: bool = False) -> EncodedRows:
        """Unpacks the rows in these slots. The index does not store their `z`.

        If `citable` is true, an atom that relies on a negated word is false.
        """
        truth = bits.to_row_bits(self.atom_bits, slots)
        if citable and self.negated is not None:
            rows, atoms = self.negated.T
            masks = sparse.csr_array(
                ((1 << atoms % 8).astype(np.uint8), (rows, atoms // 8)), (self.size, truth.shape[1])
            )
            truth &= ~masks[self.positions[slots]].toarray()
        return EncodedRows.of(truth, self.beliefs[slots])

    def find_rows(self, keys: np.ndarray, targets: np.ndarray | None = None) -> np.ndarray | None:
        """Each training row's position among some rows; None unless they are the training rows.

        The rows are given by their `bits.row_keys`, and may come in any order. Those on which the
        same atoms hold are matched in the order given.
        """
        if len(keys) != self.size:
            return None
        chunks = np.array_split(self.slots, 1 + self.size // 65_536)
        stored_keys = np.concatenate([bits.row_keys(self.rows(chunk).truth) for chunk in chunks])
        if targets is None:
            ours = np.argsort(stored_keys, kind="stable")
            theirs = np.argsort(keys, kind="stable")
        else:
            ours = np.lexsort((self.row_targets, stored_keys))
            theirs = np.lexsort((targets, keys))
            if not np.allclose(self.row_targets[ours], targets[theirs]):
                return None
        return theirs[np.argsort(ours)] if np.array_equal(stored_keys[ours], keys[theirs]) else None

    def sorted_by(self, beliefs: np.ndarray) -> Self:
        """The same rows, in the order of other beliefs about them, which come in the order of the rows."""
        strata = self.word_strata[self.slots // WORD]
        positions, _ = sorted_slots(beliefs, strata, 1, len(self.word_strata))
        slots = self.slots[positions]
        return replace(
            self,
            atom_bits=bits.to_atom_bits(self.rows(self.slots).truth, positions),
            positions=positions,
            targets=self.targets[slots],
            beliefs=self.beliefs[slots],
        )

    def packed_by_group(self, words: int) -> np.ndarray:
        """The truths for a `GroupFloor`, `[atoms, words]`, in which a group's rows share one bit position.

        Groups are dealt to the positions by size. A position with more than `words` rows keeps a sample of
        them, which can only lower the number of groups that a rule is seen to reach.
        """
        groups = self.design.groups
        assert groups is not None
        ranks = np.argsort(np.argsort(-np.bincount(groups), kind="stable"))
        bit = (ranks % WORD)[groups]
        order = np.lexsort((shuffle_keys(np.arange(self.size), 0), bit))
        places = np.arange(self.size) - np.searchsorted(bit[order], bit[order])
        kept, slots = order[places < words], np.full((words, WORD), -1)
        slots[places[places < words], bit[kept]] = np.arange(len(kept))
        return bits.to_atom_bits(self.rows(self.slots[kept]).truth, slots.ravel())

    @cached_property
    def tables(self) -> dict[Hashable, CountTable]:
        """The results of `sample_count_table`, which the models that are revised from one fit share."""
        return {}


def _table_arrays(
    depth: int, deviance: Deviance, rows: tuple[Array, ...], class_weights: Array
) -> tuple[Array, ...]:
    return count_table(*rows, class_weights=class_weights, depth=depth, deviance=deviance)[:2]


def _weight_levels(weights: np.ndarray, most: int) -> np.ndarray:
    """Numbers at most so many ranges of the weights. The heavy rows get the finer ones."""
    values, places = np.unique(weights, return_inverse=True)
    if len(values) <= most:
        return places
    mass = np.bincount(places) * np.sqrt(values)
    return (most * (mass.cumsum() - mass / 2) / mass.sum()).astype(int)[places]


def sample_count_table(
    index: RowIndex, target: Target, size: int, seed: int, whole: TrainingSet | None = None
) -> CountTable:
    """A seeded sample of at most `size` rows that keeps rare classes, weighted to stand for all rows.

    If the index holds only a part of a `whole` training set, the table stands for all of that, and has
    the shape of its table. The two then share their compiled programs.
    """
    strata, weights = index.word_strata[index.slots // WORD], index.design.for_learning
    totals = (
        np.bincount(strata, weights) if whole is None else np.bincount(whole.strata, whole.weights)
    )
    kept = sample_rows(strata, size, seed)
    sample, targets, strata, weights = (
        index.rows(index.slots[kept]),
        index.row_targets[kept],
        strata[kept],
        weights[kept],
    )
    scaled = weights * totals[strata] / np.bincount(strata, weights)[strata]
    capacity, parts = len(strata if whole is None else whole.sample), len(totals)
    if index.design.is_weighted:
        # A covered row counts as the mean of its neighbours, so those must have like weights.
        levels = int(np.clip(capacity // (parts * _LEVEL_ROWS), *_WEIGHT_LEVELS))
        strata, parts = strata * levels + _weight_levels(weights, levels), parts * levels
    # With more strata the beliefs are more varied, so the table needs more and smaller groups.
    words = -(-capacity // WORD)
    depth = int(np.clip(words // (64 * min(parts, 8)), 1, 16))
    groups = bits.bucket(max(words // depth + parts + 1, FEWEST_WORDS), _GROUPS)
    slots, _ = sorted_slots(sample.beliefs, strata, depth, groups * depth)

    def table_of(slots: np.ndarray) -> tuple[Array, ...]:
        rows = (
            bits.to_atom_bits(sample.truth, slots).astype(np.uint32),
            target.outcomes(targets[slots]).astype(np.float32),
            sample.beliefs[slots],
            (scaled[slots] * (slots >= 0)).astype(np.float32),
        )
        static, class_weights = (depth, target.deviance), target.decision_weights.astype(np.float32)
        return jax.device_get(
            run_compiled(_table_arrays, static, rows, class_weights, work="light")
        )

    # Each class is padded to a whole group, so a table of many classes has very many slots.
    pieces = (
        1 if len(slots) * target.outputs <= _MOST_VALUES else len(slots) // (_GROUPS * depth * WORD)
    )
    atom_bits, values = zip(*map(table_of, np.split(slots, pieces)), strict=True)
    arrays = np.concatenate(atom_bits, axis=2), np.concatenate(values)
    return table_class(target.deviance)(*jax.device_put(arrays))
