"""What every scikit-learn model of this library shares."""

import dataclasses
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d

from jaxlogic.config import Settings, flatten, to_dict, update
from jaxlogic.data.frames import TEXT, as_frame, is_texts
from jaxlogic.data.schema import find_schema
from jaxlogic.data.table import Name, Table
from jaxlogic.errors import DataWarning, InputError
from jaxlogic.metrics import Metrics, mean
from jaxlogic.model import storage
from jaxlogic.model.explanations import CountedRule, Explanations
from jaxlogic.training import pipeline
from jaxlogic.training.fitted import Choices, Fitted
from jaxlogic.training.loop import Trainer

# Settings that are also arguments of the models.
ARGUMENTS = ("max_length", "min_support", "selector", "random_state")


def to_arguments(settings: Settings) -> dict[str, Any]:
    """The constructor's arguments that give these settings."""
    flat, defaults = flatten(to_dict(settings)), flatten(to_dict(Settings()))
    arguments = {name: flat.pop(name) for name in ARGUMENTS} | {
        "backbone": flat.pop("backbone.name")
    }
    return arguments | {"settings": {k: v for k, v in flat.items() if v != defaults[k]} or None}


class RuleModel(BaseEstimator):
    """The base of `RuleClassifier` and `RuleRegressor`."""

    max_length: int
    min_support: int | str
    selector: str
    text_columns: Sequence[Name] | Name | None
    random_state: Any
    backbone: Any
    settings: Mapping[str, Any] | None
    verbose: bool
    _fitted: Fitted

    def _learn_targets(self, y: np.ndarray) -> tuple[pipeline.Task, dict[str, Any]]:
        """Checks the targets. Returns the task, and what `_adopt` needs to know of them."""
        raise NotImplementedError

    def _count(self, rules: np.ndarray) -> list[CountedRule]:
        """The records of rules."""
        raise NotImplementedError

    def _scores(self, table: Table, y: np.ndarray, choices: Choices) -> Metrics:
        """The metrics that depend on the kind of target."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def _settings(self) -> Settings:
        changes = {} if self.settings is None else self.settings
        settings = update(Settings(), changes)
        if doubled := sorted(set(flatten(changes)) & set(ARGUMENTS)):
            raise InputError(f"Pass {doubled[0]} as an argument of its own, not in `settings`.")
        arguments = {name: getattr(self, name) for name in ARGUMENTS}
        if self.random_state is None or isinstance(self.random_state, np.random.RandomState):
            arguments["random_state"] = check_random_state(self.random_state).randint(2**31)
        if self.backbone is not None:
            arguments["backbone.name"] = self.backbone
        return update(settings, arguments)

    def _text_columns(self, X: Any, named: bool) -> list[Name]:
        given = self.text_columns
        if is_texts(X):
            return [TEXT]
        names = (
            []
            if given is None
            else [given]
            if isinstance(given, str | int | float)
            else list(given)
        )
        # An array's columns have no names, so its text columns are given by position.
        return names if named else [f"x{name}" if isinstance(name, int) else name for name in names]

    def _targets(self, y: Any, rows: int) -> np.ndarray:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        values = np.asarray(y)
        if values.ndim == 1 and isinstance(y, list | tuple) and values.dtype.kind == "U":
            values = values if all(isinstance(label, str) for label in y) else np.array(y, object)
        values = column_or_1d(values, warn=True)
        if len(values) != rows:
            raise InputError(
                f"Found inconsistent numbers of samples: X has {rows:,} rows, and y has "
                f"{len(values):,}. Pass one target for each row."
            )
        if not rows:
            raise InputError("X has 0 sample(s). Pass at least one row.")
        if gaps := int(pd.isna(values).sum()):
            raise InputError(
                f"y is missing (NaN) in {gaps:,} row(s). Leave those rows out of X and y."
            )
        if values.dtype == object:
            values = pd.Series(values, dtype=object).infer_objects().to_numpy()
        if values.dtype.kind == "f" and np.isinf(values).any():
            raise InputError("y contains infinity. Leave those rows out of X and y.")
        return values

    def fit(self, X: Any, y: Any) -> Self:
        """Finds atoms, trains the networks, and indexes all rows for counting.

        Args:
            X: A pandas, Polars or Arrow table as it comes, a 2D array, or a list of texts.
            y: One target for each row.
        """
        settings = self._settings()
        frame, named = as_frame(X)
        schema, notes = find_schema(frame, named, self._text_columns(X, named))
        task, target = self._learn_targets(self._targets(y, len(frame)))
        trainer = Trainer(settings.random_state, bool(self.verbose))
        fitted = pipeline.fit(schema, schema.read(frame), task, settings, trainer)
        used = {leaf.column for atom in fitted.pool.atoms for leaf in atom.leaves()}
        used |= {column.name for column in schema.columns if column.kind == "text"}
        idle = [c.name for c in schema.columns if c.name not in used]
        left_out = schema.left_out + tuple(
            (name, "none of its values is common or telling enough") for name in idle
        )
        columns = tuple(column for column in schema.columns if column.name in used)
        schema = dataclasses.replace(schema, columns=columns, left_out=left_out)
        notes += [f"Column {name!r} is left out: {reason}." for name, reason in left_out]
        if len(fitted.pool.atoms) == 1:
            notes.append("No column gives an atom, so every row gets the base rate.")
        for note in notes:
            warnings.warn(note, DataWarning, stacklevel=2)
        name = getattr(y, "name", None)
        target["name"] = name if isinstance(name, str | int) else None
        return self._adopt(dataclasses.replace(fitted, schema=schema), target)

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
        return self

    def _table(self, X: Any) -> Table:
        check_is_fitted(self)
        schema = self._fitted.schema
        return schema.read(schema.frame(X, type(self).__name__))

    def _choose(self, X: Any) -> Choices:
        table = self._table(X)
        return self._fitted.choose(table)

    def explain(self, X: Any) -> Explanations:
        """The rule behind each row's prediction, with its record on the training rows."""
        table = self._table(X)
        rules, given, _ = self._fitted.choose(table)
        texts = {
            n: table.columns[n].values for n, kind in self.column_kinds_.items() if kind == "text"
        }
        return Explanations(self._count(rules), given, np.arange(len(given)), texts)

    def evaluate(self, X: Any, y: Any) -> Metrics:
        """The metrics of docs/records.md. Pass rows that the fit never saw."""
        table = self._table(X)
        targets = self._targets(y, len(table))
        choices = self._fitted.choose(table)
        rules, given, _ = choices
        census = self._fitted.census
        lengths = np.asarray(self._fitted.arena.priors.atom_sizes)[rules].sum(axis=1)[given]
        return {
            "rows": len(given),
            **self._scores(table, targets, choices),
            "sufficiency": mean(census.sufficiency(rules)[given]),
            "mean_length": mean(lengths),
            "median_support": float(np.median(census.counts(rules).sum(axis=1)[given])),
            "distinct_rules": len(rules),
            "empty_rule_share": mean(lengths == 0),
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as a folder, replacing an earlier model there all at once.

        The folder holds a binned copy of the training data: share it as you would the data.
        """
        check_is_fitted(self)
        storage.write(Path(path), self._fitted, self._target)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Opens a saved model of this class. `jaxlogic.load` opens one of any class."""
        return cls._restore(*storage.read(Path(path)))

    @classmethod
    def _restore(cls, fitted: Fitted, target: dict[str, Any]) -> Self:
        texts = [column.name for column in fitted.schema.columns if column.kind == "text"]
        arguments = to_arguments(fitted.settings) | cls._saved_arguments(target)
        arguments["text_columns"] = texts or None
        return cls(**arguments)._adopt(fitted, target)

    @classmethod
    def _saved_arguments(cls, target: dict[str, Any]) -> dict[str, Any]:
        """The constructor's arguments that are kept with the target."""
        return {}
