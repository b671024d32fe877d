"""Runs the search once, to tune the smoothing and the price, and for rules that the generator imitates."""

from dataclasses import replace

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.backbones.row_arrays import EncodedRows, LabelledRows
from jaxlogic.errors import InputError, warn_all
from jaxlogic.functional.statistics import RuleStats
from jaxlogic.rules.balancing import common_price
from jaxlogic.rules.costs import make_context
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.index import sample_count_table
from jaxlogic.rules.selectors import SearchSelector, book_priors
from jaxlogic.runtime import concatenate, take
from jaxlogic.training.draft import Draft, trained_backbone
from jaxlogic.training.indexing import build_fitted
from jaxlogic.training.shortfall import shortfall_notes

_BETAS = np.geomspace(1 / 16, 64, 41)
_UNSEEN_ROWS, _SEARCHED_VALIDATION_ROWS = 2048, 1024
_MOST_TO_VALIDATE_GENERATOR = 1024


def generator_rows(draft: Draft) -> tuple[int, int]:
    """How many of the sample's first rows the generator learns from, and how many of its last validate it."""
    sample = len(draft.data.sample)
    validating = int(np.clip(sample // 10, 1, _MOST_TO_VALIDATE_GENERATOR))
    return min(draft.settings.generator.rows, max(sample - validating, 1)), validating


def taught_rows(draft: Draft) -> int:
    """For how many of the sample's first rows the search finds a rule."""
    return min(draft.settings.generator.teacher_rows, generator_rows(draft)[0])


def fit_beta(
    fitted: Fitted,
    rules: np.ndarray,
    stats: RuleStats,
    rows: LabelledRows,
    beliefs: np.ndarray,
    effect: float,
) -> float:
    """The smoothing under which the figures of some new rows' rules hold best.

    A figure should hold for the row that is given it, and for all the new rows that satisfy the rule, so
    both count equally. But a text is given a word only if that word matters in it, so it is unlike the others
    that have the word. Its belief then takes their place. A log-normal prior around 1 decides where the rows
    say little.

    Args:
        fitted: The model.
        rules: The rule of each of the first `rows`.
        stats: Their records on other rows.
        rows: The new rows.
        beliefs: Those of the rows that have a rule.
        effect: How many rows are worth one independent row.
    """
    target, outcomes = fitted.target, fitted.target.outcomes(rows.targets).astype(np.float64)
    under = bits.unpack(rows.truth).T[rules].all(axis=1) * rows.weights
    alike = beliefs if fitted.word_check else under @ outcomes / under.sum(axis=1, keepdims=True)
    observed = (outcomes[: len(rules)] + alike) / 2
    weights = rows.weights[: len(rules)]

    def misfit(beta: float) -> float:
        figures = fitted.smooth_and_scale(stats.outcome, stats.rows, effect * beta)
        loss = np.average(target.distance(observed, figures), weights=weights)
        if not target.classes:  # The noise of single rows sets the scale.
            loss += target.loss(observed, rows.targets[: len(rules)], weights)
        return len(rules) / effect * target.misfit(loss) + np.log(beta) ** 2 / 2

    return float(np.float32(effect * min(_BETAS, key=misfit)))


def calibrate(draft: Draft) -> Draft:
    """Tunes the smoothing on the validation rows, with rules that are counted on the others.

    The same run of the search sets the price, and finds the rules that the generator will imitate.

    Args:
        draft: One whose backbone is trained, and has not seen the validation rows.
    """
    backbone = trained_backbone(draft, final=False)
    data, settings, tuning = draft.data, draft.settings, draft.tuning
    if draft.indexed:
        raise InputError("The draft's rows are indexed already. Call calibrate before index_rows.")
    if draft.has_generator and not settings.generator.prune:
        return draft
    sample = EncodedRows(
        draft.rows.truth[data.sample], *backbone.run(take(draft.rows.inputs, data.sample))
    )
    counted = take(sample, ~data.held[data.sample])
    fitted = build_fitted(draft, backbone, data.unheld_sample, counted.beliefs, counted)
    context = make_context(
        fitted, sample_count_table(fitted.index, data.target, settings.sample_rows, 0, data)
    )

    validation = take(draft.validation, slice(_UNSEEN_ROWS))
    unseen = EncodedRows(validation.truth, *backbone.run(validation.inputs))
    taught = take(sample, slice(0 if settings.max_rules else taught_rows(draft)))
    if draft.pool.schema.texts:
        unseen = unseen._replace(
            truth=fitted.evaluate_atoms(draft.validation_texts.take(slice(_UNSEEN_ROWS)))[1]
        )
        taught = taught._replace(
            truth=draft.pool.evaluate(data.sampled.take(slice(len(taught.z))), citable=True)
        )
    unseen, taught = (
        rows._replace(beliefs=fitted.belief_map(rows.beliefs, data.target))
        for rows in (unseen, taught)
    )
    new = min(len(unseen.z), _SEARCHED_VALIDATION_ROWS)
    searched = concatenate([take(unseen, slice(new)), taught])
    # A model that searches is tuned with its own beam. A teacher, and a book's candidates, are greedy.
    beam_width = settings.search_beam_width if fitted.form == "search" else 1
    priors = book_priors(fitted, context.priors) if fitted.form == "book" else context.priors
    search = SearchSelector.of(fitted, context._replace(priors=priors), beam_width)
    rules, _ = search.run(searched)
    stats = context.stats(rules)

    if new and settings.prior.beta == "auto":
        beta = fit_beta(
            fitted,
            rules[:new],
            take(stats, slice(new)),
            validation,
            unseen.beliefs[:new],
            data.design.effect,
        )
        tuning = replace(tuning, beta=beta)
    # The leak is trusted as far as the counts are.
    if new and settings.prior.pseudo_rows == "auto":
        tuning = replace(tuning, pseudo_rows=tuning.beta * data.target.outputs)
    figures = fitted.smooth_and_scale(stats.outcome, stats.rows, tuning.beta)
    if new and not settings.max_rules:  # A closed set of rules is judged once it has been picked.
        warn_all(
            shortfall_notes(
                fitted, figures[:new], searched.beliefs[:new], take(validation, slice(new))
            )
        )
    # The taught rows skipped any word check, so a prediction would give them other rules. They then count 0.
    weights = np.append(
        validation.weights[:new],
        data.weights[data.sample[: len(taught.z)]] * (not fitted.word_check),
    )
    if settings.calibrated and not settings.max_rules and weights.any():
        tuning = replace(tuning, price=common_price(fitted, figures - searched.beliefs, weights))
    return replace(
        draft,
        tuning=tuning,
        unseen=unseen if new else None,
        teacher_rules=rules[new:],
    )
