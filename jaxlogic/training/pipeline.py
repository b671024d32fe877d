"""A whole fit, stage by stage: atoms, backbone, calibration, generator and the final index."""

import dataclasses
from dataclasses import dataclass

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
from jaxlogic.selection.selectors import Queries
from jaxlogic.training.backbone import fit_backbone
from jaxlogic.training.calibration import calibrate
from jaxlogic.training.fitted import Fitted, Tuning, make_arena, make_selector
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


def _validation_mask(settings: Settings, strata: np.ndarray) -> np.ndarray:
    rows, share = len(strata), settings.validation_share
    if share == "auto":
        share = 0.0 if rows < FEWEST_TO_VALIDATE else min(np.clip(1000 / rows, 0.1, 0.15), MOST_VALIDATION_ROWS / rows)
    # Not the sample's seed, or the sample would be made of validation rows.
    return hold_out(strata, share, settings.random_state ^ 0x5EED)


def _new_backbone(trainer: Trainer, pool: AtomPool, truth: np.ndarray, task: Task, settings: Settings) -> Backbone:
    own, rng = settings.backbone, trainer.rng("backbone weights")
    reader = TableReader(pool.width, own.width, own.depth, own.dropout)
    backbone = Backbone((reader,), task.outputs, {})
    weights = initial_weights(backbone.blueprint, rng)
    weights |= prefixed("parts/0", reader.first_weights(rng, truth, pool.per_atom([True] * len(pool.atoms))))
    if task.outputs > 1:
        counts = np.bincount(task.targets, minlength=task.outputs)
        weights["head/bias"] = np.log((counts + 1) / counts.sum()).astype(np.float32)
    return dataclasses.replace(backbone, weights=weights)


def _rank_atoms(queries: Queries) -> np.ndarray:
    """Orders the atoms by how far each moves the mean belief, discounting the rarest."""
    means, rows = atom_means(queries.truth, queries.beliefs)
    shift = np.abs(means - means[0]).sum(axis=1) * rows / (rows + 50)
    return np.argsort(-shift, kind="stable").astype(np.int32)


def _max_candidates(settings: Settings, truth: np.ndarray) -> int:
    holding = np.quantile(np.bitwise_count(truth).sum(axis=1), 0.99)
    return min(settings.atoms.max_candidates, bits.bucket(int(holding) + 1, 32))


def fit(schema: Schema, table: Table, task: Task, settings: Settings, trainer: Trainer) -> Fitted:
    """Runs every stage. Validation rows stay out of cuts, counts and leak until the last one."""
    targets, seed = task.targets, settings.random_state
    strata = targets if task.outputs > 1 else value_strata(targets)
    min_support = _min_support(settings, len(targets))
    held = _validation_mask(settings, strata)
    sampled = sample_rows(strata, settings.sample_rows, seed)
    order = trainer.rng("order")
    fit_rows = np.flatnonzero(~held)
    held_rows = order.permutation(np.flatnonzero(held))
    tuning_rows = order.permutation(np.flatnonzero(sampled & ~held))

    with stage("atoms", 1, trainer.verbose) as advance:
        sample = np.flatnonzero(sampled)
        pool = find_atoms(schema, table.take(sample), targets[sample], ~held[sample], settings, min_support)
        truth = pool.evaluate(table)
        advance(f"{len(pool.atoms) - 1:,} found")

    backbone = _new_backbone(trainer, pool, truth[tuning_rows], task, settings)
    inputs = backbone.prepare(table, truth)
    backbone = fit_backbone(trainer, backbone, inputs, targets, fit_rows, held_rows, settings.backbone)
    rows = Rows(truth, targets, strata, backbone.beliefs(inputs))
    queries, held_queries = (Queries(truth[at], *backbone.run(take(inputs, at))) for at in (tuning_rows, held_rows))
    del inputs

    prior = settings.prior
    tuning = Tuning(
        min_support,
        1.0 if prior.beta == "auto" else prior.beta,
        0.0 if prior.pseudo_rows == "auto" else prior.pseudo_rows,
        _max_candidates(settings, queries.truth),
        task.class_weights,
    )
    ranking = _rank_atoms(queries)
    totals = np.bincount(strata[fit_rows], minlength=strata.max() + 1)
    count_table = make_count_table(rows.take(tuning_rows), totals, len(sample))
    arena = make_arena(count_table, pool, ranking, settings, tuning)
    search = make_selector(dataclasses.replace(settings, selector="search"), tuning, pool, backbone)
    priors = calibrate(arena, search, held_queries, targets[held_rows], prior, trainer.verbose).priors
    tuning = dataclasses.replace(tuning, beta=float(priors.beta), pseudo_rows=float(priors.pseudo_rows))

    generator = {}
    if settings.selector == "generator":
        arena = make_arena(count_table, pool, ranking, settings, tuning)
        selector = make_selector(settings, tuning, pool, backbone)
        generator = fit_generator(trainer, arena, search, selector, queries, held_queries, settings)
    return Fitted(settings, schema, pool, ranking, backbone, generator, tuning, RowIndex.of(rows))
