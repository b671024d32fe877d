"""A whole fit, stage by stage: atoms, backbone, calibration, generator and the final index."""

import dataclasses
import functools
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import CONTAINS
from jaxlogic.atoms.discovery import find_atoms
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.config import Settings
from jaxlogic.data.schema import Schema
from jaxlogic.data.splits import hold_out, sample_rows, value_strata
from jaxlogic.data.table import Table
from jaxlogic.data.tokens import tokenise
from jaxlogic.errors import DataWarning, InputError
from jaxlogic.nn.backbone import Backbone, Inputs, take
from jaxlogic.selection.index import RowIndex, Rows, make_count_table
from jaxlogic.selection.selectors import Queries, Selector
from jaxlogic.training.backbone import fit_backbone, fit_sharpness, sharpen, sharpened
from jaxlogic.training.calibration import calibrate
from jaxlogic.training.fitted import Fitted, Tuning, make_arena
from jaxlogic.training.generator import fit_generator
from jaxlogic.training.loop import Trainer
from jaxlogic.training.progress import stage
from jaxlogic.training.readers import new_backbone, standardised, table_reader, text_readers
from jaxlogic.training.relevance import find_relevance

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


def _min_support(settings: Settings, schema: Schema, table: Table) -> int:
    rows = len(table)
    if settings.min_support == "auto":
        support = rows**0.5 / 2
        texts = [table.columns[c.name].values for c in schema.columns if c.kind == "text"]
        if texts:  # The fewer words there are in all, the rarer the telling ones.
            words = sum(
                np.mean([len(tokenise(t)) for t in column[:: 1 + rows // 500]]) for column in texts
            )
            support = min(support, max(rows * words / 25_000, 5))
        return int(np.clip(round(support), 1, 30))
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


def _max_candidates(settings: Settings, truth: np.ndarray) -> int:
    holding = np.quantile(np.bitwise_count(truth).sum(axis=1), 0.99)
    return min(settings.atoms.max_candidates, bits.bucket(int(holding) + 1, 32))


def _warn_of_silent_texts(schema: Schema, pool: AtomPool, table: Table, truth: np.ndarray) -> None:
    for name in [column.name for column in schema.columns if column.kind == "text"]:
        marks = pool.per_atom([a.column == name and a.op == CONTAINS for a in pool.atoms])
        silent = ~(truth[:4096] & np.packbits(marks, bitorder="little")).any(axis=1)
        if (silent & ~table.columns[name].missing[:4096]).mean() > 0.5:
            warnings.warn(
                f"Most texts of {name!r} contain no word that is common enough for an atom. Add "
                "rows, or lower min_support.",
                DataWarning,
                stacklevel=4,
            )


def _read_all(
    backbone: Backbone, inputs: Inputs, sample: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`z` of the sample and the beliefs of all rows, with each row read once."""
    beliefs = np.empty((len(inputs[0]), backbone.outputs), np.float32)
    z, beliefs[sample] = backbone.run(take(inputs, sample))
    rest = np.ones(len(beliefs), bool)
    rest[sample] = False
    for rows in np.array_split(np.flatnonzero(rest), 1 + rest.sum() // 65_536):
        beliefs[rows] = backbone.run(take(inputs, rows))[1]
    return z, beliefs


def _calibrated(
    tuning: Tuning, pool: AtomPool, rows: Rows, split: Split, settings: Settings, trainer: Trainer
) -> Tuning:
    """Fits `beta` and the pseudo-rows, counting on rows that leave the validation rows out."""
    sample = rows.take(split.sample[~split.held[split.sample]])
    totals = np.bincount(rows.strata[~split.held], minlength=rows.strata.max() + 1)
    table = make_count_table(sample, totals, len(split.sample), tuning.class_weights)
    arena = make_arena(table, pool, find_relevance(pool, sample), settings, tuning)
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
    min_support = _min_support(settings, schema, table)
    split = _split(settings, strata, trainer)
    sample = split.sample

    rng, sampled = trainer.rng("backbone weights"), table.take(sample)
    starts = text_readers(schema, sampled, settings, rng)  # First, so that a wrong name fails fast.

    with stage("atoms", 1, trainer.verbose) as advance:
        pool = find_atoms(
            schema, sampled, targets[sample], ~split.held[sample], settings, min_support
        )
        truth = pool.evaluate(table)
        advance(f"{len(pool.atoms) - 1:,} found")

    _warn_of_silent_texts(schema, pool, table, truth)

    if pool.tabular.any() or not starts:
        starts.append(table_reader(pool, truth[sample], settings))
    backbone = new_backbone(starts, targets, task.outputs, rng)
    with stage("reading inputs", 1, trainer.verbose and len(starts) > int(pool.tabular.any())):
        inputs = backbone.prepare(table, truth)
    backbone = standardised(backbone, take(inputs, sample))
    train = functools.partial(fit_backbone, trainer, inputs, targets, settings)
    backbone, epochs = train(backbone, np.flatnonzero(~split.held), split.validation)
    z, beliefs = _read_all(backbone, inputs, sample)
    sharpness = fit_sharpness(beliefs[split.validation], targets[split.validation])
    rows = Rows(truth, targets, strata, sharpen(beliefs, sharpness))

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
        # A fine-tuned encoder has come to the end of its schedule.
        if backbone.ragged is None and (
            final := min(settings.backbone.final_epochs, max(epochs // 3, 1))
        ):
            backbone, _ = train(
                backbone, np.arange(len(targets)), sample[:0], final, "backbone, all rows"
            )
            z, beliefs = _read_all(backbone, inputs, sample)
            rows = dataclasses.replace(rows, beliefs=sharpen(beliefs, sharpness))

    del inputs, train
    backbone = sharpened(backbone, sharpness)
    relevance = find_relevance(pool, rows.take(sample))
    fitted = Fitted(settings, schema, pool, relevance, backbone, {}, tuning, RowIndex.of(rows))
    if settings.selector == "search":
        return fitted
    queries = Queries(truth[sample], z, rows.beliefs[sample])
    generator = fit_generator(
        trainer, fitted.arena, fitted.selector, tuning.max_candidates, queries, settings
    )
    return dataclasses.replace(fitted, generator=generator)
