"""Builds a backbone network for the data, and the initial weights that are not random."""

import os
from typing import TypeAlias

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.backbones import linear, trees
from jaxlogic.backbones.bag import BagFeaturizer
from jaxlogic.backbones.category_ranks import no_ranks, ranked_columns
from jaxlogic.backbones.columns import ColumnFeaturizer
from jaxlogic.backbones.encoder import FrozenFeaturizer, Tokeniser, TunedFeaturizer
from jaxlogic.backbones.external import ScikitModel, check_model, is_model
from jaxlogic.backbones.heads import kept_head
from jaxlogic.backbones.neural import Featurizer, NeuralBackbone
from jaxlogic.backbones.own_network import CustomBackbone, CustomFeaturizer
from jaxlogic.backbones.protocol import Inputs
from jaxlogic.backbones.truths import TruthFeaturizer, input_chains, quantile_steps, ramp_part
from jaxlogic.config import Settings
from jaxlogic.data.table import Name
from jaxlogic.data.training_set import TrainingSet
from jaxlogic.deviances import SQUARED_ERROR
from jaxlogic.errors import InputError
from jaxlogic.nn.backbone_network import PerceptronConfig, TruthConfig, TunedConfig, VectorConfig
from jaxlogic.nn.layers import standardiser
from jaxlogic.nn.pretrained import PretrainedEncoder, load_encoder
from jaxlogic.nn.table_network import RampConfig
from jaxlogic.nn.weights import Weights, prefixed
from jaxlogic.runtime.programs import on_cpu

Part = tuple[Featurizer, Weights]
GivenBackbone: TypeAlias = CustomBackbone | PretrainedEncoder | ScikitModel
# What users may pass as `backbone`: one of their own, or the name or the folder of an encoder.
BackboneArgument: TypeAlias = GivenBackbone | str | os.PathLike[str] | None


def _pretrained(
    encoder: PretrainedEncoder, columns: tuple[Name, ...], settings: Settings, has_head: bool
) -> Part:
    text, network, config = settings.text, settings.backbone, encoder.config
    limit = config.window if text.max_tokens == "auto" else min(text.max_tokens, config.window)
    if limit < 3 * len(columns):
        raise InputError(
            f"{limit} tokens cannot hold {len(columns)} text columns. Raise text.max_tokens."
        )
    tokeniser = Tokeniser(
        columns, encoder.tokenizer_json, limit, has_windows=text.max_tokens == "auto"
    )
    if text.fine_tune is False or (text.fine_tune == "auto" and (on_cpu() or has_head)):
        head = VectorConfig(inputs=config.layer.width, width=network.width, dropout=network.dropout)
        weights: Weights = {}
        if has_head:
            head = VectorConfig(inputs=head.inputs, width=head.inputs, dropout=0.0, depth=0)
            weights = {
                "centre": np.zeros(head.inputs, np.float32),
                "stretch": np.ones(head.inputs, np.float32),
            }
        return FrozenFeaturizer(
            tokeniser, config, encoder.weights, text.prediction_precision, head
        ), weights
    usual = "float32" if on_cpu() else "bfloat16"
    tuned = TunedConfig(
        encoder=config,
        precision=usual if text.precision == "auto" else text.precision,
        prediction_precision=text.prediction_precision,
    )
    return TunedFeaturizer(tokeniser, tuned), prefixed("encoder", encoder.weights)


def _text_parts(
    data: TrainingSet, settings: Settings, encoder: PretrainedEncoder | None, has_head: bool
) -> list[Part]:
    """One pretrained encoder for all text columns, or else a bag of words for each."""
    columns = data.schema.texts
    if encoder:
        return [_pretrained(encoder, columns, settings, has_head)]
    is_blended = (
        settings.text.bag_linear
        and settings.generator.objective == "cost"
        and data.target.outputs <= linear.MOST_CLASSES
    )
    outputs = data.target.outputs if is_blended else 0
    # A word's meaning may depend on its column, as with "pros" and "cons". So each column gets a
    # bag of words, and one more bag reads all the columns together.
    groups = [(column,) for column in columns] + ([columns] if len(columns) > 1 else [])
    return [BagFeaturizer.fit(group, data.sampled, settings.text, outputs) for group in groups]


def split_backbone(
    given: BackboneArgument,
) -> tuple[GivenBackbone | None, str | os.PathLike[str] | None]:
    """Splits a `backbone` argument into the user's own object, and the name of an encoder."""
    if isinstance(given, PretrainedEncoder):
        return given, given.name
    if isinstance(given, CustomBackbone) or is_model(given):
        return given, None
    if given is None or isinstance(given, str | os.PathLike):
        return None, given
    raise InputError(
        f"{given!r} is no backbone. Pass a scikit-learn style model (an instance, with fit and "
        "predict), the name or folder of a BERT model, or your own network in a CustomBackbone."
    )


def checked_backbone(
    given: GivenBackbone | None, data: TrainingSet, settings: Settings
) -> GivenBackbone | None:
    """The user's backbone, with a named encoder loaded. It is checked before any time is spent."""
    if is_model(given):
        check_model(given, data.target)
        if settings.selector == "generator" and settings.generator.objective == "likelihood":
            raise InputError(
                "The likelihood objective trains the backbone by gradients, which a scikit-learn "
                "style model has not. Use the default preset, or set generator.objective=cost."
            )
    elif (name := settings.backbone.name) is not None and not isinstance(given, CustomBackbone):
        if not data.schema.texts:
            raise InputError(
                f"The backbone {name!r} reads text, but no column is text. Name one with "
                "text_columns or --text, or leave the backbone out."
            )
        return given or load_encoder(name)
    return given


def _parts_without_atoms(
    data: TrainingSet,
    settings: Settings,
    given: CustomBackbone | PretrainedEncoder | None,
    has_head: bool,
) -> list[Part]:
    """The user's own network, or the parts that read the texts and the raw columns."""
    if isinstance(given, CustomBackbone):
        return [CustomFeaturizer.fit(given, data.sampled, settings.random_state)]
    parts, schema = _text_parts(data, settings, given, has_head), data.schema
    if settings.backbone.reads == "columns" and len(schema.texts) < len(schema.columns):
        parts.append((ColumnFeaturizer.fit(schema, data.sampled, settings.backbone), {}))
    return parts


def _truth_part(pool: AtomPool, settings: Settings, numeric: bool) -> Part:
    """The network over the simple atoms that are not words."""
    network, reads = settings.backbone, pool.tabular
    last = int(np.flatnonzero(reads).max(initial=0))
    atoms = pool.room(last + 1, 64, 0 if pool.schema.texts else 1)
    if network.ramps:
        return ramp_part(pool, atoms, network, sharp=numeric)
    body = PerceptronConfig(
        inputs=atoms, width=network.width, depth=network.depth, dropout=network.dropout
    )
    return TruthFeaturizer(TruthConfig(body=body)), {"reads": reads[:atoms].astype(np.float32)}


def _takes_trees(data: TrainingSet, pool: AtomPool, settings: Settings, parts: list[Part]) -> bool:
    """Whether the backbone reads nothing but atoms, and is frozen before the generator learns."""
    return bool(
        settings.backbone.trees
        and isinstance(parts[0][0].config, RampConfig)
        and input_chains(pool)
        and settings.generator.objective == "cost"
        and data.target.outputs <= trees.MOST_CLASSES
    )


def new_backbone(
    data: TrainingSet,
    pool: AtomPool,
    settings: Settings,
    given: CustomBackbone | PretrainedEncoder | None,
) -> NeuralBackbone:
    """Builds a network with one part per kind of input, and a head that starts at the base rate."""
    head: Weights = {}
    if isinstance(given, PretrainedEncoder):
        head = kept_head(given, data.target, settings.text.head_labels)
    parts = _parts_without_atoms(data, settings, given, bool(head))
    is_custom = isinstance(given, CustomBackbone)
    if not parts or (settings.backbone.reads == "atoms" and pool.tabular.any() and not is_custom):
        parts = [*parts, _truth_part(pool, settings, not data.target.classes)]
    known: Weights = {}
    for at, (_, weights) in enumerate(parts):
        known |= prefixed(f"parts/{at}", weights)
    if _takes_trees(data, pool, settings, parts):
        outputs, atoms = data.target.outputs, len(known["parts/0/reads"])
        forest = trees.empty_forest(settings.backbone.trees, outputs)
        known |= prefixed("forest", forest | no_ranks(ranked_columns(pool, outputs), atoms))
    if data.target.classes:
        counts = np.bincount(data.targets, data.weights_of(), data.target.outputs)
        known["head/bias"] = np.log((counts + 1) / counts.sum()).astype(np.float32)
    # A checkpoint's own head predicts the amount itself, and not its logarithm.
    deviance = SQUARED_ERROR if head else data.target.deviance
    if deviance.is_for_amounts:
        known["head/bias"] = np.log([data.target.centre], dtype=np.float32)
    if head:
        # The other parts start with zero weights, so the logits start as the classifier's own.
        others = sum(featurizer.config.width for featurizer, _ in parts[1:])
        known |= {
            "head/kernel": np.pad(head["kernel"], [(0, others), (0, 0)]),
            "head/bias": head["bias"],
        }
    return NeuralBackbone(
        tuple(featurizer for featurizer, _ in parts), data.target.outputs, known, deviance
    )


def standardised(backbone: NeuralBackbone, sample: Inputs) -> NeuralBackbone:
    """Centres the truths, and standardises a frozen encoder's vectors, on these inputs."""
    weights: Weights = {}
    for at, featurizer in enumerate(backbone.featurizers):
        if isinstance(featurizer, FrozenFeaturizer) and featurizer.config.depth:
            weights |= prefixed(f"parts/{at}", standardiser(sample[at]))
        elif isinstance(featurizer, TruthFeaturizer):
            chunks = np.array_split(sample[at], 1 + sample[at].size * 8 // bits.CHUNK_CELLS)
            holding = sum(bits.unpack(chunk).sum(axis=0, dtype=np.int32) for chunk in chunks)
            weights[f"parts/{at}/centre"] = shares = np.asarray(
                holding / len(sample[at]), np.float32
            )
            if (name := f"parts/{at}/steps") in backbone.weights:
                weights[name] = quantile_steps(backbone.weights[name], shares)
    return backbone.with_weights(weights)
