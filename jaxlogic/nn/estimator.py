"""The consequent estimator: a differentiable guess at a rule's record from its atoms."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxlogic.deviances import SQUARED_ERROR, Deviance
from jaxlogic.functional import RuleStats, uncertainty_weighted_loss
from jaxlogic.functional.sampler import straight_through
from jaxlogic.functional.statistics import TINY
from jaxlogic.nn.layers import AtomEmbedding, Perceptron, to_belief
from jaxlogic.nn.transformer import LayerConfig, TransformerStack

TASKS = ("outcome", "coverage", "leak")


@dataclass(frozen=True, kw_only=True)
class EstimatorConfig:
    """The shape of a `ConsequentEstimator`.

    Attributes:
        atoms: The atoms, atom 0 included.
        features: The size of each atom's fixed vector.
        outputs: The classes; 1 in regression.
        width: The size of the atoms' embeddings.
        kind: The kind of network that reads the embeddings.
        depth: The Transformer's layers.
        heads: Its attention heads.
        learns_leak: Whether the leak is a third task, beside the outcome and the coverage.
        deviance: The loss of a numeric target. Amounts are estimated as logarithms.
        has_constants: Whether it keeps the atoms' vectors. If not, `embed` is given them.
    """

    atoms: int
    features: int
    outputs: int
    width: int = 32
    kind: Literal["perceptron", "transformer"] = "perceptron"
    depth: int = 6
    heads: int = 8
    learns_leak: bool = True
    deviance: Deviance = SQUARED_ERROR
    has_constants: bool = True

    def build(self, rngs: nnx.Rngs) -> "ConsequentEstimator":
        """Makes the module."""
        return ConsequentEstimator(self, rngs)


class Estimate(NamedTuple):
    """One rule's class shares or mean target, share of the rows, and share of the base leak."""

    outcome: Float[Array, "*rules outputs"]
    log_coverage: Float[Array, " *rules"]
    leak_share: Float[Array, " *rules"]

    def to_stats(self, base: RuleStats) -> RuleStats:
        """The estimate on the scale of exact statistics, given those of the empty rule."""
        share = jnp.exp(self.log_coverage)
        return RuleStats(
            support=share * base.support,
            rows=share * base.rows,
            outcome=self.outcome,
            leak=self.leak_share * base.leak,
            votes=self.outcome,  # Votes are not estimated. The class shares are a proxy for them.
        )

    def lend_gradient(self, exact: RuleStats, base: RuleStats) -> RuleStats:
        """A rule's `exact` statistics, with the gradient of this estimate.

        The counts take the gradient of the estimate's logarithm, and so change by the same factor as it
        does. A rule of two rows can be estimated at thousands, and a change of that many rows in so
        small a count would make the gradient explode.
        """
        factor = jnp.exp(straight_through(jnp.zeros(()), self.log_coverage))
        stats = jax.tree.map(straight_through, exact, self.to_stats(base))
        return stats._replace(support=factor * exact.support, rows=factor * exact.rows)


def _softplus(value: Array) -> Array:
    """As `jax.nn.softplus`, whose `log1p` would take a fifth of a training step's compiling on a CPU."""
    return (value + abs(value)) / 2 + jnp.log(1 + jnp.exp(-abs(value)))


class ConsequentEstimator(nnx.Module):
    """A perceptron on the sum of a rule's atom embeddings, or a mean-pooled Transformer on them.

    `embed()` gives the embeddings of all atoms. The other methods take one rule, so `vmap` them.
    """

    def __init__(self, config: EstimatorConfig, rngs: nnx.Rngs) -> None:
        self.config, width = config, config.width
        self.embed = AtomEmbedding(config.atoms, config.features, width, rngs, config.has_constants)
        if config.kind == "transformer":
            layer = LayerConfig(width=width, heads=config.heads, inner=4 * width, epsilon=1e-5)
            self.stack = TransformerStack(layer, config.depth, rngs)
        else:
            self.body = Perceptron(width, 2 * width, 2, 0, rngs)
            width *= 2
        self.head = nnx.Linear(width, config.outputs + 2, rngs=rngs)
        self.log_sigmas = nnx.Param(jnp.zeros(3 if config.learns_leak else 2))

    def __call__(self, embedded: Float[Array, "length width"]) -> Estimate:
        """Estimates one rule's record from its atoms' embeddings."""
        if self.config.kind == "transformer":
            pooled = self.stack(embedded, jnp.ones(len(embedded), bool), None).mean(axis=0)
        else:
            pooled = self.body(embedded.sum(axis=0))
        out = self.head(pooled)
        outcome = to_belief(out[2:], self.config.deviance)
        return Estimate(outcome, -_softplus(-out[0]), _softplus(out[1]))

    def loss(self, estimate: Estimate, exact: RuleStats, base: RuleStats) -> Float[Array, ""]:
        """The uncertainty-weighted loss of one rule, given its counts and the empty rule's."""
        outcome = jnp.sqrt(self.config.deviance(exact.outcome, estimate.outcome).mean() + TINY)
        coverage = estimate.log_coverage - jnp.log(jnp.maximum(exact.rows, 1) / base.rows)
        leak = estimate.leak_share - exact.leak / jnp.maximum(base.leak, 1e-6)
        has_rows = exact.support > 0  # A rule without rows has a coverage, but no outcome or leak.
        errors = jnp.stack(
            [jnp.where(has_rows, outcome, 0), coverage, jnp.where(has_rows, leak, 0)]
        )
        log_sigmas = self.log_sigmas[...]
        return uncertainty_weighted_loss(errors[: len(log_sigmas)], log_sigmas)

    def uncertainties(self) -> dict[str, Float[Array, ""]]:
        """Each task's learned sigma, which tends to the root mean square of its errors."""
        sigmas = jnp.exp(self.log_sigmas[...])
        return {f"sigma_{task}": sigma for task, sigma in zip(TASKS, sigmas, strict=False)}
