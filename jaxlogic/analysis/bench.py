"""Timings of the kernels and of whole jobs, with compilation apart from running."""

import functools
import os
import statistics
import time
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from jaxlogic.data.adult import TARGET, load_adult
from jaxlogic.functional import count_coverage, sample_atom
from jaxlogic.models.base import predictor_of
from jaxlogic.models.classifier import RuleClassifier

ATOMS = 352  # About as many as Adult has.
_COMPILING = "/jax/core/compile/"
Timing = dict[str, Any]


def median_seconds(work: Callable[[], Any], budget: float = 1.0) -> float:
    """The median of at least three runs, and of up to 200 within the budget in seconds."""
    times: list[float] = []
    while len(times) < 3 or (sum(times) < budget and len(times) < 200):
        start = time.perf_counter()
        jax.block_until_ready(work())
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _first_run(work: Callable[[], Any]) -> tuple[float, float]:
    """The seconds of one run: compiling or loading programs, and in all."""
    spans: list[tuple[float, float]] = []

    def listen(event: str, start_time: float, end_time: float, **more: Any) -> None:
        if event.startswith(_COMPILING):
            spans.append((start_time, end_time))

    begun = time.perf_counter()
    jax.monitoring.register_event_time_span_listener(listen)
    try:
        jax.block_until_ready(work())
    finally:
        jax.monitoring.unregister_event_time_span_listener(listen)
    seconds, compiling, reached = time.perf_counter() - begun, 0.0, 0.0
    for start, end in sorted(spans):  # Traces lie within each other.
        compiling, reached = compiling + max(end - max(start, reached), 0), max(reached, end)
    return compiling, seconds


def _timing(
    job: str, items: int, unit: str, work: Callable[[], Any], repeat: bool = True
) -> Timing:
    compiling, first = _first_run(work)
    seconds = median_seconds(work) if repeat else first - compiling
    figures = {"compile_seconds": compiling, "run_seconds": seconds}
    return {"job": job, **figures, "per_second": items / seconds, "unit": unit}


def random_problem(rows: int, rules: int) -> tuple[np.ndarray, np.ndarray]:
    """A packed truth table of even chances, and rules of four atoms."""
    rng = np.random.default_rng(0)
    atom_bits = rng.integers(2**32, size=(ATOMS, -(-rows // 32)), dtype=np.uint32)
    return atom_bits, rng.integers(1, ATOMS, (rules, 4), dtype=np.int32)


def _kernels(rows: int, rules: int) -> Iterator[Timing]:
    atom_bits, chosen = jax.device_put(random_problem(rows, rules))
    others = {"cpu": [], "gpu": ["matmul", "pallas"]}.get(jax.default_backend(), ["matmul"])
    for method in ("packed", *others):
        work = functools.partial(count_coverage, atom_bits, chosen, method=method)
        yield _timing(f"count on {rows:,} rows, {method}", rules, "rules", work)
    logits, allowed = jax.device_put(
        (np.zeros((4096, ATOMS), np.float32), np.ones((4096, ATOMS), bool))
    )
    work = functools.partial(sample_atom, jax.random.key(0), logits, allowed)
    yield _timing(f"sample among {ATOMS} atoms", len(logits), "draws", work)


def _jobs() -> Iterator[Timing]:
    X, new = itemgetter("train", "test")(load_adult())
    y, new, model = X.pop(TARGET), new.drop(columns=TARGET), RuleClassifier()
    yield _timing("fit Adult, once", len(X), "rows", lambda: model.fit(X, y), repeat=False)

    def explain() -> None:
        predictor_of(model).counter.forget()  # As if no rule had been counted before.
        model.explain(new)

    yield _timing("explain a batch", len(new), "rows", explain)
    singles = iter([new[at : at + 1] for at in range(201)])
    predictor_of(model).counter.forget()
    yield _timing("explain one row", 1, "rows", lambda: model.explain(next(singles)))


def run_bench(rows: int, rules: int, fit: bool) -> dict[str, Any]:
    """The device, the JAX version, and each job's timing."""
    device = jax.devices()[0]
    name = f"{os.cpu_count()} CPU cores" if device.platform == "cpu" else device.device_kind
    timings = [*_kernels(rows, rules), *(_jobs() if fit else ())]
    return {"device": name, "platform": device.platform, "jax": jax.__version__, "timings": timings}
