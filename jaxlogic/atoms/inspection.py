"""Checks the atoms before training, and describes problems that the user should know about."""

from collections.abc import Iterator

import numpy as np
from scipy.stats import rankdata

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import BOTH_WAYS, CONTAINS, FIXED
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.data.table import Table
from jaxlogic.errors import listing

# The column checks look at only this many rows, to stay cheap.
_INSPECTED_ROWS = 4096
# A column that alone explains more than this share of the target's variance is reported as a leak.
_LEAKAGE_R_SQUARED = 0.98


def _adjusted_r_squared(groups: np.ndarray, targets: np.ndarray) -> float:
    """Adjusted R squared of the groups for one-hot classes, or for the ranks of a numeric target."""
    rows, sizes = len(groups), np.bincount(groups)
    if targets.dtype.kind == "f":
        ranks = rankdata(targets)
        squares = ranks @ ranks
        between = np.bincount(groups, ranks) ** 2
        overall = ranks.sum() ** 2
    else:
        counts = np.zeros((len(sizes), targets.max() + 1))
        np.add.at(counts, (groups, targets), 1)
        squares = rows
        between = (counts**2).sum(axis=1)
        overall = (counts.sum(axis=0) ** 2).sum()
    within, total = squares - (between / sizes).sum(), squares - overall / rows
    if len(sizes) > rows / 4 or total <= 0:
        return 0.0
    return float(1 - within / total * (rows - 1) / (rows - len(sizes)))


def inspect_atoms(
    pool: AtomPool,
    sample: Table,
    truth: np.ndarray,
    targets: np.ndarray,
    min_support: int,
) -> Iterator[str]:
    """Yields warnings about the atoms.

    They cover text columns in which most texts match no word atom, columns that leak the target, and
    fixed rules with too little support.
    """
    schema, holds = pool.schema, bits.unpack(truth[:_INSPECTED_ROWS])
    columns = np.array([atom.column for atom in pool.atoms], object)
    for column in schema.columns:
        column_atoms = np.flatnonzero(columns == column.name)
        if column.kind == "text":
            unmatched = ~holds[:, [at for at in column_atoms if pool.atoms[at].op == CONTAINS]].any(
                axis=1
            )
            if (unmatched & ~sample.columns[column.name].missing[:_INSPECTED_ROWS]).mean() > 0.5:
                yield (
                    f"Most texts of {column.name!r} contain no word that is common enough for an "
                    "atom. Add rows."
                )
        elif len(column_atoms) and len(schema.columns) > 1 and len(holds) >= 20:
            patterns = holds[:, column_atoms] @ np.random.default_rng(0).integers(
                2**40, size=len(column_atoms)
            )
            if (
                _adjusted_r_squared(
                    np.unique(patterns, return_inverse=True)[1], targets[:_INSPECTED_ROWS]
                )
                > _LEAKAGE_R_SQUARED
            ):
                yield (
                    f"Column {column.name!r} alone gives the target away. Drop it, unless it will "
                    "really be known when a prediction is made."
                )
    for at, atom in enumerate(pool.atoms):
        if atom.op == FIXED and (rows := (truth[:, at // 8] >> at % 8 & 1).sum()) < min_support:
            yield f"The rule {atom} covers {rows} rows, under min_support ({min_support}), so it is not used."


def direction_notes(
    pool: AtomPool, truth: np.ndarray, targets: np.ndarray, outcome: str
) -> Iterator[str]:
    """Yields a warning if the data clearly contradict the direction declared for any column.

    `outcome` is how the message refers to the predicted quantity.
    """
    holds = bits.unpack(truth[:_INSPECTED_ROWS])
    ranks = rankdata(targets[:_INSPECTED_ROWS])
    against = []
    for column in (column for column in pool.schema.columns if column.direction):
        column_atoms = [at for at, atom in enumerate(pool) if atom.column == column.name]
        monotone_score = holds[:, column_atoms] @ np.where(
            pool.directions[column_atoms] == BOTH_WAYS, 0, pool.directions[column_atoms]
        )
        if (
            monotone_score.std()
            and ranks.std()
            and np.corrcoef(monotone_score, ranks)[0, 1] < -max(0.1, 4 / len(ranks) ** 0.5)
        ):
            against.append(column.name)
    if against:
        yield (
            f"The data go against the direction given for {listing(against, 4)}. Rising (+1) means "
            f"that {outcome} rises with the column. Check the signs."
        )
