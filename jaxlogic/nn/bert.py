"""The BERT and RoBERTa encoder. The two differ only in how positions are numbered."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from jaxlogic.nn.blueprint import dropout, fold

ACTIVATIONS: dict[str, Any] = {
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_new": functools.partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
}


@dataclass(frozen=True)
class LayerShape:
    """The shape of a `TransformerLayer`."""

    width: int
    heads: int
    inner: int
    activation: str = "gelu"
    epsilon: float = 1e-12
    dropout: float = 0.0


class TransformerLayer(nnx.Module):
    """Self-attention and a feed-forward block, each followed by its residual and layer norm."""

    def __init__(self, shape: LayerShape, rngs: nnx.Rngs) -> None:
        self.shape, width = shape, shape.width
        self.query, self.key, self.value, self.merge = (
            nnx.Linear(width, width, rngs=rngs) for _ in range(4)
        )
        self.widen = nnx.Linear(width, shape.inner, rngs=rngs)
        self.narrow = nnx.Linear(shape.inner, width, rngs=rngs)
        self.attention_norm = layer_norm(shape, rngs)
        self.output_norm = layer_norm(shape, rngs)

    def __call__(self, x: jax.Array, visible: jax.Array, key: jax.Array | None) -> jax.Array:
        """Maps `[..., tokens, width]` to the same; only `visible` tokens are attended to."""
        shape = self.shape
        query, keys, values = (
            project(x).reshape(*x.shape[:-1], shape.heads, -1)
            for project in (self.query, self.key, self.value)
        )
        scores = jnp.einsum("...qhd,...khd->...hqk", query, keys).astype(jnp.float32)
        # Finite, so that a row of padding alone gives numbers and not NaN.
        scores = jnp.where(visible[..., None, None, :], scores * query.shape[-1] ** -0.5, -1e30)
        mixed = jnp.einsum("...hqk,...khd->...qhd", jax.nn.softmax(scores).astype(x.dtype), values)
        x = self.attention_norm(
            x + dropout(fold(key, 0), self.merge(mixed.reshape(x.shape)), shape.dropout)
        )
        inner = ACTIVATIONS[shape.activation](self.widen(x))
        return self.output_norm(x + dropout(fold(key, 1), self.narrow(inner), shape.dropout))


def layer_norm(shape: LayerShape, rngs: nnx.Rngs) -> nnx.LayerNorm:
    """Layer norm with the two-pass variance, as PyTorch computes it."""
    return nnx.LayerNorm(shape.width, epsilon=shape.epsilon, use_fast_variance=False, rngs=rngs)


class TransformerStack(nnx.Module):
    """Layers with stacked weights, run under `scan`: compile time does not grow with depth."""

    def __init__(self, shape: LayerShape, depth: int, rngs: nnx.Rngs) -> None:
        self.depth = depth
        keys = jax.random.split(rngs.params(), depth)
        self.layers = nnx.vmap(lambda key: TransformerLayer(shape, nnx.Rngs(key)))(keys)

    def __call__(self, x: jax.Array, visible: jax.Array, key: jax.Array | None) -> jax.Array:
        graph, stacked = nnx.split(self.layers)

        def apply(x: jax.Array, layer: Any) -> tuple[jax.Array, None]:
            number, state = layer
            state = jax.tree.map(lambda weight: weight.astype(x.dtype), state)
            return nnx.merge(graph, state)(x, visible, fold(key, number)), None

        return jax.lax.scan(apply, x, (jnp.arange(self.depth), stacked))[0]


class Bert(nnx.Module):
    """Maps token ids to the last layer's vectors."""

    def __init__(self, blueprint: "BertBlueprint", rngs: nnx.Rngs) -> None:
        self.blueprint, width = blueprint, blueprint.layer.width
        self.words = nnx.Embed(blueprint.vocabulary, width, rngs=rngs)
        self.positions = nnx.Embed(blueprint.positions, width, rngs=rngs)
        self.segment = nnx.Param(jnp.zeros(width))  # Every token is in the first segment.
        self.norm = layer_norm(blueprint.layer, rngs)
        self.stack = TransformerStack(blueprint.layer, blueprint.depth, rngs)

    def __call__(
        self,
        ids: jax.Array,
        visible: jax.Array,
        key: jax.Array | None = None,
        dtype: Any = jnp.float32,
    ) -> jax.Array:
        """Encodes `[rows, tokens]` ids, padded on the right, with the layers in `dtype`."""
        first = self.blueprint.first_position
        places = self.positions.embedding[...][first : first + ids.shape[1]]
        x = self.norm(self.words.embedding[...][ids] + (places + self.segment[...][None])[None])
        x = dropout(fold(key, self.blueprint.depth), x, self.blueprint.layer.dropout)
        return self.stack(x.astype(dtype), visible, key).astype(jnp.float32)


@dataclass(frozen=True)
class BertBlueprint:
    """The shape of a `Bert`. RoBERTa's `first_position` is its padding id plus one."""

    layer: LayerShape
    depth: int
    vocabulary: int
    positions: int
    first_position: int

    def build(self, rngs: nnx.Rngs) -> Bert:
        return Bert(self, rngs)
