"""Named arrays on disk, through Orbax."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np


def _checkpointer(handler: Any) -> Any:
    """A checkpointer that waits for no other host."""
    import orbax.checkpoint as ocp

    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    return ocp.Checkpointer(handler(multiprocessing_options=alone), multiprocessing_options=alone)


def write_arrays(folder: Path, arrays: Mapping[str, Any]) -> None:
    """Writes host copies of the arrays, which open on any devices, to a new folder."""
    import orbax.checkpoint as ocp

    # Orbax would take a slash in a name for a folder.
    tree = {name.replace("/", ":"): np.asarray(value) for name, value in arrays.items()}
    try:
        with _checkpointer(ocp.StandardCheckpointHandler) as checkpointer:
            checkpointer.save(folder.resolve(), args=ocp.args.StandardSave(tree))
    except ValueError as error:  # TensorStore's way to report a full disk.
        raise OSError(f"Could not write {folder}: {str(error).partition(' [')[0]}") from error
    if (stamp := folder / "commit_success.txt").exists():
        stamp.write_text("Saved.\n")  # Orbax notes the absolute path, which is not ours to pass on.


def read_arrays(folder: Path) -> dict[str, np.ndarray]:
    """Undoes `write_arrays`."""
    import orbax.checkpoint as ocp

    with _checkpointer(ocp.PyTreeCheckpointHandler) as checkpointer:
        tree = checkpointer.restore(folder.resolve())
    return {name.replace(":", "/"): np.asarray(value) for name, value in tree.items()}
