"""What every scikit-learn model of this library shares."""

import copy
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxlogic.data.corpus import Corpus, InMemory
from jaxlogic.data.frames import as_frame, text_names
from jaxlogic.data.table import Name, Table
from jaxlogic.errors import DataWarning, InputError, listing
from jaxlogic.metrics import Metrics, mean
from jaxlogic.model import details as more
from jaxlogic.model import fitting, manifest, steering, storage
from jaxlogic.model.arguments import from_arguments, to_arguments
from jaxlogic.model.counted import CountedRule
from jaxlogic.model.explanations import Explanations, flat_frame
from jaxlogic.model.mixture import mix
from jaxlogic.model.outcomes import Outcomes, learned_outcomes
from jaxlogic.model.targets import as_targets
from jaxlogic.training.checkpoints import Checkpoints
from jaxlogic.training.fitted import Choices, Fitted
from jaxlogic.training.hosts import SharedCorpus
from jaxlogic.training.loop import Trainer
from jaxlogic.training.plan import Task

Folder = str | os.PathLike[str]


class RuleModel(BaseEstimator):
    """The base of `RuleClassifier` and `RuleRegressor`; the former describes the arguments."""

    _task: str
    _fitted: Fitted

    def __init__(
        self,
        max_length: int = 4,
        min_support: int | str = "auto",
        selector: str = "generator",
        text_columns: Sequence[Name] | Name | None = None,
        random_state: Any = 0,
        *,
        preset: str = "default",
        backbone: Any = None,
        atoms: Sequence[Any] | None = None,
        connectives: Sequence[Any] | None = None,
        rule_set: Sequence[str] | None = None,
        soft_prior: Callable[..., Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        verbose: bool = False,
    ) -> None:
        self.max_length = max_length
        self.min_support = min_support
        self.selector = selector
        self.text_columns = text_columns
        self.random_state = random_state
        self.preset = preset
        self.backbone = backbone
        self.atoms = atoms
        self.connectives = connectives
        self.rule_set = rule_set
        self.soft_prior = soft_prior
        self.settings = settings
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def _learn_targets(self, y: np.ndarray) -> tuple[Task, dict[str, Any]]:
        """Checks the targets. Returns the task, and what is saved about them."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, *, checkpoints: Folder | None = None) -> Self:
        """Finds atoms, trains the networks, and indexes all rows for counting.

        Args:
            X: A pandas, Polars or Arrow table as it comes, a 2D array, or a list of texts.
            y: One target for each row.
            checkpoints: A folder to keep progress in. The same call resumes from it, and gives
                the model that an unbroken fit would.
        """
        frame, named = as_frame(X)
        kept = None if checkpoints is None else Checkpoints(Path(checkpoints))
        return self._fit(InMemory(frame), y, named, text_names(X, named, self.text_columns), kept)

    def _fit(
        self,
        corpus: Corpus,
        y: Any,
        named: bool,
        texts: list[Name],
        checkpoints: Checkpoints | None,
    ) -> Self:
        settings, code = from_arguments(self.get_params(deep=False))
        settings, donor = fitting.with_donor(settings, code)
        trainer = Trainer(settings, bool(self.verbose), checkpoints)
        values = as_targets(y, len(corpus), type(self).__name__)
        corpus = SharedCorpus(corpus) if trainer.spans_hosts else corpus
        task, target = self._learn_targets(corpus.join(values))
        name = getattr(y, "name", None)
        target |= {"task": self._task, "name": name if isinstance(name, str | int) else None}
        return self._adopt(fitting.fit(trainer, corpus, named, texts, task, code, donor), target)

    def _adopt(self, fitted: Fitted, target: dict[str, Any]) -> Self:
        """Takes over a fitted state, new or loaded."""
        self._fitted, self._target = fitted, target
        names = fitted.schema.names
        self.n_features_in_ = len(names)
        if fitted.schema.named and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        self.column_kinds_ = {column.name: column.kind for column in fitted.schema.columns}
        self.left_out_ = dict(fitted.schema.left_out)
        self.atoms_ = fitted.pool.atoms[1:]
        self.min_support_ = fitted.tuning.min_support
        self.beta_ = fitted.tuning.beta
        self.steering_ = steering.summary(fitted)
        return self

    @property
    def _outcomes(self) -> Outcomes:
        return learned_outcomes(self._fitted, self._target)

    def _table(self, X: Any) -> Table:
        check_is_fitted(self)
        schema = self._fitted.schema
        return schema.read(schema.frame(X, type(self).__name__))

    def _choose(self, table: Table) -> Choices:
        return self._fitted.choose(self._fitted.read(table))

    def _labels(self, y: Any, table: Table) -> np.ndarray:
        return self._outcomes.encode(as_targets(y, len(table), type(self).__name__))

    def _stated(self, X: Any, top: int) -> np.ndarray:
        """Each row's class probabilities, or its predicted value as `[rows, 1]`."""
        table = self._table(X)
        if hidden := self.steering_["hidden"]:
            warnings.warn(
                f"This model's rules hide {listing(hidden)}, which its network still reads.",
                DataWarning,
                stacklevel=3,
            )
        if top != 1:
            return mix(self._outcomes, table, top).stated
        rules, given, _ = self._choose(table)
        return self._outcomes.stated(rules)[given]

    def predict(self, X: Any, *, top: int = 1) -> np.ndarray:
        """Each row's prediction. With `top` above 1, that of a weighted mixture of so many rules."""
        stated = self._stated(X, top)
        return self._outcomes.predictions(stated)

    def explain(
        self, X: Any, *, details: bool | Iterable[str] = False, top: int = 1
    ) -> Explanations:
        """The rule behind each row's prediction, with its record on the training rows.

        Args:
            X: Rows like those of `fit`.
            details: True for all of `"rival"`, `"without"`, `"change"` and `"precedents"`, or some.
            top: Above 1, the prediction mixes so many of the generator's rules, each with a weight.
        """
        table, wanted = self._table(X), more.wanted(details)
        outcomes, extras = self._outcomes, {}
        if top == 1:
            choices = self._choose(table)
            records, given = outcomes.count(choices.rules), choices.given
            extras = more.find(wanted, outcomes, table, choices, records)
        elif wanted:
            raise InputError("Details describe a single rule. Pass details or top, not both.")
        else:
            records, given, extras = mix(outcomes, table, top).explained(outcomes)
        texts = {name: table.columns[name].values for name in self._fitted.schema.texts}
        return Explanations(records, given, np.arange(len(given)), texts, extras)

    def rules(self, X: Any, y: Any = None) -> pd.DataFrame:
        """The rules that these rows get, the most used first, each with its training record.

        `used` counts the rows that get the rule. With `y`, `under` counts those that it is true
        of, `observed` is the predicted class's share (or the mean target) among them, and
        `accuracy` (or `rmse`) judges the rows that get it.
        """
        table = self._table(X)
        choices = self._choose(table)
        usage = self._usage(choices, self._outcomes.count(choices.rules))
        if y is not None:
            targets, truth = self._labels(y, table), self._fitted.pool.evaluate(table)
            usage = usage.assign(**self._outcomes.track_record(choices, truth, targets))
        return usage.sort_values("used", ascending=False, kind="stable", ignore_index=True)

    def _usage(self, choices: Choices, records: list[CountedRule]) -> pd.DataFrame:
        frame = flat_frame([record.to_record() for record in records])
        frame.insert(0, "rule", frame.pop("rule") if len(frame) else [])
        frame.insert(1, "used", np.bincount(choices.given, minlength=len(records)))
        return frame

    def evaluate(self, X: Any, y: Any) -> Metrics:
        """The metrics of docs/records.md. Pass rows that the fit never saw."""
        table = self._table(X)
        targets, truth = self._labels(y, table), self._fitted.pool.evaluate(table)
        return self._metrics(truth, targets, self._choose(table))

    def _metrics(self, truth: np.ndarray, targets: np.ndarray, choices: Choices) -> Metrics:
        fitted, (rules, given, _) = self._fitted, choices
        lengths = fitted.pool.sizes[rules].sum(axis=1)[given]
        sufficiency = fitted.sufficiency(rules)[given]
        hidden = self.steering_["hidden"]
        return {
            "rows": len(given),
            **self._outcomes.scores(choices, truth, targets),
            "sufficiency": mean(sufficiency[~np.isnan(sufficiency)]),
            "sufficiency_skipped": mean(np.isnan(sufficiency)),
            "mean_length": mean(lengths),
            "median_support": float(np.median(fitted.census.counts(rules).sum(axis=1)[given])),
            "distinct_rules": len(rules),
            "empty_rule_share": mean(lengths == 0),
            **({"hidden": hidden} if hidden else {}),
        }

    def steer(
        self,
        ban: Iterable[Name] | Name = (),
        hide: Iterable[Name] | Name = (),
        discourage: Mapping[Name, float] | Iterable[Name] | Name = (),
        *,
        data: Any = None,
    ) -> Self:
        """A new model that avoids some columns, words or atoms. Nothing is trained again.

        Args:
            ban: Columns or words to take from both the rules and the network.
            hide: Columns, words or atoms to take from the rules alone. Every output then says so.
            discourage: The same, at a cost and not outright; as a mapping, with that cost.
            data: The `X` of `fit`. After a ban, a model that reads more than its atoms needs it
                to measure sufficiency, which is otherwise None.
        """
        check_is_fitted(self)
        table = None if data is None else self._table(data)
        return self._with(steering.steer(self._fitted, ban, hide, discourage, table))

    def _with(self, fitted: Fitted) -> Self:
        return copy.copy(self)._adopt(fitted, self._target)

    def save(self, path: Folder) -> None:
        """Writes the model as a folder, replacing an earlier model there all at once.

        The folder holds a binned copy of the training data: share it as you would the data.
        """
        check_is_fitted(self)
        storage.write(Path(path), self._fitted, self._target)

    @classmethod
    def load(cls, path: Folder, code: Iterable[Any] = ()) -> Self:
        """Opens a saved model of this class, as `jaxlogic.load` opens one of either."""
        fitted, target = storage.read(Path(path), code)
        if target["task"] != cls._task:
            raise InputError(f"{path} holds a {target['task']} model. Open it with jaxlogic.load.")
        return cls._restore(fitted, target)

    @classmethod
    def _restore(cls, fitted: Fitted, target: dict[str, Any]) -> Self:
        arguments = to_arguments(fitted.settings, manifest.code_of(fitted))
        return cls(text_columns=list(fitted.schema.texts) or None, **arguments)._adopt(
            fitted, target
        )
