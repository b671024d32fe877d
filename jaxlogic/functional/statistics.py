"""A rule's support, outcome and leak, from one pass over packed rows."""

import functools
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Integer, Real, Shaped, UInt32

from jaxlogic.deviances import SQUARED_ERROR, Deviance
from jaxlogic.functional.checks import kernel
from jaxlogic.functional.coverage import known_rules, pack_truth
from jaxlogic.functional.kernels import WORD, cover, map_rules
from jaxlogic.functional.sharding import with_automatic_axes
from jaxlogic.functional.ties import decide

_MOST_FUSED = 15
TINY = 1e-12

jax.tree_util.register_static(Deviance)


class CountTable(NamedTuple):
    """Packed rows in groups of `depth` words, with the mean values of each group's rows.

    Support is exact. The outcome is exact if each group holds a single class. The leak is an
    estimate, which is better the more similar the beliefs within a group are. So sort the rows by
    class and belief first.

    Attributes:
        atom_bits: `[atoms, depth, groups]`. Groups lie last, so that sums over a group's words
            are plain vector additions.
        group_values: `[groups, 3 + 3 * outputs]`: one, the mean weight, and the weighted means of
            the impurity, the target, the belief and the belief's one-hot decision.
        row_values: `[depth, groups, 32, values]`, the same for each row. With these, `rule_stats` is
            exact whatever the groups hold, and takes longer.
    """

    atom_bits: UInt32[Array, "atoms depth groups"]
    group_values: Float[Array, "groups values"]
    row_values: Float[Array, "depth groups 32 values"] | None = None

    @property
    def outputs(self) -> int:
        """The number of classes; 1 in regression."""
        return self.group_values.shape[1] // 3 - 1

    @property
    def deviance(self) -> Deviance:
        """The loss by which the leak of a numeric belief is measured."""
        return SQUARED_ERROR


@functools.cache
def table_class(deviance: Deviance) -> type[CountTable]:
    """The kind of table for a loss. The loss is part of the type, so that it is static under `jit`."""
    if deviance == SQUARED_ERROR:
        return CountTable
    return type(f"{deviance.name.title()}Table", (CountTable,), {"deviance": deviance})


class RuleStats(NamedTuple):
    """What the covered rows say of rules; every field starts with the rules' shape.

    Attributes:
        support: Covered rows of the table.
        rows: Their total weight: the training rows that they stand for.
        outcome: `[..., outputs]`, class shares or the mean target.
        leak: How much the backbone's beliefs vary among the covered rows: the entropy of their mean
            minus their mean entropy, or in regression their mean loss around their mean.
        votes: `[..., outputs]`, the share of the rows that the network puts in each class.
    """

    support: Float[Array, " *rules"]
    rows: Float[Array, " *rules"]
    outcome: Float[Array, "*rules outputs"]
    leak: Float[Array, " *rules"]
    votes: Float[Array, "*rules outputs"]


def impurity(belief: Float[Array, "*batch outputs"], deviance: Deviance) -> Float[Array, " *batch"]:
    """The concave function whose Jensen gap is the leak. For classes, it is the entropy."""
    if belief.shape[-1] == 1:
        return deviance.impurity(belief[..., 0])
    return -(belief * jnp.log(jnp.maximum(belief, TINY))).sum(axis=-1)


@kernel("depth", "deviance", "keeps_rows")
def count_table(
    atom_bits: UInt32[Array, "atoms words"],
    targets: Shaped[Array, "rows outputs"],
    beliefs: Float[Array, "rows outputs"],
    weights: Shaped[Array, " rows"] | None = None,
    *,
    class_weights: Real[Array, " outputs"] | None = None,
    depth: int = 1,
    deviance: Deviance = SQUARED_ERROR,
    keeps_rows: bool = False,
) -> CountTable:
    """Builds a `CountTable`, keeping the order of the rows. Sort them by class and belief first.

    A covered row counts as the mean of its group of `32 * depth` rows. So outcomes are exact only
    where each class fills whole groups: pad it with rows of weight 0. `build_table` does all that.

    Args:
        atom_bits: Truth of each atom, from `pack_truth`.
        targets: One-hot classes, or one standardised target.
        beliefs: The backbone's predictions, on the scale of `targets`.
        weights: The training rows that each row stands for; 1 by default. A row of weight 0 is
            padding and is never counted.
        class_weights: Multiplied into a belief to reach its decision.
        depth: Words to a group. Deeper groups are faster, and estimate the leak more coarsely.
        deviance: The loss of a numeric target. For amounts, targets and beliefs are never negative.
        keeps_rows: Whether the table also has `row_values`.
    """
    atoms, words = atom_bits.shape
    if words != -(-len(targets) // WORD):
        raise ValueError(
            f"count_table: atom_bits has {words} words of 32 rows, but targets has {len(targets)} "
            "rows. Pack the truths of the same rows."
        )
    groups = -(-words // depth)
    targets = targets.astype(beliefs.dtype)
    weights = jnp.ones_like(beliefs[:, 0]) if weights is None else weights.astype(beliefs.dtype)
    votes = jax.nn.one_hot(decide(beliefs, class_weights), beliefs.shape[1], dtype=beliefs.dtype)
    plain = [
        jnp.ones_like(weights)[:, None],
        impurity(beliefs, deviance)[:, None],
        targets,
        beliefs,
        votes,
    ]
    counted = (weights > 0)[:, None].astype(weights.dtype)
    values = jnp.hstack([counted, jnp.hstack(plain) * weights[:, None]])
    values = jnp.pad(values, [(0, groups * depth * WORD - len(values)), (0, 0)])
    sums = values.reshape(groups, depth * WORD, -1).sum(axis=1)
    bits = atom_bits & pack_truth((weights > 0)[:, None])
    bits = jnp.pad(bits, [(0, 0), (0, groups * depth - words)]).reshape(atoms, groups, depth)
    return table_class(deviance)(
        bits.transpose(0, 2, 1),
        sums / jnp.maximum(sums[:, :1], 1),
        values.reshape(groups, depth, WORD, -1).swapaxes(0, 1) if keeps_rows else None,
    )


def total_values(table: CountTable, covered: UInt32[Array, "*rules depth groups"]) -> Array:
    """Sums the table's values over the covered rows."""
    counts, (*rules, depth, groups) = jax.lax.population_count(covered), covered.shape
    # XLA fuses a sum of at most 15 slices with what they are cut from, and is ten times slower without
    # that. So the deepest tables are summed in two halves.
    halves = 2 if depth > _MOST_FUSED and depth % 2 == 0 else 1
    layers = jnp.unstack(counts.reshape(*rules, halves, depth // halves, groups), axis=-2)
    per_group = functools.reduce(operator.add, layers).sum(axis=-2)
    # At an accelerator's default precision, this product would round the counts.
    return jnp.matmul(per_group.astype(jnp.float32), table.group_values, precision="highest")


def as_floats(words: UInt32[Array, "*batch"]) -> Float[Array, "*batch 32"]:
    """The bits of each word, as zeros and ones."""
    places = jnp.arange(WORD, dtype=jnp.uint32)[(None,) * words.ndim]
    return ((words[..., None] >> places) & 1).astype(jnp.float32)


def summarise(totals: Array, deviance: Deviance) -> RuleStats:
    """Turns `total_values` into statistics. A rule without rows gets zeros."""
    means = totals / jnp.maximum(totals[..., 1:2], TINY)
    outcome, belief, votes = jnp.split(means[..., 3:], 3, axis=-1)
    leak = jnp.maximum(impurity(belief, deviance) - means[..., 2], 0)
    return RuleStats(totals[..., 0], totals[..., 1], outcome, leak, votes)


@kernel()
def rule_stats(table: CountTable, rules: Integer[Array, "*rules length"]) -> RuleStats:
    """Counts rules of any batch shape on the table. An index out of range holds on no row."""

    def count(table: CountTable, rules: Array) -> RuleStats:
        atoms, _, groups = table.atom_bits.shape

        def total_one(rule: Array) -> Array:
            covered = cover(table.atom_bits, rule)
            if table.row_values is None:
                return total_values(table, covered)
            return jnp.tensordot(as_floats(covered), table.row_values, 3, precision="highest")

        size = groups if table.row_values is None else table.row_values[..., 0].size
        flat, known = known_rules(rules.reshape(-1, rules.shape[-1]), atoms)
        totals = jnp.where(known[:, None], map_rules(total_one, flat, size), 0)
        return summarise(
            totals.reshape(*rules.shape[:-1], table.group_values.shape[1]), table.deviance
        )

    return with_automatic_axes(count, table, rules)


def empty_rule_stats(table: CountTable) -> RuleStats:
    """The statistics of all rows."""
    return summarise(total_values(table, table.atom_bits[0]), table.deviance)


@kernel()
def sufficiency(leak: Real[Array, " *#rules"], base_leak: Real[Array, " *#rules"]) -> Array:
    """`1 - leak / base_leak`: 1 if the rule says all that the network knows, 0 if nothing.

    `base_leak` is the empty rule's leak. Where it is 0, every rule is sufficient.
    """
    return jnp.where(base_leak > TINY, 1 - leak / jnp.maximum(base_leak, TINY), 1.0)
