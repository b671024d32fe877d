"""From a model's arguments and the user's rows to the pipeline."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxlogic.config import Settings
from jaxlogic.data.corpus import Corpus, InMemory
from jaxlogic.data.limits import check_length
from jaxlogic.data.schema import Schema
from jaxlogic.data.table import Name
from jaxlogic.data.targets import Target, Task, as_targets, learn_target, name_of
from jaxlogic.data.training_set import learn_schema, split_rows
from jaxlogic.errors import InputError, warn_all
from jaxlogic.inference.fitted import Code, Fitted
from jaxlogic.io import folder
from jaxlogic.models.arguments import from_arguments
from jaxlogic.runtime.forks import check_process
from jaxlogic.training import pipeline
from jaxlogic.training.checkpoints import Checkpoints
from jaxlogic.training.hosts import SharedCorpus, host_notes
from jaxlogic.training.loop import Callback, Runner


def _with_donor(settings: Settings, code: Code) -> tuple[Settings, Fitted | None]:
    """Opens the model that `estimator.reuse` names, and takes over its estimator's settings."""
    path = settings.estimator.reuse
    if path is None:
        return settings, None
    donor = folder.read(Path(path), code.items())
    length, objective = donor.settings.max_length, donor.settings.generator.objective
    if not donor.estimator:
        raise InputError(
            f"{path} has no estimator to reuse. Name a model with a Gumbel-trained generator."
        )
    if (length, objective) != (settings.max_length, settings.generator.objective):
        raise InputError(
            f"The estimator of {path} is for max_length={length} and "
            f"generator.objective={objective}. Use the same, or fit a new one."
        )
    estimator = dataclasses.replace(donor.settings.estimator, reuse=path)
    return dataclasses.replace(settings, estimator=estimator), donor


def _callbacks(given: Iterable[Callback] | Callback | None) -> tuple[Callback, ...]:
    callbacks: Any = (
        tuple(given) if isinstance(given, Iterable) else () if given is None else (given,)
    )
    for callback in callbacks:
        if not callable(callback):
            raise InputError(f"A callback must be a function of one dictionary, not {callback!r}.")
    return callbacks


def _validation(
    given: Any, schema: Schema, target: Target, runner: Runner, owner: str
) -> tuple[Corpus, np.ndarray] | None:
    """The user's own validation rows, and their encoded targets."""
    if given is None:
        return None
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise InputError("validation must be a pair, as in fit(X, y, validation=(X_val, y_val)).")
    try:
        corpus: Corpus = InMemory(schema.frame(given[0], owner))
        targets = target.encode(as_targets(given[1], len(corpus), owner))
    except InputError as error:
        raise InputError(f"In the validation rows: {error}") from None
    corpus = SharedCorpus(corpus) if runner.spans_hosts else corpus
    return corpus, corpus.join(targets)


def fit_rows(
    arguments: Mapping[str, Any],
    task: Task,
    corpus: Corpus,
    y: Any,
    *,
    named: bool,
    texts: list[Name],
    validation: Any = None,
    callbacks: Iterable[Callback] | Callback = (),
    checkpoints: Checkpoints | None = None,
) -> Fitted:
    """Checks what the user gave, and runs the pipeline.

    Args:
        arguments: A model's constructor arguments.
        task: What kind of model it is.
        corpus: The training rows; among several hosts, this one's.
        y: Their targets.
        named: Whether the columns' names are the user's.
        texts: The declared text columns.
        validation: As for `fit`.
        callbacks: As for `fit`.
        checkpoints: Where to keep progress.
    """
    check_process()
    check_length(len(corpus), "X")
    owner = "RuleRegressor" if task == "regression" else "RuleClassifier"
    settings, code = from_arguments(arguments)
    settings, donor = _with_donor(settings, code)
    runner = Runner(
        settings=settings,
        verbose=bool(arguments["verbose"]),
        checkpoints=checkpoints,
        callbacks=_callbacks(callbacks),
    )
    warn_all(host_notes() if runner.spans_hosts else [])
    values = as_targets(y, len(corpus), owner)
    corpus = SharedCorpus(corpus) if runner.spans_hosts else corpus
    values = corpus.join(values)
    target = learn_target(values, task, name_of(y), arguments.get("class_weight"))
    schema, notes = learn_schema(corpus, named, texts)
    if donor and {c.name for c in donor.pool.schema.columns} - {c.name for c in schema.columns}:
        raise InputError(
            "The estimator of estimator.reuse was fitted on other columns. Pass the same."
        )
    warn_all(notes)
    others = _validation(validation, schema, target, runner, owner)
    data = split_rows(corpus, schema, target, values, settings, validate=others is None)
    return pipeline.fit(runner, data, code, others, donor)
