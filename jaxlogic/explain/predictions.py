"""A model's rules for some rows, chosen once and shared by every view of them."""

import math
import numbers
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd
from scipy.special import softmax

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import Atom
from jaxlogic.backbones.external import ExternalBackbone
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.backbones.trained import AppliedBackbone
from jaxlogic.data.design import Design, Summary, summarise_each
from jaxlogic.data.frames import ColumnLike, InMemory
from jaxlogic.data.schema import unfamiliar_cells
from jaxlogic.data.table import Table
from jaxlogic.data.targets import as_targets
from jaxlogic.data.training_set import named_groups
from jaxlogic.errors import InputError, warn_all
from jaxlogic.explain.cited_words import TextReader, citable_words
from jaxlogic.explain.counted import FAR_FROM_BELIEF, CountedRule
from jaxlogic.explain.details import find_details, wanted_details
from jaxlogic.explain.explanations import Explanations, flat_frame
from jaxlogic.explain.given_rows import ALPHA, GivenRows
from jaxlogic.explain.metrics import Metrics, confidence_figures, mean, prediction_scores
from jaxlogic.explain.reasons import Advice
from jaxlogic.explain.records import by_label, misses_its_row, records_of
from jaxlogic.explain.uncited import uncited_frame
from jaxlogic.rules.fitted import Choices, Fitted
from jaxlogic.rules.scorecard import PointScale
from jaxlogic.rules.selectors import GeneratorSelector
from jaxlogic.runtime import concatenate, take

_MOST_MIXED_RULES = 64


def mix(fitted: Fitted, table: Table, top: int) -> tuple[np.ndarray, ...]:
    """Weighs each row's `top` rules by `p(a|x) exp(-cost)`. Proposals that prune to one rule add up.

    Returns:
        The distinct rules; `[rows, top]` positions among them, the weightiest first; their weights; and each
        row's weighted prediction.
    """
    if not isinstance(top, numbers.Integral) or not 1 <= top <= _MOST_MIXED_RULES:
        raise InputError(f"top must be a whole number from 1 to {_MOST_MIXED_RULES}, not {top!r}.")
    if not isinstance(selector := fitted.selector, GeneratorSelector):
        raise InputError(
            "top needs the generator's probabilities. Fit with selector='generator', and no max_rules."
        )
    rules, scores = concatenate([selector.alternatives(rows, top) for rows in fitted.encode(table)])
    rules, given = fitted.distinct(rules.reshape(-1, rules.shape[-1]))
    given = given.reshape(scores.shape)
    same = given[:, :, None] == given[:, None, :]
    shares = softmax(scores.astype(np.float64), axis=1) if len(scores) else scores
    pooled = np.where(
        np.tril(same, -1).any(axis=2), 0, np.where(same, shares[:, None, :], 0).sum(axis=2)
    )
    order = np.argsort(-pooled, axis=1, kind="stable")[:, :top]
    given, weights = (np.take_along_axis(values, order, axis=1) for values in (given, pooled))
    weights /= weights.sum(axis=1, keepdims=True)
    return rules, given, weights, (fitted.stated(rules)[given] * weights[..., None]).sum(axis=1)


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
        fitted: The model.
        table: The rows.
        design: Their weights and groups.
        targets: Their class indices or numbers, if they are labelled.
    """

    fitted: Fitted
    table: Table
    design: Design
    targets: np.ndarray | None = None

    @property
    def classes(self) -> list[object] | None:
        """The labels; None in regression."""
        return list(self.fitted.target.classes) or None

    @cached_property
    def choices(self) -> Choices:
        """Each row's rule."""
        return self.fitted.choose(
            self._encoded if self._has_own_model else self.fitted.encode(self.table)
        )

    @property
    def _has_own_model(self) -> bool:
        return isinstance(self.fitted.backbone, ExternalBackbone | AppliedBackbone)

    @cached_property
    def _encoded(self) -> list[EncodedRows]:
        """The rows after the user's own model has read them, which may take long enough to keep them."""
        return list(self.fitted.encode(self.table))

    @cached_property
    def atom_bits(self) -> np.ndarray:
        """The rows' `[atoms, words]` truths, as they are given: no ban or negation applies to them."""
        pool = self.fitted.pool
        truth = (
            pool.evaluate(self.table)
            if self.fitted.steering.bans or pool.negations
            else self.choices.truth
        )
        return self.fitted.countable(bits.in_order(truth))

    @cached_property
    def records(self) -> list[CountedRule]:
        """The distinct rules, with their training records."""
        return records_of(self.fitted, self.choices.rules)

    @cached_property
    def used(self) -> np.ndarray:
        """The rows that get each distinct rule."""
        return np.bincount(self.choices.given, minlength=len(self.choices.rules))

    @cached_property
    def _figures(self) -> np.ndarray:
        return self.fitted.figures(self.choices.rules)[self.choices.given]

    @cached_property
    def stated(self) -> np.ndarray:
        """Each row's class probabilities, or its predicted value as `[rows, 1]`."""
        return self.fitted.target.in_units(self._figures)

    @cached_property
    def predicted(self) -> np.ndarray:
        """Each row's prediction, on the scale of `targets`."""
        return self.fitted.decide(self.stated) if self.classes else self.stated[:, 0]

    @cached_property
    def own_beliefs(self) -> np.ndarray:
        """The backbone's probabilities, or its prediction as `[rows, 1]` in the user's units.

        Those of the user's own model are exactly as it gives them, before any calibration or ban.
        """
        backbone, beliefs = self.fitted.backbone, self.choices.beliefs
        if self._has_own_model and self.fitted.steering.bans:
            _, beliefs = backbone.run(backbone.read(self.table, self.choices.truth))
        elif self._has_own_model:
            _, beliefs = backbone.run((np.concatenate([rows.z for rows in self._encoded]),))
        return self.fitted.target.in_units(beliefs)

    @cached_property
    def own_decisions(self) -> np.ndarray:
        """The class that the backbone decides for. The user's own model is asked for that."""
        if isinstance(backbone := self.fitted.backbone, ExternalBackbone):
            return backbone.decisions(self.table)
        if self._has_own_model:
            return self.fitted.decide(self.own_beliefs)
        return self.fitted.decide(self.choices.beliefs)

    def _summaries(self, values: np.ndarray) -> Summary:
        """For each rule, the rows that satisfy it: the share of its class in `values`, or their mean."""
        rules = self.choices.rules
        classes = self.fitted.decide(self.fitted.figures(rules)) if self.classes else None
        return summarise_each(
            (bits.covered(self.atom_bits, rule) for rule in rules), values, self.design, classes
        )

    @cached_property
    def under(self) -> Summary:
        """Each rule's record on the rows that satisfy it. It needs the targets."""
        assert self.targets is not None
        return self._summaries(self.targets)

    @cached_property
    def is_far(self) -> np.ndarray:
        """Marks the rows whose rule is far from what is believed of them."""
        return misses_its_row(self.fitted, self.choices, self._figures)

    @cached_property
    def unfamiliar(self) -> dict[str, np.ndarray]:
        """The marks for new categories, first gaps and outlying numbers, each with a mask of its rows."""
        return unfamiliar_cells(self.fitted.read_columns, self.table)

    @property
    def is_unfamiliar(self) -> np.ndarray:
        """Marks the rows that have any of those marks."""
        return np.logical_or.reduce([np.zeros(len(self.table), bool), *self.unfamiliar.values()])

    @property
    def is_referred(self) -> np.ndarray:
        """Marks the rows that a model with a referral leaves to a person."""
        return self.fitted.is_referred(self.stated) | self.is_unfamiliar

    @property
    def is_weak(self) -> np.ndarray:
        """Marks the rows whose explanation is marked WEAK, for any reason."""
        by_rule = np.array([bool(r.weak) for r in self.records], bool)[self.choices.given]
        return by_rule | self.is_far | self.is_unfamiliar

    @cached_property
    def given_rows(self) -> GivenRows:
        """What happened to the rows that were given each rule. It needs the targets."""
        assert self.targets is not None
        return GivenRows(
            self.fitted, self.choices.rules, self.choices.given, self.targets, self.design
        )

    @cached_property
    def uncited(self) -> pd.DataFrame | None:
        """The `uncited_frame` of these rows; None if all that decides is printed."""
        return (
            None
            if self.fitted.is_printed
            else uncited_frame(self.fitted, self.table, self.choices, self.records)
        )

    @cached_property
    def metrics(self) -> Metrics:
        """The metrics of docs/records.md; nothing without targets."""
        fitted, targets, weights, (rules, given, beliefs, _) = (
            self.fitted,
            self.targets,
            self.design.relative,
            self.choices,
        )
        if targets is None:
            return {}
        scores = {
            "rows": len(given),
            **prediction_scores(fitted.target, self.stated, targets, weights),
        }
        backbone = prediction_scores(
            fitted.target, fitted.target.in_units(beliefs), targets, weights
        )
        scores |= {f"backbone_{name}": value for name, value in backbone.items()}
        if self.classes:
            stated = self.stated[np.arange(len(given)), self.predicted]
            scores["agreement"] = mean(self._summaries(self.predicted).mean[given], weights)
            scores |= confidence_figures(
                stated, self.predicted == targets, take(self.under, given), self.design
            )
            scores["fidelity"] = mean(self.predicted == self.own_decisions, weights)
            if fitted.referral:
                scores["automated"] = mean(~self.is_referred, weights)
                scores["automated_precision"] = mean(
                    self.predicted == targets, weights, ~self.is_referred
                )
        else:
            variance = mean(np.square(np.nan_to_num(fitted.summary(rules).spread))[given], weights)
            scores["spread_ratio"] = scores["rmse"] / math.sqrt(variance) if variance else None
        lengths, sufficiency = (
            fitted.pool.sizes[fitted.pool.plain(rules)].sum(axis=1)[given],
            fitted.sufficiency(rules)[given],
        )
        return scores | {
            "fidelity_gap": mean(np.abs(self.stated - self.own_beliefs).max(axis=1), weights),
            "sufficiency": mean(sufficiency, weights, ~np.isnan(sufficiency)),
            "sufficiency_skipped": mean(np.isnan(sufficiency), weights),
            "mean_length": mean(lengths, weights),
            "median_support": float(np.median(fitted.records.counts(rules).sum(axis=1)[given])),
            "distinct_rules": len(rules),
            "empty_rule_share": mean(lengths == 0, weights),
            **({"hidden": fitted.hidden} if fitted.hidden else {}),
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
        if (book := self.fitted.book) is None:
            return self
        given = book.places(self.choices.rules)[self.choices.given]
        whole = replace(self)
        vars(whole)["choices"] = self.choices._replace(rules=book.rules, given=given)
        return whole

    def take(self, rows: np.ndarray | slice) -> "Predictions":
        """The predictions of some of the rows, which keep any rules that are chosen already."""
        targets = None if self.targets is None else self.targets[rows]
        part = Predictions(self.fitted, self.table.take(rows), self.design.take(rows), targets)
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
        fitted, wanted, extras = (
            self.fitted,
            wanted_details(self.fitted, details),
            dict[str, Sequence[object]](),
        )
        if top == 1:
            records, given, marks = self.records, self.choices.given, {FAR_FROM_BELIEF: self.is_far}
            extras = find_details(
                wanted, fitted, self.table, self.choices, records, advice or Advice()
            )
        elif wanted:
            raise InputError("Details describe a single rule. Pass details or top, not both.")
        else:
            rules, mixed, weights, stated = mix(fitted, self.table, top)
            records, given, marks = records_of(fitted, rules), mixed[:, 0], {}
            extras["mixture"] = [
                [(weight, records[at]) for at, weight in zip(*own, strict=True) if weight > 0]
                for own in zip(mixed.tolist(), weights.tolist(), strict=True)
            ]
            extras["prediction"] = fitted.predictions(stated).tolist()
            if self.classes:
                extras["probabilities"] = by_label(fitted.target, stated)
        records, given = _marked_for_rows(records, given, marks | self.unfamiliar)
        texts = {name: self.table.columns[name].values for name in fitted.pool.schema.texts}
        citable = citable_words(fitted, self.choices.truth) if fitted.word_check else None
        figures = {"belief": self.own_beliefs}
        if card := fitted.scorecard:
            points = card.total(self.choices.truth)
            figures |= {"points": points, "score": PointScale(fitted.target).scores(points)}
        if fitted.referral:  # A mixture is not what was certified.
            figures["referred"] = (self.is_referred | (top != 1))[:, None]
        rows = first_row + np.arange(len(given)), self.table.frame.index, figures
        return Explanations(records, TextReader.of(fitted), given, *rows, texts, extras, citable)

    def atom_shares(self, rows: np.ndarray | slice = slice(None)) -> dict[Atom, float]:
        """The share of these rows whose rule has each atom, the most used first."""
        given = self.choices.given[rows]
        counts: Counter[Atom] = Counter()
        for at, used in zip(*np.unique(given, return_counts=True), strict=True):
            counts.update(dict.fromkeys(self.records[at].atoms, int(used)))
        return {atom: count / len(given) for atom, count in counts.most_common()}

    def summary(self, rows: np.ndarray) -> dict[str, float]:
        """Summarises some rows: their number, accuracy or RMSE, and predicted and actual outcomes."""
        predicted, weights = self.predicted[rows], self.design.take(rows).relative

        def mixes(name: str, values: np.ndarray) -> dict[str, float]:
            means = self.fitted.target.mean_outcome(values, weights).tolist()
            return {
                f"{name}_{key}": m for key, m in zip(self.classes or ["mean"], means, strict=True)
            }

        if self.targets is None:
            return {"rows": len(rows), **mixes("predicted", predicted)}
        actual = self.targets[rows]
        if self.classes:
            quality = {"accuracy": float(np.average(predicted == actual, weights=weights))}
        else:
            quality = {
                "rmse": math.sqrt(np.average(np.square(predicted - actual), weights=weights))
            }
        return {
            "rows": len(rows),
            **quality,
            **mixes("predicted", predicted),
            **mixes("actual", actual),
        }


def labelled_predictions(
    fitted: Fitted,
    table: Table,
    y: ColumnLike | None,
    sample_weight: ColumnLike | None,
    groups: ColumnLike | None,
    owner: str | None,
) -> Predictions:
    """Rows with what the user knows of them, and without those of weight zero.

    `owner` is what needs the targets, for error messages; None if there are none.
    """
    count, trained, targets = len(table), fitted.census, None
    design = Design.of(count, sample_weight, groups)
    table = table if design.kept_rows is None else table.take(design.kept_rows)
    design = named_groups(InMemory(table.frame), fitted.pool.schema, design)
    if owner is not None:
        targets = fitted.target.read(as_targets(y, count, owner, design.kept_rows))
        design = design.measured_on(targets)
        warn_all(missing_weight_notes(fitted, design))
    if trained.has_own_groups:
        # A few new groups may look alike by chance, and unnamed ones are taken to be like the old.
        measured = design.correlation if len(design.group_sizes) > 1 else 0
        design = replace(
            design,
            correlation=max(measured, trained.correlation),
            assumed_size=min(trained.typical_size, len(table)) if design.groups is None else 1.0,
        )
    return Predictions(fitted, table, design, targets)


def missing_weight_notes(fitted: Fitted, design: Design) -> Iterator[str]:
    """Yields a warning if the training rows had weights, and some new labelled rows have none.

    That is right after downsampling, where new rows do count alike. Rates without their exposures are
    refused.
    """
    if fitted.census.is_weighted and design.weights is None:
        if fitted.census.names.is_rate:
            raise InputError(
                "The model predicts a rate, so labelled rows need their exposures. Pass the events as y "
                "with `exposure`, or the rates with `sample_weight`."
            )
        yield (
            "The model's records are weighted, but these rows have no weights, so they all count alike. "
            "Pass theirs as sample_weight (--weight or --exposure)."
        )


def missing_group_notes(fitted: Fitted, design: Design) -> Iterator[str]:
    """Likewise for groups, where intervals or tests are made on the new rows."""
    if fitted.census.has_own_groups and design.groups is None:
        yield (
            "The model's rows came in groups, but these have none, so it is unknown which belong together. "
            "Pass theirs as groups (--groups)."
        )
