"""Rows as arrays: as a backbone learns from them, and as it hands them on to a selector."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Num, UInt8

from jaxlogic.atoms.pool import AtomPool
from jaxlogic.data.frames import Corpus, stacked
from jaxlogic.data.table import Table

Inputs = tuple[np.ndarray, ...]  # What a backbone reads of some rows, each array with rows first.


class LabelledRows(NamedTuple):
    """Rows before the backbone has read them.

    Attributes:
        truth: The atoms' truths, packed eight to a byte.
        inputs: What the backbone reads.
        targets: Class indices, or standardised values.
        weights: Their mean is about 1.
    """

    truth: UInt8[np.ndarray, "rows bytes"]
    inputs: Inputs
    targets: Num[np.ndarray, " rows"]
    weights: Float[np.ndarray, " rows"]


class EncodedRows(NamedTuple):
    """Rows after the backbone has read them: NumPy arrays outside `jit`, and JAX arrays inside.

    Attributes:
        truth: The atoms' truths, packed eight to a byte.
        z: The backbone's vectors. Only a generator reads them, so elsewhere they have no columns.
        beliefs: The backbone's predictions.
    """

    truth: UInt8[np.ndarray, "rows bytes"]
    z: Float[np.ndarray, "rows inputs"]
    beliefs: Float[np.ndarray, "rows outputs"]

    @classmethod
    def of(cls, truth: np.ndarray, beliefs: np.ndarray | None = None) -> "EncodedRows":
        """Rows without `z`, and without beliefs unless they are given."""
        nothing = np.zeros((len(truth), 0), np.float32)
        return cls(truth, nothing, nothing if beliefs is None else beliefs)


def encode_corpus(
    corpus: Corpus,
    pool: AtomPool,
    read: Callable[[Table, np.ndarray], Inputs] = lambda table, truth: (),
    citable: bool = False,
) -> list[np.ndarray]:
    """One pass over all rows, for their packed truths and for the arrays that `read` makes of them.

    `citable` is as for `AtomPool.evaluate`.
    """
    batches = []
    for table in map(pool.schema.read, corpus.frames()):
        truth = pool.evaluate(table, citable)
        batches.append([truth, *read(table, truth)])
    return [corpus.join(stacked(parts)) for parts in zip(*batches, strict=True)]
