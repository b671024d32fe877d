"""A whole fit, stage by stage, from the parts that `jaxlogic.training` exports."""

import functools
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.discovery import discover_atoms
from jaxlogic.backbones.blending import SecondModel
from jaxlogic.backbones.building import checked_backbone
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.data.token_streams import remembering_tokens
from jaxlogic.data.training_set import TrainingSet
from jaxlogic.errors import InputError
from jaxlogic.nn.weights import draw_weights, under
from jaxlogic.rules.costs import make_context
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.index import sample_count_table
from jaxlogic.rules.parts import UserCode
from jaxlogic.runtime import cores, in_callers_scope, take
from jaxlogic.training.calibration import calibrate
from jaxlogic.training.checkpoints import describe_fit
from jaxlogic.training.draft import Draft, model_and_sample
from jaxlogic.training.estimator_stage import estimator_stage
from jaxlogic.training.indexing import build_fitted, finish_draft, index_rows
from jaxlogic.training.loop import Runner, best_epoch
from jaxlogic.training.schedule import backbone_schedule, estimator_epochs, generator_schedule
from jaxlogic.training.stages import (
    backbone_stage,
    cost_stage,
    gumbel_stage,
    imitation_stage,
    second_model_of,
    with_trained_network,
)
from jaxlogic.training.starting import new_draft
from jaxlogic.training.trainer import Stage, initial_weights

_PLACEHOLDER_ROWS = 32
EPOCHS_WITHOUT_VALIDATION = 8
EPOCHS_OF_A_BAG = 3  # More would add nothing to the linear model beside a bag of words.


@remembering_tokens()
def fit(
    runner: Runner, data: TrainingSet, code: UserCode, reused_model: Fitted | None = None
) -> Fitted:
    """Runs every stage. Validation rows do not choose cuts, and are counted only after calibration.

    The atoms and the estimator of a `reused_model` are taken over as they are.
    """
    draft = _start(runner, data, code, reused_model)
    if checkpoints := runner.checkpoints:
        runner.agreed(lambda: checkpoints.open(describe_fit(draft)))
    backbone_learns = draft.blend is None
    if draft.wants_groups and backbone_learns:
        # Word groups change the later programs, and are found at the end of this stage.
        draft = _train_backbone(runner, draft, partial(second_model_of, draft))

    # Compiling takes most of a small fit. So other threads compile the generator's programs meanwhile, and
    # fit the second model. On a mesh, programs that two threads start at once can deadlock.
    threads, is_parallel = ThreadPoolExecutor(2, "jaxlogic"), runner.mesh is None and cores() > 1
    try:
        second: Callable[[], SecondModel | None] = partial(second_model_of, draft)
        if is_parallel and draft.blend is None:
            second = threads.submit(second).result
        compiling = [
            threads.submit(in_callers_scope(job)) for job in _compilations(draft) if is_parallel
        ]
        if draft.blend is None:
            draft = _train_backbone(runner, draft, second)
        with runner.log.bar("calibration", 1):
            draft = calibrate(draft)
        if backbone_learns:
            draft = _refit_backbone(runner, draft)
        draft = index_rows(draft)
        if draft.has_generator:
            # A fault in the user's code is left for the real stage to raise.
            futures.wait(compiling[:1])
            draft = _train_generator(runner, draft, reused_model)
    finally:
        threads.shutdown(cancel_futures=True)
    return replace(finish_draft(draft), history=tuple(runner.history))


def _compilations(draft: Draft) -> list[Callable[[], object]]:
    """Runs of the generator's training and of its choice, on placeholder rows. They change no result.

    A program depends only on array shapes, which are known as soon as the atoms are found.
    """
    data, outputs = draft.data, draft.data.target.outputs
    if not draft.has_generator or draft.settings.generator.objective != "cost":
        return []

    @functools.cache
    def placeholder() -> Stage:
        some = data.sample[:_PLACEHOLDER_ROWS]
        z, beliefs = (
            np.zeros((len(some), draft.backbone.width), np.float32),
            np.ones((len(some), outputs), np.float32),
        )
        rows = EncodedRows(draft.rows.truth[some], z, beliefs / outputs)
        uncalibrated = replace(draft, settings=replace(draft.settings, calibrated=False))
        fitted = build_fitted(uncalibrated, draft.backbone, some, rows.beliefs, rows)
        # The table must have its full size, which the cached property would not give it.
        vars(fitted)["context"] = make_context(
            fitted, sample_count_table(fitted.index, data.target, len(some), 0, data)
        )
        return cost_stage(
            replace(draft, data=replace(data, sample=some), indexed=(fitted, rows)),
            "imitation",
            len(some),
            0,
        )

    def train() -> None:
        schedule = replace(generator_schedule(draft, "imitation", 1, 1), epochs=1)
        Runner(settings=draft.settings).train(placeholder(), schedule)

    def choose() -> None:
        stage = placeholder()
        assert stage.draft is not None
        fitted, rows = model_and_sample(stage.draft)
        weights = under("generator", draw_weights(stage.objective.specs, np.random.default_rng(0)))
        untrained = replace(fitted, generator=weights)
        vars(untrained)["context"] = fitted.context
        untrained.selector.run(take(rows, slice(0)))

    return [train, choose]


def _start(runner: Runner, data: TrainingSet, code: UserCode, reused_model: Fitted | None) -> Draft:
    """Finds the atoms, and evaluates them on all rows."""
    settings = runner.settings
    if reused_model:
        names = {column.name for column in data.schema.columns}
        if any(column.name not in names for column in reused_model.pool.schema.columns):
            raise InputError(
                "The estimator of estimator.reuse was fitted on other columns. Pass the same."
            )
    code = replace(code, backbone=checked_backbone(code.backbone, data, settings))
    with runner.log.bar("atoms", 2) as show:
        if reused_model:
            pool = replace(reused_model.pool, schema=data.schema)
        else:
            pool = discover_atoms(data, settings, code.atoms)
        show(1, f"evaluating {len(pool) - 1:,} on all rows")
        draft = new_draft(data, pool, settings, code, finds_groups=reused_model is None)
        show(2, f"{len(pool) - 1:,} found")
    if reused_model:
        keys = bits.row_keys(draft.rows.truth)
        if reused_model.index.find_rows(keys, draft.rows.targets) is None:
            raise InputError(
                "The estimator of estimator.reuse was fitted on other rows. Pass the same rows (with "
                "`jaxlogic train`, use --test or the same seed), or fit a new estimator."
            )
    return draft


def _train_backbone(
    runner: Runner, draft: Draft, second: Callable[[], SecondModel | None]
) -> Draft:
    settings, stage, network = draft.settings, backbone_stage(draft), draft.network
    schedule = backbone_schedule(draft, settings.backbone, settings.text, runner.devices)
    if stage.validate is None:
        schedule = replace(schedule, epochs=min(schedule.epochs, EPOCHS_WITHOUT_VALIDATION))
    elif len(network.linear_bags) == len(network.parts):
        schedule = replace(schedule, epochs=min(schedule.epochs, EPOCHS_OF_A_BAG))
    return runner.train(
        replace(stage, finish=lambda params: with_trained_network(draft, params, second())),
        schedule,
    )


def _refit_backbone(runner: Runner, draft: Draft) -> Draft:
    """Trains the network for a few more epochs on all rows, now that calibration is over."""
    settings, network = draft.settings, draft.network
    best = best_epoch(runner.history)
    # If the first epoch was the best, more training would overfit after calibration.
    epochs = min(settings.backbone.final_epochs, max(best // 3, 1) if best != 1 else 0)
    # A fine-tuned encoder's learning rate has already fallen to zero.
    if not (epochs and draft.data.held.any()) or network.tuned_window:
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

    def train(stage: Stage) -> Draft:
        schedule = generator_schedule(draft, stage.name, len(stage.rows), runner.devices)
        return runner.train(stage, schedule)

    if reused_model:
        draft = draft.with_model(estimator=reused_model.estimator)
    if settings.teacher_epochs:
        draft = train(imitation_stage(draft))
    elif not settings.epochs:  # The generator stays as it is drawn.
        stage = cost_stage(draft, "gumbel", 0, 0)
        return stage.finish(initial_weights(stage, jax.random.key(draft.settings.random_state)))
    if not settings.epochs:
        return draft
    if estimator_epochs(draft.settings) and not reused_model:
        draft = train(estimator_stage(draft))
    stage = gumbel_stage(draft)
    # Validation only picks the best epoch, so a single epoch needs none.
    return train(stage if settings.epochs > 1 else replace(stage, validate=None))
