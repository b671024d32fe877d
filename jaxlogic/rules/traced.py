"""A prediction as one pure function of encoded rows, for an export or a script."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.functional.coverage import sort_rule, unpack_truth
from jaxlogic.functional.kernels import cover
from jaxlogic.rules.counter import count_rules
from jaxlogic.rules.fitted import Fitted, estimate_block


def traced_arrays(fitted: Fitted) -> dict[str, Any]:
    """All the arrays that `predict_rows` needs, on the device. Those of a book hold no training row."""
    arrays: dict[str, Any] = {"selector": fitted.selector, "beta": np.float32(fitted.tuning.beta)}
    if book := fitted.book:
        outcomes, weights = (own.astype(np.float32) for own in fitted.records.outcomes(book.rules))
        arrays["records"] = fitted.records.counts(book.rules).astype(np.int32), outcomes, weights
        return jax.device_put(arrays)
    index = fitted.counter.index
    arrays |= {
        "packed": (index.atom_bits, index.word_classes),
        "targets": index.targets.astype(np.float32),
        "weights": index.slot_weights.astype(np.float32),
        "estimator": fitted.estimator if fitted.is_estimated else {},
    }
    return jax.device_put(arrays)


def _counted(fitted: Fitted, arrays: dict[str, Any], chosen: Array) -> tuple[Array, ...]:
    """An open model's lean rules, with their counts, their mean outcomes and their weights."""
    target, (atom_bits, word_classes) = fitted.target, arrays["packed"]
    rules, counts = count_rules(
        target.outputs, fitted.makes_lean, arrays["packed"], sort_rule(chosen)
    )

    def weighted_sums(rule: Array) -> tuple[Array, Array]:
        weights = (
            unpack_truth(cover(atom_bits, rule)[None], len(arrays["weights"]))[:, 0]
            * arrays["weights"]
        )
        if not target.classes:
            return (weights * arrays["targets"]).sum(keepdims=True), weights.sum()
        members = jax.nn.one_hot(word_classes, target.outputs, dtype=weights.dtype)
        return weights.reshape(len(members), -1).sum(axis=1) @ members, weights.sum()

    if fitted.is_estimated:
        guess = estimate_block(fitted.estimator_config, arrays["estimator"], rules)
        outcome, weight = guess.outcome, jnp.exp(guess.log_coverage) * fitted.census.size
    else:
        sums, weight = jnp.float32(counts), jnp.float32(counts.sum(axis=1))
        if fitted.census.is_weighted or not target.classes:
            sums, weight = jax.lax.map(weighted_sums, rules)
        outcome = sums / jnp.where(weight > 0, weight, 1)[:, None]
    return rules, counts, outcome, weight


def predict_rows(fitted: Fitted, arrays: dict[str, Any], rows: EncodedRows) -> dict[str, Array]:
    """`Fitted.choose` and `Fitted.stated` under `jit`.

    It runs the same selector, `count_rules` and `smooth_and_scale`. The methods count each distinct rule
    once, and sum weights in float64 outside JAX. `analysis.export_function` describes the result.
    """
    target, (rules, _), record = fitted.target, arrays["selector"](rows), dict[str, Array]()
    if book := fitted.book:
        places = (rules[:, None] == book.rules[None]).all(axis=2).argmax(axis=1)
        counts, outcome, weight = (own[places] for own in arrays["records"])
        record["rule_id"] = jnp.int32(book.ids)[places]
    else:
        rules, counts, outcome, weight = _counted(fitted, arrays, rules)
    figures = jnp.float32(fitted.smooth_and_scale(outcome, weight, arrays["beta"]))
    record |= {
        "rule": fitted.pool.plain(rules)[:, : fitted.settings.max_length],
        "support": counts.sum(axis=1),
    }
    if not target.classes:
        return record | {"prediction": target.origin + target.unit * figures[:, 0]}
    return record | {
        "counts": counts,
        "probabilities": figures,
        "prediction": fitted.decide(figures),
    }
