"""`jaxlogic bench`: times the jobs, and reports them with the sizes and the machine that they ran on."""

import contextlib
import dataclasses
import platform
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import pandas as pd

from jaxlogic.cli import bench_jobs as jobs
from jaxlogic.cli import timing
from jaxlogic.cli.bench_jobs import Job, Sizes
from jaxlogic.data.adult import TARGET, load_adult
from jaxlogic.errors import InputError, unknown_name
from jaxlogic.models.base import fitted_of
from jaxlogic.models.estimators import RuleClassifier
from jaxlogic.runtime import compiler_options, cores, on_cpu
from jaxlogic.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Timing = dict[str, Any]
DTYPES = ("float32", "bfloat16", "float16")
SWEPT = ("rows", "atoms", "batch")
_PEERS = ("no jit", "numpy")
_PEER_RULES = 2000  # The slow ways count no more, and their lines say so.
_FIELDS = (
    "job", "way", "sizes", "compile_seconds", "run_seconds", "low_seconds", "high_seconds", "repeats",
    "per_second", "unit", "planned_megabytes", "bandwidth_share", "operand_gigabytes_per_second", "note",
)  # fmt: skip


class Entry(NamedTuple):
    """A job as it is listed: its part, its name, what its rate counts, and which `SWEPT` sizes it reads."""

    part: str
    name: str
    unit: str
    make: Callable[[Sizes], Job]
    swept: tuple[str, ...] = ()
    has_peers: bool = False


def _entries() -> list[Entry]:
    encoder, by_table, by_batch = jobs.usual_encoder()[0], ("rows", "atoms"), ("atoms", "batch")
    return [
        Entry("counter", "count, packed", "rules", jobs.counting, by_table, True),
        Entry("counter", "count, matmul", "rules", partial(jobs.counting, method="matmul")),
        Entry("counter", "count, pallas", "rules", partial(jobs.counting, method="pallas")),
        Entry(
            "statistics", "count with outcome and leak", "rules", jobs.statistics, by_table, True
        ),
        Entry("swaps", "count every swap", "rules", jobs.swapping, SWEPT, True),
        Entry("sampler", "sample", "draws", jobs.sampling, by_batch, True),
        Entry(
            "sampler",
            "sample with gradient",
            "draws",
            partial(jobs.sampling, has_gradient=True),
            by_batch,
            True,
        ),
        Entry("step", "train the generator", "rows", jobs.training_step, by_batch),
        Entry("encoder", f"encode, {encoder}", "texts", jobs.encoding, ("batch",)),
        Entry("paper", f"the paper's step, {encoder}", "texts", jobs.paper_step),
    ]


def _line(
    name: str, unit: str, way: str, sizes: dict[str, int], times: list[float], **more: object
) -> Timing:
    line = dict.fromkeys(_FIELDS) | {"job": name, "way": way, "unit": unit, "sizes": sizes} | more
    if not times:
        return line
    middle = statistics.median(times)
    spread = {"low_seconds": min(times), "high_seconds": max(times), "repeats": len(times)}
    return (
        line | spread | {"run_seconds": middle, "per_second": next(iter(sizes.values())) / middle}
    )


def measure(
    name: str, unit: str, make: Callable[[], Job], bandwidth: float, way: str = "jit"
) -> Timing:
    """Times one job in one way. One that cannot run here gets a note that says why."""
    try:
        job = make()
        if way != "jit":
            function = job.in_numpy if way == "numpy" and job.in_numpy else job.function
            arguments = jax.device_get(job.arguments) if way == "numpy" else job.arguments
            with jax.disable_jit():
                function(*arguments)  # JAX compiles each single operation on its first use.
                return _line(
                    name,
                    unit,
                    way,
                    job.sizes,
                    timing.run_seconds(lambda: function(*arguments), 0.3),
                )
        jitted, programs = (
            jax.jit(
                job.function, compiler_options=compiler_options(job.work) if job.work else None
            ),
            [],
        )
        compiling, _ = timing.first_run(
            lambda: programs.append(jitted.lower(*job.arguments).compile())
        )
        jax.block_until_ready(programs[0](*job.arguments))
        line = _line(
            name, unit, way, job.sizes, timing.run_seconds(lambda: programs[0](*job.arguments))
        )
    except (RuntimeError, MemoryError, ImportError) as error:  # Too large, or not for this device.
        cause = str(error).strip().partition("\n")[0][:200]
        return _line(name, unit, way, {}, [], note=f"cannot run: {cause}")
    plan = programs[0].memory_analysis()
    assert plan is not None
    # Only the arguments and results must cross the memory bus. A word that is read again may be in a cache.
    ends = plan.argument_size_in_bytes + plan.output_size_in_bytes
    return line | {
        "compile_seconds": compiling,
        "planned_megabytes": (ends + plan.temp_size_in_bytes) / 1e6,
        "bandwidth_share": ends / line["run_seconds"] / bandwidth,
        "operand_gigabytes_per_second": job.operand_bytes
        and job.operand_bytes / line["run_seconds"] / 1e9,
    }


def _timings(entry: Entry, sizes: Sizes, bandwidth: float) -> Iterator[Timing]:
    yield measure(entry.name, entry.unit, partial(entry.make, sizes), bandwidth)
    few = dataclasses.replace(sizes, rules=min(sizes.rules, _PEER_RULES), devices=1)
    for way in _PEERS if entry.has_peers else ():
        yield measure(entry.name, entry.unit, partial(entry.make, few), bandwidth, way)


def _sweep(entry: Entry, sizes: Sizes, bandwidth: float) -> Iterator[Timing]:
    """Each size in turn at a sixteenth, a quarter, the whole and four times, with the others as given."""
    for name in entry.swept:
        unit = sizes.devices if name == "batch" else 4
        values = (
            max(int(getattr(sizes, name) * factor) // unit, 1) * unit
            for factor in (1 / 16, 1 / 4, 1, 4)
        )
        for value in dict.fromkeys(values):
            own = Sizes(**dict[str, Any](dataclasses.asdict(sizes), **{name: value}))
            yield measure(entry.name, entry.unit, partial(entry.make, own), bandwidth) | {
                "varied": name,
                "asked": value,
            }


def whole_job(
    name: str, sizes: dict[str, int], work: Callable[[], object], repeats: bool = True
) -> Timing:
    """Times a call of the library. A fit compiles while it trains, so its two times do not add up."""
    compiling, first = timing.first_run(work)
    times = timing.run_seconds(work) if repeats else [first]
    return _line(name, next(iter(sizes)), "jit", sizes, times, compile_seconds=compiling)


def explaining(model: RuleClassifier, new: pd.DataFrame, name: str = "row") -> Iterator[Timing]:
    """The times to explain all these rows, and one at a time, as if no rule had been counted before."""

    def explain(rows: pd.DataFrame) -> None:
        fitted_of(model).counter.forget()
        model.explain(rows)

    singles = (new[at % len(new) :][:1] for at in range(1000))
    yield whole_job(f"explain a batch of {name}s", {f"{name}s": len(new)}, partial(explain, new))
    yield whole_job(f"explain one {name}", {f"{name}s": 1}, lambda: explain(next(singles)))


def _adult_jobs(sizes: Sizes) -> Iterator[Timing]:
    adult, model = load_adult(), RuleClassifier(settings={"devices": sizes.devices})
    X, y = adult["train"].drop(columns=TARGET), adult["train"][TARGET]
    yield whole_job(
        "fit Adult, with compiling", {"rows": len(X)}, lambda: model.fit(X, y), repeats=False
    )
    yield from explaining(model, adult["test"].drop(columns=TARGET))


def machine() -> dict[str, Any]:
    """The device, the processor and the versions, as a paper would cite them."""
    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, IndexError):  # On Linux, Python knows only the architecture.
        processor = (
            Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t :")
        )
    packages = "jax", "jaxlib", "flax", "optax", "numpy"
    return {
        "device": f"{cores()} CPU cores" if on_cpu() else jax.devices()[0].device_kind,
        "platform": jax.devices()[0].platform,
        "processor": processor,
        "jax": jax.__version__,
        "versions": {
            "python": platform.python_version(),
            "jaxlogic": __version__,
            **{name: version(name) for name in packages},
        },
    }


def run_bench(sizes: Sizes, parts: Sequence[str], fit: bool, sweep: bool = False) -> dict[str, Any]:
    """The machine, and the timings of the named parts. By default it times all, or sweeps the kernels."""
    if sizes.dtype not in DTYPES:
        raise unknown_name("dtype", sizes.dtype, DTYPES)
    if sizes.devices > jax.local_device_count() or sizes.batch % sizes.devices:
        raise InputError(
            f"--devices must divide --batch, and be at most {jax.local_device_count()}, which JAX sees here."
        )
    entries = _entries()
    for part in parts:
        if part not in (known := dict.fromkeys(entry.part for entry in entries)):
            raise unknown_name("part", part, known)
    entries = [
        entry
        for entry in entries
        if (entry.part in parts if parts else entry.has_peers or not sweep)
    ]
    if sweep and not any(entry.swept for entry in entries):
        raise InputError(
            "The paper's step has no sweep. Run it with --batch and --atoms, or name another part."
        )
    bandwidth = timing.memory_bandwidth() * (1 if on_cpu() else sizes.devices)
    timings = [
        line
        for entry in entries
        for line in (_sweep if sweep else _timings)(entry, sizes, bandwidth)
    ]
    return machine() | {
        "sizes": dataclasses.asdict(sizes),
        "bandwidth_gigabytes_per_second": bandwidth / 1e9,
        "timings": [*timings, *(_adult_jobs(sizes) if fit and not (parts or sweep) else ())],
    }


def plot_rates(result: dict[str, Any]) -> "Figure":
    """Draws a sweep's rates against each size, or else each job's rate, with the range of its runs."""
    from matplotlib.figure import Figure

    lines = pd.DataFrame(
        [line for line in result["timings"] if line["per_second"]],
        columns=[*_FIELDS, "varied", "asked"],
    )
    items = lines.per_second * lines.run_seconds
    lines["below"], lines["above"] = (
        lines.per_second - items / lines.high_seconds,
        items / lines.low_seconds - lines.per_second,
    )
    lines["label"] = lines.job + " (" + lines.unit + ")"
    swept = list(lines.varied.dropna().unique())
    figure = Figure(
        (max(4.5 * len(swept), 8), 4 if swept else 1.5 + 0.3 * len(lines)), layout="constrained"
    )
    usual = ", ".join(f"{name} {result['sizes'][name]:,}" for name in SWEPT)
    figure.suptitle(
        f"{result['device']}, JAX {result['jax']}; {usual}. Bars span the runs.", fontsize="medium"
    )
    if not swept:
        axes, spread = figure.subplots(), lines[["below", "above"]].clip(lower=0).T
        axes.errorbar(lines.per_second, lines.label + ", " + lines.way, xerr=spread, fmt="o")
        axes.set(xscale="log", xlabel="items a second")
        axes.invert_yaxis()
        return figure
    colours = {label: f"C{at}" for at, label in enumerate(lines.label.unique())}
    for axes, name in zip(figure.subplots(1, len(swept), squeeze=False)[0], swept, strict=True):
        for label, own in lines[lines.varied == name].groupby("label", sort=False):
            ran = [
                sizes.get(name, asked) for sizes, asked in zip(own.sizes, own.asked, strict=True)
            ]
            spread = own[["below", "above"]].clip(lower=0).T
            axes.errorbar(
                ran, own.per_second, spread, marker="o", label=label, color=colours[str(label)]
            )
        axes.set(xscale="log", yscale="log", xlabel=name, ylabel="items a second")
    handles = {line.get_label(): line for axes in figure.axes for line in axes.containers}
    figure.legend(
        handles=[*handles.values()], loc="outside lower center", ncols=3, fontsize="small"
    )
    return figure
