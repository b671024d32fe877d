"""Turns the commands' arguments into data sources and rows, and checks their output paths."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from jaxlogic.cli.options import ROLES, FileOptions
from jaxlogic.cli.terminal import note, notes, say
from jaxlogic.config.changes import parse_yaml, to_dict, update
from jaxlogic.config.settings import FileSettings
from jaxlogic.data.table import Name
from jaxlogic.errors import InputError
from jaxlogic.explain.reasons import Phrase
from jaxlogic.files.labels import Roles, SourceRows
from jaxlogic.files.sources import ADULT, is_adult
from jaxlogic.files.writers import write_table
from jaxlogic.io.folder import check_destination
from jaxlogic.models.base import RuleModel, fitted_of
from jaxlogic.models.estimators import load
from jaxlogic.models.model_source import (
    Source,
    are_training_rows,
    held_out_rows,
    trained_from,
    training_positions,
)


def source_of(data: str, file: FileOptions) -> Source:
    """A data source with the user's file options, and their columns of weights and groups."""

    roles = Roles(**{name: str(file[name]) for name in ROLES if name in file})
    options = {name: value for name, value in file.items() if name not in ROLES}
    return Source(data, update(FileSettings(), options), roles=roles)


def read_rows(
    model: RuleModel,
    data: str | None,
    file: FileOptions,
    target: str | None,
    needed: bool,
    group: str | None = None,
) -> SourceRows:
    """Reads the rows of `data`, or the model's held-out rows if `data` is None.

    Targets are included if the source has them. With `needed`, their absence is an error.
    """

    if not data and (target or file):
        raise InputError(
            "--target and the options on a file's form or columns need a data file. Name one."
        )
    source = source_of(data or "", file)
    rows = (
        source.labelled(model, target, needed, group)
        if data
        else held_out_rows(model, source.notes)
    )
    notes(source.notes)
    return rows


def training_rows(
    model: RuleModel,
    data: str,
    file: FileOptions,
    target: str | None,
    group: str | None = None,
) -> SourceRows:
    """Reads the rows of the training source that the model was fitted on, as `train` read them."""

    name, options = _as_in_training(model, data, file)
    rows = read_rows(model, name, options, target, True, group)
    return rows.where(training_positions(model, rows.X))


def with_training_rows(
    model: RuleModel,
    data: str | None,
    file: FileOptions,
    target: str | None,
    is_needed: bool = True,
) -> RuleModel:
    """A book or a list with its rows again, from the source `data` or from the one that it remembers."""
    if fitted_of(model).rows is not None:
        return model
    try:
        if not (name := data or trained_from(model).source):
            raise InputError("It does not remember a file.")
        rows = training_rows(model, name, file if data else {}, target if data else None)
        return model.with_rows(rows.X, rows.y, **rows.design)
    except InputError as error:
        if not (is_needed or data):
            return model
        raise InputError(
            f"This needs the training rows, which a saved {fitted_of(model).form} does not hold. Name the "
            f"training file, as it was, with --training. ({error})"
        ) from None


def remembered_rows(model: RuleModel) -> pd.DataFrame | None:
    """The training rows from the file that the model remembers, if a ban would need them."""

    source = trained_from(model).source
    if not source or fitted_of(model).backbone.reads_truth_alone:
        return None
    cure = "Name the training file with --training."
    try:
        X = training_rows(model, source, {}, None).X
    except InputError as error:
        raise InputError(f"A ban needs the training rows again. {cure} ({error})") from None
    if not are_training_rows(model, X):
        raise InputError(f"A ban needs the training rows again, and {source} has changed. {cure}")
    return X


def _as_in_training(
    model: RuleModel, data: str, file: FileOptions
) -> tuple[str, dict[str, object]]:
    """Returns a training source's name and file options, which default to those given to `train`."""

    name = f"{ADULT}@train" if data == ADULT and is_adult(data) else data
    return name, to_dict(trained_from(model).file) | file


def opened(folder: Path, data: str | None = None, *outputs: Path | None) -> RuleModel:
    """Loads a model. Raises if an output would overwrite another output, part of the model or a data file."""
    model, paths = load(folder), [path for path in outputs if path]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("Two outputs have the same name. Give each its own.")
    for path in paths:
        if path.is_dir() or folder.resolve() in path.resolve().parents:
            raise InputError(f"{path} is a folder, or lies in the model's. Name a file elsewhere.")
    check_not_data(paths, [data, trained_from(model).source, trained_from(model).test])
    return model


def write_out(path: Path, frame: pd.DataFrame) -> None:
    """Writes a table, and says so."""
    write_table(path, frame)
    say(f"Wrote {path}", aside=True)


def check_not_data(outputs: Sequence[Path], data: Sequence[str | None]) -> None:
    """Raises if an output would overwrite one of the data files."""
    sources = [Path(name) for name in data if name and Path(name).exists()]
    for path in outputs:
        if path.exists() and any(map(path.samefile, sources)):
            raise InputError(f"Writing {path} would replace the data file. Choose another name.")


def check_new_model(out: Path, source: Path, may_replace: bool) -> None:
    """Raises unless a model that is made from the one in `source` may be saved to `out`."""

    if source.resolve() in out.resolve().parents:
        raise InputError(f"{out} lies inside the model {source}. Name a folder elsewhere.")
    if out.exists() and out.samefile(source) and not may_replace:
        raise InputError(
            f"{out} is the model that this command reads, and would be lost. Name another folder, or "
            "pass --replace."
        )
    check_destination(out)


def rows_if_any(
    model: RuleModel, data: str | None, file: FileOptions, target: str | None
) -> SourceRows | None:
    """The rows on which to show the effect of a change: a source's, or any held-out ones."""
    try:
        return read_rows(model, data, file if data else {}, data and target, False)
    except InputError as error:
        if data:
            raise
        note(f"The effect is not shown. {error}")
        return None


def read_phrases(path: Path | None) -> Mapping[Name, Phrase] | None:
    """The mapping in a YAML or JSON file."""

    return parse_yaml(path.read_bytes(), str(path)) if path else None
