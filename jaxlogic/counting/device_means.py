"""Means under many rules at once, for an accelerator.

A CPU is quickest when it gathers only the rows that a rule covers, one rule at a time. An accelerator
multiplies all rows by the rules' masks instead, and so does not wait for the host.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from jaxlogic.functional import unpack_truth
from jaxlogic.functional.kernels import WORD, cover
from jaxlogic.runtime.blocks import map_rows

_TILE_WORDS, _STEP_RULES = 1024, 256  # Their masks take 64 MB.


def _sums(
    atom_bits: UInt32[Array, "tiles atoms words"],
    values: Float[Array, "tiles slots columns"],
    rules: Int[Array, "rules length"],
) -> Float[Array, "rules columns"]:
    def add(total: Array, tile: tuple[Array, Array]) -> tuple[Array, None]:
        bits, own = tile
        masks = unpack_truth(jax.vmap(cover, (None, 0))(bits, rules), len(own))
        return total + masks.T.astype(own.dtype) @ own, None

    start = jnp.zeros((len(rules), values.shape[2]), values.dtype)
    return jax.lax.scan(add, start, (atom_bits, values))[0]


class DeviceMeans:
    """A truth table and `[slots, columns]` values on the device, in float64."""

    def __init__(
        self, atom_bits: np.ndarray, values: np.ndarray, weights: np.ndarray | None = None
    ) -> None:
        atoms, words = atom_bits.shape
        size = min(words, _TILE_WORDS)
        spare = -words % size
        tiles = np.pad(atom_bits, [(0, 0), (0, spare)]).reshape(atoms, -1, size).swapaxes(0, 1)
        # The first column is ones, whose weighted sum is the weight of a rule's rows.
        values = np.column_stack([np.ones(len(values)), values])
        values = values if weights is None else weights[:, None] * values
        values = np.pad(values, [(0, spare * WORD), (0, 0)]).reshape(len(tiles), size * WORD, -1)
        with jax.enable_x64(True):
            self._arrays = jax.device_put((tiles, values))

    def __call__(self, rules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weight of each rule's rows, and their `[rules, columns]` means; zeros if it has none."""
        sums = map_rows(_sums, (), self._arrays, rules, _STEP_RULES, wide=True)
        return sums[:, 0], sums[:, 1:] / np.where(sums[:, :1] > 0, sums[:, :1], 1)
