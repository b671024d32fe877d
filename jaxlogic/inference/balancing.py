"""The last step of a fit and of every later change: making the stated figures hold for their rows.

Prices steer rows to the rules that suit them. Whatever they leave of a total's error is removed by a factor
on the stated figures, which needs no further run of the selector.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np

from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.counting.belief_map import class_factors
from jaxlogic.counting.rule_space import RuleSpace
from jaxlogic.errors import warn_all
from jaxlogic.inference.fitted import Balance, Fitted
from jaxlogic.inference.predictor import Predictor
from jaxlogic.inference.word_check import checks_words
from jaxlogic.runtime.blocks import concatenate, take
from jaxlogic.selectors.interface import Balanced, RuleUse, Selector
from jaxlogic.selectors.prices import MOST_BIAS, most_misplaced, priced_sample

# A total gets a factor if it is off by this share, and by half a row. The rest of the promised bound is
# left for the error of measuring it on a sample.
_TOLERATED_BIAS = 0.75 * MOST_BIAS
# A book gets no warning for misplacing fewer rows than this in a rule, since a single row may decide it.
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


def _priced_by_stand_in(space: RuleSpace, selector: Selector) -> Balanced:
    """Prices the stand-in of a selector, which needs only what the index holds of the training rows."""
    return selector.stand_in.balanced(space, *_priced_rows(space, selector.stand_in))


def with_first_price(space: RuleSpace, selector: Selector) -> RuleSpace:
    """The space with the price under which a selector is trained, which is that of its stand-in."""
    if not (space.settings.calibrated and space.has_common_price):
        return space
    return dataclasses.replace(space, tuning=_priced_by_stand_in(space, selector).tuning)


def _factors(fitted: Fitted, use: RuleUse) -> tuple[float, ...]:
    """The factor on each output under which its total holds; none if all hold as they are."""
    # The rows may be a sample, which is off in its beliefs about as far as in its figures.
    wanted = fitted.actual + use.believed.sum(axis=0) - fitted.mean(fitted.training_beliefs)
    off, target = use.weights @ use.figures - wanted, fitted.target
    allowed = np.maximum(_TOLERATED_BIAS * fitted.believed_totals, 0.5 / fitted.index.size)
    if (np.abs(off) <= allowed).all():
        return ()
    if target.classes:
        factors = class_factors(use.figures, use.weights, np.maximum(wanted, fitted.actual / 2))
    else:
        factors = 1 - off / (use.weights @ target.sizes(use.figures)).clip(1e-12)
    # They are printed, and are used as they are printed.
    return tuple(float(f"{factor:.4g}") for factor in factors.clip(1e-3))


def _balance(fitted: Fitted, use: RuleUse) -> Balance:
    """The total's bias and the misplaced share."""
    watched = fitted.watched_outputs
    off = (use.gaps.sum(axis=0) + fitted.mean(fitted.training_beliefs) - fitted.actual)[watched]
    totals, misplaced = fitted.believed_totals[watched], None
    if fitted.selector.book is not None:
        misplaced = float(np.abs(use.gaps[:, watched]).sum() / totals.sum())
    return Balance(total=float(max(off / totals, key=abs)), misplaced=misplaced)


def _notes(fitted: Fitted, misplaced: float | None) -> Iterator[str]:
    if (book := fitted.selector.book) is None or not (misplaced and fitted.selector.weighs_costs):
        return
    # In regression the gaps are in units of the target's noise, which one row can shift by about 1.
    least = _FEWEST_ROWS_TO_WARN * fitted.tuning.design_effect / fitted.index.size
    rules, total = len(book.ids), fitted.believed_totals[fitted.watched_outputs].sum()
    if misplaced > max(most_misplaced(rules), least * rules**0.5 / total):
        yield (
            f"The book is not calibrated rule by rule: {misplaced:.1%} of the total is misplaced between "
            "its rules. Condense it again, with a higher max_rules; or use selector='list'."
        )


def _adopted(fitted: Fitted, found: Balanced, warns: bool) -> Fitted:
    tuning = dataclasses.replace(found.tuning, factors=_factors(fitted, found.use))
    fitted = dataclasses.replace(fitted, selector=found.selector, tuning=tuning)
    balance = _balance(fitted, found.use._replace(figures=fitted.formula.scaled(found.use.figures)))
    warn_all(_notes(fitted, balance.misplaced) if warns else ())
    return dataclasses.replace(fitted, balance=balance)


def _rows_with_z(fitted: Fitted) -> tuple[EncodedRows, np.ndarray]:
    """Weighted training rows, which a backbone that reads only the atoms can encode again."""
    slots, weights = _priced_slots(fitted, fitted.selector)
    return concatenate(list(Predictor(fitted).encode_stored(slots))), weights


def balanced(fitted: Fitted, warns: bool = True) -> Fitted:
    """The model with new prices and factors, under which its figures hold."""
    if not fitted.settings.calibrated:
        return fitted
    if fitted.steering.bans and fitted.steering.beliefs is None:
        return dataclasses.replace(fitted, balance=None)
    fitted, selector = dataclasses.replace(fitted, tuning=fitted.tuning.unbalanced), fitted.selector
    if selector.learns and fitted.backbone.reads_truth_alone:
        fitted = dataclasses.replace(fitted, tuning=with_first_price(fitted, selector).tuning)
        return _adopted(fitted, selector.balanced(fitted, *_rows_with_z(fitted)), warns)
    found = _priced_by_stand_in(fitted, selector)
    return _adopted(fitted, found._replace(selector=selector) if selector.learns else found, warns)


def balanced_after_training(
    fitted: Fitted, sample: EncodedRows, weights: np.ndarray | None, keeps_price: bool
) -> Fitted:
    """`balanced`, for a model whose network was trained under `with_first_price`.

    Args:
        fitted: The model.
        sample: Training rows with their `z`.
        weights: Any weights of those rows.
        keeps_price: Whether to leave every row its rule.
    """
    selector = fitted.selector
    if fitted.backbone.reads_truth_alone:
        rows, weights = _rows_with_z(fitted)
    else:
        some, weights = priced_sample(fitted, sample.beliefs, weights, selector.priced_rows(fitted))
        rows = take(sample, some)
    balance = selector.as_it_is if keeps_price else selector.balanced
    return _adopted(fitted, balance(fitted, rows, weights), warns=True)
