"""What every scikit-learn model of this library shares."""

import copy
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxlogic.atoms.custom import Connective, CustomAtom
from jaxlogic.backbones.building import BackboneArgument
from jaxlogic.backbones.external import ExternalBackbone
from jaxlogic.data.design import Design, as_rates
from jaxlogic.data.frames import ColumnLike, InMemory, TableLike, as_frame, text_names
from jaxlogic.data.inputs import inputs_part
from jaxlogic.data.kinds import Declared
from jaxlogic.data.table import Name, Table
from jaxlogic.data.targets import Task
from jaxlogic.data.training_set import Validation, named_groups, read_labelled
from jaxlogic.errors import InputError, listing, warn_all
from jaxlogic.explain.book_tables import book_frame, moved_frame, reversal_notes
from jaxlogic.explain.explanations import Explanations
from jaxlogic.explain.metrics import Metrics
from jaxlogic.explain.predictions import (
    Predictions,
    labelled_predictions,
    missing_group_notes,
    missing_weight_notes,
    mix,
)
from jaxlogic.explain.reasons import Advice, Phrase
from jaxlogic.explain.scoring import scorecard_frame
from jaxlogic.io import folder, manifest, pickles
from jaxlogic.io.manifest import model_fingerprint
from jaxlogic.models.arguments import changed_settings, fit_rows, nested_settings, to_arguments
from jaxlogic.models.recounting import recounted, with_rows
from jaxlogic.models.revising import condensed, steered_by
from jaxlogic.nn.generator import CustomGenerator
from jaxlogic.rules.costs import SoftPrior
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.parts import Epoch
from jaxlogic.runtime import check_process
from jaxlogic.training.checkpoints import Checkpoints
from jaxlogic.training.draft import Draft
from jaxlogic.training.indexing import finish_draft
from jaxlogic.training.loop import Callback

Folder = str | os.PathLike[str]


def _attributes(fitted: Fitted) -> dict[str, object]:
    """The attributes that a fitted model shows."""
    schema, backbone = fitted.pool.schema, fitted.backbone
    shown = {
        "n_features_in_": len(schema.names),
        "column_kinds_": {column.name: column.kind for column in schema.columns},
        "left_out_": dict(schema.left_out),
        "atoms_": fitted.pool.atoms[1:],
        "min_support_": fitted.tuning.min_support,
        "min_groups_": fitted.tuning.min_groups,
        "beta_": fitted.tuning.beta,
        "factors_": np.array(fitted.tuning.factors or [1.0] * fitted.target.outputs),
        "word_groups_": {atom.name: list(atom.words) for atom in fitted.pool if atom.words},
        "steering_": fitted.steering_summary,
        "calibration_": fitted.balance and asdict(fitted.balance),
        "history_": [dict(line) for line in fitted.history],
        "backbone_": backbone.model if isinstance(backbone, ExternalBackbone) else None,
    }
    if schema.named and all(isinstance(name, str) for name in schema.names):
        shown["feature_names_in_"] = np.array(schema.names, dtype=object)
    if fitted.target.classes:
        shown["classes_"] = fitted.target.labels
    else:
        shown["loss_"] = fitted.target.deviance.name
    return shown


@dataclass(eq=False, repr=False)
class RuleModel(BaseEstimator):
    """The base of `RuleClassifier` and `RuleRegressor`; the former describes the arguments."""

    _task: ClassVar[Task]

    max_length: int = 4
    min_support: int | str = "auto"
    selector: str = "generator"
    text_columns: Sequence[Name] | Name | None = None
    random_state: int | np.random.RandomState | None = 0
    _: KW_ONLY
    preset: str = "default"
    backbone: BackboneArgument = None
    atoms: Sequence[str | CustomAtom] | None = None
    connectives: Sequence[str | Connective] | None = None
    rule_set: Sequence[str] | None = None
    soft_prior: SoftPrior | None = None
    max_rules: int | None = None
    monotone: Mapping[Name, int] | None = None
    special_values: Sequence[float] | Mapping[Name, Sequence[float]] | None = None
    word_groups: Mapping[str, Sequence[str]] | None = None
    generator: CustomGenerator | None = None
    settings: Mapping[str, object] | None = None
    verbose: bool = False

    _fitted: Fitted = field(init=False)
    column_kinds_: dict[Name, str] = field(init=False)
    left_out_: dict[Name, str] = field(init=False)
    word_groups_: dict[str, list[str]] = field(init=False)
    steering_: dict[str, Any] = field(init=False)
    history_: list[Epoch] = field(init=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments; if `deep`, also each given setting, as in `settings__prior__gamma`."""
        return super().get_params(deep) | (nested_settings(self.settings) if deep else {})

    def set_params(self, **params: Any) -> Self:
        """Changes arguments, or single settings, as in `set_params(settings__prior__gamma=0.3)`."""
        nested = {key: params.pop(key) for key in list(params) if key.startswith("settings__")}
        if nested:
            params["settings"] = changed_settings(params.get("settings", self.settings), nested)
        return super().set_params(**params)

    def fit(
        self,
        X: TableLike,
        y: ColumnLike,
        *,
        sample_weight: ColumnLike | None = None,
        exposure: ColumnLike | None = None,
        groups: ColumnLike | None = None,
        validation: Validation | None = None,
        callbacks: Iterable[Callback] | Callback = (),
        checkpoints: Folder | None = None,
    ) -> Self:
        """Finds atoms, trains the networks, and indexes all rows for counting.

        Args:
            X: A pandas, Polars or Arrow table as it comes, a 2D array, a list of texts, or
                `WithInputs`.
            y: One target for each row.
            sample_weight: How much each row counts. Only their ratios matter, and zero takes a row
                out.
            exposure: For a rate, each row's time at risk, in place of a weight. `y` then holds its events,
                and the model predicts events for each unit of exposure.
            groups: A label for each row, such as its person or its day. Rows of one group are not
                taken to be independent, and no split parts them.
            validation: `(X, y)` or `(X, y, sample_weight)` of other rows, for early stopping and
                calibration. They are never counted, and no training row is then held out.
            callbacks: Each is called after every epoch of every stage, with that epoch's
                dictionary as `history_` holds it.
            checkpoints: A folder to keep progress in. The same call resumes from it, and gives
                the model that an unbroken fit would.
        """
        y, sample_weight = self._as_rates(y, sample_weight, exposure)
        frame, named = as_frame(X)
        fitted = fit_rows(
            self.get_params(deep=False),
            self._task,
            InMemory(frame, inputs_part(X)),
            y,
            declared=Declared(named, text_names(X, named, self.text_columns)),
            sample_weight=sample_weight,
            groups=groups,
            validation=validation,
            callbacks=callbacks,
            checkpoints=None if checkpoints is None else Checkpoints(Path(checkpoints)),
        )
        return self._adopt(fitted if exposure is None else fitted.as_rate(True))

    def _adopt(self, fitted: Fitted) -> Self:
        """Takes over a fitted state, new or loaded."""
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(_attributes(fitted), _fitted=fitted)
        return self

    @classmethod
    def _restore(cls, fitted: Fitted, origin: object) -> Self:
        if fitted.target.task != cls._task:
            kind = "RuleClassifier" if fitted.target.classes else "RuleRegressor"
            raise InputError(f"{origin} holds a {fitted.target.task} model. Use {kind} for it.")
        return cls(**to_arguments(fitted))._adopt(fitted)

    @classmethod
    def from_draft(cls, draft: Draft) -> Self:
        """The model that a script has trained with `jaxlogic.training`, to save, audit or report on.

        Without a trained generator, it chooses its rules by search.
        """
        return cls._restore(finish_draft(draft), "The draft")

    def _stated(self, X: TableLike, top: int) -> np.ndarray:
        """Each row's class probabilities, or its predicted value as `[rows, 1]`."""
        fitted, table = fitted_of(self), table_of(self, X)
        if hidden := fitted.hidden:
            warn_all([f"This model's rules hide {listing(hidden)}, which its network still reads."])
        if top != 1:
            return mix(fitted, table, top)[-1]
        choices = fitted.choose(fitted.encode(table, with_beliefs=not fitted.is_printed))
        return fitted.stated(choices.rules)[choices.given]

    def _beliefs(self, X: TableLike) -> np.ndarray:
        return fitted_of(self).beliefs(table_of(self, X))

    def predict(self, X: TableLike, *, top: int = 1) -> np.ndarray:
        """Each row's prediction. With `top` above 1, that of a weighted mixture of `top` rules."""
        stated = self._stated(X, top)
        return self._fitted.predictions(stated)

    def explain(
        self,
        X: TableLike,
        *,
        details: bool | Iterable[str] = False,
        top: int = 1,
        phrases: Mapping[Name, Phrase] | None = None,
        fixed: Iterable[Name] | Name = (),
    ) -> Explanations:
        """The rule behind each row's prediction, with its record on the training rows.

        Args:
            X: Rows like those of `fit`.
            details: True for all of `"rival"`, `"without"`, `"change"`, `"precedents"`,
                `"reasons"`, `"choice"` and `"uncited"` that the model can give, or some.
            top: Above 1, the prediction mixes this many of the generator's rules, each with a
                weight.
            phrases: Your words for the `reasons`, by column or by an atom's text. A column's may be
                a mapping, with words for its `"high"`, `"low"` and `"other"` values.
            fixed: The columns that `change` must leave alone.
        """
        rows = predictions_of(self, X)
        return rows.explain(details, top, advice=Advice.of(rows.fitted.pool, phrases, fixed))

    def rules(
        self,
        X: TableLike,
        y: ColumnLike | None = None,
        *,
        sample_weight: ColumnLike | None = None,
        exposure: ColumnLike | None = None,
        groups: ColumnLike | None = None,
    ) -> pd.DataFrame:
        """The rules that these rows get, the most used first, each with its training record.

        `used` counts the rows that get the rule. With `y`, `under` counts those that it is true
        of, `observed` is the predicted class's share (or the mean target) among them, and
        `accuracy` (or `rmse`) judges the rows that get it. `observed_given` is what happened to those
        rows, beside what the rule `stated`, and `fails` says whether the two clearly differ.
        """
        y, sample_weight = self._as_rates(y, sample_weight, exposure)
        return predictions_of(self, X, y, sample_weight, groups).rules_in_use

    def evaluate(
        self,
        X: TableLike,
        y: ColumnLike,
        *,
        sample_weight: ColumnLike | None = None,
        exposure: ColumnLike | None = None,
        groups: ColumnLike | None = None,
    ) -> Metrics:
        """The metrics of docs/records.md. Pass rows that the fit never saw."""
        y, sample_weight = self._as_rates(y, sample_weight, exposure)
        return predictions_of(self, X, y, sample_weight, groups, needs_targets=True).metrics

    def steer(
        self,
        ban: Iterable[Name] | Name = (),
        hide: Iterable[Name] | Name = (),
        discourage: Mapping[Name, float] | Iterable[Name] | Name = (),
        *,
        data: TableLike | None = None,
        strike: Iterable[int] | int = (),
    ) -> Self:
        """A new model that avoids some columns, words or atoms. Nothing is trained again.

        Args:
            ban: Columns or words to remove from both the rules and the network.
            hide: Columns, words or atoms to remove from the rules, though the network still reads
                them. Every output then says so.
            discourage: Columns, words or atoms that rules may use only at an extra cost. Pass a
                mapping to set each cost.
            data: The `X` of `fit`. A ban needs it if the model reads more than its atoms, as one of
                texts or with a backbone of your own does.
            strike: The ids of a book's rules to take out. The other rules keep theirs.
        """
        fitted = fitted_of(self)
        table = None if data is None else table_of(self, data)
        return self.__copy__()._adopt(steered_by(fitted, ban, hide, discourage, table, strike))

    def _revised(self, fitted: Fitted) -> Self:
        """A copy with this fitted state, and with its constructor arguments updated to match."""
        now, then = to_arguments(fitted), to_arguments(self._fitted)
        changed = {
            n: now.get(n)
            for n in ("max_rules", "selector", "class_weight", "generator", "settings")
            if now.get(n) != then.get(n)
        }
        return self.__copy__().set_params(**changed)._adopt(fitted)

    def condense(
        self, max_rules: int, *, selector: str | None = None, chooser: str | None = None
    ) -> Self:
        """A new model with a closed book of at most `max_rules` rules. It needs no data or training.

        Its `reversed_` says which of the backbone's decisions it changes. If those are many, it warns.

        Args:
            max_rules: The most rules, the empty one included.
            selector: `"list"` for a list, or `"search"` to turn a list into a book.
            chooser: What picks among a book's true rules: a printed `"scorecard"`, or the `"backbone"`.
                By default, the setting of that name.
        """
        model = self._revised(condensed(fitted_of(self), max_rules, selector, chooser))
        warn_all(reversal_notes(model._fitted))
        return model

    def recount(
        self,
        X: TableLike,
        y: ColumnLike,
        *,
        sample_weight: ColumnLike | None = None,
        exposure: ColumnLike | None = None,
        groups: ColumnLike | None = None,
    ) -> Self:
        """A new model with the same book and ids, whose records are counted on these rows alone.

        Its `moved_` shows each rule before and after. The arguments are as for `fit`.
        """
        y, sample_weight = self._as_rates(y, sample_weight, exposure)
        corpus, earlier = self._corpus(X), self._fitted.provenance
        rows = read_labelled(corpus, y, sample_weight, groups, owner=type(self).__name__)
        design = named_groups(rows.corpus, self._fitted.pool.schema, rows.design)
        warn_all(
            [
                *missing_weight_notes(self._fitted, design),
                *missing_group_notes(self._fitted, design),
            ]
        )
        provenance = earlier and earlier.recounted(
            earlier.data, "", len(corpus), np.arange(len(corpus))
        )
        return self._revised(recounted(self._fitted, rows, provenance))

    def with_rows(
        self,
        X: TableLike,
        y: ColumnLike,
        *,
        sample_weight: ColumnLike | None = None,
        exposure: ColumnLike | None = None,
        groups: ColumnLike | None = None,
    ) -> Self:
        """A loaded book or list with its training rows again, which any change but a recount needs.

        The arguments are those of its `fit`, or of its last `recount`, and are checked against its counts.
        """
        y, sample_weight = self._as_rates(y, sample_weight, exposure)
        rows = read_labelled(self._corpus(X), y, sample_weight, groups, owner=type(self).__name__)
        return self.__copy__()._adopt(with_rows(self._fitted, rows))

    def _corpus(self, X: TableLike) -> InMemory:
        table = table_of(self, X)
        return InMemory(table.frame, table.inputs)

    def _as_rates(
        self, y: ColumnLike | None, sample_weight: ColumnLike | None, exposure: ColumnLike | None
    ) -> Any:
        if exposure is not None and self._task != "regression":
            raise InputError(
                "A rate is a number. Use RuleRegressor with exposure, or pass sample_weight."
            )
        return as_rates(y, sample_weight, exposure)

    @property
    def book_(self) -> pd.DataFrame:
        """The rules of a book or a list, with their `rule_id`, their record and their training rows."""
        if fitted_of(self).book is None:
            raise AttributeError("This model has no book_. Fit with max_rules, or call condense.")
        return book_frame(self._fitted)

    @property
    def scorecard_(self) -> pd.DataFrame:
        """The card that picks among a book's rules: each `term` with its `points`, the base points first."""
        if fitted_of(self).scorecard is None:
            raise AttributeError(
                "Only a book has a scorecard_, and only if its chooser is 'scorecard'."
            )
        return scorecard_frame(self._fitted)

    @property
    def moved_(self) -> pd.DataFrame:
        """After `recount`: each rule's record before and after, the largest change first."""
        if (moved := moved_frame(fitted_of(self))) is None:
            raise AttributeError("Only a model that `recount` returns has moved_.")
        return moved

    @property
    def fingerprint_(self) -> str:
        """A hash that names exactly this model. The report prints it, and saving keeps it."""
        return model_fingerprint(fitted_of(self))

    def save(self, path: Folder, with_rows: bool = False) -> None:
        """Writes the model as a folder, replacing an earlier model there all at once.

        A book or a list is saved without its training rows, unless `with_rows` is true. An open model always
        holds a binned copy of them. A folder with rows can be read by its owner alone.
        """
        folder.write(Path(path), fitted_of(self), with_rows)

    @classmethod
    def load(cls, path: Folder, code: Iterable[object] = ()) -> Self:
        """Opens a saved model of this class, as `jaxlogic.load` opens one of either."""
        return cls._restore(folder.read(Path(path), code), path)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Shares the fitted state, which never changes. A pickle would lose a book's rows."""
        twin = self.__copy__()
        twin.__dict__.update(
            copy.deepcopy({n: v for n, v in vars(self).items() if n != "_fitted"}, memo)
        )
        return twin

    def __getstate__(self) -> dict[str, object]:
        """The arguments, and the fitted state in the versioned format of a saved model."""
        state = dict(vars(self))
        if fitted := state.pop("_fitted", None):
            state = {name: state[name] for name in state.keys() - _attributes(fitted)}
            state["_saved"] = manifest.describe(fitted)._asdict() | {"code": fitted.code.items()}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = pickles.migrated(state)
        saved = state.pop("_saved", None)
        # Arguments that an older pickle lacks take their defaults.
        self.__dict__.update(vars(type(self)()) | state)
        if saved:
            manifest.check_format(saved["manifest"], "The pickled model")
            parts = manifest.Saved(saved["manifest"], saved["weights"], saved["rows"])
            self._adopt(manifest.rebuild(parts, saved["code"]))


def fitted_of(model: RuleModel) -> Fitted:
    """The fitted state of a model."""
    if not isinstance(model, RuleModel):
        raise InputError(
            f"Pass a fitted RuleClassifier or RuleRegressor, not a {type(model).__name__}."
        )
    check_is_fitted(model)
    check_process()
    return model._fitted


def table_of(model: RuleModel, X: TableLike) -> Table:
    """The user's rows, checked against a fitted model's columns and typed as they were then."""
    return fitted_of(model).pool.read(X, type(model).__name__)


def predictions_of(
    model: RuleModel,
    X: TableLike,
    y: ColumnLike | None = None,
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
    needs_targets: bool = False,
) -> Predictions:
    """The user's rows, and any targets, weights and groups, under a fitted model."""
    fitted, table = fitted_of(model), table_of(model, X)
    if y is None and sample_weight is None and groups is None and not needs_targets:
        return Predictions(fitted, table, Design(size=len(table)))
    owner = type(model).__name__ if y is not None or needs_targets else None
    return labelled_predictions(fitted, table, y, sample_weight, groups, owner)


def not_empty(predictions: Predictions) -> Predictions:
    """Refuses a table without rows, as every analysis does."""
    if not len(predictions.table):
        raise InputError("X has no rows. Pass at least one.")
    return predictions
