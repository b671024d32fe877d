"""Atoms and connectives that users write themselves, and the arguments in which they pass them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxlogic.atoms.atom import AND, ARITIES
from jaxlogic.data.table import Name
from jaxlogic.errors import InputError, public


def _truths(result: ArrayLike, rows: int, name: str) -> np.ndarray:
    truths = np.asarray(result)
    if truths.shape != (rows,) or truths.dtype != bool:
        raise InputError(
            f"{name!r} must return one Boolean for each of the {rows:,} rows, but returned "
            f"{truths.dtype} values of shape {truths.shape}. End it in a comparison, and decide "
            "what a missing value gives."
        )
    return truths


@public
@dataclass(frozen=True)
class CustomAtom:
    """A test of your own.

    Attributes:
        name: How rules print it, and how a saved model asks for it.
        holds: Maps a DataFrame of inputs to one Boolean for each row. A row's answer must not
            depend on the other rows. An array arrives with the columns `x0`, `x1` and so on.
        columns: The columns that it reads. Without them, any `ban` also removes this atom.
    """

    name: str
    holds: Callable[[pd.DataFrame], ArrayLike]
    columns: Sequence[Name] | None = None

    def evaluate(self, frame: pd.DataFrame) -> np.ndarray:
        """The checked truths."""
        return _truths(self.holds(frame), len(frame), self.name)


@public
@dataclass(frozen=True)
class Connective:
    """A way to join atoms, such as `Connective("XOR", numpy.logical_xor)`.

    Attributes:
        name: How rules print it, and how a saved model asks for it.
        holds: Maps each term's Boolean array to the compound's, element by element.
        arity: The number of terms, 1 or 2.
    """

    name: str
    holds: Callable[..., ArrayLike]
    arity: int = 2

    def __post_init__(self) -> None:
        if self.arity not in (1, 2) or not (self.name.isidentifier() and self.name.isupper()):
            raise InputError(
                f"The connective {self.name!r} needs a one-word name in capitals, and an arity of "
                "1 or 2."
            )

    def evaluate(self, terms: Sequence[np.ndarray]) -> np.ndarray:
        """The checked truths."""
        return _truths(self.holds(*terms), len(terms[0]), self.name)


NOT_WRAPPED = (
    "Wrap your own code in a CustomAtom, Connective, CustomBackbone or TrainedBackbone, which "
    "names it."
)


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
