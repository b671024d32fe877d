"""Compares row counts in training and in a new batch: effect size (PSI) and significance."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import stats

from jaxlogic.explain.counted import figure, percent

# The smallest population stability index (PSI) that counts as a shift. The limit for decisions is
# lower, because a rise from 51% to 58% of applications declined has a PSI of only 0.02.
LEAST_PSI, LEAST_DECISION_PSI = 0.1, 0.02
# `compare_bins` aims for at most this many bins, with this many rows of the smaller sample in each.
_MOST_BINS, _MIN_ROWS_PER_BIN = 10, 20


@dataclass(frozen=True, kw_only=True)
class Shift:
    """One comparison of a batch with training.

    Attributes:
        kind: `"column"`, `"gaps"`, `"unseen values"`, `"predictions"` or `"rule"`.
        name: The column, the target, or the rule.
        psi: The population stability index.
        p_value: The probability of so large a difference if nothing had changed, adjusted for the
            number of comparisons.
        change: What changed most, in words.
        before: For a column of numbers or dates, its median in training, if the model knows that.
        after: Its median in the batch.
        rules: In an alarm on a column, the rules that test it and whose use changed most.
        next_step: In an alarm, what to do about it.
    """

    kind: str
    name: str
    psi: float
    p_value: float
    change: str
    before: float | str | None = None
    after: float | str | None = None
    rules: tuple[str, ...] = ()
    next_step: str = ""

    @property
    def levels(self) -> str:
        """The medians in words; empty if there are none."""
        if self.before is None or self.after is None:
            return ""
        before, after = (v if isinstance(v, str) else figure(v) for v in (self.before, self.after))
        return f"Its median was {before} in training, and is {after} now."

    def __str__(self) -> str:
        return f"{self.name} ({self.kind}, PSI {self.psi:.2f}): {self.change}"

    def lines(self) -> list[str]:
        """An alarm as it is printed."""
        more = self.levels, *(f"It affects the rule {rule}" for rule in self.rules), self.next_step
        return [f"- {self}", *(f"  {line}" for line in more if line)]


class Difference(NamedTuple):
    """The population stability index of two samples, and its p-value."""

    psi: float
    p_value: float


class Discount(NamedTuple):
    """How many rows are worth one independent row, in training and in the batch."""

    old: float
    new: float

    def at(self, correlation: float) -> "Discount":
        """The discount for a value with this correlation within groups, where it is now that for 1."""
        return Discount._make(1 + correlation * (size - 1) for size in self)

    def compare_shares(
        self, old: float, old_rows: float, new: float, new_rows: float
    ) -> Difference:
        """`compare_shares` of the discounted counts."""
        return compare_shares(
            old / self.old, old_rows / self.old, new / self.new, new_rows / self.new
        )

    def compare_bins(self, old: np.ndarray, new: np.ndarray) -> Difference:
        """`compare_bins` of the discounted counts."""
        return compare_bins(old / self.old, new / self.new)


class Finding(NamedTuple):
    """A shift, with the smallest PSI at which it is reported.

    `is_decision` marks a decision's share. `columns` are those that a rule tests.
    """

    shift: Shift
    least_psi: float
    is_decision: bool = False
    columns: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls,
        kind: str,
        name: object,
        difference: Difference,
        change: str,
        least_psi: float = LEAST_PSI,
    ) -> "Finding":
        """Builds a finding from a measured difference and its description."""
        psi, p_value = difference
        return cls(
            Shift(kind=kind, name=str(name), psi=psi, p_value=p_value, change=change), least_psi
        )

    def adjusted(self, comparisons: float) -> "Finding":
        """The finding with its p-value Bonferroni-corrected for this many comparisons."""
        p_value = min(self.shift.p_value * comparisons, 1.0)
        return self._replace(shift=replace(self.shift, p_value=p_value))


def _psi(old: np.ndarray, new: np.ndarray) -> float:
    # Adding half a row to each bin keeps the logarithm finite when a bin is empty.
    before, after = ((counts + 0.5) / (counts + 0.5).sum() for counts in (old, new))
    return float(((after - before) * np.log(after / before)).sum())


def compare_shares(old: float, old_rows: float, new: float, new_rows: float) -> Difference:
    """Compares the share `old / old_rows` with `new / new_rows` by Fisher's exact test."""
    a, b, c, d = (round(float(count)) for count in (old, old_rows - old, new, new_rows - new))
    distribution = stats.hypergeom(a + b + c + d, a + c, c + d)
    p_value = (
        min(2 * min(distribution.cdf(c), distribution.sf(c - 1)), 1.0) if a + c and b + d else 1.0
    )
    return Difference(_psi(np.array([a, b]), np.array([c, d])), float(p_value))


def compare_bins(old: np.ndarray, new: np.ndarray) -> Difference:
    """Compares two histograms by a G-test, after merging neighbouring bins with too few rows."""
    bins = int(np.clip(min(old.sum(), new.sum()) // _MIN_ROWS_PER_BIN, 2, _MOST_BINS))
    pooled, groups, filled = (old / old.sum() + new / new.sum()) / 2, [0], 0.0
    for share, rest in zip(pooled[:-1], pooled[::-1].cumsum()[::-1][1:], strict=True):
        filled += share
        closes = min(filled, rest) >= 0.5 / bins
        groups.append(groups[-1] + closes)
        filled *= not closes
    joined = np.array([np.bincount(groups, counts) for counts in (old, new)])
    return Difference(
        _psi(*joined), float(stats.chi2_contingency(joined, lambda_="log-likelihood").pvalue)
    )


def from_to(what: str, before: float, after: float, at_most: bool = False) -> str:
    """Describes in words how a share of the rows has changed since training."""
    bound = "at most " if at_most else ""
    return f"{what}: {bound}{percent(before)} of the rows in training, {percent(after)} now"
