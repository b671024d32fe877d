"""Freezing the backbone and indexing the rows; and at the end, turning a draft into a model.

A recount takes its records from new rows by the same functions.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.backbones.bag import BagPart
from jaxlogic.backbones.building import Backbone
from jaxlogic.backbones.neural import NeuralBackbone
from jaxlogic.backbones.row_arrays import EncodedRows, encode_corpus
from jaxlogic.config.settings import Settings
from jaxlogic.data.frames import spread_rows
from jaxlogic.data.repeats import INSPECTED_ROWS, block_notes
from jaxlogic.data.training_set import TrainingSet
from jaxlogic.errors import InputError, quietly, warn_all
from jaxlogic.rules.balancing import balanced, misplaced_notes
from jaxlogic.rules.beliefs import BeliefMap, LabelledBeliefs
from jaxlogic.rules.books import with_book
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.index import RowIndex
from jaxlogic.rules.lists import with_list
from jaxlogic.rules.parts import Tuning
from jaxlogic.rules.relevance import find_relevance
from jaxlogic.rules.selectors import threshold_rows
from jaxlogic.runtime import take
from jaxlogic.training.draft import Draft, model_and_sample, trained_backbone
from jaxlogic.training.shortfall import shortfall_notes

_MOST_AUTOMATIC_GROUPS = 10
_MOST_UNEVEN = 20  # Weights get a warning if they leave less than one effective row in so many.
_CHUNK_ROWS = 65_536
# Each checked row costs several passes of the backbone. This many fix a total to about 1%.
_CHECKED_ROWS = 1024
# Each further class takes as many again, up to these numbers with a bag of words and with any other.
_MOST_CHECKED_IN_A_BAG, _MOST_CHECKED_ROWS = 16_384, 2048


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
    amounts = data.targets * data.weights
    return float(np.float32(np.median(amounts[amounts > 0]) / 2))


def _target_range(data: TrainingSet) -> tuple[float, ...]:
    """The least and the greatest target, rounded outwards so that neither is one person's value."""
    if data.target.classes:
        return ()
    low, high = data.target.in_units(np.quantile(data.targets, [0, 1])).tolist()
    step = (
        10.0 ** (math.floor(math.log10(high - low) + 1e-9) - 1) if high > low else abs(low) or 1.0
    )
    return step * math.floor(round(low / step, 6)), step * math.ceil(round(high / step, 6))


def _design_notes(data: TrainingSet) -> Iterator[str]:
    rows, weights = len(data.targets), data.design.relative
    if (unevenness := np.square(weights).mean()) > _MOST_UNEVEN:
        yield (
            f"The weights are so uneven that the {rows:,} rows are worth {rows / unevenness:,.0f} of equal "
            f"weight, and the heaviest has {weights.max() / rows:.0%} of the total. Check it, or cap them."
        )
    if not (data.design.has_own_groups or data.schema.inputs):
        first = np.arange(min(rows, INSPECTED_ROWS))
        if data.split_groups is not None:  # Copies are allowed for already.
            first = np.unique(data.split_groups[first], return_index=True)[1]
        yield from block_notes(data.schema.read(data.corpus.take(first)))


def tuned_for_design(
    tuning: Tuning, data: TrainingSet, settings: Settings, earlier_effect: float = 1
) -> Tuning:
    """The tuning for these rows' weights and groups. It warns of anything in them that deserves a look.

    Smoothing that was fitted on other rows, of the design effect `earlier_effect`, is kept as a number of
    independent rows.
    """
    warn_all(_design_notes(data))
    prior, factor = settings.prior, data.design.effect / earlier_effect
    return replace(
        tuning,
        beta=tuning.beta * (factor if prior.beta == "auto" else 1),
        pseudo_rows=tuning.pseudo_rows * (factor if prior.pseudo_rows == "auto" else 1),
        min_groups=_min_groups(data, settings, tuning.min_support),
        least_total=_least_total(data),
        target_range=_target_range(data),
        top_weight=(top := data.design.top_weight(data.targets)) and float(f"{top:.2g}"),
    )


def calibrating_map(
    data: TrainingSet,
    settings: Settings,
    beliefs: np.ndarray,
    positions: np.ndarray | slice = slice(None),
) -> BeliefMap:
    """The map that calibrates the beliefs of the rows at these positions, which stand for all."""
    if not settings.calibrated:
        return BeliefMap()
    strata, own = data.strata[positions], data.weights[positions]
    weights = (
        own * np.bincount(data.strata, data.weights)[strata] / np.bincount(strata, own)[strata]
    )
    return LabelledBeliefs(
        data.target, beliefs, data.targets[positions], weights, data.design.effect
    ).fit_map()


def with_negated(index: RowIndex, data: TrainingSet, pool: AtomPool, truth: np.ndarray) -> RowIndex:
    """The index of all rows, with the atoms that hold on a row only through a negated word."""
    if not pool.negations:
        return index
    (differs,) = encode_corpus(data.corpus, pool, citable=True)
    differs ^= (
        truth  # In place, since a third copy of all truths would be the fit's peak of memory.
    )
    return replace(index, negated=np.column_stack(bits.to_sparse(differs).nonzero()))


def build_fitted(
    draft: Draft,
    backbone: Backbone,
    positions: np.ndarray | slice,
    beliefs: np.ndarray,
    sample: EncodedRows,
) -> Fitted:
    """The model that counts on the rows at these positions, given the backbone's `beliefs` of them.

    The atoms' relevance is measured on the `sample`. Its beliefs and `beliefs` are both calibrated here.
    """
    data, target = draft.data, draft.data.target
    belief_map = calibrating_map(data, draft.settings, beliefs, positions)
    beliefs, strata = belief_map(beliefs, target), data.strata[positions]
    design = data.design if isinstance(positions, slice) else data.design.take(positions)
    return Fitted(
        settings=draft.settings,
        target=target,
        pool=draft.pool,
        backbone=backbone,
        belief_map=belief_map,
        rows=RowIndex.of(
            draft.rows.truth[positions], beliefs, data.targets[positions], strata, design
        ),
        relevance=find_relevance(
            draft.pool, sample._replace(beliefs=belief_map(sample.beliefs, target))
        ),
        tuning=draft.tuning,
        code=draft.code,
        unseen=draft.unseen,
    )


def _with_checked_rows(fitted: Fitted, data: TrainingSet) -> Fitted:
    """Checks the words of some sampled rows, evenly spread over the beliefs, to measure totals on them."""
    if not (fitted.word_check and fitted.settings.calibrated):
        return fitted
    by_belief, backbone = data.sample[np.argsort(fitted.index.slots[data.sample])], fitted.backbone
    is_bag = isinstance(backbone, NeuralBackbone) and isinstance(backbone.parts[0], BagPart)
    wanted = _CHECKED_ROWS * max(fitted.target.outputs - 1, 1)
    count = min(wanted, _MOST_CHECKED_IN_A_BAG if is_bag else _MOST_CHECKED_ROWS)
    rows = np.sort(by_belief[spread_rows(len(by_belief), count)])
    with quietly():  # These rows have had their warnings.
        _, truth = fitted.evaluate_atoms(fitted.pool.schema.rows(data.corpus, rows))
    return replace(fitted, rows=replace(fitted.index, checked_rows=rows, checked_truth=truth))


def index_rows(draft: Draft) -> Draft:
    """Freezes the backbone, and sorts and packs all rows by its beliefs, so that rules can be counted.

    Args:
        draft: One whose backbone is trained.
    """
    backbone = trained_backbone(draft, final=True)
    data, (truth, inputs, *_) = draft.data, draft.rows
    if draft.indexed and (draft.indexed[0].generator or draft.indexed[0].estimator):
        raise InputError(
            "Indexing again would discard the draft's generator and estimator. Call index_rows "
            "once, before their stages."
        )
    # Only the sample's vectors are kept, since those of all rows might not fit in memory.
    beliefs = np.empty((len(truth), data.target.outputs), np.float32)
    z, beliefs[data.sample] = backbone.run(take(inputs, data.sample))
    rest = np.delete(np.arange(len(truth)), data.sample)
    for start in range(0, len(rest), _CHUNK_ROWS):
        some = rest[start : start + _CHUNK_ROWS]
        beliefs[some] = backbone.run(take(inputs, some))[1]
    sample = EncodedRows(truth[data.sample], z, beliefs[data.sample])
    fitted = build_fitted(draft, backbone, slice(None), beliefs, sample)
    fitted = _with_checked_rows(
        replace(fitted, rows=with_negated(fitted.index, data, draft.pool, truth)), data
    )
    return replace(
        draft, indexed=(fitted, fitted.stored_rows(fitted.index.slots[data.sample])._replace(z=z))
    )


def with_closed_rules(fitted: Fitted) -> Fitted:
    """The model with a new book or list, as its settings ask."""
    code = replace(fitted.code, generator=None)
    fitted = replace(
        fitted.for_revising(),
        whole_book=None,
        scorecard=None,
        code=code,
        generator={},
        estimator={},
    ).tuned(price=(), factors=())
    closed = with_list(fitted) if fitted.is_list else with_book(fitted)
    warn_all(misplaced_notes(closed))
    return closed


def finish_draft(draft: Draft) -> Fitted:
    """The balanced model. A book or list is picked now; without a trained generator it searches."""
    fitted, encoded = model_and_sample(draft)
    if fitted.is_estimated and not (fitted.generator and fitted.estimator):
        raise InputError("Estimated probabilities need a generator and an estimator. Train both.")
    if fitted.settings.max_rules:
        fitted = with_closed_rules(fitted)
        if (unseen := draft.unseen) is not None:
            rules, given, *_ = fitted.choose([unseen])
            labelled = take(draft.validation, slice(len(given)))
            warn_all(
                shortfall_notes(fitted, fitted.figures(rules)[given], unseen.beliefs, labelled)
            )
        return fitted
    if not fitted.generator:
        return balanced(replace(fitted, settings=replace(fitted.settings, selector="search")))
    if (generator := fitted.settings.generator).prune and generator.searched_share:
        _, costs = fitted.selector.run(threshold_rows(encoded))
        fitted = fitted.tuned(
            search_above_cost=float(np.quantile(costs, 1 - generator.searched_share))
        )
    return balanced(
        fitted, lambda positions: fitted.backbone.run(take(draft.rows.inputs, positions))[0]
    )
