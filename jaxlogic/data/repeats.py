"""Rows that belong together where no column says so: copies of a row, and blocks such as a customer's."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxlogic.data.schema import Schema
from jaxlogic.data.splits import combine_hashes
from jaxlogic.data.table import Cells, Name, Table
from jaxlogic.errors import listing

INSPECTED_ROWS = 8192
_MOST_COLUMNS = 100
_FEWEST_COLUMNS, _FEWEST_BLOCKS = 3, 20
_TRIED_KEYS = 6  # So many of the most varied columns are tried as keys, alone and in pairs.
# A column is steady if it changes at most this share as often as by chance. From one row to the next it
# also changes wherever a block ends, and under a key wherever two blocks share theirs.
_MOST_CHANGE_IN_RUNS, _MOST_CHANGE_BY_KEY = 0.4, 0.25
_LEAST_CHANGE_BETWEEN_KEYS = 0.6
# A column whose rank correlation with another is above this may be computed from it, and is no evidence.
_MOST_CORRELATION = 0.5


# With fewer distinct rows than this, repeats are expected and are not treated as copies.
_MIN_DISTINCT_ROWS = 50
# Texts that average this many words are unlikely to be identical by chance.
_MIN_WORDS_FOR_UNIQUE_TEXT = 8


def cell_keys(cells: Cells) -> np.ndarray:
    """A 64-bit hash of each cell."""
    values = (
        np.array([*map(str, cells.labels), ""], object)[cells.values]
        if cells.labels
        else cells.values
    )
    if values.dtype.kind in "iuf":  # Batches of one file may differ in their types.
        values = values.astype(np.float64)
    elif values.dtype == object:
        values = np.array([text.encode("utf-8", "replace") for text in values], object)
    return np.where(cells.missing, np.uint64(0), pd.util.hash_array(values))


def row_hashes(table: Table) -> np.ndarray:
    """A 64-bit hash of each row."""
    return combine_hashes([*map(cell_keys, table.columns.values())], len(table))


def has_copies(schema: Schema, table: Table) -> bool:
    """Whether the table has many more identical rows than would occur by chance.

    A table with a few low-cardinality columns also has identical rows, but those are independent
    observations. Shuffling each column separately estimates how many such repeats to expect.
    """
    columns, rows = [*map(cell_keys, table.columns.values())], len(table)
    distinct = len(pd.unique(combine_hashes(columns, rows)))
    if not _MIN_DISTINCT_ROWS <= distinct < 0.99 * rows:
        return False
    texts = (table.columns[name].values[:500] for name in schema.texts)
    if (
        sum(np.mean([len(text.split()) for text in column]) for column in texts)
        >= _MIN_WORDS_FOR_UNIQUE_TEXT
    ):
        return True
    rng = np.random.default_rng(0)
    by_chance = rows - len(pd.unique(combine_hashes([*map(rng.permutation, columns)], rows)))
    return by_chance < (rows - distinct) / 5


def find_originals(keys: np.ndarray) -> np.ndarray:
    """Numbers the rows so that copies share a number.

    A row that repeats far more often than the others is taken to be an empty record, and each of
    its occurrences gets a number of its own.
    """
    groups = pd.factorize(keys)[0]
    sizes = np.bincount(groups)
    is_blank = sizes > max(10 * sizes.mean(), len(keys) / 200)
    return pd.factorize(np.where(is_blank[groups], len(sizes) + np.arange(len(keys)), groups))[0]


class _Columns:
    """The columns of some consecutive rows as codes, the most varied first."""

    def __init__(self, table: Table) -> None:
        cells = dict(itertools.islice(table.columns.items(), _MOST_COLUMNS))
        codes = {name: pd.factorize(cell_keys(own))[0] for name, own in cells.items()}
        # The chance that two rows differ.
        self._change = {n: 1 - np.square(np.bincount(c) / len(c)).sum() for n, c in codes.items()}
        self._codes = {name: codes[name] for name in sorted(codes, key=lambda n: -self._change[n])}
        self._ranks = {
            name: pd.Series(own.values).rank()
            for name, own in cells.items()
            if own.values.dtype.kind in "iufM" and self._change[name] > 0 and len(own.labels) <= 2
        }

    def _joint(self, names: list[Name]) -> np.ndarray:
        columns = [self._codes[name].astype(np.uint64) for name in names]
        return pd.factorize(combine_hashes(columns, len(columns[0])))[0]

    def _follows(self, name: Name, other: Name) -> bool:
        if name not in self._ranks or other not in self._ranks:
            return False
        with np.errstate(invalid="ignore", divide="ignore"):
            return abs(self._ranks[name].corr(self._ranks[other])) > _MOST_CORRELATION

    def _changes(self, pairs: np.ndarray) -> dict[Name, float]:
        """How often each column differs within these `[2, pairs]` rows, relative to chance."""
        return {
            name: np.not_equal(*codes[pairs]).mean() / self._change[name]
            for name, codes in self._codes.items()
            if self._change[name]
        }

    def _unrelated(self, names: list[Name], key: list[Name]) -> list[Name]:
        """The key, and those of the names that follow from no earlier column."""
        found = list(key)
        for name in names:
            if name not in key and not any(self._follows(name, other) for other in found):
                found.append(name)
        return found

    def in_runs(self) -> Iterator[list[Name]]:
        """The columns that are steady from one row to the next, unless the rows are just sorted by them."""
        rows = np.arange(len(next(iter(self._codes.values()))))
        changes = self._changes(np.array([rows[:-1], rows[1:]]))
        names = self._unrelated([n for n in changes if changes[n] < _MOST_CHANGE_IN_RUNS], [])
        if len(names) >= _FEWEST_COLUMNS:
            joint = self._joint(names)
            if np.count_nonzero(np.diff(joint)) > max(1.5 * joint.max(), _FEWEST_BLOCKS):
                yield names

    def by_key(self) -> Iterator[list[Name]]:
        """The columns that are steady among the rows which share one or two much varied columns."""
        varied = list(self._codes)[:_TRIED_KEYS]
        for key in map(
            list, [*itertools.combinations(varied, 1), *itertools.combinations(varied, 2)]
        ):
            joint = self._joint(key)
            order = np.lexsort([self._ranks.get(name, self._codes[name]) for name in key[::-1]])
            pairs, is_shared = np.array([order[:-1], order[1:]]), np.diff(joint[order]) == 0
            if is_shared.mean() < 1 / 3 or (np.bincount(joint) > 1).sum() < _FEWEST_BLOCKS:
                continue
            # A column that is steady between neighbouring keys too goes with the key's size, as a
            # service does with the price. That of a real block has nothing to do with its neighbour's.
            within, between = (
                self._changes(pairs[:, is_shared]),
                self._changes(pairs[:, ~is_shared]),
            )
            steady = [
                name
                for name, change in within.items()
                if change < _MOST_CHANGE_BY_KEY and between[name] > _LEAST_CHANGE_BETWEEN_KEYS
            ]
            if len(names := self._unrelated(steady, key)) >= len(key) + 2:
                yield names


def block_notes(table: Table) -> Iterator[str]:
    """Yields a note if several columns of these consecutive rows repeat together in blocks."""
    table = table.take(slice(INSPECTED_ROWS))
    if len(table) < 3 * _FEWEST_BLOCKS or len(table.columns) < _FEWEST_COLUMNS:
        return
    columns = _Columns(table)
    if names := next(itertools.chain(columns.in_runs(), columns.by_key()), None):
        yield (
            f"The columns {listing(names, 5)} repeat together in blocks of rows, as a customer's or a "
            "day's would. Such rows are not independent, so intervals may be too narrow. If that is so, "
            "name each row's block with `groups` (--groups)."
        )
