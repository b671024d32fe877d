"""Changes frozen settings by name, from Python, YAML files or `key=value` words, and checks each value."""

import contextlib
import dataclasses
import math
import re
import typing
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import yaml
from msgspec import inspect as kinds

from jaxlogic.config.settings import LIST_RULES, PRESETS, RunSettings, Settings
from jaxlogic.errors import InputError, unknown_name

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Section = TypeVar("Section", bound="DataclassInstance")
_TYPE_DESCRIPTIONS = {
    kinds.StrType: "text",
    kinds.BoolType: "true or false",
    kinds.NoneType: "null",
    kinds.VarTupleType: "a list of texts",
}


def flatten(mapping: Mapping[str, object], prefix: str = "") -> dict[str, Any]:
    """Turns nested mappings into one with dotted keys."""
    flat: dict[str, object] = {}
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def update(section: Section, changes: Mapping[str, object], prefix: str = "") -> Section:
    """Returns a copy of a settings object with checked changes, nested or under dotted keys.

    >>> update(Settings(), {"prior.gamma": 0.3}).prior.gamma
    0.3
    """
    if not isinstance(changes, Mapping):
        raise InputError(f"Settings must be a mapping of names to values, not {changes!r}.")
    hints = typing.get_type_hints(type(section), include_extras=True)
    values = dict(vars(section))
    for key, value in flatten(changes).items():
        head, _, rest = ("backbone.name" if key == "backbone" else key).partition(".")
        current = values.get(head)
        if rest and dataclasses.is_dataclass(current) and not isinstance(current, type):
            values[head] = update(current, {rest: value}, f"{prefix}{head}.")
        elif rest and isinstance(current, Mapping):
            values[head] = {**current, rest: value}
        elif rest or head not in hints:
            known = list(flatten(to_dict(section)))
            if isinstance(section, RunSettings):
                known += flatten(to_dict(Settings()), "model.")
            raise unknown_name("setting", prefix + key, [prefix + name for name in known])
        elif dataclasses.is_dataclass(current) or isinstance(current, Mapping):
            raise InputError(
                f"{prefix + key!r} is a section: set its keys, as {prefix + key}.NAME."
            )
        else:
            values[head] = _checked(prefix + key, value, hints[head])
    return type(section)(**values)


def to_dict(section: "DataclassInstance") -> dict[str, Any]:
    """A settings object as nested plain values."""
    return dataclasses.asdict(section)


def make_settings(changes: Mapping[str, object]) -> Settings:
    """The preset that `changes` names, with the other changes applied over it.

    >>> make_settings({"preset": "paper", "generator.epochs": 2}).generator.batch_size
    16
    """
    preset = update(Settings(), changes).preset
    settings = update(update(Settings(), PRESETS[preset]), changes)
    generator = settings.generator
    if settings.selector == "list" and not settings.max_rules:
        settings = update(settings, {"max_rules": LIST_RULES})
    is_constrained = settings.max_rules or settings.prior.rising or settings.prior.falling
    if is_constrained and (settings.probabilities == "estimated" or not generator.prune):
        raise InputError(
            "A book, a list and directions need rules that are judged by their counts. Use the "
            "default preset."
        )
    if settings.probabilities == "estimated" and (
        settings.selector == "search" or not generator.epochs
    ):
        raise InputError(
            "Estimated probabilities need a generator that is trained with the estimator. Use "
            "selector=generator with generator.epochs above 0, or set probabilities=counted."
        )
    if settings.probabilities == "estimated" or not generator.prune:
        # Prices act through a rule's counted figure, which such a model does not choose by.
        settings = update(settings, {"calibrated": False})
    for name, network in (("generator", generator), ("estimator", settings.estimator)):
        if network.kind == "transformer" and network.width % network.heads:
            raise InputError(f"{name}.width must be a multiple of {name}.heads, {network.heads}.")
    return settings


def _python_value(value: object, wants_text: bool) -> object:
    """Converts NumPy scalars to Python's, and with `wants_text`, numbers and paths to strings."""
    value = value.item() if hasattr(value, "item") and not getattr(value, "ndim", 0) else value
    return (
        str(value)
        if wants_text and type(value) is not bool and isinstance(value, int | float | Path)
        else value
    )


def _describe_type(option: kinds.Type) -> str:
    if isinstance(option, kinds.IntType | kinds.FloatType):
        span = (
            f"of at least {option.ge:g}"
            if option.le is None
            else f"from {option.ge:g} to {option.le:.10g}"
        )
        return f"{'a whole number' if isinstance(option, kinds.IntType) else 'a number'} {span}"
    if isinstance(option, kinds.LiteralType):
        return " or ".join(map(repr, option.values))
    return _TYPE_DESCRIPTIONS[type(option)]


def _checked(key: str, value: object, hint: object) -> object:
    """Converts a setting's value to the type `hint`, or raises an error that says what is allowed."""
    wanted = kinds.type_info(hint)
    options = getattr(wanted, "types", (wanted,))
    given = _python_value(value, kinds.StrType() in options)
    words = [word for option in options for word in getattr(option, "values", ())]
    if any(isinstance(option, kinds.VarTupleType) for option in options) and not (
        given is None or (isinstance(given, str) and given in words)
    ):
        items = sorted(given) if isinstance(given, Set) else given
        given = [
            _python_value(item, True)
            for item in (items if isinstance(items, list | tuple) else [items])
        ]
    with contextlib.suppress(msgspec.ValidationError):
        if not (isinstance(given, float) and math.isinf(given)):
            return msgspec.convert(given, hint)
    if isinstance(value, str) and all(isinstance(option, kinds.LiteralType) for option in options):
        raise unknown_name(key, value, words)
    raise InputError(
        f"The setting {key!r} must be {' or '.join(map(_describe_type, options))}, not {value!r}."
    )


class _Loader(yaml.SafeLoader):
    """Reads `1e-3` as a number, and `no` or `on` as words, as YAML 1.2 does."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [pair for pair in pairs if first in "tTfF" or not pair[0].endswith(":bool")]
        for first, pairs in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def parse_yaml(text: str | bytes, origin: str) -> Any:
    """Parses YAML. `origin` names its source in the error message."""
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not valid YAML: {error}") from None


def parse_overrides(overrides: Iterable[str]) -> dict[str, object]:
    """Reads `key=value` words, each value as YAML."""
    changes = {}
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise InputError(f"{override!r} is not a setting. Write it as key=value.")
        changes[key.strip()] = parse_yaml(value, f"The value of {key!r}")
    return changes


def read_run(path: Path | None, changes: Mapping[str, object]) -> RunSettings:
    """Reads a run from a YAML file, if there is one, and applies `changes` over it.

    A key of `Settings` may be given with or without the prefix `model.`.
    """
    written: Mapping[str, object] = {}
    if path is not None:
        if not path.is_file():
            raise unknown_name("config file", str(path), map(str, path.parent.glob("*.y*ml")))
        written = parse_yaml(path.read_bytes(), str(path)) or {}
        if not isinstance(written, Mapping):
            raise InputError(f"{path} must hold `key: value` lines; see configs/adult.yaml.")
    model_keys = vars(Settings())
    run = RunSettings()
    for key, value in [*flatten(written).items(), *flatten(changes).items()]:
        run = update(run, {f"model.{key}" if key.partition(".")[0] in model_keys else key: value})
    make_settings(run.model)
    return run
