"""Sets up a backbone for the data: the user's own, or a network with the weights that are not random."""

import os
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from jaxlogic.atoms.pool import AtomPool
from jaxlogic.atoms.word_groups import WordVectors
from jaxlogic.backbones.bag import MOST_LINEAR_CLASSES, BagPart
from jaxlogic.backbones.encoder import encoder_part
from jaxlogic.backbones.external import (
    FixedBackbone,
    ScikitModel,
    adopt_model,
    check_model,
    is_model,
)
from jaxlogic.backbones.heads import kept_head
from jaxlogic.backbones.neural import NeuralBackbone, Part
from jaxlogic.backbones.own_network import CustomBackbone, CustomPart
from jaxlogic.backbones.row_arrays import LabelledRows, encode_corpus
from jaxlogic.backbones.table import ColumnsPart, input_chains, table_part
from jaxlogic.backbones.trained import AppliedBackbone, TrainedBackbone
from jaxlogic.backbones.trees import MOST_TREE_CLASSES, empty_forest, no_ranks, ranked_columns
from jaxlogic.config.settings import Settings
from jaxlogic.data.targets import Target
from jaxlogic.data.training_set import TrainingSet
from jaxlogic.deviances import SQUARED_ERROR
from jaxlogic.errors import InputError
from jaxlogic.nn.layers import standardiser
from jaxlogic.nn.pretrained import PretrainedEncoder, load_encoder
from jaxlogic.nn.weights import Weights, prefixed

Backbone = NeuralBackbone | FixedBackbone
GivenBackbone: TypeAlias = CustomBackbone | TrainedBackbone | PretrainedEncoder | ScikitModel
# What users may pass as `backbone`: one of their own, or the name or the folder of an encoder.
BackboneArgument: TypeAlias = GivenBackbone | str | os.PathLike[str] | None


def split_backbone(
    given: BackboneArgument,
) -> tuple[GivenBackbone | None, str | os.PathLike[str] | None]:
    """Splits a `backbone` argument into the user's own object, and the name of an encoder."""
    if isinstance(given, PretrainedEncoder):
        return given, given.name
    if isinstance(given, CustomBackbone | TrainedBackbone) or is_model(given):
        return given, None
    if given is None or isinstance(given, str | os.PathLike):
        return None, given
    raise InputError(
        f"{given!r} is no backbone. Pass a scikit-learn style model (an instance, with fit and "
        "predict), the name or folder of a BERT model, or your own network in a CustomBackbone or a "
        "TrainedBackbone."
    )


def checked_backbone(
    given: GivenBackbone | None, data: TrainingSet, settings: Settings
) -> GivenBackbone | None:
    """The user's backbone, with a named encoder loaded. It is checked before any time is spent."""
    if data.schema.inputs and isinstance(given, PretrainedEncoder | None):
        raise InputError(
            "X has inputs, but no backbone that reads them. Pass a TrainedBackbone or a CustomBackbone "
            "as `backbone`, or pass the table alone."
        )
    if is_model(given):
        check_model(given, data.target)
    if is_model(given) or isinstance(given, TrainedBackbone):
        if settings.selector == "generator" and settings.generator.objective == "likelihood":
            raise InputError(
                "The likelihood objective trains the backbone by gradients, which a TrainedBackbone or a "
                "scikit-learn style model has not. Use the default preset, or set generator.objective=cost."
            )
    elif (name := settings.backbone.name) is not None and not isinstance(given, CustomBackbone):
        if not data.schema.texts:
            raise InputError(
                f"The backbone {name!r} reads text, but no column is text. Name one with "
                "text_columns or --text, or leave the backbone out."
            )
        return given or load_encoder(name)
    return given


def _parts(
    data: TrainingSet,
    settings: Settings,
    given: CustomBackbone | PretrainedEncoder | None,
    has_head: bool,
    vectors: WordVectors | None,
) -> list[tuple[Part, Weights]]:
    """The user's own network, or the parts that read the texts and the raw columns."""
    schema, outputs, parts = data.schema, data.target.outputs, list[tuple[Part, Weights]]()
    if isinstance(given, CustomBackbone):
        return [CustomPart.fit(given, data.sampled, settings.random_state)]
    if given:
        parts.append(encoder_part(given, schema.texts, settings, has_head))
    else:
        is_blended = settings.text.bag_linear and settings.generator.objective == "cost"
        outputs *= is_blended and outputs <= MOST_LINEAR_CLASSES
        # A word's meaning may depend on its column, as with "pros" and "cons". So each column gets a
        # bag of words, and one more bag reads all the columns together.
        groups = [(column,) for column in schema.texts] + [schema.texts] * (len(schema.texts) > 1)
        public = vectors.vocabulary if vectors and outputs else ()
        parts += [
            BagPart.fit(group, data.sampled, settings.text, outputs, public) for group in groups
        ]
    if settings.backbone.reads == "columns" and len(schema.texts) < len(schema.columns):
        parts.append((ColumnsPart.fit(schema, data.sampled, settings.backbone), {}))
    return parts


def _joined(parts: list[tuple[Part, Weights]], target: Target, frozen: Weights) -> NeuralBackbone:
    weights: Weights = {}
    for at, (_, own) in enumerate(parts):
        weights |= prefixed(f"parts/{at}", own)
    return NeuralBackbone(
        tuple(part for part, _ in parts), target.outputs, target.deviance, weights, frozen
    )


def new_backbone(
    data: TrainingSet,
    pool: AtomPool,
    settings: Settings,
    given: GivenBackbone | None,
    vectors: WordVectors | None,
) -> tuple[Backbone, LabelledRows]:
    """The backbone of a fit, and all training rows as it reads them.

    A network gets a head that starts at the base rate, or keeps that of a pretrained classifier.
    """
    target, weights, head = data.target, Weights(), Weights()
    if isinstance(given, TrainedBackbone):
        applied = AppliedBackbone.fit(given, data.sampled, target)
        truth, z = encode_corpus(data.corpus, pool, applied.read)
        return applied, LabelledRows(truth, (z,), data.targets, data.weights)
    if not isinstance(given, CustomBackbone | PretrainedEncoder | None):
        model, beliefs = adopt_model(given, data, settings.random_state)
        (truth,) = encode_corpus(data.corpus, pool)
        return model, LabelledRows(truth, (beliefs,), data.targets, data.weights)
    if isinstance(given, PretrainedEncoder):
        head = kept_head(given, target, settings.text.head_labels)
    parts, frozen = _parts(data, settings, given, bool(head), vectors), {}
    if isinstance(given, PretrainedEncoder) and "centre" in parts[0][1]:
        frozen = given.weights
    truth, *inputs = encode_corpus(data.corpus, pool, _joined(parts, target, frozen).read)
    if frozen and not head:
        parts[0][1].update(standardiser(inputs[0][data.sample]))

    reads_atoms = settings.backbone.reads == "atoms" and not isinstance(given, CustomBackbone)
    if not parts or (reads_atoms and pool.tabular.any()):
        part, own = table_part(pool, settings.backbone, truth[data.sample], not target.classes)
        # Trees cannot follow a network that goes on learning with the generator.
        stays_frozen = settings.generator.objective == "cost"
        has_trees = (
            settings.backbone.trees and target.outputs <= MOST_TREE_CLASSES and input_chains(pool)
        )
        if has_trees and stays_frozen and not parts:
            ranks = no_ranks(ranked_columns(pool, data), part.atoms)
            weights = prefixed(
                "forest", empty_forest(settings.backbone.trees, target.outputs) | ranks
            )
        parts.append((part, own))
        inputs.append(part.read(data.sampled, truth))

    network = _joined(parts, target, frozen)
    if head:
        # The other parts start with zero weights, so the logits start as the classifier's own. It predicts
        # an amount itself, and not its logarithm.
        kernel = np.pad(head["kernel"], [(0, network.width - len(head["kernel"])), (0, 0)])
        weights |= {"head/kernel": kernel, "head/bias": head["bias"]}
        network = replace(network, deviance=SQUARED_ERROR)
    else:
        base = target.mean_outcome(data.targets, data.weights) + bool(target.classes) / len(truth)
        weights["head/bias"] = target.link(base).astype(np.float32)
    return network.with_weights(weights), LabelledRows(
        truth, (*inputs,), data.targets, data.weights
    )
