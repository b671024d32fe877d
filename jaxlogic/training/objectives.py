"""The loss of each stage. Each is a hashable `Objective` that holds only the networks' shapes."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxlogic.functional import Priors, RuleStats, rule_cost, rule_stats
from jaxlogic.functional.priors import consequent, form_cost, pseudo_counts, record_cost
from jaxlogic.functional.sampler import straight_through
from jaxlogic.inference.candidates import Candidates, SelectionContext, find_candidates
from jaxlogic.inference.decoding import Draw, RuleDecoder
from jaxlogic.inference.selectors import EncodedRows
from jaxlogic.nn import EstimatorConfig, GeneratorConfig
from jaxlogic.nn.backbone_network import BackboneConfig
from jaxlogic.nn.layers import to_belief
from jaxlogic.nn.weights import (
    NetworkConfig,
    Weights,
    WeightSpec,
    assemble,
    layout,
    prefixed,
    under,
)
from jaxlogic.training.trainer import StepMetrics

# The cost of each factor of e by which a draw falls short of the minimum support.
SUPPORT_PENALTY = 0.1
# Contenders whose costs differ by less than about this are taught alike.
COST_RESOLUTION = 0.002
Loss = tuple[Float[Array, ""], StepMetrics]


def label_loss(logits: Float[Array, "rows outputs"], targets: Array) -> Float[Array, ""]:
    """The mean cross-entropy, or half the mean squared error."""
    if logits.shape[1] == 1:
        return optax.losses.l2_loss(logits[:, 0], targets).mean()
    return optax.losses.softmax_cross_entropy(
        logits, jax.nn.one_hot(targets, logits.shape[1])
    ).mean()


def prediction_loss(predictions: np.ndarray, targets: np.ndarray) -> float:
    """The mean log loss of `[rows, classes]` probabilities, or the mean squared error."""
    if predictions.shape[1] == 1:
        return float(np.square(predictions[:, 0] - targets).mean())
    return float(-np.log(np.maximum(predictions[np.arange(len(targets)), targets], 1e-12)).mean())


def _specs(**networks: NetworkConfig) -> dict[str, WeightSpec]:
    return {
        name: spec
        for prefix, config in networks.items()
        for name, spec in prefixed(prefix, layout(config).specs).items()
    }


@dataclass(frozen=True)
class LabelLoss:
    """The loss of the backbone's own output, on a batch of its inputs and their targets."""

    backbone: BackboneConfig

    @property
    def specs(self) -> dict[str, WeightSpec]:
        return layout(self.backbone).specs

    def __call__(self, weights: Weights, key: PRNGKeyArray, batch: PyTree, context: None) -> Loss:
        inputs, targets = batch
        return label_loss(assemble(self.backbone, weights)(inputs, key)[1], targets), {}


@dataclass(frozen=True)
class EstimatorLoss:
    """The uncertainty-weighted loss, on a batch of rules and their exact statistics."""

    estimator: EstimatorConfig

    @property
    def specs(self) -> dict[str, WeightSpec]:
        return layout(self.estimator).specs

    def __call__(self, weights: Weights, key: PRNGKeyArray, batch: PyTree, base: RuleStats) -> Loss:
        (rules, exact), estimator = batch, assemble(self.estimator, weights)
        estimates = jax.vmap(estimator)(estimator.embed()[rules])
        losses = jax.vmap(estimator.loss, in_axes=(0, 0, None))(estimates, exact, base)
        return losses.mean(), estimator.uncertainties()


class GeneratorContext(NamedTuple):
    """What every step of a generator's stage reads.

    Attributes:
        selection: The table and the priors.
        base: The statistics of the empty rule.
        temperature: Of the Gumbel-softmax gradient.
        imitation: The weight of what is taught, beside the cost of the draws.
    """

    selection: SelectionContext
    base: RuleStats
    temperature: Float[Array, ""]
    imitation: Float[Array, ""]


@dataclass(frozen=True, kw_only=True)
class GeneratorLoss:
    """The loss of the imitation and Gumbel stages, on rows that each have a taught rule or -1s.

    A taught row pays the cross-entropy of its rule. Any other row draws a rule and pays its cost:
    exact counts forward, and the estimator's gradient backward. That gradient is only a tangent,
    so at each step the draw's runners-up are also counted in the winner's place, and the cheapest
    is taught as the search's rule would be.

    The estimator learns from every rule. It gets no gradient from the cost, or it would learn to
    flatter the generator.
    """

    generator: GeneratorConfig
    estimator: EstimatorConfig
    samples: int
    contenders: int
    max_candidates: int | None

    @property
    def specs(self) -> dict[str, WeightSpec]:
        return _specs(generator=self.generator, estimator=self.estimator)

    def _lesson(
        self,
        selection: SelectionContext,
        base: RuleStats,
        belief: Array,
        candidates: Candidates,
        draw: Draw,
    ) -> tuple[Float[Array, "length candidates"], RuleStats]:
        """For each step, the share of each contender in what to teach; and the draw's statistics."""
        length, choices = draw.log_p.shape
        picks, is_open = draw.contenders(min(self.contenders, choices))
        swapped = jnp.where(
            jnp.eye(length, dtype=bool)[:, None], picks[..., None], draw.picks[None, None]
        )
        rules = candidates.to_atoms(swapped).reshape(-1, length)
        stats = rule_stats(selection.table, rules)
        costs = jax.vmap(rule_cost, (None, None, 0, 0, None))(
            selection.priors, belief, rules, stats, base
        )
        # Where no contender has enough support, all are alike, and nothing is learned.
        costs = jnp.minimum(costs, 1e3).reshape(picks.shape)
        shares = jax.nn.softmax(-costs / COST_RESOLUTION, where=is_open)
        lesson = (shares[..., None] * jax.nn.one_hot(picks, choices)).sum(axis=1)
        return lesson, jax.tree.map(lambda field: field[0], stats)

    def __call__(
        self, weights: Weights, key: PRNGKeyArray, batch: PyTree, context: GeneratorContext
    ) -> Loss:
        selection, priors, base = context.selection, context.selection.priors, context.base
        generator = assemble(self.generator, under("generator", weights))
        learner = assemble(self.estimator, under("estimator", weights))
        judge = assemble(self.estimator, jax.lax.stop_gradient(under("estimator", weights)))
        embeddings, learner_embeddings = generator.embed(), learner.embed()

        def losses(key: PRNGKeyArray, row: EncodedRows, taught: Array) -> StepMetrics:
            truth, z, belief = map(jnp.asarray, row)
            candidates = find_candidates(selection, truth, self.max_candidates, belief)
            decoder = RuleDecoder.begin(generator, embeddings, selection, candidates, z, belief)
            is_taught = taught[0] >= 0
            draw = decoder.sample(
                key, context.temperature, jnp.where(is_taught, candidates.to_picks(taught), -1)
            )
            lesson, exact = self._lesson(selection, base, belief, candidates, draw)

            judged = jax.lax.stop_gradient(candidates.gather(learner_embeddings))
            estimate = judge(draw.one_hots @ judged)
            stats = jax.tree.map(straight_through, exact, estimate.to_stats(base))
            cost = record_cost(priors, belief, stats, base)
            cost += _drawn_form_cost(priors, belief, stats, draw.one_hots, candidates)
            lack = straight_through(
                jnp.log(priors.min_support / (exact.support + 0.5)), -estimate.log_coverage
            )
            cost += SUPPORT_PENALTY * jnp.where(exact.support < priors.min_support, lack, 0)
            guess = learner(learner_embeddings[candidates.to_atoms(draw.picks)])
            teaches = is_taught | (self.contenders > 1)
            return {
                "cost": cost,
                "imitation_loss": jnp.where(teaches, -(lesson * draw.log_p).sum(), 0),
                "estimator_loss": learner.loss(guess, exact, base),
            }

        rows, rules = jax.tree.map(lambda array: jnp.repeat(array, self.samples, axis=0), batch)
        means = jax.tree.map(
            jnp.mean, jax.vmap(losses)(jax.random.split(key, len(rules)), rows, rules)
        )
        loss = means["cost"] + context.imitation * means["imitation_loss"] + means["estimator_loss"]
        return loss, means | learner.uncertainties()


@dataclass(frozen=True, kw_only=True)
class LikelihoodLoss:
    """The paper's loss, `-log mean_s exp(-L_b(a_s)) p(y | a_s)`, through the frozen estimator.

    The backbone goes on learning. Its head follows `z` without a say in it, so that the backbone's
    own beliefs stay meaningful.
    """

    backbone: BackboneConfig
    generator: GeneratorConfig
    estimator: EstimatorConfig
    samples: int
    max_candidates: int | None
    learns_beta: bool

    @property
    def specs(self) -> dict[str, WeightSpec]:
        frozen = {
            name: spec._replace(group=None)
            for name, spec in _specs(estimator=self.estimator).items()
        }
        beta = WeightSpec((), "dense" if self.learns_beta else None)
        return (
            _specs(generator=self.generator, backbone=self.backbone) | frozen | {"log_beta": beta}
        )

    def __call__(
        self, weights: Weights, key: PRNGKeyArray, batch: PyTree, context: GeneratorContext
    ) -> Loss:
        selection = context.selection
        backbone = assemble(self.backbone, under("backbone", weights))
        generator = assemble(self.generator, under("generator", weights))
        estimator = assemble(self.estimator, under("estimator", weights))
        embeddings, judged = generator.embed(), estimator.embed()
        base, beta = context.base, jnp.exp(weights["log_beta"])

        def loss(key: PRNGKeyArray, truth: Array, z: Array, belief: Array, target: Array) -> Array:
            candidates = find_candidates(selection, truth, self.max_candidates, belief)
            decoder = RuleDecoder.begin(generator, embeddings, selection, candidates, z, belief)

            def draw(key: PRNGKeyArray) -> Array:
                one_hots = decoder.sample(key, context.temperature).one_hots
                stats = estimator(one_hots @ candidates.gather(judged)).to_stats(base)
                guess = consequent(stats, pseudo_counts(beta, selection.priors.base_rates))
                fit = jnp.log(guess[target]) if guess.size > 1 else -jnp.square(guess[0] - target)
                return fit - _drawn_form_cost(selection.priors, belief, stats, one_hots, candidates)

            draws = jax.vmap(draw)(jax.random.split(key, self.samples))
            return jnp.log(self.samples) - jax.nn.logsumexp(draws)

        dropout_key, draw_key = jax.random.split(key)
        z, _ = backbone(batch.inputs, dropout_key)
        logits = backbone.head(jax.lax.stop_gradient(z))
        beliefs = jax.lax.stop_gradient(to_belief(logits))
        keys = jax.random.split(draw_key, len(z))
        rules_loss = jax.vmap(loss)(keys, batch.truth, z, beliefs, batch.targets).mean()
        metrics = {"rules_loss": rules_loss, "beta": beta, **estimator.uncertainties()}
        return rules_loss + label_loss(logits, batch.targets), metrics


def _drawn_form_cost(
    priors: Priors, belief: Array, stats: RuleStats, one_hots: Array, candidates: Candidates
) -> Array:
    """`form_cost` of a drawn rule, with a gradient for the draws."""

    def total(values: Array) -> Array:
        return (one_hots @ candidates.gather(values).astype(jnp.float32).at[0].set(0)).sum(axis=0)

    assert priors.atom_sizes is not None
    return form_cost(priors, belief, stats, total(priors.atom_sizes), total)
