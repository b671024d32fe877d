"""The coverage counter against NumPy and C, all on one core. Needs Linux and a C compiler."""

import ctypes
import functools
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.common import Targets, arguments, markdown, publish, timed
from jaxlogic.atoms.bits import unpack
from jaxlogic.cli.bench_jobs import random_problem
from jaxlogic.cli.timing import median_seconds
from jaxlogic.functional import build_table, count_coverage, count_swaps

RULES = 100_000
SLOW_RULES = 2000  # The slow ways count these, and their time is scaled up.


@functools.cache
def c_library() -> Any:
    """Compiles the C loops."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("count.c"), f"{folder}/count.so"
        subprocess.run(
            ["cc", "-O3", "-march=native", "-shared", "-fPIC", source, "-o", library], check=True
        )
        return ctypes.CDLL(library)


def in_c() -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """The C loop that counts rules."""
    loop = c_library().count
    loop.argtypes = [ctypes.c_void_p, ctypes.c_long] * 2 + [ctypes.c_void_p]

    def count(bits: np.ndarray, rules: np.ndarray) -> np.ndarray:
        counts = np.empty(len(rules), np.int32)
        loop(bits.ctypes.data, bits.shape[1], rules.ctypes.data, len(rules), counts.ctypes.data)
        return counts

    return count


def dense(truth: np.ndarray, rules: np.ndarray) -> np.ndarray:
    """The usual way with a Boolean table, here with each atom's truths side by side in memory."""
    return np.array([truth[rule].all(axis=0).sum() for rule in rules])


def packed(bits: np.ndarray, rules: np.ndarray) -> np.ndarray:
    """NumPy's `bitwise_count` on 64-bit words, in chunks that fit the cache."""
    chunks = np.array_split(rules, 1 + len(rules) * bits.shape[1] // 2**15)
    covered = (
        bits[a] & bits[b] & bits[c] & bits[d] for a, b, c, d in (chunk.T for chunk in chunks)
    )
    return np.concatenate([np.bitwise_count(words).sum(axis=1) for words in covered])


def measure(rows: int) -> dict[str, float]:
    """The seconds of each way to count `RULES` rules. All must give the same counts."""
    bits, rules = random_problem(rows, RULES)
    ours = functools.partial(count_coverage, *jax.device_put((bits, rules)))
    expected, first = timed(lambda: np.asarray(ours()))
    seconds = {"jaxlogic": median_seconds(ours)}
    seconds["its compilation"] = max(first - seconds["jaxlogic"], 0)
    for name, way, table, some in (
        ("C", in_c(), bits.view(np.uint64), rules),
        ("NumPy, packed", packed, bits.view(np.uint64), rules[: 10 * SLOW_RULES]),
        ("NumPy, dense", dense, unpack(bits), rules[:SLOW_RULES]),
    ):
        np.testing.assert_array_equal(way(table, some), expected[: len(some)])
        seconds[name] = median_seconds(functools.partial(way, table, some)) * RULES / len(some)
    return seconds


def measure_swaps(rows: int = 40_000, batch: int = 64) -> dict[str, float]:
    """The milliseconds to count a batch of rules with every atom in each place, by class."""
    bits, rules = random_problem(rows, batch)
    bits = np.vstack([np.full_like(bits[:1], 2**32 - 1), bits[1:]])  # Atom 0 holds on every row.
    wide, loop = bits.view(np.uint64), c_library().swaps
    split, counts = wide.shape[1] // 2, np.empty((batch, 4, len(bits), 2), np.int32)
    table = build_table(unpack(bits).T[:rows], np.arange(rows) >= 64 * split)
    pointer, number = ctypes.c_void_p, ctypes.c_long
    loop.argtypes = [pointer, number, number, number, pointer, number, pointer]
    given = (
        wide.ctypes.data,
        wide.shape[1],
        len(bits),
        split,
        rules.ctypes.data,
        batch,
        counts.ctypes.data,
    )
    seconds = {"C": median_seconds(lambda: loop(*given))}
    for method in ("packed", "matmul"):
        ours = functools.partial(
            jax.jit(jax.vmap(functools.partial(count_swaps, method=method), (None, 0))),
            table,
            rules,
        )
        stats = ours()
        np.testing.assert_array_equal(np.rint(stats.outcome * stats.rows[..., None]), counts)
        seconds[f"count_swaps, {method}"] = median_seconds(ours)
    return {name: 1e3 * own for name, own in seconds.items()}


def main() -> None:
    arguments(__doc__).parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # Before JAX starts its threads.
    results = {rows: measure(rows) for rows in (40_000, 1_000_000)}
    targets = Targets()
    publish(
        markdown(
            ["Rows", *results[40_000]], ([rows, *own.values()] for rows, own in results.items())
        )
    )
    publish(markdown(["Swaps", "ms"], measure_swaps().items()))
    for rows, own in results.items():
        for name, factor in (("NumPy, dense", 30), ("NumPy, packed", 3), ("C", 0.7)):
            targets.at_least(
                f"{rows:,} rows: speed over {name}", own[name] / own["jaxlogic"], factor
            )
    targets.finish()


if __name__ == "__main__":
    main()
