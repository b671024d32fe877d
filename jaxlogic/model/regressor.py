"""The regressor."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from jaxlogic.model.base import RuleModel
from jaxlogic.model.outcomes import Numbers, as_numbers
from jaxlogic.training.plan import Task


class RuleRegressor(RegressorMixin, RuleModel):
    """Predicts each row's value from the training rows under one short rule that is true of it.

    The prediction is their mean, with `beta_` further rows at the overall mean. The arguments and
    attributes are those of `RuleClassifier`, without `class_weight` and `classes_`.
    """

    _task = "regression"

    def _learn_targets(self, y: np.ndarray) -> tuple[Task, dict[str, Any]]:
        values = as_numbers(y)
        mean, scale = float(values.mean()), float(values.std()) or 1.0
        return Task((values - mean) / scale, 1), {"mean": mean, "scale": scale}

    def backbone_predict(self, X: Any) -> np.ndarray:
        """The network's own predictions, for audits. No prediction uses them directly."""
        table = self._table(X)
        return Numbers(self._fitted, self._target).in_units(self._fitted.beliefs(table)[:, 0])
