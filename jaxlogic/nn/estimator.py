"""The consequent estimator: a differentiable guess at a rule's record from its atoms."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from jaxlogic.functional import RuleStats, uncertainty_weighted_loss
from jaxlogic.functional.statistics import TINY
from jaxlogic.nn.backbone import to_belief
from jaxlogic.nn.bert import LayerShape, TransformerStack
from jaxlogic.nn.blueprint import Weights, assemble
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
    """A perceptron on the sum of a rule's atom embeddings, or a mean-pooled Transformer on them."""

    def __init__(self, blueprint: "EstimatorBlueprint", rngs: nnx.Rngs) -> None:
        self.blueprint, width = blueprint, blueprint.width
        self.embed = AtomEmbedding(blueprint.atoms, blueprint.features, width, rngs)
        if blueprint.kind == "transformer":
            shape = LayerShape(width, blueprint.heads, 4 * width, epsilon=1e-5)
            self.stack = TransformerStack(shape, blueprint.depth, rngs)
        else:
            self.body = Perceptron(width, 2 * width, 2, 0.0, rngs)
            width *= 2
        self.head = nnx.Linear(width, blueprint.outputs + 2, rngs=rngs)
        self.log_sigmas = nnx.Param(jnp.zeros(2 + blueprint.learns_leak))

    def __call__(self, embedded: jax.Array) -> Estimate:
        """Estimates one rule's record from its atoms' embeddings, `[length, width]`."""
        if self.blueprint.kind == "transformer":
            pooled = self.stack(embedded, jnp.ones(len(embedded), bool), None).mean(axis=0)
        else:
            pooled = self.body(embedded.sum(axis=0), None)
        out = self.head(pooled)
        return Estimate(to_belief(out[2:]), jax.nn.log_sigmoid(out[0]), jax.nn.softplus(out[1]))

    def loss(self, estimate: Estimate, exact: RuleStats, base: RuleStats) -> jax.Array:
        """The uncertainty-weighted loss of one rule, over outcome, coverage and leak."""
        known = exact.support > 0  # A rule without rows has a coverage, but no outcome or leak.
        errors = [
            known * jnp.sqrt(jnp.square(estimate.outcome - exact.outcome).mean() + TINY),
            estimate.log_coverage - jnp.log(jnp.maximum(exact.rows, 1) / base.rows),
            known * (estimate.leak_share - exact.leak / jnp.maximum(base.leak, 1e-6)),
        ]
        return uncertainty_weighted_loss(
            jnp.stack(errors[: 2 + self.blueprint.learns_leak]), self.log_sigmas[...]
        )


@dataclass(frozen=True)
class EstimatorBlueprint:
    """The shape of an `Estimator`."""

    atoms: int
    features: int
    outputs: int
    width: int
    kind: str
    depth: int
    heads: int
    learns_leak: bool

    def build(self, rngs: nnx.Rngs) -> Estimator:
        return Estimator(self, rngs)


@functools.partial(jax.jit, static_argnums=0)
def estimate_block(blueprint: EstimatorBlueprint, weights: Weights, rules: jax.Array) -> Estimate:
    """The estimates of `[rules, length]` rules."""
    estimator = assemble(blueprint, weights)
    return jax.vmap(estimator)(estimator.embed()[rules])
