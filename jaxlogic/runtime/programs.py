"""The compiled programs of a fit and a prediction."""

import contextlib
import functools
import gc
import os
import threading
import weakref
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from pathlib import Path
from typing import ClassVar, Generic, ParamSpec, TypeVar

import jax

from jaxlogic.runtime.forks import check_process
from jaxlogic.runtime.program_keys import program_key
from jaxlogic.runtime.program_store import compile_and_store, read_program, store_folder

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

GPU_OPTIONS: dict[str, bool | int | str] = {
    # An embedding's gradient is a scatter, which must be deterministic for a resumed run to be
    # reproducible.
    "xla_gpu_deterministic_ops": True,
    # With sharded autotuning, the hosts deadlock if one of them finds the program in its cache.
    "xla_gpu_shard_autotuning": False,
}
_CROWDED = 0.5
# Programs are released when the process uses more than `_CROWDED` of its memory mappings, but only
# after this many loads. Otherwise, if the caller's code held most of the mappings, every call
# would recompile.
FEWEST_TO_RELEASE = 32
# The settings that callers change for a block of code, and that make another program.
_SCOPED_SETTINGS = ("default_device", "default_matmul_precision", "threefry_partitionable")

_TRACED_FOR: ContextVar[str | None] = ContextVar("platform", default=None)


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


def in_callers_scope(work: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`work` for a worker thread, which would not inherit settings such as `jax.default_device`."""
    settings = {name: getattr(jax.config, f"jax_{name}") for name in _SCOPED_SETTINGS}

    def scoped(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        with contextlib.ExitStack() as scopes:
            for name, value in settings.items():
                scopes.enter_context(getattr(jax, name)(value))
            return work(*arguments, **named)

    return scoped


def for_each_platform(function: Callable[..., Result], *arguments: object) -> Result:
    """Traces a function for both a CPU and an accelerator. Each platform runs its own version."""

    def trace(platform: str, *arguments: object) -> Result:
        token = _TRACED_FOR.set(platform)
        try:
            return function(*arguments)
        finally:
            _TRACED_FOR.reset(token)

    cpu, other = (functools.partial(trace, platform) for platform in ("cpu", "accelerator"))
    return jax.lax.platform_dependent(*arguments, cpu=cpu, default=other)


def compiler_options(large: bool) -> dict[str, bool | int | str]:
    """The XLA options for the current platform.

    On a CPU they favour quick compilation and a single thread, because compiling dominates most
    fits and threads do not pay off on small arrays. A `large` program, such as a pretrained
    encoder's, keeps XLA's threads and its matrix library.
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
    if not large:
        options |= {"xla_backend_optimization_level": 1, "xla_cpu_multi_thread_eigen": False}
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


class Program(Generic[Result]):
    """A function that is compiled with our options, and kept between processes.

    The options and the store affect only this function. Compiler options are accepted only on the
    outermost `jit`. So public kernels and exported functions carry no options, and the library wraps them
    in a `Program` where it calls them.

    It computes in 32 bits whatever the caller's `jax_enable_x64`, so that a model does not depend on that.

    On a CPU, a compiled program takes hundreds of memory mappings, and XLA crashes when none is
    left, which happens after about 80 fits with different shapes. So all programs are released
    before that point, and loaded again when they are next needed.
    """

    _all: ClassVar[weakref.WeakSet["Program"]] = weakref.WeakSet()
    _loads: ClassVar[int] = 0  # The number of programs since they were last released.

    def __init__(
        self,
        function: Callable[..., Result],
        static: int = 0,
        donate: tuple[int, ...] = (),
        large: bool = False,
        wide: bool = False,
    ) -> None:
        """The first `static` arguments are hashable constants. A `wide` program computes in 64 bits."""
        self._wide = wide
        self.function, self._static, self._donate, self._large = function, static, donate, large
        self.loaded: dict[Hashable, jax.stages.Compiled] = {}
        self._locks: dict[Hashable, threading.Lock] = {}
        self._all.add(self)

    @classmethod
    def _release_if_low_on_mappings(cls) -> None:
        cls._loads += 1
        if cls._loads >= FEWEST_TO_RELEASE and mappings_in_use() > _CROWDED:
            cls._loads = 0
            for program in list(cls._all):
                program.loaded.clear()
            gc.collect()

    @functools.cached_property
    def large(self) -> "Program[Result]":
        """The same function, compiled for large matrices."""
        return Program(self.function, self._static, self._donate, large=True)

    def lower(self, *arguments: object) -> jax.stages.Lowered:
        """Traces the function. JAX keeps nothing of that once the result is let go."""
        return jax.jit(
            functools.wraps(self.function)(lambda *given: self.function(*given)),
            static_argnums=range(self._static),
            donate_argnums=self._donate,
            compiler_options=compiler_options(self._large),
        ).lower(*arguments)

    def _load(self, arguments: tuple[object, ...]) -> jax.stages.Compiled:
        """The program from the store; or compiled, and then stored."""
        self._release_if_low_on_mappings()
        static, arrays = arguments[: self._static], arguments[self._static :]
        leaves, structure = jax.tree.flatten(arrays)
        folder, device = store_folder(), default_device()
        is_local = all(leaf.devices() == {device} for leaf in leaves if isinstance(leaf, jax.Array))
        shapes = [(repr(jax.typeof(leaf)), getattr(leaf, "committed", False)) for leaf in leaves]
        parts = self.function, self._donate, self._large, static, structure, shapes
        if not (folder and is_local and (key := program_key(device, *parts))):
            return self.lower(*arguments).compile()
        stored = read_program(folder, key, arrays, device)
        return stored or compile_and_store(folder, key, self.lower(*arguments))

    def compiled(self, *arguments: object) -> jax.stages.Compiled:
        """The program for arguments like these. It takes those that are not static."""
        leaves, structure = jax.tree.flatten(arguments[self._static :])
        signature = (
            arguments[: self._static],
            structure,
            *map(jax.typeof, leaves),
            *(leaf.sharding for leaf in leaves if isinstance(leaf, jax.Array)),
            *(getattr(jax.config, f"jax_{name}") for name in _SCOPED_SETTINGS),
        )
        if (program := self.loaded.get(signature)) is not None:
            return program
        # A thread that needs a program which another is compiling waits for that one.
        with self._locks.setdefault(signature, threading.Lock()):
            if (program := self.loaded.get(signature)) is None:
                program = self.loaded[signature] = self._load(arguments)
        self._locks.pop(signature, None)
        return program

    def compile(self, *arguments: object) -> None:
        """Prepares the program for arguments like these."""
        arrays = self._arrays(arguments)
        with jax.enable_x64(self._wide):
            self.compiled(*arguments[: self._static], *arrays)

    def _arrays(self, arguments: tuple[object, ...]) -> tuple[object, ...]:
        """The arguments that are not static, in the program's precision."""
        arrays = arguments[self._static :]
        if jax.config.jax_enable_x64 and not self._wide:  # type: ignore[attr-defined, unused-ignore]
            return jax.tree.map(_in_32_bits, arrays)
        return arrays

    def __call__(self, *arguments: object) -> Result:
        check_process()
        static, arrays = arguments[: self._static], self._arrays(arguments)
        with jax.enable_x64(self._wide):
            if jax.config.jax_disable_jit:  # type: ignore[attr-defined, unused-ignore]
                return self.function(*static, *jax.device_put(arrays))
            if jax.sharding.get_abstract_mesh().empty:
                return self.compiled(*static, *arrays)(*arrays)
            with jax.set_mesh(None):  # The library's arrays are not on the caller's mesh.
                return self.compiled(*static, *arrays)(*arrays)
