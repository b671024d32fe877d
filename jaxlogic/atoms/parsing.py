"""Rules that users write as text, read once into atoms."""

import json
import re
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

import pandas as pd

from jaxlogic.atoms.atom import (
    AND,
    BEFORE,
    CONTAINS,
    CUSTOM,
    LACKS,
    MISSING,
    OR,
    PRESENT,
    TWICE,
    Atom,
)
from jaxlogic.atoms.connectives import ARITIES
from jaxlogic.atoms.custom import Connective, CustomAtom
from jaxlogic.atoms.cuts import as_number, date_text
from jaxlogic.data.schema import Schema
from jaxlogic.data.spelling import LOOSE_TRUTHS
from jaxlogic.data.table import Column
from jaxlogic.data.tokens import has_words, join, tokenise
from jaxlogic.errors import InputError, listing, unknown_name

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_OPS = {
    "number": (">=", "<", "=", "!="),
    "date": (">=", "<", "=", "!="),
    "category": ("=", "!="),
    "boolean": ("=", "!="),
    "text": (CONTAINS, LACKS),
}
_ANY_OP = rf"[<>!=]=?|\b(?:{CONTAINS}|{LACKS}|{MISSING}|{PRESENT})\b"


def parse_rule(text: str, schema: Schema, code: Mapping[str, Any]) -> tuple[Atom, ...]:
    """The atoms of a rule that is written as rules are printed."""
    parser = _Parser(text, schema, code)
    try:
        rule = parser.chain()
        if parser.rest:
            raise InputError(f"Nothing joins {parser.rest!r} to it. Put AND before that.")
    except (InputError, json.JSONDecodeError) as error:
        raise InputError(f"Cannot read the rule {text!r}. {error}") from None
    return rule.terms if rule.op == AND else (rule,)


class _Parser:
    def __init__(self, text: str, schema: Schema, code: Mapping[str, Any]) -> None:
        self.rest = text.strip()
        self.columns = {str(column.name): column for column in schema.columns}
        self.own = [name for name, item in code.items() if isinstance(item, CustomAtom)]
        arities = {AND: 2, **ARITIES}
        arities |= {name: item.arity for name, item in code.items() if isinstance(item, Connective)}
        self.unary, self.binary = (
            rf"(?:{'|'.join(name for name in arities if arities[name] == n)})\b" for n in (1, 2)
        )

    def take(self, pattern: str) -> str | None:
        found = re.match(pattern, self.rest)
        if found:
            self.rest = self.rest[found.end() :].lstrip()
        return found[0] if found else None

    def take_name(self, names: Any, before: str) -> str | None:
        options = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        return self.take(rf"(?:{options})(?=\s*(?:{before}))") if options else None

    def chain(self) -> Atom:
        terms, ops = [self.term()], set()
        while op := self.take(self.binary):
            ops.add(op)
            terms.append(self.term())
        if not ops:
            return terms[0]
        if len(ops) > 1 or (len(terms) > 2 and not ops <= {AND, OR}):
            raise InputError("It is unclear what joins first. Add parentheses.")
        (op,) = ops
        if op == BEFORE and {(term.op, term.column) for term in terms} != {
            (CONTAINS, terms[0].column)
        }:
            raise InputError("BEFORE joins two `contains` tests of one column.")
        return Atom(op, terms=tuple(terms))

    def term(self) -> Atom:
        if name := self.take_name(self.own, rf"$|\)|{self.binary}"):
            return Atom(CUSTOM, value=name)
        if name := self.take_name(self.columns, _ANY_OP):
            return self.test(self.columns[name])
        if op := self.take(self.unary):
            return Atom(op, terms=(self.term(),))
        if self.take(r"\("):
            inner = self.chain()
            if not self.take(r"\)"):
                raise InputError("A parenthesis is not closed.")
            return inner
        quoted = self.take(_QUOTED)
        name = json.loads(quoted) if quoted else re.split(_ANY_OP, self.rest)[0].strip()
        if name not in self.columns or not quoted:
            raise unknown_name("test or column", name, [*self.columns, *self.own])
        return self.test(self.columns[name])

    def test(self, column: Column) -> Atom:
        op = self.take(_ANY_OP)
        if op in (MISSING, PRESENT) and column.kind != "text":
            return Atom(op, column.name)
        if op is None or op not in _OPS[column.kind]:
            raise InputError(f"Test {column.name!r} with one of {listing(_OPS[column.kind])}.")
        quoted = self.take(_QUOTED)
        # A bare value runs to the next connective, or to a parenthesis that it did not open.
        bare = rf"(?:(?!\s+{self.binary}|\s+at least twice)[^()]|\([^()]*\))*"
        written = json.loads(quoted) if quoted else (self.take(bare) or "").strip()
        twice = op == CONTAINS and self.take("at least twice")
        return Atom(TWICE if twice else op, column.name, _value(written, column))


def _value(written: str, column: Column) -> Any:
    if column.kind == "category":
        known = {str(label): label for label in column.categories}
        if written not in known:
            raise unknown_name(f"value of {column.name!r}", written, known)
        return known[written]
    try:
        if column.kind == "number" and Decimal(written).is_finite():
            return as_number(Decimal(written))
        if column.kind == "date" and written:
            return date_text(
                pd.to_datetime(written, format="ISO8601").to_datetime64(), column.zoned
            )
        if column.kind == "boolean":
            return LOOSE_TRUTHS[written.lower()]
        if column.kind == "text" and has_words(written):
            return join(tokenise(written))
    except (InvalidOperation, ValueError, KeyError):
        pass
    raise InputError(f"{written!r} is no value for the {column.kind} column {column.name!r}.")
