"""A book or a list with its records taken from other rows, which go the same way as those of a fit."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from jaxlogic.backbones.row_arrays import encode_corpus
from jaxlogic.counting.book import Book
from jaxlogic.counting.steering import Steering
from jaxlogic.data.design import Design
from jaxlogic.data.profiles import with_profiles
from jaxlogic.data.table import Table
from jaxlogic.data.training_set import Labelled, training_set
from jaxlogic.errors import listing, warn_all
from jaxlogic.explain.book_tables import book_of
from jaxlogic.explain.outcomes import outcomes_of
from jaxlogic.inference.fitted import Fitted, Provenance
from jaxlogic.inference.predictor import Predictor
from jaxlogic.models.revising import revised, with_beliefs
from jaxlogic.training.records import calibrating_map, index_of, tuned_for_design
from jaxlogic.training.shortfall import check_backbone_is_current


def _with_earlier_records(predictor: Predictor) -> Book:
    """The whole book, including any rules that steering has taken out, with today's records."""
    whole, in_force = predictor.fitted.selector.book, book_of(predictor, "A recount")
    assert whole is not None
    earlier = np.zeros((len(whole.ids), 1 + predictor.fitted.target.outputs))
    supports = predictor.counter.counts(in_force.rules).sum(axis=1)
    stated = outcomes_of(predictor).stated(in_force.rules)
    earlier[np.isin(whole.ids, in_force.ids)] = np.column_stack([supports, stated])
    return dataclasses.replace(whole, earlier=earlier)


def _with_earlier_names(design: Design, earlier: Design) -> Design:
    """Weights and groups that come without a name keep the one that they had, and a rate stays one."""
    names, old = design.names, earlier.names
    names = names._replace(
        weights=names.weights or old.weights,
        groups=names.groups or old.groups,
        is_rate=old.is_rate and design.weights is not None,
    )
    return dataclasses.replace(design, names=names)


def _thin_rule_notes(predictor: Predictor) -> Iterator[str]:
    fitted, book, counter = predictor.fitted, book_of(predictor, "A recount"), predictor.counter
    tuning, selector = fitted.tuning, fitted.selector
    has_rows = counter.counts(book.rules).sum(axis=1) >= tuning.min_support
    has_groups = fitted.has_enough_groups(book.rules, counter)
    fate = "They are given to no row"
    if not selector.weighs_costs:
        fate = f"The {selector.name} still gives them"
    for is_thin, fewest, what in (
        (~has_rows, tuning.min_support, "rows"),
        (has_rows & ~has_groups, tuning.min_groups, "groups"),
    ):
        if thin := book.ids[is_thin & (book.ids > 0)].tolist():
            yield (
                f"The rules {listing(thin)} now cover fewer than {fewest} {what}. {fate}. Recount on "
                f"more {what}."
            )


def recounted(predictor: Predictor, rows: Labelled, provenance: Provenance | None) -> Fitted:
    """The model with its rules counted on these rows instead of the training rows."""
    fitted, book = predictor.fitted, _with_earlier_records(predictor)
    settings, unsteered = fitted.settings, dataclasses.replace(fitted, steering=Steering())
    rows = rows._replace(design=_with_earlier_names(rows.design, fitted.index.design))
    data = training_set(rows, fitted.pool.schema, fitted.target, settings)
    readers = [Predictor(unsteered), *([predictor] if fitted.steering.bans else [])]

    def believe(table: Table, truth: np.ndarray) -> np.ndarray:
        """`[rows, readers, outputs]`: the beliefs before any ban, and then after it."""
        return np.stack([reader.beliefs(table) for reader in readers], axis=1)

    truth, beliefs = encode_corpus(data.corpus, fitted.pool, [believe])
    further = calibrating_map(data, settings, beliefs[:, 0], learned=unsteered.believed)
    index, _ = index_of(data, fitted.pool, truth, further(beliefs[:, 0], fitted.target.deviance))
    new = dataclasses.replace(
        fitted,
        pool=dataclasses.replace(
            fitted.pool, schema=with_profiles(fitted.pool.schema, data.sampled)
        ),
        index=index,
        tuning=tuned_for_design(fitted.tuning, data, settings),
        selector=fitted.selector.with_book(book),
        belief_map=fitted.belief_map.then(further),
        unseen=None,
        provenance=provenance,
    )
    if fitted.steering.bans:
        steering = with_beliefs(new, beliefs[index.positions, 1], fitted.believed)
        new = dataclasses.replace(new, steering=steering)
    warn_all(_thin_rule_notes(Predictor(new)))
    new = revised(new)
    check_backbone_is_current(Predictor(new))
    return new
