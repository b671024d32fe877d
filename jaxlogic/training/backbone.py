"""The first stage: fitting the backbone on the labels."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.special import softmax

from jaxlogic.config import Settings
from jaxlogic.nn.backbone import Backbone, BackboneBlueprint, Inputs, take
from jaxlogic.nn.blocks import length_buckets, trimmed
from jaxlogic.nn.blueprint import Weights, assemble, layout
from jaxlogic.training.loop import MAX_STEPS, Pace, Trainer, epoch_shape, shuffled

EPOCHS_WITHOUT_VALIDATION = 8
SCAN_STEPS = 2  # Steps of one length in a row, when an encoder is fine-tuned.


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


def bucketed_rows(
    rng: np.random.Generator, rows: np.ndarray, lengths: np.ndarray, size: int
) -> list[tuple[np.ndarray, int]]:
    """One epoch as shuffled `[SCAN_STEPS, size]` chunks of rows, each with the length that it needs.

    `lengths` holds every row's bucket. Rows that do not fill a chunk move up to the next bucket.
    """
    chunks = min(-(-len(rows) // (SCAN_STEPS * size)), MAX_STEPS // SCAN_STEPS)
    picked = shuffled(rng, rows, (chunks * SCAN_STEPS * size,))
    ordered = picked[np.argsort(lengths[picked], kind="stable")].reshape(chunks, SCAN_STEPS, size)
    return [(chunk, int(lengths[chunk].max())) for chunk in rng.permutation(ordered)]


class Schedule(NamedTuple):
    """How a backbone is trained; `rows` gives an epoch's chunks of rows, each with its length."""

    rows: Callable[[np.random.Generator], list[tuple[np.ndarray, int]]]
    pace: Pace
    epochs: int
    accumulate: int = 1

    def batches(
        self, rng: np.random.Generator, backbone: Backbone, inputs: Inputs
    ) -> Iterator[tuple[Inputs, np.ndarray]]:
        """One epoch's inputs, with the rows that they come from."""
        for rows, length in self.rows(rng):
            chunk = take(inputs, rows)
            yield (
                (chunk if backbone.ragged is None else trimmed(chunk, backbone.ragged, length)),
                rows,
            )


def _schedule(backbone: Backbone, inputs: Inputs, rows: np.ndarray, settings: Settings) -> Schedule:
    own, text = settings.backbone, settings.text
    if backbone.ragged is None:
        # Averaging the weights does the work of a decaying rate, without knowing when to end.
        shape = epoch_shape(len(rows), own.batch_size)
        pace = Pace(
            own.learning_rate,
            own.weight_decay,
            memory=1 - 0.5 / shape[0],
            term_decay=text.bag_weight_decay,
        )
        return Schedule(lambda rng: [(shuffled(rng, rows, shape), 0)], pace, own.epochs)
    lengths = length_buckets(inputs[backbone.ragged])
    size = text.batch_size * text.accumulate
    steps = SCAN_STEPS * len(bucketed_rows(np.random.default_rng(0), rows, lengths, size))
    # 3e-5 suits BERT-base; narrower encoders bear, and need, a higher rate.
    width = backbone.readers[backbone.ragged].blueprint.width
    rate = 3e-5 * (768 / width) ** 1.5 if text.learning_rate == "auto" else text.learning_rate
    pace = Pace(
        own.learning_rate, 0.01, text.epochs * steps, encoder_share=rate / own.learning_rate
    )
    return Schedule(
        lambda rng: bucketed_rows(rng, rows, lengths, size), pace, text.epochs, text.accumulate
    )


def fit_backbone(
    trainer: Trainer,
    inputs: Inputs,
    targets: np.ndarray,
    settings: Settings,
    backbone: Backbone,
    fit_rows: np.ndarray,
    validation_rows: np.ndarray,
    most_epochs: int | None = None,
    name: str = "backbone",
) -> tuple[Backbone, int]:
    """Trains, and returns the backbone that validated best with the epochs behind it."""
    schedule = _schedule(backbone, inputs, fit_rows, settings)
    held_inputs = take(inputs, validation_rows)

    def batches(rng: np.random.Generator) -> Iterator[Any]:
        return ((chunk, targets[rows]) for chunk, rows in schedule.batches(rng, backbone, inputs))

    def validate(weights: Weights) -> float:
        _, beliefs = dataclasses.replace(backbone, weights=weights).run(held_inputs)
        return prediction_loss(beliefs, targets[validation_rows])

    validated = len(validation_rows) > 0
    weights, epochs = trainer.train(
        name,
        LabelLoss(backbone.blueprint),
        backbone.weights,
        batches,
        schedule.pace,
        schedule.epochs
        if validated
        else min(schedule.epochs, most_epochs or EPOCHS_WITHOUT_VALIDATION),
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
