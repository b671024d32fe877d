"""Exact counts of the rows that rules cover, on truth tables packed 32 rows to a word."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int, Int32, UInt32

from jaxlogic.functional import kernels
from jaxlogic.functional.kernels import WORD, cover, map_rules

# The matrix form's work grows with the atoms, and the packed form's does not.
_MATMUL_ATOMS = 512


@jax.jit
def pack_truth(truth: Bool[ArrayLike, "rows atoms"]) -> UInt32[Array, "atoms words"]:
    """Packs a truth table. Row `r` is bit `r % 32` of word `r // 32`; spare bits are zero.

    >>> import numpy as np
    >>> pack_truth(np.array([[True, False], [True, True]])).tolist()
    [[3], [2]]
    """
    rows, atoms = jnp.shape(truth)
    words = -(-rows // WORD)
    padded = jnp.pad(jnp.asarray(truth).T, [(0, 0), (0, words * WORD - rows)])
    places = jnp.arange(WORD, dtype=jnp.uint32)[None, None, :]
    bits = padded.reshape(atoms, words, WORD).astype(jnp.uint32) << places
    return bits.sum(axis=-1, dtype=jnp.uint32)


@functools.partial(jax.jit, static_argnames="rows")
def unpack_truth(atom_bits: UInt32[Array, "atoms words"], rows: int) -> Bool[Array, "rows atoms"]:
    """Undoes `pack_truth` for a table of `rows` rows."""
    atoms, words = atom_bits.shape
    bits = atom_bits[:, :, None] >> jnp.arange(WORD, dtype=jnp.uint32)[None, None, :]
    return (bits & 1).astype(bool).reshape(atoms, words * WORD)[:, :rows].T


@functools.partial(jax.jit, static_argnames="method")
def count_coverage(
    atom_bits: UInt32[Array, "atoms words"],
    rules: Int[Array, "rules length"],
    *,
    method: str = "auto",
) -> Int32[Array, " rules"]:
    """Counts the rows on which every atom of a rule holds. Exact up to 2**31 - 1 rows.

    Args:
        atom_bits: Truth of each atom, from `pack_truth`.
        rules: Atom indices, padded with 0. The caller checks their range.
        method: `"packed"`, `"matmul"`, `"pallas"` (interpreted, except on CUDA), or `"auto"` to
            choose by platform. All give the same counts, and `jaxlogic bench` times them.
    """
    packed = {"cpu": kernels.count_tiled, "default": kernels.count_packed}
    for_matrix_units = len(atom_bits) <= _MATMUL_ATOMS and rules.size > len(atom_bits)
    methods: dict[str, Any] = {
        "auto": packed | ({"tpu": kernels.count_matmul} if for_matrix_units else {}),
        "packed": packed,
        "matmul": {"default": kernels.count_matmul},
        "pallas": {
            "cuda": functools.partial(kernels.count_pallas, interpret=False),
            "default": functools.partial(kernels.count_pallas, interpret=True),
        },
    }
    if method not in methods:
        raise ValueError(f"Unknown method {method!r}. Choose from {', '.join(methods)}.")
    if not (atom_bits.size and rules.size):
        return jnp.zeros(len(rules), jnp.int32)
    return jax.lax.platform_dependent(atom_bits, rules, **methods[method])


@functools.partial(jax.jit, static_argnames="classes")
def count_by_class(
    atom_bits: UInt32[Array, "atoms words"],
    rules: Int[Array, "rules length"],
    word_classes: Int[Array, " words"],
    classes: int,
) -> Int32[Array, "rules classes"]:
    """Counts each rule's rows by class, where all rows of word `w` have class `word_classes[w]`."""

    def count_one(rule: Array) -> Array:
        per_word = jax.lax.population_count(cover(atom_bits, rule)).astype(jnp.int32)
        return jax.ops.segment_sum(per_word, word_classes, num_segments=classes)

    return map_rules(count_one, rules, atom_bits.shape[1])


def sort_rule(rule: Int[Array, "*rules length"]) -> Int[Array, "*rules length"]:
    """The canonical form of a rule: atoms in rising order, then the padding."""
    last = jnp.iinfo(rule.dtype).max
    ordered = jnp.sort(jnp.where(rule == 0, last, rule), axis=-1)
    return jnp.where(ordered == last, 0, ordered)


@functools.partial(jax.jit, static_argnames="axis_name")
def make_lean(
    atom_bits: UInt32[Array, "atoms words"],
    rules: Int[Array, "rules length"],
    axis_name: str | None = None,
) -> Int[Array, "rules length"]:
    """Drops atoms, the last first, until none can go without changing a rule's rows.

    One pass is enough: an atom that a rule needs is still needed once idle atoms are gone.

    Args:
        atom_bits: Truth of each atom, from `pack_truth`.
        rules: Atom indices, padded with 0.
        axis_name: Inside `shard_map`, the mesh axis over which the words are split.

    Returns:
        The rules with atoms in rising order, then the padding.
    """

    def count(rules: Array) -> Array:
        counts = kernels.count_packed(atom_bits, rules)
        return counts if axis_name is None else jax.lax.psum(counts, axis_name)

    def try_without(rules: Array, position: Array) -> tuple[Array, None]:
        shorter = rules.at[:, position].set(0)
        return jnp.where((count(shorter) == support)[:, None], shorter, rules), None

    support = count(rules)
    lean, _ = jax.lax.scan(try_without, rules, jnp.arange(rules.shape[1]), reverse=True)
    return sort_rule(lean)
