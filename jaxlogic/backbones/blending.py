"""Blending a trained network with a second model, in the shares that suit the validation rows.

The second model of a table network is boosted trees. That of a bag of words is a linear model.
"""

from dataclasses import dataclass, field
from typing import cast

import numpy as np

from jaxlogic.atoms.pool import AtomPool
from jaxlogic.atoms.word_groups import WordVectors
from jaxlogic.backbones.bag import BagPart, fit_slopes
from jaxlogic.backbones.neural import NeuralBackbone
from jaxlogic.backbones.row_arrays import LabelledRows
from jaxlogic.backbones.trees import fit_forest
from jaxlogic.config.settings import Settings
from jaxlogic.data.training_set import TrainingSet
from jaxlogic.nn.weights import Weights
from jaxlogic.runtime import take

# The weights of a second model as it was fitted without the validation rows, and as it is kept.
SecondModel = tuple[Weights, Weights]

# Few validation rows give noisy factors, so priors pull their sum towards a cautious value, and
# their shares towards a half. The priors are weighed against the log loss of all those rows.
_CAUTIOUS_SCALE = 0.6
_SCALE_PRIOR = 2
_SHARE_PRIOR = 8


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


def blend_factors(
    network: np.ndarray,
    second_model: np.ndarray | None,
    data: TrainingSet,
    validation: LabelledRows,
) -> tuple[float, float]:
    """The factors on the logits of two beliefs that fit the validation rows best.

    Where the rows say little, the factors are equal and add up to less than 1, because a backbone
    that was trained on so few rows has learned some of their noise.
    """
    target, (_, _, targets, weights) = data.target, validation
    first, second = (
        target.link(network),
        target.link(network if second_model is None else second_model),
    )

    def misfit(scale: float, share: float) -> float:
        beliefs = target.unlink(scale * ((1 - share) * first + share * second))
        if (
            target.deviance.is_for_amounts
        ):  # Their level is calibrated later, so it must not decide here.
            beliefs *= (weights @ targets) / (weights @ beliefs)
        return (
            len(targets)
            / data.design.effect
            * target.misfit(target.loss(beliefs, targets, weights))
            + _SCALE_PRIOR * np.log(scale / _CAUTIOUS_SCALE) ** 2
            + _SHARE_PRIOR * (share - 0.5) ** 2
        )

    scales = np.geomspace(0.25, 4, 33) if target.classes else [1.0]
    shares, scale = [0.0] if second_model is None else np.linspace(0, 1, 11), 1.0
    for _ in range(2):
        share = min(shares, key=lambda share: misfit(scale, share))
        scale = min(scales, key=lambda scale: misfit(scale, share))
    return float(scale * (1 - share)), float(scale * share)


def _scaled(weights: Weights, factor: float) -> Weights:
    return {
        name: w * np.float32(factor) if w.dtype.kind == "f" else w for name, w in weights.items()
    }


def fit_second_model(
    backbone: NeuralBackbone,
    data: TrainingSet,
    pool: AtomPool,
    settings: Settings,
    rows: LabelledRows,
    validation: LabelledRows,
    vectors: WordVectors | None,
) -> SecondModel | None:
    """Fits the trees or the linear model, if the backbone has any. They do not depend on its network."""
    bags, deviance = backbone.linear_bags, backbone.deviance
    # The second model needs every class, and amounts that are not all zero.
    values = len(np.unique(rows.targets[data.unheld_sample]))
    is_possible = len(validation.targets) and values >= max(
        backbone.outputs, 2 * deviance.is_for_amounts
    )
    if not (is_possible and (bags or backbone.config.forest)):
        return None
    if deviance.is_for_amounts and (bags or deviance.name != "poisson"):
        # Boosting on a relative deviance overshoots where amounts are far below their mean, so it fits
        # their logarithms. A zero counts as a small amount.
        least = rows.targets.min() or np.quantile(rows.targets[rows.targets > 0], 0.05) / 2
        rows, validation = (
            own._replace(targets=np.log(own.targets.clip(least))) for own in (rows, validation)
        )
    if not bags:
        return fit_forest(
            data, pool, settings, rows, validation, len(backbone.weights["parts/0/reads"])
        )

    meanings = [cast(BagPart, backbone.parts[at]).meanings(vectors) for at in bags]

    def fit_linear(positions: np.ndarray) -> Weights:
        _, inputs, targets, weights = take(rows, positions)
        terms = [(inputs[at], backbone.weights[f"parts/{at}/rarity"]) for at in bags]
        slopes = fit_slopes(terms, meanings, targets, backbone.outputs, data.design.effect, weights)
        return {f"parts/{at}/slopes": each for at, each in zip(bags, slopes, strict=True)}

    first = fit_linear(data.unheld_sample)
    return first, fit_linear(data.sample) if data.held.any() else first


def fit_blend(
    backbone: NeuralBackbone,
    second: SecondModel | None,
    data: TrainingSet,
    validation: LabelledRows,
) -> Blend:
    """Fits the factors of a trained network and of its second model on the validation rows."""
    if backbone.is_given or not len(validation.targets):
        return Blend()
    alone = second and backbone.blended(0, second[0]).run(validation.inputs)[1]
    network_factor, factor = blend_factors(
        backbone.run(validation.inputs)[1], alone, data, validation
    )
    return Blend(network_factor, *(_scaled(weights, factor) for weights in second or ()))
