"""What changes between two models, such as one before and after steering."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jaxlogic.analysis.rows import rows_to_analyse
from jaxlogic.data.frames import ColumnLike, TableLike
from jaxlogic.errors import InputError
from jaxlogic.explain.metrics import mean_outcomes
from jaxlogic.explain.predictions import Predictions
from jaxlogic.files.writers import json_rows
from jaxlogic.inference.predictor import Predictor
from jaxlogic.models.base import RuleModel
from jaxlogic.models.regrouping import without_steering


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Two models on the same rows.

    Attributes:
        rows: The compared rows.
        predictions_changed: The rows that get another label or value.
        rules_changed: The rows that get another rule.
        metrics: Each `metric`, `before` and `after`; empty without targets.
        atoms: Each `atom` whose use changed, with the share of the rules that have it `before` and
            `after`. Atoms whose use grew most come first, and those whose use fell most come last.
        hidden: What the later model's rules hide, though its network reads it.
        outcomes: For each class, the rows that are predicted to be in it (`predicted_before`,
            `predicted_after`), its mean probability (`stated_before`, `stated_after`), and with targets
            its `observed` share. In regression, one line with the mean predictions and the mean target.
    """

    rows: int
    predictions_changed: int
    rules_changed: int
    metrics: pd.DataFrame
    atoms: pd.DataFrame
    hidden: tuple[str, ...]
    outcomes: pd.DataFrame = field(default_factory=pd.DataFrame)

    def to_record(self) -> dict[str, Any]:
        """The fields as plain JSON values."""
        tables = {name: json_rows(getattr(self, name)) for name in ("metrics", "atoms", "outcomes")}
        return vars(self) | tables | {"hidden": list(self.hidden)}


def unsteered(predictions: Predictions) -> Predictions | None:
    """The same rows under the model as it was fitted, if it has been steered since."""
    steering = predictions.fitted.steering
    if not (steering.bans or steering.hidden or steering.discouraged or steering.struck):
        return None
    earlier = Predictor(without_steering(predictions.fitted))
    return Predictions(earlier, predictions.table, predictions.targets, predictions.design)


def _by_outcome(before: Predictions, after: Predictions) -> pd.DataFrame:
    classes, targets, both = after.classes, after.targets, {"before": before, "after": after}
    lines = pd.DataFrame(
        {"outcome": classes or [after.fitted.target.name or "target"]}, dtype=object
    )
    for when, rows in both.items() if classes else ():
        lines[f"predicted_{when}"] = np.bincount(rows.predicted, minlength=len(lines))
    for when, rows in both.items():
        lines[f"stated_{when}"] = np.average(rows.stated, axis=0, weights=after.design.relative)
    if targets is None:
        return lines
    return lines.assign(observed=mean_outcomes(targets, len(lines), after.design.relative))


def compare_predictions(before: Predictions, after: Predictions) -> Comparison:
    """`compare`, of two models' predictions."""
    both = before, after
    numbers: dict[frozenset[object], int] = {}
    old, new = (
        np.array([numbers.setdefault(frozenset(r.atoms), len(numbers)) for r in s.records])[
            s.choices.given
        ]
        for s in both
    )
    names = [
        n for n in before.metrics if n not in ("rows", "hidden") and not n.endswith("_skipped")
    ]
    metrics = [(name, before.metrics[name], after.metrics[name]) for name in names]
    was, now = (predictions.atom_shares() for predictions in both)
    shares = [(str(atom), was.get(atom, 0.0), now.get(atom, 0.0)) for atom in was | now]
    moved = sorted(
        (line for line in shares if line[1] != line[2]), key=lambda line: line[1] - line[2]
    )
    return Comparison(
        rows=len(old),
        predictions_changed=int((before.predicted != after.predicted).sum()),
        rules_changed=int((old != new).sum()),
        metrics=pd.DataFrame(metrics, columns=["metric", "before", "after"]),
        atoms=pd.DataFrame(moved, columns=["atom", "before", "after"]),
        hidden=tuple(after.fitted.hidden),
        outcomes=_by_outcome(before, after),
    )


def compare(
    before: RuleModel,
    after: RuleModel,
    X: TableLike,
    y: ColumnLike | None = None,
    *,
    sample_weight: ColumnLike | None = None,
) -> Comparison:
    """Shows the effect of steering, or of any other change, on these rows."""
    old, new = (rows_to_analyse(model, X, y, sample_weight) for model in (before, after))
    if old.classes != new.classes:
        raise InputError("The two models have different classes. Compare models of one target.")
    return compare_predictions(old, new)
