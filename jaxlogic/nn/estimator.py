"""The consequent estimator: a differentiable guess at a rule's record from its atoms."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from jaxlogic.functional import RuleStats, uncertainty_weighted_loss
from jaxlogic.functional.statistics import TINY
from jaxlogic.nn.backbone import to_belief
from jaxlogic.nn.embedding import AtomEmbedding
from jaxlogic.nn.table import Perceptron


class Estimate(NamedTuple):
    """One rule's class shares or mean target, share of the rows, and share of the base leak."""

    outcome: jax.Array
    log_coverage: jax.Array
    leak_share: jax.Array

    def to_stats(self, base: RuleStats) -> RuleStats:
        """The estimate on the scale of exact statistics."""
        share = jnp.exp(self.log_coverage)
        leak = self.leak_share * base.leak
        # The votes are not estimated, but they rise and fall with the class shares.
        return RuleStats(share * base.support, share * base.rows, self.outcome, leak, self.outcome)


class Estimator(nnx.Module):
    """A perceptron on the sum of a rule's atom embeddings."""

    def __init__(self, blueprint: "EstimatorBlueprint", rngs: nnx.Rngs) -> None:
        width = blueprint.width
        self.embed = AtomEmbedding(blueprint.atoms, blueprint.features, width, rngs)
        self.body = Perceptron(width, 2 * width, 2, 0.0, rngs)
        self.head = nnx.Linear(2 * width, blueprint.outputs + 2, rngs=rngs)
        self.log_sigmas = nnx.Param(jnp.zeros(3))

    def __call__(self, embedded: jax.Array) -> Estimate:
        """Estimates one rule's record from its atoms' embeddings, `[length, width]`."""
        out = self.head(self.body(embedded.sum(axis=0), None))
        return Estimate(to_belief(out[2:]), jax.nn.log_sigmoid(out[0]), jax.nn.softplus(out[1]))

    def loss(self, estimate: Estimate, exact: RuleStats, base: RuleStats) -> jax.Array:
        """The uncertainty-weighted loss of one rule, over outcome, coverage and leak."""
        known = exact.support > 0  # A rule without rows has a coverage, but no outcome or leak.
        errors = [
            known * jnp.sqrt(jnp.square(estimate.outcome - exact.outcome).mean() + TINY),
            estimate.log_coverage - jnp.log(jnp.maximum(exact.rows, 1) / base.rows),
            known * (estimate.leak_share - exact.leak / jnp.maximum(base.leak, 1e-6)),
        ]
        return uncertainty_weighted_loss(jnp.stack(errors), self.log_sigmas[...])


@dataclass(frozen=True)
class EstimatorBlueprint:
    """The shape of an `Estimator`."""

    atoms: int
    features: int
    outputs: int
    width: int

    def build(self, rngs: nnx.Rngs) -> Estimator:
        return Estimator(self, rngs)
