"""Generators that users write themselves."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import nnx

from jaxlogic.errors import InputError
from jaxlogic.naming import public
from jaxlogic.nn.generator import GeneratorConfig
from jaxlogic.nn.weights import check_stateless


@public
@dataclass(frozen=True)
class CustomGenerator:
    """A generator of your own, in place of the built-in one.

    The library still keeps its rules true, counts them, and trains it with the usual losses.

    Attributes:
        name: How a saved model asks for it.
        build: Maps a `GeneratorConfig` and `nnx.Rngs` to an NNX module, such as the module's class.
            The module has the three methods of `nn.Generator` that make up the network:
            `embed()` gives an embedding for each of `config.atoms`; `start(z, belief, present)`
            gives the first state and the first input; and `step(state, previous)` gives the next
            state and a query. An atom's logit is the query times its embedding.
    """

    name: str
    build: Callable[[GeneratorConfig, nnx.Rngs], nnx.Module]


@dataclass(frozen=True)
class CustomGeneratorConfig:
    """A `CustomGenerator` with the sizes of one model, which together describe a network."""

    code: CustomGenerator
    sizes: GeneratorConfig

    def build(self, rngs: nnx.Rngs) -> nnx.Module:
        """Makes the module."""
        return self.code.build(self.sizes, rngs)

    def trial_step(self, rngs: nnx.Rngs) -> jax.Array:
        """The query after one step on zeros. Raises if the module lacks the form of a generator."""
        owner, sizes, module = f"The generator {self.code.name!r}", self.sizes, self.build(rngs)
        methods = [getattr(module, name, None) for name in ("embed", "start", "step")]
        embed, start, step = (method if callable(method) else None for method in methods)
        if not isinstance(module, nnx.Module) or embed is None or start is None or step is None:
            raise InputError(
                f"{owner} must be an NNX module with embed(), start(z, belief, present) and "
                "step(state, previous), as jaxlogic.nn.Generator is."
            )
        check_stateless(module, owner)
        embeddings = embed()
        if embeddings.ndim != 2 or len(embeddings) != sizes.atoms:
            raise InputError(
                f"{owner} must embed all {sizes.atoms} atoms of config.atoms, as [atoms, width], but "
                f"embed() gave the shape {embeddings.shape}."
            )
        state, first = start(jnp.zeros(sizes.inputs), jnp.zeros(sizes.outputs), embeddings[0])
        later, query = step(state, first)
        if not jnp.shape(first) == jnp.shape(query) == embeddings.shape[1:]:
            raise InputError(
                f"{owner} has embeddings of width {embeddings.shape[1]}, but start gave an input of "
                f"shape {jnp.shape(first)}, and step a query of shape {jnp.shape(query)}. Give all "
                "three one width."
            )
        if jax.tree.map(jnp.shape, later) != jax.tree.map(jnp.shape, state):
            raise InputError(f"{owner} must keep the shapes of its state from start through step.")
        return query

    def check(self) -> None:
        """Raises if the module lacks the form of a generator. Nothing is computed."""
        jax.eval_shape(lambda: self.trial_step(nnx.Rngs(0)))
