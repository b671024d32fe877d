"""Bit matrices in NumPy. Each matrix row is packed into bytes, lowest bit first."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from jaxlogic.data.splits import combine_hashes

# The number of bits to unpack at a time, which bounds temporary memory.
CHUNK_CELLS = 1 << 24


def bucket(size: int, smallest: int) -> int:
    """Rounds up to one of four sizes per doubling, so that fits share compiled programs.

    The result is a multiple of `smallest`.

    >>> [bucket(size, 32) for size in (1, 33, 349, 1025)]
    [32, 64, 384, 1280]
    """
    units = max(1, -(-int(size) // smallest))
    step = 1 << max(units.bit_length() - 3, 0)
    return -(-units // step) * step * smallest


def pack_columns(truth: np.ndarray) -> np.ndarray:
    """Packs each column of `[8 n, m]` truths, giving `[m, n]` bytes."""
    if truth.shape[1] < 16:
        return np.packbits(truth.T, axis=1, bitorder="little")
    planes = truth.view(np.uint8).reshape(len(truth) // 8, 8, truth.shape[1])
    packed = planes[:, 0].copy()
    for bit in range(1, 8):  # Many times faster than `np.packbits` along this axis.
        packed |= planes[:, bit] * np.uint8(1 << bit)
    return packed.T


def unpack(bits: np.ndarray) -> np.ndarray:
    """Unpacks the last axis to Booleans."""
    lines = np.ascontiguousarray(bits).view(np.uint8)
    return np.unpackbits(lines, axis=-1, bitorder="little").view(bool)


def columns_of(truth: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    """`unpack(truth)[:, atoms]`, without unpacking the other atoms."""
    return ((truth[:, atoms >> 3] >> (atoms & 7).astype(np.uint8)) & 1).astype(bool)


def to_sparse(truth: np.ndarray) -> sparse.csr_array:
    """Converts mostly false `[rows, bytes]` packed truths to a sparse float32 matrix of 0 and 1."""
    rows, places = np.nonzero(truth)
    filled, bit = np.nonzero(unpack(truth[rows, places][:, None]))
    ones, shape = np.ones(len(filled), np.float32), (len(truth), 8 * truth.shape[1])
    return sparse.csr_array(
        (ones, (rows[filled].astype(np.int32), (8 * places[filled] + bit).astype(np.int32))), shape
    )


def chunk_rows(width: int) -> int:
    """How many rows of `width` bits to unpack at a time. The result is a multiple of 32."""
    return max(1, CHUNK_CELLS // (32 * max(width, 1))) * 32


def to_atom_bits(truth: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Transposes the given rows of `[rows, atoms / 8]` bytes into `[atoms, words]` bits.

    The layout is that of `pack_truth`. The length of `rows` must be a multiple of 32, and -1 in it
    is a padding row on which every atom is false.
    """
    atoms = truth.shape[1] * 8
    atom_bytes = np.empty((atoms, len(rows) // 8), np.uint8)
    step = chunk_rows(atoms)
    for start in range(0, len(rows), step):
        chunk = rows[start : start + step]
        lines = truth[chunk] * (chunk >= 0)[:, None]
        atom_bytes[:, start // 8 : (start + step) // 8] = pack_columns(unpack(lines))
    return atom_bytes.view("<u4")


def to_row_bits(atom_bits: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Undoes `to_atom_bits` for the rows at these bit positions (`slots`)."""
    atom_bytes = atom_bits.view(np.uint8)
    truth = np.empty((len(slots), len(atom_bits) // 8), np.uint8)
    step = chunk_rows(len(atom_bits))
    for start in range(0, len(slots), step):
        chunk = slots[start : start + step]
        holds = (atom_bytes.take(chunk >> 3, axis=1) >> (chunk & 7).astype(np.uint8)) & 1
        truth[start : start + step] = pack_columns(holds)
    return truth


def covered(atom_bits: np.ndarray, rule: Iterable[int]) -> np.ndarray:
    """The bit positions in `[atoms, words]` at which every atom of a rule holds."""
    words = atom_bits[0].copy()
    for atom in filter(None, rule):
        words &= atom_bits[atom]
    # Rows are sorted by belief, so a rule's rows tend to lie in a few words. Unpack only those.
    (filled,) = (words != 0).nonzero()
    (places,) = unpack(words[filled]).nonzero()
    return (filled << 5)[places >> 5] | (places & 31)


def in_order(truth: np.ndarray) -> np.ndarray:
    """Applies `to_atom_bits` to all rows in order, so that bit positions are row numbers."""
    return to_atom_bits(
        truth, np.pad(np.arange(len(truth)), (0, -len(truth) % 32), constant_values=-1)
    )


def row_keys(truth: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row of packed truths, by which rows can be matched in any order."""
    return combine_hashes(np.ascontiguousarray(truth).view(np.uint64).T, len(truth))
