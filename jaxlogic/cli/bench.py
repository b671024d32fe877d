"""`jaxlogic bench`: the kernels, a training step and an encoder at the user's sizes, and whole jobs."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import PyTree

from jaxlogic import training
from jaxlogic.atoms import bits, find_atoms
from jaxlogic.config.settings import Settings
from jaxlogic.data.adult import TARGET, load_adult
from jaxlogic.data.design import Design
from jaxlogic.data.targets import Target
from jaxlogic.errors import InputError, unknown_name
from jaxlogic.functional import count_coverage, rule_stats, sample_atom
from jaxlogic.functional.sharding import with_automatic_axes
from jaxlogic.models.base import fitted_of
from jaxlogic.models.estimators import RuleClassifier
from jaxlogic.nn.transformer import BertConfig, LayerConfig
from jaxlogic.nn.weights import assemble, draw_weights, layout
from jaxlogic.rules.index import RowIndex, sample_count_table
from jaxlogic.runtime import AXIS, compiler_options, cores, make_mesh, on_cpu, place

ATOMS = 352  # About as many as Adult has.
DTYPES = ("float32", "bfloat16", "float16")
_TOKENS = 128

_COMPILE_EVENT_PREFIX = "/jax/core/compile/"
_FIELDS = (
    "job",
    "compile_seconds",
    "run_seconds",
    "per_second",
    "unit",
    "peak_megabytes",
    "bandwidth_share",
    "note",
)
Timing = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """What to time. `jaxlogic bench --help` describes the fields."""

    rows: int
    atoms: int
    rules: int
    batch: int
    dtype: str
    devices: int

    @cached_property
    def mesh(self) -> Mesh | None:
        """The devices that share the work; None for one."""
        return make_mesh(jax.local_devices(), self.devices)

    def put(self, tree: PyTree, *axes: str | None) -> PyTree:
        """Places arrays on those devices."""
        return jax.tree.map(lambda leaf: place(leaf, self.mesh, *axes), tree)


class Job(NamedTuple):
    """A function to compile and time.

    Attributes:
        function: What is timed.
        arguments: Its arguments, on the devices.
        items: How many rules, draws, rows or texts one call handles.
        moved: The bytes that a call must read and write, if not just its arguments and results.
        options: The compiler's, where a model would set any.
    """

    function: Callable[..., object]
    arguments: tuple[PyTree, ...]
    items: int
    moved: int | None = None
    options: dict[str, Any] | None = None


def random_problem(rows: int, rules: int, atoms: int = ATOMS) -> tuple[np.ndarray, np.ndarray]:
    """A packed truth table of even chances, and rules of four atoms."""
    rng = np.random.default_rng(0)
    atom_bits = rng.integers(2**32, size=(atoms, -(-rows // 32)), dtype=np.uint32)
    return atom_bits, rng.integers(1, atoms, (rules, 4), dtype=np.int32)


def _counting(sizes: Sizes, method: str) -> Job:
    if method == "pallas" and jax.default_backend() != "gpu":
        raise NotImplementedError("it needs a CUDA GPU")
    # Without matrix units this method is a thousand times slower, and a few rules give its rate.
    rules = min(sizes.rules, 256) if method == "matmul" and on_cpu() else sizes.rules
    atom_bits, chosen = random_problem(
        sizes.rows + -sizes.rows % (32 * sizes.devices), rules, sizes.atoms
    )
    arguments = sizes.put(atom_bits, None, AXIS), sizes.put(chosen)
    count = partial(count_coverage, method=method)
    return Job(count, arguments, rules, chosen.size * atom_bits[0].nbytes)


def _statistics(sizes: Sizes) -> Job:
    """`rule_stats` on a sample of the rows, which the search and the generator's training run."""
    rows = min(sizes.rows, Settings().sample_rows)
    atom_bits, rules = random_problem(rows, sizes.rules, sizes.atoms)
    rng, classes = np.random.default_rng(0), np.arange(rows) % 2
    truth = bits.to_row_bits(np.pad(atom_bits, [(0, -sizes.atoms % 8), (0, 0)]), np.arange(rows))
    index = RowIndex.of(
        truth, rng.dirichlet([1, 1], rows).astype(np.float32), classes, classes, Design(size=rows)
    )
    table = sample_count_table(index, Target(classes=(0, 1)), rows, 0)
    arguments = sizes.put((table, rules))
    return Job(
        rule_stats,
        arguments,
        len(rules),
        rules.size * atom_bits[0].nbytes,
        compiler_options("usual"),
    )


def _sampling(sizes: Sizes) -> Job:
    shape = 32 * sizes.batch, sizes.atoms
    logits, allowed = sizes.put(
        (np.zeros(shape, jnp.dtype(sizes.dtype)), np.ones(shape, bool)), AXIS
    )
    sample = partial(with_automatic_axes, partial(sample_atom, fast_noise=True))
    return Job(sample, (jax.random.key(0), logits, allowed), shape[0])


def _training_step(sizes: Sizes) -> Job:
    """One update of the generator and the estimator on Gumbel draws, over made-up rows."""
    rng, key = np.random.default_rng(0), jax.random.key(0)
    X = rng.integers(
        2, size=(int(np.clip(sizes.rows, 64, 65_536)), (sizes.atoms - 1) // 2), dtype=bool
    )
    y, settings = np.arange(len(X)) % 2, {"atoms.max_table_atoms": sizes.atoms, "backbone.trees": 0}
    atoms = find_atoms(X, y, settings=settings)
    stage = training.backbone_stage(training.start_draft(atoms, X, y, settings=settings))
    untrained = stage.finish(training.build_trainer(stage, optax.identity()).init(key).params)
    stage = training.gumbel_stage(training.index_rows(untrained))
    init, step = training.build_trainer(stage, optax.adamw(1e-3))
    batch = sizes.put(stage.batch(rng.choice(stage.rows, sizes.batch)), AXIS)
    return Job(
        step, (key, sizes.put(init(key)), batch), sizes.batch, options=compiler_options("usual")
    )


def usual_encoder() -> tuple[str, BertConfig]:
    """The shape of the encoder that one would use on this kind of device."""
    name, width, depth = ("BERT-tiny", 128, 2) if on_cpu() else ("BERT-base", 768, 12)
    layer = LayerConfig(width=width, heads=width // 64, inner=4 * width)
    return name, BertConfig(
        layer=layer, depth=depth, vocabulary=30_522, positions=512, first_position=0
    )


def _encoding(sizes: Sizes) -> Job:
    rng, (_, config) = np.random.default_rng(0), usual_encoder()

    def encode(weights: PyTree, ids: jax.Array) -> jax.Array:
        return assemble(config, weights).pool(ids, ids >= 0, None, sizes.dtype)

    weights = sizes.put(draw_weights(layout(config).specs, rng))
    ids = sizes.put(
        rng.integers(config.vocabulary, size=(sizes.batch, _TOKENS), dtype=np.int32), AXIS
    )
    return Job(
        partial(with_automatic_axes, encode),
        (weights, ids),
        sizes.batch,
        options=compiler_options("large"),
    )


def _line(job: str, unit: str, **figures: object) -> Timing:
    return dict.fromkeys(_FIELDS) | {"job": job, "unit": unit, **figures}


def measure(name: str, unit: str, make: Callable[[], Job], bandwidth: float) -> Timing:
    """Compiles and times one job. One that cannot run here gets a note that says why."""
    try:
        job, programs = make(), []
        jitted = jax.jit(job.function, compiler_options=job.options)
        _, compiling = first_run(lambda: programs.append(jitted.lower(*job.arguments).compile()))
        seconds = median_seconds(lambda: programs[0](*job.arguments))
        plan = programs[0].memory_analysis()
    except (RuntimeError, MemoryError, ImportError) as error:  # Too large, or not for this device.
        return _line(
            name, unit, note=f"cannot run: {str(error).strip().partition(chr(10))[0][:200]}"
        )
    assert plan is not None
    ends = plan.argument_size_in_bytes + plan.output_size_in_bytes
    return _line(
        name,
        unit,
        compile_seconds=compiling,
        run_seconds=seconds,
        per_second=job.items / seconds,
        peak_megabytes=(ends + plan.temp_size_in_bytes) / 1e6,
        bandwidth_share=(job.moved or ends) / seconds / bandwidth,
    )


def _whole_job(name: str, rows: int, work: Callable[[], object], repeat: bool = True) -> Timing:
    compiling, first = first_run(work)
    # A fit compiles on one core while it trains on another, so the two times do not add up.
    seconds = median_seconds(work) if repeat else first
    return _line(
        name, "rows", compile_seconds=compiling, run_seconds=seconds, per_second=rows / seconds
    )


def _adult_jobs(sizes: Sizes) -> Iterator[Timing]:
    X, new = itemgetter("train", "test")(load_adult())
    y = X.pop(TARGET)
    new = new.drop(columns=TARGET)
    model = RuleClassifier(settings={"devices": sizes.devices})
    yield _whole_job("fit Adult, with compiling", len(X), lambda: model.fit(X, y), repeat=False)

    def explain() -> None:
        fitted_of(model).counter.forget()  # As if no rule had been counted before.
        model.explain(new)

    yield _whole_job("explain a batch", len(new), explain)
    singles = iter([new[at : at + 1] for at in range(201)])
    fitted_of(model).counter.forget()
    yield _whole_job("explain one row", 1, lambda: model.explain(next(singles)))


def run_bench(sizes: Sizes, parts: Sequence[str], fit: bool) -> dict[str, Any]:
    """The device, the JAX version, and the timing of the named parts; by default, of all."""
    if sizes.dtype not in DTYPES:
        raise unknown_name("dtype", sizes.dtype, DTYPES)
    if sizes.devices > jax.local_device_count() or sizes.batch % sizes.devices:
        raise InputError(
            f"--devices must divide --batch, and be at most {jax.local_device_count()}, which JAX sees here."
        )
    jobs: dict[str, list[tuple[str, str, Callable[[Sizes], Job]]]] = {
        "counter": [
            (
                f"count on {sizes.rows:,} rows, {method}",
                "rules",
                partial(_counting, method=method),
            )
            for method in ("packed", "matmul", "pallas")
        ],
        "statistics": [("count with outcome and leak", "rules", _statistics)],
        "sampler": [(f"sample among {sizes.atoms:,} atoms", "draws", _sampling)],
        "step": [("train the generator, one step", "rows", _training_step)],
        "encoder": [(f"encode {_TOKENS} tokens, {usual_encoder()[0]}", "texts", _encoding)],
    }
    for part in parts:
        if part not in jobs:
            raise unknown_name("part", part, jobs)
    device = jax.devices()[0]
    bandwidth = memory_bandwidth() * (1 if on_cpu() else sizes.devices)
    timings = [
        measure(name, unit, partial(make, sizes), bandwidth)
        # The statistics are most of a fit's work, and are left out with it.
        for part in parts or [part for part in jobs if fit or part != "statistics"]
        for name, unit, make in jobs[part]
    ]
    return {
        "device": f"{cores()} CPU cores" if on_cpu() else device.device_kind,
        "platform": device.platform,
        "jax": jax.__version__,
        "sizes": dataclasses.asdict(sizes),
        "bandwidth_gigabytes_per_second": bandwidth / 1e9,
        "timings": [*timings, *(_adult_jobs(sizes) if fit and not parts else ())],
    }


def median_seconds(work: Callable[[], object], budget: float = 1.0) -> float:
    """The median time of 3 to 200 runs. After three, it stops once `budget` seconds are spent."""
    times: list[float] = []
    while len(times) < 3 or (sum(times) < budget and len(times) < 200):
        start = time.perf_counter()
        jax.block_until_ready(work())
        times.append(time.perf_counter() - start)
    return statistics.median(times)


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
