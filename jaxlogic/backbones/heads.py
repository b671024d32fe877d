"""A fine-tuned classifier's own last layer, as the head of a backbone."""

import numpy as np

from jaxlogic.data.spelling import fold
from jaxlogic.data.targets import Target
from jaxlogic.errors import listing, warn_all
from jaxlogic.nn.pretrained import PretrainedEncoder
from jaxlogic.nn.weights import Weights


def _order(labels: tuple[str, ...], classes: tuple[object, ...]) -> list[int] | None:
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
    for order in (
        [names.index(fold(value)) for value in classes if fold(value) in names],
        [found[0] for found in starts if len(found) == 1],
        [
            int(value)
            for value in classes
            if isinstance(value, int | float) and value in range(len(labels))
        ],
    ):
        if len(set(order)) == len(classes):
            return order
    return None


def kept_head(encoder: PretrainedEncoder, target: Target) -> Weights:
    """The checkpoint's head over the target's classes. If it has none that fits, nothing."""
    if not encoder.head:
        return {}
    kernel, bias, labels = encoder.head["kernel"], encoder.head["bias"], encoder.labels
    if len(labels) == 1 and not target.classes:
        return {
            "kernel": kernel / np.float32(target.unit),
            "bias": ((bias - target.origin) / target.unit).astype(np.float32),
        }
    # A single logit is the log-odds of the second class.
    if len(labels) == 1 and target.outputs == 2:
        return {"kernel": np.pad(kernel, [(0, 0), (1, 0)]), "bias": np.pad(bias, (1, 0))}
    if target.classes and (order := _order(labels, target.classes)):
        return {"kernel": kernel[:, order], "bias": bias[order]}
    note = (
        f"The classifier {encoder.name!r} predicts {listing(labels)}, and y holds "
        f"{listing(target.classes) or 'numbers'}, so a new head is trained. To explain it as it is, "
        "give y its labels, or their numbers from 0."
    )
    warn_all([note])
    return {}
