"""How `fit` trains each stage: its batches, its epochs and its optimiser."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from jaxlogic.backbones.encoder import length_buckets
from jaxlogic.backbones.own_network import CustomPart
from jaxlogic.config.settings import BackboneSettings, Settings, TextSettings
from jaxlogic.data.inputs import BATCH_BYTES
from jaxlogic.nn.weights import Weights, WeightSpec
from jaxlogic.runtime import Work
from jaxlogic.training.draft import Draft

Batches = Callable[[np.random.Generator, np.ndarray], list[np.ndarray]]

WARMUP_STEPS = 10

CHUNK_STEPS = 16

# When an encoder is fine-tuned, this many consecutive updates use texts of one length.
SCAN_STEPS = 2

_BERT_BASE_RATE, _BERT_BASE_WIDTH = 3e-5, 768

_FINE_TUNING_WEIGHT_DECAY = 0.01

_IMITATION_WEIGHT_DECAY = 0.05
_FEWEST_TO_OPTIMISE = (
    16_384  # On fewer rows, optimising a backbone's step takes longer than it saves.
)

_LARGE_ROW_BYTES = 4096  # Such as an image.
_ESTIMATOR_EPOCHS = 4  # The default length of the estimator's separate stage, when there is one.


class OptimizerConfig(NamedTuple):
    """The optimiser's hyperparameters. They are traced, so changing one does not recompile.

    Attributes:
        learning_rate: The peak learning rate, before any decay.
        weight_decay: AdamW's weight decay. It applies only to matrices.
        decay_steps: The steps over which the rate falls to zero along a cosine.
        memory: The decay of the exponential moving average of the weights; 0 turns averaging off.
        pretrained_share: A pretrained encoder's learning rate, as a fraction of `learning_rate`.
        term_decay: Further weight decay for a bag of words, which overfits far sooner.
    """

    learning_rate: float
    weight_decay: float = 0.0
    decay_steps: float = np.inf
    memory: float = 0.0
    pretrained_share: float = 1.0
    term_decay: float = 0.0


def learning_rate_at(config: OptimizerConfig, updates: ArrayLike, share: float = 1.0) -> jax.Array:
    """A `share` of the learning rate after so many updates. It warms up, and then falls along a cosine."""
    fade, warm_up = optax.cosine_decay_schedule(1.0, 1), optax.linear_schedule(0, 1, WARMUP_STEPS)
    done = jnp.asarray(updates)
    return jnp.asarray(
        share * config.learning_rate * fade(done / config.decay_steps) * warm_up(done + 1)
    )


def make_optimizer(
    config: OptimizerConfig, specs: Mapping[str, WeightSpec], accumulate: int = 1
) -> optax.GradientTransformation:
    """The optimiser for weights of these kinds. It updates once in `accumulate` steps."""

    def adamw(share: float, decay: float) -> optax.GradientTransformation:
        return optax.adamw(
            lambda updates: learning_rate_at(config, updates, share), weight_decay=decay
        )

    # Small arrays are updated as one vector, which compiles several times faster.
    kinds = {
        "dense matrix": optax.flatten(adamw(1.0, config.weight_decay)),
        "dense vector": optax.flatten(adamw(1.0, 0.0)),
        "pretrained matrix": adamw(config.pretrained_share, config.weight_decay),
        "pretrained vector": adamw(config.pretrained_share, 0.0),
        "terms matrix": adamw(1.0, config.weight_decay + config.term_decay),
        **dict.fromkeys(["statistics vector", "statistics matrix"], optax.set_to_zero()),
    }
    labels = {
        name: f"{spec.group} {'matrix' if len(spec.shape) > 1 else 'vector'}"
        for name, spec in specs.items()
        if spec.group
    }
    optimizer = optax.partition({kind: kinds[kind] for kind in sorted({*labels.values()})}, labels)
    if accumulate > 1:
        optimizer = optax.MultiSteps(optimizer, accumulate).gradient_transformation()

    def init(params: Weights) -> optax.OptState:
        # The initial state is all zeros. Creating it in NumPy avoids one compilation for each
        # array.
        shapes = jax.eval_shape(optimizer.init, params)
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)

    return optax.GradientTransformation(init, optimizer.update)


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How a stage is trained.

    Attributes:
        draw: Gives one epoch of the stage's rows, as chunks of `[steps, batch]` positions.
        optimizer: The optimiser's hyperparameters.
        epochs: The maximum number of epochs.
        patience: The epochs without a better validation loss after which to stop.
        accumulate: The number of batches whose gradients are accumulated for one update.
        work: Whether its program is worth optimising.
    """

    draw: Batches
    optimizer: OptimizerConfig
    epochs: int
    patience: int | None = None
    accumulate: int = 1
    work: Work = "usual"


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


def passes(rows: int, batch_size: int, most: int | None, row_bytes: int = 1) -> tuple[Batches, int]:
    """A `Schedule.draw` for epochs of about one pass, of at `most` so many steps; and the steps in each.

    The compiled program runs a single chunk, so it can be reused for any number of rows.
    """
    steps = min(CHUNK_STEPS, most or CHUNK_STEPS, max(BATCH_BYTES // (batch_size * row_bytes), 1))
    chunks = max(round(max(rows / batch_size, CHUNK_STEPS) / steps), 1)
    shape = min(chunks, most // steps) if most else chunks, steps, batch_size
    return lambda rng, positions: list(shuffled(rng, positions, shape)), shape[0] * steps


def backbone_schedule(
    draft: Draft, network: BackboneSettings, text: TextSettings, devices: int
) -> Schedule:
    """The schedule of a backbone: by `text` if it fine-tunes an encoder, and otherwise by `network`."""
    if draft.network.tuned_window:
        return _fine_tuning_schedule(draft, network, text, devices)
    rows = int(len(draft.data.held) / draft.data.design.effect)
    is_custom = isinstance(draft.network.parts[0], CustomPart)
    row_bytes = (
        sum(leaf.nbytes for leaf in jax.tree.leaves(draft.batch(np.arange(1)))) if is_custom else 1
    )
    size = batch_rows(
        rows, min(network.batch_size, max(BATCH_BYTES // row_bytes // 4, 16)), devices
    )
    draw, steps = passes(rows, size, draft.settings.max_steps, row_bytes)
    is_light = rows < _FEWEST_TO_OPTIMISE and not (draft.pool.schema.texts or is_custom)
    return Schedule(
        draw=draw,
        optimizer=OptimizerConfig(
            learning_rate=network.learning_rate,
            weight_decay=network.weight_decay,
            # A running average of the weights has the effect of a decaying rate, but does not need
            # to know in advance when training will stop.
            memory=1 - 0.5 / steps,
            term_decay=text.bag_weight_decay,
        ),
        epochs=network.epochs,
        patience=network.patience,
        work="large" if row_bytes > _LARGE_ROW_BYTES else "light" if is_light else "usual",
    )


def _fine_tuning_schedule(
    draft: Draft,
    network: BackboneSettings,
    text: TextSettings,
    devices: int,
) -> Schedule:
    """Whole passes over the rows, in batches of texts of about one length."""
    lengths = length_buckets(draft.rows.inputs[0], draft.network.tuned_window)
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
    default_rate = _BERT_BASE_RATE * (_BERT_BASE_WIDTH / draft.network.parts[0].width) ** 1.5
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
    if name != "gumbel" or generator.objective == "cost":
        # The generator's two stages have batches of one size, so that they share their program.
        size = batch_rows(len(draft.data.sample), generator.batch_size, devices)
        epochs, rate, decay = generator.epochs, generator.learning_rate, 0.0
        if name == "imitation":
            epochs, rate = generator.teacher_epochs, generator.teacher_learning_rate
            decay = _IMITATION_WEIGHT_DECAY
        elif name == "estimator":
            size = batch_rows(rows, estimator.batch_size, devices)
            epochs, rate = estimator_epochs(settings), estimator.learning_rate
        draw, steps = passes(rows, size, settings.max_steps)
        return Schedule(
            draw=draw, optimizer=OptimizerConfig(rate, decay, epochs * steps), epochs=epochs
        )
    backbone_settings = replace(
        settings.backbone,
        learning_rate=generator.learning_rate,
        batch_size=generator.batch_size,
        epochs=generator.epochs,
    )
    schedule = backbone_schedule(
        draft, backbone_settings, replace(settings.text, epochs=generator.epochs), devices
    )
    return replace(schedule, patience=None, work="usual")


def estimator_epochs(settings: Settings) -> int:
    """The epochs of the estimator's separate stage; 0 if it is trained with the generator, or not used."""
    if settings.estimator.epochs != "auto":
        return settings.estimator.epochs
    generator = settings.generator
    needs_none = generator.objective == "likelihood" or generator.teacher_epochs
    return 0 if needs_none and settings.probabilities == "counted" else _ESTIMATOR_EPOCHS
