"""A fitted model as JSON values and named arrays, and back. README.md here describes them.

The format's keys are the field names of the dataclasses that a `Fitted` is made of. To rename or add one,
raise `FORMAT`, and add a step to `migrate.py`. The pinned fixtures fail to load otherwise.
"""

import hashlib
import json
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, fields, replace
from typing import Any, NamedTuple, TypeVar, get_args

import msgspec
import numpy as np

from jaxlogic.atoms.atom import Atom
from jaxlogic.atoms.custom import Connective, CustomAtom
from jaxlogic.atoms.discovery import cited_negations
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.backbones.bag import BagPart
from jaxlogic.backbones.building import Backbone
from jaxlogic.backbones.encoder import EncoderPart
from jaxlogic.backbones.external import ExternalBackbone, check_model, is_fitted, is_model
from jaxlogic.backbones.neural import NeuralBackbone
from jaxlogic.backbones.own_network import CustomBackbone, CustomPart
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.backbones.table import ColumnsPart, TablePart
from jaxlogic.backbones.trained import AppliedBackbone, TrainedBackbone
from jaxlogic.config.changes import flatten, to_dict, update
from jaxlogic.config.settings import Settings
from jaxlogic.data.design import Design
from jaxlogic.data.schema import Schema
from jaxlogic.data.targets import Target
from jaxlogic.deviances import SQUARED_ERROR, Deviance
from jaxlogic.errors import InputError
from jaxlogic.explain.digests import digest_of
from jaxlogic.io.migrate import Facts, in_todays_format
from jaxlogic.nn.generator import CustomGenerator
from jaxlogic.nn.weights import NetworkConfig, Weights, fits, prefixed, under
from jaxlogic.rules.beliefs import BeliefMap
from jaxlogic.rules.costs import BoundPrior
from jaxlogic.rules.digest import Digest
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.index import RowIndex
from jaxlogic.rules.parts import Balance, Book, Provenance, Referral, Tuning, UserCode
from jaxlogic.rules.relevance import Relevance
from jaxlogic.rules.scorecard import CardBackbone, Scorecard
from jaxlogic.rules.steering import Steering
from jaxlogic.version import __version__

Kind = TypeVar("Kind")

FORMAT = 4
_UNSEEN = ("unseen_truth", "unseen_vectors", "unseen_beliefs")
_PARTS = {"table": TablePart, "columns": ColumnsPart, "bag": BagPart, "encoder": EncoderPart}
_OWN_CODE = CustomAtom | Connective | CustomBackbone | TrainedBackbone | CustomGenerator
_MODEL, _PRIOR = "fitted backbone", "soft prior"
_SUMS = "sums."  # The names of a digest's arrays start with this.
_FINGERPRINT_DIGITS = 16


class Saved(NamedTuple):
    """A model in the versioned format, as a folder and a pickle both hold it.

    Attributes:
        manifest: JSON values.
        weights: The networks' arrays.
        rows: The arrays over the training rows, and those that sum them up.
    """

    manifest: Facts
    weights: Weights
    rows: dict[str, np.ndarray]


def check_format(manifest: Facts, origin: object) -> None:
    """Raises if the model is of a later format than this version reads."""
    if (version := int(manifest["format"])) > FORMAT:
        raise InputError(
            f"{origin} has format {version}, and jaxlogic {__version__} reads up to format {FORMAT}. "
            "Upgrade jaxlogic."
        )


def label(item: object) -> tuple[str, str]:
    """The kind and the name by which a saved model asks for a piece of code."""
    if isinstance(item, _OWN_CODE):
        kind = next(kind for kind in get_args(_OWN_CODE) if isinstance(item, kind))
        return kind.__name__, item.name
    if is_model(item):
        return _MODEL, type(item).__name__
    return _PRIOR, getattr(item, "__name__", type(item).__name__)


def find_code(labels: Sequence[Sequence[str]], given: Iterable[object]) -> UserCode:
    """Picks the pieces that a manifest names from those that the user gives."""
    is_one = is_model(given) or not isinstance(given, Iterable)
    items = [given] if is_one else given.values() if isinstance(given, Mapping) else given
    known: dict[tuple[str, str], Any] = {
        label(item): item for item in items if not is_model(item) or is_fitted(item)
    }
    if lacking := [(kind, name) for kind, name in labels if (kind, name) not in known]:
        names = ", ".join(f"the {kind} {name!r}" for kind, name in lacking)
        hint = " A backbone that `fit` fitted for you is the model's `backbone_`: store that too."
        raise InputError(
            f"This model was fitted with code of your own, which is never saved: {names}. Pass the "
            "same objects again, as in jaxlogic.load(path, code=[...])."
            + (hint if _MODEL in dict(lacking) else "")
        )
    single = {kind: known[kind, name] for kind, name in labels}
    return UserCode(
        atoms={
            name: known[kind, name] for kind, name in labels if kind in ("CustomAtom", "Connective")
        },
        backbone=single.get("CustomBackbone", single.get("TrainedBackbone", single.get(_MODEL))),
        generator=single.get("CustomGenerator"),
        soft_prior=single.get(_PRIOR),
    )


def _split(
    item: object, arrays: dict[str, np.ndarray], prefix: str = "", but: Collection[str] = ()
) -> Facts:
    """A dataclass's fields as JSON values. Those that are arrays go to `arrays`, and some are left out."""
    own = {field.name: getattr(item, field.name) for field in fields(item) if field.name not in but}  # type: ignore[arg-type]
    for name in [name for name, value in own.items() if isinstance(value, np.ndarray)]:
        arrays[prefix + name] = own.pop(name)
    return msgspec.to_builtins(own)


def _joined(
    kind: type[Kind], facts: Facts, arrays: Mapping[str, np.ndarray] = {}, prefix: str = ""
) -> Kind:
    """Undoes `_split`. The other arrays are ignored."""
    own = {
        name.removeprefix(prefix): array
        for name, array in arrays.items()
        if name.startswith(prefix)
    }
    return msgspec.convert(facts | own, kind)


def _lists(item: Book | Scorecard) -> Facts:
    """A table that people may want to read in the manifest, as JSON values."""
    return {name: array.tolist() for name, array in asdict(item).items() if array is not None}


def _of_lists(kind: type[Kind], lists: Facts) -> Kind:
    """Undoes `_lists`."""
    types = {"rules": np.int32, "terms": np.int32, "prices": np.float32}
    return kind(**{name: np.array(values, types.get(name)) for name, values in lists.items()})


def _describe_backbone(backbone: Backbone) -> tuple[list[tuple[str, Facts]], Weights]:
    if isinstance(backbone, ExternalBackbone):
        return [("external", _split(backbone, {}, but=("model", "target")))], {}
    if isinstance(backbone, CardBackbone):
        return [("scorecard", _lists(backbone.card))], {}
    if isinstance(backbone, AppliedBackbone):
        return [("trained", {"width": backbone.width})], {}
    assert isinstance(backbone, NeuralBackbone)
    kinds = {kind: name for name, kind in _PARTS.items()}
    parts = [
        (kinds.get(type(part), "custom"), _split(part, {}, but=["code"])) for part in backbone.parts
    ]
    return parts, prefixed("backbone", backbone.weights) | prefixed("frozen", backbone.frozen)


def _backbone(saved: Saved, target: Target, code: Any) -> Backbone:
    (first, facts), *_ = described = saved.manifest["backbone"]
    if first == "scorecard":
        return CardBackbone(_of_lists(Scorecard, facts), target)
    if first == "trained":
        return AppliedBackbone(code, target, **facts)
    if first == "external":
        check_model(code, target, facts["is_numbered"])
        return _joined(ExternalBackbone, facts | {"model": code, "target": target})
    parts = (
        _joined(_PARTS[kind], own) if kind in _PARTS else CustomPart(code, **own)
        for kind, own in described
    )
    deviance, weights = Deviance(saved.manifest["backbone_loss"]), saved.weights
    backbone = NeuralBackbone(
        tuple(parts), target.outputs, deviance, under("backbone", weights), under("frozen", weights)
    )
    _check_weights(backbone.config, backbone.weights, "backbone", code)
    return backbone


def _check_weights(config: NetworkConfig, weights: Weights, what: str, code: Any = None) -> None:
    if not weights or fits(config, weights):
        return
    if code is None:
        raise ValueError(f"the {what}'s weights have other names or shapes")
    raise InputError(
        f"The saved weights do not fit the {what} {code.name!r}. Pass the module as it was."
    )


def without_banned_columns(fitted: Fitted) -> Fitted:
    """The model whose stored rows tell nothing of a banned column. It predicts the same."""
    if fitted.rows is None or not fitted.steering.columns:
        return fitted
    fitted = replace(fitted, steering=replace(fitted.steering, is_erased=True), unseen=None)
    index, is_gone = fitted.steered_index, fitted.erased_atoms
    index = replace(
        index,
        atom_bits=index.atom_bits * ~is_gone[:, None],
        negated=None if index.negated is None else index.negated[~is_gone[index.negated[:, 1]]],
        checked_truth=None
        if index.checked_truth is None
        else index.checked_truth & ~np.packbits(is_gone, bitorder="little"),
    )
    return replace(fitted, rows=index)


def _describe_rows(fitted: Fitted, arrays: dict[str, np.ndarray]) -> Facts:
    """The parts of the manifest that go with the training rows. Those are added to `arrays`."""
    arrays |= zip(_UNSEEN, fitted.unseen or (), strict=False)
    _split(fitted.index, arrays, but=["design"])
    return {
        "design": _split(fitted.index.design, arrays),
        "steering": _split(fitted.steering, arrays, "steered_", ["whole_groups"]),
    }


def _describe_source(provenance: Provenance, arrays: dict[str, np.ndarray]) -> Facts:
    """Which lines of the source were trained on is kept as one compressed bit for each."""
    marks = np.packbits(np.bincount(provenance.rows, minlength=provenance.length) > 0)
    arrays["source_marks"] = np.frombuffer(zlib.compress(marks.tobytes()), np.uint8)
    return _split(provenance, {})


def describe(fitted: Fitted, with_rows: bool = False) -> Saved:
    """A model in the current format. A book or a list has its `Digest`, and its rows only if asked."""
    manifest, weights, rows = _describe_model(fitted)
    if fitted.book:
        digest = digest_of(fitted)
        manifest["digest"] = msgspec.to_builtins(
            {"census": digest.census, "references": digest.references}
        )
        rows |= {_SUMS + name.replace("/", "."): array for name, array in digest.arrays.items()}
    if with_rows or not fitted.book:
        manifest |= _describe_rows(without_banned_columns(fitted), rows)
    manifest["source"] = fitted.provenance and _describe_source(fitted.provenance, rows)
    return Saved(manifest, weights, rows)


def _describe_model(fitted: Fitted) -> Saved:
    """All that does not depend on whether the rows are saved."""
    (parts, weights), pool, steering = (
        _describe_backbone(fitted.backbone),
        fitted.pool,
        fitted.steering,
    )
    weights |= prefixed("generator", fitted.generator) | prefixed("estimator", fitted.estimator)
    weights |= prefixed("relevance", fitted.relevance._asdict())
    manifest = {
        "library": "jaxlogic",
        "format": FORMAT,
        "version": __version__,
        **{
            name: getattr(fitted, name)
            for name in ("target", "settings", "tuning", "belief_map", "balance", "referral")
        },
        "schema": pool.schema,
        "atoms": [atom.to_record() for atom in pool.atoms[1:]],
        "openers": pool.openers,
        "backbone": parts,
        "backbone_loss": getattr(fitted.backbone, "deviance", SQUARED_ERROR).name,
        "steering": _split(
            steering, {}, but=["whole_groups", "beliefs", "checked_truth", "is_erased"]
        ),
        "whole_groups": [[at, atom.to_record()] for at, atom in steering.whole_groups],
        "book": fitted.whole_book and _lists(fitted.whole_book),
        "scorecard": fitted.scorecard and _lists(fitted.scorecard),
        "code": [*map(label, fitted.code.items())],
        "history": fitted.history,
    }
    return Saved(msgspec.to_builtins(manifest), weights, {})


def provenance_of(manifest: Facts, rows: Mapping[str, np.ndarray]) -> Provenance | None:
    """Where a command took a model's rows from."""
    if "source_marks" in rows:
        marks = np.frombuffer(zlib.decompress(rows["source_marks"].tobytes()), np.uint8)
        rows = {"source_rows": np.flatnonzero(np.unpackbits(marks))}
    return manifest["source"] and _joined(Provenance, manifest["source"], rows, "source_")


def rebuild(saved: Saved, given: Iterable[object]) -> Fitted:
    """Undoes `describe`, for any format. Raises ValueError if the parts do not fit together."""
    manifest, weights, rows = saved = Saved(*in_todays_format(*saved))
    code, settings = find_code(manifest["code"], given), update(Settings(), manifest["settings"])
    target, schema = _joined(Target, manifest["target"]), _joined(Schema, manifest["schema"])
    pool = AtomPool.of(map(Atom.from_record, manifest["atoms"]), schema, code.atoms)
    openers, negations = tuple(map(tuple, manifest["openers"])), cited_negations(schema, settings)
    whole_groups = tuple((at, Atom.from_record(atom)) for at, atom in manifest["whole_groups"])
    index = digest = None
    if "design" in manifest:
        index = _joined(RowIndex, {"design": _joined(Design, manifest["design"], rows)}, rows)
    if "digest" in manifest:
        sums = {
            n.removeprefix(_SUMS).replace(".", "/"): a
            for n, a in rows.items()
            if n.startswith(_SUMS)
        }
        digest = replace(msgspec.convert(manifest["digest"] | {"arrays": {}}, Digest), arrays=sums)
    fitted = Fitted(
        settings=settings,
        target=target,
        pool=replace(
            pool,
            least_width=len(weights["relevance/ranking"]),
            openers=openers,
            negations=negations,
        ),
        backbone=_backbone(saved, target, code.backbone),
        belief_map=_joined(BeliefMap, manifest["belief_map"]),
        rows=index,
        digest=digest,
        referral=manifest["referral"] and _joined(Referral, manifest["referral"]),
        relevance=Relevance(**under("relevance", weights)),
        tuning=_joined(Tuning, manifest["tuning"]),
        code=code,
        generator=under("generator", weights),
        estimator=under("estimator", weights),
        whole_book=manifest["book"] and _of_lists(Book, manifest["book"]),
        scorecard=manifest["scorecard"] and _of_lists(Scorecard, manifest["scorecard"]),
        steering=replace(
            _joined(Steering, manifest["steering"], rows, "steered_"), whole_groups=whole_groups
        ),
        unseen=EncodedRows._make(map(rows.get, _UNSEEN)) if _UNSEEN[0] in rows else None,
        history=tuple(manifest["history"]),
        provenance=provenance_of(manifest, rows),
        balance=manifest["balance"] and Balance(**manifest["balance"]),
    )
    _check_weights(fitted.generator_shape.network, fitted.generator, "generator", code.generator)
    _check_weights(fitted.estimator_config, fitted.estimator, "estimator")
    if index and index.atom_bits.shape != (fitted.pool.width, len(index.positions) // 32):
        raise ValueError("the truth table has another shape")
    return fitted


def model_fingerprint(fitted: Fitted) -> str:
    """A hash of everything that can change a prediction, by which a signed report is matched with a folder.

    Saving and loading keep it. Of the settings it takes those that differ from their defaults, so that a
    later version may add some.
    """
    facts, weights, rows = _describe_model(fitted)
    if book := fitted.book:
        rows["counts"] = fitted.records.counts(book.rules)
        facts["stated"] = [f"{figure:.7g}" for figure in fitted.stated(book.rules).flat]
    else:
        facts |= _describe_rows(without_banned_columns(fitted), rows)
    for key in ("version", "format", "history", "balance"):  # No prediction reads these.
        del facts[key]
    defaults = flatten(to_dict(Settings(devices=fitted.settings.devices)))
    facts["settings"] = {
        k: v for k, v in flatten(to_dict(fitted.settings)).items() if v != defaults[k]
    }
    if soft_prior := fitted.code.soft_prior:
        # Its code is not saved. Three digits of its costs all but never show the machine's rounding.
        costs = BoundPrior(soft_prior, fitted.pool, fitted.target).probe(fitted.census.size)
        facts["soft_prior"] = (
            f"{np.nan_to_num(np.asarray(costs, np.float64), posinf=1e3).sum():.3g}"
        )
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
    for name, array in sorted((weights | rows).items()):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:_FINGERPRINT_DIGITS]
