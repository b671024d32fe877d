"""Checkpoints of a fit. All else is a function of the data and the seed, and is computed again."""

import re
import shutil
import time
import warnings
from collections.abc import Callable
from pathlib import Path

from jaxlogic.data.atomic import replacing_file, replacing_folder
from jaxlogic.errors import DataWarning, InputError
from jaxlogic.nn.blueprint import Weights
from jaxlogic.training.arrays import read_arrays, write_arrays

INTERVAL = 5.0  # The fewest seconds between two checkpoints.
_STAMP = "jaxlogic-checkpoint"


class Checkpoints:
    """A folder with the latest state of each stage.

    Args:
        folder: It must be new, empty, or hold checkpoints alone.
        replace: Whether another fit's checkpoints may give way. If not, they are an error.
    """

    def __init__(self, folder: Path, replace: bool = False) -> None:
        self.folder, self._replace = folder, replace
        self._fingerprint, self._written = "", time.monotonic()
        self._waiting: dict[str, Callable[[], Weights]] = {}
        foreign = folder.is_dir() and any(_STAMP not in path.name for path in folder.iterdir())
        if folder.is_file() or (foreign and not self.exist):
            raise InputError(
                f"{folder} is not a folder of checkpoints. Move it, or choose another."
            )

    @property
    def exist(self) -> bool:
        """Whether a fit has left anything here."""
        return (self.folder / _STAMP).is_file()

    def open(self, fingerprint: str) -> None:
        """Binds the folder to one fit's data and settings."""
        self._fingerprint = fingerprint
        if not self.exist:
            return
        if (self.folder / _STAMP).read_text() == fingerprint:
            warnings.warn(f"Resuming from {self.folder}.", DataWarning, stacklevel=2)
        elif self._replace:
            warnings.warn(
                f"{self.folder} was another fit's, and is replaced.", DataWarning, stacklevel=2
            )
            self.clear()
        else:
            raise InputError(
                f"{self.folder} is from a fit with other data or settings. Resume with the same "
                "ones, or delete it to start anew."
            )

    def _path(self, stage: str) -> Path:
        return self.folder / ("stage-" + re.sub(r"\W+", "-", stage))

    def read(self, stage: str) -> Weights | None:
        """The stage's latest state."""
        return read_arrays(self._path(stage)) if self._path(stage).is_dir() else None

    def offer(self, stage: str, state: Callable[[], Weights]) -> None:
        """Notes a stage's latest state, and writes what is waiting if enough time has passed."""
        self._waiting[stage] = state
        if time.monotonic() - self._written < INTERVAL:
            return
        with replacing_file(self.folder / _STAMP) as stamp:
            stamp.write_text(self._fingerprint)
        for name, arrays in self._waiting.items():
            with replacing_folder(self._path(name)) as draft:
                draft.rmdir()  # Orbax makes the folder itself.
                write_arrays(draft, arrays())
        self._waiting, self._written = {}, time.monotonic()

    def clear(self) -> None:
        """Deletes the checkpoints, and the folder unless something else has been put there."""
        for path in self.folder.glob("*stage-*"):
            shutil.rmtree(path)
        for path in self.folder.glob(f"*{_STAMP}*"):
            path.unlink()
        if self.folder.is_dir() and not any(self.folder.iterdir()):
            self.folder.rmdir()
