"""What a book and a list share: a numbered set of rules, and the candidates that it is picked from."""

import dataclasses
import functools
import operator
from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.config import Settings
from jaxlogic.counting.book import Book, rule_key
from jaxlogic.counting.context import SelectionContext
from jaxlogic.counting.counter import distinct_rules
from jaxlogic.counting.rule_space import RuleSpace
from jaxlogic.data.training_set import named_rng
from jaxlogic.functional.search import subset_masks
from jaxlogic.nn.layers import unpack_bytes
from jaxlogic.runtime.blocks import take
from jaxlogic.selectors.interface import MEASURED_ROWS, Selector, SelectorRecord
from jaxlogic.selectors.search_selector import SearchChooser

_SEARCHED_ROWS = 4096
_MOST_CANDIDATES = 4095
# The most single atoms that are tried as rules, and as additions to a list's rules.
MOST_ATOMS = 1024
_RULES_PER_BLOCK = 32


def padded(per_rule: np.ndarray) -> np.ndarray:
    """A line for each rule, with copies of the last added so that similar sizes share a program."""
    return np.pad(per_rule, [(0, -len(per_rule) % _RULES_PER_BLOCK), (0, 0)], mode="edge")


@dataclass(frozen=True)
class ClosedSelector(Selector):
    """A `Selector` that gives only the rules of its `book`. Before `fit`, that is the empty rule."""

    rules: Book

    @classmethod
    def unfitted(cls, settings: Settings) -> Self:
        return cls(Book.of(np.zeros((0, settings.max_length), np.int32)))

    @property
    def book(self) -> Book:
        return self.rules

    def with_book(self, book: Book) -> Self:
        return dataclasses.replace(self, rules=book)

    def rules_in_force(self, space: RuleSpace) -> Book:
        rules = self.book.rules
        is_usable = (space.usable_atoms[rules] | (rules == 0)).all(axis=1)
        is_struck = np.array([rule_key(rule) in space.steering.struck for rule in rules])
        return self.book.where(is_usable & ~is_struck)

    def priced_rows(self, space: RuleSpace) -> int:
        return MEASURED_ROWS

    def to_record(self) -> SelectorRecord:
        book = self.book
        earlier = None if book.earlier is None else book.earlier.tolist()
        facts = {"rules": book.rules.tolist(), "ids": book.ids.tolist(), "earlier": earlier}
        facts["prices"] = None if book.prices is None else book.prices.tolist()
        return SelectorRecord({"book": facts}, {})

    def restored(self, space: RuleSpace, record: SelectorRecord) -> Self:
        facts = record.facts["book"]
        earlier = facts["earlier"] and np.array(facts["earlier"])
        prices = facts["prices"] and np.array(facts["prices"], np.float32)
        return self.with_book(
            Book(np.array(facts["rules"], np.int32), np.array(facts["ids"]), earlier, prices)
        )


def rules_holding(
    rows: EncodedRows, rules: Int[Array, "rules length"]
) -> Bool[Array, "rows rules"]:
    """Which rules are true of each row. A list's reach atoms are ignored."""
    holds = unpack_bytes(jnp.asarray(rows.truth))
    atoms = jnp.where(rules < holds.shape[1], rules, 0)
    return functools.reduce(operator.and_, (holds[:, column] for column in atoms.T))


def random_slots(space: RuleSpace, most: int) -> np.ndarray:
    """The slots of a random sample of the training rows."""
    return named_rng(space.settings.random_state, "book").permutation(space.index.slots)[:most]


def slot_weights(space: RuleSpace, slots: np.ndarray) -> np.ndarray:
    """The weights of the training rows in these slots, over the mean weight."""
    weights = space.weights
    return (
        np.ones(len(slots), np.float32)
        if weights is None
        else weights[space.index.positions[slots]]
    )


def slots_by_weight(space: RuleSpace, most: int) -> np.ndarray:
    """`random_slots`, in which a row occurs about as often as its weight says, so that all count alike."""
    slots = random_slots(space, space.index.size)
    if space.weights is None:
        return slots[:most]
    ends = slot_weights(space, slots).cumsum(dtype=np.float64)
    drawn = slots[np.searchsorted(ends, (np.arange(most) + 0.5) * ends[-1] / most)]
    return named_rng(space.settings.random_state, "weights").permutation(drawn)


def candidate_rules(
    space: RuleSpace, context: SelectionContext, rows: EncodedRows, with_singles: bool
) -> np.ndarray:
    """The commonest subsets of the rules that the search gives these rows, and any single atoms.

    All are lean and distinct. None is empty, has been struck, or rests on too few groups.
    """
    length = space.settings.max_length
    found, _ = SearchChooser.of(space, context).run(take(rows, slice(_SEARCHED_ROWS)))
    distinct, given = distinct_rules(found)
    masks = subset_masks(length)
    subsets, origins = distinct_rules(
        (distinct[:, None] * masks).reshape(-1, length).astype(np.int32)
    )
    # Each row votes for every subset of its rule.
    votes = np.bincount(origins, np.repeat(np.bincount(given), len(masks)))
    common = subsets[np.argsort(-votes, kind="stable")[:_MOST_CANDIDATES]]
    ranking, most = space.relevance.ranking, MOST_ATOMS if with_singles else 0
    singles = np.pad(ranking[space.usable_atoms[ranking]][:most, None], [(0, 0), (0, length - 1)])
    rules, _ = space.counter.distinct_lean(np.vstack([common, singles]))
    is_kept = [rule.any() and rule_key(rule) not in space.steering.struck for rule in rules]
    return rules[np.array(is_kept, bool) & space.has_enough_groups(rules, space.counter)]
