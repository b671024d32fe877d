"""A fitted model as JSON values and named arrays, and back. docs/format.md describes them.

Every key of the format is written out, here or in the selector that it belongs to, so that renaming
a field cannot change a file. The settings are the exception: their names are public, and so are as
fixed as the format.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from jaxlogic.atoms.atom import Atom
from jaxlogic.atoms.discovery import cited_negations
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.backbones.external import ExternalBackbone, check_model
from jaxlogic.backbones.neural import NeuralBackbone
from jaxlogic.backbones.own_network import CustomBackbone
from jaxlogic.backbones.protocol import Backbone
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.config import DataSettings, Settings, to_dict, update
from jaxlogic.counting.belief_map import BeliefMap
from jaxlogic.counting.index import RowIndex
from jaxlogic.counting.relevance import Relevance
from jaxlogic.counting.rule_space import Tuning
from jaxlogic.counting.steering import Steering
from jaxlogic.data.design import Design, DesignNames
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Column
from jaxlogic.data.targets import Target
from jaxlogic.errors import InputError
from jaxlogic.functional import Deviance
from jaxlogic.inference.fitted import Balance, Code, Fitted, Provenance
from jaxlogic.io.featurizers import Facts, describe_featurizer, rebuild_featurizer
from jaxlogic.io.own_code import find_code, label
from jaxlogic.nn.weights import Weights, fits, prefixed, under
from jaxlogic.selectors import selector_class
from jaxlogic.selectors.interface import SelectorRecord
from jaxlogic.version import __version__

FORMAT = 3
# The settings that format 1 lacks, at the values that keep its models as they were.
_FORMAT_1_SETTINGS = {
    "atoms": {"sets": False, "date_parts": False, "bands": False},
    "backbone": {"ramps": 0, "trees": 0},
    "prior.smoothing": "even",
    "intervals": "student",
    "text": {"groups": 0, "negations": (), "decisive_tokens": False, "bag_linear": False},
    "generator.searched_share": 0,
}
# Likewise, for formats 1 and 2.
_FORMAT_2_SETTINGS = {
    "calibrated": False,
    "loss": "squared",
    "text.checked_words": 0,
    "list_reasons": "own_rule",
}
_UNSEEN = ("unseen_truth", "unseen_vectors", "unseen_beliefs")


class Saved(NamedTuple):
    """A model in the versioned format, as a folder and a pickle both hold it.

    Attributes:
        manifest: JSON values.
        weights: The networks' arrays.
        rows: The arrays over the training rows.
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


def _describe_target(target: Target, provenance: Provenance | None) -> Facts:
    facts: Facts = {
        "mean": target.mean,
        "scale": target.scale,
        "loss": target.deviance.name,
        "unit": target.amount_unit,
    }
    if target.classes:
        weight = "balanced" if target.balanced else target.class_weights
        facts = {"classes": target.classes, "dtype": target.dtype, "class_weight": weight}
    facts |= {"task": target.task, "name": target.name}
    if provenance:
        facts |= {
            "run": to_dict(provenance.data),
            "held_out": provenance.held_out,
            "source_length": provenance.length,
        }
    return facts


def _target(facts: Facts, class_weights: list[float] | None) -> Target:
    if facts["task"] == "regression":
        return Target(
            name=facts["name"],
            mean=facts["mean"],
            scale=facts["scale"],
            deviance=Deviance(facts.get("loss", "squared")),
            amount_unit=facts.get("unit"),
        )
    return Target(
        name=facts["name"],
        classes=tuple(facts["classes"]),
        dtype=facts["dtype"],
        class_weights=tuple(class_weights) if class_weights else None,
        balanced=facts["class_weight"] == "balanced",
    )


def _describe_map(belief_map: BeliefMap | None) -> Facts | None:
    return {"slope": belief_map.slope, "offsets": belief_map.offsets} if belief_map else None


def _belief_map(facts: Facts | None) -> BeliefMap | None:
    return BeliefMap(facts["slope"], tuple(facts["offsets"])) if facts else None


def _describe_design(design: Design) -> Facts:
    return {
        "correlation": design.correlation,
        "assumed_size": design.assumed_size,
        "weights": design.names.weights,
        "groups": design.names.groups,
        "is_rate": design.names.is_rate,
        "are_copies": design.names.are_copies,
    }


def _design(manifest: Facts, rows: Mapping[str, np.ndarray]) -> Design:
    if (facts := manifest.get("design")) is None:
        # Format 2 knows how often the typical row was copied, but not which rows were.
        return Design(assumed_size=manifest["tuning"].get("copies", 1.0))
    return Design(
        weights=rows.get("weights"),
        groups=rows.get("groups"),
        correlation=facts["correlation"],
        assumed_size=facts["assumed_size"],
        kept=rows.get("kept_rows"),
        names=DesignNames(facts["weights"], facts["groups"], facts["is_rate"], facts["are_copies"]),
    )


def _provenance(facts: Facts, rows: Mapping[str, np.ndarray]) -> Provenance | None:
    if "run" not in facts:
        return None
    return Provenance(
        data=update(DataSettings(), facts["run"]),
        length=facts["source_length"],
        held_out=facts["held_out"],
        rows=rows["source_rows"],
    )


def _describe_schema(schema: Schema) -> Facts:
    columns = [
        {
            "name": column.name,
            "kind": column.kind,
            "categories": column.categories,
            "zoned": column.zoned,
            "percent": column.percent,
            "written": column.written,
            "dtype": column.dtype,
            "ordered": column.ordered,
            "special": column.special,
            "direction": column.direction,
            "years": column.years,
            "zone": column.zone,
            "levels": column.levels,
            "median": column.median,
        }
        for column in schema.columns
    ]
    return {
        "names": schema.names,
        "columns": columns,
        "left_out": schema.left_out,
        "named": schema.named,
        "splits_elisions": schema.splits_elisions,
    }


def _schema(facts: Facts) -> Schema:
    columns = (
        Column(
            name=column["name"],
            kind=column["kind"],
            categories=tuple(column["categories"]),
            zoned=column["zoned"],
            percent=column["percent"],
            years=column.get("years"),
            zone=column.get("zone"),
            levels=tuple(column.get("levels", ())),
            median=column.get("median"),
            written=column["written"],
            dtype=column["dtype"],
            ordered=column.get("ordered", False),
            special=tuple(column.get("special", ())),
            direction=column.get("direction", 0),
        )
        for column in facts["columns"]
    )
    return Schema(
        names=tuple(facts["names"]),
        columns=tuple(columns),
        left_out=tuple(map(tuple, facts["left_out"])),
        named=facts["named"],
        splits_elisions=facts.get("splits_elisions", False),
    )


def _describe_backbone(backbone: Backbone) -> tuple[list[tuple[str, Facts]], Weights]:
    if isinstance(backbone, ExternalBackbone):
        facts: Facts = {"form": backbone.form, "categoricals": backbone.categoricals}
        return [("external", facts | {"numbered": backbone.is_numbered})], {}
    assert isinstance(backbone, NeuralBackbone)
    parts, weights = [], prefixed("backbone", backbone.weights)
    for at, featurizer in enumerate(backbone.featurizers):
        kind, facts, arrays = describe_featurizer(featurizer)
        parts.append((kind, facts))
        weights |= prefixed(f"readers/{at}", arrays)
    return parts, weights


def _backbone(saved: Saved, target: Target, settings: Settings, code: Code) -> Backbone:
    parts, precision = saved.manifest["readers"], settings.text.prediction_precision
    if parts[0][0] == "external":
        facts = parts[0][1]
        check_model(code.backbone, target, is_numbered := facts.get("numbered", False))
        categoricals = tuple(
            (name, tuple(labels), ordered) for name, labels, ordered in facts["categoricals"]
        )
        return ExternalBackbone(code.backbone, target, facts["form"], categoricals, is_numbered)
    featurizers = tuple(
        rebuild_featurizer(
            kind, facts, under(f"readers/{at}", saved.weights), code.backbone, precision
        )
        for at, (kind, facts) in enumerate(parts)
    )
    deviance = Deviance(saved.manifest.get("backbone_loss", "squared"))
    backbone = NeuralBackbone(
        featurizers, target.outputs, under("backbone", saved.weights), deviance
    )
    if fits(backbone.config, backbone.weights):
        return backbone
    if not isinstance(code.backbone, CustomBackbone):
        raise ValueError("the backbone's weights have other names or shapes")
    raise InputError(
        f"The saved weights do not fit the backbone {code.backbone.name!r}. Pass the module as it was."
    )


def describe(fitted: Fitted) -> Saved:
    """A model in the current format."""
    tuning, steering, index = fitted.tuning, fitted.steering, fitted.index
    parts, weights = _describe_backbone(fitted.backbone)
    selector, balance = fitted.selector.to_record(), fitted.balance
    network = fitted.backbone if isinstance(fitted.backbone, NeuralBackbone) else None
    manifest = {
        "library": "jaxlogic",
        "format": FORMAT,
        "version": __version__,
        "target": _describe_target(fitted.target, fitted.provenance),
        "settings": to_dict(fitted.settings),
        "tuning": {
            "min_support": tuning.min_support,
            "beta": tuning.beta,
            "pseudo_rows": tuning.pseudo_rows,
            "max_candidates": tuning.max_candidates,
            "copies": tuning.design_effect,
            "min_groups": tuning.min_groups,
            "largest_group": tuning.largest_group,
            "sample_seed": tuning.sample_seed,
            "dear_cost": tuning.search_above_cost,
            "class_weights": fitted.target.class_weights,
            "price": tuning.price,
        },
        "design": _describe_design(index.design),
        "belief_map": _describe_map(fitted.belief_map),
        "balance": balance and {"total": balance.total, "misplaced": balance.misplaced},
        "schema": _describe_schema(fitted.pool.schema),
        "atoms": [atom.to_record() for atom in fitted.pool.atoms[1:]],
        "openers": fitted.pool.openers,
        "padded": fitted.pool.is_padded,
        "readers": parts,
        "backbone_loss": network and network.deviance.name,
        "steering": {
            "columns": steering.columns,
            "words": steering.words,
            "hidden": steering.hidden,
            "discouraged": steering.discouraged,
            "struck": steering.struck,
            "belief_map": _describe_map(steering.belief_map),
        },
        "book": None,
        **selector.facts,
        "code": [label(item) for item in fitted.code.items()],
        "history": list(fitted.history),
    }
    weights |= selector.weights | prefixed("estimator", fitted.estimator)
    weights |= {
        "relevance/ranking": fitted.relevance.ranking,
        "relevance/idleness": fitted.relevance.word_costs,
        "relevance/vectors": fitted.relevance.vectors,
    }
    rows = {
        "atom_bits": index.atom_bits,
        "word_strata": index.word_strata,
        "positions": index.positions,
        "targets": index.targets,
        "beliefs": index.beliefs,
        "negated": index.negated,
        "checked_rows": index.checked_rows,
        "checked_truth": index.checked_truth,
        "weights": index.design.weights,
        "groups": index.design.groups,
        "kept_rows": index.design.kept,
        "steered_beliefs": steering.beliefs,
        "steered_checked_truth": steering.checked_truth,
        **dict(zip(_UNSEEN, fitted.unseen or (), strict=False)),
        "source_rows": fitted.provenance.rows if fitted.provenance else None,
    }
    return Saved(
        manifest, weights, {name: array for name, array in rows.items() if array is not None}
    )


def rebuild(saved: Saved, given: Iterable[object]) -> Fitted:
    """Undoes `describe`, with the user's code. Raises ValueError if the parts do not fit together."""
    manifest, weights, rows = saved
    code = find_code(manifest["code"], given)
    tuning = manifest["tuning"]
    steering = manifest["steering"]
    settings = update(Settings(), manifest["settings"])
    target = _target(manifest["target"], tuning["class_weights"])
    if manifest["format"] == 1:
        settings = update(settings, _FORMAT_1_SETTINGS)
    if manifest["format"] <= 2:
        settings = update(settings, _FORMAT_2_SETTINGS)
    balance = manifest.get("balance")
    pool = AtomPool.of(
        map(Atom.from_record, manifest["atoms"]), _schema(manifest["schema"]), code.atoms
    )
    fitted = Fitted(
        settings=settings,
        target=target,
        pool=dataclasses.replace(
            pool,
            is_padded=manifest.get("padded", False),
            openers=tuple(map(tuple, manifest.get("openers", ()))),
            bands=settings.atoms.bands,
            negations=cited_negations(pool.schema, settings),
        ),
        backbone=_backbone(saved, target, settings, code),
        relevance=Relevance(
            ranking=weights["relevance/ranking"],
            word_costs=weights["relevance/idleness"],
            vectors=weights["relevance/vectors"],
        ),
        tuning=Tuning(
            min_support=tuning["min_support"],
            beta=tuning["beta"],
            pseudo_rows=tuning["pseudo_rows"],
            max_candidates=tuning["max_candidates"],
            design_effect=tuning.get("copies", 1.0),
            min_groups=tuning.get("min_groups", 1),
            largest_group=tuning.get("largest_group", 1),
            # Up to format 2, a model with `max_rules` drew its sample with the seed 0.
            sample_seed=tuning.get(
                "sample_seed", 0 if settings.max_rules else settings.random_state
            ),
            search_above_cost=tuning.get("dear_cost"),
            price=tuple(tuning.get("price", ())),
        ),
        belief_map=_belief_map(manifest.get("belief_map")) or BeliefMap(),
        balance=balance and Balance(total=balance["total"], misplaced=balance["misplaced"]),
        index=RowIndex(
            atom_bits=rows["atom_bits"],
            word_strata=rows["word_strata"],
            positions=rows["positions"],
            targets=rows["targets"],
            beliefs=rows["beliefs"],
            negated=rows.get("negated"),
            design=_design(manifest, rows),
            checked_rows=rows.get("checked_rows"),
            checked_truth=rows.get("checked_truth"),
        ),
        soft_prior=code.soft_prior,
        selector=selector_class(settings).unfitted(settings).with_code(code.generator),
        estimator=under("estimator", weights),
        steering=Steering(
            columns=tuple(steering["columns"]),
            words=tuple(steering["words"]),
            hidden=tuple(steering["hidden"]),
            discouraged=tuple(map(tuple, steering["discouraged"])),
            struck=tuple(map(tuple, steering.get("struck", ()))),
            beliefs=rows.get("steered_beliefs"),
            checked_truth=rows.get("steered_checked_truth"),
            belief_map=_belief_map(steering.get("belief_map")),
        ),
        unseen=EncodedRows._make(map(rows.get, _UNSEEN)) if _UNSEEN[0] in rows else None,
        history=tuple(manifest.get("history", ())),
        provenance=_provenance(manifest["target"], rows),
    )
    selector = fitted.selector.restored(fitted, SelectorRecord(manifest, weights))
    fitted = dataclasses.replace(fitted, selector=selector)
    if fitted.estimator and not fits(fitted.estimator_config, fitted.estimator):
        raise ValueError("the estimator's weights have other names or shapes")
    if fitted.index.atom_bits.shape != (fitted.pool.width, len(fitted.index.positions) // 32):
        raise ValueError("the truth table has another shape")
    return fitted
