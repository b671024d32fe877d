"""From a model's constructor arguments to settings and code, and back."""

from collections.abc import Iterable, Mapping
from typing import Any

from sklearn.utils import check_random_state

from jaxlogic.atoms.atom import AND
from jaxlogic.atoms.connectives import ARITIES
from jaxlogic.atoms.custom import Connective, CustomAtom
from jaxlogic.config import Settings, flatten, make_settings, to_dict, update
from jaxlogic.errors import InputError
from jaxlogic.nn.custom import CustomBackbone
from jaxlogic.training.plan import Code

# The settings that are arguments of the models, and those for which an argument is short.
_OWN = ("preset", "max_length", "min_support", "selector", "random_state")
_SHORT = {
    "backbone": "backbone.name",
    "atoms": "atoms.extra",
    "connectives": "atoms.connectives",
    "rule_set": "atoms.rules",
}


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def from_arguments(arguments: Mapping[str, Any]) -> tuple[Settings, Code]:
    """Checks a model's arguments, and parts them into plain settings and the user's code."""
    changes = {} if arguments["settings"] is None else arguments["settings"]
    update(Settings(), changes)
    if doubled := sorted(set(flatten(changes)) & set(_OWN)):
        raise InputError(f"Pass {doubled[0]} as an argument of its own, not in `settings`.")
    changes = flatten(changes) | {name: arguments[name] for name in _OWN}
    if (seed := arguments["random_state"]) is None or hasattr(seed, "randint"):
        changes["random_state"] = check_random_state(seed).randint(2**31)

    backbone, soft_prior = arguments["backbone"], arguments["soft_prior"]
    atoms, connectives = _listed(arguments["atoms"]), _listed(arguments["connectives"])
    own: list[Any] = [item for item in atoms if isinstance(item, CustomAtom)]
    written = [item for item in atoms if not isinstance(item, CustomAtom)]
    if any(map(callable, written + connectives)) or callable(backbone):
        raise InputError(
            "Wrap your own code in a CustomAtom, Connective or CustomBackbone, which names it."
        )
    if soft_prior is not None and not callable(soft_prior):
        raise InputError(f"soft_prior must be a function of a rule, not {soft_prior!r}.")
    named = {}
    for item in [*own, *(item for item in connectives if isinstance(item, Connective))]:
        if item.name in named or item.name in (AND, *ARITIES):
            raise InputError(
                f"The name {item.name!r} is taken. Give each atom and connective its own."
            )
        named[item.name] = item
    custom = backbone if isinstance(backbone, CustomBackbone) else None
    short = {
        "backbone": None if custom else backbone,
        "atoms": written,
        "connectives": [getattr(item, "name", item) for item in connectives],
        "rule_set": _listed(arguments["rule_set"]),
    }
    changes |= {_SHORT[name]: value for name, value in short.items() if value}
    return make_settings(changes), Code(named, custom, soft_prior)


def to_arguments(settings: Settings, code: Code) -> dict[str, Any]:
    """Undoes `from_arguments`."""
    flat = flatten(to_dict(settings))
    defaults = flatten(to_dict(make_settings({"preset": settings.preset})))
    arguments = {name: flat.pop(name) for name in _OWN}
    name, written, connectives, rules = map(flat.pop, _SHORT.values())
    own = [item for item in code.atoms.values() if isinstance(item, CustomAtom)]
    return arguments | {
        "backbone": code.backbone or name,
        "atoms": [*own, *written] or None,
        "connectives": [code.atoms.get(name, name) for name in connectives] or None,
        "rule_set": list(rules) or None,
        "soft_prior": code.soft_prior,
        "settings": {key: value for key, value in flat.items() if value != defaults[key]} or None,
    }
