"""Describes the public names, signatures and flags, so that a release's can be compared with ours."""

import dataclasses
import importlib
import inspect

import typer

MODULES = [
    "jaxlogic",
    "jaxlogic.analysis",
    "jaxlogic.functional",
    "jaxlogic.atoms",
    "jaxlogic.nn",
    "jaxlogic.training",
]


def parameters(function):
    described = []
    for parameter in inspect.signature(function).parameters.values():
        default = None if parameter.default is parameter.empty else repr(parameter.default)
        described.append([parameter.name, parameter.kind.name, default])
    return described


def is_method(member):
    return inspect.isroutine(member) and callable(member)  # A cached property is a routine too.


def members(kind):
    names = {name for name in dir(kind) if not name.startswith("_")}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind) if field.name[0] != "_"}
    return {
        name: parameters(member) if is_method(member) else None
        for name in sorted(names)
        for member in [getattr(kind, name, None)]
        if not is_method(member) or str(getattr(member, "__module__", ""))[:8] == "jaxlogic"
    }


def describe():
    from jaxlogic.cli.program import app
    from jaxlogic.config import RunSettings, Settings, flatten, to_dict
    from jaxlogic.data.adult import load_adult

    calls, classes = {"jaxlogic.data.adult.load_adult": parameters(load_adult)}, {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            item, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(item):
                classes[path] = members(item)
            if not (inspect.isclass(item) and issubclass(item, Exception)):
                calls[path] = parameters(item)
    commands = {
        name: [word for parameter in command.params for word in parameter.opts]
        for name, command in typer.main.get_command(app).commands.items()
    }
    settings = [*flatten(to_dict(Settings())), *flatten(to_dict(RunSettings()))]
    return {"calls": calls, "classes": classes, "commands": commands, "settings": settings}
