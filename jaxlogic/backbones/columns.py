"""The paper's table backbone: a perceptron on standardised numbers and one-hot categories."""

from dataclasses import dataclass

import numpy as np

from jaxlogic.config import BackboneSettings
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Cells, Label, Name, Table
from jaxlogic.nn.backbone_network import PerceptronConfig

MAX_CATEGORIES = 256
_MOST_DEVIATIONS = 20  # Standardised numbers are clipped to this size, to limit outliers.


def _numbers(cells: Cells) -> np.ndarray:
    numbers = cells.values.astype(np.float64)
    return np.where(cells.missing | ~np.isfinite(numbers), np.nan, numbers)


@dataclass(frozen=True)
class ColumnFeaturizer:
    """Encodes the non-text columns. A missing number becomes the mean, a missing category zeros.

    Attributes:
        numbers: Each number or date column, with its mean and spread.
        categories: Each other column, with the values that get an input.
        config: The network.
    """

    numbers: tuple[tuple[Name, float, float], ...]
    categories: tuple[tuple[Name, tuple[Label, ...]], ...]
    config: PerceptronConfig

    @classmethod
    def fit(cls, schema: Schema, table: Table, settings: BackboneSettings) -> "ColumnFeaturizer":
        """The featurizer of these training rows."""
        numbers, categories = [], []
        for column in schema.columns:
            if column.kind in ("number", "date"):
                values = np.ma.masked_invalid(_numbers(table.columns[column.name]))
                numbers.append((column.name, float(values.mean() or 0), float(values.std() or 1)))
            elif column.kind != "text":
                categories.append(
                    (column.name, column.categories[:MAX_CATEGORIES] or (False, True))
                )
        inputs = len(numbers) + sum(len(labels) for _, labels in categories)
        config = PerceptronConfig(
            inputs=inputs, width=settings.width, depth=settings.depth, dropout=settings.dropout
        )
        return cls(tuple(numbers), tuple(categories), config)

    def __call__(self, table: Table, truth: np.ndarray) -> np.ndarray:
        encoded = np.zeros((len(table), self.config.inputs), np.float32)
        for at, (name, mean, spread) in enumerate(self.numbers):
            scaled = (_numbers(table.columns[name]) - mean) / spread
            encoded[:, at] = np.nan_to_num(scaled).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        at = len(self.numbers)
        for name, labels in self.categories:
            cells = table.columns[name]
            matches = cells.values[:, None] == np.array(cells.codes(labels))
            encoded[:, at : at + len(labels)] = matches & ~cells.missing[:, None]
            at += len(labels)
        return encoded
