"""From the commands' arguments to models and rows."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxlogic.cli import display
from jaxlogic.errors import InputError

if TYPE_CHECKING:
    from jaxlogic.model.base import RuleModel
    from jaxlogic.model.sources import Source


def open_source(data: str, file: dict[str, Any]) -> "Source":
    """A data source with the user's file options."""
    from jaxlogic.config import FileSettings, update
    from jaxlogic.model.sources import Source

    return Source(data, update(FileSettings(), file))


def read_rows(
    model: "RuleModel", data: str | None, file: dict[str, Any], target: str | None, needed: bool
) -> tuple[Any, Any]:
    """A source's rows, or else the held-out ones, with their targets if it has or must have any."""
    from jaxlogic.model.sources import held_out_rows

    source = open_source(data or "", file)
    rows = source.labelled(model, target, needed) if data else held_out_rows(model, source.notes)
    display.notes(source.notes)
    return rows


def training_rows(
    model: "RuleModel", data: str, file: dict[str, Any], target: str | None
) -> tuple[Any, Any]:
    """The rows of a training source that the fit saw, read as they were then."""
    from jaxlogic.model.sources import training_positions

    X, y = read_rows(model, *as_in_training(model, data, file), target, True)
    seen = training_positions(model, X)
    return X[seen], y[seen]


def as_in_training(
    model: "RuleModel", data: str, file: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    """A training source's name and file options, with what `train` was told as the default."""
    from jaxlogic.data.sources import ADULT, is_adult

    name = f"{ADULT}@train" if data == ADULT and is_adult(data) else data
    return name, model._target.get("run", {}).get("file", {}) | file


def check_output(out: Path | None, model: Path, *data: str | None) -> None:
    """Raises if writing `out` would harm an input."""
    if out is None:
        return
    if out.is_dir() or model.resolve() in out.resolve().parents:
        raise InputError(f"{out} is a folder, or lies in the model's. Name a file elsewhere.")
    for name in filter(None, data):
        if out.exists() and Path(name).exists() and out.samefile(name):
            raise InputError(f"Writing {out} would replace the data file. Choose another name.")
