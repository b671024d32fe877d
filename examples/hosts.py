"""One fit over several processes, each of which reads its own file. Start it once on every host:

python examples/hosts.py PART.parquet TARGET MODEL --coordinator HOST:PORT --hosts N --host I

On a TPU pod or under Slurm, leave out the last three options, and JAX finds the others itself.
"""

import argparse
import json
import os

import jax
import pandas as pd

from jaxlogic import RuleClassifier


def own_gpus() -> list[int] | None:
    """JAX gives each Slurm task one GPU. A task that has its node to itself should take them all."""
    tasks, nodes = os.getenv("SLURM_NTASKS"), os.getenv("SLURM_STEP_NUM_NODES")
    gpus = int(os.getenv("SLURM_GPUS_ON_NODE", "0"))
    return list(range(gpus)) if gpus and tasks == nodes else None


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit one model over several hosts.")
    for name in ("part", "target", "model", "--coordinator", "--checkpoints"):
        parser.add_argument(name)
    for name in ("--hosts", "--host"):
        parser.add_argument(name, type=int)
    parser.add_argument("--settings", type=json.loads, default={}, help="further settings, as JSON")
    given = parser.parse_args()

    jax.distributed.initialize(
        given.coordinator,
        given.hosts,
        given.host,
        own_gpus(),
        cluster_detection_method="deactivate" if given.coordinator else None,
        coordinator_bind_address=given.coordinator,
    )
    X = pd.read_parquet(given.part)
    y = X.pop(given.target)
    settings = given.settings | {"devices": "all"}
    own = ("selector", "preset", "max_length", "min_support", "max_rules", "random_state")
    arguments = {name: settings.pop(name) for name in own if name in settings}
    model = RuleClassifier(**arguments, settings=settings)
    model.fit(X, y, checkpoints=given.checkpoints)  # The first host alone reads and writes them.
    if jax.process_index() == 0:  # Every host now has the same whole model.
        model.save(given.model)
    print(f"Host {jax.process_index()}: {json.dumps(model.predict_proba(X[:1]).tolist())}")


if __name__ == "__main__":
    main()
