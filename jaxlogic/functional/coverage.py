"""Exact counts of the rows that rules cover, on truth tables packed 32 rows to a word."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int32, Integer, Shaped, UInt32

from jaxlogic.functional import kernels
from jaxlogic.functional.checks import kernel
from jaxlogic.functional.kernels import WORD
from jaxlogic.functional.sharding import Axes, over_shards, with_automatic_axes

# The most atoms for which a TPU uses the matmul kernel. Its work grows with the number of atoms,
# while the packed kernel's does not.
_MATMUL_ATOMS = 512


@kernel()
def pack_truth(truth: Shaped[Array, "rows atoms"]) -> UInt32[Array, "atoms words"]:
    """Packs a truth table. Row `r` is bit `r % 32` of word `r // 32`; spare bits are zero.

    As in NumPy, any number but 0 is true.

    >>> pack_truth([[True, False], [True, True]]).tolist()
    [[3], [2]]
    """
    rows, atoms = truth.shape
    words = -(-rows // WORD)

    def pack(truth: Array) -> Array:
        padded = jnp.pad(truth.astype(bool).T, [(0, 0), (0, words * WORD - rows)])
        places = jnp.arange(WORD, dtype=jnp.uint32)[None, None, :]
        bits = padded.reshape(atoms, words, WORD).astype(jnp.uint32) << places
        return bits.sum(axis=-1, dtype=jnp.uint32)

    return with_automatic_axes(pack, truth)


@kernel("rows")
def unpack_truth(atom_bits: UInt32[Array, "atoms words"], rows: int) -> Bool[Array, "rows atoms"]:
    """Undoes `pack_truth` for a table of `rows` rows."""
    atoms, words = atom_bits.shape
    if not 0 <= rows <= words * WORD:
        raise ValueError(f"unpack_truth: rows is {rows}, but atom_bits holds 0 to {words * WORD}.")

    def unpack(atom_bits: Array) -> Array:
        bits = atom_bits[:, :, None] >> jnp.arange(WORD, dtype=jnp.uint32)[None, None, :]
        return (bits & 1).astype(bool).reshape(atoms, words * WORD)[:, :rows].T

    return with_automatic_axes(unpack, atom_bits)


def known_rules(rules: Array, atoms: int) -> tuple[Array, Array]:
    """The rules with every index in range, and for each rule whether they all were."""
    indices = rules.astype(jnp.int32)
    known = (indices >= 0) & (indices < atoms)
    return jnp.where(known, indices, 0), known.all(axis=-1)


def _kernels(method: str, atoms: int, rules: Array) -> dict[str, Callable[..., Array]]:
    """The kernel of a method on each platform."""
    packed = {"cpu": kernels.count_tiled, "default": kernels.count_packed}
    suits_matrix_units = atoms <= _MATMUL_ATOMS and rules.size > atoms
    methods: dict[str, dict[str, Callable[..., Array]]] = {
        "auto": {**packed, "tpu": kernels.count_matmul} if suits_matrix_units else {**packed},
        "packed": {**packed},
        "matmul": {"default": kernels.count_matmul},
        "pallas": {
            "cuda": partial(kernels.count_pallas, interpret=False),
            "default": partial(kernels.count_pallas, interpret=True),
        },
    }
    if method not in methods:
        raise ValueError(f"Unknown method {method!r}. Choose from {', '.join(methods)}.")
    return methods[method]


def _count(
    atom_bits: Array, rules: Array, word_classes: Array, axes: Axes, *, classes: int, method: str
) -> Array:
    """Counts on one device's words, and adds the counts of the others along `axes`."""
    branches = {
        platform: partial(count, classes=classes)
        for platform, count in _kernels(method, len(atom_bits), rules).items()
    }
    if not (atom_bits.size and len(rules)):
        return jnp.zeros((len(rules), classes), jnp.int32)
    rules, known = known_rules(
        rules if rules.shape[1] else jnp.zeros((len(rules), 1)), len(atom_bits)
    )
    counts = jax.lax.platform_dependent(atom_bits, rules, word_classes, **branches)
    counts = jnp.where(known[:, None], counts, 0)
    return jax.lax.psum(counts, axes) if axes else counts


@kernel("method")
def count_coverage(
    atom_bits: UInt32[Array, "atoms words"],
    rules: Integer[Array, "rules length"],
    *,
    method: str = "auto",
) -> Int32[Array, " rules"]:
    """Counts the rows on which every atom of a rule holds. Exact up to 2**31 - 1 rows.

    On a mesh, the words of `atom_bits` and the rules may each be sharded.

    Args:
        atom_bits: Truth of each atom, from `pack_truth`.
        rules: Atom indices, padded with 0. One that is negative or too large holds on no row.
        method: `"packed"`, `"matmul"`, `"pallas"` (interpreted, except on CUDA), or `"auto"` to
            choose by platform. All give the same counts, and `jaxlogic bench` times them.
    """
    count = partial(_count, classes=1, method=method)
    return over_shards(count, atom_bits, rules, jnp.zeros(atom_bits.shape[1], jnp.int32))[:, 0]


@kernel("classes")
def count_by_class(
    atom_bits: UInt32[Array, "atoms words"],
    rules: Integer[Array, "rules length"],
    word_classes: Integer[Array, " words"],
    classes: int,
) -> Int32[Array, "rules classes"]:
    """Counts each rule's rows by class, where all rows of word `w` have class `word_classes[w]`.

    This runs the kernels of `count_coverage`, and treats indices and meshes as that does.
    """
    count = partial(_count, classes=classes, method="auto")
    return over_shards(count, atom_bits, rules, word_classes)


def sort_rule(rule: Integer[Array, "*rules length"]) -> Integer[Array, "*rules length"]:
    """The canonical form of a rule: atoms in rising order, then the padding."""
    last = jnp.iinfo(rule.dtype).max
    ordered = jnp.sort(jnp.where(rule == 0, last, rule), axis=-1)
    return jnp.where(ordered == last, 0, ordered)


@kernel("axis_name")
def make_lean(
    atom_bits: UInt32[Array, "atoms words"],
    rules: Integer[Array, "rules length"],
    axis_name: str | None = None,
) -> Integer[Array, "rules length"]:
    """Drops atoms, the last first, until none can go without changing a rule's rows.

    One pass is enough: an atom that a rule needs is still needed after redundant atoms are dropped.

    Args:
        atom_bits: Truth of each atom, from `pack_truth`.
        rules: Atom indices, padded with 0.
        axis_name: Inside `shard_map`, the mesh axis over which the words are split.

    Returns:
        The rules with atoms in rising order, then the padding.
    """
    length = rules.shape[1]

    def lean(atom_bits: Array, rules: Array, word_classes: Array, axes: Axes) -> Array:
        axes = (*axes, axis_name) if axis_name else axes

        # The first iteration drops no atom, and so computes the full rule's support. Doing that
        # inside the scan means that the counting kernel is compiled only once.
        def try_without(kept: tuple[Array, Array], at: Array) -> tuple[tuple[Array, Array], None]:
            rules, support = kept
            shorter = jnp.where(jnp.arange(length)[None, :] == at, 0, rules)
            counts = count_coverage(atom_bits, shorter)[:, None]
            counts = jax.lax.psum(counts, axes) if axes else counts
            support = jnp.where(at == length, counts, support)
            return (jnp.where(counts == support, shorter, rules), support), None

        start = rules, jnp.zeros_like(rules, jnp.int32, shape=(len(rules), 1))
        (rules, _), _ = jax.lax.scan(try_without, start, jnp.arange(length + 1), reverse=True)
        return sort_rule(rules)

    return over_shards(lean, atom_bits, rules, jnp.zeros(atom_bits.shape[1], jnp.int32))
