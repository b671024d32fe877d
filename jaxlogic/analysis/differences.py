"""Tests of whether two samples differ, for audits, monitoring and the report."""

from typing import Any

import numpy as np
from scipy import stats

from jaxlogic.data.design import Summary
from jaxlogic.explain.given_rows import t_test

# `compare_counts` aims for at most this many bins, with this many rows of the smaller sample in each.
_MOST_BINS, _MIN_ROWS_PER_BIN = 10, 20


def fisher_test(old_hits: Any, old_rows: Any, new_hits: Any, new_rows: Any) -> Any:
    """Fisher's exact test of two shares: twice the smaller tail. The counts are rounded."""
    old_hits, old_rows, new_hits, new_rows = np.rint([old_hits, old_rows, new_hits, new_rows])
    chance = stats.hypergeom(old_rows + new_rows, old_hits + new_hits, new_rows)
    return np.fmin(2 * np.minimum(chance.cdf(new_hits), chance.sf(new_hits - 1)), 1)


def compare_means(old: Summary, new: Summary, are_shares: bool) -> np.ndarray:
    """The p-values of pairs of means. A t-test uses the larger spread, as a small sample's may be too low."""
    if are_shares:
        old_rows, new_rows = (np.rint(own.effective_rows).clip(1) for own in (old, new))
        return fisher_test(old.mean * old_rows, old_rows, new.mean * new_rows, new_rows)
    error = np.maximum(old.noise, new.noise) * np.sqrt(
        1 / old.effective_rows + 1 / new.effective_rows
    )
    rounding, rows = 1e-9 * np.abs(old.mean), np.minimum(old.effective_rows, new.effective_rows)
    return t_test(np.abs(new.mean - old.mean), np.maximum(error, rounding), rows)


def compare_counts(old: np.ndarray, new: np.ndarray) -> tuple[float, float]:
    """The population stability index of two histograms, and its p-value.

    Two bins get Fisher's test. More get a G-test, after neighbouring bins with too few rows are merged.
    """
    if len(old) == 2:
        counts, p_value = np.array([old, new]), fisher_test(old[0], old.sum(), new[0], new.sum())
    else:
        bins = int(np.clip(min(old.sum(), new.sum()) // _MIN_ROWS_PER_BIN, 2, _MOST_BINS))
        pooled, groups, filled = (old / old.sum() + new / new.sum()) / 2, [0], 0.0
        for share, rest in zip(pooled[:-1], pooled[::-1].cumsum()[::-1][1:], strict=True):
            filled += share
            closes = min(filled, rest) >= 0.5 / bins
            groups.append(groups[-1] + closes)
            filled *= not closes
        counts = np.array([np.bincount(groups, own) for own in (old, new)])
        p_value = stats.chi2_contingency(counts, lambda_="log-likelihood").pvalue
    # Adding half a row to each bin keeps the logarithm finite when a bin is empty.
    before, after = ((own + 0.5) / (own + 0.5).sum() for own in counts)
    return float(((after - before) * np.log(after / before)).sum()), float(p_value)
