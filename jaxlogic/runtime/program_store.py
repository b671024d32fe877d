"""Compiled programs on disk, so that a later process neither traces nor compiles them.

The store only saves time. A program that cannot be read or written is compiled again.
"""

import contextlib
import copyreg
import functools
import hashlib
import os
import pickle
import stat
import tempfile
import threading
import zlib
from pathlib import Path

import jax
from jax.experimental import serialize_executable

FOLDER_VARIABLE, OFF = "JAXLOGIC_PROGRAMS", "off"
MOST_BYTES = 256_000_000
_SUFFIX = ".program"
_CACHE_HIT = "/jax/compilation_cache/cache_hits"
_compiling = threading.local()

# In JAX 0.12, an array's type holds the singleton `AutoLayout`, which is compared by identity. Pickle
# would copy it, and a stored program's results could then not be differentiated. So it is pickled by name.
if type(_layout := getattr(jax.typeof(0), "layout", None)).__name__ == "AutoLayoutSingleton":
    copyreg.pickle(type(_layout), lambda _: "AutoLayout")


def store_folder() -> Path | None:
    """The folder, made if need be. None if it is switched off, or if another user could write to it.

    Loading a program runs it, so nobody else may be able to put one there.
    """
    named = os.getenv(FOLDER_VARIABLE)
    if named == OFF or os.name != "posix":
        return None
    caches = os.getenv("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(named) if named else Path(caches, "jaxlogic", "store")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        found = folder.stat()
    except OSError:
        return None
    is_private = found.st_uid == os.getuid() and not found.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return folder if is_private else None


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def read_program(
    folder: Path, key: str, arguments: tuple[object, ...], device: jax.Device
) -> jax.stages.Compiled | None:
    """The stored program that takes these arguments; None if it is missing or damaged."""
    path = folder / f"{key}{_SUFFIX}"
    try:
        written = path.read_bytes()
        if written[:32] != _checksum(key, written[32:]):
            return None
        executable, results = pickle.loads(zlib.decompress(written[32:]))
        program = serialize_executable.deserialize_and_load(
            executable, jax.tree.structure((arguments, {})), results, device.client, [device]
        )
    except (OSError, jax.errors.JaxRuntimeError):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # Those that were used longest ago are deleted first.
    return program


def _make_room(folder: Path, needed: int) -> None:
    entries = []
    for path in folder.glob(f"{'[0-9a-f]' * 64}{_SUFFIX}*"):
        with contextlib.suppress(FileNotFoundError):  # Another process may be at the same job.
            entries.append(((found := path.stat()).st_mtime, found.st_size, path))
    kept = needed
    for _, size, path in sorted(entries, reverse=True):
        if (kept := kept + size) > MOST_BYTES:
            path.unlink(missing_ok=True)


def _write_program(folder: Path, key: str, program: jax.stages.Compiled) -> None:
    """Stores a program all at once, so that a reader never sees a part of it."""
    with contextlib.suppress(OSError, ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
        executable, _, results = serialize_executable.serialize(program)
        content = zlib.compress(pickle.dumps((executable, results)), 1)
        _make_room(folder, len(content))
        with tempfile.NamedTemporaryFile(
            prefix=f"{key}{_SUFFIX}.", dir=folder, delete=False
        ) as file:
            file.write(_checksum(key, content) + content)
        os.replace(file.name, folder / f"{key}{_SUFFIX}")


@functools.cache
def _listen_for_cache_hits() -> None:
    """The listener stays, because removing one while another thread compiles makes JAX skip the next."""

    def listen(event: str, **_: object) -> None:
        if event == _CACHE_HIT:
            _compiling.was_cached = True

    jax.monitoring.register_event_listener(listen)


def compile_and_store(folder: Path, key: str, lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    """Compiles a program, and stores it unless it came from JAX's own cache.

    A CPU's program that was loaded from there can be serialised again, but then lacks its machine code.
    """
    _listen_for_cache_hits()
    _compiling.was_cached = False
    program = lowered.compile()
    if not _compiling.was_cached:
        _write_program(folder, key, program)
    return program
