"""The batches and the pace at which a backbone learns, alone or under the generator."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxlogic.config import BackboneSettings, TextSettings
from jaxlogic.nn.backbone import Backbone, Inputs, take
from jaxlogic.nn.blocks import length_buckets, trimmed
from jaxlogic.training.epoch import Pace
from jaxlogic.training.loop import Trainer, shuffled

SCAN_STEPS = 2  # Steps of one length in a row, when an encoder is fine-tuned.


def bucketed_rows(
    rng: np.random.Generator, rows: np.ndarray, lengths: np.ndarray, chunks: int, size: int
) -> list[tuple[np.ndarray, int]]:
    """One epoch as shuffled `[SCAN_STEPS, size]` chunks of rows, each with the length that it needs.

    `lengths` holds every row's bucket. Rows that do not fill a chunk move up to the next bucket.
    """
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
                chunk if backbone.ragged is None else trimmed(chunk, backbone.ragged, length),
                rows,
            )


def make_schedule(
    trainer: Trainer,
    backbone: Backbone,
    inputs: Inputs,
    rows: np.ndarray,
    own: BackboneSettings,
    text: TextSettings,
) -> Schedule:
    """The schedule over some rows: by `text` if an encoder is fine-tuned, and otherwise by `own`."""
    if backbone.ragged is None:
        # The shape follows from all rows, so that training on them all later compiles nothing.
        shape = trainer.epoch_shape(len(inputs[0]), own.batch_size)
        # Averaging the weights does the work of a decaying rate, without knowing when to end.
        memory = 1 - 0.5 / shape[0]
        pace = Pace(
            own.learning_rate, own.weight_decay, memory=memory, term_decay=text.bag_weight_decay
        )
        return Schedule(lambda rng: [(shuffled(rng, rows, shape), 0)], pace, own.epochs)
    lengths = length_buckets(inputs[backbone.ragged])
    size = trainer.batch_size(text.batch_size) * text.accumulate
    steps = min(-(-len(rows) // size), trainer.settings.max_steps or len(rows))
    chunks = -(-steps // SCAN_STEPS)
    # 3e-5 suits BERT-base; narrower encoders bear, and need, a higher rate.
    width = backbone.readers[backbone.ragged].blueprint.width
    rate = 3e-5 * (768 / width) ** 1.5 if text.learning_rate == "auto" else text.learning_rate
    share = rate / own.learning_rate
    pace = Pace(own.learning_rate, 0.01, text.epochs * chunks * SCAN_STEPS, encoder_share=share)
    return Schedule(
        lambda rng: bucketed_rows(rng, rows, lengths, chunks, size),
        pace,
        text.epochs,
        text.accumulate,
    )
