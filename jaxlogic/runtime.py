"""Compiling functions with the library's options, and running them over any number of rows.

A function is compiled once, for a *step* of a few rows. Hardware may round the first row of a step
differently from the second. So a row's position within its step is taken from a hash of the row itself:
whatever batch a row comes in, it goes through the very same instructions.
"""

import contextlib
import functools
import gc
import itertools
import math
import os
import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree

Arrays = TypeVar("Arrays")  # A pytree of arrays with rows first.
Result = TypeVar("Result")
# How much a program has to do. Compiling `light` work takes longer than running it. `large` work multiplies
# large matrices, as a pretrained encoder does.
Work = Literal["light", "usual", "large"]

AXIS = "rows"  # The one axis of the library's meshes.
GPU_OPTIONS: dict[str, bool | int | str] = {
    # An embedding's gradient is a scatter, which must be deterministic for a resumed run to be
    # reproducible.
    "xla_gpu_deterministic_ops": True,
    # With sharded autotuning, the hosts deadlock if one of them finds the program in its cache.
    "xla_gpu_shard_autotuning": False,
}
# The settings that callers change for a block of code, and that make another program.
_SCOPED_SETTINGS = ("default_device", "default_matmul_precision", "threefry_partitionable")
_TRACED_FOR: ContextVar[str | None] = ContextVar("platform", default=None)
_STEPS_PER_CALL = 32  # Large enough to make Python's overhead per call negligible.
# An accelerator's step where rows may fill it in order, because no result depends on their positions.
WIDE_STEP = 1024

# Programs are released when the process uses more than this share of its memory mappings, but only if
# there are so many. Otherwise, if the caller's code held most of the mappings, every call would compile.
_CROWDED, FEWEST_TO_RELEASE = 0.5, 32


@functools.cache
def _first_process() -> int:
    return os.getpid()


def check_process() -> None:
    """Raises in a fork of a process in which this library has used JAX, where JAX would hang."""
    if _first_process() != os.getpid():
        raise RuntimeError(
            "This process was forked after JAX had started, and JAX cannot run in it. With "
            "multiprocessing, use get_context('spawn'). With gunicorn or Celery, load the model in "
            "each worker, and not before they fork (no --preload)."
        )


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_device() -> jax.Device:
    """Where arrays go in this thread, which `jax.default_device` may have changed."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined, unused-ignore]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def on_cpu() -> bool:
    """Whether the work is for a CPU."""
    return (_TRACED_FOR.get() or default_device().platform) == "cpu"


def in_callers_scope(work: Callable[..., Result]) -> Callable[..., Result]:
    """`work` for a worker thread, which would not inherit settings such as `jax.default_device`."""
    settings = {name: getattr(jax.config, f"jax_{name}") for name in _SCOPED_SETTINGS}

    def scoped(*arguments: object) -> Result:
        with contextlib.ExitStack() as scopes:
            for name, value in settings.items():
                scopes.enter_context(getattr(jax, name)(value))
            return work(*arguments)

    return scoped


def for_each_platform(function: Callable[..., Result], *arguments: object) -> Result:
    """Traces a function for both a CPU and an accelerator. Each platform runs its own version."""

    def trace(platform: str, *arguments: object) -> Result:
        token = _TRACED_FOR.set(platform)
        try:
            return function(*arguments)
        finally:
            _TRACED_FOR.reset(token)

    cpu, other = (partial(trace, platform) for platform in ("cpu", "accelerator"))
    return jax.lax.platform_dependent(*arguments, cpu=cpu, default=other)


def make_mesh(devices: Sequence[jax.Device], wanted: int | str) -> Mesh | None:
    """A mesh of the first `wanted` devices, or of "all"; None if that is a single one."""
    chosen = devices[: wanted if isinstance(wanted, int) else None]
    if len(chosen) == 1:
        return None
    return Mesh(np.array(chosen), (AXIS,), axis_types=(AxisType.Explicit,))


def place(array: ArrayLike, mesh: Mesh | None, *axes: str | None) -> jax.Array:
    """Puts an array that every host holds on a mesh, each device taking its own part."""
    if mesh is None:
        return jax.device_put(array)
    host = np.asarray(array)
    sharding = NamedSharding(mesh, PartitionSpec(*axes))
    return jax.make_array_from_callback(host.shape, sharding, lambda part: np.array(host[part]))


def compiler_options(work: Work) -> dict[str, bool | int | str]:
    """The XLA options for the current platform.

    On a CPU they favour quick compilation and a single thread, because compiling dominates most
    fits and threads do not pay off on small arrays. Large work keeps XLA's threads and its
    matrix library, and light work is not optimised at all.
    """
    if default_device().platform == "gpu":
        return GPU_OPTIONS
    if not on_cpu():
        return {}
    options: dict[str, bool | int | str] = {"xla_llvm_disable_expensive_passes": True}
    # Compiling in many parts at once takes a quarter more work, which only spare cores make up for.
    options["xla_cpu_parallel_codegen_split_count"] = max(cores() // 2, 1)
    options["xla_cpu_prefer_vector_width"] = 512  # With AVX-512, counting takes a third less time.
    if jax.__version_info__ < (0, 11):  # Later versions have only the new emitters.
        options["xla_cpu_use_fusion_emitters"] = False
    if work != "large":
        options["xla_backend_optimization_level"] = 0 if work == "light" else 1
        options["xla_cpu_multi_thread_eigen"] = False
        if jax.__version_info__ < (0, 11):
            options["xla_cpu_experimental_ynn_fusion_type"] = ""
    return options


def mappings_in_use() -> float:
    """The fraction of Linux's limit on memory mappings that this process uses; 0 elsewhere."""
    try:
        allowed = int(Path("/proc/sys/vm/max_map_count").read_bytes())
        return Path("/proc/self/maps").read_bytes().count(b"\n") / allowed
    except OSError:
        return 0.0


def _in_32_bits(leaf: object) -> object:
    """Narrows an array that was put on a device under `jax_enable_x64`. JAX itself narrows NumPy's."""
    if isinstance(leaf, jax.Array) and leaf.dtype.name in ("float64", "int64", "uint64"):
        return leaf.astype(leaf.dtype.name.replace("64", "32"))
    return leaf


_traces = Counter[str]()


def _release_programs_if_crowded() -> None:
    """On a CPU, a program takes hundreds of memory mappings, and XLA crashes when none is left.

    That would happen after about 80 fits of different shapes, so all programs are released before.
    """
    _traces["since release"] += 1
    if _traces.total() >= FEWEST_TO_RELEASE and mappings_in_use() > _CROWDED:
        _traces.clear()
        _jitted.cache_clear()
        gc.collect()


@functools.cache
def _jitted(
    function: Callable, static: tuple, donate: tuple[int, ...], work: Work, platform: str
) -> Callable:
    def traced(*arrays: PyTree) -> PyTree:
        _release_programs_if_crowded()
        return function(*static, *arrays)

    traced.__name__ = getattr(static[0] if function is _run_steps else function, "__name__", "run")
    return jax.jit(traced, donate_argnums=donate, compiler_options=compiler_options(work))


def run_compiled(
    function: Callable[..., Result],
    static: tuple,
    *arrays: PyTree,
    donate: tuple[int, ...] = (),
    work: Work = "usual",
) -> Result:
    """Runs `function(*static, *arrays)` under `jit`, with `compiler_options`.

    JAX accepts such options only on the outermost `jit`, so public kernels and exported functions carry
    none. It computes in 32 bits whatever the caller's `jax_enable_x64`, so that a model does not depend on
    that. `donate` has the positions of the `arrays` that may be overwritten.
    """
    check_process()
    with contextlib.ExitStack() as scopes:
        if jax.config.jax_enable_x64:  # type: ignore[attr-defined, unused-ignore]
            arrays = jax.tree.map(_in_32_bits, arrays)
            scopes.enter_context(jax.enable_x64(False))
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined, unused-ignore]
            arrays = jax.device_put(arrays)
        if not jax.sharding.get_abstract_mesh().empty:  # Our arrays are not on the caller's mesh.
            scopes.enter_context(jax.set_mesh(None))
        return _jitted(function, static, donate, work, default_device().platform)(*arrays)


def block_rows() -> int:
    """The default rows per step.

    Hashing leaves some positions with more rows than others, and the fullest sets the number of steps. So
    wider steps would suit an accelerator only for very large batches: with 64, about a quarter of the
    slots are padding at 4,096 rows, and an eighth at 16,384.
    """
    return 32 if on_cpu() else 64


def take(arrays: Arrays, rows: np.ndarray | slice) -> Arrays:
    """These rows of each array of a pytree."""
    return jax.tree.map(lambda array: array[rows], arrays)


def concatenate(parts: list[Arrays]) -> Arrays:
    """Joins pytrees of one structure, row after row."""
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def _slots_by_hash(leaves: list[np.ndarray], step: int) -> np.ndarray:
    """Each row's slot, which is `step_number * step + position`. Equal rows share one slot."""
    flat = (
        np.ascontiguousarray(leaf).reshape(len(leaf), math.prod(leaf.shape[1:])) for leaf in leaves
    )
    written = np.hstack([leaf.view(np.uint8) for leaf in flat])
    contents = written.view(f"V{written.shape[1]}").ravel().tolist()
    next_slots = [itertools.count(position, step) for position in range(step)]
    slots = {row: next(next_slots[zlib.crc32(row) % step]) for row in dict.fromkeys(contents)}
    return np.array([slots[row] for row in contents], np.intp)


def _run_steps(
    function: Callable, static: tuple, step: int, shared: PyTree, block: PyTree, steps: Array
) -> PyTree:
    """Applies `function` to the first `steps` steps of a block. The other results are zeros."""
    size = len(jax.tree.leaves(block)[0])

    @jax.jit  # With `jit`, `eval_shape` and the loop share a single trace.
    def run(start: Array) -> PyTree:
        part = jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, start, step), block)
        with jax.default_matmul_precision("highest"):
            return function(*static, shared, part)

    def fill(number: Array, results: PyTree) -> PyTree:
        start = number * step
        update = partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(update, results, run(start))

    if step == size:
        return run(0)
    shapes = run.eval_shape(jax.ShapeDtypeStruct((), jnp.int32))
    empty = jax.tree.map(lambda leaf: jnp.zeros((size, *leaf.shape[1:]), leaf.dtype), shapes)
    return jax.lax.fori_loop(jnp.int32(0), steps, fill, empty)


def map_rows(
    function: Callable,
    shared: PyTree,
    rows: PyTree,
    step: int,
    static: tuple[Hashable, ...] = (),
    *,
    work: Work = "usual",
    in_order: bool = False,
    threads: bool = True,
) -> PyTree:
    """Compiles `function(*static, shared, some_rows)` for `step` rows, and applies it to all `rows`.

    Args:
        function: Treats each row on its own, and returns arrays with rows first.
        shared: The arrays that all rows need, such as weights.
        rows: A pytree of NumPy arrays with rows first.
        step: The number of rows that are computed together. Fewer rows are padded to this size, and
            take just as long.
        static: Hashable arguments, which are compiled in.
        work: How much the function has to do.
        in_order: Whether to fill the steps in order. That wastes no slot, and suits work whose result
            cannot depend on rounding, such as counting.
        threads: Whether several blocks may run at once.

    Returns:
        The function's results for all rows, as NumPy arrays.
    """
    leaves = jax.tree.leaves(rows)
    count = len(leaves[0])
    slots = np.arange(count) if in_order or not count else _slots_by_hash(leaves, step)
    used = int(slots.max(initial=-1)) + 1
    if (
        in_order and not on_cpu()
    ):  # A few rows then need no whole step. Powers of 4 keep the programs few.
        step = min(step, 4 ** max(math.ceil(math.log(count or 1, 4)), 2))
    # One call takes a block of several small steps, but runs only those that hold rows.
    is_small = step < block_rows() if on_cpu() else not in_order
    size = step * (_STEPS_PER_CALL if is_small and work != "large" else 1)
    # Spare slots repeat the first row. Zeros could give NaN, which `jax_debug_nans` would report.
    row_in_slot = np.zeros(max(used + -used % size, size), np.intp)
    row_in_slot[slots] = np.arange(count)
    if not count:
        rows = jax.tree.map(lambda leaf: np.ones((1, *leaf.shape[1:]), leaf.dtype), rows)

    def run(start: int) -> PyTree:
        block = take(rows, row_in_slot[start : start + size])
        steps = np.int32(math.ceil(min(used - start, size) / step))
        results = run_compiled(
            _run_steps, (function, static, step), shared, block, steps, work=work
        )
        return jax.tree.map(np.asarray, results)

    first = run(0)  # Run the first block by itself, so that only one thread compiles.
    if used <= size:
        return take(first, slots)
    # A block is too small for XLA to spread over cores, but it releases the interpreter lock. On
    # an accelerator, a second thread is enough to hide the transfers.
    with ThreadPoolExecutor(min(cores(), 16 if on_cpu() else 2) if threads else 1) as pool:
        others = pool.map(in_callers_scope(run), range(size, used, size))
        return take(concatenate([first, *others]), slots)


def map_traced_rows(
    function: Callable[[PyTree], Arrays], rows: PyTree, most: int | None = None
) -> Arrays:
    """Applies `function` to steps of rows inside `jit`, where their number may be symbolic.

    A CPU takes one row at a time, so there too a row's result does not depend on its batch. A step of
    an accelerator has at `most` so many rows.
    """
    count = jax.tree.leaves(rows)[0].shape[0]
    step = 1 if on_cpu() else most or WIDE_STEP
    if isinstance(count, int):
        step = min(step, count)
    steps = (count + step - 1) // step
    positions = jnp.minimum(jnp.arange(steps * step), count - 1).reshape(steps, step)
    rows = jax.tree.map(jnp.asarray, rows)
    results = jax.lax.map(lambda at: function(jax.tree.map(lambda leaf: leaf[at], rows)), positions)
    wanted = jnp.divmod(jnp.arange(count), step)
    return jax.tree.map(lambda leaf: leaf[wanted], results)
