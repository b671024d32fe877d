"""Fitting the consequent estimator on sampled rules with their exact counts."""

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.config import EstimatorSettings
from jaxlogic.data.training_set import named_rng
from jaxlogic.errors import InputError
from jaxlogic.inference.candidates import SelectionContext
from jaxlogic.inference.counter import distinct_rules
from jaxlogic.inference.selectors import count_rules
from jaxlogic.runtime.blocks import take
from jaxlogic.training.calibration import empty_rule
from jaxlogic.training.draft import Draft
from jaxlogic.training.objectives import EstimatorLoss
from jaxlogic.training.schedule import shuffled
from jaxlogic.training.trainer import Stage


def draw_rules(
    rng: np.random.Generator,
    truth: np.ndarray,
    context: SelectionContext,
    lengths: np.ndarray,
    padded: int,
) -> np.ndarray:
    """Draws a rule of each given length from the atoms that hold on a random row.

    Such a rule covers at least that row. It comes out shorter where too few atoms hold or fit.
    """
    usable = np.asarray(context.usable)
    sizes = np.asarray(context.priors.atom_sizes)
    rules = np.zeros((len(lengths), padded), np.int32)
    step = bits.chunk_rows(8 * len(usable))
    for start in range(0, len(rules), step):
        chunk = rules[start : start + step]
        holds = bits.unpack(truth[rng.integers(len(truth), size=len(chunk))]) & usable
        rows, atoms = np.nonzero(holds)
        counts = np.bincount(rows, minlength=len(chunk))[:, None]
        places = (rng.random(chunk.shape) * counts).astype(int) + counts.cumsum(axis=0) - counts
        chunk[:] = np.append(atoms, 0)[np.where(counts > 0, places, -1)]
    rules[(np.arange(padded) >= lengths[:, None]) | (sizes[rules].cumsum(axis=1) > padded)] = 0
    repeated = np.tril(rules[:, :, None] == rules[:, None, :], -1).any(axis=2)
    return np.where(repeated, 0, rules)


def balanced_rules(
    rng: np.random.Generator,
    truth: np.ndarray,
    context: SelectionContext,
    own: EstimatorSettings,
    padded: int,
) -> np.ndarray:
    """The paper's sample: for each length, rules within the coverage bounds, as many for each class.

    A rule belongs to its commonest class, or to its side of the mean target. Where a class has
    too few rules of a length, they repeat.
    """
    total = float(empty_rule(context, padded).rows)
    fewest, most = min(own.min_rows, total / 20), own.max_share * total
    sample = []
    for length in range(1, padded + 1):
        lengths = np.full(8 * own.rules_per_length, length)
        rules, _ = distinct_rules(draw_rules(rng, truth, context, lengths, padded))
        stats = count_rules(context, rules)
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
            sample.append(rules[shuffled(rng, group, (-(-own.rules_per_length // len(groups)),))])
    if not sample:
        raise InputError(
            f"No rule covers between {fewest:,.0f} and {most:,.0f} rows, so the estimator has nothing "
            "to learn from. Lower estimator.min_rows, or add columns that vary."
        )
    return np.vstack(sample)


def estimator_stage(draft: Draft) -> Stage[Draft]:
    """The consequent estimator learns the counts of sampled rules, and of any that the search found."""
    (predictor, encoded), settings = draft.indexed(), draft.settings
    own, length, context = settings.estimator, settings.max_length, predictor.context
    rng, truth = named_rng(settings.random_state, "rules"), encoded.truth
    if own.sampling == "balanced":
        rules = balanced_rules(rng, truth, context, own, length)
    else:
        lengths = np.repeat(np.arange(1, length + 1), min(own.rules_per_length, len(truth)))
        rules = draw_rules(rng, truth, context, lengths, length)
    rules = rules if draft.taught is None else np.vstack([rules, draft.taught])
    counted = rules, count_rules(context, rules)
    weights = predictor.fitted.estimator or {"embed/vectors": predictor.fitted.relevance.vectors}
    return Stage(
        name="estimator",
        objective=EstimatorLoss(predictor.fitted.estimator_config),
        weights=weights,
        context=empty_rule(context, length),
        rows=np.arange(len(rules)),
        batch=lambda rows: take(counted, rows),
        finish=lambda params: draft.with_networks(estimator=weights | params),
    )
