"""The fixed charge of each rule of a book.

Without charges, a row would get whichever true rule is nearest, however long, leaky or discouraged that is,
and some rules would be given to rows that they do not suit. The charges minimise the rows' mean cost plus a
penalty on what is misplaced between the rules. The choice is softened so that this has a gradient, and is
then hardened in stages.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import minimize

from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.functional.ties import is_top_class
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.parts import Book
from jaxlogic.rules.sampling import sample_by_size
from jaxlogic.rules.scorecard import PointScale, distances
from jaxlogic.rules.selectors import BookSelector
from jaxlogic.runtime import map_rows

# The promise is at most 2.5% misplaced in a book of 20. It must also hold on new rows, so a fit aims lower.
_MOST_MISPLACED, _PROMISED_RULES, AIMED_SHARE = 0.025, 20, 0.6
# Where no rule suits some of the rows, a total can be met only by giving others rules that are plainly
# wrong for them. So balancing may raise the rows' mean cost by this much at most.
MOST_FURTHER_COST = 0.05
# The penalties that are tried in turn, in the `price_unit`. A higher one gives more rows a worse rule, so it
# is kept only if it cuts what is misplaced to `CLEARLY_LESS` of the best so far.
_PENALTIES, CLEARLY_LESS = (0.2, 0.6, 2.0), 0.9
_MOST_VALUES, _ROWS = (
    1 << 21,
    (2048, 16_384),
)  # Charges are set on so many costs, within these rows.
# Distances are in units of the rows' mean distance from the empty rule, beyond their nearest.
_SOFTNESS = (0.1, 0.03, 0.008)  # Of each stage.
_RIDGE = 2.5e-3  # Holds back the charges of rules that few rows tell anything about.
_OPTIONS = 8  # In each stage, a row chooses among this many of its best rules.
_STEPS = 30
_LEAST_LOG_ODDS = -30.0  # Smaller odds count for nothing, and are slow to compute.
_BLUR = 0.02  # Gaps below this share of a rule's mean total are penalised by their square.


def most_misplaced(rules: int) -> float:
    """The share of the total that a book may misplace. Chance alone makes it grow with the rules."""
    return _MOST_MISPLACED * max(rules / _PROMISED_RULES, 1) ** 0.5


def price_unit(fitted: Fitted) -> float:
    """The unit in which the same prices suit any target: one over the noise that its loss assumes."""
    total = fitted.believed_totals[fitted.watched_outputs].sum()
    variance = min(total, 1) if fitted.target.classes else total**fitted.target.deviance.power
    return float(variance**-0.5)


def _may_be_given(fitted: Fitted, selector: BookSelector, rules: np.ndarray) -> np.ndarray:
    """Marks the rules that have enough support, point the right way, and decide as their counts do."""
    all_hold = EncodedRows.of(
        np.full((1, fitted.pool.width // 8), 255, np.uint8),
        fitted.mean_outcome[None].astype(np.float32),
    )
    is_allowed = np.isfinite(
        map_rows(BookSelector.costs, selector, all_hold, selector.step_rows)[0, : len(rules)]
    )
    is_allowed &= fitted.records.counts(rules).sum(axis=1) >= fitted.tuning.min_support
    if fitted.base_rates is not None:
        winners = is_top_class(fitted.records.outcomes(rules)[0], fitted.target.decision_weights)
        is_allowed &= winners[np.arange(len(rules)), fitted.decide(fitted.figures(rules))]
    return is_allowed | ~rules.any(axis=1)


@dataclass(frozen=True)
class Offers:
    """What each rule of a book would mean for each of some rows.

    Attributes:
        distances: `[rows, rules]`, what the chooser minimises; infinite where a rule cannot be given.
        costs: `[rows, rules]`, how bad a reason the rule is for the row.
        stated: `[rules, outputs]`.
        believed: `[rows, outputs]`.
        weights: The rows' weights, which add up to 1.
        total: The size of all rows' mean belief, of which what is misplaced is a share.
    """

    distances: np.ndarray
    costs: np.ndarray
    stated: np.ndarray
    believed: np.ndarray
    weights: np.ndarray
    total: float

    @cached_property
    def _unit(self) -> float:
        return float(self.weights @ (self.distances[:, -1] - self.distances.min(axis=1))) or 1.0

    def judge(self, charges: np.ndarray) -> tuple[float, float]:
        """The rows' mean cost under these charges, and the share of the total that is misplaced."""
        given = (self.distances + charges.astype(np.float32)).argmin(axis=1)
        gaps = self.weights[:, None] * (self.stated[given] - self.believed)
        misplaced = sum(np.abs(np.bincount(given, gap)).sum() for gap in gaps.T) / self.total
        return self.weights @ self.costs[np.arange(len(given)), given], misplaced

    def improved(self, charges: np.ndarray, penalty: float, softness: float) -> np.ndarray:
        """Better charges, if each misplaced unit costs `penalty`."""
        rows, count, blur = (
            np.arange(len(self.weights)),
            len(charges),
            _BLUR * self.total / self.stated.size,
        )
        ranked = np.argpartition(
            self.distances + charges.astype(np.float32), min(_OPTIONS, count) - 1
        )
        options = ranked[:, :_OPTIONS].T.copy()  # NumPy is slow to reduce a short last axis.
        unit = softness * self._unit
        distances = self.distances[rows, options] / np.float32(unit)
        costs = np.where(np.isfinite(distances), self.costs[rows, options], 0)
        gaps = np.ascontiguousarray(
            self.stated.T[:, options] - self.believed.T[:, None], np.float32
        )
        costs, ridge = costs - costs[distances.argmin(axis=0), rows], _RIDGE * softness**2

        def by_rule(values: np.ndarray) -> np.ndarray:
            return np.bincount(options.ravel(), values.ravel(), count)

        def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
            sums = distances + values.astype(np.float32).take(options)
            odds = np.exp(np.maximum(sums.min(axis=0) - sums, _LEAST_LOG_ODDS))
            odds /= odds.sum(axis=0)
            shares = odds * self.weights.astype(np.float32)
            off = np.array([by_rule(shares * gap) for gap in gaps])
            sizes = np.hypot(off, blur)
            prices = (penalty * off / sizes).astype(np.float32)
            harms = sum(
                (price.take(options) * gap for price, gap in zip(prices, gaps, strict=True)), costs
            )
            value = (
                (shares * costs).sum(dtype=np.float64)
                + penalty * sizes.sum()
                + ridge * values @ values / 2
            )
            return value, by_rule(shares * ((odds * harms).sum(axis=0) - harms)) + ridge * values

        limits = {"maxiter": _STEPS, "ftol": 1e-7, "gtol": 1e-7}
        return (
            unit
            * minimize(objective, charges / unit, jac=True, method="L-BFGS-B", options=limits).x
        )

    def charges(self, penalties: list[float]) -> np.ndarray:
        """The charges under the lowest of these penalties that balances the book, or that clearly helps."""
        best, least, most_cost = np.zeros(len(self.stated)), np.inf, np.inf
        for penalty in penalties:
            charges = best
            for softness in _SOFTNESS:
                charges = self.improved(charges, penalty, softness)
            cost, misplaced = self.judge(charges)
            if cost > most_cost or misplaced >= CLEARLY_LESS * least:
                break
            best, least, most_cost = charges, misplaced, min(most_cost, cost + MOST_FURTHER_COST)
            if least <= AIMED_SHARE * most_misplaced(len(best)):
                break
        return best - best.min()


def with_charges(fitted: Fitted) -> Fitted:
    """The book with the charges under which its rules are good reasons, and suit the rows that get them."""
    whole, book, card, watched = (
        fitted.whole_book,
        fitted.book,
        fitted.scorecard,
        fitted.watched_outputs,
    )
    assert whole is not None and book is not None
    most = int(np.clip(_MOST_VALUES // max(len(book.ids), _OPTIONS * watched.sum()), *_ROWS))
    at, weights = sample_by_size(
        fitted, fitted.training_beliefs, fitted.index.design.relative, most
    )
    rows, figures = fitted.stored_rows(fitted.index.slots[at]), fitted.figures(book.rules)
    selector = BookSelector.of_book(fitted, Book(book.rules, book.ids))
    gaps = costs = map_rows(BookSelector.costs, selector, rows, selector.step_rows)[
        :, : len(book.ids)
    ]
    found = {}
    if card:
        aims, is_offered = (
            PointScale(fitted.target).points(figures),
            _may_be_given(fitted, selector, book.rules),
        )
        gaps = distances(card.total(rows.truth), aims).astype(np.float32)
        gaps[~(np.isfinite(costs) & is_offered)] = np.inf
        found = {"aims": aims, "is_offered": is_offered}
    total = float(fitted.believed_totals[watched].sum())
    offers = Offers(gaps, costs, figures[:, watched], rows.beliefs[:, watched], weights, total)
    if fitted.settings.calibrated:
        charges = offers.charges([price_unit(fitted) * penalty for penalty in _PENALTIES])
    else:
        charges = offers.charges([0.0]) if card else np.zeros(len(figures))
    found["charges"] = np.rint(charges).astype(np.int64) if card else charges.round(6)
    # A rule that steering has taken out gets the values of the next one, which nothing reads.
    places = np.searchsorted(
        np.flatnonzero(np.isin(whole.ids, book.ids)), np.arange(len(whole.ids))
    )
    found = {name: values[places] for name, values in found.items()}
    return replace(fitted, whole_book=Book(whole.rules, whole.ids, whole.earlier, **found))
