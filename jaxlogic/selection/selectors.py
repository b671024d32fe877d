"""The two selectors. Each maps a block of inputs to the cheapest rules that it can find."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogic.functional import best_subset, search_rule
from jaxlogic.nn.blocks import block_rows, map_blocks, on_cpu
from jaxlogic.nn.blueprint import Weights, assemble
from jaxlogic.nn.generator import GeneratorBlueprint
from jaxlogic.selection.candidates import Arena, find_candidates
from jaxlogic.selection.decoding import Walk


class Queries(NamedTuple):
    """Inputs as selectors see them, rows first: NumPy arrays outside `jit`, JAX arrays inside."""

    truth: Any
    z: Any
    beliefs: Any

    def take(self, rows: np.ndarray | slice) -> "Queries":
        """The rows at these positions."""
        return Queries(self.truth[rows], self.z[rows], self.beliefs[rows])


@dataclass(frozen=True)
class Selector:
    """How rules are chosen: by the generator if there is one, and otherwise by search.

    Attributes:
        max_length: The most atoms in a rule.
        beam_width: The rules that are proposed, or kept at each step of the search.
        max_candidates: The most atoms considered for one input; None for all.
        generator: The generator's blueprint.
    """

    max_length: int
    beam_width: int
    max_candidates: int | None
    generator: GeneratorBlueprint | None = None

    def choose(
        self, arena: Arena, weights: Weights, queries: Queries
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's rule, `[rows, max_length]`, and its cost."""
        return map_blocks(
            functools.partial(choose_block, self, arena, weights), queries, block_rows()
        )


@functools.partial(jax.jit, static_argnums=0)
def choose_block(
    selector: Selector, arena: Arena, weights: Weights, queries: Queries
) -> tuple[jax.Array, jax.Array]:
    """The compiled part of `Selector.choose`."""
    table, priors, length = arena.table, arena.priors, selector.max_length
    # A CPU counts fastest one row at a time, within its cache; an accelerator, all rows at once.
    rows_at_once = None if on_cpu() else 64

    def search(row: Any) -> tuple[jax.Array, jax.Array]:
        truth, belief = row
        candidates = find_candidates(arena, truth, selector.max_candidates)
        width = selector.beam_width
        return search_rule(table, priors, belief, *candidates, max_length=length, beam_width=width)

    if selector.generator is None:
        return jax.lax.map(search, (queries.truth, queries.beliefs), batch_size=rows_at_once)
    generator = assemble(selector.generator, weights)
    embeddings = generator.embed()

    def propose(truth: jax.Array, z: jax.Array, belief: jax.Array) -> jax.Array:
        candidates = find_candidates(arena, truth, selector.max_candidates)
        walk = Walk.begin(generator, embeddings, priors.atom_sizes, candidates, z, belief, length)
        return candidates.to_atoms(walk.beam(selector.beam_width)[0])

    proposals = jax.vmap(propose)(*queries)
    return jax.vmap(functools.partial(best_subset, table, priors))(queries.beliefs, proposals)
