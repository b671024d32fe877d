"""Reasons for a customer: the conditions that moved a prediction most, in the user's words.

In an open model, they are the columns of the row's rule. In a book they are those that moved its points on
the scorecard. A list also gives a row reasons by what it lacks: with directions, every condition of a list
argues for the later class, so a row gets the other decision because it missed the rules above its own.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
from jaxlogic.rules.scorecard import all_true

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


@functools.cache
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


def coalition_rules(pool: AtomPool, rules: np.ndarray, records: list[CountedRule]) -> np.ndarray:
    """The parts of each rule in turn, whose records give the Shapley values of its columns."""
    parts = [
        [
            itertools.chain(*itertools.compress(groups, kept))
            for kept in _coalitions(len(groups))[0].tolist()
        ]
        for groups in (_groups(record.atoms, pool.schema.texts) for record in records)
    ]
    return part_rules(pool, rules, parts)


def rank_reasons(
    fitted: Fitted, rules: np.ndarray, records: list[CountedRule], advice: Advice
) -> list[list[Reason]]:
    """Each rule's reasons, with their Shapley values for its prediction, the largest first."""
    groups = [_groups(record.atoms, fitted.pool.schema.texts) for record in records]
    distinct, places = distinct_rules(coalition_rules(fitted.pool, rules, records))
    sizes = [len(_coalitions(len(own))[0]) for own in groups]
    worths = np.split(fitted.stated(distinct)[places], np.cumsum(sizes, dtype=int)[:-1])
    ranked = []
    for record, rule_groups, worth in zip(records, groups, worths, strict=False):
        if fitted.target.classes:
            worth = worth[:, fitted.target.classes.index(record.prediction)]
        else:
            worth = worth[:, 0] * (1 if record.prediction >= fitted.mean_target else -1)
        weights = (worth @ _coalitions(len(rule_groups))[1]).tolist()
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
        if atom.op == "=" and cells.labels == (False, True):
            return replace(atom, value=not atom.value)
    if atom.op in _OPPOSITES:
        bound = atom.bound and (_OPPOSITES[atom.bound[0]], atom.bound[1])
        return replace(atom, op=_OPPOSITES[atom.op], bound=bound)
    if atom.op == ops.AT_LEAST:
        return replace(atom, op=ops.AT_MOST, value=atom.value - 1)
    return atom.terms[0] if atom.op == ops.NOT else Atom(ops.NOT, terms=(atom,))


def _subject(atom: Atom, texts: Sequence[Name]) -> object:
    """What a condition is about: its column; but each word, word group and compound stands alone."""
    first = next(atom.leaves()) if atom.op == ops.NOT and not atom.terms[0].terms else atom
    return first.name or first.value or first if first.column in (None, *texts) else first.column


def _telling(causes: Sequence[tuple[float, Atom]]) -> Atom:
    """Of the conditions on one subject, the weightiest; or the tightest threshold that lies on its side."""
    top = max(causes, key=lambda cause: round(cause[0], 12))[1]
    alike = [atom for weight, atom in causes if weight > 0 and atom.op == top.op]
    if top.op in (">=", ops.AT_LEAST, "<", ops.AT_MOST):
        return (max if top.op in (">=", ops.AT_LEAST) else min)(alike, key=lambda atom: atom.value)
    return min(alike, key=lambda atom: len(atom.value)) if top.op == ops.IN else top


def _by_subject(
    causes: Iterable[tuple[float, Atom]],
    fitted: Fitted,
    advice: Advice,
    total: Callable[[Iterable[float]], float],
) -> list[Reason]:
    """One reason for each subject whose causes argue for the prediction, the weightiest first."""
    groups: dict[object, list[tuple[float, Atom]]] = defaultdict(list)
    for cause in causes:
        groups[_subject(cause[1], fitted.pool.schema.texts)].append(cause)
    weighed = ((total(weight for weight, _ in own), own) for own in groups.values())
    reasons = [
        reason_of([_telling(own)], weight, advice) for weight, own in weighed if weight > 1e-9
    ]
    return sorted(reasons, key=lambda reason: -round(reason["weight"], 12))


def card_reasons(
    fitted: Fitted, table: Table, choices: Choices, advice: Advice
) -> Iterator[list[Reason]]:
    """For each row, what moved its points most towards its prediction, from those of an average row.

    The two atoms of a true term share its points equally. A false term is put down to its false atoms.
    """
    card, pool = fitted.scorecard, fitted.pool
    assert card is not None
    by_side = (
        card.points * [[-1, 1]]
        if card.points.shape[1] == 1
        else card.points - card.points.mean(axis=1)[:, None]
    )
    sides, terms = fitted.sides(fitted.figures(choices.rules))[choices.given], card.terms.tolist()
    for row, (side, has_term) in enumerate(
        zip(sides, all_true(choices.truth, card.terms), strict=True)
    ):
        holds, causes = bits.unpack(choices.truth[row]), []
        moves = (by_side[:, side] * (has_term - card.shares)).tolist()
        for term, is_true, moved in zip(terms, has_term, moves, strict=True):
            atoms = (
                pool.rule(term)
                if is_true
                else [why_false(pool[at], table, row) for at in term if not holds[at]]
            )
            causes += [(moved / len(atoms), atom) for atom in atoms]
        yield _by_subject(causes, fitted, advice, sum)[: fitted.settings.max_length]


def with_missed_rules(
    fitted: Fitted, table: Table, choices: Choices, own: list[list[Reason]], advice: Advice
) -> Iterator[list[Reason]]:
    """Each row's reasons in a list: those of its `own` rule, and then what kept it from the rules above.

    A class is given only the reasons that argue for it. A missed rule weighs as much as it would have
    weakened the prediction, and the conditions that the row fails share that weight equally.
    """
    book = book_of(fitted, "This")
    pool, stated = fitted.pool, fitted.stated(book.rules)
    if fitted.target.classes:
        strengths = stated.T[fitted.decide(stated)]
        own = [[reason for reason in reasons if reason["weight"] > 0] for reasons in own]
    else:
        strengths = np.where(stated >= fitted.mean_target, 1, -1) * stated.T
        own = [sorted(reasons, key=lambda reason: -abs(reason["weight"])) for reasons in own]
    rules, places = pool.plain(book.rules), book.places(choices.rules)[choices.given]
    for row, (place, truth) in enumerate(zip(places.tolist(), choices.truth, strict=True)):
        fails, first = ~bits.unpack(truth)[rules[:place]], own[choices.given[row]]
        weights = (strengths[place, place] - strengths[place, :place]) / fails.sum(axis=1).clip(1)
        causes = (
            (float(weights[earlier]), why_false(pool[rules[earlier, at]], table, row))
            for earlier, at in np.argwhere(fails & (weights > 0)[:, None]).tolist()
        )
        cited = {reason["column"] for reason in first} - {None, *pool.schema.texts}
        missed = (
            reason
            for reason in _by_subject(causes, fitted, advice, max)
            if reason["column"] not in cited
        )
        yield [*first, *missed][: fitted.settings.max_length]
