"""Training the generator: taught by the search first, then on its own Gumbel draws."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxlogic.atoms import bits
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

_VALIDATED_ROWS = 1024
IMITATION = 0.01


def atom_means(truth: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each atom, the mean of `values` over the rows that satisfy it, and their number."""
    atoms = truth.shape[1] * 8
    sums = np.zeros((atoms, values.shape[1] + 1), np.float32)
    step = bits.chunk_rows(4 * atoms)
    for start in range(0, len(truth), step):
        chunk = np.pad(values[start : start + step], [(0, 0), (0, 1)], constant_values=1)
        sums += bits.unpack(truth[start : start + step]).astype(np.float32).T @ chunk
    return sums[:, :-1] / np.maximum(sums[:, -1:], 1), sums[:, -1]


def _standardiser(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean, and a factor that brings it to about unit spread without blowing up noise."""
    spread = values.std(axis=0)
    return values.mean(axis=0), 1 / (spread + 0.1 * spread.mean() + 1e-6)


def atom_vectors(queries: Queries) -> np.ndarray:
    """What the networks are told of each atom: its rows' mean `z` and belief, and their number."""
    means, rows = atom_means(queries.truth, np.hstack([queries.z, queries.beliefs]))
    vectors = np.hstack([means, np.log1p(rows)[:, None] * means[rows > 0].std(axis=0).mean()])
    centre, stretch = _standardiser(vectors[rows > 0])
    return ((vectors - centre) * stretch * (rows > 0)[:, None] / 2).astype(np.float32)


def generator_blueprint(settings: Settings, atoms: int, inputs: int, outputs: int) -> GeneratorBlueprint:
    """The generator for a backbone whose `z` has `inputs` entries."""
    return GeneratorBlueprint(atoms, inputs + outputs + 1, inputs, outputs, settings.generator.width)


def fit_generator(
    trainer: Trainer,
    arena: Arena,
    search: Selector,
    selector: Selector,
    queries: Queries,
    held: Queries,
    settings: Settings,
) -> Weights:
    """Fits the generator of `selector` on training inputs; the `held` ones pick the best epoch."""
    blueprint, own = selector.generator, settings.generator
    assert blueprint is not None
    vectors = atom_vectors(queries)
    centre, stretch = _standardiser(queries.z)
    weights = initial_weights(blueprint, trainer.rng("generator"))
    weights |= {"embed/vectors": vectors, "centre": centre, "stretch": stretch}

    lessons = queries.take(slice(own.teacher_rows))
    with stage("search as teacher", 1, trainer.verbose):
        taught, costs = search.choose(arena, {}, lessons)
    shape = epoch_shape(len(taught), own.batch_size)
    held = (held if len(held.truth) else lessons).take(slice(_VALIDATED_ROWS))

    def batches(rng: np.random.Generator) -> Iterator[Any]:
        rows = shuffled(rng, np.arange(len(taught)), shape)
        yield lessons.take(rows), taught[rows]

    def validate(weights: Weights) -> float:
        return float(selector.choose(arena, weights, held)[1].mean())

    weights, score, _ = trainer.train(
        "generator, taught",
        TeacherLoss(blueprint, selector.max_candidates),
        weights,
        batches,
        Pace(own.teacher_learning_rate, 0.05, decay_steps=own.teacher_epochs * shape[0]),
        own.teacher_epochs,
        context=arena,
    )
    score = validate(weights)
    if trainer.verbose: print("taught", score, "search", search.choose(arena, {}, held)[1].mean())
    if not own.epochs:
        return weights

    estimator = EstimatorBlueprint(blueprint.atoms, blueprint.features, blueprint.outputs, settings.estimator.width)
    lengths = np.repeat(np.arange(1, settings.max_length + 1), min(settings.estimator.rules_per_length, len(taught)))
    drawn = draw_rules(trainer.rng("rules"), queries.truth, np.asarray(arena.usable), lengths, settings.max_length)
    estimator_weights = fit_estimator(trainer, estimator, vectors, arena, np.vstack([drawn, taught]), settings.estimator)
    both, _, _ = trainer.train(
        "generator, Gumbel",
        GumbelLoss(blueprint, estimator, settings.max_length, selector.max_candidates),
        prefixed("generator", weights) | prefixed("estimator", estimator_weights),
        batches,
        Pace(own.learning_rate, decay_steps=own.epochs * shape[0]),
        own.epochs,
        context=(arena, np.float32(own.temperature), np.float32(IMITATION)),
        validate=lambda both: validate(under("generator", both)),
        to_beat=np.inf,
    )
    return under("generator", both)
