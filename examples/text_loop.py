"""SELOR on texts with a BERT backbone, in a training loop of our own: Optax, `jit` and a mesh.

python examples/text_loop.py reviews.csv --text text --target label --encoder NAME_OR_FOLDER
"""

import argparse

import jax
import numpy as np
import optax
import pandas as pd
from jax.sharding import PartitionSpec
from sklearn.model_selection import train_test_split

import jaxlogic
from jaxlogic import training
from jaxlogic.atoms import find_atoms
from jaxlogic.nn import load_encoder

BATCH = 32


def train(
    stage: training.Stage[training.Draft], optimizer: optax.GradientTransformation, steps: int
) -> training.Draft:
    """Trains one stage step by step, with each batch split over the devices of the current mesh."""
    init, step = training.build_trainer(stage, optimizer)
    step = jax.jit(step)
    init_key, step_key = jax.random.split(jax.random.key(0))
    state = jax.device_put(init(init_key), PartitionSpec())
    rng = np.random.default_rng(0)
    for number in range(1, steps + 1):
        batch = jax.device_put(stage.batch(rng.choice(stage.rows, BATCH)), PartitionSpec("data"))
        state, metrics = step(jax.random.fold_in(step_key, number), state, batch)
        if number % 100 == 0 or number == steps:
            print(f"{stage.name}, step {number}: loss {metrics['loss']:.3f}")
    return stage.finish(state.params)


def fine_tuning(rate: float, steps: int) -> optax.GradientTransformation:
    """A low rate for the pretrained encoder, and a high one for the new head."""

    def adamw(peak: float) -> optax.GradientTransformation:
        return optax.adamw(optax.warmup_cosine_decay_schedule(0.0, peak, steps // 10, steps))

    def part(params: dict[str, jax.Array]) -> dict[str, str]:
        return {name: "head" if name.startswith("head/") else "encoder" for name in params}

    by_part = optax.partition({"encoder": adamw(rate), "head": adamw(3e-3)}, part)
    return optax.chain(optax.clip_by_global_norm(1.0), by_part)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a self-explaining text classifier.")
    parser.add_argument("file", help="a CSV file")
    parser.add_argument("--text", default="text", help="the column of texts")
    parser.add_argument("--target", default="label", help="the column of labels")
    parser.add_argument("--encoder", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--rate", type=float, default=4e-4, help="the encoder's learning rate")
    parser.add_argument("--steps", type=int, default=600, help="of each stage")
    parser.add_argument("--out", default="runs/text-loop", help="the model's folder")
    given = parser.parse_args()

    rows = pd.read_csv(given.file)
    X, X_test, y, y_test = train_test_split(rows[[given.text]], rows[given.target], random_state=0)
    atoms = find_atoms(X, y, text_columns=given.text)
    print(atoms)
    encoder = load_encoder(given.encoder)
    draft = training.start_draft(atoms, X, y, backbone=encoder, settings={"text.fine_tune": True})

    steps = given.steps
    with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("data",))):
        draft = train(training.backbone_stage(draft), fine_tuning(given.rate, steps), steps)
        # The encoder is frozen from here on: each text is encoded once, and the rest is quick.
        draft = training.index_rows(training.calibrate(draft))
        imitating = optax.adam(optax.cosine_decay_schedule(5e-3, steps))
        draft = train(training.imitation_stage(draft), imitating, steps)
        draft = train(training.gumbel_stage(draft), optax.adam(3e-4), steps // 4)

    jaxlogic.RuleClassifier.from_draft(draft).save(given.out)
    model = jaxlogic.load(given.out)
    print(model.explain(X_test[:2]))
    figures = model.evaluate(X_test, y_test)
    print(f"\nAccuracy {figures['accuracy']:.3f}; BERT alone {figures['backbone_accuracy']:.3f}")


if __name__ == "__main__":
    main()
