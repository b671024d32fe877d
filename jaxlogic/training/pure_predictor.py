"""A draft's predictions as a pure function of the weights that a script is training."""

import dataclasses
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlogic.backbones.neural import NeuralBackbone, forward_pass
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.data.frames import TableLike
from jaxlogic.errors import InputError, listing
from jaxlogic.functional.sharding import over_rows
from jaxlogic.inference.predictor import Predictor
from jaxlogic.inference.step import PredictionStep
from jaxlogic.nn.weights import Weights, prefixed, under
from jaxlogic.runtime.blocks import concatenate, map_traced_rows
from jaxlogic.training.draft import Draft, IndexedDraft, as_indexed
from jaxlogic.training.generator_losses import Examples
from jaxlogic.training.generator_stages import generator_weights, with_untrained_generator
from jaxlogic.training.indexing import finish_draft, has_trained_selector
from jaxlogic.training.trainer import Stage

Result = TypeVar("Result")


class PurePredictor:
    """What `build_predictor` returns. Call it as `predict(params, batch)`.

    Attributes:
        params: The draft's own weights of the generator, under the paths of `TrainState.params`. It
            is empty before the generator is trained, and for a selector that has none.
    """

    def __init__(self, draft: IndexedDraft, is_in_training: bool) -> None:
        learns = draft.selector.learns
        fitted = draft.model if learns else finish_draft(draft)
        if (
            learns
            and has_trained_selector(draft)
            and draft.settings.calibrated
            and not is_in_training
        ):
            fitted = dataclasses.replace(fitted, tuning=finish_draft(draft).tuning)
        self._predictor, self._sample = Predictor(fitted), draft.encoded
        self._step = PredictionStep.of(self._predictor)
        self._backbone_learns = learns and draft.settings.generator.objective == "likelihood"
        self._known: Weights = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        if learns:
            self._known = prefixed("generator", generator_weights(draft))
            every_weight = with_untrained_generator(draft).selector.to_record().weights
            self._shapes = {name: np.shape(value) for name, value in every_weight.items()}
        self.params: Weights = dict(self._known) if has_trained_selector(draft) else {}

    def batch(self, X: TableLike) -> Examples:
        """Any rows as a batch for `predict`. It evaluates their atoms, and so cannot run under `jit`."""
        predictor = self._predictor
        table = predictor.fitted.pool.read(X, "the predictor")
        count = len(table)
        inputs: tuple[np.ndarray, ...] = ()
        if self._backbone_learns:
            table, truth = predictor.read(table)
            encoded, inputs = EncodedRows.of(truth), predictor.backbone.featurize(table, truth)
        else:
            encoded = concatenate(list(predictor.encode(table)))
        return Examples(
            *encoded,
            inputs=inputs,
            targets=np.zeros((count, 0), np.int32),
            positions=np.arange(count, dtype=np.int32),
            teacher_rules=np.zeros((count, 0), np.int32),
        )

    def _generator_weights(self, params: Weights) -> Weights:
        if not isinstance(params, dict):
            raise InputError(
                f"params must be a dictionary, not a {type(params).__name__}. Pass state.params."
            )
        weights = self._known | params
        if params and not any(name in params for name in self._shapes):
            raise InputError(
                f"None of {listing(params, 3)} is a weight of this draft's selector. Pass the params "
                "of its imitation or Gumbel stage, or predict.params."
            )
        if lacking := [name for name in self._shapes if name not in weights]:
            raise InputError(
                f"The draft's generator is untrained, and params lacks {listing(lacking, 3)}. Pass the "
                "params of its imitation or Gumbel stage."
            )
        for name, shape in self._shapes.items():
            if jnp.shape(weights[name]) != shape:
                raise InputError(
                    f"{name!r} must have the shape {shape}, not {jnp.shape(weights[name])}. For several "
                    "seeds at once, use jax.vmap(predict, in_axes=(0, None))."
                )
        return under("generator", weights)

    def _with_params(self, params: Weights) -> PredictionStep:
        """The step with these weights, and with the `beta` that the paper's objective learns."""
        step = self._step
        chooser = step.chooser.with_weights(self._generator_weights(params), self._sample)
        smoothing = step.formula.smoothing
        if "log_beta" in params:
            smoothing = smoothing * jnp.exp(params["log_beta"]) / self._predictor.fitted.tuning.beta
        formula = dataclasses.replace(step.formula, smoothing=smoothing)
        return dataclasses.replace(step, chooser=chooser, formula=formula)

    def _predict(self, params: Weights, batch: Examples) -> dict[str, Array]:
        step, backbone = self._with_params(params), self._predictor.backbone

        def predict(rows: Examples) -> dict[str, Array]:
            if not rows.inputs:
                return step(rows.encoded)
            assert isinstance(backbone, NeuralBackbone)
            weights = jax.tree.map(jnp.asarray, backbone.weights | under("backbone", params))
            z, beliefs = forward_pass(backbone.config, weights, rows.inputs)  # type: ignore[arg-type]
            beliefs = self._predictor.fitted.calibrated(beliefs)
            return step(EncodedRows(rows.truth, z, beliefs))  # type: ignore[arg-type]

        return map_traced_rows(predict, batch)

    def __call__(self, params: Weights, batch: Examples) -> dict[str, Array]:
        if not isinstance(batch, Examples) or batch.truth.ndim != 2 or not len(batch.truth):
            raise InputError(
                "batch must be one or more rows from predict.batch(X), or from the batch(positions) of "
                "a generator's stage. Use jax.vmap or jax.lax.map over any further axis."
            )
        with jax.default_matmul_precision("highest"):
            return over_rows(self._predict, params, batch)


def build_predictor(draft: Draft | Stage[Result]) -> PurePredictor:
    """Returns `predict(params, batch)`, which gives each row's rule and the figure that it states.

    It is pure, and works under `jit`, `vmap` and a mesh. Its rules are those of the model that
    `from_draft(stage.finish(params))` would give. A stage's figures lack that model's `factors_`, which
    depend on the final weights.

    `params` are those of an imitation or Gumbel stage's `TrainState`, or `predict.params` for the
    draft's own. `batch` comes from `predict.batch(X)` or from `stage.batch(positions)`. The result has
    each row's `rule`, as atom indices padded with 0, its `support` and its `prediction`. For classes
    it also has `counts` and `probabilities`, and `prediction` is an index into the sorted labels. With
    a book or a list it has `rule_id`.

    Args:
        draft: One whose rows are indexed, or an imitation or Gumbel stage of one.
    """
    if not isinstance(draft, Stage):
        return PurePredictor(as_indexed(draft), is_in_training=False)
    if draft.draft is None:
        raise InputError(
            f"The {draft.name} stage does not choose rules. Pass a draft whose rows are indexed, or its "
            "imitation or Gumbel stage."
        )
    return PurePredictor(as_indexed(draft.draft), is_in_training=True)
