"""The cost of giving a rule as the reason for a belief."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, Integer, UInt32

from jaxlogic.deviances import SQUARED_ERROR, Deviance
from jaxlogic.functional.checks import kernel
from jaxlogic.functional.consequent import smooth_counts
from jaxlogic.functional.kernels import cover
from jaxlogic.functional.statistics import TINY, RuleStats
from jaxlogic.functional.ties import AnyArray, decide, is_top_class

# A rule that predicts a different class from the backbone pays this many times `dissent_cost`.
_OTHER_DECISION = 4.0
# The cost of a rule whose smoothing changes its decision. It is far above any ordinary cost.
_SMOOTHING_FLIP_COST = 10.0
# These rows are added to each class before balancing, so that the rarest do not dominate the cost.
_DAMPING_ROWS = 30
# The default `balance` with two classes, and with more, where a rare class is easier to overlook.
_BINARY_BALANCE, _MULTICLASS_BALANCE = 0.3, 0.7
# A rule that states an amount of 0 would be infinitely far from any belief. So the divergence is taken
# after moving its figure this share of the way to the belief.
_TOWARDS_BELIEF = 0.03
_RARE_SHARE = 0.05


class GroupFloor(NamedTuple):
    """A lower bound on the number of groups, such as people or days, that a rule's rows come from.

    The rows are packed a second time, so that all rows of one group have the same bit position within
    their words. The OR of a rule's words then has a bit for each position at which it covers a row, and
    rows at different positions are from different groups. A rule needs the `fewest` such bits.
    """

    atom_bits: UInt32[Array, "atoms words"]
    fewest: ArrayLike

    def is_met(self, covered: UInt32[Array, "*rules words"]) -> Bool[Array, " *rules"]:
        """Whether the packed rows of each rule come from enough groups."""
        reached = jax.lax.population_count(jnp.bitwise_or.reduce(covered, axis=-1))
        return reached.astype(jnp.int32) >= self.fewest


class Priors(NamedTuple):
    """What makes a rule a good reason. All numbers are traced: changing one does not recompile.

    The defaults are a model's, before it takes `pseudo_rows`, `beta`, `min_support` and `base_rates`
    from its data.

    Attributes:
        gamma: Weight of the leak.
        length_cost: Cost of each atom.
        support_bonus: Reward for the logarithm of the share of rows covered.
        pseudo_rows: Shrinks each rule's leak towards the empty rule's by this many pseudo-rows,
            which penalises small rules that are pure by chance.
        beta: Smoothing of the consequent.
        min_support: The fewest rows that a rule may cover.
        dissent_cost: Weight of the share of a rule's rows for which the backbone predicts a
            different class than for this input. A rule that itself predicts a different class pays
            an extra four times this weight.
        balance: From 0 to 1, the share of the divergence that is taken as if all classes were
            equally common, so that rules also follow the belief in a rare class. None
            stands for 0.3 with two classes, and 0.7 with more.
        class_weights: `[classes]`, multiplied into probabilities to reach a decision.
        atom_costs: `[atoms, outputs]`, the cost of using an atom, by the belief's top class.
        atom_sizes: `[atoms]`, how much of a rule's length each atom takes. Entry 0 is 0.
        soft_prior: A further cost `(total, stats) -> scalar`, wrapped in `jax.tree_util.Partial`.
            `total(values)` sums a value per atom over the rule.
        base_rates: `[classes]`, the shares towards which counts are smoothed; by default, equal
            ones. With them, no rule is chosen whose counts favour one class and whose smoothed
            probabilities favour another.
        atom_directions: `[atoms]`: 1 for an atom that argues for the second of two classes, or for
            a target above the mean; -1 for the opposite. A rule may not use one against its decision.
        atom_evidence: `[atoms, outputs]`, a reward for using an atom, which a rule earns only once.
        deviance: In regression, the loss that measures divergence, and so decides how means are
            smoothed. It is static, and must be the one that the table was built with.
        centre: In regression, the mean target, towards which a rule's mean is smoothed.
        price: `[outputs]`, charged for each unit by which a rule states more than is believed.
        groups: Where rows come in groups, how many of those a rule must cover. A model sets it.
        least_total: For amounts, what a rule's rows are taken to add up to if all of them are zero.
        least_change: Pruning keeps no atom that moves its rule's record by less, as `record_change`
            measures it, unless the priors reward that atom. A model has 0.01.
    """

    gamma: ArrayLike = 0.8
    length_cost: ArrayLike = 0.001
    support_bonus: ArrayLike = 0.002
    pseudo_rows: ArrayLike = 0.0
    beta: ArrayLike = 1.0
    min_support: ArrayLike = 30.0
    dissent_cost: ArrayLike = 0.15
    balance: ArrayLike | None = None
    class_weights: Float[Array, " classes"] | None = None
    atom_costs: Float[Array, "atoms outputs"] | None = None
    atom_sizes: Int[Array, " atoms"] | None = None
    soft_prior: Callable[[Callable[[Array], Array], RuleStats], Array] | None = None
    base_rates: Float[Array, " classes"] | None = None
    atom_directions: Int[Array, " atoms"] | None = None
    atom_evidence: Float[Array, "atoms outputs"] | None = None
    deviance: Deviance = SQUARED_ERROR
    centre: ArrayLike = 0.0
    price: Float[Array, " outputs"] | None = None
    groups: GroupFloor | None = None
    least_total: ArrayLike = 0.0
    least_change: ArrayLike | None = None


def points_wrong(priors: Priors, prediction: Array, atoms: Array) -> Array:
    """Marks the atoms that argue against a prediction's decision."""
    if priors.atom_directions is None:
        return jnp.zeros(atoms.shape, bool)
    is_high = (
        prediction[0] > priors.centre
        if prediction.size == 1
        else decide(prediction, priors.class_weights) == 1
    )
    directions = priors.atom_directions[atoms]
    return (directions != 0) & (directions != jnp.where(is_high, 1, -1))


def pseudo_counts(beta: ArrayLike, base_rates: Array | np.ndarray | None) -> ArrayLike:
    """The rows that smoothing adds to each class: `beta` on average."""
    return beta if base_rates is None else beta * len(base_rates) * base_rates


def check_belief(owner: str, belief: Array, outputs: int) -> None:
    """Raises unless the belief is over the classes that were counted."""
    if belief.size != outputs:
        raise ValueError(
            f"{owner}: belief has {belief.size} entries, but the rows were counted with {outputs}."
        )


def stated(
    outcome: AnyArray,
    rows: AnyArray,
    added: ArrayLike,
    overall: ArrayLike = 0.0,
    deviance: Deviance = SQUARED_ERROR,
    least_total: ArrayLike = 0.0,
) -> AnyArray:
    """The figure that rules state, in NumPy or in JAX. It is the paper's consequent.

    Args:
        outcome: `[..., outputs]`, the class shares or the mean target of each rule's rows.
        rows: How many rows each rule covers.
        added: The rows that smoothing adds, from `pseudo_counts`.
        overall: The mean target of all rows, towards which a mean is smoothed.
        deviance: The loss of a numeric target.
        least_total: As in `Priors`.
    """
    if outcome.shape[-1] == 1:
        return deviance.smoothed(outcome, rows[..., None], added, overall, least_total)
    return smooth_counts(outcome * rows[..., None], added)


def stated_under(priors: Priors, stats: RuleStats) -> Array:
    """The figure that a rule with these statistics states, with the smoothing of `priors`."""
    added = pseudo_counts(priors.beta, priors.base_rates)
    return stated(
        stats.outcome, stats.rows, added, priors.centre, priors.deviance, priors.least_total
    )


def divergence(belief: Array, prediction: Array, deviance: Deviance = SQUARED_ERROR) -> Array:
    """KL divergence of a prediction from a belief; for regression, the deviance."""
    if deviance.is_for_amounts:
        prediction += _TOWARDS_BELIEF * (belief - prediction)
    if belief.shape[-1] == 1:
        return deviance(belief, prediction)[..., 0]
    log_ratio = jnp.log(jnp.maximum(belief, TINY)) - jnp.log(jnp.maximum(prediction, TINY))
    return (belief * log_ratio).sum(axis=-1)


def record_change(
    outcome: AnyArray, other: AnyArray, overall: AnyArray, deviance: Deviance
) -> AnyArray:
    """How far two `[..., outputs]` records are apart, on a scale on which 0.01 is just worth a condition.

    That is a point of any class's share, or a fifth of a class's `overall` share if that is less. For an
    amount it is 2% of the record, and for another number 2% of a standard deviation.
    """
    gaps = abs(outcome - other)
    if outcome.shape[-1] > 1:
        scales = (overall / _RARE_SHARE).clip(TINY, 1)
        return (gaps / scales[(None,) * (gaps.ndim - 1)]).max(axis=-1)
    return (gaps / (outcome + other).clip(TINY) if deviance.is_for_amounts else gaps / 2)[..., 0]


def _with_equal_base_rates(probabilities: Array, base: RuleStats) -> Array:
    evened = probabilities / (base.outcome + _DAMPING_ROWS / base.rows)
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
    cost = length * priors.length_cost
    if priors.atom_costs is not None:
        cost += total(priors.atom_costs)[decide(belief)]
    if priors.atom_evidence is not None:
        cost -= jnp.minimum(total(priors.atom_evidence)[decide(belief)], priors.atom_evidence.max())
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
    prediction = stated_under(priors, stats)
    trust = stats.support / jnp.maximum(stats.support + priors.pseudo_rows, TINY)
    leak = trust * stats.leak + (1 - trust) * base.leak
    share = jnp.maximum(stats.rows, 1) / base.rows
    decision = decide(belief, priors.class_weights)
    stated_decision = decide(prediction, priors.class_weights)
    dissent = jnp.where(stated_decision != decision, _OTHER_DECISION, 0) + 1 - stats.votes[decision]
    distance = divergence(belief, prediction, priors.deviance)
    if belief.size > 1:
        evened = divergence(
            _with_equal_base_rates(belief, base), _with_equal_base_rates(prediction, base)
        )
        default_balance = _MULTICLASS_BALANCE if belief.size > 2 else _BINARY_BALANCE
        distance += (default_balance if priors.balance is None else priors.balance) * (
            evened - distance
        )
    if priors.base_rates is not None:
        counted_winners = is_top_class(stats.outcome, priors.class_weights)
        distance += jnp.where(counted_winners[stated_decision], 0, _SMOOTHING_FLIP_COST)
    if priors.price is not None:
        distance += (priors.price * (prediction - belief)).sum()
    return (
        distance
        + priors.gamma * leak
        - priors.support_bonus * jnp.log(share)
        + priors.dissent_cost * dissent
    )


@kernel()
def rule_cost(
    priors: Priors,
    belief: Float[Array, " outputs"],
    rule: Integer[Array, " length"],
    stats: RuleStats,
    base: RuleStats,
) -> Float[Array, ""]:
    """The cost of one rule as the reason for one belief; infinite if the rule is not allowed.

    `KL(belief || p(y|rule)) + gamma * leak + length_cost * length - support_bonus * log(share)`,
    plus the optional terms of `Priors`. The empty rule never lacks support.

    Args:
        priors: The weights of the terms.
        belief: The backbone's prediction for the input.
        rule: Atom indices, padded with 0.
        stats: The rule's `rule_stats`.
        base: The empty rule's `rule_stats`.
    """
    check_belief("rule_cost", belief, stats.outcome.shape[-1])
    cost = record_cost(priors, belief, stats, base) + rule_form_cost(priors, belief, rule, stats)
    is_supported = stats.support >= priors.min_support
    if priors.groups is not None:
        is_supported &= priors.groups.is_met(cover(priors.groups.atom_bits, rule))
    is_allowed = is_supported | ~rule.any()
    if priors.atom_directions is not None:
        prediction = stated_under(priors, stats)
        is_allowed &= ~points_wrong(priors, prediction, rule).any()
    return jnp.where(is_allowed, cost, jnp.inf)
