"""The regressor."""

import numpy as np
from sklearn.base import RegressorMixin

from jaxlogic.data.frames import TableLike
from jaxlogic.models.base import RuleModel
from jaxlogic.naming import public


@public
class RuleRegressor(RegressorMixin, RuleModel):
    """Predicts each row's value from the training rows under one short rule that is true of it.

    The prediction is their mean, with `beta_` further rows at the overall mean. The arguments and
    attributes are those of `RuleClassifier`, without `class_weight` and `classes_`.
    """

    _task = "regression"

    def backbone_predict(self, X: TableLike) -> np.ndarray:
        """The network's own predictions, for audits. No prediction uses them directly."""
        beliefs = self._beliefs(X)
        return self._predictor.fitted.target.in_units(beliefs[:, 0])
