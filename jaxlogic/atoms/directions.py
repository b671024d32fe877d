"""Which way an atom points, given the directions of the columns."""

from collections.abc import Mapping

from jaxlogic.atoms.atom import AND, FIXED, MISSING, NOT, OR, PRESENT, Atom
from jaxlogic.data.table import Column, Name

BOTH_WAYS = 2  # Such an atom is wrong for either decision.


def direction_of(atom: Atom, columns: Mapping[Name | None, Column]) -> int:
    """1 if a change that should raise the prediction can only make the atom true; -1 if only false.

    It is 0 for an atom that no column with a direction bears on, and otherwise `BOTH_WAYS`.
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
