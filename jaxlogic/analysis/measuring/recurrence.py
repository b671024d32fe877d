"""How often each rule of a book comes back when the model is fitted again on other rows."""

import numbers
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxlogic.analysis.rows import rows_to_analyse
from jaxlogic.atoms import bits
from jaxlogic.data.frames import ColumnLike, TableLike
from jaxlogic.data.splits import hold_out
from jaxlogic.errors import DataWarning, InputError, warn_all
from jaxlogic.explain.book_tables import book_of, book_records
from jaxlogic.explain.predictions import Predictions
from jaxlogic.models.base import RuleModel, predictor_of
from jaxlogic.models.new_rows import missing_group_notes

TWIN_OVERLAP = (
    0.8  # Of the rows that either of two rules is true of, both must be true of this share.
)


class _Rules(NamedTuple):
    """A book's rules: their atoms, the packed rows that each is counted on, and the side that it takes."""

    atoms: list[frozenset[object]]
    covers: np.ndarray
    sides: np.ndarray

    @classmethod
    def of(cls, model: RuleModel, frame: pd.DataFrame, mean: float | None) -> "_Rules":
        """The rules on these rows. A number's side is whether it is above `mean`."""
        predictor = predictor_of(model)
        pool, records = predictor.fitted.pool, book_records(predictor)
        rules, truth = book_of(predictor, "Recurrence").rules, pool.evaluate(pool.read(frame))
        truth = predictor.fitted.selector.countable(predictor.fitted, truth)
        covers = np.bitwise_and.reduce(bits.in_order(truth)[rules], axis=1)
        sides = [r.prediction if mean is None else r.prediction > mean for r in records]
        return cls([frozenset(record.atoms) for record in records], covers, np.array(sides, object))

    def has_same(self, atoms: frozenset[object], side: object) -> bool:
        """Whether one of these rules has these atoms, and takes this side."""
        return any(pair == (atoms, side) for pair in zip(self.atoms, self.sides, strict=True))

    def has_twin(self, cover: np.ndarray, side: object) -> bool:
        """Whether one of these rules takes this side, on nearly the same rows."""
        both, either = (
            np.bitwise_count(join(self.covers, cover)).sum(axis=1)
            for join in (np.bitwise_and, np.bitwise_or)
        )
        return bool(((both >= TWIN_OVERLAP * either) & (self.sides == side)).any())


def _refitted(model: RuleModel, rows: Predictions, share: float, seed: int) -> RuleModel:
    """A model with the same arguments and steering, fitted with this seed on a share of the rows."""
    assert rows.targets is not None
    strata = rows.targets if rows.classes else np.zeros(len(rows.targets), int)
    kept = ~hold_out(strata, 1 - share, seed, rows.design.groups)
    X, design, steering = rows.table.frame[kept], rows.design.take(kept), rows.fitted.steering
    y = rows.fitted.target.labels[rows.targets] if rows.classes else rows.targets
    again = type(model)(**model.get_params(deep=False)).set_params(random_state=seed, verbose=False)
    again.fit(X, y[kept], sample_weight=design.weights, groups=design.groups)
    if not (steering.bans or steering.hidden or steering.discouraged):
        return again
    costs = dict(steering.discouraged) if rows.fitted.selector.weighs_costs else {}
    again = again.steer(steering.bans, steering.hidden, costs, data=X)
    max_rules = rows.fitted.settings.max_rules
    return again if max_rules is None else again.condense(max_rules)


def recurrence(
    model: RuleModel,
    X: TableLike,
    y: ColumnLike,
    *,
    resamples: int = 10,
    share: float = 0.9,
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
) -> pd.DataFrame:
    """Fits a book or a list again on resampled rows, and says how often each of its rules recurs.

    Each line has a `rule_id`, the `rule`, and the shares of the new books that have the `same` rule and
    that have it or a near twin (`same_or_twin`). A twin takes the same side, and the two are both true of
    at least four fifths of the rows that either is true of; in a list, of the rows that reach them.
    Every resample takes as long as a fit.

    Args:
        model: One with `max_rules`.
        X: The rows to draw from, such as those of its fit.
        y: Their targets.
        resamples: The number of fits. Each has a seed of its own.
        share: The share of the rows, or of the groups, that each fit gets.
        sample_weight: As for `fit`.
        groups: As for `fit`.
    """
    predictor = predictor_of(model)
    book = book_of(predictor, "Recurrence")
    if not isinstance(resamples, numbers.Integral) or resamples < 1:
        raise InputError(f"resamples must be a whole number of at least 1, not {resamples!r}.")
    if not 0 < share < 1:
        raise InputError(f"share must lie between 0 and 1, not {share!r}.")
    rows = rows_to_analyse(model, X, y, sample_weight, groups, needs_targets=True)
    warn_all(missing_group_notes(rows.fitted, rows.design))
    mean = None if rows.classes else rows.fitted.mean_target
    own, found = _Rules.of(model, rows.table.frame, mean), np.zeros((2, len(book.ids)))
    for number in range(1, resamples + 1):
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            seed = (rows.fitted.settings.random_state + number) % 2**32
            other = _Rules.of(_refitted(model, rows, share, seed), rows.table.frame, mean)
        for at, (atoms, cover, side) in enumerate(zip(*own, strict=True)):
            is_same = other.has_same(atoms, side)
            found[:, at] += is_same, is_same or other.has_twin(cover, side)
    texts = [record.rule for record in book_records(predictor)]
    same, same_or_twin = found / resamples
    return pd.DataFrame(
        {"rule_id": book.ids, "rule": texts, "same": same, "same_or_twin": same_or_twin}
    )
