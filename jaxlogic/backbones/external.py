"""Any scikit-learn style model as the backbone, such as LightGBM, CatBoost or a `Pipeline`."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeGuard

import numpy as np
import pandas as pd
from jaxtyping import Array, PyTree
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from jaxlogic.backbones.row_arrays import Inputs
from jaxlogic.data.frames import TEXT
from jaxlogic.data.schema import Schema
from jaxlogic.data.splits import deal_folds
from jaxlogic.data.table import FEWEST_TO_NAME, Name, Table, as_written, plain
from jaxlogic.data.targets import Target
from jaxlogic.data.training_set import TrainingSet
from jaxlogic.errors import InputError, listing

FOLDS = 5
_GAP = "(missing)"


class ScikitModel(Protocol):
    """A model in scikit-learn's style. A classifier also has `predict_proba` and `classes_`."""

    fit: Callable[..., object]
    predict: Callable[..., ArrayLike]


def is_model(candidate: object) -> TypeGuard[ScikitModel]:
    """Whether something has the methods of a scikit-learn style model."""
    return not isinstance(candidate, type) and all(
        hasattr(candidate, m) for m in ("fit", "predict")
    )


def is_fitted(model: ScikitModel) -> bool:
    """Whether a scikit-learn style model has been fitted."""
    if callable(ask := getattr(model, "is_fitted", None)):  # CatBoost's way to say so.
        return bool(ask())
    if not hasattr(model, "__sklearn_tags__"):
        return any(name.endswith("_") and not name.startswith("__") for name in vars(model))
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True


def _library_of(model: ScikitModel) -> str:
    """The package that a model comes from; for a `Pipeline`, that of its last step."""
    if isinstance(model, Pipeline):
        return _library_of(model.steps[-1][1])
    packages = (kind.__module__.partition(".")[0] for kind in type(model).__mro__)
    return next((name for name in packages if name in ("catboost", "xgboost")), "")


def _is_catboost(model: ScikitModel) -> bool:
    return not isinstance(model, Pipeline) and _library_of(model) == "catboost"


def _category_names(frame: pd.DataFrame) -> list[Name]:
    """The columns of strings or categories that have gaps, or are pandas categoricals."""
    return [
        name
        for name, values in frame.items()
        if isinstance(values.dtype, pd.CategoricalDtype)
        or (values.dtype.kind == "O" and values.hasnans)
    ]


def _weight_argument(model: ScikitModel) -> str:
    """The argument of a model's `fit` that takes the weights. Raises if there is none."""
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        is_routed = get_config()["enable_metadata_routing"]
        return _weight_argument(last) if is_routed else f"{name}__{_weight_argument(last)}"
    parameters = inspect.signature(model.fit).parameters.values()
    if not any(p.name == "sample_weight" or p.kind == p.VAR_KEYWORD for p in parameters):
        raise InputError(
            f"The backbone {type(model).__name__} takes no sample_weight. Pass one that does, or fit it "
            "yourself first."
        )
    return "sample_weight"


class FixedBackbone(ABC):
    """A backbone that runs outside the library, and that no gradient here can train.

    It has the methods of a `NeuralBackbone`, but `read` does all the work. It gives each row's `z`, which
    ends with the belief.
    """

    target: Target
    reads_truth_alone = False
    encoder = None
    arrays = ()

    if TYPE_CHECKING:

        @property
        def width(self) -> int:
            """That of `z`."""

    @abstractmethod
    def read(self, table: Table, truth: np.ndarray) -> Inputs:
        """The rows' `z`."""

    def traced_inputs(self, table: Table, truth: np.ndarray) -> Inputs:
        return self.read(table, truth)

    def run(self, inputs: Inputs) -> tuple[Any, Any]:
        return inputs[0], inputs[0][:, -self.target.outputs :]

    def trace(self, arrays: PyTree, truth: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        return self.run(inputs)

    def without(self, atoms: np.ndarray) -> Self:
        return self


@dataclass(frozen=True)
class ExternalBackbone(FixedBackbone):
    """A backbone whose belief, and whose `z`, is the prediction of a scikit-learn style model.

    Attributes:
        model: The model, fitted.
        target: What it must predict.
        form: How it takes rows: as a `"frame"`, an `"array"` or a list of `"texts"`.
        categoricals: The columns that it takes as pandas categoricals, each with its categories
            and whether they are ordered.
        is_numbered: Whether it was fitted on the classes' numbers, because it refuses their labels.
        blanked: The identifiers, if it was fitted here. It gets them empty, and so learns nothing of them.
    """

    model: Any
    target: Target
    form: str
    categoricals: tuple[tuple[Name, tuple[object, ...], bool], ...]
    is_numbered: bool = False
    blanked: tuple[Name, ...] = ()

    @property
    def width(self) -> int:
        return self.target.outputs

    def _rows(self, table: Table) -> pd.DataFrame | np.ndarray | list[str]:
        """The rows as the model was given them at training."""
        if table.inputs is not None:
            return table.inputs.load()
        frame, typed = table.frame, table.frame.copy(deep=False)
        for name in self.blanked:
            typed[name] = 0 if frame[name].dtype.kind in "iuf" else ""
        if self.form != "frame":
            return frame[TEXT].fillna("").tolist() if self.form == "texts" else typed.to_numpy()
        for name, categories, ordered in self.categoricals:
            if not isinstance(typed[name].dtype, pd.CategoricalDtype):
                codes = pd.Index(categories).get_indexer(typed[name])
                typed[name] = pd.Categorical.from_codes(codes, categories, ordered)
        for name in _category_names(typed) if _is_catboost(self.model) else ():
            # CatBoost takes a category only as a string or an integer, and never a gap.
            values = typed[name].astype(object)
            typed[name] = values.map(as_written, na_action="ignore").fillna(_GAP).astype(object)
        return typed

    def call(self, method: str, table: Table, *more: np.ndarray, **named: object) -> ArrayLike:
        """The result of one of the model's methods on these rows."""
        try:
            return getattr(self.model, method)(self._rows(table), *more, **named)
        except Exception as error:  # Each library has errors of its own kinds.
            raise InputError(
                f"The backbone {type(self.model).__name__} failed in {method}: {error}\nIt gets X as "
                "you pass it. Pass the columns that it expects, or put it in a Pipeline that "
                "encodes them."
            ) from error

    def _class_numbers(self, labels: ArrayLike) -> np.ndarray:
        flat = np.ravel(labels)
        if self.is_numbered:
            return flat.astype(np.intp)
        # CatBoost predicts the labels False and True as strings.
        by_text = {str(label): label for label in self.target.classes if isinstance(label, bool)}
        return self.target.read(pd.Series(flat).map(lambda x: by_text.get(x, x)).to_numpy())

    def decisions(self, table: Table) -> np.ndarray:
        """The number of the class that the model itself predicts for each row."""
        return self._class_numbers(self.call("predict", table))

    def beliefs(self, table: Table) -> np.ndarray:
        """The model's predictions, `[rows, outputs]`. A class that it never saw gets 0."""
        beliefs = np.zeros((len(table), self.width), np.float32)
        if not len(table):
            return beliefs
        if self.target.classes:
            beliefs[:, self._class_numbers(self.model.classes_)] = self.call("predict_proba", table)
        else:
            values = np.asarray(self.call("predict", table), np.float64).reshape(len(table))
            beliefs[:, 0] = (values - self.target.origin) / self.target.unit
        if not np.isfinite(beliefs).all():
            raise InputError(
                f"The backbone {type(self.model).__name__} predicted NaN or infinity. Check how it "
                "treats gaps and unseen values."
            )
        return beliefs

    def fitted_on(self, table: Table, targets: np.ndarray, weights: np.ndarray | None) -> Self:
        """The backbone with a copy of its model, fitted on these rows and their encoded targets."""
        y = self.target.labels[targets] if self.target.classes else self.target.in_units(targets)
        backbone = replace(self, model=copy.deepcopy(self.model))
        named: dict[str, object] = (
            {} if weights is None else {_weight_argument(self.model): weights}
        )
        if _is_catboost(self.model) and "cat_features" not in self.model.get_params():
            named["cat_features"] = [
                table.frame.columns.get_loc(name) for name, *_ in self.categoricals
            ]
        if (
            _library_of(self.model) == "xgboost"
            and self.categoricals
            and hasattr(self.model, "get_booster")
        ):
            backbone.model.set_params(enable_categorical=True)
        backbone.call("fit", table, targets if self.is_numbered else y, **named)
        return backbone

    def read(self, table: Table, truth: np.ndarray) -> Inputs:
        return (self.beliefs(table),)


def check_model(model: Any, target: Target, is_numbered: bool = False) -> None:
    """Raises unless the model predicts what the rules are to predict."""
    name = type(model).__name__
    if target.classes and not hasattr(model, "predict_proba"):
        raise InputError(
            f"The backbone {name} has no predict_proba. Pass a classifier that has, or wrap this "
            "one in CalibratedClassifierCV. For a numeric target, use RuleRegressor."
        )
    if not target.classes and hasattr(model, "predict_proba"):
        raise InputError(
            f"The backbone {name} is a classifier. Pass a regressor, or use RuleClassifier."
        )
    if target.classes and is_fitted(model):
        theirs = [plain(label) for label in model.classes_]
        if set(theirs) != set(range(target.outputs) if is_numbered else target.classes):
            raise InputError(
                f"The backbone {name} predicts the classes {listing(theirs)}, but y has "
                f"{listing(target.classes)}. Pass y with the labels that it was fitted on."
            )


def _categoricals(
    frame: pd.DataFrame, schema: Schema, from_strings: bool
) -> tuple[tuple[Name, tuple[object, ...], bool], ...]:
    found = []
    for name, values in frame.items():
        holds_strings = values.dtype.kind == "O" and name not in schema.texts
        if isinstance(values.dtype, pd.CategoricalDtype) or (from_strings and holds_strings):
            values = values.astype("category")
            rows, is_ordered = values.value_counts(sort=False), bool(values.dtype.ordered)
            # A rare category keeps its position, by which a fitted model may know it, and loses its name.
            labels = [
                plain(label) if is_ordered or count >= FEWEST_TO_NAME else f"(rare {at})"
                for at, (label, count) in enumerate(rows.items())
            ]
            found.append(
                (plain(name), () if name in schema.identifiers else (*labels,), is_ordered)
            )
    return tuple(found)


def adopt_model(
    model: ScikitModel, data: TrainingSet, seed: int
) -> tuple[ExternalBackbone, np.ndarray]:
    """The backbone of a model, and its beliefs about the training rows.

    A fitted model is used as it is. Otherwise a copy is fitted on all rows, and each row's belief
    comes from a copy that never saw it, nor its group.
    """
    schema, target, fitted = data.schema, data.target, is_fitted(model)
    table = schema.rows(data.corpus, np.arange(len(data.targets)))
    form = "frame" if schema.named else "texts" if schema.names == (TEXT,) else "array"
    # Boosted trees take categoricals and refuse strings. A Pipeline has its own steps for them.
    from_strings = not fitted and not isinstance(model, Pipeline)
    categoricals = () if schema.inputs else _categoricals(table.frame, schema, from_strings)
    backbone = ExternalBackbone(model, target, form, categoricals)
    if fitted:
        return backbone, backbone.beliefs(table)
    backbone = replace(backbone, blanked=schema.identifiers)
    if (
        target.classes and _library_of(model) == "xgboost"
    ):  # It takes only the labels 0, 1, 2 and so on.
        backbone = replace(backbone, is_numbered=True)

    def fitted_on(rows: np.ndarray | slice) -> ExternalBackbone:
        weights = data.weights[rows] if data.design.is_weighted else None
        return backbone.fitted_on(table.take(rows), data.targets[rows], weights)

    whole = fitted_on(slice(None))
    groups = np.arange(len(table)) if data.split_groups is None else data.split_groups
    folds = deal_folds(data.strata * bool(target.classes), groups, FOLDS, seed)
    beliefs = np.empty((len(table), target.outputs), np.float32)
    for fold in np.unique(folds):
        # A class's only row has the fold -1, and is predicted by the model fitted on all rows,
        # because a model fitted without it would not know the class.
        unseen = folds == fold
        fold_model = whole if fold < 0 else fitted_on(~unseen)
        beliefs[unseen] = fold_model.beliefs(table.take(unseen))
    return whole, beliefs
