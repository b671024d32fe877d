"""The compiled programs of a fit and a prediction."""

import functools
from collections.abc import Callable
from typing import Any

import jax


def on_cpu() -> bool:
    """Whether JAX computes on the CPU."""
    return jax.default_backend() == "cpu"


def compiler_options() -> dict[str, Any]:
    """On a CPU, compiling takes longer than most fits. These options shorten it."""
    if not on_cpu():
        return {}
    options: dict[str, Any] = {"xla_llvm_disable_expensive_passes": True}
    if jax.__version_info__ < (0, 11):  # Later versions have only the new emitters.
        options["xla_cpu_use_fusion_emitters"] = False
    return options


class Program:
    """`jax.jit` with our compiler options, which change nothing else in the caller's process.

    XLA takes options on an outermost `jit` alone. So public kernels, and whatever an export traces, are
    plain functions, of which the callers in this library make programs.
    """

    def __init__(
        self, function: Callable[..., Any], static: int = 0, donate: tuple[int, ...] = ()
    ) -> None:
        """The first `static` arguments are hashable constants."""
        self.function, self._static, self._donate = function, static, donate

    @functools.cached_property
    def jitted(self) -> Any:
        """Made on first use, as asking for the platform starts JAX's backend."""
        return jax.jit(
            self.function,
            static_argnums=range(self._static),
            donate_argnums=self._donate,
            compiler_options=compiler_options(),
        )

    def __call__(self, *arguments: Any) -> Any:
        if jax.sharding.get_abstract_mesh().empty:
            return self.jitted(*arguments)
        with jax.set_mesh(None):  # The caller's mesh is for the caller's own arrays.
            return self.jitted(*arguments)
