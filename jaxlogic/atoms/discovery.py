"""Gathering a model's atoms: from the columns, from the user, and by joining them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from jaxlogic.atoms.atom import AND, ARITIES, CUSTOM, FIXED, Atom
from jaxlogic.atoms.compounds import COMPOUND_ROWS, find_compounds
from jaxlogic.atoms.custom import Connective, CustomAtom, read_given_atoms
from jaxlogic.atoms.english import negation_words
from jaxlogic.atoms.guide import Guide
from jaxlogic.atoms.interactions import isolated_rows
from jaxlogic.atoms.parsing import parse_rule
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.atoms.table_atoms import TableAtoms, coded_columns
from jaxlogic.atoms.word_groups import own_group_atoms, read_groups
from jaxlogic.atoms.words import find_words
from jaxlogic.config.changes import flatten, make_settings
from jaxlogic.config.settings import Settings
from jaxlogic.data.frames import ColumnLike, InMemory, TableLike, as_frame, text_names
from jaxlogic.data.inputs import inputs_part
from jaxlogic.data.kinds import Declared, left_out_notes
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import FEWEST_TO_NAME, Column, Label, Name
from jaxlogic.data.targets import Task
from jaxlogic.data.tokens import tokenise
from jaxlogic.data.training_set import TrainingSet, prepare_rows, read_labelled
from jaxlogic.errors import InputError, unknown_name, warn_all

_FEWEST_ISOLATED = 5
# The minimum support for a rare class is this share of the rows that its rule isolates. It is
# below 1 because calibration counts without the validation rows.
_RARE_SUPPORT_SHARE = 0.7


def find_atoms(
    X: TableLike,
    y: ColumnLike,
    *,
    text_columns: Sequence[Name] | Name | None = None,
    task: Task | None = None,
    settings: Mapping[str, object] | None = None,
    atoms: Sequence[str | CustomAtom] | None = None,
    connectives: Sequence[str | Connective] | None = None,
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
) -> AtomPool:
    """Finds the atoms that a model with these settings would find in these rows.

    Args:
        X: A pandas, Polars or Arrow table as it comes, a 2D array, or a list of texts.
        y: One target for each row. The validation rows' targets are not used to choose cuts.
        text_columns: The columns of free text. Undeclared ones are detected, with a warning.
        task: `"classification"` or `"regression"`. By default, fractions in `y` mean regression.
        settings: By name, such as `{"atoms.max_bins": 8, "min_support": 50}`.
        atoms: Further atoms, as for a model: each as text or as a `CustomAtom`.
        connectives: As for a model: any of `"OR"`, `"NOT"`, `"BEFORE"` and your own `Connective`.
        sample_weight: As for a model's `fit`.
        groups: As for a model's `fit`.

    >>> atoms = find_atoms([["red"], ["blue"]] * 10, ["stop", "go"] * 10)
    >>> atoms.text([1, 0]), atoms.truth([["red"]]).tolist()
    ('x0 = blue', [[True, False, True]])
    """
    given = read_given_atoms(atoms, connectives)
    resolved = make_settings(flatten(settings or {}) | given.settings)
    frame, named = as_frame(X)
    texts = text_names(X, named, text_columns)
    rows = read_labelled(
        InMemory(frame, inputs_part(X)), y, sample_weight, groups, owner="find_atoms"
    )
    data = prepare_rows(
        rows, resolved, owner="find_atoms", task=task, columns=Declared(named, texts)
    )
    warn_all(left_out_notes(data.schema.left_out))
    pool = discover_atoms(data, resolved, given.code)
    return replace(pool, given_settings=tuple(given.settings.items()))


def _rare_class_supports(data: TrainingSet, usual: int, length: int) -> Iterator[int]:
    """The lower minimum support that each rare class needs, if one rule can isolate its rows."""
    targets, fewest = data.targets[data.sample], _FEWEST_ISOLATED * data.design.effect
    sizes = np.bincount(targets) if data.target.classes else np.zeros(0)
    rare = np.flatnonzero((fewest <= sizes) & (sizes < 2 * usual) & (sizes < len(targets) / 20))[:8]
    columns = coded_columns(data) if len(rare) else []
    for label in rare if columns else ():
        if (rows := isolated_rows(columns, targets == label, length)) >= fewest:
            yield int(max(_RARE_SUPPORT_SHARE * rows, fewest))


def find_min_support(data: TrainingSet, settings: Settings) -> int:
    """The fewest rows under a rule."""
    rows = len(data.sampled)
    if settings.min_support == "auto":
        support = (rows / data.design.effect) ** 0.5 / 2
        if data.schema.texts:  # In a small corpus, even the informative words occur in few texts.
            texts = (data.sampled.columns[n].values[:: 1 + rows // 500] for n in data.schema.texts)
            words = sum(np.mean([len(tokenise(text)) for text in column]) for column in texts)
            support = min(support, max(rows * words / 25_000, 5))
        usual = int(np.clip(round(support), 1, 30) * data.design.effect)
        return min([usual, *_rare_class_supports(data, usual, settings.max_length)])
    if settings.min_support > rows:
        raise InputError(
            f"min_support is {settings.min_support:,}, but rules are chosen on {rows:,} rows. "
            "Lower it, or leave it at 'auto'."
        )
    return settings.min_support


def cited_negations(schema: Schema, settings: Settings) -> frozenset[str]:
    """The negation words. A rule does not cite a word that follows one of them."""
    return negation_words(settings.text.negations) if schema.texts else frozenset()


def _with_categories(schema: Schema, more: Mapping[Name, Sequence[Label]]) -> Schema:
    """The schema with further categories, after the common ones."""

    def widened(column: Column) -> Column:
        if column.kind != "category" or column.ordered:
            return column
        labels = dict.fromkeys([*column.categories, *more.get(column.name, ())])
        return replace(column, categories=tuple(labels))

    return replace(schema, columns=tuple(map(widened, schema.columns)))


def _named_values(atoms: Sequence[Atom]) -> dict[Name, list[Label]]:
    """The values that the user's own atoms test, by column. A model may keep these, however rare."""
    named: dict[Name, list[Label]] = defaultdict(list)
    for leaf in (leaf for atom in atoms for leaf in atom.leaves()):
        if leaf.column is not None and leaf.value is not None:
            named[leaf.column] += leaf.value if isinstance(leaf.value, tuple) else [leaf.value]
    return named


def discover_atoms(
    data: TrainingSet, settings: Settings, code: Mapping[str, CustomAtom | Connective]
) -> AtomPool:
    """Finds atoms on the sample, and adds the user's own. No validation row's target chooses a cut."""
    schema = data.schema
    table = data.sampled
    min_support = find_min_support(data, settings)
    guide, labelled = Guide.of(data, min_support), ~data.held[data.sample]
    atom_settings = settings.atoms
    known = [AND, *ARITIES, *(name for name, item in code.items() if isinstance(item, Connective))]
    for name in atom_settings.connectives:
        if name not in known:
            raise unknown_name("connective", name, known)
    given = [
        Atom(CUSTOM, value=name) for name, item in code.items() if isinstance(item, CustomAtom)
    ]
    groups = read_groups(settings.text.word_groups)
    given += own_group_atoms(schema.texts, groups)
    whole = _with_categories(schema, {name: own.labels for name, own in table.columns.items()})
    given += [
        atom for text in atom_settings.extra for atom in parse_rule(text, whole, code, groups)
    ]
    given += [
        Atom(FIXED, terms=parse_rule(text, whole, code, groups)) for text in atom_settings.rules
    ]
    schema = _with_categories(schema, _named_values(given))

    atoms, openers = given, []
    if atom_settings.discover:
        is_round = (
            bool(settings.max_rules) if atom_settings.round == "auto" else atom_settings.round
        )
        search = TableAtoms(data, atom_settings, guide, is_round)
        atoms, openers = search.atoms() + given, search.openers()
        fewest_texts = max(min_support, FEWEST_TO_NAME)
        for column in schema.texts:
            cells, values = table.columns[column], guide.scores
            atoms += find_words(column, cells, values, labelled, settings.text, fewest_texts)
    simple = AtomPool.of(atoms, schema, code)
    some = guide.rows[:COMPOUND_ROWS]
    for name in dict.fromkeys(atom_settings.connectives):
        if name != AND:
            atoms += find_compounds(
                simple,
                table.take(some),
                guide.scores[some],
                name,
                atom_settings.max_compounds,
                min_support,
            )
    pool = AtomPool.of(atoms, schema, code)
    places = (tuple(pool.places.get(atom, 0) for atom in (*pair, *pair)[:2]) for pair in openers)
    return replace(
        pool,
        openers=tuple(places),
        negations=cited_negations(schema, settings),
    )
