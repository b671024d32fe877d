"""The batches, epochs and learning rates with which `fit` trains a stage."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from jaxlogic.backbones.encoder import length_buckets
from jaxlogic.backbones.neural import NeuralBackbone
from jaxlogic.config import BackboneSettings, Settings, TextSettings
from jaxlogic.training.draft import Draft
from jaxlogic.training.optimizer import OptimizerConfig

CHUNK_STEPS = 16
# When an encoder is fine-tuned, this many consecutive updates use texts of one length.
SCAN_STEPS = 2
_BERT_BASE_RATE, _BERT_BASE_WIDTH = 3e-5, 768
_FINE_TUNING_WEIGHT_DECAY = 0.01
_IMITATION_WEIGHT_DECAY = 0.05
_ESTIMATOR_EPOCHS = 4  # The default length of the estimator's separate stage, when there is one.


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How a stage is trained.

    Attributes:
        draw: Gives one epoch of the stage's rows, as chunks of `[steps, batch]` positions.
        optimizer: The optimiser's hyperparameters.
        epochs: The maximum number of epochs.
        patience: The epochs without a better validation loss after which to stop.
        accumulate: The number of batches whose gradients are accumulated for one update.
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


def batch_rows(rows: int, most: int, devices: int) -> int:
    """The size of a batch: smaller on small data, and such that each device gets an equal part."""
    size = min(most, max(32, 1 << (rows // 32).bit_length()))
    return size + -size % devices


def epoch_shape(rows: int, batch_size: int, max_steps: int | None) -> tuple[int, int, int]:
    """The shape `(chunks, steps, batch_size)` of an epoch: about one pass, up to `max_steps`.

    The compiled program runs a single chunk, so it can be reused for any number of rows.
    """
    steps = min(CHUNK_STEPS, max_steps or CHUNK_STEPS)
    chunks = max(round(rows / batch_size / steps), 1)
    return min(chunks, max_steps // steps) if max_steps else chunks, steps, batch_size


def passes(
    shape: tuple[int, int, int],
) -> Callable[[np.random.Generator, np.ndarray], list[np.ndarray]]:
    """A `Schedule.draw` that shuffles the rows into epochs of one shape."""
    return lambda rng, rows: list(shuffled(rng, rows, shape))


def cosine_schedule(
    shape: tuple[int, int, int], epochs: int, learning_rate: float, weight_decay: float = 0.0
) -> Schedule:
    """Epochs of one shape, over which the rate falls to zero."""
    optimizer = OptimizerConfig(
        learning_rate, weight_decay, decay_steps=epochs * shape[0] * shape[1]
    )
    return Schedule(draw=passes(shape), optimizer=optimizer, epochs=epochs)


def backbone_schedule(
    draft: Draft, network: BackboneSettings, text: TextSettings, devices: int
) -> Schedule:
    """The schedule of a backbone: by `text` if it fine-tunes an encoder, and otherwise by `network`."""
    if isinstance(draft.backbone, NeuralBackbone) and draft.backbone.fine_tunes:
        return _fine_tuning_schedule(draft, draft.backbone, network, text, devices)
    rows = int(len(draft.data.held) / draft.data.design.effect)
    shape = epoch_shape(
        rows, batch_rows(rows, network.batch_size, devices), draft.settings.max_steps
    )
    return Schedule(
        draw=passes(shape),
        optimizer=OptimizerConfig(
            learning_rate=network.learning_rate,
            weight_decay=network.weight_decay,
            # A running average of the weights has the effect of a decaying rate, but does not need
            # to know in advance when training will stop.
            memory=1 - 0.5 / (shape[0] * shape[1]),
            term_decay=text.bag_weight_decay,
        ),
        epochs=network.epochs,
        patience=network.patience,
    )


def _fine_tuning_schedule(
    draft: Draft,
    backbone: NeuralBackbone,
    network: BackboneSettings,
    text: TextSettings,
    devices: int,
) -> Schedule:
    """Whole passes over the rows, in batches of texts of about one length."""
    lengths = length_buckets(draft.rows.inputs[0], backbone.window)
    size = text.batch_size + -text.batch_size % devices
    steps = -(-int((~draft.data.held).sum()) // (size * text.accumulate))
    chunks = -(-min(steps, text.max_steps or steps) // SCAN_STEPS)

    def draw(rng: np.random.Generator, rows: np.ndarray) -> list[np.ndarray]:
        shape = chunks, SCAN_STEPS * text.accumulate, size
        picked = shuffled(rng, rows, shape).ravel()
        return list(
            rng.permutation(picked[np.argsort(lengths[picked], kind="stable")].reshape(shape))
        )

    # Encoders that are narrower than BERT-base need a higher learning rate.
    default_rate = (
        _BERT_BASE_RATE * (_BERT_BASE_WIDTH / backbone.featurizers[0].config.width) ** 1.5
    )
    rate = default_rate if text.learning_rate == "auto" else text.learning_rate
    return Schedule(
        draw=draw,
        optimizer=OptimizerConfig(
            learning_rate=network.learning_rate,
            weight_decay=_FINE_TUNING_WEIGHT_DECAY,
            decay_steps=text.epochs * chunks * SCAN_STEPS,
            pretrained_share=rate / network.learning_rate,
        ),
        epochs=text.epochs,
        patience=network.patience,
        accumulate=text.accumulate,
    )


def generator_schedule(draft: Draft, name: str, rows: int, devices: int) -> Schedule:
    """The schedule of the imitation, estimator or Gumbel stage, for `rows` training examples."""
    settings = draft.settings
    generator, estimator = settings.generator, settings.estimator
    if name == "estimator":
        shape = epoch_shape(
            rows, batch_rows(rows, estimator.batch_size, devices), settings.max_steps
        )
        return cosine_schedule(shape, estimator_epochs(settings), estimator.learning_rate)
    # Both stages have batches of one size, so that they share their program.
    shape = epoch_shape(
        rows, batch_rows(len(draft.data.sample), generator.batch_size, devices), settings.max_steps
    )
    if name == "imitation":
        return cosine_schedule(
            shape,
            generator.teacher_epochs,
            generator.teacher_learning_rate,
            _IMITATION_WEIGHT_DECAY,
        )
    if generator.objective == "cost":
        return cosine_schedule(shape, generator.epochs, generator.learning_rate)
    backbone_settings = replace(
        settings.backbone,
        learning_rate=generator.learning_rate,
        batch_size=generator.batch_size,
        epochs=generator.epochs,
    )
    schedule = backbone_schedule(
        draft, backbone_settings, replace(settings.text, epochs=generator.epochs), devices
    )
    return replace(schedule, patience=None)


def estimator_epochs(settings: Settings) -> int:
    """The epochs of the estimator's separate stage; 0 if it is trained with the generator."""
    if settings.estimator.epochs != "auto":
        return settings.estimator.epochs
    generator = settings.generator
    learns_beside = (
        generator.objective == "cost"
        and generator.teacher_epochs
        and settings.probabilities == "counted"
    )
    return 0 if learns_beside else _ESTIMATOR_EPOCHS
