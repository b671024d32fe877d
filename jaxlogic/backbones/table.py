"""The networks that read a table: by default as the truths of its atoms, and in the paper as its columns."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt8

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import BOTH_WAYS, IN, MISSING, NOT_IN, PRESENT
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.config.settings import BackboneSettings
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Cells, Label, Name, Table
from jaxlogic.nn.layers import Perceptron, unpack_bytes
from jaxlogic.nn.weights import Constant, Weights

# In a chain of fewer thresholds than this, each is also a separate input of the network.
_SHORT_CHAIN = 4
_OPPOSITE_OPS = {"<": ">=", "!=": "=", NOT_IN: IN, PRESENT: MISSING}
MAX_CATEGORIES = 256
_MOST_DEVIATIONS = 20  # Standardised numbers are clipped to this size, to limit outliers.


def input_chains(pool: AtomPool) -> list[list[int]]:
    """The atoms that a backbone needs, without their opposites, as chains.

    In a chain, each atom implies those before it: it is one column's rising thresholds. Any other
    atom is a chain of its own.
    """
    thresholds: dict[Name | None, list[int]] = {}
    singles = []
    for at in np.flatnonzero(pool.tabular & (pool.directions != BOTH_WAYS)).tolist():
        atom = pool[at]
        op, _ = atom.bound or (atom.op, None)
        if op == ">=":
            thresholds.setdefault(atom.column, []).append(at)
        elif not atom.bound and (
            op not in _OPPOSITE_OPS or replace(atom, op=_OPPOSITE_OPS[op]) not in pool.places
        ):
            singles.append([at])

    def threshold_order(at: int) -> float | str:
        return -len(pool[at].value) if pool[at].bound else pool[at].value

    return [sorted(chain, key=threshold_order) for chain in thresholds.values()] + singles


@dataclass(frozen=True, kw_only=True)
class TablePart:
    """The part of a backbone that reads the atoms' truths.

    Attributes:
        atoms: The number of atoms in its input.
        singles: The number of atoms that are fed directly to the perceptron.
        chains: The columns with thresholds.
        ramps: The linear pieces of each such column.
        width: The width of each layer.
        depth: The layers.
        dropout: The dropout rate after each layer.
        has_trend: Whether some atoms have a direction.
        is_padded: Whether chains without thresholds are padding, whose ramps are zero.
    """

    atoms: int
    singles: int
    chains: int
    ramps: int
    width: int
    depth: int
    dropout: float
    has_trend: bool
    is_padded: bool = True

    def build(self, rngs: nnx.Rngs) -> "TableNetwork":
        return TableNetwork(self, rngs)

    def read(self, table: Table, truth: Any) -> Any:
        """A view of the bytes that the network reads."""
        return truth[:, : self.atoms // 8]


class TableNetwork(nnx.Module):
    """A perceptron that sees each number as its quantile, in linear pieces (Gorishniy et al., 2022).

    A number's quantile is computed from the threshold atoms that hold, so the network needs only
    the atoms' truths. An atom that `reads` does not mark is replaced by its mean. An atom of a
    monotone column bypasses the perceptron, and adds to `trend` with a weight of fixed sign.
    """

    def __init__(self, config: TablePart, rngs: nnx.Rngs) -> None:
        self.config = config
        self.centre = Constant(jnp.zeros(config.atoms))
        self.reads = Constant(jnp.zeros(config.atoms))
        self.singles = Constant(jnp.zeros(config.singles, jnp.int32))
        self.steps = Constant(jnp.zeros((config.atoms, config.chains)))
        if config.has_trend:
            self.signs = Constant(jnp.zeros(config.atoms))
            self.slopes = nnx.Param(jnp.zeros(config.atoms))
        inputs = config.singles + config.chains * config.ramps
        self.body = Perceptron(inputs, config.width, config.depth, config.dropout, rngs)

    def imputed_truths(self, truth: UInt8[Array, "rows bytes"]) -> Bool[Array, "rows atoms"]:
        """The truths, with each atom that `reads` does not mark set to its most common value."""
        return jnp.where(
            self.reads[...][None] > 0, unpack_bytes(truth), self.centre[...][None] > 0.5
        )

    def _centred(self, truth: UInt8[Array, "rows bytes"]) -> Float[Array, "rows atoms"]:
        return (unpack_bytes(truth) - self.centre[...][None]) * self.reads[...][None]

    def trend(self, truth: UInt8[Array, "rows bytes"]) -> Float[Array, " rows"]:
        """What the atoms with a direction add to the last output."""
        return self._centred(truth) @ (self.signs[...] * jax.nn.softplus(8 * self.slopes[...] - 3))

    def __call__(
        self, truth: UInt8[Array, "rows bytes"], key: PRNGKeyArray | None
    ) -> Float[Array, "rows width"]:
        centred = self._centred(truth)
        quantiles, pieces = 0.5 + centred @ self.steps[...], max(self.config.ramps, 1)
        starts = (jnp.arange(self.config.ramps) / pieces)[None, None]
        ramps = jnp.clip(pieces * (quantiles[..., None] - starts), 0, 1) - (
            1 - starts - 0.5 / pieces
        )
        if self.config.is_padded:
            ramps *= self.steps[...].any(axis=0)[None, :, None]
        inputs = [centred[:, self.singles[...]], ramps.reshape(len(truth), -1)]
        return self.body(jnp.concatenate(inputs, axis=1), key)


def table_part(
    pool: AtomPool, settings: BackboneSettings, sample_truth: np.ndarray, sharp: bool
) -> tuple[TablePart, Weights]:
    """The part for the simple atoms that are not words, and its constants.

    If `sharp`, every threshold is also a separate input. That is slower, but helps with numeric targets.
    """
    last = int(np.flatnonzero(pool.tabular).max(initial=0))
    atoms = bits.bucket(last + 1, 64) if pool.schema.texts else pool.width
    chunks = np.array_split(sample_truth[:, : atoms // 8], 1 + len(sample_truth) // 4096)
    shares = np.sum([bits.unpack(chunk).sum(axis=0) for chunk in chunks], axis=0) / len(
        sample_truth
    )
    free, signs = [], np.zeros(atoms, np.float32)
    for chain in input_chains(pool):
        signs[chain] = pool.directions[chain]
        free += [] if signs[chain[0]] else [chain]
    columns = sum(c.kind in ("number", "date") or c.ordered for c in pool.schema.columns)
    steps = np.zeros((atoms, bits.bucket(columns, 8)), np.float32)
    for column, chain in enumerate(chain for chain in free if len(chain) > 1):
        # A threshold's step is the share of the rows between the middles of the bins on its two sides.
        edges = np.concatenate([[1], shares[chain], [0]])
        steps[chain, column] = (edges[:-2] - edges[2:]) / 2
    sharp = sharp or not settings.ramps
    listed = [at for chain in free if sharp or len(chain) < _SHORT_CHAIN for at in chain]
    # The padding is atom 0, which the network ignores.
    singles = np.zeros(bits.bucket(len(listed), 64), np.int32)
    singles[: len(listed)] = listed
    part = TablePart(
        atoms=atoms,
        singles=len(singles),
        chains=steps.shape[1],
        ramps=settings.ramps,
        width=settings.width,
        depth=settings.depth,
        dropout=settings.dropout,
        has_trend=bool(signs.any()),
    )
    weights: Weights = {
        "reads": pool.tabular[:atoms].astype(np.float32),
        "centre": shares.astype(np.float32),
    }
    weights |= {"steps": steps, "singles": singles}
    return part, weights | ({"signs": signs} if part.has_trend else {})


def _numbers(cells: Cells) -> np.ndarray:
    numbers = cells.values.astype(np.float64)
    return np.where(cells.missing | ~np.isfinite(numbers), np.nan, numbers)


@dataclass(frozen=True, kw_only=True)
class ColumnsPart:
    """The paper's table backbone: a perceptron on standardised numbers and one-hot categories.

    A missing number becomes the mean, and a missing category zeros.

    Attributes:
        numbers: Each number or date column, with its mean and spread.
        categories: Each other column but the texts, with the values that get an input.
    """

    numbers: tuple[tuple[Name, float, float], ...] = field(compare=False)
    categories: tuple[tuple[Name, tuple[Label, ...]], ...] = field(compare=False)
    inputs: int
    width: int
    depth: int
    dropout: float

    @classmethod
    def fit(cls, schema: Schema, table: Table, settings: BackboneSettings) -> Self:
        """The part for these training rows."""
        numbers, categories = [], []
        for column in schema.columns:
            if column.kind in ("number", "date"):
                values = np.ma.masked_invalid(_numbers(table.columns[column.name]))
                numbers.append((column.name, float(values.mean() or 0), float(values.std() or 1)))
            elif column.kind != "text":
                categories.append(
                    (column.name, column.categories[:MAX_CATEGORIES] or (False, True))
                )
        return cls(
            numbers=tuple(numbers),
            categories=tuple(categories),
            inputs=len(numbers) + sum(len(labels) for _, labels in categories),
            width=settings.width,
            depth=settings.depth,
            dropout=settings.dropout,
        )

    def build(self, rngs: nnx.Rngs) -> Perceptron:
        return Perceptron(self.inputs, self.width, self.depth, self.dropout, rngs)

    def read(self, table: Table, truth: np.ndarray) -> np.ndarray:
        blocks = []
        for name, mean, spread in self.numbers:
            scaled = np.nan_to_num((_numbers(table.columns[name]) - mean) / spread)
            blocks.append(scaled.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)[:, None])
        for name, labels in self.categories:
            cells = table.columns[name]
            blocks.append((cells.values[:, None] == cells.codes(labels)) & ~cells.missing[:, None])
        return np.hstack(blocks, dtype=np.float32)
