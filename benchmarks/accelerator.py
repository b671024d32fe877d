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
import optax
import pandas as pd

from benchmarks.scale import write_adult
from jaxlogic import DataWarning, RuleClassifier, runtime, training
from jaxlogic.atoms import find_atoms
from jaxlogic.backbones.encoder import encoder_part
from jaxlogic.backbones.neural import BackboneConfig
from jaxlogic.cli import bench
from jaxlogic.config.changes import make_settings, read_run
from jaxlogic.data.adult import TARGET, load_adult
from jaxlogic.deviances import SQUARED_ERROR
from jaxlogic.files.atomic import replacing_file
from jaxlogic.functional import count_coverage
from jaxlogic.models import runs
from jaxlogic.nn.pretrained import PretrainedEncoder
from jaxlogic.runtime import compiler_options
from jaxlogic.training.losses import LabelLoss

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


SMALL = Sizes(counted_rows=4096, rules=64, adult_rows=1200, large_rows=1500, texts=2, tokens=16)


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

    with mock.patch.object(runtime, "_jitted", waited):
        compiling, seconds = bench.first_run(work)
    occupied = bench.union_seconds(spans)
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
        return bench.memory_bandwidth()

    def counts(self) -> Figures:
        """For each way to count, the rules whose count is not NumPy's."""
        atom_bits, rules = bench.random_problem(self.sizes.counted_rows, min(self.sizes.rules, 512))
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

    def kernels(self) -> Figures:
        """The three counters and the sampler, each with its share of the memory bandwidth."""
        sizes = bench.Sizes(
            rows=self.sizes.counted_rows,
            atoms=bench.ATOMS,
            rules=self.sizes.rules,
            batch=min(self.sizes.rules, 1024),
            dtype="float32",
            devices=1,
        )
        return bench.run_bench(sizes, ["counter", "sampler"], fit=False)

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

    def _step(self, stage: training.Stage, rows: int, large: bool = False) -> Figures:
        def job() -> bench.Job:
            key, (init, step) = jax.random.key(0), training.build_trainer(stage, optax.adamw(1e-3))
            arguments = jax.device_put((key, init(key), stage.batch(stage.rows[:rows])))
            return bench.Job(
                step, arguments, rows, options=compiler_options("large" if large else "usual")
            )

        return bench.measure(stage.name, "rows", job, self._bandwidth)

    def steps(self) -> Figures:
        """One step of each stage on Adult. The imitation and Gumbel stages run the same program."""
        draft = training.start_draft(find_atoms(self.X, self.y), self.X, self.y)
        backbone = training.backbone_stage(draft)
        weights = training.build_trainer(backbone, optax.identity()).init(jax.random.key(0)).params
        indexed = training.index_rows(backbone.finish(weights))
        stages = backbone, training.estimator_stage(indexed), training.gumbel_stage(indexed)
        return {stage.name: self._step(stage, 128) for stage in stages}

    def encoder_step(self) -> Figures:
        """One step of fine-tuning from random weights: BERT-base in bfloat16, or on a CPU BERT-tiny."""
        name, encoder = bench.usual_encoder()
        settings = make_settings({"text.fine_tune": True})
        part, _ = encoder_part(PretrainedEncoder(name, encoder, {}, ""), ("text",), settings, False)
        texts = np.arange(self.sizes.texts)
        ids = np.random.default_rng(0).integers(
            1, encoder.vocabulary, (len(texts), self.sizes.tokens), np.int32
        )
        stage = training.Stage(
            name=name,
            objective=LabelLoss(
                BackboneConfig(parts=(part,), outputs=2, deviance=SQUARED_ERROR, forest=())
            ),
            weights={},
            rows=texts,
            batch=lambda rows: ((ids[rows],), rows % 2, np.ones(len(rows), np.float32)),
            finish=lambda params: params,
        )
        return self._step(stage, len(texts), large=True) | {"tokens": self.sizes.tokens}

    def large_fit(self) -> Figures:
        """`jaxlogic train` on a Parquet file of Adult's rows, drawn again and again."""
        with tempfile.TemporaryDirectory() as folder:
            write_adult(source := Path(folder, "rows.parquet"), self.sizes.large_rows)
            data = {"source": str(source), "target": TARGET, "holdout": 0}
            run = read_run(None, {"data": data, "out": str(Path(folder, "model"))})
            return _with_shares(lambda: runs.train_run(run, print)) | {
                "rows": self.sizes.large_rows
            }


PARTS = ("counts", "fit_of_adult", "rules", "kernels", "steps", "encoder_step", "large_fit")


def run(sizes: Sizes, out: Path, names: tuple[str, ...] = PARTS) -> Figures:
    """Runs the parts in turn. One that fails leaves its `error`, and does not stop the others."""
    start, device, parts = time.time(), jax.devices()[0], Parts(sizes)
    results: Figures = {"device": device.device_kind, "jax": jax.__version__}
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
