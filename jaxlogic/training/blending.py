"""The backbone's last step: scaling the network's logits, and adding those of a companion.

The companion of a table network is boosted trees, and that of a bag of words is a linear model.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import softmax

from jaxlogic.backbones import linear, trees
from jaxlogic.backbones.neural import NeuralBackbone
from jaxlogic.backbones.truths import input_chains
from jaxlogic.nn.weights import Weights, prefixed
from jaxlogic.training.draft import Draft
from jaxlogic.training.objectives import prediction_loss

# A companion fitted without the validation rows, and the way to fit it on all, where that pays.
Fits = tuple[Weights, Callable[[], Weights] | None]
_CAUTIOUS_SCALE = 0.6
_MOST_TO_REFIT = 20_000  # On more rows, the trees gain nothing from the validation rows as well.


def _logits(beliefs: np.ndarray) -> np.ndarray:
    return beliefs if beliefs.shape[1] == 1 else np.log(np.maximum(beliefs, 1e-30))


def fit_blend(
    network: np.ndarray, companion: np.ndarray | None, targets: np.ndarray, copies: float = 1
) -> tuple[float, float]:
    """The factors on the logits of two beliefs that fit validation rows best.

    Where the rows say little, the factors are equal and add up to less than 1, as a backbone
    of so few rows has learned some of their noise.
    """
    first = _logits(network)
    second = _logits(network if companion is None else companion)
    numeric = network.shape[1] == 1

    def misfit(scale: float, share: float) -> float:
        logits = scale * ((1 - share) * first + share * second)
        loss = prediction_loss(logits if numeric else softmax(logits, axis=1), targets)
        per_row = np.log(loss + 1e-12) / 2 if numeric else loss
        return (
            len(targets) / copies * per_row
            + 2 * np.log(scale / _CAUTIOUS_SCALE) ** 2
            + 8 * (share - 0.5) ** 2
        )

    scales = np.ones(1) if numeric else np.geomspace(0.25, 4, 33)
    scale = 1.0
    share = 0.0
    for _ in range(1 if companion is None else 2):
        if companion is not None:
            share = min(np.linspace(0, 1, 11), key=lambda share: misfit(scale, share))
        scale = min(scales, key=lambda scale: misfit(scale, share))
    return float(scale * (1 - share)), float(scale * share)


def _scaled(companion: Weights, factor: float) -> Weights:
    return {
        name: w * np.float32(factor) if w.dtype.kind == "f" else w for name, w in companion.items()
    }


def _trees(draft: Draft, backbone: NeuralBackbone, kept: np.ndarray) -> Fits:
    chains = input_chains(draft.pool)
    room = draft.settings.backbone.trees
    held = draft.validation
    directions = [int(draft.pool.directions[chain[0]]) for chain in chains]

    def fit(positions: np.ndarray, validation: trees.TreeRows | None, rounds: int) -> Any:
        rows = trees.TreeRows.of(draft.rows.truth[positions], draft.rows.targets[positions], chains)
        return trees.fit_trees(
            rows, validation, rounds, draft.settings.split_seed, draft.tuning.copies, directions
        )

    def arrays(model: Any) -> Weights:
        return prefixed("forest", trees.as_forest(model, rounds, chains, room, backbone.outputs))

    model = fit(kept, trees.TreeRows.of(held.truth, held.targets, chains), room)
    rounds = trees.best_rounds(model)
    pays = len(draft.sample) <= _MOST_TO_REFIT / max(backbone.outputs // 2, 1)
    return arrays(model), (lambda: arrays(fit(draft.sample, None, rounds))) if pays else None


def _linear_model(draft: Draft, backbone: NeuralBackbone, kept: np.ndarray) -> Fits:
    def fit(rows: np.ndarray) -> Weights:
        bags = [
            (draft.rows.inputs[at][rows], backbone.weights[f"parts/{at}/rarity"])
            for at in backbone.linear_bags
        ]
        slopes = linear.fit_slopes(
            bags, draft.rows.targets[rows], backbone.outputs, draft.tuning.copies
        )
        return {
            f"parts/{at}/slopes": own for at, own in zip(backbone.linear_bags, slopes, strict=True)
        }

    return fit(kept), lambda: fit(draft.sample)


def blend(draft: Draft) -> tuple[Draft, Weights]:
    """The draft blended without the validation rows, and the companion for once tuning is over."""
    backbone = draft.trained_backbone()
    held = draft.validation
    copies = draft.tuning.copies
    if not isinstance(backbone, NeuralBackbone) or backbone.is_given:
        return draft, {}
    network = backbone.run(held.inputs)[1]
    kept = draft.sample[~draft.held[draft.sample]]
    lacks_class = (
        draft.target.classes and len(np.unique(draft.rows.targets[kept])) < draft.target.outputs
    )
    if lacks_class or not (backbone.config.tree_blocks or backbone.linear_bags):
        return dataclasses.replace(
            draft, sharpness=fit_blend(network, None, held.targets, copies)[0]
        ), {}
    companion, refit = (_linear_model if backbone.linear_bags else _trees)(draft, backbone, kept)
    sharpness, weight = fit_blend(
        network, backbone.blended(0, companion).run(held.inputs)[1], held.targets, copies
    )
    last = refit() if refit and weight and len(kept) < len(draft.sample) else companion
    return dataclasses.replace(
        draft, sharpness=sharpness, companion=_scaled(companion, weight)
    ), _scaled(last, weight)
