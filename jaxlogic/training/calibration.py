"""Fitting a few numbers on the validation rows, so that stated probabilities hold."""

import dataclasses

import numpy as np
from scipy.special import softmax

from jaxlogic.backbones.neural import NeuralBackbone
from jaxlogic.config import PriorSettings
from jaxlogic.functional import RuleStats, rule_stats
from jaxlogic.functional.priors import consequent
from jaxlogic.inference.candidates import SelectionContext
from jaxlogic.inference.context import make_context
from jaxlogic.inference.counter import distinct_rules
from jaxlogic.inference.held_out import Verdicts
from jaxlogic.inference.index import Rows, make_count_table
from jaxlogic.inference.predictor import make_search
from jaxlogic.inference.selectors import EncodedRows, Selector
from jaxlogic.runtime.blocks import map_steps, take
from jaxlogic.training.draft import Draft
from jaxlogic.training.objectives import prediction_loss

PSEUDO_ROWS = (0.0, 30.0, 100.0, 300.0)
MAX_OVERCONFIDENCE = 0.01
_BETAS = np.geomspace(1 / 16, 16, 17)
_SEARCHED_ROWS = 2048


def count_rules(context: SelectionContext, rules: np.ndarray) -> RuleStats:
    """The statistics of any number of rules on the context's table."""
    return map_steps(rule_stats, (), (context.table,), rules, 1024, steps=1)


def empty_rule(context: SelectionContext, length: int) -> RuleStats:
    """The statistics of all rows of the context's table."""
    return take(count_rules(context, np.zeros((1, length), np.int32)), np.array(0))


def sharpen(beliefs: np.ndarray, factor: float) -> np.ndarray:
    """The beliefs whose logits are `factor` times as large."""
    return beliefs if factor == 1 else softmax(factor * np.log(np.maximum(beliefs, 1e-30)), axis=1)


def fit_sharpness(beliefs: np.ndarray, targets: np.ndarray) -> float:
    """The factor on the logits that fits validation rows best; near 1 where they say little."""
    if beliefs.shape[1] == 1:
        return 1.0
    factors = np.geomspace(0.5, 4, 25)
    losses = [len(targets) * prediction_loss(sharpen(beliefs, f), targets) for f in factors]
    return float(factors[np.argmin(losses + 4 * np.square(np.log(factors)))])


def fit_beta(stats: RuleStats, targets: np.ndarray) -> float:
    """The smoothing with the least loss on rows given these rules.

    A log-normal prior around 1 decides where the rows say little.
    """
    losses = [len(targets) * prediction_loss(consequent(stats, beta), targets) for beta in _BETAS]
    return float(np.float32(_BETAS[np.argmin(losses + np.square(np.log(_BETAS)) / 2)]))


def _is_overconfident(
    truth: np.ndarray, targets: np.ndarray, rules: np.ndarray, given: np.ndarray, stated: np.ndarray
) -> bool:
    """Whether overconfidence passes what is allowed, and what so few rows would show by chance."""
    if stated.shape[1] == 1:
        return False
    verdicts = Verdicts(truth, rules, given, stated, stated.argmax(axis=1))
    confidence = stated.max(axis=1)[given].mean()
    noise = np.sqrt(max(confidence * (1 - confidence), 0) / len(targets))
    return (verdicts.calibration(targets)["overconfidence"] or 0.0) > max(MAX_OVERCONFIDENCE, noise)


def fit_smoothing(
    context: SelectionContext,
    search: Selector,
    rows: EncodedRows,
    targets: np.ndarray,
    settings: PriorSettings,
) -> tuple[float, float]:
    """`beta`, and the fewest pseudo-rows with which these rows show little overconfidence.

    The context's table must not hold the rows.
    """
    # Pseudo-rows that rival the data would leave the leak no say.
    most = empty_rule(context, search.max_length).support / 10
    options = (
        [m for m in PSEUDO_ROWS if m <= most]
        if settings.pseudo_rows == "auto"
        else [settings.pseudo_rows]
    )
    for pseudo_rows in options:
        chosen, _ = search.choose(context.with_priors(pseudo_rows=pseudo_rows), {}, rows)
        rules, given = distinct_rules(chosen)
        stats = count_rules(context, rules)
        beta = fit_beta(take(stats, given), targets) if settings.beta == "auto" else settings.beta
        if not _is_overconfident(rows.truth, targets, rules, given, consequent(stats, beta)):
            return beta, pseudo_rows
    # Log loss judges the rows that get a rule, which are purer than all the rows under it.
    while settings.beta == "auto" and beta < 1:
        beta *= 2
        if not _is_overconfident(rows.truth, targets, rules, given, consequent(stats, beta)):
            break
    return beta, pseudo_rows


def calibrate(draft: Draft) -> Draft:
    """Fits the scale of the backbone's logits, `beta` and the pseudo-rows on the validation rows.

    Rules are counted on the other rows meanwhile. Without validation rows, nothing changes.

    Args:
        draft: One whose backbone is trained, and has not seen the validation rows.
    """
    backbone, settings, held = draft.trained_backbone(), draft.settings, draft.validation
    if not len(held.targets):
        return draft
    z, beliefs = backbone.run(held.inputs)
    if isinstance(backbone, NeuralBackbone):  # Dropout leaves a network's logits too timid.
        draft = dataclasses.replace(draft, sharpness=fit_sharpness(beliefs, held.targets))
    cost_decides = settings.selector == "search" or settings.generator.prune
    if not cost_decides or "auto" not in (settings.prior.beta, settings.prior.pseudo_rows):
        return draft
    searched = take(
        EncodedRows(held.truth, z, sharpen(beliefs, draft.sharpness)), slice(_SEARCHED_ROWS)
    )

    kept = draft.sample[~draft.held[draft.sample]]
    truth, inputs, targets = take(draft.rows, kept)
    z, beliefs = backbone.run(inputs)
    counted = Rows(truth, targets, draft.strata[kept], sharpen(beliefs, draft.sharpness))
    totals = np.bincount(draft.strata[~draft.held], minlength=draft.strata.max() + 1)
    table = make_count_table(counted, totals, len(draft.sample), draft.target.class_weights)
    trial = draft.model_of(counted, counted, z)
    beta, pseudo_rows = fit_smoothing(
        make_context(trial, table),
        make_search(trial, 1),
        searched,
        held.targets[:_SEARCHED_ROWS],
        settings.prior,
    )
    return dataclasses.replace(
        draft, tuning=dataclasses.replace(draft.tuning, beta=beta, pseudo_rows=pseudo_rows)
    )
