"""Telling the user when a model scores well below what it could, and what may help."""

from collections.abc import Callable, Iterator

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.backbones.row_arrays import LabelledRows
from jaxlogic.errors import InputError
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.sampling import random_slots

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


def _scores(fitted: Fitted) -> dict[str, Score]:
    if not fitted.target.classes:
        return {"R squared": _r_squared}
    scores: dict[str, Score] = {} if fitted.target.class_weights else {"accuracy": _accuracy}
    # ROC AUC is not compared for texts, because a few rules cannot rank texts as finely as a
    # network does.
    ranks = fitted.target.outputs == 2 and not fitted.pool.schema.texts
    return scores | ({"ROC AUC": _roc_auc} if ranks else {})


def _advice(fitted: Fitted) -> str:
    settings, atoms = fitted.settings, fitted.settings.atoms
    if atoms.rules or atoms.allowed or atoms.banned or not atoms.discover:
        return "The backbone reads more than the rules may use: allow more atoms or rules"
    if settings.max_rules:
        return "Raise max_rules"
    if settings.prior.rising or settings.prior.falling:
        return "Rules may only argue for their decision: if one class is rare, use class_weight='balanced'"
    if fitted.pool.schema.texts:
        return (
            "Too few words are common enough to carry what it knows: add texts, raise text.groups, "
            "or lower min_support"
        )
    return "Raise max_length, or lower min_support or prior.gamma"


def _clear_gap(
    fitted: Fitted,
    stated: np.ndarray,
    rival: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
) -> str | None:
    """A score by which the stated figures clearly trail the rival ones, in words; None if none does.

    The gap must exceed both `MOST_BEHIND` and two bootstrap standard errors.
    """
    draws = np.random.default_rng(0).integers(len(targets), size=(_RESAMPLES, len(targets)))
    for name, score in _scores(fitted).items():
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
    fitted: Fitted, stated: np.ndarray, beliefs: np.ndarray, rows: LabelledRows
) -> Iterator[str]:
    """Yields a warning if the rules score clearly worse than the backbone on these rows."""
    if gap := _clear_gap(fitted, stated, beliefs, rows.targets, rows.weights):
        yield (
            f"The rules trail their backbone: {gap} on {len(rows.targets):,} validation rows. "
            f"{_advice(fitted)}."
        )


def check_backbone_is_current(fitted: Fitted) -> None:
    """Raises if a recounted book would score clearly better without its backbone.

    A recount renews the records, but the old backbone still picks among a row's true rules. Its picks are
    compared with making no pick at all, which is to average the records of those rules, each counted without
    the row itself. The empty rule then serves only the rows that have no other with enough support.
    """
    if fitted.book is None or fitted.is_printed:
        return
    slots, rules = random_slots(fitted, _COMPARED_ROWS), fitted.book.rules
    rows, targets, weights = (
        fitted.stored_rows(slots),
        fitted.index.targets[slots],
        fitted.index.slot_weights[slots],
    )
    choices = fitted.choose([rows])
    picked = fitted.figures(choices.rules)[choices.given]
    is_true = bits.unpack(rows.truth)[:, rules].all(axis=2) & fitted.has_enough_groups(rules)
    is_true &= fitted.records.counts(rules).sum(axis=1) >= fitted.tuning.min_support
    is_true[:, -1] = ~is_true[:, :-1].any(axis=1)
    means, totals = fitted.records.outcomes(rules)
    shares = is_true / is_true.sum(axis=1, keepdims=True) / (totals - weights[:, None]).clip(1e-9)
    own = (shares.sum(axis=1) * weights)[:, None] * fitted.target.outcomes(targets)
    averaged = shares @ (means * totals[:, None]) - own
    if gap := _clear_gap(fitted, picked, averaged, targets, weights):
        raise InputError(
            "The backbone is out of date on these rows. After a recount, the rules that it picks would do "
            f"worse than the plain average of each row's true rules: {gap}. Fit again on these rows. To "
            "see which rules have moved, audit the book on them."
        )
