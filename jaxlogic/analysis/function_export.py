"""A model as one serialised `jax.export` function, which runs where jaxlogic is not installed."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, PyTree

from jaxlogic.atoms import bits
from jaxlogic.backbones.external import FixedBackbone
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.data.frames import TableLike
from jaxlogic.data.inputs import blank_inputs
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Table
from jaxlogic.errors import InputError
from jaxlogic.files.atomic import replacing_file
from jaxlogic.io.manifest import without_banned_columns
from jaxlogic.models.base import Folder, RuleModel, fitted_of, table_of
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.traced import predict_rows, traced_arrays
from jaxlogic.runtime import for_each_platform, map_traced_rows

PLATFORMS = ("cpu", "cuda", "tpu")

_STEP_TOKENS = 256  # A single text is padded to a step of about this many tokens.


def function_inputs(model: RuleModel, X: TableLike) -> tuple[np.ndarray, ...]:
    """The arguments of an exported function for these rows.

    The first is `[rows, atoms]`, the truth of each of the `atoms` in the exported JSON. A backbone
    that reads more than those, such as text, takes one more array for each of its parts, unless the
    model is a list or a book with a scorecard.
    """
    return _inputs(fitted_of(model), table_of(model, X))


def _inputs(fitted: Fitted, table: Table) -> tuple[PyTree, ...]:
    table, truth = fitted.evaluate_atoms(table)
    holds = bits.unpack(truth)[:, : len(fitted.pool)]
    if fitted.is_printed:
        return (holds,)
    fitted.pool.schema.check_has_inputs(table)
    with jax.enable_x64(False):
        served = fitted.backbone.traced_inputs(table, truth)
        return holds, *jax.tree.map(
            lambda a: np.asarray(a, jax.dtypes.canonicalize_dtype(a.dtype)), served
        )


def _served_function(fitted: Fitted) -> Callable[..., dict[str, Array]]:
    """The backbone and `predict_rows`, as a function of `function_inputs` for any number of rows."""
    backbone, width = fitted.steered_backbone, fitted.pool.width
    constants = () if fitted.is_printed else backbone.arrays, traced_arrays(fitted)
    most_rows = max(_STEP_TOKENS // backbone.encoder.max_tokens, 1) if backbone.encoder else None

    def predict(weights: PyTree, arrays: PyTree, *inputs: Array) -> dict[str, Array]:
        def encode(rows: tuple[Array, ...]) -> EncodedRows:
            holds = jnp.pad(rows[0], [(0, 0), (0, width - rows[0].shape[1])])
            truth = jnp.packbits(holds, axis=1, bitorder="little")
            if fitted.is_printed:
                return EncodedRows._make((truth,) * 3)
            z, beliefs = backbone.trace(weights, truth, rows[1:])
            return EncodedRows._make((truth, z, fitted.steered_belief_map(beliefs, fitted.target)))

        return map_traced_rows(
            partial(predict_rows, fitted, arrays), map_traced_rows(encode, inputs, most_rows)
        )

    def serve(*inputs: Array) -> dict[str, Array]:
        # Without the barrier, the compiler would fold the weights into other constants, and round them.
        return for_each_platform(predict, *jax.lax.optimization_barrier(constants), *inputs)

    return serve


def _blank_row(schema: Schema) -> Table:
    """A placeholder row, which is used only to find the shapes of the arguments."""
    read = {column.name for column in schema.columns if column.kind != "number"}
    frame = pd.DataFrame({name: [None if name in read else 0] for name in schema.names})
    return schema.read(frame, blank_inputs(schema.inputs) if schema.inputs else None)


def export_function(
    model: RuleModel, path: Folder | None = None, *, with_rows: bool = False
) -> bytes:
    """Serialises the model for batches of one row or more on CPU, CUDA and TPU; also to `path` if given.

    `jax.export.deserialize(data).call(*inputs)` takes the arrays of `function_inputs`. It returns
    each row's `rule`, as positions in the exported `atoms` padded with 0, and its `support` and
    `prediction`; for classes, also `counts` and `probabilities`, and `prediction` is a position
    in `classes_`. The function of a book or a list holds no training row. That of an open model counts on a
    binned copy of them all, so it is written only if `with_rows` is true.

    JAX promises to run an export for six months after the version that wrote it. Keep the model
    folder, and export again when JAX is upgraded.
    """
    fitted = without_banned_columns(fitted_of(model))
    if not (fitted.book or with_rows):
        raise InputError(
            "An open model counts on its training rows, so its function would give them to whoever gets the "
            "file. Export model.condense(100), which holds none; or pass with_rows=True (--with-rows)."
        )
    blank = _blank_row(fitted.pool.schema)
    # A user's model may reject a blank row, so it gets zero rows, which still give the shape of its
    # output.
    blank = blank.take(slice(0)) if isinstance(fitted.backbone, FixedBackbone) else blank
    rows, windows = jax.export.symbolic_shape("rows, windows")
    shapes = jax.tree.map(
        lambda array: jax.ShapeDtypeStruct((rows, *array.shape[1:]), array.dtype),
        [*_inputs(fitted, blank)],
    )
    if (encoder := fitted.backbone.encoder) and encoder.has_windows and not fitted.is_printed:
        shapes[1] = jax.ShapeDtypeStruct((rows, windows * shapes[1].shape[1]), shapes[1].dtype)
    with jax.default_matmul_precision("highest"), jax.enable_x64(False):
        function = jax.jit(_served_function(fitted))
        exported = jax.export.export(function, platforms=PLATFORMS)(*shapes)
    data = bytes(exported.serialize())
    if path is not None:
        with replacing_file(Path(path)) as draft:
            draft.write_bytes(data)
    return data
