"""Clocks for benchmarks: repeated runs, the time spent compiling, and the memory's bandwidth."""

import statistics
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp

_COMPILE_EVENT_PREFIX = "/jax/core/compile/"


def run_seconds(work: Callable[[], object], budget: float = 1.0) -> list[float]:
    """The times of 3 to 200 runs. After three, it stops once `budget` seconds are spent."""
    times: list[float] = []
    while len(times) < 3 or (sum(times) < budget and len(times) < 200):
        start = time.perf_counter()
        jax.block_until_ready(work())
        times.append(time.perf_counter() - start)
    return times


def median_seconds(work: Callable[[], object], budget: float = 1.0) -> float:
    """The median of `run_seconds`."""
    return statistics.median(run_seconds(work, budget))


def union_seconds(spans: list[tuple[float, float]]) -> float:
    """The time that is covered by any of these starts and ends, which may overlap."""
    covered, reached = 0.0, 0.0
    for start, end in sorted(spans):
        covered, reached = covered + max(end - max(start, reached), 0), max(reached, end)
    return covered


def first_run(work: Callable[[], object]) -> tuple[float, float]:
    """Runs `work` once. Returns the seconds spent tracing and compiling, and the total."""
    spans: list[tuple[float, float]] = []

    def listen(event: str, start_time: float, end_time: float, **more: object) -> None:
        if event.startswith(_COMPILE_EVENT_PREFIX):
            spans.append((start_time, end_time))

    begun = time.perf_counter()
    jax.monitoring.register_event_time_span_listener(listen)
    try:
        jax.block_until_ready(work())
    finally:
        jax.monitoring.unregister_event_time_span_listener(listen)
    return union_seconds(spans), time.perf_counter() - begun


def memory_bandwidth() -> float:
    """Measures one device's bytes read and written per second, on an array too big for its caches."""
    add = jax.jit(lambda words: words + 1, donate_argnums=0)
    held = [jnp.zeros(1 << 26, jnp.int32)]

    def work() -> jax.Array:
        held[0] = add(held[0])
        return held[0]

    return 2 * held[0].nbytes / median_seconds(work, 0.2)
