"""The backbone's last step: scaling the network's logits, and adding boosted trees to them."""

import dataclasses
import functools

import numpy as np
from scipy.special import softmax

from jaxlogic.backbones import trees
from jaxlogic.backbones.neural import NeuralBackbone
from jaxlogic.backbones.truths import input_chains
from jaxlogic.nn.weights import Weights
from jaxlogic.training.draft import Draft
from jaxlogic.training.objectives import prediction_loss

_MOST_TO_REFIT = 20_000  # On more rows, the trees gain nothing from the validation rows as well.


def _logits(beliefs: np.ndarray) -> np.ndarray:
    return beliefs if beliefs.shape[1] == 1 else np.log(np.maximum(beliefs, 1e-30))


def fit_blend(
    network: np.ndarray, forest: np.ndarray | None, targets: np.ndarray, copies: float = 1
) -> tuple[float, float]:
    """The factors on the logits of two beliefs that fit validation rows best.

    Where the rows say little, the factors are equal and add up to about 1. A network needs more
    than 1 as a rule, as dropout leaves its logits too timid.
    """
    first, second, numeric = (
        _logits(network),
        _logits(network if forest is None else forest),
        network.shape[1] == 1,
    )

    def misfit(scale: float, share: float) -> float:
        logits = scale * ((1 - share) * first + share * second)
        loss = prediction_loss(logits if numeric else softmax(logits, axis=1), targets)
        per_row = np.log(loss + 1e-12) / 2 if numeric else loss
        return len(targets) / copies * per_row + 4 * np.log(scale) ** 2 + 8 * (share - 0.5) ** 2

    scales, scale, share = np.ones(1) if numeric else np.geomspace(0.5, 4, 25), 1.0, 0.0
    for _ in range(1 if forest is None else 2):
        if forest is not None:
            share = min(np.linspace(0, 1, 11), key=lambda share: misfit(scale, share))
        scale = min(scales, key=lambda scale: misfit(scale, share))
    return float(scale * (1 - share)), float(scale * share)


def _scaled(forest: Weights, factor: float) -> Weights:
    return forest | {"leaves": np.float32(factor) * forest["leaves"]}


def blend(draft: Draft) -> tuple[Draft, Weights]:
    """The draft blended without the validation rows, and the trees for once tuning is over."""
    backbone, held, copies = draft.trained_backbone(), draft.validation, draft.tuning.copies
    if not isinstance(backbone, NeuralBackbone):
        return draft, {}
    network, kept = backbone.run(held.inputs)[1], draft.sample[~draft.held[draft.sample]]
    lacks_class = (
        draft.target.classes and len(np.unique(draft.rows.targets[kept])) < draft.target.outputs
    )
    if not backbone.config.tree_blocks or lacks_class:
        return dataclasses.replace(
            draft, sharpness=fit_blend(network, None, held.targets, copies)[0]
        ), {}
    chains, room, seed = (
        input_chains(draft.pool),
        draft.settings.backbone.trees,
        draft.settings.random_state,
    )

    def rows(positions: np.ndarray) -> trees.TreeRows:
        return trees.TreeRows.of(draft.rows.truth[positions], draft.rows.targets[positions], chains)

    directions = [int(draft.pool.directions[chain[0]]) for chain in chains]
    fit = functools.partial(trees.fit_trees, seed=seed, copies=copies, directions=directions)
    model = fit(rows(kept), trees.TreeRows.of(held.truth, held.targets, chains), room)
    rounds = trees.best_rounds(model)
    forest = last = trees.as_forest(model, rounds, chains, room, backbone.outputs)
    sharpness, weight = fit_blend(
        network, backbone.blended(0, forest).run(held.inputs)[1], held.targets, copies
    )
    if weight and len(kept) < len(draft.sample) <= _MOST_TO_REFIT / max(backbone.outputs // 2, 1):
        last = trees.as_forest(
            fit(rows(draft.sample), None, rounds),
            rounds,
            chains,
            room,
            backbone.outputs,
        )
    return dataclasses.replace(draft, sharpness=sharpness, forest=_scaled(forest, weight)), _scaled(
        last, weight
    )
