"""A fitted model as plain JSON values and named arrays, and back."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxlogic.atoms.atom import Atom
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.config import Settings, to_dict, update
from jaxlogic.data.schema import Schema
from jaxlogic.nn.backbone import Backbone
from jaxlogic.nn.bag import BagReader
from jaxlogic.nn.blueprint import Blueprint, Weights, layout, prefixed, under
from jaxlogic.nn.encoder import FrozenReader, TunedReader
from jaxlogic.nn.table import TableReader
from jaxlogic.selection.index import RowIndex
from jaxlogic.training.fitted import Fitted, Tuning
from jaxlogic.training.relevance import Relevance

READERS: dict[str, Any] = {
    "table": TableReader,
    "bag": BagReader,
    "frozen": FrozenReader,
    "tuned": TunedReader,
}


def describe(fitted: Fitted) -> tuple[dict[str, Any], Weights]:
    """Everything but the training rows."""
    kinds = {reader: kind for kind, reader in READERS.items()}
    weights = prefixed("backbone", fitted.backbone.weights) | prefixed(
        "generator", fitted.generator
    )
    readers = []
    for at, reader in enumerate(fitted.backbone.readers):
        facts, arrays = reader.describe()
        readers.append([kinds[type(reader)], facts])
        weights |= prefixed(f"readers/{at}", arrays)
    description = {
        "settings": to_dict(fitted.settings),
        "tuning": dataclasses.asdict(fitted.tuning),
        "schema": dataclasses.asdict(fitted.schema),
        "atoms": [atom.to_record() for atom in fitted.pool.atoms[1:]],
        "readers": readers,
    }
    return description, weights | prefixed("relevance", fitted.relevance._asdict())


def rebuild(description: Mapping[str, Any], weights: Weights, index: RowIndex) -> Fitted:
    """Undoes `describe`. Raises ValueError if the parts do not fit together."""
    tuning = dict(description["tuning"])
    tuning["class_weights"] = tuning["class_weights"] and tuple(tuning["class_weights"])
    readers = tuple(
        READERS[kind].rebuild(facts, under(f"readers/{at}", weights))
        for at, (kind, facts) in enumerate(description["readers"])
    )
    fitted = Fitted(
        update(Settings(), description["settings"]),
        Schema.from_json(description["schema"]),
        AtomPool.of(map(Atom.from_record, description["atoms"])),
        Relevance(**under("relevance", weights)),
        Backbone(readers, index.beliefs.shape[1], under("backbone", weights)),
        under("generator", weights),
        Tuning(**tuning),
        index,
    )
    _check_shapes(fitted.backbone.blueprint, fitted.backbone.weights)
    if fitted.selector.generator:
        _check_shapes(fitted.selector.generator, fitted.generator)
    if index.atom_bits.shape != (fitted.pool.width, len(index.positions) // 32):
        raise ValueError("the truth table has another shape")
    return fitted


def _check_shapes(blueprint: Blueprint, weights: Weights) -> None:
    if {name: value.shape for name, value in weights.items()} != layout(blueprint).shapes:
        raise ValueError("the weights have other names or shapes")
