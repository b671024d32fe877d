"""What guides the search for atoms: the labelled rows, their columns as integer codes, and an atom's gain."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import Atom
from jaxlogic.data.table import Cells, Column
from jaxlogic.data.training_set import TrainingSet


@dataclass(frozen=True, kw_only=True)
class Guide:
    """The sample's targets and weights, and which of its rows may be looked at.

    Attributes:
        rows: The positions in the sample of the rows that are not held out for validation.
        targets: The class index or the number of every row of the sample.
        weights: Their weights, of mean about 1.
        groups: Their groups, if the user named any.
        min_support: The fewest rows under a rule.
        design_effect: How many rows are worth one independent row.
    """

    rows: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None
    min_support: int
    design_effect: float

    @classmethod
    def of(cls, data: TrainingSet, min_support: int) -> "Guide":
        """The guide of a fit."""
        groups = data.design.take(data.sample).groups if data.design.has_own_groups else None
        return cls(
            rows=np.flatnonzero(~data.held[data.sample]),
            targets=data.targets[data.sample],
            weights=data.weights[data.sample],
            groups=groups,
            min_support=min_support,
            design_effect=data.design.effect,
        )

    @property
    def effective_rows(self) -> float:
        """How many independent rows the guiding ones are worth."""
        return len(self.rows) / self.design_effect

    @cached_property
    def values(self) -> np.ndarray:
        """`[sample, outputs]`: one-hot classes, or the target."""
        return as_columns(self.targets)

    @cached_property
    def scores(self) -> np.ndarray:
        """`values`, with each row's distance from the mean multiplied by its weight.

        A plain sum of these says how far the weighted mean of some rows lies from that of all.
        """
        mean = np.average(self.values[self.rows], axis=0, weights=self.weights[self.rows])
        return mean + self.weights[:, None] * (self.values - mean)

    def cuts(self, codes: np.ndarray, targets: np.ndarray, bins: int) -> list[int]:
        """`supervised_cuts` on the guiding rows, given codes and targets for the whole sample."""
        rows = self.rows
        return supervised_cuts(
            codes[rows], targets[rows], bins, self.min_support, self.weights[rows]
        )


def supervised_cuts(
    ranks: np.ndarray,
    targets: np.ndarray,
    bins: int,
    min_rows: int,
    weights: np.ndarray | None = None,
) -> list[int]:
    """The ranks at which a one-column tree starts a new leaf: by entropy, or variance for floats.

    The tree sees ranks because it would round the values themselves to float32.
    """
    weights = None if weights is None else weights[ranks >= 0]
    ranks, targets = ranks[ranks >= 0], targets[ranks >= 0]
    if len(ranks) < 2:
        return []
    limits = {"max_leaf_nodes": bins, "min_samples_leaf": min_rows, "random_state": 0}
    if targets.dtype.kind == "f":
        model = DecisionTreeRegressor(**limits)
    else:
        model = DecisionTreeClassifier(criterion="entropy", **limits)
    tree = model.fit(ranks[:, None].astype(np.float32), targets, weights).tree_
    return sorted(int(threshold) + 1 for threshold in tree.threshold[tree.feature >= 0])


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
    codes: np.ndarray, values: np.ndarray, weights: np.ndarray, design_effect: float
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
    values, weights = values[is_known], weights[is_known]
    residuals = values - np.average(values, axis=0, weights=weights)
    total = np.average(np.square(residuals), axis=0, weights=weights) * sizes.sum()
    ratio = (between / freedom / (np.maximum(total - between, 1e-9) / (rows - freedom - 1))).max()
    return bool(
        ratio > 2 and stats.f.sf(ratio, freedom, rows - freedom - 1) * values.shape[1] < _ALPHA
    )


def binned(codes: np.ndarray, starts: list[int]) -> np.ndarray:
    """The index of the bin that each code falls in, given the bins' starts. -1 stays -1."""
    return np.where(codes < 0, -1, np.searchsorted(starts, codes, side="right"))


def as_columns(targets: np.ndarray) -> np.ndarray:
    """Classes as one-hot columns, or a numeric target as one column."""
    return targets[:, None] if targets.dtype.kind == "f" else np.eye(targets.max() + 1)[targets]


def gain(truth: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The variance of `[rows, outputs]` values that each line of `truth` explains."""
    centred = (values - values.mean(axis=0)).astype(np.float32)
    chunks = np.array_split(truth, 1 + truth.size // bits.CHUNK_CELLS)
    sums = np.concatenate([chunk.astype(np.float32) @ centred for chunk in chunks])
    rows = truth.sum(axis=1)
    return np.square(sums).sum(axis=1) / np.maximum(rows * (len(values) - rows), 1)


def strongest(atoms: list[Atom], gains: np.ndarray, most: int) -> list[Atom]:
    """The `most` atoms with the largest gains, in their original order."""
    return [atoms[at] for at in np.sort(np.argsort(-gains, kind="stable")[:most])]
