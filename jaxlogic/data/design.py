"""How much each row counts, and which rows are not independent: a survey would call it the design.

`summarise` says how well the mean of any value is known under a design.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from jaxlogic.data.frames import ColumnLike
from jaxlogic.data.table import Name, plain
from jaxlogic.data.targets import name_of
from jaxlogic.errors import InputError, listing, warn_all


class DesignNames(NamedTuple):
    """What is needed to put a design into words.

    Attributes:
        weights: The name of the weights' column, if it had one.
        groups: Likewise for the groups.
        is_rate: Whether the target is a number of events for each unit of weight.
        are_copies: Whether the groups are copies of one row, which the library found by itself.
    """

    weights: Name | None = None
    groups: Name | None = None
    is_rate: bool = False
    are_copies: bool = False


class Census(NamedTuple):
    """What a `Design` says of its rows as a whole. It holds nothing of any one row."""

    size: int
    effect: float
    names: DesignNames
    has_weights: bool
    is_weighted: bool
    has_groups: bool
    has_own_groups: bool
    correlation: float
    typical_size: float
    largest_group: int


@dataclass(frozen=True, kw_only=True)
class Design:
    """The weights and the groups of some rows. By default, all are equal and independent.

    Attributes:
        size: The number of rows.
        weights: Each row's weight as the user gave it, in float64. None of them is zero.
        groups: Each row's group, as a number from 0.
        correlation: The intraclass correlation: how alike the targets in one group are, from 0 to 1.
        assumed_size: If the rows come in groups that are not known, the rows in a typical one.
        kept_rows: If rows of weight zero were taken out, the positions of the others among those given.
        names: How to speak of it.
    """

    size: int
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    correlation: float = 1.0
    assumed_size: float = 1.0
    kept_rows: np.ndarray | None = None
    names: DesignNames = DesignNames()  # noqa: RUF009

    @classmethod
    def of(cls, rows: int, sample_weight: ColumnLike | None, groups: ColumnLike | None) -> "Design":
        """Checks the user's weights and groups, and leaves out the rows of weight zero."""
        names = DesignNames(name_of(sample_weight), name_of(groups))
        weights, labels = as_weights(sample_weight, rows), as_group_labels(groups, rows)
        if (kept := nonzero_rows(weights)) is not None:
            weights, labels = (None if own is None else own[kept] for own in (weights, labels))
        numbers = None if labels is None else pd.factorize(labels)[0].astype(np.int32)
        size = rows if kept is None else len(kept)
        return cls(size=size, weights=weights, groups=numbers, kept_rows=kept, names=names)

    def take(self, rows: np.ndarray | slice) -> "Design":
        """The design of some of the rows."""
        weights, groups = (
            None if own is None else own[rows] for own in (self.weights, self.groups)
        )
        size = np.broadcast_to(0, self.size)[rows].size
        return replace(self, size=size, weights=weights, groups=groups, kept_rows=None)

    @cached_property
    def is_weighted(self) -> bool:
        """Whether the weights differ. Equal ones change no figure."""
        return self.weights is not None and bool((self.weights != self.weights[:1]).any())

    @cached_property
    def relative(self) -> np.ndarray:
        """The weights over their mean."""
        if self.weights is None or not self.is_weighted:
            return np.broadcast_to(1.0, self.size)
        weights = self.weights / self.weights.max()  # Their sum could overflow.
        return weights / weights.mean()

    @cached_property
    def for_learning(self) -> np.ndarray:
        """`relative` in float32, whose rounding hides that of the unit in which the weights came."""
        return self.relative.astype(np.float32).clip(1e-12)

    @property
    def is_plain(self) -> bool:
        """Whether the rows have neither weights nor known groups."""
        return self.weights is None and self.groups is None

    @property
    def has_own_groups(self) -> bool:
        """Whether the user named the groups."""
        return self.groups is not None and not self.names.are_copies

    @cached_property
    def group_sizes(self) -> np.ndarray:
        """The rows in each group that has any; a single 1 if there are no groups."""
        sizes = np.ones(1, int) if self.groups is None else np.bincount(self.groups)
        return sizes[sizes > 0]

    @property
    def typical_size(self) -> float:
        """The mean size of a row's group."""
        if self.groups is None or not len(self.groups):
            return self.assumed_size
        return float(np.average(self.group_sizes, weights=self.group_sizes))

    @cached_property
    def effect(self) -> float:
        """The design effect: how many of these rows are worth one that is independent and of equal weight."""
        squares, size = np.square(self.for_learning, dtype=np.float64), self.assumed_size
        if self.groups is not None:
            size = np.square(np.bincount(self.groups, self.for_learning)).sum() / squares.sum()
        return float(np.float32(squares.mean() * (1 + self.correlation * (size - 1))))

    @cached_property
    def census(self) -> Census:
        """The facts that a model keeps when it is saved without its rows."""
        return Census(
            size=self.size,
            effect=self.effect,
            names=self.names,
            has_weights=self.weights is not None,
            is_weighted=self.is_weighted,
            has_groups=self.groups is not None,
            has_own_groups=self.has_own_groups,
            correlation=self.correlation,
            typical_size=self.typical_size,
            largest_group=int(self.group_sizes.max()),
        )

    def top_weight(self, targets: np.ndarray) -> float | None:
        """The weight, as it was given, of the row with the greatest target; None if weights are equal."""
        if self.weights is None or not self.is_weighted:
            return None
        return float(self.weights[targets == targets.max()].max())

    def measured_on(self, targets: np.ndarray) -> "Design":
        """The design with the `correlation` of these class indices or numbers."""
        if self.groups is None or len(self.group_sizes) < 2:
            return self
        rows = np.arange(len(targets))
        if targets.dtype.kind == "f":
            values = sparse.csr_array((targets - targets.mean())[:, None])
        else:
            values = sparse.csr_array((np.ones(len(rows)), (rows, targets)))
        within, total = self._covariances(values)
        return replace(self, correlation=float(_share(within.sum(), total.sum())))

    def correlations(self, values: np.ndarray) -> np.ndarray:
        """The intraclass correlation of each column of `[rows, columns]` values."""
        if self.groups is None or len(self.group_sizes) < 2:
            return np.ones(values.shape[1])
        return _share(*self._covariances(sparse.csr_array(values, dtype=np.float64)))

    def _covariances(self, values: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """For each column, the covariance of two rows of one group, and the variance of a row."""
        rows, count = np.arange(values.shape[0]), len(self.group_sizes)
        weights = self.for_learning.astype(float)
        means = weights @ values / weights.sum()

        def squares(cells: np.ndarray | None) -> tuple[np.ndarray, float]:
            """Sums over cells of the squared sum of weighted residuals, and of the squared weight."""
            members = sparse.csr_array((weights, (cells, rows)))
            sums, totals = members @ values, members.sum(axis=1)
            found = sums.power(2).sum(axis=0) - 2 * means * (totals @ sums)
            return found + means**2 * (totals @ totals), totals @ totals

        (by_group, group_weight), (by_row, row_weight) = squares(self.groups), squares(rows)
        pairs = max(group_weight - row_weight, 1e-9)
        return (by_group * count / (count - 1) - by_row) / pairs, by_row / row_weight


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.clip(part / np.maximum(whole, 1e-12), 0, 1)


def nonzero_rows(weights: np.ndarray | None) -> np.ndarray | None:
    """The positions of the rows whose weight is above zero; None if that is all of them."""
    return None if weights is None or weights.all() else np.flatnonzero(weights)


def one_for_each_row(given: ColumnLike, rows: int, name: str, dtype: type | None) -> np.ndarray:
    """Checks that the argument of this name holds one value for each row, and returns them."""
    if isinstance(given, str):
        raise InputError(f"{name} must hold a value for each row. Pass the column, not {given!r}.")
    values = np.asarray(given, dtype)
    if values.shape != (rows,):
        raise InputError(
            f"{name} has the shape {values.shape}, but X has {rows:,} rows. Pass one value for each row."
        )
    return values


def as_weights(
    given: ColumnLike | None, rows: int, name: str = "sample_weight"
) -> np.ndarray | None:
    """Checks the user's weights, and returns them as a new float64 array."""
    if given is None:
        return None
    values = one_for_each_row(given, rows, name, None)
    if gaps := np.flatnonzero(pd.isna(values)).tolist():
        raise InputError(
            f"{name} is missing (NaN) in {len(gaps):,} row(s), first in row {gaps[0]:,} (counting from 0). "
            "Fill the gaps; a weight of zero leaves a row out."
        )
    if values.dtype.kind == "m":
        raise InputError(
            f"{name} holds durations. Divide them by a unit, such as pd.Timedelta(days=365.25)."
        )
    try:
        weights = np.array(values, np.float64) if values.dtype.kind in "biufO" else None
    except (TypeError, ValueError):
        weights = None
    if weights is None:
        examples = listing(map(plain, pd.unique(values)[:4]))
        raise InputError(f"{name} must hold numbers, but has {examples}. Convert it.")
    for what, is_wrong in (("infinite", np.isinf(weights)), ("negative", weights < 0)):
        if is_wrong.any():
            raise InputError(
                f"{name} is {what} in {is_wrong.sum():,} row(s), first in row {is_wrong.argmax():,} "
                "(counting from 0). Correct those; a weight of zero leaves a row out."
            )
    if rows and not weights.any():
        raise InputError(f"{name} is zero in every row. At least one weight must be above zero.")
    return weights


def as_group_labels(given: ColumnLike | None, rows: int, name: str = "groups") -> np.ndarray | None:
    """Checks the user's groups, and returns each row's label."""
    if given is None:
        return None
    # NumPy would turn a list of numbers and strings into strings alone, and so merge 1 with "1".
    labels = one_for_each_row(given, rows, name, object if isinstance(given, list) else None)
    if gaps := np.flatnonzero(pd.isna(labels)).tolist():
        raise InputError(
            f"{name} is missing in {len(gaps):,} row(s), first in row {gaps[0]:,} (counting from 0). "
            "Give each such row a group of its own, or leave it out."
        )
    return labels


def is_rate(targets: np.ndarray, weights: np.ndarray | None) -> bool:
    """Whether numeric targets look like whole numbers of events, each divided by its row's weight.

    A rating such as 4.5 with a weight of 10 is no rate. A real quotient seldom has so few decimals.
    """
    if weights is None or targets.min() < 0:
        return False
    has_few_decimals, has_whole_events = (
        np.allclose(values, values.round(), rtol=0, atol=1e-6)
        for values in (targets * 10_000, targets * weights)
    )
    return bool(has_whole_events and not has_few_decimals)


class Summary(NamedTuple):
    """Each field has an entry for each of several sets of rows. A set without rows has a NaN mean.

    Attributes:
        rows: The plain number of rows.
        groups: The number of groups that they come from; 0 if no groups are known.
        weight: Their total weight.
        mean: The weighted mean.
        spread: The weighted standard deviation.
        effective_rows: How many independent rows of equal weight would tell as much.
        noise: The standard deviation that those rows would have. It is below `spread` where the values
            far from the mean have small weights, as the rates of short exposures do.
    """

    rows: np.ndarray
    groups: np.ndarray
    weight: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    effective_rows: np.ndarray
    noise: np.ndarray

    @classmethod
    def of_plain_rows(
        cls, rows: np.ndarray, mean: np.ndarray, spread: np.ndarray, design: Design
    ) -> "Summary":
        """The summary of rows without weights or known groups."""
        mean, spread = (np.where(rows > 0, values, np.nan) for values in (mean, spread))
        effective_rows = rows / (1 + design.correlation * (design.assumed_size - 1))
        return cls(rows, 0 * rows, rows, mean, spread, effective_rows, spread)


def summarise(
    values: np.ndarray, design: Design, cells: np.ndarray | None = None, count: int = 1
) -> Summary:
    """Summarises the rows of each of `count` cells. By default, all rows are in one.

    The effective number of rows starts from Kish's, `sum(w) ** 2 / sum(w ** 2)`. It is lowered further if
    the heavy rows are those far from the mean, and then divided by the effect of the groups.
    """
    cells = np.zeros(len(values), np.intp) if cells is None else cells
    weights = design.relative

    def total(terms: np.ndarray | None) -> np.ndarray:
        return np.bincount(cells, terms, count)

    rows, weight = total(None), total(weights)
    divisor = np.where(rows > 0, weight, np.nan)
    # Where all values are equal, rounding must not give them a spread.
    examples = np.full(count, np.nan)
    examples[cells] = values
    mean = np.where(
        total(values != examples[cells]) > 0, total(weights * values) / divisor, examples
    )
    residuals = weights * (values - mean[cells])
    spread = np.sqrt(total(np.square(residuals) / weights) / divisor)
    if design.is_plain:
        return Summary.of_plain_rows(rows, mean, spread, design)
    squared_weights, squared_residuals = total(weights**2), total(residuals**2)
    noise = np.sqrt(squared_residuals / np.where(rows > 0, squared_weights, np.nan))
    effective_rows = (
        _ratio(weight**2, squared_weights, 0) * _ratio(spread, noise, 1).clip(0, 1) ** 2
    )
    groups, effect = 0 * rows, 1 + design.correlation * (design.assumed_size - 1)
    if design.groups is not None:
        pairs, places = np.unique(
            design.groups.astype(np.int64) * count + cells, return_inverse=True
        )
        groups = np.bincount(pairs % count, minlength=count)
        by_weights, by_residuals = (
            np.bincount(pairs % count, np.bincount(places, terms) ** 2, count)
            for terms in (weights, residuals)
        )
        expected = 1 + design.correlation * (_ratio(by_weights, squared_weights, 1) - 1)
        effect = np.maximum(expected, _observed_effect(by_residuals, squared_residuals, groups))
    return Summary(
        rows=rows,
        groups=groups,
        weight=total(design.weights),
        mean=mean,
        spread=spread,
        effective_rows=effective_rows / effect,
        noise=np.minimum(noise, spread),
    )


def summarise_each(
    sets: Iterable[np.ndarray], targets: np.ndarray, design: Design, classes: np.ndarray | None
) -> Summary:
    """Summarises sets of rows that may overlap, each given as positions.

    The value is the target itself, or whether the target is that set's entry in `classes`.
    """
    parts = [summarise(np.zeros(0), design.take(slice(0)), count=0)]
    for at, rows in enumerate(sets):
        values = targets[rows] if classes is None else targets[rows] == classes[at]
        parts.append(summarise(values, design.take(rows)))
    return Summary(*map(np.concatenate, zip(*parts, strict=True)))


def groups_in_cells(design: Design, cells: np.ndarray, count: int) -> np.ndarray:
    """How many groups each of `count` cells has rows from."""
    assert design.groups is not None
    pairs = pd.unique(design.groups.astype(np.int64) * count + cells)
    return np.bincount(pairs % count, minlength=count)


def _ratio(top: np.ndarray, bottom: np.ndarray, otherwise: float) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(len(top), float(otherwise)), where=bottom > 0)


def _observed_effect(by_group: np.ndarray, by_row: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The cluster-robust variance of each mean over the plain one, from sums of squared residuals.

    Few groups say little about that variance, so it is widened as Student's t is beside the normal
    distribution (Korn and Graubard, 1998).
    """
    freedom = np.maximum(groups - 1, 1)
    widening = (special.stdtrit(freedom, 0.975) / special.ndtri(0.975)) ** 2
    return _ratio(by_group, by_row, 0) * groups / freedom * widening


def as_rates(
    y: ColumnLike | None, sample_weight: ColumnLike | None, exposure: ColumnLike | None
) -> tuple[ColumnLike | None, ColumnLike | None]:
    """The targets and the weights. With an exposure, `y` holds events, which are divided by it."""
    if exposure is None:
        return y, sample_weight
    if sample_weight is not None:
        raise InputError(
            "An exposure is the rows' weight. Pass sample_weight or exposure, not both."
        )
    if y is None:
        return y, exposure
    events = pd.to_numeric(pd.Series(np.ravel(np.asarray(y))), errors="coerce").to_numpy(float)
    weights = np.asarray(as_weights(exposure, len(events), "exposure"))
    if (is_wrong := ~(events >= 0) & (weights > 0)).any():
        raise InputError(
            f"With an exposure, y must hold each row's number of events, but row {is_wrong.argmax():,} has "
            f"{plain(np.ravel(np.asarray(y))[is_wrong.argmax()])!r}. Correct it, or leave that row out."
        )
    if lost := np.nansum(events[weights == 0]):
        warn_all([f"The rows of zero exposure are left out. They had {lost:g} of the events."])
    return pd.Series(events / np.where(weights > 0, weights, 1), name=name_of(y)), exposure
