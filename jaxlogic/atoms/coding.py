"""Table columns as whole numbers, which is how the search for atoms sees every kind of them."""

from typing import NamedTuple

import numpy as np
from scipy import sparse, stats

from jaxlogic.data.table import Cells, Column


class CodedColumn(NamedTuple):
    """A column on the rows that atoms are found on.

    Attributes:
        column: What is known of it.
        cells: Its values.
        levels: Its distinct values: rising, or for plain categories the commonest first.
        codes: Each row's position among them; -1 for a gap, a special code or an infinity.
    """

    column: Column
    cells: Cells
    levels: np.ndarray
    codes: np.ndarray

    @property
    def has_order(self) -> bool:
        """Whether thresholds make sense on it."""
        return self.column.kind in ("number", "date") or self.column.ordered

    @property
    def sizes(self) -> np.ndarray:
        """The rows at each level."""
        return np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]


def code_column(column: Column, cells: Cells) -> CodedColumn:
    """Codes a column that is not text."""
    codes = np.full(len(cells.values), -1, np.int32)
    if column.kind in ("number", "date"):
        usable = ~cells.missing & np.isfinite(cells.values) & ~cells.among(column.special)
        levels, codes[usable] = np.unique(cells.values[usable], return_inverse=True)
        return CodedColumn(column, cells, levels, codes)
    counts = np.bincount(cells.values[~cells.missing], minlength=len(cells.labels))
    places = {label: at for at, label in enumerate(column.categories)}
    order = sorted(
        np.flatnonzero(counts),
        key=lambda at: (
            places.get(cells.labels[at], -1) if column.ordered else -counts[at],
            str(cells.labels[at]),
        ),
    )
    ranks = np.zeros(len(counts), np.int32)
    ranks[order] = np.arange(len(order))
    codes[~cells.missing] = ranks[cells.values[~cells.missing]]
    return CodedColumn(column, cells, np.array([cells.labels[at] for at in order], object), codes)


def level_sums(codes: np.ndarray, values: np.ndarray, levels: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows at each level, and the `[levels, outputs]` sums of their centred values."""
    rows = np.flatnonzero(codes >= 0)
    members = sparse.csr_array((np.ones(len(rows)), (codes[rows], rows)), (levels, len(codes)))
    return members.sum(axis=1), members @ (values - values[rows].sum(axis=0) / max(len(rows), 1))


def levels_differ(
    codes: np.ndarray, values: np.ndarray, copies: float, alpha: float = 1e-3
) -> bool:
    """Whether the levels' mean values differ well beyond chance, by an analysis of variance.

    They must also differ by twice what chance gives, or most of an order by mean would be noise.
    """
    sizes, sums = level_sums(codes, values, codes.max(initial=0) + 1)
    freedom, rows = np.count_nonzero(sizes) - 1, sizes.sum() / copies
    if freedom < 1 or rows <= freedom + 1:
        return False
    between = (np.square(sums) / np.maximum(sizes, 1)[:, None]).sum(axis=0)
    within = np.maximum(values[codes >= 0].var(axis=0) * sizes.sum() - between, 1e-9)
    ratio = (between / freedom / (within / (rows - freedom - 1))).max()
    return bool(
        ratio > 2 and stats.f.sf(ratio, freedom, rows - freedom - 1) * values.shape[1] < alpha
    )


def binned(codes: np.ndarray, starts: list[int]) -> np.ndarray:
    """The range between cuts that each code lies in; a gap stays -1."""
    return np.where(codes < 0, -1, np.searchsorted(starts, codes, side="right"))
