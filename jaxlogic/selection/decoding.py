"""Walking the generator over one input's candidates: by beam, by sampling, or along a rule."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlogic.functional import sample_atom
from jaxlogic.nn.generator import Generator
from jaxlogic.selection.candidates import Arena, Candidates, open_choices

RULED_OUT = -1e9  # Finite, so that sums and gradients stay so.


class Walk(NamedTuple):
    """A generator that has read one input."""

    generator: Generator
    embeddings: jax.Array  # [candidates, width]
    allowed: jax.Array
    sizes: jax.Array
    bias: jax.Array
    state: Any
    first: jax.Array
    length: int

    @classmethod
    def begin(
        cls,
        generator: Generator,
        embeddings: jax.Array,
        arena: Arena,
        candidates: Candidates,
        z: jax.Array,
        belief: jax.Array,
    ) -> "Walk":
        """Reads an input. `embeddings` are those of all atoms."""
        own = candidates.gather(embeddings)
        allowed = candidates.allowed
        present = (allowed / jnp.maximum(allowed.sum(), 1)) @ own
        state, first = generator.start(z, belief, present)
        sizes, bias = map(candidates.gather, (arena.priors.atom_sizes, arena.bias))
        return cls(generator, own, allowed, sizes, bias, state, first, generator.blueprint.length)

    def _choices(self, picks: jax.Array, position: jax.Array) -> jax.Array:
        allow_empty = self.generator.blueprint.allow_empty
        return open_choices(self.allowed, self.sizes, picks, position, allow_empty)

    def _next(self, state: Any, previous: jax.Array, picks: jax.Array, position: jax.Array) -> Any:
        state, query = self.generator.step(state, previous)
        choices = self._choices(picks, position)
        logits = self.embeddings @ query + self.bias
        return state, jax.nn.log_softmax(jnp.where(choices, logits, RULED_OUT)), choices

    def beam(self, width: int) -> tuple[jax.Array, jax.Array]:
        """The likeliest rules, as `[width, length]` picks, and their log probabilities.

        Where fewer rules exist, the spare ones are empty and impossible.
        """

        def step(beam: Any, position: jax.Array) -> tuple[Any, None]:
            states, previous, picks, scores = beam
            grow = jax.vmap(self._next, in_axes=(0, 0, 0, None))
            states, log_p, _ = grow(states, previous, picks, position)
            scores, best = jax.lax.top_k((scores[:, None] + log_p).ravel(), width)
            parents, chosen = jnp.divmod(best, log_p.shape[1])
            states = jax.tree.map(lambda leaf: leaf[parents], states)
            picks = picks[parents].at[:, position].set(chosen)
            return (states, self.embeddings[chosen], picks, scores), None

        def copies(leaf: jax.Array) -> jax.Array:
            return jnp.broadcast_to(leaf, (width, *leaf.shape))

        picks = jnp.zeros((width, self.length), jnp.int32)
        scores = jnp.full(width, RULED_OUT).at[0].set(0)
        start = jax.tree.map(copies, self.state), copies(self.first), picks, scores
        (_, _, picks, scores), _ = jax.lax.scan(step, start, jnp.arange(self.length))
        return jnp.where(scores[:, None] > RULED_OUT / 2, picks, 0), scores

    def sample(self, key: jax.Array, temperature: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Draws a rule: its picks, and `[length, candidates]` one-hots that carry the gradient."""

        def step(walk: Any, position: jax.Array) -> tuple[Any, jax.Array]:
            state, previous, picks = walk
            state, log_p, choices = self._next(state, previous, picks, position)
            draw = jax.random.fold_in(key, position)
            one_hot = sample_atom(draw, log_p, choices, temperature=temperature)
            picks = picks.at[position].set(jnp.argmax(one_hot).astype(jnp.int32))
            return (state, one_hot @ self.embeddings, picks), one_hot

        start = self.state, self.first, jnp.zeros(self.length, jnp.int32)
        (_, _, picks), one_hots = jax.lax.scan(step, start, jnp.arange(self.length))
        return picks, one_hots

    def log_probability(self, picks: jax.Array) -> jax.Array:
        """The log probability of writing these picks, in this order."""
        positions = jnp.arange(self.length)
        previous = jnp.concatenate([self.first[None], self.embeddings[picks[:-1]]])
        _, queries = jax.lax.scan(self.generator.step, self.state, previous)
        so_far = jnp.where(positions[None, :] < positions[:, None], picks[None, :], 0)
        choices = jax.vmap(self._choices)(so_far, positions)
        log_p = jax.nn.log_softmax(jnp.where(choices, queries @ self.embeddings.T, RULED_OUT))
        return (log_p * jax.nn.one_hot(picks, log_p.shape[1])).sum()
