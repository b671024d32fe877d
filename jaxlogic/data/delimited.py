"""CSV and its relatives as batches of strings: compression, encoding, separator and header."""

import bz2
import codecs
import contextlib
import csv
import gzip
import itertools
import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from io import TextIOWrapper
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from jaxlogic.data.limits import MAX_CELL, check_width
from jaxlogic.data.spelling import fold, tidy
from jaxlogic.errors import InputError, listing

SEPARATORS = ",;\t|"
_HEAD_ROWS = 200
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
Row = tuple[int, Sequence[str]]  # The line number and the cells.


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file, unpacking gzip, bzip2, xz, Zstandard or a zip of one file."""
    with path.open("rb") as raw, contextlib.ExitStack() as stack:
        magic = raw.peek(10)
        try:
            stream: Any = raw
            if magic.startswith(b"\x1f\x8b"):
                stream = gzip.GzipFile(fileobj=raw)
            elif re.match(rb"BZh\d1AY&SY", magic):
                stream = bz2.BZ2File(raw)
            elif magic.startswith(b"\xfd7zXZ"):
                stream = stack.enter_context(lzma.LZMAFile(raw))
            elif magic.startswith(b"\x28\xb5\x2f\xfd"):
                stream = pa.CompressedInputStream(raw, "zstd")
            elif magic.startswith(b"PK\x03\x04"):
                archive = stack.enter_context(zipfile.ZipFile(raw))
                names = [n for n in archive.namelist() if not re.search("/$|^__MACOSX", n)]
                if len(names) != 1:
                    raise InputError(f"{path} holds {listing(names)}. Unzip it and name one file.")
                stream = archive.open(names[0])
            yield stack.enter_context(stream)
        except (
            EOFError,
            zlib.error,
            gzip.BadGzipFile,
            lzma.LZMAError,
            zipfile.BadZipFile,
        ) as error:
            raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from None


def find_encoding(path: Path, notes: list[str]) -> str:
    """The encoding by byte-order mark, else UTF-8 if the whole file fits, else Windows-1252."""
    with open_bytes(path) as stream:
        head = stream.read(1 << 16)
        for mark, encoding in _MARKS.items():
            if head.startswith(mark):
                return encoding
        for encoding, half in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
            if half.count(0) > len(half) / 2:
                return encoding
        decoder = codecs.getincrementaldecoder("utf-8")()
        block = head
        try:
            while block:
                decoder.decode(block)
                block = stream.read(1 << 20)
            decoder.decode(b"", final=True)
            return "utf-8"
        except UnicodeDecodeError:
            pass
    # Western words have an accent here and there. Runs of high bytes are another script.
    if 3 * len(re.findall(rb"[\x80-\xff]{3,}", block)) > len(re.findall(rb"[\x80-\xff]+", block)):
        raise InputError(
            f"{path} is not UTF-8, and does not look like Western European text. Name its "
            "encoding, such as --encoding cp1251 (Cyrillic), cp932 (Japanese), gbk or cp949."
        )
    notes.append(f"{path.name} is not UTF-8 and was read as Windows-1252; see --encoding.")
    return "cp1252"


@contextlib.contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Opens a possibly compressed file as text, line ends untouched."""
    try:
        utf8 = codecs.lookup(encoding).name == "utf-8"
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Try utf-8, cp1252 or utf-16.") from None
    with open_bytes(path) as stream:
        try:
            yield TextIOWrapper(stream, "utf-8-sig" if utf8 else encoding, newline="")
        except UnicodeError as error:
            raise InputError(
                f"{path} is not {encoding} text ({error}). Name its encoding with --encoding."
            ) from None


def _parse(lines: Iterable[str], separator: str, quoted: bool, path: Path) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(
        lines, delimiter=separator, quoting=quoting, skipinitialspace=separator != "\t", strict=True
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


def find_dialect(
    path: Path, encoding: str, given: str | None, expected: Collection[object]
) -> tuple[str, bool]:
    """The separator under which the first rows make the best table, and whether quotes count."""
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
                rows.extend(itertools.islice(_parse(text, *dialect, path), _HEAD_ROWS))
                sound = True
            except InputError:
                sound = False
        scores[dialect] = (
            *find_header(rows, expected)[1][:2],
            sound,
            *find_header(rows, ())[1][2:],
        )
    best = max(scores, key=scores.__getitem__)
    one_column = len(scores[best]) < 3 or not scores[best][1]
    return (best[0], True) if one_column else best


def read_rows(path: Path, encoding: str, separator: str, quoted: bool) -> Iterator[Row]:
    """The rows of a delimited file."""
    with open_text(path, encoding) as text:
        yield from _parse(text, separator, quoted, path)


def column_names(cells: Iterable[object]) -> list[str]:
    """Header cells as names. A blank one is named as pandas names it."""
    return [tidy(str(cell)) or f"Unnamed: {at}" for at, cell in enumerate(cells)]


def batch_rows(
    rows: Iterator[Row], path: Path, expected: Collection[object], size: int, notes: list[str]
) -> Iterator[pd.DataFrame]:
    """Finds the header, and yields the rows below it as frames of strings indexed by line."""
    head = list(itertools.islice(rows, _HEAD_ROWS))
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
