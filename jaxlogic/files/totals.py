"""Detects the rows of totals that spreadsheets often contain, so that they can be skipped."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxlogic.data.numerals import parse_number

_LABEL = re.compile(
    r"\s*(?:(?:grand |sub-? ?)?totals?\b|(?:sum|summe|gesamt|gesamtergebnis|totale|totaal|somme):?\s*$)",
    re.IGNORECASE,
)


def has_label(cells: Sequence[str]) -> bool:
    """Whether a row's first value calls it a total."""
    return bool(_LABEL.match(next(filter(None, cells), "")))


def _numbers(cells: pd.Series, mark: str) -> np.ndarray:
    return np.array([parse_number(cell.strip(), mark) or 0 for cell in cells], float)


def _holds_sum(frame: pd.DataFrame, places: np.ndarray) -> np.ndarray:
    """For each row in `places`, whether it holds a grand total or a subtotal of some column.

    A grand total is the sum of all rows outside `places`. A subtotal is the sum of the rows since
    the previous row in `places`.
    """
    found, spans = np.zeros(len(places), bool), np.diff(places, prepend=-1) - 1
    for _, cells in frame.items():
        for mark in ".,":
            if (stated := _numbers(cells.iloc[places], mark)).any():
                others = _numbers(cells, mark)
                others[places] = 0
                sums = others.cumsum()
                is_subtotal = np.isclose(stated, np.diff(sums[places], prepend=0), 1e-6, 0) & (
                    spans > 1
                )
                is_grand_total = np.isclose(stated, sums[-1], 1e-6, 0)
                found |= (
                    (is_subtotal | is_grand_total) & (stated != 0) & (np.count_nonzero(others) > 1)
                )
    return found


def find_totals(
    frame: pd.DataFrame, labelled: list[int], is_first: bool, is_last: bool
) -> list[int]:
    """The positions of the totals in a batch of a file.

    A label is not enough, because a company may be called Total. The labelled rows count as totals
    if each holds a sum of other rows. A single labelled row also counts if it ends the file and has
    no other words, provided that it has an empty cell or that earlier batches make its sum
    impossible to check.

    Args:
        frame: The batch, as strings.
        labelled: The rows that pass `has_label`.
        is_first: Whether the batch starts the file, so that a sum can be checked.
        is_last: Whether it ends the file.
    """
    if not labelled or frame.shape[1] == 1:
        return []
    holds_sum = _holds_sum(frame, np.array(labelled))
    if holds_sum[0 if is_first else 1 :].all() and holds_sum.any():
        return labelled
    if is_last and labelled == [len(frame) - 1]:
        cells = [cell.strip() for cell in frame.iloc[-1]]
        words = sum(any(map(str.isalpha, cell)) for cell in cells)
        if words == 1 and (not all(cells) or not is_first):
            return labelled
    return []
