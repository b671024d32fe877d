"""Writing files and folders so that a reader sees the old one or the new one, never a part."""

import contextlib
import ctypes
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

_CURRENT_FOLDER, _EXCHANGE = -100, 2  # AT_FDCWD and RENAME_EXCHANGE of Linux's renameat2.


def _beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _not_written(path: Path, error: OSError) -> OSError:
    cure = "Anything that was there is unchanged. Free some space, or choose another place."
    return type(error)(error.errno, f"Could not write {path} ({error.strerror or error}). {cure}")


@contextlib.contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which takes the place of `path` if the block succeeds."""
    path = path.resolve()
    draft = _beside(path)
    try:
        yield draft
        _flush(draft)
        draft.replace(path)
    except OSError as error:
        raise _not_written(path, error) from error
    finally:
        draft.unlink(missing_ok=True)


def previous_folder(path: Path) -> Path:
    """Where the old folder waits, for an instant, on a system that cannot swap two folders."""
    return path.with_name(f".{path.name}.previous")


def _exchange(first: Path, second: Path) -> bool:
    try:
        swap = ctypes.CDLL(None).renameat2
    except (AttributeError, OSError, TypeError):
        return False
    return swap(_CURRENT_FOLDER, bytes(first), _CURRENT_FOLDER, bytes(second), _EXCHANGE) == 0


@contextlib.contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yields an empty temporary folder, which takes the place of `path` if the block succeeds."""
    path = path.resolve()
    draft = _beside(path)
    draft.mkdir()
    try:
        yield draft
        for file in draft.rglob("*"):
            if file.is_file():
                _flush(file)
        if not path.exists():
            draft.rename(path)
        elif not _exchange(draft, path):
            shutil.rmtree(previous_folder(path), ignore_errors=True)
            path.rename(previous_folder(path))
            draft.rename(path)
        shutil.rmtree(previous_folder(path), ignore_errors=True)
    except OSError as error:
        raise _not_written(path, error) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
