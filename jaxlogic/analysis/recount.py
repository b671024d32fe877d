"""Rules recounted with pandas, one plain Boolean column at a time.

Only the typing of columns and the tokeniser are shared with the model. Nothing here uses its
evaluation of atoms, its packed bits or its counter, so a fault in those cannot hide itself.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from jaxlogic.atoms import atom as ops
from jaxlogic.atoms.atom import Atom
from jaxlogic.atoms.custom import Connective, CustomAtom
from jaxlogic.data.dates import as_tzinfo
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Name, Table
from jaxlogic.data.tokens import WordRules, has_words, phrase_tokens, tokenise

_COMPARE = {">=": operator.ge, "<": operator.lt, "=": operator.eq, "!=": operator.ne}
_DATE_PARTS = {ops.HOUR: "hour", ops.WEEKDAY: "day_of_week", ops.DAY: "day", ops.MONTH: "month"}
# The memory budget for cached atom masks, which take one byte per row.
_CACHED_BYTES = 1 << 29


def typed_frame(table: Table, schema: Schema) -> pd.DataFrame:
    """The columns that a model reads, in the model's types, with missing cells set to NA."""
    typed = {}
    for column in schema.columns:
        values, missing, labels = table.columns[column.name]
        if column.kind == "category":
            series = pd.Series(np.array([*labels, None], object)[values], dtype=object)
        elif column.kind == "boolean":
            series = pd.Series(values == 1, dtype="boolean")
        else:
            series = pd.Series(pd.array(values) if values.dtype.kind in "iu" else values)
        series = series.mask(missing)
        typed[column.name] = series.dt.tz_localize("UTC") if column.zoned else series
    return pd.DataFrame(typed, pd.RangeIndex(len(table)))


class Recount:
    """Finds the rows of one table that a rule covers."""

    def __init__(
        self, table: Table, schema: Schema, code: Mapping[str, CustomAtom | Connective]
    ) -> None:
        self._given = table.frame
        self._frame = typed_frame(table, schema)
        self._code = code
        self._texts: dict[Name | None, _Texts] = {
            name: _Texts(self._frame[name].fillna(""), schema.word_rules) for name in schema.texts
        }
        self._holds = functools.lru_cache(max(16, _CACHED_BYTES // len(table)))(self._evaluate)

    def __call__(self, atoms: Iterable[Atom]) -> np.ndarray:
        """A Boolean mask of the rows on which every atom holds."""
        everything = np.ones(len(self._frame), bool)
        return functools.reduce(operator.and_, map(self._holds, atoms), everything)

    def _evaluate(self, atom: Atom) -> np.ndarray:
        if atom.op == ops.CUSTOM:
            return np.asarray(self._code[atom.value].holds(self._given))
        if atom.terms:
            return self._compound(atom)
        if atom.op in ops.TEXT_OPS:
            return self._texts[atom.column].holds(atom)
        values = self._frame[atom.column]
        if atom.op in (ops.MISSING, ops.PRESENT):
            return values.isna().to_numpy() == (atom.op == ops.MISSING)
        if atom.op in _DATE_PARTS:
            local = values.dt.tz_convert(as_tzinfo(atom.zone)) if atom.zone else values
            holds = getattr(local.dt, _DATE_PARTS[atom.op]).isin(atom.value)
        elif atom.op in (ops.IN, ops.NOT_IN):
            holds = values.isin(atom.value) == (atom.op == ops.IN)
        else:
            holds = _COMPARE[atom.op](
                values, pd.Timestamp(atom.value) if values.dtype.kind == "M" else atom.value
            )
        return holds.to_numpy(bool, na_value=False) & self._known(atom)

    def _known(self, atom: Atom) -> np.ndarray:
        """A mask of the rows whose value is neither missing nor a special code."""
        values = self._frame[atom.column]
        codes = ((values != code).to_numpy(bool, na_value=False) for code in atom.excepted)
        return functools.reduce(operator.and_, codes, values.notna().to_numpy())

    def _compound(self, atom: Atom) -> np.ndarray:
        if atom.op == ops.BEFORE:
            return self._texts[atom.terms[0].column].before(*atom.terms)
        terms = [self._holds(term) for term in atom.terms]
        if atom.op in (ops.AND, ops.FIXED):
            return np.all(terms, axis=0)
        if atom.op == ops.OR:
            return np.any(terms, axis=0)
        if atom.op != ops.NOT:
            return np.asarray(self._code[atom.op].holds(*terms))
        holds = ~terms[0]
        for leaf in atom.leaves():
            if leaf.op in ops.TEXT_OPS:
                holds &= self._texts[leaf.column].worded
            elif leaf.op not in (ops.CUSTOM, ops.MISSING, ops.PRESENT):
                holds &= self._known(leaf)
        return holds


class _Texts:
    """One text column, with an index from each token to the rows that contain it."""

    def __init__(self, texts: pd.Series, word_rules: WordRules) -> None:
        self.worded = np.array([has_words(text) for text in texts], bool)
        self._spaced: list[str] = []
        self._rows: dict[str, list[int]] = defaultdict(list)
        for row, text in enumerate(texts):
            tokens = tokenise(text, word_rules)
            self._spaced.append(_spaced(tokens))
            for token in set(tokens):
                self._rows[token].append(row)

    def _occurrences(self, word: Atom) -> Iterable[tuple[int, int, int]]:
        """Yields each row that contains the phrase, with the offsets of its first and last match."""
        tokens = phrase_tokens(word.value)
        phrase = _spaced(tokens)
        for row in min((self._rows.get(token, []) for token in tokens), key=len):
            if (first := self._spaced[row].find(phrase)) >= 0:
                yield row, first, self._spaced[row].rfind(phrase)

    def _row_mask(self, rows: Iterable[int]) -> np.ndarray:
        mask = np.zeros(len(self.worded), bool)
        mask[list(rows)] = True
        return mask

    def holds(self, word: Atom) -> np.ndarray:
        if word.op in ops.GROUP_OPS:
            members = sum(
                (self.holds(Atom(ops.CONTAINS, word.column, phrase)) for phrase in word.words),
                np.zeros(len(self.worded), int),
            )
            return (
                members >= word.value
                if word.op == ops.AT_LEAST
                else self.worded & (members <= word.value)
            )
        once = word.op != ops.TWICE
        found = self._row_mask(
            row for row, first, last in self._occurrences(word) if once or last > first
        )
        return ~found & self.worded if word.op == ops.LACKS else found

    def before(self, early: Atom, late: Atom) -> np.ndarray:
        length = len(_spaced(phrase_tokens(early.value))) - 1
        lasts = {row: last for row, _, last in self._occurrences(late)}
        return self._row_mask(
            row
            for row, first, _ in self._occurrences(early)
            if first + length <= lasts.get(row, -1)
        )


def _spaced(tokens: list[str]) -> str:
    return f" {' '.join(tokens)} "
