"""The compiled programs of a fit and a prediction."""

import functools
import gc
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ClassVar

import jax

from jaxlogic.runtime.forks import check_process

GPU_OPTIONS = {
    # The gradient of an embedding is a scatter. Unless that is ordered, no resumed run repeats.
    "xla_gpu_deterministic_ops": True,
    # Hosts that share out the tuning wait for ever for one that found the program in its cache.
    "xla_gpu_shard_autotuning": False,
}
_CROWDED = 0.5
# Where the caller's own mappings crowd the process, ours must not be compiled again at every call.
FEWEST_TO_RELEASE = 32

_TRACED_FOR: ContextVar[str | None] = ContextVar("platform", default=None)


def on_cpu() -> bool:
    """Whether the work is for a CPU."""
    return (_TRACED_FOR.get() or jax.default_backend()) == "cpu"


def for_each_platform(function: Callable[..., Any], *arguments: Any) -> Any:
    """Traces a function for a CPU and for an accelerator, of which the one that runs it takes its own."""

    def trace(platform: str, *arguments: Any) -> Any:
        token = _TRACED_FOR.set(platform)
        try:
            return function(*arguments)
        finally:
            _TRACED_FOR.reset(token)

    cpu, other = (functools.partial(trace, platform) for platform in ("cpu", "accelerator"))
    return jax.lax.platform_dependent(*arguments, cpu=cpu, default=other)


def compiler_options(large: bool) -> dict[str, Any]:
    """On a CPU, compiling takes longer than most fits, and threads cost more than small arrays do.

    A `large` program, such as a pretrained encoder's, keeps XLA's threads and its matrix library.
    """
    if jax.default_backend() == "gpu":
        return GPU_OPTIONS
    if not on_cpu():
        return {}
    options: dict[str, Any] = {"xla_llvm_disable_expensive_passes": True}
    if jax.__version_info__ < (0, 11):  # Later versions have only the new emitters.
        options["xla_cpu_use_fusion_emitters"] = False
    if not large:
        options |= {"xla_backend_optimization_level": 1, "xla_cpu_multi_thread_eigen": False}
        if jax.__version_info__ < (0, 11):
            options["xla_cpu_experimental_ynn_fusion_type"] = ""
    return options


def mappings_in_use() -> float:
    """The share that this process has of the memory mappings that Linux allows it; elsewhere 0."""
    try:
        allowed = int(Path("/proc/sys/vm/max_map_count").read_bytes())
        return Path("/proc/self/maps").read_bytes().count(b"\n") / allowed
    except OSError:
        return 0.0


class Program:
    """`jax.jit` with our compiler options, which change nothing else in the caller's process.

    XLA takes options on an outermost `jit` alone. So public kernels, and whatever an export traces, are
    plain functions, of which the callers in this library make programs.

    On a CPU, a compiled program takes hundreds of memory mappings, and XLA crashes when none is left:
    after some 80 fits of unlike shapes. So all programs are let go before that, and compiled anew as
    they are needed.
    """

    _all: ClassVar[weakref.WeakSet["Program"]] = weakref.WeakSet()
    _traces: ClassVar[int] = 0  # Since they were last let go.

    def __init__(
        self,
        function: Callable[..., Any],
        static: int = 0,
        donate: tuple[int, ...] = (),
        large: bool = False,
    ) -> None:
        """The first `static` arguments are hashable constants."""
        self.function, self._static, self._donate, self._large = function, static, donate, large
        self._all.add(self)

    @classmethod
    def _make_room(cls) -> None:
        cls._traces += 1
        if cls._traces >= FEWEST_TO_RELEASE and mappings_in_use() > _CROWDED:
            cls._traces = 0
            for program in list(cls._all):
                vars(program).pop("jitted", None)
            gc.collect()

    @functools.cached_property
    def large(self) -> "Program":
        """The same function, compiled for large matrices."""
        return Program(self.function, self._static, self._donate, large=True)

    @functools.cached_property
    def jitted(self) -> Any:
        """Made on first use, as asking for the platform starts JAX's backend."""

        @functools.wraps(self.function)
        def traced(*arguments: Any) -> Any:
            self._make_room()
            return self.function(*arguments)

        return jax.jit(
            traced,
            static_argnums=range(self._static),
            donate_argnums=self._donate,
            compiler_options=compiler_options(self._large),
        )

    def __call__(self, *arguments: Any) -> Any:
        check_process()
        if jax.sharding.get_abstract_mesh().empty:
            return self.jitted(*arguments)
        with jax.set_mesh(None):  # The caller's mesh is for the caller's own arrays.
            return self.jitted(*arguments)
