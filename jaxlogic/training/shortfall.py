"""Telling the user when a model scores well below what it could, and what may help."""

from collections.abc import Callable, Iterator

import jax.numpy as jnp
import numpy as np
from scipy.stats import rankdata

from jaxlogic.counting.rule_space import RuleSpace
from jaxlogic.inference.predictor import Predictor
from jaxlogic.selectors.closed import random_slots, rules_holding

MOST_BEHIND = 0.02
_RESAMPLES = 30
_COMPARED_ROWS = 8192
Score = Callable[[np.ndarray, np.ndarray], float]


def _roc_auc(stated: np.ndarray, targets: np.ndarray) -> float:
    positive = int(targets.sum())
    return (rankdata(stated[:, 1])[targets == 1].sum() - positive * (positive + 1) / 2) / max(
        positive * (len(targets) - positive), 1
    )


def _scores(space: RuleSpace) -> dict[str, Score]:
    if not space.target.classes:
        return {
            "R squared": lambda stated, y: (
                1 - np.square(stated[:, 0] - y).mean() / max(y.var(), 1e-12)
            )
        }
    scores: dict[str, Score] = {"accuracy": lambda stated, y: np.mean(stated.argmax(axis=1) == y)}
    # ROC AUC is not compared for texts, because a few rules cannot rank texts as finely as a
    # network does.
    ranks = space.target.outputs == 2 and not space.pool.schema.texts
    return ({} if space.target.class_weights else scores) | ({"ROC AUC": _roc_auc} if ranks else {})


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
    space: RuleSpace, stated: np.ndarray, rival: np.ndarray, targets: np.ndarray
) -> str | None:
    """A score by which the stated figures clearly trail the rival ones, in words; None if none does.

    The gap must exceed both `MOST_BEHIND` and two bootstrap standard errors.
    """
    draws = np.random.default_rng(0).integers(len(targets), size=(_RESAMPLES, len(targets)))
    for name, score in _scores(space).items():
        of_stated, of_rival = score(stated, targets), score(rival, targets)
        if of_rival - of_stated <= MOST_BEHIND:
            continue
        if of_rival - of_stated > 2 * np.std(
            [score(rival[at], targets[at]) - score(stated[at], targets[at]) for at in draws]
        ):
            return f"{name} {of_stated:.3f} against {of_rival:.3f}"
    return None


def shortfall_notes(
    space: RuleSpace, stated: np.ndarray, beliefs: np.ndarray, targets: np.ndarray
) -> Iterator[str]:
    """Yields a warning if the rules score clearly worse than the backbone on these rows."""
    if gap := _clear_gap(space, stated, beliefs, targets):
        yield (
            f"The rules trail their backbone: {gap} on {len(targets):,} validation rows. "
            f"{_advice(space)}."
        )


def _average_records(is_true: np.ndarray, outcomes: np.ndarray, min_support: int) -> np.ndarray:
    """For each row, the average record of its true rules, each counted without the row itself.

    Args:
        is_true: `[rows, rules]`, without the empty rule.
        outcomes: `[rows, outputs]`, one-hot for classes.
        min_support: Rules with fewer rows are ignored. A row without any rule gets the overall mean.
    """
    is_true = is_true[:, is_true.sum(axis=0) >= max(min_support, 2)]
    is_true = np.column_stack([is_true, ~is_true.any(axis=1)])
    counted = np.column_stack([is_true[:, :-1], np.ones(len(is_true))])
    weights = is_true / is_true.sum(axis=1, keepdims=True) / (counted.sum(axis=0) - 1).clip(1)
    return weights @ (counted.T @ outcomes) - weights.sum(axis=1, keepdims=True) * outcomes


def outdated_backbone_notes(predictor: Predictor) -> Iterator[str]:
    """Yields a warning if a recounted book would score clearly better without its backbone.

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
    is_true = np.asarray(rules_holding(rows, jnp.asarray(book.rules)))[:, :-1]
    outcomes = np.eye(fitted.target.outputs)[targets] if fitted.target.classes else targets[:, None]
    averaged = _average_records(is_true, outcomes, fitted.tuning.min_support)
    if gap := _clear_gap(fitted, picked, averaged, targets):
        yield (
            "The backbone is out of date on these rows. The rules that it picks do worse than the "
            f"plain average of each row's true rules: {gap}. The new records are right, but fit "
            "again on these rows before you predict."
        )
