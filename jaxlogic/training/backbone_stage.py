"""The first stage: fitting the backbone on the labels."""

import dataclasses

import numpy as np

from jaxlogic.backbones.encoder import trimmed
from jaxlogic.backbones.neural import NeuralBackbone
from jaxlogic.errors import InputError
from jaxlogic.nn.weights import Weights
from jaxlogic.runtime.blocks import take
from jaxlogic.training.draft import Draft, LabelledRows
from jaxlogic.training.objectives import LabelLoss, prediction_loss
from jaxlogic.training.trainer import Stage


def network_of(draft: Draft) -> NeuralBackbone:
    """The draft's backbone, if it is one that gradients can train."""
    if not isinstance(draft.backbone, NeuralBackbone):
        raise InputError(
            "A scikit-learn style backbone has no weights to train. Go on with calibrate(draft), "
            "and keep generator.objective at 'cost'."
        )
    return draft.backbone


def labelled_batch(draft: Draft, rows: np.ndarray) -> LabelledRows:
    """The training rows at these positions, with token ids cut to the length that they need."""
    batch = take(draft.rows, rows)
    return batch._replace(inputs=trimmed(batch.inputs)) if network_of(draft).fine_tunes else batch


def backbone_stage(draft: Draft) -> Stage[Draft]:
    """The backbone learns the labels of the rows that are not held out for validation."""
    backbone, held = network_of(draft), draft.validation

    def finish(params: Weights) -> Draft:
        trained = backbone.with_weights({name: np.asarray(w) for name, w in params.items()})
        return dataclasses.replace(draft, backbone=trained, predictor=None, encoded=None)

    def validate(params: Weights) -> float:
        return prediction_loss(finish(params).backbone.run(held.inputs)[1], held.targets)

    return Stage(
        name="backbone",
        objective=LabelLoss(backbone.config),
        weights=backbone.weights,
        rows=np.flatnonzero(~draft.held),
        batch=lambda rows: labelled_batch(draft, rows)[1:],
        finish=finish,
        validate=validate if len(held.targets) else None,
    )
