"""The batches, epochs and learning rates with which `fit` trains a stage."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jaxlogic.atoms.bits import bucket
from jaxlogic.backbones.encoder import length_buckets
from jaxlogic.backbones.neural import NeuralBackbone
from jaxlogic.config import BackboneSettings, TextSettings
from jaxlogic.training.draft import Draft
from jaxlogic.training.optimizer import OptimizerConfig

MIN_STEPS = 16
SCAN_STEPS = 2  # Updates on texts of one length in a row, when an encoder is fine-tuned.


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How a stage is trained.

    Attributes:
        draw: Gives one epoch of the stage's rows, as chunks of `[steps, batch]` positions.
        optimizer: The optimiser's numbers.
        epochs: The most epochs.
        patience: The epochs without a better validation loss after which to stop.
        accumulate: The batches whose gradients make one update.
    """

    draw: Callable[[np.random.Generator, np.ndarray], list[np.ndarray]]
    optimizer: OptimizerConfig
    epochs: int
    patience: int | None = None
    accumulate: int = 1


def shuffled(rng: np.random.Generator, rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Fills `shape` with the rows in random order, using each about equally often."""
    needed = int(np.prod(shape))
    if needed <= len(rows):
        return rng.choice(rows, shape, replace=False)
    passes = [rng.permutation(rows) for _ in range(-(-needed // len(rows)))]
    return np.concatenate(passes)[:needed].reshape(shape)


def epoch_shape(rows: int, batch_size: int, max_steps: int | None, devices: int) -> tuple[int, int]:
    """Steps and batch size of an epoch: about one pass, more on small and less on large data."""
    size = min(batch_size, max(32, 1 << (rows // 32).bit_length()))
    size += -size % devices
    steps = bucket(rows // size, MIN_STEPS)
    return min(steps, max_steps or steps), size


def cosine_schedule(
    shape: tuple[int, int], epochs: int, learning_rate: float, weight_decay: float = 0.0
) -> Schedule:
    """Epochs of one shape, over which the rate falls to zero."""
    return Schedule(
        draw=lambda rng, rows: [shuffled(rng, rows, shape)],
        optimizer=OptimizerConfig(learning_rate, weight_decay, decay_steps=epochs * shape[0]),
        epochs=epochs,
    )


def backbone_schedule(
    draft: Draft, own: BackboneSettings, text: TextSettings, devices: int
) -> Schedule:
    """The schedule of a backbone: by `text` if it fine-tunes an encoder, and otherwise by `own`."""
    if isinstance(draft.backbone, NeuralBackbone) and draft.backbone.fine_tunes:
        return _fine_tuning_schedule(draft, draft.backbone, own, text, devices)
    # The shape follows from all rows, so that training on them all later compiles nothing.
    shape = epoch_shape(len(draft.held), own.batch_size, draft.settings.max_steps, devices)
    return Schedule(
        draw=lambda rng, rows: [shuffled(rng, rows, shape)],
        optimizer=OptimizerConfig(
            learning_rate=own.learning_rate,
            weight_decay=own.weight_decay,
            # Averaging the weights does the work of a decaying rate, without knowing when to end.
            memory=1 - 0.5 / shape[0],
            term_decay=text.bag_weight_decay,
        ),
        epochs=own.epochs,
        patience=own.patience,
    )


def _fine_tuning_schedule(
    draft: Draft, backbone: NeuralBackbone, own: BackboneSettings, text: TextSettings, devices: int
) -> Schedule:
    """Whole passes over the rows, in batches of texts of about one length."""
    lengths, size = (
        length_buckets(draft.rows.inputs[0]),
        text.batch_size + -text.batch_size % devices,
    )
    steps = -(-int((~draft.held).sum()) // (size * text.accumulate))
    chunks = -(-min(steps, text.max_steps or steps) // SCAN_STEPS)

    def draw(rng: np.random.Generator, rows: np.ndarray) -> list[np.ndarray]:
        shape = chunks, SCAN_STEPS * text.accumulate, size
        picked = shuffled(rng, rows, shape).ravel()
        return list(
            rng.permutation(picked[np.argsort(lengths[picked], kind="stable")].reshape(shape))
        )

    # 3e-5 suits BERT-base; narrower encoders bear, and need, a higher rate.
    usual = 3e-5 * (768 / backbone.featurizers[0].config.width) ** 1.5
    rate = usual if text.learning_rate == "auto" else text.learning_rate
    return Schedule(
        draw=draw,
        optimizer=OptimizerConfig(
            learning_rate=own.learning_rate,
            weight_decay=0.01,
            decay_steps=text.epochs * chunks * SCAN_STEPS,
            pretrained_share=rate / own.learning_rate,
        ),
        epochs=text.epochs,
        patience=own.patience,
        accumulate=text.accumulate,
    )
