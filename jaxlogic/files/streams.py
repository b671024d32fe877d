"""Reads a file as text, whatever its compression and encoding, and a delimited file as rows of cells."""

import codecs
import contextlib
import csv
import io
import itertools
import os
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import chardet
from xopen import xopen

from jaxlogic.data.table import MAX_CELL
from jaxlogic.errors import InputError, listing
from jaxlogic.files.grids import HEAD_ROWS, Row, find_header

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# The candidates are restricted, because short Western European text looks like many other encodings.
# Cyrillic is among them so that it is refused, and not read as Windows-1252.
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_WESTERN, _CYRILLIC = "cp1252", "cp1251"
_DETECTED_BYTES, _BUFFER_BYTES = 1 << 26, 1 << 16
ZIP = b"PK\x03\x04"


def damaged(path: Path, error: Exception) -> InputError:
    """Builds the error for a file that cannot be decompressed or parsed."""
    return InputError(f"{path} is damaged or cut short ({error}). Copy or export it again.")


@contextlib.contextmanager
def _unpacking(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each decompressor has errors of its own.
        raise damaged(path, error) from None


class _Unpacked(io.RawIOBase):
    """Wraps a decompressed stream, so that read errors become an `InputError` naming the file."""

    def __init__(self, stream: Any, path: Path) -> None:
        self._stream, self._path = stream, path

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        with _unpacking(self._path):
            return self._stream.readinto(buffer)


def _only_member(file: IO[bytes], path: Path) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    members = [
        member for member in archive.infolist() if not re.search("/$|^__MACOSX", member.filename)
    ]
    if len(members) != 1:
        names = listing(member.filename for member in members)
        raise InputError(f"{path} holds {names}. Unzip it and name one file.")
    if members[0].flag_bits & 1:
        raise InputError(f"{path} has a password. Unzip it and name the file inside.")
    return archive.open(members[0])


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file, or the one file of a zip archive, unpacking gzip, bzip2, xz or Zstandard."""
    # Open by descriptor to hide the name, so that xopen detects compression from the content.
    with open(os.open(path, os.O_RDONLY), "rb") as file:
        with _unpacking(path):
            packed = _only_member(file, path) if file.peek().startswith(ZIP) else file
            stream = xopen(packed, "rb", threads=0)
        with stream:
            yield io.BufferedReader(_Unpacked(stream, path), _BUFFER_BYTES)


def find_encoding(path: Path, usual: str | None, notes: list[str]) -> str:
    """UTF-8 wherever that is valid, or UTF-16 or UTF-32. Else the `usual` encoding, or Windows-1252."""
    with open_bytes(path) as stream:
        data = stream.read(_DETECTED_BYTES)
    candidates = ("ascii", *_UNICODE, _WESTERN, _CYRILLIC)
    found = chardet.detect(data, max_bytes=_DETECTED_BYTES, include_encodings=candidates)
    encoding = codecs.lookup(found["encoding"] or "ascii").name.replace("ascii", "utf-8")
    if usual and encoding not in _UNICODE:
        return usual
    if encoding == _CYRILLIC:
        raise InputError(
            f"{path} is not UTF-8, and its encoding is unclear. Name it, such as --encoding cp1252 "
            "(Western European), cp1251 (Cyrillic), cp932 (Japanese), gbk or cp949."
        )
    if encoding == _WESTERN:
        word = re.search(rb"[a-zA-Z]{0,15}[\x80-\xff][a-zA-Z\x80-\xff]{0,15}", data)
        shown = f", which gives {word[0].decode(encoding, 'replace')!r}" if word else ""
        notes.append(
            f"{path.name} is not UTF-8 and was read as Windows-1252{shown}. If that is wrong, see --encoding."
        )
    return encoding


@contextlib.contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Opens a possibly compressed file as text, line ends untouched."""
    try:
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Try utf-8, cp1252 or utf-16.") from None
    with open_bytes(path) as stream:
        try:
            yield io.TextIOWrapper(stream, "utf-8-sig" if is_utf8 else encoding, newline="")
        except UnicodeError as error:
            raise InputError(
                f"{path} is not {encoding} text ({error}). Name its encoding with --encoding."
            ) from None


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


def delimited_rows(path: Path, encoding: str, separator: str, quoted: bool) -> Iterator[Row]:
    """The rows of a delimited file."""
    with open_text(path, encoding) as text:
        yield from _parse(text, separator, quoted, path)
