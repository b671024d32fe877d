"""Rows as arrays: as a backbone learns from them, and as it hands them on to a selector."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Num, UInt8

from jaxlogic.atoms.pool import AtomPool
from jaxlogic.data.frames import Corpus, InMemory, stacked
from jaxlogic.data.inputs import loaded
from jaxlogic.data.table import Table

# What each part of a backbone reads of some rows: an array with rows first, or for a `CustomBackbone` a
# pytree of them, or `InputRows` that are still to be loaded.
Inputs = tuple[Any, ...]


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
) -> list[Any]:
    """One pass over all rows, for their packed truths and for the arrays that `read` makes of them.

    `citable` is as for `AtomPool.evaluate`.
    """
    batches = []
    for frame in corpus.frames():
        table = pool.schema.read(frame, corpus.inputs)
        truth = pool.evaluate(table, citable)
        batches.append([truth, *read(table, truth)])
    if isinstance(corpus, InMemory):  # It is one batch, whose inputs can stay where they are.
        return batches[0]
    structure = jax.tree.structure(loaded(batches[0]))
    columns = [
        list(parts)
        for parts in zip(*(jax.tree.leaves(loaded(batch)) for batch in batches), strict=True)
    ]
    batches.clear()
    return jax.tree.unflatten(structure, [corpus.join(stacked(parts)) for parts in columns])
