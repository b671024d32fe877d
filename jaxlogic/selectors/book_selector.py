"""A book: a closed set of rules, of which each row gets the cheapest one that is true of it."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.counting.book import Book
from jaxlogic.counting.context import SelectionContext
from jaxlogic.counting.rule_space import RuleSpace, Tuning
from jaxlogic.errors import listing
from jaxlogic.functional import Priors, RuleStats, rule_cost
from jaxlogic.functional.ties import cheapest, decide
from jaxlogic.runtime.blocks import map_rows, take
from jaxlogic.runtime.programs import on_cpu
from jaxlogic.selectors.closed import ClosedSelector, candidate_rules, random_slots, rules_holding
from jaxlogic.selectors.interface import Chooser, Chosen, Selector

_SCORING_ROWS = 8192  # The training rows whose costs decide which rules enter the book.
_CHUNK = 1024
_CPU_STEP_ROWS = 16
# On small data, much of an atom's apparent gain is noise, and the book would vary from fit to fit.
# So each atom in a book costs an extra `_BOOK_ROWS / rows`, up to `_MOST_FURTHER_COST`.
_BOOK_ROWS = 70
_MOST_FURTHER_COST = 0.01


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BookChooser(Chooser):
    """Some rules with their statistics, which are counted once. The last rule is the empty one."""

    priors: Priors
    rules: Int[Array, "rules length"]
    stats: RuleStats

    @classmethod
    def of(cls, context: SelectionContext, rules: np.ndarray) -> "BookChooser":
        """Counts the rules on the context's table."""
        return cls(context.priors, *jax.device_put((rules, context.stats(rules))))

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
        return jnp.where(rules_holding(rows, self.rules), costs, jnp.inf)

    def __call__(self, rows: EncodedRows) -> Chosen:
        costs = self.costs(rows)
        return self.rules[cheapest(costs)], costs.min(axis=1)


def cheapest_cover(savings: np.ndarray, most: int) -> list[int]:
    """Picks rules one by one, each time the one that adds most to the total saving.

    `savings` is `[rules, rows]`, and each row counts its largest saving among the picked rules.
    This is the lazy greedy algorithm: a rule's marginal gain can only fall as others are picked, so
    most gains need not be recomputed.
    """
    saved, chosen = np.zeros(savings.shape[1], savings.dtype), list[int]()
    waiting = sorted(zip((-savings.sum(axis=1)).tolist(), range(len(savings)), strict=True))
    while waiting and len(chosen) < most:
        _, at = heapq.heappop(waiting)
        added = float(np.maximum(savings[at] - saved, 0).sum())
        if added > 0 and waiting and added < -waiting[0][0]:
            heapq.heappush(waiting, (-added, at))
        elif added > 0:
            chosen.append(at)
            saved = np.maximum(saved, savings[at])
    return chosen


def _savings(context: SelectionContext, rules: np.ndarray, rows: EncodedRows) -> np.ndarray:
    """`[rules, rows]`: how much cheaper than the empty rule each rule is for each row, or 0."""
    # The padding adds at least one empty rule at the end, which `BookChooser` needs.
    padded = np.pad(rules, [(0, _CHUNK - len(rules) % _CHUNK), (0, 0)])
    chooser = BookChooser.of(context, padded)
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
        further = min(_BOOK_ROWS * space.tuning.copies / space.index.size, _MOST_FURTHER_COST)
        return context.with_priors(length_cost=space.settings.prior.length_cost + further)

    def fit(self, space: RuleSpace, sample: EncodedRows | None) -> tuple[Selector, Tuning]:
        """Picks the rules that together lower the training rows' costs most."""
        context = self.adjusted(space, space.context)
        rows = space.steered_index.rows(random_slots(space, _SCORING_ROWS))
        rules = candidate_rules(space, context, rows)
        picked = cheapest_cover(_savings(context, rules, rows), (space.settings.max_rules or 1) - 1)
        return self.with_book(Book.of(rules[picked])), space.tuning

    def chooser(self, space: RuleSpace) -> Chooser:
        return self.rival_chooser(space, space.context)

    def rival_chooser(self, space: RuleSpace, context: SelectionContext) -> Chooser:
        return BookChooser.of(self.adjusted(space, context), self.padded_rules(space))

    def direction_notes(self, space: RuleSpace) -> Iterator[str]:
        book = self.rules_in_force(space)
        stated, signs = space.stated(book.rules, space.counter), space.pool.directions[book.rules]
        is_high = (
            decide(stated, space.class_weights) == 1 if space.target.classes else stated[:, 0] > 0
        )
        is_against = (signs != 0) & (signs != np.where(is_high, 1, -1)[:, None])
        if wrong := book.ids[is_against.any(axis=1)].tolist():
            yield (
                f"The rules {listing(wrong)} now point against their own decision, and are given to "
                "no row. Condense the model again to replace them."
            )
