"""Writing a rule with the generator: by beam search, by sampling, or along a given rule."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxlogic.functional.noise import gumbel_noise
from jaxlogic.functional.sampler import relaxed_argmax
from jaxlogic.functional.ties import cheapest_few
from jaxlogic.inference.candidates import Candidates, SelectionContext, open_choices
from jaxlogic.nn import Generator

RULED_OUT = -1e9  # Finite, so that sums and gradients stay so.
Picks = Int[Array, " length"]


class Draw(NamedTuple):
    """A sampled rule.

    Attributes:
        picks: Its atoms, as positions among the candidates.
        one_hots: The same, with the straight-through gradient.
        log_p: At each step, every candidate's log probability.
        scores: Those plus the Gumbel noise, of which the largest won; `RULED_OUT` for no choice.
    """

    picks: Picks
    one_hots: Float[Array, "length candidates"]
    log_p: Float[Array, "length candidates"]
    scores: Float[Array, "length candidates"]

    def contenders(
        self, count: int
    ) -> tuple[Int[Array, "length count"], Bool[Array, "length count"]]:
        """At each step, the winner and the runners-up, and which of them were a choice at all."""
        scores, picks = jax.lax.top_k(self.scores, count)
        return picks, scores > RULED_OUT / 2


class RuleDecoder(NamedTuple):
    """A generator that has read one input. Its arrays are over that input's candidates."""

    generator: Generator
    embeddings: Float[Array, "candidates width"]
    allowed: Bool[Array, " candidates"]
    sizes: Int[Array, " candidates"]
    bias: Float[Array, " candidates"]
    state: PyTree
    first: Float[Array, " width"]

    @classmethod
    def begin(
        cls,
        generator: Generator,
        embeddings: Float[Array, "atoms width"],
        context: SelectionContext,
        candidates: Candidates,
        z: Float[Array, " inputs"],
        belief: Float[Array, " outputs"],
    ) -> "RuleDecoder":
        """Reads an input."""
        assert context.priors.atom_sizes is not None
        own, allowed = candidates.gather(embeddings), candidates.allowed
        present = (allowed / jnp.maximum(allowed.sum(), 1)) @ own
        state, first = generator.start(z, belief, present)
        return cls(
            generator=generator,
            embeddings=own,
            allowed=allowed,
            sizes=candidates.gather(context.priors.atom_sizes),
            bias=candidates.gather(context.bias),
            state=state,
            first=first,
        )

    @property
    def length(self) -> int:
        """The steps in which a rule is written."""
        return self.generator.config.length

    def _choices(self, picks: Picks, position: Array) -> Array:
        allow_empty = self.generator.config.allow_empty
        return open_choices(self.allowed, self.sizes, picks, position, allow_empty)

    def _next(
        self, state: PyTree, previous: Array, picks: Picks, position: Array
    ) -> tuple[PyTree, Array, Array]:
        """The next state, each candidate's log probability, and which candidates are open."""
        state, query = self.generator.step(state, previous)
        choices = self._choices(picks, position)
        logits = query @ self.embeddings.T + self.bias + jnp.where(choices, 0, RULED_OUT)
        return state, jax.nn.log_softmax(logits), choices

    def beam(self, width: int) -> tuple[Int[Array, "width length"], Float[Array, " width"]]:
        """The likeliest rules as picks, and their log probabilities.

        Where fewer rules exist, the spare ones are empty and impossible.
        """

        def step(beam: PyTree, position: Array) -> tuple[PyTree, None]:
            states, previous, picks, scores = beam
            grow = jax.vmap(self._next, in_axes=(0, 0, 0, None))
            states, log_p, _ = grow(states, previous, picks, position)
            surprises, best = cheapest_few(-(scores[:, None] + log_p).ravel(), width)
            scores = -surprises
            parents, chosen = jnp.divmod(best, log_p.shape[1])
            states = jax.tree.map(lambda leaf: leaf[parents], states)
            here = jnp.arange(self.length)[None, :] == position
            picks = jnp.where(here, chosen[:, None], picks[parents])
            return (states, self.embeddings[chosen], picks, scores), None

        def copies(leaf: Array) -> Array:
            return jnp.broadcast_to(leaf, (width, *leaf.shape))

        picks = jnp.zeros((width, self.length), jnp.int32)
        scores = jnp.where(jnp.arange(width) == 0, 0, RULED_OUT).astype(self.first.dtype)
        start = jax.tree.map(copies, self.state), copies(self.first), picks, scores
        (_, _, picks, scores), _ = jax.lax.scan(step, start, jnp.arange(self.length))
        return jnp.where(scores[:, None] > RULED_OUT / 2, picks, 0), scores

    def sample(self, key: PRNGKeyArray, temperature: Array, taught: Picks | None = None) -> Draw:
        """Draws a rule. Where `taught` has a pick, and not -1, the draw has no other choice."""
        places, positions = jnp.arange(len(self.allowed)), jnp.arange(self.length)

        def step(written: PyTree, given: PyTree) -> tuple[PyTree, tuple[Array, Array, Array]]:
            (state, previous, picks), (position, forced, noise) = written, given
            state, log_p, choices = self._next(state, previous, picks, position)
            choices = jnp.where(forced < 0, choices, places == forced)
            pick, one_hot = relaxed_argmax(log_p + noise, choices, temperature)
            scores = jnp.where(choices, jax.lax.stop_gradient(log_p) + noise, RULED_OUT)
            picks = jnp.where(positions == position, pick.astype(jnp.int32), picks)
            return (state, one_hot @ self.embeddings, picks), (one_hot, log_p, scores)

        forced = jnp.full(self.length, -1) if taught is None else taught
        noise = gumbel_noise(key, (self.length, len(places)))
        start = self.state, self.first, jnp.zeros(self.length, jnp.int32)
        (_, _, picks), (one_hots, log_p, scores) = jax.lax.scan(
            step, start, (positions, forced, noise)
        )
        return Draw(picks=picks, one_hots=one_hots, log_p=log_p, scores=scores)
