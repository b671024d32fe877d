"""Rows as arrays: as a backbone learns from them, and as it hands them on to a selector."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Num, UInt8

from jaxlogic.atoms.pool import AtomPool
from jaxlogic.backbones.protocol import Inputs
from jaxlogic.data.corpus import Corpus, stacked
from jaxlogic.data.table import Table


class LabelledRows(NamedTuple):
    """Rows before the backbone has read them.

    Attributes:
        truth: The atoms' truths, packed eight to a byte.
        inputs: What the backbone reads.
        targets: Class indices, or standardised values.
        weights: Of mean about 1; None if they are equal.
    """

    truth: UInt8[np.ndarray, "rows bytes"]
    inputs: Inputs
    targets: Num[np.ndarray, " rows"]
    weights: Float[np.ndarray, " rows"] | None = None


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
    featurizers: Sequence[Callable[[Table, np.ndarray], np.ndarray]],
    citable: bool = False,
) -> list[np.ndarray]:
    """One pass over all rows, for their packed truths and each featurizer's array.

    `citable` is as for `AtomPool.evaluate`.
    """
    batches = []
    for table in map(pool.schema.read, corpus.frames()):
        truth = pool.evaluate(table, citable)
        batches.append([truth, *(featurizer(table, truth) for featurizer in featurizers)])
    return [corpus.join(stacked(parts)) for parts in zip(*batches, strict=True)]
