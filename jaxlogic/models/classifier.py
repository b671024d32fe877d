"""The classifier."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin

from jaxlogic.atoms.custom import Connective, CustomAtom
from jaxlogic.backbones.building import BackboneArgument
from jaxlogic.counting.soft_prior import SoftPrior
from jaxlogic.data.frames import TableLike
from jaxlogic.data.table import Name
from jaxlogic.data.targets import ClassWeight
from jaxlogic.explain.book_tables import reversed_frame
from jaxlogic.models import revising
from jaxlogic.models.base import RuleModel, predictor_of
from jaxlogic.naming import public
from jaxlogic.nn.own_generator import CustomGenerator


@public
class RuleClassifier(ClassifierMixin, RuleModel):
    """Predicts each row's class from the training record of one short rule that is true of it.

    Args:
        max_length: The most atoms in a rule.
        min_support: The fewest training rows that a rule may cover. `"auto"` is 30, and less
            on small data.
        selector: `"generator"`, a network that proposes rules; `"search"`, which counts every
            candidate; or `"list"`, in which a row takes the first rule that is true of it.
        text_columns: The columns of free text. Undeclared ones are detected, with a warning.
        random_state: The seed.
        preset: `"default"`, or `"paper"` for SELOR as its authors trained it.
        backbone: What reads the input: a BERT or RoBERTa model by hub name or folder, a
            `CustomBackbone`, or a scikit-learn style model, fitted or not. The default is a small
            network, which for text is a bag of words and needs no download.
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
        reversed_: With `max_rules`, how many of the backbone's decisions the rules reverse.
        moved_: After `recount`, a table of each rule's record before and after.
        word_groups_: The members of each word group, by its name.
        fingerprint_: A hash that names exactly this model.
        history_: One dictionary of figures for each epoch of each stage.
        backbone_: A scikit-learn style backbone, fitted; None for any other.
    """

    _task = "classification"
    classes_: np.ndarray

    def __init__(
        self,
        max_length: int = 4,
        min_support: int | str = "auto",
        selector: str = "generator",
        text_columns: Sequence[Name] | Name | None = None,
        random_state: int | np.random.RandomState | None = 0,
        *,
        preset: str = "default",
        backbone: BackboneArgument = None,
        atoms: Sequence[str | CustomAtom] | None = None,
        connectives: Sequence[str | Connective] | None = None,
        rule_set: Sequence[str] | None = None,
        soft_prior: SoftPrior | None = None,
        max_rules: int | None = None,
        monotone: Mapping[Name, int] | None = None,
        special_values: Sequence[float] | Mapping[Name, Sequence[float]] | None = None,
        word_groups: Mapping[str, Sequence[str]] | None = None,
        generator: CustomGenerator | None = None,
        settings: Mapping[str, object] | None = None,
        verbose: bool = False,
        class_weight: ClassWeight = None,
    ) -> None:
        super().__init__(
            max_length,
            min_support,
            selector,
            text_columns,
            random_state,
            preset=preset,
            backbone=backbone,
            atoms=atoms,
            connectives=connectives,
            rule_set=rule_set,
            soft_prior=soft_prior,
            max_rules=max_rules,
            monotone=monotone,
            special_values=special_values,
            word_groups=word_groups,
            generator=generator,
            settings=settings,
            verbose=verbose,
        )
        self.class_weight = class_weight

    def predict_proba(self, X: TableLike, *, top: int = 1) -> np.ndarray:
        """Each row's class probabilities, `[rows, classes]`: its rule's smoothed counts.

        With `top` above 1, the weighted mean over that many of the generator's rules.
        """
        return self._stated(X, top)

    def with_threshold(self, threshold: float) -> Self:
        """A new model that predicts `classes_[1]`, of two classes, above this probability.

        Its rules argue for that decision. A book keeps its rules; `condense` finds new ones.
        """
        return self._revised(revising.with_threshold(predictor_of(self).fitted, threshold))

    @property
    def reversed_(self) -> pd.DataFrame:
        """How a book or a list changes the backbone's decisions on the training rows.

        For each `decision`: the `backbone_rows` that get it, how many of those are `reversed`, and how many
        others are `added`.
        """
        if predictor_of(self).book is None:
            raise AttributeError(
                "Only a book or a list has reversed_. Use `evaluate` for `fidelity`."
            )
        return reversed_frame(self._predictor)

    def backbone_proba(self, X: TableLike) -> np.ndarray:
        """The network's own class probabilities, for audits. No prediction uses them directly."""
        beliefs = self._beliefs(X).astype(np.float64)
        return beliefs / beliefs.sum(axis=1, keepdims=True)
