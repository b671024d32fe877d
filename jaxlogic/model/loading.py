"""Opening a saved model of any class."""

import os
from pathlib import Path

from jaxlogic.model import storage
from jaxlogic.model.classifier import RuleClassifier


def load(path: str | os.PathLike[str]) -> RuleClassifier:
    """Opens a folder that `save` wrote. No code in the folder is run.

    Raises:
        InputError: If a file is missing or altered, or the format is newer than this version.
    """
    return RuleClassifier._restore(*storage.read(Path(path)))
