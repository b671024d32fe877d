"""From a model's arguments and the user's rows to the pipeline."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxlogic.config import Settings
from jaxlogic.data.corpus import Corpus
from jaxlogic.data.frames import ColumnLike
from jaxlogic.data.schema import Declared
from jaxlogic.data.targets import Task
from jaxlogic.data.training_set import Validation, prepare_rows, read_labelled
from jaxlogic.errors import InputError
from jaxlogic.inference.fitted import Code, Fitted
from jaxlogic.io import folder
from jaxlogic.models.arguments import from_arguments
from jaxlogic.runtime.forks import check_process
from jaxlogic.training import pipeline
from jaxlogic.training.checkpoints import Checkpoints
from jaxlogic.training.hosts import SharedCorpus, identical_programs
from jaxlogic.training.loop import Callback, Runner


def _with_reused_model(settings: Settings, code: Code) -> tuple[Settings, Fitted | None]:
    """Opens the model that `estimator.reuse` names, and takes over its estimator's settings."""
    path = settings.estimator.reuse
    if path is None:
        return settings, None
    reused = folder.read(Path(path), code.items())
    length, objective = reused.settings.max_length, reused.settings.generator.objective
    if not reused.estimator:
        raise InputError(
            f"{path} has no estimator to reuse. Name a model with a Gumbel-trained generator."
        )
    if (length, objective) != (settings.max_length, settings.generator.objective):
        raise InputError(
            f"The estimator of {path} is for max_length={length} and "
            f"generator.objective={objective}. Use the same, or fit a new one."
        )
    estimator = dataclasses.replace(reused.settings.estimator, reuse=path)
    return dataclasses.replace(settings, estimator=estimator), reused


def _callbacks(given: Iterable[Callback] | Callback | None) -> tuple[Callback, ...]:
    callbacks = tuple(given) if isinstance(given, Iterable) else () if given is None else (given,)
    for callback in callbacks:
        if not callable(callback):
            raise InputError(f"A callback must be a function of one dictionary, not {callback!r}.")
    return callbacks


def fit_rows(
    arguments: Mapping[str, Any],
    task: Task,
    corpus: Corpus,
    y: ColumnLike,
    *,
    declared: Declared,
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
    validation: Validation | None = None,
    callbacks: Iterable[Callback] | Callback = (),
    checkpoints: Checkpoints | None = None,
) -> Fitted:
    """Checks what the user gave, and runs the pipeline.

    Args:
        arguments: A model's constructor arguments.
        task: What kind of model it is.
        corpus: The training rows; among several hosts, this one's.
        y: Their targets.
        declared: What is known of the columns.
        sample_weight: As for `fit`.
        groups: As for `fit`.
        validation: As for `fit`.
        callbacks: As for `fit`.
        checkpoints: Where to keep progress.
    """
    check_process()
    settings, code = from_arguments(arguments)
    settings, reused_model = _with_reused_model(settings, code)
    runner = Runner(
        settings=settings,
        verbose=bool(arguments["verbose"]),
        checkpoints=checkpoints,
        callbacks=_callbacks(callbacks),
    )
    owner = "RuleRegressor" if task == "regression" else "RuleClassifier"

    def across_hosts(rows: Corpus) -> Corpus:
        return SharedCorpus(rows) if runner.spans_hosts else rows

    with identical_programs() if runner.spans_hosts else contextlib.nullcontext():
        data = prepare_rows(
            read_labelled(corpus, y, sample_weight, groups, owner=owner, across_hosts=across_hosts),
            settings,
            owner=owner,
            task=task,
            columns=declared,
            class_weight=arguments.get("class_weight"),
            validation=validation,
            across_hosts=across_hosts,
        )
        return pipeline.fit(runner, data, code, reused_model)
