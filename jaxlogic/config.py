"""Settings: frozen, checked when made, and changed by name from mappings, YAML or `key=value`."""

import dataclasses
import math
import numbers
import re
import types
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import yaml

from jaxlogic.errors import InputError, unknown_name

MAX_LENGTH = 16


class Range(NamedTuple):
    """The closed range of a numeric setting."""

    low: float
    high: float = math.inf


Count = Annotated[int, Range(1)]
Whole = Annotated[int, Range(0)]
Weight = Annotated[float, Range(0)]
Positive = Annotated[float, Range(1e-12)]
Share = Annotated[float, Range(0, 0.9)]
Auto = Literal["auto"]


@dataclass(frozen=True)
class AtomSettings:
    """Which atoms exist."""

    max_bins: Annotated[int, Range(2, 256)] | Auto = "auto"
    max_categories: Count = 64
    max_table_atoms: Count = 4096
    max_candidates: Annotated[int, Range(2)] = 256


@dataclass(frozen=True)
class BackboneSettings:
    """The network that reads the input, and its training."""

    name: str | None = None
    width: Count = 128
    depth: Count = 2
    dropout: Share = 0.2
    learning_rate: Positive = 3e-3
    weight_decay: Weight = 0.4
    batch_size: Count = 256
    epochs: Count = 40
    patience: Count = 4
    final_epochs: Whole = 3


@dataclass(frozen=True)
class TextSettings:
    """Word atoms, and the backbones that read text."""

    max_words: Count = 5000
    max_phrases: Whole = 1000
    max_repeats: Whole = 200
    max_lacks: Whole = 0
    stop_words: Auto | tuple[str, ...] = "auto"
    bag_width: Count = 32
    bag_dropout: Share = 0.5
    bag_weight_decay: Weight = 5.0
    max_tokens: Annotated[int, Range(8)] = 128
    fine_tune: bool | Auto = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    learning_rate: Positive | Auto = "auto"
    batch_size: Count = 32
    accumulate: Count = 1
    epochs: Count = 3


@dataclass(frozen=True)
class EstimatorSettings:
    """The consequent estimator, and the rules that it is first fitted on."""

    width: Count = 64
    rules_per_length: Count = 4096
    learning_rate: Positive = 4e-3
    batch_size: Count = 256
    epochs: Count = 4


@dataclass(frozen=True)
class GeneratorSettings:
    """The network that proposes rules, and its training."""

    width: Count = 96
    beam_width: Annotated[int, Range(1, 64)] = 5
    rows: Count = 16_384
    teacher_epochs: Whole = 7
    teacher_learning_rate: Positive = 1e-2
    epochs: Whole = 1
    learning_rate: Positive = 3e-4
    batch_size: Count = 128
    samples: Count = 1
    temperature: Positive = 3.0
    imitation: Weight = 0.05


@dataclass(frozen=True)
class PriorSettings:
    """The cost of a rule; see `jaxlogic.functional.Priors`."""

    gamma: Weight = 0.8
    length_cost: Weight = 0.001
    support_bonus: Weight = 0.002
    dissent_cost: Weight = 0.15
    balance: Annotated[float, Range(0, 1)] = 0.3
    idle_word_cost: Weight = 0.1
    pseudo_rows: Weight | Auto = "auto"
    beta: Positive | Auto = "auto"


@dataclass(frozen=True)
class Settings:
    """Everything that shapes a fit. docs/settings.md describes each key."""

    max_length: Annotated[int, Range(1, MAX_LENGTH)] = 4
    min_support: Count | Auto = "auto"
    selector: Literal["generator", "search"] = "generator"
    random_state: Annotated[int, Range(0, 2**32 - 1)] = 0
    validation_share: Annotated[float, Range(0, 0.5)] | Auto = "auto"
    sample_rows: Annotated[int, Range(32, 65_536)] = 65_536
    search_beam_width: Annotated[int, Range(1, 16)] = 2
    atoms: AtomSettings = field(default_factory=AtomSettings)
    backbone: BackboneSettings = field(default_factory=BackboneSettings)
    text: TextSettings = field(default_factory=TextSettings)
    estimator: EstimatorSettings = field(default_factory=EstimatorSettings)
    generator: GeneratorSettings = field(default_factory=GeneratorSettings)
    prior: PriorSettings = field(default_factory=PriorSettings)


@dataclass(frozen=True)
class FileSettings:
    """What a user says about a file's form. Whatever is left out is found from the file."""

    separator: str | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    percent: Literal["points", "fraction"] | None = None
    missing: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()


@dataclass(frozen=True)
class DataSettings:
    """Where a run's rows come from, and which are held out."""

    source: str = "adult"
    target: str | None = None
    test: str | None = None
    holdout: Share = 0.2
    text: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    file: FileSettings = field(default_factory=FileSettings)


@dataclass(frozen=True)
class RunSettings:
    """A whole training run, as a YAML file describes it.

    `model` holds changes to `Settings`, under their own names.
    """

    data: DataSettings = field(default_factory=DataSettings)
    model: Mapping[str, Any] = field(default_factory=dict)
    class_weight: Literal["balanced"] | None = None
    out: str | None = None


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
        elif option is str and isinstance(value, int | Path) and not isinstance(value, bool):
            return str(value)
        else:
            wanted.append({str: "text", bool: "true or false"}.get(option, "null"))
    if isinstance(value, str) and len(words) == len(wanted):
        raise unknown_name(key, value, words)
    raise InputError(f"The setting {key!r} must be {' or '.join(wanted)}, not {value!r}.")


class _Loader(yaml.SafeLoader):
    """Reads `1e-3` as a number, and `no` or `on` as words, as YAML 1.2 does."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [pair for pair in pairs if first in "tTfF" or not pair[0].endswith(":bool")]
        for first, pairs in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def _parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not valid YAML: {error}") from None


def parse_overrides(overrides: Iterable[str]) -> dict[str, Any]:
    """Reads `key=value` words, each value as YAML."""
    changes = {}
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise InputError(f"{override!r} is not a setting. Write it as key=value.")
        changes[key.strip()] = _parse_yaml(value, f"The value of {key!r}")
    return changes


def read_run(path: Path | None, changes: Mapping[str, Any]) -> RunSettings:
    """Reads a run from a YAML file, if there is one, and applies `changes` over it.

    A key of `Settings` may be given with or without the prefix `model.`.
    """
    written: Mapping[str, Any] = {}
    if path is not None:
        if not path.is_file():
            raise unknown_name("config file", str(path), map(str, path.parent.glob("*.y*ml")))
        written = _parse_yaml(path.read_bytes(), str(path)) or {}
        if not isinstance(written, Mapping):
            raise InputError(f"{path} must hold `key: value` lines; see configs/adult.yaml.")
    model_keys = vars(Settings())
    run = RunSettings()
    for key, value in [*flatten(written).items(), *flatten(changes).items()]:
        run = update(run, {f"model.{key}" if key.partition(".")[0] in model_keys else key: value})
    update(Settings(), run.model)
    return run
