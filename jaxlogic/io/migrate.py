"""Turns a model of any released format into one of today's, a format at a time.

A migrated model gives the rows that it knows the same rules, counts and predictions. So wherever a later
format made a new choice, the older one's choice is written out as data.
"""

import copy
from typing import Any

import numpy as np

from jaxlogic.atoms.atom import MISSING, PRESENT

Facts = dict[str, Any]
Arrays = dict[str, np.ndarray]


def _from_format_1(manifest: Facts, weights: Arrays, rows: Arrays) -> None:
    settings = {
        "atoms": {"sets": False, "date_parts": False, "special": []},
        "backbone": {"ramps": 0, "trees": 0},
        "prior": {"smoothing": "even"},
        "text": {"groups": 0, "negations": [], "decisive_tokens": False, "bag_linear": False},
        "generator": {"searched_share": 0},
    }
    for key, value in settings.items():
        earlier = manifest["settings"].get(key)
        manifest["settings"][key] = earlier | value if isinstance(value, dict) else value
    manifest["tuning"]["dear_cost"] = None
    manifest |= {"openers": [], "history": []}


def _from_format_2(manifest: Facts, weights: Arrays, rows: Arrays) -> None:
    settings = manifest["settings"]
    settings |= {"calibrated": False, "loss": "squared"}
    settings["text"]["checked_words"] = 0
    # It knows how often the typical row was copied, but not which rows were.
    manifest["design"] = {"assumed_size": manifest["tuning"].get("copies", 1.0)}
    manifest["tuning"]["sample_seed"] = 0 if settings.get("max_rules") else settings["random_state"]
    manifest |= {"belief_map": None, "balance": None, "backbone_loss": "squared"}


def _may_have_had_gaps(column: Facts, atoms: list[Facts], atom_bits: np.ndarray) -> bool:
    """False if the atoms show that every training row had a value in this column."""
    own = [(at, a["op"]) for at, a in enumerate(atoms, 1) if a.get("column") == column["name"]]
    with_value = np.bitwise_or.reduce(atom_bits[[at for at, op in own if op != MISSING]])
    is_complete = np.array_equal(with_value, atom_bits[0]) and PRESENT not in dict(own).values()
    return column["kind"] == "text" or not is_complete


def with_source(manifest: Facts) -> Facts:
    """The manifest with today's `source`. Up to format 3, the target said where its rows came from."""
    target = manifest["target"]
    if "source" in manifest or not (run := target.get("run")):
        return {"source": None} | manifest
    # A workbook's percentages were read as the fractions that it stores.
    usual = "fraction" if run["source"].lower().endswith(".xlsx") else "points"
    reading = {"kind": "number", "percent": run["file"].get("percent") or usual}
    names = target["name"], run.get("weight"), run.get("exposure")
    readings = [{"name": name, **reading} for name in names if name is not None]
    source = {"data": run, "length": target["source_length"], "held_out": target["held_out"]}
    return manifest | {"source": source | {"readings": readings, "folder": None}}


def _part(kind: str, facts: Facts, at: int, settings: Facts, weights: Arrays) -> tuple[str, Facts]:
    """One part of a backbone up to format 3, which called it a reader."""
    own, shape = f"backbone/parts/{at}/", facts.pop("blueprint", {})
    if kind == "table":  # Its perceptron read every atom, and no ramps.
        atoms = facts["atoms"]
        weights[own + "singles"] = np.arange(atoms, dtype=np.int32)
        weights[own + "steps"] = np.zeros((atoms, 1), np.float32)
        facts |= {"singles": atoms, "chains": 1, "ramps": 0}
    if kind in ("table", "ramps"):
        return "table", {"has_trend": False, "is_padded": False} | facts
    if kind == "bag":
        rules = [facts.get("splits_elisions", False), False]
        added = {
            "terms": len(weights[own + "rarity"]),
            "buckets": 0,
            "used_buckets": [],
            "word_rules": rules,
        }
        return kind, {"outputs": 0} | facts | added
    if kind in ("frozen", "tuned"):
        for name in [name for name in weights if name.startswith(f"readers/{at}/encoder/")]:
            weights[name.replace(f"readers/{at}/encoder", "frozen")] = weights.pop(name)
        width, precision = (
            shape["encoder"]["layer"]["width"],
            settings["text"].get("prediction_precision", "float32"),
        )
        usual = {
            "pair_template": False,
            "width": width,
            "depth": 1,
            "dropout": 0.1,
            "precision": "float32",
        }
        added = {
            "tokeniser": weights.pop(f"readers/{at}/tokeniser").tobytes().decode(),
            "has_windows": False,
        }
        return "encoder", usual | facts | shape | added | {
            "is_frozen": kind == "frozen",
            "prediction_precision": precision,
        }
    if kind == "custom":
        return kind, {"width": facts["width"]}
    return kind, facts | shape | {"is_numbered": facts.get("numbered", False)}


def _extremes(target: Facts, rows: Arrays) -> Facts:
    """The range of a numeric target and the weight of its greatest row, which were taken from the rows."""
    if target.get("classes"):
        return {}
    is_row, weights = rows["positions"] >= 0, rows.get("weights")
    targets, positions = rows["targets"][is_row].astype(np.float64), rows["positions"][is_row]
    origin = target["mean"] if target["deviance"]["name"] == "squared" else 0
    bounds = origin + (target["amount_unit"] or target["scale"]) * np.quantile(targets, [0, 1])
    found: Facts = {
        "target_range": np.where(np.abs(bounds) < 1e-12 * abs(target["mean"]), 0, bounds).tolist()
    }
    if weights is not None and np.ptp(weights):
        found["top_weight"] = float(weights[positions[targets == targets.max()]].max())
    return found


def _from_format_3(manifest: Facts, weights: Arrays, rows: Arrays) -> None:
    manifest |= with_source(manifest)
    target, schema, settings, tuning, design = map(
        manifest.pop, ("target", "schema", "settings", "tuning", "design")
    )
    missing = target.get("run", {}).get("file", {}).get("missing", [])
    for column in schema["columns"]:
        column |= {
            "missing": missing,
            "has_gaps": _may_have_had_gaps(column, manifest["atoms"], rows["atom_bits"]),
        }
    for section, key in (
        (settings, "list_reasons"),
        (settings, "intervals"),
        (settings["atoms"], "bands"),
    ):
        section.pop(key, None)
    target |= {
        "deviance": {"name": target.get("loss", "squared")},
        "amount_unit": target.get("unit"),
    }
    target |= {
        "class_weights": tuning["class_weights"],
        "balanced": target.get("class_weight") == "balanced",
    }
    names = [
        design.pop("weights", None),
        design.pop("groups", None),
        design.get("is_rate", False),
        design.get("are_copies", False),
    ]
    book, parts = manifest.get("book"), enumerate(manifest.pop("readers"))
    if "steered_beliefs" in rows:
        steering = manifest["steering"]
        steering["belief_map"] = steering.get("belief_map") or manifest["belief_map"] or {}
    settings["prior"]["least_change"] = 0
    tuning |= _extremes(target, rows)
    if book:
        settings["chooser"] = "backbone"
    manifest |= {
        "target": target,
        "schema": schema | {"word_rules": [schema.get("splits_elisions", False), False]},
        "settings": settings,
        "tuning": tuning | {"search_above_cost": tuning["dear_cost"]},
        "design": design | {"size": int(rows["positions"].max()) + 1, "names": names},
        "belief_map": manifest["belief_map"] or {},
        "backbone": [_part(kind, facts, at, settings, weights) for at, (kind, facts) in parts],
        "backbone_loss": manifest["backbone_loss"] or "squared",
        "book": book and {name: values for name, values in book.items() if values},
        "whole_groups": [],
        "scorecard": None,
        "referral": None,
    }
    weights["relevance/word_costs"] = weights.pop("relevance/idleness")


_STEPS = {1: _from_format_1, 2: _from_format_2, 3: _from_format_3}


def in_todays_format(
    manifest: Facts, weights: Arrays, rows: Arrays
) -> tuple[Facts, Arrays, Arrays]:
    """A saved model as this version would have written it, but for keys that are unknown or optional."""
    if manifest["format"] in _STEPS:
        manifest, weights = copy.deepcopy(manifest), dict(weights)
    while step := _STEPS.get(manifest["format"]):
        step(manifest, weights, rows)
        manifest["format"] += 1
    return manifest, weights, rows
