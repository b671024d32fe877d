"""CSV and its relatives: the separator, the quoting, and the rows of cells."""

import csv
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from jaxlogic.data.limits import MAX_CELL
from jaxlogic.errors import InputError
from jaxlogic.files.grids import HEAD_ROWS, Row, find_header
from jaxlogic.files.streams import open_text

SEPARATORS = ",;\t|"


def _parse(lines: Iterable[str], separator: str, quoted: bool, path: Path) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    reader = csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=separator != "\t",
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: {error}. Check the quotes there: a quoted cell must be closed, "
            f'a quote inside it is written "", and a cell holds at most {MAX_CELL:,} characters.'
        ) from None


def find_dialect(
    path: Path, encoding: str, given: str | None, expected: Collection[object]
) -> tuple[str, bool]:
    """Detects the separator that best parses the first rows, and whether quotes enclose cells."""
    with open_text(path, encoding) as text:
        if named := re.fullmatch(r"sep=(.)\s*", text.readline(20)):
            given = given or named[1]
    given = "\t" if given in ("tab", "\\t") else given
    if given and len(given) != 1:
        raise InputError(f"A separator is one character, or the word tab, not {given!r}.")
    dialects = [(separator, True) for separator in given or SEPARATORS]
    if given in (None, "\t"):
        dialects.append(("\t", False))  # Many writers of TSV treat quotes as plain text.
    scores: dict[tuple[str, bool], tuple[float, ...]] = {}
    for dialect in dialects:
        rows: list[Row] = []
        with open_text(path, encoding) as text:
            try:
                rows.extend(itertools.islice(_parse(text, *dialect, path), HEAD_ROWS))
                parses = True
            except InputError:
                parses = False
        scores[dialect] = (
            *find_header(rows, expected)[1][:2],
            parses,
            *find_header(rows, ())[1][2:],
        )
    best = max(scores, key=scores.__getitem__)
    one_column = len(scores[best]) < 3 or not scores[best][1]
    return (best[0], True) if one_column else best


def read_rows(path: Path, encoding: str, separator: str, quoted: bool) -> Iterator[Row]:
    """The rows of a delimited file."""
    with open_text(path, encoding) as text:
        yield from _parse(text, separator, quoted, path)
