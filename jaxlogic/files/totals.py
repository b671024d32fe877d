"""Rows of totals, which a spreadsheet adds below its data and which are no data."""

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


def _adding_up(frame: pd.DataFrame, places: np.ndarray) -> np.ndarray:
    """Marks those of these rows with a number that is the sum of all others, or of those since the last."""
    found, spans = np.zeros(len(places), bool), np.diff(places, prepend=-1) - 1
    for _, cells in frame.items():
        for mark in ".,":
            if (stated := _numbers(cells.iloc[places], mark)).any():
                others = _numbers(cells, mark)
                others[places] = 0
                sums = others.cumsum()
                is_part = np.isclose(stated, np.diff(sums[places], prepend=0), 1e-6, 0) & (
                    spans > 1
                )
                is_whole = np.isclose(stated, sums[-1], 1e-6, 0)
                found |= (is_part | is_whole) & (stated != 0) & (np.count_nonzero(others) > 1)
    return found


def find_totals(
    frame: pd.DataFrame, labelled: list[int], is_first: bool, is_last: bool
) -> list[int]:
    """The positions of the totals in a batch of a file.

    A firm may be called Total, so a label is not enough. Every labelled row must add up; or it is the
    only one, ends the file, and holds no other word.

    Args:
        frame: The batch, as strings.
        labelled: The rows that pass `has_label`.
        is_first: Whether the batch starts the file, so that a sum can be checked.
        is_last: Whether it ends the file.
    """
    if not labelled or frame.shape[1] == 1:
        return []
    adding_up = _adding_up(frame, np.array(labelled))
    if adding_up[0 if is_first else 1 :].all() and adding_up.any():
        return labelled
    if is_last and labelled == [len(frame) - 1]:
        cells = [cell.strip() for cell in frame.iloc[-1]]
        words = sum(any(map(str.isalpha, cell)) for cell in cells)
        if words == 1 and (not all(cells) or not is_first):
            return labelled
    return []
