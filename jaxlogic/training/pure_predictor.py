"""A draft's predictions as a pure function of the weights that a script is training."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlogic.backbones.neural import NeuralBackbone, forward_pass
from jaxlogic.backbones.row_arrays import EncodedRows, Inputs
from jaxlogic.data.frames import TableLike
from jaxlogic.errors import InputError, listing
from jaxlogic.functional.sharding import over_rows
from jaxlogic.nn.weights import Weights, under
from jaxlogic.rules.selectors import GeneratorSelector, threshold_rows
from jaxlogic.rules.traced import predict_rows, traced_arrays
from jaxlogic.runtime import map_traced_rows
from jaxlogic.training.draft import Draft, model_and_sample
from jaxlogic.training.indexing import finish_draft
from jaxlogic.training.losses import Examples, joint_specs
from jaxlogic.training.stages import generator_weights
from jaxlogic.training.trainer import Stage


class PurePredictor:
    """What `build_predictor` returns. Call it as `predict(params, batch)`.

    Attributes:
        params: The draft's own weights of the generator, under the paths of `TrainState.params`. It
            is empty before the generator is trained, and for a selector that has none.
    """

    def __init__(self, draft: Draft, is_in_training: bool) -> None:
        fitted, self._sample = model_and_sample(draft)
        if not draft.has_generator or (
            fitted.generator and fitted.settings.calibrated and not is_in_training
        ):
            fitted = finish_draft(draft)
        self._fitted, self._arrays = fitted, traced_arrays(fitted)
        self._known, self._shapes = Weights(), dict[str, tuple[int, ...]]()
        if draft.has_generator:
            specs = joint_specs(generator=fitted.generator_shape.network)
            self._known, self._shapes = (
                generator_weights(draft),
                {name: specs[name].shape for name in specs},
            )
        self.params: Weights = dict(self._known) if fitted.generator else {}

    def batch(self, X: TableLike) -> Examples:
        """Any rows as a batch for `predict`. It evaluates their atoms, and so cannot run under `jit`."""
        fitted = self._fitted
        table, truth = fitted.evaluate_atoms(fitted.pool.read(X, "the predictor"))
        rows, inputs, nothing = EncodedRows.of(truth), Inputs(), np.zeros((len(table), 0), np.int32)
        if (
            self._shapes and fitted.settings.generator.objective == "likelihood"
        ):  # The backbone learns too.
            inputs = fitted.backbone.read(table, truth)
        else:
            rows = fitted.believe(table, truth)
        return Examples(
            *rows, inputs, nothing, np.arange(len(table), dtype=np.int32), nothing, nothing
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

    def _predict(self, params: Weights, batch: Examples) -> dict[str, Array]:
        fitted, arrays, weights = self._fitted, dict(self._arrays), self._generator_weights(params)
        if isinstance(selector := arrays["selector"], GeneratorSelector):
            selector = selector.with_weights(weights)
            if selector.search:
                _, costs = map_traced_rows(selector.without_search, threshold_rows(self._sample))
                selector = selector.replace(
                    search_above_cost=jnp.quantile(
                        costs, 1 - fitted.settings.generator.searched_share
                    )
                )
            arrays["selector"] = selector
        if "log_beta" in params:  # The paper's objective learns it.
            arrays["beta"] = jnp.exp(params["log_beta"])

        def predict(rows: Examples) -> dict[str, Array]:
            if rows.inputs and isinstance(backbone := fitted.backbone, NeuralBackbone):
                learned = jax.tree.map(jnp.asarray, backbone.weights | under("backbone", params))
                z, beliefs = forward_pass(backbone.config, learned, rows.inputs)
                rows = rows._replace(z=z, beliefs=fitted.belief_map(beliefs, fitted.target))
            return predict_rows(fitted, arrays, rows.encoded)

        return map_traced_rows(predict, batch)

    def __call__(self, params: Weights, batch: Examples) -> dict[str, Array]:
        if not isinstance(batch, Examples) or batch.truth.ndim != 2 or not len(batch.truth):
            raise InputError(
                "batch must be one or more rows from predict.batch(X), or from the batch(positions) of "
                "a generator's stage. Use jax.vmap or jax.lax.map over any further axis."
            )
        with jax.default_matmul_precision("highest"):
            return over_rows(self._predict, params, batch)


def build_predictor(draft: Draft | Stage) -> PurePredictor:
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
        return PurePredictor(draft, is_in_training=False)
    if draft.draft is None:
        raise InputError(
            f"The {draft.name} stage does not choose rules. Pass a draft whose rows are indexed, or its "
            "imitation or Gumbel stage."
        )
    return PurePredictor(draft.draft, is_in_training=True)
