"""Self-explaining deep models: every prediction is a short rule's record on the training rows."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxlogic.atoms.custom import Connective, CustomAtom
    from jaxlogic.errors import DataWarning, InputError
    from jaxlogic.model.classifier import RuleClassifier
    from jaxlogic.model.explanations import Explanation, Explanations
    from jaxlogic.model.loading import load
    from jaxlogic.model.regressor import RuleRegressor
    from jaxlogic.nn.custom import CustomBackbone

__version__ = "0.1.0"
__all__ = [
    "Connective",
    "CustomAtom",
    "CustomBackbone",
    "DataWarning",
    "Explanation",
    "Explanations",
    "InputError",
    "RuleClassifier",
    "RuleRegressor",
    "load",
]

# Names resolve on first use, so that `jaxlogic --help` does not wait for JAX and scikit-learn.
_HOMES = {
    "Connective": "atoms.custom",
    "CustomAtom": "atoms.custom",
    "CustomBackbone": "nn.custom",
    "DataWarning": "errors",
    "Explanation": "model.explanations",
    "Explanations": "model.explanations",
    "InputError": "errors",
    "RuleClassifier": "model.classifier",
    "RuleRegressor": "model.regressor",
    "load": "model.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxlogic' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxlogic.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
