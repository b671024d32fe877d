"""The atoms and connectives that a user passes to a model or to `find_atoms`."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from jaxlogic.atoms.atom import AND
from jaxlogic.atoms.connectives import ARITIES
from jaxlogic.atoms.custom import Connective, CustomAtom
from jaxlogic.errors import InputError

NOT_WRAPPED = "Wrap your own code in a CustomAtom, Connective or CustomBackbone, which names it."


class GivenAtoms(NamedTuple):
    """The arguments `atoms` and `connectives`, split into settings and code.

    Attributes:
        settings: The atoms that were written as text, and the names of all connectives.
        code: The custom atoms and connectives, by name.
    """

    settings: dict[str, list[object]]
    code: Mapping[str, CustomAtom | Connective]


def as_list(given: object) -> list[object]:
    """An argument that may be one item, several or None, as a list."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def read_given_atoms(atoms: object, connectives: object) -> GivenAtoms:
    """Checks the two arguments."""
    atom_list, connective_list = as_list(atoms), as_list(connectives)
    if any(map(callable, atom_list + connective_list)):
        raise InputError(NOT_WRAPPED)
    custom: list[CustomAtom | Connective] = [a for a in atom_list if isinstance(a, CustomAtom)]
    custom += [item for item in connective_list if isinstance(item, Connective)]
    code = {}
    for item in custom:
        if item.name in code or item.name in (AND, *ARITIES):
            raise InputError(
                f"The name {item.name!r} is taken. Give each atom and connective its own."
            )
        code[item.name] = item
    settings = {
        "atoms.extra": [item for item in atom_list if not isinstance(item, CustomAtom)],
        "atoms.connectives": [getattr(item, "name", item) for item in connective_list],
    }
    return GivenAtoms({name: items for name, items in settings.items() if items}, code)
