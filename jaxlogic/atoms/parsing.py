"""Reads what users write: rules as text, and the columns, words and atoms that priors and `steer` name."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxlogic.atoms.atom import (
    AND,
    ARITIES,
    AT_LEAST,
    AT_MOST,
    BEFORE,
    CONTAINS,
    CUSTOM,
    CYCLES,
    IN,
    LACKS,
    MISSING,
    NOT,
    NOT_IN,
    OR,
    PRESENT,
    TWICE,
    WORD_OPS,
    Atom,
    quote_if_needed,
)
from jaxlogic.atoms.custom import Connective, CustomAtom
from jaxlogic.atoms.cuts import as_number, date_text
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.atoms.table_atoms import ordered_atom
from jaxlogic.data.literals import LOOSE_TRUTHS, fold
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Column, Label, Name
from jaxlogic.data.tokens import join, phrase_tokens, tokenise
from jaxlogic.errors import InputError, listing, unknown_name

Groups = Mapping[str, tuple[str, ...]]
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_OPS = {
    "number": (">=", "<", "=", "!="),
    "date": (">=", "<", "=", "!="),
    "category": ("=", "!=", IN, NOT_IN),
    "boolean": ("=", "!="),
    "text": (CONTAINS, LACKS),
}
_ANY_OP = rf"[<>!=]=?|\b(?:{CONTAINS}|{LACKS}|{MISSING}|{PRESENT})\b|\b(?:{NOT_IN}|{IN})(?= *\{{)"
_BAND_START = r"-?\d[\w.:+-]*(?= *<=)"


def parse_rule(
    text: str,
    schema: Schema,
    code: Mapping[str, CustomAtom | Connective],
    groups: Groups | None = None,
) -> tuple[Atom, ...]:
    """Parses a rule, written in the syntax in which rules are printed, into its atoms."""
    parser = _Parser(text, schema, code, groups or {})
    try:
        rule = parser.chain()
        if parser.rest:
            raise InputError(f"Nothing joins {parser.rest!r} to it. Put AND before that.")
    except (InputError, json.JSONDecodeError) as error:
        raise InputError(f"Cannot read the rule {text!r}. {error}") from None
    except RecursionError:
        raise InputError(f"The rule {text[:60]!r}... is nested too deeply. Simplify it.") from None
    return rule.terms if rule.op == AND else (rule,)


class _Parser:
    def __init__(
        self, text: str, schema: Schema, code: Mapping[str, CustomAtom | Connective], groups: Groups
    ) -> None:
        self.groups = groups
        self.rest = text.strip()
        self.bands: set[Atom] = set()
        self.columns = {str(column.name): column for column in schema.columns}
        self.custom_names = [name for name, item in code.items() if isinstance(item, CustomAtom)]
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

    def take_name(self, names: Iterable[str], before: str) -> str | None:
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
        # A band such as `28 <= age < 40` contributes its two thresholds as separate atoms.
        if op == AND:
            terms = [
                part for term in terms for part in (term.terms if term in self.bands else [term])
            ]
        return Atom(op, terms=tuple(terms))

    def term(self) -> Atom:
        if name := self.take_name(self.custom_names, rf"$|\)|{self.binary}"):
            return Atom(CUSTOM, value=name)
        if name := self.take_name(self.columns, _ANY_OP):
            return self.test(self.columns[name])
        concepts = {
            quote_if_needed(name) if is_true else f"{NOT} {quote_if_needed(name)}": Atom(
                "=", column.name, is_true
            )
            for name, column in self.columns.items()
            for is_true in (True, False)
            if column.kind == "boolean"
        }
        if name := self.take_name(concepts, rf"$|\)|{self.binary}"):
            return concepts[name]
        if amount := self.take(r"([0-9]{1,6}\+|none|at most [0-9]{1,6}) of\b"):
            return self.group(amount)
        if low := self.take(_BAND_START):
            return self.band(low)
        for part in CYCLES:
            if self.take(rf"{part.removesuffix(' in')}\("):
                return self.cycle(part)
        if op := self.take(self.unary):
            return Atom(op, terms=(self.term(),))
        if self.take(r"\("):
            inner = self.chain()
            if not self.take(r"\)"):
                raise InputError("A parenthesis is not closed.")
            return inner
        return self.test(self.column(_ANY_OP))

    def column(self, before: str) -> Column:
        if name := self.take_name(self.columns, before):
            return self.columns[name]
        quoted = self.take(_QUOTED)
        name = json.loads(quoted) if quoted else re.split(before, self.rest)[0].strip()
        if name not in self.columns or not quoted:
            raise unknown_name("test or column", name, [*self.columns, *self.custom_names])
        return self.columns[name]

    def group(self, amount: str) -> Atom:
        quoted = self.take(_QUOTED)
        name = json.loads(quoted) if quoted else self.take_name(self.groups, r"in\b") or ""
        if name not in self.groups or not self.take(r"in\b"):
            raise InputError(
                "Name one of your word groups and its column, as in '2+ of PRAISE in text'. The "
                f"groups are: {listing(self.groups)}."
            )
        column = self.column(rf"$|\)|{self.binary}")
        number = int(re.sub(r"\D", "", amount) or 0)
        op = AT_LEAST if "+" in amount else AT_MOST
        if column.kind != "text" or (op == AT_LEAST and not number):
            raise InputError(
                "A word group tests a text column, for 1+ words or more, or for at most some."
            )
        return Atom(op, column.name, number, name=name, words=self.groups[name])

    def band(self, low: str) -> Atom:
        self.take("<=")
        high = self.test(column := self.column(_ANY_OP))
        if high.op != "<":
            raise InputError("Write a band as LOW <= COLUMN < HIGH.")
        band = Atom(
            AND, terms=(Atom(">=", column.name, _value(low, column), excepted=column.special), high)
        )
        self.bands.add(band)
        return band

    def cycle(self, op: str) -> Atom:
        column = self.column(r"\)")
        written = self.take(r"\) +in +\w+(\.\.\w+)?") or ""
        numbers, names = list(CYCLES[op]), list(CYCLES[op].values())
        ends = written.rpartition(" ")[2].split("..")
        if column.kind != "date" or not {*ends} <= {*names}:
            raise InputError(f"Test a date column as in {Atom(op, 'COLUMN', tuple(numbers[:3]))}.")
        first, last = names.index(ends[0]), names.index(ends[-1])
        if (zone := self.take(r"\[[^\]]*\]")) and zone[1:-1] != column.zone:
            raise InputError(
                f"The times of {column.name!r} are in {column.zone or 'no zone'}, not {zone}. Convert "
                "the column, or leave the zone out."
            )
        arc = (numbers * 2)[first : first + (last - first) % len(numbers) + 1]
        return Atom(op, column.name, tuple(arc), zone=column.zone)

    def members(self, column: Column) -> tuple[Label, ...]:
        values, mark = [], self.take(r"\{")
        while mark in ("{", ","):
            quoted = self.take(_QUOTED)
            values.append(
                _value(
                    json.loads(quoted) if quoted else (self.take("[^,}]*") or "").strip(), column
                )
            )
            mark = self.take("[,}]")
        if not mark:
            raise InputError("Write a set as {A, B}.")
        return tuple(sorted({*values}, key=str))

    def test(self, column: Column) -> Atom:
        op = self.take(_ANY_OP)
        if op in (MISSING, PRESENT) and column.kind != "text":
            return Atom(op, column.name)
        known = _OPS[column.kind] + (">=", "<") * column.ordered
        if op is None or op not in known:
            raise InputError(f"Test {column.name!r} with one of {listing(known)}.")
        if op in (IN, NOT_IN):
            return Atom(op, column.name, self.members(column))
        quoted = self.take(_QUOTED)
        # A bare value runs to the next connective, or to a parenthesis that it did not open.
        bare = rf"(?:(?!\s+{self.binary}|\s+at least twice|\s+except \{{)[^()]|\([^()]*\))*"
        written = json.loads(quoted) if quoted else (self.take(bare) or "").strip()
        if op in (">=", "<"):
            if column.ordered:
                return ordered_atom(column, op, _value(written, column))
            if self.take("except") and not {*self.members(column)} <= {*column.special}:
                raise InputError(
                    f"Name the codes of {column.name!r} in special_values, or with --special."
                )
            return Atom(op, column.name, _value(written, column), excepted=column.special)
        twice = op == CONTAINS and self.take("at least twice")
        return Atom(TWICE if twice else op, column.name, _value(written, column))


def _value(written: str, column: Column) -> Label:
    if column.kind == "category":
        known = {str(label): label for label in column.categories}
        if written not in known:
            raise unknown_name(f"value of {column.name!r}", written, known)
        return known[written]
    try:
        if column.kind == "number" and math.isfinite(Decimal(written)):
            return as_number(Decimal(written))
        if column.kind == "date" and written:
            moment = pd.to_datetime(written, format="ISO8601")
            if written[0].isdigit() and not pd.isna(moment):  # pandas also reads "nan" and "now".
                return date_text(moment.as_unit("us").to_datetime64(), column.zoned)
        if column.kind == "boolean":
            return LOOSE_TRUTHS[written.lower()]
        if column.kind == "text" and tokenise(written):
            return join(tokenise(written))
    except (ArithmeticError, ValueError, KeyError):
        pass
    raise InputError(f"{written!r} is no value for the {column.kind} column {column.name!r}.")


class Meaning(NamedTuple):
    """What a name refers to: its kind, its canonical spelling, and a mask of the atoms it covers.

    The mask includes the compounds that contain a matching atom.
    """

    kind: Literal["column", "atom", "word"]
    name: Name
    atoms: np.ndarray


def interpret(name: object, pool: AtomPool) -> Meaning:
    """Resolves a name to a column, an atom, a word group, or a word or phrase, in that order.

    Double quotes around a name force it to be read as a word or phrase.
    """
    text, schema = str(name), pool.schema
    for spelling in (str, fold):
        for column in schema.names:
            if spelling(column) == spelling(text):
                return Meaning("column", column, pool.where(lambda a: _reads(a, column, pool)))  # noqa: B023
    for spelling in (str, fold):
        if (mask := pool.where(lambda atom: spelling(atom) == spelling(text))).any():  # noqa: B023
            return Meaning("atom", text, mask)
    looks_like_atom = any(
        text.startswith(f"{column} {op}")
        for column in schema.names
        for op in ("<", ">", "=", "!=", "is ", "in {", "not in {", *WORD_OPS)
    )
    if (mask := pool.where(lambda atom: atom.name == text)).any():
        return Meaning("atom", text, mask)
    if not schema.texts or not tokenise(text) or looks_like_atom:
        known = [*map(str, schema.names), *map(str, pool.atoms[1:])]
        raise unknown_name("column or atom", text, known)
    tokens = tokenise(text.strip('"') or text, schema.word_rules)
    phrase = f" {' '.join(tokens)} "
    mask = pool.where(
        lambda a: any(
            phrase in f" {' '.join(phrase_tokens(atom_phrase))} " for atom_phrase in a.phrases
        )
    )
    return Meaning("word", join(tokens), mask)


def _reads(atom: Atom, column: Name, pool: AtomPool) -> bool:
    if atom.op == CUSTOM:
        return column in (pool.code[atom.value].columns or ())
    return atom.column == column


def select(names: Iterable[object], pool: AtomPool) -> np.ndarray:
    """A mask of the atoms that any of the names refers to. Raises if a word has no atom."""
    mask = np.zeros(pool.width, bool)
    for name in names:
        meaning = interpret(name, pool)
        if meaning.kind == "word" and not meaning.atoms.any():
            words = [atom.value for atom in pool.atoms if atom.op in WORD_OPS]
            raise unknown_name("column or word with an atom", name, [*pool.schema.names, *words])
        mask |= meaning.atoms
    return mask
