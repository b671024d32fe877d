"""From a model's constructor arguments to settings, code and a fit; and back."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sklearn.utils import check_random_state

from jaxlogic.atoms.custom import NOT_WRAPPED, CustomAtom, as_list, read_given_atoms
from jaxlogic.atoms.word_groups import read_groups
from jaxlogic.backbones.building import split_backbone
from jaxlogic.config.changes import flatten, make_settings, to_dict, update
from jaxlogic.config.settings import Auto, Settings
from jaxlogic.data.frames import ColumnLike, Corpus
from jaxlogic.data.kinds import NO_CODES, Declared, read_code
from jaxlogic.data.targets import Task
from jaxlogic.data.training_set import Validation, prepare_rows, read_labelled
from jaxlogic.errors import InputError, unknown_name
from jaxlogic.io import folder
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.parts import UserCode
from jaxlogic.runtime import check_process
from jaxlogic.training import pipeline
from jaxlogic.training.checkpoints import Checkpoints
from jaxlogic.training.hosts import SharedCorpus, identical_programs
from jaxlogic.training.loop import Callback, Runner
from jaxlogic.training.progress import RunLog

# Constructor arguments that are settings of the same name, and then those that are shorthand for a
# nested setting.
_DIRECT_ARGUMENTS = ("preset", "max_length", "min_support", "selector", "random_state", "max_rules")
_SETTING_OF_ARGUMENT = {
    "backbone": "backbone.name",
    "atoms": "atoms.extra",
    "connectives": "atoms.connectives",
    "rule_set": "atoms.rules",
    "special_values": "atoms.special",
    "word_groups": "text.word_groups",
}
_SIGNS = {"prior.rising": 1, "prior.falling": -1}


def _written_codes(given: object) -> list[str]:
    """`special_values` as the entries of `atoms.special`."""
    if given is None:
        return []
    by_column = {"": given}
    if isinstance(given, Mapping) and given:
        by_column = {f"{name}=": codes for name, codes in given.items()}
    entries = [
        f"{prefix}{code}"
        for prefix, own in by_column.items()
        for code in as_list(own) or [NO_CODES]
    ]
    for entry in entries:
        read_code(entry)
    return entries


def _given_codes(entries: Iterable[str] | Auto) -> object:
    """Undoes `_written_codes`. A mixture of both forms stays as it is written."""
    if entries == "auto":
        return None
    by_column: dict[str | None, list[float]] = {}
    for name, code in map(read_code, entries):
        by_column.setdefault(name, []).extend([] if code is None else [code])
    if None not in by_column:
        return by_column or []
    return by_column[None] if len(by_column) == 1 else list(entries)


def _written_groups(given: object) -> list[str]:
    """`word_groups` as the entries of `text.word_groups`."""
    if given is None:
        return []
    if not isinstance(given, Mapping) or any(
        ":" in str(name) or any("," in str(w) for w in as_list(words))
        for name, words in given.items()
    ):
        raise InputError(
            "word_groups must map names, without colons, to lists of words, without commas."
        )
    return [
        f"{name}: {', '.join(map(str, sorted(words) if isinstance(words, set) else as_list(words)))}"
        for name, words in given.items()
    ]


def _directions(given: object) -> dict[str, list[str]]:
    """`monotone` as settings."""
    if given is None:
        return {}
    if not isinstance(given, Mapping) or any(sign not in (1, 0, -1) for sign in given.values()):
        raise InputError(f"monotone must map columns to 1 (rising) or -1 (falling), not {given!r}.")
    return {
        key: [str(name) for name in given if given[name] == sign] for key, sign in _SIGNS.items()
    }


def from_arguments(arguments: Mapping[str, Any]) -> tuple[Settings, UserCode]:
    """Checks a model's arguments, and splits them into plain settings and the user's code."""
    changes = {} if arguments["settings"] is None else arguments["settings"]
    update(Settings(), changes)
    if doubled := sorted(set(flatten(changes)) & set(_DIRECT_ARGUMENTS)):
        raise InputError(f"Pass {doubled[0]} as an argument of its own, not in `settings`.")
    changes = flatten(changes) | {name: arguments[name] for name in _DIRECT_ARGUMENTS}
    if (seed := arguments["random_state"]) is None or hasattr(seed, "randint"):
        changes["random_state"] = check_random_state(seed).randint(2**31)

    given, backbone = (
        read_given_atoms(arguments["atoms"], arguments["connectives"]),
        arguments["backbone"],
    )
    if callable(backbone) and not hasattr(backbone, "fit"):
        raise InputError(NOT_WRAPPED)
    custom, encoder_name = split_backbone(backbone)
    code = UserCode(
        atoms=given.code,
        backbone=custom,
        generator=arguments["generator"],
        soft_prior=arguments["soft_prior"],
    )
    short = {
        "backbone": encoder_name,
        "rule_set": as_list(arguments["rule_set"]),
        "special_values": _written_codes(arguments["special_values"]),
        "word_groups": _written_groups(arguments["word_groups"]),
    }
    changes |= given.settings | {
        _SETTING_OF_ARGUMENT[name]: value for name, value in short.items() if value
    }
    return make_settings(changes | _directions(arguments["monotone"])), code


def settings_to_arguments(settings: Settings, code: UserCode) -> dict[str, Any]:
    """Undoes `from_arguments`."""
    flat = flatten(to_dict(settings))
    defaults = flatten(to_dict(make_settings({"preset": settings.preset})))
    arguments = {name: flat.pop(name) for name in _DIRECT_ARGUMENTS}
    name, written, connectives, rules, special, groups = map(
        flat.pop, _SETTING_OF_ARGUMENT.values()
    )
    custom_atoms = [item for item in code.atoms.values() if isinstance(item, CustomAtom)]
    signs = [(name, sign) for key, sign in _SIGNS.items() for name in flat.pop(key)]
    if both := {name for name, sign in signs if dict(signs)[name] != sign}:
        raise InputError(f"Column {min(both)!r} is both rising and falling. Choose one.")
    return arguments | {
        "monotone": dict(signs) or None,
        "backbone": name if code.backbone is None else code.backbone,
        "atoms": [*custom_atoms, *written] or None,
        "connectives": [code.atoms.get(name, name) for name in connectives] or None,
        "rule_set": list(rules) or None,
        "special_values": _given_codes(special),
        "word_groups": {name: list(words) for name, words in read_groups(groups).items()} or None,
        "generator": code.generator,
        "soft_prior": code.soft_prior,
        "settings": {key: value for key, value in flat.items() if value != defaults[key]} or None,
    }


def to_arguments(fitted: Fitted) -> dict[str, Any]:
    """The constructor arguments with which a model was fitted."""
    target = fitted.target
    arguments = settings_to_arguments(fitted.settings, fitted.code)
    arguments["text_columns"] = list(fitted.pool.schema.texts) or None
    if target.class_weights:
        by_label = dict(zip(target.classes, target.class_weights, strict=True))
        arguments["class_weight"] = "balanced" if target.balanced else by_label
    return arguments


def nested_settings(settings: object) -> dict[str, object]:
    """The `settings` argument under scikit-learn's names, such as `settings__prior__gamma`."""
    given = flatten(settings) if isinstance(settings, Mapping) else {}
    return {f"settings__{key.replace('.', '__')}": value for key, value in given.items()}


def changed_settings(
    settings: Mapping[str, object] | None, nested: Mapping[str, object]
) -> dict[str, object]:
    """A new `settings` argument, with changes under scikit-learn's names. `fit` checks the values."""
    changes = flatten(
        {key.removeprefix("settings__").replace("__", "."): v for key, v in nested.items()}
    )
    known = flatten(to_dict(Settings()))
    for key in changes:
        if key not in (*known, "backbone"):
            raise unknown_name(
                "setting", next(iter(nested_settings({key: 0}))), nested_settings(known)
            )
    return flatten(settings or {}) | changes


def _with_reused_model(settings: Settings, code: UserCode) -> tuple[Settings, Fitted | None]:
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
    estimator = replace(reused.settings.estimator, reuse=path)
    return replace(settings, estimator=estimator), reused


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
    log: RunLog | None = None,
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
        log: Where to report it, if not just as the argument `verbose` says.
    """
    check_process()
    settings, code = from_arguments(arguments)
    settings, reused_model = _with_reused_model(settings, code)
    runner = Runner(
        settings=settings,
        log=log or RunLog(bool(arguments["verbose"])),
        checkpoints=checkpoints,
        callbacks=_callbacks(callbacks),
    )
    owner = "RuleRegressor" if task == "regression" else "RuleClassifier"

    def across_hosts(rows: Corpus) -> Corpus:
        return SharedCorpus(rows) if runner.spans_hosts else rows

    with (
        runner.log.heartbeat(),
        identical_programs() if runner.spans_hosts else contextlib.nullcontext(),
    ):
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
