"""The mark WEAK, for a rule that says little of what the backbone believes.

A rule is held against the empty rule, which states the same for every row. It is weak if it leaves more
than half of the distance that the empty rule would leave, either to the beliefs of the rows that satisfy
it or to the belief of the one row that it explains. Neither distance is taken to be smaller than that of
an average row, so a rule is not marked for missing a belief that is close to the base rate anyway.
"""

import numpy as np

from jaxlogic.counting.distances import distance
from jaxlogic.inference.predictor import Choices, Predictor

_MOST_LEFT = 0.5


def says_too_little(predictor: Predictor, rules: np.ndarray) -> np.ndarray:
    """Marks the rules whose rows are believed to be very different from each other.

    Sufficiency alone would mark every rule for a rare outcome. Beliefs vary more among the rows at risk
    than among all rows, however well a rule singles those rows out.
    """
    is_low = predictor.sufficiency(rules) < 1 - _MOST_LEFT
    if not predictor.fitted.settings.calibrated:
        return is_low
    leaks, beliefs = predictor.counter.leaks(rules)
    left_by_empty_rule = leaks[1:] + distance(beliefs[1:], beliefs[:1])
    return is_low & (leaks[1:] > _MOST_LEFT * left_by_empty_rule)


def misses_its_row(predictor: Predictor, choices: Choices) -> np.ndarray:
    """Marks the rows whose rule states something far from what is believed of them.

    No row is marked if the beliefs are not calibrated, since their distance then means little.
    """
    fitted = predictor.fitted
    if fitted.balance is None:
        return np.zeros(len(choices.given), bool)
    deviance, (overall, usual) = fitted.target.deviance, fitted.belief_spread
    beliefs = choices.beliefs.astype(np.float64)
    left = distance(beliefs, predictor.stated(choices.rules)[choices.given], deviance)
    return left > _MOST_LEFT * np.maximum(distance(beliefs, overall, deviance), usual)
