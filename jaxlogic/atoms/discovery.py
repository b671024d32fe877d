"""Gathering a model's atoms: from the columns, from the user, and by joining them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlogic.atoms import compounds
from jaxlogic.atoms.atom import AND, CUSTOM, FIXED, Atom
from jaxlogic.atoms.comparisons import Comparer, find_comparisons
from jaxlogic.atoms.connectives import ARITIES
from jaxlogic.atoms.custom import Connective, CustomAtom
from jaxlogic.atoms.gain import as_columns, gain, strongest
from jaxlogic.atoms.parsing import parse_rule
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.atoms.words import find_words
from jaxlogic.config import Settings
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Table
from jaxlogic.errors import unknown_name


def find_atoms(
    schema: Schema,
    table: Table,
    targets: np.ndarray,
    labelled: np.ndarray,
    settings: Settings,
    min_support: int,
    code: Mapping[str, Any],
) -> AtomPool:
    """Finds the atoms of a training table. Only the `labelled` rows' targets guide the choice."""
    own = settings.atoms
    known = [AND, *ARITIES, *(name for name, item in code.items() if isinstance(item, Connective))]
    for name in own.connectives:
        if name not in known:
            raise unknown_name("connective", name, known)
    given = [
        Atom(CUSTOM, value=name) for name, item in code.items() if isinstance(item, CustomAtom)
    ]
    given += [atom for text in own.extra for atom in parse_rule(text, schema, code)]
    given += [Atom(FIXED, terms=parse_rule(text, schema, code)) for text in own.rules]
    if not own.discover:
        atoms = given
    else:
        atoms = _table_atoms(schema, table, targets, labelled, settings, min_support) + given
        for column in schema.texts:
            cells, values = table.columns[column], as_columns(targets)
            atoms += find_words(column, cells, values, labelled, settings.text, min_support)
    simple = AtomPool.of(atoms, code)
    guide = np.flatnonzero(labelled)[: compounds.ROWS]
    for name in dict.fromkeys(own.connectives):
        if name != AND:
            atoms += compounds.find_compounds(
                simple, table.take(guide), targets[guide], name, own.max_compounds, min_support
            )
    return AtomPool.of(atoms, code)


def _table_atoms(
    schema: Schema,
    table: Table,
    targets: np.ndarray,
    labelled: np.ndarray,
    settings: Settings,
    min_support: int,
) -> list[Atom]:
    own = settings.atoms
    finest = _bins(schema, targets[labelled]) if own.max_bins == "auto" else own.max_bins
    bins = finest if own.cuts == "supervised" else None
    found = {
        column.name: find_comparisons(
            column,
            table.columns[column.name],
            targets,
            labelled,
            bins,
            own.max_categories,
            min_support,
        )
        for column in schema.columns
        if column.kind != "text"
    }
    atoms = [atom for of_column in found.values() for atom in of_column]
    if len(atoms) <= own.max_table_atoms:
        return atoms
    guide = table.take(np.flatnonzero(labelled))
    gains = [
        gain(Comparer(of_column)(guide.columns[name]), targets[labelled])
        for name, of_column in found.items()
    ]
    return strongest(atoms, np.concatenate(gains), own.max_table_atoms)


def _bins(schema: Schema, targets: np.ndarray) -> int:
    """Finer cuts for more rows, for fewer columns, and for a numeric target."""
    finest = 64 if targets.dtype.kind == "f" else 32
    columns = sum(column.kind in ("number", "date") for column in schema.columns)
    by_rows, by_columns = len(targets) ** 0.5 * finest / 128, max(12, 10 * finest / max(columns, 1))
    return max(4, int(min(by_rows, by_columns, finest)))
