"""The generator's losses: imitating the search, and its Gumbel draws' cost or likelihood."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxlogic.functional import Priors, RuleStats, rule_stats
from jaxlogic.functional.priors import consequent, form_cost, record_cost
from jaxlogic.functional.statistics import empty_rule_stats
from jaxlogic.nn.backbone import BackboneBlueprint, to_belief
from jaxlogic.nn.blueprint import Blueprint, Weights, assemble, layout, under
from jaxlogic.nn.estimator import EstimatorBlueprint
from jaxlogic.nn.generator import GeneratorBlueprint
from jaxlogic.selection.candidates import Arena, Candidates, find_candidates
from jaxlogic.selection.decoding import Walk
from jaxlogic.selection.selectors import Queries
from jaxlogic.training.backbone import label_loss

# The cost of each factor of e by which a draw falls short of the minimum support.
SUPPORT_PENALTY = 0.1


@dataclass(frozen=True)
class TeacherLoss:
    """Cross-entropy on the rules that the search found."""

    generator: GeneratorBlueprint
    max_candidates: int | None

    @property
    def trainable(self) -> frozenset[str]:
        return layout(self.generator).trainable

    def __call__(self, weights: Weights, key: jax.Array, batch: Any, arena: Arena) -> jax.Array:
        generator = assemble(self.generator, weights)
        embeddings = generator.embed()

        def loss(truth: jax.Array, z: jax.Array, belief: jax.Array, rule: jax.Array) -> jax.Array:
            candidates = find_candidates(arena, truth, self.max_candidates)
            walk = Walk.begin(generator, embeddings, arena, candidates, z, belief)
            return -walk.log_probability(candidates.to_picks(rule))

        queries, rules = batch
        return jax.vmap(loss)(queries.truth, queries.z, queries.beliefs, rules).mean()


@dataclass(frozen=True)
class GumbelLoss:
    """The cost of a sampled rule: exact counts forward, the estimator's gradient backward.

    The estimator goes on learning from the drawn rules. It gets no gradient from the cost, or it
    would learn to flatter the generator. Where there is a teacher, a little imitation stays in
    the loss: on the cost alone the generator narrows to one rule, and its beam gets worse.
    """

    generator: GeneratorBlueprint
    estimator: EstimatorBlueprint
    samples: int
    max_candidates: int | None

    @property
    def trainable(self) -> frozenset[str]:
        return _trainable(generator=self.generator, estimator=self.estimator)

    def __call__(self, weights: Weights, key: jax.Array, batch: Any, context: Any) -> jax.Array:
        arena, temperature, imitation = context
        priors, base = arena.priors, empty_rule_stats(arena.table)
        generator = assemble(self.generator, under("generator", weights))
        learner = assemble(self.estimator, under("estimator", weights))
        judge = assemble(self.estimator, jax.lax.stop_gradient(under("estimator", weights)))
        embeddings, learner_embeddings = generator.embed(), learner.embed()

        def draw(key: jax.Array, walk: Walk, candidates: Candidates, belief: jax.Array) -> Any:
            picks, one_hots = walk.sample(key, temperature)
            rule = candidates.to_atoms(picks)
            exact = rule_stats(arena.table, rule)
            estimate = judge(
                one_hots @ candidates.gather(jax.lax.stop_gradient(learner_embeddings))
            )
            stats = jax.tree.map(_straight_through, exact, estimate.to_stats(base))

            cost = record_cost(priors, belief, stats, base)
            cost += _drawn_form_cost(priors, belief, stats, one_hots, candidates)
            lack = _straight_through(
                jnp.log(priors.min_support / (exact.support + 0.5)), -estimate.log_coverage
            )
            cost += SUPPORT_PENALTY * jnp.where(exact.support < priors.min_support, lack, 0)
            return cost + learner.loss(learner(learner_embeddings[rule]), exact, base)

        def loss(key: jax.Array, query: Queries, taught: jax.Array | None) -> jax.Array:
            truth, z, belief = query
            candidates = find_candidates(arena, truth, self.max_candidates)
            walk = Walk.begin(generator, embeddings, arena, candidates, z, belief)
            keys = jax.random.split(key, self.samples)
            cost = jax.vmap(lambda key: draw(key, walk, candidates, belief))(keys).mean()
            if taught is None:
                return cost
            return cost - imitation * walk.log_probability(candidates.to_picks(taught))

        queries, rules = batch
        return jax.vmap(loss)(jax.random.split(key, len(queries.truth)), queries, rules).mean()


@dataclass(frozen=True)
class LikelihoodLoss:
    """The paper's loss, `-log mean_s exp(-L_b(a_s)) p(y | a_s)`, through the frozen estimator.

    The backbone goes on learning. Its head follows `z` without a say in it, so that the backbone's
    own beliefs stay meaningful.
    """

    backbone: BackboneBlueprint
    generator: GeneratorBlueprint
    estimator: EstimatorBlueprint
    samples: int
    max_candidates: int | None
    learns_beta: bool

    @property
    def trainable(self) -> frozenset[str]:
        networks = _trainable(generator=self.generator, backbone=self.backbone)
        return networks | {"log_beta"} if self.learns_beta else networks

    def __call__(self, weights: Weights, key: jax.Array, batch: Any, context: Any) -> jax.Array:
        (arena, temperature), (inputs, truths, targets) = context, batch
        backbone = assemble(self.backbone, under("backbone", weights))
        generator = assemble(self.generator, under("generator", weights))
        estimator = assemble(self.estimator, under("estimator", weights))
        embeddings, judged = generator.embed(), estimator.embed()
        base, beta = empty_rule_stats(arena.table), jnp.exp(weights["log_beta"])

        def loss(key: jax.Array, query: Queries, target: jax.Array) -> jax.Array:
            truth, z, belief = query
            candidates = find_candidates(arena, truth, self.max_candidates)
            walk = Walk.begin(generator, embeddings, arena, candidates, z, belief)

            def draw(key: jax.Array) -> jax.Array:
                _, one_hots = walk.sample(key, temperature)
                stats = estimator(one_hots @ candidates.gather(judged)).to_stats(base)
                guess = consequent(stats, beta)
                fit = jnp.log(guess[target]) if guess.size > 1 else -jnp.square(guess[0] - target)
                return fit - _drawn_form_cost(arena.priors, belief, stats, one_hots, candidates)

            draws = jax.vmap(draw)(jax.random.split(key, self.samples))
            return jnp.log(self.samples) - jax.nn.logsumexp(draws)

        dropout_key, draw_key = jax.random.split(key)
        z, _ = backbone(inputs, dropout_key)
        logits = backbone.head(jax.lax.stop_gradient(z))
        queries = Queries(truths, z, jax.lax.stop_gradient(to_belief(logits)))
        losses = jax.vmap(loss)(jax.random.split(draw_key, len(z)), queries, targets)
        return losses.mean() + label_loss(logits, targets)


def _trainable(**networks: Blueprint) -> frozenset[str]:
    return frozenset(
        f"{at}/{name}" for at, net in networks.items() for name in layout(net).trainable
    )


def _drawn_form_cost(
    priors: Priors, belief: jax.Array, stats: RuleStats, one_hots: jax.Array, candidates: Candidates
) -> jax.Array:
    """`form_cost` of a drawn rule, with a gradient for the draws."""

    def total(values: jax.Array) -> jax.Array:
        return one_hots[:, 1:].sum(axis=0) @ candidates.gather(values)[1:].astype(jnp.float32)

    return form_cost(priors, belief, stats, total(priors.atom_sizes), total)


def _straight_through(value: jax.Array, surrogate: jax.Array) -> jax.Array:
    return value + (surrogate - jax.lax.stop_gradient(surrogate))
