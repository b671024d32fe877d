"""Made-up tables with every kind of column."""

import numpy as np
import pandas as pd


def customers(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 80, rows),
            "spend": np.where(rng.random(rows) < 0.1, np.nan, rng.gamma(2, 600, rows).round(2)),
            "city": rng.choice(np.array(["Oslo", "O'Neil", "São Paulo", None]), rows),
            "member": rng.random(rows) < 0.4,
            "signup": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D"),
        }
    )
    X.loc[rng.random(rows) < 0.05, "signup"] = pd.NaT
    odds = 2.5 * (X.age < 35) - 2.5 * X.member + 2 * X.spend.isna() + 1.5 * (X.city == "Oslo")
    odds += 1.5 * (X.signup >= "2021-06-01") - 1
    return X, pd.Series(np.where(rng.logistic(size=rows) < odds, "leaves", "stays"), name="churn")
