"""The default table backbone, which reads the truths of the atoms."""

from dataclasses import dataclass
from typing import TypeVar

import jax
import numpy as np

from jaxlogic.data.table import Table
from jaxlogic.nn.backbone_network import TruthConfig

Truth = TypeVar("Truth", np.ndarray, jax.Array)


@dataclass(frozen=True)
class TruthFeaturizer:
    """Feeds the first atoms' packed truths to a `TruthNetwork`."""

    config: TruthConfig

    @property
    def atoms(self) -> int:
        """How many atoms the network has inputs for."""
        return self.config.body.inputs

    def select(self, truth: Truth) -> Truth:
        """A view of the bytes that the network reads."""
        return truth[:, : self.atoms // 8]

    def __call__(self, table: Table, truth: np.ndarray) -> np.ndarray:
        return self.select(truth)
