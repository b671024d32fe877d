"""The cost of giving a rule as the reason for a belief."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlogic.functional.consequent import shrink_mean, smooth_counts
from jaxlogic.functional.statistics import TINY, RuleStats, decide


class Priors(NamedTuple):
    """What makes a rule a good reason. All numbers are traced: changing one does not recompile.

    Attributes:
        gamma: Weight of the leak.
        length_cost: Cost of each atom.
        support_bonus: Reward for the logarithm of the share of rows covered.
        pseudo_rows: Rows of the empty rule's leak added to each rule's own, against rules that
            are pure by chance.
        beta: Smoothing of the consequent.
        min_support: The fewest rows that a rule may cover.
        dissent_cost: Weight of the share of a rule's rows that the network decides otherwise than
            this input. A rule whose own decision differs pays four times this weight more.
        balance: From 0 to 1, the share of the divergence that is taken as if all classes were
            equally common, so that rules also follow the belief in a rare class.
        class_weights: `[classes]`, multiplied into probabilities to reach a decision.
        atom_costs: `[atoms, outputs]`, the cost of using an atom, by the belief's top class.
        atom_sizes: `[atoms]`, how much of a rule's length each atom takes. Entry 0 is 0.
        soft_prior: A further cost `(total, stats) -> scalar`, wrapped in `jax.tree_util.Partial`.
            `total(values)` sums a value per atom over the rule.
    """

    gamma: Any = 1.0
    length_cost: Any = 0.001
    support_bonus: Any = 0.002
    pseudo_rows: Any = 0.0
    beta: Any = 1.0
    min_support: Any = 30.0
    dissent_cost: Any = 0.0
    balance: Any = 0.0
    class_weights: Any = None
    atom_costs: Any = None
    atom_sizes: Any = None
    soft_prior: Any = None


def stated(outcome: Any, rows: Any, beta: Any) -> Any:
    """The prediction of rules with these `[..., outputs]` outcomes, in JAX or NumPy."""
    if outcome.shape[-1] == 1:
        return shrink_mean(outcome, rows[..., None], beta)
    return smooth_counts(outcome * rows[..., None], beta)


def consequent(stats: RuleStats, beta: Any) -> Any:
    """`stated`, from statistics."""
    return stated(stats.outcome, stats.rows, beta)


def divergence(belief: Array, prediction: Array) -> Array:
    """KL divergence of a prediction from a belief; for regression, the squared error."""
    if belief.shape[-1] == 1:
        return jnp.square(belief - prediction)[..., 0]
    log_ratio = jnp.log(jnp.maximum(belief, TINY)) - jnp.log(jnp.maximum(prediction, TINY))
    return (belief * log_ratio).sum(axis=-1)


def _balanced(probabilities: Array, base: RuleStats) -> Array:
    evened = probabilities / (base.outcome + 30 / base.rows)  # 30 rows damp the very rarest.
    return evened / evened.sum()


def atom_sizes(priors: Priors, atoms: Array) -> Array:
    """How much of a rule's length each of these atoms takes."""
    return (atoms > 0).astype(jnp.int32) if priors.atom_sizes is None else priors.atom_sizes[atoms]


def form_cost(
    priors: Priors,
    belief: Array,
    stats: RuleStats,
    length: Array,
    total: Callable[[Array], Array],
) -> Array:
    """The soft priors on one rule's form: its length, its atoms and the user's function."""
    cost = priors.length_cost * length
    if priors.atom_costs is not None:
        cost += total(priors.atom_costs)[jnp.argmax(belief)]
    if priors.soft_prior is not None:
        cost += priors.soft_prior(total, stats)
    return cost


def rule_form_cost(priors: Priors, belief: Array, rule: Array, stats: RuleStats) -> Array:
    """`form_cost` of a rule that is given as atom indices."""

    def total(values: Array) -> Array:
        picked = jnp.moveaxis(values[rule], 0, -1)
        return jnp.where(jnp.broadcast_to(rule > 0, picked.shape), picked, 0).sum(axis=-1)

    return form_cost(
        priors, belief, stats, atom_sizes(priors, rule).sum().astype(belief.dtype), total
    )


def record_cost(priors: Priors, belief: Array, stats: RuleStats, base: RuleStats) -> Array:
    """The cost of one rule's record: distance from the belief, leak and narrowness."""
    prediction = consequent(stats, priors.beta)
    trust = stats.support / jnp.maximum(stats.support + priors.pseudo_rows, TINY)
    leak = trust * stats.leak + (1 - trust) * base.leak
    share = jnp.maximum(stats.rows, 1) / base.rows
    decision = decide(belief, priors.class_weights)
    differs = decide(prediction, priors.class_weights) != decision
    dissent = 4 * differs.astype(belief.dtype) + 1 - stats.votes[decision]
    distance = divergence(belief, prediction)
    if belief.size > 1:
        evened = divergence(_balanced(belief, base), _balanced(prediction, base))
        distance += priors.balance * (evened - distance)
    return (
        distance
        + priors.gamma * leak
        - priors.support_bonus * jnp.log(share)
        + priors.dissent_cost * dissent
    )


@jax.jit
def rule_cost(
    priors: Priors,
    belief: Float[Array, " outputs"],
    rule: Int[Array, " length"],
    stats: RuleStats,
    base: RuleStats,
) -> Float[Array, ""]:
    """The cost of one rule as the reason for one belief; infinite if it lacks support.

    `KL(belief || p(y|rule)) + gamma * leak + length_cost * length - support_bonus * log(share)`,
    plus the optional terms of `Priors`. The empty rule never lacks support.

    Args:
        priors: The weights of the terms.
        belief: The backbone's prediction for the input.
        rule: Atom indices, padded with 0.
        stats: The rule's `rule_stats`.
        base: The empty rule's `rule_stats`.
    """
    cost = record_cost(priors, belief, stats, base) + rule_form_cost(priors, belief, rule, stats)
    return jnp.where((stats.support >= priors.min_support) | ~rule.any(), cost, jnp.inf)
