"""The rows of a fit: their columns, their targets, and the sample and validation split."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from jaxlogic.config import Settings
from jaxlogic.data import copies
from jaxlogic.data.corpus import Corpus, InMemory
from jaxlogic.data.frames import ColumnLike, TableLike
from jaxlogic.data.limits import check_length
from jaxlogic.data.schema import Schema, find_schema
from jaxlogic.data.special import with_codes
from jaxlogic.data.splits import hold_out, sample_rows, value_strata
from jaxlogic.data.table import Name, Table
from jaxlogic.data.targets import ClassWeight, Target, Task, as_targets, learn_target, name_of
from jaxlogic.errors import InputError, warn_all

FEWEST_TO_VALIDATE = 60
MOST_VALIDATION_ROWS = 16_384


def named_rng(seed: int, name: str, epoch: int = 0) -> np.random.Generator:
    """An RNG for one named stage and epoch, which does not depend on what ran before."""
    return np.random.default_rng([seed, epoch, *name.encode()])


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
        copies: How many times the typical row occurs in the data; 1 if rows are not duplicated.
        originals: Each row's index among the distinct rows. Copies of a row share one index.
        validation: The user's own validation rows and their targets. No row is then held out.
    """

    corpus: Corpus
    schema: Schema
    target: Target
    targets: np.ndarray
    strata: np.ndarray
    held: np.ndarray
    sample: np.ndarray
    sampled: Table
    copies: float
    originals: np.ndarray
    validation: tuple[Corpus, np.ndarray] | None = None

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
    given: object,
    schema: Schema,
    target: Target,
    owner: str,
    across_hosts: Callable[[Corpus], Corpus],
) -> tuple[Corpus, np.ndarray]:
    """The user's own validation rows, checked, and their encoded targets."""
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise InputError("validation must be a pair, as in fit(X, y, validation=(X_val, y_val)).")
    try:
        corpus: Corpus = InMemory(schema.frame(given[0], owner))
        targets = target.encode(as_targets(given[1], len(corpus), owner))
    except InputError as error:
        raise InputError(f"In the validation rows: {error}") from None
    corpus = across_hosts(corpus)
    return corpus, corpus.join(targets)


def prepare_rows(
    corpus: Corpus,
    y: ColumnLike,
    settings: Settings,
    *,
    owner: str,
    task: Task | None,
    schema: Schema | None = None,
    named: bool = True,
    texts: Collection[Name] = (),
    class_weight: ClassWeight = None,
    validation: tuple[TableLike, ColumnLike] | None = None,
    across_hosts: Callable[[Corpus], Corpus] = lambda corpus: corpus,
) -> TrainingSet:
    """Checks the rows of a fit, learns their target and their columns, and splits them.

    Args:
        corpus: The training rows; among several hosts, this host's.
        y: Their targets.
        settings: Those of the fit.
        owner: The public function or class that error messages name.
        task: By default, fractions in `y` mean regression.
        schema: The columns' kinds, if they are known already.
        named: Whether the user named the columns. It is used only if `schema` is None.
        texts: The columns that the user declared as text. It is used only if `schema` is None.
        class_weight: As for a model.
        validation: As for `fit`.
        across_hosts: Turns this host's rows into those of all hosts.
    """
    check_length(len(corpus), "X")
    values = as_targets(y, len(corpus), owner)
    corpus = across_hosts(corpus)
    check_length(len(corpus), "X")
    values = corpus.join(values)
    target = learn_target(values, task, name_of(y), class_weight, settings.loss)
    if class_weight is not None and not target.classes:
        raise InputError("class_weight has no meaning in regression. Leave it out.")
    if schema is None:
        schema, notes = find_schema(corpus.preview(), named, texts)
        warn_all(notes)
    if validation is None:
        return _split_rows(corpus, schema, target, values, settings, holds_out=True)
    given = _given_validation(validation, schema, target, owner, across_hosts)
    data = _split_rows(corpus, schema, target, values, settings, holds_out=False)
    return replace(data, validation=given)


def _split_rows(
    corpus: Corpus,
    schema: Schema,
    target: Target,
    y: np.ndarray,
    settings: Settings,
    holds_out: bool,
) -> TrainingSet:
    """Draws the sample, and any validation rows. Both follow from the seed."""
    targets, seed = target.encode(y), settings.split_seed
    strata = targets if target.classes else value_strata(targets)
    share = _validation_share(settings, len(targets)) if holds_out else 0.0
    in_sample = sample_rows(strata, settings.sample_rows, seed)
    sample = named_rng(seed, "order").permutation(np.flatnonzero(in_sample))
    schema = _with_directions(with_codes(schema, settings.atoms.special), settings, target)
    sampled = schema.read(corpus.take(sample))
    originals = np.arange(len(targets), dtype=np.int32)
    firsts: np.ndarray | slice = slice(None)
    if copies.has_copies(schema, sampled):
        keys = corpus.join(
            np.concatenate([copies.row_keys(schema.read(f)) for f in corpus.frames()])
        )
        originals = copies.find_originals(keys)
        firsts = np.unique(originals, return_index=True)[1]
    return TrainingSet(
        corpus=corpus,
        schema=schema,
        target=target,
        targets=targets,
        strata=strata,
        # Use a different seed from the sample's. With the same seed, the sample would consist
        # mostly of validation rows.
        held=hold_out(strata[firsts], share, seed ^ 0x5EED)[originals],
        sample=sample,
        sampled=sampled,
        copies=copies.typical_copies(originals),
        originals=originals,
    )
