"""The Flax NNX networks. All but `RuleHead` are built from a configuration: `Network(config, rngs)`."""

from jaxlogic.nn.estimator import ConsequentEstimator, EstimatorConfig
from jaxlogic.nn.generator import Generator, GeneratorConfig
from jaxlogic.nn.head import RuleHead
from jaxlogic.nn.layers import AtomEmbedding
from jaxlogic.nn.likelihood import DrawnRule
from jaxlogic.nn.pretrained import PretrainedEncoder, load_encoder
from jaxlogic.nn.transformer import BertEncoder

__all__ = [
    "AtomEmbedding",
    "BertEncoder",
    "ConsequentEstimator",
    "DrawnRule",
    "EstimatorConfig",
    "Generator",
    "GeneratorConfig",
    "PretrainedEncoder",
    "RuleHead",
    "load_encoder",
]
