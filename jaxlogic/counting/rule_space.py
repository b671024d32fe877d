"""What every selector works on: the atoms, the training rows, and the cost of a rule."""

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxlogic.atoms.matching import select
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.config import Settings
from jaxlogic.counting.belief_map import BeliefMap, Believed
from jaxlogic.counting.context import SelectionContext, make_context, usable_atoms
from jaxlogic.counting.counter import RuleCounter
from jaxlogic.counting.distances import LEAST_DISTANCE, distance
from jaxlogic.counting.index import RowIndex
from jaxlogic.counting.leanings import Leanings, find_leanings
from jaxlogic.counting.relevance import Relevance
from jaxlogic.counting.soft_prior import SoftPrior
from jaxlogic.counting.stating import Formula
from jaxlogic.counting.steering import Steering
from jaxlogic.data.targets import Target
from jaxlogic.functional.priors import pseudo_counts
from jaxlogic.functional.ties import AnyArray, decide
from jaxlogic.runtime.meshes import make_mesh

_MOST_SPREAD_VALUES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The numbers that a fit chooses to suit its data.

    Attributes:
        min_support: The fewest rows under a rule.
        beta: The smoothing of a rule's counts.
        pseudo_rows: How strongly a rule's leak is shrunk towards the empty rule's, as a number of
            pseudo-rows.
        max_candidates: The most atoms that a selector considers for one input.
        design_effect: How many training rows are worth one independent row, as in `Design.effect`.
        min_groups: The fewest groups that a rule's rows may come from.
        largest_group: The rows in the largest group.
        sample_seed: The seed of the sample of rows on which selectors count.
        search_above_cost: Where the generator's rule costs more than this, the search is run too.
        price: As in `Priors`, for each output; empty if there is none.
        factors: As in `Formula`; empty if there are none.
        least_total: As in `Priors`.
    """

    min_support: int
    beta: float
    pseudo_rows: float
    max_candidates: int
    design_effect: float = 1.0
    min_groups: int = 1
    largest_group: int = 1
    sample_seed: int = 0
    search_above_cost: float | None = None
    price: tuple[float, ...] = ()
    factors: tuple[float, ...] = ()
    least_total: float = 0.0

    @property
    def unbalanced(self) -> "Tuning":
        """The tuning without its price and its factors."""
        return dataclasses.replace(self, price=(), factors=())

    @property
    def counts_groups(self) -> bool:
        """Whether a rule could have enough rows, and yet too few groups."""
        return (self.min_groups - 1) * self.largest_group >= self.min_support


@dataclass(frozen=True, kw_only=True)
class RuleSpace:
    """All the rules that a model could give, with the rows on which they are counted and costed.

    The fields are plain data. Device arrays are built from them on first use.

    Attributes:
        settings: What the model was fitted with.
        target: What it predicts.
        pool: The atoms, and the columns that they read.
        relevance: How much each atom matters to the backbone.
        tuning: The numbers that the fit chose.
        index: The training rows.
        soft_prior: The user's own cost of a rule.
        steering: What was changed after training.
        belief_map: What calibrates the backbone's beliefs. Those in `index` are calibrated already.
    """

    settings: Settings
    target: Target
    pool: AtomPool
    relevance: Relevance
    tuning: Tuning
    index: RowIndex
    soft_prior: SoftPrior | None = None
    steering: Steering = field(default_factory=Steering)
    belief_map: BeliefMap = field(default_factory=BeliefMap)

    @property
    def steered_belief_map(self) -> BeliefMap:
        """What calibrates the backbone's beliefs after any ban."""
        return self.steering.belief_map or self.belief_map

    def calibrated(self, beliefs: AnyArray) -> AnyArray:
        """The beliefs by which rules are chosen, from those of the backbone after any ban."""
        return self.steered_belief_map(beliefs, self.target.deviance)

    @property
    def believed(self) -> Believed:
        """The training rows' targets, and their calibrated beliefs after any ban."""
        return self.as_believed(self.training_beliefs)

    def as_believed(self, beliefs: np.ndarray) -> Believed:
        """The training rows' targets and weights, with these beliefs about them."""
        return Believed(self.target, beliefs, self.index.targets[self.index.slots], self.weights)

    @property
    def weights(self) -> np.ndarray | None:
        """The training rows' weights over their mean, in the order of the rows; None if they are equal."""
        return self.index.design.for_learning

    def mean(self, per_row: np.ndarray) -> np.ndarray:
        """The weighted mean in float64 of `[rows, outputs]` values of the training rows."""
        if self.weights is None:
            return per_row.mean(axis=0, dtype=np.float64)
        return np.average(per_row, axis=0, weights=self.weights.astype(np.float64))

    @cached_property
    def training_beliefs(self) -> np.ndarray:
        """The training rows' beliefs after any ban, in the order of the rows."""
        return self.steered_index.beliefs[self.index.slots]

    @cached_property
    def believed_totals(self) -> np.ndarray:
        """For each output, the believed total per training row, of which a bias is a share."""
        return self.mean(self.target.sizes(self.training_beliefs)).clip(1e-9)

    @cached_property
    def belief_spread(self) -> tuple[np.ndarray, float]:
        """The training rows' mean belief as `[1, outputs]`, and how far a belief is from it on average."""
        beliefs = self.training_beliefs
        overall = self.mean(beliefs)[None]
        some = beliefs[:: 1 + beliefs.size // _MOST_SPREAD_VALUES].astype(np.float64)
        return overall, max(
            float(distance(some, overall, self.target.deviance).mean()), LEAST_DISTANCE
        )

    @cached_property
    def actual(self) -> np.ndarray:
        """Each class's share of the training rows, or their mean standardised target."""
        if not self.target.classes:
            return np.array([self.overall])
        classes = self.index.targets[self.index.slots]
        return np.bincount(classes, self.index.design.relative, self.target.outputs) / len(classes)

    @property
    def has_common_price(self) -> bool:
        """Whether a price is set for all rules. With more classes, one would take many runs of a selector."""
        return self.target.outputs <= 2

    @property
    def watched_outputs(self) -> np.ndarray:
        """Marks the outputs whose totals are balanced. Of two classes, the rarer one decides both."""
        if self.target.outputs == 2:
            return np.arange(2) == int(self.actual[1] <= self.actual[0])
        return self.actual > 0 if self.target.classes else np.ones(1, bool)

    @cached_property
    def base_rates(self) -> np.ndarray | None:
        """The class shares towards which counts are smoothed; None for equal ones, and in regression."""
        if not self.target.classes or self.settings.prior.smoothing == "even":
            return None
        return self.actual

    @cached_property
    def overall(self) -> float:
        """The mean standardised target of the rows on which rules are counted."""
        if (weights := self.index.slot_weights) is not None:
            return float(np.average(self.index.targets, weights=weights))
        return float(self.index.targets.mean(where=self.index.positions >= 0))

    @property
    def smoothing(self) -> ArrayLike:
        """The pseudo-counts that smooth a rule's class counts, or its mean target in regression."""
        return pseudo_counts(self.tuning.beta, self.base_rates)

    @cached_property
    def formula(self) -> Formula:
        """What turns a rule's record into its figure."""
        return Formula(
            smoothing=self.smoothing,
            factors=np.array(self.tuning.factors) if self.tuning.factors else None,
            overall=self.overall,
            zero=-self.target.origin / self.target.unit,
            least_total=self.tuning.least_total,
            deviance=self.target.deviance,
        )

    @property
    def class_weights(self) -> np.ndarray | None:
        """The weights that multiply the class probabilities before the largest is picked."""
        return np.array(self.target.class_weights) if self.target.class_weights else None

    @cached_property
    def usable_atoms(self) -> np.ndarray:
        """Marks the atoms that the settings and the steering leave to rules."""
        pool, steering = self.pool, self.steering
        removed = steering.banned_atoms(pool) | select(steering.hidden, pool)
        return usable_atoms(pool, self.settings) & ~removed

    @cached_property
    def leanings(self) -> Leanings:
        """What each word argues for on the training rows."""
        return find_leanings(self.pool, self.index)

    def outcomes_believed(self, beliefs: np.ndarray) -> np.ndarray:
        """Each belief's class; in regression, 1 above the mean target and 0 below it."""
        if self.target.classes:
            return decide(beliefs, self.class_weights)
        return (beliefs[:, 0] > self.centre).astype(int)

    @cached_property
    def steered_index(self) -> RowIndex:
        """The training rows, with their beliefs after any ban."""
        beliefs = self.steering.beliefs
        return self.index if beliefs is None else dataclasses.replace(self.index, beliefs=beliefs)

    @cached_property
    def context(self) -> SelectionContext:
        """The sample of the rows and the priors by which selectors compute costs."""
        table = self.steered_index.sample_table(
            self.settings.sample_rows, self.tuning.sample_seed, self.target
        )
        return make_context(self, table)

    def counter_on(self, atom_bits: np.ndarray) -> RuleCounter:
        """A counter for this truth table, on up to `settings.devices` of the local devices."""
        index = dataclasses.replace(self.steered_index, atom_bits=atom_bits)
        return RuleCounter(index, make_mesh(jax.local_devices(), self.settings.devices))

    @cached_property
    def counter(self) -> RuleCounter:
        """Counts rules of the pool's atoms on all training rows."""
        return self.counter_on(self.index.atom_bits)

    @property
    def centre(self) -> float:
        """The standardised value above which a rule argues for a high target."""
        is_recentred = self.settings.calibrated and not self.target.classes
        return self.overall if is_recentred else self.target.centre

    @property
    def mean_target(self) -> float:
        """`centre` in the user's units."""
        return float(self.target.in_units(np.array(self.centre)))

    def has_enough_groups(self, rules: np.ndarray, counter: RuleCounter) -> np.ndarray:
        """Marks the rules that do not fall short of `min_groups` while they have `min_support`."""
        if not self.tuning.counts_groups:
            return np.ones(len(rules), bool)
        return counter.group_counts(rules) >= self.tuning.min_groups

    def stated(self, rules: np.ndarray, counter: RuleCounter) -> np.ndarray:
        """Each rule's class probabilities, or its standardised prediction as `[rules, 1]`, in float64."""
        if self.target.classes:
            counts, means = counter.weighted_counts(rules), None
        else:
            counts, means, _ = np.hsplit(counter.moments(rules), 3)
        return self.formula(counts, means)
