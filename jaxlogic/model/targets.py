"""The checks that any `y` passes."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d

from jaxlogic.errors import InputError


def as_targets(y: Any, rows: int, owner: str) -> np.ndarray:
    """`y` as one value for each row, without gaps."""
    if y is None:
        raise InputError(f"{owner} requires y to be passed, but the target y is None.")
    values = np.asarray(y)
    if values.ndim == 1 and isinstance(y, list | tuple) and values.dtype.kind == "U":
        values = values if all(isinstance(label, str) for label in y) else np.array(y, object)
    values = column_or_1d(values, warn=True)
    if len(values) != rows:
        raise InputError(
            f"Found inconsistent numbers of samples: X has {rows:,} rows, and y has "
            f"{len(values):,}. Pass one target for each row."
        )
    if not rows:
        raise InputError("X has 0 sample(s). Pass at least one row.")
    if gaps := int(pd.isna(values).sum()):
        raise InputError(f"y is missing (NaN) in {gaps:,} row(s). Leave those rows out of X and y.")
    if values.dtype == object and not isinstance(values[0], str):
        values = pd.Series(values, dtype=object).infer_objects().to_numpy()
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise InputError("y contains infinity. Leave those rows out of X and y.")
    return values
