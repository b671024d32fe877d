"""The generator's two losses: imitating the search, and the cost of its own Gumbel draws."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxlogic.functional import rule_stats
from jaxlogic.functional.priors import form_cost, record_cost
from jaxlogic.functional.statistics import empty_rule_stats
from jaxlogic.nn.blueprint import Weights, assemble, layout, under
from jaxlogic.nn.estimator import EstimatorBlueprint
from jaxlogic.nn.generator import GeneratorBlueprint
from jaxlogic.selection.candidates import Arena, Candidates, find_candidates
from jaxlogic.selection.decoding import Walk
from jaxlogic.selection.selectors import Queries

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
        embeddings, sizes = generator.embed(), arena.priors.atom_sizes

        def loss(truth: jax.Array, z: jax.Array, belief: jax.Array, rule: jax.Array) -> jax.Array:
            candidates = find_candidates(arena, truth, self.max_candidates)
            walk = Walk.begin(generator, embeddings, sizes, candidates, z, belief, len(rule))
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
    max_length: int
    samples: int
    max_candidates: int | None

    @property
    def trainable(self) -> frozenset[str]:
        networks = {"generator": self.generator, "estimator": self.estimator}
        return frozenset(
            f"{at}/{name}" for at, net in networks.items() for name in layout(net).trainable
        )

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

            def total(values: jax.Array) -> jax.Array:
                return one_hots[:, 1:].sum(axis=0) @ candidates.gather(values)[1:].astype(
                    jnp.float32
                )

            cost = record_cost(priors, belief, stats, base)
            cost += form_cost(priors, belief, stats, total(priors.atom_sizes), total)
            lack = _straight_through(
                jnp.log(priors.min_support / (exact.support + 0.5)), -estimate.log_coverage
            )
            cost += SUPPORT_PENALTY * jnp.where(exact.support < priors.min_support, lack, 0)
            return cost + learner.loss(learner(learner_embeddings[rule]), exact, base)

        def loss(key: jax.Array, query: Queries, taught: jax.Array | None) -> jax.Array:
            truth, z, belief = query
            candidates = find_candidates(arena, truth, self.max_candidates)
            walk = Walk.begin(
                generator, embeddings, priors.atom_sizes, candidates, z, belief, self.max_length
            )
            keys = jax.random.split(key, self.samples)
            cost = jax.vmap(lambda key: draw(key, walk, candidates, belief))(keys).mean()
            if taught is None:
                return cost
            return cost - imitation * walk.log_probability(candidates.to_picks(taught))

        queries, rules = batch
        return jax.vmap(loss)(jax.random.split(key, len(queries.truth)), queries, rules).mean()


def _straight_through(value: jax.Array, surrogate: jax.Array) -> jax.Array:
    return value + (surrogate - jax.lax.stop_gradient(surrogate))
