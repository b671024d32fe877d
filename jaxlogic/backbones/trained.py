"""Any trained model as the backbone, through a function that runs it on a batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from scipy.special import softmax

from jaxlogic.backbones.external import FixedBackbone
from jaxlogic.backbones.own_network import input_rows
from jaxlogic.backbones.row_arrays import Inputs
from jaxlogic.data.inputs import InputRows, Tree
from jaxlogic.data.table import Table
from jaxlogic.data.targets import Target
from jaxlogic.errors import InputError, public

# Every training row's `z` is kept, so a wider one is folded to this width. It is only a hint to the
# generator: a row's best rule depends on its belief and its atoms alone.
_MOST_WIDTH = 64
_BATCH_ROWS = 64


@public
@dataclass(frozen=True)
class TrainedBackbone:
    """A trained model of any kind, which is explained as it is.

    Attributes:
        name: How a saved model asks for it.
        apply: Maps a batch of the inputs of `WithInputs`, as NumPy arrays, to `(z, logits)`. `z` is
            `[rows, width]`, such as the last hidden layer. `logits` has a column for each class, in the
            order of the sorted labels; of two classes, it may be the log-odds of the second. In regression
            it is the prediction. A row's result must not depend on the others of its batch.
    """

    name: str
    apply: Callable[[Any], tuple[Any, Any]]

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and callable(self.apply)):
            raise InputError(
                "Pass a name and then a function, as in TrainedBackbone('cnn', apply)."
            )


def _outputs(code: TrainedBackbone, target: Target, batch: Tree) -> tuple[np.ndarray, np.ndarray]:
    """The checked `z` and beliefs of a batch."""
    rows, owner = len(jax.tree.leaves(batch)[0]), f"The backbone {code.name!r}"
    # A jitted function is compiled for each size of batch, so there are only a few.
    size = 1 << (rows - 1).bit_length()
    result = code.apply(jax.tree.map(lambda leaf: leaf[np.arange(size) % rows], batch))
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise InputError(
            f"{owner} must return a pair, (z, logits), not a {type(result).__name__}. If it has no other "
            "vector, return (logits, logits)."
        )
    z, logits = (np.asarray(own, np.float64) for own in result)
    logits = logits[:, None] if logits.ndim == 1 else logits
    if target.outputs == 2 and logits.shape[1:] == (1,):
        logits = np.pad(logits, [(0, 0), (1, 0)])
    if z.shape[:1] != (size,) or logits.shape != (size, target.outputs):
        raise InputError(
            f"{owner} must give z of shape [{size}, width] and logits of shape [{size}, {target.outputs}] "
            f"for a batch of {size} rows, but gave {z.shape} and {logits.shape}. Check that y has all of "
            "its classes."
        )
    # A logit of minus infinity only rules its class out.
    if not (np.isfinite(z).all() and np.isfinite(logits.max(axis=1)).all()):
        raise InputError(f"{owner} gave NaN or infinity. Check the inputs, and how it treats them.")
    beliefs = softmax(logits, axis=1) if target.classes else (logits - target.origin) / target.unit
    z = z.reshape(size, -1)
    if z.shape[1] > _MOST_WIDTH:
        z = (
            np.pad(z, [(0, 0), (0, -z.shape[1] % _MOST_WIDTH)])
            .reshape(size, -1, _MOST_WIDTH)
            .sum(axis=1)
        )
    return z[:rows], beliefs[:rows]


@dataclass(frozen=True)
class AppliedBackbone(FixedBackbone):
    """A `TrainedBackbone` in a model.

    Attributes:
        code: The user's function.
        target: What it must predict.
        width: The length of `z`, which is the user's own and then the belief.
    """

    code: TrainedBackbone
    target: Target
    width: int

    @classmethod
    def fit(cls, code: TrainedBackbone, table: Table, target: Target) -> Self:
        """Tries the function on some rows, and on the first of them among other neighbours."""
        some = input_rows(table)[:8]
        z, beliefs = _outputs(code, target, some.load())
        _, alone = _outputs(code, target, some[np.zeros(len(some), int)].load())
        if not np.allclose(beliefs[:1], alone, atol=0.01):
            raise InputError(
                f"The backbone {code.name!r} gives one row different results in different batches. Put it "
                "in inference mode, as `model.eval()` does, so that it uses no dropout and its running "
                "batch statistics."
            )
        return cls(code, target, z.shape[1] + target.outputs)

    def read(self, table: Table, truth: np.ndarray) -> Inputs:
        rows = input_rows(table)
        # The edits behind a counterfactual repeat their row's inputs.
        positions, repeats = np.unique(rows.positions, return_inverse=True)
        z, start = np.empty((len(positions), self.width), np.float32), 0
        for batch in InputRows(rows.read, positions).batches(_BATCH_ROWS) if len(rows) else ():
            own = np.hstack(_outputs(self.code, self.target, batch))
            if own.shape[1] != self.width:
                raise InputError(
                    f"The backbone {self.code.name!r} gives a z of another width than at training. Pass "
                    "the function as it was."
                )
            z[start : start + len(own)] = own
            start += len(own)
        return (z[repeats],)
