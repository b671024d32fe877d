"""A whole fit, stage by stage: atoms, backbone, calibration, generator and the final index."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.discovery import find_atoms
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.config import Settings
from jaxlogic.data.schema import Schema
from jaxlogic.data.splits import hold_out, sample_rows, value_strata
from jaxlogic.data.table import Table
from jaxlogic.errors import InputError
from jaxlogic.nn.backbone import Backbone, take
from jaxlogic.nn.blueprint import initial_weights, prefixed
from jaxlogic.nn.table import TableReader
from jaxlogic.selection.index import RowIndex, Rows, make_count_table
from jaxlogic.selection.selectors import Queries, Selector
from jaxlogic.training.backbone import fit_backbone
from jaxlogic.training.calibration import calibrate
from jaxlogic.training.fitted import Fitted, Tuning, make_arena
from jaxlogic.training.generator import atom_means, fit_generator
from jaxlogic.training.loop import Trainer
from jaxlogic.training.progress import stage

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


def _min_support(settings: Settings, rows: int) -> int:
    if settings.min_support == "auto":
        return int(np.clip(round(rows**0.5 / 2), 1, 30))
    most = min(rows, settings.sample_rows)
    if settings.min_support > most:
        raise InputError(
            f"min_support is {settings.min_support:,}, but rules are chosen on {most:,} rows. "
            "Lower it, or leave it at 'auto'."
        )
    return settings.min_support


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


def _split(settings: Settings, strata: np.ndarray, trainer: Trainer) -> Split:
    rows, share, seed = len(strata), settings.validation_share, settings.random_state
    if share == "auto":
        share = min(np.clip(1000 / rows, 0.1, 0.15), MOST_VALIDATION_ROWS / rows) * (
            rows >= FEWEST_TO_VALIDATE
        )
    # Not the sample's seed, or the sample would be made of validation rows.
    held = hold_out(strata, share, seed ^ 0x5EED)
    masks = held, sample_rows(strata, settings.sample_rows, seed)
    return Split(held, *(trainer.rng("order").permutation(np.flatnonzero(mask)) for mask in masks))


def _new_backbone(
    trainer: Trainer, pool: AtomPool, truth: np.ndarray, task: Task, settings: Settings
) -> Backbone:
    own, rng = settings.backbone, trainer.rng("backbone weights")
    reader = TableReader(pool.width, own.width, own.depth, own.dropout)
    backbone = Backbone((reader,), task.outputs, {})
    weights = initial_weights(backbone.blueprint, rng)
    weights |= prefixed(
        "parts/0", reader.first_weights(rng, truth, pool.per_atom([True] * len(pool.atoms)))
    )
    if task.outputs > 1:
        counts = np.bincount(task.targets, minlength=task.outputs)
        weights["head/bias"] = np.log((counts + 1) / counts.sum()).astype(np.float32)
    return dataclasses.replace(backbone, weights=weights)


def _rank_atoms(sample: Rows) -> np.ndarray:
    """Orders the atoms by how far each moves the mean belief, discounting the rarest."""
    means, rows = atom_means(sample.truth, sample.beliefs)
    shift = np.abs(means - means[0]).sum(axis=1) * rows / (rows + 50)
    return np.argsort(-shift, kind="stable").astype(np.int32)


def _max_candidates(settings: Settings, truth: np.ndarray) -> int:
    holding = np.quantile(np.bitwise_count(truth).sum(axis=1), 0.99)
    return min(settings.atoms.max_candidates, bits.bucket(int(holding) + 1, 32))


def _calibrated(
    tuning: Tuning, pool: AtomPool, rows: Rows, split: Split, settings: Settings, trainer: Trainer
) -> Tuning:
    """Fits `beta` and the pseudo-rows, counting on rows that leave the validation rows out."""
    sample = rows.take(split.sample[~split.held[split.sample]])
    totals = np.bincount(rows.strata[~split.held], minlength=rows.strata.max() + 1)
    table = make_count_table(sample, totals, len(split.sample), tuning.class_weights)
    arena = make_arena(table, pool, _rank_atoms(sample), settings, tuning)
    held = rows.take(split.validation)
    queries = Queries(held.truth, held.beliefs[:, :0], held.beliefs)
    search = Selector(settings.max_length, 1, tuning.max_candidates)
    priors = calibrate(arena, search, queries, held.targets, settings.prior, trainer.verbose).priors
    return dataclasses.replace(
        tuning, beta=float(priors.beta), pseudo_rows=float(priors.pseudo_rows)
    )


def fit(schema: Schema, table: Table, task: Task, settings: Settings, trainer: Trainer) -> Fitted:
    """Runs every stage. Validation rows stay out of cuts, counts and leak until tuning is over."""
    targets, prior = task.targets, settings.prior
    strata = targets if task.outputs > 1 else value_strata(targets)
    min_support = _min_support(settings, len(targets))
    split = _split(settings, strata, trainer)
    sample = split.sample

    with stage("atoms", 1, trainer.verbose) as advance:
        pool = find_atoms(
            schema, table.take(sample), targets[sample], ~split.held[sample], settings, min_support
        )
        truth = pool.evaluate(table)
        advance(f"{len(pool.atoms) - 1:,} found")

    backbone = _new_backbone(trainer, pool, truth[sample], task, settings)
    inputs = backbone.prepare(table, truth)
    train = functools.partial(fit_backbone, trainer, inputs, targets)
    backbone, epochs = train(
        backbone, np.flatnonzero(~split.held), split.validation, settings.backbone
    )
    rows = Rows(truth, targets, strata, backbone.beliefs(inputs))

    tuning = Tuning(
        min_support,
        1.0 if prior.beta == "auto" else prior.beta,
        0.0 if prior.pseudo_rows == "auto" else prior.pseudo_rows,
        _max_candidates(settings, truth[sample]),
        task.class_weights,
    )
    if split.held.any():
        if "auto" in (prior.beta, prior.pseudo_rows):
            tuning = _calibrated(tuning, pool, rows, split, settings, trainer)
        if final := min(settings.backbone.final_epochs, max(epochs // 3, 1)):
            brief = dataclasses.replace(settings.backbone, epochs=final)
            backbone, _ = train(
                backbone, np.arange(len(targets)), sample[:0], brief, "backbone, all rows"
            )
            rows = dataclasses.replace(rows, beliefs=backbone.beliefs(inputs))

    ranking = _rank_atoms(rows.take(sample))
    fitted = Fitted(settings, schema, pool, ranking, backbone, {}, tuning, RowIndex.of(rows))
    if settings.selector == "search":
        return fitted
    queries = Queries(truth[sample], *backbone.run(take(inputs, sample)))
    generator = fit_generator(
        trainer, fitted.arena, fitted.selector, tuning.max_candidates, queries, settings
    )
    return dataclasses.replace(fitted, generator=generator)
