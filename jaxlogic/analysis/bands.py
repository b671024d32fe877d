"""Actual against expected, in the bands of each column."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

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


def _band_lines(predictions: Predictions, rows: np.ndarray) -> pd.DataFrame:
    (rules, given, *_), design = predictions.choices.take(rows), predictions.design.take(rows)
    band = GivenRows(
        predictions.fitted, rules, given, np.asarray(predictions.targets)[rows], design
    )
    means = band.unadjusted_totals(_TOLERANCE, len(rows) / len(predictions.table))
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
    )


def actual_against_expected(
    predictions: Predictions, alpha: float, more: Mapping[Name, pd.Series] = {}
) -> pd.DataFrame:
    """A line for each band of each column that is no text, and of any `more`, with the clearest gap first.

    The p-values have Holm's adjustment. A banned column is shown, but is not among the tests.
    """
    fitted, schema = predictions.fitted, predictions.fitted.pool.schema
    columns = dict(
        typed_frame(predictions.table, schema).drop(columns=list(schema.texts)).items()
    ) | dict(more)
    parts = []
    for name, values in columns.items():
        codes, bands = as_groups(values)
        for code, band in enumerate(bands):
            lines = _band_lines(predictions, np.flatnonzero(codes == code))
            parts.append(
                lines.assign(column=name, band=band, banned=name in fitted.steering.columns)
            )
    found = (
        pd.concat(parts, ignore_index=True)[_FIELDS.split()]
        if parts
        else pd.DataFrame(columns=_FIELDS.split())
    )
    is_tested = found.p_value.notna() & ~found.banned
    order = np.argsort(found.p_value.to_numpy(float), kind="stable")
    found.loc[is_tested, "p_value"] = holm(found.p_value[is_tested].to_numpy(float))
    return (
        found.assign(fails=is_tested & (found.p_value < alpha)).iloc[order].reset_index(drop=True)
    )
