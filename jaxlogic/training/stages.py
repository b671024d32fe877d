"""The stages that train networks, each as a function from a `Draft` to a `Stage`.

The backbone learns the labels. The generator then imitates the search, and learns from its own Gumbel draws.
The consequent estimator learns beside it, or in a stage of its own.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import CONTAINS, Atom
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.atoms.word_groups import MOST_CLASSES, NUMBERS, GroupFinder, TextRows, WordVectors
from jaxlogic.backbones.blending import Blend, SecondModel, fit_blend, fit_second_model
from jaxlogic.backbones.building import GivenBackbone
from jaxlogic.backbones.encoder import word_vectors
from jaxlogic.backbones.row_arrays import EncodedRows, encode_corpus
from jaxlogic.config.settings import Settings
from jaxlogic.data.splits import hold_out
from jaxlogic.errors import InputError
from jaxlogic.nn.layers import standardiser
from jaxlogic.nn.likelihood import DrawnRule
from jaxlogic.nn.pretrained import PretrainedEncoder, load_encoder
from jaxlogic.nn.weights import Weights, prefixed, under, weights_of
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.relevance import centred_logits
from jaxlogic.rules.selectors import SearchSelector
from jaxlogic.runtime import take
from jaxlogic.training.calibration import generator_rows, taught_rows
from jaxlogic.training.draft import (
    Draft,
    check_is_draft,
    model_and_sample,
    trained_backbone,
)
from jaxlogic.training.estimator_stage import estimator_weights
from jaxlogic.training.indexing import index_rows
from jaxlogic.training.losses import (
    CostLoss,
    Examples,
    ExtraLoss,
    LabelLoss,
    LikelihoodLoss,
    joint_specs,
)
from jaxlogic.training.trainer import Stage

_CLUSTERS_IN_A_TEXT = 16  # With word vectors, about this many further atoms hold on a long text.


def vectors_for_groups(
    pool: AtomPool, settings: Settings, backbone: GivenBackbone | None
) -> WordVectors | None:
    """The vectors of the encoder that `text.word_vectors` names, or else of an encoder backbone."""
    if settings.text.word_vectors and pool.schema.texts:
        backbone = load_encoder(settings.text.word_vectors)
    return word_vectors(backbone) if isinstance(backbone, PretrainedEncoder) else None


def most_group_atoms(pool: AtomPool, settings: Settings, outputs: int, has_vectors: bool) -> int:
    """About how many more atoms will hold on a row once word groups are found; 0 if none will be."""
    if not (settings.atoms.discover and settings.text.groups) or settings.atoms.rules:
        return 0
    # For each number of words, a row has either at least that many of an outcome's group, or fewer.
    of_outcomes = len(NUMBERS) * min(max(outputs, 2), MOST_CLASSES)
    return len(pool.schema.texts) * (of_outcomes + _CLUSTERS_IN_A_TEXT * has_vectors)


def _joined(truth: np.ndarray, atoms: int, more: np.ndarray, width: int) -> np.ndarray:
    """Appends another pool's packed truths, without its atom 0, to those of the first `atoms` atoms."""
    joined, start = np.zeros((len(truth), width // 8), np.uint8), atoms // 8
    joined[:, :start], step = truth[:, :start], bits.chunk_rows(8 * more.shape[1])
    for rows in (slice(at, at + step) for at in range(0, len(truth), step)):
        last = bits.unpack(truth[rows, start : start + 1])[:, : atoms % 8]
        tail = np.hstack([last, bits.unpack(more[rows])[:, 1:]])
        packed = np.packbits(tail, axis=1, bitorder="little")[:, : width // 8 - start]
        joined[rows, start : start + packed.shape[1]] = packed
    return joined


def _discovered(draft: Draft) -> list[Atom]:
    """The atoms of each text column's groups, from the sampled rows that are not held out."""
    data, pool, rows = draft.data, draft.pool, draft.data.unheld_sample
    table = data.sampled.take(np.flatnonzero(~data.held[data.sample]))
    backbone = trained_backbone(draft, final=False)
    logits = centred_logits(backbone.run(take(draft.rows.inputs, rows))[1])
    targets = data.target.outcomes(data.targets[rows]).astype(np.float64)
    if not data.target.classes:
        logits, targets = logits * [-1, 1], targets * [-1, 1]
    groups = (
        None
        if data.split_groups is None
        else np.unique(data.split_groups[rows], return_inverse=True)[1]
    )
    in_first_half = hold_out(data.strata[rows], 0.5, draft.settings.random_state, groups)
    atoms = list[Atom]()
    for column in pool.schema.texts:
        found = GroupFinder(
            column,
            TextRows(table.columns[column].values, logits, targets, in_first_half),
            [atom.value for atom in pool if atom.op == CONTAINS and atom.column == column],
            draft.word_vectors,
            draft.settings.text,
            draft.tuning.min_support,
        ).atoms()
        # A group is known by its name, which one of another column may have taken.
        taken = {atom.name for atom in (*pool, *atoms) if atom.words}
        atoms += [
            replace(atom, name=f"{atom.name}/{column}") if atom.name in taken else atom
            for atom in found
        ]
    return atoms


def with_word_groups(draft: Draft) -> Draft:
    """The draft with the groups that its backbone's beliefs suggest. No validation row is used."""
    if not draft.wants_groups:
        return draft
    pool, found = draft.pool, _discovered(draft)
    groups = AtomPool.of((atom for atom in found if atom not in pool.places), pool.schema, {})
    wider = replace(pool, atoms=pool.atoms + groups.atoms[1:])
    (more,) = encode_corpus(draft.data.corpus, groups)
    return replace(
        draft,
        pool=wider,
        rows=draft.rows._replace(truth=_joined(draft.rows.truth, len(pool), more, wider.width)),
        validation=draft.validation._replace(truth=wider.evaluate(draft.validation_texts)),
        wants_groups=False,
    )


def second_model_of(draft: Draft) -> SecondModel | None:
    """Fits the trees or the linear model that the draft's network will be blended with."""
    return fit_second_model(
        draft.network,
        draft.data,
        draft.pool,
        draft.settings,
        draft.rows,
        draft.validation,
        draft.word_vectors,
    )


def with_trained_network(draft: Draft, params: Weights, second: SecondModel | None) -> Draft:
    """Blends the trained network with its second model, and then finds the word groups."""
    network = draft.network.with_weights(params)
    blend = fit_blend(network, second, draft.data, draft.validation)
    return with_word_groups(replace(draft, backbone=network, blend=blend, unseen=None))


def backbone_stage(draft: Draft) -> Stage[Draft]:
    """The backbone learns the labels of the rows that are not held out for validation.

    Its `finish` also does the rest of the backbone's fitting, which needs no gradient: it blends
    the network with boosted trees or a linear model, and for texts it finds the word groups.
    """
    check_is_draft(draft)
    network, validation = draft.network, draft.validation
    # Rules and a generator that were made for the earlier backbone do not suit the new one.
    start = replace(draft, teacher_rules=None, indexed=None)

    def validate(params: Weights) -> float:
        _, beliefs = network.run(validation.inputs, params)
        return draft.data.target.loss(beliefs, validation.targets, validation.weights)

    def finish(params: Weights) -> Draft:
        # More training after `calibrate` may use the validation rows, so the blend is not fitted again.
        if draft.unseen is not None and not draft.indexed:
            return replace(start, backbone=network.with_weights(params))
        return with_trained_network(start, params, second_model_of(draft))

    return Stage(
        name="backbone",
        objective=LabelLoss(network.config),
        weights=network.weights,
        rows=np.flatnonzero(~draft.data.held),
        batch=lambda positions: draft.batch(positions)[1:],
        finish=finish,
        validate=validate if len(validation.targets) else None,
    )


def generator_weights(draft: Draft) -> Weights:
    """The generator's weights so far. Before any training, these are constants taken from the data."""
    fitted, encoded = model_and_sample(draft)
    if not draft.has_generator:
        raise InputError(
            "The search, a book and a list have no generator to train. Leave `selector` and "
            "`max_rules` at their defaults."
        )
    if fitted.generator:
        return prefixed("generator", fitted.generator)
    from_data = {"vectors": fitted.relevance.vectors, **standardiser(encoded.z)}
    return {
        path: from_data[name]
        for path, spec in joint_specs(generator=fitted.generator_shape.network).items()
        if (name := path.rpartition("/")[2]) in from_data
        and spec.group is None
        and spec.shape == from_data[name].shape
    }


def _generator_stage(draft: Draft, **fields: Any) -> Stage[Draft]:
    """What the generator's stages have in common."""
    fitted, _ = model_and_sample(draft)
    network = fitted.generator_shape.network

    def initialise(key: PRNGKeyArray) -> Weights:
        return prefixed("generator", weights_of(network.build(nnx.Rngs(key))))

    return Stage(
        initialise=initialise if network.custom else None,
        context=fitted.context,
        draft=draft,
        **fields,
    )


def cost_stage(
    draft: Draft, name: str, count: int, taught: int, extra_loss: ExtraLoss | None = None
) -> Stage[Draft]:
    """A stage on the first `count` rows of the sample, of which the first `taught` imitate the search.

    The imitation and Gumbel stages differ only in their rows, and so share one compiled program.
    """
    (fitted, encoded), settings, sample = (
        model_and_sample(draft),
        draft.settings.generator,
        draft.data.sample,
    )
    weights = generator_weights(draft) | prefixed("estimator", estimator_weights(fitted))
    teacher_rules = np.full((len(sample), draft.settings.max_length), -1, np.int32)
    if draft.teacher_rules is not None:
        found = draft.teacher_rules[:taught]
        teacher_rules[: len(found)] = found
    rows, place_in_sample = (
        take(draft.rows._replace(inputs=()), sample),
        np.full(len(draft.rows.truth), -1),
    )
    place_in_sample[sample] = np.arange(len(sample))
    examples = Examples(
        *encoded,
        (),
        rows.targets,
        sample.astype(np.int32),
        teacher_rules,
        rows.weights,
    )

    def batch(positions: np.ndarray) -> Examples:
        if ((places := place_in_sample[positions]) < 0).any():
            raise InputError(
                f"The generator's stages read a sample of {len(sample):,} "
                f"of the {len(place_in_sample):,} rows, "
                "and some of these positions are not in it. Take them from stage.rows."
            )
        return take(examples, places)

    def finish(params: Weights) -> Draft:
        trained = jax.device_get(weights | params)
        # The paper's estimator is fitted in its own stage alone.
        estimator = (
            under("estimator", trained) if settings.objective == "cost" else fitted.estimator
        )
        return draft.with_model(generator=under("generator", trained), estimator=estimator)

    objective = CostLoss(
        generator=fitted.generator_shape,
        estimator=fitted.estimator_config,
        samples=settings.samples,
        temperature=settings.temperature,
        contenders=settings.contenders,
        imitation=settings.imitation,
        extra_loss=extra_loss,
    )
    return _generator_stage(
        draft,
        name=name,
        objective=objective,
        weights=weights,
        rows=sample[:count],
        batch=batch,
        finish=finish,
    )


def imitation_stage(draft: Draft) -> Stage[Draft]:
    """The generator learns to write the rules that the exact search finds.

    If the draft was not calibrated, this runs that search.
    """
    # This raises for a draft without a generator, before the search is run.
    generator_weights(draft)
    (fitted, encoded), count = model_and_sample(draft), taught_rows(draft)
    if draft.teacher_rules is None:
        rules, _ = SearchSelector.of(fitted, fitted.context).run(take(encoded, slice(count)))
        draft = replace(draft, teacher_rules=rules)
    return cost_stage(draft, "imitation", count, count)


def gumbel_stage(
    draft: Draft, *, extra_loss: Callable[[DrawnRule], ArrayLike] | None = None
) -> Stage[Draft]:
    """The generator learns from its own straight-through Gumbel draws, through the estimator.

    By default it lowers their cost. After an imitation stage, up to a quarter of the rows go on
    imitating the search. With `generator.objective="likelihood"` it is the paper's last stage, in
    which the backbone and `beta` learn too.

    Args:
        draft: One whose rows are indexed.
        extra_loss: A JAX function from one `DrawnRule` to one number. Its mean over the batch is
            added to the loss, and is among the metrics as `extra_loss`.
    """
    fitted, encoded = model_and_sample(draft)
    if not (extra_loss is None or callable(extra_loss)):
        raise InputError(f"extra_loss must be a function of a DrawnRule, not {extra_loss!r}.")
    extra = None if extra_loss is None else ExtraLoss(extra_loss, len(draft.pool))
    if draft.settings.generator.objective == "likelihood":
        return _likelihood_stage(draft, extra)
    # On a small table every row has a teacher's rule. If all kept theirs, none would draw a rule of its own.
    count, validating = generator_rows(draft)
    stage = cost_stage(draft, "gumbel", count, count // 4 if fitted.generator else 0, extra)

    def validate(params: Weights) -> float:
        trained, _ = model_and_sample(stage.finish(params))
        return float(trained.selector.run(take(encoded, slice(-validating, None)))[1].mean())

    return replace(stage, validate=validate)


def _likelihood_stage(draft: Draft, extra_loss: ExtraLoss | None) -> Stage[Draft]:
    (fitted, _), validation, settings = model_and_sample(draft), draft.validation, draft.settings
    backbone = replace(draft, backbone=fitted.backbone).network
    weights = generator_weights(draft) | {"log_beta": np.log(np.float32(fitted.tuning.beta))}
    weights |= prefixed("backbone", backbone.weights) | prefixed("estimator", fitted.estimator)
    if fitted.is_estimated and not fitted.estimator:
        raise InputError(
            "Estimated probabilities go through a frozen estimator. Train the estimator_stage first."
        )

    def batch(positions: np.ndarray) -> Examples:
        truth, inputs, targets, row_weights = draft.batch(positions)
        nothing = np.zeros((*targets.shape, 0), np.float32)
        no_rules = np.full((*targets.shape, 1), -1, np.int32)
        positions = np.arange(len(draft.rows.truth), dtype=np.int32)[positions]
        return Examples(truth, nothing, nothing, inputs, targets, positions, no_rules, row_weights)

    def learned(params: Weights) -> Fitted:
        """The model with the new generator, backbone and `beta`."""
        both = jax.device_get(weights | params)
        network = backbone.with_weights(under("backbone", both))
        model = replace(fitted, generator=under("generator", both), backbone=network)
        return model.tuned(beta=float(np.exp(both["log_beta"])))

    def validate(params: Weights) -> float:
        trial = learned(params)
        rules, _ = trial.selector.run(
            EncodedRows(validation.truth, *trial.backbone.run(validation.inputs))
        )
        return trial.target.loss(trial.figures(rules), validation.targets, validation.weights)

    def finish(params: Weights) -> Draft:
        # The backbone has changed, and so have its beliefs, so the rows are indexed again. The
        # atoms' relevance is kept, because the generator was trained with it.
        trained = learned(params)
        moved = replace(
            draft, backbone=trained.backbone, blend=Blend(), tuning=trained.tuning, indexed=None
        )
        return index_rows(moved).with_model(
            relevance=fitted.relevance, generator=trained.generator, estimator=fitted.estimator
        )

    objective = LikelihoodLoss(
        backbone=backbone.config,
        generator=fitted.generator_shape,
        estimator=fitted.estimator_config if fitted.is_estimated else None,
        samples=settings.generator.samples,
        temperature=settings.generator.temperature,
        learns_beta=settings.prior.beta == "auto",
        extra_loss=extra_loss,
    )
    return _generator_stage(
        draft,
        name="gumbel",
        objective=objective,
        weights=weights,
        rows=np.flatnonzero(~draft.data.held),
        batch=batch,
        finish=finish,
        validate=validate if len(validation.targets) else None,
    )
