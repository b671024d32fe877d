"""Checking that a word matters in one text, by taking it out and running the backbone again."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import AT_LEAST, CONTAINS, TWICE, Atom
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.data.table import Name, Table
from jaxlogic.data.tokens import without_each
from jaxlogic.errors import quietly

if TYPE_CHECKING:
    from jaxlogic.rules.fitted import Fitted

# A word matters if taking it out moves the log-odds of the decision, or the standardised prediction, by
# the first value, and by the second as a share of what the text's strongest word does.
_LEAST_CHANGE, _LEAST_SHARE = 0.05, 0.2
_ROWS_AT_ONCE = 1024
_SMALLEST_PROBABILITY = 1e-30


def words_under(pool: AtomPool) -> sparse.csr_array:
    """`[words, atoms]`: 1 where an atom needs the word of a `contains` atom, or any few of several."""
    pairs = {
        (place, at)
        for at, atom in enumerate(pool)
        for leaf in atom.leaves()
        if leaf.op in (CONTAINS, TWICE, AT_LEAST)
        for phrase in leaf.phrases
        if (place := pool.places.get(Atom(CONTAINS, leaf.column, phrase)))
    }
    places = tuple(np.array(sorted(pairs), int).reshape(-1, 2).T)
    return sparse.csr_array((np.ones(len(pairs), np.int32), places), (pool.width, pool.width))


def _strength(beliefs: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """How strongly each belief favours its outcome: as log-odds, or as a standardised number."""
    if beliefs.shape[1] == 1:
        return beliefs[:, 0] * (2 * outcomes - 1)
    is_own = np.arange(beliefs.shape[1]) == outcomes[:, None]
    own, others = ((beliefs * part).sum(axis=1) for part in (is_own, ~is_own))
    return np.log(own.clip(_SMALLEST_PROBABILITY) / others.clip(_SMALLEST_PROBABILITY))


@dataclass(frozen=True)
class WordCheck:
    """Keeps the words that do not matter in a text out of its rule."""

    fitted: "Fitted"

    @cached_property
    def _words_under(self) -> sparse.csr_array:
        return words_under(self.fitted.pool)

    @cached_property
    def _needed(self) -> np.ndarray:
        pool = self.fitted.pool
        return pool.per_atom([atom.value if atom.op == AT_LEAST else 1 for atom in pool], np.int32)

    @cached_property
    def _is_member(self) -> np.ndarray:
        """Marks the words that are in a group."""
        return self._words_under @ self.fitted.pool.where(lambda atom: atom.op == AT_LEAST) > 0

    @cached_property
    def _priority(self) -> np.ndarray:
        """For each word that a rule could cite, a number that is lower if it is checked sooner."""
        fitted, associations = self.fitted, self.fitted.associations
        could_be_cited = fitted.usable_atoms & (associations.supports >= fitted.tuning.min_support)
        costs = fitted.relevance.word_costs.min(axis=1) - self._is_member
        return np.where(self._words_under @ could_be_cited > 0, costs, np.inf)

    def _candidates(self, truth: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row and the atom of each row's first words `among` some atoms, in the order of the rows."""
        wanted = np.packbits(among & np.isfinite(self._priority), bitorder="little")
        rows, atoms = bits.to_sparse(truth & wanted).nonzero()
        order = np.lexsort((atoms, self._priority[atoms], rows))
        rows, atoms = rows[order], atoms[order]
        kept = (
            np.arange(len(rows)) - np.searchsorted(rows, rows)
            < self.fitted.settings.text.checked_words
        )
        return rows[kept], atoms[kept]

    def _without(self, table: Table, removals: Sequence[tuple[int, Sequence[int]]]) -> Table:
        """For each row and some of its words' atoms, a copy of that row without those words."""
        pool, variants = self.fitted.pool, defaultdict[Name, list[str]](list)
        for row, own in itertools.groupby(removals, key=operator.itemgetter(0)):
            removed = [atoms for _, atoms in own]
            for name in pool.schema.texts:
                sets = [
                    [pool[a].value for a in atoms if pool[a].column == name] for atoms in removed
                ]
                variants[name] += without_each(
                    table.columns[name].values[row], sets, pool.schema.word_rules
                )
        return table.take(np.array([row for row, _ in removals])).with_texts(variants)

    def _believe(self, table: Table, truth: np.ndarray) -> np.ndarray:
        with quietly():  # The rows themselves get any warning, such as that a text was cut.
            return self.fitted.believe(table, truth).beliefs.astype(np.float64)

    def _falls(
        self,
        table: Table,
        truth: np.ndarray,
        beliefs: np.ndarray,
        rows: np.ndarray,
        atoms: np.ndarray,
    ) -> np.ndarray:
        """How much weaker the belief in its row's outcome is without each word.

        In "a moving and intelligent film", either word can go as long as the other stays. So the members of
        groups that argue for the outcome are also taken out together, and share any further fall equally.
        """
        if not len(rows):
            return np.zeros(0)
        outcomes = self.fitted.sides(beliefs)
        is_ally = self._is_member[atoms] & (
            self.fitted.associations.outcomes[atoms] == outcomes[rows]
        )
        allies = np.bincount(rows, is_ally, len(truth))
        removals = [(row, [atom]) for row, atom in zip(rows.tolist(), atoms.tolist(), strict=True)]
        removals += [
            (row, atoms[is_ally & (rows == row)].tolist()) for row in np.flatnonzero(allies > 1)
        ]
        edited = np.array([row for row, _ in removals])
        order = np.argsort(edited, kind="stable")  # Each text is then tokenised only once.
        changed = self._believe(
            self._without(table, [removals[at] for at in order]), truth[edited[order]]
        )
        falls = _strength(beliefs, outcomes)[edited] - _strength(
            changed[order.argsort()], outcomes[edited]
        )
        alone, together = falls[: len(rows)], np.zeros(len(truth))
        together[allies > 1] = falls[len(rows) :]
        further = (together - np.bincount(rows, alone * is_ally, len(truth))).clip(0) * (allies > 1)
        return alone + is_ally * (further / allies.clip(1))[rows]

    def _mattering(self, table: Table, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row and the atom of each word that matters."""
        beliefs, associations = self._believe(table, truth), self.fitted.associations
        rows, atoms = self._candidates(truth, associations.is_telling)
        falls = self._falls(table, truth, beliefs, rows, atoms)
        supports = associations.outcomes[atoms] == self.fitted.sides(beliefs)[rows]
        strongest = np.zeros(len(truth))
        np.maximum.at(strongest, rows[supports], falls[supports])
        # A word counts only if it pushes the way that it does on the training rows, as a reader of the
        # rule will assume.
        pushes = np.where(supports, falls, -falls)
        matters = pushes > np.maximum(_LEAST_CHANGE, _LEAST_SHARE * strongest[rows])
        # Where no telling word is a reason, the rule may need others to state the right decision at all.
        has_no_reason = strongest <= _LEAST_CHANGE
        more_rows, more_atoms = self._candidates(
            truth * has_no_reason[:, None], ~associations.is_telling
        )
        moves = np.abs(self._falls(table, truth, beliefs, more_rows, more_atoms)) > _LEAST_CHANGE
        return np.append(rows[matters], more_rows[moves]), np.append(
            atoms[matters], more_atoms[moves]
        )

    def _check(self, table: Table, truth: np.ndarray) -> np.ndarray:
        holds, places = bits.to_sparse(truth).astype(np.int32), self._mattering(table, truth)
        passed = sparse.csr_array((np.ones(len(places[0]), np.int32), places), holds.shape)
        needed = holds.multiply(holds @ self._words_under).tocoo()
        needed.data = np.minimum(needed.data, self._needed[needed.col])
        is_idle = (needed.tocsr() > passed @ self._words_under).toarray()
        return truth & ~np.packbits(is_idle, axis=1, bitorder="little")

    def __call__(self, table: Table, truth: np.ndarray) -> np.ndarray:
        """Some rows' packed truths, less the atoms that need a word that does not matter in that row."""
        blocks = (slice(at, at + _ROWS_AT_ONCE) for at in range(0, len(table), _ROWS_AT_ONCE))
        return np.concatenate([truth[:0], *(self._check(table.take(b), truth[b]) for b in blocks)])
