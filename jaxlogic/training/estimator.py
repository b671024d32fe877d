"""Fitting the consequent estimator on sampled rules with their exact counts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.config import EstimatorSettings
from jaxlogic.functional import RuleStats
from jaxlogic.nn.blueprint import Weights, assemble, initial_weights, layout
from jaxlogic.nn.estimator import EstimatorBlueprint
from jaxlogic.selection.candidates import Arena
from jaxlogic.training.calibration import count_rules
from jaxlogic.training.loop import Pace, Trainer, epoch_shape, shuffled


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


def draw_rules(
    rng: np.random.Generator,
    truth: np.ndarray,
    usable: np.ndarray,
    lengths: np.ndarray,
    padded: int,
) -> np.ndarray:
    """Draws a rule of each given length from the atoms that hold on a random row.

    Such a rule covers at least that row. It comes out shorter where too few atoms hold.
    """
    rules = np.zeros((len(lengths), padded), np.int32)
    step = bits.chunk_rows(8 * len(usable))
    for start in range(0, len(rules), step):
        chunk = rules[start : start + step]
        rows, atoms = np.nonzero(
            bits.unpack(truth[rng.integers(len(truth), size=len(chunk))]) & usable
        )
        counts = np.bincount(rows, minlength=len(chunk))
        places = (rng.random(chunk.shape) * counts[:, None]).astype(int) + (
            counts.cumsum() - counts
        )[:, None]
        chunk[:] = np.append(atoms, 0)[np.where(counts[:, None] > 0, places, -1)]
    rules[np.arange(padded) >= lengths[:, None]] = 0
    repeated = np.tril(rules[:, :, None] == rules[:, None, :], -1).any(axis=2)
    return np.where(repeated, 0, rules)


def fit_estimator(
    trainer: Trainer,
    blueprint: EstimatorBlueprint,
    vectors: np.ndarray,
    arena: Arena,
    rules: np.ndarray,
    settings: EstimatorSettings,
) -> Weights:
    """Counts the rules, and fits a new estimator to them."""
    counted = rules, count_rules(arena, rules)
    base = jax.tree.map(lambda field: field[0], count_rules(arena, rules[:1] * 0))
    shape = epoch_shape(len(rules), settings.batch_size)

    def batches(rng: np.random.Generator) -> Iterator[Any]:
        picked = shuffled(rng, np.arange(len(rules)), shape)
        yield jax.tree.map(lambda field: field[picked], counted)

    weights = initial_weights(blueprint, trainer.rng("estimator")) | {"embed/vectors": vectors}
    pace = Pace(settings.learning_rate, decay_steps=settings.epochs * shape[0])
    objective = EstimatorLoss(blueprint)
    return trainer.train(
        "estimator", objective, weights, batches, pace, settings.epochs, context=base
    ).weights
