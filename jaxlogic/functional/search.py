"""Finding a cheap rule by counting every candidate. Nothing here is learned or sampled."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Integer

from jaxlogic.functional.checks import kernel
from jaxlogic.functional.kernels import cover
from jaxlogic.functional.priors import (
    Priors,
    atom_sizes,
    check_belief,
    points_wrong,
    record_change,
    rule_cost,
    rule_form_cost,
)
from jaxlogic.functional.statistics import (
    CountTable,
    RuleStats,
    empty_rule_stats,
    rule_stats,
    summarise,
    total_values,
)
from jaxlogic.functional.ties import cheapest, cheapest_few, is_cheaper

_costs = jax.vmap(rule_cost, in_axes=(None, None, 0, 0, None))


@functools.cache
def subset_masks(length: int) -> np.ndarray:
    """The subsets of a rule that pruning tries, shortest first.

    Up to four atoms, all of them. Beyond that, to keep the number polynomial: those of the first
    four atoms, and every longer prefix, whole and with one atom left out.
    """
    head = range(min(length, 4))
    subsets = {kept for size in range(5) for kept in itertools.combinations(head, size)}
    for end in range(5, length + 1):
        subsets |= {tuple(range(end)), *itertools.combinations(range(end), end - 1)}
    ordered = sorted(subsets, key=lambda kept: (len(kept), kept))
    return np.array([[at in kept for at in range(length)] for kept in ordered])


@functools.cache
def _without_each(length: int) -> np.ndarray:
    """`[subsets, length]`: the place of each subset without each atom; -1 if it is not among the subsets."""
    masks = subset_masks(length)
    places = {mask.tobytes(): at for at, mask in enumerate(masks)}
    shorter = masks[:, None] & ~np.eye(length, dtype=bool)
    found = np.array(
        [[places.get(own.tobytes(), -1) for own in line] for line in shorter], np.int32
    )
    return np.where(masks, found, -1)


def _has_idle_atom(
    priors: Priors, belief: Array, subsets: Array, stats: RuleStats, base: RuleStats
) -> Array:
    """Marks the subsets with an atom that barely moves their record, and that no prior rewards."""
    places = _without_each(length := subsets.shape[1])
    forms = jax.vmap(rule_form_cost, (None, None, 0, 0))(priors, belief, subsets, stats).reshape(
        len(places), -1
    )
    outcomes = stats.outcome.reshape(*forms.shape, -1)
    changes = record_change(outcomes[:, None], outcomes[places], base.outcome, priors.deviance)
    is_there = (subsets.reshape(*forms.shape, length) > 0).swapaxes(1, 2) & (places >= 0)[..., None]
    is_idle = is_cheaper(changes, jnp.asarray(priors.least_change)) & ~is_cheaper(
        forms[:, None], forms[places]
    )
    return (is_idle & is_there).any(axis=1).ravel()


@kernel()
def best_subset(
    table: CountTable,
    priors: Priors,
    belief: Float[Array, " outputs"],
    proposals: Integer[Array, "rules length"],
) -> tuple[Int[Array, " length"], Float[Array, ""]]:
    """Counts proposed rules and their subsets, and returns the cheapest with its cost.

    The empty rule is among the subsets, so the result always has enough support. Ties go to the
    shorter rule, then to the earlier proposal. Atoms keep their order, and the padding comes last.

    Args:
        table: The rows to count on.
        priors: The weights of the cost.
        belief: The backbone's prediction for the input.
        proposals: Rules that hold on the input, padded with 0.
    """
    check_belief("best_subset", belief, table.outputs)
    length = proposals.shape[1]
    subsets = jnp.where(subset_masks(length)[:, None, :], proposals[None], 0).reshape(-1, length)
    stats, base = rule_stats(table, subsets), empty_rule_stats(table)
    costs = _costs(priors, belief, subsets, stats, base)
    if priors.least_change is not None:
        costs = jnp.where(_has_idle_atom(priors, belief, subsets, stats, base), jnp.inf, costs)
    best = cheapest(costs)
    rule = subsets[best]
    return rule[jnp.argsort(rule == 0, stable=True)], costs[best]


@kernel("max_length", "beam_width")
def search_rule(
    table: CountTable,
    priors: Priors,
    belief: Float[Array, " outputs"],
    allowed: Bool[Array, " candidates"],
    candidates: Integer[Array, " candidates"] | None = None,
    *,
    max_length: int = 4,
    beam_width: int = 1,
    first: Integer[Array, ""] | None = None,
) -> tuple[Int[Array, " length"], Float[Array, ""]]:
    """Grows a rule for one input atom by atom, prunes it, and returns it with its cost.

    Args:
        table: The rows to count on.
        priors: The weights of the cost.
        belief: The backbone's prediction for the input.
        allowed: Which candidates hold on the input and may be used.
        candidates: The atom behind each entry of `allowed`; by default, every atom in order.
            Ties go to the earlier one.
        max_length: The most atoms in the rule.
        beam_width: Partial rules kept at each step. 1 is greedy.
        first: An atom that the search must start from, even if it is uninformative by itself; 0
            leaves the choice free.
    """
    check_belief("search_rule", belief, table.outputs)
    if candidates is None and len(allowed) != len(table.atom_bits):
        raise ValueError(
            f"search_rule: allowed has {len(allowed)} entries, but the table has "
            f"{len(table.atom_bits)} atoms. Give one for each atom, or name the candidates."
        )
    bits = table.atom_bits if candidates is None else table.atom_bits[candidates]
    atoms = jnp.arange(len(bits), dtype=jnp.int32) if candidates is None else candidates
    base = empty_rule_stats(table)
    # A partial rule's prediction may still change, so the atoms' directions are checked against the
    # backbone's prediction for the input.
    allowed = allowed & ~points_wrong(priors, belief, atoms)
    # Groups are checked below, where all extensions of a rule can share its own rows.
    growing, floor = priors._replace(atom_directions=None, groups=None), priors.groups
    floor_bits = None if floor is None else floor.atom_bits[atoms]

    def extend(position: Array, rule: Array, support: Array) -> tuple[Array, Array, Array]:
        covered = cover(table.atom_bits, rule)[None] & bits
        stats = summarise(total_values(table, covered), table.deviance)
        longer = jnp.where(jnp.arange(max_length)[None, :] == position, atoms[:, None], rule[None])
        fits = atom_sizes(priors, longer).sum(axis=1) <= max_length
        # Skip atoms that remove no row: atom 0, repeated atoms, and those that the rule implies.
        useful = allowed & fits & (stats.support < support)
        if floor is not None and floor_bits is not None:
            useful &= floor.is_met(cover(floor.atom_bits, rule)[None, :] & floor_bits)
        if first is not None:
            useful &= (position > 0) | (first == 0) | (atoms == first)
        costs = jnp.where(useful, _costs(growing, belief, longer, stats, base), jnp.inf)
        return longer, costs, stats.support

    def step(beam: tuple[Array, Array], position: Array) -> tuple[tuple[Array, Array], None]:
        rules, supports = beam
        longer, costs, narrowed = jax.vmap(extend, in_axes=(None, 0, 0))(position, rules, supports)
        lowest, picks = cheapest_few(costs.ravel(), beam_width)
        grew = jnp.isfinite(lowest)
        rules = jnp.where(grew[:, None], longer.reshape(-1, max_length)[picks], rules)
        return (rules, jnp.where(grew, narrowed.ravel()[picks], 0)), None

    # A beam entry with a support of 0 is inactive. Only the first starts active, because otherwise
    # all entries would grow into the same rule.
    supports = jnp.zeros(beam_width, base.support.dtype).at[0].set(base.support)
    start = jnp.zeros((beam_width, max_length), atoms.dtype), supports
    (rules, _), _ = jax.lax.scan(step, start, jnp.arange(max_length))
    return best_subset(table, priors, belief, rules)
