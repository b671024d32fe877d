"""The scorecard that picks among a book's rules: a linear model in whole points, printed beside the book.

A row's points are the sum over the terms that are true of it. It gets the true rule whose own points are
nearest to that sum, after a fixed charge for each rule. All of this is in integers, so Python, JAX, SQL and
a reviewer with a pencil reach the same choice, ties included.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from jaxlogic.backbones.external import FixedBackbone
from jaxlogic.backbones.row_arrays import Inputs
from jaxlogic.data.table import Table
from jaxlogic.data.targets import Target

POINTS_PER_NAT = 100
_LEAST_POINTS_PER_DEVIATION = 50
LEADERS_WEIGHT = 1000
# The weight of a class by how many points it trails the leading one. None is near a rounding tie.
CLASS_WEIGHTS = np.rint(LEADERS_WEIGHT * np.exp(-np.arange(762) / POINTS_PER_NAT)).astype(np.int32)


def all_true(truth: Any, conjunctions: Any) -> Any:
    """`[rows, conjunctions]`: whether all atoms of each hold in `[rows, bytes]` truths, in NumPy or JAX."""
    holds = None
    for atoms in conjunctions.T:
        own = truth[:, atoms >> 3] >> (atoms & 7).astype(np.uint8)[None] & 1
        holds = own if holds is None else holds & own
    return holds != 0


def _product(left: Any, right: Any) -> Any:
    if isinstance(left, np.ndarray):  # Whole numbers are exact in float64, and many times quicker.
        return (left @ right.astype(np.float64)).astype(right.dtype)
    return left.astype(right.dtype) @ right


def total_points(truth: Any, terms: Any, points: Any) -> Any:
    """`[rows, columns]`: the sum of the points of the terms that are true, in NumPy or in JAX."""
    return _product(all_true(truth, terms), points)


@dataclass(frozen=True)
class PointScale:
    """What points mean for a target.

    They are hundredths of the log odds of the later of two classes, of each class's logit if there are more,
    or of an amount's logarithm. Any other number is its points times a round `step`.
    """

    target: Target

    @property
    def columns(self) -> int:
        """How many points each term has."""
        return self.target.outputs if self.target.outputs > 2 else 1

    @property
    def is_linear(self) -> bool:
        """Whether a score is a multiple of its points."""
        return not (self.target.classes or self.target.deviance.is_for_amounts)

    @property
    def step(self) -> float:
        """What one point is worth: in the target's units if it `is_linear`, and else in nats."""
        if not self.is_linear:
            return 1 / POINTS_PER_NAT
        return float(f"1e{math.floor(math.log10(self.target.scale / _LEAST_POINTS_PER_DEVIATION))}")

    @property
    def per_unit(self) -> float:
        """The points in one unit of `links`."""
        return (self.target.unit if self.is_linear else 1) / self.step

    @property
    def origin(self) -> float:
        """The points of a link of zero."""
        target = self.target
        if target.classes:
            return 0.0
        return (target.origin if self.is_linear else math.log(target.unit)) / self.step

    def links(self, figures: np.ndarray) -> np.ndarray:
        """`[rows, outputs]` figures on the scale on which terms add up, as `[rows, columns]`."""
        links = self.target.link(figures.astype(np.float64))
        return links[:, 1:] - links[:, :1] if self.target.outputs == 2 else links

    def unlink(self, links: Any) -> Any:
        """Undoes `links`, in NumPy or in JAX."""
        if self.target.outputs == 2:
            links = links * np.array([[0, 1]], links.dtype)
        return self.target.unlink(links)

    def points(self, figures: np.ndarray) -> np.ndarray:
        """The whole points that stand for these figures."""
        return np.rint(self.origin + self.per_unit * self.links(figures)).astype(np.int64)

    def figures(self, points: np.ndarray) -> np.ndarray:
        """The class probabilities or the standardised number that these points stand for."""
        return self.unlink((points - self.origin) / self.per_unit)

    def scores(self, points: np.ndarray) -> np.ndarray:
        """`figures` in the user's units, as `[rows, columns]`."""
        if self.is_linear:
            return points * self.step if self.step >= 1 else points / round(1 / self.step)
        return self.target.in_units(self.figures(points))[:, -self.columns :]


def distances(points: Any, aims: Any) -> Any:
    """`[rows, rules]`: how far each row's points are from each rule's, in NumPy or in JAX.

    With more than two classes it is the cross-entropy: minus the mean of the rule's points, in which the
    classes are weighted by the row's score. It is rounded down.
    """
    if points.shape[1] == 1:
        return abs(points - aims.T)
    behind = (points.max(axis=1, keepdims=True) - points).clip(max=len(CLASS_WEIGHTS) - 1)
    weights = points.__array_namespace__().asarray(CLASS_WEIGHTS)[behind]
    return _product(weights, -aims.T) // weights.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Scorecard:
    """A linear model of atoms and pairs of atoms.

    Attributes:
        terms: `[terms, 2]` atoms, padded with 0. The first is empty, and holds the base points.
        points: `[terms, columns]`, whole numbers.
        shares: The share of the training rows of which each term is true.
    """

    terms: np.ndarray
    points: np.ndarray
    shares: np.ndarray

    def total(self, truth: np.ndarray) -> np.ndarray:
        """Each row's points, as `[rows, columns]`."""
        return total_points(truth, self.terms, self.points)

    def without(self, atoms: np.ndarray) -> Self:
        """The card in which the terms with any of the marked atoms give every row their mean points."""
        is_gone, points = atoms[self.terms].any(axis=1), self.points.copy()
        points[0] += np.rint(self.shares[is_gone] @ points[is_gone]).astype(np.int64)
        return replace(
            self, terms=self.terms[~is_gone], points=points[~is_gone], shares=self.shares[~is_gone]
        )


@dataclass(frozen=True)
class CardBackbone(FixedBackbone):
    """A backbone whose belief is a scorecard's score. A recount puts one in the network's place."""

    card: Scorecard
    target: Target
    reads_truth_alone = True

    @property
    def width(self) -> int:
        return self.target.outputs

    def read(self, table: Table, truth: np.ndarray) -> Inputs:
        return (PointScale(self.target).figures(self.card.total(truth)).astype(np.float32),)

    def without(self, atoms: np.ndarray) -> Self:
        return replace(self, card=self.card.without(atoms))
