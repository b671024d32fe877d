"""What a book or a list keeps of its training rows when it is saved without them. All are sums over rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxlogic.data.design import Census, Summary
from jaxlogic.nn.weights import under
from jaxlogic.rules.parts import rule_key


class ColumnReference(NamedTuple):
    """How one column's atoms fall on some rows.

    Attributes:
        rows: The number of rows.
        by_atom: Those on which each atom holds.
        by_bin: Pairs of a bin's key and its rows. On the rows of one bin, the same atoms hold.
        most_gaps: An upper bound on the rows without a value.
        most_unseen: Likewise for those with a rare category.
        correlation: How alike the column's values are within a group.
    """

    rows: int
    by_atom: list[int]
    by_bin: list[tuple[int, int]]
    most_gaps: int
    most_unseen: int
    correlation: float


class Reference(NamedTuple):
    """One view of the training rows, with which monitoring compares a batch.

    Attributes:
        group_size: The rows in a typical group.
        columns: By their names, as text.
        uses: For each of a few samples, pairs of a rule and the rows that get it.
    """

    group_size: float
    columns: dict[str, ColumnReference]
    uses: list[list[tuple[tuple[int, ...], int]]]


class StoredRecords:
    """Answers as a `RuleCounter` would, for the rules whose records were stored."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays = arrays
        self._places = {rule_key(rule): at for at, rule in enumerate(arrays["rules"])}

    def lookup(self, rules: np.ndarray, *names: str) -> Any:
        """The named statistics of these rules."""
        places = np.array([self._places[rule_key(rule)] for rule in rules], int)
        return tuple(self._arrays[name][places] for name in names)

    def counts(self, rules: np.ndarray) -> np.ndarray:
        return self.lookup(rules, "counts")[0]

    def group_counts(self, rules: np.ndarray) -> np.ndarray:
        return self.lookup(rules, "summary/groups")[0]

    def outcomes(self, rules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.lookup(rules, "outcomes", "weights")

    def summaries(self, rules: np.ndarray, decisions: np.ndarray) -> Summary:
        return Summary(*self.lookup(rules, *(f"summary/{name}" for name in Summary._fields)))

    def leaks(self, rules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.lookup(np.pad(rules, [(1, 0), (0, 0)]), "leaks", "beliefs")


@dataclass(frozen=True)
class Digest:
    """All that predicting, explaining, monitoring and the report need to know of the training rows.

    Attributes:
        census: Their number, and how they are weighted and grouped.
        references: For monitoring.
        arrays: Named as `explain.digests.digest_of` names them.
    """

    census: Census
    references: list[Reference]
    arrays: Mapping[str, np.ndarray]

    def part(self, name: str) -> dict[str, Any]:
        """The arrays whose names start with this one, by the rest of their names."""
        return under(name, self.arrays)

    @cached_property
    def records(self) -> StoredRecords:
        """Those of the book's rules and of their parts."""
        return StoredRecords(self.part("records"))
