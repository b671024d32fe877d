"""A fitted model as JSON values and named arrays, and back. docs/format.md describes them.

Every key of the format is written out, here or in the selector that it belongs to, so that renaming
a field cannot change a file. The fields of the settings and of a `Column` are the exception, and so are
as fixed as the format. Older formats are the business of `migrate.py`.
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
from jaxlogic.io.featurizers import Facts, describe_featurizer, rebuild_featurizer, word_rules_of
from jaxlogic.io.migrate import in_todays_format
from jaxlogic.io.own_code import find_code, label
from jaxlogic.nn.weights import Weights, fits, prefixed, under
from jaxlogic.selectors import selector_class
from jaxlogic.selectors.interface import SelectorRecord
from jaxlogic.version import __version__

FORMAT = 4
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
            "readings": [*map(dataclasses.asdict, provenance.readings)],
            "folder": provenance.folder,
        }
    return facts


def _target(facts: Facts, class_weights: list[float] | None) -> Target:
    if facts["task"] == "regression":
        return Target(
            name=facts["name"],
            mean=facts["mean"],
            scale=facts["scale"],
            deviance=Deviance(facts["loss"]),
            amount_unit=facts["unit"],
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


def _design(facts: Facts, rows: Mapping[str, np.ndarray]) -> Design:
    return Design(
        weights=rows.get("weights"),
        groups=rows.get("groups"),
        correlation=facts["correlation"],
        assumed_size=facts["assumed_size"],
        kept=rows.get("kept_rows"),
        names=DesignNames(facts["weights"], facts["groups"], facts["is_rate"], facts["are_copies"]),
    )


def provenance_of(target: Facts, source_rows: np.ndarray) -> Provenance | None:
    """Where a command took a model's rows from, as the manifest's `target` says."""
    if "run" not in target:
        return None
    return Provenance(
        data=update(DataSettings(), target["run"]),
        length=target["source_length"],
        held_out=target["held_out"],
        rows=source_rows,
        readings=tuple(map(_column, target["readings"])),
        folder=target["folder"],
    )


def _column(facts: Facts) -> Column:
    fields: Facts = {key: tuple(v) if isinstance(v, list) else v for key, v in facts.items()}
    return Column(**fields)


def _describe_schema(schema: Schema) -> Facts:
    fields = [field.name for field in dataclasses.fields(Column)]
    return {
        "names": schema.names,
        "columns": [{key: getattr(column, key) for key in fields} for column in schema.columns],
        "left_out": schema.left_out,
        "named": schema.named,
        "groups": schema.groups,
        **schema.word_rules._asdict(),
    }


def _schema(facts: Facts) -> Schema:
    return Schema(
        names=tuple(facts["names"]),
        columns=tuple(map(_column, facts["columns"])),
        left_out=tuple(map(tuple, facts["left_out"])),
        named=facts["named"],
        word_rules=word_rules_of(facts),
        groups=facts["groups"],
    )


def _describe_backbone(backbone: Backbone) -> tuple[list[tuple[str, Facts]], Weights]:
    if isinstance(backbone, ExternalBackbone):
        facts: Facts = {"form": backbone.form, "categoricals": backbone.categoricals}
        return [
            ("external", facts | {"numbered": backbone.is_numbered, "blanked": backbone.blanked})
        ], {}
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
        check_model(code.backbone, target, is_numbered := facts["numbered"])
        categoricals = tuple(
            (name, tuple(labels), ordered) for name, labels, ordered in facts["categoricals"]
        )
        return ExternalBackbone(
            code.backbone, target, facts["form"], categoricals, is_numbered, tuple(facts["blanked"])
        )
    featurizers = tuple(
        rebuild_featurizer(
            kind, facts, under(f"readers/{at}", saved.weights), code.backbone, precision
        )
        for at, (kind, facts) in enumerate(parts)
    )
    deviance = Deviance(saved.manifest["backbone_loss"])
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
            "factors": tuning.factors,
            "least_total": tuning.least_total,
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
            "whole_groups": [[at, atom.to_record()] for at, atom in steering.whole_groups],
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
    saved = saved._replace(manifest=in_todays_format(saved.manifest, saved.rows))
    manifest, weights, rows = saved
    code = find_code(manifest["code"], given)
    tuning = manifest["tuning"]
    steering = manifest["steering"]
    settings = update(Settings(), manifest["settings"])
    target = _target(manifest["target"], tuning["class_weights"])
    balance = manifest["balance"]
    pool = AtomPool.of(
        map(Atom.from_record, manifest["atoms"]), _schema(manifest["schema"]), code.atoms
    )
    fitted = Fitted(
        settings=settings,
        target=target,
        pool=dataclasses.replace(
            pool,
            is_padded=manifest["padded"],
            openers=tuple(map(tuple, manifest["openers"])),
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
            design_effect=tuning["copies"],
            min_groups=tuning["min_groups"],
            largest_group=tuning["largest_group"],
            sample_seed=tuning["sample_seed"],
            search_above_cost=tuning["dear_cost"],
            price=tuple(tuning["price"]),
            factors=tuple(tuning["factors"]),
            least_total=tuning["least_total"],
        ),
        belief_map=_belief_map(manifest["belief_map"]) or BeliefMap(),
        balance=balance and Balance(total=balance["total"], misplaced=balance["misplaced"]),
        index=RowIndex(
            atom_bits=rows["atom_bits"],
            word_strata=rows["word_strata"],
            positions=rows["positions"],
            targets=rows["targets"],
            beliefs=rows["beliefs"],
            negated=rows.get("negated"),
            design=_design(manifest["design"], rows),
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
            struck=tuple(map(tuple, steering["struck"])),
            whole_groups=tuple((at, Atom.from_record(a)) for at, a in steering["whole_groups"]),
            beliefs=rows.get("steered_beliefs"),
            checked_truth=rows.get("steered_checked_truth"),
            belief_map=_belief_map(steering["belief_map"]),
        ),
        unseen=EncodedRows._make(map(rows.get, _UNSEEN)) if _UNSEEN[0] in rows else None,
        history=tuple(manifest["history"]),
        provenance=provenance_of(manifest["target"], rows.get("source_rows", np.zeros(0, int))),
    )
    selector = fitted.selector.restored(fitted, SelectorRecord(manifest, weights))
    fitted = dataclasses.replace(fitted, selector=selector)
    if fitted.estimator and not fits(fitted.estimator_config, fitted.estimator):
        raise ValueError("the estimator's weights have other names or shapes")
    if fitted.index.atom_bits.shape != (fitted.pool.width, len(fitted.index.positions) // 32):
        raise ValueError("the truth table has another shape")
    return fitted
