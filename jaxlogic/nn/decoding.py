"""Writing a rule with a generator: by sampling, by beam search, or along a given rule."""

import functools
import operator
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxlogic.functional import sample_atom
from jaxlogic.functional.sampler import with_gumbel_noise
from jaxlogic.functional.ties import cheapest_few

# The logit of a forbidden atom. It is finite, so that sums and gradients stay finite too.
RULED_OUT = -1e9
Rule = Int[Array, " length"]
Vector = Float[Array, " width"]


class RuleWriter(Protocol):
    """What decoding needs of a generator. `Generator` describes the methods."""

    @property
    def embed(self) -> "Embedder": ...

    def start(self, z: Array, belief: Array, present: Vector) -> tuple[PyTree, Vector]: ...

    def step(self, state: PyTree, previous: Vector) -> tuple[PyTree, Vector]: ...


class Embedder(Protocol):
    """Gives the embeddings of all atoms."""

    def __call__(self) -> Float[Array, "atoms width"]: ...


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
        generator: The network.
        length: The most atoms in a rule.
        allow_empty: Whether a rule may end before its first atom.
        z: The backbone's vector of the input.
        belief: The backbone's prediction for it.
        embeddings: From `generator.embed()`.
        allowed: The atoms that hold on the input and may be used. Never atom 0.
        sizes: The length that each atom takes.
        bias: Added to the logits.
    """

    generator: RuleWriter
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

    def draw(self, key: PRNGKeyArray, temperature: Array, forced: Rule | None = None) -> Draw:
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
        steps = positions, forced, jax.random.split(key, self.length)
        (_, _, rule), (one_hots, logits, scores) = jax.lax.scan(step, start, steps)
        return Draw(rule=rule, one_hots=one_hots, logits=logits, scores=scores)

    def log_probability(self, rule: Rule) -> Float[Array, ""]:
        """The log probability of writing these atoms in this order; -inf if that is not allowed."""
        atoms = jnp.clip(rule, 0, len(self.allowed) - 1)
        # Every step is forced, so the key decides nothing.
        logits = self.draw(jax.random.key(0), jnp.ones(()), atoms).logits
        total = logits[jnp.arange(self.length), atoms].sum()
        return jnp.where((total > RULED_OUT / 2) & (atoms == rule).all(), total, -jnp.inf)
