"""Access to training rows, either by position or in batches, wherever they are stored."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

# The number of rows of a streamed source from which the columns' kinds are inferred.
PREVIEW_ROWS = 131_072


class Corpus(Protocol):
    """A set of rows that may be too large for memory, or spread over several hosts."""

    def __len__(self) -> int: ...

    def preview(self) -> pd.DataFrame:
        """The rows that decide the columns' kinds."""

    def take(self, rows: np.ndarray) -> pd.DataFrame:
        """The rows at these positions, in this order."""

    def frames(self) -> Iterator[pd.DataFrame]:
        """This host's rows, in order."""

    def join(self, array: np.ndarray) -> np.ndarray:
        """Turns an array over this host's rows into one over all rows."""


def spread_rows(rows: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced row positions, in ascending order."""
    return np.unique(np.linspace(0, rows - 1, min(rows, most)).astype(np.int64))


@dataclass(frozen=True)
class InMemory:
    """A `Corpus` of one frame."""

    frame: pd.DataFrame

    def __len__(self) -> int:
        return len(self.frame)

    def preview(self) -> pd.DataFrame:
        return self.frame

    def take(self, rows: np.ndarray) -> pd.DataFrame:
        return self.frame.iloc[rows]

    def frames(self) -> Iterator[pd.DataFrame]:
        yield self.frame

    def join(self, array: np.ndarray) -> np.ndarray:
        return array


@dataclass(frozen=True)
class Streamed:
    """A `Corpus` that reads its source again for every pass.

    Attributes:
        read: Yields all rows of the source in batches.
        positions: The positions of the source's rows that belong to the corpus, in ascending order.
    """

    read: Callable[[], Iterator[pd.DataFrame]]
    positions: np.ndarray

    def __len__(self) -> int:
        return len(self.positions)

    def preview(self) -> pd.DataFrame:
        return self.take(spread_rows(len(self), PREVIEW_ROWS))

    def take(self, rows: np.ndarray) -> pd.DataFrame:
        wanted, order = np.unique(self.positions[rows], return_inverse=True)
        return concat_frames(list(Streamed(self.read, wanted).frames())).iloc[order]

    def frames(self) -> Iterator[pd.DataFrame]:
        start = 0
        for frame in self.read():
            first, last = np.searchsorted(self.positions, [start, start + len(frame)])
            if last > first:
                yield frame.iloc[self.positions[first:last] - start]
            start += len(frame)

    def join(self, array: np.ndarray) -> np.ndarray:
        return array


def concat_frames(batches: list[pd.DataFrame]) -> pd.DataFrame:
    """Joins batches, and keeps a column categorical even if their categories differ."""
    frame = pd.concat(batches)
    for at, dtype in enumerate(batches[0].dtypes):
        if isinstance(dtype, pd.CategoricalDtype):
            frame.isetitem(at, frame.iloc[:, at].astype("category"))
    return frame


def stacked(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Joins arrays row after row. Token ids are as wide as their longest text, and are padded with 0."""
    if parts[0].ndim == 2 and len(widths := {part.shape[1] for part in parts}) > 1:
        parts = [np.pad(part, [(0, 0), (0, max(widths) - part.shape[1])]) for part in parts]
    return np.concatenate(parts)
