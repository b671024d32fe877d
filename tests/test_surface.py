"""A program written against a release keeps working, and the package keeps its shape."""

import collections
import json
import re
from pathlib import Path

import pytest

from tests import surface

ROOT = Path(__file__).parents[1]
# `Priors()` had other defaults than a model, which was a fault.
CORRECTED = {("jaxlogic.functional.Priors", name) for name in ("gamma", "dissent_cost", "balance")}
# The reference has always said that a draft's fields are internal. Only the name is promised.
OPAQUE = {"jaxlogic.training.Draft"}


@pytest.fixture(scope="module")
def current():
    return surface.describe()


@pytest.fixture(params=sorted(ROOT.glob("tests/fixtures/release-*")), ids=lambda path: path.name)
def released(request):
    return json.loads((request.param / "surface.json").read_text())


def assert_callable_as_before(path, now, then):
    def positional(parameters):
        return [name for name, kind, _ in parameters if kind.startswith("POSITIONAL")]

    def plain(default):
        return default and re.sub(" at 0x[0-9a-f]+", "", default)

    assert positional(now)[: len(positional(then))] == positional(then), path
    defaults = {name: plain(default) for name, _, default in now}
    for name, _, default in (line for line in then if not line[0].startswith("_")):
        assert name in defaults, (path, name)
        assert default is None or defaults[name] == plain(default) or (path, name) in CORRECTED
    added = defaults.keys() - {name for name, _, _ in then}
    assert all(defaults[name] is not None for name in added), f"{path} needs a new argument"


def test_released_calls_take_their_arguments_as_before(current, released):
    for path, then in released["calls"].items():
        assert path in current["calls"]
        if path not in OPAQUE:
            assert_callable_as_before(path, current["calls"][path], then)


def test_released_classes_keep_their_methods_and_fields(current, released):
    for path, members in released["classes"].items():
        for name, then in members.items() if path not in OPAQUE else ():
            assert name in current["classes"][path], (path, name)
            if then is not None:
                assert_callable_as_before(f"{path}.{name}", current["classes"][path][name], then)


def test_released_flags_and_settings_remain(current, released):
    for command, flags in released["commands"].items():
        assert set(flags) <= set(current["commands"][command])
    assert set(released["settings"]) <= set(current["settings"])


def test_no_module_name_stands_twice():
    names = collections.Counter(path.stem for path in ROOT.glob("jaxlogic/**/[a-z]*.py"))
    assert [name for name, count in names.items() if count > 1] == []
