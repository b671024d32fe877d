"""The targets, weights and groups of rows that a fitted model is judged on."""

import dataclasses
from collections.abc import Iterator

from jaxlogic.data.corpus import InMemory
from jaxlogic.data.design import Design, DesignNames, as_group_labels, as_weights
from jaxlogic.data.frames import ColumnLike
from jaxlogic.data.targets import as_targets, name_of
from jaxlogic.data.training_set import named_groups
from jaxlogic.errors import InputError, warn_all
from jaxlogic.explain.predictions import Predictions
from jaxlogic.inference.fitted import Fitted


def labelled_predictions(
    rows: Predictions,
    y: ColumnLike | None,
    sample_weight: ColumnLike | None,
    groups: ColumnLike | None,
    owner: str | None,
) -> Predictions:
    """The rows with what the user knows of them, and without those of weight zero.

    `owner` is what needs the targets, for error messages; None if there are none.
    """
    count, trained = len(rows.table), rows.fitted.index.design
    names = DesignNames(name_of(sample_weight), name_of(groups))
    design = Design.of(as_weights(sample_weight, count), as_group_labels(groups, count), names)
    table, targets = rows.table if design.kept is None else rows.table.take(design.kept), None
    design = named_groups(InMemory(table.frame), rows.fitted.pool.schema, design)
    if owner is not None:
        targets = rows.fitted.target.read(as_targets(y, count, owner, design.kept))
        design = design.measured_on(targets)
        warn_all(missing_weight_notes(rows.fitted, design))
    if trained.has_own_groups:
        # A few new groups may look alike by chance, and unnamed ones are taken to be like the old.
        measured = design.correlation if len(design.group_sizes) > 1 else 0
        design = dataclasses.replace(
            design,
            correlation=max(measured, trained.correlation),
            assumed_size=min(trained.typical_size, len(table)) if design.groups is None else 1.0,
        )
    return Predictions(rows.predictor, table, targets, design)


def missing_weight_notes(fitted: Fitted, design: Design) -> Iterator[str]:
    """Yields a warning if the training rows had weights, and some new labelled rows have none.

    That is right after downsampling, where new rows do count alike. Rates without their exposures are
    refused.
    """
    if fitted.index.design.relative is not None and design.weights is None:
        if fitted.index.design.names.is_rate:
            raise InputError(
                "The model predicts a rate, so labelled rows need their exposures. Pass them as "
                "sample_weight."
            )
        yield (
            "The model's records are weighted, but these rows have no weights, so they all count alike. "
            "Pass theirs as sample_weight (--weight or --exposure)."
        )


def missing_group_notes(fitted: Fitted, design: Design) -> Iterator[str]:
    """Likewise for groups, where intervals or tests are made on the new rows."""
    if fitted.index.design.has_own_groups and design.groups is None:
        yield (
            "The model's rows came in groups, but these have none, so it is unknown which belong together. "
            "Pass theirs as groups (--groups)."
        )


def missing_design_notes(fitted: Fitted, design: Design) -> list[str]:
    """Both kinds of warning."""
    return [*missing_weight_notes(fitted, design), *missing_group_notes(fitted, design)]
