"""The parts that `fit` is made of, for a training script of your own.

`start_draft` encodes the rows. Each stage of the method is a function from a `Draft` to a `Stage`,
which `build_trainer` turns into a pure `init` and `step`; `stage.finish(params)` gives the next
draft. `build_predictor` predicts with any `params` meanwhile, and `RuleClassifier.from_draft` wraps
the last draft as a model.
"""

from jaxlogic.nn.likelihood import DrawnRule
from jaxlogic.training.calibration import calibrate
from jaxlogic.training.draft import Draft
from jaxlogic.training.estimator_stage import estimator_stage
from jaxlogic.training.indexing import index_rows
from jaxlogic.training.pure_predictor import build_predictor
from jaxlogic.training.stages import backbone_stage, gumbel_stage, imitation_stage
from jaxlogic.training.starting import start_draft
from jaxlogic.training.trainer import Stage, TrainState, build_trainer

__all__ = [
    "Draft",
    "DrawnRule",
    "Stage",
    "TrainState",
    "backbone_stage",
    "build_predictor",
    "build_trainer",
    "calibrate",
    "estimator_stage",
    "gumbel_stage",
    "imitation_stage",
    "index_rows",
    "start_draft",
]
