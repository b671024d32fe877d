"""Gathering a model's atoms from all columns."""

import numpy as np

from jaxlogic.atoms.atom import Atom
from jaxlogic.atoms.comparisons import evaluate_comparisons, find_comparisons
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.atoms.words import find_words
from jaxlogic.config import Settings
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Table


def find_atoms(
    schema: Schema,
    table: Table,
    targets: np.ndarray,
    labelled: np.ndarray,
    settings: Settings,
    min_support: int,
) -> AtomPool:
    """Finds the atoms of a training table. Only the `labelled` rows' targets guide the choice."""
    own = settings.atoms
    bins = _bins(schema, targets[labelled]) if own.max_bins == "auto" else own.max_bins
    found = {
        column.name: find_comparisons(
            column,
            table.columns[column.name],
            targets,
            labelled,
            bins,
            own.max_categories,
            min_support,
        )
        for column in schema.columns
        if column.kind != "text"
    }
    atoms = [atom for of_column in found.values() for atom in of_column]
    if len(atoms) > settings.atoms.max_table_atoms:
        guide = table.take(np.flatnonzero(labelled))
        gains = np.concatenate(
            [
                gain(evaluate_comparisons(of_column, guide.columns[name]), targets[labelled])
                for name, of_column in found.items()
            ]
        )
        atoms = strongest(atoms, gains, settings.atoms.max_table_atoms)
    for column in schema.columns:
        if column.kind == "text":
            cells = table.columns[column.name]
            atoms += find_words(
                column.name, cells, _as_columns(targets), labelled, settings.text, min_support
            )
    return AtomPool.of(atoms)


def _as_columns(targets: np.ndarray) -> np.ndarray:
    """Classes as one-hot columns, or a numeric target as one column."""
    return targets[:, None] if targets.dtype.kind == "f" else np.eye(targets.max() + 1)[targets]


def _bins(schema: Schema, targets: np.ndarray) -> int:
    """Finer cuts for more rows, for fewer columns, and for a numeric target."""
    finest = 64 if targets.dtype.kind == "f" else 32
    columns = sum(column.kind in ("number", "date") for column in schema.columns)
    return max(
        4,
        int(
            min(len(targets) ** 0.5 * finest / 128, finest, max(12, 10 * finest / max(columns, 1)))
        ),
    )


def gain(truth: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The variance of the targets (one-hot, for classes) that each line of `truth` explains."""
    values = _as_columns(targets)
    sums = truth.astype(np.float32) @ (values - values.mean(axis=0)).astype(np.float32)
    rows = truth.sum(axis=1)
    return np.square(sums).sum(axis=1) / np.maximum(rows * (len(targets) - rows), 1)


def strongest(atoms: list[Atom], gains: np.ndarray, most: int) -> list[Atom]:
    """The atoms with the largest gains, in their first order."""
    return [atoms[at] for at in np.sort(np.argsort(-gains, kind="stable")[:most])]
