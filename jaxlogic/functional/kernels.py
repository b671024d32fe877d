"""Kernels that compute the same exact counts, each suited to one kind of hardware.

Every kernel returns `[rules, classes]` counts, given the class of each word's rows.
"""

import functools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int32, Integer, UInt32

WORD = 32
# The words that a CPU holds at once. Past its cache, XLA's kernels become several times slower.
CPU_CHUNK_WORDS = 1 << 20
# Words per atom in a tile, so that a tile of a few hundred atoms roughly fits in the cache.
TILE_WORDS = 1280
MATMUL_WORDS = 128
PALLAS_WORDS = 1024
# With up to this many classes, an accelerator sums each class without storing per-word counts.
_FUSED_CLASSES = 8
_EXACT_WORDS = 1 << 19  # These hold 2**24 rows, the most that float32 counts exactly.

AtomBits = UInt32[Array, "atoms words"]
Rules = Integer[Array, "rules length"]
WordClasses = Integer[Array, " words"]
ClassCounts = Int32[Array, "rules classes"]


@functools.cache
def accelerator_chunk_words() -> int:
    """The words that an accelerator holds at once: a sixteenth of its free memory, up to 1 GiB."""
    memory = jax.local_devices()[0].memory_stats() or {}
    free = memory.get("bytes_limit", 1 << 34) - memory.get("bytes_in_use", 0)
    return min(max(1 << (free // 64).bit_length() - 1, CPU_CHUNK_WORDS), 1 << 28)


def cover(atom_bits: Array, rule: Integer[Array, " length"]) -> Array:
    """The packed rows on which every atom of one rule holds."""
    # Use one gather per atom. XLA fuses a chain of ANDs, but would materialise the input of a
    # reduction.
    return functools.reduce(operator.and_, (atom_bits[atom] for atom in rule))


def _in_chunks(function: Callable[[Array], Array], most: int, rules: Array) -> Array:
    """Applies a function of one rule to all of them, at most `most` at a time."""
    count, length = rules.shape
    chunks = -(-count // max(1, most))
    if chunks <= 1:
        return jax.vmap(function)(rules)
    size = -(-count // chunks)
    padded = jnp.pad(rules, [(0, chunks * size - count), (0, 0)])
    results = jax.lax.map(jax.vmap(function), padded.reshape(chunks, size, length))
    return results.reshape(chunks * size, *results.shape[2:])[:count]


def map_rules(function: Callable[[Array], Array], rules: Array, words: int) -> Array:
    """Applies a function that reads `words` words to each rule, in the platform's own chunks."""
    if len(rules) * words <= CPU_CHUNK_WORDS:
        return jax.vmap(function)(rules)
    return jax.lax.platform_dependent(
        rules,
        cpu=partial(_in_chunks, function, CPU_CHUNK_WORDS // words),
        default=partial(_in_chunks, function, accelerator_chunk_words() // words),
    )


def _sum_tiles(
    count: Callable[[Array, Array], Array], atom_bits: Array, word_classes: Array, most: int
) -> Array:
    """Adds up `count` over equal tiles of at most `most` words. The table is never copied whole."""
    words = atom_bits.shape[1]
    if words <= most:
        return count(atom_bits, word_classes)
    tiles = -(-words // most)
    size = -(-words // tiles)

    def add_tile(number: Array, total: Array) -> Array:
        start = jnp.minimum(number * size, words - size)
        # The last tile overlaps the one before it, and must not count those words again.
        fresh = start + jnp.arange(size) >= number * size
        tile = jnp.where(fresh[None], jax.lax.dynamic_slice_in_dim(atom_bits, start, size, 1), 0)
        return total + count(tile, jax.lax.dynamic_slice_in_dim(word_classes, start, size))

    return jax.lax.fori_loop(1, tiles, add_tile, count(atom_bits[:, :size], word_classes[:size]))


def _product_by_class(per_word: Array, word_classes: Array, classes: int) -> Array:
    """Sums counts by class as a product, which is exact for up to `_EXACT_WORDS` words."""
    members = jax.nn.one_hot(word_classes, classes, dtype=jnp.float32)
    members = members[:, 0] if classes == 1 else members  # A CPU is quicker with a vector.
    sums = jnp.dot(per_word.astype(jnp.float32), members, precision="highest")
    return sums.astype(jnp.int32).reshape(classes)


def count_tiled(
    atom_bits: AtomBits, rules: Rules, word_classes: WordClasses, classes: int
) -> ClassCounts:
    """AND and population count for a CPU: all rules on one tile of rows, then on the next."""
    if atom_bits.shape[1] > TILE_WORDS and rules.size < len(atom_bits):
        # Cutting tiles from atoms that no rule uses would cost more than counting.
        atom_bits = atom_bits[rules.ravel()]
        rules = jnp.arange(rules.size).reshape(rules.shape)

    def count(tile: Array, tile_classes: Array) -> Array:
        def count_one(rule: Array) -> Array:
            per_word = jax.lax.population_count(cover(tile, rule))
            return _product_by_class(per_word, tile_classes, classes)

        return _in_chunks(count_one, CPU_CHUNK_WORDS // (8 * tile.shape[1]), rules)

    return _sum_tiles(count, atom_bits, word_classes, TILE_WORDS)


def count_packed(
    atom_bits: AtomBits, rules: Rules, word_classes: WordClasses, classes: int
) -> ClassCounts:
    """AND and population count for an accelerator, in few and large steps, with no scatter."""
    chunk_words = accelerator_chunk_words()

    def count(tile: Array, tile_classes: Array) -> Array:
        def count_one(rule: Array) -> Array:
            per_word = jax.lax.population_count(cover(tile, rule)).astype(jnp.int32)
            if classes > _FUSED_CLASSES:
                return _product_by_class(per_word, tile_classes, classes)
            return jnp.stack(
                [per_word.sum(where=tile_classes == k, dtype=jnp.int32) for k in range(classes)]
            )

        return _in_chunks(count_one, chunk_words // tile.shape[1], rules)

    return _sum_tiles(count, atom_bits, word_classes, min(_EXACT_WORDS, chunk_words // classes))


def count_matmul(
    atom_bits: AtomBits, rules: Rules, word_classes: WordClasses, classes: int
) -> ClassCounts:
    """For matrix units: a row is covered where as many of the rule's atoms hold as it has.

    The factors are small whole numbers, which bfloat16 holds exactly, and their sums are float32.
    No matrix precision can change a count.
    """
    atoms, length = len(atom_bits), rules.shape[1]

    def count(tile: Array, tile_classes: Array) -> Array:
        places = jnp.arange(WORD, dtype=jnp.uint32)[None, None, :]
        truth = ((tile[:, :, None] >> places) & 1).reshape(atoms, -1).astype(jnp.bfloat16)

        def count_one(rule: Array) -> Array:
            uses = jax.nn.one_hot(rule, atoms, dtype=jnp.bfloat16).sum(axis=0)
            holding = jnp.dot(uses, truth, preferred_element_type=jnp.float32)
            per_word = (holding == length).reshape(-1, WORD).sum(axis=1, dtype=jnp.int32)
            return _product_by_class(per_word, tile_classes, classes)

        return map_rules(count_one, rules, truth.shape[1])

    return _sum_tiles(count, atom_bits, word_classes, MATMUL_WORDS)


def count_pallas(
    atom_bits: AtomBits, rules: Rules, word_classes: WordClasses, classes: int, interpret: bool
) -> ClassCounts:
    """For a GPU and a single class: one program for each rule, which keeps its sums in registers."""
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

        zeros = jnp.zeros(PALLAS_WORDS, jnp.int32)
        counts_ref[rule] = jax.lax.fori_loop(0, tiles, add, zeros).sum()

    padded = jnp.pad(atom_bits, [(0, 0), (0, -atom_bits.shape[1] % PALLAS_WORDS)])
    counts = pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct((count,), jnp.int32),
        grid=(count,),
        interpret=interpret,
        compiler_params=triton.CompilerParams(num_warps=4),
    )(jax.lax.bitcast_convert_type(padded, jnp.int32), rules)
    return counts[:, None]
