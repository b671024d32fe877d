"""Turns rows of strings from a CSV file or a sheet into frames, after finding their header."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import pandas as pd

from jaxlogic.data.folding import fold, tidy
from jaxlogic.data.limits import check_width
from jaxlogic.errors import InputError, listing
from jaxlogic.files import totals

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
        labelled = [at for at, (_, cells) in enumerate(batch) if totals.has_label(cells)]
        if found := index[totals.find_totals(frame, labelled, is_first, not following)].tolist():
            notes.append(f"{path.name}: the totals on line {listing(found, 5)} were skipped.")
        elif labelled == [len(batch) - 1] and not following:
            notes.append(
                f"{path.name}: line {index[-1]} is read as data. If it holds totals, delete it."
            )
        yield frame.drop(index=found).set_axis(names, axis=1)
        batch, is_first = following + list(itertools.islice(body, size - 1)), False


def batch_rows(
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
