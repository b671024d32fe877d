"""A rule's columns as reasons for a customer: ranked by what each adds, and in the user's words.

A list also gives a row reasons by what it lacks. With directions, every condition of a list argues for the
later class. A row that gets the other decision gets it because it missed the rules above its own, and not
for anything in its own rule.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypedDict

import numpy as np

from jaxlogic.atoms import atom as ops
from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import WORD_OPS, Atom, rule_text
from jaxlogic.atoms.parsing import interpret
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.data.table import Name, Table, plain
from jaxlogic.errors import InputError
from jaxlogic.explain.book_tables import book_of
from jaxlogic.explain.counted import CountedRule
from jaxlogic.rules.counter import distinct_rules
from jaxlogic.rules.fitted import Choices, Fitted

Phrase = str | Mapping[str, str]
_SIDES = {frozenset([">="]): "high", frozenset(["<"]): "low"}
_MOST_FOR_SHAPLEY = 5

_PAIRS = [
    (">=", "<"),
    ("=", "!="),
    (ops.IN, ops.NOT_IN),
    (ops.MISSING, ops.PRESENT),
    (ops.CONTAINS, ops.LACKS),
]

_OPPOSITES = dict([*_PAIRS, *(pair[::-1] for pair in _PAIRS)])


class Reason(TypedDict):
    """One of the `reasons` of an explanation. It is a plain dictionary."""

    column: Name | None
    condition: str
    text: str
    weight: float


@dataclass(frozen=True)
class Advice:
    """The user's options for the `reasons` and `change` details of an explanation.

    Attributes:
        phrases: The words for a column, or for an atom by its text.
        fixed: The columns that no change may touch.
    """

    phrases: Mapping[Name, Phrase] = field(default_factory=dict)
    fixed: frozenset[Name] = frozenset()

    @classmethod
    def of(
        cls, pool: AtomPool, phrases: Mapping[Name, Phrase] | None, fixed: Iterable[Name] | Name
    ) -> "Advice":
        """Checks the user's names and words."""
        if not isinstance(phrases or {}, Mapping):
            raise InputError(
                "phrases must map each column to its words, as in {'age': 'Your age'}."
            )
        known = {}
        for name, phrase in (phrases or {}).items():
            sides = phrase if isinstance(phrase, Mapping) else {"other": phrase}
            if not (
                {*sides} <= {"high", "low", "other"}
                and all(isinstance(s, str) for s in sides.values())
            ):
                raise InputError(
                    f"The phrase for {name!r} must be text, or texts under 'high', 'low' and 'other'."
                )
            known[interpret(name, pool).name] = phrase
        names = [fixed] if isinstance(fixed, Name) else fixed
        return cls(
            known, frozenset(pool.schema.column(name, "fixed column").name for name in names)
        )

    def words(self, atoms: Sequence[Atom]) -> str | None:
        """The user's phrase for one reason's atoms, if there is one."""
        side = _SIDES.get(frozenset((a.bound or (a.op,))[0] for a in atoms), "other")
        first = atoms[0]
        names: list[Name | None] = [str(first)] if len(atoms) == 1 else []
        names.append(first.value if first.op in WORD_OPS else first.name or first.column)
        known = (name for name in names if name is not None and name in self.phrases)
        phrase = next((self.phrases[name] for name in known), None)
        return phrase.get(side, phrase.get("other")) if isinstance(phrase, Mapping) else phrase


def reason_of(atoms: Sequence[Atom], weight: float, advice: Advice) -> Reason:
    """One reason, from the atoms of one column."""
    return {
        "column": atoms[0].column,
        "condition": rule_text(atoms),
        "text": advice.words(atoms) or rule_text(replace(a, excepted=()) for a in atoms),
        "weight": weight,
    }


def part_rules(
    pool: AtomPool, rules: np.ndarray, parts: Sequence[Sequence[Iterable[Atom]]]
) -> np.ndarray:
    """Turns subsets of each rule's atoms into padded rules.

    In a list, each subset keeps its rule's reach atom, so it is counted on the rows that reach that
    rule.
    """
    lines = [
        [*map(pool.places.__getitem__, atoms), *rule[rule >= pool.width]]
        for rule, subsets in zip(rules, parts, strict=True)
        for atoms in subsets
    ]
    padded = np.zeros((len(lines), max([rules.shape[1], *map(len, lines)])), np.int32)
    for line, atoms in zip(padded, lines, strict=True):
        line[: len(atoms)] = atoms
    return padded


def _groups(atoms: Sequence[Atom], texts: Sequence[Name]) -> list[list[Atom]]:
    """The atoms of each column; but each word, and each compound, is a reason of its own."""
    groups: dict[Atom | Name | None, list[Atom]] = {}
    for atom in atoms:
        groups.setdefault(atom if atom.column in (None, *texts) else atom.column, []).append(atom)
    return list(groups.values())


def _coalitions(players: int) -> tuple[np.ndarray, np.ndarray]:
    """`[coalitions, players]` members, and the weights that turn their worths into Shapley values.

    With too many players, each gets what the rule loses without it.
    """
    if players > _MOST_FOR_SHAPLEY:
        return np.vstack([np.ones(players, bool), ~np.eye(players, dtype=bool)]), np.vstack(
            [np.ones(players), -np.eye(players)]
        )
    members = np.array(list(itertools.product([False, True], repeat=players)), bool)
    by_others = [1 / (players * math.comb(players - 1, n)) for n in range(players)]
    return members, np.where(members, 1, -1) * np.take(
        by_others, members.sum(axis=1)[:, None] - members
    )


def rank_reasons(
    fitted: Fitted, rules: np.ndarray, records: list[CountedRule], advice: Advice
) -> list[list[Reason]]:
    """Each rule's reasons, with their Shapley values for its prediction, the largest first."""
    pool = fitted.pool
    groups = [_groups(record.atoms, pool.schema.texts) for record in records]
    games = {players: _coalitions(players) for players in {*map(len, groups)}}
    parts = [
        [
            itertools.chain(*itertools.compress(rule_groups, kept))
            for kept in games[len(rule_groups)][0].tolist()
        ]
        for rule_groups in groups
    ]
    distinct, places = distinct_rules(part_rules(pool, rules, parts))
    worths = np.split(
        fitted.stated(distinct)[places], np.cumsum([*map(len, parts)], dtype=int)[:-1]
    )
    ranked = []
    for record, rule_groups, worth in zip(records, groups, worths, strict=False):
        if fitted.target.classes:
            worth = worth[:, fitted.target.classes.index(record.prediction)]
        else:
            worth = worth[:, 0] * (1 if record.prediction >= fitted.mean_target else -1)
        weights = (worth @ games[len(rule_groups)][1]).tolist()
        reasons = [reason_of(*pair, advice) for pair in zip(rule_groups, weights, strict=True)]
        ranked.append(sorted(reasons, key=lambda reason: -reason["weight"]))
    return ranked


def why_false(atom: Atom, table: Table, row: int) -> Atom:
    """A condition that is true of a row, and is the cause of its failing this one."""
    if atom.column is not None and atom.op not in (ops.MISSING, *ops.TEXT_OPS):
        cells = table.columns[atom.column]
        if cells.missing[row]:
            return Atom(ops.MISSING, atom.column)
        if atom.excepted and cells.values[row] in atom.excepted:
            return Atom("=", atom.column, plain(cells.values[row]))
    if atom.op in _OPPOSITES:
        bound = atom.bound and (_OPPOSITES[atom.bound[0]], atom.bound[1])
        return replace(atom, op=_OPPOSITES[atom.op], bound=bound)
    if atom.op == ops.AT_LEAST:
        return replace(atom, op=ops.AT_MOST, value=atom.value - 1)
    return atom.terms[0] if atom.op == ops.NOT else Atom(ops.NOT, terms=(atom,))


def with_missed_rules(
    fitted: Fitted, table: Table, choices: Choices, own: list[list[Reason]], advice: Advice
) -> Iterator[list[Reason]]:
    """Each row's reasons: those of its `own` rule and of the rules it missed that argue for its prediction.

    A missed rule weighs as much as it would have weakened the prediction. The conditions that the row fails
    share that weight equally. Each column is given once, with its weightiest condition.
    """
    book = book_of(fitted, "This")
    pool, stated = fitted.pool, fitted.stated(book.rules)
    if fitted.target.classes:
        strengths = stated.T[fitted.decide(stated)]
    else:
        strengths = np.where(stated >= fitted.mean_target, 1, -1) * stated.T
    rules, places = pool.plain(book.rules), book.places(choices.rules)[choices.given]
    for row, (place, truth) in enumerate(zip(places.tolist(), choices.truth, strict=True)):
        fails = ~bits.unpack(truth)[rules[:place]]
        weights = (strengths[place, place] - strengths[place, :place]) / fails.sum(axis=1).clip(1)
        reasons = list(own[choices.given[row]])
        for earlier, at in np.argwhere(fails & (weights > 0)[:, None]).tolist():
            cause = why_false(pool[rules[earlier, at]], table, row)
            reasons.append(reason_of([cause], float(weights[earlier]), advice))
        best: dict[object, Reason] = {}
        for reason in sorted(reasons, key=lambda reason: -round(reason["weight"], 12)):
            is_alone = reason["column"] in (None, *pool.schema.texts)
            if reason["weight"] > 0:
                best.setdefault(reason["condition"] if is_alone else reason["column"], reason)
        yield list(best.values())[: fitted.settings.max_length]
