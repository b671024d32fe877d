"""Actual against expected, in the bands of each column."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression

from jaxlogic.analysis.recount import typed_frame
from jaxlogic.data.table import Name
from jaxlogic.explain.given_rows import GivenRows, holm
from jaxlogic.explain.predictions import Predictions

_TOLERANCE = (
    0.05  # With enough rows any gap is significant, so only what exceeds this share is tested.
)
_FIELDS = "column band outcome rows actual actual_low actual_high expected ratio p_value banned"
MOST_GROUPS = 20


def as_groups(values: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Returns each row's group, and the groups' names.

    A numeric column with many values is split into quartiles, and rare values share one group.
    """
    if values.dtype.kind in "iufM" and values.nunique() > MOST_GROUPS:
        quartiles = pd.Series(np.ceil(4 * values.rank(pct=True).to_numpy(float, na_value=np.nan)))
        ranges = values.groupby(quartiles.to_numpy()).agg(["min", "max"])
        codes = ranges.index.get_indexer(quartiles)
        names = [f"{low} to {high}" for low, high in ranges.itertuples(index=False)]
    else:
        counts = values.value_counts()
        common = pd.Index(counts.index[counts > 0][:MOST_GROUPS], dtype=object)
        codes = common.get_indexer(values.astype(object))
        names = [*map(str, common)]
    codes = np.where(codes >= 0, codes, len(names) + values.isna().to_numpy())
    present, codes = np.unique(codes, return_inverse=True)
    return codes, [[*names, "(other)", "(missing)"][at] for at in present]


def _given_rows(predictions: Predictions, rows: np.ndarray) -> GivenRows:
    (rules, given, *_), design = predictions.choices.take(rows), predictions.design.take(rows)
    targets = np.asarray(predictions.targets)[rows]
    return GivenRows(predictions.fitted, rules, given, targets, design)


def _effects_of_bans(predictions: Predictions, banned: list[pd.Series]) -> np.ndarray:
    """`[rows, outputs]`, the part of each row's residual that the bands of the banned columns account for.

    A ban does not let related columns take over, so it leaves gaps in their bands too.
    """
    given = _given_rows(predictions, np.arange(len(predictions.table)))
    residuals, weights = given.residuals(), predictions.design.relative
    bands = np.hstack([pd.get_dummies(as_groups(values)[0]) for values in banned]).astype(float)
    effects = LinearRegression().fit(bands, residuals, weights).predict(bands)
    return effects - np.average(residuals, axis=0, weights=weights)


def _band_lines(
    predictions: Predictions, rows: np.ndarray, effects: np.ndarray | None
) -> pd.DataFrame:
    band, share = _given_rows(predictions, rows), len(rows) / len(predictions.table)
    design, means = band.design, band.unadjusted_totals(_TOLERANCE, share)
    beyond_bans = means
    if effects is not None:
        excused = np.average(effects[rows], axis=0, weights=design.relative)
        beyond_bans = band.unadjusted_totals(_TOLERANCE, share, excused)
    weight, target = (
        len(rows) if design.weights is None else design.weights.sum(),
        predictions.fitted.target,
    )
    low = (means.observed - means.margin).clip(
        0 if target.classes or target.deviance.is_for_amounts else None
    )
    return means.assign(
        rows=len(rows),
        actual=(weight * means.observed).round(9),
        actual_low=weight * low,
        actual_high=weight
        * (means.observed + means.margin).clip(upper=1 if target.classes else None),
        expected=weight * means.stated,
        ratio=means.observed / means.stated,
        p_beyond_bans=beyond_bans.p_value,
    )


def actual_against_expected(
    predictions: Predictions, alpha: float, more: Mapping[Name, pd.Series] = {}
) -> pd.DataFrame:
    """A line for each band of each column that is no text, and of any `more`, with the clearest gap first.

    The p-values have Holm's adjustment. A banned column is shown, but is not among the tests. A clear gap
    that the banned columns account for is marked `from_ban`, and does not fail either.
    """
    fitted, schema = predictions.fitted, predictions.fitted.pool.schema
    columns = dict(
        typed_frame(predictions.table, schema).drop(columns=list(schema.texts)).items()
    ) | dict(more)
    banned = [values for name, values in columns.items() if name in fitted.steering.columns]
    parts, effects = [], _effects_of_bans(predictions, banned) if banned else None
    for name, values in columns.items():
        codes, bands = as_groups(values)
        for code, band in enumerate(bands):
            lines = _band_lines(predictions, np.flatnonzero(codes == code), effects)
            parts.append(
                lines.assign(column=name, band=band, banned=name in fitted.steering.columns)
            )
    fields = [*_FIELDS.split(), "p_beyond_bans"]
    found = pd.concat(parts, ignore_index=True)[fields] if parts else pd.DataFrame(columns=fields)
    is_tested = found.p_value.notna() & ~found.banned
    order = np.argsort(found.p_value.to_numpy(float), kind="stable")
    for name in ("p_value", "p_beyond_bans"):
        found.loc[is_tested, name] = holm(found[name][is_tested].to_numpy(float))
    is_off = is_tested & (found.p_value < alpha)
    fails = is_off & (found.pop("p_beyond_bans") < alpha)
    return found.assign(from_ban=is_off & ~fails, fails=fails).iloc[order].reset_index(drop=True)
