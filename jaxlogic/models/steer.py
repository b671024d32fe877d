"""Steering a fitted model by the names of columns, words and atoms."""

import dataclasses
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.matching import interpret, select
from jaxlogic.data.table import Name, Table
from jaxlogic.errors import InputError, warn_all
from jaxlogic.inference.fitted import Fitted
from jaxlogic.inference.predictor import Predictor

DISCOURAGEMENT = 0.05


def _names(given: Any) -> list[Any]:
    return [given] if isinstance(given, Name) else list(given or ())


def steer(
    fitted: Fitted,
    ban: Iterable[Name] | Name,
    hide: Iterable[Name] | Name,
    discourage: Mapping[Name, float] | Iterable[Name] | Name,
    training: Table | None,
) -> Fitted:
    """Adds to a model's steering. `training` holds the rows of its fit."""
    pool, old = fitted.pool, fitted.steering
    banned: dict[str, list[Any]] = {"column": list(old.columns), "word": list(old.words)}
    for name in _names(ban):
        kind, meant, atoms = interpret(name, pool)
        if kind == "atom":
            raise InputError(
                f"{name!r} is a single atom, which the network can infer from the rest of its "
                "column. Ban the column, or hide or discourage the atom."
            )
        if kind == "word" and not atoms.any():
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
    new = dataclasses.replace(
        old,
        columns=tuple(banned["column"]),
        words=tuple(banned["word"]),
        hidden=tuple(dict.fromkeys([*old.hidden, *map(str, _names(hide))])),
        discouraged=tuple(
            (dict(old.discouraged) | {str(k): float(v) for k, v in costs.items()}).items()
        ),
    )
    if new.bans != old.bans or (new.bans and new.beliefs is None):
        trial = dataclasses.replace(fitted, steering=dataclasses.replace(new, beliefs=None))
        new = dataclasses.replace(new, beliefs=_beliefs(trial, training))
    return dataclasses.replace(fitted, steering=new)


def _beliefs(fitted: Fitted, training: Table | None) -> np.ndarray | None:
    """The steered backbone's beliefs by slot, if they can be had."""
    index, predictor = fitted.index, Predictor(fitted)
    if fitted.backbone.reads_truth_alone:
        chunks, rows = predictor.encode_stored(), np.arange(index.size)
    elif training is None:
        message = (
            "After this ban, sufficiency is unknown. To have it, pass the training rows as "
            "`data` (--training)."
        )
        warn_all([message])
        return None
    else:
        found = index.find_rows(bits.row_keys(fitted.pool.evaluate(training)))
        if found is None:
            raise InputError(
                f"`data` must be the {index.size:,} rows that the model was fitted on."
            )
        chunks, rows = predictor.encode(training), found
    return np.concatenate([chunk.beliefs for chunk in chunks])[rows[index.positions]]
