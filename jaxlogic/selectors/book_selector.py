"""A book: a closed set of rules, of which each row gets the cheapest one that is true of it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.counting.book import Book
from jaxlogic.counting.context import SelectionContext
from jaxlogic.counting.counter import distinct_rules
from jaxlogic.counting.distances import distance
from jaxlogic.counting.rule_space import RuleSpace, Tuning
from jaxlogic.errors import listing
from jaxlogic.functional import Priors, RuleStats, rule_cost
from jaxlogic.functional.priors import stated_under
from jaxlogic.functional.ties import cheapest, decide
from jaxlogic.runtime.blocks import map_rows, take
from jaxlogic.runtime.programs import on_cpu
from jaxlogic.selectors.book_cover import Exchange, cheapest_cover
from jaxlogic.selectors.closed import (
    ClosedSelector,
    candidate_rules,
    padded,
    rules_holding,
    slots_by_weight,
)
from jaxlogic.selectors.interface import Balanced, Chooser, Chosen, Selector
from jaxlogic.selectors.prices import (
    CLEARLY_LESS,
    MOST_FURTHER_COST,
    most_misplaced,
    price_unit,
    priced_sample,
    rule_prices,
)
from jaxlogic.selectors.simplicity import description_lengths

_SCORING_ROWS = 8192  # The training rows whose costs decide which rules enter the book.
_CHUNK = 1024
# Prices are set on this many costs or gaps, within these limits on the rows.
_PRICED_VALUES, _PRICED_ROWS = 1 << 22, (2048, 24_576)
# Each rule has a price for each class. With more classes, a rule has too few rows of each to set them.
_MOST_PRICED_CLASSES = 16
_CPU_STEP_ROWS = 16
# On small data, much of an atom's apparent gain is noise, and the book would vary from fit to fit.
# So each atom in a book costs an extra `_BOOK_ROWS / rows`, up to `_MOST_ATOM_COST`.
_BOOK_ROWS = 70
_MOST_ATOM_COST = 0.01
# Prices favour rules that are better calibrated and leak more. Lowering the leak's weight to this share
# keeps the accuracy, at some cost in sufficiency. It does not help for amounts.
_LEAK_SHARE = 0.8
_CHARGES = 0.3, 1, 3  # The charges of an `Exchange` that are tried, in the unit of prices.
# Of what a book may misplace, the share with which the simple book is kept, and that which exchanges aim at.
_KEPT_SHARE, _AIMED_SHARE = 0.9, 0.6
# How much further from the beliefs the simple book's figures may be, as a share of the empty rule's
# distance. Adult's book of 50 takes about half of this.
_MOST_FURTHER_DISTANCE = 0.02
# In a book of 20, simple rules cost about 0.05 of sufficiency, and under half of them recur even so.
_FEWEST_SIMPLE_RULES = 30


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BookChooser(Chooser):
    """Some rules with their statistics, which are counted once, and their prices.

    The last rule is the empty one.
    """

    priors: Priors
    rules: Int[Array, "rules length"]
    stats: RuleStats
    prices: Float[Array, "rules outputs"]

    @classmethod
    def of(cls, context: SelectionContext, rules: np.ndarray) -> "BookChooser":
        """Counts the rules on the context's table. They have no prices, and their groups are not checked."""
        stats, priors = context.stats(rules), context.priors._replace(groups=None)
        return cls(priors, *jax.device_put((rules, stats, np.zeros_like(stats.outcome))))

    @property
    def step_rows(self) -> int:
        return _CPU_STEP_ROWS if on_cpu() else super().step_rows

    def costs(self, rows: EncodedRows) -> Float[Array, "rows rules"]:
        """What each rule costs each row; infinite where it is not true."""
        base = jax.tree.map(lambda field: field[-1], self.stats)
        of_row = jax.vmap(rule_cost, (None, None, 0, 0, None))
        costs = jax.vmap(of_row, (None, 0, None, None, None))(
            self.priors, jnp.asarray(rows.beliefs), self.rules, self.stats, base
        )
        gaps = stated_under(self.priors, self.stats)[None] - rows.beliefs[:, None]
        costs += (self.prices[None] * gaps).sum(axis=2)
        return jnp.where(rules_holding(rows, self.rules), costs, jnp.inf)

    def __call__(self, rows: EncodedRows) -> Chosen:
        costs = self.costs(rows)
        return self.rules[cheapest(costs)], costs.min(axis=1)


def _has_prices(space: RuleSpace) -> bool:
    return space.settings.calibrated and space.target.outputs <= _MOST_PRICED_CLASSES


def _savings(context: SelectionContext, rules: np.ndarray, rows: EncodedRows) -> np.ndarray:
    """`[rules, rows]`: how much cheaper than the empty rule each rule is for each row, or 0."""
    # The padding adds at least one empty rule at the end, which `BookChooser` needs.
    chooser = BookChooser.of(context, np.pad(rules, [(0, _CHUNK - len(rules) % _CHUNK), (0, 0)]))
    savings = np.empty((len(rules), len(rows.truth)), np.float32)
    for start in range(0, len(rows.truth), _CHUNK):
        some = take(rows, slice(start, start + _CHUNK))
        costs = map_rows(BookChooser.costs, (), (chooser,), some, chooser.step_rows, in_order=True)
        savings[:, start : start + _CHUNK] = np.maximum(costs[:, -1:] - costs[:, : len(rules)], 0).T
    return savings


@dataclass(frozen=True)
class BookSelector(ClosedSelector):
    """A closed `Selector` in which the backbone's belief picks among the true rules."""

    name: ClassVar[str] = "book"

    def adjusted(self, space: RuleSpace, context: SelectionContext) -> SelectionContext:
        further = min(_BOOK_ROWS * space.tuning.design_effect / space.index.size, _MOST_ATOM_COST)
        prior = space.settings.prior
        context = context.with_priors(length_cost=prior.length_cost + further)
        if not space.settings.calibrated or space.target.deviance.is_for_amounts:
            return context
        return context.with_priors(gamma=_LEAK_SHARE * np.asarray(context.priors.gamma))

    def fit(self, space: RuleSpace, sample: EncodedRows | None) -> tuple[Selector, Tuning]:
        """Picks the rules that together lower the training rows' costs most.

        A long, calibrated book prefers simple rules. But calibration and accuracy come before steadiness:
        if that book falls short in either, the rules are picked by their savings alone, and then exchanged.
        """
        settings, context = space.settings, self.adjusted(space, space.context)
        most, per_bit = (settings.max_rules or 1) - 1, settings.prior.simplicity
        prefers_simple = _has_prices(space) and per_bit > 0 and most >= _FEWEST_SIMPLE_RULES
        rows = self.stored_rows(space, slots_by_weight(space, _SCORING_ROWS))
        if not len(rules := candidate_rules(space, context, rows, with_singles=prefers_simple)):
            return self.with_book(Book.of(rules)), space.tuning
        savings = _savings(context, rules, rows)
        picked = cheapest_cover(savings, most)
        if prefers_simple:
            lengths = description_lengths(space.pool, rules, savings)
            simple = cheapest_cover(savings, most, np.exp(-per_bit * lengths))
            if self._holds_up(space, rows, rules[simple], rules[picked]):
                return self.with_book(Book.of(rules[simple])), space.tuning
        if _has_prices(space):
            picked = self._balanceable(space, rows, rules, savings, picked)
        return self.with_book(Book.of(rules[picked])), space.tuning

    def _misplaced(self, space: RuleSpace, rows: EncodedRows, rules: np.ndarray) -> float:
        """What a book of these rules misplaces with its best prices, as a share of what it may."""
        watched, weights = space.watched_outputs, np.full(len(rows.truth), 1 / len(rows.truth))
        gaps = self.with_book(Book.of(rules)).balanced(space, rows, weights).use.gaps
        allowed = most_misplaced(len(rules) + 1) * space.believed_totals[watched].sum()
        return float(np.abs(gaps[:, watched]).sum() / allowed)

    def _holds_up(
        self, space: RuleSpace, rows: EncodedRows, simple: np.ndarray, plain: np.ndarray
    ) -> bool:
        """Whether the simple rules follow the beliefs about as well as the plain, and can be balanced."""

        def distance_left(book: np.ndarray) -> float:
            """It is taken without prices, whose own noise would decide the comparison."""
            rules, given = distinct_rules(self.with_book(Book.of(book)).chooser(space).run(rows)[0])
            stated = space.stated(rules, space.counter)[given]
            left = distance(rows.beliefs.astype(np.float64), stated, space.target.deviance)
            return float(left.mean() / space.belief_spread[1])

        is_close = distance_left(simple) - distance_left(plain) <= _MOST_FURTHER_DISTANCE
        return is_close and self._misplaced(space, rows, simple) <= _KEPT_SHARE

    def _balanceable(
        self,
        space: RuleSpace,
        rows: EncodedRows,
        rules: np.ndarray,
        savings: np.ndarray,
        picked: list[int],
    ) -> list[int]:
        """Exchanges picked rules, at an ever higher charge, until prices can balance the book."""
        watched, least = space.watched_outputs, np.inf
        figures = space.stated(np.pad(rules, [(0, 1), (0, 0)]), space.counter).astype(np.float32)
        least_saving = savings[picked].max(axis=0, initial=0).mean() - MOST_FURTHER_COST
        exchange = Exchange(savings, figures[:, watched], rows.beliefs[:, watched])
        for charge in price_unit(space) * np.array(_CHARGES):
            trial = exchange.improved(picked, charge)
            if savings[trial].max(axis=0, initial=0).mean() < least_saving:
                break
            # A higher charge gives rows worse rules, so it must clearly help.
            if (misplaced := self._misplaced(space, rows, rules[trial])) < CLEARLY_LESS * least:
                picked, least = trial, misplaced
            if least <= _AIMED_SHARE or picked is not trial:
                break
        return picked

    def balanced(self, space: RuleSpace, rows: EncodedRows, weights: np.ndarray) -> Balanced:
        """Gives each rule the price at which it suits its own rows."""
        unpriced = self.with_book(replace(self.book, prices=None))
        if not _has_prices(space):
            return unpriced.as_it_is(space, rows, weights)
        values = max(len(self.book.ids), 8 * space.target.outputs)
        most = int(np.clip(_PRICED_VALUES // values, *_PRICED_ROWS))
        at, shares = priced_sample(space, rows.beliefs, weights, most)
        in_force, chooser, some = (
            self.rules_in_force(space),
            unpriced.chooser(space),
            take(rows, at),
        )
        costs = map_rows(BookChooser.costs, (), (chooser,), chooser.inputs(some), chooser.step_rows)
        figures = space.stated(in_force.rules, space.counter)
        prices = np.zeros((len(self.book.ids), space.target.outputs), np.float32)
        prices[np.isin(self.book.ids, in_force.ids)] = rule_prices(
            space, costs[:, : len(figures)], figures, some.beliefs, shares
        )
        return self.with_book(replace(self.book, prices=prices)).as_it_is(space, rows, weights)

    def chooser(self, space: RuleSpace) -> BookChooser:
        book, chooser = self.rules_in_force(space), self.rival_chooser(space, space.context)
        if book.prices is not None:
            chooser = replace(chooser, prices=jax.device_put(padded(book.prices)))
        if not space.settings.calibrated:
            return chooser
        # A price must act on the very figure that is stated, which the context's table only estimates.
        outcomes, rows = space.counter.outcomes(padded(book.rules))
        exact = jax.device_put((outcomes.astype(np.float32), rows.astype(np.float32)))
        return replace(chooser, stats=chooser.stats._replace(outcome=exact[0], rows=exact[1]))

    def rival_chooser(self, space: RuleSpace, context: SelectionContext) -> BookChooser:
        rules = padded(self.rules_in_force(space).rules)
        chooser = BookChooser.of(self.adjusted(space, context), rules)
        if (is_supported := space.has_enough_groups(rules, space.counter)).all():
            return chooser
        # After a recount, a rule may rest on too few groups. It then has no support.
        support = jax.device_put(np.asarray(chooser.stats.support) * is_supported)
        return replace(chooser, stats=chooser.stats._replace(support=support))

    def direction_notes(self, space: RuleSpace) -> Iterator[str]:
        book = self.rules_in_force(space)
        stated, signs = space.stated(book.rules, space.counter), space.pool.directions[book.rules]
        is_high = (
            decide(stated, space.class_weights) == 1
            if space.target.classes
            else stated[:, 0] > space.centre
        )
        is_against = (signs != 0) & (signs != np.where(is_high, 1, -1)[:, None])
        if wrong := book.ids[is_against.any(axis=1)].tolist():
            yield (
                f"The rules {listing(wrong)} now point against their own decision, and are given to "
                "no row. Condense the model again to replace them."
            )
