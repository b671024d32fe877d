"""Two parts as the authors' code (github.com/archon159/SELOR) has them, where the preset differs."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import nnx
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxlogic import CustomBackbone
from jaxlogic.functional import RuleStats
from jaxlogic.functional.statistics import TINY
from jaxlogic.nn.weights import Weights, assemble
from jaxlogic.training.losses import EstimatorLoss, Loss

WIDTH = 512


class TableNetwork(nnx.Module):
    """Three dense layers with a ReLU between them, whose weights start at PyTorch's scale."""

    def __init__(self, inputs: int, rngs: nnx.Rngs) -> None:
        draw = nnx.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
        self.first, self.second, self.third = (
            nnx.Linear(size, WIDTH, kernel_init=draw, rngs=rngs) for size in (inputs, WIDTH, WIDTH)
        )

    def __call__(self, rows: Array, key: PRNGKeyArray | None) -> Array:
        return self.third(jax.nn.relu(self.second(jax.nn.relu(self.first(rows)))))


def table_backbone(X: pd.DataFrame) -> CustomBackbone:
    """The network on one-hot categories, and on numbers that are divided by their largest value.

    The preset standardises numbers instead. The largest capital gain on Adult is 99,999, so here a
    gain of 7,000 is an input of only 0.07.
    """
    largest = X.select_dtypes("number").max()
    columns = pd.get_dummies(X, dummy_na=True).columns

    def prepare(rows: pd.DataFrame) -> np.ndarray:
        encoded = pd.get_dummies(rows, dummy_na=True).reindex(columns=columns, fill_value=0)
        return (encoded / largest.reindex(columns, fill_value=1)).to_numpy(np.float32)

    return CustomBackbone("authors", lambda rngs: TableNetwork(len(columns), rngs), prepare)


@dataclass(frozen=True)
class DistanceLoss(EstimatorLoss):
    """Unsquared errors of the class shares and of the plain coverage, each over its target's variance.

    The preset squares the errors, takes the coverage's on a log scale, and learns the two weights.
    The variances are those of the batch; the authors take them once, from all sampled rules.
    """

    def __call__(self, weights: Weights, key: PRNGKeyArray, batch: PyTree, base: RuleStats) -> Loss:
        (rules, exact), estimator = batch, assemble(self.estimator, weights)
        guess = jax.vmap(estimator)(estimator.embed()[rules])
        coverage = exact.rows / base.rows
        share_error = jnp.sqrt(jnp.square(guess.outcome - exact.outcome).sum(axis=1) + TINY).mean()
        coverage_error = jnp.abs(jnp.exp(guess.log_coverage) - coverage).mean()
        return (share_error / exact.outcome.var() + coverage_error / coverage.var()) / 2, {}
