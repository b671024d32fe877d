"""Writing files and folders so that a reader sees the old one or the new one, never a part."""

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
_PATIENCE = 30.0  # The seconds for which a reader and a writer wait for each other.
_CURRENT_FOLDER, _EXCHANGE = -100, 2  # AT_FDCWD and RENAME_EXCHANGE of Linux's renameat2.


def _beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _facts(paths: Iterable[Path]) -> list[os.stat_result]:
    """Of those that exist: another writer may just have replaced some."""
    facts = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            facts.append(path.stat())
    return facts


def _inherit(draft: Path, facts: list[os.stat_result]) -> None:
    """Gives a draft the group of what it replaces, and only the permissions that all of that had."""
    if not facts:
        return
    mode = functools.reduce(operator.and_, (stat.S_IMODE(fact.st_mode) for fact in facts))
    if draft.stat().st_gid != facts[0].st_gid:
        try:
            os.chown(draft, -1, facts[0].st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG  # They were meant for another group.
    with contextlib.suppress(OSError):  # Some file systems have no permissions.
        draft.chmod(mode | (stat.S_IRWXU if draft.is_dir() else stat.S_IRUSR | stat.S_IWUSR))


def not_written(path: Path, error: OSError) -> OSError:
    """The error for a failed write, with its cure."""
    cure = "Anything that was there is unchanged. Free some space, or choose another place."
    return type(error)(error.errno, f"Could not write {path} ({error.strerror or error}). {cure}")


@contextlib.contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which takes the place of `path` if the block succeeds."""
    path = path.resolve()
    draft = _beside(path)
    try:
        draft.touch()
        _inherit(draft, _facts([path]))
        yield draft
        _flush(draft)
        draft.replace(path)
    except OSError as error:
        raise not_written(path, error) from error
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

            descriptor = os.open(path, os.O_RDONLY)
            deadline = time.monotonic() + _PATIENCE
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
        _inherit(draft, _facts([path]))
        yield draft
        old = _facts(path.rglob("*"))
        for part in draft.rglob("*"):
            if not (is_folder := part.is_dir()):
                _flush(part)
            _inherit(part, [fact for fact in old if stat.S_ISDIR(fact.st_mode) == is_folder])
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
