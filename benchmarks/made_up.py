"""Tables that need no file: scikit-learn's own, and made-up ones with curved borders and interactions."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn import datasets

Rows = tuple[pd.DataFrame, pd.Series]
ROWS = 5000


def _from_odds(odds: Callable[[pd.DataFrame], pd.Series]) -> Rows:
    """Eight normal columns, and a label that is drawn from these log odds."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(ROWS, 8)).round(3), columns=list("abcdefgh"))
    return X, odds(X) > rng.logistic(size=ROWS)


def _friedman() -> Rows:
    X, y = datasets.make_friedman1(ROWS, noise=1, random_state=0)
    return pd.DataFrame(X).add_prefix("x"), pd.Series(y)


TABLES: dict[str, Callable[[], Rows]] = {
    "breast_cancer": lambda: datasets.load_breast_cancer(return_X_y=True, as_frame=True),
    "digits": lambda: datasets.load_digits(return_X_y=True, as_frame=True),
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True, as_frame=True, scaled=False),
    "ring": lambda: _from_odds(lambda X: 4 - 8 * (np.hypot(X.a, X.b) - 1.2).abs()),
    "products": lambda: _from_odds(lambda X: 3 * X.a * X.b + 2 * X.c * (X.d > 0)),
    "wave": lambda: _from_odds(lambda X: 4 * (X.a - np.sin(3 * X.b))),
    "friedman": _friedman,
}


def mortality(rows: int, seed: int) -> tuple[pd.DataFrame, pd.Series, pd.Series]:
    """Insured lives, their deaths and their years at risk. The rate follows a Poisson GLM exactly."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.integers(20, 90, rows), "bmi": rng.normal(27, 4, rows).round(1)})
    X = X.assign(
        **{
            name: rng.random(rows) < share
            for name, share in (("male", 0.5), ("smoker", 0.2), ("stroke", 0.08))
        }
    )
    risk = 0.09 * X.age + 0.02 * X.bmi + 0.4 * X.male + 0.6 * X.smoker + 0.8 * X.stroke - 10.5
    years = pd.Series(rng.uniform(0.5, 5, rows).round(2))
    return X, pd.Series(rng.poisson(years * np.exp(risk))), years
