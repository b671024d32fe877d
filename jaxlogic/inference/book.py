"""A closed set of rules: a book, from which the backbone picks, or a list, which is read in order.

A list's rule is counted on the rows that reach it. Reaching it is a further atom of the rule, its
*mark*, numbered from the pool's width on. So the counter treats all rules alike.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxlogic.atoms import bits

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
        earlier: After a recount, `[rules, 1 + outputs]`: each rule's support before, and what it stated.
    """

    rules: np.ndarray
    ids: np.ndarray
    earlier: np.ndarray | None = None

    @classmethod
    def of(cls, rules: np.ndarray) -> "Book":
        """Numbers the rules from 1, and adds the empty rule."""
        return cls(
            np.pad(rules, [(0, 1), (0, 0)]), np.append(np.arange(1, len(rules) + 1), EMPTY_ID)
        )

    def where(self, kept: np.ndarray) -> "Book":
        """The marked rules."""
        return Book(
            self.rules[kept], self.ids[kept], None if self.earlier is None else self.earlier[kept]
        )

    def marked(self, width: int) -> "Book":
        """The list whose rules have their marks, given the pool's width."""
        rules = np.pad(self.rules, [(0, 0), (0, 1)])
        rules[np.arange(len(rules)), np.count_nonzero(rules, axis=1)] = width + np.arange(
            len(rules)
        )
        return Book(rules, self.ids, self.earlier)

    @cached_property
    def by_rule(self) -> dict[tuple[int, ...], int]:
        """The id under each `rule_key`."""
        return dict(zip(map(rule_key, self.rules), self.ids.tolist(), strict=True))


def with_marks(atom_bits: np.ndarray, rules: np.ndarray) -> np.ndarray:
    """`[atoms, words]` truths, followed by those of reaching each rule of a list."""
    marks = np.zeros((bits.bucket(len(rules), 64), atom_bits.shape[1]), atom_bits.dtype)
    left = atom_bits[0]
    for mark, rule in zip(marks, rules, strict=False):
        mark[:] = left
        left = left & ~np.bitwise_and.reduce(atom_bits[rule[rule < len(atom_bits)]])
    return np.vstack([atom_bits, marks])
