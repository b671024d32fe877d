"""Fitting `beta` and the pseudo-rows on validation rows, so that stated probabilities hold."""

import jax
import numpy as np

from jaxlogic.config import PriorSettings
from jaxlogic.functional import RuleStats, rule_stats
from jaxlogic.functional.priors import consequent
from jaxlogic.metrics import Verdicts
from jaxlogic.nn.blocks import map_blocks
from jaxlogic.selection.candidates import Arena
from jaxlogic.selection.census import distinct_rules
from jaxlogic.selection.selectors import Queries, Selector
from jaxlogic.training.backbone import prediction_loss
from jaxlogic.training.progress import stage

PSEUDO_ROWS = (0.0, 30.0, 100.0, 300.0)
MAX_OVERCONFIDENCE = 0.01
_BETAS = np.geomspace(1 / 16, 16, 17)
_SEARCHED_ROWS = 2048


def count_rules(arena: Arena, rules: np.ndarray) -> RuleStats:
    """The statistics of any number of rules on the arena's table."""
    return map_blocks(lambda block: rule_stats(arena.table, block), rules, 1024)


def fit_beta(stats: RuleStats, targets: np.ndarray) -> float:
    """The smoothing with the least loss on rows given these rules.

    A log-normal prior around 1 decides where the rows say little.
    """
    losses = [len(targets) * prediction_loss(consequent(stats, beta), targets) for beta in _BETAS]
    return float(_BETAS[np.argmin(losses + np.square(np.log(_BETAS)) / 2)])


def _excess(
    queries: Queries, targets: np.ndarray, rules: np.ndarray, given: np.ndarray, stated: np.ndarray
) -> float:
    """Overconfidence beyond what is allowed, or what so few rows would show by chance."""
    if stated.shape[1] == 1:
        return 0.0
    verdicts = Verdicts(queries.truth, rules, given, stated, stated.argmax(axis=1))
    confidence = stated.max(axis=1)[given].mean()
    noise = np.sqrt(max(confidence * (1 - confidence), 0) / len(targets))
    return (verdicts.calibration(targets)["overconfidence"] or 0.0) - max(MAX_OVERCONFIDENCE, noise)


def calibrate(
    arena: Arena,
    search: Selector,
    queries: Queries,
    targets: np.ndarray,
    settings: PriorSettings,
    verbose: bool,
) -> Arena:
    """Takes the fewest pseudo-rows with which validation rows show little overconfidence.

    The arena's table must not hold the validation rows.
    """
    tuned = settings.pseudo_rows == "auto"
    queries, targets = queries.take(slice(_SEARCHED_ROWS)), targets[:_SEARCHED_ROWS]
    # Pseudo-rows that rival the data would leave the leak no say.
    most = count_rules(arena, np.zeros((1, search.max_length), np.int32)).support[0] / 10
    options = [m for m in PSEUDO_ROWS if m <= most] if tuned else [float(settings.pseudo_rows)]
    with stage("calibration", len(options), verbose) as advance:
        for pseudo_rows in options:
            priors = arena.priors._replace(pseudo_rows=np.float32(pseudo_rows))
            chosen, _ = search.choose(arena._replace(priors=priors), {}, queries)
            rules, given = distinct_rules(chosen)
            stats = count_rules(arena, rules)
            if settings.beta == "auto":
                beta = fit_beta(jax.tree.map(lambda field: field[given], stats), targets)  # noqa: B023
                priors = priors._replace(beta=np.float32(beta))
            excess = _excess(queries, targets, rules, given, consequent(stats, priors.beta))
            advance(f"{pseudo_rows:g} pseudo-rows")
            if excess <= 0:
                break
    # Log loss judges the rows that get a rule, which are purer than all the rows under it.
    while excess > 0 and settings.beta == "auto" and priors.beta < 1:
        priors = priors._replace(beta=2 * priors.beta)
        excess = _excess(queries, targets, rules, given, consequent(stats, priors.beta))
    return arena._replace(priors=priors)
