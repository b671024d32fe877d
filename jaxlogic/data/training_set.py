"""The rows of a fit: their columns, their targets, and the sample and validation split."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxlogic.config.settings import Settings
from jaxlogic.data.design import (
    Design,
    DesignNames,
    as_group_labels,
    as_weights,
    is_rate,
    nonzero_rows,
)
from jaxlogic.data.frames import ColumnLike, Corpus, InMemory, TableLike
from jaxlogic.data.identifiers import groups_note, identifier_keys, largest_groups, numbered_groups
from jaxlogic.data.kinds import Declared, find_schema, with_named_codes, with_noticed_codes
from jaxlogic.data.repeats import find_originals, has_copies, row_hashes
from jaxlogic.data.schema import Schema
from jaxlogic.data.splits import (
    hold_out,
    named_rng,
    sample_rows,
    value_strata,
)
from jaxlogic.data.table import Name, Table, check_length
from jaxlogic.data.targets import ClassWeight, Target, Task, as_targets, learn_target, name_of
from jaxlogic.errors import InputError, warn_all

Validation = tuple[TableLike, ColumnLike] | tuple[TableLike, ColumnLike, ColumnLike]
# If the average row has fewer copies than this, they stay on one side of the split, and no more is done.
_NOTICEABLE_COPIES = 1.25
FEWEST_TO_VALIDATE = 60
MOST_VALIDATION_ROWS = 16_384


class Labelled(NamedTuple):
    """Checked rows, without those of weight zero.

    Attributes:
        corpus: The rows.
        values: Their targets, as they were given.
        design: Their weights and the user's groups.
        name: The target's name.
    """

    corpus: Corpus
    values: np.ndarray
    design: Design
    name: Name | None


def read_labelled(
    corpus: Corpus,
    y: ColumnLike,
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
    *,
    owner: str,
    across_hosts: Callable[[Corpus], Corpus] = lambda corpus: corpus,
) -> Labelled:
    """Checks the user's rows with their targets, weights and groups.

    Args:
        corpus: The rows; among several hosts, this host's.
        y: Their targets.
        sample_weight: Their weights.
        groups: Their groups.
        owner: The public function or class that error messages name.
        across_hosts: Turns this host's rows into those of all hosts.
    """
    check_length(len(corpus), "X")
    weights, labels = as_weights(sample_weight, len(corpus)), as_group_labels(groups, len(corpus))
    kept = nonzero_rows(weights)
    values = as_targets(y, len(corpus), owner, kept)
    if kept is not None:
        corpus = InMemory(corpus.take(kept), None if corpus.inputs is None else corpus.inputs[kept])
    corpus = across_hosts(corpus)
    check_length(len(corpus), "X")
    weights, labels = (None if own is None else corpus.join(own) for own in (weights, labels))
    design = Design.of(len(corpus if weights is None else weights), weights, labels)
    design = replace(design, names=DesignNames(name_of(sample_weight), name_of(groups)))
    return Labelled(corpus, corpus.join(values), design, name_of(y))


@dataclass(frozen=True, kw_only=True)
class TrainingSet:
    """Labelled rows, before any atom is evaluated.

    Attributes:
        corpus: The rows.
        schema: The kinds of their columns.
        target: What is predicted.
        targets: Class indices, or standardised float64 values.
        strata: The classes, or bins of a numeric target.
        held: Marks the rows that are held out for validation.
        sample: The shuffled positions of the rows that atoms are found and rules are chosen on.
        sampled: Those rows.
        design: The rows' weights and groups.
        split_groups: A number for each row, if there are any that no split may part.
        validation: The user's own validation rows, with encoded targets. No row is then held out.
    """

    corpus: Corpus
    schema: Schema
    target: Target
    targets: np.ndarray
    strata: np.ndarray
    held: np.ndarray
    sample: np.ndarray
    sampled: Table
    design: Design
    split_groups: np.ndarray | None
    validation: Labelled | None = None

    @property
    def weights(self) -> np.ndarray:
        """The weights with which the rows are learned. Their mean is 1."""
        return self.design.for_learning

    @property
    def unheld_sample(self) -> np.ndarray:
        """The positions of the sample's rows that are not held out for validation."""
        return self.sample[~self.held[self.sample]]


def _validation_share(settings: Settings, rows: int) -> float:
    if settings.validation_share != "auto":
        return settings.validation_share
    if rows < FEWEST_TO_VALIDATE:
        return 0.0
    return min(np.clip(1000 / rows, 0.1, 0.15), MOST_VALIDATION_ROWS / rows)


def _with_directions(schema: Schema, settings: Settings, target: Target) -> Schema:
    signs: dict[Name, int] = {}
    for sign, names in ((1, settings.prior.rising), (-1, settings.prior.falling)):
        for column in (schema.column(name, "monotone column") for name in names):
            if column.kind == "text" or (column.kind == "category" and not column.ordered):
                raise InputError(
                    f"Column {column.name!r} has no order, so it can have no direction. Make it "
                    "numbers, or an ordered categorical."
                )
            if signs.setdefault(column.name, sign) != sign:
                raise InputError(f"Column {column.name!r} is both rising and falling. Choose one.")
    if signs and target.outputs > 2:
        raise InputError(
            f"Directions need two classes or a numeric target, but y has {target.outputs} "
            "classes. If they are ordered, number them and use RuleRegressor."
        )
    columns = (replace(c, direction=signs.get(c.name, c.direction)) for c in schema.columns)
    return replace(schema, columns=tuple(columns))


def _given_validation(
    given: object, data: TrainingSet, owner: str, across_hosts: Callable[[Corpus], Corpus]
) -> Labelled:
    """The user's own validation rows, checked, and with encoded targets."""
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise InputError("validation must be a pair, as in fit(X, y, validation=(X_val, y_val)).")
    if len(given) == 2 and data.design.is_weighted:
        raise InputError(
            "The training rows have weights, so the validation rows need theirs too. Pass "
            "validation=(X_val, y_val, weights_val)."
        )
    try:
        corpus = data.schema.corpus(given[0], owner)
        rows = read_labelled(corpus, *given[1:], owner=owner, across_hosts=across_hosts)
        return rows._replace(values=data.target.encode(rows.values))
    except InputError as error:
        raise InputError(f"In the validation rows: {error}") from None


def _identifier_keys(corpus: Corpus, names: Collection[Name]) -> dict[Name, np.ndarray]:
    batches = [
        [identifier_keys(frame[name]) for name in names] for frame in corpus.frames() if names
    ]
    return {
        name: corpus.join(np.concatenate([batch[at] for batch in batches]))
        for at, name in enumerate(names)
    }


def _found_schema(rows: Labelled, declared: Declared) -> Schema:
    """The columns' kinds. If the user gave no groups, an identifier that repeats gives them."""
    preview = rows.corpus.preview()
    if rows.corpus.inputs is not None:  # Concepts often come as zeros and ones.
        numbers = preview.select_dtypes("number")
        is_binary = (numbers.isin((0, 1)) | numbers.isna()).all()
        preview = preview.astype(dict.fromkeys(numbers.columns[is_binary], "boolean"))
    schema, notes = find_schema(preview, declared)
    warn_all(notes)
    if rows.design.groups is not None:
        return schema
    if (found := largest_groups(_identifier_keys(rows.corpus, schema.identifiers))) is None:
        return schema
    warn_all([groups_note(*found)])
    return replace(schema, groups=found[0])


def named_groups(corpus: Corpus, schema: Schema, design: Design) -> Design:
    """The design of some rows, whose groups are taken from the schema's identifier if it has none."""
    if design.groups is not None or schema.groups is None or not len(corpus):
        return design
    (keys,) = _identifier_keys(corpus, [schema.groups]).values()
    if not keys.any():  # A file may lack the column.
        return design
    names = design.names._replace(groups=schema.groups)
    return replace(design, groups=numbered_groups(keys), names=names)


def prepare_rows(
    rows: Labelled,
    settings: Settings,
    *,
    owner: str,
    task: Task | None,
    columns: Schema | Declared,
    class_weight: ClassWeight = None,
    validation: Validation | None = None,
    across_hosts: Callable[[Corpus], Corpus] = lambda corpus: corpus,
) -> TrainingSet:
    """Learns the target and the columns of a fit's rows, and splits them.

    Args:
        rows: The training rows.
        settings: Those of the fit.
        owner: The public function or class that error messages name.
        task: By default, fractions in `y` mean regression.
        columns: The columns' kinds, or else what is known towards finding them.
        class_weight: As for a model.
        validation: As for `fit`.
        across_hosts: As for `read_labelled`.
    """
    weights = rows.design.for_learning
    target = learn_target(rows.values, task, rows.name, class_weight, settings.loss, weights)
    if class_weight is not None and not target.classes:
        raise InputError("class_weight has no meaning in regression. Leave it out.")
    schema = _found_schema(rows, columns) if isinstance(columns, Declared) else columns
    schema = _with_directions(with_named_codes(schema, settings.atoms.special), settings, target)
    schema = replace(schema, inputs=rows.corpus.inputs.layout if rows.corpus.inputs else None)
    data = training_set(rows, schema, target, settings)
    if isinstance(columns, Declared):
        data = replace(
            data, schema=with_noticed_codes(schema, data.sampled, settings.atoms.special)
        )
    if validation is not None:
        return replace(data, validation=_given_validation(validation, data, owner, across_hosts))
    # Use a different seed from the sample's. With the same seed, the sample would consist mostly of
    # validation rows.
    share, seed = _validation_share(settings, len(data.targets)), settings.random_state ^ 0x5EED
    return replace(data, held=hold_out(data.strata, share, seed, data.split_groups))


def training_set(rows: Labelled, schema: Schema, target: Target, settings: Settings) -> TrainingSet:
    """The rows on which a fit or a recount takes its records, with none held out.

    It draws the sample, and if the user gave no groups, it looks for copies of rows.
    """
    corpus, values, design = (
        rows.corpus,
        rows.values,
        named_groups(rows.corpus, schema, rows.design),
    )
    targets, seed = target.encode(values), settings.random_state
    if target.deviance.is_for_amounts and (targets.min() < 0 or not targets.any()):
        raise InputError(
            f"The model's loss, {target.deviance.name!r}, needs targets of 0 or more, and not all 0. "
            "Correct y, or fit again with the setting loss='squared'."
        )
    if design.groups is not None and len(design.group_sizes) < 2:
        raise InputError(
            "All training rows are in one group, so nothing shows what holds for another. "
            "Name a column with more groups."
        )
    if not target.classes and is_rate(target.read(values), design.weights):
        design = replace(design, names=design.names._replace(is_rate=True))
    strata = targets if target.classes else value_strata(targets)
    in_sample = sample_rows(strata, settings.sample_rows, seed)
    sample = named_rng(seed, "order").permutation(np.flatnonzero(in_sample))
    sampled, together = schema.rows(corpus, sample), design.groups
    # Rows with the same concepts are no copies, as their inputs differ.
    if together is None and not schema.inputs and has_copies(schema, sampled):
        keys = np.concatenate([row_hashes(schema.read(frame)) for frame in corpus.frames()])
        together = find_originals(corpus.join(keys)).astype(np.int32)
        copied = replace(design, groups=together, names=design.names._replace(are_copies=True))
        design = copied if copied.typical_size >= _NOTICEABLE_COPIES else design
    return TrainingSet(
        corpus=corpus,
        schema=schema,
        target=target,
        targets=targets,
        strata=strata,
        held=np.zeros(len(targets), bool),
        sample=sample,
        sampled=sampled,
        design=design.measured_on(targets),
        split_groups=together,
    )
