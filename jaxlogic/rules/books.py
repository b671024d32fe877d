"""Picking a book: the closed set of rules that together lower the training rows' costs most.

Thousands of candidates do nearly the same job: `education = Bachelors` and `education-num >= 13`, or
`age < 24` and `age < 25`. Which of them gains most is chance, so a book that went by the gain alone would
come out differently on every sample. Discounting each gain by the rule's description length settles such
near-ties the same way each time, in favour of few columns and round numbers.
"""

import heapq
import re
from collections import defaultdict
from dataclasses import replace
from decimal import Decimal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlogic.atoms.atom import AT_LEAST, CONTAINS, IN, NOT_IN, TWICE, Atom
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.functional.priors import record_change
from jaxlogic.functional.search import subset_masks
from jaxlogic.functional.ties import is_cheaper
from jaxlogic.rules.balancing import balanced
from jaxlogic.rules.charges import (
    AIMED_SHARE,
    CLEARLY_LESS,
    MOST_FURTHER_COST,
    most_misplaced,
    price_unit,
)
from jaxlogic.rules.costs import SelectionContext
from jaxlogic.rules.counter import distinct_rules
from jaxlogic.rules.distilling import with_scorecard
from jaxlogic.rules.exchanging import Exchange
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.parts import Book, rule_key
from jaxlogic.rules.sampling import slots_by_weight
from jaxlogic.rules.selectors import BookSelector, SearchSelector, book_priors
from jaxlogic.runtime import map_rows, take

_SEARCHED_ROWS = 4096
_MOST_CANDIDATES = 4095
# The most single atoms that are tried as rules, and as additions to a list's rules.
MOST_ATOMS = 1024
_SCORING_ROWS = 8192  # The training rows whose costs decide which rules enter the book.
_CHUNK = 1024
_PENALTIES = 0.3, 1, 3  # Those of an `Exchange` that are tried, in the unit of prices.
_MOST_EXCHANGED_CLASSES = 16  # With more classes, a rule has too few rows of each to judge it by.
_KEPT_SHARE = 0.9  # The simple book is kept if it misplaces at most this share of what a book may.
# How much further from the beliefs the simple book's figures may be, as a share of the empty rule's
# distance. Adult's book of 50 takes about half of this.
_MOST_FURTHER_DISTANCE = 0.02
# In a book of 20, simple rules cost about 0.05 of sufficiency, and under half of them recur even so.
_FEWEST_SIMPLE_RULES = 30
_MEMBER_BITS = 1.5  # For each further member of a set.
_COLUMN_FACTOR = 1.5  # A column's bits count this much more than those of a value.
_LEAST_COLUMN_SHARE = 0.005  # This bounds the bits of a column that is hardly used.


def candidate_rules(
    fitted: Fitted, context: SelectionContext, rows: EncodedRows, with_singles: bool
) -> np.ndarray:
    """The commonest subsets of the rules that the search gives these rows, and any single atoms.

    All are lean and distinct. None is empty, has been struck, or rests on too few groups.
    """
    length = fitted.settings.max_length
    found, _ = SearchSelector.of(fitted, context).run(take(rows, slice(_SEARCHED_ROWS)))
    distinct, given = distinct_rules(found)
    masks = subset_masks(length)
    subsets, origins = distinct_rules(
        (distinct[:, None] * masks).reshape(-1, length).astype(np.int32)
    )
    # Each row votes for every subset of its rule.
    votes = np.bincount(origins, np.repeat(np.bincount(given), len(masks)))
    common = subsets[np.argsort(-votes, kind="stable")[:_MOST_CANDIDATES]]
    ranking, most = fitted.relevance.ranking, MOST_ATOMS if with_singles else 0
    singles = np.pad(ranking[fitted.usable_atoms[ranking]][:most, None], [(0, 0), (0, length - 1)])
    rules, _ = fitted.counter.distinct_lean(np.vstack([common, singles]))
    is_kept = [rule.any() and rule_key(rule) not in fitted.steering.struck for rule in rules]
    rules = rules[np.array(is_kept, bool) & fitted.has_enough_groups(rules)]
    return rules if fitted.is_list else rules[~_have_idle_atoms(fitted, context, rules)]


def _have_idle_atoms(fitted: Fitted, context: SelectionContext, rules: np.ndarray) -> np.ndarray:
    """Marks the rules with an atom that barely moves their record. Words are left to the search's pruning."""
    (count, length), pool = rules.shape, fitted.pool
    shorter = (rules[:, None] * ~np.eye(length, dtype=bool)).reshape(-1, length)
    own, without = (np.asarray(context.stats(some).outcome) for some in (rules, shorter))
    changes = record_change(
        own[:, None],
        without.reshape(count, length, own.shape[1]),
        fitted.mean_outcome,
        fitted.target.deviance,
    )
    is_judged = (pool.sizes > 0) & ~pool.where(lambda atom: atom.op in (CONTAINS, TWICE, AT_LEAST))
    return (
        is_cheaper(changes, np.array(fitted.settings.prior.least_change)) & is_judged[rules]
    ).any(axis=1)


def _savings(selector: BookSelector, rows: EncodedRows) -> Float[Array, "rows rules"]:
    """How much cheaper than the empty rule each rule is for each row, or 0."""
    costs = selector.costs(rows)
    return jnp.maximum(costs[:, -1:] - costs, 0)


def _roughness(threshold: int | float | str) -> float:
    """Lower for a rounder number or date: 100 comes before 50, and that before 70 and 75."""
    if isinstance(threshold, str):
        return len(re.sub(r"(-01|[T:]00|\+00:00)*$", "", threshold))
    if not threshold:
        return -np.inf
    _, digits, exponent = Decimal(str(threshold)).normalize().as_tuple()
    return -int(exponent) - (digits[-1] == 5) / 2


def _value_bits(atom: Atom, thresholds: np.ndarray) -> float:
    """The bits of a simple atom, given its column. `thresholds` has the roughness of each of its cuts."""
    if atom.op in (">=", "<"):
        return float(np.log2((thresholds <= _roughness(atom.value)).sum()))
    if atom.op in (IN, NOT_IN) and not atom.bound:
        return 1 + _MEMBER_BITS * (len(atom.value) - 1)
    return 2.0 if atom.op == "!=" else 1.0


def description_lengths(pool: AtomPool, rules: np.ndarray, savings: np.ndarray) -> np.ndarray:
    """The bits of each candidate rule.

    A column takes fewer bits the more the rows' best rules rely on it. `savings` is `[rules, rows]`.
    """
    most_saved = savings.max(axis=0)
    best = rules[
        (savings == most_saved).argmax(axis=0)
    ]  # Several times faster than `argmax` of floats.
    uses = np.bincount(best.ravel(), np.repeat(most_saved, best.shape[1]), len(pool))
    leaves = [list(atom.leaves()) for atom in pool.atoms[1:]]
    by_column, cuts = defaultdict[object, float](float), defaultdict[object, set](set)
    for own, used in zip(leaves, uses[1:] / (uses[1:].sum() or 1), strict=True):
        for leaf in own:
            by_column[leaf.column] += used
            cuts[leaf.column] |= {leaf.value} if leaf.op in (">=", "<") else set()
    most = max(by_column.values(), default=0) + _LEAST_COLUMN_SHARE
    roughness = {column: np.array([*map(_roughness, own)]) for column, own in cuts.items()}

    def bits(leaf: Atom) -> float:
        column_bits = np.log2(most / (by_column[leaf.column] + _LEAST_COLUMN_SHARE))
        return _COLUMN_FACTOR * column_bits + _value_bits(leaf, roughness[leaf.column])

    return np.array([0, *(sum(map(bits, own)) for own in leaves)])[rules].sum(axis=1)


def cheapest_cover(
    savings: np.ndarray, most: int, discounts: np.ndarray | None = None
) -> list[int]:
    """Picks rules one by one, each time the one that adds most to the total saving.

    `savings` is `[rules, rows]`, and each row counts its largest saving among the picked rules. What a
    rule adds is multiplied by its entry in `discounts`.
    This is the lazy greedy algorithm: a rule's marginal gain can only fall as others are picked, so
    most gains need not be recomputed.
    """
    saved, chosen = np.zeros(savings.shape[1], savings.dtype), list[int]()
    discounts = np.ones(len(savings)) if discounts is None else discounts
    waiting = sorted(
        zip((-discounts * savings.sum(axis=1)).tolist(), range(len(savings)), strict=True)
    )
    while waiting and len(chosen) < most:
        _, at = heapq.heappop(waiting)
        added = float(discounts[at] * np.maximum(savings[at] - saved, 0).sum())
        if added > 0 and waiting and added < -waiting[0][0]:
            heapq.heappush(waiting, (-added, at))
        elif added > 0:
            chosen.append(at)
            saved = np.maximum(saved, savings[at])
    return chosen


def with_book(fitted: Fitted) -> Fitted:
    """The model with a new, balanced book.

    A long, calibrated book prefers simple rules. But calibration and accuracy come before steadiness:
    if that book falls short in either, the rules are picked by their savings alone, and then exchanged.
    """
    most, per_bit = (fitted.settings.max_rules or 1) - 1, fitted.settings.prior.simplicity
    is_balanced = fitted.settings.calibrated and fitted.target.outputs <= _MOST_EXCHANGED_CLASSES
    prefers_simple = is_balanced and per_bit > 0 and most >= _FEWEST_SIMPLE_RULES
    fitted = with_scorecard(fitted)
    rows = fitted.stored_rows(slots_by_weight(fitted, _SCORING_ROWS))
    context = fitted.context._replace(priors=book_priors(fitted, fitted.context.priors))
    rules = candidate_rules(fitted, context, rows, prefers_simple)

    # The padding adds at least one empty rule at the end, which the selector needs.
    with_empty = np.pad(rules, [(0, _CHUNK - len(rules) % _CHUNK), (0, 0)])
    selector = BookSelector.of(fitted, with_empty)
    savings = np.empty((len(rules), len(rows.truth)), np.float32)
    for start in range(0, len(rows.truth), _CHUNK):
        some = take(rows, slice(start, start + _CHUNK))
        found = map_rows(_savings, selector, some, selector.step_rows, in_order=True)
        savings[:, start : start + _CHUNK] = found[:, : len(rules)].T
    figures = fitted.figures(with_empty[: len(rules) + 1])

    def model_of(picked: list[int]) -> tuple[Fitted, float]:
        """The balanced model, and what it misplaces as a share of what it may."""
        model = balanced(replace(fitted, whole_book=Book.of(rules[picked])))
        return model, ((model.balance and model.balance.misplaced) or 0) / most_misplaced(
            len(picked) + 1
        )

    def distance_left(picked: list[int]) -> float:
        """How far the rows' figures are from their beliefs, as a share of how far the empty rule is."""
        best = np.vstack([np.zeros(len(rows.truth)), savings[picked]]).argmax(axis=0)
        left = fitted.target.distance(rows.beliefs, figures[[-1, *picked]][best])
        return left.mean() / fitted.belief_spread[1]

    picked = cheapest_cover(savings, most)
    if not (picked and is_balanced):
        return model_of(picked)[0]
    if prefers_simple:
        simple = cheapest_cover(
            savings, most, np.exp(-per_bit * description_lengths(fitted.pool, rules, savings))
        )
        if distance_left(simple) - distance_left(picked) <= _MOST_FURTHER_DISTANCE:
            model, misplaced = model_of(simple)
            if misplaced <= _KEPT_SHARE:
                return model

    # Rules are exchanged at an ever higher penalty, until charges can balance the book.
    watched, best, least = fitted.watched_outputs, None, np.inf
    least_saving = savings[picked].max(axis=0).mean() - MOST_FURTHER_COST
    exchange = Exchange(savings, figures[:, watched].astype(np.float32), rows.beliefs[:, watched])
    for penalty in price_unit(fitted) * np.array(_PENALTIES):
        trial = exchange.improved(picked, penalty)
        if savings[trial].max(axis=0).mean() < least_saving:
            break
        model, misplaced = model_of(trial)
        if (
            misplaced >= CLEARLY_LESS * least
        ):  # A higher penalty gives rows worse rules, so it must help.
            break
        picked, best, least = trial, model, misplaced
        if least <= AIMED_SHARE:
            break
    return best or model_of(picked)[0]
