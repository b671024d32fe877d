"""A whole fit, stage by stage, from the parts that `jaxlogic.training` exports."""

from dataclasses import replace

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.discovery import discover_atoms
from jaxlogic.backbones.building import checked_backbone
from jaxlogic.backbones.neural import NeuralBackbone
from jaxlogic.data.corpus import Corpus
from jaxlogic.data.training_set import TrainingSet
from jaxlogic.errors import InputError
from jaxlogic.inference.fitted import Code, Fitted
from jaxlogic.training.backbone_stage import backbone_stage, network_of
from jaxlogic.training.calibration import calibrate
from jaxlogic.training.draft import Draft, index_rows, new_draft
from jaxlogic.training.estimator_stage import estimator_stage
from jaxlogic.training.fingerprint import fingerprint
from jaxlogic.training.generator_stages import (
    gumbel_stage,
    imitation_stage,
    with_untrained_generator,
)
from jaxlogic.training.loop import Runner, best_epoch
from jaxlogic.training.progress_bars import progress_bar
from jaxlogic.training.rehearsal import compiling_ahead
from jaxlogic.training.schedule import backbone_schedule, estimator_epochs, generator_schedule
from jaxlogic.training.trainer import Stage

EPOCHS_WITHOUT_VALIDATION = 8
EPOCHS_OF_A_BAG = 3  # More would add nothing to the linear model beside it.


def fit(
    runner: Runner,
    data: TrainingSet,
    code: Code,
    validation: tuple[Corpus, np.ndarray] | None = None,
    donor: Fitted | None = None,
) -> Fitted:
    """Runs every stage. Validation rows stay out of cuts, counts and leak until tuning is over.

    A `donor` lends its atoms and its estimator.
    """
    settings = runner.settings
    backbone = checked_backbone(code.backbone, data, settings)
    with progress_bar("atoms", 2, runner.verbose) as advance:
        pool = (
            replace(donor.pool, schema=data.schema)
            if donor
            else discover_atoms(data, settings, code.atoms)
        )
        advance(found := f"{len(pool) - 1:,} found")
        draft = new_draft(
            data,
            pool,
            settings,
            backbone=backbone,
            soft_prior=code.soft_prior,
            validation=validation,
        )
        advance(found)
    if donor:
        _check_donor(donor, draft)
        draft = replace(draft, wants_groups=False)
    if checkpoints := runner.checkpoints:
        runner.agreed(lambda: checkpoints.open(fingerprint(draft)))

    learns = isinstance(draft.backbone, NeuralBackbone) and not draft.backbone.is_given
    with compiling_ahead(runner, draft):
        if learns:
            draft = _train_backbone(runner, draft)
        with progress_bar("calibration", 1, runner.verbose):
            draft = calibrate(draft)
        if learns:
            draft = _refit_backbone(runner, draft)
        draft = index_rows(draft)
        if settings.selector == "generator" and not settings.max_rules:
            draft = _train_generator(runner, draft, donor)
    return replace(draft.finished(), history=tuple(runner.history))


def _train_backbone(runner: Runner, draft: Draft) -> Draft:
    settings, stage = draft.settings, backbone_stage(draft)
    schedule = backbone_schedule(draft, settings.backbone, settings.text, runner.devices)
    if stage.validate is None:
        schedule = replace(schedule, epochs=min(schedule.epochs, EPOCHS_WITHOUT_VALIDATION))
    elif len((backbone := network_of(draft)).linear_bags) == len(backbone.featurizers):
        schedule = replace(schedule, epochs=min(schedule.epochs, EPOCHS_OF_A_BAG))
    return runner.train(stage, schedule)


def _refit_backbone(runner: Runner, draft: Draft) -> Draft:
    """A few more epochs, now that tuning is over, on all rows."""
    settings = draft.settings
    best = best_epoch(runner.history)
    # Where the first epoch was the best, one more would learn noise that calibration has not seen.
    epochs = min(settings.backbone.final_epochs, max(best // 3, 1) if best != 1 else 0)
    # A fine-tuned encoder has come to the end of its schedule.
    if not (epochs and draft.held.any()) or network_of(draft).fine_tunes:
        return draft
    stage = replace(
        backbone_stage(draft), name="refit", rows=np.arange(len(draft.held)), validate=None
    )
    schedule = backbone_schedule(draft, settings.backbone, settings.text, runner.devices)
    return runner.train(stage, replace(schedule, epochs=min(epochs, schedule.epochs)))


def _train_generator(runner: Runner, draft: Draft, donor: Fitted | None) -> Draft:
    settings, own = draft.settings, draft.settings.generator

    def train(stage: Stage[Draft]) -> Draft:
        return runner.train(
            stage, generator_schedule(draft, stage.name, len(stage.rows), runner.devices)
        )

    if donor:
        draft = draft.with_networks(estimator=donor.estimator)
    if own.teacher_epochs:
        with progress_bar("search as teacher", 1, runner.verbose):
            stage = imitation_stage(draft)
        draft = train(stage)
    if own.epochs and estimator_epochs(settings) and not donor:
        draft = train(estimator_stage(draft))
    if own.epochs:
        stage = gumbel_stage(draft)
        has_choice = own.epochs > 1  # Of a single epoch there is no best one to find.
        return train(stage if has_choice else replace(stage, validate=None))
    return draft if own.teacher_epochs else with_untrained_generator(draft)


def _check_donor(donor: Fitted, draft: Draft) -> None:
    if donor.index.find_rows(bits.row_keys(draft.rows.truth), draft.rows.targets) is None:
        raise InputError(
            "The estimator of estimator.reuse was fitted on other rows. Pass the same rows (with "
            "`jaxlogic train`, use --test or the same seed), or fit a new estimator."
        )
