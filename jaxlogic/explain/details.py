"""What `explain` adds on request: a rival, each atom's part, a change, precedents, reasons, the choice."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from scipy.spatial.distance import cdist

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import Atom
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.data.table import Table
from jaxlogic.deviances import SQUARED_ERROR
from jaxlogic.errors import InputError, unknown_name
from jaxlogic.explain.book_tables import book_of
from jaxlogic.explain.counted import CountedRule
from jaxlogic.explain.counterfactuals import nearest_changes
from jaxlogic.explain.reasons import (
    Advice,
    Reason,
    card_reasons,
    part_rules,
    rank_reasons,
    with_missed_rules,
)
from jaxlogic.explain.records import records_of
from jaxlogic.explain.scoring import choice_details
from jaxlogic.explain.uncited import uncited_columns
from jaxlogic.rules.counter import distinct_rules
from jaxlogic.rules.fitted import Choices, Fitted
from jaxlogic.rules.scorecard import all_true
from jaxlogic.rules.selectors import SearchSelector

PRECEDENTS = 5
_MOST_COMPARED_ROWS = 20_000  # Precedents are picked from at most this many of a rule's rows.
_RIVAL_CLASSES = 3  # A rival is sought for this many of the next most probable classes.
# In regression, a rival is sought for a belief this many standard deviations from the mean.
_RIVAL_DEVIATIONS = 4
_RIVAL_BEAM_WIDTH = 2
_RIVAL_BETA = 4  # This smoothing makes a large pure rule a better rival than a small pure one.


def _strength(fitted: Fitted, rival: CountedRule, rule: CountedRule) -> float:
    """Scores a rival by the cautious end of its interval. Only a positive score counts."""
    low, high = rival.interval or (np.nan, np.nan)
    if fitted.target.classes:
        return low if rival.prediction != rule.prediction else 0.0
    centre = fitted.mean_target
    return centre - high if rule.prediction > centre else low - centre


def _closed_rivals(
    fitted: Fitted, choices: Choices, records: list[CountedRule]
) -> list[CountedRule | None]:
    """For each row, the strongest other rule of its book or list that is true of it, or None.

    A list's later rules are counted without rows like this one, so here they are counted on all rows.
    """
    rules = fitted.pool.plain(book_of(fitted, "This").rules[:-1])
    rules = rules[fitted.has_enough_groups(rules)]
    found = records_of(fitted, rules)
    strengths = np.array(
        [[0, *(_strength(fitted, rival, own) for rival in found)] for own in records]
    )
    is_supported = np.array([rival.support >= fitted.tuning.min_support for rival in found], bool)
    is_true = np.pad(all_true(choices.truth, rules) & is_supported, [(0, 0), (1, 0)])
    strengths = np.nan_to_num(strengths).reshape(len(records), 1 + len(found))[choices.given]
    return [[None, *found][at] for at in (strengths * is_true).argmax(axis=1)]


def _rivals(
    fitted: Fitted, choices: Choices, records: list[CountedRule]
) -> list[CountedRule | None]:
    """For each row, the strongest true rule that predicts another outcome, or None.

    It is found by choosing a rule as if the backbone were certain of that other outcome.
    """
    row_records = [records[at] for at in choices.given]
    stated = fitted.stated(choices.rules)[choices.given]
    beliefs = choices.beliefs.copy()
    if fitted.target.classes:
        beliefs[np.arange(len(beliefs)), fitted.decide(stated)] = -1
        others = np.argsort(-beliefs, axis=1, kind="stable")[:, :-1][:, :_RIVAL_CLASSES]
        rival_beliefs = np.eye(beliefs.shape[1], dtype=np.float32)[others.T]
    else:
        target = fitted.target
        step = _RIVAL_DEVIATIONS * target.scale / target.unit
        far = fitted.centre + np.where(stated > fitted.mean_target, -step, step)
        rival_beliefs = far.astype(np.float32)[None]

    # A rival is judged by its training counts, so the leak, dissent, balance and price are turned
    # off. Its belief may lie below zero, where only squared error is defined.
    context = fitted.context.with_priors(
        gamma=0, dissent_cost=0, balance=0, beta=_RIVAL_BETA, price=np.zeros(fitted.target.outputs)
    )
    context = context._replace(priors=context.priors._replace(deviance=SQUARED_ERROR))
    selector = SearchSelector.of(fitted, context, _RIVAL_BEAM_WIDTH)
    distinct = distinct_rules if fitted.is_estimated else fitted.counter.distinct_lean
    best: list[tuple[float, CountedRule | None]] = [(0.0, None)] * len(row_records)
    for rival_belief in rival_beliefs:
        rules, given = distinct(selector.run(EncodedRows.of(choices.truth, rival_belief))[0])
        found = records_of(fitted, rules)
        for row, at in enumerate(given):
            if (
                found[at].atoms
                and (score := _strength(fitted, found[at], row_records[row])) > best[row][0]
            ):
                best[row] = score, found[at]
    return [rival for _, rival in best]


def without_each_atom(fitted: Fitted, rules: np.ndarray, records: list[CountedRule]) -> np.ndarray:
    """Each rule without its first atom, without its second, and so on."""
    parts = [
        [[a for a in record.atoms if a != dropped] for dropped in record.atoms]
        for record in records
    ]
    return part_rules(fitted.pool, rules, parts)


def _without(
    fitted: Fitted, choices: Choices, records: list[CountedRule]
) -> list[list[tuple[Atom, CountedRule]]]:
    """For each atom of a row's rule, the record of the rule without it."""
    counted = iter(records_of(fitted, without_each_atom(fitted, choices.rules, records)))
    by_rule = [[(atom, next(counted)) for atom in record.atoms] for record in records]
    return [by_rule[at] for at in choices.given]


def _precedents(fitted: Fitted, choices: Choices) -> list[list[int]]:
    """For each row, the training rows under its rule whose beliefs are closest to its own."""
    index, provenance = fitted.counter.index, fitted.provenance
    found: list[list[int]] = [[] for _ in choices.given]
    for at, rule in enumerate(choices.rules):
        slots = bits.covered(index.atom_bits, rule)
        slots = slots[:: 1 + len(slots) // _MOST_COMPARED_ROWS]
        beliefs = index.beliefs[slots].astype(np.float64)
        rows = index.positions[slots]
        kept = min(PRECEDENTS, len(rows)) - 1
        rows = rows if index.design.kept_rows is None else index.design.kept_rows[rows]
        rows = provenance.rows[rows] if provenance else rows
        for row in np.flatnonzero(choices.given == at):
            distance = cdist(choices.beliefs[row, None], beliefs, "cityblock")[0]
            near = (
                np.flatnonzero(distance <= np.partition(distance, kept)[kept])
                if len(rows)
                else rows
            )
            found[row] = rows[near[np.argsort(distance[near], kind="stable")[:PRECEDENTS]]].tolist()
    return found


DETAILS = ("rival", "without", "change", "precedents", "reasons", "choice", "uncited")


def wanted_details(fitted: Fitted, details: bool | Iterable[str]) -> list[str]:
    """The checked names of the details. True stands for all that this model can give."""
    if isinstance(details, bool):
        lacking = {
            "precedents": fitted.rows is None,
            "choice": fitted.scorecard is None,
            "uncited": fitted.is_printed,
        }
        return [name for name in DETAILS if details and not lacking.get(name)]
    names = [details] if isinstance(details, str) else list(details)
    for name in names:
        if name not in DETAILS:
            raise unknown_name("detail", name, DETAILS)
    if "choice" in names and fitted.scorecard is None:
        raise InputError(
            "Only a book with a scorecard has the detail 'choice'. Condense the model first."
        )
    return names


def find_details(
    names: list[str],
    fitted: Fitted,
    table: Table,
    choices: Choices,
    records: list[CountedRule],
    advice: Advice,
) -> dict[str, Sequence[object]]:
    """Each named detail, for each row."""

    def reasons() -> list[list[Reason]]:
        if fitted.scorecard:
            return list(card_reasons(fitted, table, choices, advice))
        by_rule = rank_reasons(fitted, choices.rules, records, advice)
        if fitted.is_list:
            return list(with_missed_rules(fitted, table, choices, by_rule, advice))
        return [by_rule[at] for at in choices.given]

    is_searched = not fitted.book or (
        fitted.is_list and fitted.settings.chooser == "backbone" and fitted.rows
    )
    finders: dict[str, Callable[[], Sequence[object]]] = {
        "rival": lambda: (_rivals if is_searched else _closed_rivals)(fitted, choices, records),
        "without": lambda: _without(fitted, choices, records),
        "change": lambda: nearest_changes(fitted, table, choices, records, advice.fixed),
        "precedents": lambda: _precedents(fitted, choices),
        "reasons": reasons,
        "uncited": lambda: uncited_columns(fitted, table, choices, records),
        "choice": lambda: list(choice_details(fitted, choices.truth)),
    }
    return {name: finders[name]() for name in names}
