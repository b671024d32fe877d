"""What models and checkpoints both ask of Orbax: one host, and one plain error."""

import contextlib
import errno
import logging
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxlogic.runtime.forks import check_process

_SPARE_BYTES = 8192  # For each array's metadata.


def this_host_alone() -> Any:
    """The options under which Orbax waits for no other host."""
    import orbax.checkpoint as ocp

    check_process()
    me = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Drops the tracebacks that Orbax logs for each array of a call that then raises anyway."""

    def is_another(record: logging.LogRecord) -> bool:
        return "orbax" not in record.pathname and "never retrieved" not in str(record.msg)

    loggers = [logging.getLogger(name) for name in ("absl", "asyncio")]
    for logger in loggers:
        logger.addFilter(is_another)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_another)


@contextlib.contextmanager
def writing(folder: Path, arrays: Iterable[np.ndarray]) -> Iterator[None]:
    """Makes a full disk a plain `OSError`, for a block in which Orbax writes these arrays to `folder`."""
    # Threads of TensorStore that fail print tracebacks of their own, so the room is tried first.
    with tempfile.TemporaryFile(dir=folder) as trial:
        trial.writelines(bytes(array.nbytes + _SPARE_BYTES) for array in arrays)
    try:
        with quietly():
            yield
    except ValueError as error:
        raise OSError(errno.EIO, str(error).partition(" [")[0]) from error
