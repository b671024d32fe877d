"""Rows whose backbone reads something else than their table, such as images, which stay where they are.

JAX is imported only to walk pytrees, and only once there are such rows.
"""

import json
import mmap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd

from jaxlogic.errors import InputError, public

Tree = Any  # A pytree of arrays with rows first.
BATCH_BYTES = 1 << 25  # Inputs are loaded in batches of at most about this size.
_MAPPED_ROWS = 32  # A memory map is released after reading so many rows.


def _trees() -> Any:
    import jax

    return jax.tree


@dataclass(frozen=True)
class InputRows:
    """Some rows of a source of inputs. Indexing picks rows, and only `load` reads them.

    Attributes:
        read: Maps a vector of the source's positions to those rows.
        positions: The positions of these rows, in any shape.
    """

    read: Callable[[np.ndarray], Tree]
    positions: np.ndarray

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, positions=self.positions[rows])

    def load(self) -> Tree:
        """The rows as NumPy arrays, whose first axes are those of `positions`."""
        wanted, order = np.unique(self.positions, return_inverse=True)
        rows = self.read(wanted)
        return _trees().map(
            lambda leaf: np.asarray(leaf)[order.reshape(self.positions.shape)], rows
        )

    def mapped(self, function: Callable[[Tree], Tree]) -> Self:
        """The rows after `function`, which is applied to each batch as it is loaded."""
        return replace(self, read=lambda positions: function(self.read(positions)))

    @cached_property
    def row_bytes(self) -> int:
        """The size of one row."""
        return sum(leaf.nbytes for leaf in _trees().leaves(self[:1].load()))

    def batches(self, most: int | None = None) -> Iterator[Tree]:
        """Loads the rows in order, as many at a time as suit the memory, and at `most` so many."""
        size = 1 if len(self) <= 1 else max(BATCH_BYTES // max(self.row_bytes, 1), 1)
        size = min(size, most or size)
        return (self[at : at + size].load() for at in range(0, max(len(self), 1), size))

    @property
    def layout(self) -> str:
        """The structure of a row as JSON, with each array's type and shape, as in `"float32[8, 8]"`."""

        def describe(leaf: np.ndarray) -> str:
            is_number = leaf.dtype.kind not in "OSUT"
            return f"{leaf.dtype.name if is_number else 'str'}{list(leaf.shape[1:])}"

        described = _trees().map(describe, self[:1].load())
        return json.dumps(msgspec.to_builtins(described), sort_keys=True)


def blank_inputs(layout: str) -> InputRows:
    """One row of zeros in this `InputRows.layout`. Its sequences are tuples."""

    def zeros(part: Any) -> Tree:
        if isinstance(part, dict):
            return {name: zeros(own) for name, own in part.items()}
        if isinstance(part, list):
            return tuple(map(zeros, part))
        dtype, _, shape = part.partition("[")
        return np.zeros((1, *json.loads(f"[{shape}")), dtype)

    return _as_rows(zeros(json.loads(layout)), 1)


def loaded(tree: Tree) -> Tree:
    """The pytree with any `InputRows` in it loaded."""
    return _trees().map(lambda leaf: leaf.load() if isinstance(leaf, InputRows) else leaf, tree)


def _read_array(array: Any, positions: np.ndarray) -> np.ndarray:
    """Some rows of an array, by rising position.

    The pages that a memory map has touched count as the process's memory, so they are given back. A map
    that is copied on writing is left alone, because that would undo its changes.
    """
    mapping = array
    while isinstance(mapping, np.ndarray):
        mapping = mapping.base
    is_shared = isinstance(mapping, mmap.mmap) and getattr(array, "mode", "c") != "c"
    if not (is_shared and hasattr(mmap, "MADV_DONTNEED")):
        return np.asarray(array.iloc[positions] if hasattr(array, "iloc") else array[positions])
    rows = np.empty((len(positions), *array.shape[1:]), array.dtype)
    for start in range(0, len(positions), _MAPPED_ROWS):
        rows[start : start + _MAPPED_ROWS] = array[positions[start : start + _MAPPED_ROWS]]
        mapping.madvise(mmap.MADV_DONTNEED)
    return rows


def _read_source(source: Any, positions: np.ndarray) -> Tree:
    """Some rows of a source that gives one row at a time. Without positions, row 0 gives the shapes."""
    rows = [source[at] for at in positions.tolist() or [0]]
    try:
        return _trees().map(
            lambda *own: np.stack(own)[: len(positions)],
            *rows,
            is_leaf=lambda x: isinstance(x, list),
        )
    except ValueError as error:
        raise InputError(
            f"The rows of the inputs differ in their structure or their shapes ({error}). Pad or resize "
            "them to one shape."
        ) from None


def _read_tree(structure: Any, leaves: list[Any], positions: np.ndarray) -> Tree:
    return structure.unflatten(
        (_read_array if hasattr(leaf, "shape") else _read_source)(leaf, positions)
        for leaf in leaves
    )


def _as_rows(inputs: Tree, rows: int) -> InputRows:
    """Checks that each array or source of a pytree has so many rows."""

    def is_list_of_rows(item: object) -> bool:
        if not isinstance(item, list):
            return False
        are_arrays = all(getattr(own, "shape", ())[:1] == (rows,) for own in item)
        return len(item) == rows or not are_arrays

    leaves, structure = _trees().flatten(inputs, is_list_of_rows)
    for leaf in leaves or [None]:
        is_source = hasattr(leaf, "__len__") and hasattr(leaf, "__getitem__")
        if not is_source or isinstance(leaf, str) or getattr(leaf, "shape", None) == ():
            raise InputError(
                "inputs must be arrays with rows first, a pytree of them, or a source with __len__ and "
                f"__getitem__, but it has a {type(leaf).__name__}."
            )
        if (length := len(leaf)) != rows:
            raise InputError(
                f"The table has {rows:,} rows, but the inputs have {length:,}. Give each row its inputs, "
                "along the first axis of every array."
            )

    return InputRows(partial(_read_tree, structure, leaves), np.arange(rows))


@public
class WithInputs:
    """An `X` whose rules read a table of concepts, and whose backbone reads anything else.

    `X[rows]` picks rows and reads no input, so scikit-learn can split it.

    Args:
        table: Any table that a model takes. A column of Booleans, or of zeros and ones, is a concept that
            prints as its name. Scores get thresholds, as any numbers do.
        inputs: For the same rows, a pytree of arrays with rows first, which may be memory-mapped; or a
            source with `__len__` and `__getitem__`, as Grain and TFDS give. It is read batch by batch.
    """

    def __init__(self, table: Any, inputs: Tree) -> None:
        if isinstance(table, dict):
            table = pd.DataFrame(table)
        if (
            isinstance(table, WithInputs | str)
            or not hasattr(table, "__len__")
            or len(getattr(table, "shape", ())) > 2
        ):
            raise InputError("Pass WithInputs(table, inputs), with the table of concepts first.")
        self.table, self.rows = table, _as_rows(inputs, len(table))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the table."""
        return getattr(self.table, "shape", (len(self),))

    def __getitem__(self, rows: Any) -> "WithInputs":
        from sklearn.utils import _safe_indexing

        rows = rows[0] if isinstance(rows, tuple) else rows  # scikit-learn asks for `X[rows, ...]`.
        picked = np.atleast_1d(np.arange(len(self))[rows])
        part = object.__new__(WithInputs)
        part.table, part.rows = _safe_indexing(self.table, picked), self.rows[picked]
        return part

    def __repr__(self) -> str:
        return f"<WithInputs of {len(self):,} rows, each with {self.rows.layout}>"


def table_part(X: Any) -> Any:
    """The table of an `X` that may have inputs."""
    return X.table if isinstance(X, WithInputs) else X


def inputs_part(X: object) -> InputRows | None:
    """The inputs of an `X`, if it has any."""
    return X.rows if isinstance(X, WithInputs) else None
