"""The optimiser of `fit`: AdamW, with a rate and a decay for each kind of parameter."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from jaxlogic.nn.weights import Weights, WeightSpec

WARMUP_STEPS = 10


class OptimizerConfig(NamedTuple):
    """The optimiser's hyperparameters. They are traced, so changing one does not recompile.

    Attributes:
        learning_rate: The peak learning rate, before any decay.
        weight_decay: AdamW's weight decay. It applies only to matrices.
        decay_steps: The steps over which the rate falls to zero along a cosine.
        memory: The decay of the exponential moving average of the weights; 0 turns averaging off.
        pretrained_share: A pretrained encoder's learning rate, as a fraction of `learning_rate`.
        term_decay: Further weight decay for a bag of words, which overfits far sooner.
    """

    learning_rate: float
    weight_decay: float = 0.0
    decay_steps: float = np.inf
    memory: float = 0.0
    pretrained_share: float = 1.0
    term_decay: float = 0.0


def make_optimizer(
    config: OptimizerConfig, specs: Mapping[str, WeightSpec], accumulate: int = 1
) -> optax.GradientTransformation:
    """The optimiser for weights of these kinds. It updates once in `accumulate` steps."""
    fade = optax.cosine_decay_schedule(1.0, 1)
    warm_up = optax.linear_schedule(0, 1, WARMUP_STEPS)

    def adamw(share: float, decay: float) -> optax.GradientTransformation:
        def rate(step: ArrayLike) -> ArrayLike:
            done = jnp.asarray(step)
            return (
                share * config.learning_rate * fade(done / config.decay_steps) * warm_up(done + 1)
            )

        return optax.adamw(rate, weight_decay=decay)

    # Small arrays are updated as one vector, which compiles several times faster.
    kinds = {
        "dense matrix": optax.flatten(adamw(1.0, config.weight_decay)),
        "dense vector": optax.flatten(adamw(1.0, 0.0)),
        "pretrained matrix": adamw(config.pretrained_share, config.weight_decay),
        "pretrained vector": adamw(config.pretrained_share, 0.0),
        "terms matrix": adamw(1.0, config.weight_decay + config.term_decay),
    }
    labels = {
        name: f"{spec.group} {'matrix' if len(spec.shape) > 1 else 'vector'}"
        for name, spec in specs.items()
        if spec.group
    }
    optimizer = optax.partition({kind: kinds[kind] for kind in sorted({*labels.values()})}, labels)
    if accumulate > 1:
        optimizer = optax.MultiSteps(optimizer, accumulate).gradient_transformation()

    def init(params: Weights) -> optax.OptState:
        # The initial state is all zeros. Creating it in NumPy avoids one compilation for each
        # array.
        shapes = jax.eval_shape(optimizer.init, params)
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)

    return optax.GradientTransformation(init, optimizer.update)
