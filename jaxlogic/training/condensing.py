"""From a fitted model to a closed set of rules, with no training: the candidates, and the book."""

import dataclasses
import heapq

import jax
import numpy as np

from jaxlogic.data.training_set import named_rng
from jaxlogic.functional.search import subset_masks
from jaxlogic.inference.book import Book, rule_key
from jaxlogic.inference.context import open_atoms
from jaxlogic.inference.counter import distinct_rules
from jaxlogic.inference.fitted import Fitted
from jaxlogic.inference.index import Rows
from jaxlogic.inference.predictor import Predictor, make_search
from jaxlogic.inference.selectors import EncodedRows, book_costs, count_rules
from jaxlogic.runtime.blocks import map_rows, take
from jaxlogic.training.rule_list import grow_list

_SEARCHED_ROWS, _JUDGING_ROWS, _LIST_ROWS = 4096, 8192, 49_152
_CANDIDATES = 4095


def _candidates(predictor: Predictor, rows: EncodedRows, singles: bool) -> np.ndarray:
    """The commonest lean subsets of the rules that the search gives these rows."""
    fitted, length = predictor.fitted, predictor.fitted.settings.max_length
    found, _ = make_search(fitted, 1).choose(predictor.context, {}, rows)
    distinct, given = distinct_rules(found)
    subsets, parents = distinct_rules(
        (distinct[:, None] * subset_masks(length)).reshape(-1, length).astype(np.int32)
    )
    # A subset is as common as the rules that it is part of, but each longer one stands in fewer.
    votes = np.bincount(parents, np.repeat(np.bincount(given), len(subset_masks(length))))
    common = subsets[np.argsort(-votes, kind="stable")[:_CANDIDATES]]
    if singles:
        atoms = fitted.relevance.ranking[open_atoms(fitted)[fitted.relevance.ranking]][:1024]
        common = np.vstack([common, np.pad(atoms[:, None], [(0, 0), (0, length - 1)])])
    rules, _ = distinct_rules(predictor.counter.lean(common))
    return rules[
        np.array(
            [rule.any() and rule_key(rule) not in fitted.steering.struck for rule in rules], bool
        )
    ]


def cheapest_cover(savings: np.ndarray, most: int) -> list[int]:
    """Greedy facility location on `[rules, rows]` savings, of which each row takes its largest.

    What a rule adds can only fall as others join, so most need no second look.
    """
    saved, chosen = np.zeros(savings.shape[1], savings.dtype), list[int]()
    waiting = sorted(zip((-savings.sum(axis=1)).tolist(), range(len(savings)), strict=True))
    while waiting and len(chosen) < most:
        _, at = heapq.heappop(waiting)
        added = float(np.maximum(savings[at] - saved, 0).sum())
        if added > 0 and waiting and added < -waiting[0][0]:
            heapq.heappush(waiting, (-added, at))
        elif added > 0:
            chosen.append(at)
            saved = np.maximum(saved, savings[at])
    return chosen


def _book(predictor: Predictor, rows: EncodedRows, most: int) -> np.ndarray:
    rules = _candidates(predictor, take(rows, slice(_SEARCHED_ROWS)), singles=False)
    padded = np.pad(rules, [(0, 1024 - len(rules) % 1024), (0, 0)])  # It ends with the empty rule.
    shared = jax.device_put(
        (predictor.context.priors, padded, count_rules(predictor.context, padded))
    )
    savings = np.empty((len(rules), len(rows.truth)), np.float32)
    for start in range(0, len(rows.truth), 1024):
        costs = map_rows(
            book_costs, (), shared, take(rows, slice(start, start + 1024)), 16, in_order=True
        )
        savings[:, start : start + 1024] = np.maximum(costs[:, -1:] - costs[:, : len(rules)], 0).T
    return rules[cheapest_cover(savings, most)]


def _some_rows(predictor: Predictor, most: int) -> Rows:
    return predictor.index.rows(named_rng(0, "book").permutation(predictor.index.slots)[:most])


def condense(fitted: Fitted) -> Fitted:
    """The model with the book or the list that its settings ask for, and no generator."""
    fitted = dataclasses.replace(fitted, book=None, generator={}, estimator={})
    predictor, is_list = Predictor(fitted), fitted.settings.selector == "list"
    rows = _some_rows(predictor, _LIST_ROWS if is_list else _JUDGING_ROWS)
    most = (fitted.settings.max_rules or 1) - 1
    encoded = EncodedRows(rows.truth, rows.beliefs, rows.beliefs)
    if is_list:
        rules = grow_list(
            predictor,
            _candidates(predictor, take(encoded, slice(_SEARCHED_ROWS)), singles=True),
            rows,
            most,
        )
    else:
        rules = _book(predictor, encoded, most)
    return dataclasses.replace(fitted, book=Book.of(rules))
