"""A model as one serialised `jax.export` function, which runs where jaxlogic is not installed."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxlogic.backbones.external import ExternalBackbone
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Table
from jaxlogic.files.atomic import replacing_file
from jaxlogic.inference.serving import served_function, served_inputs
from jaxlogic.models.base import Folder, RuleModel, predictor_of, table_of

PLATFORMS = ("cpu", "cuda", "tpu")


def function_inputs(model: RuleModel, X: Any) -> tuple[np.ndarray, ...]:
    """The arguments of an exported function for these rows.

    The first is `[rows, atoms]`, the truth of each of the `atoms` in the exported JSON. A backbone
    that reads more than those, such as text, takes one more array for each of its parts.
    """
    return served_inputs(predictor_of(model), table_of(model, X))


def _blank_row(schema: Schema) -> Table:
    """Any row, from which the shapes of the arguments follow."""
    read = {column.name for column in schema.columns if column.kind != "number"}
    return schema.read(pd.DataFrame({name: [None if name in read else 0] for name in schema.names}))


def export_function(model: RuleModel, path: Folder | None = None) -> bytes:
    """Serialises the model for any batch size on CPU, CUDA and TPU; also to `path` if given.

    `jax.export.deserialize(data).call(*inputs)` takes the arrays of `function_inputs`. It returns
    each row's `rule`, as positions in the exported `atoms` padded with 0, and its `support` and
    `prediction`; for classes, also `counts` and `probabilities`, and `prediction` is a position
    in `classes_`. Like a model folder, the function holds a binned copy of the training data.

    JAX promises to run an export for six months after the version that wrote it. Keep the model
    folder, and export again when JAX is upgraded.
    """
    predictor = predictor_of(model)
    blank = _blank_row(predictor.fitted.pool.schema)
    # A model of the user's own may refuse a blank row, and its output has a shape for no rows too.
    blank = blank.take(slice(0)) if isinstance(predictor.backbone, ExternalBackbone) else blank
    (rows,) = jax.export.symbolic_shape("rows")
    shapes = [
        jax.ShapeDtypeStruct((rows, *array.shape[1:]), jax.dtypes.canonicalize_dtype(array.dtype))
        for array in served_inputs(predictor, blank)
    ]
    with jax.default_matmul_precision("highest"):
        exported = jax.export.export(jax.jit(served_function(predictor)), platforms=PLATFORMS)(
            *shapes
        )
    data = bytes(exported.serialize())
    if path is not None:
        with replacing_file(Path(path)) as draft:
            draft.write_bytes(data)
    return data
