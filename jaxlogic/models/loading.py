"""Opening a saved model of either class."""

from collections.abc import Iterable
from pathlib import Path

from jaxlogic.inference.fitted import Fitted
from jaxlogic.io import folder
from jaxlogic.models.base import Folder
from jaxlogic.models.classifier import RuleClassifier
from jaxlogic.models.regressor import RuleRegressor


def load(path: Folder, code: Iterable[object] = ()) -> RuleClassifier | RuleRegressor:
    """Opens a folder that `save` wrote. No code in the folder is run.

    Args:
        path: The folder.
        code: The `CustomAtom`, `Connective`, `CustomBackbone`, `CustomGenerator` and soft prior
            objects that the model was fitted with, and any scikit-learn style `backbone_`.
            They are matched by name.

    Raises:
        InputError: If a file is missing or altered, the format is newer than this version, or
            some of the model's code is not given.
    """
    return model_of(folder.read(Path(path), code))


def model_of(fitted: Fitted) -> RuleClassifier | RuleRegressor:
    """The model around a fitted state."""
    kind = RuleClassifier if fitted.target.classes else RuleRegressor
    return kind._restore(fitted, "The state")
