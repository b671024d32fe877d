"""Converts each kind of backbone to and from its saved form: a kind, JSON values and arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlogic.backbones.bag import BagFeaturizer
from jaxlogic.backbones.columns import ColumnFeaturizer
from jaxlogic.backbones.encoder import FrozenFeaturizer, Tokeniser, TunedFeaturizer
from jaxlogic.backbones.neural import Featurizer
from jaxlogic.backbones.own_network import CustomBackbone, CustomFeaturizer
from jaxlogic.backbones.truths import TruthFeaturizer
from jaxlogic.data.tokens import WordRules
from jaxlogic.nn.backbone_network import PerceptronConfig, TruthConfig, TunedConfig, VectorConfig
from jaxlogic.nn.table_network import RampConfig
from jaxlogic.nn.transformer import BertConfig, LayerConfig
from jaxlogic.nn.weights import Weights, prefixed, under

Facts = dict[str, Any]
_RAMP_KEYS = (
    "atoms",
    "singles",
    "chains",
    "ramps",
    "width",
    "depth",
    "dropout",
    "has_trend",
    "is_padded",
)


def word_rules_of(facts: Mapping[str, Any]) -> WordRules:
    """The rules whose fields are among these facts."""
    return WordRules._make(facts[name] for name in WordRules._fields)


def _describe_layers(config: PerceptronConfig) -> Facts:
    return {"width": config.width, "depth": config.depth, "dropout": config.dropout}


def _layers(inputs: int, facts: Mapping[str, Any]) -> PerceptronConfig:
    return PerceptronConfig(
        inputs=inputs, width=facts["width"], depth=facts["depth"], dropout=facts["dropout"]
    )


def _describe_encoder(
    tokeniser: Tokeniser, config: BertConfig, more: Facts
) -> tuple[Facts, Weights]:
    layer = config.layer
    encoder = {
        "layer": {
            "width": layer.width,
            "heads": layer.heads,
            "inner": layer.inner,
            "activation": layer.activation,
            "epsilon": layer.epsilon,
            "dropout": layer.dropout,
        },
        "depth": config.depth,
        "vocabulary": config.vocabulary,
        "positions": config.positions,
        "first_position": config.first_position,
        "pooling": config.pooling,
        "pooler": config.pooler,
        "has_second_segment": config.has_second_segment,
    }
    facts = {
        "columns": tokeniser.columns,
        "max_tokens": tokeniser.max_tokens,
        "pair_template": tokeniser.pair_template,
        "has_windows": tokeniser.has_windows,
        "blueprint": {"encoder": encoder, **more},
    }
    return facts, {"tokeniser": np.frombuffer(tokeniser.definition.encode(), np.uint8)}


def _encoder(facts: Mapping[str, Any], arrays: Weights) -> tuple[Tokeniser, BertConfig]:
    encoder = facts["blueprint"]["encoder"]
    layer = encoder["layer"]
    config = BertConfig(
        layer=LayerConfig(
            width=layer["width"],
            heads=layer["heads"],
            inner=layer["inner"],
            activation=layer["activation"],
            epsilon=layer["epsilon"],
            dropout=layer["dropout"],
        ),
        depth=encoder["depth"],
        vocabulary=encoder["vocabulary"],
        positions=encoder["positions"],
        first_position=encoder["first_position"],
        pooling=encoder["pooling"],
        pooler=encoder["pooler"],
        has_second_segment=encoder["has_second_segment"],
    )
    definition = arrays["tokeniser"].tobytes().decode()
    columns, pair_template = tuple(facts["columns"]), facts["pair_template"]
    return Tokeniser(
        columns, definition, facts["max_tokens"], pair_template, facts["has_windows"]
    ), config


def describe_featurizer(part: Featurizer) -> tuple[str, Facts, Weights]:
    """Returns a featurizer's saved form: its kind, its JSON configuration and its arrays."""
    match part:
        case TruthFeaturizer(TruthConfig(body=body)):
            return "table", {"atoms": part.atoms, **_describe_layers(body)}, {}
        case TruthFeaturizer(RampConfig() as config):
            return "ramps", {key: getattr(config, key) for key in _RAMP_KEYS}, {}
        case ColumnFeaturizer():
            layers = {"inputs": part.config.inputs, **_describe_layers(part.config)}
            return (
                "columns",
                {"numbers": part.numbers, "categories": part.categories, "blueprint": layers},
                {},
            )
        case BagFeaturizer():
            facts = {
                "columns": part.columns,
                "vocabulary": part.vocabulary,
                "slots": part.slots,
                "width": part.width,
                "dropout": part.dropout,
                "outputs": part.outputs,
                "buckets": part.buckets,
                **part.word_rules._asdict(),
            }
            used = np.array(part.used_buckets, np.int32)
            return "bag", facts, {"used_buckets": used} if len(used) else {}
        case FrozenFeaturizer():
            head = {
                "width": part.config.width,
                "dropout": part.config.dropout,
                "depth": part.config.depth,
            }
            facts, arrays = _describe_encoder(part.tokeniser, part.encoder, head)
            return "frozen", facts, arrays | prefixed("encoder", part.weights)
        case TunedFeaturizer():
            facts, arrays = _describe_encoder(
                part.tokeniser, part.config.encoder, {"precision": part.config.precision}
            )
            return "tuned", facts, arrays
        case CustomFeaturizer():
            return "custom", {"name": part.code.name, "width": part.width}, {}
    raise TypeError(f"{type(part).__name__} has no saved form.")


def rebuild_featurizer(
    kind: str, facts: Mapping[str, Any], arrays: Weights, code: object, precision: str
) -> Featurizer:
    """Undoes `describe_featurizer`. `precision` is that in which an encoder predicts."""
    shape = facts.get("blueprint", {})
    match kind:
        case "table":
            return TruthFeaturizer(TruthConfig(body=_layers(facts["atoms"], facts)))
        case "ramps":
            return TruthFeaturizer(
                RampConfig(**{key: facts[key] for key in _RAMP_KEYS if key in facts})
            )
        case "columns":
            return ColumnFeaturizer(
                numbers=tuple(map(tuple, facts["numbers"])),
                categories=tuple((name, tuple(labels)) for name, labels in facts["categories"]),
                config=_layers(shape["inputs"], shape),
            )
        case "bag":
            return BagFeaturizer(
                columns=tuple(facts["columns"]),
                vocabulary=tuple(facts["vocabulary"]),
                slots=facts["slots"],
                width=facts["width"],
                dropout=facts["dropout"],
                outputs=facts["outputs"],
                word_rules=word_rules_of(facts),
                buckets=facts["buckets"],
                used_buckets=tuple(arrays["used_buckets"].tolist()) if facts["buckets"] else (),
            )
        case "frozen":
            tokeniser, encoder = _encoder(facts, arrays)
            head = VectorConfig(
                inputs=encoder.layer.width,
                width=shape["width"],
                dropout=shape["dropout"],
                depth=shape["depth"],
            )
            return FrozenFeaturizer(tokeniser, encoder, under("encoder", arrays), precision, head)
        case "tuned":
            tokeniser, encoder = _encoder(facts, arrays)
            config = TunedConfig(
                encoder=encoder, precision=shape["precision"], prediction_precision=precision
            )
            return TunedFeaturizer(tokeniser, config)
        case "custom" if isinstance(code, CustomBackbone):
            return CustomFeaturizer(code, facts["width"])
    raise ValueError(f"no backbone is of the kind {kind!r}")
