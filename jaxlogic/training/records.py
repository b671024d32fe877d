"""From labelled rows to the records of rules. A fit and a recount both come this way."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from jaxlogic.atoms.pool import AtomPool
from jaxlogic.backbones.row_arrays import EncodedRows, encode_corpus
from jaxlogic.config import Settings
from jaxlogic.counting.belief_map import BeliefMap, Believed
from jaxlogic.counting.index import RowIndex
from jaxlogic.counting.rule_space import Tuning
from jaxlogic.data.repeats import INSPECTED_ROWS, block_notes
from jaxlogic.data.training_set import TrainingSet
from jaxlogic.errors import InputError, warn_all

_MOST_AUTOMATIC_GROUPS = 10
_MOST_UNEVEN = 20  # Weights get a warning if they leave less than one effective row in so many.


def _min_groups(data: TrainingSet, settings: Settings, min_support: int) -> int:
    if data.design.groups is None:
        return 1
    groups = len(data.design.group_sizes)
    if settings.min_groups != "auto":
        if settings.min_groups > groups:
            raise InputError(
                f"min_groups is {settings.min_groups}, but the rows have {groups} groups. Lower it, or "
                "leave it at 'auto'."
            )
        return settings.min_groups
    wanted = min(max(round(groups**0.5), 2), _MOST_AUTOMATIC_GROUPS, min_support)
    if settings.min_support != "auto":
        return wanted
    # A rare class may have been allowed a rule of fewer independent rows than that.
    return min(wanted, max(round(min_support / data.design.effect), 2))


def _least_total(data: TrainingSet) -> float:
    """Half of a typical amount that is not zero. For a rate that is half an event, as in Jeffreys' prior."""
    if not data.target.deviance.is_for_amounts:
        return 0.0
    amounts = data.targets * (1 if (weights := data.weights_of()) is None else weights)
    return float(np.float32(np.median(amounts[amounts > 0]) / 2))


def _design_notes(data: TrainingSet) -> Iterator[str]:
    rows, weights = len(data.targets), data.design.relative
    if weights is not None and (unevenness := np.square(weights).mean()) > _MOST_UNEVEN:
        yield (
            f"The weights are so uneven that the {rows:,} rows are worth {rows / unevenness:,.0f} of equal "
            f"weight, and the heaviest has {weights.max() / rows:.0%} of the total. Check it, or cap them."
        )
    if not data.design.has_own_groups:
        first = np.arange(min(rows, INSPECTED_ROWS))
        if data.together is not None:  # Copies are allowed for already.
            first = np.unique(data.together[first], return_index=True)[1]
        yield from block_notes(data.schema.read(data.corpus.take(first)))


def tuned_for_design(tuning: Tuning, data: TrainingSet, settings: Settings) -> Tuning:
    """The tuning for these rows' weights and groups. It warns of anything in them that deserves a look.

    Smoothing that was fitted on other rows is kept as a number of independent rows.
    """
    warn_all(_design_notes(data))
    prior, design = settings.prior, data.design
    factor = design.effect / tuning.design_effect
    return dataclasses.replace(
        tuning,
        beta=tuning.beta * (factor if prior.beta == "auto" else 1),
        pseudo_rows=tuning.pseudo_rows * (factor if prior.pseudo_rows == "auto" else 1),
        design_effect=design.effect,
        min_groups=_min_groups(data, settings, tuning.min_support),
        largest_group=int(design.group_sizes.max()),
        least_total=_least_total(data),
    )


def calibrating_map(
    data: TrainingSet,
    settings: Settings,
    beliefs: np.ndarray,
    positions: np.ndarray | slice = slice(None),
    learned: Believed | None = None,
) -> BeliefMap:
    """The map that calibrates the beliefs of the rows at these positions, which stand for all.

    `learned` holds the rows that the backbone learned from, if they are other rows.
    """
    if not settings.calibrated:
        return BeliefMap()
    strata, own = data.strata[positions], data.weights_of(positions)
    weights = np.bincount(data.strata, data.weights_of())[strata] / np.bincount(strata, own)[strata]
    weights = weights if own is None else own * weights
    believed = Believed(data.target, beliefs, data.targets[positions], weights)
    return believed.fit_map(data.design.effect, learned)


def index_of(
    data: TrainingSet, pool: AtomPool, truth: np.ndarray, beliefs: np.ndarray
) -> tuple[RowIndex, np.ndarray]:
    """The index of all rows, and the packed truths of the atoms that their rules may cite."""
    citable = None
    if pool.negations:
        (citable,) = encode_corpus(data.corpus, pool, [], citable=True)
    rows = EncodedRows.of(truth, beliefs)
    index = RowIndex.of(rows, data.targets, data.strata, data.design, citable)
    return index, truth if citable is None else citable
