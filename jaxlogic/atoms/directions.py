"""Whether an atom is monotone, given the columns that the user declared rising or falling."""

from collections.abc import Mapping

from jaxlogic.atoms.atom import AND, FIXED, MISSING, NOT, OR, PRESENT, Atom
from jaxlogic.data.table import Column, Name

# Marks an atom that is not monotone, and so can support neither decision.
BOTH_WAYS = 2


def direction_of(atom: Atom, columns: Mapping[Name | None, Column]) -> int:
    """The way in which an atom's truth moves when its columns change to raise the prediction.

    Returns 1 if the atom can only turn true, -1 if it can only turn false, 0 if no column with a
    direction affects it, and otherwise `BOTH_WAYS`. With `income` rising, `income >= 50` gives 1
    and `income < 50` gives -1.
    """
    if atom.terms:
        signs = {direction_of(term, columns) for term in atom.terms} - {0}
        if not signs:
            return 0
        if len(signs) > 1 or BOTH_WAYS in signs or atom.op not in (AND, FIXED, OR, NOT):
            return BOTH_WAYS
        return signs.pop() * (-1 if atom.op == NOT else 1)
    column = columns.get(atom.column)
    op, value = atom.bound or (atom.op, atom.value)
    if (
        not column
        or not column.direction
        or op in (MISSING, PRESENT)
        or (op == "=" and value in column.special)
    ):
        return 0
    if column.kind == "boolean":
        return column.direction * (1 if value == (op == "=") else -1)
    return {">=": column.direction, "<": -column.direction}.get(op, BOTH_WAYS)
