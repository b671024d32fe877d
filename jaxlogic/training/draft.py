"""A fit in progress: its encoded rows, and whatever has been trained so far."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import CUSTOM
from jaxlogic.atoms.discovery import find_min_support
from jaxlogic.atoms.inspection import direction_notes, inspect_atoms
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.atoms.word_groups import MOST_CLASSES, NUMBERS
from jaxlogic.backbones import building, external
from jaxlogic.backbones.neural import NeuralBackbone
from jaxlogic.backbones.protocol import Backbone, Inputs
from jaxlogic.backbones.truths import TruthFeaturizer
from jaxlogic.config import Settings, flatten, make_settings
from jaxlogic.data.corpus import Corpus, InMemory
from jaxlogic.data.schema import left_out_notes
from jaxlogic.data.table import Table
from jaxlogic.data.targets import Target, Task, as_targets, learn_target, name_of
from jaxlogic.data.training_set import FEWEST_TO_VALIDATE, TrainingSet, named_rng, split_rows
from jaxlogic.errors import InputError, warn_all
from jaxlogic.inference.context import preference_costs, usable_atoms
from jaxlogic.inference.fitted import Fitted, Tuning
from jaxlogic.inference.index import RowIndex, Rows
from jaxlogic.inference.predictor import Predictor
from jaxlogic.inference.relevance import find_relevance
from jaxlogic.inference.selectors import EncodedRows
from jaxlogic.nn import PretrainedEncoder
from jaxlogic.nn.weights import Weights
from jaxlogic.runtime.blocks import take
from jaxlogic.training.condensing import condense
from jaxlogic.training.trailing import trailing_notes


class LabelledRows(NamedTuple):
    """Rows as a backbone learns from them: packed truths, its own inputs, and encoded targets."""

    truth: np.ndarray
    inputs: Inputs
    targets: np.ndarray


@dataclass(frozen=True, kw_only=True, repr=False)
class Draft:
    """A fit in progress. Each step of the method returns a new one; the fields are internal.

    Attributes:
        settings: What is being fitted.
        target: What it predicts.
        pool: The atoms.
        rows: All training rows, in the order given.
        strata: Their classes, or the bins of their targets.
        held: Marks those that are held out for validation. They are counted once tuning is over.
        sample: The shuffled positions of the rows that rules are chosen on.
        validation: The held-out rows, or the user's own, which are never counted. Shuffled.
        backbone: Before its stage, with only those weights that are not random.
        corpus: The training rows as they were given.
        sample_texts: The text columns of the sample, and whatever else their atoms read.
        validation_texts: The same of the validation rows.
        wants_groups: Whether word groups are still to be found.
        tuning: The numbers that the fit has chosen so far.
        soft_prior: The user's own cost of a rule.
        sharpness: The factor that `index_rows` is to put on the network's logits.
        companion: The trees or the linear model that it is to add to them.
        judged: From `calibrate` on, validation rows as a backbone that had not seen them read them.
        predictor: From `index_rows` on, the model as it stands.
        encoded: From then on, the sample as selectors see it.
        taught: From the imitation stage on, the search's rules for the first rows of `encoded`.
    """

    settings: Settings
    target: Target
    pool: AtomPool
    rows: LabelledRows
    strata: np.ndarray
    held: np.ndarray
    sample: np.ndarray
    validation: LabelledRows
    backbone: Backbone
    corpus: Corpus
    sample_texts: Table
    validation_texts: Table
    wants_groups: bool
    tuning: Tuning
    soft_prior: Callable[..., Any] | None = None
    sharpness: float = 1.0
    companion: Weights = dataclasses.field(default_factory=dict)
    judged: EncodedRows | None = None
    predictor: Predictor | None = None
    encoded: EncodedRows | None = None
    taught: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"<Draft of {len(self.held):,} rows and {len(self.pool) - 1:,} atoms>"

    def indexed(self) -> tuple[Predictor, EncodedRows]:
        """What `index_rows` has added."""
        if self.predictor is None or self.encoded is None:
            raise InputError("The draft's rows are not indexed yet. Call index_rows(draft) first.")
        return self.predictor, self.encoded

    def trained_backbone(self) -> Backbone:
        """The backbone, once it has all its weights."""
        if isinstance(self.backbone, NeuralBackbone) and "head/kernel" not in self.backbone.weights:
            raise InputError(
                "The draft's backbone has no weights yet. Train its backbone_stage first."
            )
        return self.backbone

    def citable(self, truth: np.ndarray, texts: Table) -> np.ndarray:
        """The packed truths of some rows, without those that rest on negated words."""
        return self.pool.evaluate(texts, citable=True) if self.pool.negations else truth

    def calibrated_backbone(self) -> Backbone:
        """The backbone with what `calibrate` has fitted for it."""
        backbone = self.trained_backbone()
        return (
            backbone.blended(self.sharpness, self.companion)
            if isinstance(backbone, NeuralBackbone)
            else backbone
        )

    def with_networks(
        self, generator: Weights | None = None, estimator: Weights | None = None
    ) -> "Draft":
        """The draft with new weights for its generator or its estimator."""
        return dataclasses.replace(
            self, predictor=self.indexed()[0].with_networks(generator, estimator)
        )

    def _dear_cost(self) -> float | None:
        """The cost above which the generator's rules are for the share of rows that may be searched."""
        (predictor, encoded), own = self.indexed(), self.settings.generator
        if not (own.searched_share and own.prune):
            return None
        _, costs = predictor.selector.choose(
            predictor.context, predictor.generator, take(encoded, slice(-512, None))
        )
        return float(np.quantile(costs, 1 - own.searched_share))

    def finished(self) -> Fitted:
        """The model as it stands. Without a generator, it chooses its rules by search."""
        fitted = dataclasses.replace(self.indexed()[0].fitted, unseen=self.judged)
        if fitted.settings.probabilities == "estimated" and not (
            fitted.generator and fitted.estimator
        ):
            raise InputError(
                "Estimated probabilities need a generator and an estimator. Train both."
            )
        if fitted.settings.max_rules:
            book = Predictor(condense(fitted))
            if self.judged is not None:
                rules, given, beliefs, _ = book.choose([self.judged])
                targets = self.validation.targets
                warn_all(
                    trailing_notes(
                        book.fitted, book.stated(rules)[given], beliefs, targets[: len(given)]
                    )
                )
            return book.fitted
        if fitted.generator:
            return dataclasses.replace(
                fitted, tuning=dataclasses.replace(fitted.tuning, dear_cost=self._dear_cost())
            )
        return dataclasses.replace(
            fitted, settings=dataclasses.replace(fitted.settings, selector="search")
        )

    def model_of(self, rows: Rows, sample: Rows, z: np.ndarray) -> Fitted:
        """A model without a generator that counts on `rows`, given the `z` of a `sample` of them."""
        return Fitted(
            settings=self.settings,
            target=self.target,
            pool=self.pool,
            backbone=self.backbone,
            relevance=find_relevance(self.pool, sample, z),
            tuning=self.tuning,
            index=RowIndex.of(rows),
            soft_prior=self.soft_prior,
        )


def _without_idle_columns(pool: AtomPool, settings: Settings, reads_frame: bool) -> AtomPool:
    """Drops the columns that nothing reads from the schema, and warns of all that are left out."""
    schema = pool.schema
    reads_frame = reads_frame or any(atom.op == CUSTOM for atom in pool)
    used = {*schema.texts, *(atom.column for atom in pool)}
    if reads_frame or settings.backbone.reads == "columns":
        used = set(schema.names)
    reason = "none of its values is common or telling enough"
    idle = tuple((column.name, reason) for column in schema.columns if column.name not in used)
    left_out = () if reads_frame else schema.left_out + idle
    no_atom = (
        ["No column gives an atom, so every row gets the base rate."] if len(pool) == 1 else []
    )
    warn_all([*left_out_notes(left_out), *no_atom])
    columns = tuple(column for column in schema.columns if column.name in used)
    return dataclasses.replace(
        pool, schema=dataclasses.replace(schema, columns=columns, left_out=left_out)
    )


def encode_corpus(corpus: Corpus, pool: AtomPool, featurizers: list[Any]) -> list[np.ndarray]:
    """One pass over all rows, for their packed truths and each featurizer's array."""
    batches = []
    for table in map(pool.schema.read, corpus.frames()):
        truth = pool.evaluate(table)
        batches.append([truth, *(featurizer(table, truth) for featurizer in featurizers)])
    return [corpus.join(np.concatenate(parts)) for parts in zip(*batches, strict=True)]


def _network_rows(
    corpus: Corpus, targets: np.ndarray, pool: AtomPool, backbone: NeuralBackbone
) -> LabelledRows:
    # The part that reads the truths comes last, and gets a view of them.
    views = [part for part in backbone.featurizers if isinstance(part, TruthFeaturizer)]
    truth, *inputs = encode_corpus(
        corpus, pool, [p for p in backbone.featurizers if p not in views]
    )
    return LabelledRows(truth, (*inputs, *(part.select(truth) for part in views)), targets)


def new_draft(
    data: TrainingSet,
    pool: AtomPool,
    settings: Settings,
    *,
    backbone: Any = None,
    soft_prior: Callable[..., Any] | None = None,
    validation: tuple[Corpus, np.ndarray] | None = None,
) -> Draft:
    """Evaluates the atoms on all rows, and gives them to a new backbone or to the user's own."""
    # A wrong name in a prior should not cost the training of a backbone.
    usable_atoms(pool, settings), preference_costs(pool, settings)
    reads_frame = backbone is not None and not isinstance(backbone, PretrainedEncoder)
    pool = _without_idle_columns(pool, settings, reads_frame)
    seed, sample, reader = settings.random_state, data.sample, backbone
    if external.is_model(backbone):
        reader, beliefs = external.adopt_model(backbone, data, seed)
        rows = LabelledRows(encode_corpus(data.corpus, pool, [])[0], (beliefs,), data.targets)
    else:
        reader = building.new_backbone(data, pool, settings, backbone)
        rows = _network_rows(data.corpus, data.targets, pool, reader)
        reader = building.standardised(reader, take(rows.inputs, sample))
    if validation is None:
        others, order, corpus = rows, np.flatnonzero(data.held), data.corpus
    else:
        corpus, targets = validation
        table = pool.schema.read(corpus.take(order := np.arange(len(corpus))))
        truth = pool.evaluate(table)
        others = LabelledRows(truth, reader.featurize(table, truth), targets)
    support, prior = find_min_support(data, settings), settings.prior
    warn_all(inspect_atoms(pool, data.sampled, rows.truth[sample], data.targets[sample], support))
    outcome = f"the chance of {data.target.classes[-1]!r}" if data.target.classes else "the target"
    warn_all(direction_notes(pool, rows.truth[sample], data.targets[sample], outcome))
    holding = np.quantile(np.bitwise_count(rows.truth[sample]).sum(axis=1), 0.99)
    order = named_rng(settings.split_seed, "order").permutation(order)
    text = settings.text
    has_texts = bool(pool.schema.texts)
    wants_groups = bool(
        has_texts and text.groups and settings.atoms.discover and not settings.atoms.rules
    )
    if wants_groups:  # Of each number's two atoms, one holds.
        holding += (
            len(NUMBERS)
            * len(pool.schema.texts)
            * text.groups
            * max(min(data.target.outputs, MOST_CLASSES) * 2 // 3, 2)
        )
    return Draft(
        settings=settings,
        target=data.target,
        pool=pool,
        rows=rows,
        strata=data.strata,
        held=data.held,
        sample=sample,
        validation=take(others, order),
        corpus=data.corpus,
        sample_texts=data.sampled if has_texts else Table.empty(),
        validation_texts=pool.schema.read(
            corpus.take(order) if len(order) else data.sampled.frame[:0]
        )
        if has_texts
        else Table.empty(),
        wants_groups=wants_groups,
        backbone=reader,
        tuning=Tuning(
            min_support=support,
            # Without rows to fit it on, half a row leaves a rule of one row its own decision.
            beta=(1.0 if len(data.targets) >= FEWEST_TO_VALIDATE else 0.5)
            if prior.beta == "auto"
            else prior.beta,
            pseudo_rows=0.0 if prior.pseudo_rows == "auto" else prior.pseudo_rows,
            copies=data.copies,
            # Room for the atoms that hold on almost any row.
            max_candidates=min(settings.atoms.max_candidates, bits.bucket(int(holding) + 1, 32)),
        ),
        soft_prior=soft_prior,
    )


def start_draft(
    atoms: AtomPool,
    X: Any,
    y: Any,
    *,
    backbone: Any = None,
    task: Task | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Draft:
    """Evaluates the atoms on the training rows, holds some out, and sets up an untrained backbone.

    Args:
        atoms: From `find_atoms`. Give that the same rows and settings, and its cuts will not have
            seen the targets of the validation rows.
        X: The training rows, with the columns that the atoms were found on.
        y: One target for each row.
        backbone: Whatever a model takes as its `backbone`, such as the result of `load_encoder`.
        task: `"classification"` or `"regression"`. By default, fractions in `y` mean regression.
        settings: By name, as in docs/settings.md. Those of epochs and rates have no effect here.
    """
    own, name = building.split_backbone(backbone)
    resolved = make_settings(flatten(settings or {}) | ({"backbone.name": name} if name else {}))
    if resolved.estimator.reuse:
        raise InputError("estimator.reuse works only in a model's fit. Leave it out of a draft.")
    corpus = InMemory(atoms.schema.frame(X, "the pool of atoms"))
    values = as_targets(y, len(corpus), "start_draft")
    data = split_rows(
        corpus, atoms.schema, learn_target(values, task, name_of(y)), values, resolved
    )
    return new_draft(data, atoms, resolved, backbone=building.checked_backbone(own, data, resolved))


def index_rows(draft: Draft) -> Draft:
    """Freezes the backbone, and sorts and packs all rows by its beliefs, so that rules can be counted.

    Args:
        draft: One whose backbone is trained.
    """
    if draft.predictor and (draft.predictor.fitted.generator or draft.predictor.fitted.estimator):
        raise InputError(
            "Indexing again would discard the draft's generator and estimator. Call index_rows "
            "once, before their stages."
        )
    backbone, (truth, inputs, targets) = draft.calibrated_backbone(), draft.rows
    beliefs = np.empty((len(truth), backbone.outputs), np.float32)
    z, beliefs[draft.sample] = backbone.run(take(inputs, draft.sample))
    rest = np.delete(np.arange(len(truth)), draft.sample)
    for start in range(0, len(rest), 65_536):
        some = rest[start : start + 65_536]
        beliefs[some] = backbone.run(take(inputs, some))[1]
    rows = Rows(truth, targets, draft.strata, beliefs)
    draft, sample = (
        dataclasses.replace(draft, backbone=backbone, sharpness=1.0, companion={}),
        rows.take(draft.sample),
    )
    return dataclasses.replace(
        draft,
        predictor=Predictor(draft.model_of(rows, sample, z)),
        encoded=EncodedRows(draft.citable(sample.truth, draft.sample_texts), z, sample.beliefs),
        taught=None,
    )
