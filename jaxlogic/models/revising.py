"""New models from a fitted one, with no training: steered, condensed, or with another cut-off."""

import numbers
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import AT_LEAST, AT_MOST, CONTAINS, Atom
from jaxlogic.atoms.parsing import interpret, select
from jaxlogic.atoms.word_groups import without_words
from jaxlogic.config.changes import make_settings, to_dict
from jaxlogic.data.table import Name, Table
from jaxlogic.errors import InputError, listing, warn_all
from jaxlogic.rules.balancing import balanced, misplaced_notes
from jaxlogic.rules.beliefs import BeliefMap, LabelledBeliefs
from jaxlogic.rules.distilling import with_scorecard
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.lists import first_rise
from jaxlogic.rules.parts import Book
from jaxlogic.rules.steering import Steering
from jaxlogic.training.indexing import (
    with_closed_rules,
)


def condensed(fitted: Fitted, max_rules: int, selector: str | None, chooser: str | None) -> Fitted:
    """The model with a new book or list."""
    if max_rules is None:
        raise InputError("Say how many rules to keep, as in condense(100).")
    if fitted.steering.lacks_beliefs:
        raise InputError(
            "A ban has outdated this model's beliefs. Steer it with the training rows as `data` "
            "(--training) first."
        )
    changes = {"max_rules": max_rules, "selector": selector or fitted.settings.selector}
    changes["chooser"] = chooser or fitted.settings.chooser
    settings = make_settings(to_dict(fitted.settings) | changes)
    return with_closed_rules(replace(fitted, settings=settings))


def with_beliefs(fitted: Fitted, beliefs: np.ndarray) -> Fitted:
    """The model with the beliefs that its bans now give the training rows, calibrated afresh.

    The rows are sorted again, since their old order would tell of what is banned.
    """
    index, design, further = fitted.index, fitted.index.design, BeliefMap()
    if fitted.settings.calibrated:
        labelled = LabelledBeliefs(
            fitted.target, beliefs, index.row_targets, design.for_learning, design.effect
        )
        further = labelled.fit_map()
    index = index.sorted_by(beliefs)
    steering = replace(
        fitted.steering,
        beliefs=further(beliefs, fitted.target)[index.positions],
        belief_map=fitted.steered_belief_map.then(further),
    )
    return replace(fitted, rows=index, steering=steering)


def _direction_notes(fitted: Fitted, book: Book) -> Iterator[str]:
    """Warnings about rules that have come to contradict the columns' directions."""
    if not fitted.is_list:
        signs, sides = fitted.pool.directions[book.rules], fitted.sides(fitted.figures(book.rules))
        if wrong := book.ids[
            ((signs != 0) & (signs != 2 * sides[:, None] - 1)).any(axis=1)
        ].tolist():
            yield (
                f"The rules {listing(wrong)} now point against their own decision, and are given to "
                "no row. Condense the model again to replace them."
            )
    elif (at := first_rise(fitted)) is not None:
        yield (
            f"Rule {book.ids[at]} now states less than rule {book.ids[at + 1]} below it, so the list is no "
            "longer monotone. Strike it, or condense the model again."
        )


def revised(fitted: Fitted) -> Fitted:
    """Follows any change to the records, the rules or the cut-off.

    It fits any scorecard and balances the model again, and warns where the change contradicts the directions.
    """
    fitted = balanced(with_scorecard(fitted.for_revising()))
    warn_all(misplaced_notes(fitted))
    if fitted.book and fitted.pool.directions.any():
        warn_all(_direction_notes(fitted, fitted.book))
    return fitted


def with_threshold(fitted: Fitted, threshold: float) -> Fitted:
    """The model that decides for its second class above this probability."""
    if fitted.target.outputs != 2:
        raise InputError("A threshold needs two classes. With more, fit with class_weight.")
    if not isinstance(threshold, numbers.Real) or not 0 < float(threshold) < 1:
        raise InputError(f"The threshold must be a probability between 0 and 1, not {threshold!r}.")
    weights = None if threshold == 0.5 else (float(threshold), 1 - float(threshold))
    target = replace(fitted.target, class_weights=weights, balanced=False)
    return revised(replace(fitted, target=target))


DISCOURAGEMENT = 0.05


def _names(given: Iterable[Name] | Name | None) -> list[Name]:
    return [given] if isinstance(given, Name) else list(given or ())


def _struck_rules(fitted: Fitted, given: Iterable[int] | int) -> list[tuple[int, ...]]:
    ids = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not ids:
        return []
    if (book := fitted.whole_book) is None:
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


def steered_by(
    fitted: Fitted,
    ban: Iterable[Name] | Name,
    hide: Iterable[Name] | Name,
    discourage: Mapping[Name, float] | Iterable[Name] | Name,
    training: Table | None,
    strike: Iterable[int] | int = (),
) -> Fitted:
    """Adds to a model's steering. `training` holds the rows of its fit."""
    fitted = fitted.for_revising()
    pool, old = fitted.pool, fitted.steering
    if pool.schema.inputs and (names := _names(ban)):
        note = (
            f"The backbone reads the inputs, from which {listing(names)} cannot be removed. So it is hidden "
            "from the rules, and not banned."
        )
        warn_all([note])
        ban, hide = (), [*names, *_names(hide)]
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
    if costs and fitted.is_list:
        raise InputError(
            "A list weighs no costs. Discourage first and condense then, or strike a rule."
        )
    new = replace(
        old,
        struck=tuple(dict.fromkeys([*old.struck, *_struck_rules(fitted, strike)])),
        columns=tuple(banned["column"]),
        words=tuple(map(str, banned["word"])),
        hidden=tuple(dict.fromkeys([*old.hidden, *map(str, _names(hide))])),
        discouraged=tuple(
            (dict(old.discouraged) | {str(k): float(v) for k, v in costs.items()}).items()
        ),
    )
    steered = without_banned_members(replace(fitted, steering=new))
    if new.bans != old.bans or new.lacks_beliefs:
        outdated = replace(steered.steering, beliefs=None, belief_map=None)
        steered = _with_new_beliefs(replace(steered, steering=outdated), training)
    if (
        training is not None
        and (rows := fitted.index.checked_rows) is not None
        and fitted.word_check
    ):
        # A ban changes which of the other words matter in the rows on which totals are measured.
        _, truth = steered.evaluate_atoms(_in_order_of_fit(fitted, training).take(rows))
        steered = replace(steered, steering=replace(steered.steering, checked_truth=truth))
    return revised(steered)


def _in_order_of_fit(fitted: Fitted, training: Table) -> Table:
    """The training rows, which the user may give in any order, in the order of the fit."""
    index = fitted.index
    if (kept := index.design.kept_rows) is not None and len(training) > max(kept[-1], index.size):
        training = training.take(kept)  # The others had a weight of zero.
    found = index.find_rows(fitted.row_keys(training))
    if found is None:
        raise InputError(f"`data` must be the {index.size:,} rows that the model was fitted on.")
    return training.take(found)


def _with_new_beliefs(fitted: Fitted, training: Table | None) -> Fitted:
    """Recomputes the training rows' beliefs after a ban, unless the model can do without them."""
    if fitted.backbone.reads_truth_alone:
        beliefs = np.concatenate(
            [rows.beliefs for rows in fitted.encode_stored(fitted.index.slots)]
        )
    elif training is not None:
        beliefs = fitted.beliefs(_in_order_of_fit(fitted, training))
    elif fitted.settings.calibrated:
        raise InputError(
            "After a ban, this model must read its training rows again to keep its figures right, and it "
            "does not store them. Pass the X of its fit as `data` (--training FILE)."
        )
    else:
        return fitted  # Only the sufficiency needs them, and that is then null.
    return with_beliefs(fitted, beliefs)


def _rows_with_at_least(lines: np.ndarray, number: int) -> np.ndarray:
    """A packed mask of the rows on which at least `number` of the given packed atoms hold."""
    return np.packbits(
        bits.unpack(lines).sum(axis=0, dtype=np.uint8) >= number, bitorder="little"
    ).view(lines.dtype)


def _with_groups(fitted: Fitted, changed: dict[int, Atom]) -> Fitted:
    """Replaces the word groups at these positions, and updates their stored truths.

    Every member of a group has its own word atom, so the stored truths are enough to count the
    groups again.
    """
    if not changed:
        return fitted
    pool, atom_bits = fitted.pool, fitted.index.atom_bits.copy()

    def reaching(atom: Atom) -> np.ndarray:
        members = [pool.places[Atom(CONTAINS, atom.column, word)] for word in atom.words]
        return _rows_with_at_least(atom_bits[members], atom.value + (atom.op == AT_MOST))

    for at, atom in changed.items():
        # An "at most" atom never holds on a text without words. The others kept its limit or exceeded it.
        has_words = atom_bits[at] | reaching(pool[at])
        atom_bits[at] = reaching(atom) if atom.op == AT_LEAST else has_words & ~reaching(atom)
    atoms = tuple(changed.get(at, atom) for at, atom in enumerate(pool))
    index = replace(fitted.index, atom_bits=atom_bits)
    return replace(fitted, pool=replace(pool, atoms=atoms), rows=index)


def without_banned_members(fitted: Fitted) -> Fitted:
    """Removes the banned words from every word group."""
    pool, steering, changed = fitted.pool, fitted.steering, {}
    banned = replace(steering, columns=()).banned_atoms(pool)
    for at, atom in enumerate(pool):
        kept = [w for w in atom.words if not banned[pool.places[Atom(CONTAINS, atom.column, w)]]]
        if len(kept) == len(atom.words):
            continue
        if any(atom in other.parts() for other in pool if other.terms):
            raise InputError(
                f"The group {atom.name!r} is part of a rule or a compound of your own, so no "
                "word can be taken out of it. Change the group, and fit again."
            )
        changed[at] = without_words(atom, kept)
    whole = {at: pool[at] for at in changed} | dict(steering.whole_groups)
    steering = replace(steering, whole_groups=tuple(whole.items()))
    return _with_groups(replace(fitted, steering=steering), changed)


def without_steering(fitted: Fitted) -> Fitted:
    """The model as it would be if it had never been steered."""
    whole = _with_groups(
        replace(fitted, referral=None).for_revising(), dict(fitted.steering.whole_groups)
    )
    return balanced(with_scorecard(replace(whole, steering=Steering(), scorecard=None)))
