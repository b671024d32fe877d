"""Making the stated figures hold for the rows that are given them. This ends a fit, and every later change.

The cost of a rule pulls to one side. The leak is smaller where amounts are small or probabilities are
extreme, so a row is drawn to a rule that states less than is believed of it. The cure is a Lagrange
multiplier: each choice also pays `price * (stated - believed)`. An open model has one price for all rules,
and in a book each rule has its own. Whatever they leave of a total's error is removed by a factor on the
stated figures, which needs no further run of the selector.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.data.table import Table
from jaxlogic.rules.beliefs import proportional_fit
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.parts import Balance
from jaxlogic.rules.selectors import BookSelector, SearchSelector
from jaxlogic.runtime import map_rows, take

# The promise is a total within 2%, and at most 2.5% misplaced in a book of 20. Prices are fitted on a
# sample of the training rows and must also hold on new rows, so they aim well below that.
MOST_BIAS, _AIMED_BIAS = 0.02, 0.008
_MOST_MISPLACED, _AIMED_SHARE = 0.025, 0.4
_PROMISED_RULES = 20
# A total is corrected if it is off by the first share, or by the second if it is measured on a sample.
# That leaves room for sampling error within the promised bound.
_TOLERATED_BIAS, _TOLERATED_IN_SAMPLE = 0.015, 0.01
# The rows on which totals are measured. With several classes, a rare one's total is made up of small shares
# on the rows of all others, so it takes many rows. A book's selector is quick enough to take as many.
_MEASURED_ROWS, _MOST_MEASURED_ROWS = 2048, 32_768
_MOST_COMMON_PRICE = 0.3  # In the `price_unit`.
# A book's prices are set on this many costs or gaps, within these limits on the rows.
_PRICED_VALUES, _PRICED_ROWS = 1 << 21, (2048, 24_576)
# Each rule has a price for each class. With more classes, a rule has too few rows of each to set them.
_MOST_PRICED_CLASSES = 16
# Where no rule suits some of the rows, a total can be met only by giving others rules that are plainly
# wrong for them. So prices may raise the rows' mean cost by this much at most.
MOST_FURTHER_COST = 0.05
# The bounds on a rule's own price that are tried, in this order. A higher one balances better, and
# gives more rows a worse rule.
_BOUNDS = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64)
# A change is kept only if it cuts what is misplaced to this share of the best so far.
CLEARLY_LESS = 0.9
_SOFTNESS = 0.001  # A book's choice is smoothed over costs this close, so that it has a gradient.
_LEAST_LOG_ODDS = -40.0  # Smaller odds count for nothing, and are slow to compute.
_OPTIONS = 4  # Prices are first fitted on this many of each row's cheapest rules.
# They are fitted again, at most so often, while this share of the rows takes a rule outside its options.
_MOST_ROUNDS, _MOST_UNFORESEEN = 8, 0.02
# A book gets no warning for misplacing fewer rows than this in a rule, since a single row may decide it.
_FEWEST_ROWS_TO_WARN = 5


def most_misplaced(rules: int) -> float:
    """The share of the total that a book may misplace. Chance alone makes it grow with the rules."""
    return _MOST_MISPLACED * max(rules / _PROMISED_RULES, 1) ** 0.5


def price_unit(fitted: Fitted) -> float:
    """The unit in which the same prices suit any target: one over the noise that its loss assumes."""
    total = fitted.believed_totals[fitted.watched_outputs].sum()
    variance = min(total, 1) if fitted.target.classes else total**fitted.target.deviance.power
    return float(variance**-0.5)


def has_rule_prices(fitted: Fitted) -> bool:
    """Whether each rule of a book gets a price."""
    return fitted.settings.calibrated and fitted.target.outputs <= _MOST_PRICED_CLASSES


def common_price(fitted: Fitted, gaps: np.ndarray, weights: np.ndarray) -> tuple[float, ...]:
    """The price of each output for all rules of an open model, by one Newton step.

    `gaps` is `[rows, outputs]`, stated minus believed without any price. Only the part of their mean that
    chance does not explain is priced. With more than two classes there is no such price.
    """
    target, beliefs, shares = fitted.target, fitted.training_beliefs, weights / weights.sum()
    bias, error = shares @ gaps, np.sqrt(shares**2 @ gaps**2)
    is_off = np.abs(bias) - error > _TOLERATED_IN_SAMPLE * fitted.believed_totals
    if target.outputs > 2 or not (is_off & fitted.watched_outputs).any():
        return ()
    # If a rule existed for every figure, a unit of price would move the mean figure by the variance that
    # the loss assumes. Real rules move it a part of the way.
    if target.classes:
        reach = fitted.mean(beliefs * (1 - beliefs)) / 1.5
    else:
        reach = fitted.mean(np.abs(beliefs) ** target.deviance.power) / 2
    price = bias / reach.clip(1e-4) * fitted.watched_outputs
    # Where the beliefs are all but certain, the gap is the smoothing's. A price could close it only by
    # giving rows needlessly narrow rules, so that is left to the factors.
    is_in_reach = np.abs(price).max() <= _MOST_COMMON_PRICE * price_unit(fitted)
    return tuple(price.tolist()) if is_in_reach else ()


def _negative_dual(
    prices: np.ndarray,
    options: np.ndarray,
    costs: np.ndarray,
    gaps: np.ndarray,
    weights: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Minus the rows' mean cost with `[rules, outputs]` prices included, and its gradient.

    `options` names the rules that each row chooses among, as `[options, rows]`, and `costs` has their
    costs. `gaps` is `[outputs, options, rows]`, stated minus believed. Options come before rows because
    NumPy is slow to reduce a short last axis.
    """
    charges = zip(prices.T, gaps, strict=True)
    offers = sum((price.take(options) * gap for price, gap in charges), costs)
    least = offers.min(axis=0)
    odds = np.exp(np.maximum((least - offers) / _SOFTNESS, _LEAST_LOG_ODDS))
    sums = odds.sum(axis=0)
    shares = odds * (weights / sums)
    off = [np.bincount(options.ravel(), (shares * gap).ravel(), len(prices)) for gap in gaps]
    return weights @ (_SOFTNESS * np.log(sums) - least), -np.column_stack(off)


def _rule_prices(
    fitted: Fitted,
    costs: np.ndarray,
    figures: np.ndarray,
    beliefs: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """The `[rules, outputs]` prices under which each rule of a book suits its own rows.

    They maximise the dual function, which is the rows' mean cost with the prices included. Bounding the
    prices is the same as charging for each misplaced unit, and the lowest bound that suffices is used.

    For speed, each row chooses among its few cheapest rules. Where the prices then send rows to other
    rules, those are added to their options, and the prices are fitted again (column generation).

    Args:
        fitted: The model.
        costs: `[rows, rules]`, infinite where a rule cannot be given.
        figures: `[rules, outputs]`, what the rules state.
        beliefs: `[rows, outputs]`.
        weights: The rows' weights, which add up to 1.
    """
    is_watched, count, rows = fitted.watched_outputs, len(figures), np.arange(len(costs))
    stated, believed = figures[:, is_watched], beliefs[:, is_watched]
    totals, unit = fitted.believed_totals[is_watched], price_unit(fitted)

    def prices_of(values: np.ndarray) -> np.ndarray:
        """Each rule's own price plus the common one, which comes last."""
        values = unit * values.reshape(count + 1, -1)
        return values[:-1] + values[-1]

    def offers(values: np.ndarray) -> np.ndarray:
        """`[rows, rules]`: the costs with the prices included."""
        prices = prices_of(values).astype(costs.dtype)
        return costs + (prices * stated).sum(axis=1, dtype=costs.dtype) - believed @ prices.T

    def objective(values: np.ndarray, *choices: np.ndarray) -> tuple[float, np.ndarray]:
        dual, slopes = _negative_dual(prices_of(values), *choices)
        gradient = unit * np.vstack([slopes, slopes.sum(axis=0)]).ravel()
        return dual / totals.sum(), gradient / totals.sum()

    def excess(given: np.ndarray) -> float:
        """How many times its aim the misplaced share is, or the bias, whichever is worse."""
        gaps = weights[:, None] * (stated[given] - believed)
        off = np.column_stack([np.bincount(given, gap, count) for gap in gaps.T])
        misplaced = np.abs(off).sum() / totals.sum() / (_AIMED_SHARE * most_misplaced(count))
        return max(misplaced, np.abs(off.sum(axis=0) / totals).max() / _AIMED_BIAS)

    def fit(values: np.ndarray, bound: float) -> tuple[np.ndarray, np.ndarray]:
        """The best values within a bound, from a start at these; and the rule that each row then gets."""
        limits = np.repeat([bound, 2 * _BOUNDS[-1]], [count * len(totals), len(totals)])
        options = np.argpartition(offers(values), min(_OPTIONS, count) - 1)[:, :_OPTIONS].T.copy()
        option_costs = costs[rows, options].astype(np.float64)
        for _ in range(_MOST_ROUNDS):
            gaps = np.ascontiguousarray(stated.T[:, options] - believed.T[:, None])
            values = minimize(
                objective,
                values,
                args=(options, option_costs, gaps, weights),
                jac=True,
                method="L-BFGS-B",
                bounds=np.column_stack([-limits, limits]),
                options={"maxiter": 40},
            ).x
            given = offers(values).argmin(axis=1)
            is_new = (options != given).all(axis=0)
            if weights @ is_new < _MOST_UNFORESEEN:
                break
            options = np.vstack([options, given])
            option_costs = np.vstack([option_costs, np.where(is_new, costs[rows, given], np.inf)])
        return values, given

    values = np.zeros((count + 1) * len(totals))
    best, least_costs = (excess(costs.argmin(axis=1)), values), costs.min(axis=1)
    for bound in _BOUNDS:
        if best[0] <= 1:
            break
        values, given = fit(values, bound)
        if weights @ (costs[rows, given] - least_costs) > MOST_FURTHER_COST:
            break
        # A higher bound must clearly help, or it would spoil the rules of a book that cannot balance.
        if (found := excess(given)) < CLEARLY_LESS * best[0] or found <= 1:
            best = found, values
    prices = np.zeros(figures.shape, np.float32)
    prices[:, is_watched] = prices_of(best[1])
    return prices


def _sample(
    fitted: Fitted, beliefs: np.ndarray, own: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Some of these rows, and their weights in a mean over all of them, which have the weights `own`.

    The rows that make up most of a total are drawn more often. They are drawn at even steps through the
    sorted beliefs, which leaves far less to chance than a random sample would.
    """
    own = own.astype(np.float64)
    if len(beliefs) <= most:
        return np.arange(len(beliefs)), own / own.sum()
    sizes = fitted.target.sizes(beliefs)
    chances = 1 + (sizes / sizes.mean(axis=0).clip(1e-12)).sum(axis=1, dtype=np.float64)
    order = np.argsort(chances, kind="stable")
    ends = (own * chances)[order].cumsum()
    steps = (np.arange(most) + 0.5) * ends[-1] / most
    rows, draws = np.unique(order[np.searchsorted(ends, steps)], return_counts=True)
    weights = draws / chances[rows]
    return rows, weights / weights.sum()


def _with_rule_prices(fitted: Fitted, rows: EncodedRows, weights: np.ndarray) -> Fitted:
    """Gives each rule of a book the price at which it suits its own rows."""
    whole, book = fitted.whole_book, fitted.book
    assert whole is not None and book is not None
    most = int(
        np.clip(_PRICED_VALUES // max(len(book.ids), 8 * fitted.target.outputs), *_PRICED_ROWS)
    )
    at, shares = _sample(fitted, rows.beliefs, weights, most)
    selector, some = (
        replace(fitted, whole_book=replace(whole, prices=None)).selector,
        take(rows, at),
    )
    costs = map_rows(BookSelector.costs, selector, some, selector.step_rows)[:, : len(book.ids)]
    prices = np.zeros((len(whole.ids), fitted.target.outputs), np.float32)
    prices[np.isin(whole.ids, book.ids)] = _rule_prices(
        fitted, costs, fitted.figures(book.rules), some.beliefs, shares
    )
    return replace(fitted, whole_book=replace(whole, prices=prices))


def _measured_rows(fitted: Fitted) -> tuple[np.ndarray, EncodedRows, np.ndarray]:
    """The positions of the training rows on which totals are measured, those rows, and their weights.

    If the model checks its words, these are rows that were checked, since others would get rules that no
    prediction gives.
    """
    index, needs_many_rows = fitted.index, fitted.target.outputs > 2 or fitted.book
    checked = index.checked_rows if fitted.word_check else None
    positions = np.arange(index.size) if checked is None else checked
    most = _MOST_MEASURED_ROWS if needs_many_rows else _MEASURED_ROWS
    at, weights = _sample(
        fitted, fitted.training_beliefs[positions], index.design.relative[positions], most
    )
    rows = fitted.stored_rows(index.slots[positions[at]])
    truth = (
        index.checked_truth
        if fitted.steering.checked_truth is None
        else fitted.steering.checked_truth
    )
    if checked is not None and truth is not None:
        rows = rows._replace(truth=rows.truth & truth[at])
    return positions[at], rows, weights


def _factors(
    fitted: Fitted, figures: np.ndarray, shares: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """The factor on each output under which rules that get these shares of the rows state what is wanted."""
    if fitted.target.classes:
        return proportional_fit(
            lambda f: shares @ fitted.scaled(figures, f),
            wanted.clip(fitted.mean_outcome / 2).clip(1e-12),
        )
    sizes = (shares @ fitted.target.sizes(figures)).clip(1e-12)
    return (1 + (wanted - shares @ figures) / sizes).clip(1e-3)


def balanced(
    fitted: Fitted, vectors_of: Callable[[np.ndarray], np.ndarray] | None = None
) -> Fitted:
    """The model with new factors, and a book with new prices too, under which its figures hold.

    A generator reads each row's `z`, which `vectors_of` gives for positions among the training rows.
    Where it cannot be had, the search stands in for the generator.
    """
    if not fitted.settings.calibrated or fitted.steering.lacks_beliefs:
        return replace(fitted, balance=None)
    fitted = fitted.tuned(factors=()) if fitted.tuning.factors else fitted
    positions, rows, weights = _measured_rows(fitted)
    if fitted.form == "book" and has_rule_prices(fitted):
        fitted = _with_rule_prices(fitted, rows, weights)
    selector = fitted.selector
    if fitted.form == "generator":
        if vectors_of:
            rows = rows._replace(z=vectors_of(positions))
        elif fitted.backbone.reads_truth_alone:
            rows = rows._replace(z=fitted.believe(Table.empty(), rows.truth).z)
        else:
            selector = SearchSelector.of(fitted, fitted.context)
    rules, given = fitted.distinct(selector.run(rows)[0])
    members = sparse.csr_array((weights, (given, np.arange(len(given)))))
    figures, shares, believed = fitted.figures(rules), members.sum(axis=1), members @ rows.beliefs

    # To remove sampling error, the aim is shifted by the sample's mean belief less that of all rows.
    wanted = fitted.mean_outcome + believed.sum(axis=0) - fitted.mean(fitted.training_beliefs)
    totals, watched = fitted.believed_totals, fitted.watched_outputs
    tolerated = _TOLERATED_BIAS if len(positions) == fitted.index.size else _TOLERATED_IN_SAMPLE
    if (
        np.abs(shares @ figures - wanted) > (tolerated * totals).clip(0.5 / fitted.index.size)
    ).any():
        # The factors are printed, and are used as they are printed.
        factors = tuple(
            float(f"{factor:.4g}") for factor in _factors(fitted, figures, shares, wanted)
        )
        fitted, figures = fitted.tuned(factors=factors), fitted.scaled(figures, np.array(factors))
    total = max(((shares @ figures - wanted) / totals)[watched], key=abs)
    misplaced = (
        np.abs(shares[:, None] * figures - believed)[:, watched].sum() / totals[watched].sum()
    )
    return replace(
        fitted,
        balance=Balance(total=float(total), misplaced=float(misplaced) if fitted.book else None),
    )


def misplaced_notes(fitted: Fitted) -> Iterator[str]:
    """Yields a warning if a book's rules could not be made to suit their own rows."""
    if not (fitted.form == "book" and fitted.book and fitted.balance and fitted.balance.misplaced):
        return
    # In regression the gaps are in units of the target's noise, which one row can shift by about 1.
    least = _FEWEST_ROWS_TO_WARN * fitted.index.design.effect / fitted.index.size
    rules, total = len(fitted.book.ids), fitted.believed_totals[fitted.watched_outputs].sum()
    if (misplaced := fitted.balance.misplaced) > max(
        most_misplaced(rules), least * rules**0.5 / total
    ):
        yield (
            f"The book is not calibrated rule by rule: {misplaced:.1%} of the total is misplaced between "
            "its rules. Condense it again, with a higher max_rules; or use selector='list'."
        )
