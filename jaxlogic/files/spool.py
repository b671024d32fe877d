"""The texts of a large source, kept on disk so that a fit can read them again batch by batch."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator

import pandas as pd

from jaxlogic.data.table import Name


class TextSpool:
    """Batches of text columns in a temporary file, which has no name and goes when the process ends."""

    def __init__(self) -> None:
        self.columns = list[Name]()
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        self._starts = list[int]()
        weakref.finalize(self, self._file.close)

    def add(self, texts: pd.DataFrame) -> None:
        """Appends a batch. All are added before any is read."""
        self.columns = list(texts)
        self._starts.append(self._file.tell())
        pickle.dump(texts, self._file)

    def joined(self, others: pd.DataFrame) -> Iterator[pd.DataFrame]:
        """The rows of `others`, batch by batch, with their texts in the place of its empty columns."""
        first = 0
        for start in self._starts:
            with self._lock:
                self._file.seek(start)
                texts = pickle.load(self._file)
            batch = others.iloc[first : first + len(texts)].copy()
            for name in self.columns:
                batch[name] = texts[name].set_axis(batch.index)
            first += len(texts)
            yield batch
