"""A list: a closed set of rules in order, of which each row gets the first one that is true of it.

A list's rule is counted on the rows that reach it, which are those that satisfy no earlier rule. For
counting, "the row reaches this rule" is one more atom of the rule, its *reach atom*. Those are
numbered from the pool's width on, so the counter treats a list's rules like any others.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxlogic.atoms import bits
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.counting.book import Book
from jaxlogic.counting.context import SelectionContext
from jaxlogic.counting.counter import RuleCounter, distinct_rules
from jaxlogic.counting.rule_space import RuleSpace, Tuning
from jaxlogic.runtime.blocks import block_rows
from jaxlogic.selectors.closed import (
    ClosedSelector,
    candidate_rules,
    padded,
    random_slots,
    rules_holding,
)
from jaxlogic.selectors.interface import Chooser, Chosen, Selector
from jaxlogic.selectors.list_growth import grow_list
from jaxlogic.selectors.search_selector import rival_search

_GROWING_ROWS = 49_152  # The most training rows on which a list is grown.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ListChooser(Chooser):
    """Rules from the top down. The last is the empty one, so every row gets some rule."""

    rules: Int[Array, "rules length"]

    @property
    def step_rows(self) -> int:
        return 8 * block_rows()

    def inputs(self, rows: EncodedRows) -> EncodedRows:
        return EncodedRows.of(rows.truth)

    def __call__(self, rows: EncodedRows) -> Chosen:
        first = rules_holding(rows, self.rules).argmax(axis=1)
        return self.rules[first], jnp.zeros(len(first))


def with_reach_atoms(atom_bits: np.ndarray, rules: np.ndarray) -> np.ndarray:
    """`[atoms, words]` truths, followed by those of each rule's reach atom."""
    reach = np.zeros((bits.bucket(len(rules), 64), atom_bits.shape[1]), atom_bits.dtype)
    left = atom_bits[0]
    for line, rule in zip(reach, rules, strict=False):
        line[:] = left
        left = left & ~np.bitwise_and.reduce(atom_bits[rule[rule < len(atom_bits)]])
    return np.vstack([atom_bits, reach])


def _lean(atom_bits: np.ndarray, rules: np.ndarray) -> np.ndarray:
    """The list without the atoms that remove none of the training rows that reach their rule."""
    rules, left = rules.copy(), atom_bits[0]
    for rule in rules:
        covered = left & np.bitwise_and.reduce(atom_bits[rule])
        for at in np.flatnonzero(rule)[::-1]:
            rest = np.where(np.arange(len(rule)) == at, 0, rule)
            if np.array_equal(left & np.bitwise_and.reduce(atom_bits[rest]), covered):
                rule[at] = 0
        left = left & ~covered
    distinct, places = distinct_rules(rules)
    return distinct[places]


@dataclass(frozen=True)
class ListSelector(ClosedSelector):
    """A closed `Selector` that needs no network to predict."""

    name: ClassVar[str] = "list"
    weighs_costs: ClassVar[bool] = False
    # A row must get the first rule that is true as printed, even if it cites a negated word.
    minds_negations: ClassVar[bool] = False

    def fit(self, space: RuleSpace, sample: EncodedRows | None) -> tuple[Selector, Tuning]:
        """Grows the list.

        With monotone columns, every atom must support the higher outcome, and the predictions must
        decrease down the list.
        """
        slots = random_slots(space, _GROWING_ROWS)
        rows = self.stored_rows(space, slots)
        candidates = candidate_rules(space, space.context, rows, with_singles=True)
        rules = grow_list(space, candidates, rows, slots)
        # The predictions decrease on the sample that the list was grown on. Delete rules until they
        # also decrease when counted on all rows.
        while space.pool.directions.any():
            if (at := self.with_book(Book.of(rules)).first_rise(space)) is None:
                break
            rules = np.delete(rules, at, axis=0)
        rules = _lean(space.index.atom_bits, rules) if len(rules) else rules
        return self.with_book(Book.of(rules)), space.tuning

    def rules_in_force(self, space: RuleSpace) -> Book:
        book = super().rules_in_force(space)
        rules, places = np.pad(book.rules, [(0, 0), (0, 1)]), np.arange(len(book.rules))
        rules[places, np.count_nonzero(rules, axis=1)] = space.pool.width + places
        return Book(rules, book.ids, book.earlier)

    def counter(self, space: RuleSpace) -> RuleCounter:
        rules = self.rules_in_force(space).rules
        return space.counter_on(with_reach_atoms(space.index.atom_bits, rules))

    def countable(self, space: RuleSpace, truth: np.ndarray) -> np.ndarray:
        atom_bits = with_reach_atoms(bits.in_order(truth), self.rules_in_force(space).rules)
        return bits.to_row_bits(atom_bits, np.arange(len(truth)))

    def chooser(self, space: RuleSpace) -> Chooser:
        return ListChooser(jax.device_put(padded(self.rules_in_force(space).rules)))

    def rival_chooser(self, space: RuleSpace, context: SelectionContext) -> Chooser:
        """Uses the search, because the list's later rules are counted without rows like this one."""
        return rival_search(space, context)

    def shown_rivals(self, space: RuleSpace, rules: np.ndarray) -> np.ndarray:
        """Makes the rivals lean, as `fit` has already done for the list's rules."""
        return space.counter.lean(rules)

    def first_rise(self, space: RuleSpace) -> int | None:
        """The position of the first rule that predicts less than the next one, if any does."""
        stated = space.stated(self.rules_in_force(space).rules, self.counter(space))
        (rises,) = np.nonzero(np.diff(stated[:, -1]) > 0)
        return int(rises[0]) if len(rises) else None

    def direction_notes(self, space: RuleSpace) -> Iterator[str]:
        if (at := self.first_rise(space)) is not None:
            ids = self.rules_in_force(space).ids
            yield (
                f"Rule {ids[at]} now states less than rule {ids[at + 1]} below it, so the list is no "
                "longer monotone. Strike it, or condense the model again."
            )
