"""Which rows of a source `train` keeps from the fit, to test it."""

import numpy as np
import pandas as pd

from jaxlogic.data.splits import hold_out, hold_out_latest, value_strata
from jaxlogic.data.targets import Task
from jaxlogic.errors import InputError, listing


def _are_months(numbers: pd.Series) -> bool:
    """Whether all numbers could be a month and a year, as 10.2023 is."""
    years = (numbers % 1 * 10_000).round(6)
    return bool((numbers.between(1, 13) & years.between(1900, 2099) & (years % 1 == 0)).all())


def _sortable_times(times: pd.Series) -> np.ndarray:
    """The values of the column that `--time` names, checked."""
    if pd.api.types.infer_dtype(times) in ("date", "datetime"):
        times = pd.to_datetime(times, utc=True)
    if times.dtype.kind not in "iufM":
        raise InputError(
            f"--time needs dates or numbers, but {times.name!r} holds values such as "
            f"{times.iloc[0]!r}. Name another column, or write its dates as 2024-03-01."
        )
    if times.dtype.kind == "f" and _are_months(times.dropna()):
        raise InputError(
            f"{times.name!r} holds months such as {times.dropna().iloc[0]:.4f}, which as numbers are not "
            "in the order of time. Write them as 2023-10-01."
        )
    if gaps := int(times.isna().sum()):
        raise InputError(
            f"{times.name!r} is missing in {gaps:,} row(s), so --time cannot place them. Fill the gaps, "
            "or leave those rows out."
        )
    return times.rank(method="dense").to_numpy(int)


def held_out(
    y: pd.Series,
    task: Task,
    groups: pd.Series | None,
    times: pd.Series | None,
    share: float,
    seed: int,
) -> np.ndarray:
    """Marks the rows that are kept from the fit."""
    numeric = task == "regression" and y.dtype.kind in "iuf"
    strata = value_strata(y.to_numpy(float)) if numeric else pd.factorize(y)[0]
    codes = None if groups is None else pd.factorize(groups)[0]
    if times is None:
        return hold_out(strata, share, seed, codes)
    held = hold_out_latest(_sortable_times(times), codes, share)
    if not held.any():
        cause = (
            "all rows or groups begin at once" if share else "--test and --holdout 0 hold out none"
        )
        raise InputError(f"--time holds out the latest rows, but {cause}. Leave out --time.")
    if task == "classification" and (unseen := {*y[held].tolist()} - {*y[~held].tolist()}):
        raise InputError(
            f"The labels {listing(unseen)} occur only in the latest rows, so the model could not learn "
            "them. Lower --holdout, or leave out --time."
        )
    return held


def time_note(times: pd.Series, held: np.ndarray) -> str:
    """Says from when on the held-out rows are, and whether any training rows are as late."""
    start = times[held].min()
    written, as_late = str(start).removesuffix(" 00:00:00"), int((times[~held] >= start).sum())
    if not as_late:
        return f"The {held.sum():,} held-out rows are the latest, from {written} on."
    return (
        f"The {held.sum():,} held-out rows are those of the groups that begin last, from {written} on. "
        f"Earlier groups go on, so {as_late:,} training rows are as late. To test on later times alone, "
        "leave out --groups."
    )
