"""RCN with attention (Okajima and Sadamasa, 2019): a network picks one rule of a mined list."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.ensemble import RandomForestClassifier

from benchmarks.baselines import log_loss_of
from jaxlogic.nn.layers import unpack_bytes
from jaxlogic.nn.weights import Weights, WeightSpec
from jaxlogic.rules.relevance import atom_means
from jaxlogic.runtime import map_rows, take
from jaxlogic.training import Stage
from jaxlogic.training.loop import Runner
from jaxlogic.training.schedule import OptimizerConfig, Schedule, batch_rows, passes

Rule = frozenset[tuple[int, float, bool]]  # Each test: the feature, a threshold, whether above it.


def mine_rules(features: np.ndarray, targets: np.ndarray, seed: int) -> list[Rule]:
    """The default rule, then each distinct path from a root of 100 trees of depth 4."""
    rules: dict[Rule, None] = {}
    forest = RandomForestClassifier(100, max_depth=4, random_state=seed).fit(features, targets)
    for tree in (estimator.tree_ for estimator in forest):
        paths: dict[int, Rule] = {0: frozenset()}
        for node in np.flatnonzero(tree.children_left >= 0).tolist():  # Parents come first.
            for above, children in ((False, tree.children_left), (True, tree.children_right)):
                paths[children[node]] = paths[node] | {
                    (tree.feature[node], tree.threshold[node], above)
                }
        rules |= dict.fromkeys(paths.values())
    return list(rules)


def packed_truth(rules: list[Rule], features: np.ndarray) -> np.ndarray:
    """Which rules hold on each row, as `[rows, rules / 8]` bytes."""
    columns = np.ascontiguousarray(features.T)
    truth = np.ones((len(rules), len(features)), bool)
    for holds, rule in zip(truth, rules, strict=True):
        for feature, threshold, above in rule:
            holds &= (columns[feature] > threshold) == above
    return np.packbits(truth.T, axis=1, bitorder="little")


def _most_attended(weights: Weights, rows: tuple[jax.Array, jax.Array]) -> jax.Array:
    return _log_attention(weights, *rows).argmax(axis=1)


def _log_attention(weights: Weights, vectors: jax.Array, truth: jax.Array) -> jax.Array:
    def project(values: jax.Array) -> jax.Array:
        return values @ weights["kernel"] + weights["bias"][None]

    # The projection is affine, so a rule's mean projection is the projection of its mean vector.
    means = weights["means"]
    scores = project(vectors) @ project(means).T
    return jax.nn.log_softmax(jnp.where(unpack_bytes(truth)[:, : len(means)], scores, -1e30))


@dataclass(frozen=True)
class MixtureLoss:
    """The negative log likelihood of the attention-weighted rules."""

    shapes: tuple[tuple[str, tuple[int, ...]], ...]

    @property
    def specs(self) -> dict[str, WeightSpec]:
        return {
            name: WeightSpec(shape, "dense" if name in ("kernel", "bias") else None)
            for name, shape in self.shapes
        }

    def __call__(
        self, weights: Weights, key: jax.Array, batch: Any, context: None
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        vectors, truth, targets = batch
        fit = jnp.log(weights["shares"]).T[targets]
        return -jax.nn.logsumexp(_log_attention(weights, vectors, truth) + fit, axis=1).mean(), {}


@dataclass(frozen=True)
class Rcn:
    """Mined rules, and the weights that choose among them on a frozen backbone's vectors."""

    rules: list[Rule]
    weights: Weights

    @classmethod
    def counted(
        cls, rules: list[Rule], vectors: np.ndarray, features: np.ndarray, targets: np.ndarray
    ) -> "Rcn":
        """The untrained model, with each rule's smoothed class shares and mean vector."""
        classes, width = targets.max() + 1, vectors.shape[1]
        values = np.hstack([np.eye(classes, dtype=np.float32)[targets], vectors])
        means, rows = atom_means(packed_truth(rules, features), values)
        means, rows = means[: len(rules)], rows[: len(rules), None]
        weights = {
            "shares": (np.rint(means[:, :classes] * rows) + 1) / (rows + np.float32(classes)),
            "means": means[:, classes:],
            "kernel": np.eye(width) / (vectors.std() * width**0.25),
            "bias": np.zeros(width),
        }
        return cls(rules, {name: value.astype(np.float32) for name, value in weights.items()})

    def choose(self, vectors: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Each row's one rule."""
        weights = jax.device_put(self.weights)
        inputs = (vectors, packed_truth(self.rules, features))
        return map_rows(_most_attended, weights, inputs, 2048, in_order=True)

    def probabilities(self, vectors: np.ndarray, features: np.ndarray) -> np.ndarray:
        """The class shares of each row's one rule."""
        return self.weights["shares"][self.choose(vectors, features)]

    def trained(
        self,
        runner: Runner,
        vectors: np.ndarray,
        features: np.ndarray,
        targets: np.ndarray,
        held: np.ndarray,
    ) -> "Rcn":
        """The model after Adam at its default rate, at the epoch that is best on the `held` rows."""
        settings, rows = runner.settings, np.flatnonzero(~held)
        examples = vectors, packed_truth(self.rules, features), targets
        draw, _ = passes(
            len(rows),
            batch_rows(len(rows), max(settings.backbone.batch_size, 512), 1),
            settings.max_steps,
        )

        def finish(params: Weights) -> Rcn:
            return Rcn(self.rules, self.weights | params)

        def validate(params: Weights) -> float:
            return log_loss_of(
                finish(params).probabilities(vectors[held], features[held]), targets[held]
            )

        stage = Stage(
            name="RCN",
            objective=MixtureLoss(tuple((name, w.shape) for name, w in self.weights.items())),
            weights=self.weights,
            rows=rows,
            batch=lambda rows: take(examples, rows),
            finish=finish,
            validate=validate,
        )
        schedule = Schedule(
            draw=draw,
            optimizer=OptimizerConfig(1e-3),
            epochs=settings.backbone.epochs,
        )
        return runner.train(stage, schedule)
