"""Opens the pickles of release 0.1.0, which held its internal objects under their own names.

Its modules are gone. When a pickle asks for one, `ReleaseModules` supplies it, with stand-ins that
only keep the pickled fields; `migrated` then turns those into the versioned format, which is
what later pickles hold. This module is imported with the package, so it imports nothing heavy.
"""

import dataclasses
import importlib
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

# Maps each removed module to its classes, and each class to its current module. A class with None
# no longer exists, and gets a stand-in.
_RELEASED: dict[str, dict[str, str | None]] = {
    "model": {},
    "model.classifier": {"RuleClassifier": "models.estimators"},
    "model.regressor": {"RuleRegressor": "models.estimators"},
    "nn.bag": {"BagReader": None},
    "nn.bert": dict.fromkeys(["BertBlueprint", "LayerShape"]),
    "nn.columns": dict.fromkeys(["ColumnReader", "PerceptronBlueprint"]),
    "nn.custom": {
        "CustomBackbone": "backbones.own_network",
        "CustomReader": None,
        "_as_floats": "backbones.own_network",
    },
    "nn.backbone": {"Backbone": None},
    "nn.encoder": dict.fromkeys(
        ["FrozenBlueprint", "FrozenReader", "Tokeniser", "TunedBlueprint", "TunedReader"]
    ),
    "nn.table": {"TableReader": None},
    "selection": {},
    "selection.index": {"RowIndex": None},
    "selection.soft_prior": {"BoundPrior": None},
    "training.arena": {"Tuning": None},
    "training.fitted": {"Fitted": None},
    "training.relevance": {"Relevance": None},
    "training.steering": {"Steering": None},
}


class _StandIn:
    """Takes the fields of a pickled object, and the values of a named tuple."""

    values: tuple[object, ...]

    def __new__(cls, *values: object) -> "_StandIn":
        item = super().__new__(cls)
        if values:
            item.values = values
        return item


class ReleaseModules:
    """The last finder on `sys.meta_path`. It answers for the modules above, and for no others."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name.startswith("jaxlogic.") and name.removeprefix("jaxlogic.") in _RELEASED:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for name, home in _RELEASED[module.__name__.removeprefix("jaxlogic.")].items():
            if home is None:
                setattr(module, name, type(name, (_StandIn,), {}))
            else:
                setattr(module, name, getattr(importlib.import_module(f"jaxlogic.{home}"), name))


def _fields(item: object) -> Any:
    """A stand-in as nested dictionaries, without what it had cached."""
    if not isinstance(item, _StandIn):
        return item
    return {name: _fields(value) for name, value in vars(item).items() if name[0] != "_"}


def _reader(reader: _StandIn) -> tuple[str, dict[str, object], dict[str, "np.ndarray"]]:
    """The kind, facts and arrays of one part of a backbone."""
    import numpy as np

    kind = type(reader).__name__.removesuffix("Reader").lower()
    facts = _fields(reader)
    kind = "columns" if kind == "column" else kind
    arrays = {f"encoder/{name}": array for name, array in facts.pop("weights", {}).items()}
    if tokeniser := facts.pop("tokeniser", None):
        arrays["tokeniser"] = np.frombuffer(tokeniser.pop("definition").encode(), np.uint8)
        facts |= tokeniser
    return kind, facts, arrays


def migrated(state: dict[str, Any]) -> dict[str, Any]:
    """Converts a release 0.1.0 model's state to today's layout. Later states are unchanged."""
    state = dict(state)
    if "_fitted" in state:
        state["_saved"] = _to_format_1(state.pop("_fitted"), state.pop("_target"))
    return state


def _to_format_1(fitted: Any, target: dict[str, object]) -> dict[str, object]:
    from jaxlogic.io.manifest import label

    readers = [*map(_reader, fitted.backbone.readers)]
    steering = _fields(fitted.steering)
    groups = {
        "backbone": fitted.backbone.weights,
        "generator": fitted.generator,
        "estimator": fitted.estimator,
        "relevance": dict(
            zip(("ranking", "idleness", "vectors"), fitted.relevance.values, strict=True)
        ),
        **{f"readers/{at}": arrays for at, (_, _, arrays) in enumerate(readers)},
    }
    rows = _fields(fitted.index) | {
        "steered_beliefs": steering.pop("beliefs"),
        "source_rows": fitted.source_rows,
    }
    backbone_and_prior = readers[0][1].get("code"), fitted.soft_prior and fitted.soft_prior.function
    code = [*fitted.pool.code.values(), *filter(None, backbone_and_prior)]
    return {
        "manifest": {
            "format": 1,
            "target": target,
            "settings": dataclasses.asdict(fitted.settings),
            "tuning": _fields(fitted.tuning),
            "schema": dataclasses.asdict(fitted.schema),
            "atoms": [atom.to_record() for atom in fitted.pool.atoms[1:]],
            "readers": [(kind, facts) for kind, facts, _ in readers],
            "steering": steering,
            "code": [*map(label, code)],
        },
        "weights": {
            f"{group}/{name}": w for group, arrays in groups.items() for name, w in arrays.items()
        },
        "rows": {name: array for name, array in rows.items() if array is not None},
        "code": code,
    }
