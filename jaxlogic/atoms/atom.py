"""Atoms as data, and their text. The text is a view: no rule is ever evaluated from it."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from jaxlogic.data.table import Name
from jaxlogic.errors import printable

MISSING, PRESENT = "is missing", "is not missing"
CONTAINS, LACKS, TWICE = WORD_OPS = "contains", "lacks", "contains twice"
AND, OR, NOT, BEFORE = "AND", "OR", "NOT", "BEFORE"
CUSTOM = "custom"  # The user's own function; the value is its name.
FIXED = "rule"  # One rule of the user's fixed set, which selectors take whole, as a single atom.
EMPTY_RULE = "(no rule: the base rate of all training rows)"
_NEEDS_QUOTES = re.compile(r'^$|^\s|\s$|"|\b(AND|OR|NOT|BEFORE)\b| (=|!=|<|>=) ')


@dataclass(frozen=True)
class Atom:
    """A Boolean test of one input.

    Attributes:
        op: The test, such as `>=`, `is missing` or `contains`; for a compound, the connective.
        column: The column that it reads.
        value: What the column is compared with. A date is an ISO 8601 string.
        terms: A compound's parts.
    """

    op: str
    column: Name | None = None
    value: Any = None
    terms: tuple["Atom", ...] = ()

    def __str__(self) -> str:
        if self.op == CUSTOM:
            return printable(self.value)
        if self.op == FIXED:
            return rule_text(self.terms)
        if len(self.terms) == 1:
            (term,) = self.terms
            return f"{self.op} {term}" if term.terms else f"{self.op} ({term})"
        if self.terms:
            return "(" + f" {self.op} ".join(map(str, self.terms)) + ")"
        if self.op == TWICE:
            return f"{_show(self.column)} contains {quoted(self.value)} at least twice"
        if self.op in WORD_OPS:
            return f"{_show(self.column)} {self.op} {quoted(self.value)}"
        if self.value is None:
            return f"{_show(self.column)} {self.op}"
        return f"{_show(self.column)} {self.op} {_show(self.value)}"

    def leaves(self) -> Iterator["Atom"]:
        """The simple atoms that this one is made of."""
        if not self.terms:
            yield self
        for term in self.terms:
            yield from term.leaves()

    def parts(self) -> Iterator["Atom"]:
        """This atom and all within it, each after its terms."""
        for term in self.terms:
            yield from term.parts()
        yield self

    def to_record(self) -> dict[str, Any]:
        """The atom as plain JSON values."""
        if self.terms:
            return {"op": self.op, "terms": [term.to_record() for term in self.terms]}
        return {"column": self.column, "op": self.op, "value": self.value}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Atom":
        """Undoes `to_record`."""
        terms = tuple(map(cls.from_record, record.get("terms", ())))
        return cls(record["op"], record.get("column"), record.get("value"), terms)


NULL = Atom("always")


def quoted(text: str) -> str:
    """The text in double quotes, escaped."""
    return printable(json.dumps(text, ensure_ascii=False))


def _show(value: Any) -> str:
    text = str(value)
    return quoted(text) if _NEEDS_QUOTES.search(text) or not text.isprintable() else text


def rule_text(atoms: Iterable[Atom]) -> str:
    """A conjunction as users read it.

    >>> rule_text([Atom(">=", "age", 28), Atom("=", "x AND y", "O'Neil")])
    'age >= 28 AND "x AND y" = O\\'Neil'
    """
    return " AND ".join(map(str, atoms)) or EMPTY_RULE
