"""What the rest of the library asks of a selector.

A `Selector` is the part of a model that is fitted and saved. To run, it makes a `Chooser`, which holds
its arrays on the device and is called inside `jit`.
"""

import dataclasses
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.config import Settings
from jaxlogic.counting.book import Book
from jaxlogic.counting.context import SelectionContext
from jaxlogic.counting.counter import RuleCounter
from jaxlogic.counting.rule_space import RuleSpace, Tuning
from jaxlogic.errors import InputError
from jaxlogic.nn.own_generator import CustomGenerator
from jaxlogic.nn.weights import Weights
from jaxlogic.runtime.blocks import block_rows, map_rows
from jaxlogic.runtime.programs import on_cpu
from jaxlogic.selectors.prices import common_price

Chosen = tuple[Int[Array, "rows length"], Float[Array, " rows"]]  # Each row's rule, and its cost.
_PRICED_ROWS = 2048
# A rare class's total is made up of small shares on the rows of all other classes, so it takes many rows.
MEASURED_ROWS = 32_768


def _call(chooser: "Chooser", rows: EncodedRows) -> Chosen:
    return chooser(rows)


@dataclass(frozen=True)
class Chooser:
    """Gives rows their rules. Each kind is a registered pytree, whose sizes are static fields."""

    @abstractmethod
    def __call__(self, rows: EncodedRows) -> Chosen:
        """The traced choice, in which each row is treated on its own."""

    @property
    def step_rows(self) -> int:
        """The rows that `run` computes together. Fewer rows take just as long."""
        return 1 if on_cpu() else block_rows()

    def inputs(self, rows: EncodedRows) -> EncodedRows:
        """The parts of the rows that it reads. Without the others, more calls share one program."""
        return EncodedRows.of(rows.truth, rows.beliefs)

    @property
    def first_pass(self) -> "Chooser":
        """What `run` compiles. It makes the whole choice, unless there is a `second_pass`."""
        return self

    def second_pass(
        self, rows: EncodedRows, rules: np.ndarray, costs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Any further work that only some of the rows need. It does not read their `z`."""
        return rules, costs

    def run(self, rows: EncodedRows) -> tuple[np.ndarray, np.ndarray]:
        """Compiles the choice, and applies it to any number of rows in NumPy arrays."""
        first = map_rows(_call, (), (self.first_pass,), self.inputs(rows), self.step_rows)
        return self.second_pass(rows, *first)

    def with_weights(self, weights: Weights, sample: EncodedRows) -> Self:
        """Inside `jit`, the chooser that `Selector.fit` would give for other weights of its network."""
        return self

    def with_price(self, price: np.ndarray) -> Self:
        """The chooser with another `Priors.price`. Only one that may give any rule needs it."""
        raise NotImplementedError

    def alternatives(self, rows: EncodedRows, top: int) -> tuple[np.ndarray, np.ndarray]:
        """At least `top` rules for each row, `[rows, rules, length]`, and their log weights."""
        raise InputError(
            "top needs the generator's probabilities. Fit with selector='generator', and no max_rules."
        )


class RuleUse(NamedTuple):
    """The rules that some weighted training rows get.

    Attributes:
        figures: `[rules, outputs]`, what each rule states.
        weights: The weight of each rule's rows. They add up to 1.
        believed: `[rules, outputs]`, the weighted sum of those rows' beliefs.
    """

    figures: np.ndarray
    weights: np.ndarray
    believed: np.ndarray

    @classmethod
    def of(
        cls,
        space: RuleSpace,
        rules: np.ndarray,
        counter: RuleCounter,
        rows: EncodedRows,
        weights: np.ndarray,
    ) -> "RuleUse":
        """The use of rules, where `rules` has that of each row."""
        rules, given = counter.distinct_lean(rules)
        members = sparse.csr_array((weights, (given, np.arange(len(given)))))
        return cls(space.stated(rules, counter), members.sum(axis=1), members @ rows.beliefs)

    @property
    def gaps(self) -> np.ndarray:
        """`[rules, outputs]`: stated minus believed, summed over each rule's rows."""
        return self.weights[:, None] * self.figures - self.believed


class Balanced(NamedTuple):
    """A selector whose figures hold for its rows, as far as prices could make them.

    Attributes:
        selector: The selector, with any prices of its own.
        tuning: The model's tuning.
        use: The rules that the rows then get.
    """

    selector: "Selector"
    tuning: Tuning
    use: RuleUse


class SelectorRecord(NamedTuple):
    """A selector as the saved format holds it.

    Attributes:
        facts: JSON values, under their keys in the manifest.
        weights: Arrays, under their names among all the model's weights.
    """

    facts: Mapping[str, Any]
    weights: Weights


class Selector(Protocol):
    """A way to choose rules. The defaults suit one that has no state, and may give any rule.

    Attributes:
        name: What users call it.
        learns: Whether it has a network, which reads `z` and is trained by gradients.
        weighs_costs: Whether the cost of a rule decides each prediction. If not, a prediction needs
            no belief, and nothing enforces the priors or the minimum support after the fit.
        minds_negations: Whether a negated word is kept out of its rules.
    """

    name: ClassVar[str]
    learns: ClassVar[bool] = False
    weighs_costs: ClassVar[bool] = True
    minds_negations: ClassVar[bool] = True

    @classmethod
    def unfitted(cls, settings: Settings) -> Self:
        """The selector before `fit`."""
        return cls()

    def with_code(self, code: CustomGenerator | None) -> Self:
        """The selector with the user's own network."""
        if code is not None:
            raise InputError(
                f"A {self.name} has no generator, so {code.name!r} would never run. Leave `selector` "
                "and `max_rules` at their defaults, or leave the generator out."
            )
        return self

    def fit(self, space: RuleSpace, sample: EncodedRows | None) -> tuple["Selector", Tuning]:
        """Does all its fitting that needs no gradient, and returns the model's tuning as well.

        `sample` holds training rows with their `z`. Only a selector that `learns` needs it.
        """
        return self, space.tuning

    @property
    def stand_in(self) -> "Selector":
        """A selector that chooses much like this one, and needs neither training nor `z`."""
        return self

    def stored_rows(self, space: RuleSpace, slots: np.ndarray) -> EncodedRows:
        """The training rows in these slots, as it would be given them, but without their `z`."""
        return space.steered_index.rows(slots, citable=self.minds_negations)

    def priced_rows(self, space: RuleSpace) -> int:
        """The most training rows that `balanced` is worth running on."""
        return _PRICED_ROWS if space.has_common_price else MEASURED_ROWS

    def as_it_is(self, space: RuleSpace, rows: EncodedRows, weights: np.ndarray) -> Balanced:
        """The rules that these weighted training rows get under the prices that there are."""
        rules, _ = self.chooser(space).run(rows)
        return Balanced(
            self, space.tuning, RuleUse.of(space, rules, self.counter(space), rows, weights)
        )

    def balanced(self, space: RuleSpace, rows: EncodedRows, weights: np.ndarray) -> Balanced:
        """Sets the prices under which the figures of these weighted training rows add up to their beliefs."""
        if not (space.has_common_price and self.weighs_costs):
            return self.as_it_is(space, rows, weights)
        chooser, found = self.chooser(space), dict[bytes, RuleUse]()

        def trial(price: np.ndarray) -> tuple[np.ndarray, float]:
            rules, costs = chooser.with_price(price).run(rows)
            use = found[price.tobytes()] = RuleUse.of(space, rules, space.counter, rows, weights)
            return use.gaps.sum(axis=0), weights @ costs - price @ use.gaps.sum(axis=0)

        price = common_price(space, trial)
        tuning = dataclasses.replace(space.tuning, price=tuple(price.tolist()))
        return Balanced(self, tuning, found[price.tobytes()])

    def to_record(self) -> SelectorRecord:
        """What a saved model must hold of it."""
        return SelectorRecord({}, {})

    def restored(self, space: RuleSpace, record: SelectorRecord) -> Self:
        """The unfitted selector with what `to_record` gave. Raises ValueError if that does not fit."""
        return self

    @abstractmethod
    def chooser(self, space: RuleSpace) -> Chooser:
        """What gives rows their rules."""

    @abstractmethod
    def rival_chooser(self, space: RuleSpace, context: SelectionContext) -> Chooser:
        """A chooser for rival rules. It is run with a belief in another outcome, and a changed cost."""

    def shown_rivals(self, space: RuleSpace, rules: np.ndarray) -> np.ndarray:
        """The `rival_chooser`'s rules, in the form that its own rules have when they are chosen."""
        return rules

    def adjusted(self, space: RuleSpace, context: SelectionContext) -> SelectionContext:
        """The context with any change that this selector makes to the cost."""
        return context

    @property
    def code(self) -> CustomGenerator | None:
        """The user's own network, which a saved model asks for again."""
        return None

    @property
    def is_lean(self) -> bool:
        """Whether its rules are chosen by their counts, and have no atom that removes no row."""
        return True

    @property
    def book(self) -> Book | None:
        """The only rules that it may give, if they are a closed set."""
        return None

    def with_book(self, book: Book) -> Self:
        """The selector with another closed set of rules."""
        raise TypeError(f"A {self.name} has no closed set of rules.")

    def rules_in_force(self, space: RuleSpace) -> Book | None:
        """Those rules of any `book` that steering leaves, in the form in which they are counted."""
        return None

    def counter(self, space: RuleSpace) -> RuleCounter:
        """Counts its rules on the training rows."""
        return space.counter

    def countable(self, space: RuleSpace, truth: np.ndarray) -> np.ndarray:
        """Rows' packed truths, followed by those of any atoms that it adds to rules to count them."""
        return truth

    def direction_notes(self, space: RuleSpace) -> Iterator[str]:
        """Warnings about rules that have come to contradict the columns' directions."""
        return iter(())
