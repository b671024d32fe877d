"""The recursive generator: it reads one input and scores the atoms, one step at a time."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from jaxlogic.nn.bert import LayerShape, TransformerStack
from jaxlogic.nn.blueprint import Constant
from jaxlogic.nn.embedding import AtomEmbedding


class GruMemory(nnx.Module):
    """Keeps the rule so far in a GRU's state."""

    def __init__(self, blueprint: "GeneratorBlueprint", rngs: nnx.Rngs) -> None:
        self.cell = nnx.GRUCell(blueprint.width, blueprint.width, rngs=rngs)

    def start(self, hidden: jax.Array) -> Any:
        return hidden

    def __call__(self, hidden: Any, token: jax.Array) -> tuple[Any, jax.Array]:
        return self.cell(hidden, token)


class AttentionMemory(nnx.Module):
    """Keeps the rule so far as tokens, and encodes them anew with a Transformer at each step."""

    def __init__(self, blueprint: "GeneratorBlueprint", rngs: nnx.Rngs) -> None:
        width = blueprint.width
        self.places = nnx.Embed(blueprint.length + 1, width, rngs=rngs)
        shape = LayerShape(width, blueprint.heads, 2 * width, epsilon=1e-5)
        self.stack = TransformerStack(shape, blueprint.depth, rngs)

    def start(self, hidden: jax.Array) -> Any:
        return self.places.embedding[...].at[0].add(hidden), jnp.ones((), jnp.int32)

    def __call__(self, state: Any, token: jax.Array) -> tuple[Any, jax.Array]:
        tokens, filled = state
        tokens = tokens.at[filled].add(token)
        encoded = self.stack(tokens, jnp.arange(len(tokens)) <= filled, None)
        return (tokens, filled + 1), encoded[filled]


class Generator(nnx.Module):
    """`h_i = Encoder([z; o_1; ...; o_(i-1)])`; atom `o` has the logit `h_i . embedding(o)`.

    The methods take one row. Callers `vmap` them.
    """

    def __init__(self, blueprint: "GeneratorBlueprint", rngs: nnx.Rngs) -> None:
        self.blueprint, width = blueprint, blueprint.width
        inputs = blueprint.inputs + blueprint.hints * (2 * blueprint.outputs + width)
        self.embed = AtomEmbedding(blueprint.atoms, blueprint.features, width, rngs)
        self.centre = Constant(jnp.zeros(blueprint.inputs))
        self.stretch = Constant(jnp.ones(blueprint.inputs))
        self.read = nnx.Linear(inputs, 2 * width, rngs=rngs)
        self.open = nnx.Linear(2 * width, 2 * width, rngs=rngs)
        self.memory = (GruMemory if blueprint.kind == "gru" else AttentionMemory)(blueprint, rngs)
        self.query = nnx.Linear(width, width, rngs=rngs)

    def start(self, z: jax.Array, belief: jax.Array, present: jax.Array) -> tuple[Any, jax.Array]:
        """The first state and input. `present` is the mean embedding of the row's candidates."""
        sharp = belief if belief.size == 1 else jnp.log(jnp.maximum(belief, 1e-4)) / 2
        scaled = (z - self.centre[...]) * self.stretch[...]
        hints = [4 * belief, sharp, present] if self.blueprint.hints else []
        read = jax.nn.gelu(self.read(jnp.concatenate([scaled, *hints])))
        hidden, context = jnp.split(self.open(read), 2)
        return (self.memory.start(jnp.tanh(hidden)), context), jnp.zeros_like(hidden)

    def step(self, state: Any, previous: jax.Array) -> tuple[Any, jax.Array]:
        """Reads the last atom's embedding, and returns the next state and `h`."""
        memory, context = state
        memory, hidden = self.memory(memory, previous + context)
        return (memory, context), self.query(hidden)


@dataclass(frozen=True)
class GeneratorBlueprint:
    """The shape of a `Generator`. The fields from `width` on are its settings of the same name."""

    atoms: int
    features: int
    inputs: int
    outputs: int
    length: int
    width: int
    kind: str
    depth: int
    heads: int
    hints: bool
    allow_empty: bool

    def build(self, rngs: nnx.Rngs) -> Generator:
        return Generator(self, rngs)
