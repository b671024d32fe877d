"""Giving rows to a fitted book or list: new ones for a recount, or those of its fit again."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxlogic.backbones.row_arrays import encode_corpus
from jaxlogic.data.design import Design, DesignNames
from jaxlogic.data.kinds import with_profiles
from jaxlogic.data.table import Table
from jaxlogic.data.training_set import Labelled, TrainingSet, training_set
from jaxlogic.errors import InputError, listing, warn_all
from jaxlogic.explain.book_tables import book_of
from jaxlogic.models.revising import revised, with_beliefs
from jaxlogic.rules.beliefs import BeliefMap
from jaxlogic.rules.distilling import learned_from_labels
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.index import RowIndex
from jaxlogic.rules.parts import Book, Provenance
from jaxlogic.rules.scorecard import CardBackbone, PointScale
from jaxlogic.rules.steering import Steering
from jaxlogic.training.indexing import calibrating_map, tuned_for_design, with_negated
from jaxlogic.training.shortfall import check_backbone_is_current


def _with_earlier_records(fitted: Fitted) -> Book:
    """The whole book, including any rules that steering has taken out, with today's records."""
    whole, in_force = fitted.whole_book, book_of(fitted, "A recount")
    assert whole is not None
    earlier = np.zeros((len(whole.ids), 1 + fitted.target.outputs))
    supports = fitted.records.counts(in_force.rules).sum(axis=1)
    stated = fitted.stated(in_force.rules)
    earlier[np.isin(whole.ids, in_force.ids)] = np.column_stack([supports, stated])
    return replace(whole, earlier=earlier)


def _with_earlier_names(design: Design, earlier: DesignNames) -> Design:
    """Weights and groups that come without a name keep the one that they had, and a rate stays one."""
    names, old = design.names, earlier
    names = names._replace(
        weights=names.weights or old.weights,
        groups=names.groups or old.groups,
        is_rate=old.is_rate and design.weights is not None,
    )
    return replace(design, names=names)


def _thin_rule_notes(fitted: Fitted) -> Iterator[str]:
    book, tuning = book_of(fitted, "A recount"), fitted.tuning
    has_rows = fitted.records.counts(book.rules).sum(axis=1) >= tuning.min_support
    has_groups = fitted.has_enough_groups(book.rules)
    fate = "The list still gives them" if fitted.is_list else "They are given to no row"
    for is_thin, fewest, what in (
        (~has_rows, tuning.min_support, "rows"),
        (has_rows & ~has_groups, tuning.min_groups, "groups"),
    ):
        if thin := book.ids[is_thin & (book.ids > 0)].tolist():
            yield (
                f"The rules {listing(thin)} now cover fewer than {fewest} {what}. {fate}. Recount on "
                f"more {what}."
            )


def _as_training_set(fitted: Fitted, rows: Labelled) -> TrainingSet:
    rows = rows._replace(design=_with_earlier_names(rows.design, fitted.census.names))
    return training_set(rows, fitted.pool.schema, fitted.target, fitted.settings)


def _read(fitted: Fitted, data: TrainingSet) -> list[np.ndarray]:
    """The rows' truths and their beliefs; and if anything is banned, their beliefs after that too."""
    readers = [replace(fitted, steering=Steering()), fitted] if fitted.steering.bans else [fitted]
    return encode_corpus(
        data.corpus, fitted.pool, lambda table, _: tuple(r.beliefs(table) for r in readers)
    )


def _on_rows(fitted: Fitted, data: TrainingSet, truth: np.ndarray, beliefs: np.ndarray) -> Fitted:
    """The model with these as its training rows. Any ban is taken to leave the beliefs as they are."""
    index = RowIndex.of(truth, beliefs, data.targets, data.strata, data.design)
    steering = replace(fitted.steering, beliefs=None, checked_truth=None, is_erased=False)
    return replace(fitted, rows=with_negated(index, data, fitted.pool, truth), steering=steering)


def _with_relearned_card(fitted: Fitted, data: TrainingSet) -> Fitted:
    """The book whose card has learned from these rows, and has taken the place of the outdated backbone."""
    (truth,), card, target = (
        encode_corpus(data.corpus, fitted.pool),
        fitted.scorecard,
        fitted.target,
    )
    assert card is not None
    scores = PointScale(target).figures(card.total(truth)).astype(np.float32)
    backbone = CardBackbone(learned_from_labels(_on_rows(fitted, data, truth, scores)), target)
    fitted = replace(
        fitted,
        backbone=backbone,
        scorecard=backbone.card,
        belief_map=BeliefMap(),
        code=replace(fitted.code, backbone=None),
        steering=replace(fitted.steering, belief_map=BeliefMap() if fitted.steering.bans else None),
    )
    return _on_rows(fitted, data, truth, backbone.read(Table.empty(), truth)[0])


def recounted(fitted: Fitted, rows: Labelled, provenance: Provenance | None) -> Fitted:
    """The model with its rules counted on these rows instead of the training rows."""
    book, data = _with_earlier_records(fitted), _as_training_set(fitted, rows)
    fitted = replace(
        fitted.uncertified(),
        pool=replace(fitted.pool, schema=with_profiles(fitted.pool.schema, data.sampled)),
        tuning=tuned_for_design(fitted.tuning, data, fitted.settings, fitted.census.effect),
        whole_book=book,
        unseen=None,
        provenance=provenance,
        digest=None,
    )
    if fitted.scorecard:
        fitted = _with_relearned_card(fitted, data)
    else:
        truth, beliefs, *steered = _read(fitted, data)
        further = calibrating_map(data, fitted.settings, beliefs)
        fitted = _on_rows(fitted, data, truth, further(beliefs, fitted.target))
        fitted = with_beliefs(fitted, *steered) if steered else fitted
        fitted = replace(fitted, belief_map=fitted.belief_map.then(further))
    warn_all(_thin_rule_notes(fitted))
    fitted = revised(fitted)
    check_backbone_is_current(fitted)
    return fitted


def _difference(fitted: Fitted, again: Fitted) -> str | None:
    """How the rows of one model differ from those of another, in words; None if no count shows any."""
    old, new = fitted.census, again.census
    if old.size != new.size:
        return f"it was fitted on {old.size:,} rows, and these are {new.size:,}"
    for what in ("weights", "groups"):
        if (had := getattr(old, f"has_{what}")) != getattr(new, f"has_{what}"):
            return f"its rows had {what}, and these have none" if had else f"its rows had no {what}"
    differs = (fitted.associations.supports != again.associations.supports) & ~fitted.erased_atoms
    if differs.any():
        return f"{fitted.pool[int(differs.argmax())]} holds on another number of rows"
    book = book_of(fitted, "with_rows")
    for model_figures, found in zip(
        fitted.summary(book.rules), again.summary(book.rules), strict=True
    ):
        if not (
            is_same := np.isclose(
                model_figures, found, rtol=1e-6, atol=1e-9 * fitted.target.scale, equal_nan=True
            )
        ).all():
            return f"rule {book.ids[is_same.argmin()]} has another record on them"
    return None


def with_rows(fitted: Fitted, rows: Labelled) -> Fitted:
    """The model with its training rows again. Raises if they contradict its counts."""
    book_of(fitted, "with_rows")
    data = _as_training_set(fitted, rows)
    truth, beliefs, *steered = _read(fitted, data)
    again = _on_rows(replace(fitted, digest=None), data, truth, beliefs)
    if cause := _difference(fitted, again):
        raise InputError(
            f"These are not the model's training rows: {cause}. Pass the X, y, sample_weight and groups of "
            "its fit, or of its last recount. To count on other rows, call recount."
        )
    if fitted.rows is not None:
        return fitted
    index = again.index.sorted_by(*steered) if steered else again.index
    steering = replace(again.steering, beliefs=steered[0][index.positions] if steered else None)
    return replace(fitted, rows=index, steering=steering)
