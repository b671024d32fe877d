"""The memory that the paper's Yelp run plans on a 40 GB A100, compiled with no GPU present.

Needs `pip install '.[cuda]'`, and downloads BERT-base. It says nothing of time.
"""

import os
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from jax.experimental import topologies

from benchmarks.common import Targets
from jaxlogic import training
from jaxlogic.atoms import find_atoms
from jaxlogic.cli.bench_jobs import untrained
from jaxlogic.config.changes import read_run
from jaxlogic.runtime import GPU_OPTIONS

BATCH, TOKENS, WORDS, SHORT_TOKENS = 16, 512, 5000, 64
A100 = """
platform_name: "CUDA"
dnn_version_info { major: 9 }
gpu_device_info {
  cuda_compute_capability { major: 8 }
  device_memory_size: 42331013120 memory_bandwidth: 1555200000000 l2_cache_size: 41943040
  core_count: 108 fpus_per_core: 64 clock_rate_ghz: 1.41
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 166912 shared_memory_per_core: 167936
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
}
"""


def planned_gigabytes(stage: training.Stage, device: Any) -> float:
    """Of one AdamW step whose texts all have the full length."""
    init, step = training.build_trainer(stage, optax.adamw(1e-5))
    sharding, key = jax.sharding.SingleDeviceSharding(device), jax.random.key(0)

    def on_device(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)

    def lengthened(leaf: np.ndarray) -> np.ndarray:
        is_ids = leaf.dtype.kind == "i" and leaf.shape == (BATCH, SHORT_TOKENS)
        return np.pad(leaf, [(0, 0), (0, TOKENS - SHORT_TOKENS)]) if is_ids else leaf

    batch = jax.tree.map(lengthened, stage.batch(stage.rows[:BATCH]))
    assert any(leaf.shape == (BATCH, TOKENS) for leaf in jax.tree.leaves(batch))
    arguments = jax.tree.map(on_device, (key, jax.eval_shape(init, key), jax.device_put(batch)))
    plan: Any = (
        jax.jit(step, compiler_options=GPU_OPTIONS).lower(*arguments).compile().memory_analysis()
    )
    return (plan.argument_size_in_bytes + plan.output_size_in_bytes + plan.temp_size_in_bytes) / 1e9


def main() -> None:
    warnings.simplefilter("ignore")
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    jax.config.update("jax_platforms", "cpu")
    jax.devices()  # This loads the CUDA plugin.
    absent = topologies.get_topology_desc(platform="cuda", target_config=A100, topology="1x1x1")
    settings = dict(read_run(Path(__file__).parents[1] / "configs/yelp_paper.yaml", {}).model)
    settings |= {
        "text.precision": "bfloat16",
        "text.prediction_precision": "float32",
        "min_support": 1,
    }
    # Few and short texts, which a CPU can index, but with as many word atoms as the real ones give.
    words = [f"{number // 100}x{number % 100}" for number in range(WORDS)]
    texts = [" ".join(words[at : at + 40]) for at in range(0, WORDS, 40)]
    y, targets = np.arange(len(texts)) % 2, Targets()
    settings |= {
        "text.max_tokens": SHORT_TOKENS,
        "validation_share": 0,
        "estimator.sampling": "rows",
    }
    draft = training.start_draft(
        find_atoms(texts, y, settings=settings), texts, y, settings=settings
    )
    backbone = training.backbone_stage(draft)
    gumbel = training.gumbel_stage(
        untrained(training.estimator_stage(training.index_rows(untrained(backbone))))
    )
    for stage in (backbone, gumbel):
        targets.at_most(f"{stage.name}: GB", planned_gigabytes(stage, absent.devices[0]), 40)
    targets.finish()


if __name__ == "__main__":
    main()
