"""The report's rows, as JSON values for the page's JavaScript."""

import base64

import numpy as np
import pandas as pd

from jaxlogic.analysis.auditing.recount import typed_frame
from jaxlogic.analysis.reporting.rare_outcomes import rare_class
from jaxlogic.analysis.reporting.report_data import Line, cited_atoms, misses
from jaxlogic.atoms.atom import AT_LEAST, CONTAINS, TWICE
from jaxlogic.data.table import as_written
from jaxlogic.explain.explanations import Explanation
from jaxlogic.explain.predictions import Predictions
from jaxlogic.files.grids import LINE


def _dictionary_encoded(values: pd.Series) -> Line:
    """Dictionary-encodes a column: its distinct values as text, and row codes (-1 if missing)."""
    codes, distinct = pd.factorize(values)
    return {
        "values": [as_written(value).removesuffix(" 00:00:00") for value in distinct],
        "codes": codes.tolist(),
    }


def _marks(reason: Explanation) -> list[tuple[str, int, int, int]]:
    """For each cited occurrence: its column, start and end, and the place in the rule of its atom."""
    return [
        (str(span["column"]), span["start"], span["end"], place)
        for span in reason.spans or ()
        for place, atom in enumerate(reason.atoms)
        if any(
            leaf.op in (CONTAINS, TWICE, AT_LEAST)
            and leaf.column == span["column"]
            and span["value"] in leaf.phrases
            for leaf in atom.leaves()
        )
    ]


def _cited_words(predictions: Predictions) -> Line:
    """Each text's rule as it reads with that text's words, and where those stand."""
    wording, marks = [], []
    for reason in predictions.explain():
        wording.append(reason.rule_with_words)
        marks.append(_marks(reason))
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
    holds = (predictions.choices.truth[:, places >> 3] >> (places & 7).astype(np.uint8)) & 1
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
        "holds": None if predictions.predictor.book is None else _condition_bits(predictions),
        "rules": predictions.choices.given.tolist(),
        "unfamiliar": {
            m: np.flatnonzero(own).tolist() for m, own in predictions.unfamiliar.items()
        },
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
