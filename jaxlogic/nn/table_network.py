"""The networks that read a table row as the truths of its atoms."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt8

from jaxlogic.nn.layers import Perceptron, unpack_bytes
from jaxlogic.nn.weights import Constant

TREE_DEPTH, TREES_AT_ONCE = 6, 32


@dataclass(frozen=True, kw_only=True)
class RampConfig:
    """The shape of a `RampNetwork`.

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
    has_trend: bool = False
    is_padded: bool = False

    def build(self, rngs: nnx.Rngs) -> "RampNetwork":
        return RampNetwork(self, rngs)


class RampNetwork(nnx.Module):
    """A perceptron that sees each number as its quantile, in linear pieces (Gorishniy et al., 2022).

    A number's quantile is computed from the threshold atoms that hold, so the network needs only
    the atoms' truths. An atom that `reads` does not mark is replaced by its mean. An atom of a
    monotone column bypasses the perceptron, and adds to `trend` with a weight of fixed sign.
    """

    def __init__(self, config: RampConfig, rngs: nnx.Rngs) -> None:
        self.config = config
        self.centre = Constant(jnp.zeros(config.atoms))
        self.reads = Constant(jnp.zeros(config.atoms))
        self.singles = Constant(jnp.zeros(config.singles, jnp.int32))
        self.steps = Constant(jnp.zeros((config.atoms, config.chains)))
        if config.has_trend:
            self.signs = Constant(jnp.zeros(config.atoms))
            self.slopes = nnx.Param(jnp.zeros(config.atoms))
        inputs = config.singles + config.chains * config.ramps
        self.body = Perceptron(
            inputs=inputs, width=config.width, depth=config.depth, dropout=config.dropout, rngs=rngs
        )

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
        quantiles, pieces = 0.5 + centred @ self.steps[...], self.config.ramps
        starts = (jnp.arange(pieces) / pieces)[None, None]
        ramps = jnp.clip(pieces * (quantiles[..., None] - starts), 0, 1) - (
            1 - starts - 0.5 / pieces
        )
        if self.config.is_padded:
            ramps *= self.steps[...].any(axis=0)[None, :, None]
        inputs = [centred[:, self.singles[...]], ramps.reshape(len(truth), -1)]
        return self.body(jnp.concatenate(inputs, axis=1), key)


class Forest(nnx.Module):
    """Boosted trees whose splits are atoms. Each is stored as a full tree, in breadth-first order.

    There is room for `blocks * TREES_AT_ONCE` trees for each output, so that fits share programs.
    Only the first `used` blocks are run. With two classes, the trees predict the logit of the
    second class.

    A split may also be a set of categories, which is numbered after the atoms. `ranks` maps the atoms'
    truths to the rank of a row's category in each such column. `sets` has each set's column, and the
    lowest rank in it. `ranked` gives the numbers of atoms, columns and sets.
    """

    def __init__(
        self, blocks: int, outputs: int, ranked: tuple[int, int, int] | None = None
    ) -> None:
        self.has_sets = ranked is not None
        if ranked is not None:
            atoms, columns, sets = ranked
            self.ranks = Constant(jnp.zeros((atoms, columns), jnp.int32))
            self.sets = Constant(jnp.zeros((2, sets), jnp.int32))
        self.outputs = outputs
        shape = (blocks, TREES_AT_ONCE * (outputs if outputs > 2 else 1), 1 << TREE_DEPTH)
        self.splits = Constant(jnp.zeros(shape, jnp.int32))
        self.leaves = Constant(jnp.zeros(shape))
        self.used = Constant(jnp.zeros(1, jnp.int32))

    def __call__(self, holds: Bool[Array, "rows atoms"]) -> Float[Array, "rows outputs"]:
        if self.has_sets:
            columns, least = self.sets[...]
            ranks = holds.astype(jnp.float32) @ self.ranks[...].astype(jnp.float32)
            holds = jnp.hstack([holds, ranks[:, columns] >= least[None]])
        splits, leaves = self.splits[...], self.leaves[...]
        trees, size = splits.shape[1:]
        starts = (size * jnp.arange(trees))[None]
        rows = holds.shape[1] * jnp.arange(len(holds))[:, None]

        def pick(values: Array, places: Array) -> Array:
            return (
                values.ravel().at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)
            )

        def add(block: Array, total: Array) -> Array:
            nodes = jax.lax.fori_loop(
                0,
                TREE_DEPTH,
                lambda _, at: 2 * at + pick(holds, rows + pick(splits[block], starts + at)),
                jnp.ones((len(holds), trees), jnp.int32),
            )
            return total + pick(leaves[block], starts + nodes - size)

        total = jax.lax.fori_loop(
            0, self.used[...][0], add, jnp.zeros((len(holds), trees), leaves.dtype)
        )
        logits = total.reshape(len(holds), TREES_AT_ONCE, -1).sum(axis=1)
        return jnp.pad(logits, [(0, 0), (int(self.outputs == 2), 0)])
