"""The first stage: fitting the backbone on the labels."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxlogic.config import BackboneSettings
from jaxlogic.nn.backbone import Backbone, BackboneBlueprint, Inputs, take
from jaxlogic.nn.blueprint import Weights, assemble, layout
from jaxlogic.training.loop import Pace, Trainer, epoch_shape, shuffled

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
        if self.blueprint.outputs == 1:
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
    settings: BackboneSettings,
    name: str = "backbone",
) -> tuple[Backbone, int]:
    """Trains at a constant rate, and keeps the running average of the weights that validates best.

    Averaging does the work of a decaying rate, without needing the number of steps in advance.

    Returns:
        The backbone, and the epochs behind it.
    """
    shape = epoch_shape(len(fit_rows), settings.batch_size)
    held_inputs = take(inputs, validation_rows)

    def batches(rng: np.random.Generator) -> Iterator[Any]:
        rows = shuffled(rng, fit_rows, shape)
        yield take(inputs, rows), targets[rows]

    def validate(weights: Weights) -> float:
        beliefs = dataclasses.replace(backbone, weights=weights).beliefs(held_inputs)
        return prediction_loss(beliefs, targets[validation_rows])

    validated = len(validation_rows) > 0
    weights, epochs = trainer.train(
        name,
        LabelLoss(backbone.blueprint),
        backbone.weights,
        batches,
        Pace(settings.learning_rate, settings.weight_decay, memory=1 - 0.5 / shape[0]),
        settings.epochs if validated else min(settings.epochs, EPOCHS_WITHOUT_VALIDATION),
        validate=validate if validated else None,
        patience=settings.patience,
    )
    return dataclasses.replace(backbone, weights=weights), epochs
