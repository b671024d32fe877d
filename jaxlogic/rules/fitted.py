"""A fitted model, and the way of a row through it.

`evaluate_atoms` gives a table's truths, `believe` runs the backbone, `choose` gives each row its rule,
and `stated` turns a rule's record into the prediction.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array

from jaxlogic.atoms import bits
from jaxlogic.atoms.parsing import select
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.backbones.building import Backbone
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.config.settings import Settings
from jaxlogic.data.design import Census, Summary
from jaxlogic.data.table import Column, Table
from jaxlogic.data.targets import Target
from jaxlogic.errors import InputError, warn_all
from jaxlogic.functional.priors import pseudo_counts, stated
from jaxlogic.functional.ties import decide
from jaxlogic.nn.estimator import Estimate, EstimatorConfig
from jaxlogic.nn.generator import GeneratorConfig
from jaxlogic.nn.weights import Weights, assemble
from jaxlogic.rules.beliefs import BeliefMap
from jaxlogic.rules.costs import SelectionContext, make_context, usable_atoms
from jaxlogic.rules.counter import RuleCounter, distinct_rules
from jaxlogic.rules.digest import Digest, StoredRecords
from jaxlogic.rules.index import RowIndex, sample_count_table
from jaxlogic.rules.parts import (
    Balance,
    Book,
    Epoch,
    Provenance,
    Referral,
    Tuning,
    UserCode,
    rule_key,
)
from jaxlogic.rules.relevance import Associations, Relevance, find_associations
from jaxlogic.rules.scorecard import Scorecard
from jaxlogic.rules.selectors import GeneratorShape, Selector, selector_of
from jaxlogic.rules.steering import Steering
from jaxlogic.rules.word_check import WordCheck
from jaxlogic.runtime import block_rows, concatenate, make_mesh, map_rows

CHUNK_ROWS = 16_384
_MOST_SPREAD_VALUES = 1 << 20
# Beliefs that are closer together than this are all alike: the backbone has found nothing.
_LEAST_DISTANCE = 1e-3
# A factor lifts no class above this share of the class that the rule decides for.
_MOST_OF_WINNER = 0.999


class Choices(NamedTuple):
    """The rules that some rows get.

    Attributes:
        rules: `[rules, length]`, the distinct rules.
        given: For each row, the index of its rule in `rules`.
        beliefs: Each row's belief.
        truth: Each row's packed truths after any ban. Atoms that rely on a negated word are false,
            unless the selector ignores negations.
    """

    rules: np.ndarray
    given: np.ndarray
    beliefs: np.ndarray
    truth: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Choices":
        """The choices of some of the rows."""
        kept, given = np.unique(self.given[rows], return_inverse=True)
        return Choices(self.rules[kept], given, self.beliefs[rows], self.truth[rows])


def estimate_block(config: EstimatorConfig, weights: Weights, rules: Array) -> Estimate:
    """The consequent estimator's guesses at `[rules, length]` rules."""
    estimator = assemble(config, weights)
    return jax.vmap(estimator)(estimator.embed()[rules])


def with_reach_atoms(atom_bits: np.ndarray, rules: np.ndarray) -> np.ndarray:
    """`[atoms, words]` truths, followed by those of the reach atom of each rule of a list.

    A list's rule is counted on the rows that reach it, which are those that satisfy no earlier rule. For
    counting, "the row reaches this rule" is one more atom of the rule, its *reach atom*. Those are
    numbered from the pool's width on, so the counter treats a list's rules like any others.
    """
    reach = np.zeros((bits.bucket(len(rules), 64), atom_bits.shape[1]), atom_bits.dtype)
    left = atom_bits[0]
    for line, rule in zip(reach, rules, strict=False):
        line[:] = left
        left = left & ~np.bitwise_and.reduce(atom_bits[rule[rule < len(atom_bits)]])
    return np.vstack([atom_bits, reach])


@dataclass(frozen=True, kw_only=True)
class Fitted:
    """A fitted model. The fields are plain data, which `jaxlogic.io` saves.

    All else is derived from them on first use. Threads may share one model.

    Attributes:
        settings: What it was fitted with.
        target: What it predicts.
        pool: The atoms, and the columns that they read.
        backbone: What reads the input, as it was trained.
        belief_map: What calibrates the backbone's beliefs. Those in `rows` are calibrated already.
        rows: The training rows; None if a book or a list was saved without them.
        relevance: How much each atom matters to the backbone.
        tuning: The numbers that the fit chose.
        code: The user's code that it needs in order to run.
        generator: The generator's weights, if it has one.
        estimator: The consequent estimator's weights, if one was fitted.
        whole_book: The rules of a book or a list, with any that steering has taken out.
        scorecard: What picks among a book's rules, unless the backbone does.
        steering: What was changed after training.
        unseen: Validation rows as the backbone read them before it had learned from them. Monitoring
            compares new rows with these.
        history: The figures of each epoch of each stage.
        provenance: The source, if the model was trained on the command line.
        balance: None if the model is not calibrated, or a ban has outdated its beliefs.
        digest: What a loaded book or list knows of its training rows, until it is changed.
        referral: Where it may decide by itself, if that has been certified since its last change.
    """

    settings: Settings
    target: Target
    pool: AtomPool
    backbone: Backbone
    belief_map: BeliefMap
    rows: RowIndex | None
    relevance: Relevance
    tuning: Tuning
    code: UserCode
    generator: Weights = field(default_factory=dict)
    estimator: Weights = field(default_factory=dict)
    whole_book: Book | None = None
    scorecard: Scorecard | None = None
    steering: Steering = field(default_factory=Steering)
    unseen: EncodedRows | None = None
    history: tuple[Epoch, ...] = ()
    provenance: Provenance | None = None
    balance: Balance | None = None
    digest: Digest | None = None
    referral: Referral | None = None

    @property
    def index(self) -> RowIndex:
        """The training rows. Raises if the model lacks them."""
        if self.rows is None:
            raise InputError(
                f"This needs the training rows, and the {self.form} was saved without them. Give them again "
                "with model.with_rows(X, y), or on the command line with --training FILE."
            )
        return self.rows

    def for_revising(self) -> Self:
        """The model that takes all its figures from its rows, as it must before any change."""
        return (replace(self, rows=self.index, digest=None) if self.digest else self).uncertified()

    def uncertified(self) -> Self:
        """The model without its referral, whose promise would not outlast a change."""
        if self.referral is None:
            return self
        warn_all(
            ["The change ends the promise of with_referral. Call that again on the new model."]
        )
        return replace(self, referral=None)

    def tuned(self, **changes: Any) -> Self:
        """The model with some of its `Tuning` changed."""
        return replace(self, tuning=replace(self.tuning, **changes))

    def as_rate(self, is_rate: bool) -> Self:
        """The model whose target is, or is not, spoken of as events for each unit of its rows' weight."""
        design = replace(self.index.design, names=self.census.names._replace(is_rate=is_rate))
        return replace(self, rows=replace(self.index, design=design))

    # From a table to each row's rule.

    def evaluate_atoms(self, table: Table, checks_words: bool = True) -> tuple[Table, np.ndarray]:
        """The rows after any ban, and the packed truths of the atoms that their rules may cite."""
        table = self.steering.clean(table, self.pool.schema)
        # Where paper decides, a condition counts if it is true as printed, even of a negated word.
        truth = self.pool.evaluate(table, citable=not self.is_printed)
        return table, self.word_check(table, truth) if checks_words and self.word_check else truth

    def believe(self, table: Table, truth: np.ndarray) -> EncodedRows:
        """Runs the backbone on rows from `evaluate_atoms`, and calibrates its beliefs."""
        if not self.backbone.reads_truth_alone:
            self.pool.schema.check_has_inputs(table)
        z, beliefs = self.steered_backbone.run(self.steered_backbone.read(table, truth))
        return EncodedRows(truth, z, self.steered_belief_map(beliefs, self.target))

    def encode(
        self, table: Table, with_beliefs: bool = True, checks_words: bool = True
    ) -> Iterator[EncodedRows]:
        """`evaluate_atoms` and `believe`, chunk by chunk."""
        step = min(CHUNK_ROWS, 8 * bits.chunk_rows(self.pool.width))
        for start in range(0, max(len(table), 1), step):
            chunk, truth = self.evaluate_atoms(table.take(slice(start, start + step)), checks_words)
            yield self.believe(chunk, truth) if with_beliefs else EncodedRows.of(truth)

    def beliefs(self, table: Table) -> np.ndarray:
        """The calibrated belief of each row."""
        return np.concatenate([rows.beliefs for rows in self.encode(table, checks_words=False)])

    def stored_rows(self, slots: np.ndarray) -> EncodedRows:
        """The training rows in these slots, as the selector would be given them, but without their `z`."""
        return self.steered_index.rows(slots, citable=not self.is_printed)

    def encode_stored(self, slots: np.ndarray) -> Iterator[EncodedRows]:
        """Runs a backbone that `reads_truth_alone` on the training rows in these slots."""
        for some in np.array_split(slots, 1 + len(slots) // CHUNK_ROWS):
            yield self.believe(Table.empty(), self.index.rows(some).truth)

    def choose(self, chunks: Iterable[EncodedRows]) -> Choices:
        """Picks each row's rule."""
        parts = [(self.selector.run(rows)[0], rows.beliefs, rows.truth) for rows in chunks]
        chosen, beliefs, truth = parts[0] if len(parts) == 1 else concatenate(parts)
        return Choices(*self.distinct(chosen), beliefs, truth)

    def distinct(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distinct rules as they are shown, and each chosen rule's position among them."""
        return self.counter.distinct_lean(chosen) if self.makes_lean else distinct_rules(chosen)

    # From a rule to what it states.

    def figures(self, rules: np.ndarray) -> np.ndarray:
        """Each rule's class probabilities, or its standardised prediction as `[rules, 1]`, in float64."""
        record = self.estimate(rules) if self.is_estimated else self.records.outcomes(rules)
        return self.smooth_and_scale(*record, self.tuning.beta)

    def smooth_and_scale(self, outcome: Any, rows: Any, beta: Any) -> Any:
        """The figure that is stated for a record: smoothed, and then scaled. It computes in NumPy or JAX."""
        added, deviance = pseudo_counts(beta, self.base_rates), self.target.deviance
        figures = stated(
            outcome, rows, added, self.mean_outcome[0], deviance, self.tuning.least_total
        )
        return (
            self.scaled(figures, np.array(self.tuning.factors)) if self.tuning.factors else figures
        )

    def scaled(self, figures: Any, factors: np.ndarray) -> Any:
        """Multiplies `[rules, outputs]` figures by factors, which never overturn a decision."""
        if not self.target.classes:  # A factor over 1 raises negative figures too.
            return figures + (factors[0] - 1) * abs(figures + self.target.origin / self.target.unit)
        weights = self.target.decision_weights[None]
        is_winner = self.decide(figures)[:, None] == np.arange(len(factors))[None]
        lifted = figures * factors[None] * weights
        winner = (lifted * is_winner).sum(axis=1, keepdims=True)
        scaled = lifted.clip(max=winner * (_MOST_OF_WINNER + is_winner)) / weights
        return scaled / scaled.sum(axis=1, keepdims=True)

    def stated(self, rules: np.ndarray) -> np.ndarray:
        """`figures` in the user's units."""
        return self.target.in_units(self.figures(rules))

    def decide(self, figures: Any) -> Any:
        """The index of each line's predicted class. In regression it is 0, for the only output."""
        return decide(figures, self.target.decision_weights)

    def predictions(self, stated: np.ndarray) -> np.ndarray:
        """The labels that go with stated probabilities, or the stated numbers as a vector."""
        return self.target.labels[self.decide(stated)] if self.target.classes else stated[:, 0]

    def sides(self, figures: np.ndarray) -> np.ndarray:
        """Each figure's or belief's class; in regression, 1 above the mean target and 0 below it."""
        return (
            self.decide(figures)
            if self.target.classes
            else (figures[:, 0] > self.centre).astype(int)
        )

    def is_referred(self, figures: np.ndarray) -> np.ndarray:
        """Marks the figures that lie below the referral's cut-off for their class."""
        assert self.referral is not None
        decisions, cut_offs = self.decide(figures), np.array(self.referral.cut_offs, float)
        return ~(figures[np.arange(len(figures)), decisions] >= cut_offs[decisions])

    def estimate(self, rules: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The consequent estimator's guess at `RuleCounter.outcomes`."""
        guess = map_rows(
            estimate_block, self._estimator, rules, block_rows(), (self.estimator_config,)
        )
        return guess.outcome.astype(np.float64), np.exp(
            guess.log_coverage.astype(np.float64)
        ) * self.census.size

    def summary(self, rules: np.ndarray) -> Summary:
        """The predicted class's share of each rule's training rows, or their targets in the user's units."""
        found, unit = (
            self.records.summaries(rules, self.decide(self.figures(rules))),
            self.target.unit,
        )
        mean = self.target.in_units(found.mean)
        return found._replace(mean=mean, spread=unit * found.spread, noise=unit * found.noise)

    def sufficiency(self, rules: np.ndarray) -> np.ndarray:
        """Each rule's sufficiency; NaN if it covers no rows, or if a ban has outdated the beliefs."""
        if self.steering.lacks_beliefs:
            return np.full(len(rules), np.nan)
        leaks, _ = self.records.leaks(rules)
        return 1 - leaks[1:] / leaks[0] if leaks[0] > 1e-12 else np.ones(len(rules))

    def has_enough_groups(self, rules: np.ndarray) -> np.ndarray:
        """Marks the rules that do not fall short of `min_groups` while they have `min_support`."""
        if not self.counts_groups:
            return np.ones(len(rules), bool)
        return self.records.group_counts(rules) >= self.tuning.min_groups

    # What kind of model it is.

    @property
    def form(self) -> str:
        """What users call its selector: `generator`, `search`, `book` or `list`."""
        return "book" if self.settings.max_rules and not self.is_list else self.settings.selector

    @property
    def is_list(self) -> bool:
        """Whether it is a list, whose predictions need no belief and weigh no cost."""
        return self.settings.selector == "list"

    @property
    def is_printed(self) -> bool:
        """Whether all that decides is on paper: it is a list, or a book whose scorecard chooses."""
        return self.is_list or (self.form == "book" and self.settings.chooser == "scorecard")

    @property
    def is_estimated(self) -> bool:
        """Whether its figures come from the consequent estimator, and not from the counts."""
        return self.settings.probabilities == "estimated"

    @property
    def makes_lean(self) -> bool:
        """Whether a chosen rule must still be made lean on all rows. A book's rules are lean already."""
        return self.form == "search" or (self.form == "generator" and self.settings.generator.prune)

    @cached_property
    def counts_groups(self) -> bool:
        """Whether a rule could have enough rows, and yet too few groups."""
        return (self.tuning.min_groups - 1) * self.census.largest_group >= self.tuning.min_support

    @property
    def intervals_follow_smoothing(self) -> bool:
        """Whether a class's interval lies around its stated probability, and not its plain share.

        Words and word groups are picked from thousands for doing well on the training texts, so their
        plain shares there are too high. The smoothing is fitted on other texts to make up for that.
        """
        return bool(self.pool.schema.texts and self.target.classes and self.settings.calibrated)

    @cached_property
    def read_columns(self) -> list[Column]:
        """The columns that the model reads, which are those that are neither left out nor banned."""
        return [c for c in self.pool.schema.columns if c.name not in self.steering.columns]

    @property
    def hidden(self) -> list[str]:
        """What the rules may not use, though the backbone reads it."""
        atoms = self.settings.atoms
        rest = ["all but atoms.allowed"] if atoms.allowed else []
        return [*self.steering.hidden, *atoms.banned, *rest]

    @property
    def steering_summary(self) -> dict[str, object]:
        """What is banned, hidden, discouraged and struck, as plain values."""
        steering = self.steering
        summary = {
            "banned": [*steering.bans],
            "hidden": self.hidden,
            "discouraged": dict(steering.discouraged),
        }
        return {
            **summary,
            **({"struck": [*map(self.pool.text, steering.struck)]} if steering.struck else {}),
        }

    # The training rows as a whole.

    @property
    def census(self) -> Census:
        """Their number, and how they are weighted and grouped."""
        return self.digest.census if self.digest else self.index.design.census

    @property
    def records(self) -> RuleCounter | StoredRecords:
        """What gives the record of a rule that a row can get, or of a part of such a rule."""
        return self.digest.records if self.digest else self.counter

    @cached_property
    def training_beliefs(self) -> np.ndarray:
        """The training rows' beliefs after any ban, in the order of the rows."""
        return self.steered_index.beliefs[self.index.slots]

    def mean(self, per_row: np.ndarray) -> np.ndarray:
        """The weighted mean in float64 of `[rows, outputs]` values of the training rows."""
        return np.einsum("r,ro->o", self.index.design.relative, per_row) / self.census.size

    @cached_property
    def believed_totals(self) -> np.ndarray:
        """The mean size of the beliefs for each output. A bias is given as a share of it."""
        return self.mean(self.target.sizes(self.training_beliefs)).clip(1e-9)

    @cached_property
    def belief_spread(self) -> tuple[np.ndarray, float]:
        """The training rows' mean belief as `[1, outputs]`, and how far a belief is from it on average."""
        if self.digest:
            return self.digest.arrays["mean_belief"], self.digest.arrays["belief_distance"].item()
        beliefs = self.training_beliefs
        overall = self.mean(beliefs)[None]
        some = beliefs[:: 1 + beliefs.size // _MOST_SPREAD_VALUES].astype(np.float64)
        return overall, max(float(self.target.distance(some, overall).mean()), _LEAST_DISTANCE)

    @cached_property
    def mean_outcome(self) -> np.ndarray:
        """Each class's share of the training rows, or their mean standardised target."""
        if self.digest:
            return self.digest.arrays["mean_outcome"]
        return self.target.mean_outcome(self.index.row_targets, self.index.design.relative)

    @property
    def watched_outputs(self) -> np.ndarray:
        """Marks the outputs whose totals are balanced. Of two classes, the rarer one decides both."""
        if self.target.outputs == 2:
            return np.arange(2) == int(self.mean_outcome[1] <= self.mean_outcome[0])
        return self.mean_outcome > 0 if self.target.classes else np.ones(1, bool)

    @cached_property
    def base_rates(self) -> np.ndarray | None:
        """The class shares towards which counts are smoothed; None for equal ones, and in regression."""
        if not self.target.classes or self.settings.prior.smoothing == "even":
            return None
        return self.mean_outcome

    @property
    def centre(self) -> float:
        """The standardised value above which a rule argues for a high target."""
        is_recentred = self.settings.calibrated and not self.target.classes
        return float(self.mean_outcome[0]) if is_recentred else self.target.centre

    @property
    def mean_target(self) -> float:
        """`centre` in the user's units."""
        return float(self.target.in_units(np.array(self.centre)))

    # The parts that run, after any steering.

    @property
    def steered_belief_map(self) -> BeliefMap:
        """What calibrates the backbone's beliefs after any ban."""
        return self.steering.belief_map or self.belief_map

    @cached_property
    def steered_backbone(self) -> Backbone:
        """The backbone that reads no banned atom."""
        if not self.steering.bans:
            return self.backbone
        return self.backbone.without(self.steering.banned_atoms(self.pool))

    @cached_property
    def steered_index(self) -> RowIndex:
        """The training rows, with their beliefs after any ban."""
        beliefs = self.steering.beliefs
        return self.index if beliefs is None else replace(self.index, beliefs=beliefs)

    @cached_property
    def usable_atoms(self) -> np.ndarray:
        """Marks the atoms that the settings and the steering leave to rules."""
        pool, steering = self.pool, self.steering
        removed = steering.banned_atoms(pool) | select(steering.hidden, pool)
        return usable_atoms(pool, self.settings) & ~removed

    @cached_property
    def associations(self) -> Associations:
        """What each word argues for on the training rows."""
        if self.digest:
            return Associations(**self.digest.part("associations"))
        return find_associations(self.pool, self.index)

    @cached_property
    def book(self) -> Book | None:
        """The rules of a book or a list that steering leaves. A list's have their reach atoms."""
        if self.whole_book is None:
            return None
        rules = self.whole_book.rules
        is_usable = (self.usable_atoms[rules] | (rules == 0)).all(axis=1)
        is_struck = np.array([rule_key(rule) in self.steering.struck for rule in rules])
        book = self.whole_book.where(is_usable & ~is_struck)
        if not self.is_list:
            return book
        rules, places = np.pad(book.rules, [(0, 0), (0, 1)]), np.arange(len(book.rules))
        rules[places, np.count_nonzero(rules, axis=1)] = self.pool.width + places
        return replace(book, rules=rules)

    def countable(self, atom_bits: np.ndarray) -> np.ndarray:
        """Some rows' `[atoms, words]` truths, with those of any reach atoms that its rules have."""
        return (
            with_reach_atoms(atom_bits, self.book.rules)
            if self.book and self.is_list
            else atom_bits
        )

    def row_keys(self, table: Table) -> np.ndarray:
        """The keys by which `RowIndex.find_rows` knows these rows."""
        return bits.row_keys(
            self.pool.evaluate(table) & ~np.packbits(self.erased_atoms, bitorder="little")
        )

    @property
    def erased_atoms(self) -> np.ndarray:
        """Marks the atoms of banned columns, if their truths on the training rows are gone."""
        return replace(self.steering, words=()).banned_atoms(self.pool) & self.steering.is_erased

    @cached_property
    def counter(self) -> RuleCounter:
        """Counts rules on all training rows, on up to `settings.devices` of the local devices."""
        index = self.steered_index
        if self.is_list:
            index = replace(index, atom_bits=self.countable(index.atom_bits))
        return RuleCounter(
            index, self.target, make_mesh(jax.local_devices(), self.settings.devices)
        )

    @cached_property
    def context(self) -> SelectionContext:
        """The sample of the rows and the priors by which selectors compute costs."""
        index, key = (
            self.steered_index,
            (self.target, self.settings.sample_rows, self.tuning.sample_seed),
        )
        if key not in index.tables:
            index.tables[key] = sample_count_table(index, *key)
        return make_context(self, index.tables[key])

    @cached_property
    def selector(self) -> Selector:
        """What gives encoded rows their rules."""
        return selector_of(self, self.book)

    @cached_property
    def word_check(self) -> WordCheck | None:
        """What keeps idle words out of rules; None if the model cites any word that is there.

        A book, a list and the user's own rule set are signed as they are, and hold for any text.
        """
        settings = self.settings
        is_closed = settings.max_rules or settings.atoms.rules
        return (
            WordCheck(self)
            if self.pool.schema.texts and settings.text.checked_words and not is_closed
            else None
        )

    @property
    def generator_shape(self) -> GeneratorShape:
        """The sizes of the generator."""
        config = generator_config(
            self.settings, self.code, self.pool, self.backbone.width, self.target.outputs
        )
        # Among few atoms, one matrix product over all of them is quicker than a list for each row.
        limit = self.tuning.max_candidates
        return GeneratorShape(config, None if self.pool.width <= 4 * limit else limit)

    @property
    def estimator_config(self) -> EstimatorConfig:
        """The shape of the estimator. One that is reused keeps the atom vectors of its own fit."""
        settings = self.settings.estimator
        return EstimatorConfig(
            atoms=self.pool.width,
            features=self.estimator.get("embed/vectors", self.relevance.vectors).shape[1],
            outputs=self.target.outputs,
            width=settings.width,
            kind=settings.kind,
            depth=settings.depth,
            heads=settings.heads,
            learns_leak=self.settings.generator.objective == "cost",
            deviance=self.target.deviance,
        )

    @cached_property
    def _estimator(self) -> Weights:
        return jax.device_put(self.estimator)


def generator_config(
    settings: Settings, code: UserCode, pool: AtomPool, z_width: int, outputs: int
) -> GeneratorConfig:
    """The sizes of a model's generator."""
    shared = ("width", "kind", "depth", "heads", "hints", "allow_empty")
    return GeneratorConfig(
        atoms=pool.width,
        features=z_width + outputs + 1,  # As in `Relevance.vectors`.
        inputs=z_width,
        outputs=outputs,
        length=settings.max_length,
        custom=code.generator,
        **{name: getattr(settings.generator, name) for name in shared},
    )
