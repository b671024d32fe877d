"""SELOR end to end: BERT reads a text, and a rule head picks the words whose record is the prediction.

python examples/selor.py reviews.csv --text text --target label --encoder NAME_OR_FOLDER
"""

import argparse

import jax
import numpy as np
import optax
import pandas as pd
from flax import nnx
from sklearn.model_selection import train_test_split

from jaxlogic import functional, nn
from jaxlogic.atoms import find_atoms

BATCH, TOKENS = 32, 64


class Selor(nnx.Module):
    def __init__(self, encoder: nn.PretrainedEncoder, atoms: int, classes: int) -> None:
        self.bert = encoder.module()
        self.head = nn.RuleHead(atoms, encoder.config.layer.width, classes, rngs=nnx.Rngs(0))


@nnx.jit
def step(
    model: Selor,
    optimizer: nnx.Optimizer,
    key: jax.Array,
    table: functional.CountTable,
    batch: tuple,
) -> jax.Array:
    ids, visible, truth, labels = batch
    dropout_key, draw_key = jax.random.split(key)

    def loss(model: Selor) -> jax.Array:
        z = model.bert.pool(ids, visible, dropout_key)
        return model.head.loss(draw_key, table, z, truth, labels)

    value, grads = nnx.value_and_grad(loss)(model)
    optimizer.update(model, grads)
    return value


@nnx.jit
def predict(model: Selor, table: functional.CountTable, batch: tuple) -> dict[str, jax.Array]:
    ids, visible, truth, _ = batch
    return model.head(table, model.bert.pool(ids, visible), truth)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a self-explaining text classifier.")
    parser.add_argument("file", help="a CSV file")
    parser.add_argument("--text", default="text", help="the column of texts")
    parser.add_argument("--target", default="label", help="the column of labels")
    parser.add_argument("--encoder", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--rate", type=float, default=3e-4, help="the encoder's learning rate")
    parser.add_argument("--steps", type=int, default=500)
    given = parser.parse_args()

    rows = pd.read_csv(given.file).dropna(subset=[given.text, given.target])
    texts, (labels, classes) = rows[given.text].to_numpy(), pd.factorize(rows[given.target])
    train, test = train_test_split(
        np.arange(len(rows)), test_size=min(len(rows) // 4, 2000), random_state=0
    )

    # The atoms say which words a text has. The table holds their truths on the training rows.
    atoms, encoder = find_atoms(texts[train], labels[train]), nn.load_encoder(given.encoder)
    arrays = *encoder.tokenise(texts.tolist(), TOKENS), atoms.truth(texts), labels
    table = functional.build_table(arrays[2][train], labels[train])

    model = Selor(encoder, len(atoms), len(classes))
    rate = optax.warmup_cosine_decay_schedule(0.0, 1.0, given.steps // 10, given.steps)
    by_part = {"bert": optax.adam(given.rate), "head": optax.adam(3e-3)}
    parts = optax.partition(
        by_part, lambda params: jax.tree.map_with_path(lambda path, _: path[0].key, params)
    )
    optimizer = nnx.Optimizer(
        model, optax.chain(parts, optax.scale_by_schedule(rate)), wrt=nnx.Param
    )
    for number, some in enumerate(np.random.default_rng(0).choice(train, (given.steps, BATCH)), 1):
        loss = step(model, optimizer, jax.random.key(number), table, tuple(a[some] for a in arrays))
        if number % 100 == 0:
            print(f"Step {number}: loss {loss:.3f}")

    found = jax.device_get(predict(model, table, tuple(a[test] for a in arrays)))
    for at, text in enumerate(texts[test[:3]]):
        rule, best, counts = (
            atoms.text(found["rule"][at]),
            found["prediction"][at],
            found["counts"][at],
        )
        print(
            f"\n{text[:200]!r}\nIF   {rule}\nTHEN {classes[best]}: {counts[best]} of {counts.sum()} rows"
        )
    print(f"\nAccuracy {np.mean(found['prediction'] == labels[test]):.3f}")


if __name__ == "__main__":
    main()
