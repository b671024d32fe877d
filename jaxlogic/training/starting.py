"""The first draft: the atoms evaluated on all rows, and a backbone that is ready to train."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from jaxlogic.atoms.atom import CUSTOM
from jaxlogic.atoms.discovery import find_min_support
from jaxlogic.atoms.inspection import direction_notes, inspect_atoms
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.backbones import building, external
from jaxlogic.backbones.building import BackboneArgument, GivenBackbone
from jaxlogic.backbones.neural import NeuralBackbone
from jaxlogic.backbones.own_network import CustomBackbone
from jaxlogic.backbones.protocol import Backbone
from jaxlogic.backbones.row_arrays import LabelledRows, encode_corpus
from jaxlogic.backbones.truths import TruthFeaturizer
from jaxlogic.config import Settings, flatten, make_settings
from jaxlogic.counting.context import preference_costs, usable_atoms
from jaxlogic.counting.rule_space import Tuning
from jaxlogic.counting.soft_prior import SoftPrior
from jaxlogic.data.corpus import InMemory
from jaxlogic.data.frames import ColumnLike, TableLike
from jaxlogic.data.limits import FEWEST_TO_NAME
from jaxlogic.data.profiles import with_profiles
from jaxlogic.data.schema import left_out_notes
from jaxlogic.data.table import Table
from jaxlogic.data.targets import ClassWeight, Task
from jaxlogic.data.training_set import (
    FEWEST_TO_VALIDATE,
    TrainingSet,
    Validation,
    named_rng,
    prepare_rows,
    read_labelled,
)
from jaxlogic.errors import InputError, warn_all
from jaxlogic.inference.fitted import Code
from jaxlogic.nn import PretrainedEncoder
from jaxlogic.nn.own_generator import CustomGenerator, CustomGeneratorConfig
from jaxlogic.runtime.blocks import take
from jaxlogic.selectors import selector_class
from jaxlogic.selectors.generator_selector import generator_config
from jaxlogic.training.backbone_stage import with_trained_backbone
from jaxlogic.training.cut_offs import with_own_cut_off
from jaxlogic.training.draft import Draft
from jaxlogic.training.grouping import most_group_atoms, vectors_for_groups
from jaxlogic.training.records import tuned_for_design

# `max_candidates` is made large enough for all the true atoms of this share of the rows.
_TRUE_ATOMS_QUANTILE = 0.99


def _without_unused_columns(pool: AtomPool, settings: Settings, reads_frame: bool) -> AtomPool:
    """Drops the columns that nothing reads from the schema, and warns of all that are left out."""
    schema = pool.schema
    reads_frame = reads_frame or any(atom.op == CUSTOM for atom in pool)
    used = {*schema.texts, *(atom.column for atom in pool)}
    if reads_frame or settings.backbone.reads == "columns":
        used = set(schema.names)
    reason = f"none of its values is telling, and has at least {FEWEST_TO_NAME} rows"
    unused = tuple((column.name, reason) for column in schema.columns if column.name not in used)
    left_out = schema.left_out + unused
    if reads_frame:  # The user's code may read any column, but no rule names an identifier.
        left_out = tuple(pair for pair in left_out if pair[0] in schema.identifiers)
    no_atom = (
        ["No column gives an atom, so every row gets the base rate."] if len(pool) == 1 else []
    )
    warn_all([*left_out_notes(left_out), *no_atom])
    columns = tuple(column for column in schema.columns if column.name in used)
    return dataclasses.replace(
        pool, schema=dataclasses.replace(schema, columns=columns, left_out=left_out)
    )


def _backbone_and_rows(
    data: TrainingSet, pool: AtomPool, settings: Settings, given: GivenBackbone | None
) -> tuple[Backbone, LabelledRows]:
    """A new backbone or the user's own, and all training rows as it reads them."""
    if given is not None and not isinstance(given, CustomBackbone | PretrainedEncoder):
        model, beliefs = external.adopt_model(given, data, settings.random_state)
        (truth,) = encode_corpus(data.corpus, pool, [])
        return model, LabelledRows(truth, (beliefs,), data.targets, data.weights_of())
    network = building.new_backbone(data, pool, settings, given)
    # The featurizer that reads the atoms' truths comes last. Its input is a view of the truth
    # table, which avoids a copy.
    views = [part for part in network.featurizers if isinstance(part, TruthFeaturizer)]
    others = [part for part in network.featurizers if part not in views]
    truth, *inputs = encode_corpus(data.corpus, pool, others)
    rows = LabelledRows(
        truth, (*inputs, *(part.select(truth) for part in views)), data.targets, data.weights_of()
    )
    return building.standardised(network, take(rows.inputs, data.sample)), rows


def _validation_rows(
    data: TrainingSet, pool: AtomPool, backbone: Backbone, rows: LabelledRows, seed: int
) -> tuple[LabelledRows, Table]:
    """The shuffled validation rows, and the same rows as a table if they have texts."""
    corpus, order = data.corpus, np.flatnonzero(data.held)
    if data.validation is not None:
        corpus, targets, design, _ = data.validation
        order = np.arange(len(corpus))
        table = pool.schema.read(corpus.take(order))
        truth = pool.evaluate(table)
        rows = LabelledRows(truth, backbone.featurize(table, truth), targets, design.for_learning)
    order = named_rng(seed, "order").permutation(order)
    if not pool.schema.texts:
        return take(rows, order), Table.empty()
    frame = corpus.take(order) if len(order) else data.sampled.frame[:0]
    return take(rows, order), pool.schema.read(frame)


def _first_tuning(
    data: TrainingSet,
    pool: AtomPool,
    settings: Settings,
    sample_truth: np.ndarray,
    group_atoms: int,
) -> Tuning:
    """The initial `Tuning`, before `calibrate` fits `beta` and the pseudo-rows."""
    prior = settings.prior
    # Very small data gets less smoothing, so that a rule that covers a single row still predicts
    # that row's class.
    default_beta = 1.0 if len(data.targets) >= FEWEST_TO_VALIDATE else 0.5
    true_atoms = np.quantile(np.bitwise_count(sample_truth).sum(axis=1), _TRUE_ATOMS_QUANTILE)
    room = pool.room(int(true_atoms + group_atoms) + 1, 32, 3 / 8)
    tuning = Tuning(
        min_support=find_min_support(data, settings),
        beta=default_beta if prior.beta == "auto" else prior.beta,
        pseudo_rows=0.0 if prior.pseudo_rows == "auto" else prior.pseudo_rows,
        sample_seed=settings.random_state,
        max_candidates=min(settings.atoms.max_candidates, room),
    )
    return tuned_for_design(tuning, data, settings)


def new_draft(
    data: TrainingSet, pool: AtomPool, settings: Settings, code: Code, finds_groups: bool = True
) -> Draft:
    """Evaluates the atoms on all rows, and gives them to a new backbone or to the user's own.

    A backbone that needs no training, such as LightGBM, gives a `TrainedDraft` at once.
    """
    selector = selector_class(settings).unfitted(settings).with_code(code.generator)
    # These calls raise an error for an unknown name in a prior, before any time is spent on
    # training the backbone.
    usable_atoms(pool, settings), preference_costs(pool, settings)
    reads_frame = code.backbone is not None and not isinstance(code.backbone, PretrainedEncoder)
    pool = _without_unused_columns(pool, settings, reads_frame)
    pool = dataclasses.replace(pool, schema=with_profiles(pool.schema, data.sampled))
    vectors = vectors_for_groups(pool, settings, code.backbone)
    backbone, rows = _backbone_and_rows(data, pool, settings, code.backbone)
    if isinstance(backbone, external.ExternalBackbone):
        data = with_own_cut_off(data, backbone, rows.inputs[0], settings)
    validation, texts = _validation_rows(data, pool, backbone, rows, settings.random_state)
    if code.generator is not None:
        sizes = generator_config(settings, pool.width, backbone.width, backbone.outputs)
        CustomGeneratorConfig(code.generator, sizes).check()
    truth, targets = rows.truth[data.sample], data.targets[data.sample]
    group_atoms = most_group_atoms(pool, settings, data.target.outputs, vectors is not None)
    tuning = _first_tuning(data, pool, settings, truth, group_atoms)
    warn_all(inspect_atoms(pool, data.sampled, truth, targets, tuning.min_support))
    outcome = f"the chance of {data.target.classes[-1]!r}" if data.target.classes else "the target"
    warn_all(direction_notes(pool, truth, targets, outcome))
    draft = Draft(
        settings=settings,
        data=data,
        pool=pool,
        rows=rows,
        validation=validation,
        validation_texts=texts,
        backbone=backbone,
        selector=selector,
        tuning=tuning,
        soft_prior=code.soft_prior,
        wants_groups=finds_groups and group_atoms > 0,
        word_vectors=vectors,
    )
    learns = isinstance(backbone, NeuralBackbone) and not backbone.is_given
    return draft if learns else with_trained_backbone(draft, backbone)


def start_draft(
    atoms: AtomPool,
    X: TableLike,
    y: ColumnLike,
    *,
    backbone: BackboneArgument = None,
    task: Task | None = None,
    settings: Mapping[str, object] | None = None,
    generator: CustomGenerator | None = None,
    soft_prior: SoftPrior | None = None,
    class_weight: ClassWeight = None,
    validation: Validation | None = None,
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
) -> Draft:
    """Evaluates the atoms on the training rows, holds some out, and sets up an untrained backbone.

    Args:
        atoms: From `find_atoms`. Call it with the same rows and settings, so that its cuts do not
            depend on the targets of the validation rows.
        X: The training rows, with the columns that the atoms were found on.
        y: One target for each row.
        backbone: Whatever a model takes as its `backbone`, such as the result of `load_encoder`.
        task: `"classification"` or `"regression"`. By default, fractions in `y` mean regression.
        settings: By name, as in docs/settings.md. Settings for epochs and learning rates have no
            effect, because your script runs the training loop.
        generator: Your own generator, in place of the built-in one.
        soft_prior: A JAX function from a rule to its further cost, as for a model.
        class_weight: `"balanced"` or `{label: weight}`, as for a model.
        validation: `(X, y)` of other rows, as for `fit`. No training row is then held out.
        sample_weight: As for `fit`. Rows of weight zero are taken out before the others are numbered.
        groups: As for `fit`.
    """
    if not isinstance(atoms, AtomPool):
        raise InputError(f"atoms must be the result of find_atoms, not a {type(atoms).__name__}.")
    given, name = building.split_backbone(backbone)
    code = Code(atoms=atoms.code, generator=generator, soft_prior=soft_prior)
    changes = flatten(settings or {}) | dict(atoms.given_settings)
    resolved = make_settings(changes | ({"backbone.name": name} if name else {}))
    if resolved.estimator.reuse:
        raise InputError("estimator.reuse works only in a model's fit. Leave it out of a draft.")
    corpus = InMemory(atoms.schema.frame(X, "the pool of atoms"))
    data = prepare_rows(
        read_labelled(corpus, y, sample_weight, groups, owner="start_draft"),
        resolved,
        owner="start_draft",
        task=task,
        columns=atoms.schema,
        class_weight=class_weight,
        validation=validation,
    )
    code = dataclasses.replace(code, backbone=building.checked_backbone(given, data, resolved))
    return new_draft(data, atoms, resolved, code)
