"""Freezing the backbone and indexing the rows; and at the end, turning a draft into a model."""

import dataclasses

import numpy as np
import pandas as pd

from jaxlogic.backbones.bag import BagFeaturizer
from jaxlogic.backbones.neural import NeuralBackbone
from jaxlogic.backbones.protocol import Backbone
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.counting.rule_space import RuleSpace
from jaxlogic.data.corpus import spread_rows
from jaxlogic.data.training_set import TrainingSet
from jaxlogic.errors import InputError, quietly, warn_all
from jaxlogic.inference.balancing import balanced, balanced_after_training, with_first_price
from jaxlogic.inference.fitted import Fitted
from jaxlogic.inference.predictor import Predictor
from jaxlogic.inference.word_check import WordCheck, checks_words
from jaxlogic.runtime.blocks import take
from jaxlogic.training.draft import Draft, IndexedDraft, advance, as_indexed, as_trained
from jaxlogic.training.records import calibrating_map, index_of
from jaxlogic.training.shortfall import shortfall_notes

_CHUNK_ROWS = 65_536
# Each checked row costs several passes of the backbone. This many fix a total to about 1%.
_CHECKED_ROWS = 1024
# Each further class takes as many again, up to these numbers with a bag of words and with any other.
_MOST_CHECKED_IN_A_BAG, _MOST_CHECKED_ROWS = 16_384, 2048


def has_trained_selector(draft: IndexedDraft) -> bool:
    """Whether the selector has a network whose weights have been set."""
    return bool(draft.selector.to_record().weights)


def _with_checked_rows(
    space: RuleSpace, backbone: Backbone, data: TrainingSet, citable: np.ndarray
) -> RuleSpace:
    """Checks the words of some sampled rows, evenly spread over the beliefs, for prices to be set on."""
    if not (checks_words(space) and space.settings.calibrated):
        return space
    by_belief = data.sample[np.argsort(space.index.slots[data.sample])]
    is_bag = isinstance(backbone, NeuralBackbone) and isinstance(
        backbone.featurizers[0], BagFeaturizer
    )
    wanted = _CHECKED_ROWS * max(space.target.outputs - 1, 1)
    count = min(wanted, _MOST_CHECKED_IN_A_BAG if is_bag else _MOST_CHECKED_ROWS)
    rows = np.sort(by_belief[spread_rows(len(by_belief), count)])
    with quietly():  # These rows have had their warnings.
        table = space.pool.schema.read(data.corpus.take(rows))
    truth = WordCheck(space, backbone)(table, citable[rows])
    index = dataclasses.replace(space.index, checked_rows=rows, checked_truth=truth)
    return dataclasses.replace(space, index=index)


def _priced_sample(draft: IndexedDraft) -> tuple[EncodedRows, np.ndarray | None]:
    """The rows, with their `z` and weights, on which a trained selector's price is corrected."""
    index, data = draft.space.index, draft.data
    if index.checked_rows is None or index.checked_truth is None:
        return draft.encoded, data.weights_of(data.sample)
    rows = take(draft.encoded, pd.Index(data.sample).get_indexer(index.checked_rows))
    return rows._replace(truth=index.checked_truth), data.weights_of(index.checked_rows)


def index_rows(draft: Draft) -> Draft:
    """Freezes the backbone, and sorts and packs all rows by its beliefs, so that rules can be counted.

    Args:
        draft: One whose backbone is trained.
    """
    if isinstance(draft, IndexedDraft) and (has_trained_selector(draft) or draft.estimator):
        raise InputError(
            "Indexing again would discard the draft's generator and estimator. Call index_rows "
            "once, before their stages."
        )
    trained, data = as_trained(draft), draft.data
    backbone, (truth, inputs, *_) = trained.blend.apply(draft.backbone, final=True), draft.rows
    # Only the sample's vectors are kept, since those of all rows might not fit in memory.
    beliefs = np.empty((len(truth), backbone.outputs), np.float32)
    z, beliefs[data.sample] = backbone.run(take(inputs, data.sample))
    rest = np.delete(np.arange(len(truth)), data.sample)
    for start in range(0, len(rest), _CHUNK_ROWS):
        some = rest[start : start + _CHUNK_ROWS]
        beliefs[some] = backbone.run(take(inputs, some))[1]
    belief_map = calibrating_map(data, draft.settings, beliefs)
    beliefs = belief_map(beliefs, data.target.deviance)
    index, citable = index_of(data, draft.pool, truth, beliefs)
    sample = EncodedRows(truth[data.sample], z, beliefs[data.sample])
    space = dataclasses.replace(draft.rule_space(index, sample), belief_map=belief_map)
    space = _with_checked_rows(space, backbone, data, citable)
    return advance(
        trained,
        IndexedDraft,
        space=with_first_price(space, draft.selector) if draft.selector.learns else space,
        encoded=sample._replace(truth=citable[data.sample]),
        teacher_rules=None,
    )


def finish_draft(draft: Draft, keeps_price: bool = True) -> Fitted:
    """The model, with its selector fitted and priced. An untrained generator gives way to the search.

    A script's generator `keeps_price`, so that the model gives the rules that `build_predictor` gave.
    """
    draft = as_indexed(draft)
    settings = draft.settings
    if settings.probabilities == "estimated" and not (
        has_trained_selector(draft) and draft.estimator
    ):
        raise InputError("Estimated probabilities need a generator and an estimator. Train both.")
    selector, tuning = draft.selector.fit(draft.space, draft.encoded)
    if selector.name != draft.selector.name:
        settings = dataclasses.replace(settings, selector=selector.name)  # type: ignore[arg-type]
    fitted = dataclasses.replace(draft.model, settings=settings, selector=selector, tuning=tuning)
    if selector.learns and settings.calibrated:
        fitted = balanced_after_training(fitted, *_priced_sample(draft), keeps_price)
    else:
        fitted = balanced(fitted)
    # A book or a list did not exist yet when `calibrate` ran, so its rules are compared with the
    # backbone here.
    if selector.book is not None and draft.unseen is not None:
        predictor = Predictor(fitted)
        rules, given, beliefs, _ = predictor.choose([draft.unseen])
        labelled = take(draft.validation, slice(len(given)))
        warn_all(shortfall_notes(fitted, predictor.stated(rules)[given], beliefs, labelled))
    return fitted
