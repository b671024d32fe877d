"""Counts for end-to-end training: a table from plain rows, and a rule with each of its atoms swapped."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int32, Integer, PRNGKeyArray, Real, Shaped

from jaxlogic.functional.checks import as_array, kernel
from jaxlogic.functional.coverage import known_rules, pack_truth
from jaxlogic.functional.kernels import MATMUL_WORDS, WORD, cover
from jaxlogic.functional.sharding import with_automatic_axes
from jaxlogic.functional.statistics import (
    CountTable,
    RuleStats,
    as_floats,
    count_table,
    summarise,
    total_values,
)

# A table has at least this many groups, if it has the rows, and at most so many words to a group.
_FEWEST_GROUPS, _MOST_DEPTH = 128, 16


@kernel("classes")
def _sorted_table(
    truth: Shaped[Array, "rows atoms"],
    labels: Shaped[Array, " rows"],
    classes: int,
    beliefs: Float[Array, "rows outputs"] | None,
    weights: Real[Array, " rows"] | None,
) -> CountTable:
    def build(
        truth: Array, labels: Array, beliefs: Array | None, weights: Array | None
    ) -> CountTable:
        rows = len(labels)
        strata = labels.astype(jnp.int32) if classes > 1 else jnp.zeros(rows, jnp.int32)
        targets = jax.nn.one_hot(strata, classes) if classes > 1 else labels[:, None]
        beliefs = (targets if beliefs is None else beliefs).astype(jnp.float32)
        order = jnp.lexsort((beliefs.max(axis=1), beliefs.argmax(axis=1), strata))

        # Each class starts a new group of words, so it wastes less than one group.
        depth = int(np.clip(rows // (WORD * _FEWEST_GROUPS * -(-classes // 2)), 1, _MOST_DEPTH))
        group = depth * WORD
        spare = -jnp.bincount(strata, length=classes) % group
        places = jnp.arange(rows) + (spare.cumsum() - spare)[strata[order]]
        slots = jnp.full((rows // group + classes) * group, -1).at[places].set(order)
        return count_table(
            pack_truth(truth[slots]),
            targets[slots],
            beliefs[slots],
            jnp.where(slots >= 0, 1.0 if weights is None else weights[slots], 0),
            depth=depth,
            keeps_rows=classes == 1 or weights is not None,
        )

    return with_automatic_axes(build, truth, labels, beliefs, weights)


def _check_values(truth: np.ndarray, labels: np.ndarray, classes: int, weights: ArrayLike) -> None:
    if truth.ndim == 2 and not (truth.size and np.asarray(truth)[:, 0].all()):
        raise ValueError(
            "build_table: truth needs rows, and its column 0 must be true on all of them, because atom 0 "
            "pads rules. Put a column of True in front, as in "
            "np.pad(concepts, [(0, 0), (1, 0)], constant_values=True)."
        )
    if classes > 1 and not np.isin(labels, np.arange(classes)).all():
        raise ValueError(
            f"build_table: labels must be whole numbers from 0 to {classes - 1}. For a numeric target, "
            "pass floats and no `classes`."
        )
    if not (np.isfinite(labels).all() and np.isfinite(weights).all() and np.min(weights) >= 0):
        raise ValueError("build_table: labels and weights must be finite, and no weight negative.")


def build_table(
    truth: ArrayLike,
    labels: ArrayLike,
    classes: int | None = None,
    beliefs: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> CountTable:
    """Sorts, pads and packs rows in any order, so that rules' supports and outcomes are exact.

    Args:
        truth: `[rows, atoms]` Booleans. Column 0 is always true.
        labels: `[rows]`, class indices or numbers.
        classes: How many there are. By default, integer labels are classes up to the largest of them, and
            floats are numbers. Under `jit`, give it as a static argument.
        beliefs: `[rows, outputs]`, a network's predictions, whose variation among a rule's rows is its
            leak. By default they are the labels.
        weights: `[rows]`, how much each row counts. A row of weight 0 is left out.

    >>> from jaxlogic.functional import rule_stats
    >>> table = build_table(np.array([[True, True], [True, False], [True, True]]), np.array([1, 0, 1]))
    >>> rule_stats(table, [1]).outcome.tolist()
    [0.0, 1.0]
    """
    rows, targets = as_array(truth), as_array(labels)
    if targets.dtype.kind in "OUS":
        raise TypeError(
            "build_table: labels must be class indices or numbers. Number the classes, as "
            "np.unique(labels, return_inverse=True) does."
        )
    is_traced = any(isinstance(given, jax.core.Tracer) for given in (rows, targets, weights))
    if classes is None and jnp.issubdtype(targets.dtype, jnp.floating):
        classes = 1
    elif classes is None:
        if isinstance(targets, jax.core.Tracer):
            raise ValueError("build_table: under jit, give the number of classes.")
        classes = max(int(targets.max(initial=0)) + 1, 2)
    if not is_traced:
        _check_values(rows, targets, classes, 1 if weights is None else weights)
    if beliefs is not None and np.ndim(beliefs) == 1:
        beliefs = as_array(beliefs)[:, None]
    if beliefs is not None and np.shape(beliefs)[-1:] != (classes,):
        raise ValueError(
            f"build_table: beliefs must have the shape [rows, {classes}], not {np.shape(beliefs)}."
        )
    return _sorted_table(rows, targets, classes, beliefs, weights)  # type: ignore[arg-type]


def _packed_totals(table: CountTable, others: Array, candidates: Array) -> Array:
    """AND and population count, as `rule_stats` does it."""
    return total_values(table, others[:, None] & table.atom_bits[candidates])


def _matrix_totals(table: CountTable, others: Array, candidates: Array) -> Array:
    """A product of the candidates' truths with the values of the rows that the other atoms cover."""
    _, depth, groups = table.atom_bits.shape
    values = table.group_values[None, :, None] if table.row_values is None else table.row_values
    values = jnp.broadcast_to(values, (depth, groups, WORD, values.shape[-1]))

    def of_group(group: tuple[Array, Array, Array]) -> Array:
        bits, covered, own = group
        weighted = as_floats(covered)[..., None] * own[None]
        truths = as_floats(bits[candidates])
        return jnp.einsum("lcdb,ldbv->lcv", truths, weighted, precision="highest")

    # The rows are unpacked a tile at a time, which bounds the memory.
    size = min(max(MATMUL_WORDS // depth, 1), groups)

    def tiles(array: Array, axis: int) -> Array:
        """Splits the axis of the groups into leading tiles, and joins its rest with the depth before it."""
        array = jnp.pad(array, [(0, -groups % size * (at == axis)) for at in range(array.ndim)])
        before, after = array.shape[: axis - 1], array.shape[axis + 1 :]
        split = jnp.moveaxis(array.reshape(*before, depth, -1, size, *after), axis, 0)
        return split.reshape(len(split), *before, depth * size, *after)

    parts = tiles(table.atom_bits, 2), tiles(others, 2), tiles(values, 1)
    return jax.lax.map(of_group, parts).sum(axis=0)


@kernel("method")
def count_swaps(
    table: CountTable,
    rule: Integer[Array, " length"],
    candidates: Integer[Array, "*#places candidates"] | None = None,
    *,
    method: str = "auto",
) -> RuleStats:
    """The statistics, `[length, candidates]`, of a rule with each candidate in each of its places.

    A count is linear in each place's one-hot vector, so these are its exact slopes. Use `vmap` for a batch.

    Args:
        table: The rows to count on.
        rule: Atom indices, padded with 0.
        candidates: The atoms to try, for all places or `[length, candidates]`. By default, every atom.
        method: `"packed"`, `"matmul"` for matrix units, or `"auto"`, which takes the second on a TPU. A
            table of numbers or of weighted rows always takes it, because packed sums would not be exact.
    """
    if method not in ("auto", "packed", "matmul"):
        raise ValueError(f"Unknown method {method!r}. Choose from auto, packed, matmul.")
    if candidates is not None and candidates.shape[:-1] not in ((), (1,), rule.shape):
        raise ValueError(
            f"count_swaps: candidates must be a vector, or have a line for each of the rule's {len(rule)} "
            f"places, but has the shape {candidates.shape}."
        )

    def count(table: CountTable, rule: Array, candidates: Array | None) -> RuleStats:
        atoms = len(table.atom_bits)
        tried = jnp.atleast_2d(jnp.arange(atoms) if candidates is None else candidates)
        tried, is_known = known_rules(tried[..., None], atoms)
        rests, are_known = known_rules(
            jnp.where(jnp.eye(len(rule), dtype=bool), 0, rule[None]), atoms
        )
        arguments = table, jax.vmap(cover, (None, 0))(table.atom_bits, rests), tried[..., 0]
        if method == "matmul" or table.row_values is not None:
            totals = _matrix_totals(*arguments)
        else:
            on_tpu = _matrix_totals if method == "auto" else _packed_totals
            totals = jax.lax.platform_dependent(*arguments, tpu=on_tpu, default=_packed_totals)
        totals = jnp.where((is_known & are_known[:, None])[..., None], totals, 0)
        return summarise(totals, table.deviance)

    return with_automatic_axes(count, table, rule, candidates)


def class_counts(table: CountTable, rule: Integer[Array, " length"]) -> Int32[Array, " classes"]:
    """A rule's rows in each class, without their weights. Each group must hold a single class."""
    per_group = jax.lax.population_count(cover(table.atom_bits, rule)).sum(axis=0, dtype=jnp.int32)
    is_member = table.group_values[:, 3 : 3 + table.outputs] > 0
    return jnp.where(is_member, per_group[:, None], 0).sum(axis=0, dtype=jnp.int32)


@kernel("count", "max_length")
def sample_rules(
    key: PRNGKeyArray, truth: Shaped[Array, "rows atoms"], count: int, max_length: int = 4
) -> Int32[Array, "count length"]:
    """Draws rules on which to fit the consequent estimator, with every length equally likely.

    Each is made of distinct atoms that hold on a random row, and so covers at least that row. It is
    shorter if too few atoms hold there.
    """

    def draw(key: PRNGKeyArray, truth: Array) -> Array:
        row_key, atom_key, length_key = jax.random.split(key, 3)
        holds = truth[jax.random.randint(row_key, (), 0, len(truth))].astype(bool).at[0].set(False)
        holds = jnp.pad(holds, (0, max(max_length - len(holds), 0)))
        _, atoms = jax.lax.top_k(holds + jax.random.uniform(atom_key, holds.shape) / 2, max_length)
        is_wanted = jnp.arange(max_length) <= jax.random.randint(length_key, (), 0, max_length)
        return jnp.where(is_wanted & holds[atoms], atoms, 0)

    def draw_all(key: PRNGKeyArray, truth: Array) -> Array:
        return jax.lax.map(
            lambda own: draw(own, truth), jax.random.split(key, count), batch_size=256
        )

    return with_automatic_axes(draw_all, key, truth)
