"""The order in which rows are packed: by stratum, and then by belief."""

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.functional.kernels import WORD

FEWEST_WORDS = 48  # Small tables are padded to this size, so that they share their programs.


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


def index_words(strata: np.ndarray) -> int:
    """The number of 32-row words in an index, rounded up so that similar sizes share programs."""
    needed = len(strata) // WORD + int(strata.max()) + 1
    return bits.bucket(max(needed, FEWEST_WORDS), 32) if needed < 4096 else -(-needed // 256) * 256
