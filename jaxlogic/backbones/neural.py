"""The backbones that are Flax networks: featurizers, and the weights of the network on them."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Protocol, Self

import jax
import numpy as np
from jaxtyping import Array, PyTree

from jaxlogic.backbones.encoder import FrozenFeaturizer, TunedFeaturizer, encode, map_by_length
from jaxlogic.backbones.protocol import Inputs
from jaxlogic.backbones.truths import TruthFeaturizer
from jaxlogic.data.table import Table
from jaxlogic.deviances import SQUARED_ERROR, Deviance
from jaxlogic.nn.backbone_network import BackboneConfig, PartConfig
from jaxlogic.nn.layers import to_belief
from jaxlogic.nn.weights import Weights, assemble
from jaxlogic.runtime.blocks import block_rows, map_rows
from jaxlogic.runtime.programs import on_cpu

_SERVED_TOKENS = 256  # A single text is padded to a step of about this many tokens.


class Featurizer(Protocol):
    """Turns rows into the array that one part of the network reads."""

    @property
    def config(self) -> PartConfig: ...

    def __call__(self, table: Table, truth: np.ndarray) -> np.ndarray: ...


def forward_pass(
    config: BackboneConfig, weights: Weights, inputs: tuple[Array, ...]
) -> tuple[Array, Array]:
    """Returns `z` and the belief for a block of rows, without dropout."""
    z, logits = assemble(config, weights)(inputs, None)
    return z, to_belief(logits, config.deviance)


@dataclass(frozen=True)
class NeuralBackbone:
    """A `Backbone` of one or more parts under a linear head. A `TruthFeaturizer` comes last."""

    featurizers: tuple[Featurizer, ...]
    outputs: int
    weights: Weights
    deviance: Deviance = SQUARED_ERROR

    @functools.cached_property
    def config(self) -> BackboneConfig:
        """The shape of the network."""
        parts = tuple(f.config for f in self.featurizers)
        blocks = len(self.weights.get("forest/splits", ()))
        ranked = None
        if "forest/ranks" in self.weights:
            atoms, columns = self.weights["forest/ranks"].shape
            ranked = atoms, columns, self.weights["forest/sets"].shape[1]
        return BackboneConfig(
            parts=parts,
            outputs=self.outputs,
            tree_blocks=blocks,
            ranked=ranked,
            deviance=self.deviance,
        )

    @property
    def width(self) -> int:
        return self.config.width

    @property
    def reads_truth_alone(self) -> bool:
        return all(isinstance(featurizer, TruthFeaturizer) for featurizer in self.featurizers)

    @property
    def linear_bags(self) -> list[int]:
        """The parts that are bags of words with a linear model beside them."""
        return [
            at
            for at in range(len(self.featurizers))
            if f"parts/{at}/slopes" in self.weights and f"parts/{at}/rarity" in self.weights
        ]

    @property
    def is_given(self) -> bool:
        """Whether it is a pretrained classifier with its original head, which is not trained."""
        first, *others = self.featurizers
        return isinstance(first, FrozenFeaturizer) and not first.config.depth and not others

    @property
    def fine_tunes(self) -> bool:
        """Whether the first part is an encoder that learns, and so reads padded token ids."""
        return isinstance(self.featurizers[0], TunedFeaturizer)

    @property
    def window(self) -> int:
        """The most tokens that its fine-tuned encoder reads at once."""
        first = self.featurizers[0]
        assert isinstance(first, TunedFeaturizer)
        return first.config.encoder.window

    @functools.cached_property
    def weights_on_device(self) -> Weights:
        """The weights, which are copied to the device once."""
        return jax.device_put(self.weights)

    def with_weights(self, changed: Weights) -> Self:
        """The backbone with some of its weights replaced."""
        return dataclasses.replace(self, weights=self.weights | jax.device_get(changed))

    def blended(self, factor: float, second_model: Weights) -> Self:
        """The backbone whose network's logits are `factor` times as large, plus a second model's."""
        head = {
            name: np.float32(factor) * self.weights[name]
            for name in ("head/kernel", "head/bias", f"parts/{len(self.featurizers) - 1}/signs")
            if name in self.weights
        }
        return self.with_weights(head | second_model)

    def featurize(self, table: Table, truth: np.ndarray) -> Inputs:
        return tuple(featurizer(table, truth) for featurizer in self.featurizers)

    def run(self, inputs: Inputs, changed: Weights | None = None) -> tuple[np.ndarray, np.ndarray]:
        """As in `Backbone`. The `changed` weights may be on the device, and then stay there."""
        weights = (
            self.weights_on_device | jax.device_put(changed) if changed else self.weights_on_device
        )
        if self.fine_tunes:
            return map_by_length(forward_pass, (self.config,), (weights,), inputs, self.window)
        step = 16 if on_cpu() else block_rows()
        return map_rows(forward_pass, (self.config,), (weights,), inputs, step)

    def without(self, atoms: np.ndarray) -> Self:
        last = self.featurizers[-1]
        name = f"parts/{len(self.featurizers) - 1}/reads"
        if not isinstance(last, TruthFeaturizer):
            return self
        return self.with_weights({name: self.weights[name] * ~atoms[: last.atoms]})

    @property
    def reads_windows(self) -> bool:
        """Whether its first served input is token ids, which may have any number of windows."""
        first = self.featurizers[0]
        return isinstance(first, FrozenFeaturizer | TunedFeaturizer) and first.tokeniser.has_windows

    @property
    def served_rows(self) -> int | None:
        first = self.featurizers[0]
        if not isinstance(first, FrozenFeaturizer | TunedFeaturizer):
            return None
        return max(_SERVED_TOKENS // first.tokeniser.max_tokens, 1)

    def served_inputs(self, table: Table, truth: np.ndarray) -> Inputs:
        return tuple(
            part.tokeniser(table) if isinstance(part, FrozenFeaturizer) else part(table, truth)
            for part in self.featurizers
            if not isinstance(part, TruthFeaturizer)
        )

    def served_weights(self) -> PyTree:
        frozen = [f.weights if isinstance(f, FrozenFeaturizer) else None for f in self.featurizers]
        return self.weights, frozen

    def serve(
        self, weights: PyTree, truth: Array, inputs: tuple[Array, ...]
    ) -> tuple[Array, Array]:
        (network, frozen), features = weights, list(inputs)
        for at, part in enumerate(self.featurizers):
            if isinstance(part, FrozenFeaturizer):
                features[at] = encode(part.encoder, part.precision, frozen[at], (inputs[at],))
            elif isinstance(part, TruthFeaturizer):
                features.append(part.select(truth))
        return forward_pass(self.config, network, tuple(features))
