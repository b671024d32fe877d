"""How models differ on the same rows: before and after a change, between seeds, and between resamples."""

import itertools
import numbers
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxlogic.atoms import bits
from jaxlogic.data.frames import ColumnLike, TableLike
from jaxlogic.data.inputs import WithInputs
from jaxlogic.data.splits import hold_out
from jaxlogic.errors import DataWarning, InputError, warn_all
from jaxlogic.explain.book_tables import book_of, book_records
from jaxlogic.explain.predictions import Predictions, missing_group_notes
from jaxlogic.files.writers import json_rows
from jaxlogic.models.base import RuleModel, fitted_of, not_empty, predictions_of
from jaxlogic.models.revising import without_steering

# Of the rows that either of two rules is true of, both must be true of this share.
TWIN_OVERLAP = 0.8


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Two models on the same rows.

    Attributes:
        rows: The compared rows.
        predictions_changed: The rows that get another label or value.
        rules_changed: The rows that get another rule.
        metrics: Each `metric`, `before` and `after`; empty without targets.
        atoms: Each `atom` whose use changed, with the share of the rules that have it `before` and
            `after`. Atoms whose use grew most come first, and those whose use fell most come last.
        hidden: What the later model's rules hide, though its network reads it.
        outcomes: For each class, the rows that are predicted to be in it (`predicted_before`,
            `predicted_after`), its mean probability (`stated_before`, `stated_after`), and with targets
            its `observed` share. In regression, one line with the mean predictions and the mean target.
    """

    rows: int
    predictions_changed: int
    rules_changed: int
    metrics: pd.DataFrame
    atoms: pd.DataFrame
    hidden: tuple[str, ...]
    outcomes: pd.DataFrame

    def to_record(self) -> dict[str, Any]:
        """The fields as plain JSON values."""
        tables = {name: json_rows(getattr(self, name)) for name in ("metrics", "atoms", "outcomes")}
        return vars(self) | tables | {"hidden": list(self.hidden)}


def unsteered(predictions: Predictions) -> Predictions | None:
    """The same rows under the model as it was fitted, if it has been steered since and that is known."""
    steering = predictions.fitted.steering
    if predictions.fitted.rows is None or steering.is_erased:
        return None
    if not (steering.bans or steering.hidden or steering.discouraged or steering.struck):
        return None
    return replace(predictions, fitted=without_steering(predictions.fitted))


def _by_outcome(before: Predictions, after: Predictions) -> pd.DataFrame:
    classes, targets, both = after.classes, after.targets, {"before": before, "after": after}
    lines = pd.DataFrame(
        {"outcome": classes or [after.fitted.target.name or "target"]}, dtype=object
    )
    for when, rows in both.items() if classes else ():
        lines[f"predicted_{when}"] = np.bincount(rows.predicted, minlength=len(lines))
    for when, rows in both.items():
        lines[f"stated_{when}"] = np.average(rows.stated, axis=0, weights=after.design.relative)
    if targets is None:
        return lines
    return lines.assign(observed=after.fitted.target.mean_outcome(targets, after.design.relative))


def compare_predictions(before: Predictions, after: Predictions) -> Comparison:
    """`compare`, of two models' predictions."""
    both = before, after
    ids: dict[frozenset[object], int] = {}
    old, new = (
        np.array([ids.setdefault(frozenset(r.atoms), len(ids)) for r in s.records])[s.choices.given]
        for s in both
    )
    names = [
        n for n in before.metrics if n not in ("rows", "hidden") and not n.endswith("_skipped")
    ]
    metrics = [
        (name, before.metrics[name], after.metrics[name]) for name in names if name in after.metrics
    ]
    was, now = (predictions.atom_shares() for predictions in both)
    shares = [(str(atom), was.get(atom, 0.0), now.get(atom, 0.0)) for atom in was | now]
    moved = sorted(
        (line for line in shares if line[1] != line[2]), key=lambda line: line[1] - line[2]
    )
    return Comparison(
        rows=len(old),
        predictions_changed=int((before.predicted != after.predicted).sum()),
        rules_changed=int((old != new).sum()),
        metrics=pd.DataFrame(metrics, columns=["metric", "before", "after"]),
        atoms=pd.DataFrame(moved, columns=["atom", "before", "after"]),
        hidden=tuple(after.fitted.hidden),
        outcomes=_by_outcome(before, after),
    )


def compare(
    before: RuleModel,
    after: RuleModel,
    X: TableLike,
    y: ColumnLike | None = None,
    *,
    sample_weight: ColumnLike | None = None,
) -> Comparison:
    """Shows the effect of steering, or of any other change, on these rows."""
    old, new = (not_empty(predictions_of(model, X, y, sample_weight)) for model in (before, after))
    if old.classes != new.classes:
        raise InputError("The two models have different classes. Compare models of one target.")
    return compare_predictions(old, new)


def _agreement(first: Predictions, second: Predictions) -> Iterator[tuple[str, float]]:
    pairs, rows = np.unique(
        np.column_stack([first.choices.given, second.choices.given]), axis=0, return_counts=True
    )
    rules = [(set(first.records[a].atoms), set(second.records[b].atoms)) for a, b in pairs]
    columns = [
        [{leaf.column for atom in atoms for leaf in atom.leaves()} for atoms in pair]
        for pair in rules
    ]
    yield "same_rule", np.average([a == b for a, b in rules], weights=rows)
    yield "same_columns", np.average([a == b for a, b in columns], weights=rows)
    yield (
        "column_overlap",
        np.average([len(a & b) / len(a | b) if a | b else 1 for a, b in columns], weights=rows),
    )
    yield "mean_shift", np.abs(first.stated - second.stated).max(axis=1).mean()
    if first.fitted.book and second.fitted.book:
        one, other = ({frozenset(r.atoms) for r in book_records(f.fitted)} for f in (first, second))
        yield "rules_in_both", len(one & other)
    if first.classes:
        yield "flipped", np.mean(first.predicted != second.predicted)


def stability(models: Sequence[RuleModel], X: TableLike) -> dict[str, float]:
    """Compares models of one target, such as fits with two seeds or samples, on the rows `X`.

    Returns:
        As means over all pairs of models: the shares of rows with the `same_rule` and the
        `same_columns`; the `column_overlap` (Jaccard's); the `mean_shift` of the probability or
        the predicted value; for books and lists, the number of `rules_in_both`; and for classes, the
        share of decisions that are `flipped`.
    """
    if isinstance(models, RuleModel) or len(models) < 2:
        raise InputError("Pass a list of two or more fitted models, such as those of two seeds.")
    fits = [not_empty(predictions_of(model, X)) for model in models]
    if any(fit.classes != fits[0].classes for fit in fits):
        raise InputError("The models have different classes. Compare models of one target.")
    pairs = [dict(_agreement(*pair)) for pair in itertools.combinations(fits, 2)]
    return {name: float(np.mean([pair[name] for pair in pairs])) for name in pairs[0]}


class _Rules(NamedTuple):
    """A book's rules: their atoms, the packed rows that each is counted on, and the side that it takes."""

    atoms: list[frozenset[object]]
    covers: np.ndarray
    sides: np.ndarray

    @classmethod
    def of(cls, model: RuleModel, frame: pd.DataFrame, mean: float | None) -> "_Rules":
        """The rules on these rows. A number's side is whether it is above `mean`."""
        fitted = fitted_of(model)
        pool, records = fitted.pool, book_records(fitted)
        rules, truth = book_of(fitted, "Recurrence").rules, pool.evaluate(pool.read(frame))
        covers = np.bitwise_and.reduce(fitted.countable(bits.in_order(truth))[rules], axis=1)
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


def _refitted(
    model: RuleModel, given: TableLike, rows: Predictions, share: float, seed: int
) -> RuleModel:
    """A model with the same arguments and steering, fitted with this seed on a share of the rows."""
    assert rows.targets is not None
    strata = rows.targets if rows.classes else np.zeros(len(rows.targets), int)
    kept = ~hold_out(strata, 1 - share, seed, rows.design.groups)
    X, design, steering = rows.table.frame[kept], rows.design.take(kept), rows.fitted.steering
    if isinstance(given, WithInputs):
        X = (given if rows.design.kept_rows is None else given[rows.design.kept_rows])[kept]
    y = rows.fitted.target.labels[rows.targets] if rows.classes else rows.targets
    again = type(model)(**model.get_params(deep=False)).set_params(random_state=seed, verbose=False)
    again.fit(X, y[kept], sample_weight=design.weights, groups=design.groups)
    if not (steering.bans or steering.hidden or steering.discouraged):
        return again
    costs = {} if rows.fitted.is_list else dict(steering.discouraged)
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
    fitted = fitted_of(model)
    book = book_of(fitted, "Recurrence")
    if not isinstance(resamples, numbers.Integral) or resamples < 1:
        raise InputError(f"resamples must be a whole number of at least 1, not {resamples!r}.")
    if not 0 < share < 1:
        raise InputError(f"share must lie between 0 and 1, not {share!r}.")
    rows = not_empty(predictions_of(model, X, y, sample_weight, groups, needs_targets=True))
    warn_all(missing_group_notes(rows.fitted, rows.design))
    mean = None if rows.classes else rows.fitted.mean_target
    own, found = _Rules.of(model, rows.table.frame, mean), np.zeros((2, len(book.ids)))
    for number in range(1, resamples + 1):
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            seed = (rows.fitted.settings.random_state + number) % 2**32
            other = _Rules.of(_refitted(model, X, rows, share, seed), rows.table.frame, mean)
        for at, (atoms, cover, side) in enumerate(zip(*own, strict=True)):
            is_same = other.has_same(atoms, side)
            found[:, at] += is_same, is_same or other.has_twin(cover, side)
    texts = [record.rule for record in book_records(fitted)]
    same, same_or_twin = found / resamples
    return pd.DataFrame(
        {"rule_id": book.ids, "rule": texts, "same": same, "same_or_twin": same_or_twin}
    )
