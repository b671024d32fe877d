"""Which rules of a book or a list deserve striking, why, and what would become of their rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxlogic.analysis.reporting.rare_outcomes import rare_class
from jaxlogic.analysis.reporting.report_data import Line
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.errors import quietly
from jaxlogic.explain.outcomes import Classes, outcomes_of
from jaxlogic.explain.predictions import Predictions
from jaxlogic.inference.predictor import Choices, Predictor
from jaxlogic.models.steer import steer

# Each of these is really struck from a copy of the model, which takes about as long as `steer`.
_MOST_TRIED = 8
_NAMED_HEIRS = 3


def _faults(rule: Line) -> Iterator[str]:
    if rule.get("misstated"):
        yield "Its figure is clearly wrong for the rows that get it."
    if rule.get("drifted"):
        yield "Its record on these rows clearly differs from that of training."
    if not rule["used"]:
        yield "None of these rows gets it."
    if rule["weak"]:
        yield f"It is weak: {rule['weak']}."


class _Result(NamedTuple):
    """Each row's rule id and prediction under one model; the prediction is a class index or a number."""

    ids: np.ndarray
    predicted: np.ndarray


def _result(predictor: Predictor, choices: Choices) -> _Result:
    outcomes = outcomes_of(predictor)
    ids = np.array([record.rule_id for record in outcomes.count(choices.rules)])
    stated = outcomes.stated(choices.rules)
    predicted = outcomes.decide(stated) if isinstance(outcomes, Classes) else stated[:, 0]
    return _Result(ids[choices.given], predicted[choices.given])


def _without(predictions: Predictions, rule_id: int) -> _Result:
    """Scores all the rows with a rule struck. A strike changes no belief, so no network is run."""
    with quietly():
        struck = Predictor(steer(predictions.fitted, (), (), (), None, [rule_id]))
    rows = EncodedRows.of(predictions.choices.truth, predictions.choices.beliefs)
    return _result(struck, struck.choose([rows]))


def _mean_cost(predictions: Predictions, predicted: np.ndarray) -> float:
    """The mean absolute error; or the share of mistakes, each weighed as the cut-off weighs its class."""
    targets, weights = predictions.targets, predictions.fitted.target.class_weights
    assert targets is not None
    if predictions.classes:
        costs = (predicted != targets) * (np.array(weights)[targets] if weights else 1)
    else:
        costs = np.abs(predicted - targets)
    # Seven digits, as on the page, so that a rounding error does not count as a gain.
    return float(f"{np.average(costs, weights=predictions.design.relative):.7g}")


def _if_struck(predictions: Predictions, rule_id: int) -> Line:
    """What becomes of a rule's rows, and of the errors among all rows.

    Other rows change too: a list's later rules are counted again, and a book's are priced again.
    """
    before = _result(predictions.predictor, predictions.choices)
    after, is_own = _without(predictions, rule_id), before.ids == rule_id
    named = Counter(after.ids[is_own].tolist()).most_common(_NAMED_HEIRS)
    fate: Line = {"heirs": named, "elsewhere": is_own.sum() - sum(used for _, used in named)}
    if predictions.classes:
        turns = before.predicted != after.predicted
        fate |= {"turned": turns[is_own].sum(), "others_turned": turns[~is_own].sum()}
    if (targets := predictions.targets) is None:
        return fate
    sides = before.predicted, after.predicted
    fate["errors"] = fate["costs"] = [_mean_cost(predictions, side) for side in sides]
    if predictions.classes:
        fate["errors"] = [(side != targets).sum() for side in sides]
    if (rare := rare_class(predictions.fitted)) is not None:
        fate["caught"] = [(side[targets == rare] == rare).sum() for side in sides]
    return fate


def strike_lines(predictions: Predictions, rules: Sequence[Line]) -> list[Line]:
    """A line for each doubtful rule: those that fail first, and then by the rows at stake."""
    doubtful = [at for at, rule in enumerate(rules) if rule["id"] and any(_faults(rule))]
    doubtful.sort(key=lambda at: (not rules[at].get("fails"), -rules[at]["used"]))
    lines = []
    for rank, at in enumerate(doubtful):
        rule = rules[at]
        line: Line = {key: rule[key] for key in ("id", "text", "used")} | {
            "why": " ".join(_faults(rule))
        }
        if rank < _MOST_TRIED:
            line |= _if_struck(predictions, rule["id"])
        before, after = line.get("costs", (0, 0))
        needs_no_gain = not rule["used"] or ("costs" in line and rule["fails"])
        line["strike"] = after <= before if needs_no_gain else after < before
        lines.append(line)
    return lines
