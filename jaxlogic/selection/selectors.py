"""The two selectors. Each maps a block of inputs to the cheapest rules that it can find."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogic.functional import best_subset, rule_stats, search_rule
from jaxlogic.functional.priors import rule_form_cost
from jaxlogic.nn.blocks import block_rows, map_steps, on_cpu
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
        prune: Whether the counter picks among the proposals and their subsets. If not, the
            generator's likeliest rule stands.
    """

    max_length: int
    beam_width: int
    max_candidates: int | None
    generator: GeneratorBlueprint | None = None
    prune: bool = True

    @property
    def block(self) -> int:
        """Rows that are computed together. A single row pays for all of them."""
        return 2 if on_cpu() else block_rows()

    def prepare(self, weights: Weights) -> Weights:
        """The generator's weights as `choose` and `rank` take them: on the device, and embedded."""
        if self.generator is None:
            return {}
        return jax.device_put(weights) | {"embeddings": _embed(self.generator, weights)}

    def choose(
        self, arena: Arena, weights: Weights, queries: Queries
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's rule, `[rows, max_length]`, and its cost."""
        return map_steps(choose_block, (self,), (arena, weights), queries, self.block)

    def rank(
        self, arena: Arena, weights: Weights, queries: Queries
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's whole beam, `[rows, beam_width, max_length]`, and the rules' log weights."""
        return map_steps(_rank_block, (self,), (arena, weights), queries, self.block)


@functools.partial(jax.jit, static_argnums=0)
def _embed(blueprint: GeneratorBlueprint, weights: Weights) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        return assemble(blueprint, weights).embed()


def _propose(selector: Selector, arena: Arena, weights: Weights, queries: Queries) -> Any:
    assert selector.generator is not None
    generator = assemble(selector.generator, weights)
    embeddings = weights["embeddings"]

    def propose(truth: jax.Array, z: jax.Array, belief: jax.Array) -> Any:
        candidates = find_candidates(arena, truth, selector.max_candidates)
        walk = Walk.begin(generator, embeddings, arena, candidates, z, belief)
        picks, log_probabilities = walk.beam(selector.beam_width)
        return candidates.to_atoms(picks), log_probabilities

    return jax.vmap(propose)(*queries)


@functools.partial(jax.jit, static_argnums=0)
def _rank_block(
    selector: Selector, arena: Arena, weights: Weights, queries: Queries
) -> tuple[jax.Array, jax.Array]:
    """The beam, with the log of `p(rule | x) exp(-cost)` for each rule."""

    def judge(belief: jax.Array, rule: jax.Array) -> tuple[jax.Array, jax.Array]:
        if selector.prune:
            return best_subset(arena.table, arena.priors, belief, rule[None])
        return rule, rule_form_cost(arena.priors, belief, rule, rule_stats(arena.table, rule))

    proposals, log_probabilities = _propose(selector, arena, weights, queries)
    rules, costs = jax.vmap(jax.vmap(judge, (None, 0)))(queries.beliefs, proposals)
    return rules, log_probabilities - costs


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
    if not selector.prune:
        rules, scores = _rank_block(selector, arena, weights, queries)
        return rules[np.arange(len(rules)), scores.argmax(axis=1)], -scores.max(axis=1)
    proposals, _ = _propose(selector, arena, weights, queries)
    return jax.vmap(functools.partial(best_subset, table, priors))(queries.beliefs, proposals)
