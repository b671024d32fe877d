"""Making the stated figures hold for the rows that are given them. This ends a fit, and every later change.

The cost of a rule pulls to one side. The leak is smaller where amounts are small or probabilities are
extreme, so a row is drawn to a rule that states less than is believed of it. The cure is a Lagrange
multiplier: each choice also pays `price * (stated - believed)`. That is an open model's way. In a book, each
rule has a charge of its own instead. Whatever they leave of a total's error is removed by a factor on the
stated figures, which needs no further run of the selector.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.data.table import Table
from jaxlogic.rules.beliefs import proportional_fit
from jaxlogic.rules.charges import most_misplaced, price_unit, with_charges
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.parts import Balance
from jaxlogic.rules.sampling import sample_by_size
from jaxlogic.rules.selectors import SearchSelector

MOST_BIAS = 0.02  # The promise is a total within this share.
# A total is corrected if it is off by the first share, or by the second if it is measured on a sample.
# That leaves room for sampling error within the promised bound.
_TOLERATED_BIAS, _TOLERATED_IN_SAMPLE = 0.015, 0.01
# The rows on which totals are measured. With several classes, a rare one's total is made up of small shares
# on the rows of all others, so it takes many rows. A book's selector is quick enough to take as many.
_MEASURED_ROWS, _MOST_MEASURED_ROWS = 2048, 32_768
_MOST_COMMON_PRICE = 0.3  # In the `price_unit`.
# A book gets no warning for misplacing fewer rows than this in a rule, since a single row may decide it.
_FEWEST_ROWS_TO_WARN = 5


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


def _measured_rows(fitted: Fitted) -> tuple[np.ndarray, EncodedRows, np.ndarray]:
    """The positions of the training rows on which totals are measured, those rows, and their weights.

    If the model checks its words, these are rows that were checked, since others would get rules that no
    prediction gives.
    """
    index, needs_many_rows = fitted.index, fitted.target.outputs > 2 or fitted.book
    checked = index.checked_rows if fitted.word_check else None
    positions = np.arange(index.size) if checked is None else checked
    most = _MOST_MEASURED_ROWS if needs_many_rows else _MEASURED_ROWS
    at, weights = sample_by_size(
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
    """The model with new factors, and a book with new charges too, under which its figures hold.

    A generator reads each row's `z`, which `vectors_of` gives for positions among the training rows.
    Where it cannot be had, the search stands in for the generator.
    """
    if fitted.steering.lacks_beliefs:
        return replace(fitted, balance=None)
    fitted = fitted.tuned(factors=()) if fitted.tuning.factors else fitted
    fitted = with_charges(fitted) if fitted.form == "book" else fitted
    if not fitted.settings.calibrated:
        return replace(fitted, balance=None)
    positions, rows, weights = _measured_rows(fitted)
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
    tolerated = _TOLERATED_BIAS if len(positions) == fitted.census.size else _TOLERATED_IN_SAMPLE
    if (
        np.abs(shares @ figures - wanted) > (tolerated * totals).clip(0.5 / fitted.census.size)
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
    least = _FEWEST_ROWS_TO_WARN * fitted.census.effect / fitted.census.size
    rules, total = len(fitted.book.ids), fitted.believed_totals[fitted.watched_outputs].sum()
    if (misplaced := fitted.balance.misplaced) > max(
        most_misplaced(rules), least * rules**0.5 / total
    ):
        yield (
            f"The book is not calibrated rule by rule: {misplaced:.1%} of the total is misplaced between "
            "its rules. Condense it again, with a higher max_rules; or use selector='list'."
        )
