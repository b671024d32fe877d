"""Where to cut a column of numbers or dates, and how to write each cut briefly.

A tree puts each cut where these very rows gain most, so another sample moves it from 62 to 64. For a book,
`round_cuts` first divides a column at round numbers, without regard to the target. It cuts further only where
the target clearly jumps, and there too takes the roundest number that the rows allow.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from decimal import Context, Decimal, localcontext

import numpy as np

from jaxlogic.atoms.guide import CodedColumn, Guide, level_sums


def quartile_cuts(ranks: np.ndarray) -> list[int]:
    """The ranks of the quartiles. The lowest value is left out if 75% of the rows or more have it."""
    rest = ranks[ranks > 0]
    if not len(rest):
        return []
    basis = rest if len(rest) <= len(ranks) / 4 else ranks
    return sorted({max(int(at), 1) for at in np.quantile(basis, [0.25, 0.5, 0.75], method="lower")})


def even_cuts(sizes: np.ndarray, bins: int) -> list[int]:
    """The ranks that split the rows into bins of about equal size, without using the targets.

    `sizes` holds the number of rows with each distinct value.
    """
    starts = np.searchsorted(sizes.cumsum(), sizes.sum() * np.arange(1, bins) / bins) + 1
    return sorted({min(int(start), len(sizes) - 1) for start in starts} - {0, -1})


def spaced(groups: Iterable[tuple[Iterable[int], float]], sizes: np.ndarray) -> list[int]:
    """Keeps the proposed cuts, in order, that are far enough from those already kept.

    Each group is some cuts, and the fewest rows that must lie between one of them and any kept cut
    or either end of the range.
    """
    below, taken = np.append(0, sizes.cumsum()), [0, len(sizes)]
    for starts, apart in groups:
        for start in starts:
            if np.abs(below[taken] - below[start]).min() >= max(apart, 1):
                taken.append(start)
    return sorted(taken[2:])


def as_number(value: Decimal) -> int | float:
    """A decimal as the Python number that prints most briefly."""
    whole = value == value.to_integral_value() and -(2**63) < value < 2**64
    return int(value) if whole else float(value)


def short_number(low: np.generic, high: np.generic) -> int | float:
    """The number with the fewest digits in `(low, high]`, judged in the values' own type.

    >>> short_number(np.float64(0.01234), np.float64(0.0191)), short_number(*np.array([0, 114]))
    (0.016, 100)
    """
    with localcontext(Context(prec=1000)):
        below, above = Decimal(str(low)), Decimal(str(high))
        if below < 0 <= above:
            return 0
        largest = max(abs(below), abs(above)).adjusted()
        for exponent in range(largest, largest - 21, -1):
            middle = ((below + above) / 2).scaleb(-exponent).to_integral_value()
            for multiple in (middle, middle + 1):
                cut = as_number(multiple.scaleb(exponent))
                with np.errstate(over="ignore"):
                    if low < cut <= high:  # type: ignore[operator]
                        return cut
        return as_number(above)


def date_text(moment: np.datetime64, zoned: bool) -> str:
    """A moment in ISO 8601, without the parts that are zero."""
    units = ("s", "us") if zoned else ("D", "s", "us")
    exact = next(moment.astype(f"M8[{u}]") for u in units if moment.astype(f"M8[{u}]") == moment)
    return f"{exact}{'+00:00' if zoned else ''}"


def short_date(low: np.datetime64, high: np.datetime64) -> np.datetime64:
    """The roundest moment in `(low, high]`: the start of a year, else of a month, and so on."""
    starts = (high.astype(f"M8[{unit}]").astype(high.dtype) for unit in [*"YMDhms", "ms", "us"])
    return next(start for start in starts if start > low)


_LARGEST_BIN = 1.4  # A bin is divided if it has this many times the rows of an even one.
LEAST_SIDE = 0.2  # Each side of that cut gets at least this share of the bin, if a cut can do that.
# Gains are in units of the target's variance, so that chance gives about 1 at a cut that is fixed in advance.
CLEAR_GAIN = 30
EQUAL_GAIN = 6  # Cuts that are this close to the best one are as good as the rows can tell.
_MOST_JUMPS = 8


def _grids(coded: CodedColumn) -> Iterator[np.ndarray]:
    """Each level's cell in ever finer grids, such as hundreds, fifties, tens and fives."""
    levels = coded.levels
    if coded.column.kind == "date":
        steps = ("Y", 10), ("Y", 5), ("Y", 1), ("M", 6), ("M", 3), ("M", 1), ("D", 1), ("h", 1)
        yield from (levels.astype(f"M8[{unit}]").astype(np.int64) // n for unit, n in steps)
        return
    values = np.arange(len(levels), dtype=float) if coded.column.ordered else levels.astype(float)
    # A float32 0.7 is a little below 0.7, and must still start that cell.
    values += np.abs(values) * 2 * np.finfo(coded.column.dtype or float).eps
    top = int(np.floor(np.log10(np.abs(values).max() or 1)))
    for exponent, factor in itertools.product(range(top + 1, max(top - 16, -300), -1), (1, 0.5)):
        yield np.floor(values / (factor * 10.0 ** min(exponent, 308)))


def _roughness(coded: CodedColumn) -> np.ndarray:
    """For the cut before each level, the number of grids that have no line there. Lower is rounder."""
    is_open, roughness = np.ones(len(coded.levels) - 1, bool), np.zeros(len(coded.levels), int)
    for cells in _grids(coded):
        is_open &= np.diff(cells) == 0
        roughness[1:] += is_open
    return roughness


def _divide(
    below: np.ndarray, roughness: np.ndarray, low: int, high: int, fewest: int, most: float
) -> list[int]:
    """Cuts the levels from `low` up to `high`. `below` has the number of rows before each level.

    A bin of more than `most` rows is divided, if each side can have the `fewest`.
    """
    rows, starts = below[high] - below[low], np.arange(low + 1, high)
    smaller = np.minimum(below[starts] - below[low], below[high] - below[starts])
    if rows <= most or smaller.max(initial=0) < fewest:
        return []
    is_central = smaller >= min(max(LEAST_SIDE * rows, fewest), smaller.max())
    cut = int(starts[np.lexsort((-smaller, roughness[starts], ~is_central))[0]])
    halves = ((low, cut), (cut, high))
    return [
        cut,
        *(start for half in halves for start in _divide(below, roughness, *half, fewest, most)),
    ]


def _jump(
    codes: np.ndarray, values: np.ndarray, rows: np.ndarray, guide: Guide, roughness: np.ndarray
) -> tuple[float, int]:
    """The best gain of a cut among these rows, and the roundest cut that gains about as much."""
    if len(rows) < 2 * guide.min_support:
        return 0.0, 0
    low, weights = codes[rows].min(), guide.weights[rows]
    codes, values = codes[rows] - low, values[rows]
    sizes, sums = level_sums(codes, values, codes.max() + 1, weights)
    left, counts = sizes.cumsum()[:-1], np.bincount(codes).cumsum()[:-1]
    mean = np.average(values, axis=0, weights=weights)
    variance = np.average(np.square(values - mean), axis=0, weights=weights).sum()
    gains = np.square(sums.cumsum(axis=0)[:-1]).sum(axis=1) * sizes.sum()
    gains /= (left * (sizes.sum() - left) * variance * guide.design_effect).clip(1e-12)
    gains *= np.minimum(counts, len(rows) - counts) >= guide.min_support
    if (best := gains.max(initial=0)) < CLEAR_GAIN:
        return 0.0, 0
    starts = low + 1 + np.arange(len(gains))
    order = np.lexsort((-gains, roughness[starts], gains < best - EQUAL_GAIN))
    return float(best), int(starts[order[0]])


def round_cuts(
    coded: CodedColumn, guide: Guide, bins: int, targets: Sequence[np.ndarray]
) -> list[int]:
    """The ranks at which a column is cut. Each of `targets` is `[sample, outputs]`, and may add jumps."""
    if len(coded.levels) < 2:
        return []
    roughness, below = _roughness(coded), np.append(0, coded.sizes.cumsum())
    most = _LARGEST_BIN * below[-1] / bins
    starts = sorted(_divide(below, roughness, 0, len(coded.levels), guide.min_support, most))
    rows = guide.rows[coded.codes[guide.rows] >= 0]
    for values in targets:
        for _ in range(_MOST_JUMPS):
            cells = np.searchsorted(starts, coded.codes[rows], side="right")
            gain, start = max(
                _jump(coded.codes, values, rows[cells == at], guide, roughness)
                for at in range(len(starts) + 1)
            )
            if not gain:
                break
            starts = sorted([*starts, start])
    return starts
