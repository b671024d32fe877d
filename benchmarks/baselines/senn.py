"""SENN (Alvarez-Melis and Jaakkola, 2018): a linear model whose coefficients a network computes.

The concepts are raw: a table's encoded columns, or a text's words, and a constant 1.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.baselines import log_loss_of
from jaxlogic.backbones.neural import BackboneConfig
from jaxlogic.backbones.row_arrays import Inputs
from jaxlogic.nn.layers import unpack_bytes
from jaxlogic.nn.weights import Weights, WeightSpec, assemble, layout
from jaxlogic.runtime import map_rows, take
from jaxlogic.training import Stage
from jaxlogic.training.loop import Runner
from jaxlogic.training.losses import label_loss
from jaxlogic.training.schedule import OptimizerConfig, Schedule, batch_rows, passes

STABILITIES = (0.0, 1e-4, 1e-2, 1.0)


@dataclass(frozen=True)
class Senn:
    """Relevances are a linear map of the backbone's vector.

    Inputs are the backbone's, followed by the concepts: floats, or for text packed word truths.
    """

    backbone: BackboneConfig
    text: bool
    concept_count: int = 0

    @property
    def width(self) -> int:
        """The length of the backbone's vector."""
        return sum(part.width for part in self.backbone.parts)

    @property
    def specs(self) -> dict[str, WeightSpec]:
        """The backbone's weights, and relevances that start at zero."""
        shape = self.concept_count + 1, self.backbone.outputs
        own = {"slopes": WeightSpec((*shape, self.width)), "offsets": WeightSpec(shape)}
        return layout(self.backbone).specs | own

    def concepts(self, inputs: Any) -> jax.Array:
        """`h(x)`, `[rows, concepts]`."""
        raw = unpack_bytes(inputs[-1]).astype(jnp.float32) if self.text else inputs[-1]
        return jnp.pad(raw, [(0, 0), (0, 1)], constant_values=1)

    def contributions(self, weights: Weights, inputs: Any) -> jax.Array:
        """The explanation: `theta_jk(x) h_j(x)`, `[rows, concepts, classes]`."""
        vectors, _ = assemble(self.backbone, weights)(inputs[:-1], None)
        scaled = vectors / self.width**0.5
        relevances = jnp.einsum("mkd,rd->rmk", weights["slopes"], scaled) + weights["offsets"][None]
        return relevances * self.concepts(inputs)[:, :, None]

    def outputs(
        self, weights: Weights, inputs: Any, key: Any = None
    ) -> tuple[jax.Array, jax.Array]:
        """The logits, and each row's instability: the logits' Jacobian with the concepts held."""
        concepts, network = self.concepts(inputs), assemble(self.backbone, weights)
        slopes = jnp.einsum("rm,mkd->rkd", concepts, weights["slopes"]) / self.width**0.5
        if self.text:  # Tokens have no gradient, so the Jacobian is taken at the vector.
            vectors, jacobian = network(inputs[:-1], key)[0], slopes
        else:
            vectors, pull = jax.vjp(lambda x: network((x,), key)[0], inputs[0])
            (jacobian,) = jax.vmap(pull, in_axes=1, out_axes=1)(slopes)
        logits = jnp.einsum("rkd,rd->rk", slopes, vectors) + concepts @ weights["offsets"]
        return logits, jnp.sqrt(jnp.square(jacobian).sum(axis=(1, 2)) + 1e-12)

    def __call__(
        self, weights: Weights, key: jax.Array, batch: Any, stability: Any
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        logits, instability = self.outputs(weights, batch[0], key)
        return label_loss(
            logits, batch[1], 1, self.backbone.deviance
        ) + stability * instability.mean(), {}

    def probabilities(self, weights: Weights, inputs: Inputs) -> np.ndarray:
        """The class probabilities of any number of rows."""
        held = jax.device_put(weights)
        return map_rows(_probabilities, held, inputs, 256, (self,), in_order=True)

    def fit(
        self,
        runner: Runner,
        start: Weights,
        inputs: Inputs,
        targets: np.ndarray,
        held: np.ndarray,
        stability: float,
    ) -> tuple[Weights, float]:
        """Trains end to end. Returns the best epoch's weights, and their loss on the `held` rows."""
        settings = runner.settings
        own = runner.settings.backbone
        rows = np.flatnonzero(~held)
        draw, _ = passes(len(rows), batch_rows(len(rows), own.batch_size, 1), settings.max_steps)

        def validate(params: Weights) -> float:
            return log_loss_of(
                self.probabilities(start | params, take(inputs, held)), targets[held]
            )

        stage = Stage(
            name="SENN",
            objective=dataclasses.replace(
                self, concept_count=inputs[-1].shape[1] * (8 if self.text else 1)
            ),
            weights=start,
            context=np.float32(stability),
            rows=rows,
            batch=lambda rows: take((inputs, targets), rows),
            finish=lambda params: start | params,
            validate=validate,
        )
        decay = settings.text.bag_weight_decay
        optimizer = OptimizerConfig(own.learning_rate, own.weight_decay, term_decay=decay)
        weights = runner.train(
            stage,
            Schedule(
                draw=draw,
                optimizer=optimizer,
                epochs=own.epochs,
            ),
        )
        return weights, validate(weights)


def _probabilities(senn: Senn, weights: Weights, inputs: Any) -> jax.Array:
    return jax.nn.softmax(senn.outputs(weights, inputs)[0])
