"""The words of one text that its rule rests on: where they stand, and the rule as it reads with them."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import (
    AT_LEAST,
    AT_MOST,
    CONTAINS,
    LACKS,
    TWICE,
    Atom,
    group_amount,
    quote_if_needed,
    quoted,
)
from jaxlogic.atoms.english import plain_occurrences
from jaxlogic.data.table import Name
from jaxlogic.data.tokens import WordRules, phrase_tokens, tokenise
from jaxlogic.errors import printable
from jaxlogic.rules.fitted import Fitted

Span = dict[str, Any]  # `column`, `value`, `start` and `end`, as docs/records.md has them.
Words = Collection[tuple[Name | None, str]]  # Words and phrases, each with its column.


@functools.lru_cache(1024)
def _by_first_token(phrases: tuple[str, ...]) -> Mapping[str, list[str]]:
    found = defaultdict(list)
    for phrase in phrases:
        found[phrase_tokens(phrase)[0]].append(phrase)
    return dict(found)


def outcome_names(fitted: Fitted) -> list[str]:
    """The outcomes of `Associations`, as they are printed."""
    return [*map(str, fitted.target.classes)] or ["a lower value", "a higher value"]


def group_outcomes(fitted: Fitted) -> dict[str, str]:
    """The outcome that each word group argues for, by its name."""
    names, groups = outcome_names(fitted), enumerate(fitted.pool.atoms)
    return {
        str(atom.name): names[fitted.associations.outcomes[at]] for at, atom in groups if atom.words
    }


def citable_words(fitted: Fitted, truth: np.ndarray) -> np.ndarray:
    """The `Words` of each row whose atoms are true in its packed truths, as an array of objects."""
    pool = fitted.pool
    is_word = pool.per_atom([atom.op == CONTAINS for atom in pool])
    holds, words = bits.to_sparse(truth & np.packbits(is_word, bitorder="little")), []
    for atoms in np.split(holds.indices, holds.indptr[1:])[:-1]:
        words.append(frozenset((pool[at].column, pool[at].value) for at in atoms.tolist()))
    return np.array(words, object)


@dataclass(frozen=True)
class TextReader:
    """Finds a rule's words in texts, as one model does.

    Attributes:
        negations: A word is not cited where it follows one of these.
        word_rules: As for `tokenise`.
        outcomes: As from `group_outcomes`.
    """

    negations: frozenset[str]
    word_rules: WordRules
    outcomes: Mapping[str, str]

    @classmethod
    def of(cls, fitted: Fitted) -> "TextReader":
        """The reader of a fitted model."""
        pool = fitted.pool
        negations = frozenset() if fitted.is_list else pool.negations
        return cls(
            negations, pool.schema.word_rules, group_outcomes(fitted) if pool.schema.texts else {}
        )

    def spans(
        self, atoms: Iterable[Atom], texts: Mapping[Name, str], among: Words | None = None
    ) -> list[Span]:
        """Each occurrence of the words that a rule needs, or only of those that are `among` some."""
        spans: list[Span] = []
        leaves = [a for atom in atoms for a in atom.leaves() if a.op in (CONTAINS, TWICE, AT_LEAST)]
        for column, text in texts.items():
            tables = [_by_first_token(leaf.phrases) for leaf in leaves if leaf.column == column]
            tokens = dict.fromkeys(tokenise(text, self.word_rules) if tables else ())
            begun = (
                value for table in tables for token in tokens for value in table.get(token, ())
            )
            values = [v for v in dict.fromkeys(begun) if among is None or (column, v) in among]
            if values:
                phrases = [*map(phrase_tokens, values)]
                spans += [
                    {"column": column, "value": values[at], "start": start, "end": end}
                    for at, start, end in plain_occurrences(
                        text, phrases, self.negations, self.word_rules
                    )
                ]
        return spans

    def tolerated(self, group: Atom, texts: Mapping[Name, str]) -> list[Span]:
        """Each occurrence of the members of a group of which a text may have at most a few."""
        return replace(self, negations=frozenset()).spans([replace(group, op=AT_LEAST)], texts)

    def _group_with_words(self, group: Atom, texts: Mapping[Name, str], spans: list[Span]) -> str:
        if group.op == AT_MOST:
            spans = self.tolerated(group, texts)
        own = (
            s["value"] for s in spans if s["column"] == group.column and s["value"] in group.words
        )
        words, column = ", ".join(map(quoted, dict.fromkeys(own))), quote_if_needed(group.column)
        outcome = self.outcomes.get(str(group.name))
        argues = "" if outcome is None else f"which argues for {printable(outcome)}"
        if group.op == AT_LEAST:
            return (
                f"{column} has {words} ({', '.join(filter(None, [group_amount(group), argues]))})"
            )
        notes = "; ".join(filter(None, [argues, words and f"here {words}"]))
        return f"{column} has {group_amount(group)}" + f" ({notes})" * bool(notes)

    def rule_with_words(
        self, atoms: Sequence[Atom], rule: str, texts: Mapping[Name, str], spans: list[Span]
    ) -> str:
        """A rule's text for one row: first the words that it has, and last what it lacks."""
        if not any(atom.words or atom.op == LACKS for atom in atoms):
            return rule
        return " AND ".join(
            self._group_with_words(atom, texts, spans) if atom.words else str(atom)
            for atom in sorted(atoms, key=lambda atom: atom.op in (AT_MOST, LACKS))
        )
