"""Running a compiled function over any number of rows, so that no row's result depends on the others.

A function is compiled once, for a *step* of a few rows. Hardware may round the first row of a step
differently from the second. So a row's position within its step, its *lane*, is taken from a hash
of the row itself: whatever batch a row comes in, it goes through the very same instructions.
"""

import functools
import itertools
import math
import zlib
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PyTree

from jaxlogic.runtime.programs import Program, cores, in_callers_scope, on_cpu

Arrays = TypeVar("Arrays")  # A pytree of arrays with rows first.
_CPU_STEPS_PER_CALL = 32  # Large enough to make Python's overhead per call negligible.


def block_rows() -> int:
    """The default rows per step: few on a CPU, for low latency, and many on an accelerator."""
    return 32 if on_cpu() else 1024


def take(arrays: Arrays, rows: np.ndarray | slice) -> Arrays:
    """These rows of each array of a pytree."""
    return jax.tree.map(lambda array: array[rows], arrays)


def concatenate(parts: list[Arrays]) -> Arrays:
    """Joins pytrees of one structure, row after row."""
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def _slots_by_lane(leaves: list[np.ndarray], step: int) -> np.ndarray:
    """Each row's slot, which is `step_number * step + lane`. Equal rows share one slot."""
    flat = (
        np.ascontiguousarray(leaf).reshape(len(leaf), math.prod(leaf.shape[1:])) for leaf in leaves
    )
    written = np.hstack([leaf.view(np.uint8) for leaf in flat])
    contents = written.view(f"V{written.shape[1]}").ravel().tolist()
    next_slots = [itertools.count(lane, step) for lane in range(step)]
    slots = {row: next(next_slots[zlib.crc32(row) % step]) for row in dict.fromkeys(contents)}
    return np.array([slots[row] for row in contents], np.intp)


def _run_steps(
    function: Callable[..., PyTree],
    static: tuple[Hashable, ...],
    step: int,
    shared: tuple[PyTree, ...],
    block: PyTree,
    steps: Int[Array, ""],
) -> PyTree:
    """Applies `function` to the first `steps` steps of a block. The other results are zeros."""
    size = len(jax.tree.leaves(block)[0])
    if step == size:
        return function(*static, *shared, block)

    @jax.jit  # With `jit`, `eval_shape` and the loop share a single trace.
    def run(start: Array) -> PyTree:
        part = jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, start, step), block)
        return function(*static, *shared, part)

    def fill(number: Array, results: PyTree) -> PyTree:
        start = number * step
        update = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(update, results, run(start))

    shapes = run.eval_shape(jax.ShapeDtypeStruct((), jnp.int32))
    empty = jax.tree.map(lambda leaf: jnp.zeros((size, *leaf.shape[1:]), leaf.dtype), shapes)
    return jax.lax.fori_loop(jnp.int32(0), steps, fill, empty)


run_steps = Program(_run_steps, static=3)
_run_wide_steps = Program(_run_steps, static=3, wide=True)


def map_rows(
    function: Callable[..., PyTree],
    static: tuple[Hashable, ...],
    shared: tuple[PyTree, ...],
    rows: PyTree,
    step: int,
    *,
    large: bool = False,
    wide: bool = False,
    in_order: bool = False,
    threads: bool = True,
) -> PyTree:
    """Compiles `function(*static, *shared, some_rows)` for `step` rows, and applies it to all `rows`.

    Args:
        function: Treats each row on its own, and returns arrays with rows first.
        static: Its hashable arguments, which are compiled in.
        shared: The arrays that all rows need, such as weights.
        rows: A pytree of NumPy arrays with rows first.
        step: The number of rows that are computed together. Fewer rows are padded to this size, and
            take just as long.
        large: Whether the function multiplies large matrices, as a pretrained encoder does.
        wide: Whether it computes in 64 bits.
        in_order: Whether to fill the steps in order, without lanes. That wastes no slot, and suits
            work whose result cannot depend on rounding, such as counting.
        threads: Whether several blocks may run at once.

    Returns:
        The function's results for all rows, as NumPy arrays.
    """
    leaves, structure = jax.tree.flatten(rows)
    count = len(leaves[0])
    slots = np.arange(count) if in_order or count == 0 else _slots_by_lane(leaves, step)
    used = int(slots.max(initial=-1)) + 1
    # On a CPU, one call takes a block of several small steps, but runs only those that hold rows.
    has_small_steps = on_cpu() and step < block_rows() and not large
    size = step * (_CPU_STEPS_PER_CALL if has_small_steps else 1)
    row_in_slot = np.full(max(used + -used % size, size), -1)
    row_in_slot[slots] = np.arange(count)
    program = _run_wide_steps if wide else run_steps.large if large else run_steps

    def run(start: int) -> PyTree:
        wanted = row_in_slot[start : start + size]
        # Spare rows are ones, as a belief of zeros would give NaN, which `jax_debug_nans` reports.
        block = [np.ones((size, *leaf.shape[1:]), leaf.dtype) for leaf in leaves]
        for padded, leaf in zip(block, leaves, strict=True):
            padded[wanted >= 0] = leaf[wanted[wanted >= 0]]
        steps = np.int32(math.ceil(min(used - start, size) / step))
        with jax.default_matmul_precision("highest"):
            results = program(
                function, static, step, shared, jax.tree.unflatten(structure, block), steps
            )
        return jax.tree.map(np.asarray, results)

    first = run(0)  # Run the first block by itself, so that only one thread compiles.
    if used <= size:
        return take(first, slots)
    # A block is too small for XLA to spread over cores, but it releases the interpreter lock. On
    # an accelerator, a second thread is enough to hide the transfers.
    pool = ThreadPoolExecutor(min(cores(), 16 if on_cpu() else 2) if threads else 1)
    try:
        others = pool.map(in_callers_scope(run), range(size, used, size))
        return take(concatenate([first, *others]), slots)
    finally:
        pool.shutdown(cancel_futures=True)


def map_traced_rows(
    function: Callable[[PyTree], Arrays], rows: PyTree, most: int | None = None
) -> Arrays:
    """Applies `function` to steps of rows inside `jit`, where their number may be symbolic.

    A CPU takes one row at a time, so there too a row's result does not depend on its batch. A step of
    an accelerator has at `most` so many rows.
    """
    count = jax.tree.leaves(rows)[0].shape[0]
    step = 1 if on_cpu() else most or block_rows()
    if isinstance(count, int):
        step = min(step, count)
    steps = (count + step - 1) // step
    positions = jnp.minimum(jnp.arange(steps * step), count - 1).reshape(steps, step)
    rows = jax.tree.map(jnp.asarray, rows)
    results = jax.lax.map(lambda at: function(jax.tree.map(lambda leaf: leaf[at], rows)), positions)
    wanted = jnp.divmod(jnp.arange(count), step)
    return jax.tree.map(lambda leaf: leaf[wanted], results)
