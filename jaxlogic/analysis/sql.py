"""Rules as SQL conditions, for SQLite and DuckDB."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlogic.atoms import atom as ops
from jaxlogic.atoms.atom import Atom
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Column
from jaxlogic.data.tokens import has_words, tokenise

DIALECTS = ("sqlite", "duckdb")
_CONNECTIVES = (ops.AND, ops.FIXED, ops.OR, ops.NOT, ops.BEFORE)


def identifier(name: object) -> str:
    """A column's or a table's name, quoted."""
    return '"' + str(name).replace('"', '""') + '"'


def words_column(name: object) -> str:
    """The name of the column that holds a text column's `spaced_words`."""
    return f"{name}:words"


def spaced_words(text: str) -> str | None:
    """A text's tokens, each between spaces, as SQL can search them; None without any word."""
    return f" {' '.join(tokenise(text))} ".replace("\0", "\ufffd") if has_words(text) else None


@dataclass(frozen=True)
class SqlWriter:
    """Writes one model's rules in one dialect."""

    schema: Schema
    dialect: str

    def condition(self, atoms: Sequence[Atom]) -> str | None:
        """What follows WHERE; None for a rule that needs the user's own Python code."""
        for part in (part for atom in atoms for part in atom.parts()):
            if part.op == ops.CUSTOM or (part.terms and part.op not in _CONNECTIVES):
                return None
        return " AND ".join(map(self._atom, atoms)) or "1 = 1"

    def literal(self, value: Any) -> str:
        """A value, with the control characters of a string spelt out."""
        if isinstance(value, bool):
            return str(value).upper()
        if isinstance(value, float):
            # DuckDB reads a long literal without an exponent as a decimal, and may round it twice.
            text = repr(value).replace("inf", "9e999")
            return text if "e" in text or len(text) <= 15 else f"{text}e0"
        if not isinstance(value, str):
            return str(value)
        function = "char" if self.dialect == "sqlite" else "chr"
        quoted = "'" + value.replace("'", "''") + "'"
        spelt = re.sub(
            r"[\x00-\x1f\x7f-\x9f]", lambda c: f"' || {function}({ord(c[0])}) || '", quoted
        )
        return quoted if spelt == quoted else f"({spelt})"

    def _atom(self, atom: Atom) -> str:
        if atom.op == ops.BEFORE:
            early, late = atom.terms
            return self._follows(early, late, len(spaced_words(early.value) or "") - 1)
        if atom.op == ops.NOT:
            # SQL's NOT (a AND b) can be true where a is null. Ours never is.
            tested = (leaf for leaf in atom.leaves() if leaf.op not in (ops.MISSING, ops.PRESENT))
            known = dict.fromkeys(f"{self._name(leaf)} IS NOT NULL" for leaf in tested)
            return "(" + " AND ".join([f"NOT ({self._atom(atom.terms[0])})", *known]) + ")"
        if atom.terms:
            return (
                "("
                + (" OR " if atom.op == ops.OR else " AND ").join(map(self._atom, atom.terms))
                + ")"
            )
        if atom.op == ops.TWICE:
            return self._follows(atom, atom, 1)
        if atom.op in ops.WORD_OPS:
            return f"{self._place(atom, self._name(atom))} {'=' if atom.op == ops.LACKS else '>'} 0"
        if atom.op in (ops.MISSING, ops.PRESENT):
            return f"{self._name(atom)} IS {'NOT ' * (atom.op == ops.PRESENT)}NULL"
        column = next(column for column in self.schema.columns if column.name == atom.column)
        left, right = self._sides(column, atom)
        return f"{left} {atom.op.replace('!=', '<>')} {right}"

    def _name(self, atom: Atom) -> str:
        return identifier(words_column(atom.column) if atom.op in ops.WORD_OPS else atom.column)

    def _place(self, word: Atom, within: str) -> str:
        return f"instr({within}, {self.literal(spaced_words(word.value))})"

    def _follows(self, early: Atom, late: Atom, gap: int) -> str:
        name = self._name(early)
        first = self._place(early, name)
        return f"({first} > 0 AND {self._place(late, f'substr({name}, {first} + {gap})')} > 0)"

    def _sides(self, column: Column, atom: Atom) -> tuple[str, str]:
        name, value = self._name(atom), atom.value
        if column.dtype:  # The model compares in this narrow type, and SQL in double precision.
            return name, self.literal(float(np.array(value).astype(column.dtype)))
        if column.kind != "date":
            return name, self.literal(value)
        moment = value.replace("T", " ")
        if self.dialect == "duckdb":
            kind = "TIMESTAMPTZ" if column.zoned else "TIMESTAMP"
            return f"CAST({name} AS {kind})", f"{kind} '{moment}'"
        if "." in moment:  # SQLite's date functions round to milliseconds, but its text is exact.
            return f"replace({name}, 'T', ' ')", f"'{moment}'"
        return f"julianday({name})", f"julianday('{moment}')"
