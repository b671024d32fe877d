"""The recursive generator: it reads one input and scores the atoms, one step at a time."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from jaxlogic.nn.blueprint import Constant
from jaxlogic.nn.embedding import AtomEmbedding


class Generator(nnx.Module):
    """`h_i = Encoder([z; o_1; ...; o_(i-1)])`; atom `o` has the logit `h_i . embedding(o)`.

    The methods take one row. Callers `vmap` them.
    """

    def __init__(self, blueprint: "GeneratorBlueprint", rngs: nnx.Rngs) -> None:
        width, inputs = blueprint.width, blueprint.inputs + 2 * blueprint.outputs
        self.embed = AtomEmbedding(blueprint.atoms, blueprint.features, width, rngs)
        self.centre = Constant(jnp.zeros(blueprint.inputs))
        self.stretch = Constant(jnp.ones(blueprint.inputs))
        self.read = nnx.Linear(inputs + width, 2 * width, rngs=rngs)
        self.open = nnx.Linear(2 * width, 2 * width, rngs=rngs)
        self.cell = nnx.GRUCell(width, width, rngs=rngs)
        self.query = nnx.Linear(width, width, rngs=rngs)

    def start(self, z: jax.Array, belief: jax.Array, present: jax.Array) -> tuple[Any, jax.Array]:
        """The first state and input. `present` is the mean embedding of the row's candidates."""
        sharp = belief if belief.size == 1 else jnp.log(jnp.maximum(belief, 1e-4)) / 2
        scaled = (z - self.centre[...]) * self.stretch[...]
        read = jax.nn.gelu(self.read(jnp.concatenate([scaled, 4 * belief, sharp, present])))
        hidden, context = jnp.split(self.open(read), 2)
        return (jnp.tanh(hidden), context), jnp.zeros_like(hidden)

    def step(self, state: Any, previous: jax.Array) -> tuple[Any, jax.Array]:
        """Reads the last atom's embedding, and returns the next state and `h`."""
        hidden, context = state
        hidden, _ = self.cell(hidden, previous + context)
        return (hidden, context), self.query(hidden)


@dataclass(frozen=True)
class GeneratorBlueprint:
    """The shape of a `Generator`."""

    atoms: int
    features: int
    inputs: int
    outputs: int
    width: int

    def build(self, rngs: nnx.Rngs) -> Generator:
        return Generator(self, rngs)
