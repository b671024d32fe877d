"""Rows of written cells, from a CSV file or a sheet, to frames: the header, and what is below."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import pandas as pd

from jaxlogic.data.limits import check_width
from jaxlogic.data.spelling import fold, tidy
from jaxlogic.errors import InputError

HEAD_ROWS = 200
Row = tuple[int, Sequence[str]]  # The line number and the cells.


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def find_header(rows: Sequence[Row], expected: Collection[object]) -> tuple[int, tuple[float, ...]]:
    """Finds the header among the first rows, below any titles. Also scores how well they fit."""
    wanted = set(map(fold, expected))
    filled = [cells for _, cells in rows if _filled(cells)]
    if not filled:
        return 0, (0,)
    width, alike = Counter(map(len, reversed(filled))).most_common(1)[0]
    hits = [len(wanted & set(map(fold, cells))) for _, cells in rows[:30]]
    if max(hits):
        at = hits.index(max(hits))
    else:
        most = max(map(_filled, filled))
        at = next(at for at, (_, cells) in enumerate(rows) if _filled(cells) > (most - 1) / 2)
    tabular = min(width, len(rows[at][1])) > 1
    return at, (max(hits), tabular, round(alike / len(filled), 1), width)


def column_names(cells: Iterable[object]) -> list[str]:
    """Header cells as names. A blank one is named as pandas names it."""
    return [tidy(str(cell)) or f"Unnamed: {at}" for at, cell in enumerate(cells)]


def batch_rows(
    rows: Iterator[Row], path: Path, expected: Collection[object], size: int, notes: list[str]
) -> Iterator[pd.DataFrame]:
    """Finds the header, and yields the rows below it as frames of strings indexed by line."""
    head = list(itertools.islice(rows, HEAD_ROWS))
    if not any(_filled(cells) for _, cells in head):
        raise InputError(f"{path} is empty. Export the table again.")
    at, _ = find_header(head, expected)
    if any(_filled(cells) for _, cells in head[:at]):
        notes.append(
            f"{path.name}: the header is line {head[at][0]}; the lines above were skipped."
        )
    header = list(head[at][1])
    while not header[-1].strip() and not any(
        "".join(c[len(header) - 1 :]).strip() for _, c in head[at:]
    ):
        header.pop()
    names, width = column_names(header), len(header)
    check_width(width, path)
    short: list[int] = []
    below = head[at + 1 :]
    if below and width > 1 and re.fullmatch(r"\s*[-=][-=\s]*", "".join(below[0][1])):
        notes.append(f"{path.name}: line {below.pop(0)[0]} holds only dashes, and was skipped.")

    def body() -> Iterator[Row]:
        for line, cells in itertools.chain(below, rows):
            # In a file of one column, a quoted empty cell is a row with a gap.
            if not any(map(str.strip, cells)) and not (width == 1 and list(cells) == [""]):
                continue
            if len(cells) != width:
                if cells[0].strip() == "```" and len(cells) == 1:
                    continue
                if _filled(cells[width:]):
                    raise InputError(
                        f"{path}, line {line} has {len(cells)} cells, but the header has {width}. "
                        "Put quotes around cells that hold the separator, or name it with "
                        "--separator."
                    )
                if len(cells) < width and not short:
                    short.append(line)
                    notes.append(
                        f"{path.name}: line {line} is the first with fewer cells than the header; "
                        "the cells that such lines lack are read as missing."
                    )
                cells = [*cells, *[""] * width][:width]
            yield line, cells

    remaining = body()
    first = True
    while (batch := list(itertools.islice(remaining, size))) or first:
        first = False
        columns = zip(*(cells for _, cells in batch), strict=True) if batch else [()] * width
        index = pd.Index([line for line, _ in batch], name="line")
        frame = pd.DataFrame(
            {at: pd.array(c, dtype="string") for at, c in enumerate(columns)}, index
        )
        yield frame.set_axis(names, axis=1)
