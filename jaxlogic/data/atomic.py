"""Writing files and folders so that a reader sees the old one or the new one, never a part."""

import contextlib
import ctypes
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")
_PATIENCE = 30.0  # The seconds for which a reader and a writer wait for each other.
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


def _identity(path: Path) -> tuple[int, int] | None:
    """What tells a folder from another that has taken its name."""
    try:
        facts = path.stat()
    except OSError:
        return None
    return facts.st_ino, facts.st_mtime_ns


@contextlib.contextmanager
def _locked(path: Path, exclusive: bool) -> Iterator[None]:
    """Locks a folder, where it exists and its file system can. Nothing is written to it."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ImportError, OSError):
            import fcntl

            descriptor, deadline = os.open(path, os.O_RDONLY), time.monotonic() + _PATIENCE
            stack.callback(os.close, descriptor)
            mode = (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB
            while time.monotonic() < deadline:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(descriptor, mode)
                    break
                time.sleep(0.002)
        yield


def read_folder(path: Path, read: Callable[[Path], Result]) -> Result:
    """`read` of one whole version of a folder that `replacing_folder` may be replacing.

    The lock makes a writer wait. Where there is none, a read that was overtaken is repeated.
    """
    path = Path(path)
    while True:
        # A writer may be between its two renames, or have been stopped there.
        waiting = previous_folder(path.resolve())
        folder = waiting if not path.exists() and waiting.is_dir() else path
        before = _identity(folder)
        with _locked(folder, exclusive=False):
            try:
                result = read(folder)
            except Exception:
                if _identity(folder) == before and (before or not waiting.is_dir()):
                    raise
            else:
                if _identity(folder) == before:
                    return result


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
        with _locked(path, exclusive=True):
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
