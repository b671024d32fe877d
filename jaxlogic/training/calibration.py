"""Fitting the smoothing on the validation rows, so that stated probabilities hold on new rows."""

import dataclasses

import numpy as np

from jaxlogic.backbones.row_arrays import EncodedRows, LabelledRows
from jaxlogic.config import PriorSettings
from jaxlogic.counting.context import make_context
from jaxlogic.counting.counter import distinct_rules
from jaxlogic.counting.index import RowIndex
from jaxlogic.counting.sample_table import make_count_table
from jaxlogic.errors import InputError, warn_all
from jaxlogic.functional import Priors, RuleStats
from jaxlogic.functional.losses import prediction_loss
from jaxlogic.functional.priors import pseudo_counts, stated
from jaxlogic.functional.ties import decide
from jaxlogic.inference.held_out import confidence_figures
from jaxlogic.inference.predictor import Choices
from jaxlogic.inference.word_check import WordCheck, checks_words
from jaxlogic.runtime.blocks import take
from jaxlogic.selectors.search_selector import SearchChooser
from jaxlogic.training.draft import Draft, IndexedDraft, as_trained
from jaxlogic.training.records import calibrating_map
from jaxlogic.training.shortfall import shortfall_notes

PSEUDO_ROWS = (0.0, 30.0, 100.0, 300.0)  # The values that are tried, in this order.
MAX_OVERCONFIDENCE = 0.01
_BETAS = np.geomspace(1 / 16, 32, 19)
_MOST_BETA_WITH_GROUPS = 64
_SEARCHED_ROWS = 2048


def _stated(stats: RuleStats, beta: float, priors: Priors) -> np.ndarray:
    rates = None if priors.base_rates is None else np.asarray(priors.base_rates)
    outcome, rows, centre = map(np.asarray, (stats.outcome, stats.rows, priors.centre))
    return stated(
        outcome,
        rows,
        pseudo_counts(beta, rates),
        centre,
        priors.deviance,
        np.asarray(priors.least_total),
    )


def fit_beta(
    stats: RuleStats,
    targets: np.ndarray,
    priors: Priors,
    design_effect: float = 1,
    weights: np.ndarray | None = None,
) -> float:
    """The smoothing with the least loss on some rows, given the statistics of each row's rule.

    A log-normal prior around 1 decides where the rows say little.
    """
    losses = [
        prediction_loss(
            _stated(stats, design_effect * beta, priors), targets, priors.deviance, weights
        )
        for beta in _BETAS
    ]
    prior = np.log(_BETAS) ** 2 / 2
    best = _BETAS[np.argmin(len(targets) / design_effect * np.array(losses) + prior)]
    return float(np.float32(design_effect * best))


def _is_overconfident(
    choices: Choices, rows: LabelledRows, probabilities: np.ndarray, chance_share: float
) -> bool:
    """Whether the rules' probabilities clearly exceed their precision here; in regression, never.

    `chance_share` is how many standard errors of independent rows are allowed for.
    """
    if probabilities.shape[1] == 1:
        return False
    figures = confidence_figures(
        choices, rows.truth, rows.targets, probabilities, decide(probabilities), rows.weights
    )
    confidence = probabilities.max(axis=1)[choices.given].mean()
    error = np.sqrt(max(confidence * (1 - confidence), 0) / len(rows.targets))
    return (figures["overconfidence"] or 0) > MAX_OVERCONFIDENCE + chance_share * error


def _states_too_much(choices: Choices, rows: LabelledRows, probabilities: np.ndarray) -> bool:
    """Whether the rules' mean probability exceeds their accuracy on the rows that are given them."""
    if probabilities.shape[1] == 1:
        return False
    excess = probabilities.max(axis=1)[choices.given] - (
        decide(probabilities)[choices.given] == rows.targets
    )
    return bool(np.average(excess, weights=rows.weights) > 0)


def fit_smoothing(
    search: SearchChooser,
    encoded: EncodedRows,
    rows: LabelledRows,
    settings: PriorSettings,
    design_effect: float = 1,
    has_word_groups: bool = False,
) -> tuple[float, float, np.ndarray]:
    """Finds `beta`, and the fewest pseudo-rows with which some rows show little overconfidence.

    Pseudo-rows only discourage small rules. A word group is made of the words that did best on the
    counted rows, so even its large rules look too pure. With groups, `beta` is raised instead.

    Args:
        search: Its table must not hold the validation rows.
        encoded: The validation rows, as the search reads them.
        rows: The same rows with their targets.
        settings: A `beta` or pseudo-rows that are set there are kept.
        design_effect: How many rows are worth one independent row.
        has_word_groups: Whether the atoms include word groups.

    Returns:
        `beta`, the pseudo-rows, and the figure that each row's rule then states.
    """
    context = search.context
    # With more pseudo-rows than a tenth of the table, all rules' leaks would look alike.
    table_rows = float(context.empty_rule_stats(search.max_length).support)
    most = min(table_rows / 10, PSEUDO_ROWS[1 if has_word_groups else -1] * design_effect)
    options = [design_effect * m for m in PSEUDO_ROWS if design_effect * m <= most]
    priors = context.priors

    def is_overconfident() -> bool:
        figures = _stated(stats, beta, priors)
        if has_word_groups and _states_too_much(choices, rows, figures):
            return True
        return _is_overconfident(choices, rows, figures, 0 if has_word_groups else 0.5)

    for pseudo_rows in options if settings.pseudo_rows == "auto" else [settings.pseudo_rows]:
        trial = dataclasses.replace(search, context=context.with_priors(pseudo_rows=pseudo_rows))
        choices = Choices(*distinct_rules(trial.run(encoded)[0]), encoded.beliefs, encoded.truth)
        stats = context.stats(choices.rules)
        beta = (
            fit_beta(take(stats, choices.given), rows.targets, priors, design_effect, rows.weights)
            if settings.beta == "auto"
            else settings.beta
        )
        if not is_overconfident():
            break
    # Log loss is measured on the rows that are given each rule. Those are purer than all the rows that
    # satisfy it, so `beta` can come out too low.
    most_beta = (_MOST_BETA_WITH_GROUPS if has_word_groups else 1) * design_effect
    step = 2.0
    if has_word_groups and settings.beta == "auto":
        # A text's interval lies around the stated figure, so that must be right on average. The `beta`
        # with the least log loss suits small rules, and leaves the average too low.
        beta, step = beta / 2, 2**0.25
    while settings.beta == "auto" and beta < most_beta and is_overconfident():
        beta *= step
    return beta, pseudo_rows, _stated(stats, beta, priors)[choices.given]


def calibrate(draft: Draft) -> Draft:
    """Fits `beta` and the pseudo-rows on the validation rows, with rules that are counted on the others.

    Args:
        draft: One whose backbone is trained, and has not seen the validation rows.
    """
    draft = as_trained(draft)
    if isinstance(draft, IndexedDraft):
        raise InputError("The draft's rows are indexed already. Call calibrate before index_rows.")
    if not (len(draft.validation.targets) and draft.selector.is_lean):
        return draft
    data, backbone = draft.data, draft.blend.apply(draft.backbone, final=False)
    validation = take(draft.validation, slice(_SEARCHED_ROWS))
    texts, citable = draft.validation_texts.take(slice(_SEARCHED_ROWS)), validation.truth
    if draft.pool.negations:
        citable = draft.pool.evaluate(texts, citable=True)
    truth, inputs, targets, weights = take(draft.rows, data.unheld_sample)
    counted, strata = EncodedRows(truth, *backbone.run(inputs)), data.strata[data.unheld_sample]
    belief_map = calibrating_map(data, draft.settings, counted.beliefs, data.unheld_sample)
    counted, unseen = (
        rows._replace(beliefs=belief_map(rows.beliefs, data.target.deviance))
        for rows in (counted, EncodedRows(citable, *backbone.run(validation.inputs)))
    )
    design = data.design.take(data.unheld_sample)
    space = draft.rule_space(RowIndex.of(counted, targets, strata, design), counted)
    if checks_words(space):
        check = WordCheck(dataclasses.replace(space, belief_map=belief_map), backbone)
        unseen = unseen._replace(truth=check(texts, citable))
    table = make_count_table(
        counted,
        targets,
        strata,
        totals=np.bincount(
            data.strata[~data.held], data.weights_of(~data.held), data.strata.max() + 1
        ),
        capacity=len(data.sample),
        target=data.target,
        weights=weights,
    )
    search = SearchChooser.of(space, draft.selector.adjusted(space, make_context(space, table)))

    has_word_groups = any(atom.words for atom in draft.pool)
    beta, pseudo_rows, figures = fit_smoothing(
        search, unseen, validation, draft.settings.prior, data.design.effect, has_word_groups
    )
    if draft.selector.book is None:  # A closed set of rules is judged once it has been picked.
        warn_all(shortfall_notes(space, figures, unseen.beliefs, validation))
    tuning = dataclasses.replace(draft.tuning, beta=beta, pseudo_rows=pseudo_rows)
    return dataclasses.replace(draft, tuning=tuning, unseen=unseen)
