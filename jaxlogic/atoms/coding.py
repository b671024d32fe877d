"""Encodes table columns as integers, so that atom discovery can treat all kinds alike."""

from typing import NamedTuple

import numpy as np
from scipy import sparse, stats

from jaxlogic.data.table import Cells, Column

_ALPHA = 1e-3  # The accepted chance that `levels_differ` is true of levels that do not.


class CodedColumn(NamedTuple):
    """An integer-coded column, restricted to the rows that are used to discover atoms.

    Attributes:
        column: Its name, kind and other metadata.
        cells: Its values.
        levels: Its distinct values, in ascending order. Unordered categories are sorted from the
            most frequent to the least.
        codes: Each row's index in `levels`; -1 for a missing value, a special code or an infinity.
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
    def may_be_named(self) -> np.ndarray:
        """Marks the levels that an atom may name. A category must be common, or declared by the user."""
        is_free = self.column.kind != "category"
        return np.array([is_free or level in self.column.known for level in self.levels], bool)

    @property
    def sizes(self) -> np.ndarray:
        """The number of rows at each level."""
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


def level_sums(
    codes: np.ndarray, values: np.ndarray, levels: int, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each level's weight, and the `[levels, outputs]` weighted sums of the centred values."""
    rows = np.flatnonzero(codes >= 0)
    own = np.ones(len(rows)) if weights is None else weights[rows].astype(float)
    members = sparse.csr_array((own, (codes[rows], rows)), (levels, len(codes)))
    mean = (own[:, None] * values[rows]).sum(axis=0) / (own.sum() or 1)
    return members.sum(axis=1), members @ (values - mean)


def levels_differ(
    codes: np.ndarray, values: np.ndarray, weights: np.ndarray | None, design_effect: float
) -> bool:
    """Whether the levels' mean values differ well beyond chance, by an analysis of variance.

    The F ratio must also exceed 2. Below that, sorting the levels by their means would give an
    order that is mostly noise, even if the test is significant.
    """
    sizes, sums = level_sums(codes, values, codes.max(initial=0) + 1, weights)
    is_known = codes >= 0
    freedom, rows = np.count_nonzero(sizes) - 1, is_known.sum() / design_effect
    if freedom < 1 or rows <= freedom + 1:
        return False
    between = (np.square(sums) / sizes.clip(1e-12)[:, None]).sum(axis=0)
    values, weights = values[is_known], None if weights is None else weights[is_known]
    residuals = values - np.average(values, axis=0, weights=weights)
    total = np.average(np.square(residuals), axis=0, weights=weights) * sizes.sum()
    ratio = (between / freedom / (np.maximum(total - between, 1e-9) / (rows - freedom - 1))).max()
    return bool(
        ratio > 2 and stats.f.sf(ratio, freedom, rows - freedom - 1) * values.shape[1] < _ALPHA
    )


def binned(codes: np.ndarray, starts: list[int]) -> np.ndarray:
    """The index of the bin that each code falls in, given the bins' starts. -1 stays -1."""
    return np.where(codes < 0, -1, np.searchsorted(starts, codes, side="right"))
