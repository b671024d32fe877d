"""A file as a stream of text, whatever its compression and encoding."""

import bz2
import codecs
import contextlib
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from io import TextIOWrapper
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from jaxlogic.errors import InputError, listing

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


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
