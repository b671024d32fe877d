"""A whole fit, stage by stage, from the parts that `jaxlogic.training` exports."""

from dataclasses import replace

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.discovery import discover_atoms
from jaxlogic.backbones.building import checked_backbone
from jaxlogic.data.token_streams import remembering_tokens
from jaxlogic.data.training_set import TrainingSet
from jaxlogic.errors import InputError
from jaxlogic.inference.fitted import Code, Fitted
from jaxlogic.training.backbone_stage import backbone_stage, network_of
from jaxlogic.training.calibration import calibrate
from jaxlogic.training.draft import Draft, TrainedDraft, as_indexed
from jaxlogic.training.estimator_stage import estimator_stage
from jaxlogic.training.fingerprint import fingerprint
from jaxlogic.training.generator_stages import (
    gumbel_stage,
    imitation_stage,
    with_untrained_generator,
)
from jaxlogic.training.indexing import finish_draft, index_rows
from jaxlogic.training.loop import Runner, best_epoch
from jaxlogic.training.precompile import precompiling
from jaxlogic.training.progress_bars import progress_bar
from jaxlogic.training.schedule import backbone_schedule, estimator_epochs, generator_schedule
from jaxlogic.training.starting import new_draft
from jaxlogic.training.trainer import Stage

EPOCHS_WITHOUT_VALIDATION = 8
EPOCHS_OF_A_BAG = 3  # More would add nothing to the linear model beside a bag of words.


@remembering_tokens()
def fit(
    runner: Runner, data: TrainingSet, code: Code, reused_model: Fitted | None = None
) -> Fitted:
    """Runs every stage. Validation rows do not choose cuts, and are counted only after calibration.

    The atoms and the estimator of a `reused_model` are taken over as they are.
    """
    draft = _start(runner, data, code, reused_model)
    if checkpoints := runner.checkpoints:
        runner.agreed(lambda: checkpoints.open(fingerprint(draft)))
    backbone_learns = not isinstance(draft, TrainedDraft)
    if draft.wants_groups and backbone_learns:
        # Word groups change the later programs, and are found at the end of this stage.
        draft = _train_backbone(runner, draft)
    with precompiling(runner, draft):
        if not isinstance(draft, TrainedDraft):
            draft = _train_backbone(runner, draft)
        with progress_bar("calibration", 1, runner.verbose):
            draft = calibrate(draft)
        if backbone_learns:
            draft = _refit_backbone(runner, draft)
        draft = index_rows(draft)
        if draft.selector.learns:
            draft = _train_generator(runner, draft, reused_model)
    return replace(finish_draft(draft, keeps_price=False), history=tuple(runner.history))


def _start(runner: Runner, data: TrainingSet, code: Code, reused_model: Fitted | None) -> Draft:
    """Finds the atoms, and evaluates them on all rows."""
    settings = runner.settings
    if reused_model:
        names = {column.name for column in data.schema.columns}
        if any(column.name not in names for column in reused_model.pool.schema.columns):
            raise InputError(
                "The estimator of estimator.reuse was fitted on other columns. Pass the same."
            )
    code = replace(code, backbone=checked_backbone(code.backbone, data, settings))
    with progress_bar("atoms", 2, runner.verbose) as advance:
        if reused_model:
            pool = replace(reused_model.pool, schema=data.schema)
        else:
            pool = discover_atoms(data, settings, code.atoms)
        advance(found := f"{len(pool) - 1:,} found")
        draft = new_draft(data, pool, settings, code, finds_groups=reused_model is None)
        advance(found)
    if reused_model:
        keys = bits.row_keys(draft.rows.truth)
        if reused_model.index.find_rows(keys, draft.rows.targets) is None:
            raise InputError(
                "The estimator of estimator.reuse was fitted on other rows. Pass the same rows (with "
                "`jaxlogic train`, use --test or the same seed), or fit a new estimator."
            )
    return draft


def _train_backbone(runner: Runner, draft: Draft) -> Draft:
    settings, stage, network = draft.settings, backbone_stage(draft), network_of(draft)
    schedule = backbone_schedule(draft, settings.backbone, settings.text, runner.devices)
    if stage.validate is None:
        schedule = replace(schedule, epochs=min(schedule.epochs, EPOCHS_WITHOUT_VALIDATION))
    elif len(network.linear_bags) == len(network.featurizers):
        schedule = replace(schedule, epochs=min(schedule.epochs, EPOCHS_OF_A_BAG))
    return runner.train(stage, schedule)


def _refit_backbone(runner: Runner, draft: Draft) -> Draft:
    """Trains the network for a few more epochs on all rows, now that calibration is over."""
    settings, network = draft.settings, network_of(draft)
    best = best_epoch(runner.history)
    # If the first epoch was the best, more training would overfit after calibration.
    epochs = min(settings.backbone.final_epochs, max(best // 3, 1) if best != 1 else 0)
    # A fine-tuned encoder's learning rate has already fallen to zero.
    if not (epochs and draft.data.held.any()) or network.fine_tunes:
        return draft
    stage = replace(
        backbone_stage(draft),
        name="refit",
        rows=np.arange(len(draft.rows.truth)),
        validate=None,
        finish=lambda params: replace(draft, backbone=network.with_weights(params)),
    )
    schedule = backbone_schedule(draft, settings.backbone, settings.text, runner.devices)
    return runner.train(stage, replace(schedule, epochs=min(epochs, schedule.epochs)))


def _train_generator(runner: Runner, draft: Draft, reused_model: Fitted | None) -> Draft:
    settings = draft.settings.generator

    def train(stage: Stage[Draft]) -> Draft:
        schedule = generator_schedule(draft, stage.name, len(stage.rows), runner.devices)
        return runner.train(stage, schedule)

    if reused_model:
        draft = replace(as_indexed(draft), estimator=reused_model.estimator)
    if settings.teacher_epochs:
        with progress_bar("search as teacher", 1, runner.verbose):
            stage = imitation_stage(draft)
        draft = train(stage)
    if not settings.epochs:
        return draft if settings.teacher_epochs else with_untrained_generator(as_indexed(draft))
    if estimator_epochs(draft.settings) and not reused_model:
        draft = train(estimator_stage(draft))
    stage = gumbel_stage(draft)
    # Validation only picks the best epoch, so a single epoch needs none.
    return train(stage if settings.epochs > 1 else replace(stage, validate=None))
