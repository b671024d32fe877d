"""The first hour on a GPU or TPU: whether it agrees with the CPU, and how fast each part is.

It needs no network, and no data beyond this repository. It writes one JSON file, after each part.
"""

import argparse
import functools
import json
import pickle
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import pandas as pd

from benchmarks.scale import write_adult
from jaxlogic import DataWarning, RuleClassifier, runtime, training
from jaxlogic.atoms import find_atoms
from jaxlogic.backbones import encoder
from jaxlogic.cli import bench, bench_jobs, timing
from jaxlogic.config.changes import read_run
from jaxlogic.data.adult import TARGET, load_adult
from jaxlogic.files.atomic import replacing_file
from jaxlogic.functional import count_coverage
from jaxlogic.models import runs

Figures = dict[str, Any]
# A part is not begun after this many seconds, so that the run ends within eight minutes.
_LAST_START = 300


@dataclass(frozen=True)
class Sizes:
    """The defaults are for one accelerator. The paper fine-tunes on 16 texts of 512 tokens."""

    counted_rows: int = 1_000_000
    rules: int = 100_000
    adult_rows: int | None = None
    large_rows: int = 10_000_000
    texts: int = 16
    tokens: int = 512
    words: int = 5000


SMALL = Sizes(
    counted_rows=4096, rules=64, adult_rows=1200, large_rows=1500, texts=2, tokens=16, words=60
)


def _with_shares(work: Callable[[], object]) -> Figures:
    """The seconds of some work, with the shares of compiling, of programs, and of the host alone.

    Each program is waited for, so the host gets no work done while one runs.
    """
    spans, run = list[tuple[float, float]](), runtime._jitted  # noqa: SLF001

    def waited(*key: Any) -> Callable[..., object]:
        def call(*arguments: object) -> object:
            start, result = time.time(), jax.block_until_ready(run(*key)(*arguments))
            spans.append((start, time.time()))
            return result

        return call

    with mock.patch.object(runtime, "_jitted", side_effect=waited, cache_clear=run.cache_clear):
        compiling, seconds = timing.first_run(work)
    occupied = timing.union_seconds(spans)
    busy = max(occupied - compiling, 0)
    return {
        "seconds": seconds,
        "device_share": busy / seconds,
        "compile_share": (occupied - busy) / seconds,
        "host_share": 1 - occupied / seconds,
    }


class Parts:
    """The parts of one run, which share a model of Adult."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes, adult = sizes, load_adult()
        self.X, self.new = (adult[part][: sizes.adult_rows] for part in ("train", "test"))
        self.y, self.new_y = self.X.pop(TARGET), self.new.pop(TARGET)
        self.model = RuleClassifier()

    @functools.cached_property
    def _bandwidth(self) -> float:
        return timing.memory_bandwidth()

    def counts(self) -> Figures:
        """For each way to count, the rules whose count is not NumPy's."""
        atom_bits, rules = bench_jobs.random_problem(
            self.sizes.counted_rows, min(self.sizes.rules, 512)
        )
        expected = np.bitwise_count(np.bitwise_and.reduce(atom_bits[rules], axis=1)).sum(axis=1)
        methods = ["packed", "matmul", *["pallas"] * (jax.default_backend() == "gpu")]
        return {
            f"wrong, {method}": int(
                (
                    count_coverage(*jax.device_put((atom_bits, rules)), method=method) != expected
                ).sum()
            )
            for method in methods
        }

    def _bench_sizes(self, batch: int, atoms: int = bench_jobs.ATOMS) -> bench_jobs.Sizes:
        dtype = "float32" if runtime.on_cpu() else "bfloat16"
        sizes = self.sizes
        return bench_jobs.Sizes(
            rows=sizes.counted_rows,
            atoms=atoms,
            rules=sizes.rules,
            batch=batch,
            dtype=dtype,
            devices=1,
            tokens=sizes.tokens,
        )

    def kernels(self) -> Figures:
        """The counters and the sampler, as `jaxlogic bench` times them."""
        return bench.run_bench(
            self._bench_sizes(min(self.sizes.rules, 128)),
            ["counter", "swaps", "sampler"],
            fit=False,
        )

    def fit_of_adult(self) -> Figures:
        """A first fit, and a second one with its programs at hand."""
        fit = functools.partial(self.model.fit, self.X, self.y)
        found = {"first": _with_shares(fit), "second": _with_shares(fit)}
        return found | {"roc_auc": self.model.evaluate(self.new, self.new_y)["roc_auc"]}

    def rules(self) -> Figures:
        """That model's rules and counts on the test rows, against a copy's on the CPU."""
        own = self.model.explain(self.new).to_frame()
        with jax.default_device(jax.devices("cpu")[0]):
            on_host = pickle.loads(pickle.dumps(self.model)).explain(self.new).to_frame()
        is_same = own.rule == on_host.rule
        differs: pd.DataFrame = (own != on_host).filter(regex="^support$|^count_")
        return {
            "rows": len(own),
            "other rule": int((~is_same).sum()),
            "other decision": int((own.prediction != on_host.prediction).sum()),
            "same rule, other counts": int(differs[is_same].any(axis=1).sum()),
            "explain": _with_shares(lambda: self.model.explain(self.new)),
        }

    def steps(self) -> Figures:
        """One step of each stage on Adult. The imitation and Gumbel stages run the same program."""
        backbone = training.backbone_stage(
            training.start_draft(find_atoms(self.X, self.y), self.X, self.y)
        )
        indexed, sizes = training.index_rows(bench_jobs.untrained(backbone)), self._bench_sizes(128)
        return {
            stage.name: bench.measure(
                stage.name,
                "rows",
                functools.partial(bench_jobs.step_of, stage, sizes, "usual"),
                self._bandwidth,
            )
            for stage in (
                backbone,
                training.estimator_stage(indexed),
                training.gumbel_stage(indexed),
            )
        }

    def paper_step(self) -> Figures:
        """The paper's step from random weights: BERT-base in bfloat16, or on a CPU BERT-tiny."""
        return bench.run_bench(
            self._bench_sizes(self.sizes.texts, self.sizes.words), ["paper"], fit=False
        )

    def latency(self) -> Figures:
        """Explaining one row of Adult, and one text through a frozen encoder, beside a batch of each."""
        rng, words = np.random.default_rng(0), [f"w{number}" for number in range(200)]
        texts = pd.DataFrame({"text": [" ".join(rng.choice(words, 12)) for _ in range(1400)]})
        settings = {"text.fine_tune": False, "backbone.epochs": 1}
        model = RuleClassifier(
            backbone=bench_jobs.made_up_encoder(words), text_columns=["text"], settings=settings
        )
        model.fit(texts[:1000], texts.text[:1000].str.contains(r"w1\d\b"))
        # A frozen encoder remembers its vectors, which would leave it out of the time.
        with mock.patch.object(
            encoder, "_VECTORS", mock.MagicMock(**{"__contains__.return_value": False})
        ):
            return {
                "timings": [
                    *bench.explaining(self.model, self.new),
                    *bench.explaining(model, texts[1000:], "text"),
                ]
            }

    def large_fit(self) -> Figures:
        """`jaxlogic train` on a Parquet file of Adult's rows, drawn again and again."""
        with tempfile.TemporaryDirectory() as folder:
            write_adult(source := Path(folder, "rows.parquet"), self.sizes.large_rows)
            data = {"source": str(source), "target": TARGET, "holdout": 0}
            run = read_run(None, {"data": data, "out": str(Path(folder, "model"))})
            return _with_shares(lambda: runs.train_run(run, print)) | {
                "rows": self.sizes.large_rows
            }


PARTS = (
    "counts",
    "fit_of_adult",
    "rules",
    "kernels",
    "latency",
    "steps",
    "paper_step",
    "large_fit",
)


def run(sizes: Sizes, out: Path, names: tuple[str, ...] = PARTS) -> Figures:
    """Runs the parts in turn. One that fails leaves its `error`, and does not stop the others."""
    start, parts, results = time.time(), Parts(sizes), bench.machine()
    for name in names:
        begun = time.time()
        try:
            if begun - start > _LAST_START:
                raise TimeoutError(f"No time was left. Run it with --only {name}.")
            results[name] = getattr(parts, name)()
        except Exception:  # A new device can fail in any way.
            results[name] = {"error": traceback.format_exc(limit=-3)}
        results[name]["part_seconds"] = time.time() - begun
        print(f"{name}: {json.dumps(results[name])}", flush=True)
        with replacing_file(out) as draft:
            draft.write_text(json.dumps(results, indent=1))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/accelerator.json"))
    parser.add_argument("--small", action="store_true", help="sizes that a CPU runs in a minute")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    warnings.simplefilter("ignore", DataWarning)
    results = run(SMALL if options.small else Sizes(), options.out, tuple(options.only))
    raise SystemExit(any("error" in results[name] for name in options.only))


if __name__ == "__main__":
    main()
