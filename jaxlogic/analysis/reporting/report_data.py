"""The report's rules, clusters and slices, as JSON values for the page's JavaScript."""

from typing import Any

import numpy as np
from scipy.stats import false_discovery_control

from jaxlogic.analysis.auditing.drift import tested_rules
from jaxlogic.analysis.measuring.clustering import find_clusters
from jaxlogic.analysis.reporting.rare_outcomes import rare_class
from jaxlogic.analysis.slicing.finding import SliceOptions, find_slices, prepared
from jaxlogic.atoms.atom import AT_LEAST, AT_MOST, CONTAINS, LACKS, TEXT_OPS, TWICE, Atom
from jaxlogic.data.corpus import InMemory
from jaxlogic.data.training_set import Labelled
from jaxlogic.errors import quietly
from jaxlogic.explain.cited_words import outcome_names
from jaxlogic.explain.counted import (
    LOW_SUFFICIENCY,
    NO_REASON,
    SPANS_DECISION,
    groups_text,
    observed,
    weight_text,
)
from jaxlogic.explain.predictions import Predictions
from jaxlogic.inference.fitted import Fitted

# The false discovery rate that is accepted when rules are flagged as failing.
FALSE_DISCOVERIES = 0.1
_MOST_SLICES = 5
_WEAKNESS_LABELS = {
    NO_REASON: NO_REASON,
    LOW_SUFFICIENCY: "says too little",
    SPANS_DECISION: "too close to call",
}
Line = dict[str, Any]


def _json_scalar(value: object) -> object:
    """Converts a scalar for JSON: floats keep 7 significant digits, and become None unless finite."""
    value = value.item() if isinstance(value, np.generic) else value
    return (
        (float(f"{value:.7g}") if np.isfinite(value) else None)
        if isinstance(value, float)
        else value
    )


def _drifted(predictions: Predictions) -> set[int]:
    """The rules that do significantly worse on these rows than in training.

    In regression, a significant change in either direction counts.
    """
    tested = tested_rules(predictions)
    if tested.empty:
        return set()
    is_worse = tested.observed < tested.trained if predictions.classes else True
    return set(
        tested.index[is_worse & (false_discovery_control(tested.p_value) < FALSE_DISCOVERIES)]
    )


def misses(predictions: Predictions) -> np.ndarray:
    """A mask of the mispredicted rows.

    In regression, these are the rows whose error is more than twice their rule's spread.
    """
    assert predictions.targets is not None
    if predictions.classes:
        return predictions.predicted != predictions.targets
    spreads = np.array([record.spread or 0 for record in predictions.records])[
        predictions.choices.given
    ]
    return (
        np.abs(predictions.predicted - predictions.targets)
        > 2 * spreads + 1e-9 * predictions.fitted.target.scale
    )


def cluster_lines(predictions: Predictions, count: int) -> tuple[list[Line], np.ndarray]:
    """Returns a summary of each cluster, and each rule's cluster number (0 for an unused rule)."""
    found = find_clusters(predictions, count)
    numbers = np.zeros(len(predictions.records), int)
    lines = []
    for cluster in found.to_dict("records"):
        rules = np.unique(predictions.choices.given[cluster["members"]])
        numbers[rules] = cluster["cluster"]
        mix = {str(label): cluster[f"predicted_{label}"] for label in predictions.classes or ()}
        line = {
            "number": cluster["cluster"],
            "rows": cluster["rows"],
            "rules": len(rules),
            "atoms": list(cluster["atoms"].items()),
        }
        line["predicted"] = (
            sorted(mix.items(), key=lambda pair: -pair[1])[:3] if mix else cluster["predicted_mean"]
        )
        if predictions.targets is not None:
            line["mistakes"] = int(misses(predictions)[cluster["members"]].sum())
        lines.append(line)
    return lines, numbers


def slice_lines(predictions: Predictions) -> list[Line]:
    """The slices in which the model's errors are highest, each with its rows' positions."""
    assert predictions.targets is not None
    differences = predictions.predicted - predictions.targets
    errors = (
        np.abs(differences) if predictions.classes is None else (differences != 0).astype(float)
    )
    rows = Labelled(
        InMemory(predictions.table.frame), errors, predictions.design.take(slice(None)), None
    )
    schema, options = predictions.fitted.pool.schema, SliceOptions(max_slices=_MOST_SLICES)
    with quietly():  # The rows were read already, and got any warnings then.
        data = prepared(rows, options, schema)
        found = (
            [] if isinstance(data, str) else find_slices(data, errors, options).to_dict("records")
        )
    return [
        {
            key: _json_scalar(line[key])
            for key in ("rule", "rows", "mean", "others_mean", "share_of_excess")
        }
        | {"members": line["members"].tolist()}
        for line in found
    ]


def _argues_for(fitted: Fitted, atom: Atom) -> str | None:
    """The outcome that an atom's words argue for; None if it is not a test of words."""
    if atom.op not in TEXT_OPS:
        return None
    return outcome_names(fitted)[fitted.leanings.outcomes[fitted.pool.places[atom]]]


def cited_atoms(predictions: Predictions) -> list[Atom]:
    """The atoms of the rules, in the order in which the page numbers its conditions."""
    return list(dict.fromkeys(atom for record in predictions.records for atom in record.atoms))


def _quoted(line: Line, is_reversed: bool) -> Line:
    """A rule's figures as the page quotes them, which may be for the class that it does not predict."""
    twins = {"low": "high", "high": "low", "givenLow": "givenHigh", "givenHigh": "givenLow"}
    names = [name for name in ("stated", "trained", "observed", "given", *twins) if name in line]
    if not is_reversed:
        return {name: line[name] for name in names}
    own = {name: line[twins.get(name, name)] for name in names}
    return {name: None if value is None else round(1 - value, 7) for name, value in own.items()}


def rule_lines(predictions: Predictions, clusters: np.ndarray) -> tuple[list[Line], list[Line]]:
    """Returns a summary of each rule, in the order of the records, and of each atom they use."""
    fitted = predictions.fitted
    atoms = {atom: at for at, atom in enumerate(cited_atoms(predictions))}
    # Without a book, the rules are numbered by their use on these rows.
    ranks, lines = np.argsort(np.argsort(-predictions.used, kind="stable")) + 1, []
    for at, record in enumerate(predictions.records):
        lines.append(
            {
                "id": ranks[at] if record.rule_id is None else record.rule_id,
                "place": at + 1 if record.reached else None,
                "text": record.rule,
                "atoms": [atoms[atom] for atom in record.atoms],
                "prediction": str(record.prediction) if predictions.classes else record.prediction,
                "stated": record.probabilities[record.prediction]
                if record.probabilities
                else record.prediction,
                "support": record.support,
                "basis": ", ".join(filter(None, (weight_text(record), groups_text(record)))),
                "trained": observed(record),
                "low": record.interval and record.interval[0],
                "high": record.interval and record.interval[1],
                "spread": record.spread,
                "sufficiency": record.sufficiency,
                "weak": "; ".join(_WEAKNESS_LABELS[weakness] for weakness in record.weak),
                "hasNoReason": NO_REASON in record.weak,
                "used": predictions.used[at],
                "cluster": clusters[at],
            }
        )
    if predictions.targets is not None:
        drifted = _drifted(predictions)
        wrong = np.bincount(predictions.choices.given[misses(predictions)], minlength=len(lines))
        for at, (line, use) in enumerate(
            zip(lines, predictions.usage.to_dict("records"), strict=True)
        ):
            line |= {
                "under": use["under"],
                "observed": use["observed"],
                "given": use["observed_given"],
                "givenLow": use["observed_given_low"],
                "givenHigh": use["observed_given_high"],
                "mistakes": wrong[at],
                "drifted": at in drifted,
                "misstated": use["fails"],
                "fails": at in drifted or use["fails"],
            }
    conditions = [
        {
            "text": str(atom),
            "columns": list(
                dict.fromkeys(str(leaf.column) for leaf in atom.leaves() if leaf.column is not None)
            ),
            "words": [
                word
                for leaf in atom.leaves()
                if leaf.op in (CONTAINS, TWICE, AT_LEAST)
                for word in leaf.phrases
            ],
            "group": atom.name,
            "isAbsence": atom.op in (AT_MOST, LACKS),
            "isTelling": bool(
                atom.op in TEXT_OPS and fitted.leanings.is_telling[fitted.pool.places[atom]]
            ),
            "arguesFor": _argues_for(fitted, atom),
        }
        for atom in atoms
    ]
    lines = [{key: _json_scalar(value) for key, value in line.items()} for line in lines]
    rare, classes = rare_class(fitted), fitted.target.classes
    for line, record in zip(lines, predictions.records, strict=True):
        line["quoted"] = _quoted(line, rare is not None and record.prediction != classes[rare])
    return lines, conditions
