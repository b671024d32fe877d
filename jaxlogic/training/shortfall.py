"""Telling the user when the rules fall well behind their backbone, and what may help."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.stats import rankdata

from jaxlogic.counting.rule_space import RuleSpace

MOST_BEHIND = 0.02
_RESAMPLES = 30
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


def shortfall_notes(
    space: RuleSpace, stated: np.ndarray, beliefs: np.ndarray, targets: np.ndarray
) -> Iterator[str]:
    """Yields a warning if the rules score clearly worse than the backbone on these rows.

    The gap must exceed both `MOST_BEHIND` and two bootstrap standard errors.
    """
    draws = np.random.default_rng(0).integers(len(targets), size=(_RESAMPLES, len(targets)))
    for name, score in _scores(space).items():
        of_rules, of_backbone = score(stated, targets), score(beliefs, targets)
        if of_backbone - of_rules <= MOST_BEHIND:
            continue
        if of_backbone - of_rules > 2 * np.std(
            [score(beliefs[at], targets[at]) - score(stated[at], targets[at]) for at in draws]
        ):
            yield (
                f"The rules trail their backbone: {name} {of_rules:.3f} against {of_backbone:.3f} on "
                f"{len(targets):,} validation rows. {_advice(space)}."
            )
            return
