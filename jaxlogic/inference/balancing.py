"""The last step of a fit and of every later change: making the stated figures hold for their rows."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.counting.rule_space import RuleSpace
from jaxlogic.counting.steering import Steering
from jaxlogic.errors import warn_all
from jaxlogic.inference.fitted import Balance, Fitted
from jaxlogic.inference.predictor import Predictor
from jaxlogic.inference.word_check import checks_words
from jaxlogic.runtime.blocks import concatenate, take
from jaxlogic.selectors.interface import Balanced, Selector, gaps_by_rule
from jaxlogic.selectors.prices import MOST_BIAS, most_misplaced, priced_sample

# A gap that is worth fewer rows than this gets no warning, since a single row may decide it.
_FEWEST_ROWS_TO_WARN = 5


def _priced_slots(space: RuleSpace, selector: Selector) -> tuple[np.ndarray, np.ndarray]:
    """The slots of the training rows on which a selector's prices are set, and their weights."""
    rows, weights = priced_sample(
        space, space.training_beliefs, space.weights, selector.priced_rows(space)
    )
    return space.index.slots[rows], weights


def _priced_rows(space: RuleSpace, selector: Selector) -> tuple[EncodedRows, np.ndarray]:
    """The stored rows on which a selector's prices are set, and their weights.

    If the model checks its words, these are the rows that were checked, since others would get rules that
    no prediction gives.
    """
    index, own = space.index, space.weights
    if index.checked_rows is None or not checks_words(space):
        slots, weights = _priced_slots(space, selector)
        return selector.stored_rows(space, slots), weights
    rows = selector.stored_rows(space, index.slots[index.checked_rows])
    own = None if own is None else own[index.checked_rows]
    _, weights = priced_sample(space, rows.beliefs, own, len(rows.beliefs))
    steered = space.steering.checked_truth
    checked = index.checked_truth if steered is None else steered
    return rows._replace(truth=rows.truth & checked), weights


def _from_no_price(space: RuleSpace, selector: Selector) -> Balanced:
    """Balances a selector that needs only what the index holds of the training rows."""
    if space.tuning.price:
        space = dataclasses.replace(space, tuning=dataclasses.replace(space.tuning, price=()))
    return selector.balanced(space, *_priced_rows(space, selector))


def with_first_price(space: RuleSpace, selector: Selector) -> RuleSpace:
    """The space with the price under which a selector is trained, which is that of its stand-in."""
    if not space.settings.calibrated:
        return space
    return dataclasses.replace(space, tuning=_from_no_price(space, selector.stand_in).tuning)


def _rows_with_z(
    fitted: Fitted, sample: EncodedRows | None, weights: np.ndarray | None
) -> tuple[EncodedRows, np.ndarray] | None:
    """Weighted training rows for a selector that reads `z`; None if that cannot be had."""
    if fitted.backbone.reads_truth_alone:
        slots, weights = _priced_slots(fitted, fitted.selector)
        return concatenate(list(Predictor(fitted).encode_stored(slots))), weights
    if sample is None:
        return None
    rows, weights = priced_sample(
        fitted, sample.beliefs, weights, fitted.selector.priced_rows(fitted)
    )
    return take(sample, rows), weights


def _total_gaps(fitted: Fitted, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each watched output, stated minus actual per training row, and the size of its total."""
    off = gaps.sum(axis=0) + fitted.mean(fitted.training_beliefs) - fitted.actual
    return off[fitted.watched_outputs], fitted.believed_totals[fitted.watched_outputs]


def _balance(fitted: Fitted, gaps: np.ndarray) -> Balance:
    """The total's bias and the misplaced share, from each given rule's gap."""
    off, totals = _total_gaps(fitted, gaps)
    misplaced = None
    if fitted.selector.book is not None:
        misplaced = float(np.abs(gaps[:, fitted.watched_outputs]).sum() / totals.sum())
    return Balance(total=float(max(off / totals, key=abs)), misplaced=misplaced)


def _notes(fitted: Fitted, gaps: np.ndarray, misplaced: float | None) -> Iterator[str]:
    book, (off, totals) = fitted.selector.book, _total_gaps(fitted, gaps)
    # In regression the gaps are in units of the target's noise, which one row can shift by about 1.
    least = _FEWEST_ROWS_TO_WARN * fitted.tuning.design_effect / fitted.index.size
    advice = (
        "Condense it again, with a higher max_rules" if book else "Allow more atoms or longer rules"
    )
    if (is_off := np.abs(off) > np.maximum(MOST_BIAS * totals, least)).any():
        share = max((off / totals)[is_off], key=abs)
        total = "the total of a class" if len(off) > 1 else "its total"
        yield (
            f"The model is not calibrated: on its training rows, {total} "
            f"is stated {abs(share):.1%} too {'high' if share > 0 else 'low'}. {advice}; or add rows."
        )
    elif book and misplaced is not None and fitted.selector.weighs_costs:
        rules = len(book.ids)
        if misplaced > max(most_misplaced(rules), least * rules**0.5 / totals.sum()):
            yield (
                f"The book is not calibrated rule by rule: {misplaced:.1%} of the total is "
                f"misplaced between its rules. {advice}; or use selector='list'."
            )


def _adopted(fitted: Fitted, found: Balanced, warns: bool) -> Fitted:
    balance = _balance(fitted, found.gaps)
    warn_all(_notes(fitted, found.gaps, balance.misplaced) if warns else ())
    return dataclasses.replace(
        fitted, selector=found.selector, tuning=found.tuning, balance=balance
    )


def balanced(fitted: Fitted, warns: bool = True) -> Fitted:
    """The model with new prices, under which its figures hold. It warns if they cannot be made to."""
    if not fitted.settings.calibrated:
        return fitted
    if fitted.steering.bans and fitted.steering.beliefs is None:
        return dataclasses.replace(fitted, balance=None)
    found = _from_no_price(fitted, fitted.selector.stand_in)
    if fitted.selector.learns:
        # The stand-in's price is corrected for the selector itself, if that can be run.
        fitted = dataclasses.replace(fitted, tuning=found.tuning)
        rows = _rows_with_z(fitted, None, None)
        found = (
            fitted.selector.balanced(fitted, *rows)
            if rows
            else found._replace(selector=fitted.selector)
        )
    return _adopted(fitted, found, warns)


def balanced_after_training(
    fitted: Fitted, sample: EncodedRows, weights: np.ndarray | None, keeps_price: bool
) -> Fitted:
    """`balanced`, for a model whose network was trained under `with_first_price`.

    Args:
        fitted: The model.
        sample: Training rows with their `z`.
        weights: Any weights of those rows.
        keeps_price: Whether only to measure the total, and so to leave every row its rule.
    """
    selector, rows = fitted.selector, _rows_with_z(fitted, sample, weights)
    assert rows is not None
    if not keeps_price:
        return _adopted(fitted, selector.balanced(fitted, *rows), warns=True)
    gaps = gaps_by_rule(fitted, selector.chooser(fitted).run(rows[0])[0], fitted.counter, *rows)
    return _adopted(fitted, Balanced(selector, fitted.tuning, gaps), warns=True)


def without_steering(fitted: Fitted) -> Fitted:
    """The model as it would be if it had never been steered."""
    return balanced(dataclasses.replace(fitted, steering=Steering()), warns=False)
