"""A closed set of numbered rules, as a book and a list both have."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

EMPTY_ID = 0


def rule_key(rule: np.ndarray) -> tuple[int, ...]:
    """A rule's atoms, whatever their order and padding."""
    return tuple(sorted(filter(None, rule.tolist())))


@dataclass(frozen=True)
class Book:
    """The rules that a model may give. The empty rule is the last.

    Attributes:
        rules: `[rules, length]`; in a list, from the top down.
        ids: Each rule's number, which it keeps through steering and recounts.
        earlier: After a recount, each rule's previous support and prediction, as `[rules, 1 +
            outputs]`.
        prices: `[rules, outputs]`, each rule's own `Priors.price`, if it has one.
    """

    rules: np.ndarray
    ids: np.ndarray
    earlier: np.ndarray | None = None
    prices: np.ndarray | None = None

    @classmethod
    def of(cls, rules: np.ndarray) -> "Book":
        """Numbers the rules from 1, and adds the empty rule."""
        return cls(
            np.pad(rules, [(0, 1), (0, 0)]), np.append(np.arange(1, len(rules) + 1), EMPTY_ID)
        )

    def where(self, kept: np.ndarray) -> "Book":
        """The rules for which `kept` is true."""
        earlier, prices = (None if a is None else a[kept] for a in (self.earlier, self.prices))
        return Book(self.rules[kept], self.ids[kept], earlier, prices)

    def places(self, rules: np.ndarray) -> np.ndarray:
        """The position in the book of each of these rules."""
        places = {rule_key(rule): at for at, rule in enumerate(self.rules)}
        return np.array([places[rule_key(rule)] for rule in rules], int)

    @cached_property
    def by_rule(self) -> dict[tuple[int, ...], int]:
        """Maps each rule's `rule_key` to its id."""
        return dict(zip(map(rule_key, self.rules), self.ids.tolist(), strict=True))
