"""`nn.RuleHead` against a plain linear head, on the same backbone and with the same training."""

import argparse
import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from flax import nnx
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from benchmarks.common import Split, Targets, arguments, load, markdown, means, publish, remembered
from jaxlogic import functional, nn
from jaxlogic.atoms import find_atoms

BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
Figures = dict[str, Any]


class Job(NamedTuple):
    """A dataset, and how both heads are trained on it. `tokens` is set where the backbone is BERT-tiny."""

    data: str
    epochs: int
    batch: int
    rate: float
    rows: int | None = None
    tokens: int = 0


JOBS = {
    "Adult": Job("adult", 4, 128, 3e-3),
    "Yelp": Job("yelp", 2, 64, 3e-3),
    "Digits": Job("digits", 40, 64, 3e-3),
    "Yelp, BERT-tiny": Job("yelp", 2, 32, 3e-3, 8000, 96),
    "Clickbait, BERT-tiny": Job("clickbait", 2, 32, 3e-3, 8000, 24),
}
ENCODER_SHARE = 0.1  # The encoder's learning rate, as a share of the head's.
NOISY = Job("yelp", 6, 64, 3e-3, 12_000)


class Rows(NamedTuple):
    """What the backbone reads, the atoms' truths, and the labels."""

    inputs: np.ndarray
    truth: np.ndarray
    labels: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(*(array[rows] for array in self))


def _digits(seed: int) -> Split:
    X, y = load_digits(return_X_y=True, as_frame=True)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed)
    return Split(X, y, X_test, y_test)


def prepare(job: Job, folder: Path, seed: int) -> tuple[Rows, Rows]:
    """The training and the test rows. A backbone without an encoder reads the atoms, or a digit's pixels."""
    split = _digits(seed) if job.data == "digits" else load(job.data, folder, seed)
    split = split.head(job.rows, job.rows and 4000)
    texts = list(split.X) if job.data in ("yelp", "clickbait") else None
    atoms = find_atoms(split.X, split.y, text_columns=texts)

    def rows(X: pd.DataFrame, y: pd.Series) -> Rows:
        inputs = truth = atoms.truth(X)
        if job.tokens:
            ids, visible = nn.load_encoder(BERT_TINY).tokenise(X.iloc[:, 0].tolist(), job.tokens)
            inputs = np.where(visible, ids, 0)
        elif job.data == "digits":
            inputs = X.to_numpy(np.float32).reshape(-1, 8, 8, 1) / 16
        return Rows(inputs, truth, np.searchsorted(np.unique(split.y), y))

    return rows(split.X, split.y), rows(split.X_test, split.y_test)


class Network(nnx.Module):
    """BERT-tiny, a small CNN or a perceptron, under one of the heads."""

    def __init__(self, job: Job, rows: Rows, head: Any, seed: int) -> None:
        rngs, classes = nnx.Rngs(seed), int(rows.labels.max()) + 1
        self.encoder = nn.load_encoder(BERT_TINY).module() if job.tokens else None
        self.convolve = nnx.Conv(1, 16, (3, 3), rngs=rngs) if job.data == "digits" else None
        width = 128 if job.tokens else 64
        if not job.tokens:
            self.dense = nnx.Linear(
                256 if self.convolve else rows.inputs.shape[1], width, rngs=rngs
            )
        self.head: Any = (
            nnx.Linear(width, classes, rngs=rngs)
            if head == "plain"
            else nn.RuleHead(rows.truth.shape[1], width, classes, gradient=head, rngs=rngs)
        )

    def __call__(self, inputs: Any, key: jax.Array | None = None) -> jax.Array:
        if self.encoder:
            return self.encoder.pool(inputs, inputs > 0, key)
        if self.convolve:
            inputs = nnx.avg_pool(nnx.relu(self.convolve(inputs)), (2, 2), (2, 2))
        return nnx.relu(self.dense(inputs.reshape(len(inputs), -1).astype(jnp.float32)))


Predict = Callable[[Rows], dict[str, np.ndarray]]


def train(job: Job, rows: Rows, head: str, seed: int) -> Iterator[tuple[Predict, float]]:
    """After each epoch, yields a function that predicts, and the median seconds of a step."""
    graph, params = nnx.split(Network(job, rows, head, seed))
    table, steps = functional.build_table(rows.truth, rows.labels), len(rows.labels) // job.batch
    rate = optax.warmup_cosine_decay_schedule(0.0, job.rate, 20, job.epochs * steps)
    is_encoder = jax.tree.map_with_path(lambda path, _: "encoder" in str(path), params)
    optimizer = optax.chain(optax.adam(rate), optax.masked(optax.scale(ENCODER_SHARE), is_encoder))

    def loss(params: Any, key: jax.Array, table: functional.CountTable, batch: Rows) -> jax.Array:
        network, (dropout_key, draw_key) = nnx.merge(graph, params), jax.random.split(key)
        z = network(batch.inputs, dropout_key)
        if head == "plain":
            return optax.softmax_cross_entropy_with_integer_labels(
                network.head(z), batch.labels
            ).mean()
        return network.head.loss(draw_key, table, z, batch.truth, batch.labels)

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def step(params: Any, state: Any, *arguments: Any) -> tuple[Any, Any]:
        updates, state = optimizer.update(jax.grad(loss)(params, *arguments), state)
        return optax.apply_updates(params, updates), state

    @jax.jit
    def predict_batch(
        params: Any, table: functional.CountTable, batch: Rows
    ) -> dict[str, jax.Array]:
        network = nnx.merge(graph, params)
        z = network(batch.inputs)
        if head == "plain":
            probabilities = jax.nn.softmax(network.head(z))
            return {"prediction": probabilities.argmax(axis=1), "probabilities": probabilities}
        return network.head(table, z, batch.truth)

    def predict(params: Any, rows: Rows) -> dict[str, np.ndarray]:
        count = len(rows.labels)
        batches = (np.arange(count + -count % 128) % count).reshape(-1, 128)
        parts = [predict_batch(params, table, rows.take(some)) for some in batches]
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[:count], *parts)

    params = jax.tree.map(jnp.array, params)
    state, rng = optimizer.init(params), np.random.default_rng(seed)
    for _ in range(job.epochs):
        seconds = []
        for some in rng.permutation(len(rows.labels))[: steps * job.batch].reshape(steps, -1):
            key = jax.random.key(rng.integers(2**31))
            batch, start = rows.take(some), time.perf_counter()
            params, state = jax.block_until_ready(step(params, state, key, table, batch))
            seconds.append(time.perf_counter() - start)
        yield functools.partial(predict, params), float(np.median(seconds))


def judge(predict: Predict, training: Rows, test: Rows) -> Figures:
    """The accuracy on the test rows, and what their rules are like."""
    found = predict(test)
    figures = {
        "accuracy": (found["prediction"] == test.labels).mean(),
        "log_loss": log_loss(test.labels, found["probabilities"]),
    }
    if "rule" not in found:
        return figures
    some = training.take(slice(8000))
    table = functional.build_table(some.truth, some.labels, beliefs=predict(some)["belief"])
    leaks = functional.rule_stats(table, jnp.pad(found["rule"], [(1, 0), (0, 0)]))
    shares = np.asarray(functional.sufficiency(leaks.leak[1:], leaks.leak[0]))
    return figures | {
        "belief_accuracy": (found["belief"].argmax(axis=1) == test.labels).mean(),
        "unmatched": (found["support"] == 0).mean(),
        "searched": found["searched"].mean(),
        "sufficiency": shares[np.asarray(leaks.support[1:]) > 0].mean(),
        "median_support": np.median(found["support"]),
        "mean_length": np.count_nonzero(found["rule"], axis=1).mean(),
    }


def compare(job: Job, heads: list[str], folder: Path, seed: int) -> dict[str, Figures]:
    """Each head's figures after the last epoch."""
    (training, test), results = prepare(job, folder, seed), {}
    for head in heads:
        *_, (predict, seconds) = train(job, training, head, seed)
        results[head] = judge(predict, training, test) | {"step_ms": 1e3 * seconds}
    return results


def with_noise(share: float, folder: Path, seed: int) -> Figures:
    """Test accuracies after training on flipped labels. Early stopping sees flipped labels too."""
    (rows, test), figures = prepare(NOISY, folder, seed), Figures()
    is_flipped = np.random.default_rng(seed).random(len(rows.labels)) < share
    rows = rows._replace(labels=rows.labels ^ is_flipped)
    validation, training = rows.take(slice(1200)), rows.take(slice(1200, None))
    for head in ("plain", "exact"):
        epochs = [
            [(predict(own)["prediction"] == own.labels).mean() for own in (validation, test)]
            for predict, _ in train(NOISY, training, head, seed)
        ]
        figures |= {
            f"{head}, last": epochs[-1][1],
            f"{head}, early": max(epochs, key=lambda e: e[0])[1],
        }
    return figures


def _runs(
    options: argparse.Namespace, key: str, work: Callable[..., Any], *given: Any
) -> list[Any]:
    return [
        remembered(options.results, f"head-{key}-{seed}", work, *given, options.data, seed)
        for seed in range(options.seeds)
    ]


def main() -> None:
    options, targets, lines = arguments(__doc__).parse_args(), Targets(), []
    columns = [
        "accuracy",
        "log_loss",
        "unmatched",
        "searched",
        "sufficiency",
        "median_support",
        "mean_length",
        "step_ms",
    ]
    for name, job in JOBS.items():
        heads = ["plain", "exact"] + ["estimator"] * (not job.tokens)
        runs = _runs(options, f"{job.data}-{job.tokens}", compare, job, heads)
        own = {head: means(run[head] for run in runs) for head in heads}
        lines += [[name, head, *map(own[head].get, columns)] for head in heads]
        plain, exact = own["plain"], own["exact"]
        targets.at_most(f"{name}: accuracy lost", plain["accuracy"] - exact["accuracy"], 0.01)
        targets.at_most(f"{name}: unmatched", exact["unmatched"], 0.01)
        if job.tokens:
            targets.at_most(f"{name}: time of a step", exact["step_ms"] / plain["step_ms"], 3)
    publish(markdown(["Data", "Head", *columns], lines))
    noisy = {
        share: means(_runs(options, f"noise-{share}", with_noise, share)) for share in (0.1, 0.2)
    }
    publish(
        markdown(["Flipped", *noisy[0.1]], ([share, *own.values()] for share, own in noisy.items()))
    )
    targets.finish()


if __name__ == "__main__":
    main()
