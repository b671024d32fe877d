"""The recursive generator: it reads one input and scores the atoms, one step at a time."""

from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxlogic.nn.decoding import RULED_OUT, Draw, RuleDecoder, Vector
from jaxlogic.nn.embedding import AtomEmbedding
from jaxlogic.nn.transformer import LayerConfig, TransformerStack
from jaxlogic.nn.weights import Constant


@dataclass(frozen=True, kw_only=True)
class GeneratorConfig:
    """The shape of a `Generator`.

    Attributes:
        atoms: The atoms to choose among, atom 0 included.
        features: The size of each atom's fixed vector.
        inputs: The size of the backbone's vector `z`.
        outputs: The classes; 1 in regression.
        length: The most atoms in a rule.
        width: The size of the hidden state and of the atoms' embeddings.
        kind: The kind of network that encodes the atoms chosen so far.
        depth: The Transformer's layers.
        heads: Its attention heads.
        hints: Whether the generator also reads the belief, and the atoms that hold.
        allow_empty: Whether it may end a rule before its first atom.
    """

    atoms: int
    features: int
    inputs: int
    outputs: int
    length: int = 4
    width: int = 48
    kind: Literal["gru", "transformer"] = "gru"
    depth: int = 1
    heads: int = 4
    hints: bool = True
    allow_empty: bool = True

    def build(self, rngs: nnx.Rngs) -> "Generator":
        """Makes the module."""
        return Generator(self, rngs)


class GruMemory(nnx.Module):
    """Keeps the rule so far in a GRU's state."""

    def __init__(self, config: GeneratorConfig, rngs: nnx.Rngs) -> None:
        self.cell = nnx.GRUCell(config.width, config.width, rngs=rngs)

    def start(self, hidden: Vector) -> PyTree:
        return hidden

    def __call__(self, hidden: PyTree, token: Vector) -> tuple[PyTree, Vector]:
        return self.cell(hidden, token)


class AttentionMemory(nnx.Module):
    """Keeps the rule so far as tokens, and encodes them anew with a Transformer at each step."""

    def __init__(self, config: GeneratorConfig, rngs: nnx.Rngs) -> None:
        width = config.width
        self.places = nnx.Embed(config.length + 1, width, rngs=rngs)
        layer = LayerConfig(width=width, heads=config.heads, inner=2 * width, epsilon=1e-5)
        self.stack = TransformerStack(layer, config.depth, rngs)

    def start(self, hidden: Vector) -> PyTree:
        return self.places.embedding[...].at[0].add(hidden), jnp.ones((), jnp.int32)

    def __call__(self, state: PyTree, token: Vector) -> tuple[PyTree, Vector]:
        tokens, filled = state
        place = jax.nn.one_hot(filled, len(tokens), dtype=tokens.dtype)
        tokens += place[:, None] * token[None]
        encoded = self.stack(tokens, jnp.arange(len(tokens)) <= filled, None)
        return (tokens, filled + 1), place @ encoded


class Generator(nnx.Module):
    """`h_i = Encoder([z; o_1; ...; o_(i-1)])`; atom `o` has the logit `h_i . embedding(o)`.

    `embed()` gives the embeddings of all atoms. The other methods take one row, so `vmap` them.
    `start` and `step` are the network. `draw`, `beam` and `log_probability` write whole rules with
    it, so a subclass with its own `start` and `step` has those three as well.
    """

    def __init__(self, config: GeneratorConfig, rngs: nnx.Rngs) -> None:
        self.config, width = config, config.width
        hints = 2 * config.outputs + width if config.hints else 0
        self.embed = AtomEmbedding(config.atoms, config.features, width, rngs)
        self.centre = Constant(jnp.zeros(config.inputs))
        self.stretch = Constant(jnp.ones(config.inputs))
        self.read = nnx.Linear(config.inputs + hints, 2 * width, rngs=rngs)
        self.open = nnx.Linear(2 * width, 2 * width, rngs=rngs)
        self.memory = (GruMemory if config.kind == "gru" else AttentionMemory)(config, rngs)
        self.query = nnx.Linear(width, width, rngs=rngs)

    def start(
        self, z: Float[Array, " inputs"], belief: Float[Array, " outputs"], present: Vector
    ) -> tuple[PyTree, Vector]:
        """The first state and input. `present` is the mean embedding of the atoms that hold."""
        log_belief = belief if belief.size == 1 else jnp.log(jnp.maximum(belief, 1e-4)) / 2
        scaled = (z - self.centre[...]) * self.stretch[...]
        hints = [4 * belief, log_belief, present] if self.config.hints else []
        read = jax.nn.gelu(self.read(jnp.concatenate([scaled, *hints])))
        hidden, context = jnp.split(self.open(read), 2)
        return (self.memory.start(jnp.tanh(hidden)), context), jnp.zeros_like(hidden)

    def step(self, state: PyTree, previous: Vector) -> tuple[PyTree, Vector]:
        """Reads the last atom's embedding, and returns the next state and the query `h`."""
        memory, context = state
        memory, hidden = self.memory(memory, previous + context)
        return (memory, context), self.query(hidden)

    def _decoder(self, z: ArrayLike, belief: ArrayLike, allowed: ArrayLike) -> RuleDecoder:
        config = self.config
        for name, given, size in (
            ("z", z, config.inputs),
            ("belief", belief, config.outputs),
            ("allowed", allowed, config.atoms),
        ):
            if jnp.asarray(given).shape != (size,):
                raise ValueError(
                    f"{name} must have the shape ({size},), not {jnp.asarray(given).shape}. The "
                    "generator takes one row at a time, so use jax.vmap for a batch."
                )
        is_real = jnp.arange(config.atoms) > 0
        return RuleDecoder(
            generator=self,
            length=config.length,
            allow_empty=config.allow_empty,
            z=jnp.asarray(z),
            belief=jnp.asarray(belief),
            embeddings=self.embed(),
            allowed=jnp.asarray(allowed, bool) & is_real,
            sizes=is_real.astype(jnp.int32),
            bias=jnp.zeros(config.atoms),
        )

    def draw(
        self,
        key: PRNGKeyArray,
        z: ArrayLike,
        belief: ArrayLike,
        allowed: ArrayLike,
        *,
        temperature: ArrayLike = 1.0,
    ) -> Draw:
        """Draws a rule for one row, atom by atom, through `functional.sample_atom`.

        Args:
            key: Used once.
            z: The backbone's vector of the row.
            belief: The backbone's prediction for it.
            allowed: One Boolean for each atom: whether it holds on the row and may be used.
            temperature: Shapes the straight-through gradient, and not the draw.

        Returns:
            The `rule`, padded with 0; its `one_hots`, which carry the gradient; and the `logits`
            of each step, as log probabilities.
        """
        return self._decoder(z, belief, allowed).draw(key, jnp.asarray(temperature))

    def beam(
        self, z: ArrayLike, belief: ArrayLike, allowed: ArrayLike, *, width: int = 4
    ) -> tuple[Int[Array, "width length"], Float[Array, " width"]]:
        """The likeliest rules that a beam search finds for one row, and their log probabilities.

        Where fewer than `width` rules are allowed, the spare ones are empty and have -inf.
        """
        rules, scores = self._decoder(z, belief, allowed).beam(width)
        return rules, jnp.where(scores > RULED_OUT / 2, scores, -jnp.inf)

    def log_probability(
        self, rule: ArrayLike, z: ArrayLike, belief: ArrayLike, allowed: ArrayLike
    ) -> Float[Array, ""]:
        """The log probability that `draw` gives these atoms in this order; -inf if it never would."""
        atoms = jnp.asarray(rule, jnp.int32)
        if atoms.ndim != 1 or len(atoms) > self.config.length:
            raise ValueError(
                f"rule must be a vector of at most {self.config.length} atoms, but has the shape "
                f"{atoms.shape}."
            )
        padded = jnp.pad(atoms, (0, self.config.length - len(atoms)))
        return self._decoder(z, belief, allowed).log_probability(padded)
