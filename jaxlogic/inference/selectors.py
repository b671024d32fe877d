"""The selectors. Each maps a block of inputs to the cheapest rules that it can find."""

import functools
import operator
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from jaxlogic.functional import Priors, RuleStats, best_subset, rule_cost, rule_stats, search_rule
from jaxlogic.functional.priors import rule_form_cost
from jaxlogic.functional.ties import cheapest
from jaxlogic.inference.candidates import SelectionContext, find_candidates
from jaxlogic.inference.decoding import RuleDecoder
from jaxlogic.nn import GeneratorConfig
from jaxlogic.nn.layers import unpack_bytes
from jaxlogic.nn.weights import Weights, assemble
from jaxlogic.runtime.blocks import block_rows, map_rows
from jaxlogic.runtime.programs import Program, on_cpu

Costs = TypeVar("Costs", np.ndarray, Array)
Beams = tuple[Int[Array, "rows beam length"], Float[Array, "rows beam"]]


class EncodedRows(NamedTuple):
    """Inputs as selectors see them: NumPy arrays outside `jit`, and JAX arrays inside.

    Attributes:
        truth: The atoms' truths, packed eight to a byte.
        z: The backbone's vectors, which only the generator reads.
        beliefs: The backbone's predictions.
    """

    truth: UInt8[np.ndarray, "rows bytes"]
    z: Float[np.ndarray, "rows inputs"]
    beliefs: Float[np.ndarray, "rows outputs"]


@dataclass(frozen=True, kw_only=True)
class Selector:
    """How rules are chosen: from a book if there is one, else by the generator, else by search.

    Attributes:
        max_length: The most atoms in a rule.
        beam_width: The rules that are proposed, or kept at each step of the search.
        max_candidates: The most atoms considered for one input; None for all.
        generator: The generator's shape.
        prune: Whether the counter picks among the proposals and their subsets. If not, the
            generator's likeliest rule stands.
        openers: As in `AtomPool`.
        closed: `"book"` or `"list"`, if the rules are a closed set.
    """

    max_length: int
    beam_width: int
    max_candidates: int | None
    generator: GeneratorConfig | None = None
    prune: bool = True
    openers: tuple[tuple[int, ...], ...] = ()
    closed: Literal["book", "list"] | None = None

    @property
    def step_rows(self) -> int:
        """The rows that are computed together. A single row pays for all of them."""
        return 2 if on_cpu() and not self.closed else block_rows()

    def prepare(self, weights: Weights) -> Weights:
        """The generator's weights as `choose` and `rank` take them: on the device, and embedded."""
        if self.generator is None:
            return {}
        with jax.default_matmul_precision("highest"):
            return jax.device_put(weights) | {"embeddings": _embed(self.generator, weights)}

    def choose(
        self, context: SelectionContext, weights: Weights, rows: EncodedRows
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's rule, `[rows, max_length]`, and its cost."""
        if self.generator is None:  # Without `z`, all searches of one model share a program.
            rows = rows._replace(z=rows.z[:, :0])
        return map_rows(choose_block, (self,), (context, weights), rows, self.step_rows)

    def rank(
        self, context: SelectionContext, weights: Weights, rows: EncodedRows
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's whole beam, `[rows, beam_width, max_length]`, and the rules' log weights."""
        return map_rows(_rank_block, (self,), (context, weights), rows, self.step_rows)


def count_rules(context: SelectionContext, rules: np.ndarray) -> RuleStats:
    """The statistics of any number of rules on the context's table."""
    return map_rows(rule_stats, (), (context.table,), rules, 1024, in_order=True)


_embed = Program(lambda config, weights: assemble(config, weights).embed(), static=1)


def _propose(
    selector: Selector, context: SelectionContext, weights: Weights, rows: EncodedRows
) -> Beams:
    """The generator's beam, with each rule's log probability."""
    assert selector.generator is not None
    generator = assemble(selector.generator, weights)
    embeddings = weights["embeddings"]

    def propose(row: EncodedRows) -> tuple[Array, Array]:
        truth, z, belief = map(jnp.asarray, row)
        candidates = find_candidates(context, truth, selector.max_candidates, belief)
        decoder = RuleDecoder.begin(generator, embeddings, context, candidates, z, belief)
        picks, log_probabilities = decoder.beam(selector.beam_width)
        return candidates.to_atoms(picks), log_probabilities

    return jax.vmap(propose)(rows)


def _rank_block(
    selector: Selector, context: SelectionContext, weights: Weights, rows: EncodedRows
) -> Beams:
    """The beam, with the log of `p(rule | x) exp(-cost)` for each rule."""

    def judge(belief: Array, rule: Array) -> tuple[Array, Array]:
        if selector.prune:
            return best_subset(context.table, context.priors, belief, rule[None])
        return rule, rule_form_cost(context.priors, belief, rule, rule_stats(context.table, rule))

    proposals, log_probabilities = _propose(selector, context, weights, rows)
    rules, costs = jax.vmap(jax.vmap(judge, (None, 0)))(jnp.asarray(rows.beliefs), proposals)
    return rules, log_probabilities - costs


def book_costs(
    priors: Priors, rules: Int[Array, "rules length"], stats: RuleStats, rows: EncodedRows
) -> Float[Array, "rows rules"]:
    """What each rule costs each row; infinite where it is not true. The last rule is the empty one."""
    base = jax.tree.map(lambda field: field[-1], stats)
    of_row = jax.vmap(rule_cost, (None, None, 0, 0, None))
    costs = jax.vmap(of_row, (None, 0, None, None, None))(
        priors, jnp.asarray(rows.beliefs), rules, stats, base
    )
    return jnp.where(_holding(rows, rules), costs, jnp.inf)


def _holding(rows: EncodedRows, rules: Array) -> Array:
    holds = unpack_bytes(jnp.asarray(rows.truth))
    atoms = jnp.where(rules < holds.shape[1], rules, 0)  # Without a list's marks.
    return functools.reduce(operator.and_, (holds[:, column] for column in atoms.T))


def choose_block(
    selector: Selector, context: SelectionContext, weights: Weights, rows: EncodedRows
) -> tuple[Int[Array, "rows length"], Float[Array, " rows"]]:
    """The traced part of `Selector.choose`."""
    table, priors = context.table, context.priors
    if selector.closed:
        book = weights["rules"]
        if selector.closed == "list":
            costs = jnp.where(_holding(rows, book), 0.0, jnp.inf)
        else:
            costs = book_costs(priors, book, weights["stats"], rows)
        return book[cheapest(costs)], costs.min(axis=1)

    def search(row: tuple[Array, Array]) -> tuple[Array, Array]:
        truth, belief = row
        candidates = find_candidates(context, truth, selector.max_candidates, belief)
        grow = functools.partial(
            search_rule,
            table,
            priors,
            belief,
            allowed=candidates.allowed,
            candidates=candidates.atoms,
            max_length=selector.max_length,
            beam_width=selector.beam_width,
        )
        if not selector.openers:
            return grow()
        pairs = np.array([(0, 0), *selector.openers], np.int32)
        firsts = jnp.where(unpack_bytes(truth)[pairs[:, 0]], pairs[:, 0], pairs[:, 1])
        rules, costs = jax.lax.map(lambda first: grow(first=first), firsts)
        return rules[cheapest(costs)], costs.min()

    if selector.generator is None:
        # A CPU counts fastest one row at a time, within its cache; an accelerator, many at once.
        at_once = None if on_cpu() else 256
        return jax.lax.map(search, (rows.truth, rows.beliefs), batch_size=at_once)
    if not selector.prune:
        rules, scores = _rank_block(selector, context, weights, rows)
        return rules[np.arange(len(rules)), cheapest(-scores)], -scores.max(axis=1)
    proposals, _ = _propose(selector, context, weights, rows)
    return jax.vmap(functools.partial(best_subset, table, priors))(
        jnp.asarray(rows.beliefs), proposals
    )
