"""Fitting the consequent estimator on sampled rules with their exact counts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.config import EstimatorSettings, Settings
from jaxlogic.errors import InputError
from jaxlogic.functional import RuleStats
from jaxlogic.nn.blueprint import Weights, assemble, initial_weights, layout
from jaxlogic.nn.estimator import EstimatorBlueprint
from jaxlogic.selection.candidates import Arena
from jaxlogic.selection.census import distinct_rules
from jaxlogic.training.calibration import count_rules
from jaxlogic.training.epoch import Pace
from jaxlogic.training.loop import Trainer, shuffled


@dataclass(frozen=True)
class EstimatorLoss:
    """The uncertainty-weighted loss on a batch of counted rules."""

    blueprint: EstimatorBlueprint

    @property
    def trainable(self) -> frozenset[str]:
        return layout(self.blueprint).trainable

    def __call__(self, weights: Weights, key: jax.Array, batch: Any, base: RuleStats) -> jax.Array:
        rules, exact = batch
        estimator = assemble(self.blueprint, weights)
        estimates = jax.vmap(estimator)(estimator.embed()[rules])
        return jax.vmap(estimator.loss, in_axes=(0, 0, None))(estimates, exact, base).mean()


def estimator_blueprint(
    settings: Settings, vectors: np.ndarray, outputs: int
) -> EstimatorBlueprint:
    """The estimator over atoms with these vectors."""
    own, learns_leak = settings.estimator, settings.generator.objective == "cost"
    atoms, features = vectors.shape
    return EstimatorBlueprint(
        atoms, features, outputs, own.width, own.kind, own.depth, own.heads, learns_leak
    )


def draw_rules(
    rng: np.random.Generator, truth: np.ndarray, arena: Arena, lengths: np.ndarray, padded: int
) -> np.ndarray:
    """Draws a rule of each given length from the atoms that hold on a random row.

    Such a rule covers at least that row. It comes out shorter where too few atoms hold or fit.
    """
    usable, sizes = np.asarray(arena.usable), np.asarray(arena.priors.atom_sizes)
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
    rng: np.random.Generator, truth: np.ndarray, arena: Arena, own: EstimatorSettings, padded: int
) -> np.ndarray:
    """The paper's sample: for each length, rules within the coverage bounds, as many for each class.

    A rule belongs to its commonest class, or to its side of the mean target. Where a class has
    too few rules of a length, they repeat.
    """
    total = float(count_rules(arena, np.zeros((1, padded), np.int32)).rows[0])
    fewest, most = min(own.min_rows, total / 20), own.max_share * total
    sample = []
    for length in range(1, padded + 1):
        lengths = np.full(8 * own.rules_per_length, length)
        rules, _ = distinct_rules(draw_rules(rng, truth, arena, lengths, padded))
        stats = count_rules(arena, rules)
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


def fit_estimator(
    trainer: Trainer,
    vectors: np.ndarray,
    arena: Arena,
    truth: np.ndarray,
    taught: np.ndarray | None,
) -> Weights:
    """Fits a new estimator to the counts of sampled rules, and of any that the search found."""
    settings, rng = trainer.settings, trainer.rng("rules")
    own, length = settings.estimator, settings.max_length
    if own.sampling == "balanced":
        rules = balanced_rules(rng, truth, arena, own, length)
    else:
        lengths = np.repeat(np.arange(1, length + 1), min(own.rules_per_length, len(truth)))
        rules = draw_rules(rng, truth, arena, lengths, length)
    rules = rules if taught is None else np.vstack([rules, taught])
    counted = rules, count_rules(arena, rules)
    base = jax.tree.map(lambda field: field[0], count_rules(arena, rules[:1] * 0))
    shape = trainer.epoch_shape(len(rules), own.batch_size)

    def batches(rng: np.random.Generator) -> Iterator[Any]:
        picked = shuffled(rng, np.arange(len(rules)), shape)
        yield jax.tree.map(lambda field: field[picked], counted)

    blueprint = estimator_blueprint(settings, vectors, len(base.outcome))
    weights = initial_weights(blueprint, trainer.rng("estimator")) | {"embed/vectors": vectors}
    pace = Pace(own.learning_rate, decay_steps=own.epochs * shape[0])
    objective = EstimatorLoss(blueprint)
    return trainer.train(
        "estimator", objective, weights, batches, pace, own.epochs, context=base
    ).weights
