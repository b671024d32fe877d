"""Training the generator: taught by the search first, then on its own Gumbel draws."""

import dataclasses

import jax
import numpy as np

from jaxlogic.data.training_set import named_rng
from jaxlogic.errors import InputError
from jaxlogic.inference.index import RowIndex
from jaxlogic.inference.predictor import Predictor, make_search
from jaxlogic.inference.selectors import EncodedRows
from jaxlogic.nn.layers import standardiser
from jaxlogic.nn.weights import Weights, draw_weights, layout, prefixed, under
from jaxlogic.runtime.blocks import take
from jaxlogic.training.backbone_stage import labelled_batch, network_of
from jaxlogic.training.calibration import empty_rule
from jaxlogic.training.draft import Draft, index_rows
from jaxlogic.training.objectives import (
    GeneratorContext,
    GeneratorLoss,
    LikelihoodLoss,
    prediction_loss,
)
from jaxlogic.training.trainer import Stage

_VALIDATED_ROWS = 1024


def generator_weights(draft: Draft) -> Weights:
    """The generator's weights so far. Before any training, these are its constants."""
    predictor, encoded = draft.indexed()
    if predictor.selector.generator is None:
        raise InputError(
            "The search, a book and a list have no generator to train. Leave `selector` and "
            "`max_rules` at their defaults."
        )
    constants = {"embed/vectors": predictor.fitted.relevance.vectors, **standardiser(encoded.z)}
    return predictor.fitted.generator or constants


def with_untrained_generator(draft: Draft) -> Draft:
    """The draft with a generator whose weights are drawn from the seed."""
    specs = layout(draft.indexed()[0].fitted.generator_config).specs
    drawn = draw_weights(specs, named_rng(draft.settings.random_state, "generator"))
    return draft.with_networks(generator=drawn | generator_weights(draft))


def _split(draft: Draft) -> tuple[np.ndarray, EncodedRows]:
    """The positions in the sample that the generator learns from, and the last few, which judge it."""
    _, encoded = draft.indexed()
    return np.arange(learned_rows(draft)), take(encoded, slice(-_spared_rows(draft), None))


def _spared_rows(draft: Draft) -> int:
    return int(np.clip(len(draft.sample) // 10, 1, _VALIDATED_ROWS))


def learned_rows(draft: Draft) -> int:
    """How many rows of the sample the generator learns from."""
    return min(draft.settings.generator.rows, max(len(draft.sample) - _spared_rows(draft), 1))


def _context(draft: Draft) -> GeneratorContext:
    own, selection = draft.settings.generator, draft.indexed()[0].context
    base, temperature, imitation = jax.device_put(
        (
            empty_rule(selection, draft.settings.max_length),
            np.float32(own.temperature),
            np.float32(own.imitation),
        )
    )
    return GeneratorContext(selection, base, temperature, imitation)


def generator_stage(draft: Draft, name: str, rows: np.ndarray) -> Stage[Draft]:
    """A stage on some rows of the sample: those that the draft has `taught` rules for follow them.

    The imitation and Gumbel stages differ only in their rows, and so share one compiled program.
    """
    (predictor, encoded), own = draft.indexed(), draft.settings.generator
    fitted = predictor.fitted
    estimator = fitted.estimator or {"embed/vectors": fitted.relevance.vectors}
    weights = prefixed("generator", generator_weights(draft)) | prefixed("estimator", estimator)
    taught = np.full((len(encoded.truth), draft.settings.max_length), -1, np.int32)
    if draft.taught is not None:
        taught[: len(draft.taught)] = draft.taught

    def finish(params: Weights) -> Draft:
        both = weights | params
        # The paper's estimator is fitted in its own stage alone.
        learned = under("estimator", both) if own.objective == "cost" else None
        return draft.with_networks(under("generator", both), learned)

    return Stage(
        name=name,
        objective=GeneratorLoss(
            generator=fitted.generator_config,
            estimator=fitted.estimator_config,
            samples=own.samples,
            contenders=own.contenders,
            max_candidates=predictor.selector.max_candidates,
        ),
        weights=weights,
        context=_context(draft),
        rows=rows,
        batch=lambda rows: take((encoded, taught), rows),
        finish=finish,
    )


def imitation_stage(draft: Draft) -> Stage[Draft]:
    """The generator learns to write the rules that the exact search finds. This runs that search."""
    predictor, encoded = draft.indexed()
    rows = np.arange(min(draft.settings.generator.teacher_rows, learned_rows(draft)))
    taught, _ = make_search(predictor.fitted, 1).choose(predictor.context, {}, take(encoded, rows))
    return generator_stage(dataclasses.replace(draft, taught=taught), "imitation", rows)


def gumbel_stage(draft: Draft) -> Stage[Draft]:
    """The generator learns from its own straight-through Gumbel draws, through the estimator.

    By default it lowers their cost, and keeps some taught rows among the others. With
    `generator.objective="likelihood"` it is the paper's last stage, in which the backbone and
    `beta` learn too.
    """
    if draft.settings.generator.objective == "likelihood":
        return _likelihood_stage(draft)
    rows, held = _split(draft)
    if draft.taught is not None:
        # Of few rows all are taught, and the last three quarters then draw for themselves again.
        draft = dataclasses.replace(draft, taught=draft.taught[: len(rows) // 4])
    stage = generator_stage(draft, "gumbel", rows)

    def validate(params: Weights) -> float:
        trial, _ = stage.finish(params).indexed()
        return float(trial.selector.choose(trial.context, trial.generator, held)[1].mean())

    return dataclasses.replace(stage, validate=validate)


def _likelihood_stage(draft: Draft) -> Stage[Draft]:
    predictor, _ = draft.indexed()
    backbone = network_of(draft)
    held = draft.validation
    fitted = predictor.fitted
    if not fitted.estimator:
        raise InputError(
            "The likelihood goes through a frozen estimator. Train the estimator_stage first."
        )
    weights = {"log_beta": np.log(np.float32(fitted.tuning.beta))} | prefixed(
        "backbone", backbone.weights
    )
    weights |= prefixed("generator", generator_weights(draft)) | prefixed(
        "estimator", fitted.estimator
    )

    def adopt(params: Weights, index: RowIndex) -> Predictor:
        trained = jax.device_get(weights | params)
        return Predictor(
            dataclasses.replace(
                fitted,
                backbone=backbone.with_weights(under("backbone", trained)),
                generator=under("generator", trained),
                tuning=dataclasses.replace(fitted.tuning, beta=float(np.exp(trained["log_beta"]))),
                index=index,
            )
        )

    def validate(params: Weights) -> float:
        trial = adopt(params, fitted.index)
        z, beliefs = trial.backbone.run(held.inputs)
        rules, _ = trial.selector.choose(
            predictor.context, trial.generator, EncodedRows(held.truth, z, beliefs)
        )
        return prediction_loss(trial.estimate(rules)[0], held.targets)

    def finish(params: Weights) -> Draft:
        trained = adopt(params, fitted.index).fitted
        # The rows are indexed again, as their beliefs have moved with the backbone.
        moved = index_rows(
            dataclasses.replace(
                draft, backbone=trained.backbone, tuning=trained.tuning, predictor=None
            )
        )
        return dataclasses.replace(moved, predictor=adopt(params, moved.indexed()[0].fitted.index))

    return Stage(
        name="gumbel",
        objective=LikelihoodLoss(
            backbone=backbone.config,
            generator=fitted.generator_config,
            estimator=fitted.estimator_config,
            samples=draft.settings.generator.samples,
            max_candidates=predictor.selector.max_candidates,
            learns_beta=draft.settings.prior.beta == "auto",
        ),
        weights=weights,
        context=_context(draft),
        rows=np.flatnonzero(~draft.held),
        batch=lambda rows: labelled_batch(draft, rows),
        finish=finish,
        validate=validate if len(held.targets) else None,
    )
