"""The compiled programs of a fit and a prediction."""

import functools
import gc
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

import jax

from jaxlogic.runtime.forks import check_process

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
# after this many traces. Otherwise, if the caller's code held most of the mappings, every call
# would recompile.
FEWEST_TO_RELEASE = 32

_TRACED_FOR: ContextVar[str | None] = ContextVar("platform", default=None)


def on_cpu() -> bool:
    """Whether the work is for a CPU."""
    return (_TRACED_FOR.get() or jax.default_backend()) == "cpu"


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
    if jax.default_backend() == "gpu":
        return GPU_OPTIONS
    if not on_cpu():
        return {}
    options: dict[str, bool | int | str] = {"xla_llvm_disable_expensive_passes": True}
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


class Program(Generic[Result]):
    """`jax.jit` with our compiler options, which change nothing else in the caller's process.

    Compiler options are accepted only on the outermost `jit`. So public kernels and exported
    functions carry no options, and the library wraps them in a `Program` where it calls them.

    On a CPU, a compiled program takes hundreds of memory mappings, and XLA crashes when none is
    left, which happens after about 80 fits with different shapes. So all programs are released
    before that point, and recompiled when they are next needed.
    """

    _all: ClassVar[weakref.WeakSet["Program"]] = weakref.WeakSet()
    _traces: ClassVar[int] = 0  # The number of traces since the programs were last released.

    def __init__(
        self,
        function: Callable[..., Result],
        static: int = 0,
        donate: tuple[int, ...] = (),
        large: bool = False,
    ) -> None:
        """The first `static` arguments are hashable constants."""
        self.function, self._static, self._donate, self._large = function, static, donate, large
        self._all.add(self)

    @classmethod
    def _release_if_low_on_mappings(cls) -> None:
        cls._traces += 1
        if cls._traces >= FEWEST_TO_RELEASE and mappings_in_use() > _CROWDED:
            cls._traces = 0
            for program in list(cls._all):
                vars(program).pop("jitted", None)
            gc.collect()

    @functools.cached_property
    def large(self) -> "Program[Result]":
        """The same function, compiled for large matrices."""
        return Program(self.function, self._static, self._donate, large=True)

    @functools.cached_property
    def jitted(self) -> jax.stages.Wrapped:
        """The jitted function. It is built lazily, because asking for the platform starts JAX."""

        @functools.wraps(self.function)
        def traced(*arguments: object) -> Result:
            self._release_if_low_on_mappings()
            return self.function(*arguments)

        return jax.jit(
            traced,
            static_argnums=range(self._static),
            donate_argnums=self._donate,
            compiler_options=compiler_options(self._large),
        )

    def __call__(self, *arguments: object) -> Result:
        check_process()
        if jax.sharding.get_abstract_mesh().empty:
            return self.jitted(*arguments)
        with jax.set_mesh(None):  # The library's arrays are not on the caller's mesh.
            return self.jitted(*arguments)
