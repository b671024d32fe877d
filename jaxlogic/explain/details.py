"""What `explain` adds on request: a rival rule, each atom's part, a change, precedents, reasons."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from scipy.spatial.distance import cdist

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import Atom
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.data.table import Table
from jaxlogic.deviances import SQUARED_ERROR
from jaxlogic.errors import unknown_name
from jaxlogic.explain.counted import CountedRule
from jaxlogic.explain.counterfactuals import nearest_changes
from jaxlogic.explain.reasons import Advice, Reason, part_rules, rank_reasons, with_missed_rules
from jaxlogic.explain.records import records_of
from jaxlogic.rules.counter import distinct_rules
from jaxlogic.rules.fitted import Choices, Fitted
from jaxlogic.rules.selectors import BookSelector, SearchSelector, Selector

PRECEDENTS = 5
_MOST_COMPARED_ROWS = 20_000  # Precedents are picked from at most this many of a rule's rows.
_RIVAL_CLASSES = 3  # A rival is sought for this many of the next most probable classes.
# In regression, a rival is sought for a belief this many standard deviations from the mean.
_RIVAL_DEVIATIONS = 4
_RIVAL_BEAM_WIDTH = 2
_RIVAL_BETA = 4  # This smoothing makes a large pure rule a better rival than a small pure one.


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

    def strength(rival: CountedRule, rule: CountedRule) -> float:
        """Scores a rival by the cautious end of its interval. Only a positive score counts."""
        low, high = rival.interval or (np.nan, np.nan)
        if fitted.target.classes:
            return low if rival.prediction != rule.prediction else 0.0
        centre = fitted.mean_target
        return centre - high if rule.prediction > centre else low - centre

    # A rival is judged by its training counts, so the leak, dissent, balance and price are turned
    # off. Its belief may lie below zero, where only squared error is defined.
    context = fitted.context.with_priors(
        gamma=0, dissent_cost=0, balance=0, beta=_RIVAL_BETA, price=np.zeros(fitted.target.outputs)
    )
    context = context._replace(priors=context.priors._replace(deviance=SQUARED_ERROR))
    # A list's later rules are counted without rows like this one, so its rivals come from the search.
    selector: Selector = SearchSelector.of(fitted, context, _RIVAL_BEAM_WIDTH)
    if fitted.book and not fitted.is_list:
        selector = BookSelector.of(fitted, context, fitted.book.rules)
    distinct = (
        distinct_rules
        if fitted.form == "book" or fitted.is_estimated
        else fitted.counter.distinct_lean
    )
    best: list[tuple[float, CountedRule | None]] = [(0.0, None)] * len(row_records)
    for rival_belief in rival_beliefs:
        rules, given = distinct(selector.run(EncodedRows.of(choices.truth, rival_belief))[0])
        found = records_of(fitted, rules)
        for row, at in enumerate(given):
            if found[at].atoms and (score := strength(found[at], row_records[row])) > best[row][0]:
                best[row] = score, found[at]
    return [rival for _, rival in best]


def _without(
    fitted: Fitted, choices: Choices, records: list[CountedRule]
) -> list[list[tuple[Atom, CountedRule]]]:
    """For each atom of a row's rule, the record of the rule without it."""
    parts = [
        [[a for a in record.atoms if a != dropped] for dropped in record.atoms]
        for record in records
    ]
    counted = iter(records_of(fitted, part_rules(fitted.pool, choices.rules, parts)))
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


DETAILS = ("rival", "without", "change", "precedents", "reasons")


def wanted_details(details: bool | Iterable[str]) -> list[str]:
    """The checked names of the details."""
    if isinstance(details, bool):
        return list(DETAILS) if details else []
    names = [details] if isinstance(details, str) else list(details)
    for name in names:
        if name not in DETAILS:
            raise unknown_name("detail", name, DETAILS)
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
        by_rule = rank_reasons(fitted, choices.rules, records, advice)
        if fitted.is_list:
            return list(with_missed_rules(fitted, table, choices, by_rule, advice))
        return [by_rule[at] for at in choices.given]

    finders: dict[str, Callable[[], Sequence[object]]] = {
        "rival": lambda: _rivals(fitted, choices, records),
        "without": lambda: _without(fitted, choices, records),
        "change": lambda: nearest_changes(fitted, table, choices, records, advice.fixed),
        "precedents": lambda: _precedents(fitted, choices),
        "reasons": reasons,
    }
    return {name: finders[name]() for name in names}
