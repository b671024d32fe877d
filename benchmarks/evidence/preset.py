"""The `paper` preset against its own plain backbone, with estimated and with counted probabilities."""

from argparse import Namespace
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.common import TEXTS, Split, load, scores, timed
from benchmarks.evidence.stages import Fit
from benchmarks.evidence.table2 import SHORT
from benchmarks.text import TINY_BERT
from jaxlogic import RuleClassifier
from jaxlogic.config.changes import flatten
from jaxlogic.models.base import fitted_of, predictions_of

Figures = dict[str, Any]
BACKBONE, PRESET, COUNTED = "Backbone", "`paper` preset", "Its rules, counted"
# An estimator of one layer fits about ten times as fast as one of six.
LIGHT = flatten(SHORT) | {"estimator.depth": 1}
# A few thousand texts need smaller batches to give the generator some hundreds of steps.
_ON_ENCODER = LIGHT | {
    "text.max_tokens": 32,
    "text.batch_size": 32,
    "generator.batch_size": 32,
    "generator.learning_rate": 1e-3,
}
_TIMED_ROWS = 21


class Setup(NamedTuple):
    """A dataset, the part of it that one core can afford, and a backbone with its settings."""

    title: str
    data: str
    settings: Mapping[str, Any]
    encoder: str | None = None
    rows: int | None = None
    test_rows: int | None = None
    seeds: int = 2


SETUPS = {
    "adult": Setup("Adult", "adult", LIGHT, seeds=3),
    "tiny": Setup(
        "Clickbait, BERT-tiny",
        "clickbait",
        _ON_ENCODER | {"text.learning_rate": 2e-4, "text.epochs": 2, "generator.epochs": 3},
        TINY_BERT,
        rows=6000,
        test_rows=3000,
    ),
}


def seconds_to_explain(model: RuleClassifier, X: pd.DataFrame) -> float:
    """The median time of explaining one row by itself."""
    calls = (partial(model.explain, X[at : at + 1]) for at in range(_TIMED_ROWS))
    return float(np.median([timed(call)[1] for call in calls]))


def _of_rules(fit: Fit, split: Split) -> dict[str, Figures]:
    """A finished fit's figures, and those of the same rules with counts in place of estimates."""
    model = fit.model()
    state, chosen = fitted_of(model), predictions_of(model, split.X_test).choices
    estimated, counted, support = (
        each[chosen.given]
        for each in (
            state.stated(chosen.rules),
            state.smooth_and_scale(*state.counter.outcomes(chosen.rules), state.tuning.beta),
            state.counter.counts(chosen.rules).sum(axis=1),
        )
    )
    facts = {
        "median_support": np.median(support),
        "unmatched": np.mean(support == 0),
        "seconds": fit.seconds,
        "explanation_seconds": seconds_to_explain(model, split.X_test),
    }
    return {
        PRESET: scores(split.y_test, estimated) | facts,
        COUNTED: scores(split.y_test, counted) | facts,
    }


def against_backbone(options: Namespace, name: str, seed: int) -> dict[str, Figures]:
    """The plain backbone, and the preset that starts from it. All seeds share one split."""
    setup = SETUPS[name]
    split = load(setup.data, options.data, 0).head(setup.rows, setup.test_rows)
    fit = Fit.of_backbone(
        split.X, split.y, setup.settings, seed, is_text=setup.data in TEXTS, backbone=setup.encoder
    )
    on_counts = fit.changed({"probabilities": "counted"}).with_generator()
    return {
        BACKBONE: scores(split.y_test, fit.beliefs(split.X_test)),
        **_of_rules(fit.with_estimator().with_generator(), split),
        "Trained on counts": _of_rules(on_counts, split)[PRESET],
    }
