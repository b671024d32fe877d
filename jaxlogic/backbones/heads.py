"""A fine-tuned classifier's own last layer, as the head of a backbone."""

from collections.abc import Sequence

import numpy as np

from jaxlogic.data.literals import fold
from jaxlogic.data.table import as_written
from jaxlogic.data.targets import Target
from jaxlogic.errors import InputError, listing, unknown_name, warn_all
from jaxlogic.nn.pretrained import PretrainedEncoder
from jaxlogic.nn.weights import Weights

# For each class, the position of its logit in the head. A class without one gets the logit 0, so that
# the other class's probability is the sigmoid of its own.
Logits = list[int | None]


def _mapped(entries: Sequence[str], encoder: PretrainedEncoder, target: Target) -> Logits:
    """Reads the setting `text.head_labels`."""
    classes = {fold(as_written(value)): at for at, value in enumerate(target.classes)}
    labels = {fold(label): at for at, label in enumerate(encoder.labels)}
    logits: Logits = [None] * len(classes)
    for entry in entries:
        value, _, label = (part.strip() for part in entry.rpartition("="))
        if fold(value) not in classes:
            raise unknown_name("class before the = of text.head_labels", value, target.classes)
        if fold(label) not in labels:
            raise unknown_name("label of the classifier", label, encoder.labels)
        logits[classes[fold(value)]] = labels[fold(label)]
    if encoder.is_multi_label and (len(logits), logits.count(None)) != (2, 1):
        raise InputError(
            f"{encoder.name!r} is a multi-label classifier, so y needs two classes, and text.head_labels "
            f"one entry, such as '{target.classes[-1]}={encoder.labels[0]}'. Fit one model for each label."
        )
    if not encoder.is_multi_label and len({*logits} - {None}) < len(logits):
        raise InputError(
            f"text.head_labels must give each of {listing(target.classes)} a label of its own."
        )
    return logits


def _one_of_many_labels(labels: Sequence[str], target: Target) -> Logits | None:
    """The one label of a multi-label head that a class is named after, or else a yes-or-no target."""
    names = {fold(label): at for at, label in enumerate(labels)}
    logits = [names.get(fold(value)) for value in target.classes]
    if len(logits) == 2 and logits.count(None) == 1:
        return logits
    if target.classes in ((0, 1), ("no", "yes")) and fold(target.name) in names:
        return [None, names[fold(target.name)]]
    return None


def _matched(labels: Sequence[str], classes: Sequence[object]) -> Logits | None:
    """Matches each class to a logit by name, by name prefix or by number; None if that fails."""
    names = [fold(label) for label in labels]
    starts = [
        [
            at
            for at, name in enumerate(names)
            if name.startswith(fold(value)) or fold(value).startswith(name)
        ]
        for value in classes
    ]
    orders: list[Logits] = [[names.index(fold(value)) for value in classes if fold(value) in names]]
    # Classes 0 and 1 could be any two of three labels, and 1 and 2 any two of "1 star" to "5 stars".
    if len(classes) == len(labels) or all(isinstance(value, str) for value in classes):
        orders.append([found[0] for found in starts if len(found) == 1])
    if list(classes) == list(range(len(labels))):
        orders.append(list(range(len(labels))))
    return next((order for order in orders if len(set(order)) == len(classes)), None)


def _logits(encoder: PretrainedEncoder, target: Target, mapping: Sequence[str]) -> Logits | None:
    if mapping:
        return _mapped(mapping, encoder, target)
    if len(encoder.labels) == 1:  # A single logit is the log-odds of the second class.
        return [None, 0] if target.outputs == 2 else None
    if encoder.is_multi_label:
        return _one_of_many_labels(encoder.labels, target)
    return _matched(encoder.labels, target.classes)


def _mismatch_note(encoder: PretrainedEncoder, target: Target) -> str:
    labels, classes = encoder.labels, target.classes
    pairs = [*zip(classes, (*labels[: len(classes) - 1], labels[-1]), strict=False)]
    example = [f"{value}={label}" for value, label in pairs[-1 if encoder.is_multi_label else 0 :]]
    cure = f"say which label each class is with the setting text.head_labels, such as {example}"
    if encoder.is_multi_label:
        cure = f"fit one model for each label, and name it with text.head_labels, such as {example}"
    if not 0 < len(classes) <= len(labels):
        cure = "give y its labels"
    return (
        f"The classifier {encoder.name!r} predicts {listing(labels)}, and y holds "
        f"{listing(classes) or 'numbers'}, so a new head is trained. To explain it as it is, {cure}."
    )


def kept_head(encoder: PretrainedEncoder, target: Target, mapping: Sequence[str]) -> Weights:
    """The checkpoint's head over the target's classes. If it has none that fits, nothing.

    `mapping` holds the entries `CLASS=LABEL` of the setting `text.head_labels`.
    """
    if mapping and not (target.classes and len(encoder.labels) > 1):
        raise InputError(
            "text.head_labels needs classes in y, and a classifier with several labels as the "
            "backbone. Leave it out."
        )
    if not encoder.head:
        return {}
    kernel, bias = encoder.head["kernel"], encoder.head["bias"]
    if len(encoder.labels) == 1 and not target.classes:
        return {
            "kernel": kernel / np.float32(target.unit),
            "bias": ((bias - target.origin) / target.unit).astype(np.float32),
        }
    if not (target.classes and (logits := _logits(encoder, target, mapping))):
        warn_all([_mismatch_note(encoder, target)])
        return {}
    columns = [-1 if at is None else at for at in logits]
    return {
        "kernel": np.pad(kernel, [(0, 0), (0, 1)])[:, columns],
        "bias": np.pad(bias, (0, 1))[columns],
    }
