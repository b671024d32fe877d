"""Self-explaining deep models: every prediction is a short rule's record on the training rows."""

import importlib
import sys
from typing import TYPE_CHECKING

from jaxlogic.io.pickles import ReleaseModules
from jaxlogic.version import __version__ as __version__

if TYPE_CHECKING:
    from jaxlogic.atoms.custom import Connective, CustomAtom
    from jaxlogic.backbones.own_network import CustomBackbone
    from jaxlogic.backbones.trained import TrainedBackbone
    from jaxlogic.data.inputs import WithInputs
    from jaxlogic.errors import DataWarning, InputError
    from jaxlogic.explain.explanations import Explanation, Explanations
    from jaxlogic.models.estimators import RuleClassifier, RuleRegressor, load
    from jaxlogic.nn.generator import CustomGenerator

__all__ = [
    "Connective",
    "CustomAtom",
    "CustomBackbone",
    "CustomGenerator",
    "DataWarning",
    "Explanation",
    "Explanations",
    "InputError",
    "RuleClassifier",
    "RuleRegressor",
    "TrainedBackbone",
    "WithInputs",
    "load",
]

# Names resolve on first use, so that `jaxlogic --help` does not wait for JAX and scikit-learn.
_HOMES = {
    "Connective": "atoms.custom",
    "CustomAtom": "atoms.custom",
    "CustomBackbone": "backbones.own_network",
    "CustomGenerator": "nn.generator",
    "DataWarning": "errors",
    "Explanation": "explain.explanations",
    "Explanations": "explain.explanations",
    "InputError": "errors",
    "RuleClassifier": "models.estimators",
    "RuleRegressor": "models.estimators",
    "TrainedBackbone": "backbones.trained",
    "WithInputs": "data.inputs",
    "load": "models.estimators",
}

sys.meta_path.append(ReleaseModules())


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxlogic' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxlogic.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
