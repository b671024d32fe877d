"""The training rows, sorted and packed for counting."""

from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jaxtyping import Array
from scipy import sparse

from jaxlogic.atoms import bits
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.data.splits import sample_rows
from jaxlogic.data.targets import Target
from jaxlogic.functional import CountTable, Deviance, count_table
from jaxlogic.functional.kernels import WORD
from jaxlogic.functional.statistics import table_class
from jaxlogic.runtime.programs import Program

_GROUPS = 16  # A count table's groups are a multiple of this number.
_FEWEST_WORDS = 48  # Small tables are padded to this size, so that they share their programs.
_MOST_VALUES = 1 << 21  # A table of more slots times outputs is built in parts, to bound memory.


def _slots(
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
    slots = np.full(max(words, spans.sum()) * WORD, -1, np.int32)
    shifts = (spans.cumsum() - spans) * WORD - (sizes.cumsum() - sizes)
    slots[np.arange(len(order)) + np.repeat(shifts, sizes)] = order
    word_strata = np.repeat(np.arange(len(sizes), dtype=np.int32), spans)
    return slots, np.pad(word_strata, (0, len(slots) // WORD - len(word_strata)), mode="edge")


def index_words(strata: np.ndarray) -> int:
    """The number of 32-row words in an index, rounded up so that similar sizes share programs."""
    needed = len(strata) // WORD + int(strata.max()) + 1
    return bits.bucket(max(needed, _FEWEST_WORDS), 32) if needed < 4096 else -(-needed // 256) * 256


@dataclass(frozen=True)
class RowIndex:
    """All training rows in slots, sorted by stratum and belief; each word has one stratum.

    Attributes:
        atom_bits: `[atoms, words]`, the packed truth table.
        word_strata: `[words]`.
        positions: `[slots]`, each slot's row in the training data, -1 for padding.
        targets: `[slots]`.
        beliefs: `[slots, outputs]`.
        negated: `[pairs, 2]`, each a row and an atom that holds on it only through a negated word.
    """

    atom_bits: np.ndarray
    word_strata: np.ndarray
    positions: np.ndarray
    targets: np.ndarray
    beliefs: np.ndarray
    negated: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        rows: EncodedRows,
        targets: np.ndarray,
        strata: np.ndarray,
        citable: np.ndarray | None = None,
    ) -> "RowIndex":
        """Sorts and packs the rows.

        Args:
            rows: The rows, with the truths that are counted.
            targets: Their encoded targets.
            strata: Their classes, or bins of a numeric target.
            citable: The packed truths of the atoms that their rules may cite, if those are fewer.
        """
        slots, word_strata = _slots(rows.beliefs, strata, 1, index_words(strata))
        atom_bits, negated = bits.to_atom_bits(rows.truth, slots), None
        if citable is not None:
            negated = np.column_stack(bits.to_sparse(rows.truth ^ citable).nonzero())
        return cls(atom_bits, word_strata, slots, targets[slots], rows.beliefs[slots], negated)

    @cached_property
    def size(self) -> int:
        """The number of training rows."""
        return int(self.positions.max()) + 1

    @cached_property
    def target_range(self) -> np.ndarray:
        """The least and the greatest target."""
        return np.quantile(self.targets[self.positions >= 0], [0, 1])

    @property
    def word_classes(self) -> np.ndarray:
        """The class of each word's rows. In regression, every word has class 0."""
        return self.word_strata if self.beliefs.shape[1] > 1 else np.zeros_like(self.word_strata)

    @property
    def slots(self) -> np.ndarray:
        """The slot of each training row."""
        filled = np.flatnonzero(self.positions >= 0)
        slots = np.empty_like(filled)
        slots[self.positions[filled]] = filled
        return slots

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
        slots = self.slots
        chunks = np.array_split(slots, 1 + len(slots) // 65_536)
        stored_keys = np.concatenate([bits.row_keys(self.rows(chunk).truth) for chunk in chunks])
        if targets is None:
            ours = np.argsort(stored_keys, kind="stable")
            theirs = np.argsort(keys, kind="stable")
        else:
            ours = np.lexsort((self.targets[slots], stored_keys))
            theirs = np.lexsort((targets, keys))
            if not np.allclose(self.targets[slots][ours], targets[theirs]):
                return None
        return theirs[np.argsort(ours)] if np.array_equal(stored_keys[ours], keys[theirs]) else None

    @cached_property
    def _tables(self) -> dict[tuple[int, int, Target], CountTable]:
        return {}

    def sample_table(self, size: int, seed: int, target: Target) -> CountTable:
        """The table that selectors count on: a seeded sample that keeps rare classes.

        It is built once, because each change of a price or a prior makes a new model on this index.
        """
        if (key := (size, seed, target)) not in self._tables:
            self._tables[key] = self._sample_table(*key)
        return self._tables[key]

    def _sample_table(self, size: int, seed: int, target: Target) -> CountTable:
        slots = self.slots
        strata = self.word_strata[slots // WORD]
        kept = sample_rows(strata, size, seed)
        return make_count_table(
            self.rows(slots[kept]),
            self.targets[slots[kept]],
            strata[kept],
            totals=np.bincount(strata),
            capacity=int(kept.sum()),
            target=target,
        )


def _table_arrays(
    depth: int, deviance: Deviance, rows: tuple[Array, ...], class_weights: Array | None
) -> tuple[Array, ...]:
    return tuple(count_table(*rows, class_weights=class_weights, depth=depth, deviance=deviance))


_count_table = Program(_table_arrays, static=2)


def make_count_table(
    sample: EncodedRows,
    targets: np.ndarray,
    strata: np.ndarray,
    *,
    totals: np.ndarray,
    capacity: int,
    target: Target,
) -> CountTable:
    """Packs a sample of rows, weighted so that each stratum's weights sum to its `totals`.

    The shape follows from `capacity` rows alone, so that the table for calibration and the final one
    share their compiled programs.
    """
    outputs, class_weights = sample.beliefs.shape[1], target.class_weights
    words = -(-capacity // WORD)
    # With more strata the beliefs are more varied, so the table needs more and smaller groups.
    depth = int(np.clip(words // (64 * min(len(totals), 8)), 1, 16))
    groups = bits.bucket(max(words // depth + len(totals) + 1, _FEWEST_WORDS), _GROUPS)
    slots, _ = _slots(sample.beliefs, strata, depth, groups * depth)
    weights = totals / np.maximum(np.bincount(strata, minlength=len(totals)), 1)

    def table_of(slots: np.ndarray) -> tuple[Array, ...]:
        column = targets[slots, None]
        rows = (
            bits.to_atom_bits(sample.truth, slots).astype(np.uint32),
            (column if outputs == 1 else column == np.arange(outputs)).astype(np.float32),
            sample.beliefs[slots],
            np.where(slots >= 0, weights[strata[slots]], 0).astype(np.float32),
        )
        factors = None if class_weights is None else np.array(class_weights, np.float32)
        return _count_table(depth, target.deviance, rows, factors)

    if len(slots) * outputs <= _MOST_VALUES:
        return table_class(target.deviance)(*table_of(slots))
    # Each class is padded to a whole group, so a table of many classes has very many slots.
    parts = [jax.device_get(table_of(part)) for part in slots.reshape(-1, _GROUPS * depth * WORD)]
    atom_bits, values = zip(*parts, strict=True)
    return table_class(target.deviance)(
        *jax.device_put((np.concatenate(atom_bits, axis=2), np.concatenate(values)))
    )
