"""The changes that `steer` makes to a fitted model, and their effect on inputs and atoms."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxlogic.atoms.atom import CUSTOM, GROUP_OPS, WORD_OPS, Atom
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Cells, Name, Table
from jaxlogic.data.tokens import delete_phrases, phrase_tokens
from jaxlogic.rules.beliefs import BeliefMap

_CONSTANTS: dict[str, object] = {"text": "", "date": pd.Timestamp(0), "boolean": False}


@dataclass(frozen=True)
class Steering:
    """Changes made after training. The fitted weights and rows stay as they are.

    Attributes:
        columns: Banned columns.
        words: Banned words and phrases.
        hidden: Names of what rules may not use, though the backbone still reads it.
        discouraged: Names, each with the cost of using it.
        struck: Rules that a book may not give, each as its `rule_key`.
        whole_groups: The atoms of the word groups that have lost a banned word, as they were, each with
            its position.
        beliefs: The backbone's beliefs after the bans, for each slot of the index; None if there is
            no ban or they could not be recomputed.
        belief_map: What calibrates the beliefs after the bans, in place of the model's own map.
        checked_truth: What takes the place of the index's `checked_truth`, since a ban changes which
            of the other words matter.
        is_erased: Whether the stored rows have lost the banned columns, as they do in a saved model.
    """

    columns: tuple[Name, ...] = ()
    words: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    discouraged: tuple[tuple[str, float], ...] = ()
    struck: tuple[tuple[int, ...], ...] = ()
    whole_groups: tuple[tuple[int, Atom], ...] = ()
    beliefs: np.ndarray | None = None
    belief_map: BeliefMap | None = None
    checked_truth: np.ndarray | None = None
    is_erased: bool = False

    @property
    def bans(self) -> tuple[Name, ...]:
        """All that is banned."""
        return self.columns + self.words

    @property
    def lacks_beliefs(self) -> bool:
        """Whether a ban has outdated the training rows' beliefs."""
        return bool(self.bans) and self.belief_map is None

    def banned_atoms(self, pool: AtomPool) -> np.ndarray:
        """Marks the atoms whose truth a banned column or word could change."""
        tokens = {token for phrase in self.words for token in phrase_tokens(phrase)}
        touched = {*self.columns, *(pool.schema.texts if self.words else ())}

        def changes(atom: Atom) -> bool:
            if atom.op == CUSTOM:
                reads = pool.code[atom.value].columns
                return reads is None or not touched.isdisjoint(reads)
            if atom.op in WORD_OPS and self.words:
                # A banned word between the words of a phrase decides whether the phrase holds.
                first, *more = phrase_tokens(atom.value)
                return bool(more) or first in tokens or atom.column in self.columns
            return atom.column in self.columns or (atom.op in GROUP_OPS and not atom.words)

        return pool.where(changes) if self.bans else np.zeros(pool.width, bool)

    def clean(self, table: Table, schema: Schema) -> Table:
        """The rows with the banned columns constant, and the banned words deleted."""
        if not self.bans:
            return table
        phrases = [phrase_tokens(phrase) for phrase in self.words]
        texts = {
            name: [
                delete_phrases(text, phrases, schema.word_rules)
                for text in table.columns[name].values
            ]
            for name in (schema.texts if phrases else ())
        }
        cleaned = table.with_texts(texts)
        columns, frame = dict(cleaned.columns), cleaned.frame
        for name in self.columns:
            frame[name] = 0
        for column in schema.columns:
            if column.name in self.columns:
                values = columns[column.name].values
                blank = np.full_like(values, "") if column.kind == "text" else np.zeros_like(values)
                columns[column.name] = Cells(blank, np.ones(len(table), bool))
                frame[column.name] = (*column.categories, _CONSTANTS.get(column.kind, 0))[0]
        return Table(columns, frame, table.inputs)
