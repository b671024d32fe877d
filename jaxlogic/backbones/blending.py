"""Blending a trained network with a second model, in the shares that suit the validation rows.

The second model of a table network is boosted trees. That of a bag of words is a linear model.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax

from jaxlogic.atoms.pool import AtomPool
from jaxlogic.backbones import linear, trees
from jaxlogic.backbones.neural import NeuralBackbone
from jaxlogic.backbones.protocol import Backbone
from jaxlogic.backbones.row_arrays import LabelledRows
from jaxlogic.backbones.truths import input_chains
from jaxlogic.config import Settings
from jaxlogic.data.training_set import TrainingSet
from jaxlogic.functional.losses import prediction_loss
from jaxlogic.nn.weights import Weights, prefixed
from jaxlogic.runtime.blocks import take

# A second model that was fitted without the validation rows, and the function that fits it on all
# rows, or None if that is not worth its time.
SecondModel = tuple[Weights, Callable[[], Weights] | None]
# Few validation rows give noisy factors, so priors pull their sum towards a cautious value, and
# their shares towards a half. The priors are weighed against the log loss of all those rows.
_CAUTIOUS_SCALE = 0.6
_SCALE_PRIOR = 2
_SHARE_PRIOR = 8
_MOST_TO_REFIT = 20_000  # On more rows than this, the trees gain nothing from the validation rows.


@dataclass(frozen=True)
class Blend:
    """How a network's logits become the backbone's. The default leaves them as they are.

    Attributes:
        network_factor: Multiplies the network's logits.
        for_validation: The weights of the second model, times its factor, as it was fitted without
            the validation rows.
        final: The same, fitted on all rows if that is worth its time.
    """

    network_factor: float = 1.0
    for_validation: Weights = field(default_factory=dict)
    final: Weights = field(default_factory=dict)

    def apply(self, backbone: Backbone, *, final: bool) -> Backbone:
        """The blended backbone. Unless it is the `final` one, it has not seen the validation rows."""
        if not isinstance(backbone, NeuralBackbone):
            return backbone
        return backbone.blended(self.network_factor, self.final if final else self.for_validation)


def _logits(beliefs: np.ndarray) -> np.ndarray:
    return beliefs if beliefs.shape[1] == 1 else np.log(np.maximum(beliefs, 1e-30))


def blend_factors(
    network: np.ndarray, second_model: np.ndarray | None, targets: np.ndarray, copies: float = 1
) -> tuple[float, float]:
    """The factors on the logits of two beliefs that fit some validation rows best.

    Where the rows say little, the factors are equal and add up to less than 1, because a backbone
    that was trained on so few rows has learned some of their noise.
    """
    first = _logits(network)
    second = _logits(network if second_model is None else second_model)
    numeric = network.shape[1] == 1

    def misfit(scale: float, share: float) -> float:
        logits = scale * ((1 - share) * first + share * second)
        loss = prediction_loss(logits if numeric else softmax(logits, axis=1), targets)
        per_row = np.log(loss + 1e-12) / 2 if numeric else loss
        return (
            len(targets) / copies * per_row
            + _SCALE_PRIOR * np.log(scale / _CAUTIOUS_SCALE) ** 2
            + _SHARE_PRIOR * (share - 0.5) ** 2
        )

    scales = np.ones(1) if numeric else np.geomspace(0.25, 4, 33)
    scale = 1.0
    share = 0.0
    for _ in range(1 if second_model is None else 2):
        if second_model is not None:
            share = min(np.linspace(0, 1, 11), key=lambda share: misfit(scale, share))
        scale = min(scales, key=lambda scale: misfit(scale, share))
    return float(scale * (1 - share)), float(scale * share)


def _scaled(weights: Weights, factor: float) -> Weights:
    return {
        name: w * np.float32(factor) if w.dtype.kind == "f" else w for name, w in weights.items()
    }


def _trees(
    data: TrainingSet,
    pool: AtomPool,
    settings: Settings,
    rows: LabelledRows,
    validation: LabelledRows,
) -> SecondModel:
    chains, room, outputs = input_chains(pool), settings.backbone.trees, data.target.outputs
    directions = [int(pool.directions[chain[0]]) for chain in chains]

    def fit(positions: np.ndarray, held_out: LabelledRows | None, rounds: int) -> trees.Booster:
        some = LabelledRows(rows.truth[positions], (), rows.targets[positions])
        return trees.fit_trees(
            some, held_out, chains, rounds, settings.split_seed, data.copies, directions
        )

    def arrays(model: trees.Booster) -> Weights:
        return prefixed("forest", trees.as_forest(model, rounds, chains, room, outputs))

    model = fit(data.unheld_sample, validation, room)
    rounds = trees.best_rounds(model)
    pays = len(data.sample) <= _MOST_TO_REFIT / max(outputs // 2, 1)
    return arrays(model), (lambda: arrays(fit(data.sample, None, rounds))) if pays else None


def _linear_model(data: TrainingSet, backbone: NeuralBackbone, rows: LabelledRows) -> SecondModel:
    parts = backbone.linear_bags

    def fit(positions: np.ndarray) -> Weights:
        _, inputs, targets = take(rows, positions)
        bags = [(inputs[at], backbone.weights[f"parts/{at}/rarity"]) for at in parts]
        slopes = linear.fit_slopes(bags, targets, backbone.outputs, data.copies)
        return {f"parts/{at}/slopes": each for at, each in zip(parts, slopes, strict=True)}

    return fit(data.unheld_sample), lambda: fit(data.sample)


def fit_blend(
    backbone: NeuralBackbone,
    data: TrainingSet,
    pool: AtomPool,
    settings: Settings,
    rows: LabelledRows,
    validation: LabelledRows,
) -> Blend:
    """Fits a trained network's second model on the training `rows`, and both factors on `validation`."""
    if backbone.is_given or not len(validation.targets):
        return Blend()
    network = backbone.run(validation.inputs)[1]
    classes = len(np.unique(rows.targets[data.unheld_sample]))
    lacks_class = data.target.classes and classes < data.target.outputs
    if lacks_class or not (backbone.config.tree_blocks or backbone.linear_bags):
        return Blend(blend_factors(network, None, validation.targets, data.copies)[0])
    if backbone.linear_bags:
        second, refit = _linear_model(data, backbone, rows)
    else:
        second, refit = _trees(data, pool, settings, rows, validation)
    alone = backbone.blended(0, second).run(validation.inputs)[1]
    network_factor, factor = blend_factors(network, alone, validation.targets, data.copies)
    final = refit() if refit and factor and len(data.unheld_sample) < len(data.sample) else second
    return Blend(network_factor, _scaled(second, factor), _scaled(final, factor))
