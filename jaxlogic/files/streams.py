"""A file as a stream of text, whatever its compression and encoding."""

import codecs
import contextlib
import io
import itertools
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import charset_normalizer
from xopen import xopen

from jaxlogic.errors import InputError, listing

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# The candidate encodings are restricted, because charset_normalizer otherwise mistakes Western
# European text for cp1250.
# Bytes rarely decode as one of these by accident, so a match needs no warning.
_RELIABLE_ENCODINGS = ["utf_8", "utf_16", "utf_32"]
_GUESSED_ENCODINGS = {"cp1252": "Windows-1252", "utf_16_le": "UTF-16", "utf_16_be": "UTF-16"}
_BLOCK_BYTES = 1 << 20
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
            yield io.BufferedReader(_Unpacked(stream, path), _BLOCK_BYTES // 16)


def _sample(stream: IO[bytes]) -> bytes:
    """A block for detecting the encoding: the first with non-ASCII bytes, or else the last one.

    The block is extended so that it does not end in the middle of a character.
    """
    block = b""
    while block.isascii() and (more := stream.read(_BLOCK_BYTES)):
        block = more
    while not block[-1:].isascii() and len(block) < 2 * _BLOCK_BYTES and (more := stream.read(4)):
        block += more
    return block


def find_encoding(path: Path, notes: list[str]) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252. Any other encoding must be named."""
    with open_bytes(path) as stream:
        # At the default threshold, short cells with many accents are rejected as garbled text.
        matches = charset_normalizer.from_bytes(
            _sample(stream),
            threshold=0.6,
            cp_isolation=[*_RELIABLE_ENCODINGS, *_GUESSED_ENCODINGS],
            preemptive_behaviour=False,
        )
    match = min(matches, key=lambda match: match.encoding in _GUESSED_ENCODINGS, default=None)
    if match is None:
        raise InputError(
            f"{path} is not UTF-8, and its encoding is unclear. Name it, such as --encoding cp1252 "
            "(Western European), cp1251 (Cyrillic), cp932 (Japanese), gbk or cp949."
        )
    if guess := _GUESSED_ENCODINGS.get(match.encoding):
        words = (word for word in re.split(r"[\s,;|\"]", str(match)) if not word.isascii())
        shown = "".join(f", which gives {word[:30]!r}" for word in itertools.islice(words, 1))
        notes.append(
            f"{path.name} is not UTF-8 and was read as {guess}{shown}. If that is wrong, see --encoding."
        )
    return match.encoding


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
