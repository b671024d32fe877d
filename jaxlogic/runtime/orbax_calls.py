"""Orbax helpers for saved models and checkpoints: single-host options and readable errors."""

import contextlib
import errno
import logging
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxlogic.runtime.forks import check_process

if TYPE_CHECKING:
    from orbax.checkpoint.options import MultiprocessingOptions

_SPARE_BYTES = 8192  # For each array's metadata.


def this_host_alone() -> "MultiprocessingOptions":
    """The options under which Orbax waits for no other host."""
    import orbax.checkpoint as ocp

    check_process()
    me = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Suppresses the tracebacks that Orbax logs for each array before it raises an error."""

    def is_unrelated(record: logging.LogRecord) -> bool:
        return "orbax" not in record.pathname and "never retrieved" not in str(record.msg)

    loggers = [logging.getLogger(name) for name in ("absl", "asyncio")]
    for logger in loggers:
        logger.addFilter(is_unrelated)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_unrelated)


@contextlib.contextmanager
def writing(folder: Path, arrays: Iterable[np.ndarray]) -> Iterator[None]:
    """Wraps an Orbax write of these arrays to `folder`, so that a full disk raises `OSError`."""
    # TensorStore's threads print tracebacks when a write fails. So first check that there is enough
    # disk space, by writing a temporary file of the same size.
    with tempfile.TemporaryFile(dir=folder) as trial:
        trial.writelines(bytes(array.nbytes + _SPARE_BYTES) for array in arrays)
    try:
        with quietly():
            yield
    except ValueError as error:
        raise OSError(errno.EIO, str(error).partition(" [")[0]) from error
