"""What the rest of the library asks of a backbone."""

from typing import Protocol, Self

import numpy as np
from jaxtyping import Array, PyTree

from jaxlogic.data.table import Table

Inputs = tuple[np.ndarray, ...]  # What a backbone reads of some rows, each array with rows first.


class Backbone(Protocol):
    """Maps rows to a vector `z` and a belief: class probabilities, or a standardised target."""

    @property
    def outputs(self) -> int:
        """The length of a belief: the number of classes, or 1 in regression."""

    @property
    def width(self) -> int:
        """The length of `z`."""

    @property
    def reads_truth_alone(self) -> bool:
        """Whether the atoms' truths are all that it needs, so that it can run on stored rows."""

    def featurize(self, table: Table, truth: np.ndarray) -> Inputs:
        """The backbone's input arrays for these rows, given their packed truths."""

    def run(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """`z` and the belief of each row. A row's result never depends on the others."""

    def without(self, atoms: np.ndarray) -> Self:
        """The backbone that no longer reads the truths of the marked atoms."""

    @property
    def served_rows(self) -> int | None:
        """The most rows that an exported function gives it at once, if padding them would be costly."""

    def served_inputs(self, table: Table, truth: np.ndarray) -> Inputs:
        """What an exported function must be given, besides the truths."""

    def served_weights(self) -> PyTree:
        """The arrays that an exported function holds."""

    def serve(
        self, weights: PyTree, truth: Array, inputs: tuple[Array, ...]
    ) -> tuple[Array, Array]:
        """`run` under `jit`, from `served_weights`, the packed truths and `served_inputs`."""
