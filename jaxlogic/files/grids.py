"""Turns the rows of a CSV file or a sheet into frames: it finds their header, and skips rows of totals."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxlogic.data.literals import fold, parse_number, tidy
from jaxlogic.data.table import check_width
from jaxlogic.errors import InputError, listing

# The number of rows at the top of a file that are inspected to find its header and dialect.
HEAD_ROWS = 200
LINE = "line"  # The name of the index of rows that are read from text.
Row = tuple[int, Sequence[str]]  # The line number and the cells.


def _count_nonblank(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def find_header(rows: Sequence[Row], expected: Collection[object]) -> tuple[int, tuple[float, ...]]:
    """Finds the header among the first rows, skipping any title lines.

    Returns its index, and a score for comparing dialects or sheets. The score holds the number of
    `expected` names found, whether there are several columns, the share of rows with the most
    common width, and that width.
    """
    wanted = set(map(fold, expected))
    filled = [cells for _, cells in rows if _count_nonblank(cells)]
    if not filled:
        return 0, (0,)
    width, alike = Counter(map(len, reversed(filled))).most_common(1)[0]
    hits = [len(wanted & set(map(fold, cells))) for _, cells in rows[:30]]
    if max(hits):
        at = hits.index(max(hits))
    else:
        most = max(map(_count_nonblank, filled))
        at = next(
            at for at, (_, cells) in enumerate(rows) if _count_nonblank(cells) > (most - 1) / 2
        )
    tabular = min(width, len(rows[at][1])) > 1
    return at, (max(hits), tabular, round(alike / len(filled), 1), width)


def column_names(cells: Iterable[object]) -> list[str]:
    """Header cells as names. A blank one is named as pandas names it."""
    return [tidy(str(cell)) or f"Unnamed: {at}" for at, cell in enumerate(cells)]


def _repeats_header(row: Row, names: list[str], path: Path) -> bool:
    """Whether a row is the header again, as where two files were joined."""
    # In concatenated files, a byte-order mark can precede the opening quote. The CSV parser then
    # keeps the quotes as text, so strip them here.
    cells = [fold(cell).strip('"') for cell in row[1] if cell.strip()]
    header = [fold(name) for name in names if not name.startswith("Unnamed: ")]
    if cells != header and sorted(cells) == sorted(header):
        raise InputError(
            f"{path}, line {row[0]} repeats the header in another order. Give the parts of the file "
            "the same order of columns."
        )
    return len(header) > 1 and cells == header


def _body(rows: Iterable[Row], names: list[str], path: Path, notes: list[str]) -> Iterator[Row]:
    """The rows that hold data, each as wide as the header."""
    width, known, reported = len(names), {name.lower() for name in names}, set[str]()

    def note_once(line: int, what: str) -> None:
        if what not in reported:
            reported.add(what)
            notes.append(f"{path.name}: line {line} {what}.")

    for line, cells in rows:
        # In a file of one column, a quoted empty cell is a row with a gap.
        if not any(map(str.strip, cells)) and not (width == 1 and list(cells) == [""]):
            continue
        may_be_header = len(cells) > 1 and cells[1].strip().lower() in known
        if may_be_header and _repeats_header((line, cells), names, path):
            note_once(line, "repeats the header. Such lines were skipped")
            continue
        if len(cells) != width:
            if cells[0].strip() == "```" and len(cells) == 1:
                continue
            if _count_nonblank(cells[width:]):
                raise InputError(
                    f"{path}, line {line} has {len(cells)} cells, but the header has {width}. "
                    "Put quotes around cells that hold the separator, or name it with "
                    "--separator."
                )
            if len(cells) < width:
                note_once(
                    line,
                    "is the first with fewer cells than the header; the cells that such lines lack "
                    "are read as missing",
                )
            cells = [*cells, *[""] * width][:width]
        yield line, cells


def _frames(
    body: Iterator[Row], names: list[str], path: Path, size: int, notes: list[str]
) -> Iterator[pd.DataFrame]:
    """Yields at least one frame, leaving out any rows of totals."""
    batch, is_first = list(itertools.islice(body, size)), True
    while batch or is_first:
        following = list(itertools.islice(body, 1))
        columns = zip(*(cells for _, cells in batch), strict=True) if batch else [()] * len(names)
        index = pd.Index([line for line, _ in batch], name=LINE)
        frame = pd.DataFrame(
            {at: pd.array(c, dtype="string") for at, c in enumerate(columns)}, index
        )
        labelled = [at for at, (_, cells) in enumerate(batch) if is_called_total(cells)]
        if found := index[find_totals(frame, labelled, is_first, not following)].tolist():
            notes.append(f"{path.name}: the totals on line {listing(found, 5)} were skipped.")
        elif labelled == [len(batch) - 1] and not following:
            notes.append(
                f"{path.name}: line {index[-1]} is read as data. If it holds totals, delete it."
            )
        yield frame.drop(index=found).set_axis(names, axis=1)
        batch, is_first = following + list(itertools.islice(body, size - 1)), False


def grid_batches(
    rows: Iterator[Row], path: Path, expected: Collection[object], size: int, notes: list[str]
) -> Iterator[pd.DataFrame]:
    """Finds the header, and yields the rows below it as frames of strings indexed by line."""
    head = list(itertools.islice(rows, HEAD_ROWS))
    if not any(_count_nonblank(cells) for _, cells in head):
        raise InputError(f"{path} is empty. Export the table again.")
    at, _ = find_header(head, expected)
    if any(_count_nonblank(cells) for _, cells in head[:at]):
        notes.append(
            f"{path.name}: the header is line {head[at][0]}; the lines above were skipped."
        )
    header = list(head[at][1])
    while not header[-1].strip() and not any(
        "".join(c[len(header) - 1 :]).strip() for _, c in head[at:]
    ):
        header.pop()
    names, below = column_names(header), head[at + 1 :]
    check_width(len(names), path)
    if below and len(names) > 1 and re.fullmatch(r"\s*[-=][-=\s]*", "".join(below[0][1])):
        notes.append(f"{path.name}: line {below.pop(0)[0]} holds only dashes, and was skipped.")
    yield from _frames(
        _body(itertools.chain(below, rows), names, path, notes), names, path, size, notes
    )


_LABEL = re.compile(
    r"\s*(?:(?:grand |sub-? ?)?totals?\b|(?:sum|summe|gesamt|gesamtergebnis|totale|totaal|somme):?\s*$)",
    re.IGNORECASE,
)


def is_called_total(cells: Sequence[str]) -> bool:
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
        labelled: The rows that pass `is_called_total`.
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
