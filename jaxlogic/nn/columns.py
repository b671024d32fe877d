"""The paper's table backbone: a perceptron on standardised numbers and one-hot categories."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from flax import nnx

from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Cells, Name, Table
from jaxlogic.nn.blueprint import Weights
from jaxlogic.nn.table import Perceptron


@dataclass(frozen=True)
class PerceptronBlueprint:
    """The shape of a `Perceptron`."""

    inputs: int
    width: int
    depth: int
    dropout: float

    def build(self, rngs: nnx.Rngs) -> Perceptron:
        return Perceptron(self.inputs, self.width, self.depth, self.dropout, rngs)


def _numbers(cells: Cells) -> np.ndarray:
    numbers = cells.values.astype(np.float64)
    return np.where(cells.missing | ~np.isfinite(numbers), np.nan, numbers)


@dataclass(frozen=True)
class ColumnReader:
    """Encodes the columns that are not text. A gap is a number's mean, and no category.

    Attributes:
        numbers: Each number or date column, with its mean and spread.
        categories: Each other column, with the values that get an input.
        blueprint: The network.
    """

    numbers: tuple[tuple[Name, float, float], ...]
    categories: tuple[tuple[Name, tuple[Any, ...]], ...]
    blueprint: PerceptronBlueprint

    @classmethod
    def fit(
        cls, schema: Schema, table: Table, width: int, depth: int, rate: float
    ) -> "ColumnReader":
        """A reader for these training rows."""
        numbers, categories = [], []
        for column in schema.columns:
            if column.kind in ("number", "date"):
                values = np.ma.masked_invalid(_numbers(table.columns[column.name]))
                numbers.append((column.name, float(values.mean() or 0), float(values.std() or 1)))
            elif column.kind != "text":
                categories.append((column.name, column.categories or (False, True)))
        inputs = len(numbers) + sum(len(labels) for _, labels in categories)
        return cls(
            tuple(numbers), tuple(categories), PerceptronBlueprint(inputs, width, depth, rate)
        )

    def prepare(self, table: Table, truth: np.ndarray) -> np.ndarray:
        encoded = np.zeros((len(table), self.blueprint.inputs), np.float32)
        for at, (name, mean, spread) in enumerate(self.numbers):
            encoded[:, at] = np.nan_to_num((_numbers(table.columns[name]) - mean) / spread).clip(
                -20, 20
            )
        at = len(self.numbers)
        for name, labels in self.categories:
            cells = table.columns[name]
            codes = {label: code for code, label in enumerate(cells.labels)}
            wanted = np.array([codes.get(label, -2) for label in labels])
            encoded[:, at : at + len(labels)] = (cells.values[:, None] == wanted) & ~cells.missing[
                :, None
            ]
            at += len(labels)
        return encoded

    def describe(self) -> tuple[dict[str, Any], Weights]:
        return vars(self) | {"blueprint": vars(self.blueprint)}, {}

    @classmethod
    def rebuild(cls, description: Mapping[str, Any], arrays: Weights) -> "ColumnReader":
        return cls(
            tuple(map(tuple, description["numbers"])),
            tuple((name, tuple(labels)) for name, labels in description["categories"]),
            PerceptronBlueprint(**description["blueprint"]),
        )
