"""Gives a public class its public name, under which pickles then look for it."""

from typing import TypeVar

Class = TypeVar("Class", bound=type)


def public(kind: Class) -> Class:
    """Marks a class as `jaxlogic.NAME`, so that moving its source breaks no pickle."""
    kind.__module__ = "jaxlogic"
    return kind
