"""Transformer layers, and the encoder of BERT, DistilBERT and RoBERTa, which are built alike."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Integer, PRNGKeyArray

from jaxlogic.nn.layers import dropout, subkey

# Training on sequences longer than this recomputes each layer's activations to save memory.
_MAX_TOKENS_WITHOUT_REMAT = 128
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_new": partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
}


@dataclass(frozen=True, kw_only=True)
class LayerConfig:
    """The shape of a `TransformerLayer`."""

    width: int
    heads: int
    inner: int
    activation: str = "gelu"
    epsilon: float = 1e-12
    dropout: float = 0.0


class TransformerLayer(nnx.Module):
    """Self-attention and a feed-forward block, each followed by its residual and layer norm."""

    def __init__(self, config: LayerConfig, rngs: nnx.Rngs) -> None:
        self.config, width = config, config.width
        self.query, self.key, self.value, self.merge = (
            nnx.Linear(width, width, rngs=rngs) for _ in range(4)
        )
        self.widen = nnx.Linear(width, config.inner, rngs=rngs)
        self.narrow = nnx.Linear(config.inner, width, rngs=rngs)
        self.attention_norm = layer_norm(config, rngs)
        self.output_norm = layer_norm(config, rngs)

    def __call__(self, x: Array, visible: Array, key: PRNGKeyArray | None) -> Array:
        """Maps `[..., tokens, width]` to the same; only `visible` tokens are attended to."""
        config = self.config
        query, keys, values = (
            project(x).reshape(*x.shape[:-1], config.heads, -1)
            for project in (self.query, self.key, self.value)
        )
        scores = jnp.einsum("...qhd,...khd->...hqk", query, keys).astype(jnp.float32)
        # Mask with a finite value, so that a row that is all padding does not produce NaN.
        scores = jnp.where(visible[..., None, None, :], scores * query.shape[-1] ** -0.5, -1e30)
        mixed = jnp.einsum("...hqk,...khd->...qhd", jax.nn.softmax(scores).astype(x.dtype), values)
        x = self.attention_norm(
            x + dropout(key, 0, self.merge(mixed.reshape(x.shape)), config.dropout)
        )
        inner = ACTIVATIONS[config.activation](self.widen(x))
        return self.output_norm(x + dropout(key, 1, self.narrow(inner), config.dropout))


def layer_norm(config: LayerConfig, rngs: nnx.Rngs) -> nnx.LayerNorm:
    """Layer norm with the two-pass variance, as PyTorch computes it."""
    return nnx.LayerNorm(config.width, epsilon=config.epsilon, use_fast_variance=False, rngs=rngs)


def unpack_ids(packed: Any) -> tuple[Any, Any, Any]:
    """From a `TokenPacker`'s array: the token ids, which of them are real, and their segments."""
    return (abs(packed) - 1).clip(0), packed != 0, (packed < 0).astype(packed.dtype)


class TransformerStack(nnx.Module):
    """Layers with stacked weights, run under `scan`: compile time does not grow with depth."""

    stacked_axes = 1

    def __init__(self, config: LayerConfig, depth: int, rngs: nnx.Rngs) -> None:
        self.depth = depth
        keys = jax.random.split(rngs.params(), depth)
        self.layers = nnx.vmap(lambda key: TransformerLayer(config, nnx.Rngs(key)))(keys)

    def __call__(self, x: Array, visible: Array, key: PRNGKeyArray | None) -> Array:
        graph, stacked = nnx.split(self.layers)

        def apply(x: Array, layer: tuple[Array, nnx.State]) -> tuple[Array, None]:
            number, state = layer
            state = jax.tree.map(lambda weight: weight.astype(x.dtype), state)
            return nnx.merge(graph, state)(x, visible, subkey(key, number)), None

        # In training, each layer is computed again for its gradient. Keeping every layer's attention
        # scores would take most of an accelerator's memory on long texts.
        if key is not None and x.shape[-2] > _MAX_TOKENS_WITHOUT_REMAT:
            apply = jax.checkpoint(apply, prevent_cse=False)
        return jax.lax.scan(apply, x, (jnp.arange(self.depth), stacked))[0]


class BertEncoder(nnx.Module):
    """Maps token ids to the last layer's vectors. `load_encoder` gives one with its weights."""

    param_group = "pretrained"

    def __init__(self, config: "BertConfig", rngs: nnx.Rngs) -> None:
        self.config, width = config, config.layer.width
        self.words = nnx.Embed(config.vocabulary, width, rngs=rngs)
        self.positions = nnx.Embed(config.positions, width, rngs=rngs)
        self.segment = nnx.Param(jnp.zeros(width))
        if config.has_second_segment:
            self.second_segment = nnx.Param(jnp.zeros(width))
        self.norm = layer_norm(config.layer, rngs)
        self.stack = TransformerStack(config.layer, config.depth, rngs)
        if config.pooler:
            self.pooler = nnx.Linear(width, width, rngs=rngs)

    def __call__(
        self,
        ids: Integer[Array, "rows tokens"],
        visible: Bool[Array, "rows tokens"],
        key: PRNGKeyArray | None = None,
        dtype: DTypeLike = jnp.float32,
        segments: Integer[Array, "rows tokens"] | None = None,
    ) -> Float[Array, "rows tokens width"]:
        """Encodes ids that are padded on the right, with the layers in `dtype`.

        `visible` marks the real tokens, and `key` turns dropout on. `segments` is 1 for the second
        text of a pair, like the `token_type_ids` of transformers.
        """
        first = self.config.first_position
        places = self.positions.embedding[...][first : first + ids.shape[1]]
        added = (places + self.segment[...][None])[None]
        if segments is not None and self.config.has_second_segment:
            second = (places + self.second_segment[...][None])[None]
            added = jnp.where(segments[..., None] > 0, second, added)
        x = self.norm(self.words.embedding[...][ids] + added)
        x = dropout(key, self.config.depth, x, self.config.layer.dropout)
        return self.stack(x.astype(dtype), visible, key).astype(jnp.float32)

    def pool(
        self,
        ids: Integer[Array, "rows tokens"],
        visible: Bool[Array, "rows tokens"],
        key: PRNGKeyArray | None = None,
        dtype: DTypeLike = jnp.float32,
        segments: Integer[Array, "rows tokens"] | None = None,
    ) -> Float[Array, "rows width"]:
        """One vector for each text, as the checkpoint was trained to give it: by default, the mean."""
        vectors, config = self(ids, visible, key, dtype, segments), self.config
        if config.pooler:
            return ACTIVATIONS[config.pooler](self.pooler(vectors[:, 0]))
        if config.pooling == "cls":
            return vectors[:, 0]
        if config.pooling == "max":
            return jnp.where(visible[..., None], vectors, vectors[:, :1]).max(axis=1)
        return vectors.sum(axis=1, where=visible[..., None]) / jnp.maximum(
            visible.sum(axis=1, keepdims=True), 1
        )

    def pool_windows(
        self, packed: Integer[Array, "rows tokens"], key: PRNGKeyArray | None, dtype: DTypeLike
    ) -> Float[Array, "rows width"]:
        """`pool` of a `TokenPacker`'s ids, in which a long text's windows stand side by side.

        The vectors of its windows are averaged, each by its number of tokens.
        """
        rows, tokens = packed.shape
        is_one = isinstance(tokens, int) and tokens <= self.config.window
        ids, visible, segments = unpack_ids(
            packed if is_one else packed.reshape(-1, self.config.window)
        )
        pooled = self.pool(ids, visible, key, dtype, segments)
        if is_one:
            return pooled
        sizes = visible.sum(axis=1, dtype=pooled.dtype).reshape(rows, -1, 1)
        shares = sizes / jnp.maximum(sizes.sum(axis=1, keepdims=True), 1)
        return (shares * pooled.reshape(rows, -1, pooled.shape[1])).sum(axis=1)


@dataclass(frozen=True, kw_only=True)
class BertConfig:
    """The shape of a `BertEncoder`. RoBERTa's `first_position` is its padding id plus one.

    `pooling` is `"mean"`, `"cls"` or `"max"`. A classifier has a `pooler` instead: the activation of
    a dense layer on the first token. BERT `has_second_segment`, a vector that marks the second text of
    a pair.
    """

    layer: LayerConfig
    depth: int
    vocabulary: int
    positions: int
    first_position: int
    pooling: str = "mean"
    pooler: str | None = None
    has_second_segment: bool = False

    @property
    def window(self) -> int:
        """The most tokens that it reads at once."""
        return self.positions - self.first_position

    def build(self, rngs: nnx.Rngs) -> BertEncoder:
        return BertEncoder(self, rngs)
