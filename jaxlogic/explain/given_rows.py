"""Sets what rules state beside what happened to the rows that were given them.

A rule's record is counted on all rows that satisfy it. Its user acts on those that get it, which are
fewer, and were picked by the backbone. So the figure can be wrong for them although the count is exact.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from jaxlogic.data.design import Design, Summary, summarise
from jaxlogic.explain.metrics import FEWEST_FOR_GAP
from jaxlogic.explain.records import mean_interval
from jaxlogic.functional import wilson_interval
from jaxlogic.rules.balancing import MOST_BIAS
from jaxlogic.rules.fitted import Fitted

ALPHA = 0.05  # The accepted chance of any false alarm, where the user does not give one.
# With enough rows any gap is significant. So a rule fails only if it is off by more than this share of
# its figure's size, which `GivenRows._sizes` defines.
_TOLERANCE = 0.1


def t_test(excess: np.ndarray, error: np.ndarray, rows: np.ndarray | float) -> np.ndarray:
    """Two-sided t-tests of gaps that pass their tolerance by `excess`."""
    return np.minimum(
        2 * stats.t.sf(excess / np.maximum(error, 1e-300), np.maximum(rows - 1, 1)), 1
    )


@dataclass(frozen=True)
class GivenRows:
    """Labelled rows, grouped by the rule that each was given.

    With classes, a rule's figure is the probability of the class that it predicts.

    Attributes:
        fitted: The model.
        rules: `[rules, length]`.
        given: Each row's position in `rules`.
        targets: The rows' class indices, or their numbers in the user's units.
        design: Their weights and groups.
    """

    fitted: Fitted
    rules: np.ndarray
    given: np.ndarray
    targets: np.ndarray
    design: Design

    @cached_property
    def used(self) -> np.ndarray:
        """The number of rows that get each rule."""
        return np.bincount(self.given, minlength=len(self.rules))

    @cached_property
    def _stated(self) -> np.ndarray:
        return self.fitted.stated(self.rules)

    @cached_property
    def outputs(self) -> np.ndarray:
        """The output that each rule's figure is about."""
        return self.fitted.decide(self._stated)

    @property
    def figures(self) -> np.ndarray:
        """What each rule states."""
        return self._stated[np.arange(len(self.rules)), self.outputs]

    def means(self, values: np.ndarray) -> np.ndarray:
        """The mean of a value over each rule's rows; NaN for a rule that no row gets."""
        return summarise(values, self.design, self.given, len(self.rules)).mean

    @cached_property
    def _observed(self) -> Summary:
        """What each rule's figure is about, among the rows that get it."""
        values = self.targets
        if self.fitted.target.classes:
            values = values == self.outputs[self.given]
        return summarise(values, self.design, self.given, len(self.rules))

    def _interval(self) -> np.ndarray:
        fitted, observed = self.fitted, self._observed
        if fitted.target.classes:
            rows = observed.effective_rows
            ends = np.array(wilson_interval(np.nan_to_num(observed.mean).clip(0, 1) * rows, rows))
            return np.where(self.used > 0, ends, np.nan)
        seen = np.append(fitted.tuning.target_range, self.targets)
        bounds, top_weight = (
            np.array([seen.min(), seen.max()]),
            self.design.top_weight(self.targets),
        )
        if (
            top_weight is not None
        ):  # It belongs to the greatest of these targets, not of the old ones.
            bounds[1] = self.targets.max()
        ends = mean_interval(observed, bounds, top_weight)
        return np.where(self.used > 1, ends, np.nan)

    def table(self) -> dict[str, np.ndarray]:
        """For each rule, what it states and what was observed, with a 95% interval."""
        low, high = self._interval()
        return {
            "stated": self.figures,
            "observed_given": self._observed.mean,
            "observed_given_low": low,
            "observed_given_high": high,
        }

    def _sizes(self) -> np.ndarray:
        """How large each figure is, for a reader who asks whether a gap matters.

        For a probability or an amount, it is the figure's distance from its nearer bound, plus half of
        the same for all rows. For any other number it is the target's standard deviation.
        """
        fitted, figures = self.fitted, self.figures
        if fitted.target.classes:
            rates = fitted.mean_outcome[self.outputs]
            return np.minimum(figures, 1 - figures) + np.minimum(rates, 1 - rates) / 2
        if fitted.target.deviance.is_for_amounts:
            return figures + fitted.target.in_units(fitted.mean_outcome) / 2
        return np.full(len(figures), fitted.target.scale)

    def _rule_p_values(self) -> np.ndarray:
        """Unadjusted, and NaN for a rule with too few rows. Both the record and the rows are samples."""
        figures, observed, record = self.figures, self._observed, self.fitted.summary(self.rules)
        if self.fitted.target.classes:
            recorded = np.sqrt(figures * (1 - figures))
        else:
            recorded = np.nan_to_num(record.noise)
        # A small sample's own spread may be far too low, so the larger of the two is taken.
        error = np.sqrt(
            np.maximum(recorded, observed.noise) ** 2 / observed.effective_rows.clip(1)
            + recorded**2 / record.effective_rows.clip(1)
        )
        excess = np.abs(figures - observed.mean) - _TOLERANCE * self._sizes()
        found = t_test(excess, error, observed.effective_rows)
        return np.where(self.used >= FEWEST_FOR_GAP, found, np.nan)

    def residuals(self) -> np.ndarray:
        """`[rows, outputs]`, each row's outcome minus what its rule states."""
        outcomes = self.targets[:, None]
        if self.fitted.target.classes:
            outcomes = outcomes == np.arange(self.fitted.target.outputs)
        return outcomes - self._stated[self.given]

    def unadjusted_totals(
        self, tolerance: float = MOST_BIAS, share: float = 1.0, excused: np.ndarray | float = 0.0
    ) -> pd.DataFrame:
        """A line for the target, for the later of two classes, or for each of more classes.

        A gap counts only beyond the `tolerance`, which is a share of the total, and beyond any `excused`
        mean residual of its own sign. These rows stand for the given `share` of the training rows.
        `margin` is half of the observed mean's 95% interval.
        """
        fitted, rows = self.fitted, len(self.given)
        target, weights = fitted.target, self.design.relative
        shares = np.bincount(self.given, weights, len(self.rules)) / rows
        stated, observed = (
            shares @ self._stated,
            target.mean_outcome(self.targets, weights),
        )
        if target.classes:
            sums = np.zeros(self._stated.shape)
            np.add.at(sums, (self.given, self.targets), weights)
            squares = (sums / rows * (1 - 2 * self._stated)).sum(axis=0) + shares @ self._stated**2
            variance = np.maximum(squares, shares @ (self._stated * (1 - self._stated)))
            sizes, effective_rows = np.minimum(observed, 1 - observed), rows / self.design.effect
        else:
            sizes = np.average(np.abs(self.targets), weights=weights)
            errors = summarise(self.figures[self.given] - self.targets, self.design)
            recorded = np.nan_to_num(self.fitted.summary(self.rules).noise)
            variance = np.maximum(errors.noise**2 + errors.mean**2, shares @ recorded**2)
            effective_rows = errors.effective_rows[0]
        error = np.sqrt(
            variance * (1 / effective_rows + fitted.census.effect / (share * fitted.census.size))
        )
        freedom = (
            effective_rows
            if self.design.groups is None
            else min(effective_rows, len(self.design.group_sizes))
        )
        gap = observed - stated
        gap = gap - gap.clip(np.minimum(excused, 0), np.maximum(excused, 0))
        found = t_test(np.abs(gap) - tolerance * sizes, error, freedom)
        names = pd.Series(target.classes or [target.name or "target"], dtype=object)
        totals = pd.DataFrame({"outcome": names, "stated": stated, "observed": observed})
        totals["margin"] = stats.t.ppf(0.975, max(freedom - 1, 1)) * np.sqrt(
            variance / effective_rows
        )
        totals["p_value"] = found if rows >= FEWEST_FOR_GAP else np.nan
        return totals[1:].reset_index(drop=True) if target.outputs == 2 else totals

    @cached_property
    def _tests(self) -> tuple[pd.DataFrame, np.ndarray]:
        """Holm's adjustment is made over the totals and the rules together."""
        totals = self.unadjusted_totals().drop(columns="margin")
        p_values = np.append(totals.p_value, self._rule_p_values())
        is_tested = ~np.isnan(p_values)
        p_values[is_tested] = holm(p_values[is_tested])
        return totals.assign(p_value=p_values[: len(totals)]), p_values[len(totals) :]

    @property
    def p_values(self) -> np.ndarray:
        """Each rule's adjusted p-value; NaN if too few rows get it."""
        return self._tests[1]

    def totals(self, alpha: float = ALPHA) -> pd.DataFrame:
        """Each `outcome`, its mean as `stated` and as `observed`, a `p_value`, and whether it `fails`."""
        return self._tests[0].assign(fails=self._tests[0].p_value < alpha)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjusted p-values, which bound the chance of any false alarm among dependent tests.

    >>> holm(np.array([0.01, 0.04, 0.03])).round(2).tolist()
    [0.03, 0.06, 0.06]
    """
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
