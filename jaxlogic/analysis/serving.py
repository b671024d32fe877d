"""A model as one serialised `jax.export` function, which runs where jaxlogic is not installed."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from jaxlogic.atoms import bits
from jaxlogic.data.atomic import replacing_file
from jaxlogic.data.table import Table
from jaxlogic.functional import count_by_class, make_lean, shrink_mean, smooth_counts, unpack_truth
from jaxlogic.functional.coverage import sort_rule
from jaxlogic.functional.kernels import cover
from jaxlogic.functional.priors import stated
from jaxlogic.model.base import Folder, RuleModel
from jaxlogic.nn.backbone import believe
from jaxlogic.nn.blocks import block_rows
from jaxlogic.nn.encoder import FrozenReader, encode
from jaxlogic.nn.estimator import estimate_block
from jaxlogic.nn.table import TableReader
from jaxlogic.selection.selectors import Queries, choose_block
from jaxlogic.training.fitted import Fitted

PLATFORMS = ("cpu", "cuda", "tpu")


def _inputs(fitted: Fitted, table: Table) -> tuple[np.ndarray, ...]:
    table = fitted.steering.clean(table, fitted.schema)
    truth = fitted.pool.evaluate(table)
    others = (
        reader.tokeniser(table)
        if isinstance(reader, FrozenReader)
        else reader.prepare(table, truth)
        for reader in fitted.backbone.readers
        if not isinstance(reader, TableReader)
    )
    return bits.unpack(truth)[:, : len(fitted.pool.atoms)], *others


def function_inputs(model: RuleModel, X: Any) -> tuple[np.ndarray, ...]:
    """The arguments of an exported function for these rows.

    The first is `[rows, atoms]`, the truth of each of the `atoms` in the exported JSON. A backbone
    that reads more than those, such as text, takes one more array for each of its parts.
    """
    table = model._table(X)
    return _inputs(model._fitted, table)


def _choose(
    fitted: Fitted, arrays: dict[str, Any], holds: jax.Array, *others: jax.Array
) -> jax.Array:
    spare = fitted.pool.width - holds.shape[1]
    truth = jnp.packbits(jnp.pad(holds, [(0, 0), (0, spare)]), axis=1, bitorder="little")
    inputs = list(others)
    for at, reader in enumerate(fitted.backbone.readers):
        if isinstance(reader, FrozenReader):
            inputs[at] = encode(reader.blueprint.encoder, arrays["encoders"][at], (inputs[at],))
        elif isinstance(reader, TableReader):
            inputs.append(truth[:, : reader.atoms // 8])
    z, beliefs = believe(fitted.backbone.blueprint, arrays["backbone"], tuple(inputs))
    queries = Queries(truth, z, beliefs)
    steps = jax.tree.map(
        lambda leaf: leaf.reshape(-1, fitted.selector.block, leaf.shape[1]), queries
    )
    choose = functools.partial(choose_block, fitted.selector, arrays["arena"], arrays["generator"])
    rules = jax.lax.map(choose, steps)[0].reshape(len(truth), -1)
    return make_lean(arrays["bits"], rules) if fitted.selector.prune else sort_rule(rules)


def _record(model: RuleModel, arrays: dict[str, Any], rules: jax.Array) -> dict[str, jax.Array]:
    fitted, atom_bits = model._fitted, arrays["bits"]
    outputs, beta = fitted.backbone.outputs, fitted.tuning.beta
    counts = count_by_class(atom_bits, rules, fitted.index.word_strata * (outputs > 1), outputs)
    support = counts.sum(axis=1)

    def total(rule: jax.Array) -> jax.Array:
        covered = unpack_truth(cover(atom_bits, rule)[None], len(arrays["targets"]))[:, 0]
        return jnp.where(covered, arrays["targets"], 0).sum()

    if model._outcomes.estimated:
        guess = estimate_block(fitted.estimator_blueprint, arrays["estimator"], rules)
        outcome = stated(guess.outcome, jnp.exp(guess.log_coverage) * fitted.index.size, beta)
    elif outputs > 1:
        outcome = smooth_counts(counts.astype(jnp.float32), beta)
    else:
        outcome = shrink_mean(jax.lax.map(total, rules) / jnp.maximum(support, 1), support, beta)[
            :, None
        ]
    if outputs == 1:
        value = model._target["mean"] + model._target["scale"] * outcome[:, 0]
        return {"rule": rules, "support": support, "prediction": value}
    weights = np.array([fitted.tuning.class_weights or [1.0] * outputs], np.float32)
    decision = jnp.argmax(outcome * weights, axis=1)
    return {
        "rule": rules,
        "support": support,
        "counts": counts,
        "probabilities": outcome,
        "prediction": decision,
    }


def _function(model: RuleModel) -> Callable[..., dict[str, jax.Array]]:
    fitted, size = model._fitted, block_rows()
    constants = {
        "backbone": fitted.network.weights,
        "encoders": [getattr(reader, "weights", None) for reader in fitted.backbone.readers],
        "generator": fitted.selector.prepare(fitted.generator),
        "estimator": fitted.estimator,
        "arena": fitted.arena,
        "bits": fitted.index.atom_bits,
        "targets": fitted.index.targets.astype(np.float32),
    }

    def serve(*inputs: jax.Array) -> dict[str, jax.Array]:
        # Folded into the program, the weights would be rounded otherwise than in the model.
        arrays = jax.lax.optimization_barrier(constants)
        rows = inputs[0].shape[0]
        blocks = (rows + size - 1) // size
        places = jnp.minimum(jnp.arange(blocks * size), rows - 1).reshape(blocks, size)

        def block(at: jax.Array) -> dict[str, jax.Array]:
            return _record(model, arrays, _choose(fitted, arrays, *(array[at] for array in inputs)))

        wanted = jnp.divmod(jnp.arange(rows), size)
        return {name: values[wanted] for name, values in jax.lax.map(block, places).items()}

    return serve


def _blank_row(fitted: Fitted) -> Table:
    """Any row, from which the shapes of the arguments follow."""
    read = {column.name for column in fitted.schema.columns if column.kind != "number"}
    return fitted.schema.read(
        pd.DataFrame({n: [None if n in read else 0] for n in fitted.schema.names})
    )


def export_function(model: RuleModel, path: Folder | None = None) -> bytes:
    """Serialises the model for any batch size on CPU, CUDA and TPU; also to `path` if given.

    `jax.export.deserialize(data).call(*inputs)` takes the arrays of `function_inputs`. It returns
    each row's `rule`, as positions in the exported `atoms` padded with 0, and its `support` and
    `prediction`; for classes, also `counts` and `probabilities`, and `prediction` is a position
    in `classes_`. Like a model folder, the function holds a binned copy of the training data.
    """
    check_is_fitted(model)
    (rows,) = jax.export.symbolic_shape("rows")
    shapes = [
        jax.ShapeDtypeStruct((rows, *array.shape[1:]), jax.dtypes.canonicalize_dtype(array.dtype))
        for array in _inputs(model._fitted, _blank_row(model._fitted))
    ]
    with jax.default_matmul_precision("highest"):
        exported = jax.export.export(jax.jit(_function(model)), platforms=PLATFORMS)(*shapes)
    data = bytes(exported.serialize())
    if path is not None:
        with replacing_file(Path(path)) as draft:
            draft.write_bytes(data)
    return data
