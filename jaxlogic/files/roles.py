"""The columns of a source that say how its rows count: a weight or an exposure, and groups."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from jaxlogic.data.design import as_weights
from jaxlogic.data.identifiers import identifier_keys
from jaxlogic.data.spelling import without_gaps
from jaxlogic.errors import InputError


@dataclass(frozen=True)
class Roles:
    """The names of those columns."""

    weight: str | None = None
    exposure: str | None = None
    groups: str | None = None

    def __post_init__(self) -> None:
        if self.weight and self.exposure:
            raise InputError(
                "An exposure is the rows' weight. Pass --weight or --exposure, not both."
            )

    def or_else(self, usual: "Roles") -> "Roles":
        """These names, with the usual ones where none is given."""
        weighing = self if self.weight or self.exposure else usual
        return Roles(weighing.weight, weighing.exposure, self.groups or usual.groups)


def weighted_targets(
    y: pd.Series, weights: pd.Series, is_exposure: bool, notes: list[str]
) -> tuple[pd.Series, pd.Series]:
    """The targets and weights of those labelled rows whose weight is above zero.

    With an exposure, the targets are divided by it. `weights` has all rows of the source.
    """
    # The other rows get a weight that passes, so that an error names the row's place in the source.
    padded = weights.astype(object).where(weights.index.isin(y.index), 0)
    checked = as_weights(padded, len(weights), f"The column {weights.name!r}")
    weights = pd.Series(checked, weights.index, name=weights.name).loc[y.index]
    if is_exposure and y.dtype.kind not in "biuf":
        raise InputError(
            f"With --exposure, {y.name!r} must hold the number of events in each row, but it has "
            f"{y.iloc[0]!r}. Convert it, or use --weight."
        )
    if is_exposure and (is_negative := y < 0).any():
        raise InputError(
            f"{y.name!r} counts events, but is negative in {is_negative.sum():,} row(s), such as "
            f"{y[is_negative].iloc[0]:g}. If that is a code for a gap, name it with --missing."
        )
    if (is_zero := weights == 0).any():
        events = y[is_zero].astype(float).sum() if is_exposure else 0
        lost = f" They had {events:,g} of the events, which no rate accounts for." if events else ""
        notes.append(f"{is_zero.sum():,} row(s) are left out, as {weights.name!r} is zero.{lost}")
    y, weights = y[~is_zero], weights[~is_zero]
    return (y.astype(float) / weights).rename(y.name) if is_exposure else y, weights


def group_labels(groups: pd.Series, missing: Sequence[str]) -> pd.Series:
    """Each row's group. A row with a gap there, in any spelling, gets a group of its own."""
    keys = identifier_keys(without_gaps(groups, missing))
    labels = groups.astype(object).map(lambda g: g.strip() if isinstance(g, str) else g)
    firsts = labels.groupby(keys).transform("first")
    return firsts.where(keys != 0, "(row " + groups.index.to_series().astype(str) + ")")
