"""Training the generator: taught by the search first, then on its own Gumbel draws."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxlogic.config import Settings
from jaxlogic.nn.blueprint import Weights, initial_weights, prefixed, under
from jaxlogic.nn.estimator import EstimatorBlueprint
from jaxlogic.nn.generator import GeneratorBlueprint
from jaxlogic.selection.candidates import Arena
from jaxlogic.selection.selectors import Queries, Selector
from jaxlogic.training.estimator import draw_rules, fit_estimator
from jaxlogic.training.loop import Pace, Trainer, epoch_shape, shuffled
from jaxlogic.training.objectives import GumbelLoss, TeacherLoss
from jaxlogic.training.progress import stage
from jaxlogic.training.readers import standardiser
from jaxlogic.training.relevance import atom_means

_VALIDATED_ROWS = 1024


def atom_vectors(queries: Queries) -> np.ndarray:
    """What the networks are told of each atom: its rows' mean `z` and belief, and their number."""
    means, rows = atom_means(queries.truth, np.hstack([queries.z, queries.beliefs]))
    vectors = np.hstack([means, np.log1p(rows)[:, None] * means[rows > 0].std(axis=0).mean()])
    centre, stretch = standardiser(vectors[rows > 0]).values()
    return ((vectors - centre) * stretch * (rows > 0)[:, None] / 2).astype(np.float32)


def generator_blueprint(
    settings: Settings, atoms: int, inputs: int, outputs: int
) -> GeneratorBlueprint:
    """The generator for a backbone whose `z` has `inputs` entries."""
    return GeneratorBlueprint(
        atoms, inputs + outputs + 1, inputs, outputs, settings.generator.width
    )


def fit_generator(
    trainer: Trainer,
    arena: Arena,
    selector: Selector,
    max_candidates: int,
    queries: Queries,
    settings: Settings,
) -> Weights:
    """Fits the generator of `selector` on shuffled training inputs; the last few pick the best epoch."""
    blueprint, own = selector.generator, settings.generator
    assert blueprint is not None
    vectors = atom_vectors(queries)
    weights = initial_weights(blueprint, trainer.rng("generator"))
    weights |= {"embed/vectors": vectors, **standardiser(queries.z)}

    spared = int(np.clip(len(queries.truth) // 10, 1, _VALIDATED_ROWS))
    held = queries.take(slice(-spared, None))
    lessons = queries.take(slice(min(own.rows, max(len(queries.truth) - spared, 1))))
    shape = epoch_shape(len(lessons.truth), own.batch_size)
    taught = None
    if own.teacher_epochs:
        search = Selector(settings.max_length, 1, max_candidates)
        with stage("search as teacher", 1, trainer.verbose):
            taught, _ = search.choose(arena, {}, lessons)

    def batches(rng: np.random.Generator) -> Iterator[Any]:
        rows = shuffled(rng, np.arange(len(lessons.truth)), shape)
        yield lessons.take(rows), None if taught is None else taught[rows]

    def validate(weights: Weights) -> float:
        return float(selector.choose(arena, jax.device_put(weights), held)[1].mean())

    if own.teacher_epochs:
        objective = TeacherLoss(blueprint, selector.max_candidates)
        pace = Pace(own.teacher_learning_rate, 0.05, decay_steps=own.teacher_epochs * shape[0])
        weights = trainer.train(
            "generator, taught",
            objective,
            weights,
            batches,
            pace,
            own.teacher_epochs,
            context=arena,
        ).weights
    if not own.epochs:
        return weights

    estimator = EstimatorBlueprint(
        blueprint.atoms, blueprint.features, blueprint.outputs, settings.estimator.width
    )
    count = min(settings.estimator.rules_per_length, len(lessons.truth))
    lengths = np.repeat(np.arange(1, settings.max_length + 1), count)
    rules = draw_rules(
        trainer.rng("rules"), queries.truth, np.asarray(arena.usable), lengths, settings.max_length
    )
    rules = rules if taught is None else np.vstack([rules, taught])
    estimator_weights = fit_estimator(trainer, estimator, vectors, arena, rules, settings.estimator)
    both = trainer.train(
        "generator, Gumbel",
        GumbelLoss(blueprint, estimator, settings.max_length, own.samples, selector.max_candidates),
        prefixed("generator", weights) | prefixed("estimator", estimator_weights),
        batches,
        Pace(own.learning_rate, decay_steps=own.epochs * shape[0]),
        own.epochs,
        context=(arena, np.float32(own.temperature), np.float32(own.imitation)),
        validate=lambda both: validate(under("generator", both)),
    )
    return under("generator", both.weights)
