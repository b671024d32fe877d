"""The records of rules: their counts and figures in the user's terms, their intervals, and the mark WEAK.

A rule is held against the empty rule, which states the same for every row. It is weak if it leaves more
than half of the distance that the empty rule would leave, either to the beliefs of the rows that satisfy
it or to the belief of the one row that it explains. Neither distance is taken to be smaller than that of
an average row, so a rule is not marked for missing a belief that is close to the base rate anyway.
"""

from dataclasses import replace
from itertools import compress

import numpy as np
from scipy import special

from jaxlogic.atoms.atom import AT_LEAST, CONTAINS, NULL, TEXT_OPS, TWICE
from jaxlogic.data.design import Summary
from jaxlogic.data.targets import Target
from jaxlogic.deviances import SQUARED_ERROR
from jaxlogic.explain.counted import LOW_SUFFICIENCY, NO_REASON, SPANS_DECISION, CountedRule
from jaxlogic.functional.consequent import wilson_interval
from jaxlogic.rules.fitted import Choices, Fitted
from jaxlogic.rules.parts import rule_key

_MOST_LEFT = 0.5
# Student's t interval is used if its half-width is under this share of the distance from the mean
# to the nearer bound of the target.
_MAX_STUDENT_WIDTH_SHARE = 0.2


def mean_interval(summary: Summary, bounds: np.ndarray, top_weight: float | None) -> np.ndarray:
    """Returns the lower and upper end of each rule's interval, as `[2, rules]`.

    `bounds` holds the smallest and largest training target, and `top_weight` is as from `Design.top_weight`.

    Student's t interval is unreliable when the mean is near a bound, because the mean then depends on a
    few extreme rows, which a sample may miss. In that case the ends are quantiles of a beta
    approximation to the Bayesian bootstrap, with half a row added at each bound. For targets of 0
    and 1, this is Jeffreys' interval.

    The highest rates come from the shortest exposures. A row of ordinary weight at the upper bound would
    stand for far more events than any row has had, so it gets no more weight than the real one has.
    """
    rows, means, spreads, top_weights = (
        summary.effective_rows,
        summary.mean,
        summary.noise,
        np.ones(1),
    )
    if top_weight is not None:
        top_weights = np.minimum(
            top_weight * summary.rows.clip(1) / np.where(summary.rows > 0, summary.weight, 1), 1
        )
    freedom = np.maximum(rows - 1, 1)
    half_widths = special.stdtrit(freedom, 0.975) * spreads / np.sqrt(freedom)
    student = np.array([means - half_widths, means + half_widths])
    if bounds[0] == bounds[1]:
        return student
    least, span = bounds[0], bounds[1] - bounds[0]
    place = np.clip((means - least) / span, 0, 1)
    centre = (rows * place + top_weights / 2) / (rows + 0.5 + top_weights / 2)
    squares = (
        rows * (np.square(spreads / span) + np.square(place - centre))
        + (centre**2 + (top_weights * (1 - centre)) ** 2) / 2
    )
    size = centre * (1 - centre) * (rows + 1) * (rows + 2) / squares - 1
    low, high = least + span * special.betaincinv(
        centre * size, (1 - centre) * size, [[0.025], [0.975]]
    )
    use_student = (half_widths > 0) & (
        half_widths < _MAX_STUDENT_WIDTH_SHARE * span * np.minimum(place, 1 - place)
    )
    return np.where(use_student, student, [np.minimum(low, means), np.maximum(high, means)])


def _says_too_little(fitted: Fitted, rules: np.ndarray, sufficiency: np.ndarray) -> np.ndarray:
    """Marks the rules whose rows are believed to be very different from each other.

    Sufficiency alone would mark every rule for a rare outcome. Beliefs vary more among the rows at risk
    than among all rows, however well a rule singles those rows out.
    """
    is_low = sufficiency < 1 - _MOST_LEFT
    if not is_low.any():
        return is_low
    leaks, beliefs = fitted.records.leaks(rules)
    distances = replace(fitted.target, deviance=SQUARED_ERROR).distance(beliefs[1:], beliefs[:1])
    return is_low & (leaks[1:] > _MOST_LEFT * (leaks[1:] + distances))


def misses_its_row(fitted: Fitted, choices: Choices, figures: np.ndarray) -> np.ndarray:
    """Marks the rows whose figure is far from what is believed of them.

    No row is marked if the beliefs are not calibrated, since their distance then means little.
    """
    if fitted.balance is None:
        return np.zeros(len(choices.given), bool)
    (overall, usual), beliefs, distance = (
        fitted.belief_spread,
        choices.beliefs.astype(np.float64),
        fitted.target.distance,
    )
    return distance(beliefs, figures) > _MOST_LEFT * np.maximum(distance(beliefs, overall), usual)


def _cites_no_reason(fitted: Fitted, rules: np.ndarray) -> np.ndarray:
    """Marks the rules of which no condition argues for their prediction, as where they rest on absences.

    Only a model that checks its words knows this. A word must be present, and telling.
    """
    pool = fitted.pool
    if fitted.word_check is None:
        return np.zeros(len(rules), bool)
    outcomes = fitted.sides(fitted.figures(rules))
    is_present = pool.per_atom([atom.op in (CONTAINS, TWICE, AT_LEAST) for atom in pool])
    is_other = pool.per_atom([atom != NULL and atom.op not in TEXT_OPS for atom in pool])
    could_argue = (is_present & fitted.associations.is_telling) | is_other
    return ~(could_argue[rules] & (fitted.associations.outcomes[rules] == outcomes[:, None])).any(
        axis=1
    )


def _optional(values: np.ndarray) -> list[float | None]:
    return [None if value != value else value for value in values.tolist()]


def by_label(target: Target, values: np.ndarray) -> list[dict[object, float]]:
    """Each line of `[lines, classes]` values as a mapping."""
    return [dict(zip(target.classes, line, strict=True)) for line in values.tolist()]


def _class_fields(
    fitted: Fitted, rules: np.ndarray, summary: Summary
) -> tuple[dict[str, list], np.ndarray]:
    """The fields of a classifier's records, and which rules' intervals span the decision."""
    target, probabilities, (shares, _) = (
        fitted.target,
        fitted.figures(rules),
        fitted.records.outcomes(rules),
    )
    predicted, rows = (
        (np.arange(len(rules)), fitted.decide(probabilities)),
        summary.effective_rows[:, None],
    )
    low, high = wilson_interval(
        (probabilities if fitted.intervals_follow_smoothing else shares) * rows, rows
    )
    columns: dict[str, list] = {
        "prediction": [target.classes[decision] for decision in predicted[1]],
        "probabilities": by_label(target, probabilities),
        "counts": by_label(target, fitted.records.counts(rules)),
        "interval": list(zip(low[predicted].tolist(), high[predicted].tolist(), strict=True)),
    }
    weights = target.decision_weights
    if fitted.census.has_weights:
        columns["weighted_counts"] = by_label(target, shares * summary.weight[:, None])
    if target.class_weights:
        columns["thresholds"] = by_label(target, 1 / weights[None] / sum(1 / weights)) * len(rules)
    high[predicted] = 0
    return columns, (low * weights)[predicted] < (high * weights).max(axis=1)


def _number_fields(
    fitted: Fitted, rules: np.ndarray, summary: Summary
) -> tuple[dict[str, list], np.ndarray]:
    """The same for a regressor, which has no decision to span."""
    ends = mean_interval(
        summary, np.array(fitted.tuning.target_range), fitted.tuning.top_weight
    ).T.tolist()
    columns: dict[str, list] = {
        "prediction": fitted.stated(rules)[:, 0].tolist(),
        "mean": _optional(summary.mean),
        "spread": _optional(summary.spread),
        "interval": [
            tuple(pair) if n > 1 else None for pair, n in zip(ends, summary.rows, strict=True)
        ],
    }
    if fitted.census.has_weights:
        columns["weighted_sum"] = (np.nan_to_num(summary.mean) * summary.weight).tolist()
    return columns, np.zeros(len(rules), bool)


def records_of(fitted: Fitted, rules: np.ndarray) -> list[CountedRule]:
    """The records of `[rules, length]` rules on the training rows."""
    census, summary, sufficiency = (
        fitted.census,
        fitted.summary(rules),
        fitted.sufficiency(rules),
    )
    columns, is_unsure = (_class_fields if fitted.target.classes else _number_fields)(
        fitted, rules, summary
    )
    columns |= {"support": summary.rows.tolist(), "sufficiency": _optional(sufficiency)}
    if census.has_weights:
        columns["weight"] = summary.weight.tolist()
    if census.has_groups:
        columns["groups"] = summary.groups.tolist()
    if census.has_weights or census.has_groups:
        columns["effective_rows"] = summary.effective_rows.tolist()
    if book := fitted.book:
        columns["rule_id"] = [book.by_rule.get(rule_key(rule)) for rule in rules]
        columns["reached"] = (rules.max(axis=1) >= fitted.pool.width).tolist()
    if fitted.is_estimated:
        columns["estimated_support"] = fitted.estimate(rules)[1].tolist()
    marks = np.column_stack(
        [_cites_no_reason(fitted, rules), _says_too_little(fitted, rules, sufficiency), is_unsure]
    )
    columns["weak"] = [
        tuple(compress((NO_REASON, LOW_SUFFICIENCY, SPANS_DECISION), own)) for own in marks.tolist()
    ]
    return [
        CountedRule(
            atoms=fitted.pool.rule(rule),
            hidden=tuple(fitted.hidden),
            _names=census.names,
            _interval_is_of_stated=fitted.intervals_follow_smoothing,
            **dict(zip(columns, values, strict=True)),
        )
        for rule, *values in zip(rules.tolist(), *columns.values(), strict=True)
    ]
