"""The paper's Table 2: backbone, SENN, RCN, the `paper` preset and our default."""

import functools
from argparse import Namespace
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline

from benchmarks.baselines.rcn import Rcn, mine_rules
from benchmarks.baselines.senn import STABILITIES, Senn
from benchmarks.common import TEXTS, fitted, load, remembered, scores
from jaxlogic.explain.metrics import Metrics
from jaxlogic.models.base import fitted_of
from jaxlogic.training import start_draft
from jaxlogic.training.loop import Runner

# What two cores can afford, in place of the published rate of 1e-5, batch of 16 and 10 epochs.
SHORT = {
    "backbone": {"learning_rate": 1e-3, "batch_size": 256, "epochs": 4},
    "estimator": {"learning_rate": 1e-3, "batch_size": 256, "epochs": 3, "width": 64},
    "generator": {"learning_rate": 3e-4, "batch_size": 128, "epochs": 2, "width": 128},
}


def paper_model(options: Namespace, name: str, seed: int) -> Any:
    """The `paper` preset on the short schedule."""
    return fitted(options, name, seed, "paper", preset="paper", settings=SHORT)


class Shared:
    """What the three baselines share: the split, and the preset's backbone trained on its own."""

    def __init__(self, options: Namespace, name: str, seed: int) -> None:
        self.text, self.split = name in TEXTS, load(name, options.data, seed)
        settings = SHORT | {"probabilities": "counted", "prior.beta": 1}
        own = {"preset": "paper", "selector": "search", "settings": settings}
        self.model = fitted(options, name, seed, "plain", **own)
        self.fitted = fitted_of(self.model)
        self.runner = Runner(settings=self.fitted.settings)
        changes = settings | {"preset": "paper", "selector": "search", "random_state": seed}
        self.draft = start_draft(self.fitted.pool, self.split.X, self.split.y, settings=changes)
        self.targets, self.held = self.draft.rows.targets, self.draft.data.held

    @functools.cached_property
    def inputs(self) -> list[tuple[np.ndarray, ...]]:
        """For the training and the test rows: what the backbone reads, then SENN's concepts."""
        state, both = self.fitted, []
        for table in map(state.pool.read, (self.split.X, self.split.X_test)):
            truth = state.pool.evaluate(table)
            read = state.backbone.read(table, truth)
            both.append((*read, truth if self.text else read[0]))
        return both

    def senn(self, stability: float) -> Metrics:
        start = self.draft.network
        senn = Senn(start.config, self.text)
        weights, loss = senn.fit(
            self.runner, start.weights, self.inputs[0], self.targets, self.held, stability
        )
        figures = scores(self.split.y_test, senn.probabilities(weights, self.inputs[1]))
        return figures | {"validation_loss": loss}

    def rcn(self) -> Metrics:
        features = [inputs[0] for inputs in self.inputs]
        if self.text:
            train, test = (X.iloc[:, 0] for X in (self.split.X, self.split.X_test))
            words = make_pipeline(CountVectorizer(dtype=np.float32), SelectKBest(k=1000))
            words.fit(train, self.targets)
            features = [words.transform(texts).toarray() for texts in (train, test)]
        vectors = [self.fitted.backbone.run(inputs[:-1])[0] for inputs in self.inputs]
        seen = vectors[0][~self.held], features[0][~self.held], self.targets[~self.held]
        rcn = Rcn.counted(mine_rules(*seen[1:], self.runner.settings.random_state), *seen)
        rcn = rcn.trained(self.runner, vectors[0], features[0], self.targets, self.held)
        return scores(self.split.y_test, rcn.probabilities(vectors[1], features[1]))


def measure(options: Namespace, name: str, seed: int) -> dict[str, Metrics]:
    """Every method on one split."""
    shared = Shared(options, name, seed)
    X_test, y_test = shared.split.X_test, shared.split.y_test

    def senn(shared: Shared, seed: int, stability: float) -> Metrics:
        return remembered(
            options.results, f"senn-{name}-{stability}-{seed}", shared.senn, stability
        )

    first = Shared(options, name, 0) if seed else shared  # Its validation rows pick the weight.
    stability = min(STABILITIES, key=lambda weight: senn(first, 0, weight)["validation_loss"])
    return {
        "Backbone": scores(y_test, shared.model.backbone_proba(X_test)),
        "SENN": senn(shared, seed, stability),
        "RCN": remembered(options.results, f"rcn-{name}-{seed}", shared.rcn),
        "`paper` preset": paper_model(options, name, seed).evaluate(X_test, y_test),
        "Default": fitted(options, name, seed).evaluate(X_test, y_test),
    }
