"""Telling the user when a model scores well below what it could, and what may help."""

from collections.abc import Callable, Iterator

import jax.numpy as jnp
import numpy as np

from jaxlogic.backbones.row_arrays import LabelledRows
from jaxlogic.counting.rule_space import RuleSpace
from jaxlogic.errors import InputError
from jaxlogic.inference.predictor import Predictor
from jaxlogic.selectors.closed import random_slots, rules_holding, slot_weights

MOST_BEHIND = 0.02
_RESAMPLES = 30
_COMPARED_ROWS = 8192
Score = Callable[[np.ndarray, np.ndarray, np.ndarray], float]  # Of figures, targets and weights.


def _roc_auc(stated: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    levels = np.unique(stated[:, 1], return_inverse=True)[1]
    others, positives = (np.bincount(levels, weights * (targets == label)) for label in (0, 1))
    return positives @ (others.cumsum() - others / 2) / (positives.sum() * others.sum() or 1)


def _accuracy(stated: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average(stated.argmax(axis=1) == targets, weights=weights))


def _r_squared(stated: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    variance = weights @ np.square(targets - np.average(targets, weights=weights))
    return 1 - weights @ np.square(stated[:, 0] - targets) / max(variance, 1e-12)


def _scores(space: RuleSpace) -> dict[str, Score]:
    if not space.target.classes:
        return {"R squared": _r_squared}
    scores: dict[str, Score] = {} if space.target.class_weights else {"accuracy": _accuracy}
    # ROC AUC is not compared for texts, because a few rules cannot rank texts as finely as a
    # network does.
    ranks = space.target.outputs == 2 and not space.pool.schema.texts
    return scores | ({"ROC AUC": _roc_auc} if ranks else {})


def _advice(space: RuleSpace) -> str:
    settings, atoms = space.settings, space.settings.atoms
    if atoms.rules or atoms.allowed or atoms.banned or not atoms.discover:
        return "The backbone reads more than the rules may use: allow more atoms or rules"
    if settings.max_rules:
        return "Raise max_rules"
    if settings.prior.rising or settings.prior.falling:
        return "Rules may only argue for their decision: if one class is rare, use class_weight='balanced'"
    if space.pool.schema.texts:
        return (
            "Too few words are common enough to carry what it knows: add texts, raise text.groups, "
            "or lower min_support"
        )
    return "Raise max_length, or lower min_support or prior.gamma"


def _clear_gap(
    space: RuleSpace,
    stated: np.ndarray,
    rival: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
) -> str | None:
    """A score by which the stated figures clearly trail the rival ones, in words; None if none does.

    The gap must exceed both `MOST_BEHIND` and two bootstrap standard errors.
    """
    weights = np.ones(len(targets)) if weights is None else weights
    draws = np.random.default_rng(0).integers(len(targets), size=(_RESAMPLES, len(targets)))
    for name, score in _scores(space).items():
        of_stated, of_rival = score(stated, targets, weights), score(rival, targets, weights)
        if of_rival - of_stated <= MOST_BEHIND:
            continue
        gaps = [
            score(rival[at], targets[at], weights[at]) - score(stated[at], targets[at], weights[at])
            for at in draws
        ]
        if of_rival - of_stated > 2 * np.std(gaps):
            return f"{name} {of_stated:.3f} against {of_rival:.3f}"
    return None


def shortfall_notes(
    space: RuleSpace, stated: np.ndarray, beliefs: np.ndarray, rows: LabelledRows
) -> Iterator[str]:
    """Yields a warning if the rules score clearly worse than the backbone on these rows."""
    if gap := _clear_gap(space, stated, beliefs, rows.targets, rows.weights):
        yield (
            f"The rules trail their backbone: {gap} on {len(rows.targets):,} validation rows. "
            f"{_advice(space)}."
        )


def _average_records(
    predictor: Predictor, is_true: np.ndarray, outcomes: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """For some training rows, the average record of their true rules, each counted without the row itself.

    Args:
        predictor: A book. Its rules that lack support are ignored.
        is_true: `[rows, rules]`. The empty rule, which is the last, serves only the rows without another.
        outcomes: `[rows, outputs]`, one-hot for classes.
        weights: The rows' weights over the mean weight.
    """
    assert predictor.book is not None
    rules, counter = predictor.book.rules, predictor.counter
    is_true = is_true & (counter.counts(rules).sum(axis=1) >= predictor.fitted.tuning.min_support)
    is_true &= predictor.fitted.has_enough_groups(rules, counter)
    is_true[:, -1] = ~is_true[:, :-1].any(axis=1)
    means, totals = counter.outcomes(rules)
    shares = is_true / is_true.sum(axis=1, keepdims=True) / (totals - weights[:, None]).clip(1e-9)
    own = (shares.sum(axis=1) * weights)[:, None] * outcomes
    return shares @ (means * totals[:, None]) - own


def check_backbone_is_current(predictor: Predictor) -> None:
    """Raises if a recounted book would score clearly better without its backbone.

    A recount renews the records, but the old backbone still picks among a row's true rules. Its picks
    are compared with making no pick at all, which is to average the records of those rules.
    """
    fitted, book = predictor.fitted, predictor.book
    if book is None or not fitted.selector.weighs_costs:
        return
    slots = random_slots(fitted, _COMPARED_ROWS)
    rows, targets = fitted.selector.stored_rows(fitted, slots), fitted.index.targets[slots]
    choices = predictor.choose([rows])
    picked = predictor.stated(choices.rules)[choices.given]
    is_true = np.asarray(rules_holding(rows, jnp.asarray(book.rules)))
    outcomes = np.eye(fitted.target.outputs)[targets] if fitted.target.classes else targets[:, None]
    weights = slot_weights(fitted, slots)
    averaged = _average_records(predictor, is_true, outcomes, weights)
    if gap := _clear_gap(fitted, picked, averaged, targets, weights):
        raise InputError(
            "The backbone is out of date on these rows. After a recount, the rules that it picks would do "
            f"worse than the plain average of each row's true rules: {gap}. Fit again on these rows. To "
            "see which rules have moved, audit the book on them."
        )
