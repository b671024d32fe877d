"""A whole fit, stage by stage: atoms, backbone, calibration, index and generator."""

import dataclasses
import functools
import hashlib
import warnings

import numpy as np

from jaxlogic import __version__
from jaxlogic.atoms.discovery import find_atoms
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.data.corpus import Corpus
from jaxlogic.data.schema import Schema
from jaxlogic.data.splits import value_strata
from jaxlogic.errors import DataWarning, InputError
from jaxlogic.nn.backbone import Backbone, Inputs, take
from jaxlogic.nn.table import TableReader
from jaxlogic.selection.index import RowIndex, Rows, make_count_table
from jaxlogic.selection.selectors import Queries, Selector
from jaxlogic.selection.soft_prior import BoundPrior
from jaxlogic.training import plan
from jaxlogic.training.arena import Tuning, preference_costs, usable_atoms
from jaxlogic.training.backbone import fit_backbone, fit_sharpness, sharpen, sharpened
from jaxlogic.training.cache import use_compilation_cache
from jaxlogic.training.calibration import calibrate
from jaxlogic.training.fitted import Fitted
from jaxlogic.training.generator import fit_generator, fit_likelihood
from jaxlogic.training.inspection import inspect_atoms
from jaxlogic.training.loop import Trainer
from jaxlogic.training.progress import stage
from jaxlogic.training.readers import new_backbone, own_readers, standardised, table_reader
from jaxlogic.training.relevance import find_relevance


def _encode(
    corpus: Corpus, schema: Schema, pool: AtomPool, backbone: Backbone
) -> tuple[np.ndarray, Inputs]:
    """One pass over all rows, for their packed truths and what the backbone reads of them."""
    others = [reader for reader in backbone.readers if not isinstance(reader, TableReader)]
    batches = []
    for table in map(schema.read, corpus.frames()):
        truth = pool.evaluate(table)
        batches.append([truth, *(reader.prepare(table, truth) for reader in others)])
    truth, *inputs = (corpus.join(np.concatenate(parts)) for parts in zip(*batches, strict=True))
    # The table network comes last, and reads a view of the truths.
    return truth, (
        *inputs,
        *(reader.prepare(None, truth) for reader in backbone.readers[len(others) :]),
    )


def _fingerprint(trainer: Trainer, task: plan.Task, *arrays: np.ndarray) -> str:
    digest = hashlib.sha256(repr((__version__, trainer.settings, task.class_weights)).encode())
    for array in (task.targets, *arrays):
        for chunk in np.array_split(array, 1 + array.size // 2**24):
            digest.update(chunk.tobytes())
    return digest.hexdigest()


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
    draft: Fitted, counted: Rows, held: Rows, totals: np.ndarray, capacity: int, verbose: bool
) -> Tuning:
    """Fits `beta` and the pseudo-rows on the `held` rows, counting on rows that leave them out."""
    tuning, settings = draft.tuning, draft.settings
    arena = draft.arena_on(make_count_table(counted, totals, capacity, tuning.class_weights))
    queries = Queries(held.truth, held.beliefs[:, :0], held.beliefs)
    search = Selector(settings.max_length, 1, tuning.max_candidates)
    priors = calibrate(arena, search, queries, held.targets, settings.prior, verbose).priors
    return dataclasses.replace(
        tuning, beta=float(priors.beta), pseudo_rows=float(priors.pseudo_rows)
    )


def _check_donor(donor: Fitted, truth: np.ndarray, targets: np.ndarray, sample: np.ndarray) -> None:
    if donor.index.size == len(targets):
        theirs = donor.index.rows(donor.index.slots[sample])
        if np.array_equal(theirs.truth, truth[sample]) and np.allclose(
            theirs.targets, targets[sample]
        ):
            return
    raise InputError(
        "The estimator of estimator.reuse was fitted on other rows. Pass the same rows in the same "
        "order (with `jaxlogic train`, use --test or the same seed), or fit a new estimator."
    )


def fit(
    trainer: Trainer,
    schema: Schema,
    corpus: Corpus,
    task: plan.Task,
    code: plan.Code,
    donor: Fitted | None,
) -> Fitted:
    """Runs every stage. Validation rows stay out of cuts, counts and leak until tuning is over.

    A `donor` lends its atoms and its estimator.
    """
    use_compilation_cache()
    settings, targets, prior = trainer.settings, task.targets, trainer.settings.prior
    strata = targets if task.outputs > 1 else value_strata(targets)
    held, validation, sample = plan.split_rows(trainer, strata)
    rng, sampled = trainer.rng("backbone weights"), schema.read(corpus.take(sample))
    support = plan.min_support(settings, schema, sampled)
    starts = own_readers(schema, sampled, settings, code.backbone, rng)  # A wrong name fails fast.

    with stage("atoms", 2, trainer.verbose) as advance:
        pool = (
            donor.pool
            if donor
            else find_atoms(
                schema, sampled, targets[sample], ~held[sample], settings, support, code.atoms
            )
        )
        usable_atoms(pool, schema, settings), preference_costs(pool, schema, settings)  # Likewise.
        advance(found := f"{len(pool.atoms) - 1:,} found")
        reads_atoms = settings.backbone.reads == "atoms" and not code.backbone
        if not starts or (reads_atoms and pool.tabular.any()):
            starts.append(table_reader(pool, settings))
        backbone = new_backbone(starts, targets, task.outputs, rng)
        truth, inputs = _encode(corpus, schema, pool, backbone)
        advance(found)
    for note in inspect_atoms(schema, pool, sampled, truth[sample], targets[sample], support):
        warnings.warn(note, DataWarning, stacklevel=4)
    if donor:
        _check_donor(donor, truth, targets, sample)
    if trainer.checkpoints:
        trainer.checkpoints.open(_fingerprint(trainer, task, truth, *inputs))

    train = functools.partial(fit_backbone, trainer, inputs, targets)
    backbone, epochs = train(
        standardised(backbone, take(inputs, sample)), np.flatnonzero(~held), validation
    )
    held_beliefs = backbone.run(take(inputs, validation))[1]
    sharpness = fit_sharpness(held_beliefs, targets[validation])
    tuning = Tuning(
        support,
        1.0 if prior.beta == "auto" else prior.beta,
        0.0 if prior.pseudo_rows == "auto" else prior.pseudo_rows,
        plan.max_candidates(settings, truth[sample]),
        task.class_weights,
    )
    soft_prior = BoundPrior(code.soft_prior, pool, schema) if code.soft_prior else None

    def some(at: np.ndarray, beliefs: np.ndarray) -> Rows:
        return Rows(truth[at], targets[at], strata[at], sharpen(beliefs, sharpness))

    def assemble(rows: Rows, part: Rows, z: np.ndarray) -> Fitted:
        relevance = find_relevance(pool, part, z)
        return Fitted(
            settings, schema, pool, relevance, backbone, tuning, RowIndex.of(rows), soft_prior
        )

    counts_pick = settings.selector == "search" or settings.generator.prune
    if held.any() and counts_pick and "auto" in (prior.beta, prior.pseudo_rows):
        kept = sample[~held[sample]]
        z, beliefs = backbone.run(take(inputs, kept))
        counted, totals = (
            some(kept, beliefs),
            np.bincount(strata[~held], minlength=strata.max() + 1),
        )
        draft = assemble(counted, counted, z)
        tuning = _calibrated(
            draft, counted, some(validation, held_beliefs), totals, len(sample), trainer.verbose
        )
    # A fine-tuned encoder has come to the end of its schedule.
    final = min(settings.backbone.final_epochs, max(epochs // 3, 1)) * (backbone.ragged is None)
    if held.any() and final:
        backbone, _ = train(
            backbone, np.arange(len(targets)), sample[:0], final, "backbone, all rows"
        )

    backbone = sharpened(backbone, sharpness)
    z, beliefs = _read_all(backbone, inputs, sample)
    rows = Rows(truth, targets, strata, beliefs)
    fitted = assemble(rows, rows.take(sample), z)
    if settings.selector == "search":
        return fitted
    fitted = dataclasses.replace(fitted, estimator=donor.estimator if donor else {})
    fitted = fit_generator(trainer, fitted, Queries(truth[sample], z, beliefs[sample]))
    if settings.generator.objective == "cost" or not settings.generator.epochs:
        return fitted
    fitted = fit_likelihood(trainer, fitted, inputs, truth, targets, held)
    beliefs = _read_all(fitted.backbone, inputs, sample)[1]
    return dataclasses.replace(
        fitted, index=RowIndex.of(dataclasses.replace(rows, beliefs=beliefs))
    )
