"""The result of a fit, as plain data."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from jaxlogic.atoms.custom import Connective, CustomAtom
from jaxlogic.backbones.building import GivenBackbone
from jaxlogic.backbones.external import ExternalBackbone
from jaxlogic.backbones.neural import NeuralBackbone
from jaxlogic.backbones.own_network import CustomFeaturizer
from jaxlogic.backbones.protocol import Backbone
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.config import DataSettings
from jaxlogic.counting.rule_space import RuleSpace
from jaxlogic.counting.soft_prior import SoftPrior
from jaxlogic.data.table import Column
from jaxlogic.errors import InputError
from jaxlogic.nn import EstimatorConfig
from jaxlogic.nn.own_generator import CustomGenerator
from jaxlogic.nn.weights import Weights
from jaxlogic.selectors.interface import Selector

Epoch = dict[str, str | float]  # The figures of one epoch, as a line of `history_`.


@dataclass(frozen=True, kw_only=True)
class Code:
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
class Fitted(RuleSpace):
    """A fitted model: the rules that it could give, and what picks among them.

    A `Predictor` runs it, and `jaxlogic.io` saves it.

    Attributes:
        backbone: What reads the input, as it was trained.
        selector: What chooses each row's rule.
        estimator: The consequent estimator's weights, if one was fitted.
        unseen: Validation rows as the backbone read them before it had learned from them. Monitoring
            compares new rows with these.
        history: The figures of each epoch of each stage.
        provenance: The source, if the model was trained on the command line.
        balance: None if the model is not calibrated, or a ban has outdated its beliefs.
    """

    backbone: Backbone
    selector: Selector
    estimator: Weights = field(default_factory=dict)
    unseen: EncodedRows | None = None
    history: tuple[Epoch, ...] = ()
    provenance: Provenance | None = None
    balance: Balance | None = None

    @property
    def code(self) -> Code:
        """The user's code that the model needs in order to run."""
        backbone: GivenBackbone | None = None
        if isinstance(self.backbone, ExternalBackbone):
            backbone = self.backbone.model
        elif isinstance(self.backbone, NeuralBackbone):
            first = self.backbone.featurizers[0]
            backbone = first.code if isinstance(first, CustomFeaturizer) else None
        return Code(
            atoms=self.pool.code,
            backbone=backbone,
            generator=self.selector.code,
            soft_prior=self.soft_prior,
        )

    def read_from(self, provenance: Provenance) -> "Fitted":
        """The model with the source of its rows, which also says whether its target is a rate."""
        design, is_rate = self.index.design, provenance.data.exposure is not None
        design = replace(design, names=design.names._replace(is_rate=is_rate))
        return replace(self, provenance=provenance, index=replace(self.index, design=design))

    @property
    def read_columns(self) -> list[Column]:
        """The columns that the model reads, which are those that are neither left out nor banned."""
        return [c for c in self.pool.schema.columns if c.name not in self.steering.columns]

    @property
    def makes_lean(self) -> bool:
        """Whether a chosen rule must still be made lean on all rows. A book's rules are lean already."""
        return self.selector.is_lean and self.selector.book is None

    @property
    def intervals_follow_smoothing(self) -> bool:
        """Whether a class's interval lies around its stated probability, and not its plain share.

        Words and word groups are picked from thousands for doing well on the training texts, so their
        plain shares there are too high. The smoothing is fitted on other texts to make up for that.
        """
        return bool(self.pool.schema.texts and self.target.classes and self.settings.calibrated)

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

    @property
    def hidden(self) -> list[str]:
        """What the rules may not use, though the backbone reads it."""
        atoms = self.settings.atoms
        rest = ["all but atoms.allowed"] if atoms.allowed else []
        return [*self.steering.hidden, *atoms.banned, *rest]

    @property
    def steering_summary(self) -> dict[str, object]:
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
