"""The nearest change of one input value that breaks an atom and alters the prediction."""

import bisect
import itertools
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import AT_MOST, BOTH_WAYS, CYCLES, HOUR, LACKS, Atom, quoted
from jaxlogic.atoms.comparisons import date_part
from jaxlogic.atoms.cuts import as_number, date_text
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.data.schema import read_cells
from jaxlogic.data.table import Cells, Column, Name, Table
from jaxlogic.data.tokens import WordRules, delete_phrases, phrase_tokens
from jaxlogic.errors import printable
from jaxlogic.explain.counted import CountedRule
from jaxlogic.explain.records import records_of
from jaxlogic.rules.fitted import Choices, Fitted
from jaxlogic.runtime import concatenate, take

_ROWS_AT_ONCE = 512
# An edit may be skipped if the backbone still gives the predicted class more than this
# probability, provided that `prior.dissent_cost` is at least the second value.
_CONFIDENT_BELIEF = 0.6
_LEAST_DISSENT_COST_TO_SKIP = 0.1
# The distance of changing a category or a word. For a number, the distance is the share of the
# column's cuts that the change crosses.
_UNORDERED_DISTANCE = 0.5


@dataclass(frozen=True)
class Change:
    """A changed cell, and what the model gives the changed row.

    Attributes:
        column: The changed column.
        value: Its new value: for a date in ISO 8601, and for a text the whole new text.
        atom: The atom of the original rule whose truth the change flips.
        result: The changed row's rule.
    """

    column: Name
    value: object
    atom: Atom
    result: CountedRule

    def __str__(self) -> str:
        if self.atom.op == AT_MOST:
            done = f"with {', '.join(map(quoted, self.atom.words[: self.atom.value + 1]))}"
        elif self.atom.words:
            done = printable(f"without the words of {self.atom.name}")
        elif self.atom.op.startswith(("contains", LACKS)):
            done = f"{'with' if self.atom.op == LACKS else 'without'} {quoted(self.atom.value)}"
        else:
            done = printable(f"with {self.column} = {self.value}")
        return f"{done}, it would get the rule {self.result._brief()}"

    def to_record(self) -> dict[str, object]:
        """The fields as plain JSON values."""
        return vars(self) | {"atom": self.atom.to_record(), "result": self.result.to_record()}


def candidate_values(column: Column, atoms: list[Atom]) -> list[object]:
    """A value on either side of each of a column's atoms."""
    named = [
        atom
        for atom in atoms
        if atom.value is not None and atom.op not in CYCLES and atom.value not in column.special
    ]
    if column.kind in ("category", "boolean"):
        members = [
            label for atom in named if isinstance(atom.value, tuple) for label in atom.value[:2]
        ]
        return list(
            dict.fromkeys(
                [
                    *(atom.value for atom in named if atom.op in ("=", "!=")),
                    *members,
                    *(column.categories[:64] or (False, True)),
                ]
            )
        )
    if column.levels:
        levels = column.levels
        places = (bisect.bisect_left(levels, atom.value) for atom in named)
        return [*sorted({level for at in places for level in levels[max(at - 1, 0) : at + 2]})]
    if column.kind == "date":
        points: list[Any] = [pd.Timestamp(atom.value) for atom in named]
        step: Any = pd.Timedelta(1, "D" if all(p == p.normalize() for p in points) else "s")
    else:
        points = [Decimal(str(atom.value)) for atom in named]
        step = Decimal(1).scaleb(min([0, *(point.as_tuple().exponent for point in points)]))
    values = set(points)
    for atom, point in zip(named, points, strict=True):
        # `=` and `!=` test the minimum or the maximum, so step towards the inside of the range.
        lowest = atom.op in ("=", "!=") and point == min(points)
        values.add(point + step if lowest else point - step)
    if column.kind == "date":
        return [date_text(value.to_datetime64(), column.zoned) for value in sorted(values)]
    return [as_number(value) for value in sorted(values) if as_number(value) not in column.special]


def _date_edits(moment: np.datetime64, leaves: list[Atom], zoned: bool) -> list[str]:
    """For each date-part atom, the nearest earlier and later times at which its part differs.

    "Differs" means that the hour, weekday, day or month lies outside the atom's set.
    """
    edits = []
    for leaf, way in itertools.product((leaf for leaf in leaves if leaf.op in CYCLES), (-1, 1)):
        moments = moment + way * np.arange(1, 367).astype("m8[h]" if leaf.op == HOUR else "m8[D]")
        outside = moments[~np.isin(date_part(leaf.op, moments, leaf.zone), leaf.value)]
        edits += [date_text(found, zoned) for found in outside[:1]]
    return edits


def _text_edits(text: str, leaves: list[Atom], word_rules: WordRules) -> list[str]:
    """For each test, the text with the words that it lacks, or without those that it has."""
    return [
        " ".join([text, *leaf.phrases[: 1 + leaf.value if leaf.words else 1]])
        if leaf.op in (LACKS, AT_MOST)
        else delete_phrases(text, [*map(phrase_tokens, leaf.phrases)], word_rules)
        for leaf in leaves
    ]


class _Edits(NamedTuple):
    """Edits of single cells, each of which breaks an atom of its row's rule.

    Attributes:
        rows: The edited row of each.
        distances: `[edits, 2]`: the share of the column's cuts that it passes, then its size.
        directions: For a monotone column, 1 if the edit should raise the prediction and -1 if it
            should lower it; otherwise 0.
        changes: The column, the new value and the broken atom of each.
        encoded: The edited rows, as the selector takes them.
    """

    rows: np.ndarray
    distances: np.ndarray
    directions: np.ndarray
    changes: np.ndarray
    encoded: EncodedRows


def _new_values(
    column: Column, pool: AtomPool, cells: Cells, tests: list[list[Atom]]
) -> tuple[np.ndarray, np.ndarray, list[object]]:
    """The rows to edit, and for each the position of its new value in a list of values."""
    if column.kind == "text":
        texts = [
            _text_edits(text, leaves, pool.schema.word_rules)
            for text, leaves in zip(cells.values, tests, strict=True)
        ]
        rows = np.repeat(np.arange(len(texts)), [*map(len, texts)])
        return rows, np.arange(len(rows)), [text for edits in texts for text in edits]
    values = candidate_values(column, [atom for atom in pool if atom.column == column.name])
    tested = np.flatnonzero([bool(leaves) for leaves in tests])
    rows = tested.repeat(len(values))
    which = np.tile(np.arange(len(values)), len(tested))
    if column.kind != "date":
        return rows, which, values
    shifted = [
        (row, edit)
        for row in tested[~cells.missing[tested]]
        for edit in _date_edits(cells.values[row], tests[row], column.zoned)
    ]
    rows = np.append(rows, np.array([row for row, _ in shifted], int))
    return (
        rows,
        np.append(which, len(values) + np.arange(len(shifted))),
        values + [edit for _, edit in shifted],
    )


def typed_cells(column: Column, values: list[object]) -> tuple[pd.Series, Cells]:
    """Some new values of a column, as a frame would hold them and as atoms test them."""
    written = pd.Series(
        pd.to_datetime(values, format="ISO8601") if column.kind == "date" else values,
        name=column.name,
    )
    return written, read_cells(written, column)


def with_cells(table: Table, written: pd.Series, cells: Cells, which: np.ndarray) -> Table:
    """The rows with one column replaced. `which` has the position of each row's value in `typed_cells`."""
    frame = table.frame.reset_index(drop=True)
    frame[written.name] = written.iloc[which].reset_index(drop=True)
    return Table({**table.columns, written.name: cells.take(which)}, frame, table.inputs)


def _edits_of(
    fitted: Fitted,
    table: Table,
    truth: np.ndarray,
    row_records: list[CountedRule],
    column: Column,
) -> _Edits | None:
    """The edits of one column, for the rows whose rule reads it."""
    pool, name = fitted.pool, column.name
    tests = [
        [leaf for atom in rule.atoms for leaf in atom.leaves() if leaf.column == name]
        for rule in row_records
    ]
    rows, which, values = _new_values(column, pool, table.columns[name], tests)
    if not len(rows):
        return None
    written, cells = typed_cells(column, values)
    places = [at for at, atom in enumerate(pool) if atom.column == name]
    holds = pool.column_truth(name, cells).T
    flipped = holds[which] != bits.unpack(truth)[:, places][rows]

    # For each row, the places among the column's atoms of its rule's tests; -1 past the last.
    tested = np.full((len(row_records), max(map(len, tests))), -1)
    for line, leaves in zip(tested, tests, strict=True):
        line[: len(leaves)] = [places.index(pool.places[leaf]) for leaf in leaves]
    breaks = np.take_along_axis(flipped, tested[rows], axis=1) & (tested[rows] >= 0)
    kept = np.flatnonzero(breaks.any(axis=1))
    distances = np.tile([_UNORDERED_DISTANCE, 0.0], (len(kept), 1))
    if column.kind in ("number", "date"):
        old, new = table.columns[name].values[rows[kept]], cells.values[which[kept]]
        gaps = np.nan_to_num(np.abs(new.astype(np.float64) - old.astype(np.float64)))
        distances = np.column_stack([flipped[kept].mean(axis=1), gaps])
    # An edit's direction is the sign of a sum: the directions of the atoms that it makes true,
    # minus those of the atoms that it makes false.
    turned = flipped[kept] * np.where(holds[which[kept]], 1, -1)
    signs = pool.directions[places]
    directions = np.sign(turned @ np.where(signs == BOTH_WAYS, 0, signs))
    rows, which, broken = rows[kept], which[kept], tested[rows[kept], breaks[kept].argmax(axis=1)]

    chunks = fitted.encode(with_cells(table.take(rows), written, cells, which))
    changes = np.empty((len(rows), 3), object)
    changes[:, 0], changes[:, 1] = name, np.array(values, object)[which]
    changes[:, 2] = np.array([pool[at] for at in places], object)[broken]
    return _Edits(rows, distances, directions, changes, concatenate(list(chunks)))


def _can_be_skipped(fitted: Fitted, stated: np.ndarray, beliefs: np.ndarray) -> np.ndarray:
    """Marks edits after which the backbone is still sure of the row's prediction, `stated`.

    This applies only if the empty rule predicts the same class. A rule for another class would then
    have to beat the empty rule despite its dissent cost, so these edits are not tried.
    """
    if not (
        fitted.target.classes
        and fitted.makes_lean
        and fitted.settings.prior.dissent_cost >= _LEAST_DISSENT_COST_TO_SKIP
    ):
        return np.zeros(len(beliefs), bool)
    empty = np.zeros((1, fitted.settings.max_length), np.int32)
    decisions = fitted.decide(stated)
    is_empty_rule_decision = decisions == fitted.decide(fitted.stated(empty))
    return (
        is_empty_rule_decision
        & (fitted.decide(beliefs) == decisions)
        & (beliefs[np.arange(len(stated)), decisions] > _CONFIDENT_BELIEF)
    )


def _nearest(
    fitted: Fitted,
    table: Table,
    choices: Choices,
    records: list[CountedRule],
    fixed: Collection[Name],
) -> list[Change | None]:
    """Tries each row's edits from the nearest on, a few at a time, until one alters its prediction."""
    row_records = [records[at] for at in choices.given]
    found: list[Change | None] = [None] * len(row_records)
    columns = [column for column in fitted.pool.schema.columns if column.name not in fixed]
    parts = [
        e
        for column in columns
        if (e := _edits_of(fitted, table, choices.truth, row_records, column))
    ]
    if not parts:
        return found
    edits, stated = concatenate(parts), fitted.stated(choices.rules)[choices.given]
    waiting = np.lexsort((edits.distances[:, 1], edits.distances[:, 0], edits.rows))
    waiting = waiting[
        ~_can_be_skipped(fitted, stated[edits.rows[waiting]], edits.encoded.beliefs[waiting])
    ]
    spreads, at_once = np.array([rule.spread or 0.0 for rule in row_records]), 1
    while len(waiting):
        rows = edits.rows[waiting]
        is_next = np.arange(len(rows)) - np.searchsorted(rows, rows) < at_once
        tried, rows = waiting[is_next], rows[is_next]
        results = fitted.choose([take(edits.encoded, tried)])
        new = fitted.stated(results.rules)[results.given]
        moved = (new - stated[rows])[:, -1]
        if fitted.target.classes:
            differs = fitted.decide(new) != fitted.decide(stated[rows])
        else:
            differs = np.abs(moved) > spreads[rows]
        alters = np.flatnonzero(differs & (edits.directions[tried] * moved >= 0))
        done, first = np.unique(rows[alters], return_index=True)
        won = results.take(alters[first])
        counted = records_of(fitted, won.rules)
        for row, (name, value, atom), at in zip(
            done, edits.changes[tried[alters[first]]], won.given, strict=True
        ):
            found[row] = Change(name, value, atom, counted[at])
        waiting = waiting[~is_next & ~np.isin(edits.rows[waiting], done)]
        at_once = 2 * at_once
    return found


def nearest_changes(
    fitted: Fitted,
    table: Table,
    choices: Choices,
    records: list[CountedRule],
    fixed: Collection[Name],
) -> list[Change | None]:
    """For each row, the nearest `Change` in a column of its rule; None if there is none."""
    found: list[Change | None] = []
    for start in range(0, len(table), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        some = Choices(
            choices.rules, choices.given[part], choices.beliefs[part], choices.truth[part]
        )
        found += _nearest(fitted, table.take(part), some, records, fixed)
    return found
