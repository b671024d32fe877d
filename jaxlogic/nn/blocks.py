"""Running a compiled function over any number of rows, in padded blocks of one size.

One size means one compilation, and a row's result never depends on the rows around it.
"""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

STEPS = 16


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


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run_steps(function: Any, static: tuple[Any, ...], step: int, shared: Any, block: Any) -> Any:
    inputs, live = block

    def run(start: Any) -> Any:
        part = jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, start, step), inputs)
        return function(*static, *shared, part)

    def fill(number: jax.Array, results: Any) -> Any:
        update = functools.partial(
            jax.lax.dynamic_update_slice_in_dim, start_index=number * step, axis=0
        )
        return jax.tree.map(update, results, run(number * step))

    shapes = jax.eval_shape(run, 0)
    empty = jax.tree.map(lambda leaf: jnp.zeros((len(live), *leaf.shape[1:]), leaf.dtype), shapes)
    return jax.lax.fori_loop(0, (live.sum() + step - 1) // step, fill, empty)


def map_steps(
    function: Callable[..., Any],
    static: tuple[Any, ...],
    shared: tuple[Any, ...],
    inputs: Any,
    step: int,
) -> Any:
    """`map_blocks` of the jitted `function(*static, *shared, rows)`, for small steps on a CPU.

    One call takes many steps, but only those that hold rows. So a single row pays for one step, a
    batch pays for few calls, and both run the very same code.
    """
    if not on_cpu():
        return map_blocks(functools.partial(function, *static, *shared), inputs, step)
    live = np.ones(len(jax.tree.leaves(inputs)[0]), bool)
    run = functools.partial(_run_steps, function, static, step, shared)
    return map_blocks(run, (inputs, live), STEPS * step)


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
