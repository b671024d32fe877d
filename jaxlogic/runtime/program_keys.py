"""The name under which a compiled program is stored. It covers all that the program depends on."""

import dataclasses
import functools
import hashlib
import os
import platform
import types
from importlib import metadata
from pathlib import Path

import jax

# Only the code of these packages is known from their versions. Any other could have been edited.
_KNOWN_CODE = ("builtins", "jaxlogic", "optax")
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy")
_FLAG_VARIABLES = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")
# JAX's settings that have these words in their names do not change a program.
_IDLE_SETTINGS = ("cache", "log", "num_cpu_devices", "default_device", "debug_nans")


class UnknownCodeError(Exception):
    """A program includes the user's code, whose changes its name could not reflect."""


def _source_digest() -> str | None:
    """A hash of the library's source files; None if it does not run from such files."""
    paths = sorted(Path(__file__).parents[1].rglob("[a-z_]*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest() if paths else None


_SOURCE = _source_digest()  # That of the code that was imported.


def _code_name(code: type | types.FunctionType) -> str:
    if code.__module__.partition(".")[0] not in _KNOWN_CODE or "<" in code.__qualname__:
        raise UnknownCodeError
    return f"{code.__module__}.{code.__qualname__}"


def describe(value: object) -> object:
    """A static argument as nested lists of plain values, which are the same in every process."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, type | types.FunctionType):
        return _code_name(value)
    if isinstance(value, jax.tree_util.PyTreeDef):
        return [describe(value.node_data()), describe(value.children())]
    if isinstance(value, tuple | list):
        return [_code_name(type(value)), *map(describe, value)]
    if dataclasses.is_dataclass(value):
        fields = (getattr(value, field.name) for field in dataclasses.fields(value))
        return [_code_name(type(value)), *map(describe, fields)]
    raise UnknownCodeError


@functools.cache
def _machine(device: jax.Device) -> list[object]:
    """The versions and the hardware. A CPU's program may use any instruction that the CPU has."""
    cpu = Path("/proc/cpuinfo")
    lines = cpu.read_text().splitlines() if cpu.exists() else [platform.node()]
    instructions = next(
        (line for line in lines if line.startswith(("flags", "Features"))), lines[0]
    )
    versions = [platform.python_version(), *map(metadata.version, _LIBRARIES)]
    own = [device.client.platform_version, device.device_kind, device.id]
    return [_SOURCE, versions, platform.machine(), instructions, own]


def program_key(device: jax.Device, *parts: object) -> str | None:
    """The name of a program that these parts define; None if it might run code that is unknown."""
    if _SOURCE is None:
        return None
    try:
        described = describe(parts)
    except UnknownCodeError:
        return None
    settings = sorted(
        (name, str(value))
        for name, value in jax.config.values.items()
        if not any(word in name for word in _IDLE_SETTINGS)
    )
    everything = described, _machine(device), settings, [*map(os.getenv, _FLAG_VARIABLES)]
    return hashlib.sha256(repr(everything).encode()).hexdigest()
