"""The one traced step of a prediction: from encoded rows to each row's rule and its figure.

It has three parts: the selector's `Chooser` picks a rule, `count_block` makes it lean and counts it on
all training rows, and a `Formula` gives its figure. An exported function and
`training.build_predictor` run them in one program. A `Predictor` runs the same three parts one after
the other, so that it counts each distinct rule only once, and states its figure in float64.
"""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.counting.counter import count_block
from jaxlogic.counting.stating import Formula
from jaxlogic.functional import unpack_truth
from jaxlogic.functional.coverage import sort_rule
from jaxlogic.functional.kernels import cover
from jaxlogic.functional.priors import stated
from jaxlogic.functional.ties import decide
from jaxlogic.inference.predictor import Predictor, estimate_block
from jaxlogic.nn import EstimatorConfig
from jaxlogic.nn.weights import Weights
from jaxlogic.selectors.interface import Chooser


@dataclass(frozen=True, kw_only=True)
class _Form:
    """What is static in a `PredictionStep`.

    Attributes:
        outputs: The classes; 1 in regression.
        atoms: The width of the pool. A selector may add atoms past it, which are not shown.
        max_length: The most atoms in a rule.
        makes_lean: As in `Fitted`.
        estimator: The consequent estimator's configuration if predictions are estimated; None if
            they are counted.
        training_rows: The number of training rows.
        origin: With `unit`, it turns a standardised target into the user's units.
        unit: See `origin`.
    """

    outputs: int
    atoms: int
    max_length: int
    makes_lean: bool
    estimator: EstimatorConfig | None
    training_rows: int
    origin: float
    unit: float


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class PredictionStep:
    """All the arrays that a prediction needs after the backbone. Call it on `EncodedRows`."""

    chooser: Chooser
    atom_bits: UInt32[Array, "atoms words"]
    word_classes: Int[Array, " words"]
    targets: Float[Array, " slots"]
    slot_weights: Float[Array, " slots"] | None  # Over their mean; None if they are equal.
    formula: Formula
    class_weights: Float[Array, " classes"] | None
    estimator: Weights
    book: tuple[Int[Array, "rules length"], Int[Array, " rules"]] | None  # Its rules and their ids.
    form: _Form = field(metadata={"static": True})

    @classmethod
    def of(cls, predictor: Predictor) -> "PredictionStep":
        """The step of a fitted model."""
        fitted, index, book = predictor.fitted, predictor.counter.index, predictor.book
        weights, own = fitted.class_weights, index.slot_weights
        is_estimated = fitted.settings.probabilities == "estimated"
        form = _Form(
            outputs=fitted.target.outputs,
            atoms=fitted.pool.width,
            max_length=fitted.settings.max_length,
            makes_lean=fitted.makes_lean,
            estimator=fitted.estimator_config if is_estimated else None,
            training_rows=index.size,
            origin=fitted.target.origin,
            unit=fitted.target.unit,
        )
        arrays = {
            "atom_bits": index.atom_bits,
            "word_classes": index.word_classes,
            "targets": index.targets.astype(np.float32),
            "slot_weights": None if own is None else own.astype(np.float32),
            "formula": jax.tree.map(np.float32, fitted.formula),
            "class_weights": None if weights is None else weights.astype(np.float32),
            "estimator": fitted.estimator if is_estimated else {},
            "book": None if book is None else (book.rules, book.ids.astype(np.int32)),
        }
        return cls(chooser=predictor.chooser, form=form, **jax.device_put(arrays))

    def _sums(self, rule: Array) -> tuple[Array, Array]:
        """The weight of a rule's rows in each output, and the weighted sum of their targets."""
        covered = unpack_truth(cover(self.atom_bits, rule)[None], len(self.targets))[:, 0]
        weights = covered.astype(jnp.float32) * (
            1 if self.slot_weights is None else self.slot_weights
        )
        members = jax.nn.one_hot(self.word_classes, self.form.outputs, dtype=weights.dtype)
        by_word = weights.reshape(len(members), -1).sum(axis=1)
        return by_word @ members, (weights * self.targets).sum(keepdims=True)

    def _stated(self, rules: Array, counts: Array) -> Array:
        form, formula = self.form, self.formula
        if form.estimator is not None:
            guess = estimate_block(form.estimator, self.estimator, rules)
            rows = jnp.exp(guess.log_coverage) * form.training_rows
            return stated(guess.outcome, rows, formula.smoothing, formula.overall, formula.deviance)
        weights, means = counts.astype(jnp.float32), None
        if form.outputs == 1 or self.slot_weights is not None:
            weights, sums = jax.lax.map(self._sums, rules)
            means = sums / jnp.where(weights > 0, weights, 1) if form.outputs == 1 else None
        return formula(weights, means)

    def __call__(self, rows: EncodedRows) -> dict[str, Array]:
        """Each row's rule and record, under the keys that `analysis.export_function` describes."""
        form = self.form
        chosen, _ = self.chooser(rows)
        rules, counts = count_block(
            form.outputs, form.makes_lean, self.atom_bits, self.word_classes, sort_rule(chosen)
        )
        figures = self._stated(rules, counts)
        shown = jnp.where(rules < form.atoms, rules, 0)[:, : form.max_length]
        record = {"rule": shown, "support": counts.sum(axis=1)}
        if self.book is not None:
            book_rules, ids = self.book
            record["rule_id"] = ids[(rules[:, None] == book_rules[None]).all(axis=2).argmax(axis=1)]
        if form.outputs == 1:
            return record | {"prediction": form.origin + form.unit * figures[:, 0]}
        decisions = decide(figures, self.class_weights)
        return record | {"counts": counts, "probabilities": figures, "prediction": decisions}
