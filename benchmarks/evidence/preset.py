"""The `paper` preset against its own plain backbone: on encoders, under label noise, and varied."""

from argparse import Namespace
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.common import TEXTS, Split, load, scores, timed
from benchmarks.evidence import authors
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
# The published schedule, for the backbone alone. The authors' runs have no weight decay.
_PUBLISHED_BACKBONE = {k: v for k, v in LIGHT.items() if not k.startswith("backbone.")} | {
    "backbone.weight_decay": 0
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
    "authors": Setup("Adult, the authors' backbone", "adult", _PUBLISHED_BACKBONE),
    "bag": Setup("Clickbait, bag of words", "clickbait", LIGHT),
    "tiny": Setup(
        "BERT-tiny, fine-tuned",
        "clickbait",
        _ON_ENCODER | {"text.learning_rate": 2e-4, "text.epochs": 2, "generator.epochs": 3},
        TINY_BERT,
        rows=6000,
        test_rows=3000,
    ),
    "base": Setup(
        "BERT-base, frozen",
        "clickbait",
        _ON_ENCODER | {"text.fine_tune": False, "backbone.batch_size": 32, "generator.epochs": 6},
        "google-bert/bert-base-uncased",
        rows=3000,
        test_rows=1500,
        seeds=3,
    ),
}
# The setups that `causes` is run on.
VARIED = ("adult", "authors", "bag")


class Case(NamedTuple):
    """One of `SETUPS`, with a share of its training labels flipped."""

    setup: str
    noise: float = 0.0

    def __str__(self) -> str:
        return f"{self.setup}-{self.noise}"


def flipped(y: pd.Series, share: float, seed: int) -> pd.Series:
    """Labels of two classes, each changed to the other with that chance."""
    first, second = sorted(set(y))
    flips = np.random.default_rng(seed).random(len(y)) < share
    return pd.Series(np.where((y == second) ^ flips, second, first), y.index, name=y.name)


def _started(options: Namespace, case: Case, seed: int) -> tuple[Fit, Split]:
    """A fit whose backbone is trained. All seeds share one split, so a frozen encoder runs once."""
    setup = SETUPS[case.setup]
    split = load(setup.data, options.data, 0).head(setup.rows, setup.test_rows)
    backbone = authors.table_backbone(split.X) if case.setup == "authors" else setup.encoder
    y, is_text = flipped(split.y, case.noise, seed), setup.data in TEXTS
    fit = Fit.of_backbone(split.X, y, setup.settings, seed, is_text=is_text, backbone=backbone)
    return fit, split


def _scores(fit: Fit, split: Split, probabilities: np.ndarray) -> Figures:
    """The metrics; the share of rows given the second class; and the errors.

    A row is bare if fewer than two atoms hold on it, which leaves the generator no choice.
    """
    decisions = probabilities.argmax(axis=1)
    is_right = decisions == pd.factorize(split.y_test, sort=True)[0]
    is_bare = fit.draft.pool.truth(split.X_test)[:, 1:].sum(axis=1) < 2
    return scores(split.y_test, probabilities) | {
        "flagged": decisions.mean(),
        "bare": is_bare.mean(),
        "errors": np.sum(~is_right),
        "bare_errors": np.sum(~is_right & is_bare),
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
        PRESET: _scores(fit, split, estimated) | facts,
        COUNTED: _scores(fit, split, counted),
    }


def against_backbone(options: Namespace, case: Case, seed: int) -> dict[str, Figures]:
    """The plain backbone, and the preset that starts from it, on clean test rows."""
    fit, split = _started(options, case, seed)
    plain = {BACKBONE: _scores(fit, split, fit.beliefs(split.X_test))}
    return plain | _of_rules(fit.with_estimator().with_generator(), split)


def _at_best_threshold(fit: Fit, split: Split) -> Figures:
    """The backbone's decisions at the threshold with the best `paper_pr_auc` on validation rows."""

    def decided(beliefs: np.ndarray, threshold: float) -> np.ndarray:
        odds = beliefs.astype(np.float64) * [threshold, 1 - threshold]
        return odds / odds.sum(axis=1, keepdims=True)

    held = fit.draft.data.held
    beliefs = fit.beliefs(split.X[held])
    threshold = max(
        np.arange(1, 10) / 10,
        key=lambda at: scores(split.y[held], decided(beliefs, at))["paper_pr_auc"],
    )
    figures = _scores(fit, split, decided(fit.beliefs(split.X_test), threshold))
    return figures | {"threshold": threshold}


def causes(options: Namespace, setup: str, seed: int) -> dict[str, Figures]:
    """The backbone and the preset, each also with one change that might explain their order."""
    fit, split = _started(options, Case(setup), seed)
    lines = {BACKBONE: _scores(fit, split, fit.beliefs(split.X_test))}
    if setup == "adult":
        lines["Backbone, threshold tuned"] = _at_best_threshold(fit, split)
    estimated = fit.with_estimator()
    lines |= _of_rules(estimated.with_generator(), split)
    loss = authors.DistanceLoss(fit.estimator_config)
    variants = {"Preset, the authors' estimator loss": fit.with_estimator(loss)}
    if setup != "authors":
        variants["Preset, 5 epochs for the generator"] = estimated.changed({"generator.epochs": 5})
    if setup == "bag":
        unbounded = fit.changed({"estimator.min_rows": 1})
        variants["Preset, `estimator.min_rows=1`"] = unbounded.with_estimator()
    return lines | {
        title: _of_rules(variant.with_generator(), split)[PRESET]
        for title, variant in variants.items()
    }
