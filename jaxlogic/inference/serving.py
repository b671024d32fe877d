"""The steps of a `Predictor` as one function that JAX can trace, and so export.

The predictor compiles the same steps one by one, so that it can count each distinct rule once.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxlogic.atoms import bits
from jaxlogic.data.table import Table
from jaxlogic.functional import shrink_mean, smooth_counts, unpack_truth
from jaxlogic.functional.coverage import sort_rule
from jaxlogic.functional.kernels import cover
from jaxlogic.functional.priors import stated
from jaxlogic.functional.ties import decide, is_cheaper
from jaxlogic.inference.candidates import SelectionContext
from jaxlogic.inference.counter import count_block
from jaxlogic.inference.predictor import Predictor, estimate_block
from jaxlogic.inference.selectors import EncodedRows, choose_block
from jaxlogic.nn.weights import Weights
from jaxlogic.runtime.blocks import block_rows
from jaxlogic.runtime.programs import for_each_platform


class _Arrays(NamedTuple):
    """All that the function holds."""

    backbone: PyTree
    context: SelectionContext
    generator: Weights
    estimator: Weights
    atom_bits: Array
    word_classes: Array
    targets: Array


def served_inputs(predictor: Predictor, table: Table) -> tuple[np.ndarray, ...]:
    """The function's arguments: `[rows, atoms]` truths, and whatever else the backbone reads."""
    pool = predictor.fitted.pool
    table = predictor.fitted.steering.clean(table, pool.schema)
    truth = pool.evaluate(table, citable=not predictor.fitted.is_list)
    return bits.unpack(truth)[:, : len(pool)], *predictor.backbone.served_inputs(table, truth)


def _choose(
    predictor: Predictor, arrays: _Arrays, holds: Array, others: tuple[Array, ...]
) -> Array:
    """`Predictor.encode` and the selector, for one block."""
    selector, spare = predictor.selector, predictor.fitted.pool.width - holds.shape[1]
    truth = jnp.packbits(jnp.pad(holds, [(0, 0), (0, spare)]), axis=1, bitorder="little")
    encoded = truth, *predictor.backbone.serve(arrays.backbone, truth, others)
    steps = EncodedRows._make(a.reshape(-1, selector.step_rows, a.shape[1]) for a in encoded)

    def choose(rows: EncodedRows) -> Array:
        rules, costs = choose_block(selector, arrays.context, arrays.generator, rows)
        if (search := predictor.second_opinion) is None:
            return rules
        is_dear = is_cheaper(jnp.float32(predictor.fitted.tuning.dear_cost), costs)
        others, their_costs = jax.lax.cond(
            is_dear.any(),
            lambda: choose_block(search, arrays.context, {}, rows),
            lambda: (rules, costs),
        )
        return jnp.where((is_dear & is_cheaper(their_costs, costs))[:, None], others, rules)

    return sort_rule(jax.lax.map(choose, steps).reshape(len(truth), -1))


def _stated(predictor: Predictor, arrays: _Arrays, rules: Array, counts: Array) -> Array:
    """`Predictor.stated`, in float32."""
    fitted, beta = predictor.fitted, np.float32(predictor.fitted.smoothing)
    if fitted.settings.probabilities == "estimated":
        guess = estimate_block(fitted.estimator_config, arrays.estimator, rules)
        return stated(guess.outcome, jnp.exp(guess.log_coverage) * fitted.index.size, beta)
    if fitted.target.classes:
        return smooth_counts(counts.astype(jnp.float32), beta)

    def total(rule: Array) -> Array:
        covered = unpack_truth(cover(arrays.atom_bits, rule)[None], len(arrays.targets))[:, 0]
        return arrays.targets.sum(where=covered, keepdims=True)

    return shrink_mean(
        jax.lax.map(total, rules) / jnp.maximum(counts, 1), counts, beta, fitted.overall
    )


def _predict(predictor: Predictor, arrays: _Arrays, inputs: tuple[Array, ...]) -> dict[str, Array]:
    target, prune = predictor.fitted.target, predictor.selector.prune
    proposed = _choose(predictor, arrays, inputs[0], inputs[1:])
    rules, counts = count_block(
        target.outputs, prune, arrays.atom_bits, arrays.word_classes, proposed
    )
    outcome = _stated(predictor, arrays, rules, counts)
    record = {"rule": rules, "support": counts.sum(1)}
    if predictor.book is not None:
        is_given = (rules[:, None] == predictor.book.rules[None]).all(axis=2)
        record["rule_id"] = jnp.asarray(predictor.book.ids, jnp.int32)[is_given.argmax(axis=1)]
        record["rule"] = predictor.fitted.pool.plain(rules)[:, : predictor.selector.max_length]
    if not target.classes:
        return record | {"prediction": target.mean + target.scale * outcome[:, 0]}
    weights = jnp.asarray(target.class_weights, jnp.float32) if target.class_weights else None
    return record | {
        "counts": counts,
        "probabilities": outcome,
        "prediction": decide(outcome, weights),
    }


def served_function(predictor: Predictor) -> Callable[..., dict[str, Array]]:
    """A function of `served_inputs`, for any number of rows."""
    index = predictor.counter.index
    constants = _Arrays(
        backbone=predictor.backbone.served_weights(),
        context=predictor.context,
        generator=predictor.generator,
        estimator=predictor.fitted.estimator,
        atom_bits=jax.device_put(index.atom_bits),
        word_classes=jax.device_put(index.word_classes),
        targets=jax.device_put(index.targets.astype(np.float32)),
    )

    def in_blocks(arrays: _Arrays, *inputs: Array) -> dict[str, Array]:
        rows, size = inputs[0].shape[0], block_rows()
        blocks = (rows + size - 1) // size
        places = jnp.minimum(jnp.arange(blocks * size), rows - 1).reshape(blocks, size)
        results = jax.lax.map(
            lambda at: _predict(predictor, arrays, tuple(array[at] for array in inputs)), places
        )
        wanted = jnp.divmod(jnp.arange(rows), size)
        return {name: values[wanted] for name, values in results.items()}

    def serve(*inputs: Array) -> dict[str, Array]:
        # Folded into the program, the weights would be rounded otherwise than in the model.
        return for_each_platform(in_blocks, jax.lax.optimization_barrier(constants), *inputs)

    return serve
