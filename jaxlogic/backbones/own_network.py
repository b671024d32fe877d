"""Networks that users write themselves, as a backbone that is trained here."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import nnx
from jaxtyping import Array, PRNGKeyArray

from jaxlogic.data.inputs import BATCH_BYTES, InputRows, Tree
from jaxlogic.data.table import Table
from jaxlogic.errors import InputError, public
from jaxlogic.nn.weights import Weights, weights_of


def _as_floats(frame: pd.DataFrame) -> np.ndarray:
    try:
        return frame.to_numpy(np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The backbone reads X as numbers, which it is not ({error}). Pass WithInputs(X, inputs), with "
            "the arrays that it should read."
        ) from None


def input_rows(table: Table, prepare: Callable[[Any], Tree] | None = None) -> InputRows:
    """What a network of the user's reads: the rows' inputs, or else their frame, after any `prepare`."""
    if table.inputs is not None:
        return table.inputs.mapped(prepare) if prepare else table.inputs
    frames = InputRows(lambda positions: table.frame.iloc[positions], np.arange(len(table)))
    return frames.mapped(prepare or _as_floats)


@public
@dataclass(frozen=True)
class CustomBackbone:
    """A network of your own, in place of the built-in ones. It is trained under a linear head.

    Attributes:
        name: How a saved model asks for it.
        build: Maps `nnx.Rngs` to an NNX module, such as the module's class. The module is called as
            `module(inputs)`, or as `module(inputs, key)` if it takes a key, which is None in prediction. It
            returns `[rows, width]` vectors, and may use `nnx.BatchNorm` and `nnx.Dropout`.
        prepare: Maps a batch of the inputs of `WithInputs`, or else of the DataFrame, to the pytree of
            arrays that the module reads, row by row. By default, inputs stay as they are, and a frame
            becomes float32.
        augment: A JAX function `(key, inputs) -> inputs`, which changes each batch of training.
    """

    name: str
    build: Callable[[nnx.Rngs], Any]
    prepare: Callable[[Any], Tree] | None = None
    augment: Callable[[PRNGKeyArray, Tree], Tree] | None = None

    def run(self, module: Any, inputs: Tree, key: PRNGKeyArray | None) -> Array:
        """Calls the module: with a key as in training, and without one as in prediction."""
        if key is None:
            module.eval()
        else:
            module.train()
            for number, (_, node) in enumerate(nnx.iter_graph(module), 1):
                if isinstance(node, nnx.RngKey):
                    node[...] = jax.random.split(jax.random.fold_in(key, number), node.shape)
                elif isinstance(node, nnx.BatchNorm):
                    node.momentum = (
                        0.0  # The trainer keeps the running means, at a pace that suits short fits.
                    )
            if self.augment:
                inputs = self.augment(jax.random.fold_in(key, 0), inputs)
        return module(inputs, key) if _takes_key(module) else module(inputs)


def _takes_key(module: Callable[..., Array]) -> bool:
    """Whether a module has a second argument, other than a flag such as `train=False`."""
    _, *others = inspect.signature(module).parameters.values()
    return any(
        other.kind in (other.POSITIONAL_ONLY, other.POSITIONAL_OR_KEYWORD)
        and not isinstance(other.default, bool)
        for other in others[:1]
    )


@dataclass(frozen=True)
class CustomPart:
    """A `CustomBackbone` as the only part of a backbone."""

    code: CustomBackbone
    width: int

    @classmethod
    def fit(cls, code: CustomBackbone, table: Table, seed: int) -> tuple["CustomPart", Weights]:
        """Tries the module on some rows. Returns the part, and the module's own first weights."""
        module = code.build(nnx.Rngs(seed))
        if not isinstance(module, nnx.Module):
            raise InputError(
                f"The backbone {code.name!r} must build a Flax NNX module, not a {type(module).__name__}. "
                "Wrap a Linen module in nnx.bridge.ToNNX, or pass a trained model as a TrainedBackbone."
            )
        some = input_rows(table, code.prepare)[:2]
        graph, state = nnx.split(module)

        def trial(state: nnx.State, inputs: Tree) -> Array:
            return code.run(nnx.merge(graph, state, copy=True), inputs, None)

        shape = jax.tree.map(jnp.shape, jax.eval_shape(trial, state, some.load()))
        if [*map(type, shape)] != [int, int] or shape[0] != len(some):
            raise InputError(
                f"The backbone {code.name!r} must return [rows, width], but gave {shape} for "
                f"{len(some)} rows of {some.layout}. Flatten or pool its output."
            )
        return cls(code, shape[1]), jax.device_get(weights_of(module))

    def build(self, rngs: nnx.Rngs) -> nnx.Module:
        return self.code.build(rngs)

    def read(self, table: Table, truth: np.ndarray) -> Tree:
        """The rows' inputs. If they are large, they are left to be loaded batch by batch."""
        rows = input_rows(table, self.code.prepare)
        return rows if len(rows) > 1 and len(rows) * rows.row_bytes > BATCH_BYTES else rows.load()
