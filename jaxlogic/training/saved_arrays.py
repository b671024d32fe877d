"""Named arrays on disk, through Orbax: with options for a single host, and readable errors."""

import contextlib
import errno
import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxlogic.runtime import check_process

if TYPE_CHECKING:
    from orbax.checkpoint import Checkpointer, CheckpointHandler
    from orbax.checkpoint.options import MultiprocessingOptions

_SPARE_BYTES = 8192  # For each array's metadata.


def this_host_alone() -> "MultiprocessingOptions":
    """The options under which Orbax waits for no other host."""
    import orbax.checkpoint as ocp

    check_process()
    me = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})


@contextlib.contextmanager
def without_tracebacks() -> Iterator[None]:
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
        with without_tracebacks():
            yield
    except ValueError as error:
        raise OSError(errno.EIO, str(error).partition(" [")[0]) from error


def _checkpointer(handler: Callable[..., "CheckpointHandler"]) -> "Checkpointer":
    """A checkpointer that waits for no other host."""
    import orbax.checkpoint as ocp

    alone = this_host_alone()
    return ocp.Checkpointer(handler(multiprocessing_options=alone), multiprocessing_options=alone)


def write_arrays(folder: Path, arrays: Mapping[str, ArrayLike]) -> None:
    """Writes the arrays to a new folder as NumPy arrays, so that they load on any devices."""
    import orbax.checkpoint as ocp

    # Orbax would take a slash in a name for a folder.
    tree = {name.replace("/", ":"): np.asarray(value) for name, value in arrays.items()}
    with (
        writing(folder.parent, tree.values()),
        _checkpointer(ocp.StandardCheckpointHandler) as checkpointer,
    ):
        checkpointer.save(folder.resolve(), args=ocp.args.StandardSave(tree))
    if (stamp := folder / "commit_success.txt").exists():
        # Orbax writes the absolute path here, which should not be disclosed when the model is
        # shared.
        stamp.write_text("Saved.\n")


def read_arrays(folder: Path) -> dict[str, np.ndarray]:
    """Undoes `write_arrays`."""
    import orbax.checkpoint as ocp

    with without_tracebacks(), _checkpointer(ocp.PyTreeCheckpointHandler) as checkpointer:
        tree = checkpointer.restore(folder.resolve())
    return {name.replace(":", "/"): np.asarray(value) for name, value in tree.items()}
