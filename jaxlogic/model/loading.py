"""Opening a saved model of either class."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxlogic.model import storage
from jaxlogic.model.base import Folder
from jaxlogic.model.classifier import RuleClassifier
from jaxlogic.model.regressor import RuleRegressor


def load(path: Folder, code: Iterable[Any] = ()) -> RuleClassifier | RuleRegressor:
    """Opens a folder that `save` wrote. No code in the folder is run.

    Args:
        path: The folder.
        code: The `CustomAtom`, `Connective`, `CustomBackbone` and soft prior objects that the
            model was fitted with. They are matched by name.

    Raises:
        InputError: If a file is missing or altered, the format is newer than this version, or
            some of the model's code is not given.
    """
    fitted, target = storage.read(Path(path), code)
    return (RuleRegressor if target["task"] == "regression" else RuleClassifier)._restore(
        fitted, target
    )
