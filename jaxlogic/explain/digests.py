"""Summing up the training rows of a book or a list, so that it can be saved without them."""

import numpy as np

from jaxlogic.explain.book_tables import book_of, book_records, given_columns, reversal_counts
from jaxlogic.explain.details import without_each_atom
from jaxlogic.explain.reasons import coalition_rules
from jaxlogic.explain.references import references_of
from jaxlogic.nn.weights import prefixed
from jaxlogic.rules.counter import distinct_rules
from jaxlogic.rules.digest import Digest
from jaxlogic.rules.fitted import Fitted


def _explained_rules(fitted: Fitted) -> np.ndarray:
    """All rules whose record an explanation can show or weigh."""
    rules, records = book_of(fitted, "This").rules, book_records(fitted)
    parts = [rules, fitted.pool.plain(rules), without_each_atom(fitted, rules, records)]
    if fitted.scorecard is None:
        parts.append(coalition_rules(fitted.pool, rules, records))
    width = max(part.shape[1] for part in parts)
    return distinct_rules(
        np.vstack([np.pad(part, [(0, 0), (0, width - part.shape[1])]) for part in parts])
    )[0]


def _records(fitted: Fitted) -> dict[str, np.ndarray]:
    """The arrays that `StoredRecords` looks up."""
    rules, counter = _explained_rules(fitted), fitted.counter
    (outcomes, weights), (leaks, beliefs) = counter.outcomes(rules), counter.leaks(rules)
    arrays = {
        "rules": rules,
        "counts": counter.counts(rules),
        "outcomes": outcomes,
        "weights": weights,
    }
    arrays |= {"leaks": leaks[1:], "beliefs": beliefs[1:]}
    arrays |= prefixed(
        "summary", counter.summaries(rules, fitted.decide(fitted.figures(rules)))._asdict()
    )
    return (
        arrays
        if fitted.is_printed
        else arrays | prefixed("stats", fitted.context.stats(rules)._asdict())
    )


def digest_of(fitted: Fitted) -> Digest:
    """The digest that a book or a list has, or a new one of its rows."""
    if fitted.digest:
        return fitted.digest
    mean_belief, distance = fitted.belief_spread
    arrays = {
        "mean_outcome": fitted.mean_outcome,
        "mean_belief": mean_belief,
        "belief_distance": np.array(distance),
    }
    arrays |= {"reversals": reversal_counts(fitted)} if fitted.target.classes else {}
    arrays |= prefixed("records", _records(fitted)) | prefixed("given", given_columns(fitted))
    arrays |= prefixed("associations", fitted.associations._asdict())
    return Digest(fitted.census, references_of(fitted), arrays)
