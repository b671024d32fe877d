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
SCAN_STEPS = (
    2  # When an encoder is fine-tuned, this many updates in a row have texts of one length.
)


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


def batch_rows(rows: int, most: int, devices: int) -> int:
    """The size of a batch: smaller on small data, and such that each device gets an equal part."""
    size = min(most, max(32, 1 << (rows // 32).bit_length()))
    return size + -size % devices


def epoch_shape(rows: int, batch_size: int, max_steps: int | None) -> tuple[int, int, int]:
    """The chunks, their steps and the batch size of about one pass; less on large data.

    One chunk is compiled, so that data of any length shares a program.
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
    rows = int(len(draft.data.held) / draft.tuning.copies)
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
    lengths = length_buckets(draft.rows.inputs[0])
    size = text.batch_size + -text.batch_size % devices
    steps = -(-int((~draft.data.held).sum()) // (size * text.accumulate))
    chunks = -(-min(steps, text.max_steps or steps) // SCAN_STEPS)

    def draw(rng: np.random.Generator, rows: np.ndarray) -> list[np.ndarray]:
        shape = chunks, SCAN_STEPS * text.accumulate, size
        picked = shuffled(rng, rows, shape).ravel()
        return list(
            rng.permutation(picked[np.argsort(lengths[picked], kind="stable")].reshape(shape))
        )

    # 3e-5 suits BERT-base; narrower encoders need a higher rate.
    usual = 3e-5 * (768 / backbone.featurizers[0].config.width) ** 1.5
    rate = usual if text.learning_rate == "auto" else text.learning_rate
    return Schedule(
        draw=draw,
        optimizer=OptimizerConfig(
            learning_rate=network.learning_rate,
            weight_decay=0.01,
            decay_steps=text.epochs * chunks * SCAN_STEPS,
            pretrained_share=rate / network.learning_rate,
        ),
        epochs=text.epochs,
        patience=network.patience,
        accumulate=text.accumulate,
    )


def generator_schedule(draft: Draft, name: str, rows: int, devices: int) -> Schedule:
    """The schedule of the imitation, estimator or Gumbel stage on so many examples."""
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
            shape, generator.teacher_epochs, generator.teacher_learning_rate, 0.05
        )
    if generator.objective == "cost":
        return cosine_schedule(shape, generator.epochs, generator.learning_rate)
    paced = replace(
        settings.backbone,
        learning_rate=generator.learning_rate,
        batch_size=generator.batch_size,
        epochs=generator.epochs,
    )
    schedule = backbone_schedule(
        draft, paced, replace(settings.text, epochs=generator.epochs), devices
    )
    return replace(schedule, patience=None)


def estimator_epochs(settings: Settings) -> int:
    """The epochs of the estimator's own stage. By default it learns beside the generator instead."""
    if settings.estimator.epochs != "auto":
        return settings.estimator.epochs
    generator = settings.generator
    learns_beside = (
        generator.objective == "cost"
        and generator.teacher_epochs
        and settings.probabilities == "counted"
    )
    return 0 if learns_beside else 4
