"""The ways to choose a row's rule: the search, the generator, a book by either chooser, and a list.

A selector is a pytree of arrays on the device. Calling it on `EncodedRows` is a pure function, in which each
row is treated on its own. `Fitted.selector` builds a model's.
"""

import operator
from abc import abstractmethod
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx, struct
from jaxtyping import Array, Float, Int

from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.functional.priors import Priors, rule_cost, rule_form_cost, stated_under
from jaxlogic.functional.search import best_subset, search_rule
from jaxlogic.functional.statistics import RuleStats, rule_stats
from jaxlogic.functional.ties import AnyArray, cheapest, is_cheaper
from jaxlogic.nn.generator import GeneratorConfig, RuleDecoder
from jaxlogic.nn.layers import unpack_bytes
from jaxlogic.nn.weights import Weights, assemble
from jaxlogic.rules.costs import (
    Candidates,
    SelectionContext,
    find_candidates,
    make_priors,
    with_numbers,
)
from jaxlogic.rules.parts import Book
from jaxlogic.rules.scorecard import Scorecard, all_true, distances, total_points
from jaxlogic.runtime import (
    block_rows,
    concatenate,
    map_rows,
    map_traced_rows,
    on_cpu,
    run_compiled,
    take,
)

if TYPE_CHECKING:
    from jaxlogic.rules.fitted import Fitted

Chosen = tuple[Int[Array, "rows length"], Float[Array, " rows"]]  # Each row's rule, and its cost.
Beams = tuple[Int[Array, "rows beam length"], Float[Array, "rows beam"]]

_ACCELERATOR_ROWS = 256  # An accelerator searches for this many rows at once.
_PRINTED_ROWS = 2048  # So many rows times a book's rules stay in a processor's cache.
_NEVER = 2**31 - 1  # The sum of a rule that is not true of a row.
_THRESHOLD_ROWS = 512  # The training rows whose costs set `Tuning.search_above_cost`.
# On small data, much of an atom's apparent gain is noise, and the book would vary from fit to fit.
# So each atom in a book costs an extra `_BOOK_ROWS / rows`, up to `_MOST_ATOM_COST`.
_BOOK_ROWS = 70
_MOST_ATOM_COST = 0.01
# Balancing favours rules that are better calibrated and leak more. Lowering the leak's weight to this share
# keeps the accuracy, at some cost in sufficiency. It does not help for amounts.
_LEAK_SHARE = 0.8


class Selector(struct.PyTreeNode):
    """What the selectors share. On a CPU, each computes `cpu_rows` rows together."""

    cpu_rows: ClassVar[int] = 1

    @abstractmethod
    def __call__(self, rows: EncodedRows) -> Chosen:
        """Each row's rule, and its cost."""

    @property
    def step_rows(self) -> int:
        """The rows that are computed together. Fewer rows take just as long."""
        return self.cpu_rows if on_cpu() else block_rows()

    def run(self, rows: EncodedRows) -> tuple[np.ndarray, np.ndarray]:
        """Compiles the choice, and applies it to any number of rows in NumPy arrays."""
        return map_rows(
            operator.call, self, EncodedRows.of(rows.truth, rows.beliefs), self.step_rows
        )


class SearchSelector(Selector):
    """Grows each row's rule atom by atom, and counts every candidate. Nothing is learned.

    Attributes:
        context: The count table and the priors.
        openers: As in `AtomPool`, after a pair of zeros; None if there are none.
        max_length: The most atoms in a rule.
        beam_width: The partial rules that are kept at each step.
        max_candidates: The most atoms considered for one input.
    """

    context: SelectionContext
    openers: Int[Array, "pairs 2"] | None
    max_length: int = struct.field(pytree_node=False)
    beam_width: int = struct.field(pytree_node=False)
    max_candidates: int = struct.field(pytree_node=False)

    @classmethod
    def of(cls, fitted: "Fitted", context: SelectionContext, beam_width: int = 1) -> Self:
        """The search over a model's atoms. By default it is greedy."""
        pairs = fitted.pool.openers
        openers = jax.device_put(np.array([(0, 0), *pairs], np.int32)) if pairs else None
        return cls(
            context, openers, fitted.settings.max_length, beam_width, fitted.tuning.max_candidates
        )

    def _search(self, row: tuple[Array, Array]) -> tuple[Array, Array]:
        truth, belief = row
        candidates = find_candidates(self.context, truth, self.max_candidates, belief)
        grow = partial(
            search_rule,
            self.context.table,
            self.context.priors,
            belief,
            allowed=candidates.allowed,
            candidates=candidates.atoms,
            max_length=self.max_length,
            beam_width=self.beam_width,
        )
        if (sides := self.openers) is None:
            return grow()
        # Run one unconstrained search. Then, for each pair of openers, run another that starts from
        # whichever of the two atoms holds on the row.
        firsts = jnp.where(unpack_bytes(truth)[sides[:, 0]], sides[:, 0], sides[:, 1])
        rules, costs = jax.lax.map(lambda first: grow(first=first), firsts)
        best = cheapest(costs)
        return rules[best], costs[best]

    def __call__(self, rows: EncodedRows) -> Chosen:
        # A CPU counts fastest one row at a time, within its cache.
        at_once = None if on_cpu() else _ACCELERATOR_ROWS
        return jax.lax.map(self._search, (rows.truth, rows.beliefs), batch_size=at_once)


class GeneratorShape(NamedTuple):
    """All that is static about one model's generator. Equal shapes share their compiled programs.

    Attributes:
        network: The sizes of its inputs, its atoms and its rules.
        max_candidates: The most atoms considered for one input; None for all.
    """

    network: GeneratorConfig
    max_candidates: int | None

    def decoder(
        self,
        generator: nnx.Module,
        embeddings: Float[Array, "atoms width"],
        context: SelectionContext,
        row: EncodedRows,
    ) -> tuple[RuleDecoder, Candidates]:
        """The decoder of one row, which writes rules as positions among that row's candidates."""
        assert context.priors.atom_sizes is not None
        truth, z, belief = map(jnp.asarray, row)
        candidates = find_candidates(context, truth, self.max_candidates, belief)
        decoder = RuleDecoder(
            generator=generator,
            length=self.network.length,
            allow_empty=self.network.allow_empty,
            z=z,
            belief=belief,
            embeddings=candidates.gather(embeddings),
            allowed=candidates.allowed,
            sizes=candidates.gather(context.priors.atom_sizes),
            bias=candidates.gather(context.bias),
        )
        return decoder, candidates


def _embeddings(network: GeneratorConfig, weights: Weights) -> Array:
    with jax.default_matmul_precision("highest"):
        return assemble(network, weights).embed()


class GeneratorSelector(Selector):
    """A network proposes a beam of rules, and their counts pick the best subset of one.

    Where even that rule costs much, the search is run too.

    Attributes:
        context: The count table and the priors.
        weights: The generator's weights.
        embeddings: Those of all atoms, which are computed once.
        search: What is run for the rows whose rule costs more than `search_above_cost`, if anything.
        search_above_cost: See `search`.
        shape: The generator's static configuration.
        beam_width: The rules that are proposed.
        prunes: Whether the counts pick among the proposals and their subsets. If not, the likeliest
            proposal stands as it is, as in the paper.
    """

    # With two rows to a step, a batch is a third quicker than with one, and a single row barely slower.
    cpu_rows = 2

    context: SelectionContext
    weights: Weights
    embeddings: Any
    search: SearchSelector | None
    search_above_cost: Any
    shape: GeneratorShape = struct.field(pytree_node=False)
    beam_width: int = struct.field(pytree_node=False)
    prunes: bool = struct.field(pytree_node=False)

    @classmethod
    def of(cls, fitted: "Fitted") -> Self:
        """The selector of a model. Until the generator is trained, it needs `with_weights`."""
        settings, shape, weights = (
            fitted.settings.generator,
            fitted.generator_shape,
            jax.device_put(fitted.generator),
        )
        threshold, searches = (
            fitted.tuning.search_above_cost,
            settings.prune and settings.searched_share,
        )
        return cls(
            context=fitted.context,
            weights=weights,
            embeddings=run_compiled(_embeddings, (shape.network,), weights, work="light")
            if weights
            else None,
            search=SearchSelector.of(fitted, fitted.context) if searches else None,
            search_above_cost=np.float32(np.inf if threshold is None else threshold),
            shape=shape,
            beam_width=settings.beam_width,
            prunes=settings.prune,
        )

    def with_weights(self, weights: Weights) -> Self:
        """Inside `jit`, the selector with other weights."""
        return self.replace(weights=weights, embeddings=_embeddings(self.shape.network, weights))

    def _beams(self, rows: EncodedRows) -> Beams:
        """Each row's proposals, with their log probabilities."""
        generator = assemble(self.shape.network, self.weights)

        def propose(row: EncodedRows) -> tuple[Array, Array]:
            decoder, candidates = self.shape.decoder(generator, self.embeddings, self.context, row)
            positions, log_probabilities = decoder.beam(self.beam_width)
            return candidates.to_atoms(positions), log_probabilities

        return jax.vmap(propose)(rows)

    def _weighted_beams(self, rows: EncodedRows) -> Beams:
        """Each row's proposals, with the log of `p(rule | x) exp(-cost)`."""
        table, priors = self.context.table, self.context.priors

        def judge(belief: Array, rule: Array) -> tuple[Array, Array]:
            if self.prunes:
                return best_subset(table, priors, belief, rule[None])
            return rule, rule_form_cost(priors, belief, rule, rule_stats(table, rule))

        proposals, log_probabilities = self._beams(rows)
        rules, costs = jax.vmap(jax.vmap(judge, (None, 0)))(jnp.asarray(rows.beliefs), proposals)
        return rules, log_probabilities - costs

    def without_search(self, rows: EncodedRows) -> Chosen:
        """The choice of the generator alone."""
        if self.prunes:
            prune = partial(best_subset, self.context.table, self.context.priors)
            return jax.vmap(prune)(jnp.asarray(rows.beliefs), self._beams(rows)[0])
        rules, scores = self._weighted_beams(rows)
        best = np.arange(len(rules)), cheapest(-scores)
        return rules[best], -scores[best]

    def __call__(self, rows: EncodedRows) -> Chosen:
        proposed = self.without_search(rows)
        if (search := self.search) is None:
            return proposed
        is_searched = is_cheaper(self.search_above_cost, proposed[1])

        def search_some(some: tuple[EncodedRows, Array, Chosen]) -> Chosen:
            rows, is_searched, otherwise = some
            return jax.lax.cond(is_searched.any(), lambda: search(rows), lambda: otherwise)

        found = map_traced_rows(search_some, (rows, is_searched, proposed))
        return _cheaper_of(proposed, found, is_searched)

    def run(self, rows: EncodedRows) -> tuple[np.ndarray, np.ndarray]:
        """The costly rows are gathered for the search's own compiled program."""
        rules, costs = map_rows(operator.call, self._alone, rows, self.step_rows)
        costly = np.flatnonzero(is_cheaper(self.search_above_cost, costs))
        if self.search is not None and len(costly):
            found = self.search.run(take(rows, costly))
            rules[costly], costs[costly] = _cheaper_of((rules[costly], costs[costly]), found, True)
        return rules, costs

    @cached_property
    def _alone(self) -> Self:
        return self.replace(search=None, search_above_cost=None)

    def alternatives(self, rows: EncodedRows, top: int) -> tuple[np.ndarray, np.ndarray]:
        """At least `top` rules for each row, `[rows, rules, length]`, and their log weights."""
        wide = self._alone.replace(beam_width=max(top, self.beam_width))
        return map_rows(GeneratorSelector._weighted_beams, wide, rows, self.step_rows)


def _cheaper_of(
    proposed: tuple[AnyArray, AnyArray],
    found: tuple[AnyArray, AnyArray],
    is_searched: AnyArray | bool,
) -> tuple[AnyArray, AnyArray]:
    """The generator's rules and costs, or the search's where those are clearly cheaper."""
    (rules, costs), (found_rules, found_costs) = proposed, found
    is_better = is_cheaper(found_costs, costs) & is_searched
    where = costs.__array_namespace__().where
    return where(is_better[:, None], found_rules, rules), where(is_better, found_costs, costs)


def threshold_rows(sample: EncodedRows) -> EncodedRows:
    """The last rows of the sample, which the generator does not learn from unless there are few."""
    return take(sample, slice(-_THRESHOLD_ROWS, None))


def padded(per_rule: np.ndarray) -> np.ndarray:
    """A line for each rule, with copies of the last added so that similar sizes share a program."""
    return np.pad(
        per_rule, [(0, -len(per_rule) % 32)] + [(0, 0)] * (per_rule.ndim - 1), mode="edge"
    )


def book_priors(fitted: "Fitted", priors: Priors) -> Priors:
    """The priors with the weights that a book gives to the length and to the leak."""
    census, own = fitted.census, fitted.settings.prior
    further = min(_BOOK_ROWS * census.effect / census.size, _MOST_ATOM_COST)
    is_lowered = fitted.settings.calibrated and not fitted.target.deviance.is_for_amounts
    gamma = own.gamma * (_LEAK_SHARE if is_lowered else 1)
    return with_numbers(priors, length_cost=own.length_cost + further, gamma=gamma)


class BookSelector(Selector):
    """Gives each row the cheapest of some rules that is true of it. The last rule is the empty one.

    The rules' statistics are counted once, and each rule has its own charge and `Priors.price`.
    """

    cpu_rows = 16

    priors: Priors
    rules: Int[Array, "rules length"]
    stats: RuleStats
    charges: Float[Array, " rules"]
    prices: Float[Array, "rules outputs"]

    @classmethod
    def of(cls, fitted: "Fitted", rules: np.ndarray) -> Self:
        """The selector of any rules, by their statistics on the count table, without charges or prices."""
        rules = padded(rules)
        if fitted.digest:
            stats = RuleStats(
                *fitted.digest.records.lookup(rules, *(f"stats/{f}" for f in RuleStats._fields))
            )
        else:
            stats = fitted.context.stats(rules)
        # After a recount, a rule may rest on too few groups. It then has no support.
        stats = stats._replace(support=stats.support * fitted.has_enough_groups(rules))
        arrays = rules, stats, np.zeros_like(stats.rows), np.zeros_like(stats.outcome)
        return cls(book_priors(fitted, make_priors(fitted)), *jax.device_put(arrays))

    @classmethod
    def of_book(cls, fitted: "Fitted", book: Book) -> Self:
        """The selector of a book, with any charges and prices that it has."""
        selector = cls.of(fitted, book.rules)
        if fitted.settings.calibrated:
            # A cost must be that of the very figure that is stated, which the table only estimates.
            outcome, rows = (
                jax.device_put(own.astype(np.float32))
                for own in fitted.records.outcomes(padded(book.rules))
            )
            selector = selector.replace(stats=selector.stats._replace(outcome=outcome, rows=rows))
        own = {"charges": book.charges, "prices": book.prices}
        given = {name: padded(a).astype(np.float32) for name, a in own.items() if a is not None}
        return jax.device_put(selector.replace(**given))

    def costs(self, rows: EncodedRows) -> Float[Array, "rows rules"]:
        """What each rule costs each row; infinite where it is not true."""
        base = jax.tree.map(lambda field: field[-1], self.stats)
        of_row = jax.vmap(rule_cost, (None, None, 0, 0, None))
        costs = jax.vmap(of_row, (None, 0, None, None, None))(
            self.priors, jnp.asarray(rows.beliefs), self.rules, self.stats, base
        )
        gaps = stated_under(self.priors, self.stats)[None] - rows.beliefs[:, None]
        costs += (self.prices[None] * gaps).sum(axis=2) + self.charges[None]
        return jnp.where(all_true(rows.truth, self.rules), costs, jnp.inf)

    def __call__(self, rows: EncodedRows) -> Chosen:
        costs = self.costs(rows)
        return self.rules[cheapest(costs)], costs.min(axis=1)


class _PrintedSelector(Selector):
    """A selector that reads the truths alone. Outside `jit` it runs in NumPy, and compiles nothing."""

    def run(self, rows: EncodedRows) -> tuple[np.ndarray, np.ndarray]:
        chunks = np.array_split(rows.truth, 1 + len(rows.truth) // _PRINTED_ROWS)
        parts: list[Any] = [self(EncodedRows.of(truth)) for truth in chunks]
        return concatenate(parts)


class ScorecardSelector(_PrintedSelector):
    """Gives each row the true rule whose points are nearest to its own, after the rule's charge.

    Of rules that tie, the earliest wins. The fields are those of `Scorecard` and of `Book`, for the rules
    that are offered.
    """

    terms: Any
    points: Any
    rules: Any
    aims: Any
    charges: Any

    @classmethod
    def of(cls, card: Scorecard, book: Book) -> Self:
        """The selector of a book that has its charges."""
        assert book.is_offered is not None
        book, points = book.where(book.is_offered), card.points.copy()
        assert book.aims is not None and book.charges is not None
        # A number's base points may be beyond 32 bits, and they cancel in every distance.
        base = card.points[0] * (points.shape[1] == 1)
        points[0] -= base
        arrays = card.terms, points, book.rules, book.aims - base, book.charges
        return cls(*(array.astype(np.int32) for array in arrays))

    def __call__(self, rows: EncodedRows) -> Chosen:
        sums = (
            distances(total_points(rows.truth, self.terms, self.points), self.aims)
            + self.charges[None]
        )
        sums = sums.__array_namespace__().where(all_true(rows.truth, self.rules), sums, _NEVER)
        return self.rules[sums.argmin(axis=1)], sums.min(axis=1)


class ListSelector(_PrintedSelector):
    """Gives each row the first of some rules that is true of it. The last rule is the empty one."""

    rules: Any  # With their reach atoms, which have no truths.
    conditions: Any

    def __call__(self, rows: EncodedRows) -> Chosen:
        first = all_true(rows.truth, self.conditions).argmax(axis=1)
        return self.rules[first], 0 * first


def selector_of(fitted: "Fitted", book: Book | None) -> Selector:
    """The selector of a model, which picks among the rules of `book` if there is one."""
    if book is None:
        if fitted.settings.selector == "generator":
            return GeneratorSelector.of(fitted)
        return SearchSelector.of(fitted, fitted.context, fitted.settings.search_beam_width)
    if fitted.is_list:
        return ListSelector(book.rules, fitted.pool.plain(book.rules))
    if fitted.scorecard:
        return ScorecardSelector.of(fitted.scorecard, book)
    return BookSelector.of_book(fitted, book)
