"""The Flax NNX networks. Each is built from a frozen configuration: `Network(config, rngs)`."""

from jaxlogic.nn.estimator import ConsequentEstimator, EstimatorConfig
from jaxlogic.nn.generator import Generator, GeneratorConfig
from jaxlogic.nn.layers import AtomEmbedding
from jaxlogic.nn.pretrained import PretrainedEncoder, load_encoder
from jaxlogic.nn.transformer import BertEncoder

__all__ = [
    "AtomEmbedding",
    "BertEncoder",
    "ConsequentEstimator",
    "EstimatorConfig",
    "Generator",
    "GeneratorConfig",
    "PretrainedEncoder",
    "load_encoder",
]
