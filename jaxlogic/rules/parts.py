"""The plain data that a fitted model is made of, besides its atoms, its backbone and its rows."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from jaxlogic.atoms.custom import Connective, CustomAtom
from jaxlogic.backbones.building import GivenBackbone
from jaxlogic.config.settings import DataSettings
from jaxlogic.data.table import Column
from jaxlogic.errors import InputError
from jaxlogic.nn.generator import CustomGenerator
from jaxlogic.rules.costs import SoftPrior

Epoch = dict[str, str | float]  # The figures of one epoch, as a line of `history_`.
EMPTY_ID = 0


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The numbers that a fit chooses to suit its data.

    Attributes:
        min_support: The fewest rows under a rule.
        beta: The smoothing of a rule's counts.
        pseudo_rows: How strongly a rule's leak is shrunk towards the empty rule's, as a number of
            pseudo-rows.
        max_candidates: The most atoms that a selector considers for one input.
        min_groups: The fewest groups that a rule's rows may come from.
        sample_seed: The seed of the sample of rows on which selectors count.
        search_above_cost: Where the generator's rule costs more than this, the search is run too.
        price: As in `Priors`, for each output; empty if there is none.
        factors: What each output's figure is multiplied by, so that its total holds; empty if there are none.
        least_total: As in `Priors`.
        target_range: Round bounds on a numeric target, in its own units, which shape its intervals.
        top_weight: `Design.top_weight` of the training rows, rounded likewise.
    """

    min_support: int
    beta: float
    pseudo_rows: float
    max_candidates: int
    min_groups: int = 1
    sample_seed: int = 0
    search_above_cost: float | None = None
    price: tuple[float, ...] = ()
    factors: tuple[float, ...] = ()
    least_total: float = 0.0
    target_range: tuple[float, ...] = ()
    top_weight: float | None = None


def rule_key(rule: np.ndarray) -> tuple[int, ...]:
    """A rule's atoms, whatever their order and padding."""
    return tuple(sorted(filter(None, rule.tolist())))


@dataclass(frozen=True)
class Book:
    """The rules that a model may give. The empty rule is the last.

    Attributes:
        rules: `[rules, length]`; in a list, from the top down.
        ids: Each rule's number, which it keeps through steering and recounts.
        earlier: After a recount, each rule's previous support and prediction, as `[rules, 1 +
            outputs]`.
        charges: In a book, what each rule adds to its distance from a row: in whole points if a
            scorecard chooses, and else to its cost.
        aims: `[rules, columns]`, each rule's figure in a scorecard's points.
        is_offered: Marks the rules that a scorecard may give, which are those that keep the promises.
        prices: `[rules, outputs]`, each rule's own `Priors.price`. A book of format 3 has these for charges.
    """

    rules: np.ndarray
    ids: np.ndarray
    earlier: np.ndarray | None = None
    charges: np.ndarray | None = None
    aims: np.ndarray | None = None
    is_offered: np.ndarray | None = None
    prices: np.ndarray | None = None

    @classmethod
    def of(cls, rules: np.ndarray) -> "Book":
        """Numbers the rules from 1, and adds the empty rule."""
        return cls(
            np.pad(rules, [(0, 1), (0, 0)]), np.append(np.arange(1, len(rules) + 1), EMPTY_ID)
        )

    def where(self, kept: np.ndarray) -> "Book":
        """The rules for which `kept` is true."""
        columns = {column.name: getattr(self, column.name) for column in fields(self)}
        return replace(
            self, **{name: own[kept] for name, own in columns.items() if own is not None}
        )

    def places(self, rules: np.ndarray) -> np.ndarray:
        """The position in the book of each of these rules."""
        places = {rule_key(rule): at for at, rule in enumerate(self.rules)}
        return np.array([places[rule_key(rule)] for rule in rules], int)

    @cached_property
    def by_rule(self) -> dict[tuple[int, ...], int]:
        """Maps each rule's `rule_key` to its id."""
        return dict(zip(map(rule_key, self.rules), self.ids.tolist(), strict=True))


@dataclass(frozen=True, kw_only=True)
class UserCode:
    """What a user gives a model besides plain settings.

    Attributes:
        atoms: Their own atoms and connectives, by name.
        backbone: A `CustomBackbone`, a loaded encoder or a scikit-learn style model.
        generator: Their own generator.
        soft_prior: Their own cost of a rule.
    """

    atoms: Mapping[str, CustomAtom | Connective] = field(default_factory=dict)
    backbone: GivenBackbone | None = None
    generator: CustomGenerator | None = None
    soft_prior: SoftPrior | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.generator, CustomGenerator | None):
            raise InputError(
                f"generator must be a CustomGenerator, not {self.generator!r}. Wrap your module's class, "
                "as in CustomGenerator('mine', MyGenerator)."
            )
        if not (self.soft_prior is None or callable(self.soft_prior)):
            raise InputError(f"soft_prior must be a function of a rule, not {self.soft_prior!r}.")

    def items(self) -> list[object]:
        """All these objects as a flat list, as the `code` argument of `load` takes them."""
        items = *self.atoms.values(), self.backbone, self.generator, self.soft_prior
        return [item for item in items if item is not None]


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """Where `jaxlogic train` or `jaxlogic recount` took a model's rows from.

    Attributes:
        data: The data settings of the run.
        length: The rows in the source, with or without a label.
        held_out: How many of them it kept from the fit.
        rows: Each training row's position in the source.
        readings: How the target and any weights were read.
        folder: Where the command ran, and so where the paths in `data` start; None if unknown.
    """

    data: DataSettings
    length: int
    held_out: int
    rows: np.ndarray
    readings: tuple[Column, ...] = ()
    folder: str | None = field(default_factory=os.getcwd)

    def recounted(self, data: DataSettings, source: str, length: int, rows: np.ndarray) -> Self:
        """Other rows, with the same columns. The source is empty if they are Python's."""
        data = replace(data, source=source, test=None, holdout=0.0, time=None)
        return replace(self, data=data, length=length, held_out=0, rows=rows, folder=os.getcwd())

    def locate(self, source: str) -> str:
        """The path of a source from any folder. If no file is where it was, the name stays as it is."""
        path = os.path.normpath(os.path.join(self.folder or "", source))
        is_here = os.path.isfile(source) and os.path.isfile(path) and os.path.samefile(source, path)
        return path if os.path.isfile(path) and not is_here else source


@dataclass(frozen=True, kw_only=True)
class Balance:
    """How well the stated figures add up on the training rows.

    Attributes:
        total: Stated minus actual, as a share of the total. With classes, that of the worst class.
        misplaced: For a book or a list, the sum over its rules of the gap between stated and believed,
            as a share of the total.
    """

    total: float
    misplaced: float | None


@dataclass(frozen=True, kw_only=True)
class Referral:
    """Where a classifier may decide by itself. Each tuple has an entry for each class.

    Attributes:
        precision: What is promised of each class's decisions.
        cut_offs: The least stated probability at which the class is decided; None if it is always referred.
        rows: The certifying rows that are decided so; without a cut-off, all that were predicted so.
        observed: The share of those that were right; None if there were none.
        needed: The fewest rows, all of them right, that can certify a class.
    """

    precision: float
    cut_offs: tuple[float | None, ...]
    rows: tuple[int, ...]
    observed: tuple[float | None, ...]
    needed: int
