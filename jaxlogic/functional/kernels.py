"""Ways to the same exact counts, each shaped for one kind of hardware."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

WORD = 32
# Words held at once. Past the cache, XLA's CPU kernels become several times slower.
CHUNK_WORDS = 1 << 20
TILE_WORDS = 1280  # Of each atom, so that a tile of a few hundred atoms stays near the cache.
MATMUL_WORDS, MATMUL_RULES = 128, 2048
PALLAS_WORDS = 1024


def cover(atom_bits: Array, rule: Int[Array, " length"]) -> Array:
    """The packed rows on which every atom of one rule holds."""
    # One gather per atom: XLA fuses this chain, but stores the operand of a reduction.
    return functools.reduce(operator.and_, (atom_bits[atom] for atom in rule))


def map_rules(function: Callable[[Array], Array], rules: Array, words: int) -> Array:
    """Applies a function of one rule to all of them, in chunks of bounded memory."""
    count, length = rules.shape
    chunks = -(-count // max(1, CHUNK_WORDS // max(words, 1)))
    if chunks <= 1:
        return jax.vmap(function)(rules)
    size = -(-count // chunks)
    padded = jnp.pad(rules, [(0, chunks * size - count), (0, 0)])
    results = jax.lax.map(jax.vmap(function), padded.reshape(chunks, size, length))
    return results.reshape(chunks * size, *results.shape[2:])[:count]


def _sum_tiles(count: Callable[[Array], Array], atom_bits: Array, most: int) -> Array:
    """Adds up `count` over equal tiles of at most `most` words. The table is never copied whole."""
    words = atom_bits.shape[1]
    if words <= most:
        return count(atom_bits)
    tiles = -(-words // most)
    size = -(-words // tiles)

    def tile(number: Array) -> Array:
        start = jnp.minimum(number * size, words - size)
        fresh = start + jnp.arange(size) >= number * size  # The last tile overlaps the one before.
        return jnp.where(fresh[None], jax.lax.dynamic_slice_in_dim(atom_bits, start, size, 1), 0)

    first = count(atom_bits[:, :size])
    return jax.lax.fori_loop(1, tiles, lambda number, total: total + count(tile(number)), first)


def count_packed(atom_bits: Array, rules: Array) -> Array:
    """AND and population count, left to XLA."""

    def count_one(rule: Array) -> Array:
        return jax.lax.population_count(cover(atom_bits, rule)).sum(dtype=jnp.int32)

    return map_rules(count_one, rules, atom_bits.shape[1])


def count_tiled(atom_bits: Array, rules: Array) -> Array:
    """`count_packed` for a CPU: all rules on one tile of rows, then on the next."""
    if rules.size <= len(atom_bits):  # Cutting the tiles would cost more than counting.
        return count_packed(atom_bits, rules)

    def count(tile: Array) -> Array:
        def count_one(rule: Array) -> Array:
            per_word = jax.lax.population_count(cover(tile, rule)).astype(jnp.float32)
            # XLA's product is faster than its sum, and exact: a tile has far fewer than 2**24 rows.
            return jnp.dot(per_word, jnp.ones_like(per_word), precision="highest").astype(jnp.int32)

        return map_rules(count_one, rules, 8 * tile.shape[1])

    return _sum_tiles(count, atom_bits, TILE_WORDS)


def count_matmul(atom_bits: Array, rules: Array) -> Array:
    """For matrix units: a row is covered where as many of the rule's atoms hold as it has.

    The factors are small whole numbers, which bfloat16 holds exactly, and their sums are float32.
    No matrix precision can change a count.
    """
    atoms, length = len(atom_bits), rules.shape[1]

    def count(tile: Array) -> Array:
        places = jnp.arange(WORD, dtype=jnp.uint32)[None, None, :]
        truth = ((tile[:, :, None] >> places) & 1).reshape(atoms, -1).astype(jnp.bfloat16)

        def count_one(rule: Array) -> Array:
            uses = jax.nn.one_hot(rule, atoms, dtype=jnp.bfloat16).sum(axis=0)
            holding = jnp.dot(uses, truth, preferred_element_type=jnp.float32)
            return (holding == length).sum(dtype=jnp.int32)

        return map_rules(count_one, rules, CHUNK_WORDS // MATMUL_RULES)

    return _sum_tiles(count, atom_bits, MATMUL_WORDS)


def count_pallas(atom_bits: Array, rules: Array, interpret: bool) -> Array:
    """For a GPU: one program for each rule, which keeps its sums in registers."""
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import triton

    (count, length), tiles = rules.shape, -(-atom_bits.shape[1] // PALLAS_WORDS)

    def kernel(bits_ref: Any, rules_ref: Any, counts_ref: Any) -> None:
        rule = pl.program_id(0)
        atoms = [rules_ref[rule, at] for at in range(length)]

        def add(tile: Array, sums: Array) -> Array:
            words = pl.ds(tile * PALLAS_WORDS, PALLAS_WORDS)
            covered = functools.reduce(operator.and_, (bits_ref[atom, words] for atom in atoms))
            return sums + jax.lax.population_count(covered)

        counts_ref[rule] = jax.lax.fori_loop(
            0, tiles, add, jnp.zeros(PALLAS_WORDS, jnp.int32)
        ).sum()

    padded = jnp.pad(atom_bits, [(0, 0), (0, -atom_bits.shape[1] % PALLAS_WORDS)])
    return pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct((count,), jnp.int32),
        grid=(count,),
        interpret=interpret,
        compiler_params=triton.CompilerParams(num_warps=4),
    )(jax.lax.bitcast_convert_type(padded, jnp.int32), rules.clip(0, len(atom_bits) - 1))
