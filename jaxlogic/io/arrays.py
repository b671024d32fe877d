"""Named arrays on disk, through Orbax."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxlogic.runtime.orbax_calls import quietly, this_host_alone, writing

if TYPE_CHECKING:
    from orbax.checkpoint import Checkpointer, CheckpointHandler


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

    with quietly(), _checkpointer(ocp.PyTreeCheckpointHandler) as checkpointer:
        tree = checkpointer.restore(folder.resolve())
    return {name.replace(":", "/"): np.asarray(value) for name, value in tree.items()}
