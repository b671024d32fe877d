"""Fitting the consequent estimator on sampled rules with their exact counts."""

import jax
import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.config.settings import EstimatorSettings
from jaxlogic.data.splits import named_rng
from jaxlogic.errors import InputError
from jaxlogic.nn.weights import Weights
from jaxlogic.rules.costs import SelectionContext
from jaxlogic.rules.counter import distinct_rules
from jaxlogic.rules.fitted import Fitted
from jaxlogic.runtime import take
from jaxlogic.training.draft import Draft, model_and_sample
from jaxlogic.training.losses import EstimatorLoss
from jaxlogic.training.schedule import shuffled
from jaxlogic.training.trainer import Stage


def draw_rules(
    rng: np.random.Generator,
    truth: np.ndarray,
    context: SelectionContext,
    lengths: np.ndarray,
    max_length: int,
) -> np.ndarray:
    """Draws a rule of each given length from the atoms that hold on a random row.

    Such a rule covers at least that row. A rule comes out shorter than asked if too few atoms hold
    on the row, or if its atoms would exceed `max_length`.
    """
    usable = np.asarray(context.usable)
    sizes = np.asarray(context.priors.atom_sizes)
    rules = np.zeros((len(lengths), max_length), np.int32)
    step = bits.chunk_rows(8 * len(usable))
    for start in range(0, len(rules), step):
        chunk = rules[start : start + step]
        holds = bits.unpack(truth[rng.integers(len(truth), size=len(chunk))]) & usable
        rows, atoms = np.nonzero(holds)
        counts = np.bincount(rows, minlength=len(chunk))[:, None]
        places = (rng.random(chunk.shape) * counts).astype(int) + counts.cumsum(axis=0) - counts
        chunk[:] = np.append(atoms, 0)[np.where(counts > 0, places, -1)]
    rules[
        (np.arange(max_length) >= lengths[:, None]) | (sizes[rules].cumsum(axis=1) > max_length)
    ] = 0
    repeated = np.tril(rules[:, :, None] == rules[:, None, :], -1).any(axis=2)
    return np.where(repeated, 0, rules)


def balanced_rules(
    rng: np.random.Generator,
    truth: np.ndarray,
    context: SelectionContext,
    settings: EstimatorSettings,
    max_length: int,
) -> np.ndarray:
    """Samples rules as the paper's authors do: every atom alone, and longer rules by class.

    The longer rules are within the coverage bounds, and balanced by class. A rule belongs to its
    commonest class, or to its side of the mean target. Where there are too few rules of a length,
    they repeat. Single atoms have no bounds, or the estimator would never see most words of a text.
    """
    total = float(context.stats(np.zeros((1, max_length), np.int32)).rows[0])
    fewest, most = min(settings.min_rows, total / 20), settings.max_share * total
    sizes = np.asarray(context.priors.atom_sizes)
    atoms = np.flatnonzero(np.asarray(context.usable) & (sizes > 0) & (sizes <= max_length))
    if not len(atoms):
        raise InputError(
            "There is no atom that a rule may use, so the estimator has nothing to learn from. Add "
            "columns that vary, or ban fewer atoms."
        )
    singles = shuffled(rng, atoms, (max(settings.rules_per_length, len(atoms)),))
    sample = [np.pad(singles.astype(np.int32)[:, None], [(0, 0), (0, max_length - 1)])]
    for length in range(2, max_length + 1):
        lengths = np.full(8 * settings.rules_per_length, length)
        rules, _ = distinct_rules(draw_rules(rng, truth, context, lengths, max_length))
        stats = context.stats(rules)
        fits = (
            (np.count_nonzero(rules, axis=1) == length)
            & (fewest <= stats.rows)
            & (stats.rows <= most)
        )
        sides = (
            stats.outcome.argmax(axis=1) if stats.outcome.shape[1] > 1 else stats.outcome[:, 0] > 0
        )
        groups = [np.flatnonzero(fits & (sides == side)) for side in np.unique(sides[fits])]
        for group in groups:
            sample.append(
                rules[shuffled(rng, group, (-(-settings.rules_per_length // len(groups)),))]
            )
    return np.vstack(sample)


def estimator_weights(fitted: Fitted) -> Weights:
    """The estimator's weights so far. Before any training, these are only its constants."""
    return fitted.estimator or {"embed/vectors": fitted.relevance.vectors}


def estimator_stage(draft: Draft) -> Stage[Draft]:
    """The consequent estimator learns the counts of sampled rules, and of any that the search found.

    This stage trains on rules instead of rows, so its `rows` are indices into the sampled rules.
    """
    fitted, (truth, *_) = model_and_sample(draft)
    settings, length, context = draft.settings.estimator, draft.settings.max_length, fitted.context
    rng = named_rng(draft.settings.random_state, "rules")
    if settings.sampling == "balanced":
        rules = balanced_rules(rng, truth, context, settings, length)
    else:
        lengths = np.repeat(np.arange(1, length + 1), min(settings.rules_per_length, len(truth)))
        rules = draw_rules(rng, truth, context, lengths, length)
    if draft.teacher_rules is not None and fitted.generator:
        rules = np.vstack([rules, draft.teacher_rules])
    counted, weights = (rules, context.stats(rules)), estimator_weights(fitted)
    return Stage(
        name="estimator",
        objective=EstimatorLoss(fitted.estimator_config),
        weights=weights,
        context=take(context.stats(0 * rules[:1]), np.array(0)),
        rows=np.arange(len(rules)),
        batch=lambda numbers: take(counted, numbers),
        finish=lambda params: draft.with_model(estimator=jax.device_get(weights | params)),
    )
