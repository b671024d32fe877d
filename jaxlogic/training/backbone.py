"""The first stage: fitting the backbone on the labels."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.special import softmax

from jaxlogic.nn.backbone import Backbone, BackboneBlueprint, Inputs, take
from jaxlogic.nn.blueprint import Weights, assemble, layout
from jaxlogic.training.loop import Trainer
from jaxlogic.training.schedule import make_schedule

EPOCHS_WITHOUT_VALIDATION = 8


@dataclass(frozen=True)
class LabelLoss:
    """Cross-entropy, or half the squared error, of the backbone's own output."""

    blueprint: BackboneBlueprint

    @property
    def trainable(self) -> frozenset[str]:
        return layout(self.blueprint).trainable

    def __call__(self, weights: Weights, key: jax.Array, batch: Any, context: None) -> jax.Array:
        inputs, targets = batch
        _, logits = assemble(self.blueprint, weights)(inputs, key)
        return label_loss(logits, targets)


def label_loss(logits: jax.Array, targets: jax.Array) -> jax.Array:
    """The mean loss of `[rows, outputs]` logits."""
    if logits.shape[1] == 1:
        return jnp.square(logits[:, 0] - targets).mean() / 2
    return optax.losses.softmax_cross_entropy_with_integer_labels(logits, targets).mean()


def prediction_loss(predictions: np.ndarray, targets: np.ndarray) -> float:
    """The mean log loss of `[rows, classes]` probabilities, or the mean squared error."""
    if predictions.shape[1] == 1:
        return float(np.square(predictions[:, 0] - targets).mean())
    return float(-np.log(np.maximum(predictions[np.arange(len(targets)), targets], 1e-12)).mean())


def fit_backbone(
    trainer: Trainer,
    inputs: Inputs,
    targets: np.ndarray,
    backbone: Backbone,
    fit_rows: np.ndarray,
    validation_rows: np.ndarray,
    most_epochs: int | None = None,
    name: str = "backbone",
) -> tuple[Backbone, int]:
    """Trains, and returns the backbone that validated best with the epochs behind it."""
    settings = trainer.settings
    schedule = make_schedule(trainer, backbone, inputs, fit_rows, settings.backbone, settings.text)
    held_inputs = take(inputs, validation_rows)

    def batches(rng: np.random.Generator) -> Iterator[Any]:
        return ((chunk, targets[rows]) for chunk, rows in schedule.batches(rng, backbone, inputs))

    def validate(weights: Weights) -> float:
        _, beliefs = dataclasses.replace(backbone, weights=weights).run(held_inputs)
        return prediction_loss(beliefs, targets[validation_rows])

    validated = len(validation_rows) > 0
    limit = schedule.epochs if validated else most_epochs or EPOCHS_WITHOUT_VALIDATION
    weights, epochs = trainer.train(
        name,
        LabelLoss(backbone.blueprint),
        backbone.weights,
        batches,
        schedule.pace,
        min(schedule.epochs, limit),
        validate=validate if validated else None,
        patience=settings.backbone.patience,
        accumulate=schedule.accumulate,
    )
    return dataclasses.replace(backbone, weights=weights), epochs


def fit_sharpness(beliefs: np.ndarray, targets: np.ndarray) -> float:
    """The factor on the logits that fits validation rows best; near 1 where they say little."""
    if beliefs.shape[1] == 1 or not len(targets):
        return 1.0
    factors = np.geomspace(0.5, 4, 25)
    losses = [len(targets) * prediction_loss(sharpen(beliefs, f), targets) for f in factors]
    return float(factors[np.argmin(losses + 4 * np.square(np.log(factors)))])


def sharpen(beliefs: np.ndarray, factor: float) -> np.ndarray:
    """The beliefs whose logits are `factor` times as large."""
    return beliefs if factor == 1 else softmax(factor * np.log(np.maximum(beliefs, 1e-30)), axis=1)


def sharpened(backbone: Backbone, factor: float) -> Backbone:
    """The backbone whose logits are `factor` times as large."""
    head = {name: factor * backbone.weights[name] for name in ("head/kernel", "head/bias")}
    return dataclasses.replace(backbone, weights=backbone.weights | head)
