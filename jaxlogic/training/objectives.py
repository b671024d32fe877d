"""The loss of each stage. Each is a hashable `Objective` that holds only the networks' shapes."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxlogic.functional import Priors, RuleStats, rule_stats
from jaxlogic.functional.priors import consequent, form_cost, record_cost
from jaxlogic.functional.sampler import straight_through
from jaxlogic.functional.statistics import empty_rule_stats
from jaxlogic.inference.candidates import Candidates, SelectionContext, find_candidates
from jaxlogic.inference.decoding import RuleDecoder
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
        temperature: Of the Gumbel-softmax gradient.
        imitation: The weight of the teacher's rules beside the cost of the draws.
    """

    selection: SelectionContext
    temperature: Float[Array, ""]
    imitation: Float[Array, ""]


@dataclass(frozen=True, kw_only=True)
class ImitationLoss:
    """Cross-entropy on the rules that the search found."""

    generator: GeneratorConfig
    max_candidates: int | None

    @property
    def specs(self) -> dict[str, WeightSpec]:
        return layout(self.generator).specs

    def __call__(
        self, weights: Weights, key: PRNGKeyArray, batch: PyTree, context: SelectionContext
    ) -> Loss:
        generator = assemble(self.generator, weights)
        embeddings = generator.embed()

        def loss(row: EncodedRows, rule: Int[Array, " length"]) -> Array:
            truth, z, belief = map(jnp.asarray, row)
            candidates = find_candidates(context, truth, self.max_candidates)
            decoder = RuleDecoder.begin(generator, embeddings, context, candidates, z, belief)
            return -decoder.log_probability(candidates.to_picks(rule))

        rows, rules = batch
        return jax.vmap(loss)(rows, rules).mean(), {}


@dataclass(frozen=True, kw_only=True)
class GumbelLoss:
    """The cost of a sampled rule: exact counts forward, the estimator's gradient backward.

    The estimator goes on learning from the drawn rules. It gets no gradient from the cost, or it
    would learn to flatter the generator. Where there is a teacher, a little imitation stays in
    the loss: on the cost alone the generator narrows to one rule, and its beam gets worse.
    """

    generator: GeneratorConfig
    estimator: EstimatorConfig
    samples: int
    max_candidates: int | None

    @property
    def specs(self) -> dict[str, WeightSpec]:
        return _specs(generator=self.generator, estimator=self.estimator)

    def __call__(
        self, weights: Weights, key: PRNGKeyArray, batch: PyTree, context: GeneratorContext
    ) -> Loss:
        selection = context.selection
        priors, base = selection.priors, empty_rule_stats(selection.table)
        generator = assemble(self.generator, under("generator", weights))
        learner = assemble(self.estimator, under("estimator", weights))
        judge = assemble(self.estimator, jax.lax.stop_gradient(under("estimator", weights)))
        embeddings, learner_embeddings = generator.embed(), learner.embed()

        def draw(
            key: PRNGKeyArray, decoder: RuleDecoder, candidates: Candidates, belief: Array
        ) -> tuple[Array, Array]:
            picks, one_hots = decoder.sample(key, context.temperature)
            rule = candidates.to_atoms(picks)
            exact = rule_stats(selection.table, rule)
            estimate = judge(
                one_hots @ candidates.gather(jax.lax.stop_gradient(learner_embeddings))
            )
            stats = jax.tree.map(straight_through, exact, estimate.to_stats(base))
            cost = record_cost(priors, belief, stats, base)
            cost += _drawn_form_cost(priors, belief, stats, one_hots, candidates)
            lack = straight_through(
                jnp.log(priors.min_support / (exact.support + 0.5)), -estimate.log_coverage
            )
            cost += SUPPORT_PENALTY * jnp.where(exact.support < priors.min_support, lack, 0)
            return cost, learner.loss(learner(learner_embeddings[rule]), exact, base)

        def losses(key: PRNGKeyArray, row: EncodedRows, taught: Array | None) -> StepMetrics:
            truth, z, belief = map(jnp.asarray, row)
            candidates = find_candidates(selection, truth, self.max_candidates)
            decoder = RuleDecoder.begin(generator, embeddings, selection, candidates, z, belief)
            keys = jax.random.split(key, self.samples)
            cost, fit = jax.vmap(lambda key: draw(key, decoder, candidates, belief))(keys)
            miss = (
                jnp.zeros(())
                if taught is None
                else -decoder.log_probability(candidates.to_picks(taught))
            )
            return {"cost": cost, "estimator_loss": fit, "imitation_loss": miss}

        rows, rules = batch
        means = jax.tree.map(
            jnp.mean, jax.vmap(losses)(jax.random.split(key, len(rows.truth)), rows, rules)
        )
        loss = means["cost"] + means["estimator_loss"] + context.imitation * means["imitation_loss"]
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
        base, beta = empty_rule_stats(selection.table), jnp.exp(weights["log_beta"])

        def loss(key: PRNGKeyArray, truth: Array, z: Array, belief: Array, target: Array) -> Array:
            candidates = find_candidates(selection, truth, self.max_candidates)
            decoder = RuleDecoder.begin(generator, embeddings, selection, candidates, z, belief)

            def draw(key: PRNGKeyArray) -> Array:
                _, one_hots = decoder.sample(key, context.temperature)
                stats = estimator(one_hots @ candidates.gather(judged)).to_stats(base)
                guess = consequent(stats, beta)
                fit = jnp.log(guess[target]) if guess.size > 1 else -jnp.square(guess[0] - target)
                return fit - _drawn_form_cost(selection.priors, belief, stats, one_hots, candidates)

            draws = jax.vmap(draw)(jax.random.split(key, self.samples))
            return jnp.log(self.samples) - jax.nn.logsumexp(draws)

        dropout_key, draw_key = jax.random.split(key)
        z, _ = backbone(batch.inputs, dropout_key)
        logits = backbone.head(jax.lax.stop_gradient(z))
        beliefs, keys = jax.lax.stop_gradient(to_belief(logits)), jax.random.split(draw_key, len(z))
        rules_loss = jax.vmap(loss)(keys, batch.truth, z, beliefs, batch.targets).mean()
        metrics = {"rules_loss": rules_loss, "beta": beta, **estimator.uncertainties()}
        return rules_loss + label_loss(logits, batch.targets), metrics


def _drawn_form_cost(
    priors: Priors, belief: Array, stats: RuleStats, one_hots: Array, candidates: Candidates
) -> Array:
    """`form_cost` of a drawn rule, with a gradient for the draws."""

    def total(values: Array) -> Array:
        return one_hots[:, 1:].sum(axis=0) @ candidates.gather(values)[1:].astype(jnp.float32)

    assert priors.atom_sizes is not None
    return form_cost(priors, belief, stats, total(priors.atom_sizes), total)
