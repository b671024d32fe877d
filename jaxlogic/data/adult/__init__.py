"""The Adult census data (Becker and Kohavi, 1996; CC BY 4.0, see NOTICE)."""

from importlib import resources

import pandas as pd
from sklearn.model_selection import train_test_split

TARGET = "income"
_COLUMNS = [
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
    *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week"),
    *("native-country", TARGET),
]


def load_adult() -> dict[str, pd.DataFrame]:
    """Adult on the SELOR authors' split: `train` (39,073 rows), `validation` and `test` (4,885)."""
    parts = []
    for name in ("adult.test.gz", "adult.data.gz"):
        with resources.as_file(resources.files(__name__) / name) as path:
            options = {"skipinitialspace": True, "na_values": "?", "comment": "|"}
            parts.append(pd.read_csv(path, names=_COLUMNS, **options))
    rows = pd.concat(parts, ignore_index=True)
    rows[TARGET] = rows[TARGET].str.rstrip(".")
    train, rest = train_test_split(rows, test_size=0.2, stratify=rows[TARGET], random_state=7)
    validation, test = train_test_split(rest, test_size=0.5, stratify=rest[TARGET], random_state=7)
    splits = {"train": train, "validation": validation, "test": test}
    return {name: split.reset_index(drop=True) for name, split in splits.items()}
