"""Frozen settings, their presets, and ways to change them by name."""

from jaxlogic.config.changes import flatten, to_dict, update
from jaxlogic.config.presets import make_settings
from jaxlogic.config.settings import (
    BackboneSettings,
    DataSettings,
    EstimatorSettings,
    FileSettings,
    PriorSettings,
    RunSettings,
    Settings,
    TextSettings,
)
from jaxlogic.config.yaml_files import parse_overrides, read_run

__all__ = [
    "BackboneSettings",
    "DataSettings",
    "EstimatorSettings",
    "FileSettings",
    "PriorSettings",
    "RunSettings",
    "Settings",
    "TextSettings",
    "flatten",
    "make_settings",
    "parse_overrides",
    "read_run",
    "to_dict",
    "update",
]
