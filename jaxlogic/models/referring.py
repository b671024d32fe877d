"""Certifying where a classifier may decide by itself, on labelled rows that it has never seen.

For each class, the cut-offs on its stated probability are tested in a fixed order, from strict to lax, until
one fails (Angelopoulos et al., 2021). That order needs no correction for the number of tests. Each test is
Clopper and Pearson's, on the effective number of rows. The 5% chance of a false promise is divided among the
classes, and between two places at which the order starts.
"""

import math
import numbers
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from jaxlogic.atoms import bits
from jaxlogic.data.design import Design, summarise
from jaxlogic.data.kinds import bounds_of
from jaxlogic.errors import InputError, warn_all
from jaxlogic.explain.metrics import mean
from jaxlogic.explain.predictions import Predictions
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.parts import Referral
from jaxlogic.rules.sampling import random_slots
from jaxlogic.training.starting import cut_off_between

_FALSE_PROMISE = 0.05
_STARTS = 2
_MOST_CUT_OFFS = 200
_MOST_COMPARED_ROWS = 500_000
_FEWEST_SHARED = 0.1  # Rows are refused if this share of them, beyond chance, are training rows.


def certify(
    stated: np.ndarray, is_right: np.ndarray, design: Design, precision: float, alpha: float
) -> float | None:
    """The lowest cut-off on one class's stated probabilities that keeps the precision, if any does."""
    if not len(stated):
        return None
    levels = np.unique(stated.round(9))[::-1]
    at_least = np.searchsorted(np.sort(-stated.round(9)), -levels, side="right")
    ends = np.unique(np.searchsorted(at_least, np.linspace(0, len(stated), _MOST_CUT_OFFS + 1)[1:]))
    below = np.append(levels[1:], levels[-1] - 1e-3)
    cut_offs = [cut_off_between(float(below[at]), float(levels[at])) for at in ends.tolist()]

    def lower_bound(cut_off: float, outcomes: np.ndarray) -> float:
        is_decided = stated >= cut_off
        found = summarise(outcomes[is_decided].astype(float), design.take(is_decided))
        rows, share = found.effective_rows[0], found.mean[0]
        return (
            special.betaincinv(rows * share, rows * (1 - share) + 1, alpha / _STARTS)
            if share
            else 0.0
        )

    # The starts may not depend on the labels. One is where the stated figures promise the surest pass, and
    # the other has a third as many rows, in case those figures are too high.
    surest = int(np.argmax([lower_bound(cut_off, stated) for cut_off in cut_offs]))
    passed = []
    for start in {surest, int(np.searchsorted(at_least[ends], at_least[ends[surest]] / 3))}:
        for cut_off in cut_offs[start:]:
            if lower_bound(cut_off, is_right) < precision:
                break
            passed.append(cut_off)
    return min(passed, default=None)


def _has_training_rows(rows: Predictions) -> bool:
    """Whether more of these rows are found among the training rows than would be by chance."""
    fitted = rows.fitted
    if fitted.rows is None:
        supports = bits.unpack(fitted.pool.evaluate(rows.table)).sum(axis=0)
        return bool(((supports == fitted.associations.supports) | fitted.erased_atoms).all())
    chunks = np.array_split(random_slots(fitted, _MOST_COMPARED_ROWS), 8)
    known = pd.Series(
        np.concatenate([bits.row_keys(fitted.rows.rows(some).truth) for some in chunks])
    )
    keys = fitted.row_keys(rows.table)
    # A new row has a twin in training as often as a training row has one among the others.
    by_chance, found = known.duplicated(keep=False).mean(), np.isin(keys, known).mean()
    error = (by_chance * (1 - by_chance) * (1 / len(keys) + 2 / len(known))) ** 0.5
    return (
        found - by_chance > _FEWEST_SHARED * (1 - by_chance) + 4 * error
        or fitted.rows.find_rows(keys) is not None
    )


def with_referral(rows: Predictions, precision: float) -> Fitted:
    """The model that refers the rows on which these labelled ones cannot certify that precision."""
    fitted, schema = rows.fitted, rows.fitted.pool.schema
    if not isinstance(precision, numbers.Real) or not 0 < float(precision) < 1:
        raise InputError(
            f"precision must be a share between 0 and 1, such as 0.95, not {precision!r}."
        )
    if _has_training_rows(rows):
        raise InputError(
            "These rows include the model's training rows, on which it is right too often. Pass rows that "
            "the fit never saw. On the command line, leave out DATA to use the held-out ones."
        )
    # A model of an earlier format has no bounds on its numbers, so these rows supply them.
    columns = tuple(
        replace(c, bounds=c.bounds or bounds_of(c, rows.table.columns[c.name]))
        for c in schema.columns
    )
    alpha, is_familiar = _FALSE_PROMISE / fitted.target.outputs, ~rows.is_unfamiliar
    cut_offs, counts, observed = [], [], []
    for at in range(fitted.target.outputs):
        own = np.flatnonzero((rows.predicted == at) & is_familiar)
        is_right = np.asarray(rows.targets)[own] == at
        cut_offs.append(
            certify(rows.stated[own, at], is_right, rows.design.take(own), precision, alpha)
        )
        is_decided = rows.stated[own, at] >= (cut_offs[-1] or 0)
        counts.append(int(is_decided.sum()))
        observed.append(mean(is_right, rows.design.relative[own], is_decided))
    needed = math.ceil(math.log(alpha / _STARTS) / math.log(precision))
    warn_all(
        f"{label!r} is always referred, as no cut-off could be certified. Of the {count:,} rows that are "
        f"predicted so, {share or 0:.1%} are right. Even if all were, a precision of {precision:g} would "
        f"take at least {needed:,} independent rows."
        for label, cut_off, count, share in zip(
            fitted.target.classes, cut_offs, counts, observed, strict=True
        )
        if cut_off is None
    )
    referral = Referral(
        precision=float(precision),
        cut_offs=tuple(cut_offs),
        rows=tuple(counts),
        observed=tuple(observed),
        needed=needed,
    )
    return replace(
        fitted,
        pool=replace(fitted.pool, schema=replace(schema, columns=columns)),
        referral=referral,
    )


def referral_frame(fitted: Fitted) -> pd.DataFrame:
    """A line for each class, with its cut-off and the rows that certified it."""
    assert fitted.referral is not None
    referral, labels = fitted.referral, pd.Series(fitted.target.classes, dtype=object)
    cut_offs, observed = (np.array(own, float) for own in (referral.cut_offs, referral.observed))
    frame = pd.DataFrame(
        {"decision": labels, "cut_off": cut_offs, "rows": referral.rows, "precision": observed}
    )
    return frame.assign(rows_needed=referral.needed)
