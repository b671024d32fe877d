"""The nearest change of one input value that breaks an atom and alters the prediction."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import LACKS, Atom, quoted
from jaxlogic.atoms.cuts import as_number, date_text
from jaxlogic.data.table import Column, Name, Table
from jaxlogic.data.tokens import delete_phrases, tokenise
from jaxlogic.errors import printable
from jaxlogic.explain.counted import CountedRule
from jaxlogic.explain.outcomes import Outcomes
from jaxlogic.inference.predictor import Choices

_ROWS_AT_ONCE = 128
_UNORDERED_DISTANCE = 0.5  # Of a category or a word; that of a number is the share of cuts passed.


@dataclass(frozen=True)
class Change:
    """A changed cell, and what the model gives the changed row.

    Attributes:
        column: The changed column.
        value: Its new value: for a date in ISO 8601, and for a text the whole new text.
        atom: The test of the rule whose truth the change turns.
        result: The changed row's rule.
    """

    column: Name
    value: Any
    atom: Atom
    result: CountedRule

    def __str__(self) -> str:
        if self.atom.op.startswith(("contains", LACKS)):
            done = f"{'with' if self.atom.op == LACKS else 'without'} {quoted(self.atom.value)}"
        else:
            done = printable(f"with {self.column} = {self.value}")
        return f"{done}: {self.result._brief()}"

    def to_record(self) -> dict[str, Any]:
        """The fields as plain JSON values."""
        return vars(self) | {"atom": self.atom.to_record(), "result": self.result.to_record()}


def _landings(column: Column, atoms: list[Atom]) -> list[Any]:
    """A value on either side of each of a column's atoms."""
    named = [atom for atom in atoms if atom.value is not None]
    if column.kind in ("category", "boolean"):
        return list(
            dict.fromkeys(
                [*(atom.value for atom in named), *(column.categories[:64] or (False, True))]
            )
        )
    if column.kind == "date":
        points: list[Any] = [pd.Timestamp(atom.value) for atom in named]
        step: Any = pd.Timedelta(1, "D" if all(p == p.normalize() for p in points) else "s")
    else:
        points = [Decimal(str(atom.value)) for atom in named]
        step = Decimal(1).scaleb(min([0, *(point.as_tuple().exponent for point in points)]))
    values = set(points)
    for atom, point in zip(named, points, strict=True):
        # `=` and `!=` single out an end of the range, so the other values lie inwards.
        lowest = atom.op in ("=", "!=") and point == min(points)
        values.add(point + step if lowest else point - step)
    if column.kind == "date":
        return [date_text(value.to_datetime64(), column.zoned) for value in sorted(values)]
    return [as_number(value) for value in sorted(values)]


def _text_edits(text: str, leaves: list[Atom]) -> list[str]:
    return [
        f"{text} {leaf.value}" if leaf.op == LACKS else delete_phrases(text, [tokenise(leaf.value)])
        for leaf in leaves
    ]


def _differs(old: CountedRule, new: CountedRule) -> bool:
    if old.counts is not None:
        return bool(new.prediction != old.prediction)
    return bool(abs(new.prediction - old.prediction) > (old.spread or 0))


def _changes_of(
    outcomes: Outcomes, table: Table, truth: np.ndarray, own: list[CountedRule], column: Column
) -> Iterator[tuple[int, tuple[float, float], Change]]:
    """Runs the model on edits of one column. Yields each success with its row and distance."""
    predictor, name, cells = outcomes.predictor, column.name, table.columns[column.name]
    pool, ordered = predictor.fitted.pool, column.kind in ("number", "date")
    leaves = [
        [leaf for atom in rule.atoms for leaf in atom.leaves() if leaf.column == name]
        for rule in own
    ]
    of_column = [at for at, atom in enumerate(pool.atoms) if atom.column == name]
    landings = (
        [] if column.kind == "text" else _landings(column, [pool.atoms[at] for at in of_column])
    )
    edits = [
        (row, value)
        for row, tests in enumerate(leaves)
        for value in (_text_edits(cells.values[row], tests) if column.kind == "text" else landings)
        if tests
    ]
    if not edits:
        return
    rows, values = map(list, zip(*edits, strict=True))
    frame = table.frame.iloc[rows].reset_index(drop=True)
    frame[name] = (
        pd.to_datetime(values, format="ISO8601") if column.kind == "date" else pd.Series(values)
    )
    edited = pool.schema.read(frame)
    rules, given, _, new_truth = predictor.choose(predictor.encode(edited))
    flipped = bits.unpack(new_truth ^ truth[rows])
    results = outcomes.count(rules)
    new_values = edited.columns[name].values
    for at, (row, value) in enumerate(edits):
        broken = [leaf for leaf in leaves[row] if flipped[at, pool.places[leaf]]]
        if broken and _differs(own[row], results[given[at]]):
            distance = _UNORDERED_DISTANCE, 0.0
            if ordered:
                gap = np.diff(np.array([new_values[at], cells.values[row]]).astype(np.float64))[0]
                distance = flipped[at, of_column].mean(), np.nan_to_num(abs(gap))
            yield row, distance, Change(name, value, broken[0], results[given[at]])


def nearest_changes(
    outcomes: Outcomes, table: Table, choices: Choices, records: list[CountedRule]
) -> list[Any]:
    """For each row, the nearest `Change` in a column of its rule; None if there is none."""
    found: list[Any] = []
    for start in range(0, len(table), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        own = [records[at] for at in choices.given[part]]
        best: dict[int, tuple[Any, Change]] = {}
        for column in outcomes.predictor.fitted.pool.schema.columns:
            for row, distance, change in _changes_of(
                outcomes, table.take(part), choices.truth[part], own, column
            ):
                if row not in best or distance < best[row][0]:
                    best[row] = distance, change
        found += [best[row][1] if row in best else None for row in range(len(own))]
    return found
