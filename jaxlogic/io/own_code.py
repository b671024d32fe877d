"""The user's own code in a model. A folder holds its names, and `load` asks for it again."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

from jaxlogic.atoms.custom import Connective, CustomAtom
from jaxlogic.backbones.external import is_fitted, is_model
from jaxlogic.backbones.own_network import CustomBackbone
from jaxlogic.errors import InputError
from jaxlogic.inference.fitted import Code
from jaxlogic.nn.own_generator import CustomGenerator

_NAMED = CustomAtom | Connective | CustomBackbone | CustomGenerator
_MODEL, _PRIOR = "fitted backbone", "soft prior"


def label(item: object) -> tuple[str, str]:
    """The kind and the name by which a saved model asks for a piece of code."""
    if isinstance(item, _NAMED):
        kind = next(kind for kind in get_args(_NAMED) if isinstance(item, kind))
        return kind.__name__, item.name
    if is_model(item):
        return _MODEL, type(item).__name__
    return _PRIOR, getattr(item, "__name__", type(item).__name__)


def find_code(labels: Sequence[Sequence[str]], given: Iterable[object]) -> Code:
    """Picks the pieces that a manifest names from those that the user gives."""
    is_one = is_model(given) or not isinstance(given, Iterable)
    items = [given] if is_one else given.values() if isinstance(given, Mapping) else given
    known: dict[tuple[str, str], Any] = {
        label(item): item for item in items if not is_model(item) or is_fitted(item)
    }
    if lacking := [(kind, name) for kind, name in labels if (kind, name) not in known]:
        names = ", ".join(f"the {kind} {name!r}" for kind, name in lacking)
        hint = " A backbone that `fit` fitted for you is the model's `backbone_`: store that too."
        raise InputError(
            f"This model was fitted with code of your own, which is never saved: {names}. Pass the "
            "same objects again, as in jaxlogic.load(path, code=[...])."
            + (hint if _MODEL in dict(lacking) else "")
        )
    single = {kind: known[kind, name] for kind, name in labels}
    return Code(
        atoms={
            name: known[kind, name] for kind, name in labels if kind in ("CustomAtom", "Connective")
        },
        backbone=single.get("CustomBackbone", single.get(_MODEL)),
        generator=single.get("CustomGenerator"),
        soft_prior=single.get(_PRIOR),
    )
