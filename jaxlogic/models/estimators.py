"""The classifier and the regressor, and opening a saved model of either."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin

from jaxlogic.data.frames import ColumnLike, TableLike
from jaxlogic.data.targets import ClassWeight
from jaxlogic.errors import public, warn_all
from jaxlogic.explain.book_tables import reversed_frame
from jaxlogic.explain.predictions import missing_group_notes
from jaxlogic.io import folder
from jaxlogic.models.base import Folder, RuleModel, fitted_of, not_empty, predictions_of
from jaxlogic.models.referring import referral_frame, with_referral
from jaxlogic.models.revising import with_threshold
from jaxlogic.rules.fitted import Fitted


@public
@dataclass(eq=False, repr=False, kw_only=True)
class RuleClassifier(ClassifierMixin, RuleModel):
    """Predicts each row's class from the training record of one short rule that is true of it.

    Args:
        max_length: The most atoms in a rule.
        min_support: The fewest training rows that a rule may cover. `"auto"` is up to 30. Groups
            raise that, and small data or a rare class lowers it.
        selector: `"generator"`, a network that proposes rules; `"search"`, which counts every
            candidate; or `"list"`, in which a row takes the first rule that is true of it.
        text_columns: The columns of free text. Undeclared ones are detected, with a warning.
        random_state: The seed.
        preset: `"default"`, or `"paper"` for SELOR as its authors trained it.
        backbone: What reads the input: a BERT or RoBERTa model by hub name or folder, a
            `TrainedBackbone`, a `CustomBackbone`, or a scikit-learn style model, fitted or not. The default
            is a small network, which for text is a bag of words and needs no download.
        atoms: Further atoms, each as text such as `"age >= 65"` or as a `CustomAtom`.
        connectives: Besides AND: any of `"OR"`, `"NOT"`, `"BEFORE"` and your own `Connective`.
        rule_set: Rules as text. The model then chooses among these alone.
        soft_prior: A JAX function from a rule to its further cost; see docs/extending.md.
        max_rules: The size of a closed book, or of the list. No row gets a rule outside `book_`.
        monotone: For some columns, 1 if the class that sorts last (or the target) may only rise with them,
            and -1 if it may only fall.
        special_values: Numbers that are codes, such as -9 for "no record": a list for all columns,
            or lists by column. Like a gap, a code satisfies no threshold.
        word_groups: Your own named lists of up to 60 words or phrases, beside those that are found.
        generator: A `CustomGenerator`, in place of the built-in network that proposes rules.
        class_weight: `"balanced"` or `{label: weight}`. It moves the decision, never the counts
            or the probabilities.
        settings: Further settings by name, such as `{"prior.gamma": 0.3}`; see docs/settings.md.
        verbose: Whether to show progress bars.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
        atoms_: The atoms that rules are made of.
        column_kinds_: The kind that each used column was given.
        left_out_: The other columns, each with the reason.
        min_support_: The minimum support in force.
        min_groups_: The fewest groups that a rule may rest on; 1 if the rows have none.
        beta_: The smoothing: `classes * beta` rows at the base rates are added to each record.
        factors_: What each class's smoothed share is multiplied by, so that the totals hold. Most often 1.
        steering_: What is `banned`, `hidden` and `discouraged`.
        book_: With `max_rules`, a table of the rules, with their ids and records.
        scorecard_: With `max_rules`, the terms and points that pick among a book's true rules.
        reversed_: With `max_rules`, how many of the backbone's decisions the rules reverse.
        moved_: After `recount`, a table of each rule's record before and after.
        word_groups_: The members of each word group, by its name.
        fingerprint_: A hash that names exactly this model.
        history_: One dictionary of figures for each epoch of each stage.
        backbone_: A scikit-learn style backbone, fitted; None for any other.
    """

    _task = "classification"
    class_weight: ClassWeight = None
    classes_: np.ndarray = field(init=False)

    def predict_proba(self, X: TableLike, *, top: int = 1) -> np.ndarray:
        """Each row's class probabilities, `[rows, classes]`: its rule's smoothed counts.

        With `top` above 1, the weighted mean over that many of the generator's rules.
        """
        return self._stated(X, top)

    def with_threshold(self, threshold: float) -> Self:
        """A new model that predicts `classes_[1]`, of two classes, above this probability.

        Its rules argue for that decision. A book keeps its rules; `condense` finds new ones.
        """
        return self._revised(with_threshold(fitted_of(self), threshold))

    def with_referral(
        self,
        X: TableLike,
        y: ColumnLike,
        precision: float = 0.95,
        *,
        sample_weight: ColumnLike | None = None,
        groups: ColumnLike | None = None,
    ) -> Self:
        """A new model that marks a row as `referred` unless it can promise this precision for its class.

        The promise holds for all classes at once with 95% confidence, on rows that are drawn like `X`.
        Pass rows that the fit never saw. `predict` is unchanged, and `referral_` has the cut-offs.
        """
        rows = not_empty(predictions_of(self, X, y, sample_weight, groups, needs_targets=True))
        warn_all(missing_group_notes(rows.fitted, rows.design))
        return self.__copy__()._adopt(with_referral(rows, precision))

    @property
    def referral_(self) -> pd.DataFrame:
        """After `with_referral`: each `decision`, its `cut_off`, and its `rows` and `precision`."""
        if fitted_of(self).referral is None:
            raise AttributeError("Only a model that `with_referral` returns has referral_.")
        return referral_frame(self._fitted)

    @property
    def reversed_(self) -> pd.DataFrame:
        """How a book or a list changes the backbone's decisions on the training rows.

        For each `decision`: the `backbone_rows` that get it, how many of those are `reversed`, and how many
        others are `added`.
        """
        if fitted_of(self).book is None:
            raise AttributeError(
                "Only a book or a list has reversed_. Use `evaluate` for `fidelity`."
            )
        return reversed_frame(self._fitted)

    def backbone_proba(self, X: TableLike) -> np.ndarray:
        """The network's own class probabilities, for audits. No prediction uses them directly."""
        beliefs = self._beliefs(X).astype(np.float64)
        return beliefs / beliefs.sum(axis=1, keepdims=True)


@public
class RuleRegressor(RegressorMixin, RuleModel):
    """Predicts each row's value from the training rows under one short rule that is true of it.

    The prediction is their mean, with `beta_` further rows at the overall mean. The arguments and
    attributes are those of `RuleClassifier`, without `class_weight` and `classes_`.
    """

    _task = "regression"

    def backbone_predict(self, X: TableLike) -> np.ndarray:
        """The network's own predictions, for audits. No prediction uses them directly."""
        beliefs = self._beliefs(X)
        return self._fitted.target.in_units(beliefs[:, 0])


def load(path: Folder, code: Iterable[object] = ()) -> RuleClassifier | RuleRegressor:
    """Opens a folder that `save` wrote. No code in the folder is run.

    Args:
        path: The folder.
        code: The `CustomAtom`, `Connective`, `CustomBackbone`, `TrainedBackbone`, `CustomGenerator` and soft
            prior objects that the model was fitted with, and any scikit-learn style `backbone_`.
            They are matched by name.

    Raises:
        InputError: If a file is missing or altered, the format is newer than this version, or
            some of the model's code is not given.
    """
    return model_of(folder.read(Path(path), code))


def model_of(fitted: Fitted) -> RuleClassifier | RuleRegressor:
    """The model around a fitted state."""
    kind = RuleClassifier if fitted.target.classes else RuleRegressor
    return kind._restore(fitted, "The state")
