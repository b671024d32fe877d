"""Fitting a scorecard, to a backbone's beliefs or to labels.

Terms are added greedily, in rounds. Each is the candidate that explains most of the residuals once the
earlier terms are allowed for (orthogonal least squares). After each round, Newton's method fits all points.
The candidates are the atoms, and pairs of a chosen atom with another.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.optimize import lsq_linear

from jaxlogic.atoms.atom import BOTH_WAYS
from jaxlogic.rules.counter import distinct_rules
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.parts import rule_key
from jaxlogic.rules.sampling import sample_by_size
from jaxlogic.rules.scorecard import PointScale, Scorecard, all_true

MOST_TERMS = 100
_MOST_VALUES, _ROWS = (
    1 << 17,
    (4096, 16_384),
)  # A card learns from so many outcomes, within these rows.
_LEAST_NOISE = 1e-3
_ROUNDS = 8
_MOST_ATOMS = 1024
_MOST_PAIRS = 256  # The conjunctions that become candidates in each round.
# A term must gain this much log likelihood. Labels are noisy, so there the best of many candidates gains
# several nats by chance.
_LEAST_GAIN, _LEAST_GAIN_ON_LABELS = 0.1, 5.0
# The standard deviation of the prior on a term's weight, in nats or deviations; and on the base.
_PRIOR_SPREAD, _BASE_SPREAD = 2.0, 1000.0
# The same for its change in a recount. The one under which the new labels are likeliest is taken.
_CHANGE_SPREADS = (0.01, 0.05, 0.2, 0.8)
_FURTHER_ATOM = 0.25  # A conjunction must gain this share more than an atom, for each further atom.
_NEWTON_STEPS, _HALVINGS = 12, 8
_LEAST_PROGRESS = 0.05  # In nats.


class Lesson(NamedTuple):
    """The rows that a scorecard learns from.

    Attributes:
        truth: Their packed truths.
        outcomes: `[rows, outputs]`, beliefs or labels.
        weights: How many independent rows of unit noise each is worth.
    """

    truth: np.ndarray
    outcomes: np.ndarray
    weights: np.ndarray


@dataclass
class _Regression:
    """A generalised linear model of a lesson's outcomes, with a Gaussian prior and bounds on its signs."""

    fitted: Fitted
    lesson: Lesson
    terms: np.ndarray
    weights: np.ndarray  # `[terms, columns]`
    centres: np.ndarray  # The prior's mean for each weight.
    spreads: np.ndarray

    def __post_init__(self) -> None:
        self.scale = PointScale(self.fitted.target)
        self.design = all_true(self.lesson.truth, self.terms).astype(np.float32)

    def _figures(self, weights: np.ndarray) -> np.ndarray:
        links = (self.design @ weights.astype(np.float32)).astype(np.float64)
        return self.scale.unlink(links if self.scale.is_linear else links.clip(-60, 60))

    def _loss(self, weights: np.ndarray) -> float:
        target, (_, outcomes, rows) = self.fitted.target, self.lesson
        misfit = (
            rows @ target.distance(outcomes, self._figures(weights)) / (1 if target.classes else 2)
        )
        return misfit + np.square((weights - self.centres) / self.spreads[:, None]).sum() / 2

    def slopes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's residual and Fisher information, as `[rows, columns]`."""
        target, (_, outcomes, rows) = self.fitted.target, self.lesson
        figures = self._figures(self.weights)
        residuals, information = outcomes - figures, np.ones_like(figures)
        if target.classes:
            information = figures * (1 - figures)
        elif target.deviance.is_for_amounts:
            factor = figures ** (1 - target.deviance.power)
            residuals, information = residuals * factor, figures * factor
        last = slice(-self.scale.columns, None)
        return rows[:, None] * residuals[:, last], rows[:, None] * information[:, last]

    def hessian(self, information: np.ndarray) -> np.ndarray:
        scaled = self.design * np.sqrt(information, dtype=np.float32)[:, None]
        found = (scaled.T @ scaled).astype(np.float64)
        # The last part outweighs the rounding of float32, which could make it indefinite.
        return found + np.diag(self.spreads**-2.0 + 1e-5 * found.diagonal())

    def surprise(self) -> float:
        """Minus the log of the outcomes' marginal likelihood, by Laplace's approximation."""
        sizes = (np.linalg.slogdet(self.hessian(own))[1] / 2 for own in self.slopes()[1].T)
        return (
            self._loss(self.weights) + sum(sizes) + self.scale.columns * np.log(self.spreads).sum()
        )

    def _step(
        self, gradient: np.ndarray, information: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        root = linalg.cholesky(self.hessian(information))
        aim, signs = (
            linalg.solve_triangular(root, gradient, trans="T"),
            _signs(self.fitted, self.terms),
        )
        if not signs.any():
            return linalg.solve_triangular(root, aim)
        bounds = np.where(signs > 0, -weights, -np.inf), np.where(signs < 0, -weights, np.inf)
        return lsq_linear(root, aim, bounds, method="bvls").x

    def fit(self, most_steps: int) -> None:
        """Newton's method. With more than two classes, each class takes its step as if the others stood."""
        loss = self._loss(self.weights)
        for _ in range(most_steps):
            residuals, information = self.slopes()
            gradients = self.design.T @ residuals.astype(np.float32)
            gradients = gradients - (self.weights - self.centres) / self.spreads[:, None] ** 2
            step = np.column_stack([*map(self._step, gradients.T, information.T, self.weights.T)])
            trials = (self.weights + step / 2**halvings for halvings in range(_HALVINGS))
            losses = ((self._loss(trial), trial) for trial in trials)
            found, self.weights = next(
                (pair for pair in losses if pair[0] < loss), (loss, self.weights)
            )
            if loss - found < _LEAST_PROGRESS:
                return
            loss = found

    def add(self, terms: np.ndarray) -> None:
        """Appends terms, with no points yet."""
        self.terms = np.vstack([self.terms, terms])
        more = [(0, len(terms)), (0, 0)]
        self.weights, self.centres = np.pad(self.weights, more), np.pad(self.centres, more)
        self.spreads = np.append(self.spreads, [_PRIOR_SPREAD] * len(terms))
        self.__post_init__()

    def prune(self, least_gain: float) -> None:
        """Drops, one by one, the terms whose loss would cost less than a term must gain (Wald's test)."""
        information = self.slopes()[1]
        covariance, weights = (
            linalg.inv(self.hessian(information.mean(axis=1))),
            self.weights.copy(),
        )
        shares, is_kept = information.mean(axis=0) / information.mean(), np.ones(len(weights), bool)
        while True:
            losses = np.square(weights) @ shares / covariance.diagonal().clip(1e-300) / 2
            losses[self.spreads < _PRIOR_SPREAD] += (
                least_gain  # These have earned their place before.
            )
            losses[~is_kept] = losses[0] = np.inf
            if losses[at := losses.argmin()] >= least_gain and is_kept.sum() <= MOST_TERMS + 1:
                break
            pull = covariance[:, at] / covariance[at, at]
            weights -= np.outer(pull, weights[at])
            covariance -= np.outer(pull, covariance[at])
            is_kept[at] = False
        weights[_signs(self.fitted, self.terms)[:, None] * weights < 0] = 0
        self.terms, self.weights, self.centres, self.spreads = (
            own[is_kept] for own in (self.terms, weights, self.centres, self.spreads)
        )
        self.__post_init__()


def _signs(fitted: Fitted, terms: np.ndarray) -> np.ndarray:
    """The sign that the columns' directions demand of each term's points; 0 for any, or `BOTH_WAYS`."""
    own = fitted.pool.directions[terms]
    rises, falls = (((own != 0) & (own != other)).any(axis=1) for other in (-1, 1))
    return np.where(rises & falls, BOTH_WAYS, rises.astype(int) - falls)


def _allowed(fitted: Fitted, terms: np.ndarray) -> np.ndarray:
    """Marks the terms that could be rules: short, usable, not struck, of one direction and of enough rows."""
    settings, atom_bits, struck = fitted.settings, fitted.index.atom_bits, fitted.steering.struck
    is_allowed = (fitted.usable_atoms[terms] | (terms == 0)).all(axis=1) & (
        _signs(fitted, terms) != BOTH_WAYS
    )
    is_short = (fitted.pool.sizes[terms].sum(axis=1) <= settings.max_length) & (
        not settings.atoms.rules
    )
    is_allowed &= (is_short | (terms[:, 1] == 0)) & np.array(
        [rule_key(t) not in struck for t in terms], bool
    )
    rows = np.array(
        [np.bitwise_count(atom_bits[first] & atom_bits[second]).sum() for first, second in terms]
    )
    return is_allowed & (rows >= fitted.tuning.min_support)


def _pairs(model: _Regression, atoms: np.ndarray, holds: np.ndarray) -> np.ndarray:
    """Pairs of a chosen atom and of those `atoms` that best split the residuals under it."""
    residuals, information = model.slopes()
    parents = np.flatnonzero(np.count_nonzero(model.terms, axis=1) == 1)
    under = model.design[:, parents]
    # With many classes, each parent is split for the class that it fits worst.
    worst = (under.T @ (residuals**2 / information.mean(axis=0)).astype(np.float32)).argmax(axis=1)
    sums, masses = (
        holds.T @ (under * own.astype(np.float32)[:, worst]) for own in (residuals, information)
    )
    totals = (under * information[:, worst]).sum(axis=0) + 1e-9
    gains = sums**2 / (masses * (1 - masses / totals).clip(0) + 1)
    best = np.argsort(-gains, axis=0, kind="stable")[: -(-_MOST_PAIRS // max(len(parents), 1))]
    longer = np.tile(model.terms[parents], (len(best), 1))
    longer[:, -1] = atoms[best].ravel()
    return distinct_rules(longer)[0] if len(longer) else longer


def _best_terms(
    model: _Regression,
    candidates: np.ndarray,
    blocks: list[np.ndarray],
    most: int,
    least_gain: float,
) -> np.ndarray:
    """Up to so many candidates, in the order picked. `blocks` of columns hold their truths as floats."""
    residuals, information = model.slopes()
    common = information.mean(axis=1)
    residuals = residuals / np.sqrt(information.mean(axis=0) / common.mean())

    def products(values: np.ndarray) -> np.ndarray:
        return np.concatenate([block.T @ values.astype(np.float32) for block in blocks]).astype(
            np.float64
        )

    # `parts` has each candidate's coordinates along the terms so far, once those are made orthonormal.
    root = linalg.cholesky(model.hessian(common))
    parts = linalg.solve_triangular(
        root, products(model.design * common[:, None].astype(np.float32)).T, trans="T"
    )
    sizes, sums = products(common), products(residuals)
    pulls = model.design.T @ residuals.astype(np.float32)
    sums -= parts.T @ linalg.solve_triangular(root, pulls, trans="T")
    left = sizes * (1 + 1e-3) + _PRIOR_SPREAD**-2 - np.square(parts).sum(axis=0)
    signs, picked = _signs(model.fitted, candidates), list[int]()
    discounts = 1 + _FURTHER_ATOM * (model.fitted.pool.sizes[candidates].sum(axis=1) - 1)
    while len(picked) < most:
        gains = (
            np.square(sums).sum(axis=1)
            / left.clip(1e-9)
            / 2
            / discounts
            * (signs * sums[:, 0] >= 0)
        )
        gains[picked] = 0
        # An atom and its negation gain the same but for rounding, and the first of them is taken.
        if gains[at := int((gains >= 0.999 * gains.max()).argmax())] < least_gain:
            break
        own = all_true(model.lesson.truth, candidates[at, None])[:, 0]
        part = (products(common * own) - parts.T @ parts[:, at]) / np.sqrt(left[at])
        sums -= np.outer(part, sums[at] / np.sqrt(left[at]))
        parts, left = np.vstack([parts, part]), left - part**2
        picked.append(at)
    return candidates[picked]


def _start(
    fitted: Fitted, lesson: Lesson, earlier: Scorecard | None, has_labels: bool
) -> _Regression:
    """The model of the base points alone, or of what an earlier card may keep."""
    scale = PointScale(fitted.target)
    base = scale.links(fitted.mean_outcome[None].clip(-np.inf if scale.is_linear else 1e-9))
    terms, weights = np.zeros((1, 2), np.int32), base
    if earlier is not None:
        is_kept = _allowed(fitted, earlier.terms) & earlier.terms.any(axis=1)
        terms = np.vstack([terms, earlier.terms[is_kept]])
        weights = np.vstack([base, earlier.points[is_kept] / scale.per_unit])
    is_base = terms[:, :1] == 0

    def fitted_with(centres: np.ndarray, spread: float) -> _Regression:
        spreads = np.where(is_base[:, 0], _BASE_SPREAD, spread)
        model = _Regression(fitted, lesson, terms, weights * is_base, centres, spreads)
        model.fit(_NEWTON_STEPS)
        return model

    if not has_labels:
        return fitted_with(0 * weights, _PRIOR_SPREAD)
    # The earlier points are the prior, unless the new labels are likelier without them.
    priors = [
        *((weights, spread) for spread in _CHANGE_SPREADS),
        (0 * weights, _CHANGE_SPREADS[-1]),
    ]
    return min((fitted_with(*prior) for prior in priors), key=_Regression.surprise)


def fit_scorecard(
    fitted: Fitted,
    lesson: Lesson,
    earlier: Scorecard | None = None,
    has_labels: bool = False,
) -> Scorecard:
    """The card that learns this lesson. It starts from the terms of an `earlier` one."""
    model, ranking = _start(fitted, lesson, earlier, has_labels), fitted.relevance.ranking
    least_gain = _LEAST_GAIN_ON_LABELS + model.scale.columns - 1 if has_labels else _LEAST_GAIN
    atoms = np.sort(ranking[fitted.usable_atoms[ranking]][:_MOST_ATOMS])
    singles = np.column_stack([atoms, 0 * atoms])
    singles = singles[_allowed(fitted, singles)]
    holds = all_true(lesson.truth, singles[:, :1]).astype(np.float32)
    for _ in range(_ROUNDS if len(singles) else 0):
        longer = _pairs(model, singles[:, 0], holds)
        longer = longer[_allowed(fitted, longer)]
        blocks = [holds, all_true(lesson.truth, longer).astype(np.float32)]
        found = _best_terms(
            model, np.vstack([singles, longer]), blocks, 2 * MOST_TERMS // _ROUNDS, least_gain
        )
        if not len(found):
            break
        model.add(found)
        model.fit(3)
        model.prune(least_gain)
        model.fit(1)
    model.fit(_NEWTON_STEPS)
    points = np.rint(model.scale.per_unit * model.weights).astype(np.int64)
    shares = np.average(model.design, axis=0, weights=lesson.weights)
    exact = model.scale.origin + model.scale.per_unit * shares @ model.weights
    points[0] = np.rint(exact - shares[1:] @ points[1:])
    # Single atoms come first, in the order of the pool, which keeps a column's terms together.
    order = np.lexsort((model.terms[:, 1], model.terms[:, 0], model.terms[:, 1] > 0))
    kept = order[points[order].any(axis=1) | (order == 0)]
    return Scorecard(model.terms[kept], points[kept], shares[kept].round(4))


def _lesson(fitted: Fitted, outcomes: np.ndarray) -> Lesson:
    """A sample of the training rows, with these `[rows, outputs]` outcomes of all of them."""
    index, target, weights = fitted.index, fitted.target, fitted.index.design.relative
    at, shares = sample_by_size(
        fitted, outcomes, weights, int(np.clip(_MOST_VALUES // target.outputs, *_ROWS))
    )
    worth = index.size / index.design.effect
    if not target.classes:
        # Dividing by the noise makes the deviance a log likelihood. Heavy rows may well be the less noisy.
        beliefs = fitted.training_beliefs.astype(np.float64)
        errors = (
            np.square(index.row_targets[:, None] - beliefs)
            * (weights / np.mean(weights**2))[:, None]
        )
        worth /= max(
            fitted.mean(errors)[0] / fitted.mean(np.abs(beliefs) ** target.deviance.power)[0],
            _LEAST_NOISE,
        )
    return Lesson(
        fitted.stored_rows(index.slots[at]).truth, outcomes[at].astype(np.float64), worth * shares
    )


def learned_from_labels(fitted: Fitted) -> Scorecard:
    """The model's card, as the labels of its rows change it."""
    labels = fitted.target.outcomes(fitted.index.row_targets).astype(np.float32)
    return fit_scorecard(fitted, _lesson(fitted, labels), fitted.scorecard, has_labels=True)


def with_scorecard(fitted: Fitted) -> Fitted:
    """The book with a card that follows the backbone's beliefs. It starts from any card that it has."""
    if fitted.form != "book" or fitted.settings.chooser == "backbone":
        return replace(fitted, scorecard=None)
    if (card := fitted.scorecard) and fitted.steering.lacks_beliefs:
        return replace(
            fitted, scorecard=card.without(~fitted.usable_atoms & (fitted.pool.sizes > 0))
        )
    return replace(
        fitted, scorecard=fit_scorecard(fitted, _lesson(fitted, fitted.training_beliefs), card)
    )
