"""The backbones that are Flax networks: one part for each kind of input, and a head on their vectors.

A part is a frozen dataclass. Its `read` turns rows into an array, and its `build` makes the module that maps
that array to a vector. Parts compare by their shapes alone, so that fits share their compiled programs.
"""

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxlogic.backbones.bag import BagNetwork, BagPart
from jaxlogic.backbones.encoder import EncoderPart, frozen_vectors, map_by_length, pooled
from jaxlogic.backbones.own_network import CustomPart
from jaxlogic.backbones.row_arrays import Inputs
from jaxlogic.backbones.table import ColumnsPart, TableNetwork, TablePart
from jaxlogic.backbones.trees import Forest
from jaxlogic.data.inputs import InputRows, loaded
from jaxlogic.data.table import Table
from jaxlogic.deviances import Deviance
from jaxlogic.errors import InputError
from jaxlogic.nn.layers import subkey, to_belief
from jaxlogic.nn.weights import Weights, assemble, under
from jaxlogic.runtime import Work, block_rows, concatenate, map_rows, on_cpu

Part = TablePart | ColumnsPart | BagPart | EncoderPart | CustomPart
_SMALL_ROW_VALUES = 2048


def _step_rows() -> int:
    return 16 if on_cpu() else block_rows()


@dataclass(frozen=True, kw_only=True)
class BackboneConfig:
    """The shape of a `BackboneNetwork`.

    Attributes:
        parts: An encoder comes first, and a `TablePart` last.
        outputs: The classes; 1 in regression.
        deviance: The loss of a numeric target.
        forest: The shapes of the arrays of any boosted trees.
    """

    parts: tuple[Part, ...]
    outputs: int
    deviance: Deviance
    forest: tuple[tuple[str, tuple[int, ...]], ...]

    def build(self, rngs: nnx.Rngs) -> "BackboneNetwork":
        return BackboneNetwork(self, rngs)


class BackboneNetwork(nnx.Module):
    """Maps inputs to the vector `z`, and `z` to class logits, a standardised target or its logarithm."""

    def __init__(self, config: BackboneConfig, rngs: nnx.Rngs) -> None:
        first = config.parts[0]
        self.custom = first.code if isinstance(first, CustomPart) else None
        self.parts = nnx.List([part.build(rngs) for part in config.parts])
        self.head = nnx.Linear(sum(part.width for part in config.parts), config.outputs, rngs=rngs)
        self.forest = Forest(config.forest, config.outputs) if config.forest else None

    def __call__(
        self, inputs: tuple[Array, ...], key: PRNGKeyArray | None
    ) -> tuple[Float[Array, "rows width"], Float[Array, "rows outputs"]]:
        if self.custom:
            vectors = [self.custom.run(self.parts[0], inputs[0], subkey(key, 0))]
        else:
            vectors = [part(inputs[at], subkey(key, at)) for at, part in enumerate(self.parts)]
        z = jnp.concatenate(vectors, axis=-1)
        logits = self.head(z)
        # In training, which has a key, the trees and the linear model are left out.
        for part, own in zip(self.parts, inputs, strict=True):
            if isinstance(part, TableNetwork) and part.config.has_trend:
                logits = logits.at[:, -1].add(part.trend(own))
            if isinstance(part, TableNetwork) and self.forest is not None and key is None:
                logits += self.forest(part.imputed_truths(own))
            if isinstance(part, BagNetwork) and part.slopes is not None and key is None:
                logits += part.linear(own)
        return z, logits


def forward_pass(
    config: BackboneConfig, weights: Weights, inputs: tuple[Array, ...]
) -> tuple[Array, Array]:
    """Returns `z` and the belief for a block of rows, without dropout."""
    z, logits = assemble(config, weights)(inputs, None)
    return z, to_belief(logits, config.deviance)


@dataclass(frozen=True)
class NeuralBackbone:
    """Maps rows to a vector `z` and a belief: class probabilities, or a standardised target.

    Attributes:
        parts: As in `BackboneConfig`.
        outputs: The length of a belief.
        deviance: The loss of a numeric target.
        weights: Until the network is trained, only those that are not initialised at random.
        frozen: The weights of a frozen encoder.
    """

    parts: tuple[Part, ...]
    outputs: int
    deviance: Deviance
    weights: Weights
    frozen: Weights

    @cached_property
    def config(self) -> BackboneConfig:
        """The shape of the network."""
        forest = sorted(
            (name, array.shape) for name, array in under("forest", self.weights).items()
        )
        return BackboneConfig(
            parts=self.parts, outputs=self.outputs, deviance=self.deviance, forest=tuple(forest)
        )

    @property
    def width(self) -> int:
        """The length of `z`."""
        return sum(part.width for part in self.parts)

    @property
    def reads_truth_alone(self) -> bool:
        """Whether the atoms' truths are all that it needs, so that it can run on stored rows."""
        return isinstance(self.parts[0], TablePart)

    @property
    def linear_bags(self) -> list[int]:
        """The parts that are bags of words with a linear model beside them."""
        return [
            at for at, part in enumerate(self.parts) if isinstance(part, BagPart) and part.outputs
        ]

    @property
    def encoder(self) -> EncoderPart | None:
        """The part that is a pretrained encoder, if there is one."""
        return self.parts[0] if isinstance(self.parts[0], EncoderPart) else None

    @property
    def is_given(self) -> bool:
        """Whether it is a pretrained classifier with its original head, which is not trained."""
        return bool(
            self.frozen and self.encoder and not self.encoder.depth and len(self.parts) == 1
        )

    @property
    def tuned_window(self) -> int:
        """The most tokens that its fine-tuned encoder reads at once; 0 if it has none."""
        return self.encoder.encoder.window if self.encoder and not self.frozen else 0

    @cached_property
    def arrays(self) -> tuple[Weights, Weights]:
        """`weights` and `frozen`, which are copied to the device once."""
        return jax.device_put((self.weights, self.frozen))

    @cached_property
    def _frozen_identity(self) -> bytes:
        assert self.encoder is not None
        digest = hashlib.sha256(
            repr((self.encoder.encoder, self.encoder.prediction_precision)).encode()
        )
        for name in sorted(self.frozen):
            digest.update(np.ascontiguousarray(self.frozen[name]).data)
        return digest.digest()

    def with_weights(self, changed: Weights) -> Self:
        """The backbone with some of its weights replaced."""
        return replace(self, weights=self.weights | jax.device_get(changed))

    def blended(self, factor: float, second_model: Weights) -> Self:
        """The backbone whose network's logits are `factor` times as large, plus a second model's."""
        head = {
            name: np.float32(factor) * self.weights[name]
            for name in ("head/kernel", "head/bias", f"parts/{len(self.parts) - 1}/signs")
            if name in self.weights
        }
        return self.with_weights(head | second_model)

    def without(self, atoms: np.ndarray) -> Self:
        """The backbone that no longer reads the truths of the marked atoms."""
        last, name = self.parts[-1], f"parts/{len(self.parts) - 1}/reads"
        if not isinstance(last, TablePart):
            return self
        return self.with_weights({name: self.weights[name] * ~atoms[: last.atoms]})

    def read(self, table: Table, truth: np.ndarray) -> Inputs:
        """The network's inputs for these rows, given their packed truths."""
        return tuple(
            frozen_vectors(part, self.arrays[1], self._frozen_identity, table)
            if isinstance(part, EncoderPart) and part.is_frozen
            else part.read(table, truth)
            for part in self.parts
        )

    def run(self, inputs: Inputs, changed: Weights | None = None) -> tuple[np.ndarray, np.ndarray]:
        """`z` and the belief of each row, with any `changed` weights. No row's result depends on another."""
        weights = self.arrays[0] | jax.device_put(changed) if changed else self.arrays[0]
        if self.tuned_window:
            return map_by_length(forward_pass, weights, inputs, self.tuned_window, (self.config,))
        if not isinstance(part := self.parts[0], CustomPart):
            return map_rows(forward_pass, weights, inputs, _step_rows(), (self.config,))
        batches = inputs[0].batches() if isinstance(inputs[0], InputRows) else inputs
        z, beliefs = concatenate([self._run_custom(weights, batch) for batch in batches])
        if not np.isfinite(beliefs).all():
            raise InputError(
                f"The backbone {part.code.name!r} gave NaN or infinity. Check the inputs, and how it "
                "treats them."
            )
        return z, beliefs

    def _run_custom(self, weights: Weights, batch: PyTree) -> tuple[np.ndarray, np.ndarray]:
        """Rows as large as images take smaller steps, so that a single one is not padded to many."""
        values = sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(batch))
        step = min(max(_step_rows() * _SMALL_ROW_VALUES // max(values, 1), 1), _step_rows())
        work: Work = "usual" if values <= _SMALL_ROW_VALUES else "large"
        return map_rows(forward_pass, weights, (batch,), step, (self.config,), work=work)

    def traced_inputs(self, table: Table, truth: np.ndarray) -> Inputs:
        """What `trace` must be given, besides the truths."""
        parts = (part for part in self.parts if not isinstance(part, TablePart))
        return loaded(tuple(part.read(table, truth) for part in parts))

    def trace(self, arrays: PyTree, truth: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        """`read` and `run` under `jit`, from `arrays`, the packed truths and `traced_inputs`."""
        first, last = self.encoder, self.parts[-1]
        if first and first.is_frozen:
            inputs = (
                pooled(first.encoder, first.prediction_precision, arrays[1], inputs[:1]),
                *inputs[1:],
            )
        if isinstance(last, TablePart):
            inputs = *inputs, last.read(Table.empty(), truth)
        return forward_pass(self.config, arrays[0], inputs)
