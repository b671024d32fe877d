"""Running a compiled function over any number of rows, in padded blocks of one size.

One size means one compilation, and a row's result never depends on the rows around it.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np


def on_cpu() -> bool:
    """Whether JAX computes on the CPU."""
    return jax.default_backend() == "cpu"


def block_rows() -> int:
    """Rows to a block: few on a CPU, so that one row is quick, and many on an accelerator."""
    return 32 if on_cpu() else 512


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_blocks(function: Callable[[Any], Any], inputs: Any, size: int) -> Any:
    """Applies `function` to blocks of a pytree of arrays with rows first, and joins the results."""
    leaves, structure = jax.tree.flatten(inputs)
    rows = len(leaves[0])

    def block(leaf: np.ndarray, start: int) -> np.ndarray:
        part = leaf[start : start + size]
        if len(part) == size:
            return part
        return np.concatenate([part, np.zeros((size - len(part), *leaf.shape[1:]), leaf.dtype)])

    def run(start: int) -> Any:
        with jax.default_matmul_precision("highest"):
            result = function(
                jax.tree.unflatten(structure, [block(leaf, start) for leaf in leaves])
            )
        return jax.tree.map(np.asarray, result)

    first = run(0)  # Alone, so that only one thread compiles.
    if rows <= size:
        return jax.tree.map(lambda part: part[:rows], first)
    results = jax.tree.map(lambda part: np.empty((rows, *part.shape[1:]), part.dtype), first)

    def store(start: int, result: Any) -> None:
        for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(result), strict=True):
            whole[start : start + size] = part[: rows - start]

    store(0, first)
    # A block is too small for XLA to spread over cores, but it releases the interpreter lock.
    pool = ThreadPoolExecutor(min(_cores(), 16))
    try:
        starts = range(size, rows, size)
        for at in range(0, len(starts), 1024):
            list(pool.map(lambda start: store(start, run(start)), starts[at : at + 1024]))
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def length_buckets(ids: np.ndarray) -> np.ndarray:
    """For each row of ids padded with 0, the bucket's length: 16, 32, 64 and so on, or the full one."""
    lengths = np.maximum(np.count_nonzero(ids, axis=1), 16)
    return np.minimum(1 << np.ceil(np.log2(lengths)).astype(int), ids.shape[1])


def trimmed(inputs: tuple[np.ndarray, ...], ragged: int, length: int) -> tuple[np.ndarray, ...]:
    """The inputs, with the padded one at position `ragged` cut to `length`."""
    return tuple(array[..., :length] if at == ragged else array for at, array in enumerate(inputs))


def map_buckets(function: Callable[[Any], Any], inputs: tuple[np.ndarray, ...], ragged: int) -> Any:
    """Like `map_blocks`, where `inputs[ragged]` holds padded ids.

    A row's bucket follows from its own length, so its result still depends on no other row.
    """
    lengths = length_buckets(inputs[ragged])
    parts = []
    for length in np.unique(lengths).tolist() or [inputs[ragged].shape[1]]:
        rows = trimmed(tuple(array[lengths == length] for array in inputs), ragged, length)
        parts.append(map_blocks(function, rows, max(1, 32 * block_rows() // length)))
    order = np.argsort(np.argsort(lengths, kind="stable"))
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[order], *parts)
