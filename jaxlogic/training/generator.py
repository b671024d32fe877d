"""Training the generator: taught by the search first, then on its own Gumbel draws."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxlogic.nn.backbone import Inputs, take
from jaxlogic.nn.blueprint import Weights, initial_weights, prefixed, under
from jaxlogic.selection.selectors import Queries, Selector
from jaxlogic.training.backbone import prediction_loss
from jaxlogic.training.epoch import Pace
from jaxlogic.training.estimator import fit_estimator
from jaxlogic.training.fitted import Fitted
from jaxlogic.training.loop import Trainer, shuffled
from jaxlogic.training.objectives import GumbelLoss, LikelihoodLoss, TeacherLoss
from jaxlogic.training.progress import stage
from jaxlogic.training.readers import standardiser
from jaxlogic.training.schedule import make_schedule

_VALIDATED_ROWS = 1024


def fit_generator(trainer: Trainer, fitted: Fitted, queries: Queries) -> Fitted:
    """Adds the generator and the estimator, from shuffled training inputs.

    The last few inputs pick the best epoch. Under the likelihood objective, the Gumbel stage is
    left to `fit_likelihood`.
    """
    own, arena, selector = fitted.settings.generator, fitted.arena, fitted.selector
    blueprint, vectors = selector.generator, fitted.relevance.vectors
    assert blueprint is not None
    weights = initial_weights(blueprint, trainer.rng("generator"))
    weights |= {"embed/vectors": vectors, **standardiser(queries.z)}

    spared = int(np.clip(len(queries.truth) // 10, 1, _VALIDATED_ROWS))
    held = queries.take(slice(-spared, None))
    lessons = queries.take(slice(min(own.rows, max(len(queries.truth) - spared, 1))))
    shape = trainer.epoch_shape(len(lessons.truth), own.batch_size)
    taught = None

    def batches(rng: np.random.Generator) -> Iterator[Any]:
        rows = shuffled(rng, np.arange(len(lessons.truth)), shape)
        yield lessons.take(rows), None if taught is None else taught[rows]

    def validate(both: Weights) -> float:
        return float(
            selector.choose(arena, selector.prepare(under("generator", both)), held)[1].mean()
        )

    if own.teacher_epochs:
        with stage("search as teacher", 1, trainer.verbose):
            search = Selector(selector.max_length, 1, fitted.tuning.max_candidates)
            taught, _ = search.choose(arena, {}, lessons)
        objective = TeacherLoss(blueprint, selector.max_candidates)
        pace = Pace(own.teacher_learning_rate, 0.05, decay_steps=own.teacher_epochs * shape[0])
        weights, _ = trainer.train(
            "generator, taught",
            objective,
            weights,
            batches,
            pace,
            own.teacher_epochs,
            context=arena,
        )
    if not own.epochs:
        return dataclasses.replace(fitted, generator=weights)

    estimator = fitted.estimator or fit_estimator(trainer, vectors, arena, queries.truth, taught)
    fitted = dataclasses.replace(fitted, generator=weights, estimator=estimator)
    if own.objective == "likelihood":
        return fitted
    both, _ = trainer.train(
        "generator, Gumbel",
        GumbelLoss(blueprint, fitted.estimator_blueprint, own.samples, selector.max_candidates),
        prefixed("generator", weights) | prefixed("estimator", estimator),
        batches,
        Pace(own.learning_rate, decay_steps=own.epochs * shape[0]),
        own.epochs,
        context=(arena, np.float32(own.temperature), np.float32(own.imitation)),
        validate=validate if own.epochs > 1 else None,
    )
    return dataclasses.replace(
        fitted, generator=under("generator", both), estimator=under("estimator", both)
    )


def fit_likelihood(
    trainer: Trainer,
    fitted: Fitted,
    inputs: Inputs,
    truth: np.ndarray,
    targets: np.ndarray,
    held: np.ndarray,
) -> Fitted:
    """The paper's last stage: generator, backbone and `beta` learn from the labels together.

    The beliefs in the result's index are still the old backbone's.
    """
    settings, backbone, selector, arena = (
        fitted.settings,
        fitted.backbone,
        fitted.selector,
        fitted.arena,
    )
    own, validation = settings.generator, np.flatnonzero(held)
    assert selector.generator is not None
    paced = {"learning_rate": own.learning_rate, "batch_size": own.batch_size, "epochs": own.epochs}
    schedule = make_schedule(
        trainer,
        backbone,
        inputs,
        np.flatnonzero(~held),
        dataclasses.replace(settings.backbone, **paced),  # type: ignore[arg-type]
        dataclasses.replace(settings.text, epochs=own.epochs),
    )

    def batches(rng: np.random.Generator) -> Iterator[Any]:
        for chunk, rows in schedule.batches(rng, backbone, inputs):
            yield chunk, truth[rows], targets[rows]

    def adopt(weights: Weights) -> Fitted:
        return dataclasses.replace(
            fitted,
            backbone=dataclasses.replace(backbone, weights=under("backbone", weights)),
            generator=under("generator", weights),
            tuning=dataclasses.replace(fitted.tuning, beta=float(np.exp(weights["log_beta"]))),
        )

    def validate(weights: Weights) -> float:
        trial = adopt(weights)
        queries = Queries(truth[validation], *trial.backbone.run(take(inputs, validation)))
        rules, _ = selector.choose(arena, selector.prepare(trial.generator), queries)
        return prediction_loss(trial.estimate(rules)[0], targets[validation])

    networks = {
        "backbone": backbone.weights,
        "generator": fitted.generator,
        "estimator": fitted.estimator,
    }
    start = {"log_beta": np.log(np.float32(fitted.tuning.beta))}
    for name, weights in networks.items():
        start |= prefixed(name, weights)
    objective = LikelihoodLoss(
        backbone.blueprint,
        selector.generator,
        fitted.estimator_blueprint,
        own.samples,
        selector.max_candidates,
        settings.prior.beta == "auto",
    )
    trained = trainer.train(
        "generator, Gumbel",
        objective,
        start,
        batches,
        schedule.pace,
        schedule.epochs,
        context=(arena, np.float32(own.temperature)),
        validate=validate if len(validation) else None,
        accumulate=schedule.accumulate,
    )
    return adopt(trained.weights)
