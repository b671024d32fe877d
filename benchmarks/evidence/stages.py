"""The `paper` preset stage by stage, so that variants share their first stages.

The preset's last stage changes the backbone. Only a fit that pauses before it has the plain backbone
that the paper compares with.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxlogic import RuleClassifier
from jaxlogic.atoms import find_atoms
from jaxlogic.backbones.building import BackboneArgument
from jaxlogic.config.changes import flatten, update
from jaxlogic.training import (
    Draft,
    Stage,
    backbone_stage,
    estimator_stage,
    gumbel_stage,
    index_rows,
    start_draft,
)
from jaxlogic.training.draft import model_and_sample
from jaxlogic.training.loop import Runner
from jaxlogic.training.schedule import Schedule, backbone_schedule, generator_schedule


@dataclass(frozen=True)
class Fit:
    """A fit of the preset in progress.

    Attributes:
        draft: What has been trained so far.
        seconds: For each finished stage, the time of each of its epochs.
    """

    draft: Draft
    seconds: Mapping[str, list[float]] = field(default_factory=dict)

    @classmethod
    def of_backbone(
        cls,
        X: pd.DataFrame,
        y: pd.Series,
        settings: Mapping[str, Any],
        seed: int,
        *,
        is_text: bool = False,
        backbone: BackboneArgument = None,
    ) -> Self:
        """Finds the atoms, trains the backbone on the labels, and indexes the rows."""
        changes = flatten(settings) | {"preset": "paper", "random_state": seed}
        atoms = find_atoms(X, y, text_columns=list(X) if is_text else None, settings=changes)
        draft = start_draft(atoms, X, y, backbone=backbone, settings=changes)
        schedule = backbone_schedule(draft, draft.settings.backbone, draft.settings.text, 1)
        fit = cls(draft).trained(backbone_stage(draft), schedule)
        return replace(fit, draft=index_rows(fit.draft))

    def trained(self, stage: Stage, schedule: Schedule) -> Self:
        """The fit after one more stage."""
        times = [time.perf_counter()]
        runner = Runner(
            settings=self.draft.settings, callbacks=(lambda _: times.append(time.perf_counter()),)
        )
        draft = runner.train(stage, schedule)
        seconds = {**self.seconds, stage.name: np.diff(times).tolist()}
        return replace(self, draft=draft, seconds=seconds)

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """The same fit, with other settings for the stages that are still to come."""
        settings = update(self.draft.settings, changes)
        return replace(
            self, draft=replace(self.draft, settings=settings).with_model(settings=settings)
        )

    def with_estimator(self) -> Self:
        """Trains the consequent estimator."""
        stage = estimator_stage(self.draft)
        return self.trained(stage, generator_schedule(self.draft, stage.name, len(stage.rows), 1))

    def with_generator(self) -> Self:
        """Trains the generator, and the backbone with it."""
        stage = gumbel_stage(self.draft)
        return self.trained(stage, generator_schedule(self.draft, stage.name, len(stage.rows), 1))

    def beliefs(self, X: pd.DataFrame) -> np.ndarray:
        """The backbone's class probabilities, as it is now."""
        pool, backbone = self.draft.pool, model_and_sample(self.draft)[0].backbone
        table = pool.read(X)
        return backbone.run(backbone.read(table, pool.evaluate(table)))[1]

    def model(self) -> RuleClassifier:
        """The finished model."""
        return RuleClassifier.from_draft(self.draft)
