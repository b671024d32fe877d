"""Atoms as data, and how they are printed. The printed text is never used to evaluate a rule."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from jaxlogic.data.table import Column, Name
from jaxlogic.errors import printable

MISSING, PRESENT = "is missing", "is not missing"
CONTAINS, LACKS, TWICE = WORD_OPS = "contains", "lacks", "contains twice"
AT_LEAST, AT_MOST = GROUP_OPS = "contains at least", "contains at most"
TEXT_OPS = WORD_OPS + GROUP_OPS
IN, NOT_IN = "in", "not in"
HOUR, WEEKDAY, DAY, MONTH = "hour in", "weekday in", "day in", "month in"
# For each cyclic part of a date, a map from its numbers, in order, to their printed names.
CYCLES: dict[str, dict[int, str]] = {
    HOUR: {n: str(n) for n in range(24)},
    WEEKDAY: dict(enumerate("Mon Tue Wed Thu Fri Sat Sun".split())),  # noqa: SIM905
    DAY: {n: str(n) for n in range(1, 32)},
    MONTH: dict(enumerate("Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(), 1)),  # noqa: SIM905
}
AND, OR, NOT, BEFORE = "AND", "OR", "NOT", "BEFORE"
ARITIES = {OR: 2, NOT: 1, BEFORE: 2}
CUSTOM = "custom"  # The user's own function; the value is its name.
# A whole rule from the user's fixed set. Selectors treat it as a single atom.
FIXED = "rule"
EMPTY_RULE = "(no rule: the base rate of all training rows)"
_NEEDS_QUOTES = re.compile(r'^$|^\s|\s$|"|\b(AND|OR|NOT|BEFORE)\b| (=|!=|<|>=) ')


@dataclass(frozen=True)
class Atom:
    """A Boolean test of one input.

    Attributes:
        op: The test, such as `>=`, `is missing` or `contains`; for a compound, the connective.
        column: The column that it reads.
        value: What the column is compared with. A date is an ISO 8601 string, and a set is a tuple.
        terms: A compound's parts.
        excepted: The special codes that a threshold never holds on. In records this is `except`.
        bound: For a set of ordered categories, the comparison that it prints as.
        name: For a word group, its name.
        words: For a word group, its words and phrases. `value` is then compared with the number of
            distinct members that a text contains.
        zone: For a part of a date, the time zone in which it is taken, if the column has one.
        is_concept: Whether it tests a concept, and so prints as that column's name.
    """

    op: str
    column: Name | None = None
    value: Any = None
    terms: tuple["Atom", ...] = ()
    excepted: tuple[int | float, ...] = ()
    bound: tuple[str, object] | None = None
    name: str | None = None
    words: tuple[str, ...] = ()
    zone: str | None = None
    is_concept: bool = field(default=False, compare=False, repr=False)

    def __str__(self) -> str:
        if self.op == CUSTOM:
            return printable(self.value)
        if self.is_concept and self.op == "=":
            return (
                quote_if_needed(self.column)
                if self.value
                else f"{NOT} {quote_if_needed(self.column)}"
            )
        if self.op == FIXED:
            return rule_text(self.terms, bands=False)
        if len(self.terms) == 1:
            (term,) = self.terms
            return f"{self.op} {term}" if term.terms else f"{self.op} ({term})"
        if self.terms:
            return "(" + f" {self.op} ".join(map(str, self.terms)) + ")"
        if self.op in GROUP_OPS:
            return f"{group_amount(self)} in {quote_if_needed(self.column)}"
        if self.op == TWICE:
            return f"{quote_if_needed(self.column)} contains {quoted(self.value)} at least twice"
        if self.op in WORD_OPS:
            return f"{quote_if_needed(self.column)} {self.op} {quoted(self.value)}"
        if self.value is None:
            return f"{quote_if_needed(self.column)} {self.op}"
        if self.op in CYCLES:
            part = self.op.removesuffix(" in")
            zone = f" [{self.zone}]" if self.zone else ""
            return f"{part}({quote_if_needed(self.column)}) in {_cyclic_range_text(self)}{zone}"
        if self.op in (IN, NOT_IN) and not self.bound:
            return f"{quote_if_needed(self.column)} {self.op} {_set_text(self.value)}"
        op, value = self.bound or (self.op, self.value)
        return f"{quote_if_needed(self.column)} {op} {quote_if_needed(value)}{_exceptions(self)}"

    @property
    def phrases(self) -> tuple[str, ...]:
        """The words and phrases that a test of a text looks for."""
        return (self.value,) if self.op in WORD_OPS else self.words

    def with_concepts(self, columns: Collection[Name]) -> "Atom":
        """The same atom, in which the tests of these Boolean columns print as their names."""
        terms = tuple(term.with_concepts(columns) for term in self.terms)
        return replace(self, terms=terms, is_concept=self.column in columns)

    def leaves(self) -> Iterator["Atom"]:
        """The simple atoms that this one is made of."""
        if not self.terms:
            yield self
        for term in self.terms:
            yield from term.leaves()

    def parts(self) -> Iterator["Atom"]:
        """Yields this atom and all atoms nested in it, with terms before their compound."""
        for term in self.terms:
            yield from term.parts()
        yield self

    def to_record(self) -> dict[str, object]:
        """The atom as plain JSON values."""
        if self.terms:
            return {"op": self.op, "terms": [term.to_record() for term in self.terms]}
        value = list(self.value) if isinstance(self.value, tuple) else self.value
        if self.op in GROUP_OPS:
            return {
                "column": self.column,
                "op": self.op,
                "value": value,
                "name": self.name,
                "words": list(self.words),
            }
        more = {"except": self.excepted, "bound": self.bound}
        record = {"column": self.column, "op": self.op, "value": value}
        record |= {key: list(items) for key, items in more.items() if items}
        return record | ({"zone": self.zone} if self.zone else {})

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Atom":
        """Undoes `to_record`."""
        value = record.get("value")
        return cls(
            op=record["op"],
            column=record.get("column"),
            value=tuple(value) if isinstance(value, list) else value,
            terms=tuple(map(cls.from_record, record.get("terms", ()))),
            excepted=tuple(record.get("except", ())),
            bound=tuple(record.get("bound", ())) or None,
            name=record.get("name"),
            words=tuple(record.get("words", ())),
            zone=record.get("zone"),
        )


NULL = Atom("always")


def quoted(text: str) -> str:
    """The text in double quotes, escaped."""
    return printable(json.dumps(text, ensure_ascii=False))


def quote_if_needed(value: object) -> str:
    """A name or a value, in quotes if it could be misread within a rule."""
    text = str(value)
    return quoted(text) if _NEEDS_QUOTES.search(text) or not text.isprintable() else text


def group_amount(atom: Atom) -> str:
    """What a word group's atom asks of a text.

    >>> group_amount(Atom(AT_LEAST, "review", 2, name="PRAISE"))
    '2+ of PRAISE'
    """
    amount = (
        f"{atom.value}+"
        if atom.op == AT_LEAST
        else f"at most {atom.value}"
        if atom.value
        else "none"
    )
    name = (
        atom.name
        if atom.name and atom.name.isprintable() and not {*atom.name} & {*' "()'}
        else quote_if_needed(atom.name)
    )
    return f"{amount} of {name}"


def _set_text(values: Iterable[object]) -> str:
    shown = (quoted(str(v)) if {*str(v)} & {*",{}"} else quote_if_needed(v) for v in values)
    return "{" + ", ".join(shown) + "}"


def _cyclic_range_text(atom: Atom) -> str:
    """Formats a range of hours, weekdays, days or months, which may wrap around: `22..6`."""
    first, last = (CYCLES[atom.op][atom.value[end]] for end in (0, -1))
    return first if first == last else f"{first}..{last}"


def _exceptions(*thresholds: Atom) -> str:
    """An `except {...}` suffix listing the special codes that seem to satisfy the thresholds."""
    codes = [
        code
        for code in thresholds[0].excepted
        if all((code >= atom.value) == (atom.op == ">=") for atom in thresholds)
    ]
    return f" except {_set_text(codes)}" if codes else ""


def _banded(atoms: list[Atom]) -> Iterator[str]:
    """Yields each atom's text, merging a lower and an upper threshold on a column into a band."""
    while atoms:
        atom = atoms.pop(0)
        partners = [a for a in atoms if a.column == atom.column and {a.op, atom.op} == {">=", "<"}]
        if not partners:
            yield str(atom)
            continue
        atoms.remove(partners[0])
        low, high = (atom, partners[0]) if atom.op == ">=" else (partners[0], atom)
        yield f"{low.value} <= {quote_if_needed(low.column)} < {high.value}{_exceptions(low, high)}"


def rule_text(atoms: Iterable[Atom], bands: bool = True) -> str:
    """A conjunction as users read it.

    >>> rule_text([Atom("<", "age", 40), Atom(HOUR, "when", (22, 23, 0)), Atom(">=", "age", 28)])
    '28 <= age < 40 AND hour(when) in 22..0'
    >>> rule_text([Atom(">=", "age", 28), Atom("=", "x AND y", "O'Neil")])
    'age >= 28 AND "x AND y" = O\\'Neil'
    """
    return " AND ".join(_banded(list(atoms)) if bands else map(str, atoms)) or EMPTY_RULE


# Marks an atom that is not monotone, and so can support neither decision.
BOTH_WAYS = 2


def direction_of(atom: Atom, columns: Mapping[Name | None, Column]) -> int:
    """The way in which an atom's truth moves when its columns change to raise the prediction.

    Returns 1 if the atom can only turn true, -1 if it can only turn false, 0 if no column with a
    direction affects it, and otherwise `BOTH_WAYS`. With `income` rising, `income >= 50` gives 1
    and `income < 50` gives -1.
    """
    if atom.terms:
        signs = {direction_of(term, columns) for term in atom.terms} - {0}
        if not signs:
            return 0
        if len(signs) > 1 or BOTH_WAYS in signs or atom.op not in (AND, FIXED, OR, NOT):
            return BOTH_WAYS
        return signs.pop() * (-1 if atom.op == NOT else 1)
    column = columns.get(atom.column)
    op, value = atom.bound or (atom.op, atom.value)
    if (
        not column
        or not column.direction
        or op in (MISSING, PRESENT)
        or (op == "=" and value in column.special)
    ):
        return 0
    if column.kind == "boolean":
        return column.direction * (1 if value == (op == "=") else -1)
    return {">=": column.direction, "<": -column.direction}.get(op, BOTH_WAYS)
