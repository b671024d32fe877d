"""Fitting a few numbers on the validation rows, so that stated probabilities hold."""

import dataclasses

import numpy as np

from jaxlogic.config import PriorSettings
from jaxlogic.errors import InputError, warn_all
from jaxlogic.functional import RuleStats
from jaxlogic.functional.priors import consequent, pseudo_counts
from jaxlogic.inference.candidates import SelectionContext
from jaxlogic.inference.context import make_context
from jaxlogic.inference.counter import distinct_rules
from jaxlogic.inference.held_out import Verdicts
from jaxlogic.inference.index import Rows, make_count_table
from jaxlogic.inference.predictor import make_search
from jaxlogic.inference.selectors import EncodedRows, Selector, count_rules
from jaxlogic.runtime.blocks import take
from jaxlogic.training.blending import blend
from jaxlogic.training.draft import Draft, LabelledRows
from jaxlogic.training.grouping import with_word_groups
from jaxlogic.training.objectives import prediction_loss
from jaxlogic.training.trailing import trailing_notes

PSEUDO_ROWS = (0.0, 30.0, 100.0, 300.0)
MAX_OVERCONFIDENCE = 0.01
_BETAS = np.geomspace(1 / 16, 32, 19)
_MOST_BETA_WITH_GROUPS = 64
_SEARCHED_ROWS = 2048


def empty_rule(context: SelectionContext, length: int) -> RuleStats:
    """The statistics of all rows of the context's table."""
    return take(count_rules(context, np.zeros((1, length), np.int32)), np.array(0))


def _usual_beta(outcomes: np.ndarray) -> float:
    """The Dirichlet prior that would give these rules' shares: the less they differ, the more rows."""
    if outcomes.shape[1] == 1:
        return 1.0
    within = (outcomes * (1 - outcomes)).sum(axis=1).mean()
    between = outcomes.var(axis=0).sum()
    return float(np.clip(within / max(between, 1e-9) / outcomes.shape[1], 1, 16))


def fit_beta(
    stats: RuleStats, targets: np.ndarray, base_rates: np.ndarray | None = None, copies: float = 1
) -> float:
    """The smoothing with the least loss on rows given these rules.

    A log-normal prior around `_usual_beta` decides where the rows say little.
    """
    stated = (consequent(stats, pseudo_counts(copies * beta, base_rates)) for beta in _BETAS)
    losses = [
        len(targets) / copies * prediction_loss(predictions, targets) for predictions in stated
    ]
    return float(
        np.float32(
            copies
            * _BETAS[
                np.argmin(losses + np.log(_BETAS / _usual_beta(np.asarray(stats.outcome))) ** 2 / 2)
            ]
        )
    )


def _overconfidence(
    held: LabelledRows, rules: np.ndarray, given: np.ndarray, stated: np.ndarray
) -> tuple[float, float]:
    """The overconfidence of these rules on these rows, and its standard error."""
    truth, _, targets = held
    if stated.shape[1] == 1:
        return 0.0, 0.0
    verdicts = Verdicts(truth, rules, given, stated, stated.argmax(axis=1))
    confidence = stated.max(axis=1)[given].mean()
    return verdicts.calibration(targets)["overconfidence"] or 0.0, np.sqrt(
        max(confidence * (1 - confidence), 0) / len(targets)
    )


def fit_smoothing(
    context: SelectionContext,
    search: Selector,
    rows: EncodedRows,
    held: LabelledRows,
    settings: PriorSettings,
    copies: float = 1,
    has_groups: bool = False,
) -> tuple[float, float, RuleStats]:
    """`beta`, and the fewest pseudo-rows with which these rows show little overconfidence.

    Also returns the statistics of each row's rule. The context's table must not hold the rows.
    A word group is made of the words that did best on that table, so even a large rule flatters.
    With groups, it is therefore `beta` that rises, and not the pseudo-rows.
    """
    # Pseudo-rows that rival the data would leave the leak no say.
    most = min(
        float(empty_rule(context, search.max_length).support) / 10,
        PSEUDO_ROWS[1 if has_groups else -1] * copies,
    )
    rates = None if context.priors.base_rates is None else np.asarray(context.priors.base_rates)
    options = (
        [copies * m for m in PSEUDO_ROWS if copies * m <= most]
        if settings.pseudo_rows == "auto"
        else [settings.pseudo_rows]
    )

    def holds_up() -> bool:
        excess, error = _overconfidence(
            held, rules, given, consequent(stats, pseudo_counts(beta, rates))
        )
        return excess <= MAX_OVERCONFIDENCE + (0 if has_groups else error / 2)

    for pseudo_rows in options:
        chosen, _ = search.choose(context.with_priors(pseudo_rows=pseudo_rows), {}, rows)
        rules, given = distinct_rules(chosen)
        stats = count_rules(context, rules)
        beta = (
            fit_beta(take(stats, given), held[2], rates, copies)
            if settings.beta == "auto"
            else settings.beta
        )
        if holds_up():
            break
    # Log loss judges the rows that get a rule, which are purer than all the rows under it.
    while (
        settings.beta == "auto"
        and beta < (_MOST_BETA_WITH_GROUPS if has_groups else 1) * copies
        and not holds_up()
    ):
        beta *= 2
    return beta, pseudo_rows, take(stats, given)


def calibrate(draft: Draft) -> Draft:
    """Fits the backbone's blend, `beta` and the pseudo-rows on the validation rows.

    Rules are counted on the other rows meanwhile. Word groups are found here too.

    Args:
        draft: One whose backbone is trained, and has not seen the validation rows.
    """
    draft.trained_backbone()
    if draft.predictor is not None:
        raise InputError("The draft's rows are indexed already. Call calibrate before index_rows.")
    if not len(draft.validation.targets):
        return with_word_groups(draft)
    draft, companion = blend(draft)
    draft = with_word_groups(draft)
    settings = draft.settings
    if settings.selector != "generator" or settings.generator.prune:  # The cost picks the rules.
        draft = _smoothed(draft)
    return dataclasses.replace(draft, companion=companion)


def _smoothed(draft: Draft) -> Draft:
    backbone = draft.calibrated_backbone()
    settings = draft.settings
    held = take(draft.validation, slice(_SEARCHED_ROWS))
    searched = EncodedRows(
        draft.citable(held.truth, draft.validation_texts.take(slice(_SEARCHED_ROWS))),
        *backbone.run(held.inputs),
    )
    kept = draft.sample[~draft.held[draft.sample]]
    truth, inputs, targets = take(draft.rows, kept)
    z, beliefs = backbone.run(inputs)
    counted = Rows(truth, targets, draft.strata[kept], beliefs)
    totals = np.bincount(draft.strata[~draft.held], minlength=draft.strata.max() + 1)
    table = make_count_table(counted, totals, len(draft.sample), draft.target.class_weights)
    trial = draft.model_of(counted, counted, z)
    has_groups = any(atom.words for atom in draft.pool)
    context, search = make_context(trial, table), make_search(trial, 1)
    beta, pseudo_rows, stats = fit_smoothing(
        context, search, searched, held, settings.prior, draft.tuning.copies, has_groups
    )
    stated = consequent(stats, pseudo_counts(beta, trial.base_rates))
    if not settings.max_rules:  # A book is judged once it stands.
        warn_all(trailing_notes(trial, stated, searched.beliefs, held.targets))
    tuning = dataclasses.replace(draft.tuning, beta=beta, pseudo_rows=pseudo_rows)
    return dataclasses.replace(draft, tuning=tuning, judged=searched)
