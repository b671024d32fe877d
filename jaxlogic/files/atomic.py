"""Atomic writes: a reader sees either the old file or folder or the new one, never a mix."""

import contextlib
import ctypes
import functools
import operator
import os
import shutil
import stat
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")
# The seconds to wait for a folder's lock before going on without it.
_LOCK_TIMEOUT_SECONDS = 30.0
_CURRENT_FOLDER, _EXCHANGE = -100, 2  # AT_FDCWD and RENAME_EXCHANGE of Linux's renameat2.


def _temporary_sibling(path: Path) -> Path:
    """A unique temporary path in the same folder as `path`. Creates that folder if needed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _existing_stats(paths: Iterable[Path]) -> list[os.stat_result]:
    """The `stat` of each path that still exists. Another writer may have just removed some."""
    stats = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            stats.append(path.stat())
    return stats


def _copy_permissions(draft: Path, stats: list[os.stat_result]) -> None:
    """Gives a new file the group of the files it replaces, and the permissions they all share."""
    if not stats:
        return
    mode = functools.reduce(operator.and_, (stat.S_IMODE(status.st_mode) for status in stats))
    if draft.stat().st_gid != stats[0].st_gid:
        try:
            os.chown(draft, -1, stats[0].st_gid)
        except OSError:
            # The group could not be copied, so do not grant its permissions to a different group.
            mode &= ~stat.S_IRWXG
    with contextlib.suppress(OSError):  # Some file systems have no permissions.
        draft.chmod(mode | (stat.S_IRWXU if draft.is_dir() else stat.S_IRUSR | stat.S_IWUSR))


def not_written(path: Path, error: OSError) -> OSError:
    """Builds the error for a failed write, with advice on how to fix it."""
    advice = "Anything that was there is unchanged. Free some space, or choose another place."
    return type(error)(error.errno, f"Could not write {path} ({error.strerror or error}). {advice}")


@contextlib.contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which takes the place of `path` if the block succeeds."""
    path = path.resolve()
    draft = _temporary_sibling(path)
    try:
        draft.touch()
        _copy_permissions(draft, _existing_stats([path]))
        yield draft
        _flush(draft)
        draft.replace(path)
    except OSError as error:
        raise not_written(path, error) from error
    finally:
        draft.unlink(missing_ok=True)


def previous_folder(path: Path) -> Path:
    """Where the old folder is moved during a save, on systems without an atomic folder swap."""
    return path.with_name(f".{path.name}.previous")


def _exchange(first: Path, second: Path) -> bool:
    try:
        swap = ctypes.CDLL(None).renameat2
    except (AttributeError, OSError, TypeError):
        return False
    return swap(_CURRENT_FOLDER, bytes(first), _CURRENT_FOLDER, bytes(second), _EXCHANGE) == 0


def _identity(path: Path) -> tuple[int, int] | None:
    """The inode and modification time, which change when a folder is replaced; None if absent."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


@contextlib.contextmanager
def _locked(path: Path, exclusive: bool) -> Iterator[None]:
    """Holds an advisory lock on a folder, if it exists and locks are supported. Writes no file."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ImportError, OSError):
            import fcntl

            descriptor = os.open(path, os.O_RDONLY)
            deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
            stack.callback(os.close, descriptor)
            mode = (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB
            while time.monotonic() < deadline:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(descriptor, mode)
                    break
                time.sleep(0.002)
        yield


def read_folder(path: Path, read: Callable[[Path], Result]) -> Result:
    """Calls `read` on one consistent version of a folder that `replacing_folder` may be replacing.

    A shared lock makes writers wait. Where locking is unavailable, the read is repeated if the
    folder was replaced in the meantime.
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
    draft = _temporary_sibling(path)
    draft.mkdir()
    try:
        _copy_permissions(draft, _existing_stats([path]))
        yield draft
        old = _existing_stats(path.rglob("*"))
        for part in draft.rglob("*"):
            if not (is_folder := part.is_dir()):
                _flush(part)
            _copy_permissions(
                part, [status for status in old if stat.S_ISDIR(status.st_mode) == is_folder]
            )
        with _locked(path, exclusive=True):
            if not path.exists():
                draft.rename(path)
            elif not _exchange(draft, path):
                shutil.rmtree(previous_folder(path), ignore_errors=True)
                path.rename(previous_folder(path))
                draft.rename(path)
        shutil.rmtree(previous_folder(path), ignore_errors=True)
    except OSError as error:
        raise not_written(path, error) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
