"""A model's rules for some rows, chosen once and shared by every view of them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd

from jaxlogic.atoms.atom import Atom
from jaxlogic.backbones.external import ExternalBackbone
from jaxlogic.data.design import Design
from jaxlogic.data.summaries import Summary
from jaxlogic.data.table import Table
from jaxlogic.data.unfamiliar import unfamiliar_cells
from jaxlogic.errors import InputError
from jaxlogic.explain import details as detail
from jaxlogic.explain.cited_words import TextReader, citable_words
from jaxlogic.explain.counted import FAR_FROM_BELIEF, CountedRule
from jaxlogic.explain.explanations import Explanations, flat_frame
from jaxlogic.explain.given_rows import ALPHA, GivenRows
from jaxlogic.explain.metrics import Metrics, mean_outcomes
from jaxlogic.explain.mixture import mix
from jaxlogic.explain.outcomes import Classes, Outcomes, outcomes_of
from jaxlogic.explain.reasons import Advice
from jaxlogic.explain.weakness import misses_its_row
from jaxlogic.functional.ties import decide
from jaxlogic.inference.fitted import Fitted
from jaxlogic.inference.held_out import mean, mean_where
from jaxlogic.inference.predictor import Choices, Predictor


def _marked_for_rows(
    records: list[CountedRule], given: np.ndarray, marks: Mapping[str, np.ndarray]
) -> tuple[list[CountedRule], np.ndarray]:
    """Gives the rows that have marks of their own a copy of their rule's record, which lists them too."""
    has_marks = np.column_stack([given, *marks.values()])
    rows = np.flatnonzero(has_marks[:, 1:].any(axis=1))
    if not len(rows):
        return records, given
    kinds, places = np.unique(has_marks[rows], axis=0, return_inverse=True)
    marked = [
        replace(records[at], weak=(*records[at].weak, *compress(marks, own)))
        for at, *own in kinds.tolist()
    ]
    given = given.copy()
    given[rows] = len(records) + places.ravel()
    return records + marked, given


@dataclass(frozen=True)
class Predictions:
    """Rows under a model. Each figure is computed when it is first asked for.

    Attributes:
        predictor: The model.
        table: The rows.
        targets: Their class indices or numbers, if they are labelled.
        design: Their weights and groups.
        wants_beliefs: Whether the backbone is run even where the selector does not need it.
    """

    predictor: Predictor
    table: Table
    targets: np.ndarray | None = None
    design: Design = field(default_factory=Design)
    wants_beliefs: bool = True

    @property
    def fitted(self) -> Fitted:
        """The model's data."""
        return self.predictor.fitted

    @property
    def outcomes(self) -> Outcomes:
        """What the model's rules predict."""
        return outcomes_of(self.predictor)

    @property
    def classes(self) -> list[object] | None:
        """The labels; None in regression."""
        return list(self.fitted.target.classes) or None

    @cached_property
    def choices(self) -> Choices:
        """Each row's rule."""
        with_beliefs = self.wants_beliefs or self.fitted.selector.weighs_costs
        return self.predictor.choose_for(self.table, with_beliefs)

    @cached_property
    def truth(self) -> np.ndarray:
        """The rows' packed truths, as they are given: no ban or negation applies to them."""
        truth = (
            self.fitted.pool.evaluate(self.table)
            if self.fitted.steering.bans or self.fitted.pool.negations
            else self.choices.truth
        )
        return self.fitted.selector.countable(self.fitted, truth)

    @cached_property
    def records(self) -> list[CountedRule]:
        """The distinct rules, with their training records."""
        return self.outcomes.count(self.choices.rules)

    @cached_property
    def used(self) -> np.ndarray:
        """The rows that get each distinct rule."""
        return np.bincount(self.choices.given, minlength=len(self.choices.rules))

    @cached_property
    def stated(self) -> np.ndarray:
        """Each row's class probabilities, or its predicted value as `[rows, 1]`."""
        return self.outcomes.stated(self.choices.rules)[self.choices.given]

    @cached_property
    def predicted(self) -> np.ndarray:
        """Each row's prediction, on the scale of `targets`."""
        outcomes = self.outcomes
        return outcomes.decide(self.stated) if isinstance(outcomes, Classes) else self.stated[:, 0]

    @cached_property
    def own_beliefs(self) -> np.ndarray:
        """The backbone's probabilities, or its prediction as `[rows, 1]` in the user's units.

        Those of the user's own model are exactly as it gives them, before any calibration or ban.
        """
        backbone, target = self.fitted.backbone, self.fitted.target
        beliefs = self.choices.beliefs
        if isinstance(backbone, ExternalBackbone):
            beliefs = backbone.beliefs(self.table.frame)
        return beliefs.astype(np.float64) if target.classes else target.in_units(beliefs)

    @cached_property
    def own_decisions(self) -> np.ndarray:
        """The class that the backbone decides for. The user's own model is asked for that."""
        if isinstance(backbone := self.fitted.backbone, ExternalBackbone):
            return backbone.decisions(self.table.frame)
        return decide(self.choices.beliefs, self.fitted.class_weights)

    def _fidelity(self, weights: np.ndarray | None) -> Metrics:
        """How closely the rules follow the backbone."""
        gaps = np.abs(self.stated - self.own_beliefs).max(axis=1)
        shares = {"fidelity": self.predicted == self.own_decisions} if self.classes else {}
        return {name: mean(own, weights) for name, own in (shares | {"fidelity_gap": gaps}).items()}

    @cached_property
    def is_far(self) -> np.ndarray:
        """Marks the rows whose rule is far from what is believed of them."""
        return misses_its_row(self.predictor, self.choices)

    @cached_property
    def unfamiliar(self) -> dict[str, np.ndarray]:
        """The marks for new categories and first gaps, each with a mask of its rows."""
        return unfamiliar_cells(self.fitted.read_columns, self.table)

    @property
    def is_weak(self) -> np.ndarray:
        """Marks the rows whose explanation is marked WEAK, for any reason."""
        by_rule = np.array([bool(r.weak) for r in self.records], bool)[self.choices.given]
        return np.logical_or.reduce([by_rule, self.is_far, *self.unfamiliar.values()])

    @cached_property
    def given_rows(self) -> GivenRows:
        """What happened to the rows that were given each rule. It needs the targets."""
        assert self.targets is not None
        return GivenRows(
            self.outcomes, self.choices.rules, self.choices.given, self.targets, self.design
        )

    @cached_property
    def under(self) -> Summary:
        """Each rule's record on the rows that satisfy it. It needs the targets."""
        assert self.targets is not None
        return self.outcomes.summary_under(
            self.choices.rules, self.truth, self.targets, self.design
        )

    @cached_property
    def metrics(self) -> Metrics:
        """The metrics of docs/records.md; nothing without targets."""
        if self.targets is None:
            return {}
        rules, given, hidden = self.choices.rules, self.choices.given, self.fitted.hidden
        lengths = self.fitted.pool.sizes[self.fitted.pool.plain(rules)].sum(axis=1)[given]
        sufficiency = self.predictor.sufficiency(rules)[given]
        supports = self.predictor.counter.counts(rules).sum(axis=1)[given]
        weights = self.design.relative
        return {
            "rows": len(given),
            **self.outcomes.scores(self.choices, self.truth, self.targets, weights),
            **self._fidelity(weights),
            "sufficiency": mean_where(sufficiency, ~np.isnan(sufficiency), weights),
            "sufficiency_skipped": mean(np.isnan(sufficiency), weights),
            "mean_length": mean(lengths, weights),
            "median_support": float(np.median(supports)),
            "distinct_rules": len(rules),
            "empty_rule_share": mean(lengths == 0, weights),
            **({"hidden": hidden} if hidden else {}),
        }

    def _quality_by_rule(self) -> dict[str, np.ndarray]:
        means = self.given_rows.means
        if self.classes:
            return {"accuracy": means(self.predicted == self.targets)}
        errors = np.square(self.predicted - self.targets)
        return {"observed_spread": self.under.spread, "rmse": np.sqrt(means(errors))}

    @cached_property
    def usage(self) -> pd.DataFrame:
        """A line for each of `records`, with its use and any record on the labelled rows."""
        usage = flat_frame([record.to_record() for record in self.records])
        usage.insert(0, "rule", usage.pop("rule") if len(usage) else [])
        usage.insert(1, "used", self.used)
        if "rule_id" in usage:
            usage.insert(0, "rule_id", usage.pop("rule_id"))
        if self.targets is None:
            return usage
        return usage.assign(
            under=self.under.rows,
            observed=self.under.mean,
            **self._quality_by_rule(),
            **self.given_rows.table(),
            fails=self.given_rows.p_values < ALPHA,
        )

    @property
    def rules_in_use(self) -> pd.DataFrame:
        """`usage`, with the most used rule first."""
        return self.usage.sort_values("used", ascending=False, kind="stable", ignore_index=True)

    def with_whole_book(self) -> "Predictions":
        """These predictions, with every rule of the book listed in order, including unused ones."""
        if (book := self.predictor.book) is None:
            return self
        given = book.places(self.choices.rules)[self.choices.given]
        whole = Predictions(self.predictor, self.table, self.targets, self.design)
        vars(whole)["choices"] = self.choices._replace(rules=book.rules, given=given)
        return whole

    def take(self, rows: np.ndarray | slice) -> "Predictions":
        """The predictions of some of the rows, which keep any rules that are chosen already."""
        targets = None if self.targets is None else self.targets[rows]
        part = Predictions(self.predictor, self.table.take(rows), targets, self.design.take(rows))
        if "choices" in vars(self):
            vars(part)["choices"] = self.choices.take(rows)
        return part

    def explain(
        self,
        details: bool | Iterable[str] = False,
        top: int = 1,
        first_row: int = 0,
        advice: Advice | None = None,
    ) -> Explanations:
        """Each row's explanation, numbered from `first_row`."""
        wanted = detail.wanted(details)
        if top == 1:
            records, given = self.records, self.choices.given
            extras = detail.find(
                wanted, self.outcomes, self.table, self.choices, records, advice or Advice()
            )
            records, given = _marked_for_rows(records, given, {FAR_FROM_BELIEF: self.is_far})
        elif wanted:
            raise InputError("Details describe a single rule. Pass details or top, not both.")
        else:
            records, given, extras = mix(self.outcomes, self.table, top).explained(self.outcomes)
        records, given = _marked_for_rows(records, given, self.unfamiliar)
        texts = {name: self.table.columns[name].values for name in self.fitted.pool.schema.texts}
        is_checked = self.predictor.word_check is not None
        return Explanations(
            records,
            given,
            first_row + np.arange(len(given)),
            texts,
            extras,
            self.table.frame.index,
            reader=TextReader.of(self.fitted),
            citable=citable_words(self.fitted, self.choices.truth) if is_checked else None,
            beliefs=self.own_beliefs,
        )

    def atom_shares(self, rows: np.ndarray | slice = slice(None)) -> dict[Atom, float]:
        """The share of these rows whose rule has each atom, the most used first."""
        given = self.choices.given[rows]
        counts: Counter[Atom] = Counter()
        for at, used in zip(*np.unique(given, return_counts=True), strict=True):
            counts.update(dict.fromkeys(self.records[at].atoms, int(used)))
        return {atom: count / len(given) for atom, count in counts.most_common()}

    def _mix(self, name: str, values: np.ndarray, weights: np.ndarray | None) -> dict[str, float]:
        means = mean_outcomes(values, self.fitted.target.outputs, weights).tolist()
        return {f"{name}_{key}": m for key, m in zip(self.classes or ["mean"], means, strict=True)}

    def summary(self, rows: np.ndarray) -> dict[str, float]:
        """Summarises some rows: their number, accuracy or RMSE, and predicted and actual outcomes."""
        predicted, weights = self.predicted[rows], self.design.take(rows).relative
        mixes = self._mix("predicted", predicted, weights)
        if self.targets is None:
            return {"rows": len(rows), **mixes}
        actual = self.targets[rows]
        if self.classes is None:
            squared_error = np.average(np.square(predicted - actual), weights=weights)
            quality = {"rmse": float(np.sqrt(squared_error))}
        else:
            quality = {"accuracy": float(np.average(predicted == actual, weights=weights))}
        return {"rows": len(rows), **quality, **mixes, **self._mix("actual", actual, weights)}
