"""SELOR on the Adult census data, in a training loop of our own: Optax, `jit`, `scan` and a mesh.

python examples/adult_loop.py [MODEL_FOLDER]

The stages are those of `RuleClassifier.fit`, less its short refit of the backbone. The optimisers,
the batches, the devices and the logging are this script's.
"""

import sys

import jax
import numpy as np
import optax
from jax.sharding import PartitionSpec
from jaxtyping import PyTree

import jaxlogic
from jaxlogic.atoms import find_atoms
from jaxlogic.data.adult import load_adult
from jaxlogic.training import (
    Draft,
    Stage,
    TrainState,
    backbone_stage,
    build_trainer,
    calibrate,
    gumbel_stage,
    imitation_stage,
    index_rows,
    start_draft,
)

STEPS, BATCH = 64, 256  # To an epoch, and to a step.


def train(stage: Stage[Draft], key: jax.Array, epochs: int, rate: float, decay: float) -> Draft:
    """Trains one stage, with each batch split over the devices of the current mesh."""
    schedule = optax.warmup_cosine_decay_schedule(0.0, rate, 10, epochs * STEPS)
    init, step = build_trainer(stage, optax.adamw(schedule, weight_decay=decay))

    @jax.jit
    def run_epoch(key: jax.Array, state: TrainState, batches: PyTree) -> tuple[TrainState, PyTree]:
        def one_step(state: TrainState, batch: PyTree) -> tuple[TrainState, PyTree]:
            return step(jax.random.fold_in(key, state.step), state, batch)

        return jax.lax.scan(one_step, state, batches)

    init_key, step_key = jax.random.split(key)
    state = jax.device_put(init(init_key), PartitionSpec())
    rng = np.random.default_rng(0)
    for epoch in range(1, epochs + 1):
        batches = stage.batch(rng.choice(stage.rows, (STEPS, BATCH)))
        batches = jax.device_put(batches, PartitionSpec(None, "data"))
        state, metrics = run_epoch(step_key, state, batches)
        shown = ", ".join(f"{name} {values.mean():.3f}" for name, values in metrics.items())
        print(f"{stage.name}, epoch {epoch}: {shown}")
    return stage.finish(state.params)


def main(folder: str = "runs/adult-loop") -> None:
    splits = load_adult()
    X, X_test = splits["train"], splits["test"]
    y, y_test = X.pop("income"), X_test.pop("income")

    atoms = find_atoms(X, y)
    print(atoms)
    draft = start_draft(atoms, X, y)

    keys = jax.random.split(jax.random.key(0), 3)
    with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("data",))):
        # The backbone learns the labels. Its beliefs then decide what a good rule is.
        draft = train(backbone_stage(draft), keys[0], epochs=12, rate=3e-3, decay=0.4)
        draft = index_rows(calibrate(draft))
        # The generator imitates the exact search, and then improves on its own Gumbel draws.
        draft = train(imitation_stage(draft), keys[1], epochs=3, rate=1e-2, decay=0.05)
        draft = train(gumbel_stage(draft), keys[2], epochs=1, rate=3e-4, decay=0.0)

    jaxlogic.RuleClassifier.from_draft(draft).save(folder)
    model = jaxlogic.load(folder)
    print(model.explain(X_test[:2]))
    figures = model.evaluate(X_test, y_test)
    print(f"\nROC AUC {figures['roc_auc']:.4f}, sufficiency {figures['sufficiency']:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
