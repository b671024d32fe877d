"""A fitted model as plain JSON values and named arrays, and back."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxlogic.atoms.atom import Atom
from jaxlogic.atoms.custom import Connective, CustomAtom
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.config import Settings, to_dict, update
from jaxlogic.data.schema import Schema
from jaxlogic.errors import InputError
from jaxlogic.nn.backbone import Backbone
from jaxlogic.nn.bag import BagReader
from jaxlogic.nn.blueprint import Blueprint, Weights, layout, prefixed, under
from jaxlogic.nn.columns import ColumnReader
from jaxlogic.nn.custom import CustomBackbone, CustomReader
from jaxlogic.nn.encoder import FrozenReader, TunedReader
from jaxlogic.nn.table import TableReader
from jaxlogic.selection.index import RowIndex
from jaxlogic.selection.soft_prior import BoundPrior
from jaxlogic.training.arena import Tuning
from jaxlogic.training.fitted import Fitted
from jaxlogic.training.plan import Code
from jaxlogic.training.relevance import Relevance
from jaxlogic.training.steering import Steering

READERS: dict[str, Any] = {
    "table": TableReader,
    "columns": ColumnReader,
    "bag": BagReader,
    "frozen": FrozenReader,
    "tuned": TunedReader,
    "custom": CustomReader,
}
ROW_FIELDS = [field.name for field in dataclasses.fields(RowIndex)]


def code_of(fitted: Fitted) -> Code:
    """The user's code in a model."""
    first = fitted.backbone.readers[0]
    backbone = first.code if isinstance(first, CustomReader) else None
    return Code(
        fitted.pool.code, backbone, fitted.soft_prior.function if fitted.soft_prior else None
    )


def _label(item: Any) -> tuple[str, str]:
    """The kind and the name by which a saved model asks for a piece of code."""
    for kind in (CustomAtom, Connective, CustomBackbone):
        if isinstance(item, kind):
            return kind.__name__, item.name
    return "soft prior", getattr(item, "__name__", type(item).__name__)


def find_code(labels: Sequence[Sequence[str]], given: Iterable[Any]) -> Code:
    """Picks the pieces that a manifest names from those that the user gives."""
    known = {
        _label(item): item for item in (given.values() if isinstance(given, Mapping) else given)
    }
    if lacking := [f"the {kind} {name!r}" for kind, name in labels if (kind, name) not in known]:
        raise InputError(
            f"This model was fitted with code of your own, which is never saved: {', '.join(lacking)}. "
            "Pass the same objects again, as in jaxlogic.load(path, code=[...])."
        )
    single = {kind: known[kind, name] for kind, name in labels}
    atoms = {
        name: known[kind, name] for kind, name in labels if kind in ("CustomAtom", "Connective")
    }
    return Code(atoms, single.get("CustomBackbone"), single.get("soft prior"))


def describe(fitted: Fitted) -> tuple[dict[str, Any], Weights, Weights]:
    """JSON values, the weights, and the arrays over the training rows."""
    kinds = {reader: kind for kind, reader in READERS.items()}
    groups = {
        "backbone": fitted.backbone.weights,
        "generator": fitted.generator,
        "estimator": fitted.estimator,
        "relevance": fitted.relevance._asdict(),
    }
    readers = []
    for at, reader in enumerate(fitted.backbone.readers):
        facts, groups[f"readers/{at}"] = reader.describe()
        readers.append([kinds[type(reader)], facts])
    code, steering = code_of(fitted), dict(vars(fitted.steering))
    rows = {name: getattr(fitted.index, name) for name in ROW_FIELDS}
    rows |= {"steered_beliefs": steering.pop("beliefs"), "source_rows": fitted.source_rows}
    description = {
        "settings": to_dict(fitted.settings),
        "tuning": dataclasses.asdict(fitted.tuning),
        "schema": dataclasses.asdict(fitted.schema),
        "atoms": [atom.to_record() for atom in fitted.pool.atoms[1:]],
        "readers": readers,
        "steering": steering,
        "code": [
            _label(item) for item in (*code.atoms.values(), code.backbone, code.soft_prior) if item
        ],
    }
    weights = {name: w for group, own in groups.items() for name, w in prefixed(group, own).items()}
    return description, weights, {name: array for name, array in rows.items() if array is not None}


def rebuild(description: Mapping[str, Any], weights: Weights, rows: Weights, code: Code) -> Fitted:
    """Undoes `describe`. Raises ValueError if the parts do not fit together."""
    tuning, steering = dict(description["tuning"]), description["steering"]
    tuning["class_weights"] = tuning["class_weights"] and tuple(tuning["class_weights"])
    readers = tuple(
        CustomReader(code.backbone, facts["width"])
        if code.backbone
        else READERS[kind].rebuild(facts, under(f"readers/{at}", weights))
        for at, (kind, facts) in enumerate(description["readers"])
    )
    index = RowIndex(**{name: rows[name] for name in ROW_FIELDS})
    schema = Schema.from_json(description["schema"])
    pool = AtomPool.of(map(Atom.from_record, description["atoms"]), code.atoms)
    fitted = Fitted(
        update(Settings(), description["settings"]),
        schema,
        pool,
        Relevance(**under("relevance", weights)),
        Backbone(readers, index.beliefs.shape[1], under("backbone", weights)),
        Tuning(**tuning),
        index,
        BoundPrior(code.soft_prior, pool, schema) if code.soft_prior else None,
        under("generator", weights),
        under("estimator", weights),
        Steering(
            tuple(steering["columns"]),
            tuple(steering["words"]),
            tuple(steering["hidden"]),
            tuple(map(tuple, steering["discouraged"])),
            rows.get("steered_beliefs"),
        ),
        rows.get("source_rows"),
    )
    if code.backbone and not _fits(fitted.backbone.blueprint, fitted.backbone.weights):
        raise InputError(
            f"The saved weights do not fit the backbone {code.backbone.name!r}. Pass the module as it was."
        )
    networks: list[tuple[Any, Weights]] = [
        (fitted.backbone.blueprint, fitted.backbone.weights),
        (fitted.selector.generator, fitted.generator),
        (fitted.estimator and fitted.estimator_blueprint, fitted.estimator),
    ]
    if not all(_fits(blueprint, own) for blueprint, own in networks if blueprint):
        raise ValueError("the weights have other names or shapes")
    if index.atom_bits.shape != (pool.width, len(index.positions) // 32):
        raise ValueError("the truth table has another shape")
    return fitted


def _fits(blueprint: Blueprint, weights: Weights) -> bool:
    return {name: value.shape for name, value in weights.items()} == layout(blueprint).shapes
