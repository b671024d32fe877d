"""What a fit leaves behind, as plain data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from jaxlogic.atoms.pool import AtomPool
from jaxlogic.backbones.external import ExternalBackbone
from jaxlogic.backbones.neural import NeuralBackbone
from jaxlogic.backbones.own_network import CustomFeaturizer
from jaxlogic.backbones.protocol import Backbone
from jaxlogic.config import DataSettings, Settings
from jaxlogic.data.targets import Target
from jaxlogic.functional.priors import pseudo_counts
from jaxlogic.inference.book import Book
from jaxlogic.inference.index import RowIndex
from jaxlogic.inference.relevance import Relevance
from jaxlogic.inference.selectors import EncodedRows
from jaxlogic.inference.steering import Steering
from jaxlogic.nn import EstimatorConfig, GeneratorConfig
from jaxlogic.nn.weights import Weights


@dataclass(frozen=True, kw_only=True)
class Code:
    """What a user gives a model besides plain settings.

    Attributes:
        atoms: Their own atoms and connectives, by name.
        backbone: A `CustomBackbone`, a loaded encoder or a scikit-learn style model.
        soft_prior: Their own cost of a rule.
    """

    atoms: Mapping[str, Any] = field(default_factory=dict)
    backbone: Any = None
    soft_prior: Callable[..., Any] | None = None

    def items(self) -> list[Any]:
        """All of it, as `load` takes it."""
        return [
            item
            for item in (*self.atoms.values(), self.backbone, self.soft_prior)
            if item is not None
        ]


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The numbers that a fit chooses to suit its data.

    Attributes:
        min_support: The fewest rows under a rule.
        beta: The smoothing of a rule's counts.
        pseudo_rows: The rows of the empty rule's leak that are added to each rule's own.
        max_candidates: The most atoms that a selector considers for one input.
        copies: How often the typical training row was copied. Intervals count it once.
        dear_cost: Where the generator's rule costs more than this, the search is asked as well.
    """

    min_support: int
    beta: float
    pseudo_rows: float
    max_candidates: int
    copies: float = 1.0
    dear_cost: float | None = None


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """Where `jaxlogic train` took a model's rows from.

    Attributes:
        data: What it was told about the source.
        length: The rows in the source, with or without a label.
        held_out: How many of them it kept from the fit.
        rows: Each training row's position in the source.
    """

    data: DataSettings
    length: int
    held_out: int
    rows: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Fitted:
    """A fitted model. A `Predictor` runs it, and `jaxlogic.io` saves it.

    Attributes:
        settings: What it was fitted with.
        target: What it predicts.
        pool: The atoms, and the columns that they read.
        backbone: What reads the input, as it was trained.
        relevance: What the backbone makes of each atom.
        tuning: The numbers that the fit chose.
        index: The training rows.
        soft_prior: The user's own cost of a rule.
        generator: The generator's weights; empty for the search.
        estimator: The consequent estimator's weights, if one was fitted.
        book: The only rules that it may give, if `max_rules` is set.
        unseen: Some rows as the backbone read them before it had seen them, for monitoring.
        steering: What was changed after training.
        history: The figures of each epoch of each stage.
        provenance: The source, if the model was trained on the command line.
    """

    settings: Settings
    target: Target
    pool: AtomPool
    backbone: Backbone
    relevance: Relevance
    tuning: Tuning
    index: RowIndex
    soft_prior: Callable[..., Any] | None = None
    generator: Weights = field(default_factory=dict)
    estimator: Weights = field(default_factory=dict)
    book: Book | None = None
    unseen: EncodedRows | None = None
    steering: Steering = field(default_factory=Steering)
    history: tuple[Mapping[str, Any], ...] = ()
    provenance: Provenance | None = None

    @property
    def code(self) -> Code:
        """The user's code that the model needs in order to run."""
        own = None
        if isinstance(self.backbone, ExternalBackbone):
            own = self.backbone.model
        elif isinstance(self.backbone, NeuralBackbone):
            first = self.backbone.featurizers[0]
            own = first.code if isinstance(first, CustomFeaturizer) else None
        return Code(atoms=self.pool.code, backbone=own, soft_prior=self.soft_prior)

    @cached_property
    def base_rates(self) -> np.ndarray | None:
        """The class shares towards which counts are smoothed; None for equal ones, or a number."""
        if not self.target.classes or self.settings.prior.smoothing == "even":
            return None
        classes = self.index.targets[self.index.positions >= 0]
        return np.bincount(classes, minlength=self.target.outputs) / len(classes)

    @cached_property
    def overall(self) -> float:
        """The mean standardised target, which is 0 until the rules are recounted on other rows."""
        return float(self.index.targets.mean(where=self.index.positions >= 0))

    @property
    def is_list(self) -> bool:
        """Whether a row takes the first rule of the book that is true of it."""
        return self.settings.selector == "list" and self.book is not None

    @property
    def smoothing(self) -> Any:
        """The rows that are added to each class of a rule's record, or at the overall mean."""
        return pseudo_counts(self.tuning.beta, self.base_rates)

    @property
    def generator_config(self) -> GeneratorConfig:
        """The shape of the generator."""
        own = self.settings.generator
        return GeneratorConfig(
            atoms=self.pool.width,
            features=self.relevance.vectors.shape[1],
            inputs=self.backbone.width,
            outputs=self.target.outputs,
            length=self.settings.max_length,
            width=own.width,
            kind=own.kind,
            depth=own.depth,
            heads=own.heads,
            hints=own.hints,
            allow_empty=own.allow_empty,
        )

    @property
    def estimator_config(self) -> EstimatorConfig:
        """The shape of the estimator. One that is reused keeps the atom vectors of its own fit."""
        own = self.settings.estimator
        return EstimatorConfig(
            atoms=self.pool.width,
            features=self.estimator.get("embed/vectors", self.relevance.vectors).shape[1],
            outputs=self.target.outputs,
            width=own.width,
            kind=own.kind,
            depth=own.depth,
            heads=own.heads,
            learns_leak=self.settings.generator.objective == "cost",
        )

    @property
    def hidden(self) -> list[str]:
        """What the rules may not use, though the backbone reads it."""
        atoms = self.settings.atoms
        rest = ["all but atoms.allowed"] if atoms.allowed else []
        return [*self.steering.hidden, *atoms.banned, *rest]

    @property
    def steering_summary(self) -> dict[str, Any]:
        """What is banned, hidden and discouraged, as plain values."""
        return {
            "banned": list(self.steering.bans),
            "hidden": self.hidden,
            "discouraged": dict(self.steering.discouraged),
            **(
                {"struck": [*map(self.pool.text, self.steering.struck)]}
                if self.steering.struck
                else {}
            ),
        }
