"""Every setting, with its type, range and default, and the presets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from msgspec import Meta

MAX_LENGTH = 16
MAX_RULES = 5000
MAX_MIN_GROUPS = 24  # The search tells only 32 groups apart; see `GroupFloor`.


Count = Annotated[int, Meta(ge=1)]
Whole = Annotated[int, Meta(ge=0)]
Weight = Annotated[float, Meta(ge=0)]
Positive = Annotated[float, Meta(ge=1e-12)]
Share = Annotated[float, Meta(ge=0, le=0.9)]
Auto = Literal["auto"]


@dataclass(frozen=True)
class AtomSettings:
    """Which atoms exist."""

    discover: bool = True
    cuts: Literal["supervised", "even", "quartiles"] = "supervised"
    round: bool | Auto = "auto"
    max_bins: Annotated[int, Meta(ge=2, le=256)] | Auto = "auto"
    max_categories: Count = 64
    sets: bool = True
    date_parts: bool = True
    special: Auto | tuple[str, ...] = "auto"
    max_table_atoms: Count = 4096
    max_candidates: Annotated[int, Meta(ge=2)] = 384
    connectives: tuple[str, ...] = ()
    max_compounds: Count = 128
    extra: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()
    allowed: tuple[str, ...] = ()
    banned: tuple[str, ...] = ()


@dataclass(frozen=True)
class BackboneSettings:
    """The network that reads the input, and its training."""

    name: str | None = None
    reads: Literal["atoms", "columns"] = "atoms"
    ramps: Whole = 8
    trees: Whole = 256
    width: Count = 64
    depth: Count = 2
    dropout: Share = 0.1
    learning_rate: Positive = 6e-3
    weight_decay: Weight = 0.2
    batch_size: Count = 256
    epochs: Count = 24
    patience: Count = 2
    final_epochs: Whole = 3


@dataclass(frozen=True)
class TextSettings:
    """Word atoms, and the backbones that read text."""

    max_words: Count = 5000
    max_phrases: Whole = 1000
    max_repeats: Whole = 200
    max_lacks: Whole = 0
    stop_words: Auto | tuple[str, ...] = "auto"
    decisive_tokens: bool = True
    negations: Auto | tuple[str, ...] = "auto"
    groups: Annotated[int, Meta(ge=0, le=64)] = 36
    group_size: Annotated[int, Meta(ge=4, le=60)] = 60
    word_groups: tuple[str, ...] = ()
    word_vectors: str | None = None
    protected_words: tuple[str, ...] = ()
    checked_words: Whole = 8
    bag_width: Count = 8
    bag_dropout: Share = 0.5
    bag_weight_decay: Weight = 5.0
    bag_linear: bool = True
    max_tokens: Annotated[int, Meta(ge=8)] | Auto = "auto"
    head_labels: tuple[str, ...] = ()
    fine_tune: bool | Auto = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    prediction_precision: Literal["float32", "bfloat16"] = "float32"
    learning_rate: Positive | Auto = "auto"
    batch_size: Count = 32
    accumulate: Count = 1
    max_steps: Count | None = None
    epochs: Count = 3


@dataclass(frozen=True)
class EstimatorSettings:
    """The consequent estimator, and the rules that it is first fitted on."""

    kind: Literal["perceptron", "transformer"] = "perceptron"
    width: Count = 32
    depth: Count = 6
    heads: Count = 8
    sampling: Literal["rows", "balanced"] = "rows"
    min_rows: Count = 200
    max_share: Annotated[float, Meta(ge=0.01, le=1)] = 0.95
    reuse: str | None = None
    rules_per_length: Count = 4096
    learning_rate: Positive = 4e-3
    batch_size: Count = 256
    epochs: Whole | Auto = "auto"


@dataclass(frozen=True)
class GeneratorSettings:
    """The network that proposes rules, and its training."""

    kind: Literal["gru", "transformer"] = "gru"
    width: Count = 48
    depth: Count = 1
    heads: Count = 4
    hints: bool = True
    allow_empty: bool = True
    prune: bool = True
    objective: Literal["cost", "likelihood"] = "cost"
    beam_width: Annotated[int, Meta(ge=1, le=64)] = 4
    searched_share: Annotated[float, Meta(ge=0, le=1)] = 0.15
    rows: Count = 8192
    teacher_rows: Count = 2048
    teacher_epochs: Whole = 8
    teacher_learning_rate: Positive = 1e-2
    epochs: Whole = 1
    learning_rate: Positive = 3e-3
    batch_size: Count = 64
    samples: Count = 1
    temperature: Positive = 3.0
    contenders: Annotated[int, Meta(ge=1, le=64)] = 4
    imitation: Weight = 1.0


@dataclass(frozen=True)
class PriorSettings:
    """The cost of a rule; see `jaxlogic.functional.Priors`."""

    gamma: Weight = 0.8
    length_cost: Weight = 0.001
    least_change: Annotated[float, Meta(ge=0, le=0.5)] = 0.01
    support_bonus: Weight = 0.002
    dissent_cost: Weight = 0.15
    simplicity: Annotated[float, Meta(ge=0, le=2)] = 0.2
    balance: Annotated[float, Meta(ge=0, le=1)] | Auto = "auto"
    idle_word_cost: Weight = 0.1
    prefer: tuple[str, ...] = ()
    discourage: tuple[str, ...] = ()
    rising: tuple[str, ...] = ()
    falling: tuple[str, ...] = ()
    preference: Weight = 0.05
    pseudo_rows: Weight | Auto = "auto"
    beta: Positive | Auto = "auto"
    smoothing: Literal["base_rate", "even"] = "base_rate"


@dataclass(frozen=True)
class Settings:
    """Everything that shapes a fit. docs/settings.md describes each key."""

    preset: Literal["default", "paper"] = "default"
    max_length: Annotated[int, Meta(ge=1, le=MAX_LENGTH)] = 4
    min_support: Count | Auto = "auto"
    min_groups: Annotated[int, Meta(ge=1, le=MAX_MIN_GROUPS)] | Auto = "auto"
    selector: Literal["generator", "search", "list"] = "generator"
    max_rules: Annotated[int, Meta(ge=1, le=MAX_RULES)] | None = None
    chooser: Literal["scorecard", "backbone"] = "scorecard"
    random_state: Annotated[int, Meta(ge=0, le=2**32 - 1)] = 0
    validation_share: Annotated[float, Meta(ge=0, le=0.5)] | Auto = "auto"
    sample_rows: Annotated[int, Meta(ge=32, le=65_536)] = 65_536
    search_beam_width: Annotated[int, Meta(ge=1, le=16)] = 2
    probabilities: Literal["counted", "estimated"] = "counted"
    calibrated: bool = True
    loss: Literal["auto", "squared", "poisson", "tweedie", "gamma"] = "auto"
    max_steps: Count | None = 512
    epoch_decay: Annotated[float, Meta(ge=0.01, le=1)] | None = None
    devices: Count | Literal["all"] = 1
    atoms: AtomSettings = field(default_factory=AtomSettings)
    backbone: BackboneSettings = field(default_factory=BackboneSettings)
    text: TextSettings = field(default_factory=TextSettings)
    estimator: EstimatorSettings = field(default_factory=EstimatorSettings)
    generator: GeneratorSettings = field(default_factory=GeneratorSettings)
    prior: PriorSettings = field(default_factory=PriorSettings)


@dataclass(frozen=True)
class FileSettings:
    """How to parse a data file. Options that are left unset are detected from the file."""

    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    percent: Literal["points", "fraction"] | None = None
    missing: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    years: Literal["past", "future"] | None = None
    usual_encoding: str | None = None


@dataclass(frozen=True)
class DataSettings:
    """Where a run's rows come from, and which are held out."""

    source: str = "adult"
    target: str | None = None
    task: Literal["auto", "classification", "regression"] = "auto"
    test: str | None = None
    holdout: Share = 0.2
    sample: Annotated[float, Meta(gt=0, le=1)] = 1.0
    text: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    weight: str | None = None
    exposure: str | None = None
    groups: str | None = None
    time: str | None = None
    id: str | None = None
    file: FileSettings = field(default_factory=FileSettings)


@dataclass(frozen=True)
class RunSettings:
    """A whole training run, as a YAML file describes it.

    `model` holds changes to `Settings`, under their own names.
    """

    data: DataSettings = field(default_factory=DataSettings)
    model: Mapping[str, object] = field(default_factory=dict)
    class_weight: Literal["balanced"] | None = None
    out: str | None = None
    resume: bool = False


# The size of a rule list when `max_rules` is not set.
LIST_RULES = 50
_PAPER_SCHEDULE = {"learning_rate": 1e-5, "batch_size": 16, "epochs": 10}
PRESETS: dict[str, dict[str, object]] = {
    "default": {},
    "paper": {
        "probabilities": "estimated",
        "calibrated": False,
        "loss": "squared",
        "max_steps": None,
        "epoch_decay": 0.95,
        "atoms": {"cuts": "quartiles", "sets": False, "date_parts": False},
        "backbone": {
            **_PAPER_SCHEDULE,
            "reads": "columns",
            "width": 512,
            "depth": 3,
            "dropout": 0,
            "weight_decay": 0.01,
            "patience": 10,
            "final_epochs": 0,
        },
        "text": {
            **_PAPER_SCHEDULE,
            "max_phrases": 0,
            "max_repeats": 0,
            "groups": 0,
            "checked_words": 0,
            "negations": (),
            "decisive_tokens": False,
            "fine_tune": True,
            "max_tokens": 128,
        },
        "estimator": {
            **_PAPER_SCHEDULE,
            "kind": "transformer",
            "width": 512,
            "sampling": "balanced",
            "rules_per_length": 10_000,
        },
        "generator": {
            **_PAPER_SCHEDULE,
            "objective": "likelihood",
            "width": 512,
            "hints": False,
            "teacher_epochs": 0,
            "temperature": 1,
            "beam_width": 1,
            "prune": False,
            "allow_empty": False,
        },
        "prior": {"length_cost": 0, "idle_word_cost": 0, "pseudo_rows": 0, "smoothing": "even"},
    },
}
