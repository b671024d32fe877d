"""Running a compiled function over any number of rows, in padded blocks of one size.

One size means one compilation, and a row's result never depends on the rows around it.
"""

import functools
import os
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxlogic.runtime.programs import Program, on_cpu

STEPS = 16  # To a block, on a CPU.


def block_rows() -> int:
    """Rows to a block: few on a CPU, so that one row is quick, and many on an accelerator."""
    return 32 if on_cpu() else 1024


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def take(arrays: PyTree, rows: np.ndarray | slice) -> PyTree:
    """These rows of each array of a pytree."""
    return jax.tree.map(lambda array: array[rows], arrays)


def map_blocks(function: Callable[[PyTree], PyTree], inputs: PyTree, size: int) -> PyTree:
    """Applies `function` to blocks of a pytree of arrays with rows first, and joins the results."""
    leaves, structure = jax.tree.flatten(inputs)
    rows = len(leaves[0])

    def block(leaf: np.ndarray, start: int) -> np.ndarray:
        part = leaf[start : start + size]
        if len(part) == size:
            return part
        padded = np.zeros((size, *leaf.shape[1:]), leaf.dtype)
        padded[: len(part)] = part
        return padded

    def run(start: int) -> tuple[list[np.ndarray], Any]:
        with jax.default_matmul_precision("highest"):
            result = function(
                jax.tree.unflatten(structure, [block(leaf, start) for leaf in leaves])
            )
        parts, shape = jax.tree.flatten(result)
        return [np.asarray(part)[: rows - start] for part in parts], shape

    first, shape = run(0)  # Alone, so that only one thread compiles.
    if rows <= size:
        return jax.tree.unflatten(shape, first)
    results = [np.empty((rows, *part.shape[1:]), part.dtype) for part in first]

    def store(start: int, parts: list[np.ndarray]) -> None:
        for whole, part in zip(results, parts, strict=True):
            whole[start : start + size] = part

    store(0, first)
    # A block is too small for XLA to spread over cores, but it releases the interpreter lock. On
    # an accelerator, a second thread is enough to hide the transfers.
    pool = ThreadPoolExecutor(min(cores(), 16 if on_cpu() else 2))
    try:
        starts = range(size, rows, size)
        for at in range(0, len(starts), 1024):
            list(pool.map(lambda start: store(start, run(start)[0]), starts[at : at + 1024]))
    finally:
        pool.shutdown(cancel_futures=True)
    return jax.tree.unflatten(shape, results)


def _run_steps(
    function: Callable[..., PyTree],
    static: tuple[Hashable, ...],
    step: int,
    shared: tuple[PyTree, ...],
    block: tuple[PyTree, Array],
) -> PyTree:
    """Applies `function` to those steps of a block that hold rows, which `filled` marks."""
    inputs, filled = block
    if step == len(filled):
        return function(*static, *shared, inputs)

    @jax.jit  # So that it is traced once, for its shapes and for the loop.
    def run(start: Array) -> PyTree:
        part = jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, start, step), inputs)
        return function(*static, *shared, part)

    def fill(number: Array, results: PyTree) -> PyTree:
        start = number * step
        update = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(update, results, run(start))

    shapes = run.eval_shape(jax.ShapeDtypeStruct((), jnp.int32))
    empty = jax.tree.map(lambda leaf: jnp.zeros((len(filled), *leaf.shape[1:]), leaf.dtype), shapes)
    steps = (filled.sum(dtype=jnp.int32) + step - 1) // step
    return jax.lax.fori_loop(jnp.int32(0), steps, fill, empty)


run_steps = Program(_run_steps, static=3)


def map_steps(
    function: Callable[..., PyTree],
    static: tuple[Hashable, ...],
    shared: tuple[PyTree, ...],
    inputs: PyTree,
    step: int,
    steps: int | None = None,
    large: bool = False,
) -> PyTree:
    """Compiles `function(*static, *shared, rows)` for `step` rows, and applies it to all `inputs`.

    On a CPU one call takes several `steps`, but only those that hold rows. So a single row pays
    for one step, a batch pays for few calls, and both run the very same code.
    """
    filled = np.ones(len(jax.tree.leaves(inputs)[0]), bool)
    run = functools.partial(run_steps.large if large else run_steps, function, static, step, shared)
    return map_blocks(run, (inputs, filled), step * (steps or (STEPS if on_cpu() else 1)))
