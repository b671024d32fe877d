"""What a fit decides before it trains: its task, its supports, and which rows do what."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.config import Settings
from jaxlogic.data.schema import Schema
from jaxlogic.data.splits import hold_out, sample_rows
from jaxlogic.data.table import Table
from jaxlogic.data.tokens import tokenise
from jaxlogic.errors import InputError
from jaxlogic.nn.custom import CustomBackbone
from jaxlogic.training.loop import Trainer

FEWEST_TO_VALIDATE = 60
MOST_VALIDATION_ROWS = 16_384


@dataclass(frozen=True)
class Task:
    """What is to be learned.

    Attributes:
        targets: Class indices, or standardised float64 values.
        outputs: The number of classes; 1 for regression.
        class_weights: Multiplied into probabilities to reach a decision.
    """

    targets: np.ndarray
    outputs: int
    class_weights: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Code:
    """The user's own atoms and connectives by name, backbone and soft prior."""

    atoms: Mapping[str, Any] = field(default_factory=dict)
    backbone: CustomBackbone | None = None
    soft_prior: Callable[..., Any] | None = None


class Split(NamedTuple):
    """Which rows do what.

    Attributes:
        held: Marks the validation rows.
        validation: Their positions, shuffled.
        sample: The shuffled positions of the rows that atoms are found and rules are chosen on.
    """

    held: np.ndarray
    validation: np.ndarray
    sample: np.ndarray


def split_rows(trainer: Trainer, strata: np.ndarray) -> Split:
    """Draws the validation rows and the sample."""
    settings = trainer.settings
    rows, share, seed = len(strata), settings.validation_share, settings.random_state
    if share == "auto":
        share = min(np.clip(1000 / rows, 0.1, 0.15), MOST_VALIDATION_ROWS / rows)
        share *= rows >= FEWEST_TO_VALIDATE
    # Not the sample's seed, or the sample would be made of validation rows.
    held = hold_out(strata, share, seed ^ 0x5EED)
    masks = held, sample_rows(strata, settings.sample_rows, seed)
    return Split(held, *(trainer.rng("order").permutation(np.flatnonzero(mask)) for mask in masks))


def min_support(settings: Settings, schema: Schema, sample: Table) -> int:
    """The fewest rows under a rule."""
    rows = len(sample)
    if settings.min_support == "auto":
        support = rows**0.5 / 2
        if schema.texts:  # The fewer words there are in all, the rarer the telling ones.
            texts = (sample.columns[name].values[:: 1 + rows // 500] for name in schema.texts)
            words = sum(np.mean([len(tokenise(text)) for text in column]) for column in texts)
            support = min(support, max(rows * words / 25_000, 5))
        return int(np.clip(round(support), 1, 30))
    if settings.min_support > rows:
        raise InputError(
            f"min_support is {settings.min_support:,}, but rules are chosen on {rows:,} rows. "
            "Lower it, or leave it at 'auto'."
        )
    return settings.min_support


def max_candidates(settings: Settings, truth: np.ndarray) -> int:
    """Room for the atoms that hold on almost any row."""
    holding = np.quantile(np.bitwise_count(truth).sum(axis=1), 0.99)
    return min(settings.atoms.max_candidates, bits.bucket(int(holding) + 1, 32))
