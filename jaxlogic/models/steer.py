"""Steering a fitted model by the names of columns, words and atoms."""

import dataclasses
import numbers
from collections.abc import Iterable, Mapping
from difflib import get_close_matches

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.matching import interpret, select
from jaxlogic.data.table import Name, Table
from jaxlogic.errors import InputError, listing, warn_all
from jaxlogic.inference.fitted import Fitted
from jaxlogic.inference.predictor import Predictor
from jaxlogic.inference.word_check import checks_words
from jaxlogic.models.regrouping import without_banned_members
from jaxlogic.models.revising import revised, with_beliefs

DISCOURAGEMENT = 0.05


def _names(given: Iterable[Name] | Name | None) -> list[Name]:
    return [given] if isinstance(given, Name) else list(given or ())


def _struck_rules(fitted: Fitted, given: Iterable[int] | int) -> list[tuple[int, ...]]:
    ids = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not ids:
        return []
    if (book := fitted.selector.book) is None:
        raise InputError(
            "Only a book's rules can be struck. Fit with max_rules, or condense the model first."
        )
    known = {number: rule for rule, number in book.by_rule.items() if rule}
    if unknown := [number for number in ids if number not in known]:
        raise InputError(
            f"Cannot strike {listing(unknown)}. Name a rule_id from 1 to {len(known)}; rule 0 "
            "takes the rows that no other does."
        )
    return [known[number] for number in ids]


def steer(
    fitted: Fitted,
    ban: Iterable[Name] | Name,
    hide: Iterable[Name] | Name,
    discourage: Mapping[Name, float] | Iterable[Name] | Name,
    training: Table | None,
    strike: Iterable[int] | int = (),
) -> Fitted:
    """Adds to a model's steering. `training` holds the rows of its fit."""
    pool, old = fitted.pool, fitted.steering
    banned: dict[str, list[Name]] = {"column": list(old.columns), "word": list(old.words)}
    for name in _names(ban):
        kind, meant, atoms = interpret(name, pool)
        if kind == "atom":
            raise InputError(
                f"{name!r} is a single atom, which the network can infer from the rest of its "
                "column. Ban the column, or hide or discourage the atom."
            )
        if kind == "word" and not atoms.any():
            columns = [str(column) for column in pool.schema.names]
            if '"' not in str(name) and (close := get_close_matches(str(name), columns, 1, 0.75)):
                raise InputError(
                    f"{name!r} is no column. Did you mean {close[0]!r}? To ban it as a word, put it "
                    "in double quotes."
                )
            message = (
                f"{name!r} is no column, and no atom has it. It is banned as a word of the texts."
            )
            warn_all([message])
        if meant not in banned[kind]:
            banned[kind].append(meant)
    costs = (
        discourage
        if isinstance(discourage, Mapping)
        else dict.fromkeys(_names(discourage), DISCOURAGEMENT)
    )
    for name, cost in costs.items():
        if not isinstance(cost, numbers.Real) or not 0 <= float(cost) <= 1000:
            raise InputError(f"The cost of {name!r} must be a number from 0 to 1000, not {cost!r}.")
    select([*_names(hide), *costs], pool)  # Raises for a name that means nothing.
    if costs and not fitted.selector.weighs_costs:
        raise InputError(
            f"A {fitted.selector.name} weighs no costs. Discourage first and condense then, or strike a rule."
        )
    new = dataclasses.replace(
        old,
        struck=tuple(dict.fromkeys([*old.struck, *_struck_rules(fitted, strike)])),
        columns=tuple(banned["column"]),
        words=tuple(map(str, banned["word"])),
        hidden=tuple(dict.fromkeys([*old.hidden, *map(str, _names(hide))])),
        discouraged=tuple(
            (dict(old.discouraged) | {str(k): float(v) for k, v in costs.items()}).items()
        ),
    )
    if new.bans != old.bans or (new.bans and new.beliefs is None):
        trial = dataclasses.replace(
            fitted, steering=dataclasses.replace(new, beliefs=None, belief_map=None)
        )
        new = with_beliefs(trial, _beliefs(trial, training))
    steered = without_banned_members(dataclasses.replace(fitted, steering=new))
    return revised(steered if training is None else _with_words_checked(steered, training))


def _in_order_of_fit(fitted: Fitted, training: Table) -> Table:
    """The training rows, which the user may give in any order, in the order of the fit."""
    index = fitted.index
    if (kept := index.design.kept) is not None and len(training) > max(kept[-1], index.size):
        training = training.take(kept)  # The others had a weight of zero.
    found = index.find_rows(bits.row_keys(fitted.pool.evaluate(training)))
    if found is None:
        raise InputError(f"`data` must be the {index.size:,} rows that the model was fitted on.")
    return training.take(found)


def _with_words_checked(fitted: Fitted, training: Table) -> Fitted:
    """Checks again which words matter in the rows on which prices are set."""
    if (rows := fitted.index.checked_rows) is None or not checks_words(fitted):
        return fitted
    _, truth = Predictor(fitted).read(_in_order_of_fit(fitted, training).take(rows))
    steering = dataclasses.replace(fitted.steering, checked_truth=truth)
    return dataclasses.replace(fitted, steering=steering)


def _beliefs(fitted: Fitted, training: Table | None) -> np.ndarray | None:
    """Recomputes the training rows' beliefs after a ban; None if it can do without them."""
    index, predictor = fitted.index, Predictor(fitted)
    if fitted.backbone.reads_truth_alone:
        stored = [chunk.beliefs for chunk in predictor.encode_stored()]
        return np.concatenate(stored)[index.positions]
    if training is None:
        if not fitted.settings.calibrated:
            return None  # Only the sufficiency needs them, and that is then null.
        raise InputError(
            "After a ban, this model must read its training rows again to keep its figures right, and it "
            "does not store them. Pass the X of its fit as `data` (--training FILE)."
        )
    return predictor.beliefs(_in_order_of_fit(fitted, training))[index.positions]
