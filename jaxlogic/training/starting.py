"""The first draft: the atoms evaluated on all rows, and a backbone that is ready to train."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import CUSTOM
from jaxlogic.atoms.discovery import find_min_support
from jaxlogic.atoms.inspection import direction_notes, inspect_atoms
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.backbones.blending import Blend
from jaxlogic.backbones.building import (
    Backbone,
    BackboneArgument,
    checked_backbone,
    new_backbone,
    split_backbone,
)
from jaxlogic.backbones.external import ExternalBackbone
from jaxlogic.backbones.neural import NeuralBackbone
from jaxlogic.backbones.row_arrays import LabelledRows
from jaxlogic.config.changes import flatten, make_settings
from jaxlogic.config.settings import Settings
from jaxlogic.data.frames import ColumnLike, InMemory, TableLike
from jaxlogic.data.inputs import inputs_part
from jaxlogic.data.kinds import left_out_notes, with_profiles
from jaxlogic.data.splits import named_rng
from jaxlogic.data.table import FEWEST_TO_NAME, Table
from jaxlogic.data.targets import ClassWeight, Task
from jaxlogic.data.training_set import (
    FEWEST_TO_VALIDATE,
    TrainingSet,
    Validation,
    prepare_rows,
    read_labelled,
)
from jaxlogic.errors import InputError, warn_all
from jaxlogic.functional.ties import decide
from jaxlogic.nn import PretrainedEncoder
from jaxlogic.nn.generator import CustomGenerator, trial_step
from jaxlogic.rules.costs import SoftPrior, preference_costs, usable_atoms
from jaxlogic.rules.fitted import generator_config
from jaxlogic.rules.parts import Tuning, UserCode
from jaxlogic.runtime import take
from jaxlogic.training.draft import Draft
from jaxlogic.training.indexing import calibrating_map, tuned_for_design
from jaxlogic.training.stages import most_group_atoms, vectors_for_groups, with_word_groups

# Decisions count as the same if they differ on at most this share of the rows of every class.
_NEGLIGIBLE_SHARE = 0.02

# `max_candidates` is made large enough for all the true atoms of this share of the rows.
_TRUE_ATOMS_QUANTILE = 0.99


def _differing_share(own: np.ndarray, other: np.ndarray) -> float:
    """The largest share of any class's rows, under either set of decisions, on which they differ."""
    shares = (np.bincount(side, own != other) / np.bincount(side).clip(1) for side in (own, other))
    return float(max(map(np.max, shares)))


def cut_off_between(low: float, high: float) -> float:
    """The probability with the fewest decimals that lies between two others.

    >>> cut_off_between(0.1996, 0.2003), cut_off_between(0.12, 0.18)
    (0.2, 0.15)
    """
    middles = (round((low + high) / 2, decimals) for decimals in range(1, 7))
    return next((middle for middle in middles if low < middle < high), (low + high) / 2)


def _own_weights(beliefs: np.ndarray, decisions: np.ndarray) -> np.ndarray:
    """The class weights that turn a model's probabilities into its decisions, if a cut-off can."""
    if beliefs.shape[1] > 2 or (decide(beliefs) == decisions).all():
        return np.ones(beliefs.shape[1])
    later = beliefs[:, 1].astype(np.float64)
    low, high = later[decisions == 0].max(initial=0), later[decisions == 1].min(initial=1)
    cut_off = min(max(cut_off_between(low, high), 1e-6), 1 - 1e-6)
    return np.array([cut_off, 1 - cut_off])


def with_own_cut_off(
    data: TrainingSet, backbone: ExternalBackbone, training_beliefs: np.ndarray, settings: Settings
) -> TrainingSet:
    """The rows with the class weights under which calibrated beliefs give the model's own decisions.

    A `FixedThresholdClassifier` has a cut-off of its own. So, in effect, has a model that was fitted with
    class weights, once its beliefs are calibrated. The user's `class_weight` goes before both.
    """
    target, table = data.target, data.sampled
    if not target.classes or target.class_weights:
        return data
    beliefs, decisions = backbone.beliefs(table), backbone.decisions(table)
    weights, name = _own_weights(beliefs, decisions), type(backbone.model).__name__
    if (share := _differing_share(decisions, decide(beliefs, weights))) > _NEGLIGIBLE_SHARE:
        note = (
            f"No cut-off on the probabilities of {name} gives its own decisions: up to {share:.0%} of a "
            "class differ. The rules follow its probabilities. `evaluate` gives their `fidelity`."
        )
        warn_all([note])
        return data
    belief_map = calibrating_map(data, settings, training_beliefs)
    if _differing_share(decisions, decide(belief_map(beliefs, target))) <= _NEGLIGIBLE_SHARE:
        return data
    if belief_map.offsets:
        weights = weights**belief_map.slope * np.exp(-np.array(belief_map.offsets))
    class_weights = tuple(weight / math.fsum(weights) for weight in weights.tolist())
    return replace(data, target=replace(target, class_weights=class_weights))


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
    return replace(pool, schema=replace(schema, columns=columns, left_out=left_out))


def _validation_rows(
    data: TrainingSet, pool: AtomPool, backbone: Backbone, rows: LabelledRows, seed: int
) -> tuple[LabelledRows, Table]:
    """The shuffled validation rows, and the same rows as a table if they have texts."""
    corpus, order = data.corpus, np.flatnonzero(data.held)
    if data.validation is not None:
        corpus, targets, design, _ = data.validation
        order = np.arange(len(corpus))
        table = pool.schema.rows(corpus, order)
        pool.schema.check_has_inputs(table)
        truth = pool.evaluate(table)
        rows = LabelledRows(truth, backbone.read(table, truth), targets, design.for_learning)
    order = named_rng(seed, "order").permutation(order)
    if not pool.schema.texts:
        return take(rows, order), Table.empty()
    texts = pool.schema.rows(corpus, order) if len(order) else data.sampled.take(slice(0))
    return take(rows, order), texts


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
    room = bits.bucket(max(true_atoms + group_atoms + 1, 64), 32)
    tuning = Tuning(
        min_support=find_min_support(data, settings),
        beta=default_beta if prior.beta == "auto" else prior.beta,
        pseudo_rows=0.0 if prior.pseudo_rows == "auto" else prior.pseudo_rows,
        sample_seed=settings.random_state,
        max_candidates=min(settings.atoms.max_candidates, room),
    )
    return tuned_for_design(tuning, data, settings)


def new_draft(
    data: TrainingSet, pool: AtomPool, settings: Settings, code: UserCode, finds_groups: bool = True
) -> Draft:
    """Evaluates the atoms on all rows, and gives them to a new backbone or to the user's own.

    A backbone that needs no training, such as LightGBM, is trained at once.
    """
    if code.generator and (settings.selector != "generator" or settings.max_rules):
        raise InputError(
            f"A search, a book or a list has no generator, so {code.generator.name!r} would never run. Leave "
            "`selector` and `max_rules` at their defaults, or leave the generator out."
        )
    # These calls raise an error for an unknown name in a prior, before any time is spent on
    # training the backbone.
    usable_atoms(pool, settings), preference_costs(pool, settings)
    reads_frame = code.backbone is not None and not isinstance(code.backbone, PretrainedEncoder)
    pool = _without_unused_columns(pool, settings, reads_frame and not data.schema.inputs)
    schema = replace(with_profiles(pool.schema, data.sampled), inputs=data.schema.inputs)
    pool = replace(pool, schema=schema)
    vectors = vectors_for_groups(pool, settings, code.backbone)
    backbone, rows = new_backbone(data, pool, settings, code.backbone, vectors)
    if isinstance(backbone, ExternalBackbone):
        data, code = (
            with_own_cut_off(data, backbone, rows.inputs[0], settings),
            replace(code, backbone=backbone.model),
        )
    elif not reads_frame:  # A model holds an encoder's weights itself.
        code = replace(code, backbone=None)
    validation, texts = _validation_rows(data, pool, backbone, rows, settings.random_state)
    if code.generator is not None:
        sizes = generator_config(settings, code, pool, backbone.width, data.target.outputs)
        jax.eval_shape(partial(trial_step, sizes), jax.random.key(0))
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
        code=replace(code, atoms=pool.code),
        tuning=tuning,
        wants_groups=finds_groups and group_atoms > 0,
        word_vectors=vectors,
    )
    learns = isinstance(backbone, NeuralBackbone) and not backbone.is_given
    return draft if learns else with_word_groups(replace(draft, blend=Blend()))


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
    given, name = split_backbone(backbone)
    code = UserCode(atoms=atoms.code, generator=generator, soft_prior=soft_prior)
    changes = flatten(settings or {}) | dict(atoms.given_settings)
    resolved = make_settings(changes | ({"backbone.name": name} if name else {}))
    if resolved.estimator.reuse:
        raise InputError("estimator.reuse works only in a model's fit. Leave it out of a draft.")
    corpus = InMemory(atoms.schema.frame(X, "the pool of atoms"), inputs_part(X))
    data = prepare_rows(
        read_labelled(corpus, y, sample_weight, groups, owner="start_draft"),
        resolved,
        owner="start_draft",
        task=task,
        columns=atoms.schema,
        class_weight=class_weight,
        validation=validation,
    )
    code = replace(code, backbone=checked_backbone(given, data, resolved))
    return new_draft(data, atoms, resolved, code)
