"""What an atom is, and how atoms are found, printed and evaluated. Nothing here imports JAX."""

from jaxlogic.atoms.atom import Atom
from jaxlogic.atoms.discovery import find_atoms
from jaxlogic.atoms.pool import AtomPool

__all__ = ["Atom", "AtomPool", "find_atoms"]
