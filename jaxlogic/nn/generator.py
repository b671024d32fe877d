"""The recursive generator, and how it writes a rule: by sampling, by beam search, or along a given rule."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxlogic.errors import InputError, public
from jaxlogic.functional import sample_atom
from jaxlogic.functional.sampler import fold_key, with_gumbel_noise
from jaxlogic.functional.ties import cheapest_few
from jaxlogic.nn.layers import AtomEmbedding
from jaxlogic.nn.transformer import LayerConfig, TransformerStack
from jaxlogic.nn.weights import Constant

# The logit of a forbidden atom. It is finite, so that sums and gradients stay finite too.
RULED_OUT = -1e9
Rule = Int[Array, " length"]
Vector = Float[Array, " width"]


class Draw(NamedTuple):
    """A sampled rule.

    Attributes:
        rule: Its atoms, padded with 0.
        one_hots: The same atoms, one-hot, with the straight-through gradient.
        logits: At each step, every atom's log probability.
        scores: The logits plus Gumbel noise. At each step, the atom with the highest score was
            drawn.
    """

    rule: Rule
    one_hots: Float[Array, "length atoms"]
    logits: Float[Array, "length atoms"]
    scores: Float[Array, "length atoms"]

    def contenders(
        self, count: int
    ) -> tuple[Int[Array, "length count"], Bool[Array, "length count"]]:
        """At each step, the winning atom and the runners-up, and which of them were allowed."""
        scores, atoms = jax.lax.top_k(self.scores, count)
        return atoms, scores > RULED_OUT / 2


def next_choices(
    allowed: Bool[Array, " atoms"],
    sizes: Int[Array, " atoms"],
    rule: Rule,
    position: Int[Array, ""],
    allow_empty: bool,
) -> Bool[Array, " atoms"]:
    """Which atoms may come next: none twice, none too long, and after atom 0 only atom 0.

    Args:
        allowed: The atoms that hold on the input and may be used. Never atom 0.
        sizes: The length that each atom takes.
        rule: The rule so far, padded with 0.
        position: How many atoms have been picked.
        allow_empty: Whether atom 0, which ends a rule, may come first while there is another choice.
    """
    atoms, length = jnp.arange(len(allowed)), len(rule)
    # Once atom 0 has ended a rule, the rule has no room left. Written as one sum and a chain of
    # comparisons, the mask is vectorised by XLA; otherwise it takes a third of the prediction time.
    has_ended = (rule == 0) & (jnp.arange(length) < position)
    room = length - jnp.where(has_ended, length, sizes[rule]).sum()
    is_new = functools.reduce(operator.and_, (atoms != picked for picked in rule))
    choices = allowed & is_new & (sizes <= room)
    return choices | ((atoms == 0) & (allow_empty | (position > 0) | ~choices.any()))


class RuleDecoder(NamedTuple):
    """A generator and one input, for which it writes rules.

    The arrays may cover a selection of the atoms, which starts with atom 0. Rules are then written
    as positions in that selection.

    Attributes:
        generator: A network with the `start` and `step` of a `Generator`.
        length: The most atoms in a rule.
        allow_empty: Whether a rule may end before its first atom.
        z: The backbone's vector of the input.
        belief: The backbone's prediction for it.
        embeddings: From `generator.embed()`.
        allowed: The atoms that hold on the input and may be used. Never atom 0.
        sizes: The length that each atom takes.
        bias: Added to the logits.
    """

    generator: Any
    length: int
    allow_empty: bool
    z: Float[Array, " inputs"]
    belief: Float[Array, " outputs"]
    embeddings: Float[Array, "atoms width"]
    allowed: Bool[Array, " atoms"]
    sizes: Int[Array, " atoms"]
    bias: Float[Array, " atoms"]

    def _start(self) -> tuple[PyTree, Vector]:
        allowed = self.allowed.astype(self.embeddings.dtype)
        present = (allowed / jnp.maximum(allowed.sum(), 1)) @ self.embeddings
        return self.generator.start(self.z, self.belief, present)

    def _next(
        self, state: PyTree, previous: Vector, rule: Rule, position: Array
    ) -> tuple[PyTree, Array, Array]:
        """The next state, each atom's log probability, and which atoms may be picked."""
        state, query = self.generator.step(state, previous)
        choices = next_choices(self.allowed, self.sizes, rule, position, self.allow_empty)
        logits = self.embeddings @ query + self.bias + jnp.where(choices, 0, RULED_OUT)
        return state, jax.nn.log_softmax(logits), choices

    def beam(self, width: int) -> tuple[Int[Array, "width length"], Float[Array, " width"]]:
        """The likeliest rules, and their log probabilities.

        Where fewer rules exist, the spare ones are empty and have a probability of zero.
        """

        def step(beam: PyTree, position: Array) -> tuple[PyTree, None]:
            states, previous, rules, scores = beam
            grow = jax.vmap(self._next, in_axes=(0, 0, 0, None))
            states, logits, _ = grow(states, previous, rules, position)
            surprisals, best = cheapest_few(-(scores[:, None] + logits).ravel(), width)
            parents, atoms = jnp.divmod(best, logits.shape[1])
            states = jax.tree.map(lambda leaf: leaf[parents], states)
            here = jnp.arange(self.length)[None, :] == position
            rules = jnp.where(here, atoms[:, None].astype(jnp.int32), rules[parents])
            return (states, self.embeddings[atoms], rules, -surprisals), None

        states, first = jax.tree.map(
            lambda leaf: jnp.broadcast_to(leaf, (width, *jnp.shape(leaf))), self._start()
        )
        # Only the beam's first entry starts with a nonzero probability. Otherwise all entries would
        # grow into the same rule.
        scores = jnp.where(jnp.arange(width) == 0, 0, RULED_OUT).astype(first.dtype)
        start = states, first, jnp.zeros((width, self.length), jnp.int32), scores
        (_, _, rules, scores), _ = jax.lax.scan(step, start, jnp.arange(self.length))
        return jnp.where(scores[:, None] > RULED_OUT / 2, rules, 0), scores

    def draw(self, key: PRNGKeyArray, temperature: Any, forced: Rule | None = None) -> Draw:
        """Draws a rule. At each step where `forced` has an atom, and not -1, that atom is taken."""
        atoms, positions = jnp.arange(len(self.allowed)), jnp.arange(self.length)

        def step(so_far: PyTree, given: PyTree) -> tuple[PyTree, tuple[Array, Array, Array]]:
            (state, previous, rule), (position, forced_atom, key) = so_far, given
            state, logits, choices = self._next(state, previous, rule, position)
            choices = jnp.where(forced_atom < 0, choices, atoms == forced_atom)
            one_hot = sample_atom(key, logits, choices, temperature=temperature, fast_noise=True)
            scores = with_gumbel_noise(key, jax.lax.stop_gradient(logits), fast_noise=True)
            picked = jnp.where(one_hot > 0, atoms, 0).sum(dtype=jnp.int32)  # Quicker than `argmax`.
            rule = jnp.where(positions == position, picked, rule)
            outputs = one_hot, logits, jnp.where(choices, scores, RULED_OUT)
            return (state, one_hot @ self.embeddings, rule), outputs

        forced = jnp.full(self.length, -1) if forced is None else forced
        start = *self._start(), jnp.zeros(self.length, jnp.int32)
        steps = positions, forced, jax.vmap(fold_key, (None, 0))(key, positions)
        (_, _, rule), (one_hots, logits, scores) = jax.lax.scan(step, start, steps)
        return Draw(rule=rule, one_hots=one_hots, logits=logits, scores=scores)

    def log_probability(self, rule: Rule) -> Float[Array, ""]:
        """The log probability of writing these atoms in this order; -inf if that is not allowed."""
        atoms = jnp.clip(rule, 0, len(self.allowed) - 1)
        # Every step is forced, so the key decides nothing.
        logits = self.draw(jax.random.key(0), jnp.ones(()), atoms).logits
        total = logits[jnp.arange(self.length), atoms].sum()
        return jnp.where((total > RULED_OUT / 2) & (atoms == rule).all(), total, -jnp.inf)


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
        has_constants: Whether it keeps the atoms' vectors and the scale of `z`, which a fit takes from a
            frozen backbone. If not, all its arrays are parameters.
        custom: The user's own network, which is built in the place of a `Generator`.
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
    has_constants: bool = True
    custom: "CustomGenerator | None" = None

    def build(self, rngs: nnx.Rngs) -> Any:
        """Makes the module."""
        if self.custom is None:
            return Generator(self, rngs)
        return self.custom.build(replace(self, custom=None), rngs)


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
        self.embed = AtomEmbedding(config.atoms, config.features, width, rngs, config.has_constants)
        if config.has_constants:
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
        scaled = (z - self.centre[...]) * self.stretch[...] if self.config.has_constants else z
        hints = [4 * belief, log_belief, present] if self.config.hints else []
        read = jax.nn.gelu(self.read(jnp.concatenate([scaled, *hints])))
        hidden, context = jnp.split(self.open(read), 2)
        return (self.memory.start(jnp.tanh(hidden)), context), jnp.zeros_like(hidden)

    def step(self, state: PyTree, previous: Vector) -> tuple[PyTree, Vector]:
        """Reads the last atom's embedding, and returns the next state and the query `h`."""
        memory, context = state
        memory, hidden = self.memory(memory, previous + context)
        return (memory, context), self.query(hidden)

    def decoder(
        self, z: ArrayLike, belief: ArrayLike, allowed: ArrayLike, embeddings: Array | None = None
    ) -> RuleDecoder:
        """What writes one row's rules, by default with the embeddings of `embed()`."""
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
            embeddings=self.embed() if embeddings is None else embeddings,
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
        return self.decoder(z, belief, allowed).draw(key, jnp.asarray(temperature))

    def beam(
        self, z: ArrayLike, belief: ArrayLike, allowed: ArrayLike, *, width: int = 4
    ) -> tuple[Int[Array, "width length"], Float[Array, " width"]]:
        """The likeliest rules that a beam search finds for one row, and their log probabilities.

        Where fewer than `width` rules are allowed, the spare ones are empty and have -inf.
        """
        rules, scores = self.decoder(z, belief, allowed).beam(width)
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
        return self.decoder(z, belief, allowed).log_probability(padded)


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


def trial_step(sizes: GeneratorConfig, key: PRNGKeyArray) -> Array:
    """A custom generator's query after one step on zeros. Raises if it lacks the form of a generator."""
    assert sizes.custom is not None
    owner, module = f"The generator {sizes.custom.name!r}", sizes.build(nnx.Rngs(key))
    has_methods = all(callable(getattr(module, name, None)) for name in ("embed", "start", "step"))
    if not (has_methods and issubclass(type(module), nnx.Module)):
        raise InputError(
            f"{owner} must be an NNX module with embed(), start(z, belief, present) and "
            "step(state, previous), as jaxlogic.nn.Generator is."
        )
    if jax.tree.leaves(nnx.state(module, (nnx.RngState, nnx.BatchStat))):
        raise InputError(
            f"{owner} keeps random keys or batch statistics, but it reads one row at a time. Use "
            "LayerNorm, and no nnx.Dropout."
        )
    embeddings = module.embed()
    if embeddings.ndim != 2 or len(embeddings) != sizes.atoms:
        raise InputError(
            f"{owner} must embed all {sizes.atoms} atoms of config.atoms, as [atoms, width], but "
            f"embed() gave the shape {embeddings.shape}."
        )
    state, first = module.start(jnp.zeros(sizes.inputs), jnp.zeros(sizes.outputs), embeddings[0])
    later, query = module.step(state, first)
    if not jnp.shape(first) == jnp.shape(query) == embeddings.shape[1:]:
        raise InputError(
            f"{owner} has embeddings of width {embeddings.shape[1]}, but start gave an input of "
            f"shape {jnp.shape(first)}, and step a query of shape {jnp.shape(query)}. Give all "
            "three one width."
        )
    if jax.tree.map(jnp.shape, later) != jax.tree.map(jnp.shape, state):
        raise InputError(f"{owner} must keep the shapes of its state from start through step.")
    return query
