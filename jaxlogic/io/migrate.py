"""Turns a model of any released format into one of today's, a format at a time.

A migrated model gives the rows that it knows the same rules, counts and predictions. So wherever a later
format made a new choice, the older one's choice is written out as data.
"""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlogic.atoms.atom import MISSING, PRESENT

Facts = dict[str, Any]
Rows = Mapping[str, np.ndarray]


def _add(facts: Facts, defaults: Facts) -> None:
    """Adds the keys that are absent, at any depth."""
    for key, value in defaults.items():
        if isinstance(value, dict) and isinstance(facts.get(key), dict):
            _add(facts[key], value)
        else:
            facts.setdefault(key, value)


def _from_format_1(manifest: Facts, rows: Rows) -> None:
    settings = {
        "atoms": {"sets": False, "date_parts": False, "bands": False, "special": []},
        "backbone": {"ramps": 0, "trees": 0},
        "prior": {"smoothing": "even"},
        "intervals": "student",
        "text": {"groups": 0, "negations": [], "decisive_tokens": False, "bag_linear": False},
        "generator": {"searched_share": 0},
    }
    for key, value in settings.items():
        earlier = manifest["settings"].get(key)
        manifest["settings"][key] = earlier | value if isinstance(value, dict) else value
    tuning = {"copies": 1.0, "dear_cost": None}
    _add(manifest, {"tuning": tuning, "steering": {"struck": []}, "openers": [], "history": []})
    for column in manifest["schema"]["columns"]:
        _add(column, {"ordered": False, "special": [], "direction": 0, "years": None})


def _from_format_2(manifest: Facts, rows: Rows) -> None:
    settings = manifest["settings"]
    settings |= {"calibrated": False, "loss": "squared", "list_reasons": "own_rule"}
    settings["text"]["checked_words"] = 0
    # It knows how often the typical row was copied, but not which rows were.
    design = {"correlation": 1.0, "assumed_size": manifest["tuning"].get("copies", 1.0)}
    design |= {"weights": None, "groups": None, "is_rate": False, "are_copies": False}
    seed = 0 if settings.get("max_rules") else settings["random_state"]
    defaults: Facts = {
        "tuning": {"min_groups": 1, "largest_group": 1, "sample_seed": seed, "price": []},
        "design": design,
        "schema": {"splits_elisions": False},
        "steering": {"belief_map": None},
        **dict.fromkeys(["belief_map", "balance"]),
        "padded": False,
        "backbone_loss": "squared",
    }
    _add(manifest, defaults)
    if manifest["target"]["task"] == "regression":
        _add(manifest["target"], {"loss": "squared", "unit": None})
    for column in manifest["schema"]["columns"]:
        _add(column, {"zone": None, "levels": [], "median": None})
    if manifest.get("book"):
        _add(manifest["book"], {"prices": None})
    for kind, facts in manifest["readers"]:
        if kind == "bag":
            _add(facts, {"outputs": 0, "splits_elisions": False})
        elif kind in ("frozen", "tuned"):
            encoder = {"pooling": "mean", "pooler": None, "has_second_segment": False}
            _add(facts, {"pair_template": False, "blueprint": {"encoder": encoder}})
            _add(facts["blueprint"], {"depth": 1} if kind == "frozen" else {})
        elif kind == "external":
            _add(facts, {"numbered": False})


def _may_have_had_gaps(column: Facts, atoms: list[Facts], atom_bits: np.ndarray) -> bool:
    """False if the atoms show that every training row had a value in this column."""
    own = [(at, a["op"]) for at, a in enumerate(atoms, 1) if a.get("column") == column["name"]]
    with_value = np.bitwise_or.reduce(atom_bits[[at for at, op in own if op != MISSING]])
    is_complete = np.array_equal(with_value, atom_bits[0]) and PRESENT not in dict(own).values()
    return column["kind"] == "text" or not is_complete


def _from_format_3(manifest: Facts, rows: Rows) -> None:
    target, schema = manifest["target"], manifest["schema"]
    file = target.get("run", {}).get("file", {})
    schema |= {"ignores_turkish_dots": False, "groups": None}
    for column in schema["columns"]:
        has_gaps = not rows or _may_have_had_gaps(column, manifest["atoms"], rows["atom_bits"])
        column |= {"missing": file.get("missing", []), "has_gaps": has_gaps}
    if run := target.get("run"):
        # A workbook's percentages were read as the fractions that it stores.
        usual = "fraction" if run["source"].lower().endswith(".xlsx") else "points"
        reading = {"kind": "number", "percent": file.get("percent") or usual}
        names = target["name"], run.get("weight"), run.get("exposure")
        readings = [{"name": name, **reading} for name in names if name is not None]
        target |= {"readings": readings, "folder": None}
    manifest["steering"]["whole_groups"] = []
    manifest["tuning"] |= {"factors": [], "least_total": 0.0}
    for kind, facts in manifest["readers"]:
        if kind == "bag":
            facts |= {"ignores_turkish_dots": False, "buckets": 0}
        elif kind in ("frozen", "tuned"):
            facts["has_windows"] = False
        elif kind == "external":
            facts["blanked"] = []


_STEPS = {1: _from_format_1, 2: _from_format_2, 3: _from_format_3}


def in_todays_format(manifest: Facts, rows: Rows) -> Facts:
    """The manifest as today's version would have written it.

    `rows` are the model's arrays over its training rows. Without them, only its columns are less exact.
    """
    if manifest["format"] in _STEPS:
        manifest = copy.deepcopy(manifest)
    while step := _STEPS.get(manifest["format"]):
        step(manifest, rows)
        manifest["format"] += 1
    return manifest
