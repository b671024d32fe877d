"""The report's rules, clusters, slices and rows, as JSON values for the page's JavaScript."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from jaxlogic.analysis.audits import tested_rules
from jaxlogic.analysis.clustering import find_clusters
from jaxlogic.analysis.recount import typed_frame
from jaxlogic.analysis.slicing import SliceOptions, find_slices, prepared
from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import AT_LEAST, AT_MOST, CONTAINS, LACKS, TEXT_OPS, TWICE, Atom
from jaxlogic.data.frames import InMemory
from jaxlogic.data.table import Name, as_written
from jaxlogic.data.training_set import Labelled
from jaxlogic.errors import quietly
from jaxlogic.explain.cited_words import TextReader, outcome_names
from jaxlogic.explain.counted import (
    LOW_SUFFICIENCY,
    NO_REASON,
    SPANS_DECISION,
    groups_text,
    observed,
    weight_text,
)
from jaxlogic.explain.explanations import Explanation
from jaxlogic.explain.metrics import mean
from jaxlogic.explain.predictions import Predictions
from jaxlogic.explain.scoring import meaning_of_points, term_texts
from jaxlogic.files.grids import LINE
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.scorecard import PointScale

# The false discovery rate that is accepted when rules are flagged as failing.
FALSE_DISCOVERIES = 0.1
_MOST_SLICES = 5

_RARE_SHARE = 0.2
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


def large_error(predictions: Predictions) -> float | None:
    """The size from which a regressor's error counts as large: twice the typical one, to two digits."""
    if predictions.classes or predictions.targets is None:
        return None
    return float(
        f"{max(2 * predictions.metrics['rmse'], 1e-6 * predictions.fitted.target.scale):.2g}"
    )


def misses(predictions: Predictions) -> np.ndarray:
    """A mask of the mispredicted rows, or in regression of those with a `large_error`."""
    assert predictions.targets is not None
    if (limit := large_error(predictions)) is None:
        return predictions.predicted != predictions.targets
    return np.abs(predictions.predicted - predictions.targets) > limit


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
    return outcome_names(fitted)[fitted.associations.outcomes[fitted.pool.places[atom]]]


def cited_atoms(predictions: Predictions) -> list[Atom]:
    """The atoms of the rules and of any scorecard, in the order in which the page numbers its conditions."""
    card, pool = predictions.fitted.scorecard, predictions.fitted.pool
    rules = [
        *(record.atoms for record in predictions.records),
        *map(pool.rule, card.terms if card else ()),
    ]
    return list(dict.fromkeys(atom for atoms in rules for atom in atoms))


def card_lines(predictions: Predictions) -> Line | None:
    """A book's scorecard, from which the page works out each row's sums; None if there is none."""
    fitted, places = (
        predictions.fitted,
        {atom: at for at, atom in enumerate(cited_atoms(predictions))},
    )
    if (card := fitted.scorecard) is None or (book := fitted.book) is None:
        return None
    scale, is_offered = PointScale(fitted.target), np.asarray(book.is_offered)
    terms = zip(
        term_texts(fitted), card.terms, card.points.tolist(), card.shares.tolist(), strict=True
    )
    return {
        "meaning": meaning_of_points(fitted),
        "step": scale.step if scale.is_linear else None,
        "terms": [
            {
                "text": text,
                "atoms": [places[a] for a in fitted.pool.rule(term)],
                "points": points,
                "share": share,
            }
            for text, term, points, share in terms
        ],
        "aims": np.asarray(book.aims).tolist(),
        "charges": np.where(is_offered, np.asarray(book.charges, object), np.array(None)).tolist(),
    }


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
                atom.op in TEXT_OPS and fitted.associations.is_telling[fitted.pool.places[atom]]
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


def _dictionary_encoded(values: pd.Series) -> Line:
    """Dictionary-encodes a column: its distinct values as text, and row codes (-1 if missing)."""
    codes, distinct = pd.factorize(values)
    return {
        "values": [as_written(value).removesuffix(" 00:00:00") for value in distinct],
        "codes": codes.tolist(),
    }


def _marks(
    reason: Explanation, reader: TextReader, texts: Mapping[Name, str]
) -> list[tuple[str, int, int, int]]:
    """For each word that the rule's wording names: its column, start and end, and its atom's place."""
    marks = []
    for place, atom in enumerate(reason.atoms):
        spans = (
            reader.tolerated(atom, texts)
            if atom.op == AT_MOST
            else [
                span
                for span in reason.spans or ()
                if any(
                    leaf.op in (CONTAINS, TWICE, AT_LEAST)
                    and leaf.column == span["column"]
                    and span["value"] in leaf.phrases
                    for leaf in atom.leaves()
                )
            ]
        )
        marks += [(str(span["column"]), span["start"], span["end"], place) for span in spans]
    return marks


def _cited_words(predictions: Predictions) -> Line:
    """Each text's rule as it reads with that text's words, and where those stand."""
    wording, marks = [], []
    reader, columns = TextReader.of(predictions.fitted), predictions.table.columns
    for row, reason in enumerate(predictions.explain()):
        texts = {name: columns[name].values[row] for name in predictions.fitted.pool.schema.texts}
        wording.append(reason.rule_with_words)
        marks.append(_marks(reason, reader, texts))
    return {"wording": _dictionary_encoded(pd.Series(wording)), "marks": marks}


def _beliefs(predictions: Predictions) -> list[float]:
    """What the backbone believes of each row, on the scale on which the page quotes its rule."""
    beliefs, target = predictions.choices.beliefs, predictions.fitted.target
    if not target.classes:
        return [float(f"{belief:.7g}") for belief in target.in_units(beliefs[:, 0])]
    rare = rare_class(predictions.fitted)
    quoted = beliefs[np.arange(len(beliefs)), predictions.predicted if rare is None else rare]
    # Rounding must not make a belief look certain.
    return quoted.astype(float).round(4).clip(0.0001, 0.9999).tolist()


def _condition_bits(predictions: Predictions) -> str:
    """Which of a book's conditions each row satisfies: a line of whole bytes for each, in Base64."""
    places = np.array([predictions.fitted.pool.places[a] for a in cited_atoms(predictions)], int)
    holds = bits.columns_of(predictions.choices.truth, places)
    return base64.b64encode(np.packbits(holds, axis=1, bitorder="little").tobytes()).decode()


def row_columns(predictions: Predictions, ids: pd.Series | None) -> Line:
    """The report's per-row data: labels, ids, rule numbers, beliefs, all input cells, and any targets."""
    schema, targets = predictions.fitted.pool.schema, predictions.targets
    typed = typed_frame(predictions.table, schema)
    rows: Line = {
        "labels": [*map(str, predictions.table.frame.index)],
        "labelName": "Line" if predictions.table.frame.index.name == LINE else "Row",
        "ids": None if ids is None else {"name": str(ids.name or "id"), **_dictionary_encoded(ids)},
        "beliefs": _beliefs(predictions),
        "holds": None if predictions.fitted.book is None else _condition_bits(predictions),
        "rules": predictions.choices.given.tolist(),
        "unfamiliar": {
            m: np.flatnonzero(own).tolist() for m, own in predictions.unfamiliar.items()
        },
        "referred": predictions.fitted.referral and predictions.is_referred.astype(int).tolist(),
        "far": predictions.is_far.astype(int).tolist(),
        "columns": [
            {"name": str(name), "isText": name in schema.texts, **_dictionary_encoded(typed[name])}
            for name in typed
        ],
    }
    rows |= _cited_words(predictions) if schema.texts else {}
    if targets is None:
        return rows
    actual = predictions.fitted.target.labels[targets] if predictions.classes else targets
    return rows | {
        "actual": _dictionary_encoded(pd.Series(actual)),
        "missed": misses(predictions).astype(int).tolist(),
    }


def rare_class(fitted: Fitted) -> int | None:
    """The rarer of two classes, if it has under a fifth of the training rows."""
    is_rare = fitted.target.outputs == 2 and fitted.mean_outcome.min() < _RARE_SHARE
    return int(fitted.mean_outcome.argmin()) if is_rare else None


def detection(predictions: Predictions) -> Line | None:
    """How well a rare outcome is flagged, where accuracy would flatter a model that flags nothing."""
    if (rare := rare_class(predictions.fitted)) is None:
        return None
    is_flagged, weights = predictions.predicted == rare, predictions.design.relative
    found: Line = {
        "outcome": str(predictions.fitted.target.classes[rare]),
        "flagged": mean(is_flagged, weights),
    }
    if predictions.targets is None:
        return found | dict.fromkeys(["rate", "recall", "precision", "lift"])
    has_it = predictions.targets == rare
    rate, precision = mean(has_it, weights), mean(has_it, weights, is_flagged)
    lift = precision / rate if rate and precision is not None else None
    return found | {
        "rate": rate,
        "recall": mean(is_flagged, weights, has_it),
        "precision": precision,
        "lift": lift,
    }
