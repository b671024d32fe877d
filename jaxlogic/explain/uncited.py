"""What else decides: the columns that would move a row's figure although its rule does not cite them.

Each such column in turn is given a few values from across its range, and the whole model is run again.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jaxlogic.data.frames import spread_rows
from jaxlogic.data.table import Column, Table
from jaxlogic.explain.counted import CountedRule
from jaxlogic.explain.counterfactuals import candidate_values, typed_cells, with_cells
from jaxlogic.functional.priors import record_change
from jaxlogic.rules.fitted import Choices, Fitted

_VALUES = 3  # For each column.
_LEAST_MOVE = (
    0.05  # On the scale of `record_change`: five points of a probability, or a tenth of an amount.
)
# A summary is of so many predictions, within these limits on the rows.
_MOST_TRIED, _ROWS = 6000, (20, 300)


def _other_values(fitted: Fitted, column: Column) -> list[object]:
    """The commonest categories, or a low, a middle and a high value."""
    if column.kind in ("category", "boolean") and not column.ordered:
        return list(column.categories[:_VALUES] or (False, True))
    values = list(column.categories) or candidate_values(
        column, [a for a in fitted.pool if a.column == column.name]
    )
    return [
        values[at]
        for at in np.unique(np.linspace(0.1, 0.9, _VALUES) * len(values) // 1).astype(int)
        if values
    ]


def _moves(
    fitted: Fitted, table: Table, choices: Choices, records: list[CountedRule]
) -> Iterator[tuple[Column, np.ndarray, np.ndarray, list[object]]]:
    """For each column: the rows that it moves uncited, the largest shift of each, and its value for that."""
    figures, target = fitted.figures(choices.rules)[choices.given], fitted.target
    cited = [{leaf.column for atom in record.atoms for leaf in atom.leaves()} for record in records]
    for column in (column for column in fitted.read_columns if column.kind != "text"):
        rows = np.flatnonzero(
            np.array([column.name not in own for own in cited], bool)[choices.given]
        )
        if not (len(rows) and (values := _other_values(fitted, column))):
            continue
        which = np.tile(np.arange(len(values)), len(rows))
        edited = with_cells(
            table.take(rows.repeat(len(values))), *typed_cells(column, values), which
        )
        found = fitted.choose(fitted.encode(edited, with_beliefs=not fitted.is_printed))
        after = fitted.figures(found.rules)[found.given].reshape(len(rows), len(values), -1)
        changes = record_change(
            figures[rows, None], after, fitted.mean_outcome, target.deviance
        ).round(9)
        (moved,), most = np.nonzero(changes.max(axis=1) >= _LEAST_MOVE), changes.argmax(axis=1)
        shifts = target.in_units(after[moved, most[moved]]) - target.in_units(figures[rows[moved]])
        # With classes, the shift is that of the probability of the row's own prediction.
        own = shifts[np.arange(len(moved)), fitted.decide(figures[rows[moved]])]
        yield column, rows[moved], own, [values[at] for at in most[moved]]


def uncited_columns(
    fitted: Fitted, table: Table, choices: Choices, records: list[CountedRule]
) -> list[list[dict[str, Any]]]:
    """For each row, the uncited columns that can move its figure, the strongest first."""
    found: list[list[dict[str, Any]]] = [[] for _ in choices.given]
    for column, rows, shifts, values in _moves(fitted, table, choices, records):
        for row, shift, value in zip(rows, shifts.tolist(), values, strict=True):
            found[row].append({"column": column.name, "value": value, "shift": shift})
    return [sorted(own, key=lambda move: -abs(move["shift"])) for own in found]


def uncited_frame(
    fitted: Fitted, table: Table, choices: Choices, records: list[CountedRule]
) -> pd.DataFrame:
    """For each column, the share of a sample of the rows that it can move uncited, and by how much."""
    most = int(np.clip(_MOST_TRIED // (_VALUES * max(len(fitted.read_columns), 1)), *_ROWS))
    rows = spread_rows(len(table), most)
    some = Choices(choices.rules, choices.given[rows], choices.beliefs[rows], choices.truth[rows])
    lines = [
        (
            column.name,
            len(shifts) / len(some.given),
            np.median(np.abs(shifts)),
            np.abs(shifts).max(),
        )
        for column, _, shifts, _ in _moves(fitted, table.take(rows), some, records)
        if len(shifts)
    ]
    frame = pd.DataFrame(lines, columns=["column", "share", "median_shift", "largest_shift"])
    return frame.sort_values("share", ascending=False, kind="stable", ignore_index=True)
