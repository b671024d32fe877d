"""A model's rules for some rows, chosen once and shared by every view of them."""

import json
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxlogic.atoms.atom import Atom
from jaxlogic.data.table import Table
from jaxlogic.errors import InputError
from jaxlogic.metrics import Metrics
from jaxlogic.model.base import RuleModel
from jaxlogic.model.counted import CountedRule
from jaxlogic.model.outcomes import Classes
from jaxlogic.training.fitted import Choices


@dataclass(frozen=True)
class Study:
    """Rows under a model. `targets` holds class indices or numbers, if the rows are labelled."""

    model: RuleModel
    table: Table
    targets: np.ndarray | None

    @classmethod
    def of(cls, model: RuleModel, X: Any, y: Any = None) -> "Study":
        """Reads the user's rows and targets."""
        table = model._table(X)
        if not len(table):
            raise InputError("X has no rows. Pass at least one.")
        return cls(model, table, None if y is None else model._labels(y, table))

    @property
    def classes(self) -> list[Any] | None:
        """The labels; None in regression."""
        return self.model._target.get("classes")

    @cached_property
    def choices(self) -> Choices:
        """Each row's rule."""
        return self.model._choose(self.table)

    @cached_property
    def truth(self) -> np.ndarray:
        """The rows' packed truths, as they are given: no ban applies to them."""
        return self.model._fitted.pool.evaluate(self.table)

    @cached_property
    def records(self) -> list[CountedRule]:
        """The distinct rules, with their training records."""
        return self.model._outcomes.count(self.choices.rules)

    @cached_property
    def used(self) -> np.ndarray:
        """The rows that get each distinct rule."""
        return np.bincount(self.choices.given)

    @cached_property
    def stated(self) -> np.ndarray:
        """Each row's class probabilities, or its predicted value as `[rows, 1]`."""
        return self.model._outcomes.stated(self.choices.rules)[self.choices.given]

    @cached_property
    def predicted(self) -> np.ndarray:
        """Each row's prediction, on the scale of `targets`."""
        outcomes = self.model._outcomes
        return outcomes.decide(self.stated) if isinstance(outcomes, Classes) else self.stated[:, 0]

    @cached_property
    def metrics(self) -> Metrics:
        """What `evaluate` gives; nothing without targets."""
        if self.targets is None:
            return {}
        return self.model._metrics(self.truth, self.targets, self.choices)

    @cached_property
    def usage(self) -> pd.DataFrame:
        """What `rules` gives, in the order of `records`."""
        usage = self.model._usage(self.choices, self.records)
        if self.targets is None:
            return usage
        return usage.assign(
            **self.model._outcomes.track_record(self.choices, self.truth, self.targets)
        )

    def atom_shares(self, rows: np.ndarray | slice = slice(None)) -> dict[Atom, float]:
        """The share of these rows whose rule has each atom, the most used first."""
        given = self.choices.given[rows]
        counts: Counter[Atom] = Counter()
        for at, used in zip(*np.unique(given, return_counts=True), strict=True):
            counts.update(dict.fromkeys(self.records[at].atoms, int(used)))
        return {atom: count / len(given) for atom, count in counts.most_common()}

    def _mix(self, name: str, values: np.ndarray) -> dict[str, float]:
        if self.classes is None:
            return {f"{name}_mean": float(values.mean())}
        shares = np.bincount(values, minlength=len(self.classes)) / len(values)
        return {
            f"{name}_{label}": s for label, s in zip(self.classes, shares.tolist(), strict=True)
        }

    def summary(self, rows: np.ndarray) -> dict[str, Any]:
        """Of the rows at these positions: their number, quality, and predicted and actual mix."""
        predicted = self.predicted[rows]
        if self.targets is None:
            return {"rows": len(rows), **self._mix("predicted", predicted)}
        actual = self.targets[rows]
        if self.classes is None:
            quality = {"rmse": float(np.sqrt(np.square(predicted - actual).mean()))}
        else:
            quality = {"accuracy": float((predicted == actual).mean())}
        mixes = self._mix("predicted", predicted) | self._mix("actual", actual)
        return {"rows": len(rows), **quality, **mixes}


def json_rows(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """A frame's lines as plain JSON values, with null for NaN."""
    return json.loads(frame.to_json(orient="records", double_precision=15, date_format="iso"))
