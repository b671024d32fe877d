"""Networks that users write themselves, as the backbone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd
from flax import nnx
from numpy.typing import ArrayLike

from jaxlogic.data.table import Table
from jaxlogic.errors import InputError, public
from jaxlogic.nn.weights import Weights, check_stateless, weights_of


def _as_floats(frame: pd.DataFrame) -> np.ndarray:
    return frame.to_numpy(np.float32)


@public
@dataclass(frozen=True)
class CustomBackbone:
    """A network of your own, in place of the built-in ones. A linear head is put on top.

    Attributes:
        name: How a saved model asks for it.
        build: Maps `nnx.Rngs` to an NNX module, such as the module's class. The module is called
            as `module(inputs, key)` and returns `[rows, width]` vectors. `key` is for dropout, and
            None in prediction.
        prepare: Maps a DataFrame of inputs to the array that the module reads, row by row.
    """

    name: str
    build: Callable[[nnx.Rngs], Any]
    prepare: Callable[[pd.DataFrame], ArrayLike] = _as_floats


@dataclass(frozen=True)
class CustomPart:
    """A `CustomBackbone` as the only part of a backbone."""

    code: CustomBackbone
    width: int

    @classmethod
    def fit(cls, code: CustomBackbone, table: Table, seed: int) -> tuple["CustomPart", Weights]:
        """Tries the module on some rows. Returns the part, and the module's own first weights."""
        module = code.build(nnx.Rngs(seed))
        check_stateless(module, f"The backbone {code.name!r}")
        inputs = np.asarray(code.prepare(table.frame[:2]))
        shape = jax.eval_shape(lambda rows: module(rows, None), inputs).shape
        if len(shape) != 2 or shape[0] != len(table.frame[:2]):
            raise InputError(
                f"The backbone {code.name!r} must return [rows, width], but gave {shape} for "
                f"inputs of shape {inputs.shape}. Flatten or pool its output."
            )
        return cls(code, shape[1]), jax.device_get(weights_of(module))

    def build(self, rngs: nnx.Rngs) -> nnx.Module:
        return self.code.build(rngs)

    def read(self, table: Table, truth: np.ndarray) -> np.ndarray:
        return np.asarray(self.code.prepare(table.frame))
