"""Changing frozen settings by name, with every value checked."""

import dataclasses
import math
import numbers
import types
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from jaxlogic.config.settings import RunSettings, Settings
from jaxlogic.errors import InputError, unknown_name

Section = TypeVar("Section")


def flatten(mapping: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turns nested mappings into one with dotted keys."""
    flat = {}
    for key, value in mapping.items():
        nested = isinstance(value, Mapping)
        flat.update(flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value})
    return flat


def update(section: Section, changes: Mapping[str, Any], prefix: str = "") -> Section:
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
        if rest and dataclasses.is_dataclass(current):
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


def to_dict(section: Any) -> dict[str, Any]:
    """A settings object as nested plain values."""
    return dataclasses.asdict(section)


def _options(hint: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return typing.get_args(hint) if is_union else (hint,)


def _checked(key: str, value: Any, hint: Any) -> Any:
    wanted: list[str] = []
    words: list[str] = []
    for option in _options(hint):
        origin, arguments = typing.get_origin(option), typing.get_args(option)
        if origin is Annotated:
            kind, (low, high) = arguments
            fits = isinstance(value, numbers.Integral if kind is int else numbers.Real)
            if (
                fits
                and not isinstance(value, bool)
                and math.isfinite(value)
                and low <= value <= high
            ):
                return kind(value)
            span = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:.10g}"
            wanted.append(f"{'a whole number' if kind is int else 'a number'} {span}")
        elif origin is Literal:
            if isinstance(value, str) and value in arguments:
                return value
            wanted += map(repr, arguments)
            words += arguments
        elif origin is tuple:
            items = value if isinstance(value, list | tuple | set | frozenset) else [value]
            items = sorted(items) if isinstance(items, set | frozenset) else items
            if value is not None:
                return tuple(_checked(key, item, arguments[0]) for item in items)
            wanted.append("a list")
        elif isinstance(value, option):
            return value
        elif (
            option is str
            and isinstance(value, (int | float | Path) if key.endswith("special") else (int | Path))
            and not isinstance(value, bool)
        ):
            return str(value)
        else:
            wanted.append({str: "text", bool: "true or false"}.get(option, "null"))
    if isinstance(value, str) and len(words) == len(wanted):
        raise unknown_name(key, value, words)
    raise InputError(f"The setting {key!r} must be {' or '.join(wanted)}, not {value!r}.")
