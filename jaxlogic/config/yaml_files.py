"""Settings from YAML files and from `key=value` words."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from jaxlogic.config.changes import flatten, update
from jaxlogic.config.presets import make_settings
from jaxlogic.config.settings import RunSettings, Settings
from jaxlogic.errors import InputError, unknown_name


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
