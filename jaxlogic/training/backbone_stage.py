"""The first stage: fitting the backbone on the labels."""

import dataclasses

import numpy as np
from jaxtyping import PyTree

from jaxlogic.backbones.blending import Blend, fit_blend
from jaxlogic.backbones.encoder import trimmed
from jaxlogic.backbones.neural import NeuralBackbone
from jaxlogic.backbones.protocol import Backbone
from jaxlogic.backbones.row_arrays import LabelledRows
from jaxlogic.errors import InputError
from jaxlogic.functional.losses import prediction_loss
from jaxlogic.nn.weights import Weights
from jaxlogic.runtime.blocks import take
from jaxlogic.training.draft import Draft, TrainedDraft, advance
from jaxlogic.training.grouping import with_word_groups
from jaxlogic.training.objectives import LabelLoss
from jaxlogic.training.trainer import Stage


def network_of(draft: Draft) -> NeuralBackbone:
    """The draft's backbone, if it is one that gradients can train."""
    if not isinstance(draft.backbone, NeuralBackbone):
        raise InputError(
            "A scikit-learn style backbone has no weights to train. Go on with calibrate(draft), "
            "and keep generator.objective at 'cost'."
        )
    return draft.backbone


def labelled_batch(draft: Draft, positions: np.ndarray) -> LabelledRows:
    """The training rows at these positions, with token ids cut to the length that they need."""
    batch = take(draft.rows, positions)
    network = network_of(draft)
    return (
        batch._replace(inputs=trimmed(batch.inputs, network.window))
        if network.fine_tunes
        else batch
    )


def with_trained_backbone(draft: Draft, backbone: Backbone) -> TrainedDraft:
    """Blends a trained backbone with its second model, and then finds the word groups."""
    blend = Blend()
    if isinstance(backbone, NeuralBackbone):
        blend = fit_blend(
            backbone, draft.data, draft.pool, draft.settings, draft.rows, draft.validation
        )
    # A generator that was trained on the earlier backbone's vectors does not suit the new ones.
    selector = draft.selector.unfitted(draft.settings).with_code(draft.selector.code)
    trained = advance(
        draft, TrainedDraft, backbone=backbone, blend=blend, selector=selector, unseen=None
    )
    return with_word_groups(trained)


def backbone_stage(draft: Draft) -> Stage[Draft]:
    """The backbone learns the labels of the rows that are not held out for validation.

    Its `finish` also does the rest of the backbone's fitting, which needs no gradient: it blends
    the network with boosted trees or a linear model, and for texts it finds the word groups.
    """
    network, validation = network_of(draft), draft.validation

    def validate(params: Weights) -> float:
        _, beliefs = network.run(validation.inputs, params)
        return prediction_loss(beliefs, validation.targets, network.deviance, validation.weights)

    def batch(positions: np.ndarray) -> PyTree:
        _, inputs, targets, weights = labelled_batch(draft, positions)
        return (inputs, targets) if weights is None else (inputs, targets, weights)

    def finish(params: Weights) -> Draft:
        trained = network.with_weights(params)
        # More training after `calibrate` may use the validation rows, so the blend is not fitted again.
        if type(draft) is TrainedDraft and draft.unseen is not None:
            return dataclasses.replace(draft, backbone=trained)
        return with_trained_backbone(draft, trained)

    return Stage(
        name="backbone",
        objective=LabelLoss(network.config),
        weights=network.weights,
        rows=np.flatnonzero(~draft.data.held),
        batch=batch,
        finish=finish,
        validate=validate if len(validation.targets) else None,
    )
