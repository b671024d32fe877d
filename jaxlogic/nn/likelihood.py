"""The paper's loss of a drawn rule, `-log p(y | rule)`, and the ways in which it gets its gradient.

`RuleHead` and the `likelihood` objective of a fit are both made of these functions.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxlogic.errors import InputError
from jaxlogic.functional import CountTable, Priors, RuleStats, count_swaps, rule_stats
from jaxlogic.functional.priors import stated_under
from jaxlogic.functional.sampler import straight_through
from jaxlogic.functional.statistics import TINY
from jaxlogic.nn.generator import RULED_OUT, Draw

# A draw with too little support pays this much for each unit of log(min_support / support).
SUPPORT_PENALTY = 0.1
# At each step, the swaps of this many of the highest-scoring atoms are counted.
SWAPPED_ATOMS = 16
# The reward for the entropy of each step's choice, which keeps the draws varied.
ENTROPY_BONUS = 0.02


class DrawnRule(NamedTuple):
    """One rule that the generator has drawn for one row, as an `extra_loss` sees it under `jit`.

    Attributes:
        rule: Its atoms, padded with 0.
        one_hots: `[length, atoms]`, the same atoms with the straight-through gradient. So
            `one_hots @ values` picks a value for each step, and can be differentiated.
        logits: `[length, atoms]`, each atom's log probability at each step. It is about -1e9 for an
            atom that may not come there.
        stats: The rule's `RuleStats`. Their values are counted, unless the probabilities are
            estimated, and they have a gradient for the draws.
        position: The row's position in the `X` of `start_draft`, or in the batch of a `RuleHead`.
        belief: The backbone's prediction for the row.
        target: The row's class index, or its standardised target.
        is_taught: Whether the rule is the search's, which the row imitates, and not a free draw.
    """

    rule: Int[Array, " length"]
    one_hots: Float[Array, "length atoms"]
    logits: Float[Array, "length atoms"]
    stats: RuleStats
    position: Int[Array, ""]
    belief: Float[Array, " outputs"]
    target: Array
    is_taught: Bool[Array, ""]


def extra_term(extra_loss: Callable[[DrawnRule], ArrayLike], drawn: DrawnRule) -> Float[Array, ""]:
    """The user's further term of the loss, for one drawn rule."""
    loss = jnp.asarray(extra_loss(drawn), jnp.float32)
    if loss.shape:
        raise InputError(
            f"extra_loss sees one drawn rule, and must return one number, not shape {loss.shape}. "
            "Sum it."
        )
    return loss


def surprise(priors: Priors, stats: RuleStats, label: Array) -> Float[Array, " *rules"]:
    """`-log p(y | rule)` of a class. For a number, its deviance from the rule's figure."""
    figures = stated_under(priors, stats)
    if figures.shape[-1] == 1:
        return priors.deviance(label, figures[..., 0])
    return -jnp.log(jnp.maximum(figures[..., label], TINY))


def counted_loss(
    priors: Priors, stats: RuleStats, label: Array, weight: Array
) -> Float[Array, " *rules"]:
    """The `surprise` of a training row under counted rules, plus a charge for too little support.

    The row itself is taken out of the counts. Otherwise a rule that covers only that row would be perfect.
    """
    outputs = stats.outcome.shape[-1]
    own = weight * (jax.nn.one_hot(label, outputs) if outputs > 1 else label[None])
    totals = stats.outcome * stats.rows[..., None] - jnp.broadcast_to(own, stats.outcome.shape)
    totals = totals.clip(0) if outputs > 1 else totals
    rows = jnp.where(stats.support > 1, stats.rows - weight, 0).clip(0)
    others = stats._replace(
        rows=rows, outcome=totals / jnp.maximum(rows, weight / 2 + TINY)[..., None]
    )
    shortfall = jnp.log(priors.min_support / jnp.maximum(stats.support, 0.5)).clip(0)
    return surprise(priors, others, label) + SUPPORT_PENALTY * shortfall


def with_exact_gradient(
    table: CountTable,
    draw: Draw,
    to_atoms: Callable[[Array], Array],
    loss_of: Callable[[RuleStats], Array],
) -> tuple[Float[Array, ""], RuleStats]:
    """A drawn rule's loss and statistics. Their slope for an atom is their value with that atom swapped in.

    Atoms that score too low to have been drawn get next to no gradient from the sampler, so they are
    not counted.

    Args:
        table: The rows to count on.
        draw: The rule.
        to_atoms: Turns the draw's positions among its candidates into the table's atoms.
        loss_of: Maps the statistics of any number of rules to their losses.
    """
    tried, _ = draw.contenders(min(SWAPPED_ATOMS, draw.logits.shape[1]))
    # Sums over groups of rows are close enough for a gradient, and far quicker.
    swaps = count_swaps(table._replace(row_values=None), to_atoms(draw.rule), to_atoms(tried))
    one_hots = jnp.take_along_axis(draw.one_hots, tried, axis=1)

    def with_slopes(drawn: Array, swapped: Array) -> Array:
        # The first contender of the first step is the winner, so the first swap changes nothing.
        slopes = jax.lax.stop_gradient(swapped - swapped[:1, :1])
        return straight_through(drawn, jnp.tensordot(one_hots, slopes, 2))

    exact = rule_stats(table, to_atoms(draw.rule))
    return with_slopes(loss_of(exact), loss_of(swaps)), jax.tree.map(with_slopes, exact, swaps)


def exploration(draw: Draw) -> Float[Array, ""]:
    """A term of the loss that is zero, and whose gradient raises the entropy of the draw's steps."""
    logits = jnp.where(draw.logits > RULED_OUT / 2, draw.logits, 0)
    return straight_through(jnp.zeros(()), ENTROPY_BONUS * (jnp.exp(logits) * logits).sum())
